"""Server-side apply, worked out without the server: who owns a field, and what would change."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from . import defaults
from .objects import Obj, created, dig
from .quantities import amount

FIELD_MANAGER = "metallb-charm"
Fields = dict[str, Any]  # the tree in a managedFields entry; an empty one owns all below it
Path = tuple[str, ...]

# What tells the items of a list apart, by the list's name. The rest are compared by position.
_ITEM_KEYS = {"volumeMounts": "mountPath"} | dict.fromkeys(
    ("containers", "initContainers", "env", "ports", "volumes", "webhooks", "versions"), "name"
)


class Change(NamedTuple):
    """One field that an apply would change. None stands for no value."""

    path: Path  # with an item of a list as "[name]" or "[0]"
    old: Any
    new: Any
    is_owned: bool  # by whoever applies

    @property
    def field(self) -> str:
        """For example `spec.template.spec.containers[speaker].image`."""
        return ".".join(self.path).replace(".[", "[")


def entries(obj: Obj) -> list[Obj]:
    return dig(obj, "metadata", "managedFields") or []


def last_edit(objects: Iterable[Obj], section: str = "spec") -> str:
    """Return when that part of any of these was last written, as text that sorts by time."""
    times = [""]
    for obj in objects:
        edits = [entry for entry in entries(obj) if f"f:{section}" in entry.get("fieldsV1", {})]
        times += [created(obj), *(edit.get("time", "") for edit in edits)]
    return max(times)


def last_write(obj: Obj, *path: str) -> str:
    """Return when the charm wrote a field, as text that sorts by time, or ""."""
    steps = [f"f:{step}" for step in path]
    own = (entry for entry in entries(obj) if entry.get("manager") == FIELD_MANAGER)
    times = (entry.get("time", "") for entry in own if dig(entry, "fieldsV1", *steps) is not None)
    return max(times, default="")


def union(one: Fields, other: Fields) -> Fields:
    merged = dict(one)
    for step, below in other.items():
        if step in merged and bool(merged[step]) != bool(below):  # a leaf, and a parent too
            merged[step] = {".": {}, **merged[step], **below}
        else:
            merged[step] = union(merged.get(step, {}), below)
    return merged


def changes(live: Any, wanted: Any, owned: Fields | None, path: Path = ()) -> Iterator[Change]:
    """Yield what applying `wanted` would change, for a manager that owns these fields.

    Two values are the same only if they are equal, or by a rule that is known of that field.
    """
    if live == wanted:
        return
    if _are_all(dict, live, wanted):
        inner = list(_of_map(live or {}, wanted or {}, owned, path))
        # An empty `labelSelector` or `emptyDir` says something, and an absent one does not.
        is_empty_one = not inner and None in (live, wanted) and not defaults.omits_zero(path)
        yield from [Change(path, live, wanted, owned is not None)] if is_empty_one else inner
    elif _are_all(list, live, wanted) and _are_all(dict, *live or [], *wanted or []):
        yield from _of_list(live or [], wanted or [], owned, path)
    elif not _is_same_amount(live, wanted, path):
        yield Change(path, live, wanted, owned is not None)


def _of_map(live: Obj, wanted: Obj, owned: Fields | None, path: Path) -> Iterator[Change]:
    for name in {**wanted, **live}:
        below, here = owned and owned.get(f"f:{name}"), (*path, name)
        is_ours = name in wanted or below is not None
        if is_ours and not defaults.comes_back(live, here, wanted.get(name)):
            yield from changes(live.get(name), wanted.get(name), below, here)


def _of_list(
    live: list[Obj], wanted: list[Obj], owned: Fields | None, path: Path
) -> Iterator[Change]:
    field = _ITEM_KEYS.get(path[-1], "")
    old, new = ({item.get(field): item for item in items} for items in (live, wanted))
    if None in old or None in new:
        if len(live) != len(wanted):
            yield Change(path, live or None, wanted or None, owned is not None)
            return
        old, new = dict(enumerate(live)), dict(enumerate(wanted))
    owned_items = _OwnedItems(owned)
    for key in {**new, **old}:
        below, here = owned_items.fields_of(old.get(key) or new[key]), (*path, f"[{key}]")
        if key in old and key in new:
            yield from changes(old[key], new[key], below, here)
        elif key in new or below is not None:
            yield Change(here, old.get(key), new.get(key), below is not None)
    before, after = [key for key in old if key in new], [key for key in new if key in old]
    if before != after:  # the order alone makes a new template
        yield Change(path, before, after, owned is not None)


class _OwnedItems:
    """The owned items of a list, indexed by their keys, since a list may have thousands."""

    def __init__(self, owned: Fields | None) -> None:
        self._owned = owned
        self._by_keys: dict[tuple[str, ...], dict[str, Fields]] = {}
        for step, below in (owned or {}).items():
            if step.startswith("k:") and (identity := json.loads(step[2:])):
                items = self._by_keys.setdefault(tuple(identity), {})
                items.setdefault(json.dumps(list(identity.values())), below)

    def fields_of(self, item: Obj) -> Fields | None:
        """Return the item's owned fields, or None if the item is someone else's."""
        if not self._owned:
            return self._owned
        for keys, items in self._by_keys.items():
            values = json.dumps([item.get(key, defaults.USUAL.get(key)) for key in keys])
            if values in items:
                return items[values]
        return None


def _are_all(kind: type, *values: object) -> bool:
    return all(value is None or isinstance(value, kind) for value in values)


def _is_same_amount(live: Any, wanted: Any, path: Path) -> bool:
    is_amount = path[-2:-1] in (("requests",), ("limits",)) and amount(live) is not None
    return is_amount and amount(live) == amount(wanted)
