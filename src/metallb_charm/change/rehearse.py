"""Dry runs, in which the API server, its policies and MetalLB's webhook judge every write."""

import re
from collections.abc import Sequence
from contextlib import suppress

from ..errors import ConfigError
from ..kube import workloads
from ..kube.client import Cluster, Denied, Missing, Refused, WebhookDown
from ..kube.objects import CRD, NAMESPACE, Key, Obj, key, of_kind
from ..metallb.kinds import BGP_ADVERTISEMENT, NETWORK_KINDS, POOL
from ..redact import without_values
from ..render.manifest_patches import harmless_values
from . import drift
from .plan import Plan
from .steps import Write

_BY_METALLB = re.compile(r'webhook "[a-z0-9]+validationwebhook\.metallb\.io"')


def everything(cluster: Cluster, plan: Plan, writes: Sequence[Write]) -> None:
    """Raise Refused or ConfigError for the first write that would not go through."""
    old = plan.running_controller
    # Another controller, or other CRDs, may take what the present ones would not.
    will_judge = old.has_frr >= plan.controller.has_frr and not of_kind(plan.changed, CRD)
    for write in writes:
        # A missing kind comes with this change, which may also bring the controller back.
        with suppress(Missing, WebhookDown):
            if write.verb != "apply":
                _of_live_object(cluster, plan, write)
            elif not of_kind([write.obj], *NETWORK_KINDS):
                _of_object(cluster, plan, write.obj)
    with suppress(Missing, WebhookDown):
        network(cluster, plan, writes, policies_only=not will_judge)


def network(
    cluster: Cluster, plan: Plan, writes: Sequence[Write], *, policies_only: bool = False
) -> None:
    """Rehearse MetalLB's resources, so that no pool is deleted for a successor that is denied."""
    deleted = {write.obj["kind"] for write in writes if write.verb == "delete"}
    written = {write.obj["kind"] for write in writes}
    for obj in of_kind((w.obj for w in writes if w.verb == "apply"), *NETWORK_KINDS):
        try:
            cluster.apply(plan.stamped(obj), dry_run=True)
        except Refused as refusal:
            by_policy = isinstance(refusal, Denied) and not _BY_METALLB.search(str(refusal))
            will_pass = policies_only or _will_pass(obj["kind"], str(refusal), written, deleted)
            if by_policy or not will_pass:
                raise refusal_of(plan, obj, refusal) from None


def refusal_of(plan: Plan, resource: Obj, refusal: Refused) -> ConfigError:
    """The refusal of one of MetalLB's resources, under the option that it comes from."""
    return ConfigError(plan.desired.option_behind(resource), reason_of(plan, resource, refusal))


def reason_of(plan: Plan, obj: Obj, refusal: Refused) -> str:
    """A refusal's words, without the values that they may quote from the old or the new object."""
    harmless = harmless_values(plan.desired.config)
    return without_values(str(refusal), [obj, plan.live(obj)], harmless)


def _will_pass(kind: str, reason: str, written: set[str], deleted: set[str]) -> bool:
    """The webhook compares with what is live. Whether earlier writes clear its objection."""
    if kind == POOL.name:
        return "overlaps" in reason
    is_about_pools = re.search("aggregation length|ipv6 CIDR", reason)
    if kind == BGP_ADVERTISEMENT.name and is_about_pools:
        return POOL.name in written
    clash = "already exists|different from|duplicate definition of community|local preference"
    return kind in deleted and bool(re.search(clash, reason))


def _of_live_object(cluster: Cluster, plan: Plan, write: Write) -> None:
    if "uid" not in write.obj["metadata"]:  # an earlier write of this change makes it
        return
    if write.verb == "patch" or not of_kind([write.obj], *NETWORK_KINDS):
        try:
            if write.verb == "patch":
                cluster.patch(write.obj, write.change or {}, dry_run=True)
            else:
                cluster.delete(write.obj, dry_run=True)
        except Refused as refusal:
            raise type(refusal)(reason_of(plan, write.obj, refusal)) from None
    else:
        try:
            cluster.delete(write.obj, dry_run=True)
        except Denied as denial:  # MetalLB keeps a BFDProfile only until its peers let go of it
            if not _BY_METALLB.search(str(denial)):
                raise refusal_of(plan, write.obj, denial) from None


def _of_object(cluster: Cluster, plan: Plan, obj: Obj) -> None:
    wanted, live = plan.stamped(obj), plan.live(obj)
    metadata = dict(wanted["metadata"])
    # Others' fields will be gone by then. Only under another name is it judged without them.
    has_foreign_fields = bool(live and drift.claim(wanted, live))
    lacks_namespace = key(obj).namespace == plan.namespace and (
        Key(NAMESPACE.name, "", plan.namespace) not in plan.inventory.objects
    )
    if lacks_namespace:
        metadata["namespace"] = "default"
    if lacks_namespace or (has_foreign_fields and workloads.among([obj])):
        metadata["name"] += "-dry-run"
    try:
        cluster.apply({**wanted, "metadata": metadata}, dry_run=True)
    except Refused as refusal:
        if isinstance(refusal, Denied):
            if lacks_namespace:  # the policies of `default` say nothing about ours
                return
        elif has_foreign_fields and not workloads.among([obj]):
            return
        options = " and ".join(plan.options_behind(obj)) or "that policy"
        reason = reason_of(plan, obj, refusal).replace("-dry-run", "")
        raise Refused(f"{reason}; check {options}") from None
