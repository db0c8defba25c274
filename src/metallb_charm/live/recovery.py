"""The cluster as it will be once all is well again, by which a change is judged too."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

import msgspec

from ..kube import scheduling
from ..kube.objects import is_terminating, labels
from ..kube.scheduling import Node, NodeNames
from ..metallb.services import Service
from .snapshot import Snapshot
from .speakers import Speakers


class Recovered(Snapshot):
    """The same look, with every node up and every pod ready."""

    def __init__(self, now: Snapshot) -> None:
        super().__init__(now._cluster)
        self._now, self._lists, self.namespaces = now, now._lists, now.namespaces

    @cached_property
    def nodes(self) -> list[Node]:
        return [node.recovered() for node in self._now.nodes]

    @cached_property
    def services(self) -> list[Service]:
        return self._now.services

    def endpoints(self, services: Collection[Service]) -> dict[str, set[str]]:
        """Return where each Service's pods are, or may come to be, ready or not."""
        # Pending pods first: one that starts meanwhile then shows among the endpoints.
        coming = self._pending_hosts(services)
        return {
            service: (found.lasting_nodes | coming[service]) or found.all_nodes
            for service, found in self.backends(services).items()
        }

    def _pending_hosts(self, services: Collection[Service]) -> dict[str, set[str]]:
        """Return where each Local Service's pending pods may run. They are no endpoints yet."""
        local = defaultdict(list)
        for service in (service for service in services if service.local_pods):
            local[service.namespace].append(service)
        hosts: dict[str, set[str]] = defaultdict(set)
        eligible: dict[int, NodeNames] = {}  # by a hash of the spec, which replicas share
        for pod in self.pods_anywhere("status.phase=Pending") if local else ():
            own = labels(pod.obj).items()
            selecting = [s for s in local[pod.namespace] if (s.local_pods or {}).items() <= own]
            if not selecting or is_terminating(pod.obj):
                continue
            if (spec := hash(msgspec.json.encode(pod.pod))) not in eligible:
                node = scheduling.node_of(pod)
                eligible[spec] = (
                    frozenset([node]) if node else scheduling.predict(pod, self.nodes).names
                )
            for service in selecting:
                hosts[str(service)] |= eligible[spec]
        return hosts


class RecoveredSpeakers(Speakers):
    """The speakers of that cluster: one runs on each eligible node, and FRR has its routes."""

    @cached_property
    def routing(self) -> NodeNames:
        return self.ready

    @cached_property
    def started(self) -> NodeNames:
        nodes = self._snapshot.nodes if self.workload else ()
        return super().started | scheduling.predict(self.workload, nodes).names
