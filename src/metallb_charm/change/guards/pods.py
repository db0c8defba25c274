"""Holding pods that could not start. A DaemonSet deletes a pod first, and finds that out after."""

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
_FEW_NODES = 20  # up to this many, a request for each node's pods is less than one for all


class Admission(NamedTuple):
    """What the dry run of one of a workload's pods showed."""

    workload: Workload
    pod: Obj  # its spec, with what admission added
    refusal: str = ""


def holds(order: Order, admission: Admission) -> Iterator[Problem]:
    """Judge a workload whose pods are started anew."""
    plan, (workload, pod, refusal) = order.plan, admission
    if workload.obj is order.fetcher:
        yield from [catalogue.FETCH_REFUSED.problem(reason=refusal)] if refusal else []
        yield from _no_room_to_fetch(order, pod)
    # Whether there is room depends on which pods go first, and one dry run cannot tell.
    elif refusal and "exceeded quota" not in refusal:
        option = " and ".join(plan.options_behind(workload.obj))
        yield catalogue.POD_REFUSED.problem(
            option=option, workload=workload.name, reason=refusal, options=option or "that policy"
        )
    else:
        for quota in plan.snapshot.listed(QUOTA, plan.namespace):
            is_scoped = spec(quota).keys() & {"scopes", "scopeSelector"}
            if not is_scoped or f"exceeded quota: {name(quota)}," in refusal:
                yield from _quota(order, workload, pod, quota)
        yield from _room_on_nodes(order, workload, pod) if workload.is_daemon_set else ()


def _no_room_to_fetch(order: Order, pod: Obj) -> Iterator[Problem]:
    """On a full node the speaker restarts with a pull, which matters if no other can announce."""
    plan, move = order.plan, order.move
    if not plan.addressed or not (nodes := move.irreplaceable):
        return
    live = fetching.live_fetcher(plan)
    replaced = plan.snapshot.pods_of(live) if live else []
    taken = _taken(order, nodes, replaced, "pods", _preempts_below(pod))
    counted = {
        n.name
        for n in move.plan.snapshot.nodes_named(nodes)
        if taken[n.name] >= _allocatable(n, "pods")
    }
    if not (full := nodes & fetching.full_nodes(plan).union(counted)):
        return
    victims: Collection[str] = move.announcing.announced_only_by(full, move.announcing.after)
    if move.is_all_at_once:
        victims = move.announcing.silenced(
            move.announcing.after,
            move.announcing.reach(plan.network_after, move.nodes.target - full),
        )
    if victims:
        yield catalogue.FETCH_NO_ROOM.problem(*victims, nodes=some(full))


def _quota(order: Order, workload: Workload, pod: Obj, quota: Obj) -> Iterator[Problem]:
    plan = order.plan
    old = _pods_of(order, workload)
    count = len(plan.prediction(workload).eligible) if workload.is_daemon_set else 1
    if workload.is_daemon_set:
        overlaps = order.move.needs_overlap
        freed = [p for p in old if not overlaps or p.node in order.move.nodes.placed]
    else:  # the old controller stays until the new one is ready, unless it has to make way
        makes_way = dig(workload.obj, "spec", "strategy") or plan.predecessors
        freed = old if makes_way else []
    for resource, hard in (dig(quota, "status", "hard") or {}).items():
        used = quantities.amount(dig(quota, "status", "used", resource)) or 0
        needed = count * _charge(pod, resource)
        total = used + needed - sum(_charge(gone.pod, resource) for gone in freed)
        if needed and total > (quantities.amount(hard) or 0):
            yield catalogue.QUOTA.problem(
                key(quota),
                workload=workload.name,
                resource=resource,
                total=f"{total.normalize():f}",
            )
            return


def _charge(pod: Obj, resource: str) -> Decimal:
    """Return what one pod counts for in one line of a quota."""
    if resource in ("pods", "count/pods"):
        return Decimal(1)
    part, _, rest = resource.partition(".")
    if part in ("requests", "limits"):
        return quantities.pod_total(pod, part, rest)
    return quantities.pod_total(pod, "requests", resource)


def _room_on_nodes(order: Order, workload: Workload, pod: Obj) -> Iterator[Problem]:
    old = {running.node: running for running in _pods_of(order, workload)}
    for resource in _RESOURCES:
        wanted = quantities.pod_total(pod, "requests", resource)
        if not wanted:
            continue
        nodes = order.plan.recovered.prediction(workload).eligible
        small = {node.name for node in nodes if wanted > _allocatable(node, resource)}
        growing = {
            node.name: old[node.name]
            for node in nodes
            if node.name in old and node.name not in small
            if wanted > quantities.pod_total(old[node.name].pod, "requests", resource)
        }
        taken = _taken(order, growing, growing.values(), resource, _preempts_below(pod))
        small |= {n.name for n in nodes if wanted + taken[n.name] > _allocatable(n, resource)}
        if (losing := small & old.keys()) or (small and len(small) == len(nodes)):
            option = _option_behind_request(order.plan, workload, resource)
            yield catalogue.NO_ROOM.problem(*losing or small, option=option, resource=resource)
            return


def _option_behind_request(plan: Plan, workload: Workload, resource: str) -> str:
    """Return the `resources` option if it accounts for the whole request, or else the others."""
    option = f"{Component(workload.obj).placed_as}-resources"
    layers = {layer.source: layer.values for layer in plan.desired.layers_of(workload.obj)}
    asked = quantities.pod_total({"containers": [layers.get(option, {})]}, "requests", resource)
    others = [name for name in plan.options_behind(workload.obj) if name.startswith("manifest-")]
    is_whole = asked == quantities.pod_total(workload.pod, "requests", resource)
    return option if is_whole or not others else " or ".join(others)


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
    order: Order,
    nodes: Collection[str],
    replaced: Iterable[Workload],
    resource: str,
    priority: float,
) -> Mapping[str, Decimal]:
    """Return, by node, what the pods ask for that stay beside the successor of a replaced one."""
    running = "status.phase!=Succeeded,status.phase!=Failed"
    leaving = {key(pod.obj) for pod in replaced}
    queries = [f"spec.nodeName={node},{running}" for node in sorted(nodes)]
    taken: dict[str, Decimal] = defaultdict(Decimal)
    for query in queries if len(queries) <= _FEW_NODES else [running]:
        for pod in order.plan.snapshot.pods_anywhere(query):
            stays = pod.node in nodes and key(pod.obj) not in leaving
            if stays and pod.pod.get("priority", 0) >= priority:
                taken[pod.node] += _charge(pod.pod, resource)
    return taken


def _pods_of(order: Order, workload: Workload) -> list[Component]:
    pods = order.plan.snapshot.pods(workload.namespace)
    return list(filter(Component(workload.obj).is_workload_of, pods))
