"""Deleting what the charm made, and nothing that holds someone else's work.

The writes are yielded one by one, since what may go next depends on what is left by then.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from .. import ownership
from ..errors import Blocked, Waiting
from ..kube.kinds import (
    CRD,
    DAEMON_SET,
    DEPLOYMENT,
    NAMESPACE,
    POD,
    SECRET,
    SERVICE_ACCOUNT,
    WEBHOOKS,
)
from ..kube.objects import (
    Key,
    Obj,
    annotations,
    filter_kinds,
    header,
    is_terminating,
    key,
    labels,
    name,
    owner_references,
)
from ..kube.workloads import POD_REVISION
from ..live import installation, trust
from ..live.installation import ANCHOR
from ..live.snapshot import Snapshot
from ..metallb import components
from ..metallb.components import CONTROLLER, Component
from ..metallb.kinds import POOL, in_creation_order
from ..metallb.pools import Pools
from ..ownership import SCRAPER, Owner
from . import ties
from .plan import Plan
from .steps import Write, deleting

logger = logging.getLogger(__name__)

_IN_EVERY_NAMESPACE = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}
_WITH_DEPENDENTS = ("Deployment", "ReplicaSet", "DaemonSet", "Pod", "Service")


def uninstall_writes(snapshot: Snapshot, owner: Owner) -> Iterator[Write]:
    """Yield the writes that remove it. Safe to repeat, and to run on several units at once."""
    owned = installation.owned(snapshot, owner)
    namespaces = trust.own_or_labelled_namespaces(snapshot, owner)
    orphans = [obj for namespace in namespaces for obj in _orphans(snapshot, namespace, owned)]
    if not _is_serving(snapshot, components.among([*owned, *orphans]), namespaces):
        yield from _everything(snapshot, [*owned, *orphans], namespaces)
    elif binding := trust.juju_binding(snapshot, owner):
        # By the time that the binding goes, these may hold an address or someone's resources.
        kept = filter_kinds(owned, CRD, NAMESPACE, POOL)
        yield from ties.tie([obj for obj in (*owned, *orphans) if obj not in kept], binding)
        logger.warning("Services have addresses, so MetalLB runs until the application is removed")
    else:
        raise Blocked("Services have addresses, and this may be only a scale to zero")


def untying_writes(snapshot: Snapshot, owner: Owner) -> list[Write]:
    """Return the writes that undo a scale to zero, after which a removal would collect MetalLB."""
    namespace = trust.own_namespace(snapshot, owner) or "default"
    return ties.cut_with_pods(snapshot, installation.owned(snapshot, owner), namespace)


def token_revocation_writes(owned: Iterable[Obj]) -> list[Write]:
    """Return the writes that revoke its token. A later Secret alone would hold the same one."""
    return deleting(
        obj for obj in filter_kinds(owned, SERVICE_ACCOUNT, SECRET) if name(obj) == SCRAPER
    )


def dead_webhook_deletions(plan: Plan) -> list[Write]:
    """Return the deletions without which a BFDProfile would keep a dying namespace for ever."""
    if not filter_kinds(plan.terminating, NAMESPACE):
        return []
    ours = filter(
        plan.desired.owner.owns, filter_kinds(plan.installation.objects.values(), WEBHOOKS)
    )
    return deleting(webhook for webhook in ours if plan.namespace in trust.named_by(webhook))


def crd_removal_writes(snapshot: Snapshot, crd: Obj) -> list[Write]:
    """Return the write that prunes a CRD, or gives it up if it holds someone's resources."""
    if not any(installation.authored_resources(snapshot, crd)):
        return deleting([crd])
    logger.warning("Keeping %s: it holds someone else's resources", key(crd))
    return [_giving_up(crd)]


def _orphans(snapshot: Snapshot, namespace: str, owned: Sequence[Obj]) -> list[Obj]:
    """Return the pods that an unfinished adoption has detached, or is about to have."""
    detaching = {
        obj["metadata"]["uid"] for obj in filter_kinds(owned, DAEMON_SET) if is_terminating(obj)
    }
    return [
        pod.obj
        for pod in snapshot.pods(namespace)
        if pod.bundled_name and POD_REVISION in labels(pod.obj) and not is_terminating(pod.obj)
        if all(parent["uid"] in detaching for parent in ties.other_owners(pod.obj))
    ]


def _is_serving(
    snapshot: Snapshot, workloads: Sequence[Component], namespaces: Sequence[str]
) -> bool:
    """Return whether MetalLB runs, and a Service has an address from it.

    The pool may be missing, as in a swap, while the speakers go on announcing the address.
    """
    if not workloads:
        return False
    pools = Pools(obj for namespace in namespaces for obj in snapshot.listed(POOL, namespace))
    is_swapping = any(workload.is_paused for workload in workloads)
    return any(
        is_swapping
        or any(map(pools.holding, service.addresses))
        or snapshot.address_writers.get(str(service)) == CONTROLLER
        for service in snapshot.services
        if service.addresses
    )


def _pools_in_use(snapshot: Snapshot, pools: Pools) -> list[Obj]:
    held = (address for service in snapshot.again().services for address in service.addresses)
    return list({pool.name: pool.obj for pool in filter(None, map(pools.holding, held))}.values())


def _everything(
    snapshot: Snapshot, owned: Sequence[Obj], namespaces: Sequence[str]
) -> Iterator[Write]:
    # Webhooks go first: with the controller gone, they would refuse to let a BFDProfile go.
    # The controller goes before the pools, so that it takes no address from a Service.
    first = [*filter_kinds(owned, WEBHOOKS), *filter_kinds(owned, DEPLOYMENT, DAEMON_SET, POD)]
    yield from deleting(first)
    in_use, last = _pools_in_use(snapshot, Pools(owned)), filter_kinds(owned, CRD, NAMESPACE)
    for obj in in_use:
        logger.warning("Keeping %s: a Service has an address from it", key(obj))
    rest = [obj for obj in owned if obj not in (*first, *in_use, *last)]
    yield from deleting(reversed(in_creation_order(rest)))
    for crd in sorted(filter_kinds(last, CRD), key=lambda obj: key(obj) == ANCHOR):
        if any(installation.authored_resources(snapshot, crd)):
            logger.warning("Keeping %s: it still has resources", key(crd))
        else:
            yield Write("delete", crd)
    for namespace in filter_kinds(last, NAMESPACE):
        if not in_use and not is_terminating(namespace) and name(namespace) in namespaces:
            yield from _of_namespace(snapshot, namespace, set(map(key, owned)))


def _of_namespace(snapshot: Snapshot, namespace: Obj, ours: Collection[Key]) -> Iterator[Write]:
    is_borrowed = ownership.BORROWED in annotations(namespace)
    if not is_borrowed and not _may_hold_more(snapshot, namespace, ours):
        yield Write("delete", namespace)
        return
    logger.warning("Keeping %s: it is or holds someone else's", key(namespace))
    # This drops the Pod Security labels that only we had set, too.
    yield Write("apply", header(NAMESPACE, name(namespace)))
    left = snapshot.current(namespace)
    if ownership.owner_of(left) or ownership.SERIAL in annotations(left):
        yield _giving_up(namespace)


def _giving_up(obj: Obj) -> Write:
    marks = [ownership.DIGEST, ownership.BORROWED, ownership.EXTRA_KINDS, ownership.SERIAL]
    owner = [ownership.APPLICATION, ownership.MODEL]
    change = {"labels": dict.fromkeys(owner), "annotations": dict.fromkeys(marks)}
    return Write("patch", obj, {"metadata": change})


def _may_hold_more(snapshot: Snapshot, namespace: Obj, ours: Collection[Key]) -> bool:
    with suppress(Waiting):
        return any(_strangers_in(snapshot, name(namespace), ours))
    snapshot.current(namespace)  # raises if the fault is the whole API server's
    try:
        return any(_strangers_in(snapshot, name(namespace), ours))
    except Waiting as obstacle:  # such as one APIService that is down
        logger.warning("Cannot see all that %s holds: %s", key(namespace), obstacle)
        return True


def _is_metallbs(api_version: str) -> bool:
    """Discovery lists the kinds of the CRDs that were just deleted for a moment longer."""
    return api_version.partition("/")[0].endswith("metallb.io")


def _strangers_in(snapshot: Snapshot, namespace: str, ours: Collection[Key]) -> Iterator[Obj]:
    """Yield the objects that someone else would lose with this namespace."""
    for kind in snapshot.namespaced_kinds(may_vanish=_is_metallbs):
        if kind.name == "Event":
            continue
        listed = kind._replace(may_lack_crd=_is_metallbs(kind.api_version))
        for obj in snapshot.stream(listed, namespace):
            # A dependent is not counted, because its parent is.
            is_dependent = any(owner["kind"] in _WITH_DEPENDENTS for owner in owner_references(obj))
            # Endpoints have no parent on record, but they copy their Service's labels.
            is_dependent |= kind.name == "Endpoints" and bool(ownership.owner_of(obj))
            # One of ours that is still there was protected by a policy.
            is_ours = key(obj) in ours and is_terminating(obj)
            is_ours |= ownership.is_made_by_metallb(obj)
            if not (is_ours or is_dependent or (kind.name, name(obj)) in _IN_EVERY_NAMESPACE):
                yield obj
