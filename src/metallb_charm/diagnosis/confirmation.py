"""Whether the Services that a change put at risk are seen to be announced again.

Silence counts only with a cause that the change explains, and on evidence from after the change.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache, cached_property
from typing import Any, NamedTuple

from .. import catalogue
from ..kube.addresses import Address
from ..kube.fields import last_edit
from ..kube.kinds import SECRET
from ..kube.objects import age, created, filter_kinds, name, spec
from ..kube.scheduling import NodeNames, node_of
from ..live.installation import Installation
from ..live.record import Risk, Trial
from ..live.speakers import DIAGNOSE_LOGS, STATUS_LOGS
from ..metallb.kinds import L2_ADVERTISEMENT, PEER
from ..ownership import RECORD_SECRET
from ..problems import Entry, Problem
from ..words import some
from . import Diagnosis, bgp
from .services import Finding, ServiceState

_LOGS = STATUS_LOGS._replace(pods=10)  # of elected speakers; reports stand in for the rest
_UNTIL_REPROCESSED = timedelta(seconds=4)  # from a write, until a speaker's log shows it
_UNTIL_HANDED_OVER = timedelta(seconds=10)  # speakers miss one that was killed after 5 s
_OF_CONTAINERS = {
    *(catalogue.CRASH_LOOP, catalogue.OUT_OF_MEMORY, catalogue.PORT_TAKEN),
    *(catalogue.IMAGE_PULL, catalogue.CANNOT_START),
}
_OF_PODS = {*_OF_CONTAINERS, catalogue.NOT_READY, catalogue.UNSCHEDULABLE}
_OF_RULES = {
    *(catalogue.NO_ADVERTISEMENT, catalogue.NO_NODE_SELECTED, catalogue.NO_SPEAKER),
    *(catalogue.NODES_EXCLUDED, catalogue.NO_PEER, catalogue.NO_PEER_OF_FAMILY),
    *(catalogue.NO_LOCAL_ENDPOINT, catalogue.INTERFACE_EXCLUDED, catalogue.SHARING_SELECTED),
}


class Loss(NamedTuple):
    """Services that the change has silenced, with the first one's cause."""

    services: frozenset[str]
    cause: Problem
    is_by_password: bool  # so no earlier config would bring any of them back

    def as_problem(self) -> Problem:
        return catalogue.SILENCED_BY_CHANGE.problem(*self.services, **self.words)

    @property
    def words(self) -> dict[str, Any]:
        return {"victims": some(self.services, 1), "cause": self.cause.fault, "fix": self.cause.fix}


class _Check(NamedTuple):
    """One risk of one Service. The problem is temporary while the evidence may yet come."""

    service: str
    risk: Risk
    problem: Problem


class Confirmation:
    """Judges the given risks of a trial, at one look."""

    def __init__(self, trial: Trial, installation: Installation, risks: Collection[Risk]) -> None:
        self._at_risk = {
            risk: trial.at_risk.get(risk, frozenset()) for risk in Risk if risk in risks
        }
        self._live = replace(installation, log_budget=_LOGS)
        self._diagnosis = Diagnosis(self._live)
        self._evidence = self._diagnosis.evidence
        self._peers = {name(peer): peer for peer in filter_kinds(self._live.network, PEER)}
        self._routes: dict[tuple[object, ...], Problem | None] = {}
        self._session = cache(self._read_session)

    @cached_property
    def loss(self) -> Loss | None:
        lost = [check for check in self._checks if _is_failure(check.problem)]
        of_config = [check for check in lost if check.risk is not Risk.PASSWORD]
        if not (lost := of_config or lost):
            return None
        return Loss(frozenset(c.service for c in lost), lost[0].problem, not of_config)

    @property
    def awaited(self) -> Problem | None:
        """The evidence that may yet come."""
        return _first_awaited([check.problem for check in self._checks])

    @property
    def unconfirmed(self) -> Problem | None:
        """What the guards could not predict, and MetalLB does not tell."""
        found = [check for check in self._checks if check.problem.entry is catalogue.UNCONFIRMED]
        services = tuple(sorted({c.service for c in found if c.problem == found[0].problem}))
        return replace(found[0].problem, subjects=services) if found else None

    @cached_property
    def _checks(self) -> list[_Check]:
        is_any = any(self._at_risk.values())
        return [c for found in self._diagnosis.in_use for c in self._check(found)] if is_any else []

    def _check(self, finding: Finding) -> Iterator[_Check]:
        service, pools = finding.service, self._evidence.pools
        for address in service.addresses:
            pair = (str(service), str(address))
            risks = [risk for risk, pairs in self._at_risk.items() if pair in pairs]
            if risks and (pool := pools.holding(address)):
                state = finding.state or ServiceState(self._evidence, service, pool)
                problems = ((risk, self._judge(risk, finding, state, address)) for risk in risks)
                yield from (_Check(pair[0], risk, problem) for risk, problem in problems if problem)

    def _judge(
        self, risk: Risk, finding: Finding, state: ServiceState, address: Address
    ) -> Problem | None:
        if risk is Risk.PODS:
            return self._of_speakers(finding, state)
        announcers = self._evidence.reach.announcers(state.service, address, state.hosts)
        if risk is Risk.NODES:
            is_by_rules = finding.problem and finding.problem.entry in _OF_RULES
            return finding.problem if is_by_rules and not announcers else None
        if risk is Risk.LAYER2:
            return self._on_layer2(state, address) if announcers.layer2 else None
        return self._on_bgp(state, announcers.bgp, address.version)

    # The speakers' pods

    def _of_speakers(self, finding: Finding, state: ServiceState) -> Problem | None:
        evidence = self._evidence
        if finding.is_silent and finding.problem in (evidence.rejection, *evidence.unmet_needs):
            return finding.problem
        if not evidence.troubles:
            is_of_frr = _has_cause(finding, _OF_CONTAINERS)
            is_explained = is_of_frr and self._has_new_unready_pod(state.best.bgp)
            return finding.problem if is_explained else None
        able = evidence.reach_if_well.announcers(state.service, state.address, state.hosts)
        nodes = able.layer2 | able.bgp
        troubles = [problem for node, problem in evidence.troubles.items() if node in nodes]
        if len(troubles) < len(nodes):
            return None
        if starting := next((p for p in troubles if p.is_temporary and p.entry in _OF_PODS), None):
            return starting
        is_explained = _has_cause(finding, _OF_PODS) and self._has_new_unready_pod(nodes)
        return finding.problem if is_explained else None

    def _has_new_unready_pod(self, nodes: NodeNames) -> bool:
        return not self._with_new_unready_pod.isdisjoint(nodes)

    @cached_property
    def _with_new_unready_pod(self) -> set[str]:
        """A pod that is older than the record is none of the change's doing."""
        pods = self._live.snapshot.pods(self._live.namespace)
        return {node_of(p) for p in pods if not p.is_ready and created(p.obj) >= self._recorded_at}

    @cached_property
    def _recorded_at(self) -> str:
        record = self._live.object(SECRET, RECORD_SECRET)
        return last_edit(filter(None, [record]), "data")

    # Layer 2

    def _on_layer2(self, state: ServiceState, address: Address) -> Problem | None:
        """By the elected speaker's log, since a report may be from before the change."""
        evidence, logs = self._evidence, self._live.speakers.logs
        advertised_at = evidence.last_advertised
        log = logs.log_for(evidence.elected_if_cheap(state.service))
        missing = evidence.missing_interfaces.get(str(state.service))
        complaints = (each.missing.get(str(address)) for each in logs.read.values())
        if missing and any(found and found.time >= advertised_at for found in complaints):
            return missing
        if log and log.announced.get(str(address), "") >= advertised_at:
            return None
        layer2 = filter_kinds(state.advertisements, L2_ADVERTISEMENT)
        names_interfaces = all(spec(obj).get("interfaces") for obj in layer2)
        is_denied = state.answering == frozenset()
        would_tell = log and (log.has_reprocessed or names_interfaces)
        if would_tell and self._quiet < (_UNTIL_HANDED_OVER if is_denied else _UNTIL_REPROCESSED):
            return catalogue.AWAITING.problem(what="the speakers to answer on layer 2").for_now()
        if is_denied:
            return catalogue.NOT_ANNOUNCED.problem(address=address)
        if names_interfaces and (missing or not state.answering):
            return catalogue.UNCONFIRMED.problem(what="the interfaces")
        return None

    @cached_property
    def _quiet(self) -> timedelta:
        """The time since the last write that speakers act on. A deletion has only the record's."""
        written = [*self._live.network, *filter(None, [self._live.speaker.obj])]
        return age(max(last_edit(written), self._recorded_at))

    # BGP

    def _on_bgp(self, state: ServiceState, senders: NodeNames, family: int) -> Problem | None:
        identity = (senders, family, *map(id, state.advertisements))
        if identity not in self._routes:
            found = self._evidence.reach.sessions_for(state.advertisements, family)
            sessions = {peer: nodes & senders for peer, nodes in found.items() if nodes & senders}
            self._routes[identity] = self._of_sessions(sessions) if sessions else None
        return self._routes[identity]

    def _of_sessions(self, sessions: Mapping[str, NodeNames]) -> Problem | None:
        """One session that is up confirms the route. It takes every peer's failure to deny it."""
        most = max(STATUS_LOGS.pods, DIAGNOSE_LOGS.pods // len(sessions))
        examined = (
            self._session(node, peer)
            for peer, nodes in sessions.items()
            for node in self._live.speakers.logs.spread(nodes)[: min(len(nodes), most)]
        )
        problems, unknown = [], 0
        for session in examined:
            if session and not session.problem:
                return None
            if session and session.problem:
                problems.append(session.problem)
            elif (unknown := unknown + 1) == DIAGNOSE_LOGS.unreadable:  # each may be a timeout
                break
        if awaited := _first_awaited(problems):
            return awaited
        if not unknown:
            return problems[0]
        return catalogue.UNCONFIRMED.problem(what=f"the session with BGP peer {some(sessions, 1)}")

    def _read_session(self, node: str, peer_name: str) -> bgp.Session | None:
        live, peer = self._live, self._peers[peer_name]
        if not (pod := live.speakers.logs.pods.get(node)):
            return None
        if not pod.has_frr:
            return bgp.since_last_reset(live, pod, peer)
        return self._evidence.frr_sessions.session(peer, live.snapshot.nodes_by_name[node])


def _has_cause(finding: Finding, entries: Collection[Entry]) -> bool:
    return bool(finding.is_silent and finding.problem and finding.problem.entry in entries)


def _is_failure(problem: Problem) -> bool:
    return not problem.is_temporary and problem.entry is not catalogue.UNCONFIRMED


def _first_awaited(problems: Sequence[Problem]) -> Problem | None:
    """The questions for FRR-K8s come first, and all together."""
    if unasked := {n for p in problems if p.entry is catalogue.FRR_UNASKED for n in p.subjects}:
        return catalogue.FRR_UNASKED.problem(*unasked).for_now()
    return next((problem for problem in problems if problem.is_temporary), None)
