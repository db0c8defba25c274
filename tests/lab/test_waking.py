"""With slow pods, and update-status an hour away: no test here fires it, unless it says so."""

import os
import signal

import pytest

from lab.api import eventually
from lab.cluster import node
from lab.juju import Application

from ..samples import network, pool, resource
from .helpers import (
    EDGE_TAINT,
    HOME,
    RANGE,
    add_service,
    controller,
    install,
    names,
    wait_for_webhook,
)

UNTIL_RECOVERY = 600  # seconds
TO_THE_EDGE = {"speaker-node-selector": "edge=true", "speaker-tolerations": EDGE_TAINT}


@pytest.fixture
def app(lab):
    app = Application(lab, has_juju_exec=True)
    install(app)
    assert app.settle()[0] == "active"
    add_service(lab, "web", "192.0.2.1", on="work-1")
    return app


def assert_at_rest(app):
    assert app.settle()[0] == "active", app.status
    assert "warning" not in app.status[1]
    eventually(lambda: not app.units[0].processes(), "the timer to end", 3)


def test_a_slow_move_ends_by_itself_and_starts_each_speaker_once(lab, app):
    lab.kubelet.start_seconds = UNTIL_RECOVERY
    run = app.config(TO_THE_EDGE)
    assert run.statuses[0] == ("maintenance", "recording the config")
    assert app.status[1].startswith("moving speakers, step 1 of 2"), app.status

    report = app.action("diagnose").data
    assert report["change"]["stage"].startswith("moving speakers, step 1 of 2")
    assert report["faults"] == []
    assert report["temporary"] == [f"speaker is not ready on edge-{n}" for n in (1, 2)]
    assert app.action("reconcile").data["finished"] is False

    first = names(pod for pod in lab.pods("speaker") if "edge" in pod["spec"]["nodeName"])
    lab.add_nodes(node("edge-3", {"edge": "true"}, [EDGE_TAINT]))
    eventually(lambda: "edge-3" in lab.nodes_with("speaker"), "a speaker on the node that joins")
    lab.kubelet.recover()
    assert_at_rest(app)
    assert lab.nodes_with("speaker") == ["edge-1", "edge-2", "edge-3"]
    assert set(first) < set(names(lab.pods("speaker")))
    assert app.action("diagnose").data["change"] is None
    assert app.action("reconcile").data["finished"] is True


def test_an_action_that_is_cut_off_in_a_pool_swap_is_finished(lab, app, proxy):
    def kill_once_paused():
        if "onlywebhook" in str(controller(lab)):
            proxy.after_write = lambda: None
            os.kill(process[0], signal.SIGKILL)

    wait_for_webhook(lab)
    renamed = network(pool("named", RANGE), resource("L2Advertisement", "all"))
    process, app.options, proxy.after_write = [], renamed, kill_once_paused
    app.connect_through(proxy.url)
    assert app.action("reconcile", on_start=process.append).exit_code == -signal.SIGKILL
    assert_at_rest(app)
    assert names(lab.api.list("IPAddressPool", HOME)) == ["named"]
    assert "onlywebhook" not in str(controller(lab))


def test_the_status_follows_the_end_of_an_outage(lab, app):
    lab.kubelet.fail("speaker", "CrashLoopBackOff")
    eventually(lambda: app.hook() and app.status[0] == "blocked", "update-status to see it")
    lab.kubelet.recover()
    eventually(lambda: app.status[0] == "active", "the charm to see it")
    assert_at_rest(app)


def test_no_timer_is_left_on_a_standby_or_after_removal(lab, app):
    lab.kubelet.fail("speaker", "CrashLoopBackOff")
    eventually(lambda: app.hook() and app.status[0] == "blocked", "update-status to see it")
    app.scale(2)
    assert [bool(unit.processes()) for unit in app.units.values()] == [True, False]

    app.leader = 1  # Juju tells the old leader nothing
    app.hook("leader-elected")
    eventually(lambda: "standby" in app.units[0].status[1], "the old leader to wake")
    eventually(lambda: not app.units[0].processes(), "its timer to end", 3)
    assert app.units[1].processes()

    app.start_dying()
    app.hook("remove")
    eventually(lambda: not app.units[1].processes(), "the last timer to end", 3)


def test_update_status_finishes_the_work_where_juju_exec_fails(lab, app):
    (app.units[0].folder / "bin/juju-exec").write_text("#!/bin/sh\nexit 1\n")
    app.wakes.clear()
    lab.kubelet.start_seconds = UNTIL_RECOVERY
    app.config(TO_THE_EDGE)
    assert app.status[0] == "maintenance"
    lab.kubelet.recover()
    eventually(lambda: app.hook() and app.status[0] == "active", "update-status to finish")
    assert lab.nodes_with("speaker") == ["edge-1", "edge-2"]
    assert not any(run.commands for run in app.wakes)  # one that the install queued runs no hook
    assert_at_rest(app)
