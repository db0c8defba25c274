"""Which nodes announce each Service before, during and after a change."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ... import catalogue
from ...kube.objects import Obj
from ...kube.scheduling import NodeNames
from ...metallb.reach import Reach
from ...metallb.services import Service
from ...problems import Entry
from ..plan import Plan
from .nodes import SpeakerNodes


@dataclass(frozen=True)
class Announcing:
    """Applies MetalLB's rules to the old or the new config, on any set of nodes."""

    plan: Plan
    nodes: SpeakerNodes

    @cached_property
    def before(self) -> Reach:
        return self.reach(self.plan.network_now, self.nodes.started, old=True)

    @cached_property
    def after(self) -> Reach:
        return self.reach(self.plan.network_after, self.nodes.target)

    def reach(self, network: Sequence[Obj], nodes: Collection[str], *, old: bool = False) -> Reach:
        """Return what the wanted speakers, or the old ones, would announce from these nodes."""
        plan = self.plan
        objects = plan.with_settings(network, live=old)
        speaker = self.plan.speakers.oldest if old else plan.speaker
        return Reach(
            objects,
            speaker,
            self.plan.snapshot.nodes_named(nodes),
            plan.snapshot.namespaces,
            plan.snapshot.nodes,
        )

    def hosts(self, service: Service) -> set[str] | None:
        """Return the nodes of a `Local` Service's pods. Without any, they may come anywhere."""
        return self._endpoints.get(str(service)) or None

    def silenced(
        self, before: Reach, after: Reach, among: Sequence[Service] | None = None
    ) -> dict[str, Entry | None]:
        """Return the Services with an address that loses its last announcer, and the cause."""
        found, is_swapping = {}, self.plan.running_controller.is_paused
        for service in self.plan.addressed if among is None else among:
            hosts = self.hosts(service)
            for address in service.addresses:
                later = after.announcers(service, address, hosts)
                if later or later.cause is catalogue.NO_POOL:  # which has a guard of its own
                    continue
                now = before.announcers(service, address, hosts)
                # In the middle of a swap, speakers go on announcing from the pool that is gone.
                if now or (now.cause is catalogue.NO_POOL and is_swapping):
                    found[str(service)] = later.cause
                    break
        return found

    def lone_announcers(self, reach: Reach) -> Iterator[tuple[str, NodeNames]]:
        """Yield each Service with an address that has at most one announcer for each protocol."""
        for service in self.plan.addressed:
            for address in service.addresses:
                found = reach.announcers(service, address, self.hosts(service))
                if found and len(found.layer2) < 2 and len(found.bgp) < 2:
                    yield str(service), found.layer2 | found.bgp

    def announced_only_by(self, nodes: NodeNames, reach: Reach) -> set[str]:
        """Return the Services with an address whose only announcer is one of these nodes."""
        lone = self.lone_announcers(reach)
        return {service for service, found in lone if len(found) == 1 and found <= nodes}

    @cached_property
    def _endpoints(self) -> dict[str, set[str]]:
        return self.plan.snapshot.endpoints([s for s in self.plan.addressed if s.is_local])
