"""MetalLB's releases, and the one table of how their behaviour differs."""

import re
from dataclasses import dataclass
from functools import cached_property

Version = tuple[int, ...]

# The first release that ...
READS_POOL_RESOURCES = (0, 13, 0)  # before it, pools were in a ConfigMap
HEEDS_EXCLUDE_LABEL = (0, 14, 0)
SERVES_HOLDERS_FIRST = (0, 14, 0)  # a starting controller lets no pending Service take an address
ALLOWS_IPV6_BESIDE_BGP = (0, 14, 0)  # in pools that no BGPAdvertisement selects
DERIVES_HOLD_TIME = (0, 14, 0)  # from keepaliveTime; before it, the default was 90 s
IGNORES_LEGACY_POOLS = (0, 14, 2)
HAS_IGNORE_EXCLUDE_FLAG = (0, 14, 4)
READS_NEW_ANNOTATIONS = (0, 14, 9)  # metallb.io/ beside metallb.universe.tf/
ADDS_MISSING_FAMILY = (0, 14, 9)  # to a PreferDualStack Service
REPORTS_LAYER2 = (0, 14, 9)  # as ServiceL2Status, in its own namespace
REPORTS_BGP = (0, 15, 0)  # as ServiceBGPStatus
REPORTS_CONFIGURATION = (0, 15, 3)  # as ConfigurationState
HEEDS_CORDON = (0, 14, 9)  # and announces nothing from a cordoned node
IGNORES_CORDON_AGAIN = (0, 15, 0)
KEEPS_FAMILIES_APART = (0, 15, 0)  # a BGP session carries only its own family, unless asked
COMPARES_USED_FAMILIES = (0, 15, 0)  # the localPref check ignores IP families that a pool lacks
COMPARES_PEERS_BY_NODE = (0, 16, 0)  # before it, FRR's limits held for the whole cluster
HAS_SECURE_METRICS = (0, 16, 0)
DENIES_SELECTED_SHARING = (0, 16, 2)  # on layer 2: allow-shared-ip under serviceSelectors
MAY_PASS_LOCAL_ASN = (0, 16, 2)  # to FRR-K8s. No source that could be read does so yet.
# ... has a peer's `connectTime`, at the latest.
FRR_RETRIES = (0, 14, 9)
# ... makes another memberlist key of the same Secret, so its speakers cannot hear earlier ones.
_DERIVES_ANOTHER_KEY = ((0, 14, 0), (0, 16, 2))
# ... knows a field, without which its speakers would misread the resource.
KNOWS_FIELD = {
    "dynamicASN": (0, 14, 9),
    "interface": (0, 15, 0),
    "localASN": (0, 16, 0),
    "preferredNodeSelectors": (0, 16, 2),
    "serviceSelectors": (0, 16, 0),
}


@dataclass(frozen=True)
class Release:
    """An image's tag."""

    tag: str

    def __str__(self) -> str:
        return self.tag

    @cached_property
    def version(self) -> Version:
        """The numbers in the tag. Empty for a tag such as `main`."""
        match = re.match(r"v?([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})", self.tag)
        return tuple(map(int, match.groups())) if match else ()

    @property
    def key_derivation(self) -> int:
        """The generation of the memberlist key. Speakers of different generations cannot gossip."""
        return sum(map(self.is_at_least, _DERIVES_ANOTHER_KEY))

    def is_at_least(self, first: Version) -> bool:
        """Return whether the release is `first` or later. A tag without a version counts as new."""
        return not self.version or self.version >= first
