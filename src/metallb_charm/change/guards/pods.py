"""Blocking a workload whose new pods could not start.

A DaemonSet deletes a working pod before it creates the next, so a failure would cost a speaker.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from ... import catalogue
from ...kube import quantities
from ...kube.kinds import QUOTA
from ...kube.objects import Obj, dig, key, name, spec
from ...kube.scheduling import Node
from ...kube.workloads import Workload
from ...metallb.components import Component
from ...problems import Problem
from ...words import some
from ..plan import Plan
from ..speakers import fetching
from ..stages import Order

_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_FEW_NODES = 20  # up to this many, listing pods node by node is cheaper than listing them all


class Admission(NamedTuple):
    """The result of a dry run that creates one of a workload's pods."""

    workload: Workload
    pod: Obj  # its spec, with what admission added
    refusal: str = ""


def holds(order: Order, admission: Admission) -> Iterator[Problem]:
    """Block a workload whose new pods fail admission, exceed a quota, or do not fit on a node.

    Its rollout would stall, perhaps with a speaker already deleted. The DaemonSet that pre-pulls
    images (the fetcher) has separate messages, which the operator can override.
    """
    plan, (workload, pod, refusal) = order.plan, admission
    if workload.obj is order.fetcher:
        if refusal:
            yield catalogue.FETCH_REFUSED.problem(reason=refusal)
        yield from _fetcher_room_holds(order, pod)
    # A quota's refusal is worked out below: the dry run does not know that old pods free room.
    elif refusal and "exceeded quota" not in refusal:
        option = " and ".join(plan.options_behind(workload.obj))
        yield catalogue.POD_REFUSED.problem(
            option=option, workload=workload.name, reason=refusal, options=option or "that policy"
        )
    else:
        for quota in plan.snapshot.listed(QUOTA, plan.namespace):
            is_scoped = bool(spec(quota).keys() & {"scopes", "scopeSelector"})
            if not is_scoped or f"exceeded quota: {name(quota)}," in refusal:
                yield from _quota_holds(order, workload, pod, quota)
        if workload.is_daemon_set:
            yield from _node_room_holds(order, workload, pod)


def _fetcher_room_holds(order: Order, pod: Obj) -> Iterator[Problem]:
    """Block a speaker restart if a Service depends on nodes too full for the image pre-pull `pod`.

    Their speakers would pull the image while they restart, leaving the Service unannounced.
    """
    plan, move = order.plan, order.move
    if not plan.services_with_addresses or not (nodes := move.irreplaceable):
        return
    live = fetching.live_fetcher(plan)
    replaced = plan.snapshot.pods_of(live) if live else []
    taken = _requested_by_node(order, nodes, replaced, "pods", _preempts_below(pod))
    at_pod_limit = {
        node.name
        for node in plan.snapshot.nodes_named(nodes)
        if taken[node.name] >= _allocatable(node, "pods")
    }
    if not (full := nodes & fetching.full_nodes(plan).union(at_pod_limit)):
        return
    announcing = move.announcing
    victims: Collection[str] = announcing.announced_only_by(full, announcing.after)
    if move.is_all_at_once:
        without_full = announcing.reach(plan.network_after, move.nodes.target - full)
        victims = announcing.silenced(announcing.after, without_full)
    if victims:
        yield catalogue.FETCH_NO_ROOM.problem(*victims, nodes=some(full))


def _quota_holds(order: Order, workload: Workload, pod: Obj, quota: Obj) -> Iterator[Problem]:
    """Refuse a workload whose new pods would exceed a ResourceQuota, which would stall the rollout.

    The old pods that stop before the new ones start are subtracted from the quota's usage.
    """
    plan = order.plan
    old_pods = _existing_pods(order, workload)
    count = len(plan.prediction(workload).eligible) if workload.is_daemon_set else 1
    if workload.is_daemon_set:
        overlaps = order.move.needs_overlap
        freed = [p for p in old_pods if not overlaps or p.node in order.move.nodes.placed]
    else:  # the old controller stays until the new one is ready, unless it has to make way
        makes_way = dig(workload.obj, "spec", "strategy") or plan.predecessors
        freed = old_pods if makes_way else []
    for resource, hard in (dig(quota, "status", "hard") or {}).items():
        used = quantities.amount(dig(quota, "status", "used", resource)) or 0
        needed = count * _quota_usage(pod, resource)
        total = used + needed - sum(_quota_usage(gone.pod, resource) for gone in freed)
        if needed and total > (quantities.amount(hard) or 0):
            yield catalogue.QUOTA.problem(
                key(quota),
                workload=workload.name,
                resource=resource,
                total=f"{total.normalize():f}",
            )
            return


def _quota_usage(pod: Obj, resource: str) -> Decimal:
    """Return how much a pod spec uses of a quota's `resource`, such as `pods` or `limits.cpu`."""
    if resource in ("pods", "count/pods"):
        return Decimal(1)
    part, _, resource_name = resource.partition(".")
    if part in ("requests", "limits"):
        return quantities.pod_total(pod, part, resource_name)
    return quantities.pod_total(pod, "requests", resource)


def _node_room_holds(order: Order, workload: Workload, pod: Obj) -> Iterator[Problem]:
    """Block a DaemonSet whose requests fit on no node, or not on some node that has its pod now.

    The old pod would be deleted, and the new one stay Pending. Other pods' requests are counted
    only on the nodes where the DaemonSet's request grows.
    """
    old_pods = {running.node: running for running in _existing_pods(order, workload)}
    for resource in _RESOURCES:
        request = quantities.pod_total(pod, "requests", resource)
        if not request:
            continue
        nodes = order.plan.recovered.prediction(workload).eligible
        too_small = {node.name for node in nodes if request > _allocatable(node, resource)}
        growing = {
            node.name: old_pods[node.name]
            for node in nodes
            if node.name in old_pods and node.name not in too_small
            if request > quantities.pod_total(old_pods[node.name].pod, "requests", resource)
        }
        taken = _requested_by_node(order, growing, growing.values(), resource, _preempts_below(pod))
        too_small |= {n.name for n in nodes if request + taken[n.name] > _allocatable(n, resource)}
        if (losing := too_small & old_pods.keys()) or (too_small and len(too_small) == len(nodes)):
            option = _option_behind_request(order.plan, workload, resource)
            yield catalogue.NO_ROOM.problem(*losing or too_small, option=option, resource=resource)
            return


def _option_behind_request(plan: Plan, workload: Workload, resource: str) -> str:
    """Return the charm option to name in a message about a workload's request of `resource`.

    That is its `*-resources` option, unless the amount differs and `manifest-*` options change the
    workload. Those are then returned, joined by "or".
    """
    option = f"{Component(workload.obj).placed_as}-resources"
    layers = {layer.source: layer.values for layer in plan.desired.layers_of(workload.obj)}
    asked = quantities.pod_total({"containers": [layers.get(option, {})]}, "requests", resource)
    patching = [name for name in plan.options_behind(workload.obj) if name.startswith("manifest-")]
    is_all_from_option = asked == quantities.pod_total(workload.pod, "requests", resource)
    return option if is_all_from_option or not patching else " or ".join(patching)


def _allocatable(node: Node, resource: str) -> Decimal:
    """Return a node's allocatable amount of a resource, or infinity if the node reports none."""
    amount = quantities.amount(node.allocatable.get(resource))
    return Decimal("Infinity") if amount is None else amount


def _preempts_below(pod: Obj) -> float:
    """Return the priority below which the scheduler evicts other pods to make room for this one."""
    if pod.get("preemptionPolicy") == "Never":
        return -math.inf
    # Admission turns the class into a number. Without a dry run, the class is taken to be high.
    return float(pod.get("priority", math.inf if pod.get("priorityClassName") else 0))


def _requested_by_node(
    order: Order,
    nodes: Collection[str],
    replaced: Iterable[Workload],
    resource: str,
    priority: float,
) -> Mapping[str, Decimal]:
    """Return how much of `resource` the pods on each of `nodes` request, to see if a new pod fits.

    Finished and `replaced` pods do not count, nor those below `priority`, which would be preempted.
    """
    running = "status.phase!=Succeeded,status.phase!=Failed"
    leaving = {key(pod.obj) for pod in replaced}
    queries = [f"spec.nodeName={node},{running}" for node in sorted(nodes)]
    taken: dict[str, Decimal] = defaultdict(Decimal)
    if len(queries) > _FEW_NODES:
        queries = [running]
    for query in queries:
        for pod in order.plan.snapshot.pods_anywhere(query):
            stays = pod.node in nodes and key(pod.obj) not in leaving
            if stays and pod.pod.get("priority", 0) >= priority:
                taken[pod.node] += _quota_usage(pod.pod, resource)
    return taken


def _existing_pods(order: Order, workload: Workload) -> list[Component]:
    """Return the existing pods that a wanted workload takes the place of."""
    pods = order.plan.snapshot.pods(workload.namespace)
    return list(filter(Component(workload.obj).is_workload_of, pods))
