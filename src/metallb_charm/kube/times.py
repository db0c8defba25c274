"""How long ago things happened."""

from collections.abc import Iterable
from datetime import datetime, timedelta, timezone

from . import fields
from .objects import Obj, created


def age(timestamp: str | None) -> timedelta:
    """Return the time since a timestamp, or zero if it is missing or unreadable."""
    try:
        then = datetime.fromisoformat((timestamp or "").replace("Z", "+00:00"))
        return datetime.now(timezone.utc) - then
    except (ValueError, TypeError):
        return timedelta()


def last_edit(objects: Iterable[Obj]) -> str:
    """Return when the spec of any of these was last written, as text that sorts by time."""
    times = [""]
    for obj in objects:
        edits = [entry for entry in fields.entries(obj) if "f:spec" in entry.get("fieldsV1", {})]
        times += [created(obj), *(edit.get("time", "") for edit in edits)]
    return max(times)
