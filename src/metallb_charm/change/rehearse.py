"""Dry runs, in which the API server, its policies and MetalLB's webhook judge every write."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from .. import catalogue
from ..diagnosis.pods import awaits_account
from ..errors import ConfigError
from ..kube import workloads
from ..kube.client import Cluster, Denied, Missing, Refused, WebhookDown
from ..kube.kinds import CRD, POD
from ..kube.objects import Obj, filter_kinds, header, key
from ..kube.workloads import Workload
from ..metallb.kinds import BGP_ADVERTISEMENT, FRR_CONFIGURATION, NETWORK_KINDS, POOL
from ..problems import Problem
from ..redact import without_values
from ..render.manifest_patches import harmless_values
from . import drift
from .guards import pods
from .guards.pods import Admission
from .plan import Plan
from .stages import Order
from .steps import Write

_WEBHOOKS_KINDS = (*NETWORK_KINDS, FRR_CONFIGURATION)
_BY_METALLB = re.compile(r'webhook "[a-z0-9]+validationwebhook\.metallb\.io"')


def holds(cluster: Cluster, order: Order) -> list[Problem]:
    """Raise for the first write that would not go through, or return the pods that would not."""
    _writes(cluster, order.plan, [write for write in order.writes if write.verb != "relabel"])
    admissions = (_admission(cluster, order.plan, workload) for workload in _starting(order))
    found = [hold for admission in admissions for hold in pods.holds(order, admission)]
    return [*found, *_keeping(cluster, order)]


def webhook(cluster: Cluster, namespace: str) -> WebhookDown | None:
    """Return why MetalLB's webhook cannot be called. Raises Forbidden for a reader's token."""
    trial = {**header(POOL, "dry-run", namespace), "spec": {"addresses": ["240.0.0.1/32"]}}
    try:
        with suppress(Refused, Missing):  # a refusal is an answer too
            cluster.apply(trial, dry_run=True)
    except WebhookDown as failure:
        return failure
    return None


def network(
    cluster: Cluster, plan: Plan, writes: Sequence[Write], *, policies_only: bool = False
) -> None:
    """Rehearse MetalLB's resources, so that no pool is deleted for a successor that is denied."""
    deleted = {write.obj["kind"] for write in writes if write.verb == "delete"}
    written = {write.obj["kind"] for write in writes}
    for obj in filter_kinds((w.obj for w in writes if w.verb == "apply"), *_WEBHOOKS_KINDS):
        try:
            cluster.apply(plan.stamped(obj), dry_run=True)
        except Refused as refusal:
            by_policy = isinstance(refusal, Denied) and not _BY_METALLB.search(str(refusal))
            will_pass = policies_only or _will_pass(obj["kind"], str(refusal), written, deleted)
            if by_policy or not will_pass:
                raise refusal_of(plan, obj, refusal) from None


def refusal_of(plan: Plan, obj: Obj, refusal: Refused) -> ConfigError | Refused:
    """Return a refusal that is safe to show, and for MetalLB's resources names their option."""
    reason = _reason(plan, obj, refusal)
    if filter_kinds([obj], *_WEBHOOKS_KINDS):
        return ConfigError(plan.desired.option_behind(obj), reason)
    return type(refusal)(reason)


def _reason(plan: Plan, obj: Obj, refusal: Refused) -> str:
    """Return its words, without the values that they may quote from the old or the new object."""
    harmless = harmless_values(plan.desired.config)
    return without_values(str(refusal), [obj, plan.live(obj)], harmless)


def _writes(cluster: Cluster, plan: Plan, writes: Sequence[Write]) -> None:
    old = plan.running_controller
    # Another controller, or other CRDs, may take what the present ones would not.
    will_judge = old.has_frr >= plan.controller.has_frr and not filter_kinds(plan.changed, CRD)
    for write in writes:
        # A missing kind comes with this change, which may also bring the controller back.
        with suppress(Missing, WebhookDown):
            if write.verb != "apply":
                _of_live_object(cluster, plan, write)
            elif not filter_kinds([write.obj], *_WEBHOOKS_KINDS):
                _of_object(cluster, plan, write.obj)
    with suppress(Missing, WebhookDown):
        network(cluster, plan, writes, policies_only=not will_judge)


def _will_pass(kind: str, reason: str, written: set[str], deleted: set[str]) -> bool:
    """The webhook compares with what is live. Return whether earlier writes clear that."""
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
    try:
        if write.verb == "patch":
            cluster.patch(write.obj, write.change or {}, dry_run=True)
        else:
            cluster.delete(write.obj, dry_run=True)
    except Refused as refusal:
        # MetalLB keeps a BFDProfile only until its peers let go of it.
        if write.verb == "patch" or not _BY_METALLB.search(str(refusal)):
            raise refusal_of(plan, write.obj, refusal) from None


def _of_object(cluster: Cluster, plan: Plan, obj: Obj) -> None:
    wanted, live = plan.stamped(obj), plan.live(obj)
    metadata = dict(wanted["metadata"])
    # Others' fields will be gone by then. Only under another name is it judged without them.
    has_foreign_fields = bool(live and drift.claim(wanted, live))
    lacks_namespace = key(obj).namespace == plan.namespace and not plan.has_namespace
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
        reason = _reason(plan, obj, refusal).replace("-dry-run", "")
        raise Refused(reason, f"check {options}") from None


def _keeping(cluster: Cluster, order: Order) -> Iterator[Problem]:
    """A policy may forbid editing a pod. One pod of each stage stands for the thousands."""
    for write in (stage.writes[0] for stage in order.stages if stage.writes):
        if (write.verb, write.obj["kind"]) != ("relabel", POD.name):
            continue
        try:
            with suppress(Missing, WebhookDown):
                cluster.patch(write.obj, write.change or {}, dry_run=True)
        except Refused as refusal:
            reason = _reason(order.plan, write.obj, refusal).rpartition("was refused: ")[2]
            yield catalogue.RELABEL_REFUSED.problem(reason=reason)
            return


def _starting(order: Order) -> Iterator[Workload]:
    """Yield the workloads whose pods are started anew, the speakers first."""
    plan = order.plan
    if plan.has_namespace:  # or else it has no limits yet, and no pod to lose
        yield from filter(plan.restarts, reversed(workloads.among(plan.changed)))
        if order.fetcher and plan.differs(order.fetcher):
            yield Workload(order.fetcher)


def _admission(cluster: Cluster, plan: Plan, workload: Workload) -> Admission:
    # What the change itself brings is not there yet.
    pod, coming = dict(workload.pod), {key(obj).name for obj in plan.changed if not plan.live(obj)}
    for field in ("serviceAccountName", "priorityClassName", "runtimeClassName"):
        if pod.get(field) in coming:
            del pod[field]
    trial = header(POD, f"{workload.name}-dry-run", workload.namespace)
    trial["metadata"] = {**workload.template.get("metadata", {}), **trial["metadata"]}
    try:
        return Admission(workload, cluster.apply({**trial, "spec": pod}, dry_run=True)["spec"])
    except Refused as refusal:
        reason = _reason(plan, workload.obj, refusal).rpartition("is forbidden: ")[2]
        is_temporary = awaits_account(reason) or "status unknown for quota" in reason
        return Admission(workload, pod, "" if is_temporary else reason)
    except (Missing, WebhookDown):  # its namespace is yet to come, or the webhook may be back
        return Admission(workload, pod)
