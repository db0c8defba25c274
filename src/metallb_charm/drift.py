"""Whether a live object is what the charm asked for, judged without asking the server.

Three things can differ. The digest shows that the charm wants something else, also when that is
less than before. A comparison shows that one of our fields was changed. `managedFields` shows
that someone added a field, which an apply alone would leave in place.
"""

import hashlib
import json
from typing import Any

from . import ownership
from .kube.objects import NAMESPACE, Obj, annotations, dig, labels, of_kind, with_metadata
from .kube.quantities import amount
from .metallb.kinds import NETWORK_KINDS
from .ownership import DIGEST, FIELD_MANAGER, Owner

Fields = dict[str, Any]  # the tree in a managedFields entry

# Fields that others may write: `kubectl rollout restart` and extra pod labels, MetalLB's CA,
# and the namespace exemptions that managed clusters add to every webhook.
_TEMPLATE_METADATA = ("f:spec", "f:template", "f:metadata")
_LEFT_TO_OTHERS = ("f:caBundle", "f:namespaceSelector")
_INSTALLER_ANNOTATIONS = (ownership.LAST_APPLIED, "controller-gen.kubebuilder.io/version")


def stamped(obj: Obj, owner: Owner) -> Obj:
    """The object as it is applied: with its owner's labels and its digest."""
    obj = with_metadata(obj, "labels", owner.labels)
    digest = hashlib.sha256(json.dumps(obj, sort_keys=True).encode()).hexdigest()[:32]
    return with_metadata(obj, "annotations", {DIGEST: digest})


def is_current(wanted: Obj, live: Obj | None) -> bool:
    """Whether applying the stamped object would change nothing that matters."""
    return (
        live is not None
        and ownership.is_written_by_charm(live)
        and contains(live, wanted)
        and claim(wanted, live) is None
    )


def contains(live: Any, wanted: Any, field: str = "") -> bool:
    """Whether every wanted value is there. The server adds defaults, and omits empty values."""
    if isinstance(wanted, dict):
        live = {} if live is None else live
        if field in ("requests", "limits") and isinstance(live, dict):
            return all(amount(live.get(name)) == amount(value) for name, value in wanted.items())
        return isinstance(live, dict) and all(
            contains(live.get(k), v, k) for k, v in wanted.items()
        )
    if isinstance(wanted, list) and wanted and isinstance(wanted[0], dict):
        # Order is not compared, since a merged list may have changed it.
        return isinstance(live, list) and all(
            any(contains(candidate, item) for candidate in live[index : index + 1] + live)
            for index, item in enumerate(wanted)
        )
    return bool(live == wanted or (live is None and not wanted))


def claim(wanted: Obj, live: Obj) -> Obj | None:
    """The merge patch that lets the next apply make this object equal to a fresh one.

    It hands us the fields that others set, so that the apply drops them, and removes earlier
    installers' marks. None if there is no need.
    """
    entries: list[Obj] = dig(live, "metadata", "managedFields") or []
    ours = next((e for e in entries if _is_ours(e) and e.get("operation") == "Apply"), None)
    taken: Fields = {}
    kept = []
    for entry in entries:
        foreign, rest = _split(entry.get("fieldsV1") or {}, wanted)
        if foreign and not _is_ours(entry) and not entry.get("subresource"):
            taken = _union(taken, foreign)
            kept += [{**entry, "fieldsV1": rest}] if rest else []
        elif entry is not ours:
            kept.append(entry)
    stale_labels = _stale_labels(wanted, live)
    stale = [name for name in _INSTALLER_ANNOTATIONS if name not in annotations(wanted)]
    # Once an object is ours, such annotations are no more drift than any other extra one.
    is_new = not ownership.is_written_by_charm(live) and live["kind"] != NAMESPACE.name
    if not (taken or stale_labels or (is_new and annotations(live).keys() & stale)):
        return None
    if taken or ours:
        fields = _union(dig(ours, "fieldsV1") or {}, taken)
        entry = {"manager": FIELD_MANAGER, "operation": "Apply", "fieldsType": "FieldsV1"}
        kept.append({**entry, "apiVersion": wanted["apiVersion"], "fieldsV1": fields})
    return {
        "metadata": {
            "resourceVersion": live["metadata"]["resourceVersion"],
            "managedFields": kept,
            "labels": {**dict.fromkeys(stale_labels), **_owner_labels(wanted)},
            # Without its digest the object stays out of date, should the apply never follow.
            "annotations": dict.fromkeys([DIGEST, *stale]),
        }
    }


def _is_ours(entry: Obj) -> bool:
    return entry.get("manager") == FIELD_MANAGER


def _owner_labels(wanted: Obj) -> dict[str, str]:
    return {name: value for name, value in labels(wanted).items() if ownership.is_bookkeeping(name)}


def _stale_labels(wanted: Obj, live: Obj) -> list[str]:
    stale = list(ownership.OLD_CHARM_LABELS) if ownership.old_charm_application(live) else []
    # Juju's webhook labels cluster-wide objects. On a namespace, the labels are a model's own.
    if ownership.JUJU_CREATED_BY in labels(live) and live["kind"] != NAMESPACE.name:
        stale += ownership.JUJU_LABELS
        stale += [ownership.MANAGED_BY] if labels(live).get(ownership.MANAGED_BY) == "juju" else []
    return [name for name in stale if name in labels(live) and name not in labels(wanted)]


def _split(fields: Fields, wanted: Obj, path: tuple[str, ...] = ()) -> tuple[Fields, Fields]:
    """Part another manager's fields into those that are the charm's business, and the rest."""
    foreign: Fields = {}
    rest: Fields = {}
    for step, below in fields.items():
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
    return (set(wanted) - {"metadata"}) | ({"spec"} if of_kind([wanted], *NETWORK_KINDS) else set())


def _union(one: Fields, other: Fields) -> Fields:
    merged = dict(one)
    for step, below in other.items():
        if step in merged and bool(merged[step]) != bool(below):  # a leaf, and a parent too
            merged[step] = {".": {}, **merged[step], **below}
        else:
            merged[step] = _union(merged.get(step, {}), below)
    return merged
