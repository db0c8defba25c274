"""Configuration that MetalLB accepts, and that is unlikely to do what its author meant."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ..kube import selectors
from ..kube.objects import Obj, key, name, of_kind, spec
from ..kube.scheduling import Node
from ..words import some
from .components import Component
from .kinds import BGP_ADVERTISEMENT, L2_ADVERTISEMENT, PEER
from .pools import Pools
from .reach import Reach, available_nodes
from .validation import Network


class Doubt(NamedTuple):
    """One standing fault."""

    code: str
    text: str  # the cause, then "; " and the way forward


def of_network(resources: Sequence[Obj], speaker: Component) -> Iterator[Doubt]:
    """What MetalLB's resources show by themselves. They must be all that there are."""
    for problem in Network(resources, speaker, lambda _: "").problems():
        if not problem.is_fatal:
            yield Doubt("unknown-name", f"{key(problem.obj)}: {problem.text}")
    pools, has_peers = Pools(resources), bool(of_kind(resources, PEER))
    unadvertised = set(pools.named)
    for each in of_kind(resources, L2_ADVERTISEMENT, BGP_ADVERTISEMENT):
        chosen = pools.chosen_by(each)
        unadvertised -= {pool.name for pool in chosen}
        if not chosen and spec(each).get("ipAddressPoolSelectors"):
            fix = "correct its ipAddressPoolSelectors"
            yield Doubt("advertisement-no-pool", f"{key(each)} selects no pool; {fix}")
        if each["kind"] == BGP_ADVERTISEMENT.name and not has_peers:
            yield Doubt("advertisement-no-peer", f"{key(each)} has no peer; add a BGPPeer")
    if unadvertised:
        fix = "add an L2Advertisement or a BGPAdvertisement"
        yield Doubt("pool-not-advertised", f"nothing announces pool {some(unadvertised)}; {fix}")


def of_nodes(
    resources: Sequence[Obj],
    speaker: Component,
    nodes: Sequence[Node],
    with_speaker: Collection[str],
) -> Iterator[Doubt]:
    """What they show beside all the nodes, of which the named ones have a speaker."""
    able = available_nodes(speaker, (node for node in nodes if node.name in with_speaker))
    reach = Reach(resources, speaker, able, everywhere=nodes)
    # With no speaker that announces, every selector would be blamed for it.
    if able:
        yield from _unmet_selectors(resources, reach, able)
    covered = {
        f"{node.name} ({address})": pool.name
        for node in nodes
        for address in node.addresses
        if (pool := reach.pools.holding(address))
    }
    if covered:
        cause = f"pool {some(set(covered.values()))} covers the address of node {some(covered)}"
        yield Doubt("covers-node", f"{cause}; keep Services off the ports that the node uses")


def _unmet_selectors(
    resources: Sequence[Obj], reach: Reach, nodes: Sequence[Node]
) -> Iterator[Doubt]:
    index = selectors.Index({node.name: node.labels for node in nodes})
    peers = of_kind(resources, PEER)
    peer_names, fix = set(map(name, peers)), "correct its nodeSelectors, or label a node"
    for each in of_kind(resources, L2_ADVERTISEMENT, BGP_ADVERTISEMENT):
        # Peers that do not exist at all are `of_network`'s to report.
        has_peer = peer_names.intersection(spec(each).get("peers") or peer_names)
        if not index.select(spec(each).get("nodeSelectors")):
            yield Doubt("advertisement-no-node", f"{key(each)} selects no speaker's node; {fix}")
        elif has_peer and not reach.nodes_for(each, 4) and not reach.nodes_for(each, 6):
            cause = f"{key(each)} has no peer on its nodes"
            yield Doubt("advertisement-no-peer", f"{cause}; give both a node in common")
    for peer in peers:
        if not index.select(spec(peer).get("nodeSelectors")):
            yield Doubt("peer-no-node", f"{key(peer)} selects no speaker's node; {fix}")
        elif not reach.nodes_with(peer):
            cause = f"{key(peer)} has its sourceAddress on none of its speakers' nodes"
            yield Doubt("peer-no-node", f"{cause}; correct it")
