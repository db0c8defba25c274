"""Refusing a configuration that MetalLB would reject, so that speakers would not apply it."""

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
    """Refuse a change that makes MetalLB's resources invalid, before any of them is written.

    Report the first fault in the charm's own resources, or else the first that the change causes in
    someone else's. Also refuse an edit of an immutable field, and a `localASN` that is ignored.
    """
    yield from _immutable_field_holds(plan)
    # An unchanged peer may keep an ignored `localASN`, unless the BGP backend changes.
    is_switching = plan.running_speaker.backend != plan.speaker.backend
    peers = plan.network_after if is_switching else plan.changed_network
    if not plan.is_in_force and (refusal := _ignored_local_asn(plan.desired, peers)):
        yield catalogue.problem_from_obstacle(refusal)
    if not (faults := rejected(plan, plan.speaker, after=True)):
        return
    # An existing fault in an unchanged resource is not refused, so that repairs can go on.
    old_faults = rejected(plan, plan.running_speaker, after=False) if plan.running_speaker else {}
    ours = set(map(key, plan.desired.network))
    for problem, obj in faults.items():
        if key(obj) in ours and (plan.differs(obj) or problem not in old_faults):
            yield catalogue.problem_from_obstacle(_refusal(plan.desired, problem, obj))
            return
    is_changing = plan.changes_network or plan.differs(plan.speaker.obj)
    new_faults = [problem for problem in faults if problem not in old_faults]
    if is_changing and plan.running_speaker and new_faults:
        yield catalogue.BREAKS_OTHERS.problem(fault=new_faults[0].fault, fix=new_faults[0].fix)


def _immutable_field_holds(plan: Plan) -> Iterator[Problem]:
    """Refuse a change of a BGPPeer's `enableGracefulRestart`, which is immutable once set."""
    for peer in filter_kinds(plan.changed_network, PEER):
        old, new = (spec(obj).get("enableGracefulRestart") for obj in (plan.live(peer), peer))
        if None not in (old, new) and old != new:
            fault = f"enableGracefulRestart of {key(peer)} cannot change"
            refusal = ConfigError("network-config", fault, "remove the field first, then set it")
            yield catalogue.problem_from_obstacle(refusal)


def _ignored_local_asn(desired: Desired, peers: Sequence[Obj]) -> ConfigError | None:
    """Return the error for a BGPPeer with a `localASN` that FRR-K8s would silently ignore.

    The field is allowed if `manifest-override` brings a release that may pass it on.
    """
    speaker = Component(desired.speaker)
    if desired.config.override and speaker.release.is_at_least(releases.MAY_PASS_LOCAL_ASN):
        return None
    ignored = next(lint.ignored_local_asn(peers, speaker), None)
    return ConfigError("network-config", ignored.fault, ignored.fix) if ignored else None


def check_offline(desired: Desired, *, is_complete: bool) -> None:
    """Raise ConfigError for the first mistake in the wanted MetalLB resources, without a cluster.

    Unless `is_complete`, they may refer to resources that the charm's options do not define.
    """
    ours = filter_kinds(desired.network, *NETWORK_KINDS)
    frr_configurations = filter_kinds(desired.network, FRR_CONFIGURATION)
    speaker = Component(desired.speaker)
    network = Network(ours, speaker, is_complete=is_complete, frr_configurations=frr_configurations)
    if faults := network.rejected():
        problem, obj = next(iter(faults.items()))
        raise _refusal(desired, problem, obj)
    if refusal := _ignored_local_asn(desired, ours):
        raise refusal


def rejected(plan: Plan, speaker: Component, *, after: bool) -> dict[Problem, Obj]:
    """Return each fault for which `speaker` would reject MetalLB's resources, with the culprit.

    The live resources are checked or, with `after`, those that the change would leave.
    """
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
    """Return the FRRConfigurations that FRR-K8s merges with MetalLB's, now or `after` the change.

    A cluster has one per node, so none is read or returned unless the backend is FRR-K8s and
    MetalLB's resources or the speaker change.
    """
    if speaker.backend != FRR_K8S or not (plan.changes_network or plan.differs(plan.speaker.obj)):
        return []
    ours = filter_kinds(plan.desired.network, FRR_CONFIGURATION) if after else []
    replaced = set(map(key, (*ours, *plan.obsolete))) if after else set()
    return [*ours, *(o for o in plan.installation.frr_configurations if key(o) not in replaced)]


def _refusal(desired: Desired, problem: Problem, obj: Obj) -> ConfigError:
    """Return a resource's fault as a ConfigError of the option that made the resource."""
    return ConfigError(desired.option_behind(obj), problem.fault, problem.fix)


def _check_password(plan: Plan, provided: set[str], secret_name: str) -> Invalid | None:
    """Return an error if a BGPPeer's password Secret will be missing or unusable, or else None.

    The Secret must be among those that the charm has `provided`, or be someone else's basic-auth
    Secret with a password.
    """
    if secret_name in provided or any(
        name(secret) == secret_name
        and key(secret) not in plan.installation.ours
        and secret.get("type") == "kubernetes.io/basic-auth"
        and dig(secret, "data", "password") is not None
        for secret in plan.snapshot.listed(SECRET, plan.namespace)
    ):
        return None
    return Invalid(f"no password {secret_name}", _password_instructions(plan, secret_name))


def _password_instructions(plan: Plan, secret_name: str) -> str:
    """Return instructions for supplying a missing BGP password, in a Juju secret or by hand."""
    by_hand = f"create a basic-auth Secret of that name in {plan.namespace} and run reconcile"
    if not _JUJU_SECRET_KEY.fullmatch(secret_name):
        return f"Juju allows no such key, so use a name like rack-a, or {by_hand}"
    if uri := plan.desired.config.passwords_secret:
        return f"run `juju update-secret {uri} {secret_name}=PASSWORD` with every other key too"
    application = plan.desired.owner.application
    return (
        f"run `juju add-secret {application}-bgp {secret_name}=PASSWORD`, then "
        f"`juju grant-secret {application}-bgp {application}`, then set bgp-passwords to the URI "
        f"that the first prints. Or {by_hand}"
    )
