"""Deleting what the charm made, and nothing that holds someone else's work."""

import logging
from collections.abc import Iterator, Mapping

from .. import ownership, workloads
from ..kube.client import Cluster
from ..kube.objects import (
    CRD,
    DAEMON_SET,
    NAMESPACE,
    WEBHOOKS,
    Key,
    Kind,
    Obj,
    annotations,
    dig,
    header,
    is_leaving,
    key,
    name,
    of_kind,
)
from ..live import inventory
from ..live.inventory import ANCHOR
from ..live.surroundings import Surroundings
from ..metallb import pools
from ..metallb.kinds import in_creation_order
from ..ownership import Owner

logger = logging.getLogger(__name__)

_IN_EVERY_NAMESPACE = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}
_WITH_DEPENDENTS = ("Deployment", "ReplicaSet", "DaemonSet", "Pod", "Service")


def uninstall(cluster: Cluster, owner: Owner) -> None:
    """Remove the application's objects. Safe to repeat, and to run on several units at once."""
    query = f"{ownership.APPLICATION}={owner.application},{ownership.MODEL}={owner.model}"
    # Labels, not the config, say where they are: the config may be what was refused.
    homes = {name(obj) for obj in cluster.list(NAMESPACE, labels=query)}
    homes |= {key(obj).namespace for obj in cluster.list(DAEMON_SET, labels=query)}
    for home in homes or ["default"]:  # with the namespace gone, cluster-wide objects remain
        found = inventory.labelled(cluster, home) | inventory.network(cluster, home)
        ours = filter(ownership.is_written_by_charm, filter(owner.owns, found.values()))
        _uninstall(cluster, {key(obj): obj for obj in ours}, home)


def retire(cluster: Cluster, obj: Obj) -> None:
    """Prune an object. A CRD that holds someone's resources is given up instead."""
    if obj["kind"] == CRD.name and any(_resources_in(cluster, obj)):
        _give_up(cluster, obj)
    else:
        cluster.delete(obj)


def _uninstall(cluster: Cluster, ours: Mapping[Key, Obj], home: str) -> None:
    # Webhooks go first: with the controller gone, they would refuse to let a BFDProfile go.
    # The controller goes before the pools, so that it takes no address from a Service.
    first = [*of_kind(ours.values(), WEBHOOKS), *workloads.among(ours.values())]
    for obj in first:
        cluster.delete(obj)
    held = [a for service in Surroundings(cluster).services for a in service.addresses]
    in_use = [pool.obj for pool in pools.among(ours.values()) if any(map(pool.holds, held))]
    for obj in in_use:
        logger.warning("Keeping %s: a Service has an address from it", key(obj))
    last = of_kind(ours.values(), CRD, NAMESPACE)
    for obj in reversed(in_creation_order(ours.values())):
        if obj not in (*first, *in_use, *last):
            cluster.delete(obj)
    for crd in sorted(of_kind(last, CRD), key=lambda obj: key(obj) == ANCHOR):
        if any(_resources_in(cluster, crd)):
            logger.warning("Keeping %s: it still has resources", key(crd))
        else:
            cluster.delete(crd)
    namespace = ours.get(Key(NAMESPACE.name, "", home))
    if namespace and not in_use and not is_leaving(namespace):
        if ownership.BORROWED in annotations(namespace) or any(_strangers_in(cluster, home, ours)):
            _give_up(cluster, namespace)
        else:
            cluster.delete(namespace)


def _give_up(cluster: Cluster, obj: Obj) -> None:
    logger.warning("Keeping %s: it is or holds someone else's", key(obj))
    marks = [ownership.DIGEST, ownership.BORROWED, ownership.EXTRA_KINDS]
    labels = [ownership.APPLICATION, ownership.MODEL]
    if obj["kind"] == NAMESPACE.name:  # with the Pod Security labels that only we had set
        left = cluster.apply(header(NAMESPACE, name(obj)))
        if not ownership.owner_of(left):
            return
    change = {"labels": dict.fromkeys(labels), "annotations": dict.fromkeys(marks)}
    cluster.patch(obj, {"metadata": change})


def _resources_in(cluster: Cluster, crd: Obj) -> Iterator[Obj]:
    """The resources that deleting this CRD would destroy."""
    spec = crd["spec"]
    # Any other version would need the conversion webhook, which may be gone.
    stored = next(version["name"] for version in spec["versions"] if version["storage"])
    kind = Kind(f"{spec['group']}/{stored}", spec["names"]["kind"], spec["names"]["plural"])
    return (obj for obj in cluster.list(kind) if not ownership.is_made_by_metallb(obj))


def _strangers_in(cluster: Cluster, namespace: str, ours: Mapping[Key, Obj]) -> Iterator[Obj]:
    """The objects that someone else would lose with this namespace."""
    for kind in cluster.namespaced_kinds():
        for obj in cluster.list(kind, namespace) if kind.name != "Event" else ():
            parents = dig(obj, "metadata", "ownerReferences") or []
            # A dependent is not counted, because its parent is.
            is_dependent = any(parent["kind"] in _WITH_DEPENDENTS for parent in parents)
            # Endpoints have no parent on record, but they copy their Service's labels.
            is_dependent |= kind.name == "Endpoints" and bool(ownership.owner_of(obj))
            is_ours = key(obj) in ours or ownership.is_made_by_metallb(obj)
            if not (is_ours or is_dependent or (kind.name, name(obj)) in _IN_EVERY_NAMESPACE):
                yield obj
