"""The pools that BGPAdvertisements select, worked out once for all that select alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ..kube.objects import Obj, spec
from .pools import Pool, Pools


class Block(NamedTuple):
    """One range of a pool, with the prefix length of the widest block inside it."""

    prefix: int
    text: str
    pool: str


@dataclass(eq=False)
class Selection:
    """Some pools, and the advertisements that select just these."""

    pools: Sequence[Pool]
    advertisements: list[Obj] = field(default_factory=list)

    @cached_property
    def ipv6_pool(self) -> str:
        """The name of one pool with IPv6 addresses, or ""."""
        return next((pool.name for pool in self.pools if pool.size(6)), "")

    @cached_property
    def narrowest(self) -> dict[int, Block]:
        """For each address family, the range that limits aggregation most."""
        found: dict[int, Block] = {}
        for pool in self.pools:
            for span in pool.ranges:
                block = Block(span.shortest_prefix, span.text, pool.name)
                found[span.version] = max(block, found.get(span.version, block))
        return found


class Selections:
    """A thousand advertisements of all pools then cost no more than one."""

    def __init__(self, pools: Pools, advertisements: Sequence[Obj]) -> None:
        self.everything = Selection(list(pools))
        self._by_wording: dict[str, Selection] = {}
        for advertisement in advertisements:
            if _wording(advertisement) not in self._by_wording:
                self._by_wording[_wording(advertisement)] = Selection(
                    pools.chosen_by(advertisement)
                )
            self.of(advertisement).advertisements.append(advertisement)

    def __iter__(self) -> Iterator[Selection]:
        return iter(self._by_wording.values())

    def of(self, advertisement: Obj) -> Selection:
        return self._by_wording[_wording(advertisement)]


def _wording(advertisement: Obj) -> str:
    return repr([spec(advertisement).get(f) for f in ("ipAddressPools", "ipAddressPoolSelectors")])
