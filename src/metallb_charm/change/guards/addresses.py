"""Blocking a change of pools or of the controller that would cost a Service its address.

It also holds a new pool that overlaps addresses which the cluster itself uses.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from ... import catalogue
from ...kube.kinds import SERVICE
from ...kube.objects import dig, filter_kinds, name, spec
from ...metallb import releases
from ...metallb.addresses import Range, parse_range
from ...metallb.components import Component
from ...metallb.kinds import POOL
from ...metallb.pools import Pools
from ...metallb.releases import Release
from ...metallb.services import Service, by_address, have_one_sharing_key
from ...problems import Problem
from ..plan import Plan
from ..stages import Order

_MULTICAST = ("224.0.0.0/4", "ff00::/8")


def holds(order: Order) -> Iterator[Problem]:
    """Block a pool change or controller start that would take, move or misassign a Service's IP."""
    plan = order.plan
    changed_pools = filter_kinds([*plan.changed_network, *plan.dropped], POOL)
    if not changed_pools and not order.starts_controller:
        return
    before = Pools(plan.network_now, plan.snapshot.namespaces)
    after = Pools(plan.network_after, plan.snapshot.namespaces)
    if changed := Pools(plan.changed_network):
        yield from _node_address_holds(plan, before, changed)
        yield from _reserved_range_holds(plan, before, changed)
    yield from _class_change_holds(plan)
    yield from _lost_address_holds(order, before, after)
    yield from _pool_finalizer_holds(order)
    yield from _renumbering_holds(plan, before, after)
    if order.starts_controller:
        services = plan.snapshot.services_of(plan.controller)
        yield from _sharing_key_holds(plan, services)
        pools_at_start = after if order.pauses_controller else before
        yield from _reallocation_holds(plan.controller.release, services, pools_at_start)


def _node_address_holds(plan: Plan, before: Pools, changed: Pools) -> Iterator[Problem]:
    """Block a pool that newly covers a node's IP, which a Service could then take over."""
    covered_before = before.covered_nodes(plan.snapshot.nodes)
    covered_after = changed.covered_nodes(plan.snapshot.nodes)
    covered = {node: pool for node, pool in covered_after.items() if node not in covered_before}
    # Allowed in a cluster of one node, whose own address is the one that clients can reach.
    if covered and len(plan.snapshot.nodes) > 1:
        pool = next(iter(covered.values()))
        option = plan.desired.option_behind(pool.obj)
        yield catalogue.WOULD_COVER_NODE.problem(*covered, option=option, pool=pool.name)


def _reserved_range_holds(plan: Plan, before: Pools, changed: Pools) -> Iterator[Problem]:
    """Block a pool that newly overlaps the multicast, pod or Service range. Report only one."""
    for purpose, reserved in _reserved_ranges(plan):
        if (pools := changed.overlapping(reserved)) and not before.overlapping(reserved):
            option = plan.desired.option_behind(pools[0].obj)
            yield catalogue.RESERVED_RANGE.problem(
                option=option, pool=pools[0].name, purpose=purpose, range=reserved.text
            )
            return


def _reserved_ranges(plan: Plan) -> Iterator[tuple[str, Range]]:
    """Return each range that no pool should overlap, with its description for the message."""
    snapshot = plan.snapshot
    ranges = [("the multicast range", text) for text in _MULTICAST]
    ranges += [("the pod range", text) for node in snapshot.nodes for text in node.pod_ranges]
    if kind := snapshot.kind("networking.k8s.io/v1", "ServiceCIDR"):
        service_cidrs = [text for obj in snapshot.listed(kind) for text in spec(obj)["cidrs"]]
    else:  # before Kubernetes 1.33, guess the range from its first address, the API's own Service
        api = spec(snapshot.get(SERVICE, "kubernetes", "default") or {})
        service_cidrs = [f"{ip}/{120 if ':' in ip else 24}" for ip in api.get("clusterIPs", [])]
    ranges += [("the cluster's Service range", text) for text in service_cidrs]
    return ((purpose, parse_range(text, mask_host_bits=True)) for purpose, text in ranges)


def _class_change_holds(plan: Plan) -> Iterator[Problem]:
    """Block a change of the load balancer class while Services of the old class have IPs.

    Those Services would keep their IPs, and the controller could allocate the same ones again.
    """
    old = plan.last_controller
    if old and old.served_class != plan.controller.served_class and plan.services_with_addresses:
        yield catalogue.CLASS_CHANGE.problem(
            *plan.services_with_addresses, option="load-balancer-class"
        )


def _lost_address_holds(order: Order, before: Pools, after: Pools) -> Iterator[Problem]:
    """Block a change after which no pool allows a Service's IP, so that the controller removes it.

    Each cause has its own message: the pools change, the new release reads annotations that the
    running one ignores, or a controller starts while no pool allows the IP already.
    """
    plan = order.plan
    services = plan.snapshot.services_of(plan.controller)
    unserved = {str(s): s for s in services if s.addresses and not after.serving(s)}
    # `services` have their annotations read as by the new release, these as by the running one.
    as_read_now = [service for service in plan.services_with_addresses if str(service) in unserved]
    lost_to_annotations = [unserved.pop(str(s)) for s in as_read_now if after.serving(s)]
    # Pools of the charm config in force count too: if deleted, they are restored meanwhile.
    accepted = plan.accepted() if unserved else None
    restored = Pools(accepted.network if accepted else (), plan.snapshot.namespaces)
    lost_to_pools = [
        unserved.pop(str(s))
        for s in as_read_now
        if str(s) in unserved and (before.serving(s) or restored.serving(s))
    ]
    if lost_to_pools:
        pool = before.serving(lost_to_pools[0]) or restored.serving(lost_to_pools[0])
        option = plan.desired.option_behind(pool.obj) if pool else ""
        yield catalogue.ADDRESS_LOST.problem(*_with_addresses(lost_to_pools), option=option)
    if lost_to_annotations:
        yield catalogue.ANNOTATIONS_MOVE.problem(
            *_with_addresses(lost_to_annotations),
            option=plan.release_option,
            release=plan.controller.release,
            running=plan.last_controller.release,
        )
    if unserved and order.starts_controller:
        yield catalogue.ADDRESS_OUTSIDE_POOLS.problem(*_with_addresses(unserved.values()))


def _renumbering_holds(plan: Plan, before: Pools, after: Pools) -> Iterator[Problem]:
    """Block a change that newly offers a second IP family to a single-stack Service.

    From v0.14.9, a PreferDualStack Service whose pool has both families gets a second IP, even with
    one cluster IP. It then loses both IPs, and may get a different one.
    """

    def adds_second_family(controller: Component, pools: Pools, service: Service) -> bool:
        """Return whether this controller would give the Service an IPv4 and an IPv6 address."""
        pool = pools.serving(service)
        adds_missing_family = controller.release.is_at_least(releases.ADDS_MISSING_FAMILY)
        return bool(adds_missing_family and pool and pool.size(4) and pool.size(6))

    victims = [
        service
        for service in plan.services_with_addresses
        if service.prefers_both_families and len(service.cluster_families) == 1
        if adds_second_family(plan.controller, after, service)
        and not adds_second_family(plan.last_controller, before, service)
    ]
    if victims:
        yield catalogue.RENUMBERED.problem(*victims)


def _pool_finalizer_holds(order: Order) -> Iterator[Problem]:
    """Block deleting a pool that has a finalizer, if the controller is paused for the pool writes.

    The pool would stay, so an overlapping new pool could not be created, nor the controller resume.
    """
    deleted = filter_kinds((write.obj for write in order.network if write.verb == "delete"), POOL)
    hanging = [name(pool) for pool in deleted if dig(pool, "metadata", "finalizers")]
    if hanging and order.pauses_controller:
        yield catalogue.POOL_WOULD_HANG.problem(*hanging)


def _sharing_key_holds(plan: Plan, services: Sequence[Service]) -> Iterator[Problem]:
    """Block a MetalLB release under which Services that share an IP get different sharing keys.

    A `metallb.io/allow-shared-ip` annotation, which the running release ignores, outranks the
    `metallb.universe.tf/` one that lets them share. One Service would lose the IP.
    """
    old_keys = {
        str(service): service.request.sharing_key for service in plan.services_with_addresses
    }
    for sharing in by_address(services).values():
        has_new_key = any(
            old_keys.get(str(s), s.request.sharing_key) != s.request.sharing_key for s in sharing
        )
        if len(sharing) > 1 and has_new_key and not have_one_sharing_key(sharing):
            yield catalogue.ANNOTATIONS_PART.problem(
                *_with_addresses(sharing),
                option=plan.release_option,
                release=plan.controller.release,
            )


def _reallocation_holds(
    release: Release, services: Sequence[Service], pools: Pools
) -> Iterator[Problem]:
    """Block a controller start during which one Service could be given another Service's IP.

    A starting controller learns that an IP is in use only when it processes that Service. Before
    then it may give the IP to a pending Service, or to one that lacks an IP family.
    """
    # From v0.14 it processes the Services with two addresses first, and those with none last.
    serves_assigned_first = release.is_at_least(releases.SERVES_HOLDERS_FIRST)
    at_risk = [s for s in services if len(s.addresses) == 1 or not serves_assigned_first]
    ips_at_risk = by_address(at_risk)
    # The (pool, IP family) pairs from which a new allocation could be one of those IPs.
    in_use = {(pool.name, a.version) for a in ips_at_risk if (pool := pools.holding(a))}

    def may_take_address(service: Service) -> bool:
        """Return whether the controller may give this Service the IP of one not yet processed."""
        if not service.addresses and not serves_assigned_first:
            asked = service.request.addresses
            families = (4, 6) if service.prefers_both_families else service.families
            sources = set(product((pool.name for pool in pools.fitting(service)), families))
            return bool(in_use & sources and (not asked or ips_at_risk.keys() & asked))
        if len(service.addresses) == 1 and service.prefers_both_families:
            pool, missing = pools.serving(service), 6 if service.addresses[0].version == 4 else 4
            adds = release.is_at_least(releases.ADDS_MISSING_FAMILY)
            return bool(adds and pool and (pool.name, missing) in in_use)
        return False

    if in_use and (takers := list(filter(may_take_address, services))):
        yield catalogue.REALLOCATED.problem(*takers)


def _with_addresses(services: Iterable[Service]) -> list[str]:
    """Return each Service as `namespace/name (first IP)`, to list in a message."""
    return [f"{service} ({service.addresses[0]})" for service in services]
