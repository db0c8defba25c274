"""Resources that are each fine alone, and that MetalLB refuses to run on one node."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from ..errors import Invalid
from ..kube import selectors
from ..kube.objects import Obj, name, spec
from . import frr, releases
from .pools import Selection

NodeLabels = Mapping[str, Mapping[str, str]]
Clash = tuple[Obj, Invalid]  # one of the two resources, and what is wrong; the other gets its own
AGGREGATION = {4: ("aggregationLength", 32), 6: ("aggregationLengthV6", 128)}  # with defaults


class Clashes:
    """Finds pairs of resources that conflict on a node.

    Without `nodes`, two resources share a node if they have a selector in common, or one has none.
    """

    def __init__(self, release: releases.Release, nodes: Callable[[], NodeLabels] | None) -> None:
        self._release = release
        self._nodes = nodes

    def local_pref_clashes(self, selections: Collection[Selection]) -> list[Clash]:
        """Return the advertisements that give one route two values of localPref."""
        clashes: dict[tuple[str, str], Clash] = {}
        for (rivals, versions), pool in _contested_pools(selections).items():
            advertisements = [obj for rival in rivals for obj in rival.advertisements]
            for group in self._sending_one_route(advertisements, versions):
                for advertisement, other in self._differing_pairs(group, _local_pref):
                    ours = (
                        f"{_local_pref(advertisement)}"
                        if "localPref" in spec(advertisement)
                        else "0 (unset)"
                    )
                    theirs = f"{_local_pref(other)} of BGPAdvertisement {name(other)}"
                    fault = f"localPref {ours} clashes with {theirs} on pool {pool}"
                    clashes.setdefault(
                        (name(advertisement), name(other)),
                        (advertisement, Invalid(fault, "make them equal")),
                    )
        return list(clashes.values())

    def frr_peer_clashes(self, peers: Sequence[Obj]) -> list[Clash]:
        """Return the peers that one FRR cannot serve together."""
        by_vrf, by_router = defaultdict(list), defaultdict(list)
        for peer in peers:
            vrf = spec(peer).get("vrf") or ""
            router = spec(peer).get("peerAddress") or spec(peer).get("interface")
            by_vrf[vrf].append(peer)
            by_router[router, vrf].append(peer)
        rules: list[tuple[Iterable[Sequence[Obj]], Callable[[Obj], Hashable], str]] = [
            ([peers], lambda peer: spec(peer).get("routerID") or "", "has another routerID"),
            (by_vrf.values(), lambda peer: spec(peer).get("myASN"), "has another myASN"),
            (by_router.values(), name, "has the same address"),
        ]
        by_node = self._release.is_at_least(releases.COMPARES_PEERS_BY_NODE)
        fix = "change one" + (
            ", or give them nodeSelectors with no node in common" if by_node else ""
        )
        return [
            (one, Invalid(f"BGPPeer {name(other)} {problem}, which FRR does not allow", fix))
            for groups, value, problem in rules
            for group in groups
            for one, other in self._differing_pairs(group, value, by_node=by_node)
        ]

    def frr_neighbor_clashes(
        self, peers: Sequence[frr.Neighbor], others: Sequence[frr.Neighbor]
    ) -> list[Clash]:
        """Return the BGPPeers and FRRConfigurations that disagree on a node that both select."""
        by_target, clashes = defaultdict(list), []
        for other in others:
            by_target[other.vrf, other.target].append(other)
        for peer in peers:
            for other in (*by_target[peer.vrf, ""], *by_target[peer.vrf, peer.target]):
                if fault := frr.disagreement(peer, other):
                    own, theirs = self._selected_nodes([peer.node_selectors, other.node_selectors])
                    wrong = Invalid(fault, "make them equal")
                    clashes += [(peer.obj, wrong), (other.obj, wrong)] if {*own} & {*theirs} else []
        return clashes

    def _sending_one_route(
        self, advertisements: Sequence[Obj], versions: frozenset[int]
    ) -> Iterator[list[Obj]]:
        """Yield groups of BGPAdvertisements with the same aggregation length and peer.

        Advertisements with `serviceSelectors` are exempt.
        """
        general = [
            advertisement
            for advertisement in advertisements
            if not spec(advertisement).get("serviceSelectors")
        ]
        is_exact = self._release.is_at_least(releases.COMPARES_USED_FAMILIES)
        for version in versions if is_exact else AGGREGATION:
            by_length: dict[int, list[Obj]] = defaultdict(list)
            for advertisement in general:
                by_length[spec(advertisement).get(*AGGREGATION[version])].append(advertisement)
            for group in by_length.values():
                to_all = _distinct(
                    (
                        advertisement
                        for advertisement in group
                        if not spec(advertisement).get("peers")
                    ),
                    _local_pref,
                )
                by_peer: dict[str, list[Obj]] = defaultdict(list)
                for advertisement in group:
                    for peer in spec(advertisement).get("peers") or []:
                        by_peer[peer].append(advertisement)
                yield from ([*to_all, *to_one] for to_one in by_peer.values() or [[]])

    def _differing_pairs(
        self, group: Sequence[Obj], value: Callable[[Obj], Hashable], *, by_node: bool = True
    ) -> Iterator[tuple[Obj, Obj]]:
        """Yield the pairs of resources that share a node and differ in `value`, in both orders."""
        if len(set(map(value, group))) < 2:
            return
        group = _distinct(group, value)
        first_on: dict[Hashable, Obj] = {}
        selector_lists = [spec(obj).get("nodeSelectors") or [] for obj in group]
        places = self._selected_nodes(selector_lists) if by_node else [[""]] * len(group)
        for resource, nodes in zip(group, places, strict=True):
            for node in nodes:
                other = first_on.setdefault(node, resource)
                if value(other) != value(resource):
                    yield from [(resource, other), (other, resource)]
                    break

    def _selected_nodes(self, selector_lists: Sequence[Sequence[Obj]]) -> list[Iterable[Hashable]]:
        """Return the nodes of each list of selectors."""
        if self._index:
            return [sorted(self._index.select(choices)) for choices in selector_lists]
        # Imagine one node for each selector.
        terms = [
            [frozenset(selectors.term(selector)) for selector in choices or [{}]]
            for choices in selector_lists
        ]
        everywhere = list(dict.fromkeys(term for own in terms for term in own))
        return [own if all(own) else everywhere for own in terms]

    @cached_property
    def _index(self) -> selectors.Index | None:
        return selectors.Index(self._nodes()) if self._nodes else None


def _contested_pools(
    selections: Collection[Selection],
) -> dict[tuple[tuple[Selection, ...], frozenset[int]], str]:
    """Return an example pool for each mix of selections and IP families with several localPrefs."""
    preferences = {
        selection: set(map(_local_pref, selection.advertisements)) for selection in selections
    }
    rivals: dict[str, list[Selection]] = defaultdict(list)
    versions = {}
    for selection in selections:
        for pool in selection.pools:
            rivals[pool.name].append(selection)
            versions[pool.name] = frozenset(span.version for span in pool.ranges)
    mixes = {
        (tuple(pool_selections), versions[pool]): pool for pool, pool_selections in rivals.items()
    }
    return {
        mix: pool
        for mix, pool in mixes.items()
        if len({value for selection in mix[0] for value in preferences[selection]}) > 1
    }


def _local_pref(advertisement: Obj) -> int:
    return spec(advertisement).get("localPref") or 0


def _distinct(objects: Iterable[Obj], value: Callable[[Obj], Hashable]) -> list[Obj]:
    """Return one object for each pair of a value and node selectors."""
    return list({(value(o), repr(spec(o).get("nodeSelectors"))): o for o in objects}.values())
