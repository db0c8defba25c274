"""Blocking a placement that leaves a workload nowhere to run, or unable to roll out."""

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

_ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"


def holds(plan: Plan) -> Iterator[Problem]:
    """Block a change whose pods could not be created or scheduled, or leave no node to announce.

    The rollout would stop working pods, or stall. Speakers are reported before the controller.
    """
    yield from _pod_security_holds(plan)
    for workload in reversed(workloads.among(plan.changed)):
        yield from _selector_change_holds(plan, workload)
        if plan.changes_pod_template(workload):
            yield from _unschedulable_holds(plan, workload)
    if plan.changes_pod_template(plan.speaker) or plan.changes_network:
        yield from _no_announcer_holds(plan)


def _pod_security_holds(plan: Plan) -> Iterator[Problem]:
    """Refuse new speaker pods in a namespace that enforces a Pod Security level below privileged.

    Speakers need the host's network, so admission would deny every new pod.
    """
    (namespace,) = filter_kinds(plan.manifest, NAMESPACE)
    level = (labels(plan.live(namespace)) | labels(namespace)).get(_ENFORCE_LABEL, "privileged")
    if level != "privileged" and plan.changes_pod_template(plan.speaker):
        yield catalogue.POD_SECURITY.problem(level=level, namespace=name(namespace))


def _selector_change_holds(plan: Plan, workload: Workload) -> Iterator[Problem]:
    """Refuse a change of a live workload's pod selector, which Kubernetes does not allow."""
    live = plan.live(workload.obj)
    if live and live["spec"]["selector"] != workload.obj["spec"]["selector"]:
        kind, namespace = workload.obj["kind"], workload.namespace
        yield catalogue.POD_SELECTOR.problem(kind=kind, name=workload.name, namespace=namespace)


def _unschedulable_holds(plan: Plan, workload: Workload) -> Iterator[Problem]:
    """Block a workload that fits no node, or a DaemonSet whose anti-affinity keeps pods Pending."""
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


def _no_announcer_holds(plan: Plan) -> Iterator[Problem]:
    """Block a change after which no speaker's node could announce, or none on layer 2.

    Either the speakers restart and MetalLB ignores all their nodes (for the exclude label, or an
    unavailable network), or none of the usable nodes matches `l2-node-selector`.
    """
    nodes = plan.prediction(plan.speaker).eligible
    available = reach.available_nodes(plan.speaker, nodes)
    l2_labels = selectors.equalities(plan.desired.config.l2_node_selector)
    if nodes and not available and plan.changes_pod_template(plan.speaker):
        is_labelled = any(EXCLUDE_LABEL in node.labels for node in nodes)
        entry = catalogue.ALL_EXCLUDED if is_labelled else catalogue.ALL_WITHOUT_NETWORK
        yield entry.problem(*(node.name for node in nodes))
    elif available and all(selectors.first_unmet(l2_labels, node.labels) for node in available):
        unmet = " and ".join(map(str, l2_labels))
        yield catalogue.NONE_SELECTED.problem(option="l2-node-selector", labels=unmet)
