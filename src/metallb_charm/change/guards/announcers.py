"""Holding stages at some point of which an address has no announcer, or two on layer 2."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from ...errors import Hold
from ...kube.addresses import Address, maybe_address
from ...kube.objects import SECRET, Obj, dig, key, name, of_kind, spec
from ...kube.workloads import Workload
from ...metallb.kinds import L2_ADVERTISEMENT, PEER, POOL, secret_name
from ...metallb.reach import Reach
from ...metallb.services import Service, by_address
from ...words import some
from .. import network
from ..move import Move
from ..plan import Plan
from ..stages import Order
from ..steps import Write

_KEEP_ONE = "keep an advertisement and a speaker for it"
_FIXES = {
    "no-local-endpoint": "it is Local, so keep a speaker beside its pods",
    "no-peer": "keep a BGP peer of its family on its nodes",
    "nodes-excluded": "set ignore-exclude-lb=true, or add nodes",
    "interface-excluded": "name an interface that MetalLB does not exclude",
}


def holds(order: Order) -> Iterator[Hold]:
    """The end state first. A gap on the way matters only if the end is sound."""
    plan, move = order.plan, order.move
    if not move.is_relevant or not plan.addressed:
        return
    before = move.reach(plan.network_now, move.started, old=True)
    after = move.reach(plan.network_after, move.target)
    found = [*_silent(move.silenced(before, after)), *_split(move, before, after)]
    yield from found or _on_able_nodes(move) or _on_the_way(order, before)
    yield from _dead_sessions(move, before, after)


def _silent(services: Sequence[tuple[Service, str]], fix: str = "", when: str = "") -> list[Hold]:
    names = defaultdict(list)
    for service, cause in services:
        names[fix or _FIXES.get(cause, _KEEP_ONE)].append(str(service))
    return [
        Hold(f"Service {some(each)} would lose its last announcer{when}; {fix}", code="silenced")
        for fix, each in names.items()
    ]


def _split(move: Move, before: Reach, after: Reach, when: str = "") -> list[Hold]:
    """Each Service elects for itself, so those that share an address must agree."""

    def discord(reach: Reach, address: Address, holders: Sequence[Service]) -> tuple[bool, int]:
        found = [(reach.of(s, address, move.hosts(s)), s) for s in holders]
        winners = {each.elected(service) for each, service in found if each.layer2}
        # Different candidates may elect one node today, and two once its speaker restarts.
        return len({each.layer2 for each, _ in found if each.layer2}) > 1, max(len(winners), 1)

    for address, holders in by_address(move.plan.addressed).items():
        if len(holders) > 1 and discord(after, address, holders) > discord(
            before, address, holders
        ):
            cause = f"two nodes would answer for Service {some(list(map(str, holders)))}{when}"
            fix = "first give them one advertisement" if when else "give them the same nodes"
            return [Hold(f"{cause}, which share {address}; {fix}", code="split")]
    return []


def _on_able_nodes(move: Move) -> list[Hold]:
    """A node whose speaker does not come up as things are may not with a new template either."""
    plan = move.plan
    running = Workload(plan.running_speaker.obj)
    unready = {pod.node for pod in plan.speaker_pods} - move.serving
    if not (unready & move.target and running.is_updated and running.replaces_pods):
        return []
    if not move.restarts and move.needs_overlap:  # the stages wait for them
        return []
    before = move.reach(plan.network_now, move.serving, old=True)
    after = move.reach(plan.network_after, move.target - unready)
    fix = f"first repair the speaker on {some(unready & move.target)}"
    return _silent(move.silenced(before, after), fix)


def _on_the_way(order: Order, before: Reach) -> list[Hold]:
    plan, move = order.plan, order.move
    if move.keeps_disputed_nodes and move.needs_overlap:
        cause = f"speakers cannot move while they disagree on {some(move.disputed, 1)}"
        fix = "change ignore-exclude-lb or the release by itself"
        return [Hold(f"{cause}; {fix}", code="no-safe-order")]
    nodes = move.serving | move.target if move.needs_overlap else move.target
    if move.goes_first:
        meanwhile = move.reach(plan.network_now, nodes)
        if lost := move.silenced(before, meanwhile):
            return _silent(lost, "make the two changes one by one", " until the network follows")
    for state in _narrowest_states(order):
        if lost := move.silenced(before, move.reach(state, nodes)):
            return _silent(lost, "keep another way to it during the change", " for a moment")
    for meanwhile in _temporary_elections(order):
        if parted := _split(move, before, meanwhile, " for a moment"):
            return parted
    return []


def _narrowest_states(order: Order) -> Iterator[list[Obj]]:
    """The configuration after each write that takes something away before the rest is there."""
    plan = order.plan
    writes = [w for w in order.network if of_kind([w.obj], POOL, PEER, *network.ADVERTISEMENTS)]
    deleted = {key(write.obj) for write in writes if write.verb == "delete"}

    def is_pool(write: Write) -> bool:
        return bool(of_kind([write.obj], POOL))

    def moves(write: Write) -> bool:
        return network.alters_reach(write.obj, plan.live(write.obj)) or key(write.obj) in deleted

    def adds(write: Write) -> bool:
        is_new = is_pool(write) or not plan.live(write.obj) or moves(write)
        # A passing copy has brought an advertisement's new form already.
        return write.verb == "apply" and is_new and key(network.copy_of(write.obj)) not in deleted

    last = max((n for n, write in enumerate(writes) if adds(write)), default=0)
    for (write, state), following in zip(_states(plan, writes), writes[1 : last + 1], strict=False):
        # Before the first pool and after the last, an advertisement may be in its other form.
        is_at_edge = is_pool(write) != is_pool(following)
        # The guard of addresses judges the pools themselves.
        if is_at_edge or (not is_pool(write) and plan.live(write.obj) and moves(write)):
            yield list(state)


def _temporary_elections(order: Order) -> Iterator[Reach]:
    """Only `serviceSelectors` can part the Services of one address for a part of a change."""
    plan, move = order.plan, order.move
    advertisements = of_kind([*plan.network_now, *plan.network_after], L2_ADVERTISEMENT)
    is_shared = any(holders[1:] for holders in by_address(plan.addressed).values())
    if is_shared and any(spec(each).get("serviceSelectors") for each in advertisements):
        for write, state in _states(plan, order.network):
            if of_kind([write.obj], L2_ADVERTISEMENT):
                yield move.reach(list(state), move.started | move.target)


def _states(plan: Plan, writes: Sequence[Write]) -> Iterator[tuple[Write, Collection[Obj]]]:
    """Each write, with a view of the configuration that holds until the next one."""
    state = {key(obj): obj for obj in plan.network_now}
    for write in writes:
        state.pop(key(write.obj), None)
        if write.verb == "apply":
            state[key(write.obj)] = write.obj
        yield write, state.values()


def _dead_sessions(move: Move, before: Reach, after: Reach) -> Iterator[Hold]:
    """MetalLB accepts these peers, and then never gets a session with them."""
    plan = move.plan
    dead = {
        key(peer): why
        for peer in of_kind(plan.desired.network, PEER)
        if (why := _doubt(plan, peer))
    }
    if not dead:
        return
    without = move.reach([obj for obj in plan.network_after if key(obj) not in dead], move.target)
    anyway = {str(service) for service, _ in move.silenced(before, after)}
    lost = {str(service) for service, _ in move.silenced(before, without)} - anyway
    # Another router is no substitute: it may not reach the same clients.
    only = [obj for obj in plan.network_now if obj["kind"] != PEER.name or key(obj) in dead]
    carried = move.reach(only, move.started, old=True)
    for service in plan.addressed:
        if any(carried.of(service, each, move.hosts(service)).bgp for each in service.addresses):
            lost.add(str(service))
    if lost:
        option, fault, fix = next(iter(dead.values()))
        cause = f"{fault} would withdraw Service {some(lost)}"
        yield Hold(f"{option}: {cause}; {fix}", True, "dead-session", option)


def _doubt(plan: Plan, peer: Obj) -> tuple[str, str, str] | None:
    """The option, the fault and the fix, if this change gives the peer a fault."""
    for secret in of_kind(plan.changed_network, SECRET):
        if name(secret) == secret_name(peer) and not dig(secret, "data", "password"):
            return "bgp-passwords", f"the empty password {name(secret)}", "give it a value"
    live = spec(plan.live(peer))
    if spec(peer).get("password") == "" and (live.get("password") or live.get("passwordSecret")):
        return "network-config", f"the empty password of {name(peer)}", "give it a value"
    source = maybe_address(spec(peer).get("sourceAddress") or "")
    known = {spec(each).get("sourceAddress") for each in of_kind(plan.network_now, PEER)}
    is_new = source and spec(peer)["sourceAddress"] not in known
    if is_new and not any(source in node.addresses for node in plan.snapshot.nodes):
        return "network-config", f"sourceAddress {source}, which no node lists,", "correct it"
    return None
