"""A change of placement alone, on the real DaemonSet controller: the speakers that stay run on."""

import os
import signal
import time

import pytest

from lab.api import eventually

from .helpers import (
    EDGE_TAINT,
    HOME,
    USUAL_SPEAKERS,
    assert_active,
    assert_held,
    install,
    label,
    policy,
    speaker,
    thing,
)

EVICTING = {"key": "drained", "effect": "NoExecute"}
WIDER = {"speaker-tolerations": EDGE_TAINT}
EVERY_NODE = sorted([*USUAL_SPEAKERS, "edge-1", "edge-2"])


def speakers(lab):
    return {pod["spec"]["nodeName"]: pod["metadata"]["uid"] for pod in lab.pods("speaker")}


def assert_kept(lab, app, before, nodes):
    """The DaemonSet is as a fresh one, and has had the time to act on that."""
    assert_active(app)
    time.sleep(0.5)
    now, daemon_set = speakers(lab), speaker(lab)
    assert sorted(now) == nodes
    assert {node: before[node] for node in now.keys() & before}.items() <= now.items()
    assert daemon_set["spec"]["updateStrategy"]["type"] == "RollingUpdate"
    assert daemon_set["status"]["updatedNumberScheduled"] == len(nodes)


def test_speakers_stay_through_every_kind_of_placement(lab, app):
    install(app)
    for change, nodes in [
        (WIDER, EVERY_NODE),
        ({"speaker-node-selector": "zone=a"}, ["edge-1", "work-1"]),
        ({"speaker-node-selector": "edge=true"}, ["edge-1", "edge-2"]),
        ({"speaker-node-selector": "zone=b", "speaker-tolerations": None}, ["work-2"]),
        ({"speaker-node-selector": None}, USUAL_SPEAKERS),  # a template that it has had before
    ]:
        before = speakers(lab)
        app.options = {k: v for k, v in (app.options | change).items() if v is not None}
        assert app.action("preview").data["restarts"] == []
        app.config({})
        assert_kept(lab, app, before, nodes)
    assert app.hook().writes == []

    before = speakers(lab)
    app.config({"log-level": "debug"})
    assert not before.items() & speakers(lab).items()


def test_a_kept_pod_has_the_tolerations_that_it_should(lab, app):
    install(app)
    before = speakers(lab)
    app.config({"speaker-tolerations": "drained:NoExecute"})
    lab.api.patch(thing("Node", "work-1"), {"spec": {"taints": [EVICTING]}})
    time.sleep(1.5)
    assert_kept(lab, app, before, USUAL_SPEAKERS)

    # The pod cannot lose it again, but the DaemonSet evicts by its template.
    app.config({"speaker-tolerations": None})
    assert_kept(lab, app, before, ["control", "work-2"])
    lab.api.patch(thing("Node", "work-2"), {"spec": {"taints": [EVICTING]}})
    eventually(lambda: lab.nodes_with("speaker") == ["control"], "the eviction")


def test_a_time_limit_that_changes_restarts_them(lab, app):
    def tolerating(seconds):
        limited = {**EVICTING, "operator": "Exists", "tolerationSeconds": seconds}
        return {"speaker-tolerations": str([limited])}

    install(app, tolerating(600))
    before = speakers(lab)
    app.options |= tolerating(5)
    assert len(app.action("preview").data["restarts"]) == len(before)
    app.config({})
    assert_active(app)
    assert not before.items() & speakers(lab).items()


def test_a_kept_pod_that_its_kubelet_turns_down_is_replaced(lab, app):
    """A kubelet that restarts judges each pod by the pod's own, old, nodeSelector."""
    install(app, {"speaker-node-selector": "disk=ssd"})
    app.config({"speaker-node-selector": "zone=a"})
    label(lab, "work-1", {"disk": None})
    (pod,) = lab.pods("speaker")
    assert pod["spec"]["nodeSelector"]["disk"] == "ssd"
    lab.api.patch(pod, {"status": {"phase": "Failed", "reason": "NodeAffinity"}}, "status")
    eventually(lambda: "zone" in str([p["spec"] for p in lab.pods("speaker")]), "its successor")


@pytest.mark.parametrize("writes", [4, 5, 7])
def test_a_hook_that_is_killed_on_the_way_restarts_none(lab, app, proxy, writes):
    install(app)
    before, process = speakers(lab), []
    proxy.after_write = lambda: proxy.writes == writes and os.kill(process[0], signal.SIGKILL)
    app.options |= WIDER
    app.connect_through(proxy.url)
    assert app.hook("config-changed", on_start=process.append).exit_code == -signal.SIGKILL
    eventually(lambda: lab.nodes_with("speaker") == EVERY_NODE, "the new speakers")
    before |= {node: uid for node, uid in speakers(lab).items() if node not in before}
    eventually(lambda: app.hook() and app.status[0] == "active", "the rest")
    assert_kept(lab, app, before, EVERY_NODE)


def test_a_policy_against_editing_pods_holds_the_change(lab, app):
    install(app)
    before = speakers(lab)
    probe = thing("Pod", "probe", HOME, spec={"containers": [{"name": "a", "image": "a"}]})
    policy(lab, "pods", "oldObject == null && object.metadata.name != 'probe'", probe)
    assert_held(app, app.config(WIDER), "cannot be relabelled", "house rules")
    app.action("reconcile", force=True)
    assert_active(app)
    assert sorted(speakers(lab)) == EVERY_NODE
    assert not before.items() & speakers(lab).items()


@pytest.mark.slow
def test_a_speaker_that_is_pending_is_not_kept_to_wait_on_the_old_selector(lab, app):
    def room_on(node, pods):
        lab.api.patch(thing("Node", node), {"status": {"allocatable": {"pods": pods}}}, "status")

    label(lab, "control", {"old": "", "new": ""})
    label(lab, "work-1", {"old": "", "new": ""})
    room_on("control", "0")
    app.patience = 0
    install(app, {"speaker-node-selector": "old="})
    assert lab.nodes_with("speaker") == ["(pending)", "work-1"]
    app.config({"speaker-node-selector": "new="})
    label(lab, "control", {"old": None})
    room_on("control", "110")
    eventually(lambda: lab.nodes_with("speaker") == ["control", "work-1"], "the speaker")
