import pytest

from ...lab.helpers import RANGE, thing
from ...samples import network, pool, resource
from .helpers import (
    DEBUG,
    EVERYONE,
    SHARING,
    SPEAKERS,
    assert_held,
    assert_passes,
)


def test_a_range_may_shrink_but_not_past_an_address_in_use(serving):
    words = ("iprange", "apps/web (192.0.2.1)", "keep it in a pool")
    assert_held(serving, {"iprange": "192.0.2.8/29"}, "address-lost", *words)
    assert_passes(serving, {"iprange": "192.0.2.0/29"})


def test_a_pool_may_be_reserved_only_for_those_who_use_it(serving):
    def reserved(namespace):
        mine = pool("net-metallb", RANGE, serviceAllocation={"namespaces": [namespace]})
        return {"iprange": "", **network(mine, resource("L2Advertisement", "all"))}

    assert_held(serving, reserved("others"), "address-lost", "apps/web")
    assert_passes(serving, reserved("apps"))


def test_a_pool_may_be_renamed_unless_a_service_asks_for_it_by_name(memory, serving):
    renamed = {"iprange": "", **network(pool("new", RANGE), resource("L2Advertisement", "new"))}
    notes = {"metallb.io/address-pool": "net-metallb"}
    memory.add_service("picky", "192.0.2.2", on=["work-1"], annotations=notes)
    assert_held(serving, renamed, "address-lost", "apps/picky")
    memory.add_service("picky", "192.0.2.2", on=["work-1"])
    assert_passes(serving, renamed, ["controller", "controller"])


def test_a_pool_keeps_clear_of_nodes_and_of_the_clusters_ranges(memory, serving):
    addresses = [{"type": "InternalIP", "address": "198.51.100.7"}]
    change = {"spec": {"podCIDRs": ["10.1.0.0/24"]}, "status": {"addresses": addresses}}
    memory.amend(memory.get("Node", "work-1"), change)
    memory.put(thing("Service", "kubernetes", "default", spec={"clusterIPs": ["10.152.183.1"]}))
    assert_held(serving, {"iprange": f"{RANGE},198.51.100.0/28"}, "covers-node", "work-1")
    for taken, words in (("10.1.0.0/28", "pod range"), ("10.152.183.64/28", "Service range")):
        assert_held(serving, {"iprange": f"{RANGE},{taken}"}, "reserved-range", words)
    assert_passes(serving, {"iprange": f"{RANGE},198.51.100.8/29"})


def test_the_class_may_change_only_while_no_service_has_an_address(memory, serving):
    options = {"load-balancer-class": "example.com/metallb"}
    assert_held(serving, options, "class-change", "apps/web")
    memory.delete(memory.get("Service", "web", "apps"))
    assert_passes(serving, options, EVERYONE)


def test_a_controller_does_not_restart_while_an_address_is_in_no_pool(memory, serving):
    memory.add_service("stray", "203.0.113.9", on=["work-1"])
    assert_held(serving, DEBUG, "address-in-no-pool", "apps/stray", "add it to a pool")
    assert_passes(serving, {"speaker-pod-labels": "team=net"}, SPEAKERS)


@pytest.mark.parametrize(
    ("waking", "words"),
    [
        ({"metallb.io/loadBalancerIPs": "192.0.2.9"}, "would move"),
        ({"metallb.io/allow-shared-ip": "another"}, "sharing an address"),
    ],
)
def test_an_upgrade_does_not_wake_annotations_that_move_a_service(memory, unit, waking, words):
    unit.install({"metallb-release": "v0.13.10"})
    memory.add_service("udp", "192.0.2.1", on=["work-1"], annotations=SHARING)
    memory.add_service("web", "192.0.2.1", on=["work-1"], annotations=SHARING | waking)
    assert_held(unit, {"metallb-release": "v0.16.1"}, "annotations-wake", words, "apps/web")
    harmless = {"metallb.io/loadBalancerIPs": "192.0.2.1"}
    memory.add_service("web", "192.0.2.1", on=["work-1"], annotations=SHARING | harmless)
    assert_passes(unit, {"metallb-release": "v0.16.1"}, EVERYONE)


@pytest.mark.parametrize(("release", "is_held"), [("v0.13.10", True), ("v0.14.9", False)])
def test_only_v0_13_must_not_restart_beside_a_pending_service(memory, unit, release, is_held):
    unit.install({"iprange": "192.0.2.1/32", "metallb-release": release})
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    memory.add_service("pending")
    if is_held:
        assert_held(unit, DEBUG, "addresses-dealt-again", "apps/pending")
    else:
        assert_passes(unit, DEBUG, EVERYONE)


def test_a_controller_does_not_restart_while_a_service_lacks_its_second_family(memory, unit):
    unit.install({"iprange": "192.0.2.1/32,2001:db8::/120"})
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    memory.add_service("half", "2001:db8::1", on=["work-1"], ipFamilyPolicy="PreferDualStack")
    assert_held(unit, DEBUG, "addresses-dealt-again", "apps/half")
    memory.add_service("half", "2001:db8::1", on=["work-1"])
    assert_passes(unit, DEBUG, EVERYONE)
