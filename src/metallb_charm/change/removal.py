"""Deleting what the charm made, and nothing that holds someone else's work."""

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from .. import ownership
from ..errors import Blocked, Waiting
from ..kube.client import Cluster
from ..kube.objects import (
    CRD,
    DAEMON_SET,
    DEPLOYMENT,
    NAMESPACE,
    POD,
    WEBHOOKS,
    Key,
    Kind,
    Obj,
    annotations,
    header,
    is_terminating,
    key,
    labels,
    name,
    of_kind,
    owner_references,
)
from ..kube.workloads import POD_REVISION
from ..live import inventory, trust
from ..live.inventory import ANCHOR
from ..live.snapshot import Snapshot
from ..metallb import components
from ..metallb.kinds import POOL, in_creation_order
from ..metallb.pools import Pools
from ..ownership import Owner
from . import ties
from .plan import Plan

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 90  # with the API server, since no hook follows
_IN_EVERY_NAMESPACE = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}
_WITH_DEPENDENTS = ("Deployment", "ReplicaSet", "DaemonSet", "Pod", "Service")


def uninstall(cluster: Cluster, owner: Owner) -> None:
    """Remove the application's objects. Safe to repeat, and to run on several units at once."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return _uninstall(Snapshot(cluster), owner)
        except Waiting:
            if time.monotonic() > deadline:
                raise
            time.sleep(2)


def await_deletions(plan: Plan) -> None:
    """Raise Waiting while something that is wanted is on its way out."""
    leaving = [
        obj for obj in (*plan.manifest, *plan.desired.network) if is_terminating(plan.live(obj))
    ]
    if not leaving:
        return
    if of_kind(leaving, NAMESPACE):
        # The controller is gone with its namespace, and a dead webhook would keep a BFDProfile,
        # and so the namespace, for ever.
        for webhook in of_kind(plan.inventory.objects.values(), WEBHOOKS):
            if plan.desired.owner.owns(webhook) and plan.namespace in trust.named_by(webhook):
                plan.snapshot.cluster.delete(webhook)
    raise Waiting(f"{key(leaving[0])} is Terminating; it will be made again once it is gone")


def retire(cluster: Cluster, obj: Obj, *, orphan: bool = False) -> None:
    """Prune an object. A CRD that holds someone's resources is given up instead."""
    if obj["kind"] == CRD.name and any(_resources_in(cluster, obj)):
        _give_up(cluster, obj)
    else:
        cluster.delete(obj, orphan=orphan)


def _uninstall(snapshot: Snapshot, owner: Owner) -> None:
    cluster, owned = snapshot.cluster, inventory.owned(snapshot, owner)
    namespaces = trust.own_or_labelled_namespaces(snapshot, owner)
    orphans = [obj for namespace in namespaces for obj in _orphans(snapshot, namespace, owned)]
    pools = Pools(obj for name in namespaces for obj in inventory.network(snapshot, name).values())
    if not (components.among([*owned, *orphans]) and _pools_in_use(cluster, pools)):
        _delete(cluster, [*owned, *orphans], namespaces)
    elif binding := trust.juju_binding(cluster, owner):
        # By the time that the binding goes, these may hold an address or someone's resources.
        kept = of_kind(owned, CRD, NAMESPACE, POOL)
        ties.tie(cluster, [obj for obj in (*owned, *orphans) if obj not in kept], binding)
        logger.warning("Services have addresses, so MetalLB runs until the application is removed")
    else:
        raise Blocked("Services have addresses, and this may be only a scale to zero")


def _orphans(snapshot: Snapshot, namespace: str, owned: Sequence[Obj]) -> list[Obj]:
    """Return the pods that an unfinished adoption has detached, or is about to have."""
    detaching = {
        obj["metadata"]["uid"] for obj in of_kind(owned, DAEMON_SET) if is_terminating(obj)
    }
    return [
        pod.obj
        for pod in snapshot.pods(namespace)
        if pod.job and POD_REVISION in labels(pod.obj) and not is_terminating(pod.obj)
        if all(parent["uid"] in detaching for parent in ties.other_owners(pod.obj))
    ]


def _pools_in_use(cluster: Cluster, pools: Pools) -> list[Obj]:
    held = (a for service in Snapshot(cluster).services for a in service.addresses)
    return list({pool.name: pool.obj for pool in filter(None, map(pools.holding, held))}.values())


def _delete(cluster: Cluster, owned: Sequence[Obj], namespaces: Sequence[str]) -> None:
    # Webhooks go first: with the controller gone, they would refuse to let a BFDProfile go.
    # The controller goes before the pools, so that it takes no address from a Service.
    first = [*of_kind(owned, WEBHOOKS), *of_kind(owned, DEPLOYMENT, DAEMON_SET, POD)]
    for obj in first:
        cluster.delete(obj)
    in_use = _pools_in_use(cluster, Pools(owned))
    for obj in in_use:
        logger.warning("Keeping %s: a Service has an address from it", key(obj))
    last = of_kind(owned, CRD, NAMESPACE)
    for obj in reversed(in_creation_order(owned)):
        if obj not in (*first, *in_use, *last):
            cluster.delete(obj)
    for crd in sorted(of_kind(last, CRD), key=lambda obj: key(obj) == ANCHOR):
        if any(_resources_in(cluster, crd)):
            logger.warning("Keeping %s: it still has resources", key(crd))
        else:
            cluster.delete(crd)
    for namespace in of_kind(last, NAMESPACE):
        if in_use or is_terminating(namespace) or name(namespace) not in namespaces:
            continue
        is_borrowed = ownership.BORROWED in annotations(namespace)
        if is_borrowed or _may_hold_more(cluster, name(namespace), set(map(key, owned))):
            _give_up(cluster, namespace)
        else:
            cluster.delete(namespace)


def _give_up(cluster: Cluster, obj: Obj) -> None:
    logger.warning("Keeping %s: it is or holds someone else's", key(obj))
    marks = [ownership.DIGEST, ownership.BORROWED, ownership.EXTRA_KINDS]
    owner = [ownership.APPLICATION, ownership.MODEL]
    if obj["kind"] == NAMESPACE.name:  # with the Pod Security labels that only we had set
        left = cluster.apply(header(NAMESPACE, name(obj)))
        if not ownership.owner_of(left):
            return
    change = {"labels": dict.fromkeys(owner), "annotations": dict.fromkeys(marks)}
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


def _may_hold_more(cluster: Cluster, namespace: str, ours: Collection[Key]) -> bool:
    with suppress(Waiting):
        return any(_strangers_in(cluster, namespace, ours))
    cluster.get(NAMESPACE, namespace)  # raises if the fault is the whole API server's
    try:
        return any(_strangers_in(cluster, namespace, ours))
    except Waiting as obstacle:  # such as one APIService that is down
        logger.warning("Cannot see all that namespace %s holds: %s", namespace, obstacle)
        return True


def _is_metallbs(api_version: str) -> bool:
    """Discovery lists the kinds of the CRDs that were just deleted for a moment longer."""
    return api_version.partition("/")[0].endswith("metallb.io")


def _strangers_in(cluster: Cluster, namespace: str, ours: Collection[Key]) -> Iterator[Obj]:
    """The objects that someone else would lose with this namespace."""
    for kind in cluster.namespaced_kinds(may_vanish=_is_metallbs):
        if kind.name == "Event":
            continue
        for obj in cluster.list(kind, namespace, if_defined=_is_metallbs(kind.api_version)):
            # A dependent is not counted, because its parent is.
            is_dependent = any(
                parent["kind"] in _WITH_DEPENDENTS for parent in owner_references(obj)
            )
            # Endpoints have no parent on record, but they copy their Service's labels.
            is_dependent |= kind.name == "Endpoints" and bool(ownership.owner_of(obj))
            is_ours = key(obj) in ours or ownership.is_made_by_metallb(obj)
            if not (is_ours or is_dependent or (kind.name, name(obj)) in _IN_EVERY_NAMESPACE):
                yield obj
