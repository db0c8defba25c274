"""Orders the writes to MetalLB's resources: add announcements first, and remove them last.

"Network" in this package means those resources: pools, peers, advertisements and the like.
"""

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

# The spec fields that decide which addresses are announced, from which nodes and to whom.
_POOL_CHOICE = ("ipAddressPools", "ipAddressPoolSelectors")
_REACH = (*_POOL_CHOICE, "nodeSelectors", "serviceSelectors", "peers")
_PEER_REACH = ("nodeSelectors", "sourceAddress", "peerAddress", "dualStackAddressFamily")

# The fields of a BGPPeer that can be edited without resetting its sessions.
_WITHOUT_RESET = {("spec", "nodeSelectors"), ("spec", "bfdProfile")}


def writes(plan: Plan) -> list[Write]:
    """Return every write to MetalLB's resources, ordered so that MetalLB accepts each step.

    In general, new peers and advertisements come first, then pools, then edits of advertisements,
    and deletions last.
    """
    if not plan.changes_network:
        return []
    # A BGPAdvertisement that is invalid with the old pools is written after the pools.
    postponed = _unfit_advertisements(plan, plan.changed_network, plan.network_now)
    new = [obj for obj in _except(plan.changed_network, postponed) if not plan.live(obj)]
    edited = _except(plan.changed_network, [*new, *postponed])
    copies = _temporary_copies(plan, edited)
    # An old resource that cannot coexist with its successor is deleted first, leaving a gap.
    clashing = {COMMUNITY.name} | _clashing_kinds(plan, [*new, *copies])
    copies = [obj for obj in copies if obj["kind"] not in clashing]
    obsolete = _except(plan.obsolete, copies)
    deleted_first = [obj for obj in obsolete if obj["kind"] in clashing]
    deleted_last = [obj for obj in obsolete if obj["kind"] not in clashing]
    replaced = [*filter(None, map(plan.live, [*edited, *postponed])), *deleted_last]
    # A live BGPAdvertisement that is invalid with the new pools is edited or deleted before them.
    unfit_for_new_pools = _unfit_advertisements(plan, replaced, plan.network_after)
    edited_after_pools = _except(edited, unfit_for_new_pools)
    known_kinds = {kind.name for kind in (SECRET, *NETWORK_KINDS)}
    return [
        *_writes_by_kind("apply", plan.changed_network, BFD_PROFILE),
        *_writes_by_kind("delete", deleted_first, COMMUNITY, PEER, BGP_ADVERTISEMENT),
        *_writes_by_kind("delete", _clashing_live_peers(plan), PEER),
        *_writes_by_kind("apply", new, COMMUNITY, PEER),
        *_writes_by_kind("apply", edited, COMMUNITY),
        # An advertisement may name a pool that is yet to come.
        *_writes_by_kind("apply", [*new, *filter(plan.differs, copies)], *ADVERTISEMENTS),
        *_writes_by_kind("apply", edited, PEER),
        *_writes_by_kind("apply", _except(edited, edited_after_pools), BGP_ADVERTISEMENT),
        *_writes_by_kind("delete", _except(unfit_for_new_pools, edited), BGP_ADVERTISEMENT),
        *pool_writes(plan.changed_network, filter_kinds(obsolete, POOL), plan.network_now),
        *_writes_by_kind("apply", postponed, BGP_ADVERTISEMENT),
        *_writes_by_kind("apply", edited_after_pools, *ADVERTISEMENTS),
        *(Write("apply", obj) for obj in plan.changed_network if obj["kind"] not in known_kinds),
        *_writes_by_kind(
            "delete",
            [*copies, *_except(deleted_last, unfit_for_new_pools)],
            *ADVERTISEMENTS,
            PEER,
            BFD_PROFILE,
        ),
    ]


def pool_writes(
    changed: Sequence[Obj], obsolete: Sequence[Obj], live: Sequence[Obj]
) -> list[Write]:
    """Return the writes of IPAddressPools, ordered so that no two pools ever overlap.

    An old pool that overlaps the next one to be written is first narrowed, or deleted if it is
    obsolete or nothing of it remains. The wanted pools must not overlap each other.
    """
    before, wanted = Pools(live), Pools(changed)
    in_the_way = {
        pool.name: {old.name for span in pool.ranges for old in before.overlapping(span)}
        - {pool.name}
        for pool in wanted
    }
    try:  # a pool whose own edit frees a range goes before the pool that takes the range
        order = [n for n in TopologicalSorter(in_the_way).static_order() if n in wanted.named]
    except CycleError:
        order = list(wanted.named)
    unwritten = dict(before.named)
    leaving = {name(obj): obj for obj in obsolete}
    ordered = []
    for pool in (wanted.named[pool_name] for pool_name in order):
        for old_name in sorted(unwritten.keys() & in_the_way[pool.name]):
            old = unwritten.pop(old_name)
            remaining_ranges = [] if leaving.pop(old_name, None) else _ranges_outside(old, pool)
            if remaining_ranges:
                unwritten[old_name] = _narrowed(old, remaining_ranges)
                ordered.append(Write("apply", unwritten[old_name].obj))
            else:
                ordered.append(Write("delete", old.obj))
        unwritten.pop(pool.name, None)
        ordered.append(Write("apply", pool.obj))
    return ordered + [Write("delete", obj) for obj in leaving.values()]


def displaced(services: Iterable[Service], before: Pools, after: Pools) -> Iterator[Service]:
    """Yield the Services whose address changes pools, and so is in no pool between two writes."""
    for service in services:
        old, new = before.serving(service), after.serving(service)
        if old and new and old.name != new.name:
            yield service


def changes_announcers(obj: Obj, live: Obj) -> bool:
    """Return whether an edit of a peer or an advertisement may change who announces what."""
    return _differs_in(_PEER_REACH if obj["kind"] == PEER.name else _REACH, obj, live)


def copy_of(advertisement: Obj) -> Obj:
    """Return a copy of the advertisement under the temporary name `<name>-next-<hash of spec>`."""
    digest = hashlib.sha256(json.dumps(spec(advertisement), sort_keys=True).encode()).hexdigest()
    temporary = f"{name(advertisement)[:230].rstrip('.-')}-next-{digest[:8]}"
    return {
        **advertisement,
        "metadata": {"name": temporary, "namespace": key(advertisement).namespace},
    }


def _temporary_copies(plan: Plan, edited: Sequence[Obj]) -> list[Obj]:
    """Return temporary copies of edited advertisements, to keep addresses announced meanwhile.

    One edit is atomic, but between two, as when advertisements trade pools, an address may have no
    advertisement. The copies have the wanted spec. They precede the edits, and are then deleted.
    """
    moving = [
        o
        for o in filter_kinds(edited, PEER, *ADVERTISEMENTS)
        if changes_announcers(o, plan.live(o))
    ]
    pools_change = filter_kinds([*plan.changed_network, *plan.obsolete], POOL)
    return [
        copy_of(obj)
        for obj in filter_kinds(moving, *ADVERTISEMENTS)
        if len(moving) > 1 or (pools_change and _differs_in(_POOL_CHOICE, obj, plan.live(obj)))
    ]


def _clashing_kinds(plan: Plan, added: Sequence[Obj]) -> set[str]:
    """Return the kinds whose obsolete resources must be deleted before `added` is created.

    They are BGPPeer or BGPAdvertisement, if the live and the added resources together have a
    validation fault that neither has alone.
    """
    added = [obj for obj in filter_kinds(added, PEER, BGP_ADVERTISEMENT) if not plan.live(obj)]
    if not added or not plan.network_now:
        return set()
    other_kinds = [
        obj for obj in plan.network_after if not filter_kinds([obj], PEER, BGP_ADVERTISEMENT)
    ]

    def faults(resources: Sequence[Obj]) -> dict[Problem, Obj]:
        """Return what MetalLB would reject, given these peers and BGP advertisements."""
        return Network([*other_kinds, *resources], plan.speaker, nodes=plan.node_labels).rejected()

    old = filter_kinds(plan.network_now, PEER, BGP_ADVERTISEMENT)
    separate_faults = faults(old) | faults(added)
    return {
        obj["kind"]
        for problem, obj in faults([*old, *added]).items()
        if problem not in separate_faults
    }


def _clashing_live_peers(plan: Plan) -> list[Obj]:
    """Return the live BGPPeers to delete and recreate, because an edit in place could be denied.

    Only with FRR: each is due to change, and clashes with the wanted version of another changed
    peer that has the same address or interface.
    """
    wanted, by_router = filter_kinds(plan.changed_network, PEER), defaultdict(list)
    if plan.speaker.has_frr:
        for peer in wanted:
            by_router[target_of(peer)].append(peer)
    clashes = Clashes(plan.speaker.release, plan.node_labels)
    return [
        old
        for old in filter(None, map(plan.live, wanted))
        if any(
            clashes.frr_peer_clashes([old, new])
            for new in _except(by_router[target_of(old)], [old])
        )
    ]


def _unfit_advertisements(plan: Plan, objects: Sequence[Obj], network: Sequence[Obj]) -> list[Obj]:
    """Return the BGPAdvertisements in `objects` that are invalid with the pools in `network`.

    An advertisement must fit its pools in aggregation length and, without FRR, in IP family. The
    caller orders their writes around the pools', so the list is empty if no pool changes.
    """
    advertisements = filter_kinds(objects, BGP_ADVERTISEMENT)
    if not advertisements or not filter_kinds([*plan.changed_network, *plan.obsolete], POOL):
        return []
    # Validate as FRR if either speaker has it: FRR runs whenever resources that need it exist.
    speaker = plan.running_speaker if plan.running_speaker.has_frr else plan.speaker
    non_pools = [*advertisements, *filter_kinds(plan.network_after, PEER, BFD_PROFILE)]

    def faults(pools: Sequence[Obj]) -> dict[Problem, Obj]:
        """Return what MetalLB would reject, given these pools."""
        return Network([*pools, *non_pools], speaker, nodes=plan.node_labels).rejected()

    without_pools, with_pools = faults([]), faults(filter_kinds(network, POOL))
    unfit = {key(obj) for problem, obj in with_pools.items() if problem not in without_pools}
    return [obj for obj in advertisements if key(obj) in unfit]


def _differs_in(fields: Sequence[str], obj: Obj, live: Obj) -> bool:
    """Return whether any of these spec fields differs. An empty field equals an absent one."""
    return any((spec(obj).get(f) or None) != (spec(live).get(f) or None) for f in fields)


def _except(objects: Sequence[Obj], excluded: Sequence[Obj]) -> list[Obj]:
    """Return `objects` without those that have the kind, namespace and name of an excluded one."""
    left_out = set(map(key, excluded))
    return [obj for obj in objects if key(obj) not in left_out]


def _writes_by_kind(verb: Verb, objects: Sequence[Obj], *kinds: Kind) -> list[Write]:
    """Return a Write for each object of these kinds, in the order of `kinds`."""
    return [Write(verb, obj) for kind in kinds for obj in filter_kinds(objects, kind)]


def _narrowed(pool: Pool, ranges: Sequence[Range]) -> Pool:
    """Return the pool with `ranges` as its addresses, and its other settings and labels kept."""
    obj = header(POOL, pool.name, key(pool.obj).namespace)
    narrow = {**spec(pool.obj), "addresses": [span.text for span in ranges]}
    return Pool.from_object({**with_metadata(obj, "labels", labels(pool.obj)), "spec": narrow})


def _ranges_outside(pool: Pool, other: Pool) -> list[Range]:
    """Return the parts of `pool`'s address ranges that `other` does not cover."""
    remaining = list(pool.ranges)
    for taken in other.ranges:
        remaining = [piece for span in remaining for piece in span.without(taken)]
    return remaining


def reset_peers(plan: Plan) -> dict[str, set[str]]:
    """Map each BGPPeer whose sessions the change resets to the spec fields that cause the reset.

    A deleted peer maps to no fields. A change of its password Secret counts as `password`.
    """
    rotated = set(map(name, filter_kinds(plan.changed_network, SECRET)))
    reset: dict[str, set[str]] = {name(peer): set() for peer in filter_kinds(plan.obsolete, PEER)}
    for peer in filter(plan.live, filter_kinds(plan.desired.network, PEER)):
        paths = {change.path[:2] for change in plan.field_changes(peer)} - _WITHOUT_RESET
        fields = {str(path[-1]) for path in paths if path[0] == "spec"}
        if secret_name(peer) in rotated:
            fields.add("password")
        if fields:
            reset[name(peer)] = fields
    return reset
