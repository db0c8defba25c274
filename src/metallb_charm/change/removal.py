"""Uninstalling: deletes what the charm made, but no CRD or Namespace with others' objects in it.

The writes are yielded one by one, since what may be deleted next depends on what is left by then.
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
    """Yield the writes that uninstall MetalLB. Safe to repeat, and to run on several units at once.

    Juju fires the same hook for a removal and for a scale to zero. So while Services have
    addresses, nothing is deleted. Instead, Juju's ClusterRoleBinding, which only a removal deletes,
    becomes the owner of all but CRDs, Namespaces and pools. Raises Blocked if there is no binding.
    """
    owned = installation.owned(snapshot, owner)
    namespaces = trust.own_or_labelled_namespaces(snapshot, owner)
    orphans = [
        obj for namespace in namespaces for obj in _orphaned_pods(snapshot, namespace, owned)
    ]
    if not _is_serving(snapshot, components.among([*owned, *orphans]), namespaces):
        yield from _delete_everything(snapshot, [*owned, *orphans], namespaces)
    elif binding := trust.juju_binding(snapshot, owner):
        # These get no owner: when the binding goes, they may hold an address or others' resources.
        kept = filter_kinds(owned, CRD, NAMESPACE, POOL)
        yield from ties.tie([obj for obj in (*owned, *orphans) if obj not in kept], binding)
        logger.warning("Services have addresses, so MetalLB runs until the application is removed")
    else:
        raise Blocked("Services have addresses, and this may be only a scale to zero")


def untying_writes(snapshot: Snapshot, owner: Owner) -> list[Write]:
    """Return the patches that undo a scale to zero's ownerReferences to Juju's binding.

    Kubernetes then stops deleting MetalLB along with that ClusterRoleBinding.
    """
    namespace = trust.own_namespace(snapshot, owner) or "default"
    return ties.cut_with_pods(snapshot, installation.owned(snapshot, owner), namespace)


def token_revocation_writes(owned: Iterable[Obj]) -> list[Write]:
    """Return the deletions of the metrics scraper's ServiceAccount and token Secret.

    If only the Secret were deleted, a later Secret would hold the same token.
    """
    return deleting(
        obj for obj in filter_kinds(owned, SERVICE_ACCOUNT, SECRET) if name(obj) == SCRAPER
    )


def dead_webhook_deletions(plan: Plan) -> list[Write]:
    """Return the deletions of our webhook configurations, if MetalLB's namespace is terminating.

    With its server gone, the webhook would block a BFDProfile's deletion, and so the namespace's.
    """
    if not filter_kinds(plan.terminating, NAMESPACE):
        return []
    ours = filter(
        plan.desired.owner.owns, filter_kinds(plan.installation.objects.values(), WEBHOOKS)
    )
    return deleting(webhook for webhook in ours if plan.namespace in trust.named_by(webhook))


def crd_removal_writes(snapshot: Snapshot, crd: Obj) -> list[Write]:
    """Return a CRD's deletion or, if it has others' resources, the removal of our labels."""
    if not any(installation.authored_resources(snapshot, crd)):
        return deleting([crd])
    logger.warning("Keeping %s: it holds someone else's resources", key(crd))
    return [_disowning_patch(crd)]


def _orphaned_pods(snapshot: Snapshot, namespace: str, owned: Sequence[Obj]) -> list[Obj]:
    """Return MetalLB's pods whose DaemonSet is gone or terminating, as midway through adoption."""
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
    """Return whether MetalLB runs and a Service has an address from it, so that it must stay.

    An address counts if it is in a pool, or if MetalLB's controller wrote it. Any address counts
    while the controller is paused to replace pools, since its pool may be missing then.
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
    """Return the pools from which a Service has an address, by a fresh read of the Services."""
    addresses = (address for service in snapshot.again().services for address in service.addresses)
    by_name = {pool.name: pool.obj for address in addresses if (pool := pools.holding(address))}
    return list(by_name.values())


def _delete_everything(
    snapshot: Snapshot, owned: Sequence[Obj], namespaces: Sequence[str]
) -> Iterator[Write]:
    """Yield the writes that delete the owned objects, except pools and CRDs that are in use.

    While any pool is in use, the Namespaces stay as they are. Otherwise each is deleted or, if
    others use it, loses the charm's labels.
    """
    # Webhooks go first: with the controller gone, they would refuse to let a BFDProfile go.
    # The controller goes before the pools, so that it takes no address from a Service.
    first = [*filter_kinds(owned, WEBHOOKS), *filter_kinds(owned, DEPLOYMENT, DAEMON_SET, POD)]
    yield from deleting(first)
    in_use, last = _pools_in_use(snapshot, Pools(owned)), filter_kinds(owned, CRD, NAMESPACE)
    for obj in in_use:
        logger.warning("Keeping %s: a Service has an address from it", key(obj))
    rest = [obj for obj in owned if obj not in (*first, *in_use, *last)]
    yield from deleting(reversed(in_creation_order(rest)))
    # The IPAddressPool CRD goes last: its annotation tells a retry which other kinds to list.
    for crd in sorted(filter_kinds(last, CRD), key=lambda obj: key(obj) == ANCHOR):
        if any(installation.authored_resources(snapshot, crd)):
            logger.warning("Keeping %s: it still has resources", key(crd))
        else:
            yield Write("delete", crd)
    for namespace in filter_kinds(last, NAMESPACE):
        if not in_use and not is_terminating(namespace) and name(namespace) in namespaces:
            yield from _delete_or_disown_namespace(snapshot, namespace, set(map(key, owned)))


def _delete_or_disown_namespace(
    snapshot: Snapshot, namespace: Obj, ours: Collection[Key]
) -> Iterator[Write]:
    """Yield a Namespace's deletion. If others made it or use it, only remove our metadata."""
    is_borrowed = ownership.BORROWED in annotations(namespace)
    if not is_borrowed and not _may_have_foreign_objects(snapshot, namespace, ours):
        yield Write("delete", namespace)
        return
    logger.warning("Keeping %s: it is or holds someone else's", key(namespace))
    # An empty apply drops every field that only the charm set, such as the Pod Security labels.
    yield Write("apply", header(NAMESPACE, name(namespace)))
    live = snapshot.current(namespace)
    if ownership.owner_of(live) or ownership.SERIAL in annotations(live):
        yield _disowning_patch(namespace)


def _disowning_patch(obj: Obj) -> Write:
    """Return the patch that removes the charm's owner labels and annotations from an object."""
    annotation_keys = [
        ownership.DIGEST,
        ownership.BORROWED,
        ownership.EXTRA_KINDS,
        ownership.SERIAL,
    ]
    label_keys = [ownership.APPLICATION, ownership.MODEL]
    change = {"labels": dict.fromkeys(label_keys), "annotations": dict.fromkeys(annotation_keys)}
    return Write("patch", obj, {"metadata": change})


def _may_have_foreign_objects(snapshot: Snapshot, namespace: Obj, ours: Collection[Key]) -> bool:
    """Return whether a Namespace has someone else's objects, or fails twice to be fully listed."""
    with suppress(Waiting):
        return any(_foreign_objects_in(snapshot, name(namespace), ours))
    snapshot.current(namespace)  # raises if the fault is the whole API server's
    try:
        return any(_foreign_objects_in(snapshot, name(namespace), ours))
    except Waiting as obstacle:  # such as one APIService that is down
        logger.warning("Cannot see all that %s holds: %s", key(namespace), obstacle)
        return True


def _is_metallb_group(api_version: str) -> bool:
    """Return whether an apiVersion is in one of MetalLB's API groups.

    Listing such a kind may fail: API discovery still names it just after its CRD is deleted.
    """
    return api_version.partition("/")[0].endswith("metallb.io")


def _foreign_objects_in(snapshot: Snapshot, namespace: str, ours: Collection[Key]) -> Iterator[Obj]:
    """Yield the objects that someone else would lose if this namespace were deleted."""
    for kind in snapshot.namespaced_kinds(may_vanish=_is_metallb_group):
        if kind.name == "Event":
            continue
        listed = kind._replace(may_lack_crd=_is_metallb_group(kind.api_version))
        for obj in snapshot.stream(listed, namespace):
            # A dependent is not counted, because its parent is.
            is_dependent = any(owner["kind"] in _WITH_DEPENDENTS for owner in owner_references(obj))
            # Endpoints have no ownerReference, but they copy their Service's labels.
            is_dependent |= kind.name == "Endpoints" and bool(ownership.owner_of(obj))
            # An object of ours that is not terminating was protected by a policy, and so counts.
            is_ours = key(obj) in ours and is_terminating(obj)
            is_ours |= ownership.is_made_by_metallb(obj)
            if not (is_ours or is_dependent or (kind.name, name(obj)) in _IN_EVERY_NAMESPACE):
                yield obj
