"""The stages that replace a MetalLB which someone else installed, perhaps under other names."""

from collections.abc import Iterator

from .. import ownership
from ..kube.fields import FIELD_MANAGER
from ..kube.kinds import CONTROLLER_REVISION, DAEMON_SET
from ..kube.objects import Obj, filter_kinds, is_terminating, key, labels, owner_references
from ..kube.workloads import POD_GENERATION
from ..live import installers
from ..metallb import components
from ..metallb.components import CONTROLLER, Component
from ..metallb.kinds import in_creation_order
from . import ties
from .plan import Plan
from .steps import Stage, Until, Wait, Write, deleting


def cut_ties(plan: Plan) -> Stage:
    """Another application's binding may be deleted at any moment, and take MetalLB along."""
    live, owner = plan.installation, plan.desired.owner
    taken = (obj for k in sorted(live.ours) if not owner.owns(obj := live.objects[k]))
    # MetalLB's resources last, since they need the webhook. The status tells of a tie that is left.
    writes = ties.cut_with_pods(plan.snapshot, in_creation_order(taken), plan.namespace)
    return Stage("taking over from a removed application", writes, is_optional=True)


def claims(plan: Plan) -> list[Write]:
    """Make Helm forget its release, and label what is to go, so that a later hook finds it."""
    owner = plan.desired.owner
    forgotten = {"metadata": {"labels": {"owner": FIELD_MANAGER}}}
    unmarked = [
        obj
        for obj in plan.obsolete
        if ownership.owner_of(obj) != owner or not ownership.is_written_by_charm(obj)
    ]
    # The workloads last, and MetalLB's own after FRR-K8s's: the rest is found through them.
    unmarked.sort(key=lambda obj: [bool(workload.role) for workload in components.among([obj])])
    return [
        *(Write("patch", record, forgotten) for record in plan.installation.helm_records),
        *(Write("patch", obj, {"metadata": {"labels": owner.labels}}) for obj in unmarked),
    ]


def stop_controller(plan: Plan) -> Stage:
    """Two controllers would hand out the same address, so the old one goes before ours comes.

    So does FRR-K8s's Deployment, whose successor needs its port on the host.
    """
    old = [workload.obj for workload in _replaced(plan) if not workload.is_daemon_set]
    waits = [Wait(Until.PODS_GONE, obj) for obj in old]
    if not plan.running_controller:  # a killed hook may have deleted it just now
        pods = plan.snapshot.pods(plan.namespace)
        waits += [Wait(Until.GONE, pod.obj) for pod in pods if pod.role == CONTROLLER]
    if waits:  # its process outlives its pod by a moment
        waits.append(Wait(Until.QUIET, plan.controller.obj))
    # A webhook under another name would not get our controller's CA, and refuse every write.
    strays = [obj for obj in plan.obsolete if installers.is_metallbs_webhook(obj, plan.namespace)]
    return Stage("stopping the old controller", deleting([*old, *strays]), waits)


def release_speakers(plan: Plan) -> Stage:
    """Leave the old speakers running without their DaemonSet, for ours to adopt and replace.

    FRR-K8s's daemons take the same way.
    """
    old = [workload.obj for workload in _replaced(plan) if workload.is_daemon_set]
    return Stage(
        "detaching the old speakers",
        [Write("orphan", obj) for obj in old],
        [Wait(Until.GONE, obj) for obj in old],
    )


def relabel_speakers(plan: Plan) -> Stage:
    """Give them our selector's labels, by which our speakers also find their peers."""
    replaced = {workload.bundled_name for workload in _replaced(plan)}
    writes: list[Write] = []
    for ours in components.among(filter_kinds(plan.manifest, DAEMON_SET)):
        if ours.bundled_name in replaced or (ours.bundled_name and not plan.live(ours.obj)):
            writes += _handing_over(plan, ours)
    return Stage("adopting the old speakers", writes)


def _replaced(plan: Plan) -> list[Component]:
    """Return the live workloads that one of ours replaces under another name."""
    ours = {workload.bundled_name for workload in components.among(plan.manifest)} - {""}
    leaving = components.among(obj for obj in plan.obsolete if key(obj).namespace == plan.namespace)
    return [workload for workload in leaving if workload.bundled_name in ours]


def _handing_over(plan: Plan, ours: Component) -> Iterator[Write]:
    old = {workload.obj["metadata"]["uid"] for workload in _replaced(plan)}

    def is_left_behind(obj: Obj) -> bool:
        parents = {parent["uid"] for parent in owner_references(obj)}
        return parents <= old and not is_terminating(obj)

    # Ours would take a pod with a generation for an updated one, and never replace it.
    change = {"metadata": {"labels": {**ours.pod_labels, POD_GENERATION: None}}}
    pods = [
        pod.obj
        for pod in plan.snapshot.pods(plan.namespace)
        if pod.bundled_name == ours.bundled_name and is_left_behind(pod.obj)
        if POD_GENERATION in labels(pod.obj) or not ours.selects(pod)
    ]
    for revision in plan.snapshot.listed(CONTROLLER_REVISION, plan.namespace) if pods else ():
        history = Component({"kind": DAEMON_SET.name, **(revision.get("data") or {})})
        if history.bundled_name == ours.bundled_name and is_left_behind(revision):
            yield Write("delete", revision)  # nothing else would
    yield from (Write("patch", pod, change) for pod in pods)
