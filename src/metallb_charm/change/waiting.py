"""Whether what a stage waits for has come, and if not, why."""

from collections.abc import Iterator, Sequence

from ..diagnosis import speaker_reports
from ..kube.client import Cluster
from ..kube.objects import POD, Obj, dig, is_terminating
from ..kube.workloads import Workload
from ..live import health
from ..live.health import Trouble
from ..metallb import components
from ..metallb.components import SPEAKER
from .steps import Until, Wait

# A container cannot be tried, let alone fail, before its image is there.
_AFTER_THE_PULL = ("CrashLoopBackOff", "RunContainerError", "CreateContainerError")


def obstacle(
    cluster: Cluster, wait: Wait, live: Workload, network: Sequence[Obj]
) -> Trouble | None:
    """None once the wait is over. `live` is its workload, as it was just read."""
    return health.worst(_obstacles(cluster, wait, live, network))


def _obstacles(
    cluster: Cluster, wait: Wait, live: Workload, network: Sequence[Obj]
) -> Iterator[Trouble]:
    subject = Workload(wait.workload)
    if wait.until is Until.GONE:
        if live:
            yield Trouble(f"{subject.name} is not gone yet", False)
            yield from health.of_terminating(live)
    elif wait.until is Until.PODS_GONE:
        for pod in health.pods_of(cluster, subject):
            yield Trouble(f"pod {pod.name} is not gone yet", False)
            yield from health.of_terminating(pod)
    elif wait.until is Until.CONTENT:
        pods = components.among(cluster.list(POD, subject.namespace))
        speakers = [pod for pod in pods if pod.role == SPEAKER]
        for complaint in speaker_reports.of_speakers(cluster, speakers, network):
            yield Trouble(f"{complaint.cause}; {complaint.fix}", True)
    elif not live:
        yield Trouble(f"{subject.name} was deleted, and the next hook restores it", False)
    elif wait.until in (Until.SERVING, Until.FETCHED):
        yield from _on_nodes(cluster, wait, live)
    elif not _is_rolled_out(live, wait.until):
        yield Trouble(health.progress(live), False)
        if (found := health.trouble(cluster, live)) and found.is_failure:
            yield found
    elif live.has_misscheduled_pods and live.replaces_pods:
        for pod in live.outdated(health.pods_of(cluster, live)):
            yield Trouble(f"pod {pod.name} on {pod.node} is not replaced yet", False)
            yield from filter(None, [health.trouble(cluster, live)])


def _is_rolled_out(live: Workload, until: Until) -> bool:
    if not live.replaces_pods:  # by a patch of the operator's, who then restarts the pods
        return live.is_observed
    return live.is_settled if until is Until.READY else live.is_updated


def _on_nodes(cluster: Cluster, wait: Wait, live: Workload) -> Iterator[Trouble]:
    pods = [pod for pod in health.pods_of(cluster, live) if not is_terminating(pod.obj)]
    if wait.until is Until.FETCHED:
        # After a change of mind, a pod may still be one that tried the earlier images.
        pods = [pod for pod in pods if live.has_current_template(pod)]
        done = {pod.node for pod in pods if _has_its_images(pod)}
    else:
        done = {pod.node for pod in pods if pod.is_ready}
    if not (missing := wait.nodes - done):
        return
    yield Trouble(f"{len(wait.nodes) - len(missing)}/{len(wait.nodes)} nodes done", False)
    name = SPEAKER if wait.until is Until.FETCHED else live.name
    troubles = [health.of_pod(name, pod) for pod in pods if pod.node in missing or not pod.node]
    troubles += health.refusals(cluster, live, len(pods)) if live.is_observed else []
    yield from (each for each in troubles if each.is_failure)


def _has_its_images(pod: Workload) -> bool:
    def was_tried(status: Obj) -> bool:
        waiting = dig(status, "state", "waiting")
        return bool(
            status.get("imageID") or not waiting or waiting.get("reason") in _AFTER_THE_PULL
        )

    statuses = health.container_statuses(pod)
    return len(statuses) >= len(pod.containers) and all(map(was_tried, statuses))
