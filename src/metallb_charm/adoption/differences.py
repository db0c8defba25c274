"""How two objects differ: as values, and as the strategic merge patch that is made of them."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from ..kube.objects import Obj
from ..kube.strategic_merge import DELETE, DIRECTIVE, LIST_KEYS


@dataclass(frozen=True)
class Item:
    """A step into a list, as a field's name is a step into a map."""

    key: tuple[tuple[str, Any], ...]  # the fields that tell it from the other items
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
    old_parts, new_parts = _parts(old, path), _parts(new, path)
    if old_parts is not None and new_parts is not None:
        for step in new_parts | old_parts:
            yield from differences(old_parts.get(step), new_parts.get(step), (*path, step))
    elif old != new:
        yield Difference(path, old, new)


def value_at(value: Any, path: Path) -> Any:
    """Return what a value has at a path, or None."""
    for depth, step in enumerate(path):
        value = (_parts(value, path[:depth]) or {}).get(step)
    return value


def merge_patch(old: Obj, new: Obj) -> Obj:
    """Return the strategic merge patch that turns one object into another."""
    return dict(_patch(list(differences(old, new)), new, ()))


def _patch(found: list[Difference], new: Any, path: Path) -> Any:
    """Return the part of a patch at this path, given the differences at or below it."""
    if any(difference.path == path for difference in found) or _is_tolerations(path):
        return new
    parts = _parts(new, path) or {}
    changes: dict[Any, Any] = {
        step: _patch(list(below), parts.get(step), (*path, step))
        for step, below in groupby(found, lambda difference: difference.path[len(path)])
    }
    if isinstance(new, dict):
        return changes
    # A patch's items come first. The first container is kubectl's default, and a variable can
    # refer only to earlier ones, so a patch that adds one names the unchanged items too.
    is_ordered = path[-1] in ("containers", "initContainers") or "$(" in str(changes)
    if is_ordered and any(at[:-1] == path and old is None for at, old, _ in found):
        changes = {item: {} for item in parts} | changes
    return [_item_patch(item, change) for item, change in changes.items()]


def _item_patch(item: Item, change: Obj | None) -> Obj:
    """Return the change of one item, after the fields that name it. A new item has those."""
    change = {DIRECTIVE: DELETE} if change is None else change
    return {name: value for name, value in item.key if name not in change} | change


def _parts(value: Any, path: Path) -> dict[Any, Any] | None:
    """Return a map's fields or a list's items, or None for a value that is compared whole."""
    if isinstance(value, dict):
        return value
    if not value or not isinstance(value, list):
        return None
    if _is_tolerations(path):
        return {_item(toleration, sorted(toleration)): toleration for toleration in value}
    keys = LIST_KEYS.get(tuple(step for step in path if isinstance(step, str))[-2:])
    return {_item(item, keys): item for item in value} if keys else None


def _item(item: Obj, keys: Iterable[str]) -> Item:
    key = {name: item[name] for name in keys if name in item}
    return Item(tuple(key.items()), item.get("name") or json.dumps(key))


def _is_tolerations(path: Path) -> bool:
    """Return whether this is the list that a patch replaces whole, though it has no order."""
    return path[-1:] == ("tolerations",)
