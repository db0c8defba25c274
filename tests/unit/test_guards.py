"""Each guard both ways: it holds the harmful change, and lets the ordinary one through."""

import json

import pytest
import yaml

from lab.memory.store import Failure

from ..lab.helpers import EDGE_TAINT, EXCLUDE, HOME, RANGE, in_home, thing
from ..samples import REQUIRED, network, override, peer, pool, resource

SPEAKERS, EVERYONE = ["speaker"] * 3, ["controller", "speaker", "speaker", "speaker"]
DEBUG = {"log-level": "debug"}
SHARING = {"metallb.universe.tf/allow-shared-ip": "key"}


def assert_held(unit, options, code, *words, can_force=True):
    """The hook and `preview` agree, and nothing is written. Puts the config back afterwards."""
    before = dict(unit.state.config)
    unit.config(options)
    message = unit.whole_message
    assert (unit.level, unit.writes) == ("blocked", []), message
    assert [word for word in words if word not in message] == [], message
    hold = unit.action("preview").data["holds"][0]
    assert (hold["code"], hold["can_force"]) == (code, can_force)
    assert "; " in hold["reason"], "no way forward"
    unit.change(config=before)


def assert_passes(unit, options, started=()):
    unit.config(options)
    assert unit.level == "active", unit.whole_message
    assert sorted(each for each in unit.started if each != "other") == list(started)


def on(**labels):
    return [{"matchLabels": labels}]


def routed(*peers, **spec):
    """The usual range, announced over BGP alone."""
    resources = (pool("main", RANGE), resource("BGPAdvertisement", "main", **spec), *peers)
    return {"iprange": "", **network(*resources)}


def patching(kind, name, **spec):
    return {
        "manifest-patches": json.dumps({"kind": kind, "metadata": {"name": name}, "spec": spec})
    }


def requesting(cpu, role="speaker"):
    return {f"{role}-resources": json.dumps({"requests": {"cpu": cpu}})}


def label(memory, node, labels):
    memory.patch(memory.get("Node", node), {"metadata": {"labels": labels}})


@pytest.fixture
def serving(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    return unit.install()


# Addresses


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


# Announcers


def test_speakers_may_narrow_but_not_away_from_a_local_service(memory, serving):
    memory.add_service("local", "192.0.2.2", on=["work-1"], local=True)
    words = ("apps/local", "keep a speaker on its pods' nodes")
    assert_held(serving, {"speaker-node-selector": "zone=b"}, "silenced", *words)
    assert_passes(serving, {"speaker-node-selector": "zone=a"})


def test_an_advertisement_may_be_renamed_but_not_dropped(serving):
    mine = pool("net-metallb", RANGE)
    assert_held(serving, {"iprange": "", **network(mine)}, "silenced", "apps/web")
    assert_passes(serving, {"iprange": "", **network(mine, resource("L2Advertisement", "new"))})
    assert serving.writes[-1] == "delete L2Advertisement net-metallb"


def test_the_only_peer_may_be_renamed_but_not_dropped(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(routed(peer("old")))
    assert_held(unit, routed(), "silenced", "apps/web", "keep a BGP peer")
    assert_passes(unit, routed(peer("new")))
    assert unit.writes[1:] == ["apply BGPPeer new", "delete BGPPeer old"]


def test_an_ipv6_service_keeps_an_ipv6_peer(memory, unit):
    def peering(*addresses):
        peers = [peer(f"p{len(each)}", peerAddress=each) for each in addresses]
        both = pool("main", RANGE, "2001:db8::/120")
        return network(both, resource("BGPAdvertisement", "main"), *peers)

    for node in memory.all("Node"):
        label(memory, node["metadata"]["name"], {"kubernetes.io/arch": "amd64"})
    memory.add_service("six", "2001:db8::1", on=["work-1"])
    unit.install(
        {"iprange": "", "bgp-backend": "frr-k8s", **peering("203.0.113.1", "2001:db8:f::1")}
    )
    assert_held(unit, peering("203.0.113.1"), "silenced", "apps/six", "of its IP family")
    assert_passes(unit, peering("2001:db8:f::1"))


def test_services_that_share_an_address_go_to_the_same_nodes(memory, serving):
    def sending(**zones):
        advertisements = [
            resource("L2Advertisement", p, serviceSelectors=on(port=p), nodeSelectors=on(zone=zone))
            for p, zone in zones.items()
        ]
        return {"iprange": "", **network(pool("net-metallb", RANGE), *advertisements)}

    for name, port in (("web", "tcp"), ("dns", "udp")):
        memory.add_service(
            name, "192.0.2.1", on=["work-1"], labels={"port": port}, annotations=SHARING
        )
    assert_held(serving, sending(tcp="a", udp="b"), "split", "apps/dns, apps/web")
    assert_passes(serving, sending(tcp="a", udp="a"))


def test_a_service_is_not_left_to_a_speaker_that_does_not_come_up(memory, serving):
    memory.kubelet.unready.add("work-1")
    words = ("apps/web", "first repair the speaker on work-1")
    assert_held(serving, {"speaker-node-selector": "zone=a"}, "silenced", *words)
    assert_passes(serving, {"speaker-node-selector": "zone=b"})


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"password": ""}, "empty password"), ({"sourceAddress": "198.51.100.9"}, "no node lists")],
)
def test_the_last_session_is_not_given_a_fault(memory, unit, fault, words):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(routed(peer(password="first")))
    assert_held(
        unit, routed(peer(**{"password": "first"} | fault)), "dead-session", words, "apps/web"
    )
    assert_passes(unit, routed(peer(password="second")))


def test_a_blank_password_from_the_secret_is_held(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(routed(peer(passwordSecret={"name": "rack"})) | unit.secret(rack="first"))
    unit.update_secret(rack="\n")
    assert (unit.level, unit.writes) == ("blocked", [])
    assert "empty password rack" in unit.whole_message


def test_speakers_do_not_move_while_the_exclude_flag_changes(memory, unit):
    label(memory, "edge-1", {EXCLUDE: ""})
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install()
    flag = {"ignore-exclude-lb": True}
    move = {"speaker-node-selector": "edge=true", "tolerations": EDGE_TAINT}
    assert_held(
        unit, flag | move, "no-safe-order", "change ignore-exclude-lb or the release by itself"
    )
    assert_passes(unit, flag, SPEAKERS)


# Placement


@pytest.mark.parametrize("role", ["speaker", "controller"])
def test_a_workload_needs_a_node(serving, role):
    options = {f"{role}-node-selector": "edge=true"}
    assert_held(serving, options, "no-node", f"no node can run the {role}", "tolerations")
    started = ["speaker"] * 2 if role == "speaker" else ["controller"]
    assert_passes(serving, options | {f"{role}-tolerations": EDGE_TAINT}, started)


def test_some_speaker_must_be_willing_and_selected(memory, unit):
    label(memory, "work-1", {EXCLUDE: ""})
    unit.install()
    alone = {"speaker-node-selector": "zone=a"}
    assert_held(unit, alone, "nodes-excluded", "work-1", "ignore-exclude-lb=true")
    assert_held(unit, {"l2-node-selector": "edge=true"}, "no-node-selected", "l2-node-selector")
    assert_passes(unit, {"l2-node-selector": "zone=b"})


def test_speakers_may_not_repel_each_other_within_a_zone(unit):
    def repelling(topology):
        term = {"topologyKey": topology, "labelSelector": on(component="speaker")[0]}
        return {"speaker-affinity": yaml.safe_dump({"podAntiAffinity": {REQUIRED: [term]}})}

    unit.install({"speaker-tolerations": EDGE_TAINT})
    assert_held(unit, repelling("zone"), "repulsion", "would repel each other")
    assert_passes(unit, repelling("kubernetes.io/hostname"), ["speaker"] * 5)


def test_a_borrowed_namespace_must_allow_privileged_pods(memory, unit):
    enforce = "pod-security.kubernetes.io/enforce"
    memory.add_namespace(HOME, {enforce: "baseline"})
    assert_held(unit, {"iprange": RANGE}, "pod-security", "kubectl label", can_force=False)
    memory.add_namespace(HOME, {enforce: "privileged"})
    assert_passes(unit, {"iprange": RANGE}, EVERYONE)


def test_a_pod_selector_cannot_change(serving):
    text = override()["manifest-override"].replace("app: metallb", "app: other")
    assert_held(
        serving, {"manifest-override": text}, "pod-selector", "kubectl delete", can_force=False
    )
    assert_passes(serving, override())


# Pods


def test_a_pod_that_admission_refuses_is_found_first(memory, serving):
    memory.deny(lambda _, obj: obj["kind"] == "Pod" and "900m" in str(obj), "maximum cpu is 500m")
    words = ("maximum cpu is 500m", "speaker-resources")
    assert_held(serving, requesting("900m"), "pod-refused", *words, can_force=False)
    assert_passes(serving, requesting("400m"), SPEAKERS)


def test_new_pods_must_fit_the_quota(memory, serving):
    status = {
        "hard": {"pods": "5", "requests.cpu": "1"},
        "used": {"pods": "4", "requests.cpu": "0"},
    }
    memory.put(thing("ResourceQuota", "small", HOME, spec={}, status=status))
    words = ("ResourceQuota small", "requests.cpu to 1.2")
    assert_held(serving, requesting("400m"), "quota", *words, can_force=False)
    assert_passes(serving, requesting("300m") | DEBUG, EVERYONE)


def test_a_request_must_fit_beside_the_nodes_other_pods(memory, serving):
    container = {"name": "main", "image": "web", "resources": {"requests": {"cpu": "3"}}}
    memory.apply(
        thing("Pod", "big", "apps", spec={"nodeName": "work-1", "containers": [container]})
    )
    assert_held(serving, requesting("5"), "no-room", "control, work-1, work-2")
    assert_held(serving, requesting("2"), "no-room", "does not fit on work-1;")
    assert_passes(serving, requesting("1"), SPEAKERS)


def test_a_priority_class_must_exist_or_come_with_the_change(serving):
    options = {"speaker-priority-class": "high"}
    assert_held(serving, options, "needs", "speaker-priority-class", can_force=False)
    own = thing("PriorityClass", "high", api_version="scheduling.k8s.io/v1", value=1000)
    assert_passes(serving, options | override(own), SPEAKERS)


def test_an_override_needs_its_kinds_and_namespaces(memory, serving):
    monitor = thing("PodMonitor", "metallb", HOME, "monitoring.coreos.com/v1")
    assert_held(serving, override(monitor), "needs", "install its CRD", can_force=False)
    elsewhere = override(thing("ConfigMap", "notes", "docs"))
    assert_held(serving, elsewhere, "needs", "namespace 'docs'", can_force=False)
    memory.add_namespace("docs")
    assert_passes(serving, elsewhere)
    assert_passes(serving, {"manifest-override": ""})
    assert not memory.get("ConfigMap", "notes", "docs")


# Restarts


def test_a_downgrade_is_held_unless_the_upgrade_never_ran(memory, unit):
    unit.install({"metallb-release": "v0.15.3"})
    assert_held(unit, {"metallb-release": "v0.14.9"}, "downgrade", "use v0.15.3 or later")
    memory.kubelet.unpullable.add("v0.16.1")
    unit.config({"metallb-release": "v0.16.1"})
    assert "cannot pull" in unit.whole_message
    assert_passes(unit, {"metallb-release": "v0.15.3"})


def test_an_upgrade_leaves_no_legacy_pool_behind(memory, unit):
    unit.install({"metallb-release": "v0.13.10"})
    legacy = memory.put(in_home(resource("AddressPool", "legacy")))
    assert_held(unit, {"metallb-release": "v0.14.9"}, "legacy-pool", "AddressPool legacy")
    memory.delete(legacy)
    assert_passes(unit, {"metallb-release": "v0.14.9"}, EVERYONE)


def test_speakers_do_not_restart_into_a_configuration_that_they_reject(memory, serving):
    profile = memory.apply(in_home(resource("BFDProfile", "theirs")))
    assert_held(serving, DEBUG, "config-rejected", "BFDProfile theirs", "apps/web")
    memory.delete(profile)
    assert_passes(serving, DEBUG, EVERYONE)


def test_what_the_speakers_report_holds_their_restart_too(memory, serving):
    state = in_home(resource("ConfigurationState", "speaker-work-1"))
    state["metadata"]["labels"] = {"metallb.io/node-name": "work-1"}
    memory.put({**state, "status": {"result": "Invalid", "errorSummary": "a new reason"}})
    assert_held(serving, DEBUG, "config-rejected", "a new reason", "apps/web")
    # A change of the network may be the repair, so the speakers are asked again after it.
    serving.config(DEBUG | {"iprange": "192.0.2.0/27"})
    assert (serving.level, serving.started) == ("blocked", ["controller"])
    memory.delete(state)
    assert_passes(serving, {}, SPEAKERS)


def test_the_memberlist_port_stays(serving):
    def with_port(port):
        env = [{"name": "METALLB_ML_BIND_PORT", "value": port}]
        pod = {"containers": [{"name": "speaker", "env": env}]}
        return patching("DaemonSet", "speaker", template={"spec": pod})

    assert_held(serving, with_port("7947"), "split-election", "7946 and 7947")
    assert_passes(serving, with_port("7946"), SPEAKERS)


def test_an_update_strategy_must_leave_a_speaker_running(serving):
    def rolling(**limits):
        return DEBUG | patching("DaemonSet", "speaker", updateStrategy={"rollingUpdate": limits})

    assert_held(serving, rolling(maxUnavailable="100%"), "all-at-once", "all 3 speakers")
    assert_held(serving, rolling(maxUnavailable=0, maxSurge=1), "surge", "maxSurge")
    assert_passes(serving, rolling(maxUnavailable=2), EVERYONE)


# Refusals


@pytest.mark.parametrize("kind", ["IPAddressPool", "ClusterRole", "Secret"])
def test_a_policy_that_denies_one_write_stops_them_all(memory, unit, kind):
    unit.install({"metallb-release": "v0.14.9"})
    memory.deny(lambda _, obj: obj["kind"] == kind, "frozen")
    unit.config({"metallb-release": "v0.16.1", "iprange": "192.0.2.0/27"})
    assert (unit.level, unit.writes) == ("blocked", [])
    assert "frozen" in unit.whole_message
    memory.admission.pop()
    assert_passes(unit, {}, EVERYONE)


def test_a_denied_deletion_is_found_first(memory, serving):
    serving.config(network(pool("spare", "203.0.113.0/28")))
    memory.deny(lambda operation, _: operation == "DELETE", "frozen")
    serving.config({"network-config": "", **DEBUG})
    assert (serving.level, serving.writes) == ("blocked", [])
    assert "frozen" in serving.whole_message


def test_a_change_does_not_break_someone_elses_resource(memory, serving):
    memory.apply(in_home(resource("BGPAdvertisement", "theirs", aggregationLength=28)))
    words = ("someone's BGPAdvertisement theirs",)
    assert_held(serving, {"iprange": "192.0.2.0/29"}, "refused", *words, can_force=False)
    assert_passes(serving, {"iprange": "192.0.2.0/27"})


def test_a_failed_read_is_not_taken_for_no_services(memory, serving):
    def lose_services(request):
        if request == "GET api/v1/services":
            raise Failure(404, "not found")

    memory.rest.before_request = lose_services
    serving.config({"iprange": "203.0.113.0/28"})
    assert (serving.level, serving.writes) == ("waiting", [])


def test_metallb_does_not_move_to_another_namespace(serving):
    words = (f"set namespace={HOME}",)
    assert_held(serving, {"namespace": "other"}, "other-namespace", *words, can_force=False)


def test_a_workload_that_is_only_called_controller_is_no_obstacle(memory, unit):
    template = {"metadata": {}, "spec": {"containers": [{"name": "main", "image": "web"}]}}
    spec = {"selector": on(run="web")[0], "template": template}
    memory.apply(thing("Deployment", "controller", "default", "apps/v1", spec=spec))
    assert_passes(unit, {"iprange": RANGE}, EVERYONE)
