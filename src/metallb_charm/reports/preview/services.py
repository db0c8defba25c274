"""Who announces each Service now, and who would after a change, perhaps with some nodes gone."""

import heapq
from collections.abc import Collection
from functools import cache, cached_property

from msgspec import Struct

from ... import catalogue
from ...change import network, risks
from ...change.speakers.move import Move
from ...diagnosis.services import other_class
from ...kube.addresses import Address
from ...metallb.reach import MOST_HASHES, Announcers
from ...metallb.services import Service
from ...words import some
from ..layout import table

_ROUTERS_SHOWN = 20  # nodes that send a route, for each address


class Nodes(Struct):
    """Who announces an address."""

    layer2: str  # "" where the election was not worked out
    layer2_count: int
    bgp: list[str]
    bgp_count: int

    def has_winner_of(self, other: "Nodes") -> bool:
        """Return whether both have the same known winner of the layer 2 election."""
        return bool(self.layer2) and self.layer2 == other.layer2

    def __str__(self) -> str:
        parts = [self.layer2 or f"one of {self.layer2_count} nodes"] if self.layer2_count else []
        if self.bgp_count:
            routers = some(self.bgp) if self.bgp_count <= 3 else f"{self.bgp_count} nodes"
            parts.append(f"BGP: {routers}")
        return "; ".join(parts)


class Row(Struct):
    """One address of one Service."""

    name: str
    address: str
    now: Nodes
    after: Nodes
    cause: str
    goes_silent: bool
    resets_connections: bool


class Forecast:
    """Who announces each address now, and who would after the change without the `gone` nodes."""

    def __init__(self, move: Move, gone: Collection[str]) -> None:
        plan = move.plan
        self._gone, self._class = gone, plan.controller.served_class
        served = plan.snapshot.services_of(plan.controller)
        self._served = {str(service): service for service in served}
        self._addressed = {str(service): service for service in plan.services_with_addresses}
        self._services = [s for s in (self._addressed | self._served).values() if s.addresses]
        self._endpoints = plan.snapshot.endpoints(self._services)
        has_speakers = bool(plan.speakers.started_pods)
        failing = plan.speakers.failing
        self._before = move.announcing.reach(
            plan.network_now, move.nodes.started - failing, old=has_speakers
        )
        # A new pod template may fix the failing speakers, but a drain cannot count on that.
        absent = failing.union(gone) if gone or not move.has_new_template else frozenset()
        self._after = move.announcing.reach(plan.network_after, move.nodes.target - absent)
        self._starting = risks.restarting_nodes(move) | (move.nodes.target - move.nodes.started)
        self._resets_sessions = bool(network.reset_peers(plan))
        self._is_disturbed = cache(self._resets_connections)
        self._hashes_left = MOST_HASHES
        self._first_nodes = cache(lambda nodes: heapq.nsmallest(_ROUTERS_SHOWN, nodes))

    @cached_property
    def rows(self) -> list[Row]:
        """A row for each address, starting with the addresses that go unannounced or move."""
        cases = [
            (
                service,
                address,
                self._announcers_now(service, address),
                self._announcers_after(service, address),
            )
            for service in self._services
            for address in service.addresses
        ]
        cases.sort(
            key=lambda case: (bool(case[3]), not case[2])
        )  # spend MOST_HASHES on these first
        rows = []
        for service, address, now, later in cases:
            nodes = self._as_nodes(service, now), self._as_nodes(service, later)
            cause = later.cause.code if later.cause else ""
            is_lost = bool(now and not later)
            is_reelected = now.favourites != later.favourites
            has_new_winner = is_reelected and not nodes[0].has_winner_of(nodes[1])
            is_reset = bool(now and later) and (has_new_winner or self._is_disturbed(now, later))
            rows.append(Row(str(service), str(address), *nodes, cause, is_lost, is_reset))
        return sorted(
            rows, key=lambda r: (not r.goes_silent, r.now == r.after, not r.resets_connections)
        )

    def text(self, most: int) -> str:
        cells = [
            (row.name, row.address, str(row.now) or "nobody", self._after_cell(row))
            for row in self.rows[:most]
        ]
        header = ("SERVICE", "ADDRESS", "ANNOUNCED NOW BY", "THEN BY")
        return table(header, [*cells, *[()] * len(self.rows[most:])], most)

    def _resets_connections(self, now: Announcers, later: Announcers) -> bool:
        """Return whether traffic may shift between nodes, even with the same layer 2 winner.

        That resets connections, since only the original node has their conntrack entries. A
        starting speaker claims every address that it may until it joins memberlist, and a router
        rehashes its ECMP paths whenever a route comes or goes.
        """
        candidates, senders = now.layer2 | later.layer2, now.bgp | later.bgp
        is_taken = len(candidates) > 1 and not candidates.isdisjoint(self._starting)
        is_withdrawn = self._resets_sessions or not senders.isdisjoint(self._starting)
        return is_taken or (len(senders) > 1 and (now.bgp != later.bgp or is_withdrawn))

    def _announcers_now(self, service: Service, address: Address) -> Announcers:
        if str(service) not in self._addressed:
            return Announcers()
        return self._before.announcers(service, address, self._endpoints[str(service)])

    def _announcers_after(self, service: Service, address: Address) -> Announcers:
        if str(service) not in self._served:
            return Announcers(cause=catalogue.OTHER_CLASS)
        if not self._after.pools.serving(service):
            return Announcers(cause=catalogue.POOL_LOST)
        hosts = self._endpoints[str(service)]
        later = self._after.announcers(service, address, hosts.difference(self._gone))
        is_for_pods = later.cause is catalogue.NO_ENDPOINTS and hosts
        return Announcers(cause=catalogue.PODS_LOST) if is_for_pods else later

    def _after_cell(self, row: Row) -> str:
        """Return the THEN BY column: the future announcers, or why there would be none."""
        if str(row.after):
            return f"{row.after} (connections reset)" if row.resets_connections else str(row.after)
        service = self._served.get(row.name) or self._addressed[row.name]
        address = next(a for a in service.addresses if str(a) == row.address)
        why = other_class(service, self._class)
        if row.name in self._served:
            why = self._after.explain(self._announcers_after(service, address), service, address)
        return f"nobody: {why.fault}"

    def _as_nodes(self, service: Service, announcers: Announcers) -> Nodes:
        """Return announcers for display. After MOST_HASHES, layer 2 candidates are only counted."""
        self._hashes_left -= len(announcers.layer2)
        is_affordable = self._hashes_left >= 0 or len(announcers.layer2) == 1
        elected = announcers.elected(service) if is_affordable else ""
        return Nodes(
            elected, len(announcers.layer2), self._first_nodes(announcers.bgp), len(announcers.bgp)
        )
