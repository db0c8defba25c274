"""The in-memory cluster does what the tests on it rely on."""

import pytest

from metallb_charm.kube.client import Cluster, WebhookDown
from metallb_charm.kube.kinds import NODE

from ..lab.helpers import HOME, USUAL_SPEAKERS, in_home, thing, uids
from ..samples import pool


def restart(memory, **spec):
    template = {"metadata": {"annotations": {"restarted": "now"}}}
    speaker = memory.get("DaemonSet", "speaker", HOME)
    memory.patch(speaker, {"spec": {"template": template, **spec}})


def test_an_apply_drops_only_what_its_manager_alone_had_set(memory):
    def settings(**data):
        return thing("ConfigMap", "settings", "default", data=data)

    memory.apply(settings(a="1", b="1", c="1"), "one")
    memory.apply(settings(b="1"), "other")
    memory.patch(settings(), {"data": {"c": "2"}}, "editor")
    result = memory.apply(settings(d="1"), "one")
    assert result["data"] == {"b": "1", "c": "2", "d": "1"}
    owned = {e["manager"]: e["fieldsV1"]["f:data"] for e in result["metadata"]["managedFields"]}
    assert owned == {"one": {"f:d": {}}, "other": {"f:b": {}}, "editor": {"f:c": {}}}
    assert memory.apply(settings(d="1"), "one") == result


def test_lists_come_in_pages_and_are_filtered(memory, monkeypatch):
    monkeypatch.setattr("metallb_charm.kube.client.PAGE", 1)
    found = Cluster().list(NODE, labels="zone in (a,b),edge", fields="metadata.name!=x")
    assert [node["metadata"]["name"] for node in found] == ["edge-1", "edge-2"]
    assert len(memory.rest.requests) == 2


def test_a_daemon_set_rolls_one_node_at_a_time(memory, unit):
    unit.install()
    before, ready = uids(memory.pods("speaker")), set()
    memory.after_step = lambda: ready.add(
        memory.get("DaemonSet", "speaker", HOME)["status"]["numberAvailable"]
    )
    restart(memory)
    memory.advance()
    assert ready == {2, 3}
    assert memory.nodes_with("speaker") == USUAL_SPEAKERS
    assert set(uids(memory.pods("speaker"))).isdisjoint(before)


@pytest.mark.parametrize(("strategy", "kept"), [("RollingUpdate", 2), ("OnDelete", 3)])
def test_a_stalled_pod_or_on_delete_stops_the_roll(memory, unit, strategy, kept):
    unit.install()
    before = uids(memory.pods("speaker"))
    memory.kubelet.stalled.update(USUAL_SPEAKERS)
    restart(memory, updateStrategy={"type": strategy})
    memory.advance()
    assert len(set(uids(memory.pods("speaker"))).intersection(before)) == kept


@pytest.mark.parametrize("orphan", [False, True])
def test_pods_go_with_their_daemon_set_unless_they_are_orphaned(memory, unit, orphan):
    unit.install()
    memory.delete(memory.get("DaemonSet", "speaker", HOME), orphan=orphan)
    memory.advance()
    assert memory.nodes_with("speaker") == (USUAL_SPEAKERS if orphan else [])


def test_the_webhook_needs_a_ready_controller(memory, unit):
    unit.install()
    memory.kubelet.crashing.add("controller")
    memory.advance()
    with pytest.raises(WebhookDown):
        Cluster().apply(in_home(pool("more", "203.0.113.0/28")))
