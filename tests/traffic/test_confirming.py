"""A change that silences a Service is undone, on the real programs and a real router."""

import json
import os
import signal

import pytest

from lab.api import eventually
from lab.juju import SECRET_URI

from ..lab.helpers import HOME, RANGE, thing
from ..samples import network, peer, pool, resource
from .helpers import (
    FRR,
    announced,
    assert_unheard,
    deploy,
    diagnose_until,
    is_at_rest,
    serve,
    wait_for_silence,
)

ROUTED, PASSWORD = "198.51.100.1", "hunter2"
UNTIL_THE_ROUTE_IS_BACK = 30
MISTAKES = {
    "address": {"peerAddress": "10.0.1.11"},
    "port": {"peerPort": 1790},
    "ASN": {"peerASN": 64999},
    "password": {"password": "hunter3"},
}
BACKENDS = [pytest.param({}, id="native"), pytest.param(FRR, id="frr-k8s")]


def peering(**spec):
    login = {} if "passwordSecret" in spec else {"password": PASSWORD}
    return network(
        pool("routed", "198.51.100.0/28", autoAssign=False),
        resource("BGPAdvertisement", "routed", ipAddressPools=["routed"]),
        peer(**{"peerAddress": "10.0.1.1", **login, **spec}),
    )


def site(lab, options=None):
    """Layer 2 for `web`, and one router for `routed`."""
    router = lab.add_router(password=PASSWORD)
    app = deploy(lab, {"iprange": RANGE, **peering(), **(options or {})})
    serve(lab, "web")
    serve(lab, "routed", loadBalancerIP=ROUTED, via=router.address)
    eventually(lambda: len(router.sessions()) == 3, "every session", 60)
    return app, router


def live_peer(lab):
    return lab.api.get("BGPPeer", "router", HOME)["spec"]


def wait_until_undone(app, service):
    """And until the Service is seen again, after which the charm is at rest."""
    eventually(lambda: app.status[1].startswith("undone: "), "the change to be undone", 90)
    eventually(lambda: not app.units[0].processes(), "the timer to end", 90)
    assert app.status[0] == "blocked"
    assert app.status[1].startswith(f"undone: apps/{service} went silent, as ")
    assert "force=true" in app.status[1]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_peer_that_the_router_refuses_is_undone(lab, request, note, backend):
    if backend:
        request.getfixturevalue("frr")
    app, router = site(lab, backend)
    right = live_peer(lab)
    for mistake, spec in MISTAKES.items():
        with lab.wire.record() as heard:
            app.config(peering(**spec))
            wait_until_undone(app, "routed")
        note(heard, mistake)
        assert 0 < heard.silence(ROUTED, router.address) <= UNTIL_THE_ROUTE_IS_BACK, str(heard)
        assert lab.wire.announcers(ROUTED, router.address)
        assert "BGP peer router" in app.status[1]
        assert live_peer(lab) == right
        assert app.hook().writes == app.hook("config-changed").writes == []
        assert app.action("reconcile").data["status"] == "blocked"  # by which wait.sh fails
    history = app.action("history")
    assert sum(bool(row["undone"]) for row in history.data["configs"]) == len(MISTAKES)
    assert "hunter" not in str(history.results)

    router.password = "hunter3"
    router.reload()
    app.action("reconcile", force=True)
    announced(lab, "routed", router.address)
    eventually(lambda: app.hook() and app.status[0] == "active", "the unit to be active", 150)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_edit_that_the_router_takes_is_confirmed(lab, request, backend):
    if backend:
        request.getfixturevalue("frr")
    app, router = site(lab, backend)
    run = app.config(peering(holdTime="30s"))
    assert ("maintenance", "confirming the change") in run.statuses
    assert app.settle()[0] == "active"
    assert "warning" not in app.status[1]
    assert lab.wire.announcers(ROUTED, router.address)

    router.asn = 64777
    router.reload()
    eventually(lambda: not router.sessions(), "the sessions to end")
    app.config(peering(holdTime="30s", peerASN=64777))
    announced(lab, "routed", router.address)
    eventually(lambda: app.status[0] == "active", "the unit to be active", 90)
    assert live_peer(lab)["peerASN"] == 64777


def test_a_wrong_password_in_the_juju_secret_blocks_the_unit_until_it_is_mended(lab):
    app, router = site(lab)
    app.secret = {"router": PASSWORD}
    app.config({"bgp-passwords": SECRET_URI, **peering(passwordSecret={"name": "router"})})
    assert app.settle()[0] == "active"
    app.secret = {"router": "hunter3"}
    app.hook("secret-changed")
    assert app.settle()[0] == "blocked"
    assert app.status[1].startswith("cannot undo: apps/routed went silent, as BGP peer router")
    app.secret = {"router": PASSWORD}
    app.hook("secret-changed")
    announced(lab, "routed", router.address)
    eventually(lambda: app.status[0] == "active", "the unit to be active")


def test_a_killed_hook_a_refresh_and_newer_config_still_end_in_one_config(lab):
    app, router = site(lab)
    right = live_peer(lab)

    def kill_once_written(pid):
        eventually(lambda: live_peer(lab) != right, "the peer to be written")
        os.kill(pid, signal.SIGKILL)

    def begin(mistake):
        app.options |= peering(**MISTAKES[mistake])
        assert app.action("reconcile", on_start=kill_once_written).exit_code == -signal.SIGKILL

    begin("ASN")
    app.refresh()
    wait_until_undone(app, "routed")
    assert live_peer(lab) == right

    begin("port")
    app.config(peering(**MISTAKES["address"]))
    wait_until_undone(app, "routed")
    assert live_peer(lab) == right
    assert lab.wire.announcers(ROUTED, router.address)


def test_a_fault_that_the_change_does_not_explain_undoes_nothing(lab):
    app, router = site(lab)
    app.config({"log-level": "debug"})
    assert app.status[0] == "maintenance"
    router.stop()
    lab.api.delete(thing("Pod", "web-node-1", "apps"))
    eventually(lambda: is_at_rest(lab), "the rollout to end", 120)
    found = diagnose_until(app, lambda found: not found["change"])
    assert found["of"]["routed"]["cause"] == "bgp-timeout"  # a refusal would need the password
    assert found["of"]["web"]["cause"] == "no-endpoints"
    assert all("--log-level=debug" in str(pod["spec"]) for pod in lab.pods("speaker"))
    assert not any(row["undone"] for row in app.action("history").data["configs"])


def test_an_interface_that_no_node_has_is_undone_before_any_silence(lab):
    app = deploy(lab)
    serve(lab, "web")
    with lab.wire.record() as heard:
        app.config({"l2-interfaces": "eth7"})
        wait_until_undone(app, "web")
        assert "interface eth7 is missing" in app.status[1]
        app.config({"l2-interfaces": "eth0"})
        assert app.settle() == ("active", "controller 1/1 ready, speaker 3/3 ready, 1 pool")
    assert_unheard(heard)


def test_new_speakers_that_cannot_work_are_undone(lab, note):
    app = deploy(lab, {"speaker-node-selector": "rack=b"})
    web = serve(lab, "web")
    with lab.wire.record() as heard:
        app.config({"speaker-resources": "{limits: {memory: 7Mi}}"})
        wait_until_undone(app, "web")
    note(heard, "memory")
    assert lab.wire.announcers(web) == {"node-3"}

    # No guard knows what a seccomp profile forbids.
    packet_socket = {"index": 0, "value": 17, "op": "SCMP_CMP_EQ"}
    rule = {"names": ["socket"], "action": "SCMP_ACT_ERRNO", "args": [packet_socket]}
    profile = json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]})
    folder = "/var/lib/kubelet/seccomp"
    lab.nodes["node-3"].run(f"mkdir -p {folder}; echo '{profile}' > {folder}/deaf")
    context = {"seccompProfile": {"type": "Localhost", "localhostProfile": "deaf"}}
    patch = {"kind": "DaemonSet", "metadata": {"name": "speaker"}}
    patch["spec"] = {"template": {"spec": {"securityContext": context}}}
    with lab.wire.record() as heard:
        app.config({"speaker-resources": None, "manifest-patches": json.dumps(patch)})
        eventually(lambda: "ARP" in app.status[1], "the fault to show")
        wait_until_undone(app, "web")
    note(heard, "seccomp")
    assert lab.wire.announcers(web) == {"node-3"}

    app.action("reconcile", force=True)
    wait_for_silence(lab, web)
    diagnose_until(app, lambda found: found["of"]["web"]["cause"] == "cannot-work")
    eventually(lambda: app.status[0] == "blocked", "the status to agree")
    assert "may not open their ARP sockets" in app.status[1]
