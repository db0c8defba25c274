"""In a large cluster a hold is upheld by a look at a few Services, and lifted by a look at all."""

from unittest.mock import patch

import pytest

from lab.cluster import node
from metallb_charm.kube.client import PAGE, Cluster
from metallb_charm.live import snapshot

from ..lab.helpers import HOME, RANGE
from ..samples import network, pool

NAMES = [f"web-{number}" for number in range(1, 7)]
LARGE = {"services", "pods"}
NARROWED = {"iprange": "192.0.2.8/29"}
UNADVERTISED = {"iprange": "", **network(pool("net-metallb", RANGE))}


@pytest.fixture
def large(memory, unit, monkeypatch, tmp_path):
    monkeypatch.setattr(snapshot, "SAMPLE_SERVICES", 2)
    unit.folder = tmp_path
    for number, name in enumerate(NAMES, 1):
        memory.add_service(name, f"192.0.2.{number}", on=["work-1"])
    return unit.install()


def whole_lists(unit, event="update_status"):
    """Fire a hook, and return which of the large kinds it has listed to their end."""
    with patch.object(Cluster, "list", autospec=True, side_effect=Cluster.list) as spy:
        unit.hook(event)
    whole = (call for call in spy.mock_calls if call.kwargs["page"] == PAGE)
    return {call.args[1].plural for call in whole if not call.kwargs["labels"]} & LARGE


def delete(memory, *names):
    for name in names:
        memory.delete(memory.get("Service", name, "apps"))


@pytest.mark.parametrize("change", [NARROWED, UNADVERTISED, {"node-selector": "a=b"}])
def test_a_hold_that_stands_takes_no_list_of_services_or_pods(large, change):
    large.config(change)
    first = large.whole_message
    assert whole_lists(large) == set()
    assert (large.level, large.writes) == ("blocked", [])
    assert large.whole_message.split("; ")[0] == first.split("; ")[0].replace("and 3", "and")


def test_every_other_hook_counts_the_victims(large):
    large.config(NARROWED)
    assert "services" in whole_lists(large, "config_changed")
    assert "and 3 more" in large.whole_message


def test_a_hold_outlasts_the_services_that_it_named(memory, large):
    large.config(NARROWED)
    delete(memory, *NAMES[:-1])
    memory.add_service("safe-1", "192.0.2.9")
    memory.add_service("safe-2", "192.0.2.10")
    for lists in (LARGE, set()):
        assert whole_lists(large) == lists
        assert (large.level, large.writes) == ("blocked", [])
        assert "Service apps/web-6 (192.0.2.6);" in large.message


def test_a_hold_ends_with_its_last_victim(memory, large):
    large.config(NARROWED)
    delete(memory, *NAMES)
    large.hook()
    (live,) = memory.all("IPAddressPool")
    assert (large.level, live["spec"]["addresses"]) == ("active", [NARROWED["iprange"]])
    assert not (large.folder / ".hold").exists()


def test_a_hold_ends_with_a_node_that_fits(memory, large):
    large.config({"controller-node-selector": "a=b"})
    memory.put(node("new", {"a": "b"}))
    large.hook()
    assert (large.level, memory.nodes_with("controller")) == ("active", ["new"])


def test_what_was_forced_is_not_held_by_a_reminder_that_is_left(memory, large):
    large.config(NARROWED)
    reminder = (large.folder / ".hold").read_bytes()
    memory.kubelet.stalled.update(memory.nodes_with("speaker"))
    large.change(config={**large.state.config, "log-level": "debug"})
    large.patience = 0
    large.action("reconcile", force=True)
    (large.folder / ".hold").write_bytes(reminder)
    large.hook()
    assert large.level == "maintenance", large.whole_message


def test_drift_is_repaired_meanwhile(memory, large):
    large.config(NARROWED)
    memory.delete(memory.get("L2Advertisement", "net-metallb", HOME))
    large.hook()
    assert (large.level, large.writes) == ("blocked", ["apply L2Advertisement net-metallb"])


@pytest.mark.parametrize("content", [b"", b"[1]", b'["address-lost", ["a/b/c", "/", "%/ "]]'])
def test_a_damaged_reminder_only_costs_time(large, content):
    large.config(NARROWED)
    (large.folder / ".hold").write_bytes(content)
    large.hook()
    assert (large.level, large.writes) == ("blocked", [])
    assert "and 3 more" in large.whole_message


def test_a_small_cluster_keeps_no_reminder(serving, tmp_path):
    serving.folder = tmp_path
    serving.config(NARROWED)
    assert (serving.level, list(tmp_path.glob(".hold"))) == ("blocked", [])
