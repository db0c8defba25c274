"""Holding a restart that would show a hidden fault, lose something, or split the speakers."""

import math
import re
from collections.abc import Iterator

from ...diagnosis import speaker_reports
from ...errors import Hold
from ...kube.objects import dig, key, labels, name
from ...metallb import releases
from ...metallb.components import Component
from ...metallb.kinds import LEGACY_POOL
from ...metallb.releases import Release
from ...words import some
from .. import memberlist
from ..plan import Plan
from ..stages import Order
from . import configuration


def holds(order: Order) -> Iterator[Hold]:
    """For stages that start speakers beside, or in place of, running ones."""
    plan, move = order.plan, order.move
    if (move.is_relevant and move.restarts) or memberlist.stale_pods(plan):
        yield from _hidden_faults(order)
    if move.is_relevant and move.restarts:
        yield from _elections(plan)
        yield from _two_keys(plan)
        yield from _all_at_once(order)


def of_releases(plan: Plan) -> Iterator[Hold]:
    """For a change of release."""
    old, new, option = plan.running_controller, plan.controller.release, plan.release_option
    # An upgrade that has not reached every speaker is not over, and going back from it is free.
    have_run = [old, plan.running_speaker]
    if not new.is_from(_least_release(old).version):
        have_run += [pod for pod in plan.started_pods if pod.release.tag]
    known = [each for each in map(_least_release, filter(None, have_run)) if each.version]
    oldest = min(known, key=lambda each: each.version, default=None)
    if oldest and not new.is_from(oldest.version):
        cause = f"{new} is older than the running {oldest}"
        yield Hold(f"{option}: {cause}; use {oldest} or later", True, "downgrade", option)
    threshold = releases.IGNORES_LEGACY_POOLS
    if old and not old.release.is_from(threshold) and new.is_from(threshold):
        legacy = plan.snapshot.listed(LEGACY_POOL, plan.namespace, if_defined=True)
        if legacy:
            cause = f"{new} would ignore the legacy AddressPool {some(list(map(name, legacy)))}"
            yield Hold(f"{option}: {cause}; make it an IPAddressPool", True, "legacy-pool", option)


def _least_release(component: Component) -> Release:
    """An image that is named by its digest alone still shows its age by its flags."""
    if component.release.tag:
        return component.release
    if component.flag("port") == "9120":
        return Release("v0.16.0")
    is_later = component.flag("tls-min-version") or component.variable("METALLB_POD_NAME")
    return Release("v0.14.0" if is_later else "")


def _hidden_faults(order: Order) -> Iterator[Hold]:
    """Running speakers keep what they last accepted. A new one has nothing to keep."""
    plan, move = order.plan, order.move
    starts_early = move.goes_first or move.needs_overlap or not move.restarts
    is_mended_first = plan.changes_network and not starts_early
    network = plan.network_after if is_mended_first else plan.network_now
    faults = [
        (speaker_reports.REJECTED, f"MetalLB rejects {key(problem.obj)}", problem.text)
        for problem in configuration.fatal(plan, network, plan.speaker, after=is_mended_first)
    ]
    # Another release or backend may well accept what the running one does not.
    is_alike = move.old.release == plan.speaker.release and not move.gains_frr
    if not faults and not is_mended_first:  # else a stage listens to the speakers
        reported = speaker_reports.of_speakers(
            plan.snapshot.cluster, plan.started_pods, plan.network_now
        )
        faults = [each for each in reported if is_alike or each.code != speaker_reports.REJECTED]
    for code, cause, fix in faults[:1]:
        victims = some(list(map(str, plan.addressed)), 2)
        effect = f"silence Service {victims}" if victims else "leave them silent"
        yield Hold(f"{cause}, so restarting speakers would {effect}; first: {fix}", code=code)


def _elections(plan: Plan) -> Iterator[Hold]:
    wanted, option = plan.speaker.memberlist_port, " and ".join(_shaped_by(plan))
    ports = {pod.memberlist_port for pod in plan.started_pods} - {wanted}
    if (
        ports
        and len({pod.node for pod in plan.started_pods} | plan.prediction(plan.speaker).names) > 1
    ):
        both = f"{min(ports) or 'none'} and {wanted or 'none'}"
        cause = f"speakers on memberlist port {both} would hold two elections"
        yield Hold(f"{cause}; keep the port in {option}", True, "split-election", option)
    elif wanted and not _finds_its_peers(plan.speaker):
        cause = "METALLB_ML_LABELS would not match the speakers, so each would elect alone"
        yield Hold(f"{option}: {cause}; correct it", True, "split-election", option)
    elif not wanted and ports and plan.prediction(plan.speaker).excluded:
        cause = "without memberlist, nodes that have no speaker win elections"
        yield Hold(f"{option}: {cause}; keep it on", True, "split-election", option)


def _two_keys(plan: Plan) -> Iterator[Hold]:
    if plan.speaker.memberlist_port and memberlist.has_two_keys(plan):
        cause = f"Secret {plan.speaker.key_secret} lacks the key of the running speakers"
        fix = f"copy it from {plan.running_speaker.key_secret}, or delete the Secret"
        yield Hold(f"{cause}; {fix}", code="split-election")


def _finds_its_peers(speaker: Component) -> bool:
    query = speaker.flag("ml-labels") or speaker.variable("METALLB_ML_LABELS").get("value", "")
    pairs = re.findall(r"(?:^|,)\s*([\w./-]+)==?([\w.-]*)", query)  # other tests are left unjudged
    return all(labels(speaker.template).get(label) == value for label, value in pairs)


def _all_at_once(order: Order) -> Iterator[Hold]:
    plan, staying = order.plan, len(order.move.staying)
    rolling = dig(plan.speaker.obj, "spec", "updateStrategy", "rollingUpdate") or {}
    most = str(rolling.get("maxUnavailable", 1))
    share = most.endswith("%") and most[:-1].isdigit()
    at_once = math.ceil(len(order.move.placed) * int(most[:-1]) / 100) if share else most
    option = " and ".join(_shaped_by(plan))
    if staying > 1 and str(at_once).isdigit() and int(at_once) >= staying:
        cause = f"maxUnavailable {most} would stop all {staying} speakers at once"
        yield Hold(f"{option}: {cause}; lower it", True, "all-at-once", option)
    if str(rolling.get("maxSurge", 0)).rstrip("%") != "0":
        cause = "with maxSurge, a new speaker cannot get its ports and the update stalls"
        yield Hold(f"{option}: {cause}; remove it", True, "surge", option)


def _shaped_by(plan: Plan) -> list[str]:
    """The options that can set any field of the speaker."""
    return ["manifest-override"] * bool(plan.desired.config.override) + ["manifest-patches"]
