"""Who announces each Service now, and who would after a change, perhaps with some nodes gone."""

import heapq
from collections.abc import Collection
from functools import cache, cached_property

from msgspec import Struct

from ... import catalogue
from ...change.move import Move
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


class Forecast:
    """Who announces each address now, and who would once the nodes in `gone` are."""

    def __init__(self, move: Move, gone: Collection[str]) -> None:
        plan = move.plan
        self._gone, self._class = gone, plan.controller.served_class
        served = plan.snapshot.services_of(plan.controller)
        self._served = {str(service): service for service in served}
        self._addressed = {str(service): service for service in plan.addressed}
        self._services = [s for s in (self._addressed | self._served).values() if s.addresses]
        self._endpoints = plan.snapshot.endpoints(self._services)
        has_speakers = bool(plan.speakers.started_pods)
        failing = plan.speakers.failing
        self._before = move.reach(plan.network_now, move.started - failing, old=has_speakers)
        # A new template may mend them, but a drain cannot count on that.
        absent = failing.union(gone) if gone or not move.restarts else frozenset()
        self._after = move.reach(plan.network_after, move.target - absent)
        self._hashes_left = MOST_HASHES
        self._first = cache(lambda nodes: heapq.nsmallest(_ROUTERS_SHOWN, nodes))

    @cached_property
    def rows(self) -> list[Row]:
        """Those that fall silent or move come first."""
        found = [
            (service, address, self._now(service, address), self._later(service, address))
            for service in self._services
            for address in service.addresses
        ]
        found.sort(key=lambda case: (bool(case[3]), not case[2]))  # for the elections' budget
        rows = []
        for service, address, now, later in found:
            nodes = self._described(service, now), self._described(service, later)
            cause = later.cause.code if later.cause else ""
            is_lost = bool(now and not later)
            rows.append(Row(str(service), str(address), *nodes, cause, is_lost))
        return sorted(rows, key=lambda row: (not row.goes_silent, row.now == row.after))

    def text(self, most: int) -> str:
        cells = [
            (row.name, row.address, str(row.now) or "nobody", str(row.after) or self._nobody(row))
            for row in self.rows[:most]
        ]
        header = ("SERVICE", "ADDRESS", "ANNOUNCED NOW BY", "THEN BY")
        return table(header, [*cells, *[()] * len(self.rows[most:])], most)

    def _now(self, service: Service, address: Address) -> Announcers:
        if str(service) not in self._addressed:
            return Announcers()
        return self._before.of(service, address, self._endpoints[str(service)])

    def _later(self, service: Service, address: Address) -> Announcers:
        if str(service) not in self._served:
            return Announcers(cause=catalogue.OTHER_CLASS)
        if not self._after.pools.serving(service):
            return Announcers(cause=catalogue.POOL_LOST)
        hosts = self._endpoints[str(service)]
        later = self._after.of(service, address, hosts.difference(self._gone))
        is_for_pods = later.cause is catalogue.NO_ENDPOINTS and hosts
        return Announcers(cause=catalogue.PODS_LOST) if is_for_pods else later

    def _nobody(self, row: Row) -> str:
        service = self._served.get(row.name) or self._addressed[row.name]
        address = next(a for a in service.addresses if str(a) == row.address)
        why = other_class(service, self._class)
        if row.name in self._served:
            why = self._after.explain(self._later(service, address), service, address)
        return f"nobody: {why.fault}"

    def _described(self, service: Service, found: Announcers) -> Nodes:
        """Hold elections until the budget is spent, and from then on only count the candidates."""
        self._hashes_left -= len(found.layer2)
        is_affordable = self._hashes_left >= 0 or len(found.layer2) == 1
        elected = found.elected(service) if is_affordable else ""
        return Nodes(elected, len(found.layer2), self._first(found.bgp), len(found.bgp))
