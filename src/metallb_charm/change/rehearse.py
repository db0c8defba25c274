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
    """Dry-run a change, and return the reasons to block it: pods refused or without room.

    Raises ConfigError or Refused if a write, other than relabelling a pod, would be refused.
    """
    _dry_run_writes(
        cluster, order.plan, [write for write in order.writes if write.verb != "relabel"]
    )
    admissions = (
        _dry_run_pod(cluster, order.plan, workload) for workload in _starting_workloads(order)
    )
    pod_holds = [hold for admission in admissions for hold in pods.holds(order, admission)]
    return [*pod_holds, *_relabel_holds(cluster, order)]


def webhook(cluster: Cluster, namespace: str) -> WebhookDown | None:
    """Dry-run a pool, and return the failure if MetalLB's webhook cannot be called.

    Raises Forbidden for a read-only token.
    """
    probe = {**header(POOL, "dry-run", namespace), "spec": {"addresses": ["240.0.0.1/32"]}}
    try:
        with suppress(Refused, Missing):  # a refusal is an answer too
            cluster.apply(probe, dry_run=True)
    except WebhookDown as failure:
        return failure
    return None


def network(
    cluster: Cluster, plan: Plan, writes: Sequence[Write], *, policies_only: bool = False
) -> None:
    """Dry-run the applies of MetalLB's resources, and raise if a real one would be refused.

    This keeps a pool from being deleted for a successor that is then denied. An admission policy's
    refusal always counts. Any other is ignored with `policies_only`, or if earlier `writes` remove
    its cause.
    """
    deleted_kinds = {write.obj["kind"] for write in writes if write.verb == "delete"}
    written_kinds = {write.obj["kind"] for write in writes}
    for obj in filter_kinds((w.obj for w in writes if w.verb == "apply"), *_WEBHOOKS_KINDS):
        try:
            cluster.apply(plan.stamped(obj), dry_run=True)
        except Refused as refusal:
            by_policy = isinstance(refusal, Denied) and not _BY_METALLB.search(str(refusal))
            will_pass = policies_only or _will_pass(
                obj["kind"], str(refusal), written_kinds, deleted_kinds
            )
            if by_policy or not will_pass:
                raise refusal_of(plan, obj, refusal) from None


def refusal_of(plan: Plan, obj: Obj, refusal: Refused) -> ConfigError | Refused:
    """Return the error to raise for a refused write, with sensitive values removed.

    For a MetalLB resource, it is a ConfigError that names the charm option behind the resource.
    """
    reason = _redacted_reason(plan, obj, refusal)
    if filter_kinds([obj], *_WEBHOOKS_KINDS):
        return ConfigError(plan.desired.option_behind(obj), reason)
    return type(refusal)(reason)


def _redacted_reason(plan: Plan, obj: Obj, refusal: Refused) -> str:
    """Return a refusal's message, without the values it may quote from the live or new object."""
    harmless = harmless_values(plan.desired.config)
    return without_values(str(refusal), [obj, plan.live(obj)], harmless)


def _dry_run_writes(cluster: Cluster, plan: Plan, writes: Sequence[Write]) -> None:
    """Dry-run each write, and raise for the first refusal. MetalLB's resources come last."""
    # A controller that gains FRR, or new CRDs, may accept resources that the live ones refuse.
    had_frr, will_have_frr = plan.running_controller.has_frr, plan.controller.has_frr
    may_accept_more = (will_have_frr and not had_frr) or bool(filter_kinds(plan.changed, CRD))
    for write in writes:
        # A missing kind comes with this change, which may also bring the controller back.
        with suppress(Missing, WebhookDown):
            if write.verb != "apply":
                _dry_run_patch_or_delete(cluster, plan, write)
            elif not filter_kinds([write.obj], *_WEBHOOKS_KINDS):
                _dry_run_apply(cluster, plan, write.obj)
    with suppress(Missing, WebhookDown):
        network(cluster, plan, writes, policies_only=may_accept_more)


def _will_pass(kind: str, reason: str, written_kinds: set[str], deleted_kinds: set[str]) -> bool:
    """Return whether the change's earlier writes remove the cause of a refusal by MetalLB.

    The webhook compares a dry run with the live resources, which the change may edit or delete.
    """
    if kind == POOL.name:
        return "overlaps" in reason
    is_about_pools = bool(re.search("aggregation length|ipv6 CIDR", reason))
    if kind == BGP_ADVERTISEMENT.name and is_about_pools:
        return POOL.name in written_kinds
    clash = "already exists|different from|duplicate definition of community|local preference"
    return kind in deleted_kinds and bool(re.search(clash, reason))


def _dry_run_patch_or_delete(cluster: Cluster, plan: Plan, write: Write) -> None:
    """Dry-run a patch or deletion, and raise if refused. MetalLB's veto of a deletion passes."""
    if "uid" not in write.obj["metadata"]:  # not live: an earlier write of this change creates it
        return
    try:
        if write.verb == "patch":
            cluster.patch(write.obj, write.change or {}, dry_run=True)
        else:
            cluster.delete(write.obj, dry_run=True)
    except Refused as refusal:
        # MetalLB refuses to delete a BFDProfile in use, but its peers will be edited by then.
        if write.verb == "patch" or not _BY_METALLB.search(str(refusal)):
            raise refusal_of(plan, write.obj, refusal) from None


def _dry_run_apply(cluster: Cluster, plan: Plan, obj: Obj) -> None:
    """Dry-run an apply, and raise Refused with the options to check.

    While MetalLB's namespace does not exist, the object is tried in `default`, and a policy's
    denial there (`Denied`) is ignored. The real write drops other managers' fields, but a dry run
    does not. So a workload that has some is tried under a new name, and for any other such object
    an invalid field is ignored.
    """
    wanted, live = plan.stamped(obj), plan.live(obj)
    metadata = dict(wanted["metadata"])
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
            return  # the invalid field may be one that the real write drops
        options = " and ".join(plan.options_behind(obj)) or "that policy"
        reason = _redacted_reason(plan, obj, refusal).replace("-dry-run", "")
        raise Refused(reason, f"check {options}") from None


def _relabel_holds(cluster: Cluster, order: Order) -> Iterator[Problem]:
    """Yield a reason to block the change if a dry run of relabelling a pod is refused.

    Only stages that begin with such a write are tried, and only that write.
    """
    for write in (stage.writes[0] for stage in order.stages if stage.writes):
        if (write.verb, write.obj["kind"]) != ("relabel", POD.name):
            continue
        try:
            with suppress(Missing, WebhookDown):
                cluster.patch(write.obj, write.change or {}, dry_run=True)
        except Refused as refusal:
            reason = _redacted_reason(order.plan, write.obj, refusal).rpartition("was refused: ")[2]
            yield catalogue.RELABEL_REFUSED.problem(reason=reason)
            return


def _starting_workloads(order: Order) -> Iterator[Workload]:
    """Yield the workloads whose new pods need a dry run, the image pre-pull DaemonSet last."""
    plan = order.plan
    if plan.has_namespace:  # a new namespace has no quota or policy yet, and no pod to lose
        yield from filter(plan.changes_pod_template, reversed(workloads.among(plan.changed)))
        if order.fetcher and plan.differs(order.fetcher):
            yield Workload(order.fetcher)


def _dry_run_pod(cluster: Cluster, plan: Plan, workload: Workload) -> Admission:
    """Dry-run one Pod of a workload, and return its spec as admitted, or why it is refused.

    A workload can be accepted while its pods are refused, by a quota or by Pod Security. A
    temporary refusal, as for a ServiceAccount that is yet to be created, does not count.
    """
    # Leave out references to objects that this change has yet to create.
    pod = dict(workload.pod)
    not_created = {key(obj).name for obj in plan.changed if not plan.live(obj)}
    for field in ("serviceAccountName", "priorityClassName", "runtimeClassName"):
        if pod.get(field) in not_created:
            del pod[field]
    probe = header(POD, f"{workload.name}-dry-run", workload.namespace)
    probe["metadata"] = {**workload.template.get("metadata", {}), **probe["metadata"]}
    try:
        return Admission(workload, cluster.apply({**probe, "spec": pod}, dry_run=True)["spec"])
    except Refused as refusal:
        reason = _redacted_reason(plan, workload.obj, refusal).rpartition("is forbidden: ")[2]
        is_temporary = awaits_account(reason) or "status unknown for quota" in reason
        return Admission(workload, pod, "" if is_temporary else reason)
    except (Missing, WebhookDown):  # its namespace is yet to come, or the webhook may be back
        return Admission(workload, pod)
