"""Why a Service gets no address, by the controller's rules."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from ..kube import selectors
from ..kube.addresses import Address
from ..kube.objects import dig, spec
from ..words import some, suggestion
from .causes import Cause, cause
from .pools import Pool, Pools
from .services import Service, by_address

_MOST_TO_SUGGEST_FROM = 50


class Allocation:
    """The pools and the Services that they serve, indexed, since there may be thousands of each."""

    def __init__(self, pools: Pools, services: Sequence[Service]) -> None:
        self.holders = by_address(services)
        self._pools = pools
        self._pending = [service for service in services if not service.addresses]
        self._ports: dict[Address, dict[str, Service]] = {}
        self._verdicts: dict[tuple[int, ...], Cause | None] = {}
        self._used: Counter[tuple[str, int]] = Counter(
            (pool.name, address.version)
            for address in self.holders
            if (pool := pools.holding(address))
        )

    def used(self, pool: Pool, version: int) -> int:
        """How many of a pool's addresses Services hold. Several may share one."""
        return self._used[pool.name, version]

    def is_full(self, pool: Pool, version: int) -> bool:
        """Whether the pool has addresses of a family, and none to spare."""
        # Later releases count for themselves, which helps where we saw only some Services.
        counted = dig(pool.obj, "status", f"assignedIPv{version}") or 0
        return 0 < pool.size(version) <= max(self.used(pool, version), counted)

    def obstacle(self, service: Service) -> Cause | None:
        """What keeps it from an address. None if the rules give it one."""
        request = service.request
        if request.mistake:
            return cause("address-twice" if request.mistake == "both" else "address-malformed")
        named = self._pools.named.get(request.pool)
        if request.pool and not named:
            is_few = 0 < len(self._pools) <= _MOST_TO_SUGGEST_FROM
            hint = suggestion(request.pool, self._pools.named) if is_few else ""
            return cause("pool-unknown", hint, pool=request.pool)
        if request.addresses:
            return next(filter(None, (self._to_take(service, a) for a in request.addresses)), None)
        if named and not self._pools.admits(named, service):
            return cause("pool-reserved", pool=named.name)
        return self._to_draw([named], service.families) if named else self._to_any_pool(service)

    def _to_take(self, service: Service, address: Address) -> Cause | None:
        asked, named = {each.version for each in service.request.addresses}, service.request.pool
        if asked != set(service.families) and not service.prefers_both_families:
            return cause("address-family", address=address)
        if not (pool := self._pools.holding(address)):
            return cause("address-in-no-pool", address=address)
        if named not in ("", pool.name):
            return cause("address-in-other-pool", address=address, pool=pool.name, named=named)
        if not self._pools.admits(pool, service):
            return cause("pool-reserved", pool=pool.name)
        return self._to_share(service, address) if address in self.holders else None

    def _to_share(self, service: Service, address: Address) -> Cause | None:
        holders = self.holders[address]
        first, sharing_key = holders[0], service.request.sharing_key
        if not sharing_key or sharing_key != first.request.sharing_key:
            return cause("sharing-key", address=address, holder=first)
        if service.local_pods != first.local_pods:
            return cause("sharing-pods", address=address, holder=first)
        if address not in self._ports:
            self._ports[address] = {port: each for each in holders for port in each.ports}
        for port in service.ports:
            if holder := self._ports[address].get(port):
                return cause("sharing-port", port=port, address=address, holder=holder)
        return None

    def _to_draw(self, pools: Sequence[Pool], families: tuple[int, ...]) -> Cause | None:
        """Why none of these pools, which all let the Service in, has an address for it."""
        able = [pool for pool in pools if all(map(pool.size, families))]
        if not able:
            family = " with ".join(f"IPv{each}" for each in families)
            return cause("pool-family", family=family, pool=_names(pools))
        if all(any(self.is_full(pool, each) for each in families) for pool in able):
            full = cause("pool-full", pool=_names(able))
            return full._replace(fault=f"no address, {full.fault}")
        return None

    def _to_any_pool(self, service: Service) -> Cause | None:
        families = service.families
        if families not in self._verdicts:
            self._verdicts[families] = self._to_open_pools(families)
        shared = self._verdicts[families]
        if shared and (reserved := self._reserved_for.get(str(service))):
            own = self._to_draw(reserved, families)
            return shared if own and own.code == "pool-family" else own
        return shared

    def _to_open_pools(self, families: tuple[int, ...]) -> Cause | None:
        """The answer for any Service that has no pool reserved for it."""
        if not self._pools:
            return cause("no-pools")
        able = [pool for pool in self._pools if all(map(pool.size, families))]
        if not able:
            return self._to_draw(list(self._pools), families)
        unreserved = [pool for pool in able if not _is_reserved(pool)]
        if automatic := list(filter(_is_automatic, unreserved)):
            return self._to_draw(automatic, families)
        if automatic := list(filter(_is_automatic, able)):
            return cause("pool-reserved", pool=_names(automatic))
        return cause("pool-not-automatic", pool=_names(able))

    @cached_property
    def _reserved_for(self) -> dict[str, list[Pool]]:
        """For each pending Service, the automatic pools whose reservation lets it in."""
        pending = {str(service): service for service in self._pending}
        by_label = selectors.Index({name: service.labels for name, service in pending.items()})
        by_namespace = defaultdict(list)
        for name, service in pending.items():
            by_namespace[service.namespace].append(name)
        found = defaultdict(list)
        for pool in filter(_is_reserved, filter(_is_automatic, self._pools)):
            if namespaces := self._pools.namespaces_of(pool):
                candidates = [name for each in namespaces for name in by_namespace.get(each, ())]
            else:
                chosen = spec(pool.obj)["serviceAllocation"].get("serviceSelectors")
                candidates = list(by_label.select(chosen))
            for name in candidates:
                if self._pools.admits(pool, pending[name]):
                    found[name].append(pool)
        return found


def _is_automatic(pool: Pool) -> bool:
    return bool(spec(pool.obj).get("autoAssign", True))


def _is_reserved(pool: Pool) -> bool:
    limits = spec(pool.obj).get("serviceAllocation") or {}
    return any(map(limits.get, ("namespaces", "namespaceSelectors", "serviceSelectors")))


def _names(pools: Sequence[Pool]) -> str:
    return some([pool.name for pool in pools])
