"""The warnings about a config itself, whatever is installed now."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from ipaddress import IPv4Address

from ... import catalogue
from ...change.plan import Plan
from ...change.speakers.move import Move
from ...kube import scheduling, workloads
from ...kube.kinds import SECRET
from ...kube.objects import dig, filter_kinds, key, name, spec
from ...metallb import lint, pools
from ...metallb.components import Component
from ...metallb.kinds import NETWORK_KINDS, PEER, POOL, unknown_fields
from ...problems import Problem
from ...render import Desired
from ...words import Guess, suggestion
from . import undone

_COMES_AND_GOES = "node.kubernetes.io/"  # the taints of a node's conditions


def offline(desired: Desired, *, is_complete: bool) -> Iterator[Problem]:
    """Yield the warnings that need no cluster. `is_complete` means no other resources exist."""
    if is_complete:
        resources = filter_kinds(desired.network, *NETWORK_KINDS)
        yield from lint.network_problems(resources, Component(desired.speaker))
    yield from _buggy_addresses(desired)
    yield from _empty_passwords(desired)
    yield from undone.cancelled_options(desired)
    for obj in desired.network:
        yield from (
            catalogue.UNJUDGED_FIELD.problem(key(obj), field=f) for f in unknown_fields(obj)
        )


def in_cluster(
    plan: Plan, with_speaker: Collection[str], held: Collection[str], *, is_complete: bool
) -> Iterator[Problem]:
    """Yield every warning about the config, except lint whose code is in `held` as a hold."""
    network, nodes = plan.network_after, plan.snapshot.nodes
    lint_problems = list(lint.network_problems(network, plan.speaker)) if is_complete else []
    lint_problems += lint.node_problems(network, plan.speaker, nodes, with_speaker)
    yield from (warning for warning in lint_problems if warning.code not in held)
    yield from offline(plan.desired, is_complete=False)
    if is_complete and not filter_kinds(network, POOL):
        yield catalogue.NO_POOLS.problem()
    yield from _unknown_namespaces(plan)
    yield from _idle_tolerations(plan)
    yield from _missing_pull_secrets(plan)
    yield from _evictions(plan)
    if len(with_speaker) == 1 and len(nodes) > 1:
        yield catalogue.WOULD_HAVE_ONE_SPEAKER.problem(*with_speaker)


def standing_warnings(plan: Plan) -> set[Problem]:
    """Return the warnings that the accepted config already has, and that are therefore not new."""
    if not (accepted := plan.desired if plan.is_in_force else plan.accepted()):
        return set()
    # A password that has changed in the Juju secret is part of the change.
    rotated = {key(obj) for obj in filter_kinds(accepted.network, SECRET) if plan.differs(obj)}
    network = [obj for obj in accepted.network if key(obj) not in rotated]
    unchanged = replace(plan, desired=replace(accepted, network=network))
    return set(in_cluster(unchanged, Move(unchanged).nodes.placed, (), is_complete=True))


def emptied_network_warnings(plan: Plan) -> Iterator[Problem]:
    """Yield a warning if `network-config` becomes empty, as when its file was written wrongly."""
    accepted = None if plan.desired.config.network_documents else plan.accepted()
    deleted = filter_kinds(plan.obsolete, *NETWORK_KINDS)
    if accepted and accepted.config.network_documents and deleted:
        yield catalogue.NETWORK_EMPTIED.problem(*map(key, deleted))


def _evictions(plan: Plan) -> Iterator[Problem]:
    """Warn of workloads that tolerate a permanent taint only for `tolerationSeconds`."""
    for workload in (plan.speaker, plan.controller):
        if names := scheduling.nodes_that_evict(workload, plan.prediction(workload).eligible):
            yield catalogue.EVICTIONS.problem(*set(names), workload=workload.role)


def _buggy_addresses(desired: Desired) -> Iterator[Problem]:
    """Warn of pools that can hand out IPv4 addresses ending in .0 or .255."""
    for pool in pools.among(desired.network):
        buggy = [
            str(IPv4Address(number))
            for span in pool.ranges
            if span.version == 4
            # The first .0 and the first .255 from the start of the range.
            for number in (span.first + -span.first % 256, span.first | 255)
            if number <= span.last and not pool.avoids(IPv4Address(number))
        ]
        if buggy:
            is_iprange = desired.option_behind(pool.obj) == "iprange"
            fix = "give iprange as first-last without them" if is_iprange else "set avoidBuggyIPs"
            yield catalogue.BUGGY_ADDRESSES.problem(*buggy, pool=pool.name, fix=fix)


def _empty_passwords(desired: Desired) -> Iterator[Problem]:
    for secret in filter_kinds(desired.network, SECRET):
        if not dig(secret, "data", "password"):
            yield catalogue.EMPTY_SECRET.problem(name(secret))
    for peer in filter_kinds(desired.network, PEER):
        if spec(peer).get("password") == "" and not spec(peer).get("passwordSecret"):
            yield catalogue.EMPTY_PEER_PASSWORD.problem(key(peer))


def _unknown_namespaces(plan: Plan) -> Iterator[Problem]:
    """Warn of pools that are reserved for a namespace that does not exist."""
    for pool in pools.among(plan.desired.network):
        for wanted in pool.reservation.get("namespaces") or ():
            if (known := plan.snapshot.namespaces()) and wanted not in known:
                guess = suggestion(wanted, known)
                fix = guess if isinstance(guess, Guess) else "correct it, or create it"
                yield catalogue.UNKNOWN_NAMESPACE.problem(wanted, pool=pool.name, suggestion=fix)


def _idle_tolerations(plan: Plan) -> Iterator[Problem]:
    """Warn of tolerations in the options that match no node's taint, which suggests a typo."""
    taints = {t for node in plan.snapshot.nodes for t in node.taints if not t.is_temporary}
    layers = {
        layer.source: layer.values.get("tolerations") or []
        for workload in (plan.speaker, plan.controller)
        for layer in plan.desired.option_layers(workload.obj)
    }
    for option, tolerations in layers.items():
        for toleration in tolerations:
            wanted, effect = toleration.get("key") or "", toleration.get("effect") or ""
            if not wanted or wanted.startswith(_COMES_AND_GOES) or effect == "PreferNoSchedule":
                continue
            if not any(taint.is_tolerated_by(toleration) for taint in taints):
                tolerated = scheduling.Taint(wanted, toleration.get("value") or "", effect)
                spelled = str(tolerated).rstrip(":")
                fix = suggestion(spelled, sorted(map(str, taints)))
                yield catalogue.IDLE_TOLERATION.problem(
                    option=option, toleration=spelled, suggestion=fix
                )


def _missing_pull_secrets(plan: Plan) -> Iterator[Problem]:
    needed = {
        (workload.namespace, reference["name"])
        for workload in workloads.among(plan.manifest)
        for reference in workload.pod.get("imagePullSecrets") or []
        if reference.get("name")
    }
    provided = {(key(obj).namespace, name(obj)) for obj in filter_kinds(plan.manifest, SECRET)}
    for namespace, secret in sorted(needed - provided):
        if not plan.snapshot.get(SECRET, secret, namespace):
            yield catalogue.NO_PULL_SECRET.problem(secret, namespace=namespace)
