"""Rehearsing the pods. A DaemonSet deletes a pod first, and then finds its successor refused."""

from collections.abc import Iterator
from decimal import Decimal

from ...errors import Hold
from ...kube import quantities, workloads
from ...kube.client import Missing, Refused, WebhookDown
from ...kube.objects import NAMESPACE, POD, QUOTA, Key, Obj, dig, header, key, labels, name, spec
from ...kube.scheduling import Node
from ...kube.workloads import Workload
from ...metallb.components import Component
from ...words import cut, some
from .. import fetching
from ..stages import Order

_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_NODES_INSPECTED = 20  # for what else runs on them, which takes a request each


def holds(order: Order) -> Iterator[Hold]:
    """For each workload whose pods are started anew."""
    plan = order.plan
    if Key(NAMESPACE.name, "", plan.home) not in plan.inventory.objects:
        return  # it has no limits yet, and no pod to lose
    for workload in reversed(workloads.among(plan.changed)):
        if not plan.restarts(workload):
            continue
        options = " and ".join(plan.options_behind(workload.obj))
        admitted, refusal = _dry_run(order, workload)
        # Whether there is room depends on which pods go first, and one dry run cannot tell.
        is_for_room = "exceeded quota" in refusal
        if refusal and not is_for_room:
            cause = f"{workload.name} pods would be refused: {cut(refusal, 300)}"
            yield Hold(f"{cause}; check {options or 'that policy'}", False, "pod-refused", options)
            continue
        for quota in plan.around.listed(QUOTA, plan.home):
            is_scoped = spec(quota).keys() & {"scopes", "scopeSelector"}
            if not is_scoped or f"exceeded quota: {name(quota)}," in refusal:
                yield from _quota(order, workload, admitted, quota)
        if workload.is_daemon_set:
            yield from _room_on_nodes(order, workload, admitted)
    if order.fetcher and plan.differs(order.fetcher):
        _, refusal = _dry_run(order, Workload(order.fetcher))
        if refusal:
            cause = f"a pod that fetches the image ahead would be refused: {cut(refusal, 300)}"
            yield Hold(f"{cause}; allow it", code=fetching.REFUSED)


def _dry_run(order: Order, workload: Workload) -> tuple[Obj, str]:
    """The pod's spec after admission, and why it was refused if it was."""
    plan, pod = order.plan, dict(workload.pod)
    # What the change itself brings is not there yet.
    coming = {key(obj).name for obj in plan.changed if not plan.live(obj)}
    for field in ("serviceAccountName", "priorityClassName", "runtimeClassName"):
        if pod.get(field) in coming:
            del pod[field]
    trial = header(POD, f"{workload.name}-dry-run", workload.namespace)
    trial["metadata"] = {**workload.template.get("metadata", {}), **trial["metadata"]}
    try:
        return plan.around.cluster.apply({**trial, "spec": pod}, dry_run=True)["spec"], ""
    except Refused as refusal:
        reason = str(refusal).rpartition("is forbidden: ")[2]
        is_passing = "serviceaccount" in reason.lower() and "not found" in reason
        return pod, "" if is_passing or "status unknown for quota" in reason else reason
    except (
        Missing,
        WebhookDown,
    ):  # the namespace is yet to come, or its webhook may be back by then
        return pod, ""


def _quota(order: Order, workload: Workload, pod: Obj, quota: Obj) -> Iterator[Hold]:
    plan = order.plan
    old = _pods_of(order, workload)
    count = len(plan.prediction(workload).eligible) if workload.is_daemon_set else 1
    if workload.is_daemon_set:
        overlaps = order.move.needs_overlap
        freed = [p for p in old if not overlaps or p.node in order.move.placed]
    else:  # the old controller stays until the new one is ready, unless it has to make way
        makes_way = dig(workload.obj, "spec", "strategy") or plan.predecessors
        freed = old if makes_way else []
    for resource, hard in (dig(quota, "status", "hard") or {}).items():
        used = quantities.amount(dig(quota, "status", "used", resource)) or 0
        needed = count * _charge(pod, resource)
        total = used + needed - sum(_charge(each.pod, resource) for each in freed)
        if needed and total > (quantities.amount(hard) or 0):
            cause = f"{key(quota)} has no room for the new {workload.name} pods"
            fix = f"raise its {resource} to {total.normalize():f}, then reconcile"
            yield Hold(f"{cause}; {fix}", False, "quota")
            return


def _charge(pod: Obj, resource: str) -> Decimal:
    """What one pod counts for in one line of a quota."""
    if resource in ("pods", "count/pods"):
        return Decimal(1)
    part, _, rest = resource.partition(".")
    if part in ("requests", "limits"):
        return quantities.of_pod(pod, part, rest)
    return quantities.of_pod(pod, "requests", resource)


def _room_on_nodes(order: Order, workload: Workload, pod: Obj) -> Iterator[Hold]:
    plan = order.plan
    nodes = plan.prediction(workload).eligible
    old = {each.node: each for each in _pods_of(order, workload)}
    for resource in _RESOURCES:
        wanted = quantities.of_pod(pod, "requests", resource)
        if not wanted:
            continue
        small = {node.name for node in nodes if wanted > _allocatable(node, resource)}
        # A pod with a priority makes room for itself.
        growing = [
            node
            for node in nodes
            if node.name in old.keys() - small and not pod.get("priorityClassName")
            if wanted > quantities.of_pod(old[node.name].pod, "requests", resource)
        ]
        for node in growing[:_NODES_INSPECTED]:
            taken = _taken(order, node, resource, but=old[node.name])
            if wanted + taken > _allocatable(node, resource):
                small.add(node.name)
        if (losing := small & old.keys()) or (small and len(small) == len(nodes)):
            option = f"{Component(workload.obj).placed_as}-resources"
            cause = f"the {resource} request does not fit on {some(losing or small)}"
            yield Hold(f"{option}: {cause}; lower it", True, "no-room", option)
            return


def _allocatable(node: Node, resource: str) -> Decimal:
    known = quantities.amount(node.allocatable.get(resource))
    return Decimal("Infinity") if known is None else known


def _taken(order: Order, node: Node, resource: str, but: Workload) -> Decimal:
    query = f"spec.nodeName={node.name},status.phase!=Succeeded,status.phase!=Failed"
    pods = order.plan.around.cluster.list(POD, fields=query)
    others = (pod["spec"] for pod in pods if key(pod) != key(but.obj))
    return sum((quantities.of_pod(pod, "requests", resource) for pod in others), Decimal(0))


def _pods_of(order: Order, workload: Workload) -> list[Component]:
    role = Component(workload.obj).role
    return [
        pod
        for pod in order.plan.around.pods(workload.namespace)
        if (pod.role == role if role else workload.pod_labels.items() <= labels(pod.obj).items())
    ]
