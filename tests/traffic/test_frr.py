"""FRR-K8s' own programs and FRR, with pulls and probes of 10 s."""

import time

import pytest
import yaml

from lab.api import eventually
from lab.cluster import node
from lab.juju import Application

from .. import charts
from ..lab.helpers import HOME, RANGE, admit, label, names, thing
from ..lab.importing import imported
from ..samples import frr_configuration, network, peer, pool, resource
from .helpers import (
    FRR,
    LIMIT,
    NODES,
    announced,
    assert_went_through,
    change,
    deploy,
    is_at_rest,
    listen,
    serve,
)

pytestmark = pytest.mark.usefixtures("frr")

SIX = "2001:db8::/124"
FAST = resource("BFDProfile", "fast", receiveInterval=300, transmitInterval=300)


def routed(*more, ranges=(RANGE,), **spec):
    session = peer(**{"peerAddress": "10.0.1.1", **spec})
    return network(pool("main", *ranges), resource("BGPAdvertisement", "all"), session, *more)


def routing(lab, options, nodes=NODES):
    """Deploys, and waits until each of these nodes sends a Service's route."""
    router, app = lab.add_router(), deploy(lab, routed() | options)
    address = serve(lab, "web", via=router.address)
    wait_for_senders(lab, address, nodes)
    return app, address


def wait_for_senders(lab, address, nodes):
    via = lab.routers[0].address
    eventually(lambda: lab.wire.announcers(address, via) == set(nodes), f"routes from {nodes}", 60)


def go_through(lab, app, note, options, what):
    outcome = change(lab, app, options)
    note(outcome.heard, what)
    assert_went_through(outcome)


def wait_for_status(app, level, words):
    def shows():
        app.hook()
        time.sleep(2)
        return app.status[0] == level and words in app.status[1]

    eventually(shows, f"{level}: {words}", 200)


@pytest.mark.parametrize("nodes", [NODES, ["node-1", "node-2"]], ids=["three", "two"])
def test_to_frr_and_back(lab, note, nodes):
    placed = {} if nodes is NODES else {"speaker-node-selector": "rack=a"}
    app, address = routing(lab, placed, nodes)
    go_through(lab, app, note, FRR, "to FRR")
    wait_for_senders(lab, address, nodes)
    go_through(lab, app, note, {"bgp-backend": None}, "to native")
    wait_for_senders(lab, address, nodes)
    assert [name for name in names(lab.api.list("CustomResourceDefinition")) if "frr" in name] == []


def test_speakers_stay_native_while_the_webhook_cannot_start(lab):
    app, address = routing(lab, {})
    speakers = names(lab.pods("speaker"))
    patch = {"kind": "Deployment", "metadata": {"name": "frr-k8s-statuscleaner"}}
    patch["spec"] = {"template": {"spec": {"volumes": [{"name": "cert", "secret": None}]}}}
    app.config(FRR | {"manifest-patches": yaml.safe_dump(patch)})
    time.sleep(40)
    assert (names(lab.pods("speaker")), "statuscleaner" in app.status[1]) == (speakers, True)
    wait_for_senders(lab, address, NODES)


def test_restarting_and_moving(lab, note):
    lab.add_nodes(node("node-4", {"rack": "b"}))
    app, address = routing(lab, FRR | {"speaker-node-selector": "rack=a"}, ["node-1", "node-2"])
    go_through(lab, app, note, {"log-level": "debug"}, "restart")
    go_through(lab, app, note, {"speaker-node-selector": "rack=b"}, "move")
    wait_for_senders(lab, address, ["node-3", "node-4"])
    assert names(lab.api.list("FRRConfiguration")) == ["metallb-node-3", "metallb-node-4"]


def test_adding_bfd_and_ipv6_and_then_cutting_a_link(lab, note):
    app, address = routing(lab, FRR)
    (router,), with_bfd = lab.routers, {"bfdProfile": "fast"}
    go_through(lab, app, note, routed(FAST, **with_bfd), "BFD")
    six = peer("six", peerAddress=router.ipv6_address, **with_bfd)
    go_through(lab, app, note, routed(FAST, six, ranges=(RANGE, SIX), **with_bfd), "IPv6")
    other = serve(lab, "six", ipFamilies=["IPv6"], via=router.address)
    wait_for_senders(lab, other, NODES)
    assert {row["state"] for row in app.action("diagnose").data["sessions"]} == {"up"}

    with lab.wire.record() as recording:
        lab.cut("node-2")
        cut = time.monotonic()
        time.sleep(LIMIT)
    stale = [
        s.at for s in recording.samples for nodes in s.announcers.values() if "node-2" in nodes
    ]
    print(f"its routes were gone after {max(stale) - cut:.1f} s")
    assert max(stale) - cut <= 2, str(recording)
    wait_for_senders(lab, address, ["node-1", "node-3"])


def test_a_second_family_on_one_session_resets_it_as_preview_says(lab, note):
    app, _ = routing(lab, FRR | routed(ranges=(RANGE, SIX)))
    both = routed(ranges=(RANGE, SIX), dualStackAddressFamily=True)
    assert "will reset" in str(app.action("preview", config=yaml.safe_dump(both)).data["warnings"])
    outcome = change(lab, app, both)
    note(outcome.heard)
    assert outcome.status == "active"
    wait_for_senders(lab, serve(lab, "six", ipFamilies=["IPv6"], via="10.0.1.1"), NODES)


def test_an_ipv6_session_that_fails_is_an_outage_and_never_fine(lab):
    router = lab.add_router()
    app = deploy(lab, FRR | routed(ranges=[SIX], peerAddress=router.ipv6_address))
    address = serve(lab, "six", ipFamilies=["IPv6"], via=router.address)
    app.wakes.clear()
    app.config(routed(ranges=[SIX], peerAddress=router.ipv6_address, peerASN=64999))
    assert app.status[0] == "maintenance"
    wait_for_status(app, "blocked", "undone: apps/six")
    announced(lab, "six", router.address)
    app.action("reconcile", force=True)
    wait_for_status(app, "blocked", "nothing is announced")
    assert "BGP peer router is down" in app.status[1]
    assert "active" not in [level for run in app.wakes for level, _ in run.statuses]
    assert not lab.wire.announcers(address, router.address)


def test_what_frr_cannot_load_is_told_and_holds_a_restart(lab):
    app, _ = routing(lab, FRR)
    raw = thing("FRRConfiguration", "theirs", HOME, "frrk8s.metallb.io/v1beta1")
    lab.api.create(raw | {"spec": {"raw": {"rawConfig": "router nonsense\n"}}})
    wait_for_status(app, "blocked", "FRR-K8s rejects its configuration")
    app.config({"log-level": "debug"})
    assert app.action("preview").data["holds"][0]["code"] == "config-rejected"


def test_a_node_whose_hostname_label_is_not_its_name_loses_its_routes(lab):
    app, address = routing(lab, FRR)
    label(lab, "node-1", {"kubernetes.io/hostname": "other"})
    wait_for_senders(lab, address, ["node-2", "node-3"])
    wait_for_status(app, "active", "kubernetes.io/hostname")


def test_a_clash_that_the_charm_refuses_does_stop_the_speakers(lab):
    app, _ = routing(lab, FRR)
    lab.api.create(frr_configuration("theirs", address="10.0.1.1"))
    app.config(routed(holdTime="30s"))
    assert "differ in holdTime" in app.status[1]
    lab.api.patch(lab.api.get("BGPPeer", "router", HOME), {"spec": {"holdTime": "30s"}})
    eventually(lambda: any("multiple hold times" in line for line in lab.logs()), "a denial")


@pytest.mark.charts
def test_adopting_helms_default_installation(lab, helm, note):
    where = ("--namespace", HOME, "--kubeconfig", lab.api.kubeconfig)
    helm("install", "metallb", charts.official("v0.16.1"), *where, "--create-namespace")
    eventually(lambda: is_at_rest(lab), "Helm's pods", 120)
    router = lab.add_router()
    for obj in yaml.safe_load_all(routed()["network-config"]):
        admit(lab, obj)
    address = serve(lab, "web", via=router.address)
    wait_for_senders(lab, address, NODES)
    app = Application(lab, has_juju_exec=True)
    app.provision(imported("--kubeconfig", lab.api.kubeconfig))
    app.hook("install")
    outcome = listen(lab, app, lambda: app.action("adopt"))
    note(outcome.heard)
    assert_went_through(outcome)
    wait_for_senders(lab, address, NODES)
    assert not any(name.startswith("metallb-") for name in names(lab.api.list("Pod", HOME)))
