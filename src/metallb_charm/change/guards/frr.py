"""Blocking a change that asks FRR for a BGP session which it cannot establish."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ... import catalogue
from ...kube.objects import Obj, filter_kinds
from ...metallb import frr
from ...metallb.kinds import PEER
from ...problems import Problem
from ..speakers.move import Move


def holds(move: Move) -> Iterator[Problem]:
    """Block a change of peers, nodes or backend that leaves a node's FRR unable to reach a peer.

    The router would get no routes from that node. A session that is impossible already does not
    block: the unit's status reports it.
    """
    plan = move.plan
    if not (plan.speaker.has_frr and filter_kinds(plan.network_after, PEER)):
        return
    if not (plan.changes_network or move.has_new_template):
        return
    had_frr = plan.speakers.oldest.has_frr
    existing = _frr_obstacles(move, plan.network_now, move.nodes.started) if had_frr else {}
    for problem, nodes in _frr_obstacles(move, plan.network_after, move.nodes.target).items():
        if new_nodes := nodes - existing.get(problem, set()):
            hold = catalogue.FRR_CANNOT.problem(*new_nodes, fault=problem.fault, fix=problem.fix)
            option = "bgp-backend" if move.backend.gains_frr else "network-config"
            yield replace(hold, option=option)


def _frr_obstacles(
    move: Move, network: Sequence[Obj], nodes: Collection[str]
) -> dict[Problem, set[str]]:
    """Return each reason why FRR cannot reach a BGPPeer of `network`, with the nodes it affects."""
    reach, nodes_by_problem = move.announcing.reach(network, nodes), defaultdict(set)
    for peer in filter_kinds(network, PEER):
        for node in move.plan.snapshot.nodes_named(reach.nodes_with(peer)):
            if problem := frr.obstacle(peer, node, move.plan.speaker):
                nodes_by_problem[problem].add(node.name)
    return nodes_by_problem
