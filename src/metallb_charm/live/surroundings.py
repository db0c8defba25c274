"""The cluster around MetalLB: nodes, Services and pods, each read once and only if asked for."""

from collections.abc import Collection, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from ..kube.client import PAGE, Cluster, Refused
from ..kube.objects import (
    ENDPOINT_SLICE,
    NAMESPACE,
    NODE,
    POD,
    SERVICE,
    Kind,
    Obj,
    key,
    labels,
    name,
    spec,
)
from ..kube.scheduling import Node
from ..metallb import components
from ..metallb.components import Component
from ..metallb.kinds import CONFIGURATION_STATE
from ..metallb.services import Service

# What a routine status check reads at most, so that its cost does not grow with the cluster.
SAMPLE_NODES = 100
SAMPLE_SERVICES = 500
_SAMPLE_SLICES = 300
_NAMES_IN_A_QUERY = 100
_SERVICE_NAME = "kubernetes.io/service-name"


@dataclass
class Backends:
    """A Service's endpoints."""

    nodes: set[str] = field(default_factory=set)  # of those that serve; "" for one without a node
    has_pods: bool = False  # serving or not


class Surroundings:
    """A snapshot that fills as it is used. With `sample`, only the start of a long list is read."""

    def __init__(self, cluster: Cluster, *, sample: bool = False) -> None:
        self.cluster = cluster
        self.is_sample = sample
        self._lists: dict[tuple[Kind, str, str], list[Obj]] = {}
        self._reports: dict[tuple[Kind, str], list[Obj]] = {}
        self._namespaces: Mapping[str, Mapping[str, str]] | None = None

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
        labels: str = "",
        if_defined: bool = False,
    ) -> Iterator[Obj]:
        """Every object of a kind, or one more than the sample. Not kept."""
        most = sample + 1 if self.is_sample else None
        page = most or PAGE
        found = self.cluster.list(
            kind, namespace, labels=labels, fields=fields, page=page, if_defined=if_defined
        )
        return islice(found, most)

    def is_whole(self, found: Sized, sample: int) -> bool:
        """Whether what `read` gave is all that there is."""
        return not self.is_sample or len(found) <= sample

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes."""
        return [Node.of(obj) for obj in self.read(NODE, SAMPLE_NODES)]

    @property
    def has_all_nodes(self) -> bool:
        """Whether `nodes` is the whole cluster."""
        return self.is_whole(self.nodes, SAMPLE_NODES)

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
        """Each namespace's labels. A part would shut the rest out of a pool, so all or none."""
        if self._namespaces is None:
            found = {name(obj): labels(obj) for obj in self.read(NAMESPACE, SAMPLE_SERVICES)}
            self._namespaces = found if self.is_whole(found, SAMPLE_SERVICES) else {}
        return self._namespaces

    def endpoints(self, services: Collection[Service]) -> dict[str, set[str]]:
        """For each Service, the nodes of its serving endpoints. A sample leaves some out."""
        return {service: found.nodes for service, found in self.backends(services).items()}

    def backends(self, services: Collection[Service]) -> dict[str, Backends]:
        """For each Service, what stands behind it. A sample leaves some out."""
        asked = list(services)[:_NAMES_IN_A_QUERY] if self.is_sample else services
        found = {str(service): Backends() for service in asked}
        if not (names := sorted({service.name for service in asked})):
            return {}
        query = _SERVICE_NAME + (
            f" in ({','.join(names)})" if len(names) <= _NAMES_IN_A_QUERY else ""
        )
        seen = 0
        for part in self.read(ENDPOINT_SLICE, _SAMPLE_SLICES, labels=query):
            seen += 1
            behind = found.get(f"{key(part).namespace}/{labels(part)[_SERVICE_NAME]}", Backends())
            for endpoint in part.get("endpoints") or []:
                behind.has_pods = True
                state = endpoint.get("conditions") or {}
                if state.get("ready", True) or state.get("serving"):
                    behind.nodes.add(endpoint.get("nodeName", ""))
        return {} if self.is_sample and seen > _SAMPLE_SLICES else found

    def reports(self, kind: Kind, namespace: str) -> list[Obj]:
        """The objects of a kind that MetalLB writes about itself, or a sample."""
        if (kind, namespace) not in self._reports:
            sample = SAMPLE_NODES if kind is CONFIGURATION_STATE else SAMPLE_SERVICES
            found = self.read(kind, sample, namespace, if_defined=True)
            self._reports[kind, namespace] = list(found)
        return self._reports[kind, namespace]

    def pods(self, namespace: str) -> list[Component]:
        """Every pod in MetalLB's namespace, whatever made it."""
        return components.among(self.listed(POD, namespace))
