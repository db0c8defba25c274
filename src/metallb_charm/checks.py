"""Everything that is checked before the first write."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from . import guards, rehearsal, takeover, workloads
from .change.plan import Plan
from .errors import Blocked, ConfigError, Hold
from .kube.client import Cluster, Refused
from .kube.objects import CRD, NAMESPACE, PRIORITY_CLASS, SECRET, Kind, dig, key, name, of_kind
from .live.inventory import extra_places
from .live.surroundings import Surroundings
from .metallb.components import Component
from .metallb.kinds import NETWORK_KINDS
from .metallb.validation import Network, Problem
from .render import Desired
from .words import cut, quote, some

_LEGACY_POOL = Kind("metallb.io/v1beta1", "AddressPool", "addresspools")
_FIRST_TO_IGNORE_LEGACY_POOLS = (0, 14, 2)


def holds(cluster: Cluster, plan: Plan, around: Surroundings) -> list[Hold]:
    """The reasons to hold the plan, those that cannot be forced first."""
    found = takeover.holds(cluster, plan)
    if all(hold.can_force for hold in found):
        try:
            _check_network(cluster, plan)
            found += guards.holds(plan, around)
            found += _legacy_pools(cluster, plan)
            _check_needs(cluster, plan)
            rehearsal.everything(cluster, plan)
        except (ConfigError, Refused) as refusal:
            found.append(Hold(str(refusal), can_force=False))
    return sorted(found, key=lambda hold: hold.can_force)


def check_alone(desired: Desired, *, is_complete: bool) -> None:
    """Check the network configuration where there is no cluster to ask."""
    ours = of_kind(desired.network, *NETWORK_KINDS)
    for problem in Network(ours, Component(desired.speaker), lambda _: "", is_complete).problems():
        raise _refusal(desired, problem)


def _refusal(desired: Desired, problem: Problem) -> ConfigError:
    return ConfigError(desired.option_behind(problem.obj), f"{key(problem.obj)}: {problem.text}")


def _check_network(cluster: Cluster, plan: Plan) -> None:
    """Refuse our own mistakes, and what our change would break in others' resources."""
    ours = set(map(key, plan.desired.network))
    password_problem = _password_check(cluster, plan)
    problems = list(
        Network(plan.network_after, Component(plan.desired.speaker), password_problem).problems()
    )
    for problem in problems:
        if key(problem.obj) in ours:
            raise _refusal(plan.desired, problem)
    if not problems or not (speaker := plan.running(workloads.SPEAKER)):
        return
    leaving = set(map(name, of_kind(plan.obsolete, SECRET)))
    now = Network(
        plan.network_now, Component(speaker), lambda n: "" if n in leaving else password_problem(n)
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
            problem = f"needs the namespace {quote(place.namespace)}; create it"
            raise ConfigError("manifest-override", problem)
    # A DaemonSet would accept a missing class, delete one pod and stall.
    for workload in workloads.among(plan.changes):
        wanted = workloads.pod_spec(workload).get("priorityClassName")
        if wanted and not cluster.get(PRIORITY_CLASS, wanted):
            problem = f"PriorityClass {wanted} does not exist; create it, or unset this"
            raise ConfigError(f"{workloads.role(workload)}-priority-class", problem)


def explain(found: Sequence[Hold], application: str) -> Blocked:
    """One line for the operator: the first reason, and the way past it if there is one."""
    more = f" ({len(found) - 1} more in the preview action)" if found[1:] else ""
    force = f"; to override, run `juju run {application}/leader reconcile force=true`"
    return Blocked(found[0].reason + more + (force if found[0].can_force else ""))
