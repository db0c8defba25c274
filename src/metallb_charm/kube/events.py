"""Events about Services and pods."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from . import pages
from .kinds import SERVICE
from .objects import Obj, key

FIELDS = {
    "metadata": pages.IDENTITY,
    "involvedObject": {**pages.IDENTITY, "kind": Any, "uid": Any},
    "lastTimestamp": Any,
    "reason": Any,
    "message": Any,
}
_LONGEST_MESSAGE = 1000


class ServiceEvent(NamedTuple):
    """What someone has said of a Service."""

    time: str
    service: str  # as namespace/name
    message: str


class PodEvent(NamedTuple):
    """What a kubelet has said of a pod."""

    time: str
    reason: str
    message: str


def by_pod(events: Iterable[Obj]) -> dict[str, list[PodEvent]]:
    """Return them by their pod's uid."""
    found = defaultdict(list)
    for event in events:
        texts = (event.get(field) or "" for field in ("lastTimestamp", "reason", "message"))
        found[event["involvedObject"].get("uid")].append(PodEvent(*texts))
    return found


def about_services(events: Iterable[Obj]) -> list[ServiceEvent]:
    """Return those about a Service in their own namespace, oldest first.

    Tenants can write events, and must not speak for each other's Services.
    """
    service_events = []
    for event in events:
        subject, namespace = event.get("involvedObject") or {}, key(event).namespace
        if (subject.get("kind"), subject.get("namespace")) == (SERVICE.name, namespace):
            time, service = event.get("lastTimestamp") or "", f"{namespace}/{subject.get('name')}"
            texts = (text[:_LONGEST_MESSAGE] for text in (service, event.get("message", "")))
            service_events.append(ServiceEvent(time, *texts))
    return sorted(service_events)
