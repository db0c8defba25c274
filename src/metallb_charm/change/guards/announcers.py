"""Blocking a change during or after which an address has no announcer, or two on layer 2."""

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
    """Block a change that leaves a Service unannounced, or two nodes answering for one layer 2 IP.

    The end state is checked twice: as the cluster is, and once every node and pod has recovered, so
    that no change slips through during a reboot. The states between the writes are checked too.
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
        hold = _unready_speaker_hold(move, lost) or _interim_hold(order, lost)
        if hold:
            yield hold
    for judged in moves:
        yield from _dead_session_holds(judged)


def _services_without_pods(plan: Plan, among: Collection[str]) -> set[str]:
    """Return the Services named in `among` that have no endpoint, even once all pods recover."""
    services = [service for service in plan.services_with_addresses if str(service) in among]
    hosts = plan.recovered.snapshot.endpoints(services) if services else {}
    return {service for service, nodes in hosts.items() if not nodes}


def _holds_by_cause(lost: Mapping[str, Entry | None], idle: Collection[str]) -> list[Problem]:
    """Return the reasons to block the change (holds), one for each way Services go unannounced.

    `lost` maps each such Service to its cause. The `idle` ones, which have no pods, are reported
    separately and last.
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
    """Block the change, with the message `entry`, for each shared IP that two nodes could answer.

    Each Service has its own layer 2 election, so Services that share an IP need the same candidate
    nodes. An existing conflict blocks only if `after` the change more nodes would be elected.
    """

    def election(reach: Reach, address: Address, services: Sequence[Service]) -> tuple[bool, int]:
        """Return whether the Services' candidate nodes differ, and how many win (at least 1)."""
        announcers = [(reach.announcers(s, address, move.announcing.hosts(s)), s) for s in services]
        winners = {nodes.elected(service) for nodes, service in announcers if nodes.layer2}
        # Different candidates may elect one node today, and two once its speaker restarts.
        candidate_sets = {nodes.layer2 for nodes, _ in announcers if nodes.layer2}
        return len(candidate_sets) > 1, max(len(winners), 1)

    before = move.announcing.before
    for address, sharing_services in by_address(move.plan.services_with_addresses).items():
        if len(sharing_services) < 2:
            continue
        conflicts_after, elected_after = election(after, address, sharing_services)
        conflicts_before, elected_before = election(before, address, sharing_services)
        starts_conflict = conflicts_after and not conflicts_before
        elects_more_nodes = conflicts_after == conflicts_before and elected_after > elected_before
        if starts_conflict or elects_more_nodes:
            yield entry.problem(*sharing_services, address=address)


def _unready_speaker_hold(move: Move, already_lost: Collection[str]) -> Problem | None:
    """Return a reason to block a change that leaves a Service only to unready speakers, or None.

    A speaker that fails with the live pod template may fail with the new one too. The Services in
    `already_lost` are left out, since the caller reports them.
    """
    plan, running, nodes = move.plan, move.plan.running_speaker, move.nodes
    with_pod = nodes.target.intersection(pod.node for pod in plan.speakers.lasting_pods)
    unready = with_pod - nodes.ready
    if not (unready and running.is_updated and running.replaces_pods):
        return None
    if not move.has_new_template and move.needs_overlap:  # the rollout waits until they are ready
        return None
    announcing = move.announcing
    before = announcing.reach(plan.network_now, nodes.ready, old=True)
    without_unready = announcing.reach(plan.network_after, nodes.target - unready)
    lost = announcing.silenced(before, without_unready).keys() - already_lost
    return catalogue.SILENCED_UNREADY.problem(*lost, nodes=some(unready)) if lost else None


def _interim_hold(order: Order, already_lost: Collection[str]) -> Problem | None:
    """Return the first reason to block a change that does harm only while it is applied, or None.

    The harm is an unannounced Service, a shared IP that two nodes answer for, or old and new
    speakers that elect different nodes. The caller reports the Services in `already_lost`.
    """
    plan, move = order.plan, order.move
    # On a disputed node, only old or only new speakers would let it win a layer 2 election.
    is_disputed = move.keeps_disputed_nodes and not already_lost
    if is_disputed and (move.needs_overlap or _relies_on_disputed_nodes(move)):
        return catalogue.NO_SAFE_ORDER.problem(*move.nodes.disputed)
    nodes, announcing = _nodes_while_configuring(move), move.announcing
    if move.replaces_before_resources:  # new speakers then run with the old resources for a while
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
    """Return the nodes that have a speaker while pools, peers and advertisements are written."""
    has_moved_already = move.replaces_before_resources and not move.replaces_on_old_nodes
    if has_moved_already:
        return move.nodes.target
    if move.needs_overlap:  # speakers run on the old and the new nodes
        return move.nodes.started | move.nodes.target
    return move.nodes.kept  # those sure to have a speaker until the DaemonSet is written


def _relies_on_disputed_nodes(move: Move) -> bool:
    """Return whether the change would leave a Service unannounced without the disputed nodes.

    Those are the nodes that only old or only new speakers would elect for layer 2. They have no
    speaker during the rollout.
    """
    network = move.plan.network_now if move.replaces_before_resources else move.plan.network_after
    nodes, announcing = move.nodes, move.announcing
    before = announcing.reach(move.plan.network_now, nodes.started - nodes.disputed, old=True)
    after = announcing.reach(network, nodes.target - nodes.disputed)
    return bool(announcing.silenced(before, after))


def _interim_reaches(
    order: Order, nodes: frozenset[str]
) -> Iterator[tuple[Reach, Sequence[Service]]]:
    """Yield which of `nodes` announce what (a Reach), midway through writing MetalLB's resources.

    Only states that may leave a Service unannounced are yielded, each with the Services to check.
    The next step may update the same Reach in place.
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
    """Yield (writes since the last yield, MetalLB's resources) where a Service may go unannounced.

    That is after a peer or advertisement is deleted or has its effect edited, and just before and
    after the pool writes, provided that a later write may still add announcements.
    """
    plan = order.plan
    writes = [w for w in order.network if filter_kinds([w.obj], POOL, PEER, *ADVERTISEMENTS)]
    deleted = {key(write.obj) for write in writes if write.verb == "delete"}

    def is_pool(write: Write) -> bool:
        return bool(filter_kinds([write.obj], POOL))

    def changes_announcers(write: Write) -> bool:
        """Return whether the object gets deleted, or its edit may change who announces what."""
        return (
            network.changes_announcers(write.obj, plan.live(write.obj)) or key(write.obj) in deleted
        )

    def adds_reach(write: Write) -> bool:
        """Return whether the write may make a node announce an IP that it did not before."""
        may_add = is_pool(write) or not plan.live(write.obj) or changes_announcers(write)
        # If a temporary copy went first, the copy has added the new spec already.
        return write.verb == "apply" and may_add and key(network.copy_of(write.obj)) not in deleted

    last = max((n for n, write in enumerate(writes) if adds_reach(write)), default=0)
    writes_since = []
    for (write, state), following in zip(_replay(plan, writes), writes[1 : last + 1], strict=False):
        writes_since.append(write)
        # Just before and after the pools' writes, an advertisement may not match its pools.
        borders_pool_writes = is_pool(write) != is_pool(following)
        # The states between two pool writes are left to guards.addresses.
        if borders_pool_writes or (
            not is_pool(write) and plan.live(write.obj) and changes_announcers(write)
        ):
            yield writes_since, state
            writes_since = []


def _interim_layer2_reaches(order: Order) -> Iterator[Reach]:
    """Yield which nodes announce what (a Reach) after each L2Advertisement write.

    The caller looks for a shared IP that two nodes answer for. That takes both a shared IP and
    `serviceSelectors`, so without them nothing is yielded.
    """
    plan, move = order.plan, order.move
    advertisements = filter_kinds([*plan.network_now, *plan.network_after], L2_ADVERTISEMENT)
    is_shared = any(len(group) > 1 for group in by_address(plan.services_with_addresses).values())
    if is_shared and any(spec(obj).get("serviceSelectors") for obj in advertisements):
        for write, state in _replay(plan, order.network):
            if filter_kinds([write.obj], L2_ADVERTISEMENT):
                yield move.announcing.reach(list(state), move.nodes.started | move.nodes.target)


def _replay(plan: Plan, writes: Sequence[Write]) -> Iterator[tuple[Write, Collection[Obj]]]:
    """Simulate writes, yielding each with MetalLB's resources after it (valid until the next)."""
    state = {key(obj): obj for obj in plan.network_now}
    for write in writes:
        state.pop(key(write.obj), None)
        if write.verb == "apply":
            state[key(write.obj)] = write.obj
        yield write, state.values()


def _dead_session_holds(move: Move) -> Iterator[Problem]:
    """Block a BGPPeer that MetalLB accepts but could not connect to, if Services depend on it.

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
    """Return why the change would break this BGPPeer's session, or None. The caller adds Services.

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
    is_new = source is not None and spec(peer)["sourceAddress"] not in in_use
    if is_new and not any(source in node.addresses for node in plan.snapshot.nodes):
        return catalogue.UNLISTED_SOURCE.problem(option="network-config", address=source)
    return None
