"""What FRR asks of a peer, beyond what MetalLB checks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .. import catalogue
from ..kube.addresses import maybe_address
from ..kube.objects import Obj, dig, key, name, spec
from ..kube.quantities import seconds
from ..kube.scheduling import HOSTNAME, Node
from ..problems import Problem
from .components import FRR_K8S, Component
from .kinds import secret_name

# After a pod is ready, FRR needs up to this long to send routes: two programs each wait 3 s for
# further changes, and then it reloads.
SECONDS_TO_ROUTES = 10

Passwords = Callable[[str], str | None]  # by the Secret's name; None if it is not known


class Neighbor(NamedTuple):
    """A BGPPeer, or a neighbor of an FRRConfiguration, in terms that compare the two."""

    obj: Obj
    vrf: str
    target: str  # an address or an interface; "" for a router by itself
    node_selectors: Sequence[Obj]
    settings: Mapping[str, object]  # None agrees with anything


def configuration_name(node: str) -> str:
    """Return the name of the FRRConfiguration that a node's speaker writes."""
    return f"metallb-{node}"


def target(text: str) -> str:
    """Return an address in its usual spelling, or an interface. Reports have dashes for colons."""
    return str(maybe_address(text.replace("-", ":")) or text)


def target_of(peer: Obj) -> str:
    return target(spec(peer).get("peerAddress") or spec(peer).get("interface") or "")


def obstacle(peer: Obj, node: Node, speaker: Component) -> Problem | None:
    """Return why FRR on this node cannot reach a peer that the native backend could, or None."""
    address = maybe_address(target_of(peer))
    if address and address.is_loopback:
        return catalogue.FRR_SELF_PEER.problem(peer=name(peer))
    families = {own.version for own in node.addresses}
    if families == {6} and not spec(peer).get("routerID"):
        return catalogue.FRR_ROUTER_ID.problem(peer=name(peer))
    if speaker.backend == FRR_K8S and node.labels.get(HOSTNAME, node.name) != node.name:
        return catalogue.FRR_HOSTNAME.problem(peer=name(peer))
    return None


def neighbor_from_peer(peer: Obj, passwords: Passwords) -> Neighbor:
    """Return a BGPPeer as a Neighbor, with its fields mapped to FRR-K8s's."""
    peer_spec = spec(peer)
    session = peer_spec | {
        "asn": peer_spec.get("peerASN"),
        "port": peer_spec.get("peerPort"),
        "sourceaddress": peer_spec.get("sourceAddress"),
        "password": passwords(secret_name(peer))
        if secret_name(peer)
        else peer_spec.get("password", ""),
    }
    router = _router_settings(peer_spec.get("myASN"), peer_spec.get("routerID"))
    settings = router | _session_settings(session)
    selectors = peer_spec.get("nodeSelectors") or []
    return Neighbor(peer, peer_spec.get("vrf") or "", target_of(peer), selectors, settings)


def neighbors_in_configuration(obj: Obj, passwords: Passwords) -> Iterator[Neighbor]:
    """Yield a Neighbor for each router in an FRRConfiguration, and for each of its neighbors."""
    selectors = [spec(obj).get("nodeSelector") or {}]
    for router in dig(obj, "spec", "bgp", "routers") or []:
        vrf = router.get("vrf") or ""
        yield Neighbor(
            obj, vrf, "", selectors, _router_settings(router.get("asn"), router.get("id"))
        )
        for neighbor in router.get("neighbors") or []:
            secret = dig(neighbor, "passwordSecret", "name")
            password = passwords(secret) if secret else neighbor.get("password", "")
            where = target(neighbor.get("address") or neighbor.get("interface") or "")
            yield Neighbor(
                obj, vrf, where, selectors, _session_settings(neighbor | {"password": password})
            )


def disagreement(peer: Neighbor, other: Neighbor) -> str:
    """Return the difference that stops FRR-K8s from merging two neighbors on one node, or ""."""
    for setting, value in other.settings.items():
        own = peer.settings[setting]
        if None not in (own, value) and own != value:
            return f"{key(peer.obj)} and {key(other.obj)} differ in {setting}"
    return ""


def _router_settings(asn: int | None, router_id: str | None) -> dict[str, object]:
    return {"myASN": asn, "routerID": router_id or None}


def _session_settings(neighbor: Obj) -> dict[str, object]:
    """Return an FRR-K8s neighbor's session settings, with the default port and timers filled in."""
    hold, keepalive, connect = (
        seconds(neighbor[timer]) if neighbor.get(timer) else None
        for timer in ("holdTime", "keepaliveTime", "connectTime")
    )
    hold = (3 * keepalive if keepalive else 180) if hold is None else hold
    return {
        "peerASN": neighbor.get("dynamicASN") or neighbor.get("asn"),
        "port": neighbor.get("port") or 179,
        "sourceAddress": target(neighbor.get("sourceaddress") or ""),
        "password": neighbor["password"],
        "bfdProfile": neighbor.get("bfdProfile") or None,
        "ebgpMultiHop": bool(neighbor.get("ebgpMultiHop")),
        "dualStackAddressFamily": bool(
            neighbor.get("dualStackAddressFamily") or neighbor.get("interface")
        ),
        "holdTime": int(hold),
        "keepaliveTime": int(hold / 3 if keepalive is None else keepalive),
        "connectTime": int(connect or 60),
    }
