"""Rehearsing the pods. A DaemonSet deletes a pod first, and then finds its successor refused."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal

from ...errors import Hold
from ...kube import quantities, workloads
from ...kube.client import Missing, Refused, WebhookDown
from ...kube.objects import NAMESPACE, POD, QUOTA, Key, Obj, dig, header, key, labels, name, spec
from ...kube.scheduling import Node
from ...kube.workloads import Workload
from ...metallb.components import Component
from ...words import cut, some
from .. import fetching, rehearse
from ..stages import Order

_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_FEW_NODES = 20  # up to this many, a request for each node's pods is less than one for all


def holds(order: Order) -> Iterator[Hold]:
    """For each workload whose pods are started anew."""
    plan = order.plan
    if Key(NAMESPACE.name, "", plan.namespace) not in plan.inventory.objects:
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
        for quota in plan.snapshot.listed(QUOTA, plan.namespace):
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
        return plan.snapshot.cluster.apply({**trial, "spec": pod}, dry_run=True)["spec"], ""
    except Refused as refusal:
        reason = rehearse.reason_of(plan, workload.obj, refusal).rpartition("is forbidden: ")[2]
        is_temporary = "serviceaccount" in reason.lower() and "not found" in reason
        return pod, "" if is_temporary or "status unknown for quota" in reason else reason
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
        growing = {
            node.name: old[node.name]
            for node in nodes
            if node.name in old and node.name not in small
            if wanted > quantities.of_pod(old[node.name].pod, "requests", resource)
        }
        taken = _taken(order, growing, resource, _preempts_below(pod))
        small |= {n.name for n in nodes if wanted + taken[n.name] > _allocatable(n, resource)}
        if (losing := small & old.keys()) or (small and len(small) == len(nodes)):
            option = f"{Component(workload.obj).placed_as}-resources"
            cause = f"the {resource} request does not fit on {some(losing or small)}"
            yield Hold(f"{option}: {cause}; lower it", True, "no-room", option)
            return


def _allocatable(node: Node, resource: str) -> Decimal:
    known = quantities.amount(node.allocatable.get(resource))
    return Decimal("Infinity") if known is None else known


def _preempts_below(pod: Obj) -> float:
    """Return the priority below which other pods make room for this one."""
    if pod.get("preemptionPolicy") == "Never":
        return -math.inf
    # Admission turns the class into a number. Without a dry run, the class is taken to be high.
    return float(pod.get("priority", math.inf if pod.get("priorityClassName") else 0))


def _taken(
    order: Order, replaced: Mapping[str, Workload], resource: str, priority: float
) -> Mapping[str, Decimal]:
    """Return, by node, what the pods ask for that stay beside the successor of a replaced one."""
    running = "status.phase!=Succeeded,status.phase!=Failed"
    queries = [f"spec.nodeName={node},{running}" for node in replaced]
    taken: dict[str, Decimal] = defaultdict(Decimal)
    for query in queries if len(queries) <= _FEW_NODES else [running]:
        for pod in map(Workload, order.plan.snapshot.cluster.list(POD, fields=query)):
            stays = pod.node in replaced and key(pod.obj) != key(replaced[pod.node].obj)
            if stays and pod.pod.get("priority", 0) >= priority:
                taken[pod.node] += quantities.of_pod(pod.pod, "requests", resource)
    return taken


def _pods_of(order: Order, workload: Workload) -> list[Component]:
    role = Component(workload.obj).role
    return [
        pod
        for pod in order.plan.snapshot.pods(workload.namespace)
        if (pod.role == role if role else workload.pod_labels.items() <= labels(pod.obj).items())
    ]
