"""How a change would go: its stages, the releases, and the pods that it restarts or deletes."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from ...change import ties
from ...change.plan import Plan
from ...change.stages import Order
from ...change.steps import Purpose, Stage
from ...kube.defaults import plain_template
from ...kube.kinds import POD, REPLICA_SET
from ...kube.objects import Key, Obj, dig, filter_kinds, is_terminating, key, labels, with_metadata
from ...kube.workloads import TEMPLATE_HASH, Workload
from ...live.record import Risk
from ...metallb import components
from ...ownership import RECORD_SECRET
from ...words import count, some

_UNPREDICTED = {
    Risk.SESSIONS: "the router accepts the new BGP sessions",
    Risk.PASSWORD: "the router accepts the new password",
    Risk.PODS: "the new speakers run",
    Risk.LAYER2: "a node answers on layer 2",
}


class Step(Struct):
    """A stage, as the result shows it."""

    name: str
    writes: list[str]
    writes_count: int
    waits: list[str]


class Restart(Struct):
    """A pod that would be replaced."""

    workload: str
    pod: str
    node: str


class Confirmed(Struct):
    """A risk that no guard can predict, and that the charm checks after making the change."""

    what: str
    services: list[str]
    services_count: int
    can_undo: bool


def confirmations(order: Order) -> list[Confirmed]:
    """Return what the charm would check after the change, and whether it could roll back."""
    if not (trial := order.record.trial if order.record else None):
        return []
    old, new = releases(order.plan)
    can_undo = bool(trial.previous) and old == new
    return [
        Confirmed(what, names, len(names), can_undo and risk is not Risk.PASSWORD)
        for risk, what in _UNPREDICTED.items()
        if (names := sorted({service for service, _ in trial.at_risk.get(risk, ())}))
    ]


def steps(stages: Sequence[Stage]) -> list[Step]:
    return [
        Step(name, list(map(str, writes)), len(writes), list(map(str, waits)))
        for name, writes, waits, *_ in stages
    ]


def written(plan: Plan, stages: Sequence[Stage]) -> list[Key]:
    """Return the keys of the objects that would be written and kept, the config's own first.

    Writes that only record a new config are left out, so that a respelled option is no change.
    """
    live = plan.installation
    is_new_config = not plan.is_in_force and (live.record(plan.desired.owner) or not live.speaker)
    writes = [
        write
        for stage in stages
        if not (is_new_config and stage.purpose is Purpose.RECORD_CONFIG)
        for write in stage.writes
    ]
    if live.record(plan.desired.owner):  # an existing record is rewritten only to track progress
        writes = [write for write in writes if key(write.obj).name != RECORD_SECRET]
    writes += ties.cut(live.objects[ours] for ours in sorted(live.ours))
    last_verbs = {key(write.obj): write.verb for write in writes if write.obj["kind"] != POD.name}
    other_writes = (target for target, verb in last_verbs.items() if verb in ("apply", "patch"))
    return list(dict.fromkeys([*map(key, (*plan.changed, *plan.changed_network)), *other_writes]))


def deletions(plan: Plan, stages: Sequence[Stage]) -> list[Obj]:
    """Return the objects that exist now and would be deleted, even if they are then made again."""
    writes = (write for stage in stages for write in stage.writes)
    removed = [write.obj for write in writes if write.verb in ("delete", "orphan", "force-delete")]
    existing = [obj if obj["kind"] == POD.name else plan.live(obj) for obj in removed]
    return list({key(obj): obj for obj in (*plan.obsolete, *filter(None, existing))}.values())


def releases(plan: Plan) -> tuple[str, str]:
    """Return the oldest running MetalLB release ("" if none runs), and the wanted release."""
    running = [plan.running_controller, plan.running_speaker, *plan.speakers.started_pods]
    running_releases = [program.release for program in running if program and program.release.tag]
    oldest = min(running_releases, key=lambda release: release.version, default="")
    return str(oldest), str(plan.controller.release)


def restarts(order: Order, deleted: Sequence[Obj]) -> list[Restart]:
    """Return the pods that would be replaced, without the speakers that would only stop."""
    plan = order.plan
    doomed = set(map(key, filter_kinds(deleted, POD)))
    pods = [
        pod
        for pod in plan.snapshot.pods(plan.namespace)
        if dig(pod.obj, "status", "phase") in ("Pending", "Running") and not is_terminating(pod.obj)
    ]
    replacements: list[Restart] = []
    for workload in components.among(plan.manifest):
        own = list(filter(workload.is_workload_of, pods))
        if workload.is_daemon_set:
            replaced = {key(pod.obj) for pod in order.move.pods_to_replace(workload.obj)} | doomed
            own = [pod for pod in own if key(pod.obj) in replaced]
        elif not (workload.role and order.pauses_controller) and _keeps_its_pods(
            plan, workload, own
        ):
            own = []
        replacements += (Restart(workload.name, pod.name, pod.node) for pod in own)
    return sorted(replacements, key=lambda restart: (restart.workload, restart.node))


def _keeps_its_pods(plan: Plan, deployment: Workload, pods: Sequence[Workload]) -> bool:
    """Return whether a Deployment's template stays, or a pod already has it, as in a rollback."""
    if not plan.changes_pod_template(deployment):
        return True
    history = plan.snapshot.listed(REPLICA_SET, plan.namespace, labels=deployment.pod_query)
    hashes = {labels(pod.obj).get(TEMPLATE_HASH) for pod in pods}
    in_use = (Workload(obj).template for obj in history if labels(obj).get(TEMPLATE_HASH) in hashes)
    unhashed = (with_metadata(template, "labels", {TEMPLATE_HASH: ""}) for template in in_use)
    wanted = with_metadata(deployment.template, "labels", {TEMPLATE_HASH: ""})
    return plain_template(wanted) in map(plain_template, unhashed)


def restart_text(replacements: Sequence[Restart]) -> str:
    """Return, for example, "1 controller pod (work-1), 2 speaker pods (edge-1, edge-2)"."""
    nodes = defaultdict(list)
    for restart in replacements:
        nodes[restart.workload].append(restart.node or "no node")
    parts = [f"{count(len(on), f'{name} pod')} ({some(on, 5)})" for name, on in nodes.items()]
    return ", ".join(parts) or "no pod"
