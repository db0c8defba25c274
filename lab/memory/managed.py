"""Server-side apply and merge patches, with the `managedFields` that they leave."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec

from ..api import Obj

Path = tuple[str, ...]  # steps as managedFields spells them; "." stands for an item of a list

_BY_NAME = ("containers", "initContainers", "env", "volumes", "webhooks", "imagePullSecrets")
_ATOMIC_MAPS = ("nodeSelector", "selector", "roleRef", "namespaceSelector", "fieldRef")
_OWNED_METADATA = ("labels", "annotations", "ownerReferences", "finalizers")


def clone(value: Any) -> Any:
    """A deep copy, many times faster than `copy.deepcopy`."""
    return msgspec.json.decode(msgspec.json.encode(value))


def apply(live: Obj, wanted: Obj, manager: str, time: str) -> Obj:
    """The object after a forced apply."""
    owners, before, given = _owners(live), _leaves_of(live), _leaves_of(wanted)
    dropped = owners.pop((manager, "Apply"), set()) - given.keys()
    taken = {path for path, value in given.items() if before.get(path, value) != value}
    owners = {who: paths - taken for who, paths in owners.items()}
    result: Obj = clone(_merged(live, wanted))
    for path in sorted(dropped.difference(*owners.values())):
        _remove(result, path, given.keys())
    return _with_owners(result, live, {**owners, (manager, "Apply"): set(given)}, manager, time)


def update(live: Obj, change: Obj, manager: str, time: str) -> Obj:
    """The object after a merge patch, which may itself set `managedFields`."""
    result: Obj = clone(patched(live, change))
    before, after = _leaves_of(live), _leaves_of(result)
    written = {path for path, value in after.items() if path not in before or before[path] != value}
    lost = written | (before.keys() - after.keys())
    owners = {who: paths - lost for who, paths in _owners(result).items()}
    owners[manager, "Update"] = owners.get((manager, "Update"), set()) | written
    return _with_owners(result, live, owners, manager, time)


def patched(live: Any, change: Any) -> Any:
    """A JSON merge patch. What it does not touch is shared with `live`."""
    if not isinstance(change, dict):
        return change
    result = dict(live) if isinstance(live, dict) else {}
    for name, value in change.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = patched(result.get(name), value)
    return result


def _items(name: str, value: Any) -> dict[str, Obj] | None:
    """A list's items by their step, or None for a list that is owned as a whole."""
    if not isinstance(value, list) or not value:
        return None
    if name == "ports":
        number = "port" if "port" in value[0] else "containerPort"
        keys = [{number: e.get(number), "protocol": e.get("protocol", "TCP")} for e in value]
    elif name in (*_BY_NAME, "volumeMounts", "ownerReferences"):
        field = {"volumeMounts": "mountPath", "ownerReferences": "uid"}.get(name, "name")
        keys = [{field: each.get(field)} for each in value]
    else:
        return None
    steps = ("k:" + json.dumps(each, separators=(",", ":")) for each in keys)
    return dict(zip(steps, value, strict=True))


def _leaves_of(obj: Obj) -> dict[Path, Any]:
    found: dict[Path, Any] = {}

    def visit(parent: Obj, path: Path) -> None:
        for name, value in parent.items():
            here = (*path, f"f:{name}")
            if items := _items(name, value):
                for step, item in items.items():
                    itself = (*here, step, ".")
                    found[itself] = {}
                    visit(item, (*here, step))
            elif isinstance(value, dict) and value and name not in _ATOMIC_MAPS:
                visit(value, here)
            elif value is not None:
                found[here] = value

    metadata = {k: v for k, v in obj.get("metadata", {}).items() if k in _OWNED_METADATA and v}
    visit(
        {k: v for k, v in obj.items() if k not in ("apiVersion", "kind", "metadata", "status")}, ()
    )
    visit(metadata, ("f:metadata",))
    return found


def _merged(live: Any, wanted: Any, name: str = "") -> Any:
    if isinstance(live, dict) and isinstance(wanted, dict) and name not in _ATOMIC_MAPS:
        given = {k: _merged(live.get(k), v, k) for k, v in wanted.items() if v is not None}
        return {**live, **given}
    old, new = _items(name, live), _items(name, wanted)
    if old and new:
        others = [item for step, item in old.items() if step not in new]
        return [*(_merged(old.get(step), item) for step, item in new.items()), *others]
    return wanted


def _remove(parent: Obj, path: Path, kept: Iterable[Path], above: Path = ()) -> None:
    """Take a field away, and the maps and lists that are left empty."""
    name, here = path[0][2:], (*above, path[0])
    if name not in parent:
        return
    if len(path) == 1:
        if not any(each[: len(here)] == here for each in kept):  # an empty map may have been filled
            del parent[name]
        return
    if not path[1].startswith("k:"):
        _remove(parent[name], path[1:], kept, here)
    elif item := (_items(name, parent[name]) or {}).get(path[1]):
        if path[2] == ".":
            parent[name].remove(item)
        else:
            _remove(item, path[2:], kept, (*here, path[1]))
    if not parent[name]:
        del parent[name]


def _entries(obj: Obj) -> dict[tuple[str, str], Obj]:
    listed = obj.get("metadata", {}).get("managedFields") or []
    return {(entry["manager"], entry["operation"]): entry for entry in listed}


def _owners(obj: Obj) -> dict[tuple[str, str], set[Path]]:
    def paths(tree: Obj, above: Path) -> Iterable[Path]:
        for step, below in tree.items():
            yield from paths(below, (*above, step)) if below else [(*above, step)]

    return {who: set(paths(entry["fieldsV1"], ())) for who, entry in _entries(obj).items()}


def _with_owners(
    obj: Obj, live: Obj, owners: dict[tuple[str, str], set[Path]], writer: str, time: str
) -> Obj:
    earlier, entries = _entries(live), []
    is_changed = _leaves_of(obj) != _leaves_of(live)
    for (manager, operation), paths in sorted(owners.items()):
        tree: Obj = {}
        for path in sorted(paths):
            node = tree
            for step in path:
                node = node.setdefault(step, {})
        since = earlier.get((manager, operation), {}).get("time", time)
        entry = {"manager": manager, "operation": operation, "apiVersion": obj["apiVersion"]}
        entry["time"] = time if manager == writer and is_changed else since
        if tree:
            entries.append({**entry, "fieldsType": "FieldsV1", "fieldsV1": tree})
    obj["metadata"]["managedFields"] = entries
    return obj
