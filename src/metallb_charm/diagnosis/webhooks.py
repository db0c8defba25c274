"""Why the API server cannot reach a webhook that MetalLB's resources have to pass."""

from collections.abc import Iterator
from contextlib import suppress

from ..kube.client import Cluster, Missing, Refused, WebhookDown
from ..kube.objects import SERVICE, WEBHOOKS, Obj, dig, header, name
from ..metallb.causes import Cause, cause
from ..metallb.kinds import POOL


def explain(cluster: Cluster, failure: WebhookDown) -> Cause:
    """Name the object behind a call that failed."""
    owners = [
        each
        for each in cluster.list(WEBHOOKS)
        if any(hook["name"] == failure.webhook for hook in each.get("webhooks") or [])
    ]
    if leftover := next((found for each in owners for found in _if_leftover(cluster, each)), None):
        return leftover
    where = "".join(f"of {WEBHOOKS.name} {name(each)}: " for each in owners[:1])
    return cause("webhook-unreachable", where + failure.reason, webhook=failure.webhook)


def leftovers(cluster: Cluster) -> list[Cause]:
    """The webhook configurations of a MetalLB that is gone."""
    return [found for each in cluster.list(WEBHOOKS) for found in _if_leftover(cluster, each)]


def probe(cluster: Cluster, namespace: str) -> Cause | None:
    """Try the webhook by a dry run. Raises Forbidden for credentials that may only read."""
    trial = {**header(POOL, "dry-run", namespace), "spec": {"addresses": ["240.0.0.1/32"]}}
    try:
        with suppress(Refused, Missing):  # a refusal is an answer too
            cluster.apply(trial, dry_run=True)
    except WebhookDown as failure:
        return explain(cluster, failure)
    return None


def _if_leftover(cluster: Cluster, configuration: Obj) -> Iterator[Cause]:
    hooks = [h for h in configuration.get("webhooks") or [] if h["name"].endswith(".metallb.io")]
    target = dig(hooks[0], "clientConfig", "service") if hooks else None
    if target and not cluster.get(SERVICE, target["name"], target["namespace"]):
        gone = f"its Service {target['namespace']}/{target['name']} is gone"
        yield cause("webhook-leftover", gone, configuration=name(configuration))
