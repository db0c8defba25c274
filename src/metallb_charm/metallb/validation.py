"""Mistakes in MetalLB's configuration, found before anything is written.

MetalLB's webhook admits several of these, and every speaker then rejects its whole
configuration. Others it would deny, but it is not there yet on a new cluster.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from .. import catalogue
from ..errors import Invalid
from ..kube.addresses import maybe_address
from ..kube.kinds import Kind
from ..kube.objects import Obj, filter_kinds, key, name, spec
from ..kube.quantities import seconds
from ..problems import Problem
from ..words import quote
from . import frr, releases
from .clashes import AGGREGATION, Clash, Clashes, NodeLabels
from .components import FRR_K8S, Component
from .kinds import (
    BFD_PROFILE,
    BGP_ADVERTISEMENT,
    COMMUNITY,
    L2_ADVERTISEMENT,
    PEER,
    POOL,
    secret_name,
)
from .pools import Pools, Selection, wording

_FRR_PEER_FIELDS = (
    *("bfdProfile", "vrf", "connectTime", "enableGracefulRestart", "disableMP"),
    *("dualStackAddressFamily", "dynamicASN", "interface"),
)
_MAY_REPEAT = ("interfaces", "preferredNodeSelectors")
_TIMERS = ("holdTime", "keepaliveTime", "connectTime")


@dataclass(frozen=True)
class Network:
    """A whole configuration, ours and others' together, and the speaker that has to load it."""

    resources: Sequence[Obj]
    speaker: Component
    check_password: Callable[[str], Invalid | None] = lambda _: None  # given a Secret's name
    is_complete: bool = True  # False where resources that we cannot see may exist
    nodes: Callable[[], NodeLabels] | None = None  # called only if two resources might clash
    frr_configurations: Sequence[Obj] = ()  # that people wrote
    password: frr.Passwords = lambda _: None

    def rejected(self) -> dict[Problem, Obj]:
        """Return each reason for the speaker to reject it all, with the resource to mend."""
        return {
            catalogue.INVALID_RESOURCE.problem(key(obj), fault=wrong.fault, fix=wrong.fix): obj
            for obj, wrong in self._mistakes()
        }

    def unknown_names(self) -> Iterator[Problem]:
        """Yield the references to pools and peers that MetalLB would silently ignore."""
        for obj in self.resources:
            for field, kind in (("ipAddressPools", POOL), ("peers", PEER)):
                for named in spec(obj).get(field) or []:
                    if self._is_unknown(kind, named):
                        yield catalogue.UNKNOWN_NAME.problem(
                            key(obj), field=field, name=quote(named), kind=kind.name
                        )

    def frr_k8s_clashes(self) -> list[Clash]:
        """Return the peers and FRRConfigurations that FRR-K8s cannot merge."""
        others = [
            n
            for o in self.frr_configurations
            for n in frr.neighbors_in_configuration(o, self.password)
        ]
        peers = (
            filter_kinds(self.resources, PEER) if others and self.speaker.backend == FRR_K8S else []
        )
        clashes = Clashes(self.speaker.release, self.nodes)
        return clashes.frr_neighbor_clashes(
            [frr.neighbor_from_peer(p, self.password) for p in peers], others
        )

    def _mistakes(self) -> Iterator[tuple[Obj, Invalid]]:
        yield from self._overlaps()
        checks: dict[str, Callable[[Obj], Iterable[Invalid]]] = {
            POOL.name: lambda pool: _repeats(spec(pool).get("serviceAllocation") or {}),
            PEER.name: self._peer,
            COMMUNITY.name: self._community,
            BGP_ADVERTISEMENT.name: self._bgp_advertisement,
            BFD_PROFILE.name: lambda _: [_needs_frr("BFD")] if self._is_native else [],
            L2_ADVERTISEMENT.name: lambda obj: _repeats(spec(obj), but=_MAY_REPEAT),
        }
        for obj in self.resources:
            yield from ((obj, wrong) for wrong in checks[obj["kind"]](obj))
        clashes = Clashes(self.speaker.release, self.nodes)
        yield from clashes.local_pref_clashes(self._selections.values())
        yield from (
            [] if self._is_native else clashes.frr_peer_clashes(filter_kinds(self.resources, PEER))
        )
        yield from self.frr_k8s_clashes()

    @cached_property
    def _is_native(self) -> bool:
        return not self.speaker.has_frr

    @cached_property
    def _pools(self) -> Pools:
        return Pools(self.resources)

    @cached_property
    def _selections(self) -> dict[str, Selection]:
        return self._pools.selections(filter_kinds(self.resources, BGP_ADVERTISEMENT))

    @cached_property
    def _all_pools(self) -> Selection:
        return Selection(list(self._pools))

    @cached_property
    def _aliases(self) -> Counter[str]:
        lists = [
            spec(obj).get("communities") or [] for obj in filter_kinds(self.resources, COMMUNITY)
        ]
        return Counter(alias.get("name", "") for aliases in lists for alias in aliases)

    @cached_property
    def _echoing_peers(self) -> set[str]:
        profiles = filter_kinds(self.resources, BFD_PROFILE)
        echoing = {name(profile) for profile in profiles if spec(profile).get("echoMode")}
        peers = filter_kinds(self.resources, PEER)
        return {name(peer) for peer in peers if spec(peer).get("bfdProfile") in echoing}

    @cached_property
    def _names(self) -> set[tuple[str, str]]:
        return {(obj["kind"], name(obj)) for obj in self.resources}

    def _is_unknown(self, kind: Kind, name: str) -> bool:
        return self.is_complete and (kind.name, name) not in self._names

    def _overlaps(self) -> Iterator[tuple[Obj, Invalid]]:
        ranges = [(addresses, pool) for pool in self._pools for addresses in pool.ranges]
        for first, second in pairwise(sorted(ranges, key=lambda pair: pair[0])):
            if first[0].overlaps(second[0]):
                for (own, pool), (theirs, other) in ((second, first), (first, second)):
                    fault = f"{own.text} overlaps {theirs.text} of pool {other.name}"
                    yield pool.obj, Invalid(fault, "give each address to one pool")

    def _peer(self, peer: Obj) -> Iterator[Invalid]:
        given = spec(peer)
        if self._is_native:
            yield from (
                _needs_frr(f"spec.{field}") for field in _FRR_PEER_FIELDS if given.get(field)
            )
            if seconds(given.get("keepaliveTime", "0")):
                yield _needs_frr("spec.keepaliveTime")
            if given.get("localASN"):
                yield Invalid("spec.localASN needs FRR", catalogue.LOCAL_ASN_IGNORED.fix)
        if (profile := given.get("bfdProfile")) and self._is_unknown(BFD_PROFILE, profile):
            fault = f"spec.bfdProfile names {quote(profile)}, but no such BFDProfile exists"
            yield Invalid(fault, "add it")
        if secret_name(peer) and given.get("password"):
            yield Invalid("spec.password and spec.passwordSecret are both set", "keep one")
        elif secret_name(peer) and (problem := self.check_password(secret_name(peer))):
            yield problem
        yield from _session(given)
        yield from _timers(given, self.speaker.release)
        yield from _repeats(given)

    def _community(self, community: Obj) -> Iterator[Invalid]:
        for alias in spec(community).get("communities") or []:
            if self._aliases[alias.get("name", "")] > 1:
                yield Invalid(
                    f"the alias {quote(alias.get('name', ''))} is defined twice", "keep one"
                )
            yield from self._community_value(alias.get("value", ""))

    def _community_value(self, value: str) -> Iterator[Invalid]:
        numbers = [int(digits) for digits in re.findall("[0-9]{1,30}", value[:100])]
        if re.fullmatch("large(:[0-9]{1,30}){3}", value) and max(numbers) < 2**32:
            yield from [_needs_frr(f"the large community {value}")] if self._is_native else []
        elif not re.fullmatch("[0-9]{1,30}:[0-9]{1,30}", value) or max(numbers) >= 2**16:
            yield Invalid(
                f"{quote(value)} is not a community", "write 64500:100 or large:64500:1:2"
            )

    def _bgp_advertisement(self, advertisement: Obj) -> Iterator[Invalid]:
        given = spec(advertisement)
        yield from _repeats(given)
        for community in given.get("communities") or []:
            if community in self._aliases:
                continue
            if ":" in community:
                yield from self._community_value(community)
            elif self.is_complete:
                yield Invalid(f"no Community defines the alias {quote(community)}", "add it")
        chosen = self._selections[wording(advertisement)]
        is_choosy = self.speaker.release.is_from(releases.ALLOWS_IPV6_BESIDE_BGP)
        beside = chosen if is_choosy else self._all_pools
        if beside.ipv6_pool and self._is_native:
            yield _needs_frr(f"IPv6 in pool {beside.ipv6_pool} beside BGP")
        peers = given.get("peers") or self._echoing_peers  # naming none means every peer
        if chosen.ipv6_pool and not self._echoing_peers.isdisjoint(peers):
            yield Invalid(
                f"sends IPv6 pool {chosen.ipv6_pool} to a peer with BFD echoMode", "turn that off"
            )
        yield from _aggregation(given, chosen)


def _needs_frr(feature: str) -> Invalid:
    return Invalid(f"{feature} needs FRR", "remove it, or set bgp-backend=frr-k8s")


def _session(given: Obj) -> Iterator[Invalid]:
    if not given.get("myASN"):
        yield Invalid("spec.myASN must not be 0", "give this cluster's AS number")
    for one, other in (("peerASN", "dynamicASN"), ("peerAddress", "interface")):
        if bool(given.get(one)) == bool(given.get(other)):
            yield Invalid(f"exactly one of spec.{one} and spec.{other} must be set")
    for field in ("peerAddress", "sourceAddress", "routerID"):
        if given.get(field) and not maybe_address(given[field]):
            yield Invalid(
                f"spec.{field} {quote(given[field])} is not an IP address", "give one, with no mask"
            )
    if given.get("ebgpMultiHop") and given.get("myASN") == given.get("peerASN"):
        yield Invalid("spec.ebgpMultiHop is set although both AS numbers are equal", "remove it")


def _timers(given: Obj, release: releases.Release) -> Iterator[Invalid]:
    timers = {field: seconds(given[field]) for field in _TIMERS if field in given}
    for field, value in timers.items():
        if value is None:
            yield Invalid(
                f"spec.{field} {quote(given[field])} is not a duration", "write it like 90s"
            )
    hold, keepalive, connect = (timers.get(field) for field in _TIMERS)
    if not release.is_from(releases.DERIVES_HOLD_TIME):
        hold = hold or 90
    if hold is None and 1 <= 3 * (keepalive or 0) < 3:
        yield Invalid("spec.keepaliveTime is too short", "use at least 1s")
    if hold is not None and 1 <= hold < 3:
        yield Invalid("spec.holdTime is too short", "use 0s or at least 3s")
    if hold is not None and (keepalive or 0) > hold:
        yield Invalid(
            "spec.keepaliveTime is longer than the hold time", "lower it, or raise spec.holdTime"
        )
    if connect is not None and not (1 <= connect <= 65535 and connect == int(connect)):
        yield Invalid("spec.connectTime must be whole seconds, from 1s to 65535s")


def _aggregation(given: Obj, chosen: Selection) -> Iterator[Invalid]:
    for version, (field, bits) in AGGREGATION.items():
        length, narrowest = given.get(field, bits), chosen.narrowest.get(version)
        if length > bits:
            yield Invalid(f"spec.{field} {length} is longer than an address", f"use at most {bits}")
        elif length < bits and given.get("serviceSelectors"):
            yield Invalid(f"spec.{field} and spec.serviceSelectors are both set", "keep one")
        elif narrowest and length < narrowest.prefix:
            place = f"{narrowest.text} of pool {narrowest.pool}"
            yield Invalid(
                f"spec.{field} {length} does not fit {place}", f"use {narrowest.prefix} to {bits}"
            )


def _repeats(given: Obj, but: Sequence[str] = ()) -> Iterator[Invalid]:
    """MetalLB refuses an entry that a list has twice, at any depth."""
    for field, items in given.items():
        if isinstance(items, list) and field not in but:
            if len(set(map(_normal_form, items))) < len(items):
                yield Invalid(f"{field} lists an entry twice", "keep one")
            for item in items:
                yield from _repeats(item) if isinstance(item, dict) else ()


def _normal_form(item: object) -> str:
    """Return one text for entries that differ only in empty fields, or the order of values."""
    if not isinstance(item, dict):
        return str(item)
    tests = [
        {**test, "values": sorted(test.get("values") or [])}
        for test in item.get("matchExpressions") or []
    ]
    whole = {**item, "matchExpressions": tests, "values": sorted(item.get("values") or [])}
    return json.dumps({field: value for field, value in whole.items() if value}, sort_keys=True)
