"""How the charm's own CPU time grows with ten times the input, on the in-memory cluster."""

import gc
import ipaddress
import json
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any
from unittest.mock import patch

from lab.api import Obj
from lab.cluster import node
from lab.memory.cluster import MemoryCluster
from metallb_charm import flows
from metallb_charm.change.wanted import Request
from metallb_charm.kube.client import Cluster
from metallb_charm.ownership import Owner
from metallb_charm.reports.layout import table

Job = Callable[[], object]
_FIRST = ipaddress.ip_address("198.18.0.0")
_OWNER = Owner("net", "metallb")
_WIDTH = 32  # addresses in a pool


def idle_status(memory: MemoryCluster, size: int) -> Job:
    """A hook that finds nothing to do."""
    request = _request(_routed(size))
    _reconcile(request)
    _add_services(memory, size // 2, size)
    return lambda: _reconcile(request)


def shifting_ranges(memory: MemoryCluster, size: int) -> Job:
    """A hook that moves every pool by half its width, into its neighbour's range."""
    requests = [_request([*_pools(size, shift), _EVERYWHERE]) for shift in (0, _WIDTH // 2)]
    _reconcile(requests[0])
    _add_services(memory, size, size)
    return _in_turn(requests)


def diagnosis(memory: MemoryCluster, size: int) -> Job:
    """`diagnose`, with twenty Services in each pool."""
    request = _request([*_pools(size), _EVERYWHERE])
    _reconcile(request)
    _add_services(memory, size * 20, size)
    return lambda: _diagnose(request, size * 20)


def reserved_pools(memory: MemoryCluster, size: int) -> Job:
    """`diagnose`, where each pool selects the one namespace that its five Services are in."""
    pools = _pools(size)
    for number, pool in enumerate(pools):
        selector = {"matchLabels": {"team": str(number)}}
        pool["spec"]["serviceAllocation"] = {"namespaceSelectors": [selector]}
        memory.add_namespace(f"team-{number}", {"team": str(number)})
    _reconcile(request := _request([*pools, _EVERYWHERE]))
    _add_services(memory, size * 5, size, "team-{}")
    return lambda: _diagnose(request, size * 5)


def moving_peers(memory: MemoryCluster, size: int) -> Job:
    """A hook that moves every peer to another node, so that each write must be judged."""
    requests = [_request(_routed(size // 2, node)) for node in ("node-0", "node-1")]
    _reconcile(requests[0])
    _add_services(memory, size // 2, size // 2)
    return _in_turn(requests)


def many_patches(_: MemoryCluster, size: int) -> Job:
    """An idle hook, where each patch adds a variable or an annotation to the speaker."""
    templates = [
        {"spec": {"containers": [{"name": "speaker", "env": [{"name": f"V{n}", "value": "x"}]}]}}
        if n % 2
        else {"metadata": {"annotations": {f"example.com/note-{n}": "x"}}}
        for n in range(size * 2)
    ]
    target = {"kind": "DaemonSet", "metadata": {"name": "speaker"}}
    text = "\n---\n".join(json.dumps({**target, "spec": {"template": t}}) for t in templates)
    request = Request(_OWNER, {"iprange": "198.18.0.0/24", "manifest-patches": text})
    _reconcile(request)
    return lambda: _reconcile(request)


CASES = {
    "update-status; N pools, peers and advertisements each": idle_status,
    "shifting the ranges of N pools in use": shifting_ranges,
    "diagnose; N pools, 20 N Services": diagnosis,
    "diagnose; N pools with namespaceSelectors, N namespaces, 5 N Services": reserved_pools,
    "editing the nodeSelectors of N/2 peers in use": moving_peers,
    "update-status; 2 N documents in manifest-patches": many_patches,
}


def main(rounds: int = 3, size: int = 1000) -> None:
    """Print one row for each case."""
    rows = []
    for title, case in CASES.items():
        small, large = (_seconds(case, each, rounds) for each in (size // 10, size))
        rows.append((title, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"))
    header = ("Growth, in CPU seconds", f"N = {size // 10}", f"N = {size}", "RATIO")
    print(f"\n{table(header, rows)}", flush=True)


def _seconds(case: Callable[[MemoryCluster, int], Job], size: int, rounds: int) -> float:
    """The least of several runs, without the time that the cluster took."""
    with MemoryCluster(*(node(f"node-{number}") for number in range(5))).connected() as memory:
        memory.admission.clear()  # its webhook compares every pool with every other
        job, elsewhere, found = case(memory, size), [0.0], []

        def uncounted(work: Callable[..., Any]) -> Callable[..., Any]:
            def run(*arguments: Any, **keywords: Any) -> Any:
                elsewhere[0] -= time.process_time()
                try:
                    return work(*arguments, **keywords)
                finally:
                    elsewhere[0] += time.process_time()

            return run

        gc.freeze()  # a hook does not have the cluster's objects to scan
        with (
            patch.object(memory.rest, "send", uncounted(memory.rest.send)),
            patch.object(memory.clock, "sleep", uncounted(memory.clock.sleep)),
        ):
            for _ in range(rounds):
                started, elsewhere[0] = time.process_time(), 0
                job()
                found.append(time.process_time() - started - elsewhere[0])
        gc.unfreeze()
    return min(found)


def _in_turn(requests: list[Request]) -> Job:
    """A job that changes to the other of two configs."""

    def change() -> None:
        requests.reverse()
        _reconcile(requests[0])

    return change


def _reconcile(request: Request) -> None:
    if (status := flows.reconcile(Cluster, request).status).level != "active":
        sys.exit(f"the charm is not active, so its time would mean nothing: {status.message}")


def _diagnose(request: Request, expected: int) -> None:
    report = flows.diagnose(Cluster(), request, {})
    report.as_results()
    if (report.data["services_count"], report.data["problems_count"]) != (expected, 0):
        sys.exit(f"diagnose did not find every Service sound:\n{report.text}")


def _request(resources: Iterable[Obj]) -> Request:
    text = "\n---\n".join(map(json.dumps, resources))
    return Request(_OWNER, {"network-config": text})


def _resource(kind: str, name: str, **spec: object) -> Obj:
    version = "v1beta2" if kind == "BGPPeer" else "v1beta1"
    header = {"apiVersion": f"metallb.io/{version}", "kind": kind}
    return {**header, "metadata": {"name": name}, "spec": spec}


_EVERYWHERE = _resource("L2Advertisement", "all")


def _pools(count: int, shift: int = 0) -> list[Obj]:
    starts = (_FIRST + number * _WIDTH + shift for number in range(count))
    return [
        _resource("IPAddressPool", f"pool-{number}", addresses=[f"{first}-{first + _WIDTH - 1}"])
        for number, first in enumerate(starts)
    ]


def _routed(count: int, node: str = "") -> list[Obj]:
    placed = {"nodeSelectors": [{"matchLabels": {"kubernetes.io/hostname": node}}]} if node else {}
    resources = _pools(count)
    for number in range(count):
        address, name = str(ipaddress.ip_address("100.64.0.1") + number), f"rack-{number}"
        resources += [
            _resource("BGPPeer", name, myASN=64500, peerASN=64501, peerAddress=address, **placed),
            _resource("BGPAdvertisement", name, ipAddressPools=[f"pool-{number}"], peers=[name]),
        ]
    return resources


def _add_services(memory: MemoryCluster, count: int, pools: int, namespace: str = "apps") -> None:
    """One in each pool in turn, from the top of its range, which a shift leaves in it."""
    for number in range(count):
        turn, pool = divmod(number, pools)
        address = str(_FIRST + (pool + 1) * _WIDTH - 2 - turn)
        memory.add_service(
            f"web-{number}", address, on=["node-0"], namespace=namespace.format(pool)
        )
