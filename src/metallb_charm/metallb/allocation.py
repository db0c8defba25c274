"""Why a Service gets no address, by the controller's rules."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from .. import catalogue
from ..kube import selectors
from ..kube.addresses import Address
from ..problems import Problem
from ..words import some, suggestion
from .pools import Pool, Pools
from .services import Service, by_address, have_one_sharing_key

_MOST_TO_SUGGEST_FROM = 50


class Allocation:
    """The pools and the Services that they serve, indexed, since there may be thousands of each."""

    def __init__(self, pools: Pools, services: Sequence[Service]) -> None:
        self.holders = by_address(services)
        self._pools = pools
        self._pending = [service for service in services if not service.addresses]
        self._ports: dict[Address, dict[str, Service]] = {}
        self._contested: dict[Address, bool] = {}
        self._open_pool_obstacles: dict[tuple[int, ...], Problem | None] = {}
        self._used: Counter[tuple[str, int]] = Counter(
            (pool.name, address.version)
            for address in self.holders
            if (pool := pools.holding(address))
        )

    def used(self, pool: Pool, version: int) -> int:
        """Return how many of a pool's addresses Services hold. Several may share one."""
        return self._used[pool.name, version]

    def is_full(self, pool: Pool, version: int) -> bool:
        """Return whether the pool has addresses of a family, and none to spare."""
        return 0 < pool.size(version) <= self.used(pool, version)

    def has_run_out(self, pool: Pool) -> bool:
        """Return whether an autoAssign pool is full, unless it is a single reserved address."""
        is_dedicated = _is_reserved(pool) and max(pool.size(4), pool.size(6)) == 1
        is_full = self.is_full(pool, 4) or self.is_full(pool, 6)
        return is_full and pool.is_automatic and not is_dedicated

    def obstacle(self, service: Service) -> Problem | None:
        """Return why the controller cannot give the Service an address, or None if it can."""
        request = service.request
        if request.mistake:
            is_twice = request.mistake == "both"
            return (catalogue.ADDRESS_TWICE if is_twice else catalogue.ADDRESS_MALFORMED).problem()
        named = self._pools.named.get(request.pool)
        if request.pool and not named:
            is_few = 0 < len(self._pools) <= _MOST_TO_SUGGEST_FROM
            hint = suggestion(request.pool, self._pools.named) if is_few else ""
            return catalogue.POOL_UNKNOWN.problem(pool=request.pool, detail=hint)
        if request.addresses:
            obstacles = (self._requested_address_obstacle(service, ip) for ip in request.addresses)
            return next(filter(None, obstacles), None)
        if named and not self._pools.admits(named, service):
            return _reservation_problem([named])
        if named:
            return self._capacity_obstacle([named], service.families)
        return self._auto_assign_obstacle(service)

    def clash(self, service: Service) -> Problem | None:
        """Return a problem if the Service shares an address without a common sharing key.

        That can happen after two controllers ran at once.
        """
        for address in service.addresses:
            holders = self.holders.get(address, ())
            if holders[1:] and self._is_contested(address):
                other = next(holder for holder in holders if holder is not service)
                return catalogue.ADDRESS_CLASH.problem(other, address=address)
        return None

    def _is_contested(self, address: Address) -> bool:
        if address not in self._contested:
            self._contested[address] = not have_one_sharing_key(self.holders[address])
        return self._contested[address]

    def _requested_address_obstacle(self, service: Service, address: Address) -> Problem | None:
        """Return why the Service cannot have the specific address that it requests, or None."""
        asked, named = {ip.version for ip in service.request.addresses}, service.request.pool
        if asked != set(service.families) and not service.prefers_both_families:
            return catalogue.ADDRESS_FAMILY.problem(address=address)
        if not (pool := self._pools.holding(address)):
            return catalogue.ADDRESS_IN_NO_POOL.problem(address=address)
        if named not in ("", pool.name):
            return catalogue.ADDRESS_IN_OTHER_POOL.problem(
                address=address, pool=pool.name, named=named
            )
        if not self._pools.admits(pool, service):
            return _reservation_problem([pool])
        obstacle = self._sharing_obstacle(service, address) if address in self.holders else None
        if obstacle and all(holder.blocking_finalizer for holder in self.holders[address]):
            holder = self.holders[address][0]
            return catalogue.HOLDER_TERMINATING.problem(
                holder, address=address, finalizer=holder.blocking_finalizer
            )
        return obstacle

    def _sharing_obstacle(self, service: Service, address: Address) -> Problem | None:
        """Return why the Service cannot share an address with its current holders, or None."""
        holders = self.holders[address]
        first, sharing_key = holders[0], service.request.sharing_key
        if not sharing_key or sharing_key != first.request.sharing_key:
            return catalogue.SHARING_KEY.problem(address=address, holder=first)
        if service.local_pods != first.local_pods:
            return catalogue.SHARING_PODS.problem(address=address, holder=first)
        if address not in self._ports:
            self._ports[address] = {port: holder for holder in holders for port in holder.ports}
        for port in service.ports:
            if holder := self._ports[address].get(port):
                return catalogue.SHARING_PORT.problem(port=port, address=address, holder=holder)
        return None

    def _capacity_obstacle(
        self, pools: Sequence[Pool], families: tuple[int, ...]
    ) -> Problem | None:
        """Return a problem if none of the pools has a free address of every needed IP family."""
        able = [pool for pool in pools if all(map(pool.size, families))]
        if not able:
            family = " with ".join(f"IPv{version}" for version in families)
            return catalogue.POOL_FAMILY.problem(*_names(pools), family=family)
        if all(any(self.is_full(pool, version) for version in families) for pool in able):
            return catalogue.POOL_EXHAUSTED.problem(*_names(able))
        return None

    def _auto_assign_obstacle(self, service: Service) -> Problem | None:
        """Return why a Service that requests no pool or address gets none, or None."""
        families = service.families
        if families not in self._open_pool_obstacles:
            self._open_pool_obstacles[families] = self._open_pools_obstacle(families)
        shared = self._open_pool_obstacles[families]
        if shared and (reserved := self._reserved_for.get(str(service))):
            own = self._capacity_obstacle(reserved, families)
            return shared if own and own.entry is catalogue.POOL_FAMILY else own
        return shared

    def _open_pools_obstacle(self, families: tuple[int, ...]) -> Problem | None:
        """Return why a Service with no pool reserved for it gets no address, or None."""
        if not self._pools:
            return catalogue.NO_POOLS.problem()
        able = [pool for pool in self._pools if all(map(pool.size, families))]
        if not able:
            return self._capacity_obstacle(list(self._pools), families)
        automatic = [pool for pool in able if pool.is_automatic]
        if unreserved := [pool for pool in automatic if not _is_reserved(pool)]:
            return self._capacity_obstacle(unreserved, families)
        if automatic:
            return _reservation_problem(automatic)
        return catalogue.POOL_NOT_AUTOMATIC.problem(*_names(able))

    @cached_property
    def _reserved_for(self) -> dict[str, list[Pool]]:
        """For each pending Service, the automatic pools whose reservation lets it in."""
        pending = {str(service): service for service in self._pending}
        by_label = selectors.Index({name: service.labels for name, service in pending.items()})
        by_namespace = defaultdict(list)
        for name, service in pending.items():
            by_namespace[service.namespace].append(name)
        pools_by_service = defaultdict(list)
        reserved = [pool for pool in self._pools if pool.is_automatic and _is_reserved(pool)]
        for pool in reserved:
            if namespaces := self._pools.namespaces_of(pool):
                candidates = [
                    name for namespace in namespaces for name in by_namespace.get(namespace, ())
                ]
            else:
                candidates = list(by_label.select(pool.reservation.get("serviceSelectors")))
            for name in candidates:
                if self._pools.admits(pool, pending[name]):
                    pools_by_service[name].append(pool)
        return pools_by_service


def _reservation_problem(pools: Sequence[Pool]) -> Problem:
    return catalogue.POOL_RESERVED.problem(*_names(pools), whom=reserved_for(pools))


def reserved_for(pools: Sequence[Pool]) -> str:
    """Describe the namespaces and Services that the pools are reserved for, or return ""."""
    named = {name for pool in pools for name in pool.reservation.get("namespaces") or ()}
    whom = [f"namespace {some(named)}"] if named else []
    for field, kind in (("namespaceSelectors", "namespaces"), ("serviceSelectors", "Services")):
        chosen = (s for pool in pools for s in pool.reservation.get(field) or ())
        if terms := {" and ".join(map(str, selectors.term(selector))) for selector in chosen}:
            whom.append(f"{kind} with {some(terms, 2)}")
    return ", ".join(whom)


def _is_reserved(pool: Pool) -> bool:
    return any(map(pool.reservation.get, ("namespaces", "namespaceSelectors", "serviceSelectors")))


def _names(pools: Sequence[Pool]) -> list[str]:
    return [pool.name for pool in pools]
