"""Kubernetes objects as plain dicts.

lightkube's typed models drop the keys that they do not know. That would hide typos, and would
strip fields from a manifest that is newer than the models.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

from .kinds import Kind

Obj = dict[str, Any]


class Key(NamedTuple):
    """An object's identity: its kind, namespace and name."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def dig(value: Any, *path: str) -> Any:
    """Return the value at a path of keys in nested maps, or None if the path ends early."""
    for step in path:
        # The test for a dict is many times quicker, and nearly always enough.
        if type(value) is not dict and (value is None or not isinstance(value, Mapping)):
            return None
        value = value.get(step)
    return value


def key(obj: Obj) -> Key:
    return Key(obj["kind"], obj["metadata"].get("namespace") or "", name(obj))


def name(obj: Obj) -> str:
    return str(obj["metadata"]["name"])


def labels(obj: Obj) -> dict[str, str]:
    return dig(obj, "metadata", "labels") or {}


def annotations(obj: Obj) -> dict[str, str]:
    return dig(obj, "metadata", "annotations") or {}


def spec(obj: Obj) -> Obj:
    """Return an object's spec. Several MetalLB kinds may have none."""
    return obj.get("spec") or {}


def header(kind: Kind, name: str, namespace: str = "") -> Obj:
    """Return a new object with only an apiVersion, a kind, a name and perhaps a namespace."""
    metadata = {"name": name, "namespace": namespace} if kind.namespaced else {"name": name}
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}


def with_metadata(obj: Obj, field: str, entries: Mapping[str, str]) -> Obj:
    """Return a copy with more labels or annotations."""
    merged = {**(obj["metadata"].get(field) or {}), **entries}
    return {**obj, "metadata": {**obj["metadata"], field: merged}}


def created(obj: Obj) -> str:
    """Return the object's creation time, as text that sorts by time."""
    return dig(obj, "metadata", "creationTimestamp") or ""


def now() -> str:
    """Return the time as Kubernetes writes it."""
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def age(timestamp: str | None) -> timedelta:
    """Return the time since a timestamp, or zero if it is missing or unreadable."""
    try:
        then = datetime.fromisoformat((timestamp or "").replace("Z", "+00:00"))
        return datetime.now(timezone.utc) - then
    except (ValueError, TypeError):
        return timedelta()


def owner_references(obj: Obj) -> list[Obj]:
    """Return the references to the object's owners, whose deletion deletes the object too."""
    return dig(obj, "metadata", "ownerReferences") or []


def is_terminating(obj: Obj) -> bool:
    return bool(dig(obj, "metadata", "deletionTimestamp"))


def condition(obj: Obj, wanted: str) -> Obj:
    """Return one of the object's status conditions, or an empty map."""
    conditions: list[Obj] = dig(obj, "status", "conditions") or []
    return next((entry for entry in conditions if entry.get("type") == wanted), {})


def filter_kinds(objects: Iterable[Obj], *kinds: Kind) -> list[Obj]:
    names = {kind.name for kind in kinds}
    return [obj for obj in objects if obj["kind"] in names]
