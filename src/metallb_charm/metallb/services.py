"""LoadBalancer Services, reduced to what decides their address and who announces it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..kube import fields
from ..kube.addresses import Address, maybe_address
from ..kube.objects import Obj, annotations, dig, key, labels, spec
from . import releases
from .releases import Release

_OLD_PREFIX, _NEW_PREFIX = "metallb.universe.tf/", "metallb.io/"
# All that `Service.of` is given of a listed Service.
SERVICE_FIELDS = {
    "metadata": {
        **dict.fromkeys(("name", "namespace", "labels", "annotations"), Any),
        "managedFields": [{"manager": Any, "fieldsV1": {"f:status": Any}}],
    },
    "spec": Any,
    "status": Any,
}


class AddressRequest(NamedTuple):
    """What a Service asks of MetalLB."""

    pool: str = ""
    addresses: tuple[Address, ...] = ()
    sharing_key: str = ""
    mistake: str = ""  # "malformed" or "both": MetalLB then gives it no address, and takes none
    is_by_field: bool = False  # by `spec.loadBalancerIP`, and not by an annotation


@dataclass(frozen=True, slots=True)
class Service:
    """One LoadBalancer Service."""

    namespace: str
    name: str
    labels: Mapping[str, str]
    addresses: tuple[Address, ...]
    is_local: bool  # externalTrafficPolicy
    load_balancer_class: str
    families: tuple[int, ...]  # that it cannot do without
    prefers_both_families: bool
    request: AddressRequest
    request_by_old_prefix: AddressRequest
    ports: tuple[str, ...] = ()  # such as "TCP/80"
    local_pods: Mapping[str, str] | None = None  # with the Local policy, its selector
    cluster_families: tuple[int, ...] = (4,)
    address_writer: str = ""  # the field manager that wrote its address

    @classmethod
    def of(cls, obj: Obj) -> "Service":
        """Reduce a Service object, as the newest release reads it."""
        service_spec = spec(obj)
        held = [
            ingress.get("ip", "") for ingress in dig(obj, "status", "loadBalancer", "ingress") or []
        ]
        families = tuple(
            6 if family == "IPv6" else 4 for family in service_spec.get("ipFamilies", ["IPv4"])
        )
        policy = service_spec.get("ipFamilyPolicy")
        is_local = service_spec.get("externalTrafficPolicy") == "Local"
        return cls(
            namespace=key(obj).namespace,
            name=key(obj).name,
            labels=labels(obj),
            addresses=tuple(filter(None, map(maybe_address, held))),
            is_local=is_local,
            load_balancer_class=service_spec.get("loadBalancerClass", ""),
            families=families if policy == "RequireDualStack" else families[:1],
            prefers_both_families=policy == "PreferDualStack",
            request=_request(obj, _NEW_PREFIX),
            request_by_old_prefix=_request(obj, _OLD_PREFIX),
            ports=tuple(
                f"{p.get('protocol', 'TCP')}/{p['port']}" for p in service_spec.get("ports", [])
            ),
            local_pods=(service_spec.get("selector") or None) if is_local else None,
            cluster_families=families,
            address_writer=_address_writer(obj),
        )

    def as_read_by(self, release: Release) -> "Service":
        """Return it as a release reads it. Older ones do not see `metallb.io/` annotations.

        They also need a pool with every family that it has a cluster IP of.
        """
        if release.is_from(releases.READS_NEW_ANNOTATIONS):
            return self
        return replace(self, request=self.request_by_old_prefix, families=self.cluster_families)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def addresses_annotation(release: Release) -> str:
    """Return the annotation by which a Service asks this release for its addresses."""
    is_new = release.is_from(releases.READS_NEW_ANNOTATIONS)
    return f"{_NEW_PREFIX if is_new else _OLD_PREFIX}loadBalancerIPs"


def by_address(services: Iterable[Service]) -> dict[Address, list[Service]]:
    """Return the Services that hold each address. Several may share one."""
    holders = defaultdict(list)
    for service in services:
        for address in service.addresses:
            holders[address].append(service)
    return dict(holders)


def have_one_sharing_key(holders: Iterable[Service]) -> bool:
    keys = {holder.request.sharing_key for holder in holders}
    return len(keys) == 1 and "" not in keys


def _address_writer(obj: Obj) -> str:
    for entry in fields.entries(obj):
        if dig(entry, "fieldsV1", "f:status", "f:loadBalancer", "f:ingress") is not None:
            return str(entry.get("manager", ""))
    return ""


def _request(obj: Obj, prefix: str) -> AddressRequest:
    entries = annotations(obj)

    def annotation(name: str) -> str:
        return entries.get(prefix + name, entries.get(_OLD_PREFIX + name, ""))

    request = AddressRequest(
        pool=annotation("address-pool"), sharing_key=annotation("allow-shared-ip")
    )
    listed, single = annotation("loadBalancerIPs"), spec(obj).get("loadBalancerIP", "")
    if listed and single:
        return request._replace(mistake="both")
    texts = (listed or single).split(",") if listed or single else []
    addresses = tuple(filter(None, (maybe_address(text.strip()) for text in texts)))
    if len({address.version for address in addresses}) < len(texts):
        return request._replace(mistake="malformed")
    return request._replace(addresses=addresses, is_by_field=bool(single))
