"""`diagnose`: the installation and its Services on one screen. It reads everything."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import NamedTuple

from msgspec import Struct, field

from .. import catalogue
from ..change import waiting
from ..change.stages import Order
from ..diagnosis import Diagnosis, environment, maintenance
from ..diagnosis.services import Finding, other_class
from ..errors import Blocked, ConfigError, Waiting
from ..kube import workloads
from ..kube.client import Forbidden, WebhookDown
from ..kube.kinds import POD
from ..kube.objects import dig, key, name, of_kind
from ..kube.workloads import Workload
from ..live import installation
from ..live.snapshot import Snapshot
from ..metallb.kinds import L2_ADVERTISEMENT, PEER
from ..metallb.reach import EXCLUDE_LABEL
from ..ownership import Owner
from ..problems import Problem
from ..render import Desired, placement
from ..words import count, cut, quote, some, suggestion
from .layout import Report, as_data, counted, few, first, table

_NODES_SHOWN = 5
_FAULTS_SHOWN = 8
_FILTERED_ROWS = 200


class Scope(NamedTuple):
    """What to show. One Service is shown in full, and the other names each narrow the lists."""

    service: str = ""
    namespace: str = ""
    pool: str = ""
    node: str = ""
    shows_all: bool = False  # or else each table is cut to what fits on a screen


class _Service(Struct):
    name: str
    addresses: list[str]
    pool: str
    announcers: list[str]
    announcers_count: int
    announcing: list[str]
    announcing_count: int | None  # None where that is unknown
    cause: str
    problem: str
    reported: str  # by the controller


class _Details(Struct):
    policy: str
    load_balancer_class: str = field(name="class")
    asks_for: list[str]
    advertisements: list[str]
    endpoint_nodes: list[str]
    shares_with: list[str]


class _Change(Struct):
    stage: str
    waits_for: str
    later_stages: list[str]

    def __str__(self) -> str:
        waits_for = f": {self.waits_for}" if self.waits_for else ""
        later = (
            f" ({count(len(self.later_stages), 'stage')} to follow)" if self.later_stages else ""
        )
        return f"A change is under way: {self.stage}{waits_for}{later}"


class _Fault(Struct):
    cause: str
    problem: str


class _Session(Struct):
    node: str
    peer: str
    state: str = "unknown"
    cause: str = ""
    problem: str = ""


class _Pool(Struct):
    name: str
    family: str
    used: int
    size: int


class _Pod(Struct):
    name: str
    workload: str
    node: str
    phase: str | None
    ready: bool


class _SilentNode(Struct):
    name: str
    reason: str


class _Rule(Struct):
    workload: str
    source: str
    rule: str


def report(
    snapshot: Snapshot,
    owner: Owner,
    render: Callable[[], Desired],
    accepted: Callable[[], Order | None],
    try_webhook: Callable[[str], WebhookDown | None],
    scope: Scope,
) -> Report:
    """Describe what runs. That works while the config is refused, when it is needed most."""
    unknown: list[str] = []
    desired, refused = None, ""
    try:
        with _if_allowed(unknown, "the placement rules"):
            desired = render()
    except ConfigError as refusal:
        refused = str(refusal)
    except Waiting as obstacle:  # if it is the cluster's, the next read fails too
        unknown.append(f"the placement rules: {obstacle}")
    live = installation.find(snapshot, owner, desired.config.namespace if desired else "")
    change, in_maintenance = None, desired.config.maintenance_nodes if desired else ()
    with _if_allowed(unknown, "for a change that is under way"), suppress(ConfigError):
        if order := accepted():
            change, in_maintenance = _change(order), order.plan.desired.config.maintenance_nodes
    survey = _Survey(Diagnosis(live), try_webhook, unknown, scope, in_maintenance)
    return survey.report(_rules(desired) if desired else [], refused, change)


class _Survey:
    """The rows of the report. With the name of a Service, that one is shown in full."""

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
        self._is_of_one = bool(scope.service)
        self._findings = [self._finding_of(scope.service)] if scope.service else self._in_scope()
        self._elsewhere = environment.pools_elsewhere(self._snapshot, self._installation.namespace)

    def report(self, rules: Sequence[_Rule], refused: str, change: _Change | None) -> Report:
        services, pools, pods = self._services(), self._pools(), self._pods()
        found = dict.fromkeys(self._faults())
        faults = [_Fault(fault.code, str(fault)) for fault in found if not fault.is_temporary]
        temporary = [str(problem) for problem in found if problem.is_temporary]
        errors = [f"{error.subjects[0]}: {error.detail}" for error in self._evidence.rejections]
        unknown, outage = [*self._unknown, *self._why_unknown()], str(self._diagnosis.outage or "")
        problems = sum(bool(service.problem) for service in services)
        data = counted(
            services=services,
            faults=faults,
            temporary=temporary,
            sessions=self._sessions,
            pools=pools,
            pods=pods,
            silent_nodes=self._silent_nodes,
            rules=rules,
            errors=errors,
            unknown=unknown,
        )
        data |= {"problems_count": problems, "outage": outage, "refused": refused}
        data["change"] = as_data(change)
        most_faults = len(faults) if self._scope.shows_all else _FAULTS_SHOWN
        summary = [
            outage and f"Outage: {outage}",
            str(change or ""),
            f"{count(len(services), 'Service')}, {problems} with a problem",
            *first([f"Fault {fault.cause}: {fault.problem}" for fault in faults], most_faults),
            f"Should pass by itself: {some(temporary)}" if temporary else "",
            f"MetalLB rejects its configuration: {some(errors)}" if errors else "",
            refused and f"The charm's config is refused: {refused}",
            *(f"Unknown: {text}" for text in unknown),
        ]
        tables = self._tables(services, pools, pods, rules)
        if self._is_of_one:
            data["services"][0] |= as_data(self._details(self._findings[0]))
            tables = [_in_full(data["services"][0]), tables[1]]
        parts = ["\n".join(filter(None, summary)), *tables]
        return Report("\n\n".join(filter(None, parts)), data)

    def _tables(
        self,
        services: Sequence[_Service],
        pools: Sequence[_Pool],
        pods: Sequence[_Pod],
        rules: Sequence[_Rule],
    ) -> list[str]:
        """One without a row is "". A filter is the way to more Services than fit on a screen."""
        scope, sessions = self._scope, [(s.node, s.peer, s.state, s.cause) for s in self._sessions]
        most = _FILTERED_ROWS if scope.namespace or scope.pool or scope.node else 10
        tables: list[tuple[str, Sequence[Sequence[object]], int]] = [
            ("SERVICE,ADDRESS,POOL,ANNOUNCING,CAUSE,PROBLEM", list(map(_cells, services)), most),
            ("NODE,BGP PEER,SESSION,CAUSE", sessions, 6),
            ("NODE,ANNOUNCES NOTHING", [(n.name, n.reason) for n in self._silent_nodes], 6),
            ("POOL,FAMILY,USED", [(p.name, p.family, f"{p.used} of {p.size}") for p in pools], 6),
            ("POD,NODE,STATE", [(p.name, p.node, _state(p)) for p in pods], 8),
            ("WORKLOAD,SOURCE,RULE", [(r.workload, r.source, r.rule) for r in rules], 12),
        ]
        texts = [
            table(header.split(","), rows, len(rows) if scope.shows_all else fit) if rows else ""
            for header, rows, fit in tables
        ]
        if len(services) > most and not scope.shows_all:
            texts[0] += "; filter by namespace, pool or node, or run `metallb-charm diagnose`"
        return texts

    def _in_scope(self) -> list[Finding]:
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
    def _silent_nodes(self) -> list[_SilentNode]:
        """Those that announce nothing by someone's choice."""
        heeds_label = self._evidence.program.heeds_exclude_label
        nodes = self._snapshot.nodes if heeds_label else ()
        reasons = {n.name: f"label {EXCLUDE_LABEL}" for n in nodes if EXCLUDE_LABEL in n.labels}
        reasons |= dict.fromkeys(self._in_maintenance, "maintenance-nodes")
        return [_SilentNode(n, reasons[n]) for n in sorted(reasons) if self._scope.node in ("", n)]

    def _finding_of(self, wanted: str) -> Finding:
        """Find it by `namespace/name`, or by a name that only one Service has."""
        everyone = self._snapshot.services
        found = [service for service in everyone if wanted in (str(service), service.name)]
        if len(found) > 1:
            fix = f"use {some(list(map(str, found)))}"
            raise Blocked(f"service: several are called {wanted}", fix)
        if not found:
            hint = suggestion(wanted, map(str, everyone)) if everyone else "the cluster has none"
            raise Blocked(f"service: no LoadBalancer Service is called {quote(wanted)}", hint)
        ours = (f for f in self._diagnosis.findings if str(f.service) == str(found[0]))
        served = self._evidence.program.served_class
        return next(ours, Finding(found[0], other_class(found[0], served)))

    def _services(self) -> list[_Service]:
        events: dict[str, str] = {}
        if any(not finding.service.addresses for finding in self._findings):
            with _if_allowed(self._unknown, "the controller's events"):
                events = environment.failed_allocations(self._snapshot)

        @cache
        def shown(nodes: frozenset[str]) -> list[str]:
            return sorted(nodes) if self._is_of_one else heapq.nsmallest(_NODES_SHOWN, nodes)

        rows = []
        for finding in self._findings:
            service, announcing = finding.service, finding.announcing
            reported = "" if service.addresses else cut(events.get(str(service), ""), 300)
            problem = self._explained(finding, reported)
            row = _Service(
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
        """Return its problem, with what only a look at the whole cluster can add."""
        problem, asked = finding.problem, finding.service.request.pool
        if problem and problem.entry is catalogue.NOT_ALLOCATED:
            return problem.entry.problem(detail=reported or "no event says why, and events expire")
        if problem and problem.entry in (catalogue.POOL_UNKNOWN, catalogue.NO_POOLS):
            return self._elsewhere.get(asked or next(iter(self._elsewhere), ""), problem)
        return problem

    def _details(self, finding: Finding) -> _Details:
        evidence, service = self._evidence, finding.service
        pool = evidence.pools.named.get(finding.pool)
        advertisements = evidence.reach.advertisements(service, pool) if pool else []
        hosts = self._snapshot.endpoints([service])[str(service)]
        holders = [s for a in service.addresses for s in evidence.allocation.holders.get(a, ())]
        return _Details(
            policy="Local" if service.is_local else "Cluster",
            load_balancer_class=service.load_balancer_class,
            asks_for=[*filter(None, [service.request.pool]), *map(str, service.request.addresses)],
            advertisements=[str(key(obj)) for obj in advertisements],
            endpoint_nodes=sorted(host or "(no node)" for host in hosts),
            shares_with=sorted(set(map(str, holders)) - {str(service)}),
        )

    def _faults(self) -> Iterator[Problem]:
        diagnosis, live, snapshot = self._diagnosis, self._installation, self._snapshot
        yield from filter(None, [self._evidence.rejection])
        yield from diagnosis.before_speakers or diagnosis.of_speakers_but(self._in_maintenance)
        yield from maintenance.unfinished(self._evidence, self._in_maintenance)
        yield from diagnosis.of_other_workloads(live.workloads)
        yield from [] if self._evidence.pools else [catalogue.NO_POOLS.problem()]
        yield from diagnosis.of_network()
        if of_kind(live.network, L2_ADVERTISEMENT):
            with _if_allowed(self._unknown, "kube-proxy's settings"):
                yield from environment.of_kube_proxy(snapshot)
        with _if_allowed(self._unknown, "the webhooks"):
            yield from environment.leftover_webhooks(snapshot)
            is_served = live.controller and live.controller.counts.available
            if is_served and (failure := self._try_webhook(live.namespace)):
                yield environment.of_webhook(snapshot, failure, live.controller)
        yield from environment.external_ips(snapshot, self._evidence.pools)
        yield from diagnosis.of_intent()
        yield from self._elsewhere.values()

    @cached_property
    def _sessions(self) -> list[_Session]:
        """Every session that should be up or is reported, those that are down first."""
        rows = {
            (node, name(peer)): _Session(node, name(peer))
            for peer in of_kind(self._installation.network, PEER)
            for node in self._evidence.reach.nodes_with(peer)
        }
        for node, peer, problem in self._evidence.sessions:
            state = ("down", problem.code, str(problem)) if problem else ("up", "", "")
            rows[node, peer] = _Session(node, peer, *state)
        shown = (row for row in rows.values() if self._scope.node in ("", row.node))
        return sorted(shown, key=lambda row: (row.state, row.node, row.peer))

    def _pools(self) -> list[_Pool]:
        return [
            _Pool(pool.name, f"IPv{family}", self._evidence.allocation.used(pool, family), size)
            for pool in self._evidence.pools
            if self._scope.pool in ("", pool.name)
            for family in (4, 6)
            if (size := pool.size(family))
        ]

    def _pods(self) -> list[_Pod]:
        rows = []
        for workload in self._installation.workloads:
            found = self._snapshot.stream(POD, workload.namespace, workload.pod_query)
            for pod in (pod for pod in map(Workload, found) if self._scope.node in ("", pod.node)):
                phase = dig(pod.obj, "status", "phase")
                rows.append(_Pod(pod.name, workload.name, pod.node, phase, pod.is_ready))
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


def _change(order: Order) -> _Change | None:
    stages, obstacle = waiting.remaining(order.plan, order.stages)
    names = list(dict.fromkeys(stage.name for stage in stages))
    return _Change(names[0], str(obstacle or ""), names[1:]) if names else None


def _rules(desired: Desired) -> list[_Rule]:
    return [
        _Rule(workload.name, layer.source, cut(rule, 300))
        for workload in workloads.among(desired.manifest)
        for layer in desired.layers_of(workload.obj)
        for rule in placement.rules(layer)
    ]


@contextmanager
def _if_allowed(unknown: list[str], what: str) -> Iterator[None]:
    try:
        yield
    except Forbidden:
        unknown.append(f"these credentials may not check {what}")


def _cells(row: _Service) -> tuple[str, ...]:
    if row.announcing_count is None:
        nodes = f"? of {few(row.announcers[:2], row.announcers_count)}"
    else:
        nodes = few(row.announcing[:2], row.announcing_count)
    return row.name, ",".join(row.addresses), row.pool, nodes, row.cause, row.problem


def _state(pod: _Pod) -> str:
    return "ready" if pod.ready else f"{pod.phase}, not ready"


def _in_full(service: dict[str, object]) -> str:
    shown = {title: value for title, value in service.items() if not title.endswith("_count")}
    if service["announcing_count"] is None:
        shown["announcing"] = "unknown"
    lines = []
    for title, value in shown.items():
        spelled = some(value, 20) if isinstance(value, list) else value
        lines.append(f"{title.replace('_', ' '):16}{cut(str(spelled), 1000) if spelled else '-'}")
    return "\n".join(lines)
