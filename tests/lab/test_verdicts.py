"""A verdict is as old as its reads, with hooks that really stall and a real API server."""

import base64
import os
import signal
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.api import ApiError, eventually
from lab.hooks import CHECKOUT
from lab.juju import Application

from ..samples import network, peer, pool, resource
from .helpers import (
    HOME,
    RANGE,
    add_service,
    assert_active,
    assert_held,
    controller,
    install,
    names,
    speaker,
)

pytestmark = pytest.mark.slow

RENAMED = {"iprange": "", **network(pool("named", RANGE), resource("L2Advertisement", "all"))}


def speaker_nodes(lab):
    return sorted(pod["spec"].get("nodeName", "") for pod in lab.pods("speaker"))


def is_paused(lab):
    return "onlywebhook" in str(controller(lab)["spec"])


def force_a_move_that_waits(lab, app):
    """It silences one Service. A second comes while the new speaker is not ready."""
    install(app, {"speaker-node-selector": "zone=a"})
    add_service(lab, "local", "192.0.2.1", local=True, on="work-1")
    app.config({"speaker-node-selector": "zone=b"})
    assert "apps/local" in app.status[1]
    lab.kubelet.keep_unready("work-2")
    app.patience = 0
    app.action("reconcile", force=True)
    add_service(lab, "later", "192.0.2.2", local=True, on="work-1")
    lab.kubelet.recover()
    eventually(lambda: speaker(lab)["status"].get("numberAvailable") == 2, "the new speaker")


def test_a_later_victim_holds_a_forced_change_again(lab, app):
    force_a_move_that_waits(lab, app)
    assert_held(app, app.hook(), "Service apps/later would lose")
    assert speaker_nodes(lab) == ["work-1", "work-2"]
    app.action("reconcile", force=True)
    eventually(lambda: speaker_nodes(lab) == ["work-2"], "the old speaker to go")


@pytest.mark.parametrize("earlier_release", ["format-2"], indirect=True)
def test_consent_that_an_earlier_release_stored_as_a_bare_code_opens(lab, earlier_release):
    app = Application(lab, charm=earlier_release)
    force_a_move_that_waits(lab, app)
    app.charm = CHECKOUT
    app.refresh()
    eventually(lambda: speaker_nodes(lab) == ["work-2"], "the old speaker to go")


def test_a_restored_record_rolls_nothing_back(lab, app):
    install(app)
    backup = lab.api.get("Secret", "metallb-charm-record", HOME)
    app.config({"log-level": "debug"})
    lab.api.patch(backup, {"data": backup["data"]}, manager="metallb-charm")
    assert_held(app, app.config({"speaker-node-selector": "a=b"}), "no accepted config")
    assert "--log-level=debug" in str(speaker(lab)["spec"])


def test_a_hook_that_stalls_in_a_swap_leaves_the_next_leaders_work_alone(lab, app, proxy):
    install(app)
    add_service(lab, "web", "192.0.2.1", on="work-1")
    app.scale(2)
    before, process, has_stalled = app.options, [], threading.Event()

    def stall():
        if lab.api.get("L2Advertisement", "all", HOME) and not has_stalled.is_set():
            os.kill(process[0], signal.SIGSTOP)
            has_stalled.set()

    proxy.after_write, app.options, app.patience = stall, before | RENAMED, 0
    app.connect_through(proxy.url)
    with ThreadPoolExecutor() as threads:
        stalled = threads.submit(app.hook, "config-changed", 0, process.append)
        assert has_stalled.wait(60)
        try:
            app.options, app.leader = before, 1
            eventually(lambda: app.hook() and app.status[0] == "active", "the next leader", 60)
            writes = proxy.writes
        finally:
            os.kill(process[0], signal.SIGCONT)
        stalled.result()
    assert proxy.writes == writes
    assert names(lab.api.list("IPAddressPool")) == ["net-metallb"]
    assert names(lab.api.list("L2Advertisement")) == ["net-metallb"]


def test_a_swap_that_becomes_held_lets_the_controller_run_again(lab, app, proxy):
    def arrive():
        if is_paused(lab) and not lab.api.get("Service", "new", "apps"):
            add_service(lab, "new", "192.0.2.9", on="work-1")

    install(app)
    add_service(lab, "web", "192.0.2.1", on="work-1")
    proxy.after_write = arrive
    app.connect_through(proxy.url)
    app.config(RENAMED | network(pool("named", "192.0.2.0/29"), resource("L2Advertisement", "all")))
    assert "apps/new" in app.status[1]
    assert (is_paused(lab), names(lab.api.list("IPAddressPool"))) == (False, ["net-metallb"])


def test_graceful_restart_can_change_with_the_peers_name(lab, app):
    def routed(*given, **spec):
        return network(peer(*given, **spec), resource("BGPAdvertisement", "routes"))

    install(app, {"bgp-backend": "frr-k8s", **routed(enableGracefulRestart=True)})
    with pytest.raises(ApiError, match=r"enableGracefulRestart.*fixed once set"):
        lab.api.patch(
            lab.api.get("BGPPeer", "router", HOME), {"spec": {"enableGracefulRestart": False}}
        )
    assert_held(app, app.config(routed(enableGracefulRestart=False)), "remove the field first")
    app.config(routed("renamed", enableGracefulRestart=False))
    assert_active(app)


@pytest.mark.parametrize("earlier_release", ["format-2", "format-3"], indirect=True)
def test_the_record_holds_after_going_back_to_an_earlier_charm_and_forward(
    lab, app, earlier_release
):
    install(app)
    app.config({"log-level": "debug"})
    app.charm = earlier_release
    app.refresh()
    app.config({"iprange": "192.0.2.0/27"})
    assert_active(app)
    app.config({"speaker-node-selector": "a=b"})
    lab.api.delete(lab.api.get("L2Advertisement", "net-metallb", HOME))
    app.charm = CHECKOUT
    app.refresh()
    assert app.status[1].startswith("held: no node can run the speaker")
    assert names(lab.api.list("L2Advertisement")) == ["net-metallb"]
    app.config({"speaker-node-selector": None, "log-level": "warn"})
    kept = 4 if (earlier_release / "docs/history.md").exists() else 2
    assert app.action("history").data["configs_count"] == kept
    assert_held(app, app.config({"speaker-node-selector": "a=b"}), "held: no node")


@pytest.mark.parametrize("earlier_release", ["format-2", "format-3"], indirect=True)
def test_a_change_on_trial_is_finished_by_an_earlier_charm(lab, app, earlier_release):
    install(app)
    add_service(lab, "web", "192.0.2.1", on="work-1")
    lab.kubelet.start_seconds, app.patience = 600, 0
    app.config({"log-level": "debug"})
    stored = lab.api.get("Secret", "metallb-charm-record", HOME)["data"]["record"]
    assert b'"trial"' in zlib.decompress(base64.b64decode(stored))
    lab.kubelet.recover()
    app.charm, app.patience = earlier_release, 60
    app.refresh()
    assert_active(app)
    app.charm = CHECKOUT
    app.refresh()
    assert_held(app, app.config({"speaker-node-selector": "a=b"}), "held: no node")


@pytest.mark.parametrize("earlier_release", ["format-2"], indirect=True)
def test_a_backup_from_before_there_was_a_serial_rolls_nothing_back(lab, earlier_release):
    app = Application(lab, charm=earlier_release)
    install(app)
    backup = lab.api.get("Secret", "metallb-charm-record", HOME)
    app.charm = CHECKOUT
    app.refresh()
    app.config({"log-level": "debug"})
    lab.api.delete(backup)
    restored = lab.api.create({**backup, "metadata": {**backup["metadata"], "resourceVersion": ""}})
    lab.api.patch(restored, {"metadata": {"managedFields": backup["metadata"]["managedFields"]}})
    assert_held(app, app.config({"speaker-node-selector": "a=b"}), "no accepted config")
