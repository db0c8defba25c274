"""A typed view of a DaemonSet, a Deployment or one of their pods."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .kinds import DAEMON_SET, DEPLOYMENT, POD
from .objects import Obj, age, annotations, condition, dig, filter_kinds, is_terminating, labels

POD_GENERATION = "pod-template-generation"  # a label on a DaemonSet's pods
POD_REVISION = "controller-revision-hash"
TEMPLATE_HASH = "pod-template-hash"  # the revision label on a Deployment's pods


class Counts(NamedTuple):
    """How many pods a workload wants, has updated and has available."""

    wanted: int
    updated: int  # pods with the current template
    available: int


@dataclass(frozen=True)
class Workload:
    """A DaemonSet, Deployment or pod, rendered or live. `Workload({})` is absent, and false."""

    obj: Obj

    def __bool__(self) -> bool:
        return bool(self.obj)

    @property
    def name(self) -> str:
        return dig(self.obj, "metadata", "name") or ""

    @property
    def namespace(self) -> str:
        return dig(self.obj, "metadata", "namespace") or ""

    @property
    def is_daemon_set(self) -> bool:
        """Whether the workload is a DaemonSet."""
        return self.obj.get("kind") == DAEMON_SET.name

    @property
    def template(self) -> Obj:
        """The pod template. For a pod, the pod itself."""
        is_pod = self.obj.get("kind") == POD.name
        return self.obj if is_pod else dig(self.obj, "spec", "template") or {}

    @property
    def pod(self) -> Obj:
        """The pod spec."""
        return self.template.get("spec") or {}

    @property
    def containers(self) -> list[Obj]:
        """Every container, init containers included."""
        return [*(self.pod.get("initContainers") or []), *(self.pod.get("containers") or [])]

    @property
    def images(self) -> set[str]:
        return {container["image"] for container in self.containers if container.get("image")}

    @property
    def pod_labels(self) -> dict[str, str]:
        """The `matchLabels` of the workload's selector."""
        return dig(self.obj, "spec", "selector", "matchLabels") or {}

    @property
    def pod_query(self) -> str:
        """The workload's selector, as the `labelSelector` of a list request."""
        return ",".join(f"{key}={value}" for key, value in self.pod_labels.items())

    @property
    def replaces_pods(self) -> bool:
        """Whether a new template replaces the pods: the updateStrategy is not OnDelete."""
        return bool(dig(self.obj, "spec", "updateStrategy", "type") != "OnDelete")

    def max_unavailable(self, nodes: int) -> int:
        """Return a DaemonSet's maxUnavailable as a number of pods, or 0 if it is invalid."""
        rolling = dig(self.obj, "spec", "updateStrategy", "rollingUpdate") or {}
        number, percent, _ = str(rolling.get("maxUnavailable", 1)).partition("%")
        if not number.isdigit():
            return 0
        return math.ceil(nodes * int(number) / 100) if percent else int(number)

    @property
    def counts(self) -> Counts:
        status = self.obj.get("status") or {}
        if self.is_daemon_set:
            fields = ("desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable")
            return Counts(*(status.get(field, 0) for field in fields))
        wanted = self.obj["spec"].get("replicas", 1)
        return Counts(wanted, status.get("updatedReplicas", 0), status.get("availableReplicas", 0))

    @property
    def is_scaled_to_zero(self) -> bool:
        return bool(dig(self.obj, "spec", "replicas") == 0)

    @property
    def is_observed(self) -> bool:
        """Whether the status describes the current spec."""
        seen = dig(self.obj, "status", "observedGeneration") or 0
        return bool(self and seen >= self.obj["metadata"].get("generation", 1))

    @property
    def is_updated(self) -> bool:
        """Whether the rollout is over: no pod has an earlier template. Some may be unready."""
        if not self.is_observed:
            return False
        pods = "currentNumberScheduled" if self.is_daemon_set else "replicas"
        existing: int = dig(self.obj, "status", pods) or 0
        return self.counts.updated >= max(existing, self.counts.wanted)

    @property
    def is_settled(self) -> bool:
        """Whether every pod is updated and available. Conditions would hide a stuck rollout."""
        return self.is_updated and self.counts.available >= self.counts.wanted

    @property
    def has_misscheduled_pods(self) -> bool:
        """For a DaemonSet, whether pods run on nodes that would get none now."""
        return bool(dig(self.obj, "status", "numberMisscheduled"))

    def selects(self, pod: "Workload") -> bool:
        return self.pod_labels.items() <= labels(pod.obj).items()

    def outdated(self, pods: Sequence["Workload"]) -> list["Workload"]:
        """Return the DaemonSet's pods that have an earlier template and are not terminating.

        `counts` misses a pod on a node whose taint the current template does not tolerate.
        """
        own_pods = list(filter(self.selects, pods))
        current_revisions = {
            labels(pod.obj).get(POD_REVISION) for pod in own_pods if self.has_current_template(pod)
        }
        old = [
            pod
            for pod in own_pods
            if current_revisions and labels(pod.obj).get(POD_REVISION) not in current_revisions
        ]
        return [pod for pod in old if not is_terminating(pod.obj)]

    def has_current_template(self, pod: "Workload") -> bool:
        """Return whether a DaemonSet's pod was made since the template last changed."""
        return labels(pod.obj).get(POD_GENERATION) == self.template_generation

    @property
    def template_generation(self) -> str | None:
        """A DaemonSet's count of its templates. Each pod has its template's number as a label."""
        return annotations(self.obj).get("deprecated.daemonset.template.generation")

    @property
    def node(self) -> str:
        """For a pod, the node that it is bound to."""
        return self.pod.get("nodeName") or ""

    @property
    def has_started(self) -> bool:
        """For a pod, whether its containers were started, even if they crash now."""
        return bool(dig(self.obj, "status", "phase") == "Running")

    @property
    def is_ready(self) -> bool:
        """For a pod, whether it is Ready and not terminating."""
        return condition(self.obj, "Ready").get("status") == "True" and not is_terminating(self.obj)

    @property
    def ports(self) -> list[Obj]:
        """The ports that the containers declare."""
        return [port for container in self.containers for port in container.get("ports") or ()]

    def is_ready_for(self, seconds: float) -> bool:
        """Return whether a pod has been Ready for this many seconds, as for `minReadySeconds`."""
        since = condition(self.obj, "Ready").get("lastTransitionTime")
        return self.is_ready and (not seconds or age(since).total_seconds() >= seconds)


def among(objects: Iterable[Obj]) -> list[Workload]:
    """Return the DaemonSets and Deployments among these objects."""
    return [Workload(obj) for obj in filter_kinds(objects, DEPLOYMENT, DAEMON_SET)]
