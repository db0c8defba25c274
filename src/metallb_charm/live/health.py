"""Why a workload is not ready, in the words of its pods and events."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from ..kube.client import Cluster
from ..kube.objects import (
    CONTROLLER_REVISION,
    EVENT,
    POD,
    REPLICA_SET,
    Obj,
    annotations,
    condition,
    dig,
    is_leaving,
    labels,
    name,
)
from ..kube.workloads import Workload
from ..words import cut

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_START_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
# A new pod is briefly unschedulable while the one that it replaces leaves.
_SCHEDULING_GRACE = timedelta(seconds=5)
_LEAVING_GRACE = timedelta(seconds=15)
_READINESS_GRACE = timedelta(minutes=2)
_REVISION = "deployment.kubernetes.io/revision"


class Trouble(NamedTuple):
    """What keeps one pod from being ready."""

    text: str
    is_failure: bool  # False where waiting should do


def progress(workload: Workload) -> str:
    """For example "speaker 2/3 ready, 1 updated"."""
    wanted, updated, available = workload.counts
    text = f"{workload.name} {min(available, wanted)}/{wanted} ready"
    return text if updated >= wanted else f"{text}, {updated} updated"


def worst(troubles: Iterable[Trouble]) -> Trouble | None:
    """The first failure, or else the first trouble."""
    return max(troubles, key=lambda each: each.is_failure, default=None)


def trouble(cluster: Cluster, workload: Workload) -> Trouble | None:
    """The worst thing that is known about an unsettled workload."""
    if workload.is_settled or not workload.is_observed:
        return None
    pods = pods_of(cluster, workload)
    # A failing pod of an earlier template says nothing about the current one.
    revision = _revision(cluster, workload)
    current = [pod for pod in pods if revision in labels(pod.obj).items()]
    is_anyone_leaving = any(is_leaving(pod.obj) for pod in pods)
    return worst(
        [
            *(found for pod in pods for found in of_leaving(pod)),
            *(
                of_pod(workload.name, pod, is_anyone_leaving=is_anyone_leaving)
                for pod in current
                if not pod.is_ready and not is_leaving(pod.obj)
            ),
            *refusals(cluster, workload, len(pods)),
        ]
    )


def pods_of(cluster: Cluster, workload: Workload) -> list[Workload]:
    """The workload's pods, read afresh."""
    found = cluster.list(POD, workload.namespace, labels=workload.pod_query)
    return [Workload(pod) for pod in found]


def of_leaving(pod: Workload) -> Iterator[Trouble]:
    """A pod that should have gone by now."""
    if _age(dig(pod.obj, "metadata", "deletionTimestamp")) > _LEAVING_GRACE:
        yield Trouble(f"pod {pod.name} does not terminate; repair or delete node {pod.node}", True)


def of_pod(workload: str, pod: Workload, *, is_anyone_leaving: bool = False) -> Trouble:
    """Why a pod is not ready."""
    scheduled = condition(pod.obj, "PodScheduled")
    if scheduled.get("status") == "False":
        reason = cut(scheduled.get("message", "").partition(" preemption:")[0], 250)
        has_waited = _age(scheduled.get("lastTransitionTime")) > _SCHEDULING_GRACE
        return Trouble(f"{workload} is Pending: {reason}", has_waited and not is_anyone_leaving)
    subject = f"{workload} on {pod.node or 'no node yet'}"
    for container in container_statuses(pod):
        waiting = dig(container, "state", "waiting") or {}
        if waiting.get("reason") in _PULL_FAILURES:
            fix = "check image-registry and its secrets"
            return Trouble(f"{workload} cannot pull {container['image']}; {fix}", True)
        if waiting.get("reason") == "CrashLoopBackOff":
            logs = f"kubectl logs -p -n {pod.namespace} {pod.name}"
            logs += f" -c {container['name']}" if len(pod.containers) > 1 else ""
            return Trouble(f"{subject} is in a crash loop; see `{logs}`", True)
        if waiting.get("reason") in _START_FAILURES:
            return Trouble(f"{subject} cannot start: {cut(waiting.get('message', ''), 200)}", True)
    is_running = dig(pod.obj, "status", "phase") == "Running"
    if (
        is_running
        and _age(condition(pod.obj, "Ready").get("lastTransitionTime")) > _READINESS_GRACE
    ):
        return Trouble(f"{subject} stays unready; check that node, and the pod's log", True)
    return Trouble(f"{subject} is not ready", False)


def container_statuses(pod: Workload) -> list[Obj]:
    """What the kubelet says of each container."""
    status = pod.obj.get("status") or {}
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def refusals(cluster: Cluster, workload: Workload, existing: int) -> Iterator[Trouble]:
    """Why the API server does not let the workload have all of its pods."""
    refusal = condition(workload.obj, "ReplicaFailure").get("message")
    if workload.is_daemon_set and existing < workload.counts.wanted:
        refusal = _last_refusal(cluster, workload)
    if refusal:
        # Pods are created before their service account is known to admission, now and then.
        is_passing = "serviceaccount" in refusal and "not found" in refusal
        why = cut(refusal.rpartition("is forbidden: ")[2], 300)
        yield Trouble(f"{workload.name} pods are refused: {why}", not is_passing)


def _revision(cluster: Cluster, workload: Workload) -> tuple[str, str | None]:
    """The label that the pods of the current template carry."""

    def number(obj: Obj) -> int:
        return int(obj.get("revision") or annotations(obj).get(_REVISION, 0))

    kind, label = REPLICA_SET, "pod-template-hash"
    if workload.is_daemon_set:
        kind, label = CONTROLLER_REVISION, "controller-revision-hash"
    history = cluster.list(kind, workload.namespace, labels=workload.pod_query)
    return label, labels(max(history, key=number, default={})).get(label)


def _last_refusal(cluster: Cluster, daemon_set: Workload) -> str:
    """A DaemonSet has no conditions. Only its events say why a pod was not created."""
    query = f"involvedObject.uid={daemon_set.obj['metadata']['uid']}"
    events = cluster.list(EVENT, daemon_set.namespace, fields=query)
    creations = [e for e in events if e.get("reason") in ("FailedCreate", "SuccessfulCreate")]
    last = max(creations, key=lambda e: (e.get("lastTimestamp") or "", name(e)), default={})
    return str(last["message"]) if last.get("reason") == "FailedCreate" else ""


def _age(timestamp: str | None) -> timedelta:
    now = datetime.now(timezone.utc)
    return now - (datetime.fromisoformat(timestamp.replace("Z", "+00:00")) if timestamp else now)
