"""Refusing what needs something that neither the cluster nor the change has."""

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
    """Judge the objects that change, and what their pods need to start."""
    if plan.changed or plan.dropped:
        yield from _kinds_and_namespaces(plan)
        yield from _deleted_by_patch(plan)
        yield from _of_pods(plan)


def _kinds_and_namespaces(plan: Plan) -> Iterator[Problem]:
    snapshot, option = plan.snapshot, "manifest-override"
    defined = {dig(crd, "spec", "names", "kind") for crd in filter_kinds(plan.manifest, CRD)}
    for version, kind, namespace in sorted(extra_places(plan.changed, plan.namespace)):
        if kind not in defined and not snapshot.kind(version, kind):
            yield catalogue.NEEDS_KIND.problem(option=option, kind=kind, version=version)
        elif namespace not in ("", plan.namespace) and not snapshot.get(NAMESPACE, namespace):
            yield catalogue.NEEDS_NAMESPACE.problem(option=option, namespace=quote(namespace))


def _deleted_by_patch(plan: Plan) -> Iterator[Problem]:
    for obj in filter_kinds(
        plan.dropped, CRD, ROLE, CLUSTER_ROLE, ROLE_BINDING, CLUSTER_ROLE_BINDING
    ):
        if key(obj) in plan.desired.patched:  # running pods would notice only when they restart
            yield catalogue.NEEDS_DELETED.problem(key(obj), option="manifest-patches")


def _of_pods(plan: Plan) -> Iterator[Problem]:
    """A DaemonSet would accept the lack, delete one pod and stall."""
    provided, leaving = set(map(key, plan.manifest)), set(map(key, plan.dropped))
    for workload in workloads.among(plan.manifest):
        for kind, needed in _needed_by(plan, workload):
            if needed in provided or not (plan.restarts(workload) or needed in leaving):
                continue
            if needed in leaving or not plan.snapshot.get(kind, needed.name, needed.namespace):
                yield _missing(plan, Component(workload.obj), kind, needed)


def _missing(plan: Plan, workload: Component, kind: Kind, needed: Key) -> Problem:
    options = plan.options_behind(workload.obj)
    own = f"{workload.placed_as}-priority-class"
    by_hand = [option for option in options if option.startswith("manifest-")]
    option = own if kind is PRIORITY_CLASS and own in options else " or ".join(by_hand)
    entry = catalogue.NEEDS_VOLUME if kind in (SECRET, CONFIG_MAP) else catalogue.NEEDS_OBJECT
    return entry.problem(needed, option=option)


def _needed_by(plan: Plan, workload: Workload) -> Iterator[tuple[Kind, Key]]:
    pod = workload.pod
    named = [(PRIORITY_CLASS, pod.get("priorityClassName"))]
    if pod.get("serviceAccountName") != "default":
        named.append((SERVICE_ACCOUNT, pod.get("serviceAccountName")))
    for volume in pod.get("volumes") or []:
        for kind, source, field in (
            (SECRET, "secret", "secretName"),
            (CONFIG_MAP, "configMap", "name"),
        ):
            if not dig(volume, source, "optional"):
                named.append((kind, dig(volume, source, field)))
    for kind, name in named:
        if name and (kind, name) != (SECRET, plan.speaker.key_secret):  # the controller makes that
            yield kind, Key(kind.name, workload.namespace if kind.namespaced else "", name)
