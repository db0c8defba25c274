"""Fills a lab with nodes and Services."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from lab import cluster
from lab.api import Obj
from lab.cluster import Lab

_IMAGES = [
    {
        "names": [f"registry.example/app-{n}@sha256:{n:064}", f"registry.example/app-{n}:1.0"],
        "sizeBytes": 10**8,
    }
    for n in range(28)
]


def add_nodes(lab: Lab, numbers: range) -> None:
    """Nodes of a realistic size, about 6.6 kB. The first five run the speakers."""

    def add(number: int) -> None:
        labels = {f"example.com/label-{n}": "some-value" for n in range(8)}
        labels |= {"zone": "ab"[number % 2], "edge": str(number < 5).lower()}
        node = cluster.node(f"node-{number:04}", labels)
        node["status"]["images"] = _IMAGES
        lab.add_nodes(node)

    _in_parallel(add, numbers)


def add_services(lab: Lab, numbers: range) -> None:
    """LoadBalancer Services, each with an address from 198.18.0.0/16."""
    lab.add_namespace("apps")

    def add(number: int) -> None:
        spec = {
            "type": "LoadBalancer",
            "ports": [{"port": 80}],
            "allocateLoadBalancerNodePorts": False,
        }
        metadata = {"name": f"web-{number}", "namespace": "apps"}
        service: Obj = {"apiVersion": "v1", "kind": "Service", "metadata": metadata}
        lab.api.create({**service, "spec": {**spec, "selector": {"run": "web"}}})
        ingress = [{"ip": f"198.18.{number // 256}.{number % 256}"}]
        lab.api.patch(service, {"status": {"loadBalancer": {"ingress": ingress}}}, "status")

    _in_parallel(add, numbers)


def _in_parallel(job: Callable[[int], None], numbers: range) -> None:
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, numbers))
    if len(numbers) > 100:
        time.sleep(20)  # for the controllers to catch up
