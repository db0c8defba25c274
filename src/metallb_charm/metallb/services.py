"""LoadBalancer Services, reduced to what decides their address and who announces it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from sys import intern
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ..kube.addresses import Address, maybe_address
from ..kube.objects import Obj, dig, spec
from . import releases
from .releases import Release

_OLD_PREFIX, _NEW_PREFIX = "metallb.universe.tf/", "metallb.io/"
_REQUESTS = ("address-pool", "allow-shared-ip", "loadBalancerIPs")
ANNOTATIONS = [prefix + name for prefix in (_OLD_PREFIX, _NEW_PREFIX) for name in _REQUESTS]
_SHARING_KEYS = {f"{prefix}allow-shared-ip" for prefix in (_OLD_PREFIX, _NEW_PREFIX)}
_SPEC = ("type", "externalTrafficPolicy", "ipFamilies", "ipFamilyPolicy", "loadBalancerClass")
# All that `Service.from_object` is given of a listed Service.
SERVICE_FIELDS = {
    "metadata": {
        **dict.fromkeys(("name", "namespace", "labels", "deletionTimestamp", "finalizers"), Any),
        "annotations": dict.fromkeys(ANNOTATIONS, Any),
    },
    "spec": {
        **dict.fromkeys((*_SPEC, "loadBalancerIP", "selector"), Any),
        "ports": [{"protocol": Any, "port": Any}],
    },
    "status": {"loadBalancer": {"ingress": [{"ip": Any}]}},
}
# Limits on what is kept, since a tenant's Service may hold 1.5 MB. Ports only explain why an
# address is not shared, and a part of a selector finds every pod that the whole would.
_MOST_PORTS, _MOST_SELECTOR_KEYS, _LONGEST_NAME = 1000, 32, 253


class AddressRequest(NamedTuple):
    """What a Service asks of MetalLB."""

    pool: str = ""
    addresses: tuple[Address, ...] = ()
    sharing_key: str = ""
    mistake: str = ""  # "malformed" or "both": MetalLB then gives it no address, and takes none
    is_by_field: bool = False  # by `spec.loadBalancerIP`, and not by an annotation


_NO_REQUEST = AddressRequest()


class Service(Struct, frozen=True, gc=False):
    """One LoadBalancer Service."""

    namespace: str
    name: str
    labels: Mapping[str, str]
    addresses: tuple[Address, ...]
    is_local: bool  # externalTrafficPolicy
    load_balancer_class: str
    families: tuple[int, ...]  # the IP families that it must get an address of
    prefers_both_families: bool
    request: AddressRequest
    request_by_old_prefix: AddressRequest
    ports: tuple[str, ...] = ()  # such as "TCP/80"
    local_pods: Mapping[str, str] | None = None  # with the Local policy, its selector
    cluster_families: tuple[int, ...] = (4,)
    allows_sharing: bool = False  # it has `allow-shared-ip` under either prefix, even an empty one
    blocking_finalizer: str = ""  # the first finalizer, if the Service is being deleted

    @classmethod
    def from_object(cls, obj: Obj) -> "Service":
        """Reduce a Service object, as the newest release reads it."""
        metadata, service_spec = obj["metadata"], spec(obj)
        ingress = dig(obj, "status", "loadBalancer", "ingress") or ()
        families = tuple(
            [6 if name == "IPv6" else 4 for name in service_spec.get("ipFamilies", ["IPv4"])]
        )
        policy = service_spec.get("ipFamilyPolicy")
        is_local = service_spec.get("externalTrafficPolicy") == "Local"
        selector = service_spec.get("selector") if is_local else None
        ports = (service_spec.get("ports") or ())[:_MOST_PORTS]
        annotations = metadata.get("annotations") or {}
        load_balancer_ip = service_spec.get("loadBalancerIP", "")
        finalizers = metadata.get("deletionTimestamp") and metadata.get("finalizers")
        return cls(
            namespace=metadata.get("namespace") or "",
            name=metadata["name"],
            labels=metadata.get("labels") or {},
            addresses=tuple(
                filter(None, [maybe_address(entry.get("ip", "")) for entry in ingress])
            ),
            is_local=is_local,
            load_balancer_class=service_spec.get("loadBalancerClass", ""),
            families=families if policy == "RequireDualStack" else families[:1],
            prefers_both_families=policy == "PreferDualStack",
            request=_request(annotations, load_balancer_ip, _NEW_PREFIX),
            request_by_old_prefix=_request(annotations, load_balancer_ip, _OLD_PREFIX),
            ports=tuple([intern(f"{p.get('protocol', 'TCP')}/{p['port']}") for p in ports]),
            local_pods=dict(islice(selector.items(), _MOST_SELECTOR_KEYS)) if selector else None,
            cluster_families=families,
            blocking_finalizer=finalizers[0] if finalizers else "",
            allows_sharing=not _SHARING_KEYS.isdisjoint(annotations),
        )

    def as_read_by(self, release: Release) -> "Service":
        """Return the Service as a release reads it.

        Releases before v0.14.9 ignore `metallb.io/` annotations, and need a pool with every IP
        family that the Service has a cluster IP of.
        """
        if release.is_at_least(releases.READS_NEW_ANNOTATIONS):
            return self
        return replace(self, request=self.request_by_old_prefix, families=self.cluster_families)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def addresses_annotation(release: Release) -> str:
    """Return the annotation by which a Service asks this release for its addresses."""
    is_new = release.is_at_least(releases.READS_NEW_ANNOTATIONS)
    return f"{_NEW_PREFIX if is_new else _OLD_PREFIX}loadBalancerIPs"


def is_unknown_annotation(key: str) -> bool:
    """Return whether a Service's annotation has a prefix like MetalLB's, and is none of its own."""
    is_written_by_metallb = key.endswith("/ip-allocated-from-pool")
    return (
        key.lower().startswith("metallb.") and key not in ANNOTATIONS and not is_written_by_metallb
    )


def by_address(services: Iterable[Service]) -> dict[Address, list[Service]]:
    """Return the Services that hold each address. Several may share one."""
    holders = defaultdict(list)
    for service in services:
        for address in service.addresses:
            holders[address].append(service)
    return dict(holders)


def have_one_sharing_key(holders: Iterable[Service]) -> bool:
    """Return whether all the Services have the same non-empty `allow-shared-ip` key."""
    keys = {holder.request.sharing_key for holder in holders}
    return len(keys) == 1 and "" not in keys


def _request(entries: Mapping[str, str], single: str, prefix: str) -> AddressRequest:
    """Read a Service's annotations, and `single`, which is its `spec.loadBalancerIP`."""
    if not (entries or single):
        return _NO_REQUEST
    pool, sharing_key, listed = (
        entries.get(prefix + name, entries.get(_OLD_PREFIX + name, "")) for name in _REQUESTS
    )
    request = AddressRequest(pool=_abridged(pool), sharing_key=_abridged(sharing_key))
    if listed and single:
        return request._replace(mistake="both")
    # One for each family at most, so a third part is enough to show a mistake.
    texts = (listed or single).split(",", 2) if listed or single else []
    addresses = tuple(filter(None, (maybe_address(text.strip()) for text in texts)))
    if len({address.version for address in addresses}) < len(texts):
        return request._replace(mistake="malformed")
    return request._replace(addresses=addresses, is_by_field=bool(single))


def _abridged(text: str) -> str:
    """Return the text, or if it is too long for a name, its start and a hash of the whole."""
    if len(text) <= _LONGEST_NAME:
        return text
    return text[:_LONGEST_NAME] + hashlib.sha256(text.encode()).hexdigest()
