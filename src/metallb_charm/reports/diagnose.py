"""`diagnose`: the installation and its Services on one screen. It reads everything."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from .. import ownership
from ..diagnosis import environment, installation, webhooks
from ..diagnosis.services import Diagnosis, Finding
from ..errors import Blocked, ConfigError, Waiting
from ..kube import workloads
from ..kube.client import Cluster, Forbidden
from ..kube.objects import (
    CONFIG_MAP,
    DAEMON_SET,
    DEPLOYMENT,
    POD,
    Obj,
    condition,
    dig,
    key,
    name,
    of_kind,
    spec,
)
from ..live import inventory, trust
from ..live.snapshot import Snapshot
from ..metallb import components
from ..metallb.causes import Cause, cause
from ..metallb.components import CONTROLLER, SPEAKER, Component
from ..metallb.kinds import L2_ADVERTISEMENT, PEER, POOL
from ..ownership import Owner
from ..render import Desired, placement
from ..words import cut, quote, some, suggestion
from . import diagnose_text
from .layout import Report

_NODES_SHOWN = 5


def report(
    cluster: Cluster, owner: Owner, render: Callable[[], Desired], service: str = ""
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
    diagnosis, live = _installation(cluster, owner, desired.config.namespace if desired else "")
    findings = [_one(diagnosis, service.strip())] if service.strip() else diagnosis.findings
    strays = environment.stray_pools(cluster, diagnosis.namespace)
    services = _services(diagnosis, findings, strays, unknown, is_in_full=bool(service.strip()))
    found = [*_faults(diagnosis, live, unknown), *strays.values()]
    lists: dict[str, Sequence[object]] = {
        "services": services,
        "faults": [{"cause": each.code, "problem": str(each)} for each in dict.fromkeys(found)],
        "sessions": _sessions(diagnosis),
        "pools": [
            {"name": p.name, "family": f"IPv{v}", "used": diagnosis.allocation.used(p, v)}
            | {"size": p.size(v)}
            for p in diagnosis.pools
            for v in (4, 6)
            if p.size(v)
        ],
        "pods": sorted(_pods(cluster, live), key=lambda pod: pod["ready"]),
        "rules": _rules(desired) if desired else [],
        "errors": list(map(str, diagnosis.rejections)),
    }
    lists["unknown"] = [*unknown, *_unheard(diagnosis, findings)]
    data: Obj = {**lists, **{f"{title}_count": len(items) for title, items in lists.items()}}
    data["problems_count"] = sum(bool(each["problem"]) for each in services)
    data["outage"] = str(installation.outage(diagnosis) or "")
    data["refused"] = refused
    return Report(diagnose_text.text(data, is_of_one=bool(service.strip())), data)


def _installation(
    cluster: Cluster, owner: Owner, configured: str
) -> tuple[Diagnosis, list[Component]]:
    """MetalLB wherever it is, even if only its pools are left."""
    snapshot = Snapshot(cluster)
    ours = [*filter(None, [trust.own_namespace(snapshot, owner), configured])]
    running = trust.metallb_workloads(snapshot, *ours)
    namespaces = [key(each).namespace for each in running] or [
        namespace
        for namespace in (*ours, *trust.own_or_labelled_namespaces(snapshot, owner))
        if snapshot.listed(POOL, namespace, if_defined=True)
    ]
    if not namespaces:
        raise Blocked("MetalLB is not installed; `juju status` says why")
    namespace = next((name for name in ours if name in namespaces), namespaces[0])
    live = {key(each): each for each in running if key(each).namespace == namespace}
    for kind in (DEPLOYMENT, DAEMON_SET):
        live |= {
            key(each): each for each in snapshot.listed(kind, namespace, ownership.APPLICATION)
        }
    objects = [
        *inventory.network(snapshot, namespace).values(),
        *snapshot.listed(CONFIG_MAP, namespace),
    ]
    objects += live.values()
    speaker, controller = (components.find(live.values(), role) for role in (SPEAKER, CONTROLLER))
    return Diagnosis(snapshot, objects, speaker, controller, namespace), components.among(
        live.values()
    )


def _one(diagnosis: Diagnosis, wanted: str) -> Finding:
    """By `namespace/name`, or by a name that only one Service has."""
    everyone = diagnosis.snapshot.services
    found = [each for each in everyone if wanted in (str(each), each.name)]
    if len(found) > 1:
        raise Blocked(f"service: several are called {wanted}; use {some(list(map(str, found)))}")
    if not found:
        hint = suggestion(wanted, map(str, everyone)) if everyone else "the cluster has none"
        raise Blocked(f"service: no LoadBalancer Service is called {quote(wanted)}; {hint}")
    theirs = cause(
        "other-class",
        theirs=found[0].load_balancer_class or "none",
        ours=diagnosis.program.served_class or "none",
    )
    ours = (each for each in diagnosis.findings if str(each.service) == str(found[0]))
    return next(ours, Finding(found[0], theirs))


def _services(
    diagnosis: Diagnosis,
    findings: Sequence[Finding],
    strays: dict[str, Cause],
    unknown: list[str],
    *,
    is_in_full: bool,
) -> list[Obj]:
    events: dict[str, str] = {}
    if any(not each.service.addresses for each in findings):
        with _if_allowed(unknown, "the controller's events"):
            events = environment.failed_allocations(diagnosis.snapshot.cluster)

    @cache
    def shown(nodes: frozenset[str]) -> list[str]:
        return sorted(nodes) if is_in_full else heapq.nsmallest(_NODES_SHOWN, nodes)

    rows = []
    for finding in findings:
        service, why = finding.service, finding.cause
        reported = "" if service.addresses else cut(events.get(str(service), ""), 300)
        if why and why.code == "not-allocated":
            why = cause(why.code, reported or "it has no event that says why; they expire")
        elif why and why.code in ("pool-unknown", "no-pools"):
            anywhere = None if service.request.pool else next(iter(strays.values()), None)
            why = strays.get(service.request.pool) or anywhere or why
        row = {
            "name": str(service),
            "addresses": list(map(str, service.addresses)),
            "pool": finding.pool,
            "announcers": shown(finding.announcers),
            "announcers_count": len(finding.announcers),
            "announcing": shown(finding.announcing or frozenset()),
            "announcing_count": None if finding.announcing is None else len(finding.announcing),
            "cause": why.code if why else "",
            "problem": str(why or ""),
            "reported": reported,
        }
        rows.append(row | _details(diagnosis, finding) if is_in_full else row)
    return rows


def _details(diagnosis: Diagnosis, finding: Finding) -> Obj:
    service, pool = finding.service, diagnosis.pools.named.get(finding.pool)
    advertisements = diagnosis.reach.advertisements(service, pool) if pool else []
    hosts = diagnosis.snapshot.endpoints([service])[str(service)]
    holders = [each for a in service.addresses for each in diagnosis.allocation.holders.get(a, ())]
    return {
        "policy": "Local" if service.is_local else "Cluster",
        "class": service.load_balancer_class,
        "asks_for": [*filter(None, [service.request.pool]), *map(str, service.request.addresses)],
        "advertisements": [str(key(each)) for each in advertisements],
        "endpoint_nodes": sorted(host or "(no node)" for host in hosts),
        "shares_with": sorted(set(map(str, holders)) - {str(service)}),
    }


def _faults(diagnosis: Diagnosis, live: Sequence[Component], unknown: list[str]) -> list[Cause]:
    cluster, controller = diagnosis.snapshot.cluster, diagnosis.controller
    others = [each for each in live if each.role != SPEAKER]
    troubles = [*installation.of_speakers(diagnosis), *installation.of_others(diagnosis, others)]
    found = [diagnosis.rejection, *(each.cause for each in troubles)]
    found += [None if diagnosis.pools else cause("no-pools"), *installation.of_network(diagnosis)]
    if of_kind(diagnosis.objects, L2_ADVERTISEMENT):
        with _if_allowed(unknown, "kube-proxy's settings"):
            found += environment.of_kube_proxy(cluster)
    with _if_allowed(unknown, "the webhooks"):
        found += webhooks.leftovers(cluster)
        if controller and controller.counts.available:
            found.append(webhooks.probe(cluster, diagnosis.namespace))
    return [*filter(None, found), *installation.of_intent(diagnosis)]


def _sessions(diagnosis: Diagnosis) -> list[Obj]:
    """Every session that should be up or is reported, those that are down first."""
    rows = {
        (node, name(peer)): {"state": "unknown", "cause": "", "problem": ""}
        for peer in of_kind(diagnosis.objects, PEER)
        for node in diagnosis.reach.nodes_with(peer)
    }
    for each in diagnosis.sessions:
        code = each.cause.code if each.cause else ""
        problem = str(each.cause or "")
        rows[each.node, each.peer] = {"state": each.state, "cause": code, "problem": problem}
    found = [{"node": node, "peer": peer, **row} for (node, peer), row in sorted(rows.items())]
    return sorted(found, key=lambda row: row["state"])


def _unheard(diagnosis: Diagnosis, findings: Sequence[Finding]) -> Iterator[str]:
    """Why a session's state, or who announces, is not known."""
    has_gaps = any(each["state"] == "unknown" for each in _sessions(diagnosis))
    if has_gaps and diagnosis.speaker.has_frr:
        yield "FRR has not reported the state of some BGP sessions; ask the router"
    elif has_gaps or any(each.announcing is None for each in findings):
        logs = diagnosis.speakers.logs()
        if logs.unreadable:
            yield f"the speaker's log cannot be read on {some(logs.unreadable)}"
        elif any(map(logs.hides_info, logs.pods)):
            yield "log-level hides what works: sessions that are up, and announcements; use info"
        elif len(logs.read) < len(logs.pods):
            yield f"only {len(logs.read)} of {len(logs.pods)} speakers' logs were read"
        else:
            yield "the speakers' recent logs say nothing of some sessions or announcements"


def _pods(cluster: Cluster, live: Sequence[Component]) -> list[Obj]:
    return [
        {
            "name": name(pod),
            "workload": workload.name,
            "node": spec(pod).get("nodeName", ""),
            "phase": dig(pod, "status", "phase"),
            "ready": condition(pod, "Ready").get("status") == "True",
        }
        for workload in live
        for pod in cluster.list(POD, workload.namespace, labels=workload.pod_query)
    ]


def _rules(desired: Desired) -> list[Obj]:
    return [
        {"workload": workload.name, "source": layer.source, "rule": cut(rule, 300)}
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
