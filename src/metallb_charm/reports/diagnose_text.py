"""The result of `diagnose`, for people."""

from collections.abc import Sequence

from ..kube.objects import Obj
from ..words import count, cut, some
from .layout import table

_FAULTS_SHOWN = 8


def text(data: Obj, *, is_of_one: bool) -> str:
    """The worst first, and tables cut to what fits on a screen."""
    faults = [f"{each['cause']}: {each['problem']}" for each in data["faults"]]
    summary = [
        *([f"Outage: {data['outage']}"] if data["outage"] else []),
        f"{count(data['services_count'], 'Service')}, {data['problems_count']} with a problem",
        *(f"Fault {each}" for each in faults[:_FAULTS_SHOWN]),
        *([f"... and {len(faults) - _FAULTS_SHOWN} more"] if faults[_FAULTS_SHOWN:] else []),
        *([f"MetalLB rejects its configuration: {some(data['errors'])}"] if data["errors"] else []),
        *([f"The charm's config is refused: {data['refused']}"] if data["refused"] else []),
        *(f"Unknown: {each}" for each in data["unknown"]),
    ]
    sessions = [(s["node"], s["peer"], s["state"], s["cause"]) for s in data["sessions"]]
    tables: list[tuple[Sequence[str], Sequence[Sequence[object]], int]] = [
        (("NODE", "BGP PEER", "SESSION", "CAUSE"), sessions, 6)
    ]
    if is_of_one:
        parts = [_in_full(data["services"][0])]
    else:
        parts = []
        services = [_row(each) for each in data["services"]]
        pools = [(p["name"], p["family"], f"{p['used']} of {p['size']}") for p in data["pools"]]
        pods = [
            (p["name"], p["node"], "ready" if p["ready"] else f"{p['phase']}, not ready")
            for p in data["pods"]
        ]
        rules = [tuple(rule.values()) for rule in data["rules"]]
        tables = [
            (("SERVICE", "ADDRESS", "POOL", "ANNOUNCING", "CAUSE", "PROBLEM"), services, 10),
            *tables,
            (("POOL", "FAMILY", "USED"), pools, 6),
            (("POD", "NODE", "STATE"), pods, 8),
            (("WORKLOAD", "SOURCE", "RULE"), rules, 12),
        ]
    return "\n\n".join(["\n".join(summary), *parts, *(table(*each) for each in tables if each[1])])


def _row(service: Obj) -> tuple[str, ...]:
    if service["announcing_count"] is None:
        nodes = f"? of {_few(service['announcers'], service['announcers_count'])}"
    else:
        nodes = _few(service["announcing"], service["announcing_count"])
    addresses = ",".join(service["addresses"])
    return service["name"], addresses, service["pool"], nodes, service["cause"], service["problem"]


def _few(nodes: Sequence[str], total: int) -> str:
    return ", ".join(nodes[:2]) + (f" +{total - 2}" if total > 2 else "")


def _in_full(service: Obj) -> str:
    shown = {field: value for field, value in service.items() if not field.endswith("_count")}
    if service["announcing_count"] is None:
        shown["announcing"] = "unknown"
    lines = []
    for field, value in shown.items():
        spelled = some(value, 20) if isinstance(value, list) else value
        lines.append(f"{field.replace('_', ' '):16}{cut(str(spelled), 1000) if spelled else '-'}")
    return "\n".join(lines)
