"""Interruptions that no order of writes can prevent or predict. `preview` warns of each."""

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

# BGPPeer fields that can be edited on MetalLB's side alone.
_NEEDS_NO_ROUTER_CHANGE = {"holdTime", "keepaliveTime", "connectTime", "enableGracefulRestart"}
_MOST_AT_ONCE = 250  # pods, that Kubernetes replaces in one pass over a DaemonSet


def warnings(order: Order) -> Iterator[Problem]:
    """Yield a warning for each interruption that the change may cause, but is not blocked for.

    The causes are old and new speakers that cannot share a memberlist, the restart of an only
    announcer, a controller paused for pool writes, BGP session resets, a removed password, and
    interfaces that a node may lack.
    """
    plan, move = order.plan, order.move
    is_replacing = move.affects_running_speakers and move.has_new_template
    if is_replacing and move.nodes.splits_election:
        releases: dict[str, Any] = {
            "old": move.plan.speakers.oldest.release,
            "new": plan.speaker.release,
        }
        if move.is_all_at_once:
            yield catalogue.ALL_RESTART.problem(**releases)
        if not move.is_all_at_once or len(move.nodes.placed) > _MOST_AT_ONCE:
            yield catalogue.OLD_AND_NEW_SPEAKERS.problem(**releases)
    if not move.is_all_at_once:
        yield from _lone_announcer_warnings(move)
    if order.pauses_controller:
        yield catalogue.POOL_SWAP.problem()
    if plan.changes_network and plan.running_speaker:
        yield from _session_resets(plan)
        yield from _removed_passwords(plan)
    if move.affects_running_speakers:
        yield from _unseen_interfaces(order)


def _lone_announcer_warnings(move: Move) -> Iterator[Problem]:
    """Yield warnings if the only speaker restarts, or the only one that announces some Service.

    Restarts that an earlier, unfinished rollout has yet to make (overdue) count too.
    """
    plan, overdue = move.plan, move.nodes.overdue
    restarting = restarting_nodes(move)
    interrupted: set[str] = set()
    seconds_to_route = move.backend.seconds_to_route
    loses_routes = move.backend.is_slow_to_route or move.restarts_frr_k8s
    seconds = 2 + (seconds_to_route if loses_routes else 0)
    if len(move.nodes.target) == 1 and move.nodes.target <= restarting:
        if move.nodes.target <= move.nodes.occupied or move.needs_overlap:
            yield catalogue.LONE_SPEAKER.problem(*move.nodes.target, seconds=seconds)
        overdue -= move.nodes.target
    elif restarting:
        # MetalLB's resources at the time of the restart.
        objects = plan.network_now if move.replaces_before_resources else plan.network_after
        # FRR-K8s pods restart ahead of the speakers, before any new node serves.
        is_early = len(move.daemon_sets) > 1 and not move.needs_overlap
        serving_first = move.nodes.staying if is_early else move.nodes.target
        for nodes in {move.nodes.target, serving_first}:
            # Nodes that only old or only new speakers elect (disputed) return last: no stand-ins.
            reach = move.announcing.reach(objects, (nodes - move.nodes.disputed) or nodes)
            interrupted |= move.announcing.announced_only_by(restarting, reach)
    # An earlier rollout waits for no stage, so it may meet the old or the new resources.
    if overdue and plan.running_speaker.replaces_pods:
        for objects in (plan.network_now, plan.network_after):
            reach = move.announcing.reach(objects, move.nodes.kept, old=True)
            interrupted |= move.announcing.announced_only_by(overdue, reach)
    if interrupted:
        yield catalogue.LONE_ANNOUNCER.problem(*interrupted, seconds=seconds)


def restarting_nodes(move: Move) -> frozenset[str]:
    """Return the nodes whose speaker or FRR pod restarts, in this rollout or an unfinished one."""
    if not (move.has_new_template and move.nodes.occupied):
        return move.nodes.overdue
    nodes = {pod.node for obj in move.daemon_sets for pod in move.pods_to_replace(obj)}
    if move.in_two_steps and keeping.is_waived(move.plan):
        nodes |= move.nodes.arriving
    return move.nodes.target & nodes


def _session_resets(plan: Plan) -> Iterator[Problem]:
    """Warn of BGP sessions that will reset.

    Peers whose edit also needs a change on the router get a separate warning.
    """
    reset = network.reset_peers(plan)
    router_fields = {peer: fields - _NEEDS_NO_ROUTER_CHANGE for peer, fields in reset.items()}
    needing_router = [peer for peer, fields in router_fields.items() if fields]
    if needing_router:
        all_fields = set().union(*router_fields.values())
        yield catalogue.SESSION_CHANGED.problem(*needing_router, fields=some(all_fields))
    if only_reset := reset.keys() - needing_router:
        yield catalogue.SESSION_RESET.problem(*only_reset)


def _removed_passwords(plan: Plan) -> Iterator[Problem]:
    """Yield a warning that names the BGPPeers which lose their password."""

    def has_password(peer: Obj) -> bool:
        return bool(spec(peer).get("password") or secret_name(peer))

    peers = filter_kinds(plan.changed_network, PEER)
    if unprotected := [
        name(p) for p in peers if has_password(plan.live(p)) and not has_password(p)
    ]:
        yield catalogue.PASSWORD_REMOVED.problem(*unprotected)


def _unseen_interfaces(order: Order) -> Iterator[Problem]:
    """Warn of each L2Advertisement with `interfaces` that some of its nodes have not used yet.

    Kubernetes does not know a node's interfaces, and a speaker reports a missing one only later.
    """
    plan, move = order.plan, order.move
    with_interfaces = [
        a for a in filter_kinds(plan.network_after, L2_ADVERTISEMENT) if spec(a).get("interfaces")
    ]
    for advertisement in with_interfaces:
        interfaces, live = spec(advertisement)["interfaces"], plan.live(advertisement)
        live_interfaces = spec(live).get("interfaces")
        nodes = move.announcing.after.nodes_for(advertisement)
        if live_interfaces and set(live_interfaces) <= set(interfaces):
            nodes -= move.announcing.before.nodes_for(live)
        if nodes:
            yield catalogue.UNSEEN_INTERFACE.problem(
                *nodes, advertisement=key(advertisement), interfaces=some(interfaces)
            )
