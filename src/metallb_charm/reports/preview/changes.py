"""Each object that a plan creates, changes or deletes, field by field, with no secret shown."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ... import bundle, documents, ownership
from ...change.plan import Plan
from ...errors import Invalid
from ...kube import fields, workloads
from ...kube.defaults import OTHER_DEFAULTS
from ...kube.fields import Change
from ...kube.kinds import CONFIG_MAP, CRD, MANIFEST_KINDS, POD, SECRET
from ...kube.objects import Obj, filter_kinds, key, spec
from ...metallb.kinds import NETWORK_KINDS
from ...redact import HIDDEN, masked
from ...render.manifest_patches import harmless_values
from ...words import count, cut, some

_SIGNS = {"create": "+", "change": "~", "delete": "-"}
_VALUE_LENGTH = 200
_NAMES_SHOWN = 8
# Kinds listed without their fields: a first install would print thousands of lines.
_NAMED_ONLY = {kind.name for kind in (*MANIFEST_KINDS, POD)}
_PROSE = ("description", "deprecationWarning", "message")
_UNORDERED = ("required", "webhooks")


class Edit(Struct):
    """One field's old and new value. None stands for no value."""

    field: str
    old: Any = msgspec.field(name="from")
    new: Any = msgspec.field(name="to")


class Summary(Struct):
    """Many edits below one field, in a sentence."""

    field: str
    summary: str


class ObjectChange(Struct):
    """What happens to one object."""

    action: Literal["create", "change", "delete"]
    object: str
    fields: Sequence[Edit | Summary]


def object_changes(plan: Plan) -> list[ObjectChange]:
    """Return a change for each affected object, with MetalLB's custom resources first."""
    changes, harmless = [], harmless_values(plan.desired.config)
    workloads_first = sorted(plan.changed, key=lambda obj: not workloads.among([obj]))
    for obj in (*plan.changed_network, *workloads_first):
        if plan.live(obj):
            changes.append(ObjectChange("change", str(key(obj)), _edits(plan, obj, harmless)))
        else:
            changes.append(ObjectChange("create", str(key(obj)), _spec_edits(obj, {}, spec(obj))))
    for obj in plan.obsolete:
        changes.append(ObjectChange("delete", str(key(obj)), _spec_edits(obj, spec(obj), {})))
    return changes


def lines(changes: Sequence[ObjectChange]) -> list[str]:
    """Return the changes as text. Objects of one kind with no field to show share a line."""
    output, grouped = [], defaultdict(list)
    for change in changes:
        if change.fields:
            output.append(f"{_SIGNS[change.action]} {change.object}")
            output += (f"    {_line(change.action, edit)}" for edit in change.fields)
        else:
            kind, _, name = change.object.partition(" ")
            grouped[change.action, kind].append(name)
    for (action, kind), names in grouped.items():
        note = ": only ownership labels and annotations" if action == "change" else ""
        output.append(f"{_SIGNS[action]} {kind} {some(names, _NAMES_SHOWN)}{note}")
    return output


def _spec_edits(obj: Obj, old: Obj, new: Obj) -> list[Edit]:
    """Return an Edit per spec field of a created or deleted object, except for manifest kinds."""
    if obj["kind"] in _NAMED_ONLY:
        return []
    return [
        _redacted_edit(obj, Change(("spec", name), old.get(name), new.get(name), is_owned=True))
        for name in {**old, **new}
    ]


def _edits(plan: Plan, obj: Obj, harmless: Collection[str]) -> list[Edit | Summary]:
    """Return an object's effective field changes, with CRD schemas and RBAC rules summarised."""
    changes = [change for change in plan.field_changes(obj) if not _is_bookkeeping(change.path)]
    changes = [change for change in changes if not _has_no_effect(obj, change)]
    is_crd = obj["kind"] == CRD.name
    in_schema = [change for change in changes if is_crd and change.path[:2] == ("spec", "versions")]
    in_rules = [change for change in changes if change.path[0] == "rules"]
    summarised = set(map(id, (*in_schema, *in_rules)))
    return [
        *(
            _redacted_edit(obj, change, harmless)
            for change in changes
            if id(change) not in summarised
        ),
        *([Summary("spec.versions", _schema_summary(in_schema))] if in_schema else []),
        *([Summary("rules", _rbac_summary(plan.live(obj), obj))] if in_rules else []),
    ]


def _has_no_effect(obj: Obj, change: Change) -> bool:
    """Return whether a change only touches a default, a CRD's description or formatting."""
    (*_, parent, field), old, new = ("", *change.path), change.old, change.new
    if obj["kind"] == CRD.name and field in _PROSE and parent != "properties":
        return True
    if field in _UNORDERED and isinstance(old, list) and isinstance(new, list):
        return sorted(map(str, old)) == sorted(map(str, new))
    if obj["kind"] == CONFIG_MAP.name and field.endswith(".yaml") and old and new:
        with suppress(Invalid):
            return bool(documents.load(old) == documents.load(new))
    is_resource = filter_kinds([obj], *NETWORK_KINDS) and parent == "spec"
    defaults = bundle.spec_defaults() if is_resource else OTHER_DEFAULTS.get(obj["kind"], {})
    return field in defaults and (old, new) in ((defaults[field], None), (None, defaults[field]))


def _is_bookkeeping(path: fields.Path) -> bool:
    is_label_or_annotation = path[:2] in (("metadata", "labels"), ("metadata", "annotations"))
    return is_label_or_annotation and ownership.is_bookkeeping(path[-1])


def _redacted_edit(obj: Obj, change: Change, harmless: Collection[str] = ()) -> Edit:
    def shown(value: Any) -> Any:
        if obj["kind"] == SECRET.name and change.path[0] in ("data", "stringData"):
            return value and HIDDEN
        return masked(value, change.path, harmless)

    return Edit(change.field, shown(change.old), shown(change.new))


def _schema_summary(changes: Sequence[Change]) -> str:
    """Summarise a CRD's changes as the API versions and `spec` fields that it gains and loses."""
    gained, lost = set(), set()
    for change in changes:
        path, name = change.path, ""
        if len(path) == 3:
            name = f"version {path[2].strip('[]')}"
        elif path[5:8] == ("properties", "spec", "properties") and len(path) > 8:
            # A whole field shows as a change of each of its parts, and every field has a type.
            name = f"spec.{path[8]}" if path[9:] == ("type",) else ""
        if name and change.old is None:
            gained.add(name)
        elif name and change.new is None:
            lost.add(name)
    return "; ".join([*_gains_and_losses(gained, lost), f"{count(len(changes), 'change')} in all"])


def _rbac_summary(live: Obj, wanted: Obj) -> str:
    """Summarise the permissions that a Role or ClusterRole gains and loses."""
    old, new = _permissions(live), _permissions(wanted)
    parts = _gains_and_losses(_by_target(new - old), _by_target(old - new))
    return "; ".join(parts) or "the same permissions, written differently"


def _gains_and_losses(gained: set[str], lost: set[str]) -> Iterator[str]:
    for verb, names in (("gains", gained), ("loses", lost)):
        if names:
            yield f"{verb} {some(names, _NAMES_SHOWN)}"


def _permissions(role: Obj) -> set[tuple[str, str, str]]:
    """Return a role's permissions as (API group, resource or URL, verb)."""
    permissions: set[tuple[str, str, str]] = set()
    for rule in role.get("rules") or []:
        targets = rule.get("resources") or rule.get("nonResourceURLs") or []
        if names := rule.get("resourceNames"):
            targets = [f"{target}/{name}" for target, name in product(targets, names)]
        permissions.update(product(rule.get("apiGroups") or [""], targets, rule.get("verbs") or []))
    return permissions


def _by_target(permissions: set[tuple[str, str, str]]) -> set[str]:
    """Group permissions by resource, such as "pods (get list)"."""
    verbs = defaultdict(set)
    for _, target, verb in permissions:
        verbs[target].add(verb)
    return {f"{target} ({' '.join(sorted(allowed))})" for target, allowed in verbs.items()}


def _line(action: str, edit: Edit | Summary) -> str:
    name = cut(edit.field.replace("spec.template.spec.", "pod."), _VALUE_LENGTH)
    if isinstance(edit, Summary):
        return f"{name}: {edit.summary}"
    if action != "change":
        return f"{name}: {_text(edit.new if action == 'create' else edit.old)}"
    return f"{name}: {_difference(edit.old, edit.new)}"


def _difference(old: Any, new: Any) -> str:
    """Return "old -> new", or for long lists and multi-line text what is lost and gained."""
    if isinstance(old, str) and isinstance(new, str):
        if "\n" in old.strip() + new.strip():
            old, new = old.splitlines(), new.splitlines()
        elif (same := _common_prefix_length(old, new)) > _VALUE_LENGTH // 2:
            # The difference must not be in the part that is cut off.
            old, new = (f"...{text[same - 20 :]}" for text in (old, new))
    if isinstance(old, list) and isinstance(new, list) and len(_text(old) + _text(new)) > 80:
        gone, added = [x for x in old if x not in new], [x for x in new if x not in old]
        verbs = (("loses", gone), ("gains", added))
        if parts := [f"{verb} {_text(items)}" for verb, items in verbs if items]:
            return "; ".join(parts)
    return f"{_text(old)} -> {_text(new)}"


def _common_prefix_length(old: str, new: str) -> int:
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _text(value: Any) -> str:
    if value is None:
        return "(none)"
    return HIDDEN if value == HIDDEN else cut(json.dumps(value, ensure_ascii=False), _VALUE_LENGTH)
