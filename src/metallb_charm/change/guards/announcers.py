"""Holding a change during or after which an address has no announcer, or two on layer 2."""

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

_HOLD_BY_CAUSE: dict[Entry | None, Entry] = {
    catalogue.NO_LOCAL_ENDPOINT: catalogue.SILENCED_LOCAL,
    catalogue.SHARING_SELECTED: catalogue.SILENCED_SHARING,
    catalogue.NO_PEER: catalogue.SILENCED_NO_PEER,
    catalogue.NO_PEER_OF_FAMILY: catalogue.SILENCED_NO_PEER,
    catalogue.NODES_EXCLUDED: catalogue.SILENCED_EXCLUDED,
    catalogue.INTERFACE_EXCLUDED: catalogue.SILENCED_INTERFACE,
}


def holds(order: Order) -> Iterator[Problem]:
    """Hold a change of speakers or configuration that silences a Service, or splits an address.

    The end state is judged twice: as the cluster is, and once every node and pod has recovered, so
    that no change slips through during a reboot. The states between the writes are judged too.
    """
    plan, move = order.plan, order.move
    if not move.may_change_announcers or not plan.services_with_addresses:
        return
    moves = [move] if move.affects_running_speakers else []
    moves += [Move(plan.recovered)] if plan.recovered.speakers.started else []
    lost: dict[str, Entry | None] = {}
    for judged in reversed(moves):  # the present state comes last, so its cause is reported
        announcing = judged.announcing
        lost |= announcing.silenced(announcing.before, announcing.after)
    if lost and plan.entering_maintenance:
        yield catalogue.SILENCED_MAINTENANCE.problem(*lost, nodes=some(plan.entering_maintenance))
    else:
        yield from _holds_by_cause(lost, _services_without_pods(plan, lost))
    splits: list[Problem] = []
    for judged in moves:
        splits += _split_address_holds(catalogue.SPLIT, judged, judged.announcing.after)
    yield from splits
    if move.affects_running_speakers and not splits:
        yield from filter(None, [_unready_speaker_hold(move, lost) or _interim_hold(order, lost)])
    for judged in moves:
        yield from _dead_session_holds(judged)


def _services_without_pods(plan: Plan, among: Collection[str]) -> set[str]:
    """Return the Services named in `among` that have no endpoint, even once all pods recover."""
    services = [service for service in plan.services_with_addresses if str(service) in among]
    hosts = plan.recovered.snapshot.endpoints(services) if services else {}
    return {service for service, nodes in hosts.items() if not nodes}


def _holds_by_cause(lost: Mapping[str, Entry | None], idle: Collection[str]) -> list[Problem]:
    """Return one hold for each cause in `lost`, which maps silenced Services to their causes.

    The `idle` Services have no pods. They get holds of their own, after the others.
    """
    victims = defaultdict(list)
    for service, cause in lost.items():
        victims[service in idle, _HOLD_BY_CAUSE.get(cause, catalogue.SILENCED)].append(service)
    return [
        catalogue.SILENCED_IDLE.problem(*services, fix=entry.fix)
        if is_idle
        else entry.problem(*services)
        for (is_idle, entry), services in sorted(victims.items(), key=lambda pair: pair[0][0])
    ]


def _split_address_holds(entry: Entry, move: Move, after: Reach) -> Iterator[Problem]:
    """Yield the hold `entry` for each shared address that two nodes could answer for in `after`.

    Each Service has its own layer 2 election, so Services that share an address need the same
    candidate nodes. A disagreement that exists already is held only if it gets worse.
    """

    def conflict(reach: Reach, address: Address, holders: Sequence[Service]) -> tuple[bool, int]:
        """Return whether the Services' candidate nodes differ, and how many nodes they elect."""
        announcers = [(reach.announcers(s, address, move.announcing.hosts(s)), s) for s in holders]
        winners = {nodes.elected(service) for nodes, service in announcers if nodes.layer2}
        # Different candidates may elect one node today, and two once its speaker restarts.
        candidate_sets = {nodes.layer2 for nodes, _ in announcers if nodes.layer2}
        return len(candidate_sets) > 1, max(len(winners), 1)

    before = move.announcing.before
    for address, holders in by_address(move.plan.services_with_addresses).items():
        if holders[1:] and conflict(after, address, holders) > conflict(before, address, holders):
            yield entry.problem(*holders, address=address)


def _unready_speaker_hold(move: Move, already_lost: Collection[str]) -> Problem | None:
    """Hold a change that leaves a Service only to nodes whose speaker pod is not ready.

    A speaker that fails with the live template may fail with the new one too. The Services in
    `already_lost` have another hold, and are left out.
    """
    plan, running, nodes = move.plan, move.plan.running_speaker, move.nodes
    with_pod = nodes.target.intersection(pod.node for pod in plan.speakers.lasting_pods)
    unready = with_pod - nodes.ready
    if not (unready and running.is_updated and running.replaces_pods):
        return None
    if not move.has_new_template and move.needs_overlap:  # the stages wait for them
        return None
    announcing = move.announcing
    before = announcing.reach(plan.network_now, nodes.ready, old=True)
    without_unready = announcing.reach(plan.network_after, nodes.target - unready)
    lost = announcing.silenced(before, without_unready).keys() - already_lost
    return catalogue.SILENCED_UNREADY.problem(*lost, nodes=some(unready)) if lost else None


def _interim_hold(order: Order, already_lost: Collection[str]) -> Problem | None:
    """Return the first hold for a Service that is silenced or split only between two writes.

    The Services in `already_lost` are silent at the end too, and have another hold.
    """
    plan, move = order.plan, order.move
    is_disputed = move.keeps_disputed_nodes and not already_lost
    if is_disputed and (move.needs_overlap or _relies_on_disputed_nodes(move)):
        return catalogue.NO_SAFE_ORDER.problem(*move.nodes.disputed)
    nodes, announcing = _nodes_while_configuring(move), move.announcing
    if (
        move.replaces_before_config
    ):  # the new speakers then run with the old configuration for a while
        silenced = announcing.silenced(announcing.before, announcing.reach(plan.network_now, nodes))
        if lost := silenced.keys() - already_lost:
            return catalogue.SILENCED_BY_SPEAKERS.problem(*lost)
    for reach, services in _interim_reaches(order, nodes):
        if lost := announcing.silenced(announcing.before, reach, services).keys() - already_lost:
            return catalogue.SILENCED_BRIEFLY.problem(*lost)
    for reach in _interim_layer2_reaches(order):
        for hold in _split_address_holds(catalogue.SPLIT_BRIEFLY, move, reach):
            return hold
    return None


def _nodes_while_configuring(move: Move) -> frozenset[str]:
    """Return the nodes that have a speaker while the configuration is written."""
    if move.replaces_before_config and not move.replaces_on_old_nodes:
        return move.nodes.target
    return move.nodes.started | move.nodes.target if move.needs_overlap else move.nodes.kept


def _relies_on_disputed_nodes(move: Move) -> bool:
    """Return whether the change would silence a Service if the disputed nodes had no speaker.

    Those nodes, which only old or only new speakers would elect, have none during the rollout.
    """
    network = move.plan.network_now if move.replaces_before_config else move.plan.network_after
    nodes, announcing = move.nodes, move.announcing
    before = announcing.reach(move.plan.network_now, nodes.started - nodes.disputed, old=True)
    after = announcing.reach(network, nodes.target - nodes.disputed)
    return bool(announcing.silenced(before, after))


def _interim_reaches(
    order: Order, nodes: frozenset[str]
) -> Iterator[tuple[Reach, Sequence[Service]]]:
    """Yield what speakers on `nodes` announce in each risky state between configuration writes.

    With each Reach come the Services that may have lost an announcer since the previous one.
    """
    reach, addressed = None, order.plan.services_with_addresses
    by_pool: dict[str, list[Service]] = defaultdict(list)
    for writes, state in _risky_states(order):
        # After edits of peers alone, update the Reach in place and recheck only the affected pools.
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


def _risky_states(order: Order) -> Iterator[tuple[list[Write], Collection[Obj]]]:
    """Yield each intermediate configuration that may announce less than the final one.

    Such a state follows a write that edits or deletes a peer or an advertisement, or lies next to
    the pools' writes, while a later write still adds something. Each is yielded as a pair: the
    writes since the previous such state, and the resources.
    """
    plan = order.plan
    writes = [w for w in order.network if filter_kinds([w.obj], POOL, PEER, *ADVERTISEMENTS)]
    deleted = {key(write.obj) for write in writes if write.verb == "delete"}

    def is_pool(write: Write) -> bool:
        return bool(filter_kinds([write.obj], POOL))

    def alters_reach(write: Write) -> bool:
        return network.alters_reach(write.obj, plan.live(write.obj)) or key(write.obj) in deleted

    def adds_reach(write: Write) -> bool:
        is_new = is_pool(write) or not plan.live(write.obj) or alters_reach(write)
        # If a temporary copy went first, the copy has added the new spec already.
        return write.verb == "apply" and is_new and key(network.copy_of(write.obj)) not in deleted

    last = max((n for n, write in enumerate(writes) if adds_reach(write)), default=0)
    writes_since = []
    for (write, state), following in zip(_replay(plan, writes), writes[1 : last + 1], strict=False):
        writes_since.append(write)
        # Just before and after the pools' writes, an advertisement may not match its pools.
        is_by_pools = is_pool(write) != is_pool(following)
        # The states between two pool writes are left to guards.addresses.
        if is_by_pools or (not is_pool(write) and plan.live(write.obj) and alters_reach(write)):
            yield writes_since, state
            writes_since = []


def _interim_layer2_reaches(order: Order) -> Iterator[Reach]:
    """Yield what is announced after each L2Advertisement write, if that could split an address.

    Only `serviceSelectors` can give Services that share an address different nodes between writes.
    """
    plan, move = order.plan, order.move
    advertisements = filter_kinds([*plan.network_now, *plan.network_after], L2_ADVERTISEMENT)
    is_shared = any(holders[1:] for holders in by_address(plan.services_with_addresses).values())
    if is_shared and any(spec(obj).get("serviceSelectors") for obj in advertisements):
        for write, state in _replay(plan, order.network):
            if filter_kinds([write.obj], L2_ADVERTISEMENT):
                yield move.announcing.reach(list(state), move.nodes.started | move.nodes.target)


def _replay(plan: Plan, writes: Sequence[Write]) -> Iterator[tuple[Write, Collection[Obj]]]:
    """Yield each write with MetalLB's resources after it, in a view that the next write changes."""
    state = {key(obj): obj for obj in plan.network_now}
    for write in writes:
        state.pop(key(write.obj), None)
        if write.verb == "apply":
            state[key(write.obj)] = write.obj
        yield write, state.values()


def _dead_session_holds(move: Move) -> Iterator[Problem]:
    """Hold a BGPPeer that MetalLB accepts but gets no session with, if Services depend on it.

    Their routes would be withdrawn. The causes are an empty password and an unknown sourceAddress.
    """
    plan, announcing = move.plan, move.announcing
    before, after = announcing.before, announcing.after
    peers = filter_kinds(plan.desired.network, PEER)
    if not (dead := {key(peer): fault for peer in peers if (fault := _peer_fault(plan, peer))}):
        return
    working = [obj for obj in plan.network_after if key(obj) not in dead]
    without_dead = announcing.reach(working, move.nodes.target)
    lost = (
        announcing.silenced(before, without_dead).keys() - announcing.silenced(before, after).keys()
    )
    # Add every Service that those peers carry now: another router may not reach the same clients.
    dead_only = [obj for obj in plan.network_now if obj["kind"] != PEER.name or key(obj) in dead]
    through_dead = announcing.reach(dead_only, move.nodes.started, old=True)
    for service in plan.services_with_addresses:
        hosts = announcing.hosts(service)
        if any(through_dead.announcers(service, a, hosts).bgp for a in service.addresses):
            lost.add(str(service))
    if lost:
        yield replace(next(iter(dead.values())), subjects=tuple(sorted(lost)))


def _peer_fault(plan: Plan, peer: Obj) -> Problem | None:
    """Return the hold, without subjects, for a change that would break this peer's BGP session.

    Either its password becomes empty, or it gets a new sourceAddress that no node lists.
    """
    for secret in filter_kinds(plan.changed_network, SECRET):
        if name(secret) == secret_name(peer) and not dig(secret, "data", "password"):
            return catalogue.EMPTY_PASSWORD.problem(option="bgp-passwords", name=name(secret))
    live = spec(plan.live(peer))
    if spec(peer).get("password") == "" and (live.get("password") or live.get("passwordSecret")):
        return catalogue.EMPTY_PASSWORD.problem(option="network-config", name=f"of {name(peer)}")
    source = maybe_address(spec(peer).get("sourceAddress") or "")
    in_use = {spec(other).get("sourceAddress") for other in filter_kinds(plan.network_now, PEER)}
    is_new = source and spec(peer)["sourceAddress"] not in in_use
    if is_new and not any(source in node.addresses for node in plan.snapshot.nodes):
        return catalogue.UNLISTED_SOURCE.problem(option="network-config", address=source)
    return None
