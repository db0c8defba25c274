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


def remove_foreign_owners(plan: Plan) -> Stage:
    """Return the stage that removes owner references to another application's ClusterRoleBinding.

    Juju may delete that binding at any moment, and the garbage collector would then delete MetalLB.
    """
    live, owner = plan.installation, plan.desired.owner
    taken = (live.objects[k] for k in sorted(live.ours) if not owner.owns(live.objects[k]))
    # MetalLB's resources last, since they need the webhook. The status reports any that stay owned.
    writes = ties.cut_with_pods(plan.snapshot, in_creation_order(taken), plan.namespace)
    return Stage("taking over from a removed application", writes, is_optional=True)


def claims(plan: Plan) -> list[Write]:
    """Return the patches that hide a release from Helm, and label unwanted objects as ours.

    By those labels, a later hook still finds the previous installer's objects to delete.
    """
    owner = plan.desired.owner
    hide_from_helm = {"metadata": {"labels": {"owner": FIELD_MANAGER}}}
    unlabelled = [
        obj
        for obj in plan.obsolete
        if ownership.owner_of(obj) != owner or not ownership.is_written_by_charm(obj)
    ]
    # Workloads go last, since the rest is found through them. The sort key is [] for other objects,
    # [False] for workloads such as FRR-K8s's, and [True] for a speaker or controller.
    unlabelled.sort(key=lambda obj: [bool(workload.role) for workload in components.among([obj])])
    return [
        *(Write("patch", record, hide_from_helm) for record in plan.installation.helm_records),
        *(Write("patch", obj, {"metadata": {"labels": owner.labels}}) for obj in unlabelled),
    ]


def stop_controller(plan: Plan) -> Stage:
    """Return the stage that deletes another installer's Deployments and webhook configurations.

    It waits for their pods to go: two controllers would hand out the same address, and FRR-K8s's
    new Deployment needs the old one's host port. Objects under our own names stay.
    """
    old = [workload.obj for workload in _replaced_workloads(plan) if not workload.is_daemon_set]
    waits = [Wait(Until.PODS_GONE, obj) for obj in old]
    if not plan.running_controller:  # a killed hook may have deleted it just now
        pods = plan.snapshot.pods(plan.namespace)
        waits += [Wait(Until.GONE, pod.obj) for pod in pods if pod.role == CONTROLLER]
    if waits:  # its process outlives its pod by a moment
        waits.append(Wait(Until.QUIET, plan.controller.obj))
    # A webhook under another name would not get our controller's CA, and refuse every write.
    old_webhooks = [
        obj for obj in plan.obsolete if installers.is_metallbs_webhook(obj, plan.namespace)
    ]
    return Stage("stopping the old controller", deleting([*old, *old_webhooks]), waits)


def orphan_speakers(plan: Plan) -> Stage:
    """Return the stage that deletes another installer's DaemonSets, but not their pods.

    They are the speaker and FRR-K8s under other names than ours. Our DaemonSets then adopt those
    pods, and replace them one at a time.
    """
    old = [workload.obj for workload in _replaced_workloads(plan) if workload.is_daemon_set]
    return Stage(
        "detaching the old speakers",
        [Write("orphan", obj) for obj in old],
        [Wait(Until.GONE, obj) for obj in old],
    )


def relabel_speakers(plan: Plan) -> Stage:
    """Return the stage that hands another installer's running pods over to our DaemonSets.

    `orphan_speakers` has deleted their DaemonSets. This stage deletes the old ControllerRevisions,
    and gives the pods the labels that our DaemonSets and memberlist select.
    """
    # `bundled_name` is a workload's name in MetalLB's own manifest, such as "speaker".
    replaced = {workload.bundled_name for workload in _replaced_workloads(plan)}
    writes: list[Write] = []
    for ours in components.among(filter_kinds(plan.manifest, DAEMON_SET)):
        # Until ours exists, an earlier hook may have deleted the old DaemonSet and left its pods.
        if ours.bundled_name in replaced or (ours.bundled_name and not plan.live(ours.obj)):
            writes += _handover_writes(plan, ours)
    return Stage("adopting the old speakers", writes)


def _replaced_workloads(plan: Plan) -> list[Component]:
    """Return the live workloads that we replace with the same component under another name."""
    ours = {workload.bundled_name for workload in components.among(plan.manifest)} - {""}
    leaving = components.among(obj for obj in plan.obsolete if key(obj).namespace == plan.namespace)
    return [workload for workload in leaving if workload.bundled_name in ours]


def _handover_writes(plan: Plan, daemon_set: Component) -> Iterator[Write]:
    """Yield the writes that let `daemon_set` adopt the pods of the DaemonSet it replaces.

    The old ControllerRevisions are deleted, and then the pods are relabelled.
    """
    replaced_uids = {workload.obj["metadata"]["uid"] for workload in _replaced_workloads(plan)}

    def is_left_behind(obj: Obj) -> bool:
        """Return whether the object is not terminating, and only replaced workloads own it."""
        parents = {parent["uid"] for parent in owner_references(obj)}
        return parents <= replaced_uids and not is_terminating(obj)

    # Our DaemonSet could take a pod with a generation label for updated, and never replace it.
    change = {"metadata": {"labels": {**daemon_set.pod_labels, POD_GENERATION: None}}}
    pods = [
        pod.obj
        for pod in plan.snapshot.pods(plan.namespace)
        if pod.bundled_name == daemon_set.bundled_name and is_left_behind(pod.obj)
        if POD_GENERATION in labels(pod.obj) or not daemon_set.selects(pod)
    ]
    if not pods:
        return
    for revision in plan.snapshot.listed(CONTROLLER_REVISION, plan.namespace):
        history = Component({"kind": DAEMON_SET.name, **(revision.get("data") or {})})
        if history.bundled_name == daemon_set.bundled_name and is_left_behind(revision):
            yield Write("delete", revision)  # with no owner, it is never garbage-collected
    yield from (Write("patch", pod, change) for pod in pods)
