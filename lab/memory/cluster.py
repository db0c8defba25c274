"""The in-memory cluster as a whole, and the things that a test puts into it."""

import importlib
import ipaddress
import pkgutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import cache, partial
from types import ModuleType
from unittest.mock import patch

import metallb_charm
from metallb_charm.kube import credentials
from metallb_charm.kube.kinds import CLUSTER_ROLE_BINDING
from metallb_charm.kube.objects import header, is_terminating, labels

from ..api import Obj
from . import controllers, metallb
from .clock import Clock
from .kubelet import Kubelet
from .rest import Call, Rest
from .store import Failure, Store


class MemoryCluster(Store):
    """Its controllers act after each write of the charm's, and whenever time passes."""

    def __init__(self, *nodes: Obj) -> None:
        super().__init__(Clock(self._run_controllers))
        self.admission.append(partial(metallb.validate, self))
        self.kubelet = Kubelet(self, partial(metallb.make_key, self))
        self.rest = Rest(self, self._on_write)
        self.writes: list[Call] = []  # the charm's, without dry runs
        # Called once a write is stored, and before the charm hears of it.
        self.after_write: Callable[[], None] = lambda: None
        self.after_step: Callable[[], None] = lambda: None  # of the controllers and kubelets
        for each in nodes:
            self.put(each)
        self.add_namespace("default")

    @contextmanager
    def connected(self) -> Iterator["MemoryCluster"]:
        """Meanwhile every `kube.client.Cluster` talks to this one, and the charm keeps its time."""
        clock = self.clock

        class Dates(datetime):
            @classmethod
            def now(cls, tz: object = None) -> datetime:  # type: ignore[override]
                return clock.now()

        with ExitStack() as stack:
            stack.enter_context(patch.object(credentials, "connect", lambda *_, **__: self.rest))
            for module in _charm_modules():
                for name, real, fake in (("time", time, clock), ("datetime", datetime, Dates)):
                    if vars(module).get(name) is real:
                        stack.enter_context(patch.object(module, name, fake))
            yield self

    def advance(self, seconds: float = 60) -> None:
        """Let Kubernetes act on what the test has changed, and time pass."""
        self._run_controllers()
        self.clock.sleep(seconds)

    def pods(self, component: str) -> list[Obj]:
        """The pods of MetalLB's speaker or controller that are not on their way out."""
        found = (pod for pod in self.all("Pod") if labels(pod).get("component") == component)
        return [pod for pod in found if not is_terminating(pod)]

    def nodes_with(self, component: str) -> list[str]:
        """Where those pods are bound."""
        return sorted(pod["spec"].get("nodeName", "(pending)") for pod in self.pods(component))

    def set_node_ready(self, name: str, *, is_ready: bool) -> None:
        """On a node that is down, pods are unready, and neither start nor finish terminating."""
        conditions = [{"type": "Ready", "status": "True" if is_ready else "Unknown"}]
        self.amend(self.get("Node", name), {"status": {"conditions": conditions}})

    def deny(self, is_denied: Callable[[str, Obj], bool], reason: str = "not allowed") -> None:
        """Add a policy, which sees CREATE, UPDATE or DELETE and the object."""

        def check(operation: str, obj: Obj) -> None:
            if is_denied(operation, obj):
                raise Failure(403, f'admission webhook "policy" denied the request: {reason}')

        self.admission.append(check)

    def add_namespace(self, name: str, labels: Mapping[str, str] | None = None) -> None:
        """Make a namespace, or give it other labels."""
        metadata = {"name": name, "labels": labels or {}}
        self.put({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def add_juju_binding(self, model: str, application: str, namespace: str = "") -> Obj:
        """The ClusterRoleBinding that Juju keeps for as long as an application exists."""
        name = f"{model}-{application}"
        account = {"kind": "ServiceAccount", "name": application, "namespace": namespace or model}
        binding = header(CLUSTER_ROLE_BINDING, name) | {"roleRef": {"name": name}}
        return self.current(binding) or self.put(binding | {"subjects": [account]})

    def add_service(
        self,
        name: str,
        *addresses: str,
        on: Sequence[str] = (),
        local: bool = False,
        namespace: str = "apps",
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        **spec: object,
    ) -> Obj:
        """A LoadBalancer Service as MetalLB would have served it, with pods `on` these nodes."""
        if not self.get("Namespace", namespace):
            self.add_namespace(namespace)
        identity = {"name": name, "namespace": namespace}
        marks = {"kubernetes.io/service-name": name}
        endpoints = [{"nodeName": node, "conditions": {"ready": True}} for node in on]
        part = {"kind": "EndpointSlice", "metadata": {**identity, "labels": marks}}
        self.put({"apiVersion": "discovery.k8s.io/v1", **part, "endpoints": endpoints})
        families = [f"IPv{ipaddress.ip_address(each).version}" for each in addresses] or ["IPv4"]
        usual = {
            "type": "LoadBalancer",
            "ports": [{"port": 80}],
            "selector": {"run": name},
            "externalTrafficPolicy": "Local" if local else "Cluster",
            "ipFamilies": families,
            "ipFamilyPolicy": "RequireDualStack" if families[1:] else "SingleStack",
        }
        metadata = {**identity, "labels": labels or {}, "annotations": annotations or {}}
        status = {"loadBalancer": {"ingress": [{"ip": each} for each in addresses]}}
        service = {"apiVersion": "v1", "kind": "Service", "metadata": metadata}
        return self.put({**service, "spec": usual | spec, "status": status})

    def set_endpoints(self, service: str, conditions: Mapping[str, Obj]) -> None:
        """Give a Service in `apps` one endpoint on each of these nodes, in that state."""
        endpoints = [{"nodeName": node, "conditions": state} for node, state in conditions.items()]
        self.put({**self.get("EndpointSlice", service, "apps"), "endpoints": endpoints})

    def _on_write(self, call: Call) -> None:
        self.writes.append(call)
        self.after_write()
        self._run_controllers()

    def _run_controllers(self) -> None:
        version = -1
        while version != self.version:
            version = self.version
            for daemon_set in self.all("DaemonSet"):
                controllers.run_daemon_set(self, daemon_set)
            for deployment in self.all("Deployment"):
                controllers.run_deployment(self, deployment)
            for pod in self.all("Pod"):
                if pod["spec"].get("nodeName"):
                    self.kubelet.tend(pod)
                else:
                    controllers.schedule(self, pod)
            if version != self.version:
                self.after_step()


@cache
def _charm_modules() -> list[ModuleType]:
    found = pkgutil.walk_packages(metallb_charm.__path__, "metallb_charm.")
    names = ["charm", *(each.name for each in found if not each.name.endswith("__main__"))]
    return list(map(importlib.import_module, names))
