"""The cluster as it will be once every node and pod has recovered.

A change is judged against this state too. Otherwise a harmful change could pass during a reboot,
because the Service that it harms is already down.
"""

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
    """A view of a Snapshot with every node up and every pod ready. It shares the cached lists."""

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
        """Return, by Service, the nodes where its pods run or may start, whether ready or not."""
        # Read pending pods first, so that a pod that starts between the two reads is not missed.
        pending = self._pending_hosts(services)
        return {
            service: (backends.lasting_nodes | pending[service]) or backends.all_nodes
            for service, backends in self.backends(services).items()
        }

    def _pending_hosts(self, services: Collection[Service]) -> dict[str, set[str]]:
        """Return, by Service with `externalTrafficPolicy: Local`, where its pending pods may run.

        Pending pods may not be in an EndpointSlice yet, so they are matched by the selector.
        """
        local = defaultdict(list)
        for service in (service for service in services if service.local_pods):
            local[service.namespace].append(service)
        hosts: dict[str, set[str]] = defaultdict(set)
        eligible: dict[int, NodeNames] = {}  # by a hash of the spec, which replicas share
        for pod in self.pods_anywhere("status.phase=Pending") if local else ():
            pod_labels = labels(pod.obj).items()
            selecting = [
                s for s in local[pod.namespace] if (s.local_pods or {}).items() <= pod_labels
            ]
            if not selecting or is_terminating(pod.obj):
                continue
            if (spec_hash := hash(msgspec.json.encode(pod.pod))) not in eligible:
                node = scheduling.node_of(pod)
                eligible[spec_hash] = (
                    frozenset([node]) if node else scheduling.predict(pod, self.nodes).names
                )
            for service in selecting:
                hosts[str(service)] |= eligible[spec_hash]
        return hosts


class RecoveredSpeakers(Speakers):
    """The speakers after recovery: one runs on each eligible node, and FRR has sent its routes."""

    @cached_property
    def routing(self) -> NodeNames:
        return self.ready

    @cached_property
    def started(self) -> NodeNames:
        nodes = self._snapshot.nodes if self.workload else ()
        return super().started | scheduling.predict(self.workload, nodes).names
