"""Blocking a restart that would silence the speakers, split their election, or downgrade them."""

import re
from collections.abc import Iterator

from ... import bundle, catalogue
from ...diagnosis.configuration import hidden_faults
from ...kube.objects import dig, filter_kinds, key, labels, name
from ...metallb import releases
from ...metallb.components import Component
from ...metallb.kinds import L2_ADVERTISEMENT, LEGACY_POOL
from ...metallb.releases import Release
from ...problems import Entry, Problem
from ..plan import Plan
from ..speakers import memberlist
from ..speakers.move import Move
from ..stages import Order
from . import configuration


def holds(order: Order) -> Iterator[Problem]:
    """Block a start of speakers that would split the layer 2 election, stop them all, or stall.

    Also block the first L2Advertisement if memberlist is off and some node has no speaker, since
    that node could win an election.
    """
    plan = order.plan
    had_layer2 = bool(filter_kinds(plan.network_now, L2_ADVERTISEMENT))
    has_layer2 = bool(filter_kinds(plan.network_after, L2_ADVERTISEMENT))
    if order.move.starts_speakers:
        if had_layer2 or has_layer2:
            yield from _memberlist_holds(plan)
        yield from _update_strategy_holds(order)
        yield from _key_derivation_holds(order.move)
    adds_layer2 = has_layer2 and not had_layer2 and plan.running_speaker and not plan.is_in_force
    if adds_layer2 and not plan.speaker.memberlist_port and plan.prediction(plan.speaker).excluded:
        yield catalogue.NO_MEMBERLIST.problem(option=plan.patching_options)


def hidden_fault_holds(order: Order) -> list[Problem]:
    """Block a restart of speakers or FRR-K8s that would expose a fault which running pods survive.

    For example, they keep their last valid configuration. This check may read whole speaker logs.
    """
    move = order.move
    if move.starts_speakers or move.restarts_frr_k8s or memberlist.stale_pods(order.plan):
        return _first_hidden_fault(order)
    return []


def release_holds(plan: Plan) -> Iterator[Problem]:
    """Block a downgrade, and an upgrade to a release that ignores existing legacy AddressPools.

    A downgrade loses the fields that the older release lacks. An ignored pool's Services lose IPs.
    """
    old, new, option = plan.last_controller, plan.controller.release, plan.release_option
    # An upgrade that has not reached every speaker may be reverted.
    have_run = [old, plan.running_speaker]
    if not new.is_at_least(_minimum_release(old).version):
        have_run += [pod for pod in plan.speakers.started_pods if pod.release.tag]
    running_releases = [r for r in map(_minimum_release, filter(None, have_run)) if r.version]
    oldest = min(running_releases, key=lambda release: release.version, default=None)
    if oldest and not new.is_at_least(oldest.version):
        entry, registry = catalogue.DOWNGRADE, _registry(old)
        # A vendor's patch release may be in the vendor's registry alone.
        if option == "metallb-release" and registry not in ("", _registry(plan.controller)):
            entry = catalogue.DOWNGRADE_ELSEWHERE if bundle.manifest_for(oldest.tag) else entry
        yield entry.problem(option=option, release=new, running=oldest, registry=registry)
    threshold = releases.IGNORES_LEGACY_POOLS
    drops_legacy_pools = (
        old and not old.release.is_at_least(threshold) and new.is_at_least(threshold)
    )
    if drops_legacy_pools and (legacy := plan.snapshot.listed(LEGACY_POOL, plan.namespace)):
        yield catalogue.LEGACY_POOL.problem(*map(name, legacy), option=option, release=new)


def _registry(controller: Component) -> str:
    """Return what precedes `/metallb/controller` in the controller's image, or an empty string."""
    return str(controller.container.get("image", "").rpartition("/metallb/controller")[0])


def _minimum_release(component: Component) -> Release:
    """Return a component's MetalLB release or, for an untagged image, the oldest its flags allow.

    The release is empty if the flags give no hint.
    """
    if component.release.tag:
        return component.release
    if component.flag("port") == "9120":
        return Release("v0.16.0")
    has_v0_14_settings = component.flag("tls-min-version") or component.variable("METALLB_POD_NAME")
    return Release("v0.14.0" if has_v0_14_settings else "")


def _first_hidden_fault(order: Order) -> list[Problem]:
    """Return the first fault that would keep a restarted speaker from announcing, or no faults.

    A running speaker keeps its last valid configuration, but a new one has none. MetalLB's
    resources are validated first. Then the speakers' own errors count, unless those resources are
    rewritten before the restart.
    """
    plan, move = order.plan, order.move
    starts_early = move.replaces_before_resources or move.needs_overlap or not move.has_new_template
    is_fixed_first = plan.changes_network and not starts_early
    rejections = configuration.rejected(plan, plan.speaker, after=is_fixed_first)
    if rejections:
        problem, obj = next(iter(rejections.items()))
        fault, fix = f"MetalLB rejects {key(obj)}", problem.fix or "fix it"
        return [_restart_hold(plan, catalogue.RESTART_REJECTED, fault, fix, problem.fault)]
    # Another release or backend may well accept what the running one does not.
    keeps_backend = all(pod.has_frr == plan.speaker.has_frr for pod in move.backend.other_variants)
    is_same_program = plan.speakers.oldest.release == plan.speaker.release and keeps_backend
    entries = {
        catalogue.INTERFACE_MISSING: catalogue.RESTART_WITHOUT_INTERFACE,
        catalogue.INTERFACE_UNKNOWN: catalogue.RESTART_UNCHECKED,
    }
    if is_same_program:
        entries[catalogue.CONFIG_REJECTED] = catalogue.RESTART_REJECTED
        entries[catalogue.FRR_REJECTS] = catalogue.RESTART_REJECTED
    if is_fixed_first:
        return []
    for report in hidden_faults(plan.installation):
        if report.entry in entries:
            entry = entries[report.entry]
            return [_restart_hold(plan, entry, report.fault, report.fix, report.detail)]
    return []


def _restart_hold(plan: Plan, hold: Entry, fault: str, fix: str, detail: str) -> Problem:
    """Return a problem, worded by `hold`, saying that `fault` would silence restarted speakers."""
    effect = "silence Service" if plan.services_with_addresses else "leave them silent"
    if hold is catalogue.RESTART_UNCHECKED:
        effect = f"perhaps {effect}"
    return hold.problem(
        *plan.services_with_addresses, fault=fault, effect=effect, fix=fix, detail=detail
    )


def _memberlist_holds(plan: Plan) -> Iterator[Problem]:
    """Block new speakers that could not join the running ones' memberlist, or find each other.

    The causes are a changed port or key, memberlist turned off, and a label selector that matches
    no speaker. Several nodes, or none, would then answer for a layer 2 IP.
    """
    wanted_port, option = plan.speaker.memberlist_port, plan.patching_options
    pods = plan.speakers.started_pods
    other_ports = {pod.memberlist_port for pod in pods} - {wanted_port}
    if other_ports and len(plan.prediction(plan.speaker).names.union(pod.node for pod in pods)) > 1:
        entry = catalogue.OTHER_PORT if wanted_port else catalogue.MEMBERLIST_OFF
        yield entry.problem(option=option, old=min(other_ports) or "none", new=wanted_port)
    elif wanted_port and not _finds_its_peers(plan.speaker):
        yield catalogue.OTHER_LABELS.problem(option=option)
    elif not wanted_port and other_ports and plan.prediction(plan.speaker).excluded:
        yield catalogue.NO_MEMBERLIST.problem(option=option)
    if wanted_port and memberlist.has_two_keys(plan):
        secret, source = plan.speaker.key_secret, plan.running_speaker.key_secret
        yield catalogue.OTHER_KEY.problem(secret=secret, source=source)


def _finds_its_peers(speaker: Component) -> bool:
    """Return whether the speaker's memberlist label selector matches the speaker pods' labels."""
    query = speaker.flag("ml-labels") or speaker.variable("METALLB_ML_LABELS").get("value", "")
    pairs = re.findall(r"(?:^|,)\s*([\w./-]+)==?([\w.-]*)", query)  # only `=` and `==` terms
    return all(labels(speaker.template).get(label) == value for label, value in pairs)


def _key_derivation_holds(move: Move) -> Iterator[Problem]:
    """Block a release that derives the memberlist key anew, unless speakers can restart together.

    They cannot if old speakers must serve until those on new nodes do, or if FRR would lose every
    route meanwhile. Restarted in turn, old and new speakers would elect layer 2 nodes separately.
    """
    plan = move.plan
    if move.nodes.splits_election and plan.services_with_addresses and plan.speaker.replaces_pods:
        if move.needs_overlap:
            yield catalogue.NEW_KEY_AND_MOVE.problem(release=plan.speaker.release)
        elif move.backend.is_slow_to_route:
            yield catalogue.NEW_KEY_AND_FRR.problem(release=plan.speaker.release)


def _update_strategy_holds(order: Order) -> Iterator[Problem]:
    """Block a `maxUnavailable` that would stop all of several speakers at once, or any `maxSurge`.

    A surge pod cannot get the host ports that the old speaker uses, so the update would stall.
    """
    plan, nodes = order.plan, order.move.nodes
    staying = len(nodes.staying)
    rolling = dig(plan.speaker.obj, "spec", "updateStrategy", "rollingUpdate") or {}
    max_unavailable = str(rolling.get("maxUnavailable", 1))
    if 1 < staying <= plan.speaker.max_unavailable(len(nodes.placed)):
        yield catalogue.ALL_AT_ONCE.problem(
            option=plan.patching_options, most=max_unavailable, speakers=staying
        )
    if str(rolling.get("maxSurge", 0)).rstrip("%") != "0":
        yield catalogue.SURGE.problem(option=plan.patching_options)
