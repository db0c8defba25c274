"""Configuration that MetalLB accepts, and that is unlikely to do what its author meant."""

from collections.abc import Collection, Iterator, Sequence

from .. import catalogue
from ..kube import selectors
from ..kube.objects import Obj, filter_kinds, key, name, spec
from ..kube.scheduling import Node
from ..problems import Problem
from ..words import some
from . import releases
from .components import FRR_K8S, Component
from .kinds import BGP_ADVERTISEMENT, L2_ADVERTISEMENT, PEER
from .pools import Pools
from .reach import Reach, available_nodes
from .validation import Network


def network_problems(resources: Sequence[Obj], speaker: Component) -> Iterator[Problem]:
    """Yield the problems that show without nodes. `resources` must be the whole configuration."""
    yield from Network(resources, speaker).unknown_names()
    pools, has_peers = Pools(resources), bool(filter_kinds(resources, PEER))
    unadvertised = set(pools.named)
    for advertisement in filter_kinds(resources, L2_ADVERTISEMENT, BGP_ADVERTISEMENT):
        chosen = pools.chosen_by(advertisement)
        unadvertised -= {pool.name for pool in chosen}
        if not chosen and spec(advertisement).get("ipAddressPoolSelectors"):
            yield catalogue.SELECTS_NO_POOL.problem(key(advertisement))
        if advertisement["kind"] == BGP_ADVERTISEMENT.name and not has_peers:
            yield catalogue.HAS_NO_PEER.problem(key(advertisement))
    if unadvertised:
        yield catalogue.POOL_NOT_ADVERTISED.problem(*unadvertised)
    if not speaker.release.is_at_least(releases.MAY_PASS_LOCAL_ASN):
        yield from ignored_local_asn(resources, speaker)


def ignored_local_asn(resources: Sequence[Obj], speaker: Component) -> Iterator[Problem]:
    """Yield the peers with a `localASN`, if the speaker uses FRR-K8s and so does not pass it on."""
    peers = [key(peer) for peer in filter_kinds(resources, PEER) if spec(peer).get("localASN")]
    if peers and speaker.backend == FRR_K8S:
        yield catalogue.LOCAL_ASN_IGNORED.problem(*peers)


def node_problems(
    resources: Sequence[Obj],
    speaker: Component,
    nodes: Sequence[Node],
    with_speaker: Collection[str],
) -> Iterator[Problem]:
    """Yield the problems that depend on the nodes. `with_speaker` names those with a speaker."""
    available = available_nodes(speaker, (node for node in nodes if node.name in with_speaker))
    reach = Reach(resources, speaker, available, everywhere=nodes)
    if available:  # with no speaker that announces, every selector would be blamed for it
        yield from _unmet_selectors(resources, reach, available)
    if covered := reach.pools.covered_nodes(nodes):
        yield catalogue.COVERS_NODE.problem(
            *covered, pools=some({p.name for p in covered.values()})
        )


def _unmet_selectors(
    resources: Sequence[Obj], reach: Reach, nodes: Sequence[Node]
) -> Iterator[Problem]:
    """Yield the advertisements and BGPPeers that take effect on none of these nodes."""
    index = selectors.Index({node.name: node.labels for node in nodes})
    peers = filter_kinds(resources, PEER)
    peer_names = set(map(name, peers))
    for advertisement in filter_kinds(resources, L2_ADVERTISEMENT, BGP_ADVERTISEMENT):
        # Peers that do not exist at all are `network_problems`'s to report.
        has_peer = peer_names.intersection(spec(advertisement).get("peers") or peer_names)
        if not index.select(spec(advertisement).get("nodeSelectors")):
            yield catalogue.SELECTS_NO_NODE.problem(key(advertisement))
        elif has_peer and not any(reach.nodes_for(advertisement, family) for family in (4, 6)):
            yield catalogue.HAS_NO_PEER_THERE.problem(key(advertisement))
    for peer in peers:
        if not index.select(spec(peer).get("nodeSelectors")):
            yield catalogue.PEER_SELECTS_NO_NODE.problem(key(peer))
        elif not reach.nodes_with(peer):
            yield catalogue.PEER_SOURCE_ELSEWHERE.problem(key(peer))
