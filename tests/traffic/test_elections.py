"""The status and `diagnose` agree with the wire on who answers, where MetalLB's reports do not."""

import base64
import time

import pytest

from lab.api import eventually

from ..lab.helpers import HOME
from .helpers import (
    LIMIT,
    RELEASES,
    add_service,
    addresses,
    api_port,
    deploy,
    diagnose_until,
    disagreements,
    is_at_rest,
    serve,
    serve_several,
    status,
)

HEALTHY = ("active", "controller 1/1 ready, speaker 3/3 ready, 1 pool")
PORT = [f"-p {protocol} --dport 7946 -j DROP" for protocol in ("tcp", "udp")]
CLOSED = [f"{chain} {rule}" for chain in ("INPUT", "OUTPUT") for rule in PORT]


def firewall(lab, node, action, *rules):
    lab.nodes[node].run("\n".join(f"iptables {action} {rule}" for rule in rules))


def is_any_split(lab, served):
    return any(len(lab.wire.announcers(address)) > 1 for address in served)


def cut_off(lab, node, served):
    """Wait until its speaker has given up on both others. Until then, either may be at fault."""

    def departures():
        return sum("NodeLeave" in line and line.split()[1] == node for line in lab.logs())

    firewall(lab, node, "-I", *CLOSED)
    eventually(lambda: departures() >= 2 and is_any_split(lab, served), "two nodes to answer")


def assert_split_is_told(app, node):
    found = diagnose_until(app, lambda found: "split-election" in found["codes"])
    assert {row["cause"] for row in found["of"].values()} == {"split-election"}
    eventually(lambda: "election" in status(app)[1], "the status to tell of it")
    assert app.status[1].startswith(f"warning: two nodes answer, as {node} left")
    assert "port 7946" in app.status[1]


@pytest.mark.parametrize("release", RELEASES[1:3])
def test_a_report_that_a_rollout_loses_is_no_outage(lab, release):
    app = deploy(lab, {"metallb-release": release})
    serve_several(lab)
    for level in ("debug", "info"):
        app.config({"log-level": level})
        assert app.settle() == HEALTHY
        assert disagreements(lab, app) == []
        assert status(app) == HEALTHY


@pytest.mark.parametrize("release", [RELEASES[0], *RELEASES[2:]])
def test_speakers_that_cannot_hear_each_other_are_named(lab, release):
    app = deploy(lab, {"metallb-release": release})
    served = serve_several(lab)
    cut_off(lab, "node-1", served)
    assert_split_is_told(app, "node-1")
    firewall(lab, "node-1", "-D", *CLOSED)
    eventually(lambda: not is_any_split(lab, served), "one election", 90)
    eventually(lambda: app.status == HEALTHY, "the status to follow by itself")

    key = lab.api.get("Secret", "memberlist", HOME)
    lab.api.patch(key, {"data": {"secretkey": base64.b64encode(b"another key" * 4).decode()}})
    (pod,) = (pod for pod in lab.pods("speaker") if pod["spec"]["nodeName"] == "node-2")
    lab.api.delete(pod)
    eventually(lambda: is_any_split(lab, served) and is_at_rest(lab), "a speaker with that key")
    found = diagnose_until(app, lambda found: "split-election" in found["codes"])
    assert "node-2 left" in str(found["faults"])


def test_a_split_is_told_for_as_long_as_it_lasts(lab):
    app = deploy(lab)
    served = serve_several(lab)
    cut_off(lab, "node-1", served)
    assert_split_is_told(app, "node-1")
    for _ in range(12):  # past one round of joins, while ServiceL2Status updates flood the logs
        time.sleep(8)
        app.hook()
        assert "node-1 left" in app.status[1]


def test_a_node_announces_again_only_once_it_is_back_in_the_election(lab):
    app = deploy(lab, {"controller-node-selector": "rack=a"})
    served = serve_several(lab, 6)
    own = [address for address in served if lab.wire.announcers(address) == {"node-3"}]
    app.config({"maintenance-nodes": "node-3"})
    assert app.settle()[0] == "active"
    with lab.wire.record() as heard:
        lab.cut("node-3")
        time.sleep(40)  # after which the others have stopped calling it
        lab.reconnect("node-3")
        app.config({"maintenance-nodes": None})
        print(app.status)
        eventually(lambda: app.status == HEALTHY, "the node to rejoin", 120)
        eventually(lambda: all(lab.wire.announcers(a) == {"node-3"} for a in own), "its addresses")
    assert own
    assert heard.longest_overlap <= LIMIT, str(heard)
    assert heard.longest_silence <= LIMIT, str(heard)


def test_the_status_follows_a_pool_that_has_grown(lab):
    app = deploy(lab, {"iprange": "192.0.2.1/32"})
    serve(lab, "web")
    add_service(lab, "late")
    eventually(lambda: "apps/late is unreachable" in status(app)[1], "the Service to wait")
    app.config({"iprange": "192.0.2.0/28"})
    eventually(lambda: app.status == HEALTHY, "the status to follow by itself", 15)


def test_a_speaker_that_cannot_reach_the_api_server_announces_no_new_service(lab):
    app = deploy(lab, {"l2-node-selector": "rack=b", "controller-node-selector": "rack=a"})
    first = serve(lab, "first")
    cut = f"OUTPUT -p tcp --dport {api_port(lab)} -j DROP"
    firewall(lab, "node-3", "-I", cut)
    add_service(lab, "web")
    found = diagnose_until(app, lambda f: f["of"]["web"]["cause"] == "not-announced")
    assert not lab.wire.announcers(addresses(lab, "web")[0])
    assert found["of"]["first"]["announcing"] == sorted(lab.wire.announcers(first)) == ["node-3"]
    app.hook()
    assert app.status[1].startswith("warning: apps/web is unreachable")
    firewall(lab, "node-3", "-D", cut)
    eventually(lambda: app.status == HEALTHY, "the status to follow by itself", 120)
