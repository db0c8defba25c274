"""Causes that describe the wire, each produced for real. The other files have the rest."""

import time

import pytest

from lab.api import eventually

from ..lab.helpers import RANGE, admit, label, thing
from ..samples import network, peer, pool, resource
from .helpers import (
    FRR,
    add_service,
    addresses,
    announced,
    api_port,
    deploy,
    diagnose,
    diagnose_until,
    disagreements,
    serve,
    wait_for_silence,
)

RACK = {name: [{"matchLabels": {"rack": name}}] for name in "abc"}


def assert_cause(lab, app, service, code):
    """The Service is silent for that cause, and the status knows."""
    found = diagnose_until(app, lambda found: found["of"].get(service, {}).get("cause") == code)
    assert found["of"][service]["announcers"] == []
    eventually(lambda: disagreements(lab, app) == [], "the wire to agree")


def test_services_that_no_node_may_announce(lab):
    def only(name):
        return {"ipAddressPools": [name]}

    causes = ("no-advertisement", "no-node-selected", "no-peer", "no-local-endpoint")
    pools = [pool(code, f"198.51.100.{n}/32", autoAssign=False) for n, code in enumerate(causes, 1)]
    advertisements = [
        resource("L2Advertisement", "nowhere", nodeSelectors=RACK["c"], **only(causes[1])),
        resource("BGPAdvertisement", "unpeered", **only(causes[2])),
        resource("L2Advertisement", "elsewhere", nodeSelectors=RACK["b"], **only(causes[3])),
    ]
    options = {"metallb-release": "v0.14.9", "iprange": RANGE, "l2-node-selector": "rack=b"}
    app = deploy(lab, options | network(*pools, *advertisements))
    web = serve(lab, "web")
    for code in causes:
        add_service(lab, code, local=True, annotations={"metallb.io/address-pool": code})
    for code in causes:
        assert_cause(lab, app, code, code)

    third = thing("Node", "node-3")
    lab.api.patch(third, {"spec": {"unschedulable": True}})
    wait_for_silence(lab, web)
    assert_cause(lab, app, "web", "node-cordoned")
    lab.api.patch(third, {"spec": {"unschedulable": None}})
    announced(lab, "web")

    conditions = lab.api.get("Node", "node-3")["status"]["conditions"]
    conditions.append({"type": "NetworkUnavailable", "status": "True"})
    lab.api.patch(third, {"status": {"conditions": conditions}}, "status")
    wait_for_silence(lab, web)
    assert_cause(lab, app, "web", "network-unavailable")


def test_addresses_that_metallb_did_not_give(lab):
    """With the controller cut off from the API server, or it would take them back at once."""
    app = deploy(lab)
    web = serve(lab, "web")
    (controller,) = lab.pods("controller")
    lab.admit_only(controller, served=[8080, 9120, 9443, 17472], called=[])

    def give(name, address, manager, **spec):
        service = add_service(lab, name, port=81, **spec)
        status = {"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}
        lab.api.patch(service, status, "status", manager)

    give("theirs", "203.0.113.9", "cilium")
    give("stray", "203.0.113.10", "controller")
    assert_cause(lab, app, "theirs", "other-balancer")
    assert_cause(lab, app, "stray", "no-pool")

    external = {"ports": [{"port": 80}], "externalIPs": ["192.0.2.9"]}
    lab.api.create(thing("Service", "external", "apps", spec=external))
    assert "external-ip" in diagnose(app)["codes"]
    assert not lab.wire.announcers("192.0.2.9")

    give("twin", web, "controller")
    found = diagnose_until(app, lambda found: found["of"]["twin"]["announcing"])
    assert found["of"]["twin"]["cause"] == found["of"]["web"]["cause"] == "address-clash"
    assert set(found["of"]["twin"]["announcing"]) == lab.wire.announcers(web)


def test_nodes_that_answer_against_the_election(lab):
    app = deploy(lab, {"l2-node-selector": "rack=b", "controller-node-selector": "rack=a"})
    web = serve(lab, "web", on=["node-2"])

    # What kube-proxy does in IPVS mode, for which the kernel needs a module.
    settings = {"config.conf": "mode: ipvs\nipvs: {strictARP: false}"}
    lab.api.create(thing("ConfigMap", "kube-proxy", "kube-system", data=settings))
    lab.nodes["node-1"].run(f"ip address add {web}/32 dev lo")
    eventually(lambda: lab.wire.announcers(web) == {"node-1", "node-3"}, "the kernel to answer")
    assert "strict-arp" in diagnose(app)["codes"]
    lab.nodes["node-1"].run(f"ip address delete {web}/32 dev lo")

    # Speakers that do not hear of a new label go on with the old election.
    for node in lab.nodes.values():
        node.run(f"iptables -I INPUT -p tcp --sport {api_port(lab)} -j DROP")
    label(lab, "node-1", {"rack": "b"})
    label(lab, "node-3", {"rack": "a"})
    found = diagnose_until(app, lambda found: found["of"]["web"]["cause"] == "election-differs")
    assert found["of"]["web"]["announcing"] == sorted(lab.wire.announcers(web)) == ["node-3"]


@pytest.mark.usefixtures("frr")
def test_sessions_that_frr_does_not_have(lab):
    router = lab.add_router()
    router.has_bfd = False
    router.reload()
    routing = resource("BGPAdvertisement", "all")
    fast = resource("BFDProfile", "fast")
    session = peer(peerAddress=router.address)
    pools = pool("main", RANGE), pool("six", "2001:db8::/124")
    app = deploy(lab, FRR | network(*pools, routing, fast, session))
    web = serve(lab, "web", via=router.address)
    add_service(lab, "six", ipFamilies=["IPv6"])
    assert_cause(lab, app, "six", "no-peer")

    session["spec"]["bfdProfile"] = "fast"
    app.config(network(*pools, routing, fast, session))
    admit(lab, peer("itself", peerAddress="127.0.0.1"))
    admit(lab, peer("absent", peerAddress="10.0.1.11"))

    def causes():
        found = diagnose(app)
        return found["codes"] >= {"bfd-down", "bgp-down", "frr-cannot-peer"} and found

    found = eventually(causes, "FRR-K8s to report", 240)
    up = {row["node"] for row in found["sessions"] if row["state"] == "up"}
    assert up == router.sessions() == lab.wire.announcers(web, router.address)
    assert {row["peer"] for row in found["sessions"] if row["state"] == "up"} == {"router"}
    assert not any(" Up " in line for line in router.ask("show bfd sessions"))


@pytest.mark.parametrize("kind", ["IPAddressPool", "CustomResourceDefinition"])
def test_a_deleted_pool_is_named_before_and_after_its_repair(lab, kind):
    app = deploy(lab)
    serve(lab, "web")
    time.sleep(2)  # timestamps have whole seconds
    names = ("net-metallb", "ipaddresspools.metallb.io")
    lab.api.delete(next(obj for obj in lab.api.list(kind) if obj["metadata"]["name"] in names))
    eventually(lambda: not addresses(lab, "web"), "the controller to take the address")
    assert "pool net-metallb was deleted" in diagnose(app)["of"]["web"]["problem"]
    app.hook()
    eventually(lambda: "addresses may have changed" in app.status[1], "the warning")
    announced(lab, "web")
