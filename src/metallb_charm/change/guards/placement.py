"""Holding a placement that leaves a workload nowhere to run, or unable to roll."""

from collections import Counter
from collections.abc import Iterator

from ... import catalogue
from ...diagnosis.placement import why_nowhere
from ...kube import scheduling, selectors, workloads
from ...kube.kinds import NAMESPACE
from ...kube.objects import filter_kinds, labels, name
from ...kube.workloads import Workload
from ...metallb import reach
from ...metallb.reach import EXCLUDE_LABEL
from ...problems import Problem
from ..plan import Plan

_ENFORCE = "pod-security.kubernetes.io/enforce"


def holds(plan: Plan) -> Iterator[Problem]:
    """Judge each workload that changes, the speakers first."""
    yield from _pod_security(plan)
    for workload in reversed(workloads.among(plan.changed)):
        yield from _fixed_selector(plan, workload)
        if plan.restarts(workload):
            yield from _nowhere_to_run(plan, workload)
    if plan.restarts(plan.speaker) or plan.changes_network:
        yield from _nobody_to_announce(plan)


def _pod_security(plan: Plan) -> Iterator[Problem]:
    (namespace,) = filter_kinds(plan.manifest, NAMESPACE)
    level = (labels(plan.live(namespace)) | labels(namespace)).get(_ENFORCE, "privileged")
    if level != "privileged" and plan.restarts(plan.speaker):
        yield catalogue.POD_SECURITY.problem(level=level, namespace=name(namespace))


def _fixed_selector(plan: Plan, workload: Workload) -> Iterator[Problem]:
    live = plan.live(workload.obj)
    if live and live["spec"]["selector"] != workload.obj["spec"]["selector"]:
        kind, namespace = workload.obj["kind"], workload.namespace
        yield catalogue.POD_SELECTOR.problem(kind=kind, name=workload.name, namespace=namespace)


def _nowhere_to_run(plan: Plan, workload: Workload) -> Iterator[Problem]:
    if not plan.prediction(workload).eligible:
        yield why_nowhere(plan.desired, workload, plan.snapshot.nodes)
    if not workload.is_daemon_set:
        return
    # A DaemonSet starts a pod on every node. Those that repel each other stall all updates.
    for topology in scheduling.anti_affinity_keys(workload):
        nodes = plan.recovered.prediction(workload).eligible
        domains = Counter(node.labels.get(topology) for node in nodes)
        if crowded := [value for value, n in domains.items() if value is not None and n > 1]:
            domain = f"{topology}={crowded[0]}"
            yield catalogue.REPULSION.problem(option="speaker-affinity", domain=domain)


def _nobody_to_announce(plan: Plan) -> Iterator[Problem]:
    nodes = plan.prediction(plan.speaker).eligible
    available = reach.available_nodes(plan.speaker, nodes)
    wanted = selectors.equalities(plan.desired.config.l2_node_selector)
    if nodes and not available and plan.restarts(plan.speaker):
        is_labelled = any(EXCLUDE_LABEL in node.labels for node in nodes)
        entry = catalogue.ALL_EXCLUDED if is_labelled else catalogue.ALL_WITHOUT_NETWORK
        yield entry.problem(*(node.name for node in nodes))
    elif available and all(selectors.first_unmet(wanted, node.labels) for node in available):
        unmet = " and ".join(map(str, wanted))
        yield catalogue.NONE_SELECTED.problem(option="l2-node-selector", labels=unmet)
