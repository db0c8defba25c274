"""Which namespaces the charm may believe.

Any client can write labels and choose a field manager, so in a tenant's namespace they prove
nothing. Only the cluster's administrators can write CRDs, cluster role bindings and webhook
configurations, and MetalLB's own say where it runs.
"""

from collections import Counter
from typing import Any

from ..kube import pages
from ..kube.kinds import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    CRD,
    DAEMON_SET,
    DEPLOYMENT,
    NAMESPACE,
    WEBHOOKS,
)
from ..kube.objects import Obj, dig, name
from ..metallb.components import Component
from ..metallb.kinds import PEER_CRD
from ..ownership import APPLICATION, Owner
from .snapshot import Snapshot

# The only fields needed to tell MetalLB's workloads from a tenant's.
_CONTAINER = dict.fromkeys(("image", "command", "args", "env", "volumeMounts"), Any)
_POD = {"containers": [_CONTAINER], "volumes": Any, "serviceAccountName": Any}
_WORKLOADS = pages.only({"metadata": pages.IDENTITY, "spec": {"template": {"spec": _POD}}})


def own_namespace(snapshot: Snapshot, owner: Owner) -> str:
    """Return where the application's cluster-scoped objects say that MetalLB runs, or ""."""
    for kind in (CRD, CLUSTER_ROLE_BINDING, WEBHOOKS):  # any of these may have been deleted
        owned = filter(owner.has_made, snapshot.listed(kind, labels=APPLICATION))
        # A patch may bind an account in another namespace too.
        if named := Counter(namespace for obj in owned for namespace in named_by(obj)):
            return named.most_common(1)[0][0]
    return ""


def own_or_labelled_namespaces(snapshot: Snapshot, owner: Owner) -> list[str]:
    """Return the application's namespace or, failing that, every Namespace with its labels.

    The fallback serves early in an install and late in a removal, when no cluster-scoped object
    names the namespace. Tenants may label their own Namespace, so never obey what is found there.
    """
    if namespace := own_namespace(snapshot, owner):
        return [namespace]
    return [
        name(obj) for obj in snapshot.listed(NAMESPACE, labels=APPLICATION) if owner.has_made(obj)
    ]


def metallb_workloads(snapshot: Snapshot, *namespaces: str) -> list[Obj]:
    """Return every speaker and controller workload in the cluster, but no tenant's look-alike.

    A workload is trusted if it is in one of `namespaces`, in the namespace of the BGPPeer CRD's
    conversion webhook, or has cluster-wide access to Services.
    """

    def is_trusted(workload: Component) -> bool:
        return (
            workload.namespace in namespaces
            or workload.namespace in named_by(snapshot.get(CRD, PEER_CRD) or {})
            or _may_watch_services(snapshot, workload)
        )

    workloads = (
        snapshot.get(kind, workload.name, workload.namespace)
        for kind in (DEPLOYMENT, DAEMON_SET)
        for workload in map(Component, snapshot.stream(kind, "", decode=_WORKLOADS))
        if workload.role and is_trusted(workload)
    )
    return list(filter(None, workloads))


def juju_binding(snapshot: Snapshot, owner: Owner) -> Obj | None:
    """Return the ClusterRoleBinding that Juju keeps for as long as the application exists."""
    return snapshot.get(CLUSTER_ROLE_BINDING, f"{owner.model}-{owner.application}")


def named_by(obj: Obj) -> list[str]:
    """Return the namespaces of a binding's subjects, or of the Services that webhooks call."""
    webhooks = [*(obj.get("webhooks") or []), dig(obj, "spec", "conversion", "webhook")]
    services = (dig(webhook, "clientConfig", "service") for webhook in webhooks)
    named = (dig(target, "namespace") for target in (*services, *(obj.get("subjects") or [])))
    return list(filter(None, named))


def _may_watch_services(snapshot: Snapshot, workload: Component) -> bool:
    """Return whether a workload's ServiceAccount has cluster-wide access to Services.

    Every real MetalLB needs that access, and a tenant cannot grant it.
    """
    account = (workload.namespace, workload.pod.get("serviceAccountName") or "default")
    roles = (
        snapshot.get(CLUSTER_ROLE, binding["roleRef"]["name"])
        for binding in snapshot.listed(CLUSTER_ROLE_BINDING)
        if account in ((s.get("namespace"), s["name"]) for s in binding.get("subjects") or [])
    )
    rules = (rule for role in roles for rule in dig(role, "rules") or [])
    return any({"services", "*"}.intersection(rule.get("resources") or ()) for rule in rules)
