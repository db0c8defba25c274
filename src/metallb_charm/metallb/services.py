"""LoadBalancer Services, reduced to what decides their address and who announces it."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..kube.addresses import Address, maybe_address
from ..kube.objects import Obj, annotations, dig, key, labels, spec


@dataclass(frozen=True, slots=True)
class Service:
    """One LoadBalancer Service."""

    namespace: str
    name: str
    labels: Mapping[str, str]
    addresses: tuple[Address, ...]
    is_local: bool  # externalTrafficPolicy
    load_balancer_class: str
    wanted_pool: str
    wanted_addresses: tuple[Address, ...]
    families: tuple[int, ...]  # that it cannot do without

    @classmethod
    def of(cls, obj: Obj) -> "Service":
        """Reduce a Service object."""
        given = spec(obj)
        held = [each.get("ip", "") for each in dig(obj, "status", "loadBalancer", "ingress") or []]
        wanted = _annotation(obj, "loadBalancerIPs") or given.get("loadBalancerIP", "")
        families = tuple(6 if each == "IPv6" else 4 for each in given.get("ipFamilies", ["IPv4"]))
        return cls(
            namespace=key(obj).namespace,
            name=key(obj).name,
            labels=labels(obj),
            addresses=_addresses(held),
            is_local=given.get("externalTrafficPolicy") == "Local",
            load_balancer_class=given.get("loadBalancerClass", ""),
            wanted_pool=_annotation(obj, "address-pool"),
            wanted_addresses=_addresses(wanted.split(",")),
            families=families
            if given.get("ipFamilyPolicy") == "RequireDualStack"
            else families[:1],
        )

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def _annotation(obj: Obj, name: str) -> str:
    found = annotations(obj)
    return found.get(f"metallb.io/{name}") or found.get(f"metallb.universe.tf/{name}") or ""


def _addresses(texts: list[str]) -> tuple[Address, ...]:
    return tuple(filter(None, (maybe_address(text.strip()) for text in texts if text)))
