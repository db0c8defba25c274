"""Address ranges, as a pool lists them: CIDRs, `first-last` and single addresses."""

import ipaddress
import re
from dataclasses import dataclass, field

from ..errors import Invalid
from ..kube.addresses import Address, maybe_address
from ..words import Guess, quote

_FORMS = "write 192.0.2.0/24, 192.0.2.10-192.0.2.20 or one address"


@dataclass(frozen=True, order=True)
class Range:
    """Consecutive addresses of one IP family. `text` is their spelling in an IPAddressPool."""

    version: int
    first: int
    last: int
    text: str = field(compare=False)

    def __contains__(self, address: Address) -> bool:
        return address.version == self.version and self.first <= int(address) <= self.last

    def overlaps(self, other: "Range") -> bool:
        same_family = self.version == other.version
        return same_family and self.first <= other.last and other.first <= self.last

    def without(self, other: "Range") -> list["Range"]:
        """Return the parts of this range, at most two, that are outside the other range."""
        if not self.overlaps(other):
            return [self]
        ends = [(self.first, other.first - 1), (other.last + 1, self.last)]
        return [
            Range(self.version, first, last, f"{self._address(first)}-{self._address(last)}")
            for first, last in ends
            if first <= last
        ]

    @property
    def shortest_prefix(self) -> int:
        """The prefix length of the widest block inside the range."""
        ends = self._address(self.first), self._address(self.last)
        return min(block.prefixlen for block in ipaddress.summarize_address_range(*ends))

    def _address(self, number: int) -> Address:
        return (ipaddress.IPv4Address if self.version == 4 else ipaddress.IPv6Address)(number)


def parse_range(text: str, *, mask_host_bits: bool = False) -> Range:
    """Parse a CIDR, `first-last` or a single address.

    Host bits in a CIDR are refused as a typo, unless `mask_host_bits` clears them as MetalLB does.
    """
    text = text.strip()
    start, dash, end = text.partition("-")
    if dash:
        first, last = _address_in(start.strip(), text), _address_in(end.strip(), text)
        if first.version != last.version:
            raise Invalid(f"{quote(text)} mixes IPv4 and IPv6", "give each family its own range")
        if int(first) > int(last):
            raise Invalid(f"{quote(text)} is reversed", f"write {last}-{first}")
        return Range(first.version, int(first), int(last), f"{first}-{last}")
    start, slash, length = text.partition("/")
    first = _address_in(start, text)
    if slash and not (re.fullmatch("[0-9]{1,3}", length) and int(length) <= first.max_prefixlen):
        raise Invalid(f"{quote(text)} needs a prefix length from 0 to {first.max_prefixlen}")
    network = ipaddress.ip_network(f"{first}/{length or first.max_prefixlen}", strict=False)
    if network[0] != first and not mask_host_bits:
        raise Invalid(f"{quote(text)} has host bits set", Guess(f"did you mean {network}?"))
    return Range(network.version, int(network[0]), int(network[-1]), str(network))


def _address_in(text: str, within: str) -> Address:
    if address := maybe_address(text):
        return address
    raise Invalid(f"{quote(within)} is not an address", _FORMS)
