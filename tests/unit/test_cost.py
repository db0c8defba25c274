"""What keeps a hook cheap, counted and not timed."""

import json
import subprocess
import sys

import pytest

from lab.hooks import CHECKOUT
from metallb_charm.kube import pages
from metallb_charm.kube.client import Cluster
from metallb_charm.kube.kinds import NODE, POD, SERVICE
from metallb_charm.kube.scheduling import Node
from metallb_charm.live.snapshot import Snapshot
from metallb_charm.metallb.services import Service

from ..lab.helpers import HOME
from .speaker_logs import ANNOUNCED, LACK, RELOAD, log_of


def test_a_hook_imports_nothing_that_only_actions_or_changes_need():
    program = [sys.executable, "-c", "import charm, sys; print(*sys.modules)"]
    loaded = subprocess.check_output(program, cwd=CHECKOUT / "src", text=True).split()
    parts = ("adoption", "cli", "reports.diagnose", "reports.preview", "reports.addresses")
    assert not {"jinja2", "cryptography", *(f"metallb_charm.{p}" for p in parts)} & set(loaded)


def test_a_snapshot_leaves_out_nothing_that_is_used(memory, unit):
    unit.install()
    asking = {"metallb.io/address-pool": "main"}
    memory.add_service("web", "192.0.2.1", local=True, labels={"a": "b"}, annotations=asking)
    cluster = Cluster()
    snapshot = Snapshot(cluster)
    assert snapshot.nodes == list(map(Node.from_object, cluster.list(NODE)))
    assert snapshot.services == list(map(Service.from_object, cluster.list(SERVICE, "apps")))
    pods = list(cluster.list(POD, HOME))
    for pod in pods:
        pod["metadata"].pop("managedFields", None)
    assert [pod.obj for pod in snapshot.pods(HOME)] == pods


def test_pods_share_their_equal_parts():
    env = [{"name": f"V{number}", "value": "x"} for number in range(50)]
    pods = [{"spec": {"containers": [{"name": name, "env": env}]}} for name in "ab"]
    found = pages.slim_pods(json.dumps({"items": pods}).encode())["items"]
    one, other = (pod["spec"]["containers"][0]["env"] for pod in found)
    assert found == pods
    assert one is other


def whole_logs_read(unit, monkeypatch, lacking, change):
    whole = []

    def log(_, pod, container, lines, **__):
        whole.extend([pod["spec"]["nodeName"]] if lines > 10_000 else [])
        return log_of(RELOAD, *[LACK, ANNOUNCED] * (pod["spec"]["nodeName"] == lacking))

    monkeypatch.setattr(Cluster, "log", log)
    unit.config({"log-level": "debug", **change})
    assert (unit.level, unit.writes) == ("blocked", [])
    return whole


@pytest.mark.parametrize("lacking", ["control", "work-1", "work-2"])
def test_the_log_of_the_node_that_should_announce_is_read_first(memory, unit, monkeypatch, lacking):
    unit.install({"l2-interfaces": "eth7"})
    memory.add_service("web", "192.0.2.1", on=[lacking], local=True)
    assert whole_logs_read(unit, monkeypatch, lacking, {}) == [lacking]


def test_a_hold_that_only_a_log_shows_is_counted_beside_another(memory, unit, monkeypatch):
    unit.install({"l2-interfaces": "eth7"})
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    assert "work-1" in whole_logs_read(
        unit, monkeypatch, "work-1", {"controller-node-selector": "a=b"}
    )
    assert unit.message.endswith("2 holds)") or unit.message.endswith("has 2 holds")
    holds = unit.action("preview").data["holds"]
    assert [hold["code"] for hold in holds] == ["no-node", "interface-missing"]
