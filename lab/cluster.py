"""The lab as a whole, and the things that a test or a demo puts into it."""

import itertools
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from . import binaries, control_plane
from .api import Api, ApiError, Obj, eventually
from .kubelet import Kubelet
from .webhook import Webhook

_NODE_NUMBERS = itertools.count()
_CLUSTER_WIDE = (
    *(
        "ValidatingWebhookConfiguration",
        "MutatingWebhookConfiguration",
        "ValidatingAdmissionPolicy",
    ),
    *("ValidatingAdmissionPolicyBinding", "CustomResourceDefinition", "ClusterRoleBinding"),
    *("ClusterRole", "PriorityClass"),
)
_NAMESPACED = (
    *(
        "DaemonSet",
        "Deployment",
        "StatefulSet",
        "ReplicaSet",
        "ControllerRevision",
        "Service",
        "Pod",
    ),
    *("EndpointSlice", "Endpoints", "RoleBinding", "Role", "ServiceAccount", "Secret", "ConfigMap"),
    *("NetworkPolicy", "Event", "LimitRange", "ResourceQuota"),
)


def node(name: str, labels: Mapping[str, str] | None = None, taints: Sequence[str] = ()) -> Obj:
    """A ready Linux node. Taints are spelled as for kubectl."""
    parsed = []
    for taint in taints:
        pair, _, effect = taint.partition(":")
        key, _, value = pair.partition("=")
        parsed.append({"key": key, "value": value, "effect": effect})
    capacity = {"cpu": "4", "memory": "8Gi", "pods": "110"}
    number = next(_NODE_NUMBERS)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/hostname": name,
                **(labels or {}),
            },
        },
        "spec": {"taints": parsed},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [
                {"type": "InternalIP", "address": f"127.1.{number // 250 % 250}.{number % 250 + 1}"}
            ],
        },
    }


@dataclass
class Cluster:
    """A control plane, whatever runs its pods."""

    plane: control_plane.ControlPlane
    api: Api
    units: ExitStack = field(default_factory=ExitStack, init=False)  # to end with the cluster

    def add_nodes(self, *nodes: Obj) -> None:
        """Register nodes, without the not-ready taint that admission gives a new one."""
        for each in nodes:
            self.api.patch(self.api.create(each), {"spec": {"taints": each["spec"]["taints"]}})

    def add_namespace(self, name: str, labels: Mapping[str, str] | None = None) -> None:
        """Make a namespace in which pods can be created."""
        metadata = {"name": name, "labels": labels or {}}
        self.api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        eventually(lambda: self.api.get("ServiceAccount", "default", name), "a service account")

    def pods(self, component: str, namespace: str = "") -> list[Obj]:
        """The pods of MetalLB's speaker or controller that are not on their way out."""
        found = self.api.list("Pod", namespace, f"component={component}")
        return [pod for pod in found if not pod["metadata"].get("deletionTimestamp")]

    def nodes_with(self, component: str) -> list[str]:
        """Where the real scheduler bound those pods."""
        return sorted(pod["spec"].get("nodeName", "(pending)") for pod in self.pods(component))

    def kubectl(self, *arguments: str, stdin: str | None = None) -> str:
        """Run kubectl as the administrator."""
        flags = [f"--kubeconfig={self.api.kubeconfig}", f"--cache-dir={self.plane.folder}/kubectl"]
        command = [str(self.plane.binaries / "kubectl"), *flags, *arguments]
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, env={})
        if result.returncode:
            raise RuntimeError(result.stderr)
        return result.stdout


@dataclass
class Lab(Cluster):
    """A control plane with its stand-ins."""

    kubelet: Kubelet
    webhook: Webhook

    def __post_init__(self) -> None:
        self._built_in = {
            uid for kind in (*_CLUSTER_WIDE, "Namespace") for uid in self._by_uid(kind)
        }

    def reset(self) -> None:
        """Go back to an empty cluster, faster than the namespace controller would."""
        self.units.close()
        self.kubelet.recover()
        for kind in _CLUSTER_WIDE:
            for obj in self._added(kind):
                self.api.delete(obj)
        eventually(lambda: not self.api.list("CustomResourceDefinition"), "the CRDs to go")
        self.webhook.reset()
        for namespace in self._added("Namespace"):
            self.api.delete(namespace)
            self.finish_deleting(namespace["metadata"]["name"])
        self.api.call("DELETE", self.api.path("Node"))

    def finish_deleting(self, namespace: str) -> None:
        """Empty a terminating namespace of the kinds that tests use, and let it go."""
        for kind in _NAMESPACED:
            self.api.call("DELETE", self.api.path(kind, "", namespace), gracePeriodSeconds="0")

        def is_gone() -> bool:
            if not (left := self.api.get("Namespace", namespace)):
                return True
            with suppress(ApiError):  # the namespace controller is at it too
                path = self.api.path("Namespace", namespace) + "/finalize"
                self.api.call("PUT", path, {**left, "spec": {"finalizers": []}})
            return not self.api.get("Namespace", namespace)

        eventually(is_gone, f"namespace {namespace} to go")

    def _added(self, kind: str) -> list[Obj]:
        return [obj for uid, obj in self._by_uid(kind).items() if uid not in self._built_in]

    def _by_uid(self, kind: str) -> dict[str, Obj]:
        return {obj["metadata"]["uid"]: obj for obj in self.api.list(kind)}


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder for one lab. While it is there, SIGTERM unwinds the stack as Ctrl-C does."""
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        with tempfile.TemporaryDirectory(prefix="metallb-lab-") as folder:
            yield Path(folder)
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def start() -> Iterator[Lab]:
    """Start a lab, from the main thread. Raises binaries.Unavailable where there can be none."""
    programs = binaries.control_plane()
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        plane, api = stack.enter_context(control_plane.running(folder, programs))
        stop = threading.Event()
        stack.callback(stop.set)
        webhook = Webhook(api, plane.webhook_socket, stop)
        stack.callback(webhook.close)
        lab = Lab(plane, api, Kubelet(api, stop, webhook.on_pod_start), webhook)
        with lab.units:
            yield lab
