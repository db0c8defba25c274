"""Deleting what the charm made, and nothing that holds someone else's work."""

import logging
from collections.abc import Iterator, Mapping

from .. import ownership
from ..errors import Waiting
from ..kube.client import Cluster
from ..kube.objects import (
    CRD,
    DAEMON_SET,
    DEPLOYMENT,
    NAMESPACE,
    WEBHOOKS,
    Key,
    Kind,
    Obj,
    annotations,
    header,
    is_leaving,
    key,
    name,
    of_kind,
    parents,
)
from ..live import inventory
from ..live.inventory import ANCHOR
from ..live.surroundings import Surroundings
from ..metallb.kinds import in_creation_order
from ..metallb.pools import Pools
from ..ownership import Owner
from .plan import Plan

logger = logging.getLogger(__name__)

_IN_EVERY_NAMESPACE = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}
_WITH_DEPENDENTS = ("Deployment", "ReplicaSet", "DaemonSet", "Pod", "Service")


def uninstall(cluster: Cluster, owner: Owner) -> None:
    """Remove the application's objects. Safe to repeat, and to run on several units at once."""
    query = f"{ownership.APPLICATION}={owner.application},{ownership.MODEL}={owner.model}"
    # Labels, not the config, say where they are: the config may be what was refused.
    homes = {name(obj) for obj in cluster.list(NAMESPACE, labels=query)}
    homes |= {key(obj).namespace for obj in cluster.list(DAEMON_SET, labels=query)}
    around = Surroundings(cluster)
    for home in homes or ["default"]:  # with the namespace gone, cluster-wide objects remain
        found = inventory.labelled(around, home) | inventory.network(around, home)
        ours = filter(ownership.is_written_by_charm, filter(owner.owns, found.values()))
        _uninstall(cluster, {key(obj): obj for obj in ours}, home)


def await_deletions(plan: Plan) -> None:
    """Raise Waiting while something that is wanted is on its way out."""
    leaving = [obj for obj in (*plan.manifest, *plan.desired.network) if is_leaving(plan.live(obj))]
    if not leaving:
        return
    if of_kind(leaving, NAMESPACE):
        # The controller is gone with its namespace, and a dead webhook would keep a BFDProfile,
        # and so the namespace, for ever.
        webhooks = of_kind(plan.inventory.objects.values(), WEBHOOKS)
        for webhook in filter(plan.desired.owner.owns, webhooks):
            plan.around.cluster.delete(webhook)
    raise Waiting(f"{key(leaving[0])} is Terminating; it will be made again once it is gone")


def retire(cluster: Cluster, obj: Obj, *, orphan: bool = False) -> None:
    """Prune an object. A CRD that holds someone's resources is given up instead."""
    if obj["kind"] == CRD.name and any(_resources_in(cluster, obj)):
        _give_up(cluster, obj)
    else:
        cluster.delete(obj, orphan=orphan)


def _uninstall(cluster: Cluster, ours: Mapping[Key, Obj], home: str) -> None:
    # Webhooks go first: with the controller gone, they would refuse to let a BFDProfile go.
    # The controller goes before the pools, so that it takes no address from a Service.
    first = [*of_kind(ours.values(), WEBHOOKS), *of_kind(ours.values(), DEPLOYMENT, DAEMON_SET)]
    for obj in first:
        cluster.delete(obj)
    held = [a for service in Surroundings(cluster).services for a in service.addresses]
    holders = filter(None, map(Pools(ours.values()).holding, held))
    in_use = list({pool.name: pool.obj for pool in holders}.values())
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
        if ownership.BORROWED in annotations(namespace) or _may_hold_more(cluster, home, ours):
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
    return (
        obj for obj in cluster.list(kind, if_defined=True) if not ownership.is_made_by_metallb(obj)
    )


def _may_hold_more(cluster: Cluster, namespace: str, ours: Mapping[Key, Obj]) -> bool:
    try:
        return any(_strangers_in(cluster, namespace, ours))
    except Waiting as obstacle:  # such as one APIService that is down
        logger.warning("Cannot see all that namespace %s holds: %s", namespace, obstacle)
        return True


def _is_metallbs(api_version: str) -> bool:
    """Discovery lists the kinds of the CRDs that were just deleted for a moment longer."""
    return api_version.partition("/")[0].endswith("metallb.io")


def _strangers_in(cluster: Cluster, namespace: str, ours: Mapping[Key, Obj]) -> Iterator[Obj]:
    """The objects that someone else would lose with this namespace."""
    for kind in cluster.namespaced_kinds(may_vanish=_is_metallbs):
        if kind.name == "Event":
            continue
        for obj in cluster.list(kind, namespace, if_defined=_is_metallbs(kind.api_version)):
            # A dependent is not counted, because its parent is.
            is_dependent = any(parent["kind"] in _WITH_DEPENDENTS for parent in parents(obj))
            # Endpoints have no parent on record, but they copy their Service's labels.
            is_dependent |= kind.name == "Endpoints" and bool(ownership.owner_of(obj))
            is_ours = key(obj) in ours or ownership.is_made_by_metallb(obj)
            if not (is_ours or is_dependent or (kind.name, name(obj)) in _IN_EVERY_NAMESPACE):
                yield obj
