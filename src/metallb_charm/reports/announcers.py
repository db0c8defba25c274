"""Who announces each Service now, and who would after a change, perhaps with some nodes gone."""

import heapq
from collections.abc import Collection, Sequence
from functools import cache

from ..change.move import Move
from ..kube.objects import Obj
from ..metallb.reach import Announcers
from ..metallb.services import Service
from ..words import some
from .layout import table

_ROUTERS_SHOWN = 20  # nodes that send a route, for each address
# An election hashes every candidate. This many take a quarter of a second.
_HASHES = 250_000
_WHY_NOBODY = {
    "no-pool": "no pool would let it keep its address",
    "no-advertisement": "no advertisement applies",
    "no-speaker": "no speaker",
    "nodes-excluded": "every speaker's node is excluded",
    "no-node-selected": "no advertisement selects a speaker's node",
    "no-peer": "no BGP peer on its nodes",
    "interface-excluded": "MetalLB excludes its interfaces",
    "no-endpoints": "it has no ready pod",
    "no-local-endpoint": "it is Local, with no pod on an announcing node",
    "pods-lost": "until its pods run on other nodes",
    "other-class": "it has another loadBalancerClass",
}


def of(move: Move, gone: Collection[str]) -> list[Obj]:
    """An entry for each address of each Service. Those that fall silent or move come first."""
    plan = move.plan
    served = {str(each): each for each in plan.snapshot.services_of(plan.controller)}
    services = [
        each for each in ({str(s): s for s in plan.addressed} | served).values() if each.addresses
    ]
    if not services:
        return []
    endpoints = plan.snapshot.endpoints(services)
    is_running = bool(plan.started_pods)
    before = move.reach(plan.network_now, move.started, old=is_running)
    after = move.reach(plan.network_after, move.target.difference(gone))
    addressed = set(map(str, plan.addressed))

    found = []
    for service in services:
        hosts = endpoints[str(service)]
        left = hosts.difference(gone)
        for address in service.addresses:
            now = before.of(service, address, hosts) if str(service) in addressed else Announcers()
            later = after.of(service, address, left)
            if str(service) not in served:
                later = Announcers(cause="other-class")
            elif not after.pools.serving(service):
                later = Announcers(cause="no-pool")
            elif later.cause == "no-endpoints" and hosts:
                later = Announcers(cause="pods-lost")
            found.append((service, str(address), now, later))
    found.sort(key=lambda each: (bool(each[3]), not each[2]))
    describe = _Describer()
    entries = [
        {
            "name": str(service),
            "address": address,
            "now": describe(service, now),
            "after": describe(service, later),
            "cause": later.cause,
            "goes_silent": bool(now and not later),
        }
        for service, address, now, later in found
    ]
    return sorted(entries, key=lambda e: (not e["goes_silent"], e["now"] == e["after"]))


def text(entries: Sequence[Obj], most: int) -> str:
    """The same as a table."""
    rows = [
        (
            entry["name"],
            entry["address"],
            _who(entry["now"]) or "nobody",
            _who(entry["after"]) or f"nobody: {_WHY_NOBODY.get(entry['cause'], entry['cause'])}",
        )
        for entry in entries
    ]
    return table(("SERVICE", "ADDRESS", "ANNOUNCED NOW BY", "THEN BY"), rows, most)


class _Describer:
    """Holds elections until its budget is spent, and from then on only counts the candidates."""

    def __init__(self) -> None:
        self._hashes_left = _HASHES
        self._first = cache(lambda nodes: heapq.nsmallest(_ROUTERS_SHOWN, nodes))

    def __call__(self, service: Service, found: Announcers) -> Obj:
        self._hashes_left -= len(found.layer2)
        is_affordable = self._hashes_left >= 0 or len(found.layer2) == 1
        return {
            "layer2": found.elected(service) if is_affordable else "",
            "layer2_count": len(found.layer2),
            "bgp": self._first(found.bgp),
            "bgp_count": len(found.bgp),
        }


def _who(found: Obj) -> str:
    parts = []
    if found["layer2_count"]:
        parts.append(found["layer2"] or f"one of {found['layer2_count']} nodes")
    if found["bgp_count"]:
        few = found["bgp_count"] <= 3
        parts.append(f"BGP: {some(found['bgp'])}" if few else f"BGP: {found['bgp_count']} nodes")
    return "; ".join(parts)
