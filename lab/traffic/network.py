"""One bridge, with a host on it for each node, router and client."""

import ipaddress
from dataclasses import dataclass

from .linux import NetworkNamespace

BRIDGE = "bridge0"
BRIDGE_ADDRESS = "10.0.0.1"
ROUTER_ADDRESS = "10.0.1.1"  # of the router that has clients behind it
ROUTED_RANGES = ("10.1.0.0/16", "fd00:11::/64")
SERVICE_RANGES = ("10.96.0.0/16", "fd00:96::/112")
POD_RANGES = ("10.244.0.0/16", "fd00:244::/48")
NODE_NUMBERS = range(1, 10)


def node_address(number: int) -> str:
    """10.0.0.11, and onwards."""
    return f"10.0.0.{10 + number}"


def pod_ranges(number: int) -> tuple[str, str]:
    """Those of one node."""
    return f"10.244.{number}.0/24", f"fd00:244:0:{number}::/64"


def ipv6_of(address: str) -> str:
    """Each host's IPv6 address ends in its IPv4 address."""
    return str(ipaddress.ip_address(f"fd00:10::{address}"))


def mac_of(address: str) -> bytes:
    """So does its hardware address."""
    return b"\x02\x00" + ipaddress.ip_address(address).packed


def routes(ranges: tuple[str, str], via: str) -> list[str]:
    """The commands that send an IPv4 and an IPv6 range through a host on the bridge."""
    return [f"route add {ranges[0]} via {via}", f"route add {ranges[1]} via {ipv6_of(via)}"]


def routes_to_pods(own_number: int = 0) -> list[str]:
    """For every node that there may be, so that a new one changes no other."""
    others = (number for number in NODE_NUMBERS if number != own_number)
    return [route for n in others for route in routes(pod_ranges(n), node_address(n))]


@dataclass(frozen=True)
class Host:
    """A network namespace whose `eth0` is plugged into the bridge."""

    namespace: NetworkNamespace
    address: str
    port: str  # the bridge's end of the link


class Network:
    """10.0.0.0/16 and fd00:10::/64, with no way out."""

    def __init__(self) -> None:
        self.namespace = NetworkNamespace()
        self.namespace.ip(
            f"link add name {BRIDGE} type bridge mcast_snooping 0",
            *_bring_up(BRIDGE, BRIDGE_ADDRESS),
            *routes_to_pods(),
            *routes(SERVICE_RANGES, node_address(NODE_NUMBERS[0])),
        )
        self._hosts: dict[str, Host] = {}

    def plug(self, address: str) -> Host:
        """Add a host."""
        host = Host(NetworkNamespace(), address, f"to{mac_of(address).hex()}")
        self.namespace.ip(
            f"link add name {host.port} type veth peer name eth0 netns {host.namespace.path}",
            f"link set dev {host.port} master {BRIDGE} up",
        )
        host.namespace.ip(*_bring_up("eth0", address))
        self._hosts[address] = host
        return host

    def set_link(self, host: Host, *, is_up: bool) -> None:
        """Cut or mend a host's link, beyond its own port, so that the host is not told."""
        self.namespace.ip(f"link set dev {host.port} {f'master {BRIDGE}' if is_up else 'nomaster'}")

    def unplug(self, host: Host) -> None:
        """Remove a host. No packet of its leaves after that."""
        self.namespace.ip(f"link delete dev {host.port}")
        self._hosts.pop(host.address).namespace.close()

    def close(self) -> None:
        """Remove everything."""
        for host in self._hosts.values():
            host.namespace.close()
        self.namespace.close()


def _bring_up(device: str, address: str) -> list[str]:
    return [
        f"link set dev {device} address {mac_of(address).hex(':')} up",
        f"address add {address}/16 dev {device}",
        f"address add {ipv6_of(address)}/64 dev {device}",
    ]
