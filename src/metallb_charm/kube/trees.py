"""Walking two objects side by side, one level at a time: maps by field, and lists by item key.

Both comparisons of objects pair their values here, and add only their own rules. `fields.changes`
adds field ownership and the API server's defaults. `adoption.differences` ignores the order of
items, and makes a strategic merge patch of the result.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from .objects import Obj

Children = dict[Any, Any]  # a map's values by field, or a list's items by key or by position
ListKeys = Mapping[tuple[str, ...], tuple[str, ...]]


class _ItemKeys(NamedTuple):
    """The fields that identify the items of one list."""

    in_patch: tuple[str, ...]  # Kubernetes' merge keys. Without any, a patch replaces the list.
    in_change: str = ""  # as in `ports[metrics]`. Without one, a change gives the item's position.


_BY_NAME = _ItemKeys(("name",), "name")
_IN_CONTAINER = {
    "env": _BY_NAME,
    "ports": _ItemKeys(("containerPort", "protocol"), "name"),
    "volumeMounts": _ItemKeys(("mountPath",), "mountPath"),
    "volumeDevices": _ItemKeys(("devicePath",)),
}
# Every list whose items have a key, by the list's parent field and its own.
_KEYED_LISTS: dict[tuple[str, ...], _ItemKeys] = {
    ("webhooks",): _BY_NAME,
    ("secrets",): _ItemKeys(("name",)),
    ("spec", "versions"): _ItemKeys((), "name"),
    ("spec", "ports"): _ItemKeys(("port", "protocol"), "name"),
    ("spec", "containers"): _BY_NAME,
    ("spec", "initContainers"): _BY_NAME,
    ("spec", "volumes"): _BY_NAME,
    ("spec", "imagePullSecrets"): _ItemKeys(("name",)),
    ("spec", "hostAliases"): _ItemKeys(("ip",)),
    ("spec", "topologySpreadConstraints"): _ItemKeys(("topologyKey", "whenUnsatisfiable")),
    **{("containers", field): keys for field, keys in _IN_CONTAINER.items()},
    **{("initContainers", field): keys for field, keys in _IN_CONTAINER.items()},
}
LIST_KEYS: ListKeys = {place: keys.in_patch for place, keys in _KEYED_LISTS.items()}
_NAMING_FIELDS = {place[-1]: keys.in_change for place, keys in _KEYED_LISTS.items()}


def merge_keys(path: Iterable[object], list_keys: ListKeys = LIST_KEYS) -> tuple[str, ...]:
    """Return the fields by which a patch merges the list at this path, or () if it replaces it."""
    fields = tuple(step for step in path if isinstance(step, str))
    return list_keys.get(fields[-2:], ())


def naming_field(list_field: str) -> str:
    """Return the field that names an item of this list in a change, under any parent, or ""."""
    return _NAMING_FIELDS.get(list_field, "")


def children(value: Obj | list[Obj], key_of: Callable[[Obj], Hashable] | None = None) -> Children:
    """Return a map as it is, or a list's items by their key. Without `key_of`, by position."""
    if isinstance(value, dict):
        return value
    return {key_of(item): item for item in value} if key_of else dict(enumerate(value))


def unequal_pairs(old: Children, new: Children) -> Iterator[tuple[Any, Any, Any]]:
    """Yield the key, old value and new value of each child that differs. None stands for absent.

    The children of `new` come first, in their order, and then those that only `old` has.
    """
    for key in new | old:
        old_child, new_child = old.get(key), new.get(key)
        if old_child != new_child:
            yield key, old_child, new_child
