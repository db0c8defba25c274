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

_LOGS = STATUS_LOGS._replace(pods=10)  # elected speakers' logs; reports cover the other nodes
_UNTIL_REPROCESSED = timedelta(seconds=4)  # from a write, until a speaker's log shows it
_UNTIL_HANDED_OVER = timedelta(seconds=10)  # memberlist notices a killed speaker after 5 s
_CONTAINER_FAULTS = {
    *(catalogue.CRASH_LOOP, catalogue.OUT_OF_MEMORY, catalogue.PORT_TAKEN),
    *(catalogue.IMAGE_PULL, catalogue.CANNOT_START),
}
_POD_FAULTS = {*_CONTAINER_FAULTS, catalogue.NOT_READY, catalogue.UNSCHEDULABLE}
_NO_ANNOUNCER_FAULTS = {
    *(catalogue.NO_ADVERTISEMENT, catalogue.NO_NODE_SELECTED, catalogue.NO_SPEAKER),
    *(catalogue.NODES_EXCLUDED, catalogue.NO_PEER, catalogue.NO_PEER_OF_FAMILY),
    *(catalogue.NO_LOCAL_ENDPOINT, catalogue.INTERFACE_EXCLUDED, catalogue.SHARING_SELECTED),
}


class Loss(NamedTuple):
    """The Services that a change has silenced, with the cause for the first of them."""

    services: frozenset[str]
    cause: Problem
    is_by_password: bool  # a new BGP password alone did it, so going back a config would not help

    def as_problem(self) -> Problem:
        return catalogue.SILENCED_BY_CHANGE.problem(*self.services, **self.words)

    @property
    def words(self) -> dict[str, Any]:
        """The parameters that describe this loss in a catalogue entry's text."""
        return {"victims": some(self.services, 1), "cause": self.cause.fault, "fix": self.cause.fix}


class _Check(NamedTuple):
    """One Service's problem under one risk. It is temporary while evidence may still come."""

    service: str
    risk: Risk
    problem: Problem


class Confirmation:
    """Judges from one Snapshot whether an unconfirmed change (a trial) has silenced Services."""

    def __init__(self, trial: Trial, installation: Installation, risks: Collection[Risk]) -> None:
        self._at_risk = {
            risk: trial.at_risk.get(risk, frozenset()) for risk in Risk if risk in risks
        }
        self._live = replace(installation, log_budget=_LOGS)
        self._diagnosis = Diagnosis(self._live)
        self._evidence = self._diagnosis.evidence
        self._peers = {name(peer): peer for peer in filter_kinds(self._live.network, PEER)}
        self._bgp_problems: dict[tuple[object, ...], Problem | None] = {}
        self._session = cache(self._read_session)

    @cached_property
    def loss(self) -> Loss | None:
        """The Services that the change has provably silenced, or None.

        Losses to the config take precedence over losses to a password, since they can be undone.
        """
        lost = [check for check in self._checks if _is_failure(check.problem)]
        lost_to_config = [check for check in lost if check.risk is not Risk.PASSWORD]
        if not (lost := lost_to_config or lost):
            return None
        return Loss(frozenset(c.service for c in lost), lost[0].problem, not lost_to_config)

    @property
    def awaited(self) -> Problem | None:
        """A temporary problem that says which evidence is still to come, or None."""
        return _first_awaited([check.problem for check in self._checks])

    @property
    def unconfirmed(self) -> Problem | None:
        """The first thing that MetalLB's reports cannot confirm, with its Services; or None."""
        checks = [c for c in self._checks if c.problem.entry is catalogue.UNCONFIRMED]
        services = tuple(sorted({c.service for c in checks if c.problem == checks[0].problem}))
        return replace(checks[0].problem, subjects=services) if checks else None

    @cached_property
    def _checks(self) -> list[_Check]:
        """The checks that did not pass, over all Services in use."""
        if not any(self._at_risk.values()):
            return []
        return [c for finding in self._diagnosis.in_use for c in self._check_service(finding)]

    def _check_service(self, finding: Finding) -> Iterator[_Check]:
        """Yield a _Check for each address and risk of one Service that has a problem."""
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
        """Return the problem that one risk explains for one address of a Service, or None.

        A change of nodes is blamed only if MetalLB's rules leave the address with no announcer.
        """
        if risk is Risk.PODS:
            return self._pods_problem(finding, state)
        announcers = self._evidence.reach.announcers(state.service, address, state.hosts)
        if risk is Risk.NODES:
            is_by_rules = finding.problem and finding.problem.entry in _NO_ANNOUNCER_FAULTS
            return finding.problem if is_by_rules and not announcers else None
        if risk is Risk.LAYER2:
            return self._layer2_problem(state, address) if announcers.layer2 else None
        return self._bgp_problem(state, announcers.bgp, address.version)

    # The speakers' pods

    def _pods_problem(self, finding: Finding, state: ServiceState) -> Problem | None:
        """Return the Service's problem if replacing the speaker or FRR pods explains it, or None.

        It does if the speakers reject their configuration or lack a requirement, or if no node can
        announce and a pod created by the change is failing. A pod that is still starting gives a
        temporary problem.
        """
        evidence = self._evidence
        if finding.is_silent and finding.problem in (evidence.rejection, *evidence.unmet_needs):
            return finding.problem
        if not evidence.troubles:  # every speaker is ready, so a failing container is FRR-K8s's
            is_frr_failing = _is_silenced_by(finding, _CONTAINER_FAULTS)
            is_explained = is_frr_failing and self._has_new_unready_pod(state.best.bgp)
            return finding.problem if is_explained else None
        candidates = evidence.reach_if_healthy.announcers(state.service, state.address, state.hosts)
        nodes = candidates.layer2 | candidates.bgp
        troubles = [problem for node, problem in evidence.troubles.items() if node in nodes]
        if len(troubles) < len(nodes):  # some candidate node has a healthy speaker
            return None
        starting = next((p for p in troubles if p.is_temporary and p.entry in _POD_FAULTS), None)
        if starting:
            return starting
        is_explained = _is_silenced_by(finding, _POD_FAULTS) and self._has_new_unready_pod(nodes)
        return finding.problem if is_explained else None

    def _has_new_unready_pod(self, nodes: NodeNames) -> bool:
        return not self._nodes_with_new_unready_pod.isdisjoint(nodes)

    @cached_property
    def _nodes_with_new_unready_pod(self) -> set[str]:
        """The nodes with an unready pod that the change created: one no older than the record."""
        pods = self._live.snapshot.pods(self._live.namespace)
        return {node_of(p) for p in pods if not p.is_ready and created(p.obj) >= self._recorded_at}

    @cached_property
    def _recorded_at(self) -> str:
        """When the record Secret was last written, which happens before the change's own writes."""
        record = self._live.object(SECRET, RECORD_SECRET)
        return last_edit(filter(None, [record]), "data")

    # Layer 2

    def _layer2_problem(self, state: ServiceState, address: Address) -> Problem | None:
        """Return why an address is not confirmed on layer 2 after the change, or None.

        The elected speaker's log since the last L2Advertisement edit decides, because a
        ServiceL2Status may predate the change. Without such a log line, the result is a temporary
        problem for some seconds. Then it is a failure if no node answers, or "unconfirmed" if named
        interfaces are in doubt.
        """
        evidence, logs = self._evidence, self._live.speakers.logs
        advertised_at = evidence.last_advertised
        log = logs.log_for(evidence.elected_if_cheap(state.service))
        missing = evidence.missing_interfaces.get(str(state.service))
        complaints = (node_log.missing.get(str(address)) for node_log in logs.read.values())
        if missing and any(logged and logged.time >= advertised_at for logged in complaints):
            return missing
        if log and log.announced.get(str(address), "") >= advertised_at:
            return None
        layer2 = filter_kinds(state.advertisements, L2_ADVERTISEMENT)
        names_interfaces = all(spec(obj).get("interfaces") for obj in layer2)
        nobody_answers = state.answering == frozenset()
        log_would_tell = log and (log.has_reprocessed or names_interfaces)
        patience = _UNTIL_HANDED_OVER if nobody_answers else _UNTIL_REPROCESSED
        if log_would_tell and self._since_last_write < patience:
            return catalogue.AWAITING.problem(
                what="the speakers to answer on layer 2"
            ).as_temporary()
        if nobody_answers:
            return catalogue.NOT_ANNOUNCED.problem(address=address)
        if names_interfaces and (missing or not state.answering):
            return catalogue.UNCONFIRMED.problem(what="the interfaces")
        return None

    @cached_property
    def _since_last_write(self) -> timedelta:
        """The time since the last edit of the network resources, speaker DaemonSet or record.

        The record stands in for deletions, which leave no timestamp.
        """
        written = [*self._live.network, *filter(None, [self._live.speaker.obj])]
        return age(max(last_edit(written), self._recorded_at))

    # BGP

    def _bgp_problem(self, state: ServiceState, senders: NodeNames, family: int) -> Problem | None:
        """Return why no BGP session from `senders` is seen to carry a Service's route, or None."""
        identity = (senders, family, *map(id, state.advertisements))
        if identity not in self._bgp_problems:
            by_peer = self._evidence.reach.sessions_for(state.advertisements, family)
            sessions = {peer: nodes & senders for peer, nodes in by_peer.items() if nodes & senders}
            self._bgp_problems[identity] = self._sessions_problem(sessions) if sessions else None
        return self._bgp_problems[identity]

    def _sessions_problem(self, sessions: Mapping[str, NodeNames]) -> Problem | None:
        """Return None if any of these sessions (nodes by peer) is up, or else a problem.

        A few nodes are sampled for each peer. The problem is a failure only if every sampled
        session is down. It is temporary while one is connecting, and "unconfirmed" if one is
        unknown.
        """
        nodes_per_peer = max(STATUS_LOGS.pods, DIAGNOSE_LOGS.pods // len(sessions))
        examined = (
            self._session(node, peer)
            for peer, nodes in sessions.items()
            for node in self._live.speakers.logs.spread(nodes)[: min(len(nodes), nodes_per_peer)]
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
        """Return a node's session with a peer, from its log or from FRR-K8s, or None if unknown."""
        live, peer = self._live, self._peers[peer_name]
        if not (pod := live.speakers.logs.pods.get(node)):
            return None
        if not pod.has_frr:
            return bgp.since_last_reset(live, pod, peer)
        return self._evidence.frr_sessions.session(peer, live.snapshot.nodes_by_name[node])


def _is_silenced_by(finding: Finding, entries: Collection[Entry]) -> bool:
    """Return whether a Service is silent because of one of these catalogue entries."""
    return bool(finding.is_silent and finding.problem and finding.problem.entry in entries)


def _is_failure(problem: Problem) -> bool:
    return not problem.is_temporary and problem.entry is not catalogue.UNCONFIRMED


def _first_awaited(problems: Sequence[Problem]) -> Problem | None:
    """Return the temporary problem to wait for first, or None.

    Nodes whose FRR-K8s has yet to be asked for its sessions come first, merged into one problem so
    that all are asked together.
    """
    if unasked := {n for p in problems if p.entry is catalogue.FRR_UNASKED for n in p.subjects}:
        return catalogue.FRR_UNASKED.problem(*unasked).as_temporary()
    return next((problem for problem in problems if problem.is_temporary), None)
