"""Refusing what needs something that neither the cluster nor the change has."""

from collections.abc import Iterator

from ...errors import Hold
from ...kube import workloads
from ...kube.objects import (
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
    Key,
    Kind,
    dig,
    key,
    of_kind,
)
from ...kube.workloads import Workload
from ...live.inventory import extra_places
from ...metallb.components import Component
from ...words import cut, quote
from ..plan import Plan


def holds(plan: Plan) -> Iterator[Hold]:
    """Kinds and namespaces for the objects that change, and what their pods need to start."""
    cluster, option = plan.snapshot.cluster, "manifest-override"
    defined = {dig(crd, "spec", "names", "kind") for crd in of_kind(plan.manifest, CRD)}
    for place in sorted(extra_places(plan.changed, plan.namespace)):
        if place.kind not in defined and not cluster.kind(place.api_version, place.kind):
            cause = f"the cluster lacks the kind {cut(f'{place.kind} ({place.api_version})', 120)}"
            yield Hold(
                f"{option}: {cause}; install its CRD, then reconcile", False, "needs", option
            )
        elif place.namespace not in ("", plan.namespace) and not cluster.get(
            NAMESPACE, place.namespace
        ):
            cause = f"needs the namespace {quote(place.namespace)}"
            yield Hold(f"{option}: {cause}; create it, then reconcile", False, "needs", option)
    if not plan.changed and not plan.obsolete:
        return
    for obj in of_kind(plan.obsolete, CRD, ROLE, CLUSTER_ROLE, ROLE_BINDING, CLUSTER_ROLE_BINDING):
        if key(obj) in plan.desired.patched:  # running pods would notice only when they restart
            cause = f"MetalLB's pods may not start without {key(obj)}"
            yield Hold(f"manifest-patches: {cause}; keep it", True, "needs", "manifest-patches")
    provided, leaving = set(map(key, plan.manifest)), set(map(key, plan.obsolete))
    for workload in workloads.among(plan.manifest):
        # A DaemonSet would accept the lack, delete one pod and stall.
        for kind, needed in _needed_by(plan, workload):
            if needed in provided or not (plan.restarts(workload) or needed in leaving):
                continue
            if needed in leaving or not cluster.get(kind, needed.name, needed.namespace):
                yield _missing(plan, Component(workload.obj), kind, needed)


def _missing(plan: Plan, workload: Component, kind: Kind, needed: Key) -> Hold:
    options = plan.options_behind(workload.obj)
    own = f"{workload.placed_as}-priority-class"
    by_hand = [each for each in options if each.startswith("manifest-")]
    option = own if kind is PRIORITY_CLASS and own in options else " or ".join(by_hand)
    reason = f"{option}: {needed} does not exist; create it and reconcile, or do without"
    return Hold(reason, kind in (SECRET, CONFIG_MAP), "needs", option)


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
