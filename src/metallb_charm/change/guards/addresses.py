"""Holding a change after which the controller would allocate the addresses differently."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from ... import catalogue
from ...kube.kinds import SERVICE
from ...kube.objects import dig, filter_kinds, name, spec
from ...metallb import releases
from ...metallb.addresses import Range, one_range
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
    """Judge a change of pools, and any start of a controller."""
    plan = order.plan
    changed_pools = filter_kinds([*plan.changed_network, *plan.dropped], POOL)
    if not changed_pools and not order.starts_controller:
        return
    before = Pools(plan.network_now, plan.snapshot.namespaces)
    after = Pools(plan.network_after, plan.snapshot.namespaces)
    if changed := Pools(plan.changed_network):
        yield from _covered_nodes(plan, before, changed)
        yield from _reserved_range(plan, before, changed)
    yield from _class_change(plan)
    yield from _taken_away(order, before, after)
    yield from _hanging_pools(order)
    yield from _renumbered(plan, before, after)
    if order.starts_controller:
        services = plan.snapshot.services_of(plan.controller)
        yield from _shared_no_more(plan, services)
        known = after if order.pauses_controller else before
        yield from _reallocated(plan.controller.release, services, known)


def _covered_nodes(plan: Plan, before: Pools, changed: Pools) -> Iterator[Problem]:
    already = before.covered_nodes(plan.snapshot.nodes)
    found = changed.covered_nodes(plan.snapshot.nodes)
    covered = {node: pool for node, pool in found.items() if node not in already}
    # On a single node, its own address is the one that others can reach anyway.
    if covered and len(plan.snapshot.nodes) > 1:
        pool = next(iter(covered.values()))
        option = plan.desired.option_behind(pool.obj)
        yield catalogue.WOULD_COVER_NODE.problem(*covered, option=option, pool=pool.name)


def _reserved_range(plan: Plan, before: Pools, changed: Pools) -> Iterator[Problem]:
    for purpose, reserved in _reserved_ranges(plan):
        if (pools := changed.overlapping(reserved)) and not before.overlapping(reserved):
            option = plan.desired.option_behind(pools[0].obj)
            yield catalogue.RESERVED_RANGE.problem(
                option=option, pool=pools[0].name, purpose=purpose, range=reserved.text
            )
            return


def _reserved_ranges(plan: Plan) -> Iterator[tuple[str, Range]]:
    snapshot = plan.snapshot
    found = [("the multicast range", text) for text in _MULTICAST]
    found += [("the pod range", text) for node in snapshot.nodes for text in node.pod_ranges]
    if kind := snapshot.kind("networking.k8s.io/v1", "ServiceCIDR"):
        texts = [text for obj in snapshot.listed(kind) for text in spec(obj)["cidrs"]]
    else:  # before Kubernetes 1.33, all that shows is its first address
        api = spec(snapshot.get(SERVICE, "kubernetes", "default") or {})
        texts = [f"{ip}/{120 if ':' in ip else 24}" for ip in api.get("clusterIPs", [])]
    found += [("the cluster's Service range", text) for text in texts]
    return ((purpose, one_range(text, mask_host_bits=True)) for purpose, text in found)


def _class_change(plan: Plan) -> Iterator[Problem]:
    """Announced or not, these would keep addresses that the controller then gives out again."""
    old = plan.last_controller
    if old and old.served_class != plan.controller.served_class and plan.addressed:
        yield catalogue.CLASS_CHANGE.problem(*plan.addressed, option="load-balancer-class")


def _taken_away(order: Order, before: Pools, after: Pools) -> Iterator[Problem]:
    plan = order.plan
    services = plan.snapshot.services_of(plan.controller)
    unserved = {str(s): s for s in services if s.addresses and not after.serving(s)}
    as_read_now = [service for service in plan.addressed if str(service) in unserved]
    by_annotations = [unserved.pop(str(s)) for s in as_read_now if after.serving(s)]
    # A pool that someone has deleted comes back while this change is held.
    accepted = plan.accepted() if unserved else None
    restored = Pools(accepted.network if accepted else (), plan.snapshot.namespaces)
    by_pools = [
        unserved.pop(str(s))
        for s in as_read_now
        if str(s) in unserved and (before.serving(s) or restored.serving(s))
    ]
    if by_pools:
        pool = before.serving(by_pools[0]) or restored.serving(by_pools[0])
        option = plan.desired.option_behind(pool.obj) if pool else ""
        yield catalogue.ADDRESS_LOST.problem(*_with_addresses(by_pools), option=option)
    if by_annotations:
        yield catalogue.ANNOTATIONS_MOVE.problem(
            *_with_addresses(by_annotations),
            option=plan.release_option,
            release=plan.controller.release,
            running=plan.last_controller.release,
        )
    if unserved and order.starts_controller:
        yield catalogue.ADDRESS_OUTSIDE_POOLS.problem(*_with_addresses(unserved.values()))


def _renumbered(plan: Plan, before: Pools, after: Pools) -> Iterator[Problem]:
    def offers_both(controller: Component, pools: Pools, service: Service) -> bool:
        pool = pools.serving(service)
        adds_one = controller.release.is_from(releases.ADDS_MISSING_FAMILY)
        return bool(adds_one and pool and pool.size(4) and pool.size(6))

    victims = [
        service
        for service in plan.addressed
        if service.prefers_both_families and len(service.cluster_families) == 1
        if offers_both(plan.controller, after, service)
        and not offers_both(plan.last_controller, before, service)
    ]
    if victims:
        yield catalogue.RENUMBERED.problem(*victims)


def _hanging_pools(order: Order) -> Iterator[Problem]:
    deleted = filter_kinds((write.obj for write in order.network if write.verb == "delete"), POOL)
    hanging = [name(pool) for pool in deleted if dig(pool, "metadata", "finalizers")]
    if hanging and order.pauses_controller:
        yield catalogue.POOL_WOULD_HANG.problem(*hanging)


def _shared_no_more(plan: Plan, services: Sequence[Service]) -> Iterator[Problem]:
    """A sharing key under the new prefix outranks the one that held Services together."""
    old_keys = {str(service): service.request.sharing_key for service in plan.addressed}
    for holders in by_address(services).values():
        is_read_anew = any(
            old_keys.get(str(s), s.request.sharing_key) != s.request.sharing_key for s in holders
        )
        if len(holders) > 1 and is_read_anew and not have_one_sharing_key(holders):
            yield catalogue.ANNOTATIONS_PART.problem(
                *_with_addresses(holders),
                option=plan.release_option,
                release=plan.controller.release,
            )


def _reallocated(release: Release, services: Sequence[Service], known: Pools) -> Iterator[Problem]:
    """A starting controller knows of an address in use only once it comes to its Service."""
    # From v0.14, it comes to the Services with both families first.
    is_orderly = release.is_from(releases.SERVES_HOLDERS_FIRST)
    exposed = by_address([s for s in services if len(s.addresses) == 1 or not is_orderly])
    in_use = {(pool.name, a.version) for a in exposed if (pool := known.holding(a))}

    def would_take_one(service: Service) -> bool:
        if not service.addresses and not is_orderly:
            asked = service.request.addresses
            families = (4, 6) if service.prefers_both_families else service.families
            sources = set(product((pool.name for pool in known.fitting(service)), families))
            return bool(in_use & sources and (not asked or exposed.keys() & asked))
        if len(service.addresses) == 1 and service.prefers_both_families:
            pool, missing = known.serving(service), 6 if service.addresses[0].version == 4 else 4
            adds = release.is_from(releases.ADDS_MISSING_FAMILY)
            return bool(adds and pool and (pool.name, missing) in in_use)
        return False

    if in_use and (takers := list(filter(would_take_one, services))):
        yield catalogue.REALLOCATED.problem(*takers)


def _with_addresses(services: Iterable[Service]) -> list[str]:
    return [f"{service} ({service.addresses[0]})" for service in services]
