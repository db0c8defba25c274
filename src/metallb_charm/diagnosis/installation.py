"""What is wrong with the installation as a whole, rather than with one Service."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .. import ownership
from ..kube.objects import dig, name, of_kind, spec
from ..live import health
from ..live.health import Trouble
from ..metallb import lint
from ..metallb.causes import Cause, cause
from ..metallb.components import Component
from ..metallb.kinds import L2_ADVERTISEMENT, NETWORK_KINDS
from ..words import count, some
from .services import Diagnosis


class Outage(NamedTuple):
    """Why nothing is announced, or would be after a restart."""

    extent: str
    cause: Cause

    def __str__(self) -> str:
        return f"{self.extent}: {self.cause}" if self.extent else str(self.cause)


def outage(diagnosis: Diagnosis) -> Outage | None:
    """No speaker serves, they reject their configuration, or no address is announced."""
    if not diagnosis.speakers.is_any_serving:
        reasons = (each.cause for each in of_speakers(diagnosis))
        return Outage("no speaker serves", next(filter(None, reasons), cause("no-speaker")))
    if diagnosis.rejection:
        return Outage("", diagnosis.rejection)
    in_use = [f for f in diagnosis.findings if f.service.addresses and not f.is_switched_off]
    if in_use and all(each.is_silent for each in in_use) and in_use[0].cause:
        more = f" and {len(in_use) - 1} more" if in_use[1:] else ""
        why = in_use[0].cause
        detail = ", ".join(filter(None, [why.detail, f"Service {in_use[0].service}{more}"]))
        return Outage("nothing is announced", why._replace(detail=detail))
    return None


def of_speakers(diagnosis: Diagnosis) -> list[Trouble]:
    """Why some speaker does not run as it should. Failures first."""
    speaker, found = diagnosis.speaker, list(diagnosis.speakers.troubles.values())
    if not speaker:
        return [Trouble.of(cause("workload-missing", workload="speaker DaemonSet")), *found]
    if speaker.is_observed:
        existing = dig(speaker.obj, "status", "currentNumberScheduled") or 0
        found += health.refusals(diagnosis.snapshot.cluster, speaker, existing)
    strays = dig(speaker.obj, "status", "numberMisscheduled") or 0
    lacking = speaker.counts.wanted - speaker.counts.available + strays
    if lacking > 0 and not found and not diagnosis.speakers.are_all_known:
        unseen = cause("not-ready", workload=speaker.name, node=count(lacking, "node"))
        found.append(Trouble.of(unseen, is_failure=False))
    return sorted(found, key=lambda each: not each.is_failure)


def of_others(diagnosis: Diagnosis, workloads: Iterable[Component]) -> Iterator[Trouble]:
    """The same for the controller, and for whatever else was installed with them."""
    if not diagnosis.controller:
        yield Trouble.of(cause("workload-missing", workload="controller Deployment"))
    for workload in workloads:
        is_explained = workload.is_daemon_set and workload.is_updated and diagnosis.speakers.down
        if not is_explained and (found := health.trouble(diagnosis.snapshot.cluster, workload)):
            yield found


def of_network(diagnosis: Diagnosis) -> Iterator[Cause]:
    """What harms now, or will at the next restart or the next Service."""
    yield from dict.fromkeys(diagnosis.missing_interfaces.values())
    yield from _sessions(diagnosis)
    is_full = diagnosis.allocation.is_full
    if full := [pool.name for pool in diagnosis.pools if is_full(pool, 4) or is_full(pool, 6)]:
        yield cause("pool-full", pool=some(full))
    for each in diagnosis.rejections:
        if not each.is_of_speaker:
            yield cause("controller-rejects", each.reason)
    yield from _undone_selector(diagnosis)


def of_intent(diagnosis: Diagnosis) -> Iterator[Cause]:
    """What MetalLB accepts, and its author is unlikely to have meant."""
    network, speakers = of_kind(diagnosis.objects, *NETWORK_KINDS), diagnosis.speakers
    found = list(lint.of_network(network, diagnosis.program))
    if diagnosis.snapshot.has_all_nodes and speakers.are_all_known and not speakers.troubles:
        served = {node.name for node in speakers.serving}
        found += lint.of_nodes(network, diagnosis.program, diagnosis.snapshot.nodes, served)
    for doubt in found:
        fault, _, fix = doubt.text.partition("; ")
        yield Cause(doubt.code, fault, fix)
    speaker = diagnosis.speaker
    is_alone = (
        speaker.is_settled and speaker.counts.wanted == 1 and not speaker.has_misscheduled_pods
    )
    if is_alone and len(diagnosis.snapshot.nodes) > 1:
        yield cause("one-speaker", "".join(f"on {node.name}" for node in speakers.serving[:1]))


def _sessions(diagnosis: Diagnosis) -> Iterator[Cause]:
    alike = defaultdict(list)
    for session in diagnosis.sessions:
        if session.cause:
            alike[session.cause._replace(detail="")].append(session.node)
    for why, nodes in alike.items():
        yield why._replace(detail=f"from {some(nodes)}")


def _undone_selector(diagnosis: Diagnosis) -> Iterator[Cause]:
    """Advertisements add up, so another one for the pool of `iprange` lets its nodes in too."""
    owner = ownership.owner_of(diagnosis.controller.obj)
    named = {name(each): each for each in of_kind(diagnosis.objects, L2_ADVERTISEMENT)}
    ours = named.pop(owner.pool_name, None) if owner else None
    if not ours or not spec(ours).get("nodeSelectors"):
        return
    reach, pools = diagnosis.reach, diagnosis.pools
    covered = {pool.name for pool in pools.chosen_by(ours)}
    for other, advertisement in named.items():
        more = reach.nodes_for(advertisement) - reach.nodes_for(ours)
        if more and any(pool.name in covered for pool in pools.chosen_by(advertisement)):
            yield cause("selector-undone", f"it adds {some(more)}", advertisement=other)
