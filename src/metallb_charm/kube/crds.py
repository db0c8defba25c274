"""CustomResourceDefinitions: their stored version, and the fields that their schema prunes."""

from collections.abc import Iterator
from typing import Any

from .kinds import Kind
from .objects import Obj, dig

_KEEPS_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
_NOT_AUTHORED = ("apiVersion", "kind", "metadata", "status")


def stored_kind(crd: Obj) -> Kind:
    """Return the kind in its storage version. Any other would need the conversion webhook."""
    spec, names = crd["spec"], crd["spec"]["names"]
    api_version = f"{spec['group']}/{_storage_version(crd)['name']}"
    return Kind(api_version, names["kind"], names["plural"], may_lack_crd=True)


def has_authored_fields(crd: Obj) -> bool:
    """Return False for a CRD whose resources hold only a status."""
    sections = _authored(_schema(crd).get("properties") or {}).values()
    has_fields = (s.keys() - {"description"} != {"type"} or s["type"] != "object" for s in sections)
    return bool(_schema(crd).get(_KEEPS_UNKNOWN)) or any(has_fields)


def pruned_fields(resource: Obj, live_crd: Obj, new_crd: Obj) -> set[str]:
    """Return the fields that a resource would lose to the new CRD, such as `spec.interfaces`.

    A field that is empty, or has the live CRD's default, is no loss.
    """
    return set(_pruned(_authored(resource), _schema(live_crd), _schema(new_crd), ()))


def _pruned(value: Any, old: Obj, new: Obj, path: tuple[str, ...]) -> Iterator[str]:
    """Yield the path of each field in the value that the `new` schema would drop."""
    if isinstance(value, list):
        items = new.get("items") or {_KEEPS_UNKNOWN: new.get(_KEEPS_UNKNOWN)}
        for item in value:
            yield from _pruned(item, old.get("items") or {}, items, path)
    for name, item in value.items() if isinstance(value, dict) else ():
        before, after = _field_schema(old, name) or {}, _field_schema(new, name)
        if after is not None:
            yield from _pruned(item, before, after, (*path, name))
        elif not new.get(_KEEPS_UNKNOWN) and item not in (before.get("default"), None, [], {}):
            yield ".".join((*path, name))


def _field_schema(schema: Obj, name: str) -> Obj | None:
    """Return the schema of one field of a map, or None if the map's schema lacks the field."""
    field_schema: Obj | bool | None = dig(schema, "properties", name)
    field_schema = schema.get("additionalProperties") if field_schema is None else field_schema
    return {} if isinstance(field_schema, bool) else field_schema


def _authored(sections: Obj) -> Obj:
    """Return the top-level sections that a user writes, such as `spec`."""
    return {name: value for name, value in sections.items() if name not in _NOT_AUTHORED}


def _schema(crd: Obj) -> Obj:
    return dig(_storage_version(crd), "schema", "openAPIV3Schema") or {}


def _storage_version(crd: Obj) -> Obj:
    versions: list[Obj] = crd["spec"]["versions"]
    return next((version for version in versions if version.get("storage")), versions[-1])
