"""IP addresses in the fields of Kubernetes objects."""

import socket
from ipaddress import IPv4Address, IPv6Address

Address = IPv4Address | IPv6Address


def maybe_address(text: str) -> Address | None:
    """Parse an IP address. Return None for other text, such as a host name."""
    family, address_type = (
        (socket.AF_INET6, IPv6Address) if ":" in text else (socket.AF_INET, IPv4Address)
    )
    try:
        return address_type(socket.inet_pton(family, text))  # five times as fast as ipaddress
    except (OSError, ValueError):
        return None
