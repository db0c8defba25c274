"""Refusing a configuration that MetalLB would reject."""

import re
from collections.abc import Callable, Sequence

from ...errors import ConfigError
from ...kube.client import Refused
from ...kube.objects import SECRET, Obj, dig, key, name, of_kind
from ...metallb.components import Component
from ...metallb.kinds import NETWORK_KINDS
from ...metallb.validation import Network, Problem
from ...render import Desired
from ..plan import Plan

_JUJU_SECRET_KEY = re.compile(r"[a-z](-?[a-z0-9]){2,}")


def check(plan: Plan) -> None:
    """Refuse our own mistakes, and what our change would break in others' resources."""
    ours = set(map(key, plan.desired.network))
    problems = fatal(plan, plan.network_after, plan.speaker, after=True)
    broken = [problem for problem in problems if key(problem.obj) in ours]
    # What stays as it is was accepted once. If others have broken it since, repairs must go on.
    is_changing = plan.changes_network or plan.differs(plan.speaker.obj)
    known: set[tuple[object, str]] = set()
    if problems and plan.running_speaker:
        now = fatal(plan, plan.network_now, plan.running_speaker, after=False)
        known = {(key(problem.obj), problem.text) for problem in now}
    for problem in broken:
        if plan.differs(problem.obj) or (key(problem.obj), problem.text) not in known:
            raise _refusal(plan.desired, problem)
    for problem in problems if is_changing and plan.running_speaker else ():
        if (key(problem.obj), problem.text) not in known:
            raise Refused(f"the change would break someone's {key(problem.obj)}: {problem.text}")


def check_alone(desired: Desired, *, is_complete: bool) -> None:
    """The same where there is no cluster to ask."""
    ours = of_kind(desired.network, *NETWORK_KINDS)
    for problem in Network(ours, Component(desired.speaker), lambda _: "", is_complete).problems():
        if problem.is_fatal:
            raise _refusal(desired, problem)


def fatal(plan: Plan, network: Sequence[Obj], speaker: Component, *, after: bool) -> list[Problem]:
    """Why this speaker would reject a configuration, with the passwords of now or of `after`."""
    passwords = _password_check(plan, after=after)
    problems = Network(network, speaker, passwords, nodes=plan.node_labels).problems()
    return [problem for problem in problems if problem.is_fatal]


def _refusal(desired: Desired, problem: Problem) -> ConfigError:
    return ConfigError(desired.option_behind(problem.obj), f"{key(problem.obj)}: {problem.text}")


def _password_check(plan: Plan, *, after: bool) -> Callable[[str], str]:
    ours = plan.desired.network if after else plan.inventory.objects.values()
    provided = set(map(name, of_kind(ours, SECRET)))

    def problem(wanted: str) -> str:
        if wanted in provided or any(
            name(secret) == wanted
            and key(secret) not in plan.inventory.ours
            and secret.get("type") == "kubernetes.io/basic-auth"
            and dig(secret, "data", "password") is not None
            for secret in plan.snapshot.listed(SECRET, plan.namespace)
        ):
            return ""
        return f"no password {wanted}; {_how_to_give(plan, wanted)}"

    return problem


def _how_to_give(plan: Plan, wanted: str) -> str:
    by_hand = f"create a basic-auth Secret of that name in {plan.namespace} and run reconcile"
    if not _JUJU_SECRET_KEY.fullmatch(wanted):
        return f"Juju allows no such key, so use a name like rack-a, or {by_hand}"
    if uri := plan.desired.config.passwords_secret:
        return f"run `juju update-secret {uri} {wanted}=PASSWORD` with every other key too"
    application = plan.desired.owner.application
    return (
        f"run `juju add-secret {application}-bgp {wanted}=PASSWORD`, then "
        f"`juju grant-secret {application}-bgp {application}`, then set bgp-passwords to the URI "
        f"that the first prints. Or {by_hand}"
    )
