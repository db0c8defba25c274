"""Obstacles outside MetalLB's own objects: kube-proxy, NetworkPolicies, webhooks and Services."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Raw

from .. import catalogue, documents
from ..errors import Invalid
from ..kube import network_policies, pages
from ..kube.addresses import Address, maybe_address
from ..kube.client import WebhookDown
from ..kube.kinds import CONFIG_MAP, NETWORK_POLICY, SERVICE, WEBHOOKS
from ..kube.objects import Obj, annotations, dig, key, name, spec
from ..kube.workloads import Workload
from ..live.snapshot import Snapshot
from ..metallb import services
from ..metallb.components import WEBHOOK_PORT
from ..metallb.kinds import POOL, is_own_webhook
from ..metallb.pools import Pools
from ..problems import Problem
from ..words import suggestion

_ANNOTATION_KEYS = pages.only({"metadata": {**pages.IDENTITY, "annotations": dict[str, Raw]}})
_EXTERNAL_IPS = pages.only(
    {"metadata": pages.IDENTITY, "spec": {"externalIPs": Any}, "status": Any}
)


def pools_elsewhere(snapshot: Snapshot, namespace: str) -> dict[str, Problem]:
    """Return, by name, a problem for each IPAddressPool outside MetalLB's namespace."""
    return {
        pool.name: catalogue.POOL_ELSEWHERE.problem(
            pool=f"{pool.namespace}/{pool.name}", namespace=namespace
        )
        for pool in map(key, snapshot.stream(POOL, "", decode=pages.identities))
        if pool.namespace != namespace
    }


def kube_proxy_problems(snapshot: Snapshot) -> Iterator[Problem]:
    """Yield a problem if kube-proxy runs in IPVS mode without `strictARP`.

    Only kubeadm's ConfigMap is read. Other installers pass flags, which the charm cannot see.
    """
    config_map = snapshot.get(CONFIG_MAP, "kube-proxy", "kube-system")
    with suppress(Invalid):
        settings = documents.load(dig(config_map, "data", "config.conf") or "")
        is_strict = str(dig(settings, "ipvs", "strictARP")).lower() == "true"
        if dig(settings, "mode") == "ipvs" and not is_strict:
            yield catalogue.STRICT_ARP.problem()


def external_ips(snapshot: Snapshot, pools: Pools) -> Iterator[Problem]:
    """Yield a problem if Services have pool addresses in `externalIPs`, which MetalLB ignores."""
    if holders := [
        f"{service} ({address})" for service, address in taken_as_external(snapshot, pools)
    ]:
        yield catalogue.EXTERNAL_IP.problem(*holders)


def taken_as_external(snapshot: Snapshot, pools: Pools) -> Iterator[tuple[str, Address]]:
    """Yield (Service, address) for each pool address that a Service has only in `externalIPs`."""
    for obj in snapshot.stream(SERVICE, "", decode=_EXTERNAL_IPS):
        assigned = {
            entry.get("ip") for entry in dig(obj, "status", "loadBalancer", "ingress") or []
        }
        for text in set(spec(obj).get("externalIPs") or ()) - assigned:
            if (address := maybe_address(text)) and pools.holding(address):
                yield f"{key(obj).namespace}/{name(obj)}", address


def unknown_annotations(snapshot: Snapshot) -> dict[str, Problem]:
    """Return, by Service, a problem for an annotation meant for MetalLB that no release reads."""
    problems = {}
    for obj in snapshot.stream(SERVICE, "", decode=_ANNOTATION_KEYS):
        for unknown in filter(services.is_unknown_annotation, annotations(obj)):
            prefixed = [k for k in services.ANNOTATIONS if unknown.startswith(k.partition("/")[0])]
            hint = suggestion(unknown, prefixed or services.ANNOTATIONS)
            problem = catalogue.ANNOTATION_UNKNOWN.problem(unknown, suggestion=hint)
            problems[f"{key(obj).namespace}/{name(obj)}"] = problem
    return problems


def blocking_policies(
    snapshot: Snapshot, controller: Workload, policies: Sequence[Obj] | None = None
) -> set[str]:
    """Return the NetworkPolicies that block the controller's webhook or its API server access."""
    if policies is None:
        policies = snapshot.listed(NETWORK_POLICY, controller.namespace)
    if not policies:
        return set()
    # A call to the webhook may come from a tunnel's address, which nothing lists.
    webhook_caller = snapshot.api_server._replace(ports=[WEBHOOK_PORT], addresses=())
    return {
        *network_policies.blocking(policies, controller, "Ingress", webhook_caller),
        *network_policies.blocking(policies, controller, "Egress", snapshot.api_server),
    }


def failed_allocations(snapshot: Snapshot) -> dict[str, str]:
    """Return, by Service, the message of its latest `AllocationFailed` event."""
    return {event.service: event.message for event in snapshot.service_events("AllocationFailed")}


def leftover_webhooks(snapshot: Snapshot) -> list[Problem]:
    """Return a problem for each webhook configuration of a MetalLB that is gone."""
    return [
        problem
        for obj in snapshot.listed(WEBHOOKS)
        for problem in _leftover_problems(snapshot, obj)
    ]


def webhook_problem(snapshot: Snapshot, failure: WebhookDown, server: Workload) -> Problem:
    """Return why the API server could not call an admission webhook."""
    configurations = [
        obj
        for obj in snapshot.listed(WEBHOOKS)
        if any(webhook["name"] == failure.webhook for webhook in obj.get("webhooks") or [])
    ]
    if leftovers := [
        problem for obj in configurations for problem in _leftover_problems(snapshot, obj)
    ]:
        return leftovers[0]
    is_served = server and server.counts.available and is_own_webhook(failure.webhook)
    if is_served and (policies := blocking_policies(snapshot, server)):
        return catalogue.POLICY_BLOCKS.problem(*policies, detail=failure.reason)
    where = f"of {WEBHOOKS.name} {name(configurations[0])}: " if configurations else ""
    detail = where + failure.reason
    return catalogue.WEBHOOK_UNREACHABLE.problem(webhook=failure.webhook, detail=detail)


def _leftover_problems(snapshot: Snapshot, configuration: Obj) -> Iterator[Problem]:
    """Yield a problem if a configuration has MetalLB's webhooks and their Service is gone."""
    hooks = [h for h in configuration.get("webhooks") or [] if is_own_webhook(h["name"])]
    target = dig(hooks[0], "clientConfig", "service") if hooks else None
    if target and not snapshot.get(SERVICE, target["name"], target["namespace"]):
        detail = f"its Service {target['namespace']}/{target['name']} is gone"
        yield catalogue.WEBHOOK_LEFTOVER.problem(configuration=name(configuration), detail=detail)
