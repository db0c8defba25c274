"""Address pools: which one serves a Service, and how to change them without overlap."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import Invalid
from ..kube import selectors
from ..kube.addresses import Address
from ..kube.objects import Obj, header, key, labels, name, of_kind, spec, with_metadata
from .addresses import Range, one_range
from .kinds import POOL
from .services import Service

NamespaceLabels = Callable[[], Mapping[str, Mapping[str, str]]]  # read only if a pool needs them
_BUGGY_ENDINGS = (0, 255)


class Step(NamedTuple):
    """One write."""

    obj: Obj
    delete: bool = False


@dataclass(frozen=True)
class Pool:
    """An IPAddressPool, with its ranges parsed."""

    obj: Obj
    name: str
    ranges: tuple[Range, ...]

    @classmethod
    def of(cls, obj: Obj) -> "Pool":
        """Parse a pool. Someone else's may hold nonsense, which covers no address."""
        ranges = []
        for text in spec(obj).get("addresses") or []:
            with suppress(Invalid):
                ranges.append(one_range(text, mask_host_bits=True))
        return cls(obj, name(obj), tuple(ranges))

    def holds(self, address: Address) -> bool:
        """Whether the pool may hand out this address."""
        is_buggy = address.version == 4 and int(address) % 256 in _BUGGY_ENDINGS
        if is_buggy and spec(self.obj).get("avoidBuggyIPs"):
            return False
        return any(address in each for each in self.ranges)

    def size(self, version: int) -> int:
        """How many addresses of one family the pool may hand out."""
        ranges = [each for each in self.ranges if each.version == version]
        skipped = _BUGGY_ENDINGS if version == 4 and spec(self.obj).get("avoidBuggyIPs") else ()
        return sum(each.last - each.first + 1 for each in ranges) - sum(
            (each.last - ending) // 256 - (each.first - 1 - ending) // 256
            for each in ranges
            for ending in skipped
        )

    def overlaps(self, other: "Pool") -> bool:
        """Whether the two share an address."""
        return any(ours.overlaps(theirs) for ours in self.ranges for theirs in other.ranges)

    def admits(self, service: Service, namespaces: NamespaceLabels) -> bool:
        """Whether the pool's reservation and the Service's own wish allow each other."""
        if service.wanted_pool not in ("", self.name):
            return False
        reserved = spec(self.obj).get("serviceAllocation") or {}
        allowed = set(reserved.get("namespaces") or ())
        if terms := [selectors.term(each) for each in reserved.get("namespaceSelectors") or []]:
            allowed |= {n for n, found in namespaces().items() if selectors.any_holds(terms, found)}
        # MetalLB takes an empty set of namespaces for no limit, even if selectors left it empty.
        in_namespace = not allowed or service.namespace in allowed
        return in_namespace and selectors.selects(reserved.get("serviceSelectors"), service.labels)


def among(objects: Iterable[Obj]) -> list[Pool]:
    """The pools among these objects."""
    return [Pool.of(obj) for obj in of_kind(objects, POOL)]


def chosen_by(advertisement: Obj, pools: Iterable[Pool]) -> list[Pool]:
    """The pools that an advertisement applies to. One that chooses none applies to all."""
    names = set(spec(advertisement).get("ipAddressPools") or ())
    given = spec(advertisement).get("ipAddressPoolSelectors")
    if names and not given:
        return [pool for pool in pools if pool.name in names]
    return [p for p in pools if p.name in names or selectors.selects(given, labels(p.obj))]


def serving(service: Service, pools: Iterable[Pool], namespaces: NamespaceLabels) -> Pool | None:
    """The pool that lets the Service keep its addresses. One pool must hold them all."""
    for pool in pools if service.addresses else ():
        if all(map(pool.holds, service.addresses)) and pool.admits(service, namespaces):
            return pool
    return None


def write_order(changed: Sequence[Obj], obsolete: Sequence[Obj], live: Sequence[Obj]) -> list[Step]:
    """Order the writes so that no two pools ever overlap, and addresses leave as late as can be.

    The final pools must not overlap each other.
    """
    state = {pool.name: pool for pool in among(live)}
    pending = among(changed)
    leaving = {name(obj): obj for obj in obsolete}
    steps = []

    def in_the_way(pool: Pool) -> list[Pool]:
        return [each for each in state.values() if each.name != pool.name and each.overlaps(pool)]

    while pending:
        pool = next((each for each in pending if not in_the_way(each)), pending[0])
        for other in in_the_way(pool):
            rest = [] if leaving.pop(other.name, None) else _without(other, pool)
            if rest:
                state[other.name] = _narrowed(other, rest)
                steps.append(Step(state[other.name].obj))
            else:
                steps.append(Step(state.pop(other.name).obj, delete=True))
        steps.append(Step(pool.obj))
        state[pool.name] = pool
        pending.remove(pool)
    return steps + [Step(obj, delete=True) for obj in leaving.values()]


def displaced(
    services: Iterable[Service],
    live: Sequence[Obj],
    steps: Sequence[Step],
    namespaces: NamespaceLabels,
) -> Iterator[Service]:
    """The Services whose address is in no pool after one of the steps, even for a moment."""
    state = {pool.name: pool for pool in among(live)}
    tenants: dict[str, list[Service]] = {}
    for service in services:
        if pool := serving(service, state.values(), namespaces):
            tenants.setdefault(pool.name, []).append(service)
    for step in steps:
        state.pop(name(step.obj), None)
        rest = [] if step.delete else [state.setdefault(name(step.obj), Pool.of(step.obj))]
        # Pools never overlap, so only what is left of their own can still serve them.
        affected = tenants.pop(name(step.obj), [])
        for service in affected:
            if serving(service, rest, namespaces):
                tenants.setdefault(name(step.obj), []).append(service)
            else:
                yield service


def _narrowed(pool: Pool, ranges: Sequence[Range]) -> Pool:
    obj = header(POOL, pool.name, key(pool.obj).namespace)
    narrow = {**spec(pool.obj), "addresses": [each.text for each in ranges]}
    return Pool.of({**with_metadata(obj, "labels", labels(pool.obj)), "spec": narrow})


def _without(pool: Pool, other: Pool) -> list[Range]:
    rest = list(pool.ranges)
    for taken in other.ranges:
        rest = [piece for each in rest for piece in each.without(taken)]
    return rest
