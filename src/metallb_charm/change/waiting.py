"""Whether the condition that a stage waits for is met, and if not, why."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from .. import catalogue
from ..diagnosis import configuration, pods
from ..diagnosis.confirmation import Confirmation, Loss
from ..kube.fields import last_edit
from ..kube.objects import Obj, age, dig, is_terminating, key
from ..kube.scheduling import lacks_room, node_of
from ..kube.workloads import Workload
from ..live.installation import Installation
from ..live.record import Record, Risk
from ..live.snapshot import Snapshot
from ..live.speakers import container_statuses
from ..metallb.components import SPEAKER
from ..problems import Problem
from .plan import Plan
from .steps import Stage, Until, Wait

# A container can wait for these reasons only once its image has been pulled.
_AFTER_THE_PULL = ("CrashLoopBackOff", "RunContainerError", "CreateContainerError")
_MEMBERLIST_MEMORY = timedelta(seconds=40)  # 30 s, plus up to 1 s for each speaker


def obstacle(installation: Installation, wait: Wait, live: Workload) -> Problem | None:
    """Return why a Wait is not over (a failure if any, or else its progress), or None if it is.

    `live` is the wait's workload, as just read. A wait for Services to be announced may also return
    UNCONFIRMED, a warning that MetalLB will give no evidence.
    """
    snapshot = installation.snapshot
    if wait.until is Until.GONE:
        return pods.worst(_deletion_problems(snapshot, live)) if live else None
    if wait.until is Until.PODS_GONE:
        leaving = snapshot.pods_of(Workload(wait.workload))
        return pods.worst(
            problem for pod in leaving for problem in _deletion_problems(snapshot, pod)
        )
    if wait.until is Until.CONFIG_ACCEPTED:
        return pods.worst(configuration.hidden_faults(installation))
    if wait.record and wait.record.trial:  # Until.CONFIRMED
        confirmation = Confirmation(wait.record.trial, installation, tuple(Risk))
        loss = loss_caused_by(wait.record, confirmation.loss)
        return loss.as_problem() if loss else confirmation.awaited or confirmation.unconfirmed
    if not live:
        return catalogue.DELETED.problem(key(wait.workload).name).as_temporary()
    if wait.until in (Until.OBSERVED, Until.MEMBERLIST_EXPIRED):
        is_over = live.is_observed if wait.until is Until.OBSERVED else not is_just_edited(live)
        return None if is_over else catalogue.SETTLING.problem(key(live.obj)).as_temporary()
    if wait.until in (Until.SERVING, Until.FETCHED):
        return pods.worst(_node_problems(snapshot, wait, live))
    return pods.worst(
        _rollout_problems(installation, wait, installation.without_absent_nodes(live))
    )


def loss_caused_by(record: Record, loss: Loss | None) -> Loss | None:
    """Return the outage `loss` if it counts against the config in `record`, or else None.

    A return to the last config known to work is blamed only if a BGP password is the cause.
    """
    previous = record.trial.previous if record.trial else None
    is_return = previous is not None and record.has_config_of(previous)
    return loss if loss and (loss.is_by_password or not is_return) else None


def is_just_edited(live: Workload) -> bool:
    """Return whether a DaemonSet was edited in the last 40 s.

    For that long, memberlist may still mark a stopped speaker dead, and leave it out if it returns.
    """
    return bool(live) and age(last_edit([live.obj])) < _MEMBERLIST_MEMORY


def remaining(plan: Plan, stages: Sequence[Stage]) -> tuple[Sequence[Stage], Problem | None]:
    """Return the unfinished stages, to report, and what the first awaits if its writes are made."""
    for index, stage in enumerate(stages):
        if any(write.verb != "apply" or plan.differs(write.obj) for write in stage.writes):
            return stages[index:], None
        for wait in stage.waits:
            live = Workload(plan.live(wait.workload) or plan.snapshot.current(wait.workload))
            if wait.until is not Until.QUIET and (
                problem := obstacle(plan.installation, wait, live)
            ):
                return stages[index:], problem
    return [], None


def _deletion_problems(snapshot: Snapshot, leaving: Workload) -> Iterator[Problem]:
    """Yield that an object is not gone yet, and then anything that blocks its termination."""
    yield catalogue.NOT_GONE.problem(key(leaving.obj)).as_temporary()
    yield from pods.termination_problems(snapshot, leaving)


def _rollout_problems(installation: Installation, wait: Wait, live: Workload) -> Iterator[Problem]:
    """Yield a rollout's progress and then any fault of the workload. Nothing once it is done."""
    if not _is_rolled_out(live, wait.until):
        yield catalogue.PROGRESS.problem(counts=pods.progress(live)).as_temporary()
    elif live.replaces_pods and (outdated := installation.outdated_misscheduled_pods(live)):
        yield catalogue.NOT_REPLACED.problem(outdated[0].name, node=outdated[0].node).as_temporary()
    else:
        return
    if fault := pods.workload_problem(installation.snapshot, live, installation.absent_nodes):
        yield fault


def _is_rolled_out(live: Workload, until: Until) -> bool:
    """Return whether a workload's pods are all updated and, for Until.READY, also available.

    With updateStrategy OnDelete, it is enough that Kubernetes has observed the new spec.
    """
    if not live.replaces_pods:  # the operator has set OnDelete, and restarts the pods by hand
        return live.is_observed
    return live.is_settled if until is Until.READY else live.is_updated


def _node_problems(snapshot: Snapshot, wait: Wait, live: Workload) -> Iterator[Problem]:
    """Yield the progress and the pods' faults, until each of the wait's nodes is done.

    For SERVING, a node is done once its pod has been ready for `wait.seconds`. For FETCHED, it is
    done once its pod has pulled its images, or has no room on the node.
    """
    live_pods = [pod for pod in snapshot.pods_of(live) if not is_terminating(pod.obj)]
    if wait.until is Until.FETCHED:
        # If the config changed again, some pods may still be pulling the earlier images.
        live_pods = [pod for pod in live_pods if live.has_current_template(pod)]
        # A full node counts as done: the checks before the change report it.
        done = {node_of(pod) for pod in live_pods if _has_its_images(pod) or lacks_room(pod)}
        live_pods = [pod for pod in live_pods if not lacks_room(pod)]
    else:
        done = {pod.node for pod in live_pods if pod.is_ready_for(wait.seconds)}
    if not (missing := wait.nodes - done):
        return
    yield catalogue.NODES_DONE.problem(
        done=len(wait.nodes & done), total=len(wait.nodes)
    ).as_temporary()
    name = SPEAKER if wait.until is Until.FETCHED else live.name
    unready = (pod for pod in live_pods if wait.until is Until.FETCHED or not pod.is_ready)
    awaited = (pod for pod in unready if pod.node in missing or not pod.node)
    yield from (pods.pod_problem(snapshot, name, pod) for pod in awaited)
    if live.is_observed:
        yield from pods.refusals(snapshot, live, len(live_pods))


def _has_its_images(pod: Workload) -> bool:
    """Return whether the kubelet has pulled the image of every container of the pod."""

    def is_pulled(status: Obj) -> bool:
        """Return whether a container's status shows that its image is on the node."""
        waiting = dig(status, "state", "waiting")
        is_past_pull = not waiting or waiting.get("reason") in _AFTER_THE_PULL
        return bool(status.get("imageID") or is_past_pull)

    statuses = container_statuses(pod)
    return len(statuses) >= len(pod.containers) and all(map(is_pulled, statuses))
