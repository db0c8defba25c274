"""Holding stages at some point of which an address has no announcer, or two on layer 2."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from ... import catalogue
from ...kube.addresses import Address, maybe_address
from ...kube.kinds import SECRET
from ...kube.objects import Obj, dig, filter_kinds, key, name, spec
from ...metallb.kinds import ADVERTISEMENTS, L2_ADVERTISEMENT, PEER, POOL, secret_name
from ...metallb.reach import Reach
from ...metallb.services import Service, by_address
from ...problems import Entry, Problem
from ...words import some
from .. import network
from ..plan import Plan
from ..speakers.move import Move
from ..stages import Order
from ..steps import Write

_BY_CAUSE: dict[Entry | None, Entry] = {
    catalogue.NO_LOCAL_ENDPOINT: catalogue.SILENCED_LOCAL,
    catalogue.SHARING_SELECTED: catalogue.SILENCED_SHARING,
    catalogue.NO_PEER: catalogue.SILENCED_NO_PEER,
    catalogue.NO_PEER_OF_FAMILY: catalogue.SILENCED_NO_PEER,
    catalogue.NODES_EXCLUDED: catalogue.SILENCED_EXCLUDED,
    catalogue.INTERFACE_EXCLUDED: catalogue.SILENCED_INTERFACE,
}


def holds(order: Order) -> Iterator[Problem]:
    """Judge the end as things are and once all is well again, and then the way there."""
    plan, move = order.plan, order.move
    if not move.may_change_announcers or not plan.addressed:
        return
    moves = [move] if move.is_relevant else []
    moves += [Move(plan.recovered)] if plan.recovered.speakers.started else []
    lost: dict[str, Entry | None] = {}
    for judged in reversed(moves):  # the present cause is the better one to tell
        lost |= judged.announcing.silenced(judged.announcing.before, judged.announcing.after)
    if lost and plan.entering_maintenance:
        yield catalogue.SILENCED_MAINTENANCE.problem(*lost, nodes=some(plan.entering_maintenance))
    else:
        yield from _by_cause(lost, _without_pods(plan, lost))
    parted = [
        p for judged in moves for p in _split(catalogue.SPLIT, judged, judged.announcing.after)
    ]
    yield from parted
    if move.is_relevant and not parted:
        yield from filter(None, [_on_unready_nodes(move, lost) or _on_the_way(order, lost)])
    for judged in moves:
        yield from _dead_sessions(judged)


def _without_pods(plan: Plan, among: Collection[str]) -> set[str]:
    services = [service for service in plan.addressed if str(service) in among]
    hosts = plan.recovered.snapshot.endpoints(services) if services else {}
    return {service for service, nodes in hosts.items() if not nodes}


def _by_cause(lost: Mapping[str, Entry | None], idle: Collection[str]) -> list[Problem]:
    victims = defaultdict(list)
    for service, cause in lost.items():
        victims[service in idle, _BY_CAUSE.get(cause, catalogue.SILENCED)].append(service)
    return [
        catalogue.SILENCED_IDLE.problem(*services, fix=entry.fix)
        if is_idle
        else entry.problem(*services)
        for (is_idle, entry), services in sorted(victims.items(), key=lambda pair: pair[0][0])
    ]


def _split(entry: Entry, move: Move, after: Reach) -> Iterator[Problem]:
    """Each Service elects for itself, so those that share an address must agree."""

    def discord(reach: Reach, address: Address, holders: Sequence[Service]) -> tuple[bool, int]:
        found = [(reach.announcers(s, address, move.announcing.hosts(s)), s) for s in holders]
        winners = {nodes.elected(service) for nodes, service in found if nodes.layer2}
        # Different candidates may elect one node today, and two once its speaker restarts.
        return len({nodes.layer2 for nodes, _ in found if nodes.layer2}) > 1, max(len(winners), 1)

    before = move.announcing.before
    for address, holders in by_address(move.plan.addressed).items():
        if holders[1:] and discord(after, address, holders) > discord(before, address, holders):
            yield entry.problem(*holders, address=address)


def _on_unready_nodes(move: Move, known: Collection[str]) -> Problem | None:
    """A node whose speaker does not come up as things are may not with a new template either."""
    plan, running = move.plan, move.plan.running_speaker
    unready = (
        move.nodes.target.intersection(pod.node for pod in plan.speakers.lasting_pods)
        - move.nodes.ready
    )
    if not (unready and running.is_updated and running.replaces_pods):
        return None
    if not move.restarts and move.needs_overlap:  # the stages wait for them
        return None
    before = move.announcing.reach(plan.network_now, move.nodes.ready, old=True)
    without = move.announcing.reach(plan.network_after, move.nodes.target - unready)
    lost = move.announcing.silenced(before, without).keys() - known
    return catalogue.SILENCED_UNREADY.problem(*lost, nodes=some(unready)) if lost else None


def _on_the_way(order: Order, known: Collection[str]) -> Problem | None:
    """`known` are the Services that are silent in the end anyway."""
    plan, move = order.plan, order.move
    is_disputed = move.keeps_disputed_nodes and not known
    if is_disputed and (move.needs_overlap or _relies_on_disputed_nodes(move)):
        return catalogue.NO_SAFE_ORDER.problem(*move.nodes.disputed)
    nodes = _nodes_while_configuring(move)
    early = move.goes_first and move.announcing.silenced(
        move.announcing.before, move.announcing.reach(plan.network_now, nodes)
    )
    if early and (lost := early.keys() - known):
        return catalogue.SILENCED_BY_SPEAKERS.problem(*lost)
    for reach, services in _narrowest_reaches(order, nodes):
        if lost := move.announcing.silenced(move.announcing.before, reach, services).keys() - known:
            return catalogue.SILENCED_BRIEFLY.problem(*lost)
    elections = _temporary_elections(order)
    return next(
        (p for then in elections for p in _split(catalogue.SPLIT_BRIEFLY, move, then)), None
    )


def _nodes_while_configuring(move: Move) -> frozenset[str]:
    """Return the nodes that have a speaker while the configuration is written."""
    if move.goes_first and not move.replaces_on_old_nodes:
        return move.nodes.target
    return move.nodes.started | move.nodes.target if move.needs_overlap else move.nodes.kept


def _relies_on_disputed_nodes(move: Move) -> bool:
    """Return whether speakers stop for which only the disputed nodes could stand in."""
    network = move.plan.network_now if move.goes_first else move.plan.network_after
    before = move.announcing.reach(
        move.plan.network_now, move.nodes.started - move.nodes.disputed, old=True
    )
    return bool(
        move.announcing.silenced(
            before, move.announcing.reach(network, move.nodes.target - move.nodes.disputed)
        )
    )


def _narrowest_reaches(
    order: Order, nodes: frozenset[str]
) -> Iterator[tuple[Reach, Sequence[Service]]]:
    """Yield each state to judge, with the Services that may fare worse than in the one before."""
    reach, addressed = None, order.plan.addressed
    by_pool: dict[str, list[Service]] = defaultdict(list)
    for writes, state in _narrowest_states(order):
        if reach and all(w.verb == "apply" and filter_kinds([w.obj], PEER) for w in writes):
            pools = {pool for write in writes for pool in reach.put_peer(write.obj)}
            yield reach, [service for pool in pools for service in by_pool[pool]]
            continue
        reach = order.move.announcing.reach(list(state), nodes)
        yield reach, addressed
        by_pool.clear()
        for service in addressed:
            for pool in filter(None, map(reach.pools.holding, service.addresses)):
                by_pool[pool.name].append(service)


def _narrowest_states(order: Order) -> Iterator[tuple[list[Write], Collection[Obj]]]:
    """Yield the configuration after each write that takes away before the rest is there.

    With it come the writes since the one before.
    """
    plan = order.plan
    writes = [w for w in order.network if filter_kinds([w.obj], POOL, PEER, *ADVERTISEMENTS)]
    deleted = {key(write.obj) for write in writes if write.verb == "delete"}

    def is_pool(write: Write) -> bool:
        return bool(filter_kinds([write.obj], POOL))

    def moves(write: Write) -> bool:
        return network.alters_reach(write.obj, plan.live(write.obj)) or key(write.obj) in deleted

    def adds(write: Write) -> bool:
        is_new = is_pool(write) or not plan.live(write.obj) or moves(write)
        # A temporary copy has brought an advertisement's new form already.
        return write.verb == "apply" and is_new and key(network.copy_of(write.obj)) not in deleted

    last = max((n for n, write in enumerate(writes) if adds(write)), default=0)
    since = []
    for (write, state), following in zip(_states(plan, writes), writes[1 : last + 1], strict=False):
        since.append(write)
        # Before the first pool and after the last, an advertisement may be in its other form.
        is_at_edge = is_pool(write) != is_pool(following)
        # The guard of addresses judges the pools themselves.
        if is_at_edge or (not is_pool(write) and plan.live(write.obj) and moves(write)):
            yield since, state
            since = []


def _temporary_elections(order: Order) -> Iterator[Reach]:
    """Only `serviceSelectors` can part the Services of one address for a part of a change."""
    plan, move = order.plan, order.move
    advertisements = filter_kinds([*plan.network_now, *plan.network_after], L2_ADVERTISEMENT)
    is_shared = any(holders[1:] for holders in by_address(plan.addressed).values())
    if is_shared and any(spec(obj).get("serviceSelectors") for obj in advertisements):
        for write, state in _states(plan, order.network):
            if filter_kinds([write.obj], L2_ADVERTISEMENT):
                yield move.announcing.reach(list(state), move.nodes.started | move.nodes.target)


def _states(plan: Plan, writes: Sequence[Write]) -> Iterator[tuple[Write, Collection[Obj]]]:
    """Yield each write, with a view of the configuration that holds until the next one."""
    state = {key(obj): obj for obj in plan.network_now}
    for write in writes:
        state.pop(key(write.obj), None)
        if write.verb == "apply":
            state[key(write.obj)] = write.obj
        yield write, state.values()


def _dead_sessions(move: Move) -> Iterator[Problem]:
    """MetalLB accepts these peers, and then never gets a session with them."""
    plan, before, after = move.plan, move.announcing.before, move.announcing.after
    peers = filter_kinds(plan.desired.network, PEER)
    if not (dead := {key(peer): fault for peer in peers if (fault := _new_fault(plan, peer))}):
        return
    without = move.announcing.reach(
        [obj for obj in plan.network_after if key(obj) not in dead], move.nodes.target
    )
    lost = (
        move.announcing.silenced(before, without).keys()
        - move.announcing.silenced(before, after).keys()
    )
    # Another router is no substitute: it may not reach the same clients.
    only = [obj for obj in plan.network_now if obj["kind"] != PEER.name or key(obj) in dead]
    carried = move.announcing.reach(only, move.nodes.started, old=True)
    for service in plan.addressed:
        if any(
            carried.announcers(service, a, move.announcing.hosts(service)).bgp
            for a in service.addresses
        ):
            lost.add(str(service))
    if lost:
        yield replace(next(iter(dead.values())), subjects=tuple(sorted(lost)))


def _new_fault(plan: Plan, peer: Obj) -> Problem | None:
    """Return what this change would break in a peer, without the Services that it hits."""
    for secret in filter_kinds(plan.changed_network, SECRET):
        if name(secret) == secret_name(peer) and not dig(secret, "data", "password"):
            return catalogue.EMPTY_PASSWORD.problem(option="bgp-passwords", name=name(secret))
    live = spec(plan.live(peer))
    if spec(peer).get("password") == "" and (live.get("password") or live.get("passwordSecret")):
        return catalogue.EMPTY_PASSWORD.problem(option="network-config", name=f"of {name(peer)}")
    source = maybe_address(spec(peer).get("sourceAddress") or "")
    known = {spec(other).get("sourceAddress") for other in filter_kinds(plan.network_now, PEER)}
    is_new = source and spec(peer)["sourceAddress"] not in known
    if is_new and not any(source in node.addresses for node in plan.snapshot.nodes):
        return catalogue.UNLISTED_SOURCE.problem(option="network-config", address=source)
    return None
