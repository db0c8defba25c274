"""Why a workload is not ready, in the words of its pods and events."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import NamedTuple

from ..kube import scheduling
from ..kube.client import Cluster
from ..kube.objects import (
    CONTROLLER_REVISION,
    EVENT,
    POD,
    REPLICA_SET,
    Obj,
    annotations,
    condition,
    created,
    dig,
    is_terminating,
    labels,
    name,
)
from ..kube.times import age
from ..kube.workloads import Workload
from ..metallb import logs
from ..metallb.causes import Cause, cause
from ..metallb.components import Component
from .snapshot import SAMPLE_NODES, Snapshot

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_START_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
# A new pod is briefly unschedulable while the one that it replaces leaves.
_SCHEDULING_GRACE = timedelta(seconds=5)
_LEAVING_GRACE = timedelta(seconds=15)
_READINESS_GRACE = timedelta(minutes=2)
_STARTING_GRACE = timedelta(minutes=10)  # which has to cover a slow pull
_BETWEEN_CRASHES = timedelta(minutes=6)
_LAST_WORDS = 50  # lines
_REVISION = "deployment.kubernetes.io/revision"


class Trouble(NamedTuple):
    """What keeps one pod from being ready."""

    text: str
    is_failure: bool  # False where waiting should do
    cause: Cause | None = None

    @classmethod
    def of(cls, found: Cause, *, is_failure: bool = True) -> "Trouble":
        """The fix is worth telling only once waiting will not do."""
        return cls(str(found) if is_failure else found.account, is_failure, found)


def progress(workload: Workload) -> str:
    """For example "speaker 2/3 ready, 1 updated"."""
    wanted, updated, available = workload.counts
    text = f"{workload.name} {min(available, wanted)}/{wanted} ready"
    return text if updated >= wanted else f"{text}, {updated} updated"


def worst(troubles: Iterable[Trouble]) -> Trouble | None:
    """The first failure, or else the first trouble."""
    return max(troubles, key=lambda each: each.is_failure, default=None)


def trouble(cluster: Cluster, workload: Workload) -> Trouble | None:
    """The worst thing that is known about an unsettled workload, from a bounded number of pods."""
    if workload.is_settled or not workload.is_observed:
        return None
    # A failing pod of an earlier template says nothing about the current one.
    label, revision = ("", None) if workload.is_updated else _revision(cluster, workload)
    pods = _some_pods(cluster, workload)
    existing = len(pods)
    if existing > SAMPLE_NODES:  # these two pages are where a stalled rollout shows
        existing = dig(workload.obj, "status", "currentNumberScheduled") or 0
        pods += _some_pods(cluster, workload, labels=f",{label}={revision}") if revision else []
        pods += _some_pods(cluster, workload, fields="status.phase=Pending")
    is_any_terminating = any(is_terminating(pod.obj) for pod in pods)
    unready = [
        (of_pod(workload.name, pod, is_any_terminating=is_any_terminating), pod)
        for pod in pods
        if labels(pod.obj).get(label) == revision
        and not pod.is_ready
        and not is_terminating(pod.obj)
    ]
    unready.sort(key=lambda each: not each[0].is_failure)
    return worst(
        [
            *(found for pod in pods for found in of_terminating(pod)),
            *(with_last_words(cluster, pod, found) for found, pod in unready[:1]),
            *refusals(cluster, workload, existing),
        ]
    )


def pods_of(cluster: Cluster, workload: Workload) -> list[Workload]:
    """All of the workload's pods, read afresh."""
    found = cluster.list(POD, workload.namespace, labels=workload.pod_query)
    return [Workload(pod) for pod in found]


def of_terminating(pod: Workload) -> Iterator[Trouble]:
    """A pod that should have gone by now."""
    if age(dig(pod.obj, "metadata", "deletionTimestamp")) > _LEAVING_GRACE:
        yield Trouble.of(cause("not-terminating", pod=pod.name, node=pod.node))


def of_pod(workload: str, pod: Workload, *, is_any_terminating: bool = False) -> Trouble:
    """Why a pod is not ready."""
    scheduled = condition(pod.obj, "PodScheduled")
    if scheduled.get("status") == "False":
        has_waited = age(scheduled.get("lastTransitionTime")) > _SCHEDULING_GRACE
        why = _unscheduled(workload, pod, scheduled.get("message", ""))
        return Trouble.of(why, is_failure=has_waited and not is_any_terminating)
    for container in container_statuses(pod):
        if failure := _of_container(workload, pod, container):
            return Trouble.of(failure)
    if dig(pod.obj, "status", "phase") == "Running":
        is_late = age(condition(pod.obj, "Ready").get("lastTransitionTime")) > _READINESS_GRACE
    else:
        is_late = age(created(pod.obj)) > _STARTING_GRACE
    unready = cause("not-ready", workload=workload, node=pod.node or "no node yet")
    return Trouble.of(unready, is_failure=is_late)


def with_last_words(cluster: Cluster, pod: Workload, found: Trouble) -> Trouble:
    """A crash loop, with its reason if the log of the last run has one that we know."""
    container = Component(pod.obj).container.get("name")
    if found.cause and found.cause.code == "crash-loop" and container:
        text = cluster.log(pod.obj, container, _LAST_WORDS, previous=True)
        if port := logs.parse(text or "").taken_port:
            return Trouble.of(cause("port-taken", port=port, node=pod.node))
    return found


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
        is_temporary = "serviceaccount" in refusal and "not found" in refusal
        why = cause("pods-refused", refusal.rpartition("is forbidden: ")[2], workload=workload.name)
        yield Trouble.of(why, is_failure=not is_temporary)


def _some_pods(
    cluster: Cluster, workload: Workload, labels: str = "", fields: str = ""
) -> list[Workload]:
    snapshot, query = Snapshot(cluster, sample=True), workload.pod_query + labels
    found = snapshot.read(POD, SAMPLE_NODES, workload.namespace, fields, labels=query)
    return [Workload(pod) for pod in found]


def _unscheduled(workload: str, pod: Workload, message: str) -> Cause:
    # A DaemonSet names its pod's node in an affinity term.
    terms = scheduling.node_terms(pod.pod.get("affinity") or {})
    nodes = [test["values"][0] for term in terms for test in term.get("matchFields") or []]
    if nodes and "free ports" in message:
        listed = (port for each in pod.containers for port in each.get("ports") or [])
        ports = sorted({str(port["hostPort"]) for port in listed if "hostPort" in port})
        return cause("port-taken", "by another pod", port=" or ".join(ports), node=nodes[0])
    reason = message.partition(" preemption:")[0].rpartition("are available: ")[2]
    return cause("unschedulable", reason, workload=workload)


def _of_container(workload: str, pod: Workload, container: Obj) -> Cause | None:
    waiting = dig(container, "state", "waiting") or {}
    if waiting.get("reason") in _PULL_FAILURES:
        return cause("image-pull", f"on {pod.node}", workload=workload, image=container["image"])
    if waiting.get("reason") in _START_FAILURES:
        return cause("cannot-start", waiting.get("message", ""), workload=workload, node=pod.node)
    end = dig(container, "state", "terminated") or dig(container, "lastState", "terminated") or {}
    # Between two back-offs, a crashing container is briefly running or terminated.
    has_just_crashed = end.get("exitCode") and age(end.get("finishedAt")) < _BETWEEN_CRASHES
    keeps_crashing = has_just_crashed and container.get("restartCount", 0) > 1
    if waiting.get("reason") != "CrashLoopBackOff" and (container["ready"] or not keeps_crashing):
        return None
    if end.get("reason") == "OOMKilled":
        role = Component(pod.obj).role
        option = f"{role}-resources" if role else "manifest-patches"
        return cause("out-of-memory", workload=workload, node=pod.node, option=option)
    which = f"-n {pod.namespace} {pod.name}"
    which += f" -c {container['name']}" if len(pod.containers) > 1 else ""
    return cause("crash-loop", workload=workload, node=pod.node, pod=which)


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
    snapshot = Snapshot(cluster, sample=True)
    events = snapshot.read(EVENT, SAMPLE_NODES, daemon_set.namespace, query)
    creations = [e for e in events if e.get("reason") in ("FailedCreate", "SuccessfulCreate")]
    last = max(creations, key=lambda e: (e.get("lastTimestamp") or "", name(e)), default={})
    return str(last["message"]) if last.get("reason") == "FailedCreate" else ""
