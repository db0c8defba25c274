"""A stand-in for every node's kubelet: it reports bound pods as running, and runs nothing."""

import ipaddress
import itertools
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from .api import Api, ApiError, Obj, timestamp

_POD_NETWORK = ipaddress.ip_address("198.18.0.1")  # written into statuses, never dialled
_LONG_AGO = "2026-01-01T00:00:00Z"  # so that minReadySeconds costs a test no time


class Kubelet:
    """Starts and stops pods."""

    def __init__(self, api: Api, stop: threading.Event, on_start: Callable[[Obj], None]) -> None:
        self._api = api
        self._on_start = on_start
        self._unready_nodes: set[str] = set()
        self._failures: dict[str, str] = {}
        self._uncreatable: dict[str, tuple[str, str]] = {}  # by node, an event's reason and message
        self.dead_nodes: set[str] = set()  # their pods neither start nor finish terminating
        self.start_seconds = 0.0  # that each new pod takes
        self._starts: dict[str, float] = {}  # by the pod's uid
        self._numbers = itertools.count()
        api.watch("Pod", self._tend, stop)

    def fail(self, image_part: str, reason: str) -> None:
        """Keep containers with such an image waiting, with a reason such as ImagePullBackOff."""
        self._failures = {**self._failures, image_part: reason}
        self._tend_all()

    def keep_unready(self, node: str) -> None:
        """Let the containers on a node run, and fail their readiness probes."""
        self._unready_nodes = {*self._unready_nodes, node}
        self._tend_all()

    def fail_to_create(self, node: str, reason: str, message: str) -> None:
        """Keep a node's new pods `ContainerCreating`, with an event such as FailedMount."""
        self._uncreatable = {**self._uncreatable, node: (reason, message)}

    def reboot(self, node: str) -> None:
        """Start a node's containers again. They are not ready until `recover`."""
        self.keep_unready(node)
        for pod in self._pods_on(node):
            now = timestamp()
            end = {"exitCode": 255, "reason": "Unknown", "startedAt": now, "finishedAt": now}
            statuses = [
                each | {"restartCount": each["restartCount"] + 1, "lastState": {"terminated": end}}
                for each in pod["status"]["containerStatuses"]
            ]
            self._api.patch(pod, {"status": {"containerStatuses": statuses}}, "status")
        self.restart(node)

    def restart(self, node: str) -> None:
        """A kubelet that starts admits its pods anew, each by its own selector."""
        labels = self._api.get("Node", node)["metadata"]["labels"]
        for pod in self._pods_on(node):
            if not pod["spec"].get("nodeSelector", {}).items() <= labels.items():
                refused = {"phase": "Failed", "reason": "NodeAffinity"}
                self._api.patch(pod, {"status": refused}, "status")

    def recover(self) -> None:
        """Let every container start and become ready, on every node."""
        faults = (self._failures, self._uncreatable, self.dead_nodes, self._unready_nodes)
        if any(faults) or self.start_seconds:
            self.start_seconds, self._failures, self._uncreatable = 0, {}, {}
            self.dead_nodes, self._unready_nodes = set(), set()
            self._tend_all()

    def _pods_on(self, node: str) -> list[Obj]:
        return [pod for pod in self._api.list("Pod") if pod["spec"].get("nodeName") == node]

    def _tend_all(self) -> None:
        for pod in self._api.list("Pod"):
            self._tend(pod)

    def _tend(self, pod: Obj) -> None:
        if pod["spec"].get("nodeName") in self.dead_nodes:
            return
        if pod["metadata"].get("deletionTimestamp"):
            self._api.delete(pod)
            return
        node = pod["spec"].get("nodeName")
        if not node or pod["status"]["phase"] == "Failed":
            return
        event = self._uncreatable.get(node) if pod["status"]["phase"] == "Pending" else None
        is_due = self._is_due(pod) and not event
        containers = [self._container(c, node, is_due=is_due) for c in pod["spec"]["containers"]]
        if _gist(pod["status"].get("containerStatuses", [])) == _gist(containers):
            return
        if event:
            self._tell(pod, *event)
        is_running = all("running" in each["state"] for each in containers)
        if is_running:
            self._on_start(pod)
        ready = str(all(each["ready"] for each in containers))
        address = pod["status"].get("podIP") or str(_POD_NETWORK + next(self._numbers))
        status = {
            "phase": "Running" if is_running else "Pending",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [
                {"type": "PodScheduled", "status": "True"},
                {"type": "Ready", "status": ready, "lastTransitionTime": _LONG_AGO},
            ],
            "containerStatuses": containers,
        }
        self._api.patch(pod, {"status": status}, "status", manager="kubelet")

    def _tell(self, pod: Obj, reason: str, message: str) -> None:
        subject = {field: pod["metadata"][field] for field in ("name", "namespace", "uid")}
        event = {"apiVersion": "v1", "kind": "Event", "involvedObject": {"kind": "Pod", **subject}}
        metadata = {"name": subject["uid"], "namespace": subject["namespace"]}
        said = {"reason": reason, "message": message, "lastTimestamp": timestamp()}
        self._api.apply({**event, "metadata": metadata, "type": "Warning", **said})

    def _is_due(self, pod: Obj) -> bool:
        metadata = pod["metadata"]
        if not self.start_seconds or pod["status"].get("phase") == "Running":
            return True
        if metadata["uid"] not in self._starts:
            later = threading.Timer(self.start_seconds + 0.01, self._tend_again, [metadata])
            later.daemon = True
            later.start()
        end = self._starts.setdefault(metadata["uid"], time.monotonic() + self.start_seconds)
        return time.monotonic() >= end

    def _tend_again(self, metadata: Obj) -> None:
        with suppress(ApiError):  # it has just gone
            if pod := self._api.get("Pod", metadata["name"], metadata["namespace"]):
                self._tend(pod)

    def _container(self, container: Obj, node: str, *, is_due: bool) -> Obj:
        reasons = [why for part, why in self._failures.items() if part in container["image"]]
        reasons = reasons if is_due else ["ContainerCreating"]
        return {
            "name": container["name"],
            "image": container["image"],
            "imageID": "" if "Image" in "".join(reasons) or not is_due else container["image"],
            "restartCount": 0,
            "ready": not reasons and node not in self._unready_nodes,
            "state": {"waiting": {"reason": reasons[0]}} if reasons else {"running": {}},
        }


def _gist(statuses: list[Obj]) -> list[tuple[Obj | None, bool]]:
    return [(each["state"].get("waiting"), each["ready"]) for each in statuses]
