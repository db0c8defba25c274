"""The stages that replace a MetalLB which someone else installed, perhaps under other names."""

from .. import ownership
from ..kube.fields import FIELD_MANAGER
from ..kube.objects import labels, parents
from ..kube.workloads import POD_GENERATION
from ..metallb.components import CONTROLLER, SPEAKER
from .plan import Plan
from .steps import Stage, Until, Wait, Write


def claims(plan: Plan) -> list[Write]:
    """Make Helm forget its release, and label what is to go, so that a later hook finds it."""
    owner = plan.desired.owner
    forgotten = {"metadata": {"labels": {"owner": FIELD_MANAGER}}}
    unmarked = [
        obj
        for obj in reversed(plan.obsolete)  # the workloads last: the rest is found through them
        if ownership.owner_of(obj) != owner or not ownership.is_written_by_charm(obj)
    ]
    return [
        *(Write("patch", record, forgotten) for record in plan.inventory.helm_records),
        *(Write("patch", obj, {"metadata": {"labels": owner.labels}}) for obj in unmarked),
    ]


def stop_controller(plan: Plan) -> Stage:
    """Two controllers would hand out the same address, so the old one goes before ours comes."""
    old = [each.obj for each in plan.predecessors if each.role == CONTROLLER]
    waits = [Wait(Until.PODS_GONE, each) for each in old]
    if not old and not plan.live(plan.controller.obj):  # a killed hook may have deleted it just now
        waits = [
            Wait(Until.GONE, p.obj) for p in plan.around.pods(plan.home) if p.role == CONTROLLER
        ]
    if waits:  # its process outlives its pod by a moment
        waits.append(Wait(Until.QUIET, plan.controller.obj))
    return Stage("stopping the old controller", [Write("delete", each) for each in old], waits)


def release_speakers(plan: Plan) -> Stage:
    """Leave the old speakers running without their DaemonSet, for ours to adopt and replace."""
    old = [each.obj for each in plan.predecessors if each.role == SPEAKER]
    return Stage(
        "detaching the old speakers",
        [Write("orphan", each) for each in old],
        [Wait(Until.GONE, each) for each in old],
    )


def relabel_speakers(plan: Plan) -> Stage:
    """Give them our selector's labels, by which our speakers also find their peers."""
    ours = plan.live(plan.speaker.obj)
    if ours and not plan.predecessors:
        return Stage("")
    uid = ours["metadata"]["uid"] if ours else None
    # Ours would take a pod with a generation for an updated one, and never replace it.
    change = {"metadata": {"labels": {**plan.speaker.pod_labels, POD_GENERATION: None}}}
    writes = [
        Write("patch", pod.obj, change)
        for pod in plan.speaker_pods
        if uid not in [parent["uid"] for parent in parents(pod.obj)]
        if POD_GENERATION in labels(pod.obj)
        or not plan.speaker.pod_labels.items() <= labels(pod.obj).items()
    ]
    return Stage("adopting the old speakers", writes)
