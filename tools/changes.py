"""How long each change takes on real nodes, and what clients feel of it, beside Helm."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from statistics import median
from typing import NamedTuple

import yaml

from lab import binaries
from lab.api import ApiError, Obj, eventually
from lab.cluster import node
from lab.juju import Application
from lab.traffic import cluster
from lab.traffic.clients import ECHO_POD, PORT, Felt
from lab.traffic.cluster import TrafficLab
from lab.traffic.network import ROUTER_ADDRESS
from metallb_charm.reports.layout import table

from .helm import Helm, Options, rendered

Change = Callable[[Options], None]  # returns once the change is over

_PULL_SECONDS = 10
_REST_SECONDS = 4  # after a change, in which a late harm would still be counted
_TAINT = "dedicated=edge:NoSchedule"
_NODES = [
    node("node-1", {"site": "main", "rack": "a"}),
    node("node-2", {"site": "main", "rack": "a"}),
    node("node-3", {"site": "main", "rack": "b"}),
    node("edge", {"site": "edge"}, [_TAINT]),
]
_ON_LAYER2 = [f"192.0.2.{n}" for n in range(1, 7)]
_ROUTED = [f"198.51.100.{n}" for n in range(1, 7)]
_NETWORK = [
    ("v1beta1", "IPAddressPool", {"addresses": ["198.51.100.0/28"]}),
    ("v1beta1", "BGPAdvertisement", {"ipAddressPools": ["routed"]}),
    ("v1beta2", "BGPPeer", {"myASN": 64500, "peerASN": 64501, "peerAddress": ROUTER_ADDRESS}),
]
_FIRST = {
    "metallb-release": "v0.15.3",
    "iprange": "192.0.2.0/28",
    "network-config": yaml.safe_dump_all(
        {
            "apiVersion": f"metallb.io/{v}",
            "kind": kind,
            "metadata": {"name": "routed"},
            "spec": spec,
        }
        for v, kind, spec in _NETWORK
    ),
}
_CHANGES = [
    ("upgrade by one release", {"metallb-release": "v0.16.1"}),
    # Five times, since the resets of a restart hang on a race in the starting speaker.
    *(("log-level", {"log-level": level}) for level in ("warn", "info", "warn", "info", "warn")),
    ("a new selector, the same nodes", {"speaker-node-selector": "site=main"}),
    ("three nodes to two", {"speaker-node-selector": "rack=a"}),
    (
        "to a node that must pull",
        {"speaker-node-selector": "site=edge", "speaker-tolerations": _TAINT},
    ),
    ("log-level, one speaker", {"log-level": "info"}),
]


class _Figures(NamedTuple):
    seconds: float
    layer2: Felt | None = None
    routed: Felt | None = None


def main() -> None:
    """Print a row for each change. Each cell has the charm's figure, and then Helm's."""
    try:
        cluster.check_machine()
    except binaries.Unavailable as advice:
        print(f"\nChanges were NOT measured, since there is no traffic lab: {advice}")
        return
    ours, helms = _medians(_measured(_with_charm)), _medians(_measured(_with_helm))
    rows = []
    for title in ours:
        (own_time, helms_time), *counts = zip(ours[title], helms[title], strict=True)
        cells = (f"{own:.0f} / {other:.0f}" for own, other in counts)
        times = f"{own_time:.1f} / {helms_time:.1f}", f"{own_time / helms_time:.2f}"
        rows.append((title, *times, *cells))
    header = ("SECONDS", "RATIO", "L2 RESET", "FAILED WARM", "COLD", "BGP RESET", "FAILED")
    print(f"\n{table(('Charm / Helm', *header), rows)}", flush=True)


def _medians(measured: Iterator[_Figures]) -> dict[str, list[float]]:
    """Return, by change, the seconds and then each count."""
    runs = defaultdict(list)
    for title, figures in zip(["install", *(t for t, _ in _CHANGES)], measured, strict=True):
        runs[title].append((figures.seconds, *_counts(figures)))
    return {title: list(map(median, zip(*found, strict=True))) for title, found in runs.items()}


def _counts(figures: _Figures) -> tuple[int, ...]:
    _, layer2, routed = figures
    if not (layer2 and routed):
        return (0,) * 5  # nothing is served before an install
    return layer2.reset, layer2.warm.failed, layer2.cold.failed, routed.reset, routed.failed


def _measured(installer: Callable[[TrafficLab], Change]) -> Iterator[_Figures]:
    with cluster.start() as lab:
        lab.add_nodes(*_NODES)
        lab.add_router()
        _add_services(lab)
        lab.registry.pull_seconds = _PULL_SECONDS
        change, options = installer(lab), dict(_FIRST)
        yield _Figures(_seconds(change, options))
        _add_network_if_missing(lab)
        with lab.clients(_ON_LAYER2), lab.clients(_ROUTED, ROUTER_ADDRESS):
            time.sleep(_REST_SECONDS)  # until every speaker has sent its routes
        for _, more in _CHANGES:
            with lab.clients(_ON_LAYER2) as layer2, lab.clients(_ROUTED, ROUTER_ADDRESS) as routed:
                seconds = _seconds(change, options := options | more)
                time.sleep(_REST_SECONDS)
            yield _Figures(seconds, layer2, routed)


def _with_charm(lab: TrafficLab) -> Change:
    app = Application(lab, has_juju_exec=True)
    app.provision()

    def change(options: Options) -> None:
        app.config(options)
        eventually(lambda: app.status[0] == "active", "the unit to be active", 300)

    return change


def _with_helm(lab: TrafficLab) -> Change:
    helm = Helm(lab)

    def change(options: Options) -> None:
        helm.write(options)
        helm.upgrade()

    return change


def _seconds(change: Change, options: Options) -> float:
    start = time.monotonic()
    change(options)
    return time.monotonic() - start


def _add_services(lab: TrafficLab) -> None:
    """Every other one is `Local`. They share a pod on each node."""

    def add(kind: str, name: str, spec: Obj) -> None:
        metadata = {"name": name, "namespace": "apps", "labels": {"run": "echo"}}
        lab.api.create({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec})

    lab.add_namespace("apps")
    for name in lab.nodes:
        add("Pod", name, {"nodeName": name, **ECHO_POD})
    for number, address in enumerate([*_ON_LAYER2, *_ROUTED]):
        spec = {"type": "LoadBalancer", "loadBalancerIP": address, "ports": [{"port": PORT}]}
        policy = {"externalTrafficPolicy": "Local" if number % 2 else "Cluster"}
        add("Service", f"echo-{number}", spec | policy | {"selector": {"run": "echo"}})


def _add_network_if_missing(lab: TrafficLab) -> None:
    """Helm leaves that to its user, once the webhook answers. It is not counted in its time."""

    def is_there(obj: Obj) -> bool:
        with suppress(ApiError):
            name, namespace = obj["metadata"]["name"], obj["metadata"]["namespace"]
            return bool(lab.api.get(obj["kind"], name, namespace) or lab.api.create(obj))
        return False

    eventually(lambda: all(map(is_there, rendered(_FIRST).network)), "the webhook", 180)
