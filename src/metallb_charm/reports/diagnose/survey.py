"""Collects the rows of the `diagnose` report from a Diagnosis and further reads of the cluster."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property

from ... import catalogue
from ...diagnosis import Diagnosis, environment, maintenance, pods
from ...diagnosis.services import (
    Finding,
    on_other_networks,
    other_class,
    with_annotations_checked,
    with_election_checked,
)
from ...errors import Blocked
from ...kube.client import Forbidden, WebhookDown
from ...kube.kinds import POD
from ...kube.objects import dig, filter_kinds, key, name
from ...kube.workloads import Workload
from ...metallb.kinds import L2_ADVERTISEMENT, PEER
from ...metallb.reach import EXCLUDE_LABEL
from ...problems import Problem
from ...words import cut, quote, some, suggestion
from .rows import (
    Change,
    Details,
    Fault,
    Overview,
    PodRow,
    PoolRow,
    Rule,
    Scope,
    ServiceRow,
    Session,
    SilentNode,
)

_NODES_SHOWN = 5


class Survey:
    """Builds the Overview for one Scope. Checks that RBAC forbids are added to `unknown`."""

    def __init__(
        self,
        diagnosis: Diagnosis,
        try_webhook: Callable[[str], WebhookDown | None],
        unknown: list[str],
        scope: Scope,
        in_maintenance: Sequence[str],
    ) -> None:
        self._diagnosis, self._evidence = diagnosis, diagnosis.evidence
        self._installation, self._snapshot = diagnosis.installation, diagnosis.installation.snapshot
        self._try_webhook, self._unknown = try_webhook, unknown
        self._scope, self._in_maintenance = scope, in_maintenance
        findings = (
            [self._named_finding(scope.service)] if scope.service else self._findings_in_scope()
        )
        self._findings = list(map(with_election_checked, findings))
        if findings:
            self._findings = with_annotations_checked(self._snapshot, self._findings)
        self._pools_elsewhere = environment.pools_elsewhere(
            self._snapshot, self._installation.namespace
        )

    def overview(self, rules: list[Rule], refused: str, change: Change | None) -> Overview:
        # Read Services and faults first, since a forbidden read appends to `_unknown`.
        services, faults = self._services(), dict.fromkeys(self._faults())
        return Overview(
            services=services,
            faults=[Fault(fault.code, str(fault)) for fault in faults if not fault.is_temporary],
            temporary=[str(problem) for problem in faults if problem.is_temporary],
            sessions=self._sessions,
            pools=self._pools(),
            pods=self._pods(),
            silent_nodes=self._silent_nodes,
            rules=rules,
            errors=[f"{error.subjects[0]}: {error.detail}" for error in self._evidence.rejections],
            unknown=[*self._unknown, *self._why_unknown()],
            outage=str(self._diagnosis.outage or ""),
            refused=refused,
            change=change,
            problems_count=sum(finding.needs_attention for finding in self._findings),
            details=self._details(self._findings[0]) if self._scope.service else None,
        )

    def _findings_in_scope(self) -> list[Finding]:
        """Return the findings that pass the filters. Refuse an unknown namespace, pool or node."""
        _, namespace, pool, node, _ = self._scope
        for title, wanted, known in (
            ("namespace", namespace, self._snapshot.namespaces),
            ("pool", pool, lambda: self._evidence.pools.named),
            ("node", node, lambda: [node.name for node in self._snapshot.nodes]),
        ):
            if wanted and wanted not in known():
                fault = f"{title}: no {title} is named {quote(wanted)}"
                raise Blocked(fault, suggestion(wanted, known()))
        return [
            f
            for f in self._diagnosis.findings
            if namespace in ("", f.service.namespace)
            if pool in ("", f.pool or f.service.request.pool)
            if not node or node in (f.announcers if f.announcing is None else f.announcing)
        ]

    @cached_property
    def _silent_nodes(self) -> list[SilentNode]:
        heeds_label = self._evidence.program.heeds_exclude_label
        nodes = self._snapshot.nodes if heeds_label else ()
        reasons = {n.name: f"label {EXCLUDE_LABEL}" for n in nodes if EXCLUDE_LABEL in n.labels}
        reasons |= dict.fromkeys(self._in_maintenance, "maintenance-nodes")
        return [SilentNode(n, reasons[n]) for n in sorted(reasons) if self._scope.node in ("", n)]

    def _named_finding(self, wanted: str) -> Finding:
        """Return the finding for a Service given as `namespace/name`, or by a unique name."""
        services = self._snapshot.services
        matches = [service for service in services if wanted in (str(service), service.name)]
        if len(matches) > 1:
            fix = f"use {some(list(map(str, matches)))}"
            raise Blocked(f"service: several are called {wanted}", fix)
        if not matches:
            hint = suggestion(wanted, map(str, services)) if services else "the cluster has none"
            raise Blocked(f"service: no LoadBalancer Service is called {quote(wanted)}", hint)
        findings = (f for f in self._diagnosis.findings if str(f.service) == str(matches[0]))
        served = self._evidence.program.served_class
        return next(findings, Finding(matches[0], other_class(matches[0], served)))

    def _services(self) -> list[ServiceRow]:
        events: dict[str, str] = {}
        if any(not finding.service.addresses for finding in self._findings):
            with if_allowed(self._unknown, "the controller's events"):
                events = environment.failed_allocations(self._snapshot)

        @cache
        def shown(nodes: frozenset[str]) -> list[str]:
            return sorted(nodes) if self._scope.service else heapq.nsmallest(_NODES_SHOWN, nodes)

        rows = []
        for finding in self._findings:
            service, announcing = finding.service, finding.announcing
            reported = "" if service.addresses else cut(events.get(str(service), ""), 300)
            problem = self._explained(finding, reported)
            row = ServiceRow(
                name=str(service),
                addresses=list(map(str, service.addresses)),
                pool=finding.pool,
                announcers=shown(finding.announcers),
                announcers_count=len(finding.announcers),
                announcing=shown(announcing or frozenset()),
                announcing_count=None if announcing is None else len(announcing),
                cause=problem.code if problem else "",
                problem=str(problem or ""),
                reported=reported,
            )
            rows.append(row)
        return rows

    def _explained(self, finding: Finding, reported: str) -> Problem | None:
        """Return a Service's problem, refined by events and by pools in other namespaces."""
        problem, asked = finding.problem, finding.service.request.pool
        if problem and problem.entry is catalogue.NOT_ALLOCATED:
            return problem.entry.problem(detail=reported or "no event says why, and events expire")
        if problem and problem.entry in (catalogue.POOL_UNKNOWN, catalogue.NO_POOLS):
            pool = asked or next(iter(self._pools_elsewhere), "")
            return self._pools_elsewhere.get(pool, problem)
        return problem

    def _details(self, finding: Finding) -> Details:
        evidence, service = self._evidence, finding.service
        pool = evidence.pools.named.get(finding.pool)
        advertisements = evidence.reach.advertisements(service, pool) if pool else []
        hosts = self._snapshot.endpoints([service])[str(service)]
        holders = [s for a in service.addresses for s in evidence.allocation.holders.get(a, ())]
        return Details(
            policy="Local" if service.is_local else "Cluster",
            load_balancer_class=service.load_balancer_class,
            asks_for=[*filter(None, [service.request.pool]), *map(str, service.request.addresses)],
            advertisements=[str(key(obj)) for obj in advertisements],
            endpoint_nodes=sorted(host or "(no node)" for host in hosts),
            shares_with=sorted(set(map(str, holders)) - {str(service)}),
        )

    def _faults(self) -> Iterator[Problem]:
        """Yield every problem of the installation, including those that should pass unaided."""
        diagnosis, live, snapshot = self._diagnosis, self._installation, self._snapshot
        yield from filter(None, [self._evidence.rejection])
        yield from diagnosis.controller_blocking_speakers or diagnosis.speaker_problems_except(
            self._in_maintenance
        )
        yield from maintenance.unfinished(self._evidence, self._in_maintenance)
        yield from diagnosis.other_workload_problems(live.workloads)
        yield from pods.lost_label_problems(snapshot, live.namespace)
        yield from filter(None, [diagnosis.lack_of_pools, diagnosis.restored_pools])
        yield from diagnosis.network_problems()
        if filter_kinds(live.network, L2_ADVERTISEMENT):
            with if_allowed(self._unknown, "kube-proxy's settings"):
                yield from environment.kube_proxy_problems(snapshot)
        with if_allowed(self._unknown, "the webhooks"):
            yield from environment.leftover_webhooks(snapshot)
            is_served = live.controller and live.controller.counts.available
            if is_served and (failure := self._try_webhook(live.namespace)):
                yield environment.webhook_problem(snapshot, failure, live.controller)
        yield from environment.external_ips(snapshot, self._evidence.pools)
        yield from diagnosis.lint_problems()
        yield from self._pools_elsewhere.values()
        if self._scope.service and (state := self._findings[0].state):
            yield from filter(None, [on_other_networks(state)])

    @cached_property
    def _sessions(self) -> list[Session]:
        """Every BGP session that should be up or is reported, with the down sessions first."""
        rows = {
            (node, name(peer)): Session(node, name(peer))
            for peer in filter_kinds(self._installation.network, PEER)
            for node in self._evidence.reach.nodes_with(peer)
        }
        for node, peer, problem in self._evidence.sessions:
            state = ("down", problem.code, str(problem)) if problem else ("up", "", "")
            rows[node, peer] = Session(node, peer, *state)
        shown = (row for row in rows.values() if self._scope.node in ("", row.node))
        return sorted(shown, key=lambda row: (row.state, row.node, row.peer))

    def _pools(self) -> list[PoolRow]:
        return [
            PoolRow(pool.name, f"IPv{family}", self._evidence.allocation.used(pool, family), size)
            for pool in self._evidence.pools
            if self._scope.pool in ("", pool.name)
            for family in (4, 6)
            if (size := pool.size(family))
        ]

    def _pods(self) -> list[PodRow]:
        rows = []
        for workload in self._installation.workloads:
            objects = self._snapshot.stream(POD, workload.namespace, workload.pod_query)
            in_scope = (pod for pod in map(Workload, objects) if self._scope.node in ("", pod.node))
            for pod in in_scope:
                phase = dig(pod.obj, "status", "phase")
                rows.append(PodRow(pod.name, workload.name, pod.node, phase, pod.is_ready))
        return sorted(rows, key=lambda row: row.ready)

    def _why_unknown(self) -> Iterator[str]:
        """Yield why a session's state, or who announces, is not known."""
        has_gaps = any(session.state == "unknown" for session in self._sessions)
        logs = self._installation.speakers.logs
        if has_gaps and self._installation.speaker.has_frr:
            yield "FRR has not reported the state of some BGP sessions; ask the router"
        elif not has_gaps and all(finding.announcing is not None for finding in self._findings):
            return
        elif logs.unreadable:
            yield f"the speaker's log cannot be read on {some(logs.unreadable)}"
        elif any(map(logs.hides_info, logs.pods)):
            yield "log-level hides what works: sessions that are up, and announcements; use info"
        elif len(logs.read) < len(logs.pods):
            yield f"only {len(logs.read)} of {len(logs.pods)} speakers' logs were read"
        else:
            yield "the speakers' recent logs say nothing of some sessions or announcements"


@contextmanager
def if_allowed(unknown: list[str], what: str) -> Iterator[None]:
    """Catch Forbidden, and record in `unknown` that `what` could not be checked."""
    try:
        yield
    except Forbidden:
        unknown.append(f"these credentials may not check {what}")
