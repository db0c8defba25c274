"""`diagnose`: the installation and its Services on one screen."""

import heapq
from collections.abc import Callable, Sequence
from functools import cache

from ..errors import Blocked, ConfigError
from ..kube import workloads
from ..kube.client import Cluster
from ..kube.objects import (
    DAEMON_SET,
    DEPLOYMENT,
    POD,
    Obj,
    condition,
    dig,
    name,
    of_kind,
    spec,
)
from ..live import inventory
from ..live.surroundings import Surroundings
from ..metallb import components
from ..metallb.components import SPEAKER
from ..render import Desired, placement
from ..words import count, cut, some
from .diagnosis import Diagnosis
from .layout import Report, table

_ANNOUNCERS_SHOWN = 5


def report(cluster: Cluster, render: Callable[[], Desired], service: str = "") -> Report:
    """Describe what runs. That works while the config is refused, when it is needed most."""
    live = inventory.running_anywhere(cluster)
    if not (speaker := components.find(live, SPEAKER)):
        raise Blocked("MetalLB is not installed; `juju status` says why")
    home, around = speaker.namespace, Surroundings(cluster)
    live = of_kind(inventory.labelled(around, home).values(), DEPLOYMENT, DAEMON_SET) or live
    try:
        rules, refused = _rules(render()), ""
    except ConfigError as refusal:
        rules, refused = [], str(refusal)
    network = list(inventory.network(around, home).values())
    diagnosis = Diagnosis(network, speaker, around)
    first = cache(lambda nodes: heapq.nsmallest(_ANNOUNCERS_SHOWN, nodes))
    lists: dict[str, list[Obj]] = {
        "services": [
            {
                "name": str(finding.service),
                "addresses": list(map(str, finding.service.addresses)),
                "pool": finding.pool,
                "announcers": first(finding.announcers),
                "announcers_count": len(finding.announcers),
                "problem": finding.problem,
            }
            for finding in diagnosis.findings
            if service in ("", str(finding.service))
        ],
        "pools": [
            {"name": p.name, "family": f"IPv{v}", "used": diagnosis.used(p, v), "size": p.size(v)}
            for p in diagnosis.pools
            for v in (4, 6)
            if p.size(v)
        ],
        "pods": sorted(_pods(cluster, live), key=lambda pod: pod["ready"]),
        "rules": rules,
    }
    data: Obj = {**lists, "errors": diagnosis.errors}
    data |= {f"{title}_count": len(items) for title, items in data.items()}
    data["problems_count"] = sum(bool(finding.problem) for finding in diagnosis.findings)
    data["refused"] = refused
    return Report(_text(data), data)


def _pods(cluster: Cluster, live: Sequence[Obj]) -> list[Obj]:
    return [
        {
            "name": name(pod),
            "workload": workload.name,
            "node": spec(pod).get("nodeName", ""),
            "phase": dig(pod, "status", "phase"),
            "ready": condition(pod, "Ready").get("status") == "True",
        }
        for workload in workloads.among(live)
        for pod in cluster.list(POD, workload.namespace, labels=workload.pod_query)
    ]


def _rules(desired: Desired) -> list[Obj]:
    return [
        {"workload": workload.name, "source": layer.source, "rule": cut(rule, 300)}
        for workload in workloads.among(desired.manifest)
        for layer in desired.layers_of(workload.obj)
        for rule in placement.rules(layer)
    ]


def _text(data: Obj) -> str:
    def announcers(service: Obj) -> str:
        more = service["announcers_count"] - 2
        return ", ".join(service["announcers"][:2]) + (f" +{more}" if more > 0 else "")

    services = [
        (s["name"], ",".join(s["addresses"]), s["pool"], announcers(s), s["problem"])
        for s in data["services"]
    ]
    pools = [(p["name"], p["family"], f"{p['used']} of {p['size']}") for p in data["pools"]]
    pods = [
        (p["name"], p["node"], "ready" if p["ready"] else f"{p['phase']}, not ready")
        for p in data["pods"]
    ]
    summary = [
        f"{count(len(services), 'Service')}, {data['problems_count']} with a problem",
        *([f"MetalLB rejects its configuration: {some(data['errors'])}"] if data["errors"] else []),
        *([f"The charm's config is refused: {data['refused']}"] if data["refused"] else []),
    ]
    tables: list[tuple[Sequence[str], Sequence[Sequence[object]], int]] = [
        (("SERVICE", "ADDRESS", "POOL", "ANNOUNCERS", "PROBLEM"), services, 10),
        (("POOL", "FAMILY", "USED"), pools, 6),
        (("POD", "NODE", "STATE"), pods, 8),
        (("WORKLOAD", "SOURCE", "RULE"), [tuple(rule.values()) for rule in data["rules"]], 12),
    ]
    return "\n\n".join(["\n".join(summary), *(table(*each) for each in tables if each[1])])
