"""The labels, annotations and Secret names that the charm stores, and who owns an object."""

import re
from dataclasses import dataclass

from .installer_marks import JUJU_LABELS, LAST_APPLIED, managers
from .kube.fields import FIELD_MANAGER, entries
from .kube.kinds import SECRET
from .kube.objects import Obj, labels, name
from .metallb.components import RELEASE_ANNOTATION

# Stored in clusters, so these never change. The keys are private because Juju rewrites
# app.kubernetes.io/name and managed-by.
PREFIX = "metallb-charm/"
APPLICATION = PREFIX + "application"
MODEL = PREFIX + "model"
DIGEST = PREFIX + "digest"  # annotation: a hash of the object as it was last applied
BORROWED = PREFIX + "borrowed"  # annotation: this namespace was there before the charm
RESTARTED_FOR = PREFIX + "restarted-for"  # read only: format 1 put it on restarted speakers
EXTRA_KINDS = PREFIX + "extra-kinds"  # annotation on the pool CRD: where else to look for objects
RENEW_AFTER = PREFIX + "renew-after"  # annotation on the metrics certificate: a date
CHECKSUM = PREFIX + "checksum"  # annotation on the metrics certificate: a hash of what was issued
RELEASE = RELEASE_ANNOTATION  # annotation on the workloads: the tag that was asked for
RECORD = PREFIX + "record"  # label on the Secret with the accepted config: its format
SERIAL = PREFIX + "serial"  # annotation on the namespace: the newest record's serial number
HISTORY = PREFIX + "history"  # label on the Secret with the earlier configs: its format
HISTORY_SECRET = "metallb-charm-history"  # noqa: S105 - a name
RECORD_SECRET = "metallb-charm-record"  # noqa: S105 - a name
KEY_COPY_SECRET = "metallb-charm-key"  # noqa: S105 - a copy of the key that the speakers share
SCRAPER = "metallb-scraper"  # names the account, its role and binding, and its token's Secret
CERTIFICATE_SECRET = "metallb-metrics-certificate"  # noqa: S105 - a name
_STORED_SECRETS = (
    *(HISTORY_SECRET, RECORD_SECRET, KEY_COPY_SECRET),
    *(SCRAPER, CERTIFICATE_SECRET, "memberlist"),
)
ASKED_AT = PREFIX + "asked-at"  # annotation on an FRRNodeState: triggers a poll of its sessions
FULL_NODES = PREFIX + "full-nodes"  # annotation on the image fetcher: nodes without room for it
# Without this label, Juju deletes the CRDs, and so every pool, when the application is removed.
JUJU_OPT_OUT = "model.juju.is/disable-webhook"


@dataclass(frozen=True)
class Owner:
    """A Juju application. A model's name is its namespace, so the pair is unique in a cluster."""

    model: str
    application: str

    def __str__(self) -> str:
        return f"application {self.application} in model {self.model}"

    @property
    def pool_name(self) -> str:
        """The name of the `iprange` pool and its advertisement."""
        return f"{self.model}-{self.application}"

    @property
    def labels(self) -> dict[str, str]:
        """What every object of this application is labelled with."""
        return {APPLICATION: self.application, MODEL: self.model, JUJU_OPT_OUT: "true"}

    def owns(self, obj: Obj) -> bool:
        """Return whether this application made the object, even if its labels are gone."""
        labelled = owner_of(obj)
        return labelled == self if labelled else is_written_by_charm(obj)

    def has_made(self, obj: Obj) -> bool:
        """Return whether this application made the object, as opposed to a labelled copy."""
        return self.owns(obj) and is_made_by_charm(obj)


def owner_of(obj: Obj) -> Owner | None:
    """Return the application of this charm that an object is labelled with."""
    obj_labels = labels(obj)
    if APPLICATION not in obj_labels:
        return None
    return Owner(obj_labels.get(MODEL, ""), obj_labels[APPLICATION])


def is_written_by_charm(obj: Obj) -> bool:
    """Return whether the charm is a field manager of the object. A copy has only the labels."""
    return FIELD_MANAGER in managers(obj)


def is_made_by_charm(obj: Obj) -> bool:
    """Return whether the charm wrote the object, or it is a charm Secret restored from backup.

    A restore loses the field managers, and keeps the name and the labels.
    """
    is_stored = obj.get("kind") == SECRET.name and name(obj) in _STORED_SECRETS
    return is_written_by_charm(obj) or (is_stored and APPLICATION in labels(obj))


def is_made_by_metallb(obj: Obj) -> bool:
    """Return whether a custom resource is a running MetalLB's output, not a person's work."""
    is_report = re.search(r"(State|Status)$", obj["kind"]) and "metallb.io/" in obj["apiVersion"]
    writers = {e.get("manager") for e in entries(obj) if "f:spec" in e.get("fieldsV1", {})}
    return bool(is_report) or writers == {"speaker"}


def is_bookkeeping(key: str) -> bool:
    """Return whether a label or annotation belongs to an installer, not to the object's author."""
    return key.startswith(PREFIX) or key in (JUJU_OPT_OUT, LAST_APPLIED, *JUJU_LABELS)
