"""The cluster as it will be once all is well again, by which a change is judged too."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from ..kube import scheduling
from ..kube.kinds import POD
from ..kube.objects import is_terminating, labels
from ..kube.scheduling import Node
from ..kube.workloads import Workload
from ..metallb.services import Service
from .snapshot import Listing, Snapshot


class Recovered(Snapshot):
    """The same look, with every node up and every pod ready."""

    def __init__(self, now: Snapshot) -> None:
        super().__init__(now._cluster)
        self.is_narrow, self.is_recovered = now.is_narrow, True
        self._now, self._lists, self.namespaces = now, now._lists, now.namespaces

    @cached_property
    def nodes(self) -> Listing[Node]:
        return Listing(node.recovered() for node in self._now.nodes)

    @cached_property
    def services(self) -> Listing[Service]:
        return self._now.services

    def endpoints(self, services: Collection[Service]) -> dict[str, set[str]]:
        """Return where each Service's pods are, or may come to be, ready or not."""
        # These first: one that starts meanwhile then shows among the endpoints.
        coming = {str(service): self._pending_hosts(service) for service in services}
        return {
            service: (found.lasting_nodes | coming[service]) or found.all_nodes
            for service, found in self.backends(services).items()
        }

    def _pending_hosts(self, service: Service) -> set[str]:
        """A pod is no endpoint until it has an address."""
        hosts: set[str] = set()
        for pod in self._pending[service.namespace] if service.local_pods else ():
            if (service.local_pods or {}).items() <= labels(pod.obj).items():
                node = scheduling.node_of(pod)
                hosts |= {node} if node else scheduling.predict(pod, self.nodes).names
        return hosts

    @cached_property
    def _pending(self) -> dict[str, list[Workload]]:
        by_namespace = defaultdict(list)
        for pod in map(Workload, self.stream(POD, "", fields="status.phase=Pending")):
            if not is_terminating(pod.obj):
                by_namespace[pod.namespace].append(pod)
        return by_namespace
