"""Faults that the speakers report now, and that would silence them at their next start."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..kube import events
from ..kube.client import Cluster
from ..kube.objects import EVENT, Obj, key, labels, of_kind, spec
from ..kube.times import last_edit
from ..live.snapshot import SAMPLE_NODES, Snapshot
from ..live.speakers import MOST_LOGS, Logs
from ..metallb import releases
from ..metallb.causes import Cause, cause
from ..metallb.components import Component
from ..metallb.kinds import CONFIGURATION_STATE, L2_ADVERTISEMENT, L2_STATUS, NETWORK_KINDS
from ..metallb.logs import MissingInterface
from ..metallb.reach import Reach
from ..metallb.validation import Network
from ..redact import without_passwords
from ..words import cut, some

REJECTED, MISSING_INTERFACE = "config-rejected", "interface-missing"
_NODE_LABEL = "metallb.io/node-name"
_NONE: frozenset[str] = frozenset()


class Complaint(NamedTuple):
    """One such fault."""

    code: str
    cause: str
    fix: str


class Rejection(NamedTuple):
    """Why one of MetalLB's processes does not load its configuration."""

    source: str
    reason: str
    is_of_speaker: bool = True

    def __str__(self) -> str:
        return f"{self.source}: {self.reason}"


def of_speakers(
    cluster: Cluster, pods: Sequence[Component], network: Sequence[Obj]
) -> Iterator[Complaint]:
    """What these running speaker pods say of the live configuration."""
    if not pods:
        return
    snapshot = Snapshot(cluster)
    logs = Logs(snapshot, pods, whole=True)  # a hold must not lapse as the log moves on
    rejected = rejections(snapshot, pods[0], network, lambda: logs)
    found = [cause(REJECTED, each.reason) for each in rejected if each.is_of_speaker][:1]
    suspects = _suspects(snapshot, pods, network) if len(pods) > MOST_LOGS else None
    found += list(missing_interfaces(snapshot, network, lambda: logs, suspects).values())[:1]
    yield from (Complaint(each.code, each.account, each.fix) for each in found)


def rejections(
    snapshot: Snapshot, speaker: Component, network: Sequence[Obj], logs: Callable[[], Logs]
) -> list[Rejection]:
    """From ConfigurationState, or else from a log, or else by MetalLB's rules."""
    found, has_spoken = [], False
    if speaker.release.is_from(releases.REPORTS_CONFIGURATION):
        for state in snapshot.reports(CONFIGURATION_STATE, speaker.namespace):
            node, status = labels(state).get(_NODE_LABEL), state.get("status") or {}
            has_spoken |= bool(node and status.get("result"))
            # v0.15 leaves a speaker's report behind when the speaker goes.
            if status.get("result") == "Invalid" and (not node or node in logs().pods):
                reason = status.get("errorSummary", "")
                found.append(Rejection(key(state).name, reason, is_of_speaker=bool(node)))
    if not has_spoken:
        found += _unreported(speaker, network, logs)
    return [r._replace(reason=cut(without_passwords(r.reason, network), 300)) for r in found]


def _unreported(
    speaker: Component, network: Sequence[Obj], logs: Callable[[], Logs]
) -> list[Rejection]:
    if not speaker.release.is_from(releases.REPORTS_CONFIGURATION):
        for node in logs().spread()[:1]:  # these releases' speakers all judge alike
            log = logs().of(node)
            if log and log.rejection is not None and not logs().hides_info(node):
                return [Rejection(f"speaker-{node}", log.rejection)] if log.rejection else []
    problems = Network(of_kind(network, *NETWORK_KINDS), speaker, lambda _: "").problems()
    return [Rejection("by the rules", f"{key(p.obj)}: {p.text}") for p in problems if p.is_fatal]


def missing_interfaces(
    snapshot: Snapshot,
    network: Sequence[Obj],
    logs: Callable[[], Logs],
    suspects: Iterable[str] | None = None,
) -> dict[str, Cause]:
    """For each Service whose elected node found no interface for it, the cause.

    Only that node complains. `suspects` are the nodes to hear, where not all can be.
    """
    advertisements = of_kind(network, L2_ADVERTISEMENT)
    named = {frozenset(spec(each).get("interfaces") or ()) for each in advertisements} - {_NONE}
    if not named:
        return {}
    # A report outlives its cause. But the speakers repeat it after each change that leaves it true.
    since = last_edit(advertisements)
    nodes = list(logs().pods if suspects is None else suspects)
    missing: list[tuple[str, MissingInterface]] = []
    heard = set()
    for node in nodes[:2] if snapshot.is_sample else nodes:
        if log := logs().of(node):
            is_current = log.has_reloaded and not logs().hides_info(node)
            heard |= {node} if is_current else set()
            missing += [(node, e) for e in log.missing.values() if is_current or e.time >= since]
    if not missing and not heard.issuperset(nodes):
        others = logs().pods.keys() - heard
        reports = list(_reports(snapshot, advertisements, logs().pods.values()))
        missing = [
            (r.node, MissingInterface(r.service, ""))
            for r in reports
            if r.is_outdated and r.node in others
        ]
        if not missing:
            told = _events(snapshot, refuted={report.service for report in reports})
            missing = [(node, lack) for node, lack in told if node in others and lack.time >= since]
    found = {}
    absent: dict[tuple[str, ...], str] = {}
    for node, lack in missing:
        if lack.present not in absent:
            names = _NONE.union(*(each for each in named if each.isdisjoint(lack.present)))
            absent[lack.present] = some(names)
        if names_text := absent[lack.present]:
            detail = f"it has {some(lack.present, 6)}" if lack.present else ""
            found[lack.service] = cause(MISSING_INTERFACE, detail, interfaces=names_text, node=node)
    return found


class _Report(NamedTuple):
    """A ServiceL2Status."""

    node: str
    service: str
    is_outdated: bool  # a speaker that cannot follow a change reports its old interfaces for good


def _reports(
    snapshot: Snapshot, advertisements: Sequence[Obj], pods: Iterable[Component]
) -> Iterator[_Report]:
    lists = [spec(each).get("interfaces") or [] for each in advertisements]
    named = _NONE.union(*lists)
    speaker = next(iter(pods), None)
    if not speaker or not speaker.release.is_from(releases.REPORTS_LAYER2):
        return
    for report in snapshot.reports(L2_STATUS, speaker.namespace):
        status = report.get("status") or {}
        used = {each["name"] for each in status.get("interfaces") or []}  # none stands for all
        if status.get("node"):
            service = f"{status.get('serviceNamespace')}/{status.get('serviceName')}"
            yield _Report(status["node"], service, bool(used - named if used else all(lists)))


def _suspects(snapshot: Snapshot, pods: Sequence[Component], network: Sequence[Obj]) -> set[str]:
    """Return every node that may lack an interface: it should announce, and reports no success."""
    advertisements = of_kind(network, L2_ADVERTISEMENT)
    if not any(spec(each).get("interfaces") for each in advertisements):
        return set()
    reports = list(_reports(snapshot, advertisements, pods))
    reported = {report.service for report in reports}
    silent = [s for s in snapshot.services_of(pods[0]) if s.addresses and str(s) not in reported]
    with_speaker, hosts = {pod.node for pod in pods}, snapshot.endpoints(silent)
    nodes = [node for node in snapshot.nodes if node.name in with_speaker]
    reach = Reach(network, pods[0], nodes, snapshot.namespaces)
    elected = {reach.of(s, s.addresses[0], hosts[str(s)]).elected(s) for s in silent}
    return {report.node for report in reports if report.is_outdated} | (elected - {""})


def _events(snapshot: Snapshot, refuted: Collection[str]) -> Iterator[tuple[str, MissingInterface]]:
    """A tenant can write an event, so it counts only where MetalLB has no report to give."""
    found = snapshot.read(EVENT, SAMPLE_NODES, fields="reason=announceFailed")
    if not (failures := events.about_services(found)):
        return
    addressed = {str(service) for service in snapshot.services if service.addresses}
    for event in failures:
        node = re.search(r'assigned node "([^"]+)"', event.message)
        if node and event.service in addressed and event.service not in refuted:
            yield node[1], MissingInterface(event.service, event.time)
