import pytest

from metallb_charm.kube import network_policies
from metallb_charm.kube.workloads import Workload

from .. import charts
from ..lab.helpers import HOME, thing
from ..samples import rendered
from .adopting import deploy, finish, install
from .guards.helpers import assert_held, assert_passes

ON = {"network-policies": True}


def policy(name, **spec):
    spec = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"], **spec}
    return thing("NetworkPolicy", name, HOME, "networking.k8s.io/v1", spec=spec)


def ports(rules):
    return [port["port"] for rule in rules for port in rule["ports"]]


def test_the_controller_may_serve_its_ports_and_call_the_api_server(memory, serving):
    own = thing("EndpointSlice", "kubernetes", "default", "discovery.k8s.io/v1")
    memory.put(own | {"ports": [{"port": 16443}]})
    assert_passes(serving, ON)
    (made,) = memory.all("NetworkPolicy")
    assert made["spec"]["podSelector"]["matchLabels"]["component"] == "controller"
    assert ports(made["spec"]["ingress"]) == [9120, 9443]
    assert ports(made["spec"]["egress"]) == [443, 16443]
    assert_passes(serving, {"network-policies": False})
    assert memory.all("NetworkPolicy") == []


def test_it_stays_on_while_the_namespace_denies(memory, serving):
    assert_passes(serving, ON)
    memory.apply(policy("deny"))
    assert_held(serving, {"network-policies": False}, "network-policy", "deny would cut")


def test_a_controller_that_crashes_for_want_of_the_api_server_names_the_policy(memory, unit):
    memory.add_namespace(HOME)
    memory.apply(policy("deny"))
    memory.kubelet.crashing.add("controller:")
    unit.install()
    assert "NetworkPolicy deny blocks the controller's API server traffic" in unit.whole_message


@pytest.mark.parametrize(
    ("rule", "is_open"),
    [
        ({}, True),
        ({"ports": [{"port": 9443}]}, True),
        ({"ports": [{"port": "webhook-server"}]}, True),
        ({"ports": [{"port": 9000, "endPort": 9500}]}, True),
        ({"ports": [{"protocol": "TCP"}]}, True),
        ({"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}, True),
        ({"ports": [{"port": 9443, "protocol": "UDP"}]}, False),
        ({"ports": [{"port": "unknown"}, {"port": 9444}]}, False),
        ({"from": [{"podSelector": {}}]}, False),
    ],
)
def test_which_rules_admit_the_api_server(rule, is_open):
    policies, controller = [policy("one", ingress=[rule])], Workload(rendered({}).controller)
    found = network_policies.blocking(
        policies, controller, "Ingress", network_policies.ApiServer([9443])
    )
    assert found == ([] if is_open else ["one"])


@pytest.mark.parametrize(
    ("block", "api_address", "cilium", "is_open"),
    [
        ({"cidr": "0.0.0.0/0"}, "10.0.0.1", None, True),
        ({"cidr": "0.0.0.0/0"}, "10.0.0.1", {}, False),
        ({"cidr": "0.0.0.0/0"}, "10.0.0.1", {"policy-cidr-match-mode": "nodes"}, True),
        ({"cidr": "0.0.0.0/0"}, "203.0.113.9", {}, True),  # a managed API server is no node
        ({"cidr": "198.51.100.0/24"}, "10.0.0.1", None, False),
        ({"cidr": "::/0"}, "10.0.0.1", None, False),
        ({"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}, "10.0.0.1", None, False),
    ],
)
def test_which_ip_blocks_reach_the_api_server(memory, serving, block, api_address, cilium, is_open):
    addresses = [{"type": "InternalIP", "address": "10.0.0.1"}]
    memory.amend(memory.get("Node", "control"), {"status": {"addresses": addresses}})
    own = thing("EndpointSlice", "kubernetes", "default", "discovery.k8s.io/v1")
    memory.put(own | {"ports": [{"port": 6443}], "endpoints": [{"addresses": [api_address]}]})
    if cilium is not None:
        memory.put(thing("ConfigMap", "cilium-config", "kube-system", data={"debug": "", **cilium}))
    assert_passes(serving, ON)
    memory.apply(policy("theirs", ingress=[{}], egress=[{"to": [{"ipBlock": block}]}]))
    serving.config({"network-policies": False})
    assert ("theirs would cut" not in serving.whole_message) == is_open


def test_import_carries_it_and_adopt_then_goes_through(memory):
    install(memory, charts.like_a_chart(), release="metallb")
    theirs = {"matchLabels": {"app.kubernetes.io/component": "controller"}}
    memory.apply(policy("deny"))
    memory.apply(policy("open", podSelector=theirs, ingress=[{}], egress=[{}]))
    unit = deploy(memory)
    assert unit.state.config["network-policies"] is True
    unit.action("adopt")
    finish(unit)
    assert len(memory.all("NetworkPolicy")) == 3
