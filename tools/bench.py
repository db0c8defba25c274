"""Time the hooks on the lab, beside an empty charm, Helm, stock ops.manifest and kubectl."""

import argparse
import itertools
import os
import platform
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import yaml

from lab import binaries, cluster
from lab.api import eventually
from lab.cluster import Lab
from lab.hooks import Run
from lab.juju import Application
from metallb_charm import bundle
from metallb_charm.reports.layout import table

from . import changes, crowd, growth, held
from .helm import Helm

EMPTY, IDLE = "empty ops charm", "update-status"


def main() -> None:
    """Print the tables of each part."""
    parts: dict[str, Callable[[int, int], None]] = {
        "growth": lambda *_: growth.main(),
        "hooks": _usual_hooks,
        "others": _other_tools,
        "held": _held_hooks,
        "changes": lambda *_: changes.main(),
    }
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--size", type=int, default=5000, help="nodes of the largest site")
    for name in parts:
        parser.add_argument(f"--{name}", action="store_true", help="run only the parts so named")
    given = vars(parser.parse_args())
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in [name for name in parts if given[name]] or parts:
        parts[name](given["size"], given["rounds"])


def _held_hooks(size: int, rounds: int) -> None:
    services = size * held.SERVICES_PER_NODE
    with cluster.start() as lab:
        jobs = {EMPTY: _baseline(lab, "empty").hook, **held.jobs(crowd.deploy(lab, size, services))}
        _measure(f"{size} nodes, {services} Services", jobs, rounds)


def _usual_hooks(size: int, rounds: int) -> None:
    for nodes, services in ((crowd.FEW, crowd.FEW), (size // 10, size // 5), (size, size)):
        with cluster.start() as lab:
            _hooks_of_site(lab, nodes, services, rounds)


def _hooks_of_site(lab: Lab, nodes: int, services: int, rounds: int) -> None:
    empty, app = _baseline(lab, "empty"), crowd.deploy(lab, nodes, services)
    usual = {EMPTY: empty.hook, IDLE: lambda: _active(app, app.hook())}
    actions = {
        "preview of a selector": lambda: app.action("preview", config="node-selector: zone=a"),
        "diagnose": lambda: app.action("diagnose"),
    }
    _measure(f"{nodes} nodes, {services} Services", usual | actions, rounds)
    if nodes > crowd.FEW:  # its controllers are stopped
        return
    selectors = itertools.cycle(["example.com/label-0=some-value", ""])  # on every node
    change = {"a new node-selector": lambda: app.config({"node-selector": next(selectors)})}
    _measure("The same, with a change", {EMPTY: empty.hook, **change}, rounds)
    with _related(app):
        _measure("The same, with both relations", usual, rounds)
    with _node_down(lab, app):
        _measure("The same, with a node down", usual, rounds)


def _other_tools(_: int, rounds: int) -> None:
    with cluster.start() as lab:
        crowd.add_nodes(lab)
        helm, empty, stock = Helm(lab), _baseline(lab, "empty"), _baseline(lab, "stock")
        helm.write(crowd.CONFIG)
        apply = ("apply", "--server-side", "--force-conflicts", "-R", "-f")
        ways: dict[str, Callable[[], Run]] = {
            "helm upgrade --wait": lambda: _timed(helm.upgrade),
            "stock ops.manifest": stock.hook,
            "kubectl apply": lambda: _timed(lambda: lab.kubectl(*apply, f"{stock.charm}/upstream")),
        }
        for name, job in ways.items():  # one after the other, or each would undo the others' work
            _measure("The same objects, unchanged", {EMPTY: empty.hook, name: job}, rounds)


def _measure(title: str, jobs: Mapping[str, Callable[[], Run]], rounds: int) -> None:
    """Jobs take turns, so that a slow moment of the machine hits them alike."""
    runs: dict[str, list[Run]] = {name: [] for name in jobs}
    for _, (name, job) in itertools.product(range(rounds + 1), jobs.items()):
        runs[name].append(job())
        if runs[name][-1].failure:
            sys.exit(f"{name} failed: {runs[name][-1].failure}")
    seconds = {
        name: statistics.median(run.seconds for run in each[1:]) for name, each in runs.items()
    }
    rows = [
        (
            name,
            f"{seconds[name]:.2f}",
            f"{seconds[name] / seconds[EMPTY]:.1f}",
            *(
                max(len(getattr(run, part)) for run in each[1:])
                for part in ("requests", "writes", "commands")
            ),
            f"{max(run.peak_megabytes for run in each[1:]):.0f}",
        )
        if each[0].commands
        else (name, f"{seconds[name]:.2f}", f"{seconds[name] / seconds[EMPTY]:.1f}", "", "", "", "")
        for name, each in runs.items()
    ]
    header = (title, "SECONDS", "x EMPTY", "REQUESTS", "WRITES", "COMMANDS", "PEAK MB")
    print(f"\n{table(header, rows)}", flush=True)


def _active(app: Application, run: Run) -> Run:
    if app.status[0] != "active":
        sys.exit(f"the charm is not active, so its time would mean nothing: {app.status}")
    return run


@contextmanager
def _related(app: Application) -> Iterator[None]:
    consumers = {"metrics-endpoint": "prometheus", "grafana-dashboard": "grafana"}
    relations = [app.integrate(*pair) for pair in consumers.items()]
    yield
    for relation in relations:
        app.remove_relation(relation)


@contextmanager
def _node_down(lab: Lab, app: Application) -> Iterator[None]:
    """A node that has a speaker and no controller, as it looks once its kubelet is silent."""
    name = max(set(lab.nodes_with("speaker")) - set(lab.nodes_with("controller")))
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}

    def report(state: str, *, is_warned: bool) -> None:
        conditions = [{"type": "Ready", "status": state}]
        lab.api.patch(node, {"status": {"conditions": conditions}}, "status")

        def shows() -> bool:
            app.hook()
            return (name in app.status[1]) == is_warned

        eventually(shows, f"the status to follow {name}")

    lab.kubelet.keep_unready(name)
    report("Unknown", is_warned=True)
    yield
    lab.kubelet.recover()
    report("True", is_warned=False)


def _baseline(lab: Lab, name: str) -> Application:
    charm = lab.plane.folder / name
    (manifests := charm / "upstream" / "manifests" / "v1").mkdir(parents=True)
    (manifests / "metallb.yaml").write_text(yaml.safe_dump_all(bundle.objects("v0.16.1")))
    (charm / "src").mkdir()
    shutil.copy(Path(__file__).with_name("baselines") / f"{name}.py", charm / "src" / "charm.py")
    (charm / "metadata.yaml").write_text(f"name: {name}")
    (charm / "config.yaml").write_text("options: {}")
    application = Application(lab, name, charm=charm)
    application.provision()
    return application


def _timed(job: Callable[[], object]) -> Run:
    started = time.perf_counter()
    job()
    return Run(0, "", time.perf_counter() - started, 0, [], [])


if __name__ == "__main__":
    try:
        main()
    except binaries.Unavailable as advice:
        sys.exit(f"The benchmark needs the control plane: {advice}")
    except KeyboardInterrupt:
        sys.exit(130)
