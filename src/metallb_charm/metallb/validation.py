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
from .pools import Pools, Selection, selection_key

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
    frr_configurations: Sequence[Obj] = ()  # written by people, not by the speakers
    password: frr.Passwords = lambda _: None

    def rejected(self) -> dict[Problem, Obj]:
        """Return each reason for the speaker to reject the configuration, with its resource."""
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
        neighbors = [
            neighbor
            for configuration in self.frr_configurations
            for neighbor in frr.neighbors_in_configuration(configuration, self.password)
        ]
        peers = (
            filter_kinds(self.resources, PEER)
            if neighbors and self.speaker.backend == FRR_K8S
            else []
        )
        clashes = Clashes(self.speaker.release, self.nodes)
        return clashes.frr_neighbor_clashes(
            [frr.neighbor_from_peer(peer, self.password) for peer in peers], neighbors
        )

    def _mistakes(self) -> Iterator[tuple[Obj, Invalid]]:
        yield from self._overlaps()
        checks: dict[str, Callable[[Obj], Iterable[Invalid]]] = {
            POOL.name: lambda pool: _repeated_entries(spec(pool).get("serviceAllocation") or {}),
            PEER.name: self._peer_mistakes,
            COMMUNITY.name: self._community_mistakes,
            BGP_ADVERTISEMENT.name: self._bgp_advertisement_mistakes,
            BFD_PROFILE.name: lambda _: [_needs_frr("BFD")] if self._is_native else [],
            L2_ADVERTISEMENT.name: lambda obj: _repeated_entries(spec(obj), but=_MAY_REPEAT),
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
        """How often each community alias is defined."""
        lists = [
            spec(obj).get("communities") or [] for obj in filter_kinds(self.resources, COMMUNITY)
        ]
        return Counter(alias.get("name", "") for aliases in lists for alias in aliases)

    @cached_property
    def _echoing_peers(self) -> set[str]:
        """The names of the BGPPeers whose BFDProfile has echoMode."""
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
        """Yield both pools of each pair of neighbouring address ranges that overlap."""
        ranges = [(addresses, pool) for pool in self._pools for addresses in pool.ranges]
        for first, second in pairwise(sorted(ranges, key=lambda pair: pair[0])):
            if first[0].overlaps(second[0]):
                for (own, pool), (theirs, other) in ((second, first), (first, second)):
                    fault = f"{own.text} overlaps {theirs.text} of pool {other.name}"
                    yield pool.obj, Invalid(fault, "give each address to one pool")

    def _peer_mistakes(self, peer: Obj) -> Iterator[Invalid]:
        peer_spec = spec(peer)
        if self._is_native:
            yield from (
                _needs_frr(f"spec.{field}") for field in _FRR_PEER_FIELDS if peer_spec.get(field)
            )
            if seconds(peer_spec.get("keepaliveTime", "0")):
                yield _needs_frr("spec.keepaliveTime")
            if peer_spec.get("localASN"):
                yield Invalid("spec.localASN needs FRR", catalogue.LOCAL_ASN_IGNORED.fix)
        if (profile := peer_spec.get("bfdProfile")) and self._is_unknown(BFD_PROFILE, profile):
            fault = f"spec.bfdProfile names {quote(profile)}, but no such BFDProfile exists"
            yield Invalid(fault, "add it")
        if secret_name(peer) and peer_spec.get("password"):
            yield Invalid("spec.password and spec.passwordSecret are both set", "keep one")
        elif secret_name(peer) and (problem := self.check_password(secret_name(peer))):
            yield problem
        yield from _session_mistakes(peer_spec)
        yield from _timer_mistakes(peer_spec, self.speaker.release)
        yield from _repeated_entries(peer_spec)

    def _community_mistakes(self, community: Obj) -> Iterator[Invalid]:
        for alias in spec(community).get("communities") or []:
            if self._aliases[alias.get("name", "")] > 1:
                yield Invalid(
                    f"the alias {quote(alias.get('name', ''))} is defined twice", "keep one"
                )
            yield from self._community_value_mistakes(alias.get("value", ""))

    def _community_value_mistakes(self, value: str) -> Iterator[Invalid]:
        numbers = [int(digits) for digits in re.findall("[0-9]{1,30}", value[:100])]
        if re.fullmatch("large(:[0-9]{1,30}){3}", value) and max(numbers) < 2**32:
            yield from [_needs_frr(f"the large community {value}")] if self._is_native else []
        elif not re.fullmatch("[0-9]{1,30}:[0-9]{1,30}", value) or max(numbers) >= 2**16:
            yield Invalid(
                f"{quote(value)} is not a community", "write 64500:100 or large:64500:1:2"
            )

    def _bgp_advertisement_mistakes(self, advertisement: Obj) -> Iterator[Invalid]:
        advertisement_spec = spec(advertisement)
        yield from _repeated_entries(advertisement_spec)
        for community in advertisement_spec.get("communities") or []:
            if community in self._aliases:
                continue
            if ":" in community:
                yield from self._community_value_mistakes(community)
            elif self.is_complete:
                yield Invalid(f"no Community defines the alias {quote(community)}", "add it")
        chosen = self._selections[selection_key(advertisement)]
        checks_only_selected_pools = self.speaker.release.is_at_least(
            releases.ALLOWS_IPV6_BESIDE_BGP
        )
        beside = chosen if checks_only_selected_pools else self._all_pools
        if beside.ipv6_pool and self._is_native:
            yield _needs_frr(f"IPv6 in pool {beside.ipv6_pool} beside BGP")
        # An advertisement that names no peer goes to every peer.
        peers = advertisement_spec.get("peers") or self._echoing_peers
        if chosen.ipv6_pool and not self._echoing_peers.isdisjoint(peers):
            yield Invalid(
                f"sends IPv6 pool {chosen.ipv6_pool} to a peer with BFD echoMode", "turn that off"
            )
        yield from _aggregation_mistakes(advertisement_spec, chosen)


def _needs_frr(feature: str) -> Invalid:
    return Invalid(f"{feature} needs FRR", "remove it, or set bgp-backend=frr-k8s")


def _session_mistakes(peer_spec: Obj) -> Iterator[Invalid]:
    if not peer_spec.get("myASN"):
        yield Invalid("spec.myASN must not be 0", "give this cluster's AS number")
    for one, other in (("peerASN", "dynamicASN"), ("peerAddress", "interface")):
        if bool(peer_spec.get(one)) == bool(peer_spec.get(other)):
            yield Invalid(f"exactly one of spec.{one} and spec.{other} must be set")
    for field in ("peerAddress", "sourceAddress", "routerID"):
        if peer_spec.get(field) and not maybe_address(peer_spec[field]):
            yield Invalid(
                f"spec.{field} {quote(peer_spec[field])} is not an IP address",
                "give one, with no mask",
            )
    if peer_spec.get("ebgpMultiHop") and peer_spec.get("myASN") == peer_spec.get("peerASN"):
        yield Invalid("spec.ebgpMultiHop is set although both AS numbers are equal", "remove it")


def _timer_mistakes(peer_spec: Obj, release: releases.Release) -> Iterator[Invalid]:
    timers = {field: seconds(peer_spec[field]) for field in _TIMERS if field in peer_spec}
    for field, value in timers.items():
        if value is None:
            yield Invalid(
                f"spec.{field} {quote(peer_spec[field])} is not a duration", "write it like 90s"
            )
    hold, keepalive, connect = (timers.get(field) for field in _TIMERS)
    if not release.is_at_least(releases.DERIVES_HOLD_TIME):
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


def _aggregation_mistakes(advertisement_spec: Obj, chosen: Selection) -> Iterator[Invalid]:
    for version, (field, bits) in AGGREGATION.items():
        length, narrowest = advertisement_spec.get(field, bits), chosen.narrowest.get(version)
        if length > bits:
            yield Invalid(f"spec.{field} {length} is longer than an address", f"use at most {bits}")
        elif length < bits and advertisement_spec.get("serviceSelectors"):
            yield Invalid(f"spec.{field} and spec.serviceSelectors are both set", "keep one")
        elif narrowest and length < narrowest.prefix:
            place = f"{narrowest.text} of pool {narrowest.pool}"
            yield Invalid(
                f"spec.{field} {length} does not fit {place}", f"use {narrowest.prefix} to {bits}"
            )


def _repeated_entries(fields: Obj, but: Sequence[str] = ()) -> Iterator[Invalid]:
    """Yield a mistake for each list, at any depth, with a repeated entry: MetalLB refuses it."""
    for field, items in fields.items():
        if isinstance(items, list) and field not in but:
            if len(set(map(_normal_form, items))) < len(items):
                yield Invalid(f"{field} lists an entry twice", "keep one")
            for item in items:
                yield from _repeated_entries(item) if isinstance(item, dict) else ()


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
