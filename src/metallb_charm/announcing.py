"""Which nodes could announce a Service's address, by MetalLB's rules."""

from collections.abc import Iterable, Sequence

from . import workloads
from .kube import selectors
from .kube.objects import Key, Obj, key, name, of_kind, spec
from .kube.scheduling import Node
from .metallb.kinds import BGP_ADVERTISEMENT, L2_ADVERTISEMENT, PEER
from .metallb.pools import Pool, chosen_by
from .metallb.services import Service

EXCLUDE_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
_FIRST_TO_HEED_THE_LABEL = (0, 14, 0)


def willing(speaker: Obj, nodes: Iterable[Node]) -> list[Node]:
    """Of the nodes with this speaker, those that announce at all."""
    ignores_label = workloads.flag(speaker, "ignore-exclude-lb") == "true" or workloads.is_before(
        speaker, _FIRST_TO_HEED_THE_LABEL
    )
    return [n for n in nodes if n.has_network and (ignores_label or EXCLUDE_LABEL not in n.labels)]


class Announcers:
    """A network configuration on a set of willing nodes."""

    def __init__(self, network: Sequence[Obj], nodes: Sequence[Node]) -> None:
        self._advertisements = of_kind(network, L2_ADVERTISEMENT, BGP_ADVERTISEMENT)
        self._peers = of_kind(network, PEER)
        self._nodes = nodes
        # Thousands of Services share a few pools and advertisements.
        self._by_pool: dict[str, list[Obj]] = {}
        self._reach: dict[tuple[Key, ...], frozenset[str]] = {}

    def advertisements(self, service: Service, pool: Pool) -> list[Obj]:
        """The advertisements that apply to the Service."""
        if pool.name not in self._by_pool:
            self._by_pool[pool.name] = [a for a in self._advertisements if chosen_by(a, [pool])]
        return [
            each
            for each in self._by_pool[pool.name]
            if selectors.selects(spec(each).get("serviceSelectors"), service.labels)
        ]

    def candidates(self, service: Service, pool: Pool) -> frozenset[str]:
        """The nodes that may announce the Service, before its endpoints are considered."""
        advertisements = self.advertisements(service, pool)
        keys = tuple(map(key, advertisements))
        if keys not in self._reach:
            self._reach[keys] = frozenset().union(*map(self._nodes_for, advertisements))
        return self._reach[keys]

    def _nodes_for(self, advertisement: Obj) -> frozenset[str]:
        nodes = self._selected_by(advertisement)
        if advertisement["kind"] == L2_ADVERTISEMENT.name:
            return nodes
        named = spec(advertisement).get("peers")
        peers = [peer for peer in self._peers if not named or name(peer) in named]
        return nodes & frozenset().union(*map(self._selected_by, peers))

    def _selected_by(self, obj: Obj) -> frozenset[str]:
        terms = [selectors.term(each) for each in spec(obj).get("nodeSelectors") or [{}]]
        return frozenset(n.name for n in self._nodes if selectors.any_holds(terms, n.labels))
