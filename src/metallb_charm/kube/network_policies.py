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
    """What a policy has to let through."""

    ports: Collection[int] = USUAL_API_PORTS
    addresses: Collection[Address] = ()  # its own and its Service's; none if they are unknown
    matches_ip_blocks: bool = True  # False under Cilium, where no ipBlock matches a node


def selecting(policies: Iterable[Obj], workload: Workload) -> list[Obj]:
    """Return those that select its pods."""
    marks = labels(workload.template)
    return [p for p in policies if selectors.selects([spec(p).get("podSelector") or {}], marks)]


def blocking(
    policies: Iterable[Obj], workload: Workload, direction: Direction, api_server: ApiServer
) -> list[str]:
    """Return the policies that isolate the workload's pods, unless one admits the API server."""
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
    """The API server is no pod, so only an ipBlock, or a rule without peers, can match it."""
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
    named = {port.get("name"): port["containerPort"] for port in workload.ports}
    for entry in rule.get("ports") or [{}]:
        given = entry.get("port", 0)
        first = named.get(given, -1) if isinstance(given, str) else given
        last = entry.get("endPort", first or 65535)
        if entry.get("protocol", "TCP") == "TCP" and any(first <= p <= last for p in ports):
            return True
    return False
