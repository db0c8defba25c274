"""`network-policies`: what MetalLB's pods need in a namespace that denies by default."""

from collections.abc import Collection, Sequence

from ..kube.kinds import NETWORK_POLICY
from ..kube.objects import Obj, header
from ..metallb import components
from ..metallb.components import CONTROLLER, WEBHOOK_PORT, Component


def additions(manifest: Sequence[Obj], api_ports: Collection[int]) -> list[Obj]:
    """Return a NetworkPolicy for each bundled workload, except those with hostNetwork.

    Policies do not apply to pods on the host's network, such as the speakers.
    """
    return [
        _policy(workload, api_ports)
        for workload in components.among(manifest)
        if workload.bundled_name and not workload.pod.get("hostNetwork")
    ]


def _policy(workload: Component, api_ports: Collection[int]) -> Obj:
    """Return a NetworkPolicy that allows ingress to the pod's ports, and egress to the API.

    Rules match by port alone: no selector finds the API server, and Prometheus may be anywhere.
    """
    served = {(port.get("protocol", "TCP"), port["containerPort"]) for port in workload.ports}
    served |= {("TCP", WEBHOOK_PORT)} if workload.role == CONTROLLER else set()

    def rules(ports: Collection[tuple[str, int]]) -> list[Obj]:
        listed = [{"protocol": protocol, "port": port} for protocol, port in sorted(ports)]
        return [{"ports": listed}] if listed else []  # a rule without ports allows all

    spec = {
        "podSelector": {"matchLabels": workload.pod_labels},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": rules(served),
        "egress": rules([("TCP", port) for port in api_ports]),
    }
    name = f"metallb-charm-{workload.name}"
    return {**header(NETWORK_POLICY, name, workload.namespace), "spec": spec}
