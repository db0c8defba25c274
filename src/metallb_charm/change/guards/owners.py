"""Blocking a change that would overwrite or break what someone else installed.

An installation by the old charm (Charmhub's `metallb`), or one that a removed application left, is
taken over without a hold.
"""

from collections.abc import Iterator, Sequence

from ... import catalogue, installer_marks, ownership
from ...diagnosis import environment
from ...kube import network_policies, pages, workloads
from ...kube.kinds import NAMESPACE, NETWORK_POLICY, STATEFUL_SET
from ...kube.objects import Obj, filter_kinds, is_terminating, key, name
from ...live import installation, trust
from ...metallb import components, releases
from ...metallb.components import CONTROLLER, FRR_DAEMON
from ...ownership import Owner
from ...problems import Problem
from ..plan import Plan


def holds(plan: Plan) -> list[Problem]:
    """Block a change that takes over another owner's MetalLB, or breaks what others installed."""
    owner = plan.desired.owner
    installed = [plan.installation.objects[k] for k in sorted(plan.installation.ours)]
    # Another owner's object matters only if this change would write or delete it.
    touched = set(map(key, (*plan.manifest, *plan.desired.network, *plan.obsolete)))
    unowned = [
        obj
        for obj in installed
        if key(obj) in touched and not owner.owns(obj) and obj["kind"] != NAMESPACE.name
    ]
    return [
        *_other_application_holds(plan, unowned),
        *_other_namespace_holds(installed, plan.namespace),
        *_old_release_holds(plan),
        *_frr_k8s_removal_holds(plan),
        *_network_policy_holds(plan),
        *_name_clash_holds(plan),
        *_other_installer_holds(owner, unowned),
    ]


def _other_application_holds(plan: Plan, unowned: Sequence[Obj]) -> Iterator[Problem]:
    """Refuse to write objects of another Juju application that is still deployed.

    The two applications would keep overwriting each other's MetalLB.
    """
    owner, snapshot = plan.desired.owner, plan.snapshot
    claimants = set(map(ownership.owner_of, unowned))
    # The old charm recorded no model, except in the name of its pool.
    has_our_pool = owner.pool_name in map(name, plan.network_now)
    for application in filter(None, set(map(installer_marks.old_charm_application, unowned))):
        if application != owner.application or not has_our_pool:
            query = f"app.kubernetes.io/name={application},{installer_marks.MANAGED_BY}=juju"
            deployed = snapshot.stream(STATEFUL_SET, "", query, decode=pages.identities)
            owners = (Owner(key(obj).namespace, application) for obj in deployed)
            claimants |= {other for other in owners if trust.juju_binding(snapshot, other)}
    for other in filter(None, claimants - {owner}):
        if installation.stateful_set(snapshot, other):
            yield catalogue.OTHER_APPLICATION.problem(other)


def _other_installer_holds(owner: Owner, not_ours: Sequence[Obj]) -> Iterator[Problem]:
    """Block overwriting objects that GitOps, Helm or kubectl made, until the charm adopts them."""

    def is_made_by_a_charm(obj: Obj) -> bool:
        """Return whether the object has a charm's labels, or is the old charm's unlabelled pool."""
        has_pool_name = name(obj) == owner.pool_name
        is_old_pool = has_pool_name and owner.application in installer_marks.managers(obj)
        return bool(
            ownership.owner_of(obj) or installer_marks.old_charm_application(obj) or is_old_pool
        )

    if not (unowned := [obj for obj in not_ours if not is_made_by_a_charm(obj)]):
        return
    example = next((workload.obj for workload in workloads.among(unowned)), unowned[0])
    if source := next(filter(None, map(installer_marks.gitops_source, [example, *unowned])), None):
        yield catalogue.OWNED_BY_GITOPS.problem(source=source, application=owner.application)
    elif release := installer_marks.helm_release(example):
        yield catalogue.OWNED_BY_HELM.problem(release=release, application=owner.application)
    else:
        rest = f" and {len(unowned) - 1} more objects" if unowned[1:] else ""
        yield catalogue.NOT_OWNED.problem(
            example=f"{key(example)}{rest}", application=owner.application
        )


def _name_clash_holds(plan: Plan) -> Iterator[Problem]:
    """Block overwriting an unrelated object whose name MetalLB's manifest needs.

    An operator who lets the charm take over MetalLB has not agreed to lose other objects.
    """
    wanted = set(map(key, plan.manifest))
    for obj in plan.installation.neighbours:
        if key(obj) in wanted:
            yield catalogue.NAME_TAKEN.problem(key(obj), namespace=plan.namespace)


def _other_namespace_holds(live: Sequence[Obj], namespace: str) -> Iterator[Problem]:
    """Refuse to run in `namespace` while MetalLB is installed in another.

    Two installations would allocate and announce the same Services.
    """
    namespaces = {workload.namespace for workload in components.among(live) if workload.role}
    # The old charm left a MetalLB behind at each change of namespace.
    entry = catalogue.SECOND_METALLB if namespace in namespaces else catalogue.OTHER_NAMESPACE
    namespaces |= {name(obj) for obj in filter_kinds(live, NAMESPACE) if not is_terminating(obj)}
    for other in sorted(namespaces - {namespace}):
        yield entry.problem(option="namespace", namespace=other)


def _old_release_holds(plan: Plan) -> Iterator[Problem]:
    """Block the takeover of a MetalLB before v0.13, whose pools are in a ConfigMap.

    Later releases ignore that ConfigMap, so Services would lose their IPs.
    """
    old = plan.running_controller or plan.running_speaker
    if old and not old.release.is_at_least(releases.READS_POOL_RESOURCES):
        config_map = old.flag("config") or "config"
        yield catalogue.BEFORE_V0_13.problem(release=old.release, name=config_map)


def _frr_k8s_removal_holds(plan: Plan) -> Iterator[Problem]:
    """Block the removal of FRR-K8s while FRRConfigurations that are to stay depend on it.

    Their BGP sessions would end, and no speaker would report that.
    """
    leaving = {workload.bundled_name for workload in components.among(plan.dropped)}
    staying = {workload.bundled_name for workload in components.among(plan.manifest)}
    if FRR_DAEMON not in leaving - staying:
        return
    deleted = set(map(key, plan.obsolete))
    if kept := [obj for obj in plan.installation.frr_configurations if key(obj) not in deleted]:
        yield catalogue.NEEDS_FRR.problem(*map(name, kept), option="bgp-backend")


def _network_policy_holds(plan: Plan) -> Iterator[Problem]:
    """Block a change after which NetworkPolicies would cut off MetalLB's controller.

    When the charm replaces another installer's controller, a policy may admit it by labels that the
    new pod lacks. Otherwise, deleting or patching the charm's policy may leave the traffic denied.
    """
    old_controller = next((w for w in plan.predecessors if w.role == CONTROLLER), None)
    leaving = set(map(key, filter_kinds(plan.dropped, NETWORK_POLICY)))
    is_patched = any(
        key(p) in plan.desired.patched for p in filter_kinds(plan.changed, NETWORK_POLICY)
    )
    if plan.desired.config.network_policies:
        old_controller = None  # the charm's own policy admits the new controller
    if not (old_controller or leaving or is_patched):
        return
    policies = plan.snapshot.listed(NETWORK_POLICY, plan.namespace)
    if old_controller:
        before, after = (
            set(map(name, network_policies.selecting(policies, workload)))
            for workload in (old_controller, plan.controller)
        )
        if after and after < before:  # the new pod loses some policies, and gains none
            yield catalogue.NETWORK_POLICY.problem(*before - after)
    else:
        ours = filter_kinds(plan.manifest, NETWORK_POLICY)
        remaining = ours + [p for p in policies if key(p) not in leaving.union(map(key, ours))]
        if blocking := environment.blocking_policies(plan.snapshot, plan.controller, remaining):
            yield catalogue.POLICY_NEEDED.problem(*blocking)
