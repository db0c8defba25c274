"""A stand-in for every node's kubelet: it reports bound pods as running, and runs nothing."""

import ipaddress
import itertools
import threading

from .api import Api, Obj

_POD_NETWORK = ipaddress.ip_address("198.18.0.1")  # written into statuses, never dialled


class Kubelet:
    """Starts and stops pods."""

    def __init__(self, api: Api, stop: threading.Event) -> None:
        self._api = api
        self._failures: dict[str, str] = {}
        self.dead_nodes: set[str] = set()  # their pods neither start nor finish terminating
        self._numbers = itertools.count()
        api.watch("Pod", self._tend, stop)

    def fail(self, image_part: str, reason: str) -> None:
        """Keep containers with such an image waiting, with a reason such as ImagePullBackOff."""
        self._failures = {**self._failures, image_part: reason}
        self._tend_all()

    def recover(self) -> None:
        """Let every container start, on every node."""
        if self._failures or self.dead_nodes:
            self._failures, self.dead_nodes = {}, set()
            self._tend_all()

    def _tend_all(self) -> None:
        for pod in self._api.list("Pod"):
            self._tend(pod)

    def _tend(self, pod: Obj) -> None:
        if pod["spec"].get("nodeName") in self.dead_nodes:
            return
        if pod["metadata"].get("deletionTimestamp"):
            self._api.delete(pod)
            return
        containers = [self._container(each) for each in pod["spec"]["containers"]]
        known = [each["state"] for each in pod["status"].get("containerStatuses", [])]
        wanted = [each["state"].get("waiting") for each in containers]
        if not pod["spec"].get("nodeName") or [state.get("waiting") for state in known] == wanted:
            return
        ready = str(all(each["ready"] for each in containers))
        address = pod["status"].get("podIP") or str(_POD_NETWORK + next(self._numbers))
        status = {
            "phase": "Running" if ready == "True" else "Pending",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [
                {"type": "PodScheduled", "status": "True"},
                {"type": "Ready", "status": ready},
            ],
            "containerStatuses": containers,
        }
        self._api.patch(pod, {"status": status}, "status", manager="kubelet")

    def _container(self, container: Obj) -> Obj:
        reasons = [why for part, why in self._failures.items() if part in container["image"]]
        return {
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "restartCount": 0,
            "ready": not reasons,
            "state": {"waiting": {"reason": reasons[0]}} if reasons else {"running": {}},
        }
