"""Whether a live object is what the charm asked for, judged without asking the server.

Three things can differ. The digest shows that the charm wants something else. `managedFields`
shows that someone added a field, which an apply alone would leave in place. And a field that
differs, and is no longer ours, was edited or removed. One that differs and is still ours was
rewritten by admission during our own apply, and would be again.
"""

import hashlib
import json

from .. import installer_marks, ownership
from ..kube import fields
from ..kube.fields import FIELD_MANAGER, Change, Fields
from ..kube.kinds import NAMESPACE
from ..kube.objects import Obj, annotations, filter_kinds, labels, with_metadata
from ..metallb import components
from ..metallb.kinds import NETWORK_KINDS
from ..ownership import DIGEST, Owner

# Fields that others may write: `kubectl rollout restart` and extra pod labels, MetalLB's CA,
# and the namespace exemptions that managed clusters add to every webhook.
_TEMPLATE_METADATA = ("f:spec", "f:template", "f:metadata")
_LEFT_TO_OTHERS = ("f:caBundle", "f:namespaceSelector")


def stamped(obj: Obj, owner: Owner) -> Obj:
    """Return the object as it is applied: with its owner's labels and its digest."""
    obj = with_metadata(obj, "labels", owner.labels)
    notes = {DIGEST: hashlib.sha256(json.dumps(obj, sort_keys=True).encode()).hexdigest()[:32]}
    for component in components.among([obj]):
        if component.role and component.release.tag:
            notes[ownership.RELEASE] = component.release.tag
    return with_metadata(obj, "annotations", notes)


def is_current(wanted: Obj, live: Obj) -> bool:
    """Return whether applying the stamped object would change nothing that matters."""
    return (
        _has_digest_of(wanted, live)
        and ownership.is_written_by_charm(live)
        and not changes(wanted, live)
        and claim(wanted, live) is None
    )


def changes(wanted: Obj, live: Obj) -> list[Change]:
    """Return the fields that claiming the live object and applying the stamped one would change."""
    ours, taken, _ = _owners(wanted, live)
    found = fields.changes(live, wanted, fields.union(ours, taken) or None)
    is_as_applied = _has_digest_of(wanted, live) and not taken
    return [change for change in found if not (is_as_applied and change.is_owned)]


def claim(wanted: Obj, live: Obj) -> Obj | None:
    """Return the merge patch that lets the next apply make this object equal to a fresh one.

    It hands us the fields that others set, so that the apply drops them, and removes earlier
    installers' marks. None if there is no need.
    """
    ours, taken, entries = _owners(wanted, live)
    stale_labels = _stale_labels(wanted, live)
    stale = [name for name in installer_marks.STALE_ANNOTATIONS if name not in annotations(wanted)]
    # Once an object is ours, such annotations are no more drift than any other extra one.
    is_new = not ours and live["kind"] != NAMESPACE.name
    if not (taken or stale_labels or (is_new and annotations(live).keys() & stale)):
        return None
    if taken or ours:
        entry = {"manager": FIELD_MANAGER, "operation": "Apply", "fieldsType": "FieldsV1"}
        owned = fields.union(ours, taken)
        entries.append({**entry, "apiVersion": wanted["apiVersion"], "fieldsV1": owned})
    own_labels = {k: v for k, v in labels(wanted).items() if ownership.is_bookkeeping(k)}
    return {
        "metadata": {
            "resourceVersion": live["metadata"]["resourceVersion"],
            "managedFields": entries,
            "labels": {**dict.fromkeys(stale_labels), **own_labels},
            # Without its digest the object stays out of date, should the apply never follow.
            "annotations": dict.fromkeys([DIGEST, *stale]),
        }
    }


def _has_digest_of(wanted: Obj, live: Obj) -> bool:
    return annotations(live).get(DIGEST) == annotations(wanted)[DIGEST]


def _owners(wanted: Obj, live: Obj) -> tuple[Fields, Fields, list[Obj]]:
    """Return the fields that we applied, those to take from others, and the other entries."""
    ours: Fields = {}
    taken: Fields = {}
    left = []
    for entry in fields.entries(live):
        owned = entry.get("fieldsV1") or {}
        if (entry.get("manager"), entry.get("operation")) == (FIELD_MANAGER, "Apply"):
            ours = owned
        elif entry.get("subresource"):
            left.append(entry)
        else:  # our own patches too, which an apply alone would not undo
            foreign, rest = _split(owned, wanted)
            taken = fields.union(taken, foreign)
            if rest:
                left.append({**entry, "fieldsV1": rest})
    return ours, taken, left


def _stale_labels(wanted: Obj, live: Obj) -> list[str]:
    stale = (
        list(installer_marks.OLD_CHARM_LABELS)
        if installer_marks.old_charm_application(live)
        else []
    )
    # On a namespace, these labels are a Juju model's own, or those of whoever made it.
    if live["kind"] != NAMESPACE.name:
        manager = labels(live).get(installer_marks.MANAGED_BY)
        if installer_marks.JUJU_CREATED_BY in labels(
            live
        ):  # Juju's webhook labels cluster-wide objects
            stale += installer_marks.JUJU_LABELS
            stale += [installer_marks.MANAGED_BY] if manager == "juju" else []
        if not ownership.is_written_by_charm(live):
            stale += installer_marks.GITOPS_MARKS
        if manager == "Helm":
            stale += [installer_marks.MANAGED_BY, *installer_marks.HELM_LABELS]
    return [name for name in stale if name in labels(live) and name not in labels(wanted)]


def _split(owned: Fields, wanted: Obj, path: tuple[str, ...] = ()) -> tuple[Fields, Fields]:
    """Part another manager's fields into those that are the charm's business, and the rest."""
    foreign: Fields = {}
    rest: Fields = {}
    for step, below in owned.items():
        here = (*path, step)
        # A section that the charm leaves empty, such as a Secret's data, is not its business.
        is_ours = bool(path) or step[2:] in _sections(wanted)
        if not is_ours or here == _TEMPLATE_METADATA or step in _LEFT_TO_OTHERS:
            rest[step] = below
        elif not below:
            foreign[step] = below
        else:
            for part, inner in zip((foreign, rest), _split(below, wanted, here), strict=True):
                if inner:
                    part[step] = inner
    return foreign, rest


def _sections(wanted: Obj) -> set[str]:
    return (set(wanted) - {"metadata"}) | (
        {"spec"} if filter_kinds([wanted], *NETWORK_KINDS) else set()
    )
