"""Which NetworkPolicies keep a pod from the API server, or the API server from a pod."""

from collections.abc import Collection, Iterable
from ipaddress import ip_network
from typing import Literal, NamedTuple

from . import selectors
from .addresses import Address
from .objects import Obj, labels, name, spec
from .workloads import Workload

Direction = Literal["Ingress", "Egress"]
USUAL_API_PORTS = (443, 6443)
_PEERS = {"Ingress": "from", "Egress": "to"}


class ApiServer(NamedTuple):
    """The API server's ports and addresses, which a NetworkPolicy has to allow."""

    ports: Collection[int] = USUAL_API_PORTS
    addresses: Collection[Address] = ()  # its own and its Service's; none if they are unknown
    matches_ip_blocks: bool = True  # False under Cilium, where no ipBlock matches a node


def selecting(policies: Iterable[Obj], workload: Workload) -> list[Obj]:
    """Return the NetworkPolicies that select the workload's pods."""
    pod_labels = labels(workload.template)
    return [
        p for p in policies if selectors.selects([spec(p).get("podSelector") or {}], pod_labels)
    ]


def blocking(
    policies: Iterable[Obj], workload: Workload, direction: Direction, api_server: ApiServer
) -> list[str]:
    """Return the policies that isolate the pods, by name, or [] if any admits the API server."""
    isolating = [
        policy
        for policy in selecting(policies, workload)
        if direction in (spec(policy).get("policyTypes") or ["Ingress"])
    ]
    rules = (rule for policy in isolating for rule in spec(policy).get(direction.lower()) or ())
    is_open = any(
        _has_port(rule, workload, api_server.ports)
        and _has_peer(rule.get(_PEERS[direction]) or [], api_server)
        for rule in rules
    )
    return [] if is_open or workload.pod.get("hostNetwork") else list(map(name, isolating))


def _has_peer(peers: list[Obj], api_server: ApiServer) -> bool:
    """Return whether a rule's peers match the API server, as only an ipBlock or no peers can."""
    blocks = [peer["ipBlock"] for peer in peers if "ipBlock" in peer]
    if not blocks or not api_server.matches_ip_blocks:
        return not peers
    addresses = api_server.addresses
    return not addresses or any(_contains(block, a) for block in blocks for a in addresses)


def _contains(block: Obj, address: Address) -> bool:
    def is_inside(cidr: str) -> bool:
        return address in ip_network(cidr, strict=False)

    return is_inside(block["cidr"]) and not any(map(is_inside, block.get("except") or ()))


def _has_port(rule: Obj, workload: Workload, ports: Collection[int]) -> bool:
    """Return whether a rule allows TCP on any of these ports."""
    named_ports = {port.get("name"): port["containerPort"] for port in workload.ports}
    for entry in rule.get("ports") or [{}]:
        number_or_name = entry.get("port", 0)
        first = (
            named_ports.get(number_or_name, -1)
            if isinstance(number_or_name, str)
            else number_or_name
        )
        last = entry.get("endPort", first or 65535)
        if entry.get("protocol", "TCP") == "TCP" and any(first <= p <= last for p in ports):
            return True
    return False
