"""MetalLB's own kinds."""

from collections.abc import Iterable
from functools import partial

from ..kube.kinds import MANIFEST_KINDS, SERVICE, Kind
from ..kube.objects import Obj, dig, spec

_kind = partial(Kind, may_lack_crd=True)
BFD_PROFILE = _kind("metallb.io/v1beta1", "BFDProfile", "bfdprofiles")
COMMUNITY = _kind("metallb.io/v1beta1", "Community", "communities")
POOL = _kind("metallb.io/v1beta1", "IPAddressPool", "ipaddresspools")
PEER = _kind("metallb.io/v1beta2", "BGPPeer", "bgppeers")
L2_ADVERTISEMENT = _kind("metallb.io/v1beta1", "L2Advertisement", "l2advertisements")
BGP_ADVERTISEMENT = _kind("metallb.io/v1beta1", "BGPAdvertisement", "bgpadvertisements")
ADVERTISEMENTS = (L2_ADVERTISEMENT, BGP_ADVERTISEMENT)
# MetalLB's configuration, each kind before those that refer to it.
NETWORK_KINDS = (BFD_PROFILE, COMMUNITY, POOL, PEER, L2_ADVERTISEMENT, BGP_ADVERTISEMENT)

LEGACY_POOL = _kind("metallb.io/v1beta1", "AddressPool", "addresspools")
CONFIGURATION_STATE = _kind("metallb.io/v1beta1", "ConfigurationState", "configurationstates")
L2_STATUS = _kind("metallb.io/v1beta1", "ServiceL2Status", "servicel2statuses")
BGP_STATUS = _kind("metallb.io/v1beta1", "ServiceBGPStatus", "servicebgpstatuses")
SESSION_STATE = _kind("frrk8s.metallb.io/v1beta1", "BGPSessionState", "bgpsessionstates")
NODE_STATE = _kind("frrk8s.metallb.io/v1beta1", "FRRNodeState", "frrnodestates", namespaced=False)
POOL_CRD = f"{POOL.plural}.metallb.io"
PEER_CRD = f"{PEER.plural}.metallb.io"  # it names the controller's Service, for conversions
FRR_CONFIGURATION = _kind("frrk8s.metallb.io/v1beta1", "FRRConfiguration", "frrconfigurations")

_ADVERTISED = "ipAddressPools ipAddressPoolSelectors nodeSelectors serviceSelectors"
SPEC_FIELDS = {
    kind.name: frozenset(fields.split())
    for kind, fields in {
        BFD_PROFILE: "detectMultiplier echoInterval echoMode minimumTtl passiveMode "
        "receiveInterval transmitInterval",
        COMMUNITY: "communities",
        POOL: "addresses autoAssign avoidBuggyIPs serviceAllocation",
        PEER: "bfdProfile connectTime disableMP dualStackAddressFamily dynamicASN ebgpMultiHop "
        "enableGracefulRestart holdTime interface keepaliveTime localASN myASN nodeSelectors "
        "password passwordSecret peerASN peerAddress peerPort routerID sourceAddress vrf",
        L2_ADVERTISEMENT: f"{_ADVERTISED} interfaces preferredNodeSelectors",
        BGP_ADVERTISEMENT: f"{_ADVERTISED} aggregationLength aggregationLengthV6 communities "
        "localPref peers",
    }.items()
}

KNOWN_KINDS = {(kind.api_version, kind.name): kind for kind in MANIFEST_KINDS + NETWORK_KINDS}


def in_creation_order(objects: Iterable[Obj]) -> list[Obj]:
    """Sort so that nothing comes before what it needs. Unknown kinds precede the workloads."""
    rank = {kind.name: index for index, kind in enumerate(MANIFEST_KINDS + NETWORK_KINDS)}
    return sorted(objects, key=lambda obj: rank.get(obj["kind"], rank[SERVICE.name] + 0.5))


def unknown_fields(obj: Obj) -> list[str]:
    """Return the fields of a resource's spec that are newer than every rule of the charm."""
    return sorted(spec(obj).keys() - SPEC_FIELDS.get(obj["kind"], spec(obj)))


def secret_name(peer: Obj) -> str:
    """Return the Secret that holds a peer's password, or ""."""
    return dig(peer, "spec", "passwordSecret", "name") or ""


def is_own_webhook(webhook: str) -> bool:
    """Return whether a webhook's name is one of MetalLB's or FRR-K8s's."""
    return webhook.endswith(".metallb.io")
