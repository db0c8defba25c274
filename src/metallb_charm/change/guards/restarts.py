"""Holding a restart that would show a hidden fault, lose something, or split the speakers."""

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
    """Judge stages that start speakers beside, or in place of, running ones."""
    plan = order.plan
    had_layer2 = filter_kinds(plan.network_now, L2_ADVERTISEMENT)
    has_layer2 = filter_kinds(plan.network_after, L2_ADVERTISEMENT)
    if order.move.starts_speakers:
        yield from _elections(plan) if had_layer2 or has_layer2 else ()
        yield from _all_at_once(order)
        yield from _new_key(order.move)
    is_first = has_layer2 and not had_layer2 and plan.running_speaker and not plan.is_in_force
    if is_first and not plan.speaker.memberlist_port and plan.prediction(plan.speaker).excluded:
        yield catalogue.NO_MEMBERLIST.problem(option=plan.patching_options)


def hidden_fault_holds(order: Order) -> list[Problem]:
    """Judge them by what the running speakers report, which may take their whole logs."""
    move = order.move
    is_starting = move.starts_speakers or move.restarts_frr_k8s or memberlist.stale_pods(order.plan)
    return _hidden_faults(order) if is_starting else []


def release_holds(plan: Plan) -> Iterator[Problem]:
    """Judge a change of release."""
    old, new, option = plan.last_controller, plan.controller.release, plan.release_option
    # An upgrade that has not reached every speaker is not over, and going back from it is free.
    have_run = [old, plan.running_speaker]
    if not new.is_from(_least_release(old).version):
        have_run += [pod for pod in plan.speakers.started_pods if pod.release.tag]
    known = [r for r in map(_least_release, filter(None, have_run)) if r.version]
    oldest = min(known, key=lambda release: release.version, default=None)
    if oldest and not new.is_from(oldest.version):
        entry, registry = catalogue.DOWNGRADE, _registry(old)
        # A vendor's patch release may be in the vendor's registry alone.
        if option == "metallb-release" and registry not in ("", _registry(plan.controller)):
            entry = catalogue.DOWNGRADE_ELSEWHERE if bundle.manifest_for(oldest.tag) else entry
        yield entry.problem(option=option, release=new, running=oldest, registry=registry)
    threshold = releases.IGNORES_LEGACY_POOLS
    crosses = old and not old.release.is_from(threshold) and new.is_from(threshold)
    if crosses and (legacy := plan.snapshot.listed(LEGACY_POOL, plan.namespace)):
        yield catalogue.LEGACY_POOL.problem(*map(name, legacy), option=option, release=new)


def _registry(controller: Component) -> str:
    return str(controller.container.get("image", "").rpartition("/metallb/controller")[0])


def _least_release(component: Component) -> Release:
    """An image that is named by its digest alone still shows its age by its flags."""
    if component.release.tag:
        return component.release
    if component.flag("port") == "9120":
        return Release("v0.16.0")
    is_later = component.flag("tls-min-version") or component.variable("METALLB_POD_NAME")
    return Release("v0.14.0" if is_later else "")


def _hidden_faults(order: Order) -> list[Problem]:
    """Running speakers keep what they last accepted. A new one has nothing to keep."""
    plan, move = order.plan, order.move
    starts_early = move.goes_first or move.needs_overlap or not move.restarts
    is_mended_first = plan.changes_network and not starts_early
    for problem, obj in configuration.rejected(plan, plan.speaker, after=is_mended_first).items():
        fault, fix = f"MetalLB rejects {key(obj)}", problem.fix or "fix it"
        return [_at_restart(plan, catalogue.RESTART_REJECTED, fault, fix, problem.fault)]
    # Another release or backend may well accept what the running one does not.
    keeps_backend = all(pod.has_frr == plan.speaker.has_frr for pod in move.backend.other_sorts)
    is_alike = move.plan.speakers.oldest.release == plan.speaker.release and keeps_backend
    holds = {
        catalogue.INTERFACE_MISSING: catalogue.RESTART_WITHOUT_INTERFACE,
        catalogue.INTERFACE_UNKNOWN: catalogue.RESTART_UNCHECKED,
    }
    if is_alike:
        holds[catalogue.CONFIG_REJECTED] = holds[catalogue.FRR_REJECTS] = catalogue.RESTART_REJECTED
    for found in () if is_mended_first else hidden_faults(plan.installation):
        if found.entry in holds:
            return [_at_restart(plan, holds[found.entry], found.fault, found.fix, found.detail)]
    return []


def _at_restart(plan: Plan, hold: Entry, fault: str, fix: str, detail: str) -> Problem:
    effect = "silence Service" if plan.addressed else "leave them silent"
    if hold is catalogue.RESTART_UNCHECKED:
        effect = f"perhaps {effect}"
    return hold.problem(*plan.addressed, fault=fault, effect=effect, fix=fix, detail=detail)


def _elections(plan: Plan) -> Iterator[Problem]:
    wanted, option = plan.speaker.memberlist_port, plan.patching_options
    pods = plan.speakers.started_pods
    ports = {pod.memberlist_port for pod in pods} - {wanted}
    if ports and len(plan.prediction(plan.speaker).names.union(pod.node for pod in pods)) > 1:
        entry = catalogue.OTHER_PORT if wanted else catalogue.MEMBERLIST_OFF
        yield entry.problem(option=option, old=min(ports) or "none", new=wanted)
    elif wanted and not _finds_its_peers(plan.speaker):
        yield catalogue.OTHER_LABELS.problem(option=option)
    elif not wanted and ports and plan.prediction(plan.speaker).excluded:
        yield catalogue.NO_MEMBERLIST.problem(option=option)
    if wanted and memberlist.has_two_keys(plan):
        secret, source = plan.speaker.key_secret, plan.running_speaker.key_secret
        yield catalogue.OTHER_KEY.problem(secret=secret, source=source)


def _finds_its_peers(speaker: Component) -> bool:
    query = speaker.flag("ml-labels") or speaker.variable("METALLB_ML_LABELS").get("value", "")
    pairs = re.findall(r"(?:^|,)\s*([\w./-]+)==?([\w.-]*)", query)  # other tests are left unjudged
    return all(labels(speaker.template).get(label) == value for label, value in pairs)


def _new_key(move: Move) -> Iterator[Problem]:
    if move.nodes.splits_election and move.plan.addressed and move.plan.speaker.replaces_pods:
        if move.needs_overlap:
            yield catalogue.NEW_KEY_AND_MOVE.problem(release=move.plan.speaker.release)
        elif move.backend.is_slow_to_route:
            yield catalogue.NEW_KEY_AND_FRR.problem(release=move.plan.speaker.release)


def _all_at_once(order: Order) -> Iterator[Problem]:
    plan, staying = order.plan, len(order.move.nodes.staying)
    rolling = dig(plan.speaker.obj, "spec", "updateStrategy", "rollingUpdate") or {}
    most = str(rolling.get("maxUnavailable", 1))
    if 1 < staying <= plan.speaker.max_unavailable(len(order.move.nodes.placed)):
        yield catalogue.ALL_AT_ONCE.problem(
            option=plan.patching_options, most=most, speakers=staying
        )
    if str(rolling.get("maxSurge", 0)).rstrip("%") != "0":
        yield catalogue.SURGE.problem(option=plan.patching_options)
