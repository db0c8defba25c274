"""Objections to taking over a MetalLB that this application did not make.

The old charm's installation, and what a removed application left, raise none.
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
    owner = plan.desired.owner
    found = [plan.installation.objects[k] for k in sorted(plan.installation.ours)]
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


def _other_applications(plan: Plan, others: Sequence[Obj]) -> Iterator[Problem]:
    owner, snapshot = plan.desired.owner, plan.snapshot
    claimants = set(map(ownership.owner_of, others))
    # The old charm recorded no model, except in the name of its pool.
    has_our_pool = owner.pool_name in map(name, plan.network_now)
    for application in filter(None, set(map(installer_marks.old_charm_application, others))):
        if application != owner.application or not has_our_pool:
            query = f"app.kubernetes.io/name={application},{installer_marks.MANAGED_BY}=juju"
            deployed = snapshot.stream(STATEFUL_SET, "", query, decode=pages.identities)
            owners = (Owner(key(obj).namespace, application) for obj in deployed)
            claimants |= {other for other in owners if trust.juju_binding(snapshot, other)}
    for other in filter(None, claimants - {owner}):
        if installation.stateful_set(snapshot, other):
            yield catalogue.OTHER_APPLICATION.problem(other)


def _other_installers(owner: Owner, others: Sequence[Obj]) -> Iterator[Problem]:
    def is_a_charms(obj: Obj) -> bool:
        is_old_pool = name(
            obj
        ) == owner.pool_name and owner.application in installer_marks.managers(obj)
        return bool(
            ownership.owner_of(obj) or installer_marks.old_charm_application(obj) or is_old_pool
        )

    if not (unowned := [obj for obj in others if not is_a_charms(obj)]):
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


def _names_taken(plan: Plan) -> Iterator[Problem]:
    """An adoption is consent to replace MetalLB, and not what shares its namespace."""
    wanted = set(map(key, plan.manifest))
    for obj in plan.installation.neighbours:
        if key(obj) in wanted:
            yield catalogue.NAME_TAKEN.problem(key(obj), namespace=plan.namespace)


def _other_namespaces(found: Sequence[Obj], namespace: str) -> Iterator[Problem]:
    namespaces = {workload.namespace for workload in components.among(found) if workload.role}
    # The old charm left one behind at each change of namespace.
    entry = catalogue.SECOND_METALLB if namespace in namespaces else catalogue.OTHER_NAMESPACE
    namespaces |= {name(obj) for obj in filter_kinds(found, NAMESPACE) if not is_terminating(obj)}
    for other in sorted(namespaces - {namespace}):
        yield entry.problem(option="namespace", namespace=other)


def _unfit_installations(plan: Plan) -> Iterator[Problem]:
    old = plan.running_controller or plan.running_speaker
    if old and not old.release.is_from(releases.READS_POOL_RESOURCES):
        config_map = old.flag("config") or "config"
        yield catalogue.BEFORE_V0_13.problem(release=old.release, name=config_map)


def _needs_of_frr_k8s(plan: Plan) -> Iterator[Problem]:
    """No speaker reads an FRRConfiguration, so none would complain when its sessions end."""
    leaving = {workload.bundled_name for workload in components.among(plan.dropped)}
    staying = {workload.bundled_name for workload in components.among(plan.manifest)}
    if FRR_DAEMON not in leaving - staying:
        return
    deleted = set(map(key, plan.obsolete))
    if kept := [obj for obj in plan.installation.frr_configurations if key(obj) not in deleted]:
        yield catalogue.NEEDS_FRR.problem(*map(name, kept), option="bgp-backend")


def _network_policies(plan: Plan) -> Iterator[Problem]:
    """One policy may shut the namespace, and another open it by labels that our pod lacks."""
    old = next((w for w in plan.predecessors if w.role == CONTROLLER), None)
    leaving = set(map(key, filter_kinds(plan.dropped, NETWORK_POLICY)))
    is_patched = any(
        key(p) in plan.desired.patched for p in filter_kinds(plan.changed, NETWORK_POLICY)
    )
    if plan.desired.config.network_policies:
        old = None  # the charm's own policy admits the new controller
    if not (old or leaving or is_patched):
        return
    policies = plan.snapshot.listed(NETWORK_POLICY, plan.namespace)
    if old:
        before, after = (
            set(map(name, network_policies.selecting(policies, workload)))
            for workload in (old, plan.controller)
        )
        if after and after < before:  # a policy for the new pod alone shows that someone saw to it
            yield catalogue.NETWORK_POLICY.problem(*before - after)
    else:
        ours = filter_kinds(plan.manifest, NETWORK_POLICY)
        left = ours + [p for p in policies if key(p) not in leaving.union(map(key, ours))]
        if shutting := environment.blocking_policies(plan.snapshot, plan.controller, left):
            yield catalogue.POLICY_NEEDED.problem(*shutting)
