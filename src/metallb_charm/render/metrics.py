"""The metrics Services and RBAC that let any Prometheus scrape MetalLB. No pod is changed."""

from collections.abc import Sequence

from ..kube.kinds import CLUSTER_ROLE, CLUSTER_ROLE_BINDING, SERVICE
from ..kube.objects import Obj, header, name
from ..metallb import components
from ..metallb.components import CONTROLLER, Component
from ..metallb.metrics import FRR_K8S, endpoints

SERVICE_LABEL = "metallb-metrics"  # for a ServiceMonitor to select by


def service_name(role: str) -> str:
    """Return the name of the Service for the controller's, speakers' or FRR-K8s's metrics."""
    return f"metallb-{role}-metrics"


def additions(manifest: Sequence[Obj], namespace: str) -> list[Obj]:
    """Return the metrics Services and ClusterRoleBinding, except those already in the manifest."""
    serving = [workload for workload in components.among(manifest) if endpoints(workload)]
    wanted = [
        _service(workload, workload.namespace or namespace)
        for workload in serving
        if workload.pod_labels
    ]
    accounts = {
        (workload.pod.get("serviceAccountName") or "default", workload.namespace or namespace)
        for workload in serving
        if any(endpoint.is_secure for endpoint in endpoints(workload))
    }
    if accounts:
        # A pod has to ask the API server about each scraper's token, or it answers 500.
        wanted.append(binding("metallb-metrics-auth", "system:auth-delegator", sorted(accounts)))
    added = []
    taken = {(obj["kind"], name(obj)) for obj in manifest}
    for obj in wanted:
        if (obj["kind"], name(obj)) not in taken:
            taken.add((obj["kind"], name(obj)))
            added.append(obj)
    return added


def binding(title: str, role: str, accounts: Sequence[tuple[str, str]]) -> Obj:
    """Return a ClusterRoleBinding for ServiceAccounts, each given as (name, namespace)."""
    return {
        **header(CLUSTER_ROLE_BINDING, title),
        "roleRef": {
            "apiGroup": "rbac.authorization.k8s.io",
            "kind": CLUSTER_ROLE.name,
            "name": role,
        },
        "subjects": [
            {"kind": "ServiceAccount", "name": account, "namespace": namespace}
            for account, namespace in accounts
        ],
    }


def _service(workload: Component, namespace: str) -> Obj:
    """Return a workload's metrics Service, which is headless except for the controller's."""
    role = workload.role or FRR_K8S
    service = header(SERVICE, service_name(role), namespace)
    service["metadata"]["labels"] = {SERVICE_LABEL: role}
    service["spec"] = {
        "selector": workload.pod_labels,
        "ports": [
            {"name": endpoint.component, "port": endpoint.port} for endpoint in endpoints(workload)
        ],
    }
    if role != CONTROLLER:
        # Each pod is scraped by itself, and one that is not ready should show as down.
        service["spec"] |= {"clusterIP": "None", "publishNotReadyAddresses": True}
    return service
