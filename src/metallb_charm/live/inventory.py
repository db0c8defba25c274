"""What of MetalLB is in the cluster now."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .. import bundle, ownership, workloads
from ..kube.client import Cluster
from ..kube.objects import (
    CRD,
    DAEMON_SET,
    DEPLOYMENT,
    MANIFEST_KINDS,
    NAMESPACE,
    STATEFUL_SET,
    Key,
    Obj,
    annotations,
    key,
    of_kind,
)
from ..metallb.kinds import KNOWN_KINDS, NETWORK_KINDS, POOL_CRD
from ..ownership import Owner
from ..render import Desired

# The first CRD to be written and the last to go. It records what else to look for.
ANCHOR = Key(CRD.name, "", POOL_CRD)


class Place(NamedTuple):
    """Where to list objects that are not of the usual kinds in MetalLB's namespace."""

    api_version: str
    kind: str
    namespace: str


@dataclass(frozen=True)
class Inventory:
    """The live objects that matter to a reconcile."""

    objects: Mapping[Key, Obj]
    ours: frozenset[Key]  # with those that would be taken over


def extra_places(objects: Iterable[Obj], namespace: str) -> set[Place]:
    """Where these objects lie outside the usual places."""
    places = {Place(obj["apiVersion"], obj["kind"], key(obj).namespace) for obj in objects}
    return {p for p in places if p[:2] not in KNOWN_KINDS or p.namespace not in ("", namespace)}


def labelled(cluster: Cluster, namespace: str, extra: Iterable[Place] = ()) -> dict[Key, Obj]:
    """The manifest objects that any application of this charm has made."""
    found = {
        key(obj): obj
        for kind in MANIFEST_KINDS
        for obj in cluster.list(kind, namespace, labels=ownership.APPLICATION)
    }
    for place in {*extra, *_recorded_places(found.get(ANCHOR) or {})}:
        if kind := cluster.kind(place.api_version, place.kind):
            listed = cluster.list(kind, place.namespace, labels=ownership.APPLICATION)
            found |= {key(obj): obj for obj in listed}
    return {each: obj for each, obj in found.items() if ownership.is_written_by_charm(obj)}


def network(cluster: Cluster, namespace: str) -> dict[Key, Obj]:
    """MetalLB's configuration, whoever made it."""
    return {key(obj): obj for kind in NETWORK_KINDS for obj in cluster.list(kind, namespace)}


def running_anywhere(cluster: Cluster) -> list[Obj]:
    """Every MetalLB speaker and controller, under any name and in any namespace."""
    listed = (obj for kind in (DEPLOYMENT, DAEMON_SET) for obj in cluster.list(kind))
    return [obj for obj in listed if workloads.metallb_container(obj)]


def stateful_set(cluster: Cluster, owner: Owner) -> Obj | None:
    """What Juju runs an application as. None if the application is gone."""
    if owner.model != "controller":
        return cluster.get(STATEFUL_SET, owner.application, owner.model)
    # The one model whose namespace is not its name.
    found = cluster.list(STATEFUL_SET, fields=f"metadata.name={owner.application}")
    return next((each for each in found if key(each).namespace.startswith("controller")), None)


def take(cluster: Cluster, desired: Desired) -> Inventory:
    """Read the installation. Once it is ours and whole, that is one request for each kind."""
    namespace, owner = desired.config.namespace, desired.owner
    found = labelled(cluster, namespace, extra_places(desired.manifest, namespace))
    resources = network(cluster, namespace)
    wanted = {key(obj): obj for obj in (*desired.manifest, *desired.network)}
    if not all(key(obj) in found for obj in (desired.speaker, desired.controller)):
        running = running_anywhere(cluster)
        found |= {key(obj): obj for obj in running}
        wanted = {key(obj): obj for obj in _shipped_with(running, namespace, owner)} | wanted
    for missing in wanted.keys() - found.keys():
        is_listed = of_kind([wanted[missing]], *NETWORK_KINDS)
        if live := resources.get(missing) if is_listed else cluster.refresh(wanted[missing]):
            found[missing] = live
    found |= {each: obj for each, obj in resources.items() if ownership.is_written_by_charm(obj)}
    return Inventory(resources | found, frozenset(found))


def _recorded_places(anchor: Obj) -> list[Place]:
    try:
        recorded = json.loads(annotations(anchor).get(ownership.EXTRA_KINDS, "[]"))
        return [Place(*map(str, place)) for place in recorded]
    except (ValueError, TypeError):  # edited by hand; the next apply repairs it
        return []


def _shipped_with(running: list[Obj], namespace: str, owner: Owner) -> list[Obj]:
    """What an earlier installer must have made, to find objects that our release has dropped."""
    controller = workloads.find(running, workloads.CONTROLLER)
    if not controller or owner.owns(controller):
        return []
    nearest, *later = bundle.releases()
    for release in later:
        if not workloads.is_before(controller, workloads.version(release) or ()):
            nearest = release
    objects = bundle.objects(nearest)
    for obj in objects:
        if key(obj).namespace:
            obj["metadata"]["namespace"] = namespace
    return [obj for obj in objects if obj["kind"] != NAMESPACE.name]
