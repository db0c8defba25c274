"""The cluster around MetalLB: nodes, Services and pods, each read once and only if asked for."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import islice

from ..kube import scheduling
from ..kube.client import PAGE, Cluster, Refused
from ..kube.objects import (
    ENDPOINT_SLICE,
    NAMESPACE,
    NODE,
    POD,
    SERVICE,
    Kind,
    Obj,
    dig,
    is_leaving,
    key,
    labels,
    name,
    spec,
)
from ..kube.scheduling import Node
from ..kube.workloads import Workload
from ..metallb import components
from ..metallb.components import Component
from ..metallb.services import Service

# What a routine status check reads at most, so that its cost does not grow with the cluster.
SAMPLE_NODES = 100
SAMPLE_SERVICES = 500
_NAMES_IN_A_QUERY = 100
_SERVICE_NAME = "kubernetes.io/service-name"


class Surroundings:
    """A snapshot that fills as it is used. With `sample`, only the start of a long list is read."""

    def __init__(self, cluster: Cluster, *, sample: bool = False) -> None:
        self.cluster = cluster
        self.is_sample = sample
        self._lists: dict[tuple[Kind, str, str], list[Obj]] = {}
        self._namespaces: dict[str, Mapping[str, str]] | None = None

    def listed(
        self, kind: Kind, namespace: str = "", labels: str = "", *, if_defined: bool = False
    ) -> list[Obj]:
        """Every object of a kind, never a sample."""
        if (kind, namespace, labels) not in self._lists:
            found = self.cluster.list(kind, namespace, labels=labels, if_defined=if_defined)
            self._lists[kind, namespace, labels] = list(found)
        return self._lists[kind, namespace, labels]

    def read(
        self,
        kind: Kind,
        sample: int,
        namespace: str = "",
        fields: str = "",
        *,
        if_defined: bool = False,
    ) -> Iterator[Obj]:
        """Every object of a kind, or one more than the sample. Not kept."""
        most = sample + 1 if self.is_sample else None
        page = most or PAGE
        found = self.cluster.list(kind, namespace, fields=fields, page=page, if_defined=if_defined)
        return islice(found, most)

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes."""
        return [Node.of(obj) for obj in self.read(NODE, SAMPLE_NODES)]

    @property
    def has_all_nodes(self) -> bool:
        """Whether `nodes` is the whole cluster."""
        return not self.is_sample or len(self.nodes) <= SAMPLE_NODES

    @cached_property
    def services(self) -> list[Service]:
        """The LoadBalancer Services."""
        try:
            found = self.read(SERVICE, SAMPLE_SERVICES, fields="spec.type=LoadBalancer")
            return [Service.of(obj) for obj in found]
        except Refused:  # Kubernetes before 1.31 cannot filter by type
            found = self.read(SERVICE, SAMPLE_SERVICES)
            return [Service.of(obj) for obj in found if spec(obj).get("type") == "LoadBalancer"]

    def services_of(self, component: Component) -> list[Service]:
        """The Services of the class that this MetalLB looks after, as its release reads them."""
        served, release = component.served_class, component.release
        return [s.as_read_by(release) for s in self.services if s.load_balancer_class == served]

    def namespaces(self) -> Mapping[str, Mapping[str, str]]:
        """Each namespace's labels."""
        if self._namespaces is None:
            self._namespaces = {name(obj): labels(obj) for obj in self.cluster.list(NAMESPACE)}
        return self._namespaces

    def endpoints(self, services: Collection[Service]) -> dict[str, set[str]]:
        """For each Service, the nodes of its serving endpoints. A sample leaves some out."""
        asked = list(services)[:_NAMES_IN_A_QUERY] if self.is_sample else services
        found: dict[str, set[str]] = {str(service): set() for service in asked}
        names = sorted({service.name for service in asked})
        query = _SERVICE_NAME + (
            f" in ({','.join(names)})" if len(names) <= _NAMES_IN_A_QUERY else ""
        )
        for part in self.cluster.list(ENDPOINT_SLICE, labels=query) if names else ():
            nodes = found.get(f"{key(part).namespace}/{labels(part)[_SERVICE_NAME]}", set())
            for endpoint in part.get("endpoints") or []:
                state = endpoint.get("conditions") or {}
                if state.get("ready", True) or state.get("serving"):
                    nodes.add(endpoint.get("nodeName", ""))
        return found

    def pods(self, namespace: str) -> list[Component]:
        """Every pod in MetalLB's namespace, whatever made it."""
        return components.among(self.listed(POD, namespace))

    def nodes_running(self, workload: Workload) -> list[Node]:
        """The nodes that have a pod of this live workload now."""
        if not workload:
            return []
        if workload.is_daemon_set and workload.is_settled:
            # The counts vouch for the prediction, which saves reading a pod for every node.
            expected = scheduling.predict(workload, self.nodes).eligible
            strays = dig(workload.obj, "status", "numberMisscheduled")
            if len(expected) == workload.counts.wanted and not strays:
                return list(expected)
        pods = self.cluster.list(
            POD, workload.namespace, labels=workload.pod_query, fields="status.phase=Running"
        )
        names = {spec(pod).get("nodeName") for pod in pods if not is_leaving(pod)}
        return [node for node in self.nodes if node.name in names]
