"""How two objects differ: as values, and as the strategic merge patch that is made of them."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from ..kube import trees
from ..kube.objects import Obj
from ..kube.strategic_merge import DELETE, DIRECTIVE


@dataclass(frozen=True)
class Item:
    """One step of a path, into an item of a list. A step into a map is just the field's name."""

    key: tuple[tuple[str, Any], ...]  # the fields and values that identify the item
    name: str = field(compare=False)

    def __str__(self) -> str:
        return self.name


Path = tuple[str | Item, ...]


class Difference(NamedTuple):
    """A place where two objects differ. A value is None where that object has nothing."""

    path: Path
    old: Any
    new: Any


def differences(old: Any, new: Any, path: Path = ()) -> Iterator[Difference]:
    """Yield each difference, at the deepest place that both values have."""
    old_children, new_children = _children(old, path), _children(new, path)
    if old_children is not None and new_children is not None:
        for step, old_child, new_child in trees.unequal_pairs(old_children, new_children):
            yield from differences(old_child, new_child, (*path, step))
    elif old != new:
        yield Difference(path, old, new)


def value_at(value: Any, path: Path) -> Any:
    """Return what a value has at a path, or None."""
    for depth, step in enumerate(path):
        value = (_children(value, path[:depth]) or {}).get(step)
    return value


def merge_patch(old: Obj, new: Obj) -> Obj:
    """Return the strategic merge patch that turns one object into another."""
    return dict(_patch(list(differences(old, new)), new, ()))


def _patch(diffs: list[Difference], new: Any, path: Path) -> Any:
    """Return the part of a patch at this path, given the differences at or below it."""
    if any(difference.path == path for difference in diffs) or _is_tolerations(path):
        return new
    children = _children(new, path) or {}
    changes: dict[Any, Any] = {
        step: _patch(list(below), children.get(step), (*path, step))
        for step, below in groupby(diffs, lambda difference: difference.path[len(path)])
    }
    if isinstance(new, dict):
        return changes
    # A patch's items come first. The first container is kubectl's default, and a variable can
    # refer only to earlier ones, so a patch that adds one names the unchanged items too.
    is_ordered = path[-1] in ("containers", "initContainers") or "$(" in str(changes)
    if is_ordered and any(at[:-1] == path and old is None for at, old, _ in diffs):
        changes = {item: {} for item in children} | changes
    return [_item_patch(item, change) for item, change in changes.items()]


def _item_patch(item: Item, change: Obj | None) -> Obj:
    """Return one list item's patch: its merge keys, then its change. A change of None deletes."""
    change = {DIRECTIVE: DELETE} if change is None else change
    return {name: value for name, value in item.key if name not in change} | change


def _children(value: Any, path: Path) -> trees.Children | None:
    """Return a map's fields or a list's items, or None for a value that is compared whole."""
    if isinstance(value, dict):
        return value
    if not value or not isinstance(value, list):
        return None
    if _is_tolerations(path):
        return trees.children(value, lambda toleration: _item(toleration, sorted(toleration)))
    keys = trees.merge_keys(path)
    return trees.children(value, lambda item: _item(item, keys)) if keys else None


def _item(item: Obj, keys: Iterable[str]) -> Item:
    """Return the path step for a list item that these fields identify."""
    key = {name: item[name] for name in keys if name in item}
    return Item(tuple(key.items()), item.get("name") or json.dumps(key))


def _is_tolerations(path: Path) -> bool:
    """Return whether the path ends at `tolerations`: compared as a set, but patched as a whole."""
    return path[-1:] == ("tolerations",)
