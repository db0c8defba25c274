"""Why a workload is not ready, in the words of its pods and events."""

from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from .. import workloads
from ..kube.client import Cluster
from ..kube.objects import (
    CONTROLLER_REVISION,
    DAEMON_SET,
    DEPLOYMENT,
    EVENT,
    POD,
    REPLICA_SET,
    Obj,
    annotations,
    condition,
    dig,
    is_leaving,
    key,
    labels,
    name,
    spec,
)
from ..words import cut

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_START_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
# A new pod is briefly unschedulable while the one that it replaces leaves.
_SCHEDULING_GRACE = timedelta(seconds=5)
_LEAVING_GRACE = timedelta(seconds=15)
_HISTORY = {
    DEPLOYMENT.name: (REPLICA_SET, "pod-template-hash"),
    DAEMON_SET.name: (CONTROLLER_REVISION, "controller-revision-hash"),
}
_REVISION = "deployment.kubernetes.io/revision"


class Trouble(NamedTuple):
    """What keeps one pod from being ready."""

    text: str
    is_failure: bool  # False where waiting should do


def progress(workload: Obj) -> str:
    """For example "speaker 2/3 ready, 1 updated"."""
    wanted, updated, ready = workloads.counts(workload)
    text = f"{name(workload)} {min(ready, wanted)}/{wanted} ready"
    return text if updated >= wanted else f"{text}, {updated} updated"


def trouble(cluster: Cluster, workload: Obj) -> Trouble | None:
    """The worst thing that is known about an unsettled workload."""
    if workloads.is_settled(workload) or not workloads.is_observed(workload):
        return None
    mild = None
    for found in _troubles(cluster, workload):
        if found.is_failure:
            return found
        mild = mild or found
    return mild


def _troubles(cluster: Cluster, workload: Obj) -> Iterator[Trouble]:
    namespace, selector = key(workload).namespace, workloads.pod_selector(workload)
    # A failing pod of an earlier template says nothing about the current one.
    revision = _revision(cluster, workload)
    unready, existing, is_anyone_leaving = [], 0, False
    for pod in cluster.list(POD, namespace, labels=selector):
        is_anyone_leaving |= is_leaving(pod)
        existing += 1
        if _age(dig(pod, "metadata", "deletionTimestamp")) > _LEAVING_GRACE:
            stuck = f"pod {name(pod)} does not terminate, which stalls the rollout"
            yield Trouble(f"{stuck}; repair or delete node {spec(pod).get('nodeName')}", True)
        is_ready = condition(pod, "Ready").get("status") == "True"
        if revision in labels(pod).items() and not is_ready and not is_leaving(pod):
            unready.append(pod)
    for pod in unready:
        yield _pod_trouble(name(workload), pod, is_anyone_leaving)
    refusal = condition(workload, "ReplicaFailure").get("message")
    if workloads.role(workload) == workloads.SPEAKER and existing < workloads.counts(workload)[0]:
        refusal = _last_refusal(cluster, workload)
    if refusal:
        # Pods are created before their service account is known to admission, now and then.
        is_passing = "serviceaccount" in refusal and "not found" in refusal
        yield Trouble(f"{name(workload)} pods are refused: {cut(refusal, 300)}", not is_passing)


def _revision(cluster: Cluster, workload: Obj) -> tuple[str, str | None]:
    """The label that the pods of the current template carry."""

    def number(obj: Obj) -> int:
        return int(obj.get("revision") or annotations(obj).get(_REVISION, 0))

    kind, label = _HISTORY[workload["kind"]]
    history = cluster.list(kind, key(workload).namespace, labels=workloads.pod_selector(workload))
    return label, labels(max(history, key=number, default={})).get(label)


def _pod_trouble(workload: str, pod: Obj, is_anyone_leaving: bool) -> Trouble:
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        reason = cut(scheduled.get("message", "").partition(" preemption:")[0], 250)
        is_stuck = (
            not is_anyone_leaving and _age(scheduled.get("lastTransitionTime")) > _SCHEDULING_GRACE
        )
        return Trouble(f"{workload} pod {name(pod)} is Pending: {reason}", is_stuck)
    subject = f"{workload} on {spec(pod).get('nodeName', 'no node yet')}"
    status = pod.get("status") or {}
    for container in (
        *status.get("initContainerStatuses", []),
        *status.get("containerStatuses", []),
    ):
        waiting = dig(container, "state", "waiting") or {}
        if waiting.get("reason") in _PULL_FAILURES:
            fix = "check image-registry and image-pull-secrets"
            return Trouble(f"{subject} cannot pull {container['image']}; {fix}", True)
        if waiting.get("reason") == "CrashLoopBackOff":
            logs = f"kubectl logs -p -n {key(pod).namespace} {name(pod)} -c {container['name']}"
            return Trouble(f"{subject} is in a crash loop; see `{logs}`", True)
        if waiting.get("reason") in _START_FAILURES:
            return Trouble(f"{subject} cannot start: {cut(waiting.get('message', ''), 200)}", True)
    return Trouble(f"{subject} is not ready", False)


def _last_refusal(cluster: Cluster, daemon_set: Obj) -> str:
    """A DaemonSet has no conditions. Only its events say why a pod was not created."""
    query = f"involvedObject.uid={daemon_set['metadata']['uid']}"
    events = cluster.list(EVENT, key(daemon_set).namespace, fields=query)
    creations = [e for e in events if e.get("reason") in ("FailedCreate", "SuccessfulCreate")]
    last = max(creations, key=lambda e: (e.get("lastTimestamp") or "", name(e)), default={})
    return str(last["message"]) if last.get("reason") == "FailedCreate" else ""


def _age(timestamp: str | None) -> timedelta:
    now = datetime.now(timezone.utc)
    return now - (datetime.fromisoformat(timestamp.replace("Z", "+00:00")) if timestamp else now)
