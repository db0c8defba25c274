"""One bridge, with a host on it for each node, pod and router."""

import ipaddress
import itertools
from dataclasses import dataclass

from .linux import NetworkNamespace

BRIDGE = "bridge0"
BRIDGE_ADDRESS = "10.0.0.1"
SERVICE_RANGES = ("10.96.0.0/16", "fd00:96::/112")


def ipv6_of(address: str) -> str:
    """Each host's IPv6 address ends in its IPv4 address."""
    return str(ipaddress.ip_address(f"fd00:10::{address}"))


def mac_of(address: str) -> bytes:
    """So does its hardware address."""
    return b"\x02\x00" + ipaddress.ip_address(address).packed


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
            f"route add local {SERVICE_RANGES[0]} dev lo",
        )
        self._hosts: dict[str, Host] = {}
        self._nodes = itertools.count(int(ipaddress.ip_address("10.0.0.11")))
        self._pods = itertools.count(int(ipaddress.ip_address("10.0.128.1")))

    def next_node_address(self) -> str:
        """10.0.0.11, and onwards."""
        return str(ipaddress.ip_address(next(self._nodes)))

    def next_pod_address(self) -> str:
        """10.0.128.1, and onwards."""
        return str(ipaddress.ip_address(next(self._pods)))

    def plug(self, address: str) -> Host:
        """Add a host."""
        host = Host(NetworkNamespace(), address, f"to{mac_of(address).hex()}")
        self.namespace.ip(
            f"link add name {host.port} type veth peer name eth0 netns {host.namespace.path}",
            f"link set dev {host.port} master {BRIDGE} up",
        )
        host.namespace.ip(*_bring_up("eth0", address), f"route add default via {BRIDGE_ADDRESS}")
        self._hosts[address] = host
        return host

    def set_link(self, host: Host, *, is_up: bool) -> None:
        """Cut or mend a host's link, beyond its own port, so that the host is not told."""
        self.namespace.ip(f"link set dev {host.port} {f'master {BRIDGE}' if is_up else 'nomaster'}")

    def unplug(self, host: Host) -> None:
        """Remove a host."""
        self._hosts.pop(host.address).namespace.close()

    def close(self) -> None:
        """Remove everything."""
        for host in list(self._hosts.values()):
            self.unplug(host)
        self.namespace.close()


def _bring_up(device: str, address: str) -> list[str]:
    return [
        f"link set dev {device} address {mac_of(address).hex(':')} up",
        f"address add {address}/16 dev {device}",
        f"address add {ipv6_of(address)}/64 dev {device}",
    ]
