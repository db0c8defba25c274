"""Server-side apply, worked out without the server: who owns a field, and what would change."""

import json
from collections.abc import Iterable, Iterator
from operator import methodcaller
from typing import Any, NamedTuple

from . import defaults, trees
from .objects import Obj, created, dig
from .quantities import amount

FIELD_MANAGER = "metallb-charm"
Fields = dict[str, Any]  # the tree in a managedFields entry; an empty one owns all below it
Path = tuple[str, ...]


class Change(NamedTuple):
    """One field that an apply would change. None stands for no value."""

    path: Path  # an item of a list is written "[name]" or "[0]"
    old: Any
    new: Any
    is_owned: bool  # by the field manager that applies

    @property
    def field(self) -> str:
        """For example `spec.template.spec.containers[speaker].image`."""
        return ".".join(self.path).replace(".[", "[")


def entries(obj: Obj) -> list[Obj]:
    """Return the object's managedFields entries."""
    return dig(obj, "metadata", "managedFields") or []


def last_edit(objects: Iterable[Obj], section: str = "spec") -> str:
    """Return when a top-level section of any of the objects was last written, as sortable text."""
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
    """Return the managedFields tree that owns every field that either tree owns."""
    merged = dict(one)
    for step, below in other.items():
        if step in merged and bool(merged[step]) != bool(below):  # a leaf, and a parent too
            merged[step] = {".": {}, **merged[step], **below}
        else:
            merged[step] = union(merged.get(step, {}), below)
    return merged


def changes(live: Any, wanted: Any, owned: Fields | None, path: Path = ()) -> Iterator[Change]:
    """Yield what applying `wanted` over `live` would change, for the manager of the `owned` fields.

    Unequal values count as a change unless a known rule makes them equivalent: a default that the
    API server fills in, an empty value that it omits, or another spelling of a quantity.
    """
    if live == wanted:
        return
    if _are_all(dict, live, wanted):
        inner = list(_map_changes(live or {}, wanted or {}, owned, path))
        # An empty `labelSelector` or `emptyDir` has a meaning that an absent one lacks.
        if not inner and None in (live, wanted) and not defaults.omits_zero(path):
            yield Change(path, live, wanted, owned is not None)
        yield from inner
    elif _are_all(list, live, wanted) and _are_all(dict, *live or [], *wanted or []):
        yield from _list_changes(live or [], wanted or [], owned, path)
    elif not _is_same_amount(live, wanted, path):
        yield Change(path, live, wanted, owned is not None)


def _map_changes(live: Obj, wanted: Obj, owned: Fields | None, path: Path) -> Iterator[Change]:
    """Yield the changes in a map, except to other managers' fields and to the server's defaults."""
    for name, old, new in trees.unequal_pairs(live, wanted):
        owned_below, here = owned and owned.get(f"f:{name}"), (*path, name)
        is_ours = name in wanted or owned_below is not None
        if is_ours and not defaults.is_server_default(live, here, new):
            yield from changes(old, new, owned_below, here)


def _list_changes(
    live: list[Obj], wanted: list[Obj], owned: Fields | None, path: Path
) -> Iterator[Change]:
    """Yield the changes in a list of maps. Items pair by name if all have one, else by position."""
    name_of = methodcaller("get", trees.naming_field(path[-1]))
    old_items, new_items = trees.children(live, name_of), trees.children(wanted, name_of)
    if None in old_items or None in new_items:
        if len(live) != len(wanted):
            yield Change(path, live or None, wanted or None, owned is not None)
            return
        old_items, new_items = trees.children(live), trees.children(wanted)
    owned_items = _OwnedItems(owned)
    for key, old, new in trees.unequal_pairs(old_items, new_items):
        owned_below, here = owned_items.fields_of(old or new), (*path, f"[{key}]")
        if old is not None and new is not None:
            yield from changes(old, new, owned_below, here)
        elif new is not None or owned_below is not None:  # another manager's item stays
            yield Change(here, old, new, owned_below is not None)
    old_order = [key for key in old_items if key in new_items]
    new_order = [key for key in new_items if key in old_items]
    if old_order != new_order:  # the order alone makes a new pod template
        yield Change(path, old_order, new_order, owned is not None)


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
    """Return whether every value is None or has this type."""
    return all(value is None or isinstance(value, kind) for value in values)


def _is_same_amount(live: Any, wanted: Any, path: Path) -> bool:
    """Return whether two requests or limits are the same quantity, such as `1Gi` and `1024Mi`."""
    is_amount = path[-2:-1] in (("requests",), ("limits",)) and amount(live) is not None
    return is_amount and amount(live) == amount(wanted)
