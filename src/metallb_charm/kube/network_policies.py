"""Which NetworkPolicies keep a pod from the API server, or the API server from a pod."""

from collections.abc import Collection, Iterable
from typing import Literal

from . import selectors
from .objects import Obj, labels, name, spec
from .workloads import Workload

Direction = Literal["Ingress", "Egress"]
USUAL_API_PORTS = (443, 6443)
_PEERS = {"Ingress": "from", "Egress": "to"}


def selecting(policies: Iterable[Obj], workload: Workload) -> list[Obj]:
    """Return those that select its pods."""
    marks = labels(workload.template)
    return [p for p in policies if selectors.selects([spec(p).get("podSelector") or {}], marks)]


def blocking(
    policies: Iterable[Obj], workload: Workload, direction: Direction, ports: Collection[int]
) -> list[str]:
    """Return those that isolate its pods, unless one of them may let such a TCP port through."""
    isolating = [
        policy
        for policy in selecting(policies, workload)
        if direction in (spec(policy).get("policyTypes") or ["Ingress"])
    ]
    rules = (rule for policy in isolating for rule in spec(policy).get(direction.lower()) or ())
    is_open = any(
        _has_port(rule, workload, ports) and _has_hosts(rule.get(_PEERS[direction]) or [])
        for rule in rules
    )
    return [] if is_open or workload.pod.get("hostNetwork") else list(map(name, isolating))


def _has_hosts(peers: list[Obj]) -> bool:
    """The API server is no pod, so a selector does not find it."""
    return not peers or any("ipBlock" in peer for peer in peers)


def _has_port(rule: Obj, workload: Workload, ports: Collection[int]) -> bool:
    named = {port.get("name"): port["containerPort"] for port in workload.ports}
    for entry in rule.get("ports") or [{}]:
        given = entry.get("port", 0)
        first = named.get(given, -1) if isinstance(given, str) else given
        last = entry.get("endPort", first or 65535)
        if entry.get("protocol", "TCP") == "TCP" and any(first <= p <= last for p in ports):
            return True
    return False
