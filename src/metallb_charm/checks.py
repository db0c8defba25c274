"""Everything that is checked before the first write."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from . import drift, guards, workloads
from .cluster import Cluster, Denied, Missing, Refused, WebhookDown
from .errors import Blocked, ConfigError
from .inventory import Hold, extra_places
from .network_rules import Network
from .objects import (
    BGP_ADVERTISEMENT,
    CRD,
    NAMESPACE,
    NETWORK_KINDS,
    POOL,
    PRIORITY_CLASS,
    SECRET,
    Key,
    Kind,
    Obj,
    dig,
    key,
    name,
    of_kind,
)
from .plan import Plan
from .pools import Step
from .render import Desired
from .surroundings import Surroundings
from .words import cut, quote, some

_LEGACY_POOL = Kind("metallb.io/v1beta1", "AddressPool", "addresspools")
_FIRST_TO_IGNORE_LEGACY_POOLS = (0, 14, 2)
_CLASH = re.compile("already exists|different from|duplicate definition of community")
_FIT = re.compile("aggregation length|ipv6 CIDR")


def holds(cluster: Cluster, plan: Plan, around: Surroundings) -> list[Hold]:
    """The reasons to hold the plan, those that cannot be forced first."""
    found = list(plan.inventory.holds)
    if all(hold.can_force for hold in found):
        try:
            _check_network(cluster, plan)
            found += guards.holds(plan, around)
            found += _legacy_pools(cluster, plan)
            _check_needs(cluster, plan)
            _rehearse(cluster, plan)
        except (ConfigError, Refused) as refusal:
            found.append(Hold(str(refusal), can_force=False))
    return sorted(found, key=lambda hold: hold.can_force)


def check_alone(desired: Desired, *, is_complete: bool) -> None:
    """Check the network configuration where there is no cluster to ask."""
    ours = of_kind(desired.network, *NETWORK_KINDS)
    for problem in Network(ours, desired.speaker, lambda _: "", is_complete).problems():
        raise ConfigError(desired.option_behind(problem.obj), f"{key(problem.obj)}: {problem.text}")


def rehearse_network(cluster: Cluster, plan: Plan, steps: Sequence[Step]) -> None:
    """Dry-run the writes, so that no pool is deleted for a successor that is then denied."""
    deleted = {step.obj["kind"] for step in steps if step.delete}
    pools_change = any(step.obj["kind"] == POOL.name for step in steps)
    for obj in of_kind((step.obj for step in steps if not step.delete), *NETWORK_KINDS):
        try:
            cluster.apply(plan.stamped(obj), dry_run=True)
        except Refused as refusal:
            # The webhook compares with what is live. Earlier steps will have cleared these.
            is_passing = (
                (obj["kind"] == POOL.name and "overlaps" in str(refusal))
                or (obj["kind"] in deleted and _CLASH.search(str(refusal)))
                or (
                    obj["kind"] == BGP_ADVERTISEMENT.name
                    and pools_change
                    and _FIT.search(str(refusal))
                )
            )
            if not is_passing:
                raise ConfigError(plan.desired.option_behind(obj), refusal) from None


def _check_network(cluster: Cluster, plan: Plan) -> None:
    """Refuse our own mistakes, and what our change would break in others' resources."""
    desired = plan.desired
    ours = set(map(key, desired.network))
    password_problem = _password_check(cluster, plan)
    problems = list(Network(plan.network_after, desired.speaker, password_problem).problems())
    for problem in problems:
        if key(problem.obj) in ours:
            raise ConfigError(
                desired.option_behind(problem.obj), f"{key(problem.obj)}: {problem.text}"
            )
    if problems and (speaker := plan.running(workloads.SPEAKER)):
        leaving = set(map(name, of_kind(plan.obsolete, SECRET)))
        now = Network(
            plan.network_now, speaker, lambda n: "" if n in leaving else password_problem(n)
        )
        known = {(key(problem.obj), problem.text) for problem in now.problems()}
        for problem in problems:
            if problem.is_fatal and (key(problem.obj), problem.text) not in known:
                broken = f"the change would break {key(problem.obj)}, which someone else made"
                raise Refused(f"{broken}: {problem.text}")


def _password_check(cluster: Cluster, plan: Plan) -> Callable[[str], str]:
    config = plan.desired.config
    provided = set(map(name, of_kind(plan.desired.network, SECRET)))

    @cache
    def existing() -> set[str]:
        found = cluster.list(SECRET, config.namespace, fields="type=kubernetes.io/basic-auth")
        theirs = (secret for secret in found if key(secret) not in plan.inventory.ours)
        return {name(secret) for secret in theirs if "password" in (secret.get("data") or {})}

    def problem(wanted: str) -> str:
        if wanted in provided or wanted in existing():
            return ""
        entry = f"{cut(wanted, 64)}=<password>"
        if config.passwords_secret:
            fix = f"`juju update-secret {config.passwords_secret} {entry}` with its other keys"
        else:
            fix = f"`juju add-secret bgp {entry}`, grant it and set bgp-passwords"
        other = f"create a basic-auth Secret of that name in {config.namespace}"
        return f"bgp-passwords has no key {quote(wanted)}; run {fix}, or {other}"

    return problem


def _legacy_pools(cluster: Cluster, plan: Plan) -> Iterator[Hold]:
    running = plan.running(workloads.CONTROLLER)
    before, after = (
        workloads.is_before(each, _FIRST_TO_IGNORE_LEGACY_POOLS)
        for each in (running, plan.desired.controller)
    )
    legacy = cluster.list(_LEGACY_POOL, key(running).namespace) if before and not after else ()
    if names := list(map(name, legacy)):
        problem = f"the new release would ignore the legacy AddressPool {some(names)}"
        yield Hold(f"metallb-release: {problem}; convert it to an IPAddressPool")


def _check_needs(cluster: Cluster, plan: Plan) -> None:
    """Refuse what needs a kind, a namespace or a priority class that the cluster lacks."""
    home = plan.desired.config.namespace
    defined = {dig(crd, "spec", "names", "kind") for crd in of_kind(plan.manifest, CRD)}
    for place in sorted(extra_places(plan.changes, home)):
        if place.kind not in defined and not cluster.kind(place.api_version, place.kind):
            problem = f"needs the kind {cut(f'{place.kind} ({place.api_version})', 120)}"
            fix = "install its CRD, or use a manifest without it"
            raise ConfigError("manifest-override", f"{problem}, which this cluster lacks; {fix}")
        if place.namespace not in ("", home) and not cluster.get(NAMESPACE, place.namespace):
            raise ConfigError(
                "manifest-override", f"needs the namespace {quote(place.namespace)}; create it"
            )
    # A DaemonSet would accept a missing class, delete one pod and stall.
    for workload in workloads.among(plan.changes):
        wanted = workloads.pod_spec(workload).get("priorityClassName")
        if wanted and not cluster.get(PRIORITY_CLASS, wanted):
            option = f"{workloads.role(workload)}-priority-class"
            raise ConfigError(
                option, f"PriorityClass {wanted} does not exist; create it, or unset this"
            )


def _rehearse(cluster: Cluster, plan: Plan) -> None:
    """Have the API server judge the workloads, all of an override, and MetalLB's resources."""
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
        try:
            rehearse_network(cluster, plan, plan.network_steps)
        except (WebhookDown, Missing):
            return  # this very change may be what brings the controller back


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


def explain(found: Sequence[Hold], application: str) -> Blocked:
    """One line for the operator: the first reason, and the way past it if there is one."""
    more = f" ({len(found) - 1} more in the preview action)" if found[1:] else ""
    force = f"; to override, run `juju run {application}/leader reconcile force=true`"
    return Blocked(found[0].reason + more + (force if found[0].can_force else ""))
