"""Fills a lab with nodes, speakers and Services, as a site that is in use has them."""

import re
import time

from lab import clones, cluster
from lab.api import Obj, eventually
from lab.cluster import Lab
from lab.juju import Application

CONFIG = {"iprange": "198.18.0.0/16"}
FEW = 5
_HOME = "metallb-system"
_IMAGES = [
    {
        "names": [f"registry.example/app-{n}@sha256:{n:064}", f"registry.example/app-{n}:1.0"],
        "sizeBytes": 10**8,
    }
    for n in range(28)
]


def add_nodes(lab: Lab) -> None:
    """A few nodes of a realistic size, about 6.6 kB."""
    for number in range(FEW):
        labels = {f"example.com/label-{n}": "some-value" for n in range(8)}
        node = cluster.node(_node(number), labels | {"zone": "ab"[number % 2]})
        node["status"]["images"] = _IMAGES
        lab.add_nodes(node)


def deploy(lab: Lab, nodes: int, services: int) -> Application:
    """Install with a speaker on every node. Each Service has an endpoint and an announcer.

    Beyond a few nodes, this writes what the controllers would, but sooner, and they are stopped.
    """
    add_nodes(lab)
    app = Application(lab)
    app.deploy(CONFIG)
    models = _add_service(lab)
    if nodes > FEW:
        lab.plane.stop_controllers()
        _multiply_nodes(lab, nodes)
    edits = [{_service(0): _service(n), _address(0): _address(n)} for n in range(1, services)]
    for model in models:
        clones.multiply(lab, model, edits)
    time.sleep(1 + (nodes + services) / 1000)  # for the API server's caches to catch up
    return app


def _add_service(lab: Lab) -> list[Obj]:
    """Return a Service, its EndpointSlice, and the report of the speaker that answers for it."""
    lab.add_namespace("apps")
    name, node = _service(0), _node(0)
    metadata = {"name": name, "namespace": "apps"}
    spec = {"type": "LoadBalancer", "ports": [{"port": 80}], "allocateLoadBalancerNodePorts": False}
    service: Obj = {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}
    service = lab.api.create(service)
    # Without a cluster address, which the charm does not read and the API server would repair.
    service["spec"] |= {"clusterIP": "None", "clusterIPs": ["None"]}
    clones.store(lab, service)
    served = {"status": {"loadBalancer": {"ingress": [{"ip": _address(0)}]}}}
    eventually(lambda: lab.api.get("Service", name, "apps")["spec"]["clusterIP"] == "None")
    pod = {"kind": "Pod", "namespace": "apps", "name": f"{name}-7d4b9c6f5-x2k8q"}
    state = {"ready": True, "serving": True, "terminating": False}
    endpoint = {"addresses": ["198.19.0.1"], "conditions": state, "nodeName": node}
    part = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {**metadata, "labels": {"kubernetes.io/service-name": name}},
        "addressType": "IPv4",
        "endpoints": [{**endpoint, "targetRef": pod}],
        "ports": [{"port": 80}],
    }
    marks = {"metallb.io/node": node, "metallb.io/service-name": name}
    report = {
        "apiVersion": "metallb.io/v1beta1",
        "kind": "ServiceL2Status",
        "metadata": {"name": f"l2-{name}", "namespace": _HOME, "labels": marks},
    }
    answered = {"status": {"node": node, "serviceName": name, "serviceNamespace": "apps"}}
    return [
        lab.api.patch(service, served, "status", manager="controller"),
        lab.api.create(part),
        lab.api.patch(lab.api.create(report), answered, "status", manager="speaker"),
    ]


def _multiply_nodes(lab: Lab, count: int) -> None:
    for first in (FEW - 2, FEW - 1):  # one in each zone
        edits = ({_node(first): _node(number)} for number in range(first + 2, count, 2))
        clones.multiply(lab, lab.api.get("Node", _node(first)), edits)
    (pod, *_) = lab.pods("speaker")
    (volume, *_) = re.findall(r"kube-api-access-\w+", str(pod))
    speakers = (
        {
            pod["metadata"]["name"]: f"speaker-{number:05}",
            pod["spec"]["nodeName"]: _node(number),
            volume: f"kube-api-access-{number:05}",
        }
        for number in range(FEW, count)
    )
    clones.multiply(lab, pod, speakers)
    scheduled = (f"{state}NumberScheduled" for state in ("current", "desired", "updated"))
    counts = dict.fromkeys((*scheduled, "numberAvailable", "numberReady"), count)
    lab.api.patch(lab.api.get("DaemonSet", "speaker", _HOME), {"status": counts}, "status")


def _node(number: int) -> str:
    return f"node-{number:04}"


def _service(number: int) -> str:
    return f"web-{number:05}"


def _address(number: int) -> str:
    return f"198.18.{100 + number // 150}.{100 + number % 150}"  # all equally long, for cloning
