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
    """Predicts the nodes that announce each Service, as a `Reach`, for any set of speakers."""

    plan: Plan
    nodes: SpeakerNodes

    @cached_property
    def before(self) -> Reach:
        """Which nodes announce each address now, given the started speakers and live resources."""
        return self.reach(self.plan.network_now, self.nodes.started, old=True)

    @cached_property
    def after(self) -> Reach:
        """Which nodes will announce each address, given the wanted speakers and resources."""
        return self.reach(self.plan.network_after, self.nodes.target)

    def reach(self, network: Sequence[Obj], nodes: Collection[str], *, old: bool = False) -> Reach:
        """Return a model of which of `nodes` announce each address, given MetalLB's `network`.

        `network` is its pools, peers and advertisements. The wanted speaker's release and settings
        apply or, with `old`, the oldest running speaker's.
        """
        plan = self.plan
        objects = plan.with_config_maps(network, live=old)
        speaker = plan.speakers.oldest if old else plan.speaker
        snapshot = plan.snapshot
        speaker_nodes = snapshot.nodes_named(nodes)
        return Reach(objects, speaker, speaker_nodes, snapshot.namespaces, snapshot.nodes)

    def hosts(self, service: Service) -> set[str] | None:
        """Return the endpoints' nodes of a Service with `externalTrafficPolicy: Local`.

        None means any node: the policy is `Cluster`, or there is no endpoint yet.
        """
        return self._local_endpoints.get(str(service)) or None

    def silenced(
        self, before: Reach, after: Reach, among: Sequence[Service] | None = None
    ) -> dict[str, Entry | None]:
        """Return the Services with an address that is announced in `before` and not in `after`.

        Each name maps to the cause. An address left without a pool is skipped. `among` limits the
        Services that are checked.
        """
        causes, is_controller_paused = {}, self.plan.running_controller.is_paused
        for service in self.plan.services_with_addresses if among is None else among:
            hosts = self.hosts(service)
            for address in service.addresses:
                later = after.announcers(service, address, hosts)
                if later or later.cause is catalogue.NO_POOL:  # guards.addresses judges NO_POOL
                    continue
                now = before.announcers(service, address, hosts)
                # While the controller is paused so that pools can be replaced, it revokes no
                # address, and speakers still announce one whose pool is deleted.
                if now or (now.cause is catalogue.NO_POOL and is_controller_paused):
                    causes[str(service)] = later.cause
                    break
        return causes

    def lone_announcers(self, reach: Reach) -> Iterator[tuple[str, NodeNames]]:
        """Yield a Service's name and announcing nodes, for each address without a spare announcer.

        In the prediction `reach`, at most one node announces it on layer 2 and at most one over
        BGP. An address that no node announces is skipped.
        """
        for service in self.plan.services_with_addresses:
            for address in service.addresses:
                announcers = reach.announcers(service, address, self.hosts(service))
                if announcers and len(announcers.layer2) < 2 and len(announcers.bgp) < 2:
                    yield str(service), announcers.layer2 | announcers.bgp

    def announced_only_by(self, nodes: NodeNames, reach: Reach) -> set[str]:
        """Return the Services with an address whose sole announcer in `reach` is among `nodes`."""
        lone = self.lone_announcers(reach)
        return {
            service for service, announcers in lone if len(announcers) == 1 and announcers <= nodes
        }

    @cached_property
    def _local_endpoints(self) -> dict[str, set[str]]:
        """The endpoints' nodes of each `Local` Service that has an address, by Service name."""
        return self.plan.snapshot.endpoints(
            [s for s in self.plan.services_with_addresses if s.is_local]
        )
