"""Dry runs, in which the API server and MetalLB's webhook judge what is about to be written."""

import re
from collections.abc import Sequence
from contextlib import suppress

from . import drift, workloads
from .change.plan import Plan
from .errors import ConfigError
from .kube.client import Cluster, Denied, Missing, Refused, WebhookDown
from .kube.objects import CRD, NAMESPACE, Key, Obj, key, of_kind
from .metallb.kinds import BGP_ADVERTISEMENT, NETWORK_KINDS, POOL
from .metallb.pools import Step


def everything(cluster: Cluster, plan: Plan) -> None:
    """Rehearse the workloads, all of an override, and if possible MetalLB's resources."""
    is_override = bool(plan.desired.config.override)
    for obj in plan.changes if is_override else workloads.among(plan.changes):
        try:
            _dry_run(cluster, plan, plan.stamped(obj))
        except Refused as refusal:
            layers = plan.desired.layers_of(obj)[1:] if workloads.role(obj) else ()
            options = ["manifest-override"] * is_override + [layer.source for layer in layers]
            raise Refused(f"{refusal}; check {', '.join(options) or 'that policy'}") from None
    running = plan.running(workloads.CONTROLLER)
    can_judge = running and workloads.has_frr(running) >= workloads.has_frr(plan.desired.controller)
    if can_judge and not of_kind(plan.changes, CRD):  # else it is judged once those are replaced
        with suppress(WebhookDown, Missing):  # this very change may bring the controller back
            network(cluster, plan, plan.network_steps)


def network(cluster: Cluster, plan: Plan, steps: Sequence[Step]) -> None:
    """Rehearse these steps, so that no pool is deleted for a successor that is then denied."""
    for obj in of_kind((step.obj for step in steps if not step.delete), *NETWORK_KINDS):
        try:
            cluster.apply(plan.stamped(obj), dry_run=True)
        except Refused as refusal:
            if not _will_pass(obj["kind"], str(refusal), steps):
                raise ConfigError(plan.desired.option_behind(obj), refusal) from None


def _will_pass(kind: str, reason: str, steps: Sequence[Step]) -> bool:
    """The webhook compares with what is live. Whether earlier steps clear its objection."""
    if kind == POOL.name:
        return "overlaps" in reason
    if kind == BGP_ADVERTISEMENT.name:
        pools_change = any(step.obj["kind"] == POOL.name for step in steps)
        return pools_change and bool(re.search("aggregation length|ipv6 CIDR", reason))
    one_leaves = any(step.delete and step.obj["kind"] == kind for step in steps)
    clash = "already exists|different from|duplicate definition of community"
    return one_leaves and bool(re.search(clash, reason))


def _dry_run(cluster: Cluster, plan: Plan, obj: Obj) -> None:
    metadata = dict(obj["metadata"])
    if plan.live(obj) and drift.claim(obj, plan.live(obj)):
        if not workloads.role(obj):
            return
        metadata["name"] += "-dry-run"  # others' fields will be gone, so judge it without them
    home = plan.desired.config.namespace
    is_homeless = (
        key(obj).namespace == home and Key(NAMESPACE.name, "", home) not in plan.inventory.objects
    )
    if is_homeless:
        metadata["namespace"] = "default"
    try:
        cluster.apply({**obj, "metadata": metadata}, dry_run=True)
    except Missing:
        return  # its CRD comes with it
    except Denied:
        if not is_homeless:  # the policies of `default` say nothing about ours
            raise
