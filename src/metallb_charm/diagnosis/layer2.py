"""Which nodes MetalLB says announce each Service."""

from collections import defaultdict
from functools import cached_property

from ..kube.objects import Kind, Obj
from ..live.snapshot import SAMPLE_SERVICES, Snapshot
from ..live.speakers import Speakers
from ..metallb import releases
from ..metallb.kinds import BGP_STATUS, CONFIGURATION_STATE, L2_STATUS
from ..metallb.services import Service

Names = frozenset[str]


class Announcements:
    """None stands for unknown throughout."""

    def __init__(self, snapshot: Snapshot, speakers: Speakers) -> None:
        self._around = snapshot
        self._speakers = speakers

    def on_layer2(self, service: Service) -> Names | None:
        """The nodes that answer for it."""
        if not self._is_from(releases.REPORTS_LAYER2):
            return self._logged.get(str(service.addresses[0]))
        if found := self._layer2.get(str(service)):
            return found
        return frozenset() if self._is_silence_telling else None

    def meant_for_bgp(self, service: Service) -> Names | None:
        """The nodes that would send its route, if their sessions were up."""
        return self._bgp.get(str(service))

    @cached_property
    def _layer2_reports(self) -> list[Obj]:
        return self._read(L2_STATUS)

    @cached_property
    def _layer2(self) -> dict[str, Names]:
        return self._by_service(self._layer2_reports)

    @cached_property
    def _bgp(self) -> dict[str, Names]:
        is_worth_it = self._is_from(releases.REPORTS_BGP) and not self._around.is_sample
        return self._by_service(self._read(BGP_STATUS)) if is_worth_it else {}

    @cached_property
    def _is_silence_telling(self) -> bool:
        """Whether a Service without a report is surely not announced."""
        speakers = self._speakers
        if self._layer2_reports:  # old and new speakers may overwrite each other's
            is_whole = self._around.is_whole(self._layer2_reports, SAMPLE_SERVICES)
            return is_whole and speakers.workload.is_updated
        # No report at all counts only where MetalLB can be heard in some other way.
        if self._is_from(releases.REPORTS_CONFIGURATION) and self._read(CONFIGURATION_STATE):
            return True
        logs = speakers.logs()
        return any(log and not log.is_empty for log in map(logs.of, logs.spread()[:1]))

    @cached_property
    def _logged(self) -> dict[str, Names]:
        logs, found = self._speakers.logs(), defaultdict(set)
        for node in [] if self._around.is_sample else logs.pods:
            log = logs.of(node)
            for address in log.announced if log else ():
                found[address].add(node)
        return {address: frozenset(nodes) for address, nodes in found.items()}

    @cached_property
    def _oldest(self) -> releases.Release:
        speakers = self._speakers
        running = [speakers.workload] if speakers.workload.is_updated else speakers.pods
        found = (each.release for each in running)
        return min(found, key=lambda each: each.version, default=speakers.workload.release)

    def _is_from(self, first: releases.Version) -> bool:
        return self._oldest.is_from(first)

    def _read(self, kind: Kind) -> list[Obj]:
        return self._around.reports(kind, self._speakers.namespace)

    def _by_service(self, reports: list[Obj]) -> dict[str, Names]:
        # A speaker that is down cannot take its reports back.
        troubled = self._speakers.troubles.keys()
        stale = troubled - self._speakers.logs().pods.keys() if troubled else set()
        found = defaultdict(set)
        for status in (each.get("status") or {} for each in reports):
            if status.get("node") and status["node"] not in stale:
                service = f"{status.get('serviceNamespace')}/{status.get('serviceName')}"
                found[service].add(status["node"])
        return {service: frozenset(nodes) for service, nodes in found.items()}
