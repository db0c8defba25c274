"""The answer of `diagnose` as text: a summary, and then tables."""

from collections.abc import Sequence

from ...words import count, cut, some
from ..layout import as_data, few, first, table
from .rows import Overview, PodRow, Scope, ServiceRow

_FAULTS_SHOWN = 8
_FILTERED_ROWS = 200


def as_text(overview: Overview, scope: Scope) -> str:
    tables = _tables(overview, scope)
    if overview.details:
        tables = [_in_full(as_data(overview.services[0]) | as_data(overview.details)), tables[1]]
    return "\n\n".join(filter(None, [_summary(overview, scope), *tables]))


def _summary(overview: Overview, scope: Scope) -> str:
    temporary, errors = overview.temporary, overview.errors
    faults = [f"Fault {fault.cause}: {fault.problem}" for fault in overview.faults]
    lines = [
        overview.outage and f"Outage: {overview.outage}",
        str(overview.change or ""),
        f"{count(len(overview.services), 'Service')}, {overview.problems_count} with a problem",
        *first(faults, len(faults) if scope.shows_all else _FAULTS_SHOWN),
        f"Should pass by itself: {some(temporary)}" if temporary else "",
        f"MetalLB rejects its configuration: {some(errors)}" if errors else "",
        overview.refused and f"The charm's config is refused: {overview.refused}",
        *(f"Unknown: {text}" for text in overview.unknown),
    ]
    return "\n".join(filter(None, lines))


def _tables(overview: Overview, scope: Scope) -> list[str]:
    """Return the tables, with "" for an empty one. A filter raises the limit on Service rows."""
    most = _FILTERED_ROWS if scope.namespace or scope.pool or scope.node else 10
    services = list(map(_cells, overview.services))
    sessions = [(s.node, s.peer, s.state, s.cause) for s in overview.sessions]
    pools = [(p.name, p.family, f"{p.used} of {p.size}") for p in overview.pools]
    tables: list[tuple[str, Sequence[Sequence[object]], int]] = [
        ("SERVICE,ADDRESS,POOL,ANNOUNCING,CAUSE,PROBLEM", services, most),
        ("NODE,BGP PEER,SESSION,CAUSE", sessions, 6),
        ("NODE,ANNOUNCES NOTHING", [(n.name, n.reason) for n in overview.silent_nodes], 6),
        ("POOL,FAMILY,USED", pools, 6),
        ("POD,NODE,STATE", [(p.name, p.node, _state(p)) for p in overview.pods], 8),
        ("WORKLOAD,SOURCE,RULE", [(r.workload, r.source, r.rule) for r in overview.rules], 12),
    ]
    texts = [
        table(header.split(","), rows, len(rows) if scope.shows_all else fit) if rows else ""
        for header, rows, fit in tables
    ]
    if len(services) > most and not scope.shows_all:
        texts[0] += "; filter by namespace, pool or node, or run `metallb-charm diagnose`"
    return texts


def _cells(row: ServiceRow) -> tuple[str, ...]:
    if row.announcing_count is None:
        nodes = f"? of {few(row.announcers[:2], row.announcers_count)}"
    else:
        nodes = few(row.announcing[:2], row.announcing_count)
    return row.name, ",".join(row.addresses), row.pool, nodes, row.cause, row.problem


def _state(pod: PodRow) -> str:
    return "ready" if pod.ready else f"{pod.phase}, not ready"


def _in_full(service: dict[str, object]) -> str:
    """Return one Service's fields, one on each line."""
    shown = {title: value for title, value in service.items() if not title.endswith("_count")}
    if service["announcing_count"] is None:
        shown["announcing"] = "unknown"
    lines = []
    for title, value in shown.items():
        spelled = some(value, 20) if isinstance(value, list) else value
        lines.append(f"{title.replace('_', ' '):16}{cut(str(spelled), 1000) if spelled else '-'}")
    return "\n".join(lines)
