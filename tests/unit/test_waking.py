"""When the charm asks to be woken, and what it says while a change is under way."""

import pytest

from lab.memory.store import Failure

from ..lab.helpers import EDGE_TAINT, HOME
from .statuses import follow

TO_THE_EDGE = {"speaker-node-selector": "edge=true", "speaker-tolerations": EDGE_TAINT}


def test_at_rest_there_is_no_timer(serving):
    assert (serving.level, serving.timer.is_set) == ("active", False)
    serving.config({"speaker-node-selector": "no=such-node"})
    assert (serving.level, serving.timer.is_set) == ("blocked", False)
    serving.config({"speaker-node-selector": "", "log-level": "loud"})
    assert (serving.level, serving.timer.is_set) == ("blocked", False)


def test_a_slow_roll_is_active_only_once_its_last_pod_is_ready(memory, serving):
    memory.kubelet.ready_seconds, serving.patience = 25, 0
    serving.config({"log-level": "debug"})
    *earlier, last = follow(serving)
    assert {level for level, _ in earlier} == {"maintenance"}
    assert last == ("active", "controller 1/1 ready, speaker 3/3 ready, 1 pool")


@pytest.mark.parametrize("component", ["controller", "speaker"])
def test_a_woken_hook_ends_the_change_as_soon_as_the_pod_is_ready(memory, serving, component):
    serving.config({"speaker-node-selector": "zone=a"})
    memory.kubelet.ready_seconds, serving.patience = 15, 0
    serving.config({f"{component}-pod-labels": "a=b"})
    assert serving.level == "maintenance"
    memory.advance(1)
    serving.hook()
    assert serving.level == "active"
    (pod,) = memory.pods(component)
    assert not memory.clock.is_older(pod["status"]["conditions"][-1]["lastTransitionTime"], 1.3)


def test_the_status_is_set_as_each_stage_begins(serving):
    serving.config(TO_THE_EDGE)
    assert [status.message for status in serving.statuses[:-1]] == [
        "recording the config",
        "moving speakers, step 1 of 2: starting the new ones",
        "moving speakers, step 2 of 2: stopping the old ones",
        "keeping the speaker pods that stay",
        "finishing the move",
        "confirming the change",
    ]


def test_an_outage_is_watched_more_closely_than_a_stuck_change(memory, serving):
    memory.kubelet.unpullable.add("mirror")
    serving.config({"image-registry": "mirror.example"})
    assert (serving.level, serving.timer.pace.longest) == ("blocked", 300)
    memory.kubelet.crashing.add("speaker")
    memory.advance()
    serving.hook()
    assert serving.timer.pace.longest < 60


def test_a_change_goes_on_by_itself_while_newer_config_is_held(memory, serving):
    memory.kubelet.ready_seconds, serving.patience = 25, 0
    serving.config(TO_THE_EDGE)
    serving.config({"log-level": "loud"})
    assert {level for level, _ in follow(serving)} == {"blocked"}
    assert memory.nodes_with("speaker") == ["edge-1", "edge-2"]


def test_a_victim_that_comes_during_a_wait_holds_the_rest_of_that_hook(memory, serving):
    def add_a_local_service():
        if str(memory.writes[-1]) == "apply DaemonSet speaker":
            memory.after_write = lambda: None
            memory.add_service("local", "192.0.2.2", on=["work-1"], local=True)

    memory.after_write = add_a_local_service
    serving.config(TO_THE_EDGE)
    assert serving.level == "blocked"
    assert "apps/local" in serving.message
    assert "work-1" in memory.nodes_with("speaker")


def test_an_api_server_that_is_away_is_tried_again(memory, serving):
    def fail(*_):
        raise Failure(503, "away")

    memory.rest.before_request = fail
    serving.hook()
    assert (serving.level, serving.timer.is_set) == ("waiting", True)


def test_a_pod_of_a_deleted_node_is_no_reason_to_delete_the_node(memory, serving, monkeypatch):
    monkeypatch.setattr(memory.kubelet, "tend", lambda _: None)  # the collector takes a minute
    (pod,) = (pod for pod in memory.pods("speaker") if pod["spec"]["nodeName"] == "control")
    memory.collect(pod)
    memory.drop(memory.get("Node", "control"))
    memory.advance(60)
    report = serving.action("diagnose").data
    name = pod["metadata"]["name"]
    assert report["faults"] == []
    assert report["temporary"] == [f"pod {name} remains from deleted node control"]

    memory.advance(600)
    assert memory.get("Pod", name, HOME)
    (fault,) = serving.action("diagnose").data["faults"]
    assert fault["problem"].endswith("check its finalizers")
