"""Address pools, which one serves a Service, and which ones an advertisement selects."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ..errors import Invalid
from ..kube import selectors
from ..kube.addresses import Address
from ..kube.objects import Obj, filter_kinds, labels, name, spec
from ..kube.scheduling import Node
from .addresses import Range, parse_range
from .kinds import POOL
from .services import Service

NamespaceLabels = Callable[[], Mapping[str, Mapping[str, str]]]  # read only if a pool needs them
_BUGGY_ENDINGS = (0, 255)


@dataclass(frozen=True)
class Pool:
    """An IPAddressPool, with its ranges parsed."""

    obj: Obj
    name: str
    ranges: tuple[Range, ...]

    @classmethod
    def from_object(cls, obj: Obj) -> "Pool":
        """Parse an IPAddressPool. Invalid ranges, which another author's may have, are skipped."""
        ranges = []
        for text in spec(obj).get("addresses") or []:
            with suppress(Invalid):
                ranges.append(parse_range(text, mask_host_bits=True))
        return cls(obj, name(obj), tuple(ranges))

    @property
    def is_automatic(self) -> bool:
        return bool(spec(self.obj).get("autoAssign", True))

    @property
    def reservation(self) -> Obj:
        return spec(self.obj).get("serviceAllocation") or {}

    def holds(self, address: Address) -> bool:
        """Return whether the pool may hand out this address."""
        return not self.avoids(address) and any(address in span for span in self.ranges)

    def avoids(self, address: Address) -> bool:
        """Return whether `avoidBuggyIPs` rules the address out."""
        is_buggy = address.version == 4 and int(address) % 256 in _BUGGY_ENDINGS
        return is_buggy and bool(spec(self.obj).get("avoidBuggyIPs"))

    def size(self, version: int) -> int:
        """Return how many addresses of one family the pool may hand out."""
        ranges = [span for span in self.ranges if span.version == version]
        skipped = _BUGGY_ENDINGS if version == 4 and spec(self.obj).get("avoidBuggyIPs") else ()
        return sum(span.last - span.first + 1 for span in ranges) - sum(
            (span.last - ending) // 256 - (span.first - 1 - ending) // 256
            for span in ranges
            for ending in skipped
        )


class Block(NamedTuple):
    """One range of a pool, with the prefix length of the widest block inside it."""

    prefix: int
    text: str
    pool: str


@dataclass(eq=False)
class Selection:
    """A set of pools, and the advertisements that select exactly that set."""

    pools: Sequence[Pool]
    advertisements: list[Obj] = field(default_factory=list)

    @cached_property
    def ipv6_pool(self) -> str:
        """The name of one pool with IPv6 addresses, or ""."""
        return next((pool.name for pool in self.pools if pool.size(6)), "")

    @cached_property
    def narrowest(self) -> dict[int, Block]:
        """For each address family, the range that limits aggregation most."""
        by_family: dict[int, Block] = {}
        for pool in self.pools:
            for span in pool.ranges:
                block = Block(span.shortest_prefix, span.text, pool.name)
                by_family[span.version] = max(block, by_family.get(span.version, block))
        return by_family


class Pools:
    """The pools among some objects, indexed, since there may be thousands."""

    def __init__(self, objects: Iterable[Obj], namespaces: NamespaceLabels = dict) -> None:
        self.named = {pool.name: pool for pool in among(objects)}
        self._namespaces = namespaces
        self._reserved_for: dict[str, frozenset[str]] = {}
        self._ranges = sorted((span, pool.name) for pool in self for span in pool.ranges)
        self._starts = [(span.version, span.first) for span, _ in self._ranges]

    def __iter__(self) -> Iterator[Pool]:
        return iter(self.named.values())

    def __len__(self) -> int:
        return len(self.named)

    def holding(self, address: Address) -> Pool | None:
        """Return the pool that may hand out this address."""
        version, number = address.version, int(address)
        if not (after := bisect_right(self._starts, (version, number))):
            return None
        span, pool_name = self._ranges[after - 1]
        pool = self.named[pool_name]
        is_inside = span.version == version and number <= span.last
        return pool if is_inside and not pool.avoids(address) else None

    def overlapping(self, wanted: Range) -> list[Pool]:
        """Return the pools that share an address with the range. Pools never overlap each other."""
        pools = []
        index = bisect_right(self._starts, (wanted.version, wanted.last)) - 1
        while index >= 0 and self._ranges[index][0].overlaps(wanted):
            pools.append(self.named[self._ranges[index][1]])
            index -= 1
        return pools

    def covered_nodes(self, nodes: Iterable[Node]) -> dict[str, Pool]:
        """Return each node address that a pool holds, as "node (address)", with that pool."""
        return {
            f"{node.name} ({address})": pool
            for node in nodes
            for address in node.addresses
            if (pool := self.holding(address))
        }

    def namespaces_of(self, pool: Pool) -> frozenset[str]:
        """Return the namespaces that the pool is reserved for."""
        if pool.name not in self._reserved_for:
            chosen = pool.reservation.get("namespaceSelectors")
            matched = self._namespace_index.select(chosen) if chosen else frozenset()
            listed = pool.reservation.get("namespaces")
            self._reserved_for[pool.name] = matched.union(listed) if listed else matched
        return self._reserved_for[pool.name]

    def admits(self, pool: Pool, service: Service) -> bool:
        """Return whether the pool's reservation lets the Service in."""
        reserved, allowed = pool.reservation, self.namespaces_of(pool)
        # MetalLB takes an empty set of namespaces for no limit, even if selectors left it empty.
        in_namespace = not allowed or service.namespace in allowed
        return in_namespace and selectors.selects(reserved.get("serviceSelectors"), service.labels)

    def serving(self, service: Service) -> Pool | None:
        """Return the pool that lets the Service keep its addresses. One pool must hold them all."""
        pool = self.holding(service.addresses[0]) if service.addresses else None
        if not pool or any(self.holding(other) is not pool for other in service.addresses[1:]):
            return None
        request = service.request
        is_wanted = request.pool in ("", pool.name) and set(request.addresses) <= set(
            service.addresses
        )
        return pool if is_wanted and self.admits(pool, service) else None

    def fitting(self, service: Service) -> list[Pool]:
        """Return the pools that a Service without an address could get one from, were one free."""
        request = service.request
        if request.mistake:
            return []
        if request.addresses:
            asked_for = [self.holding(request.addresses[0])]
        elif request.pool:
            asked_for = [self.named.get(request.pool)]
        else:
            asked_for = [pool for pool in self if pool.is_automatic]
        return [
            pool
            for pool in filter(None, asked_for)
            if request.pool in ("", pool.name)
            and all(map(pool.holds, request.addresses))
            and all(map(pool.size, service.families))
            and self.admits(pool, service)
        ]

    def chosen_by(self, advertisement: Obj) -> list[Pool]:
        """Return the pools that an advertisement applies to, which is all if it chooses none."""
        names = set(spec(advertisement).get("ipAddressPools") or ())
        by_label = spec(advertisement).get("ipAddressPoolSelectors")
        if by_label or not names:
            names |= self._pool_index.select(by_label)
        return [self.named[pool_name] for pool_name in sorted(names) if pool_name in self.named]

    def selections(self, advertisements: Iterable[Obj]) -> dict[str, Selection]:
        """Group advertisements by `selection_key`, to resolve each choice of pools once."""
        by_wording: dict[str, Selection] = {}
        for advertisement in advertisements:
            if (choice := selection_key(advertisement)) not in by_wording:
                by_wording[choice] = Selection(self.chosen_by(advertisement))
            by_wording[choice].advertisements.append(advertisement)
        return by_wording

    @cached_property
    def _namespace_index(self) -> selectors.Index:
        return selectors.Index(self._namespaces())

    @cached_property
    def _pool_index(self) -> selectors.Index:
        return selectors.Index({pool.name: labels(pool.obj) for pool in self})


def among(objects: Iterable[Obj]) -> list[Pool]:
    return [Pool.from_object(obj) for obj in filter_kinds(objects, POOL)]


def selection_key(advertisement: Obj) -> str:
    """Return a key that is equal for advertisements with the same pool names and selectors."""
    return repr([spec(advertisement).get(f) for f in ("ipAddressPools", "ipAddressPoolSelectors")])
