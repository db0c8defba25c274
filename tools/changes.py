"""How long a change takes where pods are slow, beside `helm upgrade --wait` of the same objects."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import yaml

from lab import binaries, cluster
from lab.api import Obj, eventually
from lab.cluster import Lab
from lab.juju import Application
from metallb_charm import config
from metallb_charm.ownership import Owner
from metallb_charm.render import render
from metallb_charm.reports.layout import table

Options = Mapping[str, str]
Row = tuple[str, str, str, str, str]

_FIRST = {"iprange": "198.18.0.0/24", "speaker-node-selector": "zone=old"}
# Each with the seconds that a pod takes to start. The controller is left as it is.
_CHANGES: dict[str, tuple[int, Options]] = {
    "roll 3 speakers, 25 s each": (25, {"speaker-pod-labels": "team=net"}),
    "move to 4 other nodes, 60 s each": (60, {"speaker-node-selector": "zone=new"}),
    "add 3 nodes to those 4, 25 s each": (25, {"speaker-node-selector": ""}),
}
_OUTAGE_SECONDS = 120


class Helm:
    """A release of what the charm would install."""

    def __init__(self, lab: Lab) -> None:
        self._lab, self._chart = lab, lab.plane.folder / "chart"
        self._program = binaries.helm()
        (self._chart / "templates").mkdir(parents=True)
        (self._chart / "Chart.yaml").write_text("{apiVersion: v2, name: metallb, version: 1.0.0}")

    def write(self, options: Options) -> None:
        objects = render(config.parse(options), Owner("net", "metallb")).manifest
        (self._chart / "templates/all.yaml").write_text(yaml.safe_dump_all(objects))

    def upgrade(self) -> None:
        command = ["upgrade", "--install", "--wait", "metallb", str(self._chart)]
        variables = {"KUBECONFIG": str(self._lab.api.kubeconfig), "HOME": str(self._chart.parent)}
        subprocess.run([self._program, *command], env=variables, check=True, capture_output=True)


def main() -> None:
    """Print two rows for each change, and one for the end of an outage."""
    ours, helms = list(_with_charm()), list(_with_helm())
    rows = [row for pair in zip(ours, helms, strict=False) for row in pair] + ours[len(helms) :]
    header = ("Slow pods", "SECONDS", "AFTER THE LAST POD", "LONGEST HOOK", "SPEAKERS STARTED")
    print(f"\n{table(header, rows)}", flush=True)


def _with_charm() -> Iterator[Row]:
    with _lab() as lab:
        app = Application(lab, has_juju_exec=True)
        app.deploy(_FIRST)

        def timed(title: str, act: Callable[[], object]) -> Row:
            def until_active() -> None:
                act()
                eventually(lambda: app.status[0] == "active", "the end", 600)

            app.history, app.wakes = [], []
            seconds, lag, started = _timed(lab, until_active)
            if "warning" in app.status[1]:
                sys.exit(f"the change is not over, so its time would mean nothing: {app.status}")
            longest = max(run.seconds for run in (*app.history, *app.wakes))
            return title, seconds, lag, f"{longest:.0f}", started

        for title, (seconds, options) in _CHANGES.items():
            lab.kubelet.start_seconds = seconds
            yield timed(title, partial(app.config, options))
        lab.kubelet.fail("speaker", "CrashLoopBackOff")
        eventually(lambda: app.hook() and app.status[0] == "blocked", "the outage to show")
        time.sleep(_OUTAGE_SECONDS)
        yield timed(f"an outage ends after {_OUTAGE_SECONDS} s", lab.kubelet.recover)


def _with_helm() -> Iterator[Row]:
    with _lab() as lab:
        helm, options = Helm(lab), dict(_FIRST)
        helm.write(options)
        helm.upgrade()
        for start_seconds, change in _CHANGES.values():
            lab.kubelet.start_seconds = start_seconds
            helm.write(options := {**options, **change})
            seconds, lag, started = _timed(lab, helm.upgrade)
            yield "  helm upgrade --wait", seconds, lag, "", started


@contextmanager
def _lab() -> Iterator[Lab]:
    with cluster.start() as lab:
        zones = ["old"] * 3 + ["new"] * 4
        lab.add_nodes(*(cluster.node(f"node-{n}", {"zone": z}) for n, z in enumerate(zones)))
        yield lab


def _timed(lab: Lab, change: Callable[[], None]) -> tuple[str, str, str]:
    """Return its seconds, those after the last speaker became ready, and how many became so."""

    def is_ready(pod: Obj) -> bool:
        return any(status["ready"] for status in pod["status"].get("containerStatuses", []))

    def note(pod: Obj) -> None:
        if pod["metadata"]["labels"].get("component") == "speaker" and is_ready(pod):
            ready.setdefault(pod["metadata"]["uid"], time.monotonic())

    start, stop = time.monotonic(), threading.Event()
    ready = {pod["metadata"]["uid"]: start for pod in filter(is_ready, lab.pods("speaker"))}
    before = len(ready)
    lab.api.watch("Pod", note, stop)
    change()
    end = time.monotonic()
    stop.set()
    return f"{end - start:.0f}", f"{end - max(ready.values()):.0f}", str(len(ready) - before)
