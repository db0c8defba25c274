"""The order of the writes to MetalLB's configuration: widen first, narrow last."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from ..kube.kinds import SECRET, Kind
from ..kube.objects import Obj, filter_kinds, header, key, labels, name, spec, with_metadata
from ..metallb.addresses import Range
from ..metallb.clashes import Clashes
from ..metallb.frr import target_of
from ..metallb.kinds import (
    ADVERTISEMENTS,
    BFD_PROFILE,
    BGP_ADVERTISEMENT,
    COMMUNITY,
    NETWORK_KINDS,
    PEER,
    POOL,
    secret_name,
)
from ..metallb.pools import Pool, Pools
from ..metallb.services import Service
from ..metallb.validation import Network
from ..problems import Problem
from .plan import Plan
from .steps import Verb, Write

_POOL_CHOICE = ("ipAddressPools", "ipAddressPoolSelectors")
_REACH = (*_POOL_CHOICE, "nodeSelectors", "serviceSelectors", "peers")
_PEER_REACH = ("nodeSelectors", "sourceAddress", "peerAddress", "dualStackAddressFamily")

_WITHOUT_RESET = {("spec", "nodeSelectors"), ("spec", "bfdProfile")}


def writes(plan: Plan) -> list[Write]:
    """Return every write to MetalLB's resources."""
    if not plan.changes_network:
        return []
    # A BGPAdvertisement has to fit the pools at every point, so some are written out of turn.
    postponed = _unfit(plan, plan.changed_network, plan.network_now)
    new = [obj for obj in _except(plan.changed_network, postponed) if not plan.live(obj)]
    edited = _except(plan.changed_network, [*new, *postponed])
    copies = _copies(plan, edited)
    # What MetalLB will not have beside its successor goes first. The guards judge the gap.
    clashing = {COMMUNITY.name} | _clashing_kinds(plan, [*new, *copies])
    copies = [obj for obj in copies if obj["kind"] not in clashing]
    obsolete = _except(plan.obsolete, copies)
    early = [obj for obj in obsolete if obj["kind"] in clashing]
    late = [obj for obj in obsolete if obj["kind"] not in clashing]
    replaced = [*filter(None, map(plan.live, [*edited, *postponed])), *late]
    outgrown = _unfit(plan, replaced, plan.network_after)
    in_turn = _except(edited, outgrown)
    known = {kind.name for kind in (SECRET, *NETWORK_KINDS)}
    return [
        *_writing("apply", plan.changed_network, BFD_PROFILE),
        *_writing("delete", early, COMMUNITY, PEER, BGP_ADVERTISEMENT),
        *_writing("delete", _in_the_way(plan), PEER),
        *_writing("apply", new, COMMUNITY, PEER),
        *_writing("apply", edited, COMMUNITY),
        # An advertisement may name a pool that is yet to come.
        *_writing("apply", [*new, *filter(plan.differs, copies)], *ADVERTISEMENTS),
        *_writing("apply", edited, PEER),
        *_writing("apply", _except(edited, in_turn), BGP_ADVERTISEMENT),
        *_writing("delete", _except(outgrown, edited), BGP_ADVERTISEMENT),
        *pool_writes(plan.changed_network, filter_kinds(obsolete, POOL), plan.network_now),
        *_writing("apply", postponed, BGP_ADVERTISEMENT),
        *_writing("apply", in_turn, *ADVERTISEMENTS),
        *(Write("apply", obj) for obj in plan.changed_network if obj["kind"] not in known),
        *_writing(
            "delete", [*copies, *_except(late, outgrown)], *ADVERTISEMENTS, PEER, BFD_PROFILE
        ),
    ]


def pool_writes(
    changed: Sequence[Obj], obsolete: Sequence[Obj], live: Sequence[Obj]
) -> list[Write]:
    """Order the writes so that no two pools ever overlap. The final ones must not."""
    before, wanted = Pools(live), Pools(changed)
    in_the_way = {
        pool.name: {old.name for span in pool.ranges for old in before.overlapping(span)}
        - {pool.name}
        for pool in wanted
    }
    try:  # a pool that makes room by itself goes first
        order = [n for n in TopologicalSorter(in_the_way).static_order() if n in wanted.named]
    except CycleError:
        order = list(wanted.named)
    unwritten = dict(before.named)
    leaving = {name(obj): obj for obj in obsolete}
    found = []
    for pool in (wanted.named[pool_name] for pool_name in order):
        for other in sorted(unwritten.keys() & in_the_way[pool.name]):
            old = unwritten.pop(other)
            rest = [] if leaving.pop(other, None) else _without(old, pool)
            if rest:
                unwritten[other] = _narrowed(old, rest)
                found.append(Write("apply", unwritten[other].obj))
            else:
                found.append(Write("delete", old.obj))
        unwritten.pop(pool.name, None)
        found.append(Write("apply", pool.obj))
    return found + [Write("delete", obj) for obj in leaving.values()]


def displaced(services: Iterable[Service], before: Pools, after: Pools) -> Iterator[Service]:
    """Yield the Services whose address changes pools, and so is in none for a moment."""
    for service in services:
        old, new = before.serving(service), after.serving(service)
        if old and new and old.name != new.name:
            yield service


def alters_reach(obj: Obj, live: Obj) -> bool:
    """Return whether an edit of a peer or an advertisement may change who announces what."""
    return _differs_in(_PEER_REACH if obj["kind"] == PEER.name else _REACH, obj, live)


def copy_of(advertisement: Obj) -> Obj:
    """Return the same advertisement under a temporary name."""
    digest = hashlib.sha256(json.dumps(spec(advertisement), sort_keys=True).encode()).hexdigest()
    temporary = f"{name(advertisement)[:230].rstrip('.-')}-next-{digest[:8]}"
    return {
        **advertisement,
        "metadata": {"name": temporary, "namespace": key(advertisement).namespace},
    }


def _copies(plan: Plan, edited: Sequence[Obj]) -> list[Obj]:
    """One edit is atomic, but two leave a gap between them. A copy of the new form covers it."""
    moving = [
        o for o in filter_kinds(edited, PEER, *ADVERTISEMENTS) if alters_reach(o, plan.live(o))
    ]
    pools_change = filter_kinds([*plan.changed_network, *plan.obsolete], POOL)
    return [
        copy_of(obj)
        for obj in filter_kinds(moving, *ADVERTISEMENTS)
        if len(moving) > 1 or (pools_change and _differs_in(_POOL_CHOICE, obj, plan.live(obj)))
    ]


def _clashing_kinds(plan: Plan, added: Sequence[Obj]) -> set[str]:
    """Return the kinds whose old and new resources are each valid, but not together."""
    added = [obj for obj in filter_kinds(added, PEER, BGP_ADVERTISEMENT) if not plan.live(obj)]
    if not added or not plan.network_now:
        return set()
    others = [obj for obj in plan.network_after if not filter_kinds([obj], PEER, BGP_ADVERTISEMENT)]

    def faults(resources: Sequence[Obj]) -> dict[Problem, Obj]:
        return Network([*others, *resources], plan.speaker, nodes=plan.node_labels).rejected()

    old = filter_kinds(plan.network_now, PEER, BGP_ADVERTISEMENT)
    apart = faults(old) | faults(added)
    return {obj["kind"] for problem, obj in faults([*old, *added]).items() if problem not in apart}


def _in_the_way(plan: Plan) -> list[Obj]:
    """Return the edited peers whose old form FRR will not have beside another's new one."""
    wanted, by_target = filter_kinds(plan.changed_network, PEER), defaultdict(list)
    for peer in wanted if plan.speaker.has_frr else ():
        by_target[target_of(peer)].append(peer)
    clashes = Clashes(plan.speaker.release, plan.node_labels)
    return [
        old
        for old in filter(None, map(plan.live, wanted))
        if any(
            clashes.frr_peer_clashes([old, new])
            for new in _except(by_target[target_of(old)], [old])
        )
    ]


def _unfit(plan: Plan, objects: Sequence[Obj], network: Sequence[Obj]) -> list[Obj]:
    """Return the BGPAdvertisements that MetalLB would reject beside a network's pools."""
    advertisements = filter_kinds(objects, BGP_ADVERTISEMENT)
    if not advertisements or not filter_kinds([*plan.changed_network, *plan.obsolete], POOL):
        return []
    # FRR comes before the configuration that needs it, and goes after.
    speaker = plan.running_speaker if plan.running_speaker.has_frr else plan.speaker
    rest = [*advertisements, *filter_kinds(plan.network_after, PEER, BFD_PROFILE)]

    def faults(pools: Sequence[Obj]) -> dict[Problem, Obj]:
        return Network([*pools, *rest], speaker, nodes=plan.node_labels).rejected()

    anyway, found = faults([]), faults(filter_kinds(network, POOL))
    unfit = {key(obj) for problem, obj in found.items() if problem not in anyway}
    return [obj for obj in advertisements if key(obj) in unfit]


def _differs_in(fields: Sequence[str], obj: Obj, live: Obj) -> bool:
    return any((spec(obj).get(f) or None) != (spec(live).get(f) or None) for f in fields)


def _except(objects: Sequence[Obj], others: Sequence[Obj]) -> list[Obj]:
    left_out = set(map(key, others))
    return [obj for obj in objects if key(obj) not in left_out]


def _writing(verb: Verb, objects: Sequence[Obj], *kinds: Kind) -> list[Write]:
    return [Write(verb, obj) for kind in kinds for obj in filter_kinds(objects, kind)]


def _narrowed(pool: Pool, ranges: Sequence[Range]) -> Pool:
    obj = header(POOL, pool.name, key(pool.obj).namespace)
    narrow = {**spec(pool.obj), "addresses": [span.text for span in ranges]}
    return Pool.from_object({**with_metadata(obj, "labels", labels(pool.obj)), "spec": narrow})


def _without(pool: Pool, other: Pool) -> list[Range]:
    rest = list(pool.ranges)
    for taken in other.ranges:
        rest = [piece for span in rest for piece in span.without(taken)]
    return rest


def reset_peers(plan: Plan) -> dict[str, set[str]]:
    """Return the peers whose sessions end, for a moment or for good, with the edited fields."""
    rotated = set(map(name, filter_kinds(plan.changed_network, SECRET)))
    reset: dict[str, set[str]] = {name(peer): set() for peer in filter_kinds(plan.obsolete, PEER)}
    for peer in filter(plan.live, filter_kinds(plan.desired.network, PEER)):
        paths = {change.path[:2] for change in plan.field_changes(peer)} - _WITHOUT_RESET
        fields = {str(path[-1]) for path in paths if path[0] == "spec"}
        if fields := fields | ({"password"} if secret_name(peer) in rotated else set()):
            reset[name(peer)] = fields
    return reset
