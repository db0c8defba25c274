"""What no order of writes can prevent, or the charm cannot know. `preview` warns of each."""

from collections.abc import Iterator
from typing import Any

from .. import catalogue
from ..kube.objects import Obj, filter_kinds, key, name, spec
from ..metallb.kinds import L2_ADVERTISEMENT, PEER, secret_name
from ..problems import Problem
from ..words import some
from . import network
from .plan import Plan
from .speakers import keeping
from .speakers.move import Move
from .stages import Order

# A router takes any value of these, within its limits.
_NEGOTIATED = {"holdTime", "keepaliveTime", "connectTime", "enableGracefulRestart"}
_MOST_AT_ONCE = 250  # pods, that Kubernetes replaces in one pass over a DaemonSet


def warnings(order: Order) -> Iterator[Problem]:
    plan, move = order.plan, order.move
    is_replacing = move.is_relevant and move.restarts
    if is_replacing and move.nodes.splits_election:
        releases: dict[str, Any] = {
            "old": move.plan.speakers.oldest.release,
            "new": plan.speaker.release,
        }
        if move.is_all_at_once:
            yield catalogue.ALL_RESTART.problem(**releases)
        if not move.is_all_at_once or len(move.nodes.placed) > _MOST_AT_ONCE:
            yield catalogue.OLD_AND_NEW_SPEAKERS.problem(**releases)
    yield from () if move.is_all_at_once else _lone_speakers(move)
    if order.pauses_controller:
        yield catalogue.POOL_SWAP.problem()
    if plan.changes_network and plan.running_speaker:
        yield from _session_resets(plan)
        yield from _removed_passwords(plan)
    if move.is_relevant:
        yield from _unseen_interfaces(order)


def _lone_speakers(move: Move) -> Iterator[Problem]:
    plan, overdue = move.plan, move.nodes.overdue
    restarting = restarting_nodes(move)
    alone: set[str] = set()
    seconds = 2 + move.backend.seconds_to_route * (
        move.backend.is_slow_to_route or move.restarts_frr_k8s
    )
    if len(move.nodes.target) == 1 and move.nodes.target <= restarting:
        if move.nodes.target <= move.nodes.occupied or move.needs_overlap:
            yield catalogue.LONE_SPEAKER.problem(*move.nodes.target, seconds=seconds)
        overdue -= move.nodes.target
    elif restarting:
        # Speakers that go first restart under the old configuration, those on disputed nodes last.
        objects = plan.network_now if move.goes_first else plan.network_after
        # FRR's daemons restart ahead of the speakers, before any new node serves.
        is_early = move.daemon_sets[1:] and not move.needs_overlap
        for nodes in {move.nodes.target, move.nodes.staying if is_early else move.nodes.target}:
            alone |= move.announcing.announced_only_by(
                restarting, move.announcing.reach(objects, nodes - move.nodes.disputed or nodes)
            )
    # An earlier rollout waits for no stage, so it may meet either configuration.
    if overdue and plan.running_speaker.replaces_pods:
        for objects in (plan.network_now, plan.network_after):
            alone |= move.announcing.announced_only_by(
                overdue, move.announcing.reach(objects, move.nodes.kept, old=True)
            )
    if alone:
        yield catalogue.LONE_ANNOUNCER.problem(*alone, seconds=seconds)


def restarting_nodes(move: Move) -> frozenset[str]:
    """Return the nodes on which a speaker, or its FRR, will serve and then restart."""
    if not (move.restarts and move.nodes.occupied):
        return move.nodes.overdue
    nodes = {pod.node for obj in move.daemon_sets for pod in move.restarted(obj)}
    if move.in_two_steps and keeping.is_waived(move.plan):
        nodes |= move.nodes.arriving
    return move.nodes.target & nodes


def _session_resets(plan: Plan) -> Iterator[Problem]:
    reset = network.reset_peers(plan)
    changed = {peer: fields - _NEGOTIATED for peer, fields in reset.items() if fields - _NEGOTIATED}
    if changed:
        yield catalogue.SESSION_CHANGED.problem(
            *changed, fields=some(set().union(*changed.values()))
        )
    if others := reset.keys() - changed.keys():
        yield catalogue.SESSION_RESET.problem(*others)


def _removed_passwords(plan: Plan) -> Iterator[Problem]:
    def has_password(peer: Obj) -> bool:
        return bool(spec(peer).get("password") or secret_name(peer))

    peers = filter_kinds(plan.changed_network, PEER)
    if bare := [name(p) for p in peers if has_password(plan.live(p)) and not has_password(p)]:
        yield catalogue.PASSWORD_REMOVED.problem(*bare)


def _unseen_interfaces(order: Order) -> Iterator[Problem]:
    """Kubernetes does not know a node's interfaces, and a speaker reports a lack only later."""
    plan, move = order.plan, order.move
    naming = [
        a for a in filter_kinds(plan.network_after, L2_ADVERTISEMENT) if spec(a).get("interfaces")
    ]
    if not naming:
        return
    for advertisement in naming:
        interfaces, live = spec(advertisement)["interfaces"], plan.live(advertisement)
        tried = spec(live).get("interfaces")
        nodes = move.announcing.after.nodes_for(advertisement)
        if tried and set(tried) <= set(interfaces):
            nodes -= move.announcing.before.nodes_for(live)
        if nodes:
            yield catalogue.UNSEEN_INTERFACE.problem(
                *nodes, advertisement=key(advertisement), interfaces=some(interfaces)
            )
