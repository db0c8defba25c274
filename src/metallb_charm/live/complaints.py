"""Faults that the speakers report now, and that would silence them at their next start."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..kube.client import Cluster
from ..kube.objects import EVENT, Obj, dig, key, labels, of_kind, spec
from ..metallb import releases
from ..metallb.causes import Cause, cause
from ..metallb.components import Component
from ..metallb.kinds import CONFIGURATION_STATE, L2_ADVERTISEMENT, L2_STATUS, NETWORK_KINDS
from ..metallb.logs import Lack, without_passwords
from ..metallb.validation import Network
from ..words import cut, some
from .speakers import Logs
from .surroundings import SAMPLE_NODES, Surroundings
from .times import last_edit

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
    around = Surroundings(cluster)
    logs = Logs(around, pods, whole=True)  # a hold must not lapse as the log moves on
    rejected = rejections(around, pods[0], network, lambda: logs)
    found = [cause(REJECTED, each.reason) for each in rejected if each.is_of_speaker][:1]
    found += list(missing_interfaces(around, network, lambda: logs).values())[:1]
    yield from (Complaint(each.code, each.account, each.fix) for each in found)


def rejections(
    around: Surroundings, speaker: Component, network: Sequence[Obj], logs: Callable[[], Logs]
) -> list[Rejection]:
    """From ConfigurationState, or else from a log, or else by MetalLB's rules."""
    found, has_spoken = [], False
    if speaker.release.is_from(releases.REPORTS_CONFIGURATION):
        for state in around.reports(CONFIGURATION_STATE, speaker.namespace):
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
    around: Surroundings,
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
    lacks: list[tuple[str, Lack]] = []
    heard = set()
    for node in nodes[:2] if around.is_sample else nodes:
        if log := logs().of(node):
            is_current = log.has_reloaded and not logs().hides_info(node)
            heard |= {node} if is_current else set()
            lacks += [(node, e) for e in log.lacks.values() if is_current or e.time >= since]
    if not lacks and not heard.issuperset(nodes):
        others = logs().pods.keys() - heard
        lacks = [(n, lack) for n, lack in _outdated(around, advertisements, logs()) if n in others]
        lacks = lacks or [(n, e) for n, e in _events(around) if n in others and e.time >= since]
    found = {}
    absent: dict[tuple[str, ...], str] = {}
    for node, lack in lacks:
        if lack.present not in absent:
            names = _NONE.union(*(each for each in named if each.isdisjoint(lack.present)))
            absent[lack.present] = some(names)
        if names_text := absent[lack.present]:
            detail = f"it has {some(lack.present, 6)}" if lack.present else ""
            found[lack.service] = cause(MISSING_INTERFACE, detail, interfaces=names_text, node=node)
    return found


def _outdated(
    around: Surroundings, advertisements: Sequence[Obj], logs: Logs
) -> Iterator[tuple[str, Lack]]:
    """A speaker that cannot follow a change goes on reporting its old interfaces, for good."""
    lists = [spec(each).get("interfaces") or [] for each in advertisements]
    named = _NONE.union(*lists)
    speaker = next(iter(logs.pods.values()), None)
    if not speaker or not speaker.release.is_from(releases.REPORTS_LAYER2):
        return
    for status in (
        each.get("status") or {} for each in around.reports(L2_STATUS, speaker.namespace)
    ):
        used = {each["name"] for each in status.get("interfaces") or []}  # none stands for all
        if status.get("node") and (used - named if used else all(lists)):
            service = f"{status.get('serviceNamespace')}/{status.get('serviceName')}"
            yield status["node"], Lack(service, "")


def _events(around: Surroundings) -> Iterator[tuple[str, Lack]]:
    for event in around.read(EVENT, SAMPLE_NODES, fields="reason=announceFailed"):
        if node := re.search(r'assigned node "([^"]+)"', event.get("message", "")):
            service = "/".join(dig(event, "involvedObject", part) for part in ("namespace", "name"))
            yield node[1], Lack(service, event.get("lastTimestamp") or "")
