"""IP addresses as they stand in objects."""

import ipaddress

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def maybe_address(text: str) -> Address | None:
    """Read one address from the cluster, where a host name may stand in its place."""
    try:
        return None if "%" in text else ipaddress.ip_address(text)
    except ValueError:
        return None
