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
    """An Event about a Service."""

    time: str
    service: str  # as namespace/name
    message: str


class PodEvent(NamedTuple):
    """An Event about a pod, usually from its kubelet."""

    time: str
    reason: str
    message: str


def by_pod(events: Iterable[Obj]) -> dict[str, list[PodEvent]]:
    """Group Events by the uid of the pod that they are about."""
    pod_events = defaultdict(list)
    for event in events:
        texts = (event.get(field) or "" for field in ("lastTimestamp", "reason", "message"))
        pod_events[event["involvedObject"].get("uid")].append(PodEvent(*texts))
    return pod_events


def about_services(events: Iterable[Obj]) -> list[ServiceEvent]:
    """Return the Events about a Service in the Event's own namespace, oldest first.

    Tenants can write Events, so an Event about another namespace's Service is not trusted.
    """
    service_events = []
    for event in events:
        subject, namespace = event.get("involvedObject") or {}, key(event).namespace
        if (subject.get("kind"), subject.get("namespace")) == (SERVICE.name, namespace):
            time, service = event.get("lastTimestamp") or "", f"{namespace}/{subject.get('name')}"
            texts = (text[:_LONGEST_MESSAGE] for text in (service, event.get("message", "")))
            service_events.append(ServiceEvent(time, *texts))
    return sorted(service_events)
