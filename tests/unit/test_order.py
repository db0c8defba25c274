"""Changes whose order is delicate, each watched by the oracle after every write."""

import pytest

from lab.cluster import node

from ..lab.helpers import EDGE_TAINT, EXCLUDE, HOME, RANGE, USUAL_SPEAKERS, in_home, uids
from ..oracle import Oracle
from ..samples import network, peer, pool, resource

SIX, OTHER = "2001:db8::/120", "203.0.113.16/28"
SHARING = {"metallb.universe.tf/allow-shared-ip": "key"}


def layer2(name="near", **spec):
    return resource("L2Advertisement", name, **spec)


def bgp(name="far", **spec):
    return resource("BGPAdvertisement", name, **spec)


def on(**labels):
    return [{"matchLabels": labels}]


def only(*resources):
    return {"iprange": "", **network(*resources)}


def label(memory, nodes, labels):
    for name in nodes:
        memory.patch(memory.get("Node", name), {"metadata": {"labels": labels}})


def change(unit, options):
    """Make the change, and assert that no moment of it does harm beyond `preview`'s warnings."""
    memory, harm = unit.cluster, []
    oracle = Oracle(memory.all)
    assert oracle.start_over()
    unit.change(config={**unit.state.config, **options})
    oracle.warned(unit.action("preview").data["warnings"])
    memory.after_write = memory.after_step = lambda: harm.extend(oracle.harm())
    unit.hook("config_changed")
    memory.after_write = memory.after_step = lambda: None
    assert harm == []


@pytest.fixture
def web(memory):
    memory.add_service("web", "192.0.2.1", on=["work-1"])


@pytest.mark.usefixtures("web")
@pytest.mark.parametrize(
    ("lost", "words"),
    [
        (("L2Advertisement", "net-metallb"), "nobody announces web"),
        (("DaemonSet", "speaker"), "nobody announces web"),
        (("IPAddressPool", "net-metallb"), "no pool serves"),
    ],
)
def test_the_oracle_sees_harm(memory, unit, lost, words):
    unit.install()
    oracle = Oracle(memory.all)
    oracle.start_over()
    memory.delete(memory.get(*lost, HOME))
    assert words in str(oracle.harm())


@pytest.mark.usefixtures("web")
def test_a_move_to_an_unpullable_image_leaves_everything_as_it_serves(memory, unit):
    unit.install({"speaker-node-selector": "zone=a", "l2-node-selector": "zone=a"})
    before = uids(memory.pods("speaker"))
    memory.kubelet.unpullable.add("m.example/metallb/speaker")
    moved = {"speaker-node-selector": "zone=b", "l2-node-selector": "zone=b"}
    change(unit, moved | {"image-registry": "m.example"})
    assert (unit.level, uids(memory.pods("speaker"))) == ("blocked", before)
    memory.kubelet.recover()
    memory.advance()
    change(unit, {})
    assert (unit.level, memory.nodes_with("speaker")) == ("active", ["work-2"])


@pytest.mark.usefixtures("web")
def test_what_needs_frr_comes_after_it_and_goes_before_it(unit):
    native = only(pool("main", RANGE), bgp(), peer())
    with_bfd = only(pool("main", RANGE), bgp(), peer(bfdProfile="x"), resource("BFDProfile", "x"))
    unit.install(native)
    change(unit, with_bfd | {"bgp-backend": "frr-k8s"})
    assert unit.writes.index("apply DaemonSet speaker") < unit.writes.index("apply BFDProfile x")
    change(unit, native | {"bgp-backend": "native"})
    assert unit.writes.index("delete BFDProfile x") < unit.writes.index("apply DaemonSet speaker")
    assert unit.level == "active"


@pytest.mark.usefixtures("web")
def test_a_rollout_is_not_over_while_an_old_pod_outlives_its_toleration(memory, unit):
    """A DaemonSet does not count such a pod, and may come to it last."""
    memory.put(node("z-edge", taints=[EDGE_TAINT]))
    native = only(pool("main", RANGE), layer2())
    unit.install(native | {"speaker-tolerations": EDGE_TAINT})
    with_bfd = only(pool("main", RANGE), layer2(), resource("BFDProfile", "x"))
    change(unit, with_bfd | {"bgp-backend": "frr-k8s", "speaker-tolerations": ""})
    assert (unit.level, memory.nodes_with("speaker")) == ("active", USUAL_SPEAKERS)


def test_a_pod_that_outlives_a_new_taint_is_no_rollout(memory, unit):
    unit.install()
    taints = [{"key": "later", "effect": "NoSchedule"}]
    memory.patch(memory.get("Node", "work-1"), {"spec": {"taints": taints}})
    unit.hook()
    assert (unit.level, unit.writes) == ("active", [])


@pytest.mark.usefixtures("web")
def test_speakers_go_before_a_configuration_that_their_release_rejects(unit):
    routed = (pool("main", RANGE), bgp(ipAddressPools=["main"]), peer())
    unit.install(only(*routed) | {"metallb-release": "v0.13.10"})
    change(unit, only(*routed, pool("six", SIX)) | {"metallb-release": "v0.14.9"})
    assert unit.level == "active"


@pytest.mark.usefixtures("web")
def test_a_bgp_advertisement_never_meets_a_pool_that_it_does_not_fit(unit):
    """Native BGP refuses a pool with IPv6."""
    dual = only(pool("main", RANGE, SIX), layer2(), peer())
    routed = only(pool("main", RANGE), layer2(), peer(), bgp())
    unit.install(dual)
    change(unit, routed)
    assert unit.writes[3:-1] == ["apply IPAddressPool main", "apply BGPAdvertisement far"]
    change(unit, dual)
    assert unit.writes[3:-1] == ["delete BGPAdvertisement far", "apply IPAddressPool main"]


@pytest.mark.usefixtures("web")
def test_a_gap_that_this_would_open_is_held(unit):
    unit.install(only(pool("main", RANGE, SIX), layer2(), peer()))
    change(unit, only(pool("new", RANGE), bgp(), peer()))
    assert unit.level == "active"  # the old advertisement covers the new pool meanwhile
    change(unit, only(pool("main", RANGE, SIX), layer2(ipAddressPools=["main"]), peer()))
    assert (unit.level, unit.writes) == ("blocked", [])
    assert "apps/web would lose its last announcer for a moment" in unit.whole_message


@pytest.mark.usefixtures("web")
def test_a_gap_between_the_edits_of_two_peers_is_held(unit):
    def routed(*zones):
        peers = [
            peer(f"router-{n}", peerAddress=f"203.0.113.{n}", nodeSelectors=on(zone=zone))
            for n, zone in enumerate(zones, 1)
        ]
        return only(pool("main", RANGE), bgp(), *peers)

    unit.install(routed("a", "a", "none"))
    change(unit, routed("none", "none", "a"))
    assert (unit.level, unit.writes) == ("blocked", [])
    assert "apps/web would lose its last announcer for a moment" in unit.whole_message
    change(unit, routed("none", "b", "a"))
    assert unit.level == "active"


@pytest.mark.usefixtures("web")
def test_advertisements_may_swap_their_pools(memory, unit):
    def serving(first, second):
        near = layer2(ipAddressPools=[first])
        return only(pool("a", RANGE), pool("b", OTHER), near, bgp(ipAddressPools=[second]), peer())

    memory.add_service("other", "203.0.113.17", on=["work-1"])
    unit.install(serving("a", "b"))
    change(unit, serving("b", "a"))
    assert (unit.level, unit.started) == ("active", [])
    assert len(memory.all("L2Advertisement")) == len(memory.all("BGPAdvertisement")) == 1


def test_services_that_share_an_address_are_not_parted_on_the_way(memory, unit):
    def sending(zone):
        ports = ("tcp", "udp")
        each = [layer2(p, serviceSelectors=on(port=p), nodeSelectors=on(zone=zone)) for p in ports]
        return only(pool("main", RANGE), *each)

    for port in ("tcp", "udp"):
        memory.add_service(
            port, "192.0.2.1", on=["work-1"], labels={"port": port}, annotations=SHARING
        )
    unit.install(sending("a"))
    change(unit, sending("b"))
    assert (unit.level, unit.writes) == ("blocked", [])
    assert "first give them one advertisement" in unit.whole_message
    for zone in "ab":
        change(unit, only(pool("main", RANGE), layer2(nodeSelectors=on(zone=zone))))
        assert unit.level == "active"


@pytest.mark.usefixtures("web")
@pytest.mark.parametrize("selector", ["", "zone=a"])
def test_speakers_never_disagree_on_an_excluded_node(memory, unit, selector):
    for name in ("control", "work-2"):
        memory.patch(memory.get("Node", name), {"metadata": {"labels": {EXCLUDE: "", "zone": "a"}}})
    unit.install({"speaker-node-selector": selector})
    for is_ignored in (True, False):
        change(unit, {"ignore-exclude-lb": is_ignored})
        memory.advance(40)  # the two that left return together, once they are forgotten
        change(unit, {})
        assert (unit.level, memory.nodes_with("speaker")) == ("active", USUAL_SPEAKERS)


@pytest.mark.usefixtures("web")
@pytest.mark.parametrize("lost", [("Deployment", "controller"), ("Secret", "memberlist")])
def test_the_speakers_key_survives_a_deletion(memory, unit, lost):
    unit.install()
    key = memory.get("Secret", "memberlist", HOME)["data"]
    memory.delete(memory.get(*lost, HOME))
    memory.advance()
    unit.hook()
    assert memory.get("Secret", "memberlist", HOME)["data"] == key
    assert (unit.level, unit.started.count("speaker")) == ("active", 0)


def test_speakers_restart_together_once_the_key_and_its_copy_are_lost(memory, unit):
    unit.install()
    memory.kubelet.unready.add("control")
    memory.advance()
    for lost in ("memberlist", "metallb-charm-key"):
        memory.delete(memory.get("Secret", lost, HOME))
    memory.delete(memory.get("Deployment", "controller", HOME))
    memory.advance()
    unit.hook()
    assert [write.split()[1] for write in unit.writes[1:4]] == ["Pod"] * 3
    memory.kubelet.unready.clear()
    memory.advance()
    unit.hook()
    assert (unit.level, unit.writes) == ("active", [])


@pytest.mark.parametrize(
    "edit",
    [
        {"spec": {"template": {"spec": {"nodeSelector": {"zone": "a"}}}}},
        {"spec": {"template": {"spec": {"priorityClassName": "added"}}}},
        {"spec": {"template": {"spec": {"tolerations": None}}}},
    ],
)
def test_an_edit_of_the_speaker_is_undone(memory, unit, edit):
    unit.install()
    speaker = memory.get("DaemonSet", "speaker", HOME)
    memory.patch(speaker, edit, "kubectl-edit")
    memory.advance()
    unit.hook()
    assert memory.current(speaker)["spec"] == speaker["spec"]
    unit.hook()
    assert (unit.level, unit.writes) == ("active", [])


def test_an_image_that_admission_rewrites_is_no_drift(memory, unit):
    def pin(_, obj):
        if obj["kind"] in ("DaemonSet", "Deployment"):
            for container in obj["spec"]["template"]["spec"]["containers"]:
                container["image"] = container["image"].partition(":")[0] + "@sha256:" + "0" * 64

    memory.admission.append(pin)
    unit.install()
    unit.hook()
    assert (unit.level, unit.writes) == ("active", [])
    unit.config({"metallb-release": "v0.15.3"})
    assert "older than the running v0.16.1" in unit.whole_message


@pytest.mark.usefixtures("web")
@pytest.mark.parametrize("staying", [["work-2"], ["control", "work-2"]])
def test_speakers_do_not_stop_while_their_successor_heeds_the_exclude_label(memory, unit, staying):
    """A speaker on `control` is no help, since the advertisement leaves it out."""
    label(memory, ["work-2"], {EXCLUDE: ""})
    label(memory, ["work-1", "work-2"], {"announces": "yes"})
    label(memory, staying, {"stays": "yes"})
    unit.install({"l2-node-selector": "announces=yes"})
    flag, move = {"ignore-exclude-lb": True}, {"speaker-node-selector": "stays=yes"}
    change(unit, flag | move)
    assert (unit.level, unit.writes) == ("blocked", [])
    assert "old and new ones disagree on work-2" in unit.whole_message
    change(unit, {"speaker-node-selector": ""})
    change(unit, move)
    assert (unit.level, memory.nodes_with("speaker")) == ("active", staying)


@pytest.mark.usefixtures("web")
def test_frr_goes_before_peers_that_only_native_bgp_allows(unit):
    routed = (pool("main", RANGE), bgp(), peer())
    unit.install(only(*routed) | {"bgp-backend": "frr-k8s"})
    change(unit, only(*routed, peer("twin")) | {"bgp-backend": "native"})
    assert unit.level == "active"
    assert unit.writes.index("apply DaemonSet speaker") < unit.writes.index("apply BGPPeer twin")


@pytest.mark.usefixtures("web")
def test_what_only_frr_rejects_does_not_hold_leaving_it(memory, unit):
    unit.install(only(pool("main", RANGE), bgp(), peer()) | {"bgp-backend": "frr-k8s"})
    memory.apply(in_home(peer("twin")), "kubectl")
    change(unit, {"bgp-backend": "native"})
    assert unit.level == "active"


@pytest.mark.usefixtures("web")
def test_leaving_frr_is_held_if_each_backend_rejects_the_others_configuration(unit):
    routed = (pool("main", RANGE), bgp(), peer())
    unit.install(only(*routed, resource("BFDProfile", "x")) | {"bgp-backend": "frr-k8s"})
    change(unit, only(*routed, peer("twin")) | {"bgp-backend": "native"})
    assert (unit.level, unit.writes) == ("blocked", [])
    assert "MetalLB rejects BFDProfile x" in unit.whole_message


@pytest.mark.parametrize("selector", ["", "first=yes"], ids=["among others", "alone"])
def test_a_speaker_that_is_restarting_gets_no_image_that_its_node_lacks(memory, unit, selector):
    label(memory, ["work-1"], {"first": "yes"})
    memory.add_service("web", "192.0.2.1", on=["work-1"], local=True)
    unit.install({"speaker-node-selector": selector})
    memory.kubelet.stalled.add("work-1")
    memory.delete(next(p for p in memory.pods("speaker") if p["spec"]["nodeName"] == "work-1"))
    memory.advance()
    unit.config({"image-registry": "m.example"})
    assert "apply DaemonSet speaker" not in unit.writes
    assert "fetching images" in unit.message
    memory.kubelet.recover()
    memory.advance()
    change(unit, {})
    assert unit.level == "active"


@pytest.mark.usefixtures("web")
def test_a_pool_may_be_renamed_while_speakers_and_its_advertisement_move(memory, unit):
    """The speakers that are to stop still serve while the pool is swapped."""

    def serving(name, zone):
        return only(pool(name, RANGE), layer2(ipAddressPools=[name], nodeSelectors=on(zone=zone)))

    unit.install(serving("old", "a"))
    change(unit, serving("new", "b") | {"speaker-node-selector": "zone=b"})
    assert (unit.level, memory.nodes_with("speaker")) == ("active", ["work-2"])


@pytest.mark.parametrize("tolerations", ["", EDGE_TAINT], ids=["alone", "beside a ready one"])
def test_a_speaker_that_announces_before_its_first_probe_is_not_left_for_a_stalled_one(
    memory, unit, tolerations
):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    placement = {"speaker-node-selector": "zone=a", "speaker-tolerations": tolerations}
    unit.install(placement | {"l2-node-selector": "disk=ssd"})
    memory.kubelet.unready.add("work-1")
    memory.kubelet.stalled.add("work-2")
    memory.advance()
    second = "kubernetes.io/hostname=work-2"
    change(unit, {"speaker-node-selector": "", "l2-node-selector": second})
    assert unit.level == "maintenance"
    memory.kubelet.recover()
    memory.advance()
    change(unit, {})
    assert unit.level == "active"


@pytest.mark.usefixtures("web")
def test_an_added_node_gets_no_speaker_with_the_new_key_ahead_of_the_rest(unit):
    unit.install({"metallb-release": "v0.13.10", "speaker-node-selector": "zone=a"})
    change(unit, {"metallb-release": "v0.16.1", "speaker-node-selector": ""})
    assert unit.level == "active"


def test_new_speakers_start_while_the_controllers_image_is_still_missing(memory, unit):
    memory.kubelet.unpullable.add("/controller")
    unit.install()
    memory.advance()
    assert {pod["status"]["phase"] for pod in memory.pods("speaker")} == {"Running"}
    key, copy = (memory.get("Secret", n, HOME)["data"] for n in ("memberlist", "metallb-charm-key"))
    assert key == copy


@pytest.mark.usefixtures("web")
@pytest.mark.parametrize(
    ("more", "first"),
    [({}, "DaemonSet metallb-image-fetch"), ({"iprange": "192.0.2.0/27"}, "Deployment controller")],
)
def test_the_image_that_is_waited_for_is_pulled_first(unit, more, first):
    unit.install({"metallb-release": "v0.15.3"})
    change(unit, {"metallb-release": "v0.16.1", **more})
    workloads = [w for w in map(str, unit.writes) if "DaemonSet" in w or "Deployment" in w]
    assert (workloads[0], unit.level) == (f"apply {first}", "active")
