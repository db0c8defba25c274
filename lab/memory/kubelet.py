"""Every node's kubelet. Pods pull, start, become ready and stop, as the clock moves."""

from collections.abc import Callable

from metallb_charm.kube.objects import condition, dig, is_terminating, key

from ..api import Obj
from .controllers import is_ready
from .store import Store


class Kubelet:
    """Set its fields to make pods slow or faulty."""

    def __init__(self, store: Store, on_start: Callable[[Obj], None]) -> None:
        self.pull_seconds = 2.0  # for an image that the node does not have yet
        self.ready_seconds = 2.0
        self.stop_seconds = 1.0
        self.unpullable: set[str] = set()  # parts of images' names
        self.crashing: set[str] = set()  # the same; these stop running pods too
        self.crashing_on: set[str] = set()  # nodes whose speaker does
        self.stalled: set[str] = set()  # nodes on which no new pod gets as far as its pull
        self.unready: set[str] = set()  # nodes whose pods run and fail their probes
        self.started: list[Obj] = []  # every pod that ever ran
        self._store = store
        self._on_start = on_start
        self._pulled: set[tuple[str, str]] = set()
        self._moments: dict[tuple[str, str], float] = {}

    def recover(self) -> None:
        """Lift every fault."""
        self.unpullable, self.crashing, self.stalled, self.unready = set(), set(), set(), set()
        self.crashing_on = set()

    def tend(self, pod: Obj) -> None:
        """Bring one bound pod's status up to now."""
        node = self._store.get("Node", pod["spec"]["nodeName"])
        if not node:
            self._store.drop(pod)
        elif not is_ready(node):
            self._store.amend(pod, {"status": {"conditions": self._conditions(pod, ready=False)}})
        elif not is_terminating(pod):
            self._run(pod)
        elif self._has_lasted(pod, "stopping", self.stop_seconds):
            self._store.drop(pod)

    def _run(self, pod: Obj) -> None:
        containers = [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]
        reasons = [self._why_waiting(pod, each["image"]) for each in containers]
        is_running, node = not any(reasons), pod["spec"]["nodeName"]
        if is_running and (pod["metadata"]["uid"], "running") not in self._moments:
            self.started.append(pod)
            self._on_start(pod)
        ready = is_running and self._has_lasted(pod, "running", self.ready_seconds)
        ready = ready and node not in self.unready
        statuses = [
            {
                "name": each["name"],
                "image": each["image"],
                "imageID": each["image"] if reason in ("", "CrashLoopBackOff") else "",
                "ready": ready,
                "state": {"waiting": {"reason": reason}} if reason else {"running": {}},
            }
            for each, reason in zip(containers, reasons, strict=True)
        ]
        phase = "Running" if set(reasons) <= {"", "CrashLoopBackOff"} else "Pending"
        status = {"phase": phase, "containerStatuses": statuses}
        if pod["spec"].get("hostNetwork"):
            addresses = dig(self._store.get("Node", node), "status", "addresses") or [{}]
            status["podIP"] = addresses[0].get("address", "")
        self._store.amend(
            pod, {"status": {**status, "conditions": self._conditions(pod, ready=ready)}}
        )

    def _why_waiting(self, pod: Obj, image: str) -> str:
        node = pod["spec"]["nodeName"]
        if dig(pod, "status", "phase") != "Running":
            if node in self.stalled or self._lacks_a_volume(pod):
                return "ContainerCreating"
            if (node, image) not in self._pulled:
                if any(part in image for part in self.unpullable):
                    return "ImagePullBackOff"
                if not self._has_lasted(pod, "pulling", self.pull_seconds):
                    return "ContainerCreating"
                self._pulled.add((node, image))
        crashing = self.crashing | ({"/speaker"} if node in self.crashing_on else set())
        return "CrashLoopBackOff" if any(part in image for part in crashing) else ""

    def _lacks_a_volume(self, pod: Obj) -> bool:
        sources = (("Secret", "secret", "secretName"), ("ConfigMap", "configMap", "name"))
        return any(
            not self._store.get(kind, volume[source][field], key(pod).namespace)
            for volume in pod["spec"].get("volumes", [])
            for kind, source, field in sources
            if source in volume and not volume[source].get("optional")
        )

    def _has_lasted(self, pod: Obj, state: str, seconds: float) -> bool:
        clock = self._store.clock
        end = self._moments.setdefault((pod["metadata"]["uid"], state), clock.monotonic() + seconds)
        return clock.has_passed(end)

    def _conditions(self, pod: Obj, *, ready: bool) -> list[Obj]:
        last = condition(pod, "Ready")
        if last.get("status") != str(ready):
            now = self._store.clock.timestamp()
            last = {"type": "Ready", "status": str(ready), "lastTransitionTime": now}
        return [{"type": "PodScheduled", "status": "True"}, last]
