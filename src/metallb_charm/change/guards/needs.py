"""Blocking a change that depends on a kind, namespace or object that will not exist."""

from collections.abc import Iterator

from ... import catalogue
from ...kube import workloads
from ...kube.kinds import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    CONFIG_MAP,
    CRD,
    NAMESPACE,
    PRIORITY_CLASS,
    ROLE,
    ROLE_BINDING,
    SECRET,
    SERVICE_ACCOUNT,
    Kind,
)
from ...kube.objects import Key, dig, filter_kinds, key
from ...kube.workloads import Workload
from ...live.installation import extra_places
from ...metallb.components import Component
from ...problems import Problem
from ...words import quote
from ..plan import Plan


def holds(plan: Plan) -> Iterator[Problem]:
    """Block a change that lacks a dependency, so that a write or a pod's start would fail."""
    if plan.changed or plan.dropped:
        yield from _kind_and_namespace_holds(plan)
        yield from _patch_deletion_holds(plan)
        yield from _pod_dependency_holds(plan)


def _kind_and_namespace_holds(plan: Plan) -> Iterator[Problem]:
    """Refuse an object of `manifest-override` whose kind or namespace the cluster lacks."""
    snapshot, option = plan.snapshot, "manifest-override"
    defined = {dig(crd, "spec", "names", "kind") for crd in filter_kinds(plan.manifest, CRD)}
    for version, kind, namespace in sorted(extra_places(plan.changed, plan.namespace)):
        if kind not in defined and not snapshot.kind(version, kind):
            yield catalogue.NEEDS_KIND.problem(option=option, kind=kind, version=version)
        elif namespace not in ("", plan.namespace) and not snapshot.get(NAMESPACE, namespace):
            yield catalogue.NEEDS_NAMESPACE.problem(option=option, namespace=quote(namespace))


def _patch_deletion_holds(plan: Plan) -> Iterator[Problem]:
    """Block `manifest-patches` from deleting a CRD or RBAC object: pods may need it to start."""
    kinds = (CRD, ROLE, CLUSTER_ROLE, ROLE_BINDING, CLUSTER_ROLE_BINDING)
    for obj in filter_kinds(plan.dropped, *kinds):
        if key(obj) in plan.desired.patched:
            yield catalogue.NEEDS_DELETED.problem(key(obj), option="manifest-patches")


def _pod_dependency_holds(plan: Plan) -> Iterator[Problem]:
    """Block a workload whose new pods name a missing object, or whose pods name one to be deleted.

    The API server would accept such a DaemonSet, which would then delete one pod and stall.
    """
    provided, leaving = set(map(key, plan.manifest)), set(map(key, plan.dropped))
    for workload in workloads.among(plan.manifest):
        for kind, needed in _pod_dependencies(plan, workload):
            if needed in provided or not (plan.changes_pod_template(workload) or needed in leaving):
                continue
            if needed in leaving or not plan.snapshot.get(kind, needed.name, needed.namespace):
                yield _missing_object_hold(plan, Component(workload.obj), kind, needed)


def _missing_object_hold(plan: Plan, workload: Component, kind: Kind, needed: Key) -> Problem:
    """Return the problem that a workload lacks `needed`, naming the charm option that needs it."""
    options = plan.options_behind(workload.obj)
    dedicated = f"{workload.placed_as}-priority-class"
    patching = [option for option in options if option.startswith("manifest-")]
    option = dedicated if kind is PRIORITY_CLASS and dedicated in options else " or ".join(patching)
    entry = catalogue.NEEDS_VOLUME if kind in (SECRET, CONFIG_MAP) else catalogue.NEEDS_OBJECT
    return entry.problem(needed, option=option)


def _pod_dependencies(plan: Plan, workload: Workload) -> Iterator[tuple[Kind, Key]]:
    """Yield the PriorityClass, ServiceAccount, and Secret and ConfigMap volumes that pods require.

    The default ServiceAccount and the memberlist Secret are left out: both appear by themselves.
    """
    pod = workload.pod
    references = [(PRIORITY_CLASS, pod.get("priorityClassName"))]
    if pod.get("serviceAccountName") != "default":
        references.append((SERVICE_ACCOUNT, pod.get("serviceAccountName")))
    for volume in pod.get("volumes") or []:
        for kind, source, field in (
            (SECRET, "secret", "secretName"),
            (CONFIG_MAP, "configMap", "name"),
        ):
            if not dig(volume, source, "optional"):
                references.append((kind, dig(volume, source, field)))
    for kind, name in references:
        if name and (kind, name) != (SECRET, plan.speaker.key_secret):  # the controller makes that
            yield kind, Key(kind.name, workload.namespace if kind.namespaced else "", name)
