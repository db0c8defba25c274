"""Changes that would cause an outage. Each guard looks only at what is about to change."""

from collections import Counter
from collections.abc import Iterator

from . import announcing, workloads
from .announcing import EXCLUDE_LABEL, Announcers
from .change.plan import POD_SECURITY, Plan
from .errors import Hold
from .kube import scheduling, selectors
from .kube.objects import NAMESPACE, Obj, key, labels, name, of_kind
from .kube.scheduling import Node
from .kube.workloads import Workload
from .live.surroundings import Surroundings
from .metallb import pools
from .metallb.components import CONTROLLER, SPEAKER
from .metallb.kinds import POOL
from .words import some


def holds(plan: Plan, around: Surroundings) -> Iterator[Hold]:
    """Every reason to hold this plan."""
    yield from _downgrade(plan)
    yield from _pod_security(plan)
    for workload in reversed(workloads.among(plan.changes)):  # the speakers first
        yield from _nowhere_to_run(plan, workload, around)
        yield from _fixed_selector(plan, workload)
    yield from _pool_changes(plan, around)
    if plan.desired.speaker in plan.changes or plan.network_steps:
        speakers = speakers_after(plan, around)
        yield from _nobody_to_announce(plan, speakers)
        yield from _silenced_services(plan, speakers, around)


def speakers_after(plan: Plan, around: Surroundings) -> list[Node]:
    """The nodes that will have a speaker."""
    eligible = scheduling.predict(Workload(plan.desired.speaker), around.nodes)
    if plan.desired.speaker in plan.changes:
        return list(eligible.eligible)
    # A pod outlives a later NoSchedule taint for as long as its template stays.
    staying = [
        n for n in around.nodes_running(plan.running(SPEAKER)) if n.name in eligible.excluded
    ]
    return [*eligible.eligible, *staying]


def why_nowhere(plan: Plan, workload: Obj, prediction: scheduling.Prediction) -> str:
    """Say why no node is eligible, and which options to look at."""
    layers = plan.desired.layers_of(workload)[1:]
    sources = [layer.source for layer in layers if layer.chooses_nodes or layer.spread] or [
        "the nodes"
    ]
    if any(reason.startswith("has taint") for reason in prediction.excluded.values()):
        sources.append("tolerations")
    return f"no node can run the {name(workload)} ({prediction}); check {' and '.join(sources)}"


def _downgrade(plan: Plan) -> Iterator[Hold]:
    controller = plan.running(CONTROLLER)
    # A controller that never came up has not run, so going back from a failed upgrade is free.
    has_run = controller and workloads.is_settled(controller) and _version(controller)
    running = filter(_version, [controller] if has_run else [controller, plan.running(SPEAKER)])
    oldest = min(running, key=_version, default=None)
    if oldest and workloads.is_before(plan.desired.controller, _version(oldest)):
        option = "manifest-override" if plan.desired.config.override else "metallb-release"
        wanted, found = workloads.release(plan.desired.controller), workloads.release(oldest)
        yield Hold(f"{option}: {wanted} is older than the running {found}; use {found} or later")


def _version(workload: Obj) -> workloads.Version:
    return workloads.version(workloads.release(workload)) or ()


def _pod_security(plan: Plan) -> Iterator[Hold]:
    (namespace,) = of_kind(plan.manifest, NAMESPACE)
    label = POD_SECURITY + "enforce"
    level = (labels(plan.live(namespace)) | labels(namespace)).get(label, "privileged")
    if level != "privileged" and plan.desired.speaker in plan.changes:
        fix = f"kubectl label --overwrite namespace {name(namespace)} {label}=privileged"
        yield Hold(f"Pod Security level {level} would refuse the speakers; run `{fix}`", False)


def _nowhere_to_run(plan: Plan, workload: Obj, around: Surroundings) -> Iterator[Hold]:
    prediction = scheduling.predict(Workload(workload), around.nodes)
    if not prediction.eligible:
        yield Hold(why_nowhere(plan, workload, prediction))
    if workloads.role(workload) != SPEAKER:
        return
    # A DaemonSet starts a pod on every node. Those that repel each other stall all updates.
    for topology in scheduling.self_repulsion(Workload(workload)):
        domains = Counter(node.labels.get(topology) for node in prediction.eligible)
        if crowded := [value for value, n in domains.items() if value is not None and n > 1]:
            problem = (
                f"speakers in {topology}={crowded[0]} would repel each other and stall updates"
            )
            yield Hold(f"speaker-affinity: {problem}; choose their nodes with a selector")


def _fixed_selector(plan: Plan, workload: Obj) -> Iterator[Hold]:
    if (live := plan.live(workload)) and live["spec"]["selector"] != workload["spec"]["selector"]:
        fix = f"kubectl delete {workload['kind']} {name(workload)} -n {key(workload).namespace}"
        problem = f"{key(workload)} has another pod selector, which cannot be changed"
        yield Hold(f"{problem}; `{fix}` lets it be made again, after an outage", can_force=False)


def _pool_changes(plan: Plan, around: Surroundings) -> Iterator[Hold]:
    steps = [step for step in plan.network_steps if step.obj["kind"] == POOL.name]
    if not steps:
        return
    before, after = pools.among(plan.network_now), pools.among(plan.network_after)
    for pool in pools.among(obj for obj in plan.desired.network if plan.differs(obj)):
        covered = [
            f"{node.name} ({address})"
            for node in around.nodes
            for address in node.addresses
            if pool.holds(address) and not any(old.holds(address) for old in before)
        ]
        if covered:
            problem = f"pool {pool.name} covers the address of node {some(covered)}"
            yield Hold(f"{plan.desired.option_behind(pool.obj)}: {problem}; leave it out")
    controller = plan.running(CONTROLLER)
    services = around.services_of(controller or plan.desired.controller)
    losers = list(pools.displaced(services, plan.network_now, steps, around.namespaces))
    if not controller:  # nothing is there to notice a moment without a pool
        losers = [each for each in losers if not pools.serving(each, after, around.namespaces)]
    if losers:
        is_iprange = any(name(step.obj) == plan.desired.owner.pool_name for step in steps)
        names = some([f"{service} ({service.addresses[0]})" for service in losers])
        problem = f"the change would take the address of Service {names}; keep it in its pool"
        yield Hold(f"{'iprange' if is_iprange else 'network-config'}: {problem}")


def _nobody_to_announce(plan: Plan, speakers: list[Node]) -> Iterator[Hold]:
    willing = announcing.willing(plan.desired.speaker, speakers)
    wanted = selectors.equalities(plan.desired.config.l2_node_selector)
    if speakers and not willing and plan.desired.speaker in plan.changes:
        names = some([node.name for node in speakers])
        if any(EXCLUDE_LABEL in node.labels for node in speakers):
            cause = f"the label {EXCLUDE_LABEL} excludes {names}; set ignore-exclude-lb=true"
        else:
            cause = f"the network is unavailable on {names}; repair it, or choose other nodes"
        yield Hold(f"no speaker's node could announce: {cause}")
    elif willing and all(selectors.first_unmet(wanted, node.labels) for node in willing):
        problem = f"none of the speakers' nodes has {' and '.join(map(str, wanted))}"
        yield Hold(f"l2-node-selector: {problem}; label one, or place speakers on such a node")


def _silenced_services(plan: Plan, speakers: list[Node], around: Surroundings) -> Iterator[Hold]:
    old, new = plan.running(SPEAKER), plan.desired.speaker
    services = [service for service in around.services_of(old) if service.addresses] if old else []
    if not services:
        return
    before = Announcers(plan.network_now, announcing.willing(old, around.nodes_running(old)))
    after = Announcers(plan.network_after, announcing.willing(new, speakers))
    old_pools, new_pools = pools.among(plan.network_now), pools.among(plan.network_after)
    endpoints = around.endpoints([service for service in services if service.is_local])
    silenced: dict[str, list[str]] = {}
    for service in services:
        old_pool = pools.serving(service, old_pools, around.namespaces)
        new_pool = pools.serving(service, new_pools, around.namespaces)
        if not old_pool or not new_pool:  # losing the address itself has its own guard
            continue
        now, later = before.candidates(service, old_pool), after.candidates(service, new_pool)
        fix = "keep an advertisement and a speaker for it"
        if service.is_local:
            now, later = now & endpoints[str(service)], later & endpoints[str(service)]
            fix = "with externalTrafficPolicy Local, keep an announcing speaker beside its pods"
        if service.load_balancer_class != workloads.served_class(new):
            later, fix = frozenset(), "keep load-balancer-class as it is"
        if now and not later:
            silenced.setdefault(fix, []).append(str(service))
    for fix, names in silenced.items():
        yield Hold(f"Service {some(names)} would lose its last announcer; {fix}")
