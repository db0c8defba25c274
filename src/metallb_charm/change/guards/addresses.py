"""Holding a change after which the controller would deal the addresses differently."""

from collections.abc import Iterator, Sequence

from ...errors import Hold
from ...kube.objects import SERVICE, of_kind, spec
from ...metallb import pools, releases
from ...metallb.addresses import Range, one_range
from ...metallb.kinds import POOL
from ...metallb.pools import Pools
from ...metallb.services import Service, by_address
from ...words import some
from ..plan import Plan
from ..stages import Order

_MULTICAST = ("224.0.0.0/4", "ff00::/8")


def holds(order: Order) -> Iterator[Hold]:
    """For a change of pools, and for any start of a controller."""
    plan = order.plan
    changed_pools = of_kind([*plan.changed_network, *plan.obsolete], POOL)
    if not changed_pools and not order.starts_controller:
        return
    before = Pools(plan.network_now, plan.snapshot.namespaces)
    after = Pools(plan.network_after, plan.snapshot.namespaces)
    if changed_pools:
        yield from _unusable_ranges(plan, before)
    yield from _class_change(plan)
    yield from _taken_away(order, before, after)
    if order.starts_controller:
        services = plan.snapshot.services_of(plan.controller)
        yield from _shared_no_more(plan, services)
        yield from _reallocated(plan, services, after if order.pauses_controller else before)


def covered_nodes(plan: Plan) -> list[tuple[pools.Pool, str]]:
    """The pools that newly cover a node's own address, each with the node and the address."""
    before, ours = Pools(plan.network_now), Pools(plan.changed_network)
    return [
        (pool, f"{node.name} ({address})")
        for node in (plan.snapshot.nodes if ours else ())
        for address in node.addresses
        if (pool := ours.holding(address)) and not before.holding(address)
    ]


def _unusable_ranges(plan: Plan, before: Pools) -> Iterator[Hold]:
    covered = covered_nodes(plan)
    # On a single node, its own address is the one that others can reach anyway.
    if covered and len(plan.snapshot.nodes) > 1:
        pool = covered[0][0]
        option, nodes = plan.desired.option_behind(pool.obj), some([each for _, each in covered])
        cause = f"pool {pool.name} covers the address of node {nodes}"
        yield Hold(f"{option}: {cause}; leave it out", True, "covers-node", option)
    ours = Pools(plan.changed_network)
    for purpose, reserved in _reserved_ranges(plan) if ours else ():
        if (found := ours.overlapping(reserved)) and not before.overlapping(reserved):
            option = plan.desired.option_behind(found[0].obj)
            cause = f"pool {found[0].name} overlaps {purpose} {reserved.text}"
            yield Hold(f"{option}: {cause}; use the nodes' network", True, "reserved-range", option)
            return


def _reserved_ranges(plan: Plan) -> Iterator[tuple[str, Range]]:
    cluster = plan.snapshot.cluster
    found = [("the multicast range", text) for text in _MULTICAST]
    found += [("the pod range", text) for node in plan.snapshot.nodes for text in node.pod_ranges]
    if kind := cluster.kind("networking.k8s.io/v1", "ServiceCIDR"):
        texts = [text for each in cluster.list(kind) for text in spec(each)["cidrs"]]
    else:  # before Kubernetes 1.33, all that shows is its first address
        api = spec(cluster.get(SERVICE, "kubernetes", "default") or {})
        texts = [f"{each}/{120 if ':' in each else 24}" for each in api.get("clusterIPs", [])]
    found += [("the cluster's Service range", text) for text in texts]
    return ((purpose, one_range(text, mask_host_bits=True)) for purpose, text in found)


def _class_change(plan: Plan) -> Iterator[Hold]:
    """Announced or not, these would keep addresses that the controller then gives out again."""
    old = plan.running_controller
    if old and old.served_class != plan.controller.served_class and plan.addressed:
        option = "load-balancer-class"
        cause = f"MetalLB would abandon Service {some(list(map(str, plan.addressed)))}"
        yield Hold(f"{option}: {cause}; keep it as it is", True, "class-change", option)


def _taken_away(order: Order, before: Pools, after: Pools) -> Iterator[Hold]:
    plan, old = order.plan, order.plan.running_controller
    as_before = {str(service): service for service in plan.addressed}
    by_pools, by_annotations, in_no_pool = [], [], []
    for service in plan.snapshot.services_of(plan.controller):
        if not service.addresses or after.serving(service):
            continue
        earlier = as_before.get(str(service))
        if earlier and after.serving(earlier):
            by_annotations.append(service)
        elif earlier and before.serving(earlier):
            by_pools.append(service)
        elif order.starts_controller:
            in_no_pool.append(service)
    if by_pools:
        pool = before.holding(by_pools[0].addresses[0])
        option = plan.desired.option_behind(pool.obj) if pool else ""
        cause = f"the change would take the address of Service {_listed(by_pools)}"
        yield Hold(f"{option}: {cause}; keep it in a pool", True, "address-lost", option)
    if by_annotations:
        cause = f"{plan.controller.release} would move Service {_listed(by_annotations)}"
        fix = f"remove the metallb.io/ annotations, which {old.release} ignores"
        yield Hold(f"{cause}; {fix}", True, "annotations-wake", plan.release_option)
    if in_no_pool:
        cause = f"a new controller would take the address of Service {_listed(in_no_pool)}"
        yield Hold(f"{cause}; add it to a pool that may serve it", code="address-in-no-pool")


def _shared_no_more(plan: Plan, services: Sequence[Service]) -> Iterator[Hold]:
    """A sharing key under the new prefix outranks the one that held Services together."""
    old_keys = {str(service): service.request.sharing_key for service in plan.addressed}
    for holders in by_address(services).values():
        keys = {each.request.sharing_key for each in holders}
        is_read_anew = any(
            old_keys.get(str(s), s.request.sharing_key) != s.request.sharing_key for s in holders
        )
        if len(holders) > 1 and is_read_anew and (len(keys) > 1 or "" in keys):
            cause = f"{plan.controller.release} would part Service {_listed(holders)}"
            fix = "give them one metallb.io/allow-shared-ip"
            yield Hold(f"{cause}; {fix}", True, "annotations-wake", plan.release_option)
            return


def _reallocated(plan: Plan, services: Sequence[Service], known: Pools) -> Iterator[Hold]:
    """A starting controller knows of an address in use only once it comes to its Service."""
    release = plan.controller.release
    # Services with both families are dealt with first, from v0.14.
    is_orderly = release.is_from(releases.SERVES_HOLDERS_FIRST)
    exposed = by_address([s for s in services if len(s.addresses) == 1 or not is_orderly])
    in_use = {(pool.name, a.version) for a in exposed if (pool := known.holding(a))}
    takers = []
    for service in services if in_use else ():
        if not service.addresses and not is_orderly:
            asked = service.request.addresses
            families = (4, 6) if service.prefers_both_families else service.families
            hopes = [(pool.name, each) for pool in known.fitting(service) for each in families]
            if in_use.intersection(hopes) and (not asked or exposed.keys() & asked):
                takers.append(service)
        elif len(service.addresses) == 1 and service.prefers_both_families:
            pool, missing = known.serving(service), 6 if service.addresses[0].version == 4 else 4
            adds = release.is_from(releases.ADDS_MISSING_FAMILY)
            if adds and pool and (pool.name, missing) in in_use:
                takers.append(service)
    if takers:
        names = some(list(map(str, takers)))
        cause = f"Service {names} would take an address in use if the controller restarts"
        fix = "add addresses first, or delete it"
        yield Hold(f"{cause}; {fix}", code="addresses-dealt-again")


def _listed(services: Sequence[Service]) -> str:
    return some([f"{service} ({service.addresses[0]})" for service in services])
