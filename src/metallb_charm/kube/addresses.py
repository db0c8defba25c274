"""IP addresses as they stand in objects."""

import socket
from ipaddress import IPv4Address, IPv6Address

Address = IPv4Address | IPv6Address


def maybe_address(text: str) -> Address | None:
    """Read one address from the cluster, where a host name may stand in its place."""
    family, of_bytes = (
        (socket.AF_INET6, IPv6Address) if ":" in text else (socket.AF_INET, IPv4Address)
    )
    try:
        return of_bytes(socket.inet_pton(family, text))  # five times as fast as ipaddress
    except (OSError, ValueError):
        return None
