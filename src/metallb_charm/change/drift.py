"""Whether a live object is what the charm asked for, judged without asking the API server.

Three things can differ. The digest annotation, a hash of the object as last applied, shows that the
charm wants something else. `managedFields` shows that someone added a field, which an apply alone
would leave in place. And a field that differs and has another manager was edited or removed. A
field that differs and is still ours was mutated by admission during our own apply, and would be
again, so that is not drift.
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
    """Return the object as applied: with owner labels, and annotated with its hash (digest).

    A speaker or controller workload is also annotated with its MetalLB release.
    """
    obj = with_metadata(obj, "labels", owner.labels)
    added = {DIGEST: hashlib.sha256(json.dumps(obj, sort_keys=True).encode()).hexdigest()[:32]}
    for component in components.among([obj]):
        if component.role and component.release.tag:
            added[ownership.RELEASE] = component.release.tag
    return with_metadata(obj, "annotations", added)


def is_current(wanted: Obj, live: Obj) -> bool:
    """Return whether the live object needs no write. `wanted` must come from `stamped`."""
    return (
        _has_digest_of(wanted, live)
        and ownership.is_written_by_charm(live)
        and not changes(wanted, live)
        and claim(wanted, live) is None
    )


def changes(wanted: Obj, live: Obj) -> list[Change]:
    """Return the fields of `live` that writing `wanted` would change or remove.

    What admission webhooks mutated during the charm's own apply of `wanted` is left out.
    """
    ours, taken, _ = _field_ownership(wanted, live)
    differences = fields.changes(live, wanted, fields.union(ours, taken) or None)
    is_as_applied = _has_digest_of(wanted, live) and not taken
    return [change for change in differences if not (is_as_applied and change.is_owned)]


def claim(wanted: Obj, live: Obj) -> Obj | None:
    """Return the merge patch that lets the next apply drop the fields that others added to `live`.

    The patch moves those fields to the charm's `managedFields` entry, and removes earlier
    installers' labels and annotations. Fields that are rightly others', such as a `caBundle` or
    their own labels, stay. None if no patch is needed.
    """
    ours, taken, entries = _field_ownership(wanted, live)
    stale_labels = _stale_labels(wanted, live)
    stale_annotations = [
        name for name in installer_marks.STALE_ANNOTATIONS if name not in annotations(wanted)
    ]
    # Stale annotations alone call for a patch only before the charm's first apply.
    is_new = not ours and live["kind"] != NAMESPACE.name
    if not (taken or stale_labels or (is_new and annotations(live).keys() & stale_annotations)):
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
            "annotations": dict.fromkeys([DIGEST, *stale_annotations]),
        }
    }


def _has_digest_of(wanted: Obj, live: Obj) -> bool:
    """Return whether `live` was last applied from `wanted`, going by the hash annotation."""
    return annotations(live).get(DIGEST) == annotations(wanted)[DIGEST]


def _field_ownership(wanted: Obj, live: Obj) -> tuple[Fields, Fields, list[Obj]]:
    """Split the live object's `managedFields` into three parts.

    Return the fields that the charm applied, the fields to take from other managers, and the
    entries that those managers keep.
    """
    ours: Fields = {}
    taken: Fields = {}
    other_entries = []
    for entry in fields.entries(live):
        owned = entry.get("fieldsV1") or {}
        if (entry.get("manager"), entry.get("operation")) == (FIELD_MANAGER, "Apply"):
            ours = owned
        elif entry.get("subresource"):
            other_entries.append(entry)
        else:  # our own patches too, which an apply alone would not undo
            foreign, rest = _split_fields(owned, wanted)
            taken = fields.union(taken, foreign)
            if rest:
                other_entries.append({**entry, "fieldsV1": rest})
    return ours, taken, other_entries


def _stale_labels(wanted: Obj, live: Obj) -> list[str]:
    """Return the labels to remove: those of the old charm, Juju, Helm or a GitOps tool."""
    stale: list[str] = []
    if installer_marks.old_charm_application(live):
        stale += installer_marks.OLD_CHARM_LABELS
    # On a namespace, these labels are a Juju model's own, or those of whoever made it.
    if live["kind"] != NAMESPACE.name:
        manager = labels(live).get(installer_marks.MANAGED_BY)
        # Juju's webhook labels cluster-wide objects.
        if installer_marks.JUJU_CREATED_BY in labels(live):
            stale += installer_marks.JUJU_LABELS
            if manager == "juju":
                stale.append(installer_marks.MANAGED_BY)
        if not ownership.is_written_by_charm(live):
            stale += installer_marks.GITOPS_MARKS
        if manager == "Helm":
            stale += [installer_marks.MANAGED_BY, *installer_marks.HELM_LABELS]
    return [name for name in stale if name in labels(live) and name not in labels(wanted)]


def _split_fields(owned: Fields, wanted: Obj, path: tuple[str, ...] = ()) -> tuple[Fields, Fields]:
    """Split another manager's FieldsV1 tree into the fields to take over and those to leave.

    Left are sections that `wanted` lacks, object and pod metadata, caBundle and namespaceSelector.
    """
    taken: Fields = {}
    kept: Fields = {}
    for step, children in owned.items():
        field_path = (*path, step)
        # A section that the charm leaves empty, such as a Secret's data, is left to others.
        field_name = step[2:]  # without the prefix "f:"
        is_managed_section = bool(path) or field_name in _managed_sections(wanted)
        if not is_managed_section or field_path == _TEMPLATE_METADATA or step in _LEFT_TO_OTHERS:
            kept[step] = children
        elif not children:
            taken[step] = children
        else:
            taken_children, kept_children = _split_fields(children, wanted, field_path)
            if taken_children:
                taken[step] = taken_children
            if kept_children:
                kept[step] = kept_children
    return taken, kept


def _managed_sections(wanted: Obj) -> set[str]:
    """Return the top-level fields, such as `spec`, whose whole content the charm manages."""
    sections = set(wanted) - {"metadata"}
    # A MetalLB resource that is wanted without a spec must have an empty one.
    return sections | {"spec"} if filter_kinds([wanted], *NETWORK_KINDS) else sections
