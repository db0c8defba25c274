"""Holding a change that asks FRR for a session which it cannot have."""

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
    """A session that was impossible before is the status's business."""
    plan = move.plan
    if not (plan.speaker.has_frr and filter_kinds(plan.network_after, PEER)):
        return
    if not (plan.changes_network or move.restarts):
        return
    known = (
        _obstacles(move, plan.network_now, move.nodes.started)
        if move.plan.speakers.oldest.has_frr
        else {}
    )
    for problem, nodes in _obstacles(move, plan.network_after, move.nodes.target).items():
        if new := nodes - known.get(problem, set()):
            hold = catalogue.FRR_CANNOT.problem(*new, fault=problem.fault, fix=problem.fix)
            yield replace(
                hold, option="bgp-backend" if move.backend.gains_frr else "network-config"
            )


def _obstacles(
    move: Move, network: Sequence[Obj], nodes: Collection[str]
) -> dict[Problem, set[str]]:
    reach, found = move.announcing.reach(network, nodes), defaultdict(set)
    for peer in filter_kinds(network, PEER):
        for node in move.plan.snapshot.nodes_named(reach.nodes_with(peer)):
            if problem := frr.obstacle(peer, node, move.plan.speaker):
                found[problem].add(node.name)
    return found
