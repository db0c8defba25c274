"""What of MetalLB is in the cluster now."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import ownership
from ..kube.client import Cluster
from ..kube.objects import (
    CRD,
    MANIFEST_KINDS,
    NAMESPACE,
    SECRET,
    STATEFUL_SET,
    Key,
    Obj,
    annotations,
    dig,
    key,
    of_kind,
)
from ..metallb import components
from ..metallb.components import SPEAKER
from ..metallb.kinds import KNOWN_KINDS, NETWORK_KINDS, POOL_CRD
from ..ownership import Owner
from ..render import Desired
from . import installers, trust
from .snapshot import Snapshot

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
    helm_records: list[Obj] = field(default_factory=list)  # of a release that would be
    neighbours: list[Obj] = field(default_factory=list)  # others' objects with one of our names


def extra_places(objects: Iterable[Obj], namespace: str) -> set[Place]:
    """Where these objects lie outside the usual places."""
    places = {Place(obj["apiVersion"], obj["kind"], key(obj).namespace) for obj in objects}
    return {p for p in places if p[:2] not in KNOWN_KINDS or p.namespace not in ("", namespace)}


def labelled(snapshot: Snapshot, namespace: str, extra: Iterable[Place] = ()) -> dict[Key, Obj]:
    """The manifest objects that any application of this charm has made."""
    found = {
        key(obj): obj
        for kind in MANIFEST_KINDS
        for obj in snapshot.listed(kind, namespace, ownership.APPLICATION)
    }
    for place in {*extra, *_recorded_places(found.get(ANCHOR) or {})}:
        if kind := snapshot.cluster.kind(place.api_version, place.kind):
            listed = snapshot.listed(kind, place.namespace, ownership.APPLICATION)
            found |= {key(obj): obj for obj in listed}
    return {each: obj for each, obj in found.items() if ownership.is_written_by_charm(obj)}


def network(snapshot: Snapshot, namespace: str) -> dict[Key, Obj]:
    """MetalLB's configuration, whoever made it."""
    listed = (snapshot.listed(kind, namespace, if_defined=True) for kind in NETWORK_KINDS)
    return {key(obj): obj for objects in listed for obj in objects}


def owned(snapshot: Snapshot, owner: Owner) -> list[Obj]:
    """Return all that the application has made, without asking its config where."""
    kinds = (kind for kind in MANIFEST_KINDS if not kind.namespaced)  # these outlast the namespace
    found = {
        key(o): o for kind in kinds for o in snapshot.listed(kind, labels=ownership.APPLICATION)
    }
    for namespace in trust.own_or_labelled_namespaces(snapshot, owner):
        found |= labelled(snapshot, namespace) | network(snapshot, namespace)
    return list(filter(owner.has_made, found.values()))


def stateful_set(cluster: Cluster, owner: Owner) -> Obj | None:
    """What Juju runs an application as. None if the application is gone."""
    namespace = owner.model
    if owner.model == "controller":  # the one model whose namespace is not its name
        accounts = dig(trust.juju_binding(cluster, owner), "subjects") or [{}]
        namespace = accounts[0].get("namespace", "")
    return cluster.get(STATEFUL_SET, owner.application, namespace) if namespace else None


def take(snapshot: Snapshot, desired: Desired) -> Inventory:
    """Read the installation. Once it is ours and whole, that is one request for each kind."""
    cluster, namespace = snapshot.cluster, desired.config.namespace
    wanted = {key(obj): obj for obj in (*desired.manifest, *desired.network)}
    found = labelled(snapshot, namespace, extra_places(wanted.values(), namespace))
    own_namespace = trust.own_namespace(snapshot, desired.owner)
    if own_namespace or ANCHOR not in found:  # no other is ours then, whatever its labels say
        known = {Key(NAMESPACE.name, "", name) for name in (namespace, own_namespace)}
        found = {k: obj for k, obj in found.items() if k.kind != NAMESPACE.name or k in known}
    resources = network(snapshot, namespace)
    if not all(key(obj) in found for obj in (desired.speaker, desired.controller)):
        running = trust.metallb_workloads(snapshot, namespace, own_namespace)
        found |= {key(obj): obj for obj in running}
        foreign = [obj for obj in running if not desired.owner.owns(obj)]
        found |= {key(obj): obj for obj in installers.came_with(snapshot, foreign, namespace)}
    for missing in wanted.keys() - found.keys():
        is_listed = of_kind([wanted[missing]], *NETWORK_KINDS)
        if live := resources.get(missing) if is_listed else cluster.refresh(wanted[missing]):
            found[missing] = live
    found |= {each: obj for each, obj in resources.items() if ownership.is_written_by_charm(obj)}

    # The speakers' key is needed whoever made it, and is not ours for being there.
    others = dict(resources)
    speakers = [
        c for c in components.among([desired.speaker, *found.values()]) if c.role == SPEAKER
    ]
    for name in {speaker.key_secret for speaker in speakers} - {""}:
        is_known = Key(SECRET.name, namespace, name) in found
        if not is_known and (secret := cluster.get(SECRET, name, namespace)):
            others[key(secret)] = secret
    running = [each.obj for each in components.among(found.values()) if each.role]
    unowned = [obj for obj in found.values() if not desired.owner.owns(obj)]
    neighbours = [obj for obj in unowned if installers.is_a_neighbours(obj, running)]
    helm_records = installers.helm_records(cluster, (o for o in unowned if o not in neighbours))
    return Inventory(others | found, frozenset(found), helm_records, neighbours)


def _recorded_places(anchor: Obj) -> list[Place]:
    try:
        recorded = json.loads(annotations(anchor).get(ownership.EXTRA_KINDS, "[]"))
        return [Place(*map(str, place)) for place in recorded]
    except (ValueError, TypeError):  # edited by hand; the next apply repairs it
        return []
