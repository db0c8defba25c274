"""Refusing a configuration that MetalLB would reject."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from ... import catalogue
from ...errors import ConfigError, Invalid
from ...kube.kinds import SECRET
from ...kube.objects import Obj, dig, filter_kinds, key, name, spec
from ...metallb import lint, releases
from ...metallb.components import FRR_K8S, Component
from ...metallb.kinds import FRR_CONFIGURATION, NETWORK_KINDS, PEER
from ...metallb.validation import Network
from ...problems import Problem
from ...render import Desired
from ...render.network import password_in
from ..plan import Plan

_JUJU_SECRET_KEY = re.compile(r"[a-z](-?[a-z0-9]){2,}")


def holds(plan: Plan) -> Iterator[Problem]:
    """Yield our own first mistake, or else what our change would break in others' resources."""
    yield from _fixed_fields(plan)
    # A peer that runs with the field already stays, or its config could not be kept in force.
    is_switching = plan.running_speaker.backend != plan.speaker.backend
    peers = plan.network_after if is_switching else plan.changed_network
    if not plan.is_in_force and (refusal := _ignored_field(plan.desired, peers)):
        yield catalogue.problem_from_obstacle(refusal)
    if not (after := rejected(plan, plan.speaker, after=True)):
        return
    # What stays as it is was accepted once. If others have broken it since, repairs must go on.
    known = rejected(plan, plan.running_speaker, after=False) if plan.running_speaker else {}
    ours = set(map(key, plan.desired.network))
    for problem, obj in after.items():
        if key(obj) in ours and (plan.differs(obj) or problem not in known):
            yield catalogue.problem_from_obstacle(_refusal(plan.desired, problem, obj))
            return
    is_changing = plan.changes_network or plan.differs(plan.speaker.obj)
    if is_changing and plan.running_speaker and (new := [p for p in after if p not in known]):
        yield catalogue.BREAKS_OTHERS.problem(fault=new[0].fault, fix=new[0].fix)


def _fixed_fields(plan: Plan) -> Iterator[Problem]:
    for peer in filter_kinds(plan.changed_network, PEER):
        old, new = (spec(obj).get("enableGracefulRestart") for obj in (plan.live(peer), peer))
        if None not in (old, new) and old != new:
            fault = f"enableGracefulRestart of {key(peer)} cannot change"
            refusal = ConfigError("network-config", fault, "remove the field first, then set it")
            yield catalogue.problem_from_obstacle(refusal)


def _ignored_field(desired: Desired, peers: Sequence[Obj]) -> ConfigError | None:
    """Refuse `localASN` with FRR-K8s, unless an override brings a release that may pass it on."""
    speaker = Component(desired.speaker)
    if desired.config.override and speaker.release.is_from(releases.MAY_PASS_LOCAL_ASN):
        return None
    ignored = next(lint.ignored_local_asn(peers, speaker), None)
    return ConfigError("network-config", ignored.fault, ignored.fix) if ignored else None


def check_alone(desired: Desired, *, is_complete: bool) -> None:
    """Raise ConfigError for the first mistake that shows without a cluster."""
    ours = filter_kinds(desired.network, *NETWORK_KINDS)
    beside = filter_kinds(desired.network, FRR_CONFIGURATION)
    speaker = Component(desired.speaker)
    network = Network(ours, speaker, is_complete=is_complete, frr_configurations=beside)
    for problem, obj in network.rejected().items():
        raise _refusal(desired, problem, obj)
    if refusal := _ignored_field(desired, ours):
        raise refusal


def rejected(plan: Plan, speaker: Component, *, after: bool) -> dict[Problem, Obj]:
    """Return why this speaker would reject the configuration, as it is now or `after`."""
    ours = plan.desired.network if after else plan.installation.objects.values()
    check_password = partial(_check_password, plan, set(map(name, filter_kinds(ours, SECRET))))
    resources = plan.network_after if after else plan.network_now
    secrets = {name(secret): password_in(secret) for secret in filter_kinds(ours, SECRET)}
    return Network(
        resources,
        speaker,
        check_password,
        nodes=plan.node_labels,
        frr_configurations=_frr_configurations(plan, speaker, after=after),
        password=secrets.get,
    ).rejected()


def _frr_configurations(plan: Plan, speaker: Component, *, after: bool) -> list[Obj]:
    """They are as many as the nodes, so an idle hook does not read them."""
    if speaker.backend != FRR_K8S or not (plan.changes_network or plan.differs(plan.speaker.obj)):
        return []
    ours = filter_kinds(plan.desired.network, FRR_CONFIGURATION) if after else []
    replaced = set(map(key, (*ours, *plan.obsolete))) if after else set()
    return [*ours, *(o for o in plan.installation.frr_configurations if key(o) not in replaced)]


def _refusal(desired: Desired, problem: Problem, obj: Obj) -> ConfigError:
    return ConfigError(desired.option_behind(obj), problem.fault, problem.fix)


def _check_password(plan: Plan, provided: set[str], wanted: str) -> Invalid | None:
    if wanted in provided or any(
        name(secret) == wanted
        and key(secret) not in plan.installation.ours
        and secret.get("type") == "kubernetes.io/basic-auth"
        and dig(secret, "data", "password") is not None
        for secret in plan.snapshot.listed(SECRET, plan.namespace)
    ):
        return None
    return Invalid(f"no password {wanted}", _how_to_give(plan, wanted))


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
