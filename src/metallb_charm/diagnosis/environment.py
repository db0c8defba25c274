"""What lies outside MetalLB's namespace and gets in its way. Only `diagnose` looks this far."""

from collections.abc import Iterator
from contextlib import suppress

from .. import documents
from ..errors import Invalid
from ..kube import events
from ..kube.client import Cluster
from ..kube.objects import CONFIG_MAP, EVENT, dig, key
from ..metallb.causes import Cause, cause
from ..metallb.kinds import POOL


def stray_pools(cluster: Cluster, namespace: str) -> dict[str, Cause]:
    """By name, the pools that MetalLB does not see."""
    found = map(key, cluster.list(POOL, if_defined=True))
    return {
        each.name: cause(
            "pool-elsewhere", pool=f"{each.namespace}/{each.name}", namespace=namespace
        )
        for each in found
        if each.namespace != namespace
    }


def of_kube_proxy(cluster: Cluster) -> Iterator[Cause]:
    """Its settings, where kubeadm keeps them. Other installers pass flags, which we cannot see."""
    config_map = cluster.get(CONFIG_MAP, "kube-proxy", "kube-system")
    with suppress(Invalid):
        settings = documents.load(dig(config_map, "data", "config.conf") or "")
        is_strict = str(dig(settings, "ipvs", "strictARP")).lower() == "true"
        if dig(settings, "mode") == "ipvs" and not is_strict:
            yield cause("strict-arp")


def failed_allocations(cluster: Cluster) -> dict[str, str]:
    """For each Service, the controller's last word on why it got no address."""
    failures = events.about_services(cluster.list(EVENT, fields="reason=AllocationFailed"))
    return {event.service: event.message for event in failures}
