"""Config that is accepted, with a warning."""

import ipaddress
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.cluster import node
from lab.hooks import CHECKOUT
from metallb_charm.cli.main import main
from metallb_charm.reports.preview import warnings as config_warnings

from ..lab.helpers import EDGE_TAINT, HOME, in_home, standard_nodes, thing
from ..samples import network, peer, pool, rendered, resource
from .guards.helpers import patching

RANGE = "198.51.100.10-198.51.100.20"
SHOP = pool("shop", RANGE)


def l2(**spec):
    return resource("L2Advertisement", "floor", **spec)


def bgp(**spec):
    return resource("BGPAdvertisement", "uplink", **spec)


def on(**labels):
    return {"nodeSelectors": [{"matchLabels": labels}]}


WITHOUT_A_CLUSTER = [
    (network(SHOP, l2(ipAddressPools=["shop", "old"])), "floor: spec.ipAddressPools names 'old'"),
    (network(SHOP, peer(), bgp(peers=["old"])), "uplink: spec.peers names 'old'"),
    (network(SHOP), "nothing announces pool shop"),
    (network(SHOP, pool("b", "203.0.113.8/30"), l2(ipAddressPools=["b"])), "announces pool shop"),
    (
        network(
            SHOP,
            resource("L2Advertisement", "all"),
            l2(ipAddressPoolSelectors=[{"matchLabels": {"a": "b"}}]),
        ),
        "floor selects no pool",
    ),
    (network(SHOP, bgp()), "BGPAdvertisement uplink has no peer"),
    (network(SHOP, bgp(), peer(password="")), "BGPPeer router has an empty password"),
    ({"iprange": "198.51.100.0/24"}, "allocates 198.51.100.0, 198.51.100.255"),
    (network(pool("a", "10.1.0.250-10.1.1.5"), l2()), "set avoidBuggyIPs"),
]
WITH_NODES = [
    (network(SHOP, l2(**on(zone="z"))), "L2Advertisement floor selects no speaker's node"),
    (network(SHOP, l2(**on(edge="true"))), "L2Advertisement floor selects no speaker's node"),
    (network(SHOP, l2(), peer(**on(zone="z"))), "BGPPeer router selects no speaker's node"),
    (network(SHOP, bgp(**on(zone="a")), peer(**on(zone="b"))), "uplink has no peer on its nodes"),
    ({"iprange": RANGE, "tolerations": "dedicated=egde:NoSchedule"}, f"did you mean {EDGE_TAINT}?"),
    (
        {"iprange": RANGE, "controller-tolerations": "gpu"},
        "controller-tolerations: gpu matches no",
    ),
]
SOUND = [
    {"iprange": RANGE, "tolerations": EDGE_TAINT, "image-pull-secrets": "mirror"},
    {
        "iprange": RANGE,
        "tolerations": "[{operator: Exists},{key: node.kubernetes.io/not-ready, operator: Exists}]",
    },
    {"iprange": "2001:db8::/112"},
    network(pool("a", "10.1.0.0/16", avoidBuggyIPs=True), l2(**on(zone="a"))),
    network(SHOP, bgp(**on(zone="a")), peer(**on(disk="ssd"))),
]


@pytest.fixture
def offline(capsys, tmp_path):
    def run(command, options, *flags, nodes=None):
        (path := tmp_path / "nodes").write_text(
            json.dumps({"kind": "List", "items": nodes or standard_nodes()})
        )
        flags += (f"--nodes={path}",) if command == "preview" else ()
        assert main([command, *flags, *(f"--config={k}={v}" for k, v in options.items())]) == 0
        printed = capsys.readouterr()
        lines = (printed.out if command == "preview" else printed.err).splitlines()
        return [line for line in lines if line.startswith("Warning: ")]

    return run


def warnings(unit, options):
    return unit.action("preview", config=json.dumps(options)).data["warnings"]


@pytest.mark.parametrize(("options", "words"), WITHOUT_A_CLUSTER)
def test_render_and_preview_warn_alike(offline, options, words):
    (warning,) = offline("render", options)
    assert words in warning
    assert offline("preview", options) == [warning]


@pytest.mark.parametrize(("options", "words"), WITH_NODES)
def test_what_only_the_nodes_show(offline, options, words):
    (warning,) = offline("preview", options)
    assert words in warning
    assert offline("render", options) == []


@pytest.mark.parametrize("options", SOUND)
def test_a_sound_config_has_no_warning(offline, options):
    assert offline("render", options) == offline("preview", options) == []


@pytest.mark.parametrize("command", ["render", "preview"])
def test_what_is_missing_may_be_elsewhere(offline, command):
    options = network(SHOP, bgp(ipAddressPools=["theirs"]))
    assert len(offline(command, options)) == 3
    assert offline(command, options, "--external-references") == []


def test_the_one_nodes_address_is_accepted(offline):
    host = node("host")
    address = host["status"]["addresses"][0]["address"]
    (warning,) = offline("preview", {"iprange": f"{address}-{address}"}, nodes=[host])
    assert f"covers the address of node host ({address})" in warning


@settings(max_examples=40)
@given(st.integers(0, 800), st.integers(0, 600))
def test_only_a_range_with_such_an_address_is_warned_of(start, length):
    addresses = [ipaddress.ip_address("10.0.0.0") + start + n for n in range(length + 1)]
    buggy = [str(each) for each in addresses if each.packed[3] in (0, 255)]
    desired = rendered({"iprange": f"{addresses[0]}-{addresses[-1]}"})
    found = list(map(str, config_warnings.offline(desired, is_complete=True)))
    assert len(found) == bool(buggy)
    assert all(each in found[0] for each in buggy[:2])


def test_a_stale_name_is_applied_unless_a_service_depends_on_it(unit, memory):
    unit.install({"iprange": "", **network(SHOP, l2(ipAddressPools=["shop", "old"]))})
    assert unit.level == "active"
    assert "names 'old'" in warnings(unit, {})[0]
    memory.add_service("web", "198.51.100.10", on=["work-1"])
    unit.config(network(SHOP, l2(ipAddressPools=["shpo"])))
    assert (unit.level, unit.writes) == ("blocked", [])


def test_someone_elses_advertisement_counts(unit, memory):
    unit.install({"iprange": "", **network(SHOP)})
    assert len(warnings(unit, {})) == 1
    memory.put(in_home(l2()))
    assert warnings(unit, {}) == []


def test_a_pull_secret_that_does_not_exist(unit, memory):
    options = {"image-pull-secrets": "mirror"}
    (warning,) = warnings(unit.install({"iprange": RANGE}), options)
    assert warning.startswith(f"the pull secret mirror does not exist in {HOME}")
    memory.put(thing("Secret", "mirror", HOME))
    assert warnings(unit, options) == []


def test_a_removed_password(unit):
    unit.install({"iprange": RANGE, **network(bgp(), peer(password="Zq9"))})
    assert "BGPPeer router loses its password" in str(warnings(unit, network(bgp(), peer())))
    changed = str(warnings(unit, network(bgp(), peer(password="Xk4"))))
    assert "loses" not in changed
    assert "Xk4" not in changed


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"speaker-tolerations": EDGE_TAINT}, "the interface eth1 on edge-1, edge-2, which"),
        ({"l2-interfaces": "eth2"}, "the interface eth2 on control, work-1, work-2, which"),
        ({"l2-interfaces": "eth1,eth2"}, None),
        ({"speaker-node-selector": "zone=a"}, None),
        ({"log-level": "debug"}, None),
    ],
)
def test_an_interface_that_no_speaker_has_used_on_a_node(unit, change, words):
    unit.install({"iprange": RANGE, "l2-interfaces": "eth1"})
    found = [each for each in warnings(unit, change) if "interface" in each]
    assert [words in each for each in found] == ([True] if words else [])


def test_a_config_without_a_pool_is_warned_of(offline):
    assert offline("preview", {}) == ["Warning: no address pool; set iprange or network-config"]
    assert offline("preview", {}, "--external-references") == []


@pytest.mark.parametrize(
    ("option", "value", "pod"),
    [
        (
            "speaker-tolerations",
            EDGE_TAINT,
            {"tolerations": [{"key": "storage", "operator": "Exists"}]},
        ),
        ("speaker-node-selector", "zone=a", {"nodeSelector": {"zone": "b"}}),
        ("log-level", "debug", {"containers": [{"name": "speaker", "args": ["--port=9120"]}]}),
        (
            "image-registry",
            "a.example",
            {"containers": [{"name": "speaker", "image": "b/speaker:v0.16.1"}]},
        ),
    ],
)
def test_a_patch_that_undoes_an_option_is_warned_of(offline, option, value, pod):
    patched = {"iprange": RANGE, **patching("DaemonSet", "speaker", template={"spec": pod})}
    assert offline("render", patched) == []
    warnings = offline("preview", patched | {option: value})
    (warning,) = (each for each in warnings if "would run a speaker" not in each)
    assert f"manifest-patches undoes {option} for the speaker" in warning


def test_a_pool_for_a_namespace_that_does_not_exist(memory, unit):
    memory.add_namespace("team-b")
    reserved = network(pool("shop", RANGE, serviceAllocation={"namespaces": ["teamb"]}), l2())
    (warning,) = warnings(unit, reserved)
    assert warning.endswith("namespace teamb, which does not exist; did you mean team-b?")
    unit.install(reserved | {"iprange": ""})
    memory.add_service("web", namespace="team-b")
    (service,) = unit.action("diagnose").data["services"]
    assert "pool shop is reserved for namespace teamb" in service["problem"]


def test_the_example_nodes_can_run_frr():
    options = [f"--config=iprange={RANGE}", "--config=bgp-backend=frr-k8s"]
    assert main(["preview", f"--nodes={CHECKOUT}/examples/nodes.yaml", *options]) == 0
