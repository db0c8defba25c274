"""Asks the bridge who has an address, as a client would: ARP for IPv4 and NDP for IPv6."""

import ipaddress
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from .network import BRIDGE, BRIDGE_ADDRESS, ipv6_of, mac_of

_ARP, _IPV6, _ICMPV6 = 0x0806, 0x86DD, 58
_ARP_REQUEST, _ARP_REPLY, _SOLICITATION, _ADVERTISEMENT = 1, 2, 135, 136
_OUR_MAC = mac_of(BRIDGE_ADDRESS)


class Neighbours:
    """Make it inside the lab's network."""

    def __init__(self) -> None:
        self._sockets = {
            kind: socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) for kind in (_ARP, _IPV6)
        }
        for kind, each in self._sockets.items():
            each.bind((BRIDGE, kind))
            each.settimeout(0)  # never block

    def ask(self, address: str) -> None:
        """Send one request."""
        target = ipaddress.ip_address(address)
        if target.version == 4:
            kind, packet, mac = _ARP, _arp_request(target.packed), b"\xff" * 6
        else:
            kind, packet = _IPV6, _solicitation(target.packed)
            mac = b"\x33\x33\xff" + target.packed[-3:]
        self._sockets[kind].sendto(packet, (BRIDGE, kind, 0, 0, mac))

    def replies(self) -> Iterator[tuple[str, bytes]]:
        """The address and the sender of each reply so far. An unasked announcement is no reply."""
        for kind, each in self._sockets.items():
            with suppress(BlockingIOError):
                while True:
                    packet, (_, _, addressed_to, _, mac) = each.recvfrom(128)
                    if addressed_to != socket.PACKET_HOST:
                        continue
                    if kind == _ARP and packet[7] == _ARP_REPLY:
                        yield str(ipaddress.ip_address(packet[14:18])), mac
                    elif kind == _IPV6 and packet[6] == _ICMPV6 and packet[40] == _ADVERTISEMENT:
                        yield str(ipaddress.ip_address(packet[48:64])), mac

    def close(self) -> None:
        """Close the sockets."""
        for each in self._sockets.values():
            each.close()


def _arp_request(target: bytes) -> bytes:
    header = struct.pack("!HHBBH", 1, 0x0800, 6, 4, _ARP_REQUEST)  # for IPv4 on Ethernet
    return header + _OUR_MAC + socket.inet_aton(BRIDGE_ADDRESS) + bytes(6) + target


def _solicitation(target: bytes) -> bytes:
    source = ipaddress.ip_address(ipv6_of(BRIDGE_ADDRESS)).packed
    group = ipaddress.ip_address("ff02::1:ff00:0").packed[:-3] + target[-3:]
    body = bytes(4) + target + b"\x01\x01" + _OUR_MAC  # the option says where to reply
    length = 4 + len(body)
    summed = source + group + struct.pack("!IIBBH", length, _ICMPV6, _SOLICITATION, 0, 0) + body
    checksum = -int.from_bytes(summed, "big") % 0xFFFF  # the Internet checksum, in closed form
    header = struct.pack("!IHBB", 6 << 28, length, _ICMPV6, 255) + source + group
    return header + struct.pack("!BBH", _SOLICITATION, 0, checksum) + body
