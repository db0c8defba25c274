"""Objections to taking over a MetalLB that this application did not make.

The old charm's installation, and what a removed application left, raise none.
"""

from collections.abc import Iterator, Sequence

from ... import ownership
from ...errors import Hold
from ...kube import selectors, workloads
from ...kube.objects import (
    CONFIG_MAP,
    NAMESPACE,
    NETWORK_POLICY,
    STATEFUL_SET,
    Obj,
    is_terminating,
    key,
    labels,
    name,
    of_kind,
    spec,
)
from ...live import inventory, trust
from ...metallb import components, releases
from ...metallb.components import CONTROLLER, FRR_DAEMON, Component
from ...metallb.kinds import FRR_CONFIGURATION
from ...ownership import Owner
from ...words import some
from ..plan import Plan

UNOWNED = "not-owned"


def holds(plan: Plan) -> list[Hold]:
    """Every objection."""
    owner = plan.desired.owner
    found = [plan.inventory.objects[each] for each in sorted(plan.inventory.ours)]
    # What a removed application left is no objection while we leave it alone.
    touched = set(map(key, (*plan.manifest, *plan.desired.network, *plan.obsolete)))
    others = [
        obj
        for obj in found
        if key(obj) in touched and not owner.owns(obj) and obj["kind"] != NAMESPACE.name
    ]
    return [
        *_other_applications(plan, others),
        *_other_namespaces(found, plan.namespace),
        *_unfit_installations(plan),
        *_needs_of_frr_k8s(plan),
        *_network_policies(plan),
        *_names_taken(plan),
        *_other_installers(owner, others),
    ]


def _other_applications(plan: Plan, others: Sequence[Obj]) -> Iterator[Hold]:
    owner, cluster = plan.desired.owner, plan.snapshot.cluster
    claimants = set(map(ownership.owner_of, others))
    # The old charm recorded no model, except in the name of its pool.
    has_our_pool = owner.pool_name in map(name, plan.network_now)
    for application in filter(None, set(map(ownership.old_charm_application, others))):
        if application != owner.application or not has_our_pool:
            query = f"app.kubernetes.io/name={application},{ownership.MANAGED_BY}=juju"
            deployed = cluster.list(STATEFUL_SET, labels=query)
            owners = (Owner(key(each).namespace, application) for each in deployed)
            claimants |= {other for other in owners if trust.juju_binding(cluster, other)}
    for other in filter(None, claimants - {owner}):
        if inventory.stateful_set(cluster, other):
            fix = "remove this one, or that with keep-on-removal set"
            yield Hold(f"MetalLB belongs to {other}; {fix}", False, "other-application")


def _other_installers(owner: Owner, others: Sequence[Obj]) -> Iterator[Hold]:
    def is_a_charms(obj: Obj) -> bool:
        is_old_pool = name(obj) == owner.pool_name and owner.application in ownership.managers(obj)
        return bool(ownership.owner_of(obj) or ownership.old_charm_application(obj) or is_old_pool)

    if not (unowned := [obj for obj in others if not is_a_charms(obj)]):
        return
    example = next((each.obj for each in workloads.among(unowned)), unowned[0])
    fix = f"run `juju run {owner.application}/leader adopt --wait=5m`"
    if source := next(filter(None, map(ownership.gitops_source, [example, *unowned])), None):
        cause, fix = f"{source} manages MetalLB", f"stop its syncing, then {fix}"
    elif release := ownership.helm_release(example):
        cause = f"MetalLB belongs to the Helm release {release}"
    else:
        rest = f" and {len(unowned) - 1} more objects" if unowned[1:] else ""
        cause = f"this application does not own {key(example)}{rest}"
    yield Hold(f"{cause}; {fix}", code=UNOWNED)


def _names_taken(plan: Plan) -> Iterator[Hold]:
    """An adoption is consent to replace MetalLB, and not what shares its namespace."""
    wanted = set(map(key, plan.manifest))
    for obj in plan.inventory.neighbours:
        if key(obj) in wanted:
            cause = f"{key(obj)} is not MetalLB's, which needs that name"
            yield Hold(f"{cause}; rename it, or move it out of {plan.namespace}", code="name-taken")
            return


def _other_namespaces(found: Sequence[Obj], namespace: str) -> Iterator[Hold]:
    namespaces = {each.namespace for each in components.among(found) if each.role}
    runs_here = namespace in namespaces
    namespaces |= {name(obj) for obj in of_kind(found, NAMESPACE) if not is_terminating(obj)}
    for other in sorted(namespaces - {namespace}):
        if runs_here:  # the old charm left one behind at each change of namespace
            problem = f"a second MetalLB is installed in {other}; delete that one"
        else:
            problem = f"MetalLB is installed in {other} and cannot move; set namespace={other}"
        yield Hold(f"namespace: {problem}", False, "other-namespace", "namespace")


def _unfit_installations(plan: Plan) -> Iterator[Hold]:
    old = plan.running_controller or plan.running_speaker
    if old and not old.release.is_from(releases.READS_POOL_RESOURCES):
        settings = old.flag("config") or "config"
        cause = f"MetalLB {old.release} keeps its pools in {CONFIG_MAP.name} {settings}"
        yield Hold(f"{cause}; upgrade it to v0.13 first", code="before-v0.13")


def _needs_of_frr_k8s(plan: Plan) -> Iterator[Hold]:
    """No speaker reads an FRRConfiguration, so none would complain when its sessions end."""
    leaving = {each.job for each in components.among(plan.obsolete)}
    if FRR_DAEMON not in leaving - {each.job for each in components.among(plan.manifest)}:
        return
    deleted = set(map(key, plan.obsolete))
    found = plan.snapshot.listed(FRR_CONFIGURATION, plan.namespace, if_defined=True)
    kept = [o for o in found if not ownership.is_made_by_metallb(o) and key(o) not in deleted]
    if kept:
        cause = f"FRRConfiguration {some(list(map(name, kept)))} needs FRR-K8s"
        yield Hold(
            f"{cause}; set bgp-backend=frr-k8s, or delete it", True, "needs-frr", "bgp-backend"
        )


def _network_policies(plan: Plan) -> Iterator[Hold]:
    """One policy may shut the namespace, and another open it by labels that our pod lacks."""
    old = next((each for each in plan.predecessors if each.role == CONTROLLER), None)
    if not old:
        return

    def selecting(workload: Component) -> set[str]:
        return {
            name(policy)
            for policy in plan.snapshot.listed(NETWORK_POLICY, plan.namespace)
            if selectors.selects([spec(policy).get("podSelector") or {}], labels(workload.template))
        }

    before, after = selecting(old), selecting(plan.controller)
    if after and after < before:  # a policy for the new pod alone shows that someone saw to it
        lost = before - after
        cause = f"NetworkPolicy {some(lost)} would not admit the new controller"
        yield Hold(f"{cause}; copy it for app=metallb,component=controller", code="network-policy")
