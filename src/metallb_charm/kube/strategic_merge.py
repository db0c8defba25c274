"""Strategic merge patches, with the results that kustomize gives.

Maps merge, and null deletes. Some lists merge by a key, and the rest are replaced. `$patch: delete`
or `$patch: replace` in a map acts on that map; alone in an item, it acts on the whole list.
"""

from typing import Any

from ..documents import Path, where
from ..errors import Invalid
from .objects import Obj
from .trees import LIST_KEYS, ListKeys, merge_keys

DIRECTIVE = "$patch"
DELETE, REPLACE, MERGE = "delete", "replace", "merge"

# kustomize lacks this default, and so ignores a patch for a port that also has a UDP twin.
_KEY_DEFAULTS = {"protocol": "TCP"}


def apply(obj: Obj, patch: Obj) -> Obj | None:
    """Return the patched object, or None if the patch deletes it. Neither argument is changed."""
    group = obj["apiVersion"].rpartition("/")[0]
    is_custom = "." in group and not group.endswith(".k8s.io")
    return _merge_map(obj, patch, (), {} if is_custom else LIST_KEYS)


def _merge(old: Any, patch: Any, path: Path, list_keys: ListKeys) -> Any:
    if isinstance(patch, dict):
        return _merge_map(old if isinstance(old, dict) else {}, patch, path, list_keys)
    if isinstance(patch, list):
        return _merge_list(old if isinstance(old, list) else [], patch, path, list_keys)
    return patch


def _merge_map(old: Obj, patch: Obj, path: Path, list_keys: ListKeys) -> Obj | None:
    """Return the patched map, or None if the patch deletes the map."""
    if patch.get(DIRECTIVE) == DELETE:
        return None
    merged = {} if patch.get(DIRECTIVE) == REPLACE else dict(old)
    for field, value in patch.items():
        if field != DIRECTIVE:
            merged[field] = _merge(merged.get(field), value, (*path, field), list_keys)
    return {field: value for field, value in merged.items() if value is not None}


def _merge_list(old: list[Any], patch: list[Any], path: Path, list_keys: ListKeys) -> Any:
    """Return the patched list: merged if its items have merge keys, and otherwise replaced."""
    if {DIRECTIVE: DELETE} in patch:
        return None
    if {DIRECTIVE: REPLACE} in patch:
        old = []
    items = {index: item for index, item in enumerate(patch) if not is_directive(item)}
    if keys := merge_keys(path, list_keys):
        return _merge_by_key(old, items, keys, path, list_keys)
    new = [_merge(None, item, (*path, index), list_keys) for index, item in items.items()]
    if None in new or {DIRECTIVE: MERGE} in patch:
        raise Invalid(f"{where(path)} is replaced whole", "list every item that it should have")
    return new


def _merge_by_key(
    old: list[Obj], items: dict[int, Obj], keys: tuple[str, ...], path: Path, list_keys: ListKeys
) -> list[Obj]:
    """Merge each of the patch's items into the old item with the same keys, or add it."""

    def identity(item: Obj) -> tuple[Any, ...]:
        return tuple(item.get(key) or _KEY_DEFAULTS.get(key) for key in keys)

    # Each of thousands of patches may name one item of a long list, so first filter by one key.
    named = {item.get(keys[0]) for item in items.values()}
    places = {n: identity(item) for n, item in enumerate(old) if item.get(keys[0]) in named}
    old_items = {item_id: old[place] for place, item_id in places.items()}
    patched: dict[tuple[Any, ...], Obj | None] = {}
    for index, item in items.items():
        here, item_id = (*path, index), identity(item)
        if None in item_id:
            raise Invalid(f"{where((*here, keys[item_id.index(None)]))} is missing", "add it")
        if item_id in patched:
            raise Invalid(f"{where(here)} repeats the {keys[0]} of an earlier item", "join the two")
        patched[item_id] = _merge_map(old_items.get(item_id, {}), item, here, list_keys)
    # As in kustomize, the patch's items come first. Where a second key is in use, only new ones do.
    is_in_place = len(keys) > 1 and any(keys[1] in item for item in (*old, *items.values()))
    first = [
        item for item_id, item in patched.items() if not (is_in_place and item_id in old_items)
    ]
    rest: list[Obj | None] = list(old)
    for place, item_id in places.items():
        if item_id in patched:
            rest[place] = patched[item_id] if is_in_place else None
    return [item for item in first + rest if item is not None]


def is_directive(item: Any) -> bool:
    """Return whether an item of a list holds only `$patch`, and so acts on the whole list."""
    return isinstance(item, dict) and list(item) == [DIRECTIVE]
