"""Each situation twice: what MetalLB does on the wire, and what the charm says of it."""

import socket
from contextlib import suppress

import pytest

from lab.api import ApiError, eventually
from lab.cluster import node

from ..lab.helpers import EXCLUDE, HOME, admit, label, speaker, thing
from ..samples import network, peer, pool, resource
from .helpers import (
    RELEASES,
    add_service,
    addresses,
    announced,
    deploy,
    diagnose,
    diagnose_until,
    is_at_rest,
    serve,
    status,
    wait_for_silence,
)

POOL, ADDRESS, KEY = (
    f"metallb.io/{each}" for each in ("address-pool", "loadBalancerIPs", "allow-shared-ip")
)
EVICTING = {"key": "out", "effect": "NoExecute"}


def restart_speakers(lab):
    for pod in lab.pods("speaker"):
        lab.api.delete(pod)
    eventually(lambda: len(lab.pods("speaker")) == 3 and is_at_rest(lab), "new speakers")


def on_node(name):
    return [{"matchLabels": {"kubernetes.io/hostname": name}}]


def test_services_that_get_no_address_or_no_announcer(lab):
    def only(name):
        return {"ipAddressPools": ["parted"], "serviceSelectors": [{"matchLabels": {"on": name}}]}

    pools = network(
        pool("open", "192.0.2.0/28"),
        pool("tiny", "198.51.100.1/32", autoAssign=False),
        pool("theirs", "198.51.100.2/32", serviceAllocation={"namespaces": ["other"]}),
        pool("parted", "198.51.100.3/32", autoAssign=False),
        pool("hidden", "198.51.100.4/32", autoAssign=False),
        pool("six", "2001:db8::/124", autoAssign=False),
        resource("L2Advertisement", "most", ipAddressPools=["open", "tiny", "theirs", "six"]),
        resource("L2Advertisement", "hidden", ipAddressPools=["hidden"], interfaces=["docker0"]),
        resource("L2Advertisement", "one", nodeSelectors=on_node("node-1"), **only("one")),
        resource("L2Advertisement", "two", nodeSelectors=on_node("node-2"), **only("two")),
    )
    app = deploy(lab, pools)
    web = serve(lab, "web", annotations={KEY: "a"})
    serve(lab, "holder", annotations={POOL: "tiny"})
    shared = {ADDRESS: "198.51.100.3", KEY: "b"}
    for port, name in enumerate(("one", "two"), 80):
        service = add_service(lab, name, annotations=shared, port=port)
        lab.api.patch(service, {"metadata": {"labels": {"on": name}}})
    add_stray_pool(lab)
    six = {"ipFamilies": ["IPv6"]}
    refused = {  # the cause, what the Service asks for, and MetalLB's own words
        "pool-unknown": ({POOL: "opne"}, {}, "unknown pool"),
        "pool-elsewhere": ({POOL: "stray"}, {}, "unknown pool"),
        "pool-reserved": ({POOL: "theirs"}, {}, "not compatible for ip assignment"),
        "pool-not-automatic": ({}, six, "no available IPs"),
        "pool-family": ({POOL: "open"}, six, '["<nil>"] is not allowed in config'),
        "pool-full": ({POOL: "tiny"}, {}, "no available IPs in pool"),
        "address-in-no-pool": ({ADDRESS: "203.0.113.9"}, {}, "not allowed in config"),
        "address-in-other-pool": ({ADDRESS: "192.0.2.9", POOL: "tiny"}, {}, "not compatible with"),
        "address-family": ({ADDRESS: "2001:db8::9"}, {}, "does not match the ipFamily"),
        "address-malformed": ({ADDRESS: "192.0.2.9/32"}, {}, "invalid metallb.io/"),
        "address-twice": ({ADDRESS: "192.0.2.9"}, {"loadBalancerIP": "192.0.2.9"}, "have both"),
        "sharing-key": ({ADDRESS: web, KEY: "z"}, {}, "can't change sharing key"),
        "sharing-port": ({ADDRESS: web, KEY: "a"}, {}, "already in use"),
        "sharing-pods": ({ADDRESS: web, KEY: "a"}, {"local": True, "port": 81}, "sharing key"),
        "other-class": ({}, {"loadBalancerClass": "example.com/other"}, ""),
    }
    for code, (annotations, spec, _) in refused.items():
        add_service(lab, code, on=(), annotations=annotations, **spec)
    add_service(lab, "no-endpoints", on=())
    add_service(lab, "interface-excluded", annotations={POOL: "hidden"})
    add_service(lab, "endpoints-without-node", on=(), local=True, selector=None)
    lab.api.create(slice_without_node("endpoints-without-node"))
    silent = ["no-endpoints", "interface-excluded", "endpoints-without-node"]
    eventually(lambda: len(lab.wire.announcers("198.51.100.3")) == 2, "two nodes to answer")

    expected = {code: code for code in (*refused, *silent)}
    expected |= {"web": "", "holder": "", "one": "split-address", "two": "split-address"}

    def have_events():
        events = [e for e in lab.api.list("Event", "apps") if e["reason"] == "AllocationFailed"]
        return {e["involvedObject"]["name"] for e in events} >= refused.keys() - {"other-class"}

    eventually(have_events, "the controller's events")
    eventually(lambda: len(lab.api.list("ServiceL2Status", HOME)) == 4, "the speakers' reports")
    found = diagnose(app)
    assert {name: each["cause"] for name, each in found["of"].items()} == expected
    reported = {code: found["of"][code]["reported"] for code in refused}
    assert {code: text for code, text in reported.items() if refused[code][2] not in text} == {}
    assert not any(addresses(lab, name) for name in refused)
    for name in silent:
        assert not lab.wire.announcers(addresses(lab, name)[0])
        assert found["of"][name]["announcers"] == found["of"][name]["announcing"] == []
    assert set(found["of"]["web"]["announcing"]) == lab.wire.announcers(web)
    assert "did you mean open?" in found["of"]["pool-unknown"]["problem"]
    # A pool without `autoAssign` is full by design: only the Service that waits tells of it.
    assert found["codes"] == {"interface-missing", "pool-elsewhere"}
    assert diagnose(app, service="apps/one")["of"]["one"]["shares_with"] == ["apps/two"]
    level, message = status(app)
    assert level == "active"
    assert "Services unreachable" in message


def add_stray_pool(lab):
    """MetalLB's webhook refuses one, unless an operator has limited it to its own namespace."""
    (configuration,) = lab.api.list("ValidatingWebhookConfiguration")
    own = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": HOME}}}
    lab.api.patch(configuration, {"webhooks": [each | own for each in configuration["webhooks"]]})

    def attempt():
        with suppress(ApiError):
            stray = pool("stray", "203.0.113.64/28")
            return lab.api.create(stray | {"metadata": {"name": "stray", "namespace": "apps"}})

    eventually(attempt, "the API server to learn of it")


def slice_without_node(service):
    part = thing("EndpointSlice", service, "apps", "discovery.k8s.io/v1", addressType="IPv4")
    part["metadata"]["labels"] = {"kubernetes.io/service-name": service}
    return part | {"endpoints": [{"addresses": ["10.0.200.1"], "conditions": {"ready": True}}]}


def test_bgp_sessions_that_are_down(lab):
    secret = "s3cret-of-the-peer"
    faults = {
        "bgp-unreachable": {},
        "bgp-peer-asn": {"peerASN": 64999},
        "bgp-rejected": {},
        "bgp-timeout": {"password": secret},
        "bgp-source-address": {"sourceAddress": lab.node_address("node-1")},
    }
    routers = {code: lab.add_router(f"10.0.1.{n}") for n, code in enumerate(faults, 1)}
    routers["bgp-unreachable"].stop()
    routers["bgp-rejected"].nodes_asn, routers["bgp-timeout"].password = 64999, "another"
    routers["bgp-rejected"].reload()
    routers["bgp-timeout"].reload()
    peers = [peer(code, peerAddress=routers[code].address, **faults[code]) for code in faults]
    rest = [pool("open", "192.0.2.0/28"), resource("BGPAdvertisement", "all")]
    app = deploy(lab, network(*peers, *rest))
    working = routers["bgp-source-address"]
    web = serve(lab, "web", via=working.address)

    def causes(found):
        return {(each["peer"], each["node"]): each["cause"] for each in found["sessions"]}

    expected = {(code, f"node-{n}"): code for code in faults for n in (1, 2, 3)}
    expected["bgp-source-address", "node-1"] = ""
    found = diagnose_until(app, lambda found: causes(found) == expected)
    up = {(code, each) for code, router in routers.items() for each in router.sessions()}
    assert up == {("bgp-source-address", "node-1")}
    assert found["of"]["web"]["announcing"] == found["of"]["web"]["announcers"] == ["node-1"]
    assert secret not in str(found)
    level, message = status(app)
    assert (level, message[:17]) == ("active", "warning: BGP peer")

    working.stop()
    found = diagnose_until(app, lambda found: found["outage"])
    assert not lab.wire.announcers(web, working.address)
    assert found["of"]["web"]["announcing"] == []
    level, message = status(app)
    assert (level, message[:30]) == ("blocked", "nothing is announced: BGP peer")

    mended = peer("bgp-peer-asn", peerAddress=routers["bgp-peer-asn"].address)
    app.config(network(mended, *rest))
    announced(lab, "web", routers["bgp-peer-asn"].address)
    assert app.status == ("active", "controller 1/1 ready, speaker 3/3 ready, 1 pool")


def test_nodes_and_pods_that_fail(lab):
    on_third = {"l2-node-selector": "rack=b", "controller-node-selector": "rack=b"}
    app = deploy(lab, on_third)
    web = serve(lab, "web")

    label(lab, "node-3", {EXCLUDE: ""})
    wait_for_silence(lab, web)
    assert diagnose(app)["of"]["web"]["cause"] == "nodes-excluded"
    assert status(app)[0] == "blocked"
    assert "ignore-exclude-lb=true" in app.status[1]
    label(lab, "node-3", {EXCLUDE: None})

    theirs = admit(lab, resource("L2Advertisement", "theirs", nodeSelectors=on_node("node-1")))
    label(lab, "node-3", {"rack": "c"})
    eventually(lambda: lab.wire.announcers(web) == {"node-1"}, "a node outside the selector")
    assert "selector-undone" in diagnose(app)["codes"]
    label(lab, "node-3", {"rack": "b"})
    lab.api.delete(theirs)
    eventually(lambda: lab.wire.announcers(web) == {"node-3"}, "the selector to hold again")

    lab.add_nodes(node("node-4", taints=["new:NoSchedule"]))
    with lab.nodes["node-4"].host.namespace.entered():
        squatter = socket.create_server((lab.node_address("node-4"), 7946))
    with squatter:
        lab.api.patch(thing("Node", "node-4"), {"spec": {"taints": []}})
        diagnose_until(app, lambda found: "port-taken" in found["codes"])
        assert lab.wire.announcers(web) == {"node-3"}
        assert status(app)[0] == "blocked"
        assert app.status[1].startswith("port 7946 is taken on node-4")
        lab.api.patch(thing("Node", "node-4"), {"spec": {"taints": [EVICTING]}})
        eventually(lambda: is_at_rest(lab), "its speaker to go")

    lab.cut("node-3")
    wait_for_silence(lab, web)
    assert "webhook-unreachable" in diagnose(app)["codes"]
    lab.mark_not_ready("node-3")
    found = diagnose_until(app, lambda found: found["of"]["web"]["cause"] == "node-down")
    assert found["of"]["web"]["announcers"] == found["of"]["web"]["announcing"] == []
    app.config({"tolerations": "- ky: typo"})
    assert app.status[0] == "blocked"
    assert app.status[1].startswith("nothing is announced: node node-3 is down")

    lab.api.delete(speaker(lab))
    found = diagnose_until(app, lambda found: found["of"]["web"]["cause"] == "workload-missing")
    assert found["refused"].startswith("tolerations:")


@pytest.mark.parametrize(
    "release",
    [
        each if each in (RELEASES[0], RELEASES[-1]) else pytest.param(each, marks=pytest.mark.long)
        for each in RELEASES
    ],
)
def test_faults_that_wait_for_a_restart(lab, release):
    app = deploy(lab, {"metallb-release": release})
    web = serve(lab, "web")
    healthy = status(app)
    assert "warning" not in healthy[1]

    def assert_restart_is_held(words):
        assert app.config({"log-level": "debug"}).writes == []
        assert words in app.action("preview").data["blocked"]
        assert lab.wire.announcers(web)
        app.config({"log-level": None})

    def assert_silent_after_a_restart(code):
        restart_speakers(lab)
        found = diagnose_until(app, lambda found: found["of"]["web"]["cause"] == code)
        assert not lab.wire.announcers(web)
        assert found["of"]["web"]["announcers"] == found["of"]["web"]["announcing"] == []
        assert status(app)[0] == "blocked"

    app.config({"l2-interfaces": "eth7"})
    assert app.settle()[1].startswith("undone: apps/web went silent, as interface eth7 is missing")
    app.action("reconcile", force=True)
    assert app.settle()[0] == "active"
    assert app.status[1].startswith("warning: interface eth7 is missing on node-")
    lab.api.call("DELETE", lab.api.path("Event", namespace="apps"))  # as after an hour
    assert_restart_is_held("interface eth7 is missing")
    assert_silent_after_a_restart("interface-missing")
    app.config({"l2-interfaces": "eth0"})
    announced(lab, "web")
    assert app.status == healthy

    profile = admit(lab, resource("BFDProfile", "theirs"))
    diagnose_until(app, lambda found: any("bfd" in each for each in found["errors"]))
    assert status(app)[0] == "blocked"
    assert app.status[1].startswith("speakers reject their configuration (")
    assert_restart_is_held("BFDProfile")
    assert_silent_after_a_restart("config-rejected")
    lab.api.delete(profile)
    announced(lab, "web")
    eventually(lambda: status(app) == healthy, "the fault to be forgotten")
    assert app.action("preview", config="log-level: debug").data["blocked"] == ""
