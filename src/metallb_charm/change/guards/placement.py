"""Holding a placement that leaves a workload nowhere to run, or unable to roll."""

from collections import Counter
from collections.abc import Iterator

from ...errors import Hold
from ...kube import scheduling, selectors, workloads
from ...kube.objects import NAMESPACE, key, labels, name, of_kind
from ...kube.workloads import Workload
from ...metallb import reach
from ...metallb.reach import EXCLUDE_LABEL
from ...words import some
from ..plan import Plan
from .near_misses import why_nowhere

_ENFORCE = "pod-security.kubernetes.io/enforce"


def holds(plan: Plan) -> Iterator[Hold]:
    """For each workload that changes, the speakers first."""
    yield from _pod_security(plan)
    for workload in reversed(workloads.among(plan.changed)):
        yield from _fixed_selector(plan, workload)
        if plan.restarts(workload):
            yield from _nowhere_to_run(plan, workload)
    if plan.restarts(plan.speaker) or plan.changes_network:
        yield from _nobody_to_announce(plan)


def _pod_security(plan: Plan) -> Iterator[Hold]:
    (namespace,) = of_kind(plan.manifest, NAMESPACE)
    level = (labels(plan.live(namespace)) | labels(namespace)).get(_ENFORCE, "privileged")
    if level != "privileged" and plan.restarts(plan.speaker):
        command = f"kubectl label --overwrite namespace {name(namespace)} {_ENFORCE}=privileged"
        cause = f"Pod Security level {level} would refuse the speakers"
        yield Hold(f"{cause}; run `{command}`, then reconcile", False, "pod-security")


def _fixed_selector(plan: Plan, workload: Workload) -> Iterator[Hold]:
    live = plan.live(workload.obj)
    if live and live["spec"]["selector"] != workload.obj["spec"]["selector"]:
        command = f"kubectl delete {workload.obj['kind']} {workload.name} -n {workload.namespace}"
        cause = f"{key(live)} has another pod selector, which cannot be changed"
        yield Hold(
            f"{cause}; for an outage, run `{command}`, then reconcile", False, "pod-selector"
        )


def _nowhere_to_run(plan: Plan, workload: Workload) -> Iterator[Hold]:
    prediction = plan.prediction(workload)
    if not prediction.eligible:
        yield Hold(why_nowhere(plan.desired, workload, plan.snapshot.nodes), code="no-node")
    if not workload.is_daemon_set:
        return
    # A DaemonSet starts a pod on every node. Those that repel each other stall all updates.
    for topology in scheduling.self_repulsion(workload):
        domains = Counter(node.labels.get(topology) for node in prediction.eligible)
        if crowded := [value for value, n in domains.items() if value is not None and n > 1]:
            cause = f"speakers in {topology}={crowded[0]} would repel each other and stall updates"
            option = "speaker-affinity"
            yield Hold(f"{option}: {cause}; choose nodes by a selector", True, "repulsion", option)


def _nobody_to_announce(plan: Plan) -> Iterator[Hold]:
    nodes = plan.prediction(plan.speaker).eligible
    available_nodes = reach.available_nodes(plan.speaker, nodes)
    wanted = selectors.equalities(plan.desired.config.l2_node_selector)
    if nodes and not available_nodes and plan.restarts(plan.speaker):
        names = some([node.name for node in nodes])
        if any(EXCLUDE_LABEL in node.labels for node in nodes):
            why = f"the label {EXCLUDE_LABEL} excludes {names}; set ignore-exclude-lb=true"
        else:
            why = f"the network is unavailable on {names}; repair it, or choose other nodes"
        yield Hold(f"no speaker's node could announce: {why}", code="nodes-excluded")
    elif available_nodes and all(
        selectors.first_unmet(wanted, node.labels) for node in available_nodes
    ):
        cause = f"none of the speakers' nodes has {' and '.join(map(str, wanted))}"
        option, fix = "l2-node-selector", "label one, or place speakers on such a node"
        yield Hold(f"{option}: {cause}; {fix}", True, "no-node-selected", option)
