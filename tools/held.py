"""Hooks under a hold, which run the guards every time, with a speaker on every node."""

import re
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial

from lab import clones
from lab.cluster import Lab
from lab.hooks import Run
from lab.juju import Application

from .crowd import add_nodes, add_services

SERVICES_PER_NODE = 4
_ACCEPTED = {"iprange": "198.18.0.0/16"}
_UNADVERTISED = {
    "iprange": "",
    "network-config": """{apiVersion: metallb.io/v1beta1, kind: IPAddressPool,
        metadata: {name: net-metallb}, spec: {addresses: [198.18.0.0/16]}}""",
}
_SILENCED = "last announcer"
_ALL_BUT_ONE = "198.18.0.0-198.18.199.99,198.18.199.101-198.18.255.255"
# Each job's new config, and the words that its status must have.
_CONFIGS: dict[str, tuple[Mapping[str, str], str]] = {
    "no hold": ({}, "active"),
    "held: no node fits": ({"speaker-node-selector": "zone=z"}, "no node"),
    "held: one address would be lost": ({"iprange": _ALL_BUT_ONE}, "take the address"),
    "held: all addresses would be lost": ({"iprange": "198.19.0.0/16"}, "take the address"),
    "held: Services would be silenced": (_UNADVERTISED, _SILENCED),
    "held: the same, and speakers move": (
        _UNADVERTISED | {"speaker-node-selector": "zone=a", "log-level": "debug"},
        _SILENCED,
    ),
    "refused: no such priority class": ({"speaker-priority-class": "none"}, "does not exist"),
}


def deploy(lab: Lab, size: int) -> Application:
    """Install on five nodes, then write what the controllers would for the rest, but sooner."""
    add_nodes(lab, range(5))
    app = Application(lab)
    app.deploy(_ACCEPTED)
    add_services(lab, range(5))
    lab.plane.stop_controllers()
    for first in (3, 4):  # one in each zone
        node = lab.api.get("Node", f"node-{first:04}")
        names = (f"node-{number:04}" for number in range(first + 2, size, 2))
        clones.multiply(lab, node, ({f"node-{first:04}": name} for name in names))
    _add_speakers(lab, range(5, size))
    _add_services(lab, range(5, size * SERVICES_PER_NODE))
    time.sleep(20)  # for the API server's caches to catch up
    daemon_set = lab.api.get("DaemonSet", "speaker", "metallb-system")
    scheduled = (f"{count}NumberScheduled" for count in ("current", "desired", "updated"))
    counts = dict.fromkeys((*scheduled, "numberAvailable", "numberReady"), size)
    lab.api.patch(daemon_set, {"status": counts}, "status")
    return app


def jobs(app: Application) -> dict[str, Callable[[], Run]]:
    """An idle update-status, one under each hold, and the hook that first finds each hold."""

    def hook(name: str, options: Mapping[str, str], expected: str) -> Run:
        app.options = {**_ACCEPTED, **options}
        run = app.hook(name)
        if run.writes or expected not in " ".join(app.status):
            sys.exit(f"the hook did something else, so its time would mean nothing: {app.status}")
        return run

    found: dict[str, Callable[[], Run]] = {}
    for name, config in _CONFIGS.items():
        found[f"config-changed, {name}"] = partial(hook, "config-changed", *config)
        found[f"update-status, {name}"] = partial(hook, "update-status", *config)
    return found


def _add_speakers(lab: Lab, numbers: range) -> None:
    (pod, *_) = lab.pods("speaker")
    (volume, *_) = re.findall(r"kube-api-access-\w+", str(pod))
    edits = (
        {
            pod["metadata"]["name"]: f"speaker-{number:05}",
            pod["spec"]["nodeName"]: f"node-{number:04}",
            volume: f"kube-api-access-{number:05}",
        }
        for number in numbers
    )
    clones.multiply(lab, pod, edits)


def _add_services(lab: Lab, numbers: range) -> None:
    """Without cluster addresses, which the charm does not read and the API server would repair."""
    service, name, address = lab.api.get("Service", "web-0", "apps"), "web-00000", "198.18.100.100"
    service["metadata"]["name"] = name
    service["spec"] |= {"clusterIP": "None", "clusterIPs": ["None"]}
    clones.store(lab, service)
    lab.api.patch(service, {"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}, "status")
    edits = (
        {name: f"web-{n:05}", address: f"198.18.{100 + n // 150}.{100 + n % 150}"}
        for n in numbers[1:]
    )
    clones.multiply(lab, service, edits)
