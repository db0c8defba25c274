"""What FRR-K8s needs and reports, and the order that keeps routes through its changes."""

import json

import pytest

from lab.memory.store import Failure
from metallb_charm.change.guards.configuration import check_offline
from metallb_charm.errors import ConfigError
from metallb_charm.metallb import frr

from ..lab.helpers import HOME, RANGE, USUAL_SPEAKERS, names, thing, uids
from ..samples import frr_configuration, network, peer, pool, rendered, resource
from .guards.helpers import DEBUG, assert_held, label, on, routed

FRR, NATIVE = {"bgp-backend": "frr-k8s"}, {"bgp-backend": "native"}
VERSION = "frrk8s.metallb.io/v1beta1"
SIX = "2001:db8:f::1"
LABELLED = "2001-0db8-000f-0000-0000-0000-0000-0001"


@pytest.fixture
def routing(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.patience = 300
    unit.install(FRR | routed(peer()))
    memory.advance(300)
    return unit


def report_nodes(memory, **results):
    status = {"lastConversionResult": "success", "lastReloadResult": "success"} | results
    for name in USUAL_SPEAKERS:
        memory.apply(thing("FRRNodeState", name, "", VERSION, status=status), "frr-k8s")


def report_sessions(memory, state="Established", **more):
    for name in USUAL_SPEAKERS:
        status = {"node": name, "peer": "203.0.113.1", "bgpStatus": state} | more
        memory.apply(thing("BGPSessionState", name, HOME, VERSION, status=status), "frr-status")


def write_as_speakers(memory):
    for name in USUAL_SPEAKERS:
        memory.apply(frr_configuration(f"metallb-{name}"), "speaker")


def status(unit):
    unit.hook()
    return f"{unit.level}: {unit.whole_message}"


# Reports


@pytest.mark.parametrize(
    ("text", "expected"),
    [(LABELLED, SIX), (SIX.upper(), SIX), ("10.0.0.1", "10.0.0.1"), ("eth-a", "eth-a")],
)
def test_a_peer_has_one_spelling(text, expected):
    assert frr.target(text) == expected


def test_ipv6_sessions_that_are_down_are_an_outage(memory, unit):
    memory.add_service("six", "2001:db8::1", on=["work-1"])
    six = pool("main", "2001:db8::/120"), resource("BGPAdvertisement", "all")
    unit.install(FRR | {"iprange": "", **network(*six, peer(peerAddress=SIX))})
    report_sessions(memory, "Active", peer=LABELLED)
    assert status(unit).startswith("blocked: nothing is announced: the session with BGP peer")


def test_one_ipv6_session_that_is_down_is_no_outage(memory, unit):
    memory.add_service("six", "2001:db8::1", on=["work-1"])
    six = pool("main", "2001:db8::/120"), resource("BGPAdvertisement", "all")
    unit.install(FRR | {"iprange": "", **network(*six, peer(peerAddress=SIX))})
    report_sessions(memory, peer=LABELLED)
    memory.amend(
        memory.get("BGPSessionState", "control", HOME), {"status": {"bgpStatus": "Active"}}
    )
    assert status(unit).startswith("active")


def test_a_session_in_another_vrf_says_nothing_of_this_one(memory, routing):
    report_nodes(memory)
    report_sessions(memory, vrf="red")
    assert "FRR has not been told of BGP peer router" in status(routing)
    report_sessions(memory, vrf="")
    assert status(routing).startswith("active")


@pytest.mark.parametrize("state", ["Established", "Connect"])
def test_reports_from_before_an_edit_count_once_frr_k8s_was_asked(memory, routing, state):
    report_nodes(memory)
    report_sessions(memory)
    routing.patience = 0
    routing.config(routed(peer(holdTime="30s")))
    assert (routing.level, routing.timer.is_set) == ("maintenance", True)
    assert memory.all("BGPPeer")[0]["spec"]["connectTime"] == "2s"
    memory.advance(8)
    report_nodes(memory, runningConfig="new")
    report_sessions(memory, "Connect")  # a glimpse, just after the reload
    memory.after_write = lambda: report_sessions(  # when it is asked to look
        memory, state if "holdTime" in memory.all("BGPPeer")[0]["spec"] else "Established"
    )
    memory.advance(20)
    routing.hook()
    assert routing.writes[0] == "patch FRRNodeState control"
    for _ in range(3):
        memory.advance(20)
        routing.hook()
    assert "connectTime" not in memory.all("BGPPeer")[0]["spec"]
    is_kept = "holdTime" in str(memory.all("BGPPeer")[0]["spec"])
    assert (routing.level, is_kept) == (
        ("active", True) if state == "Established" else ("blocked", False)
    )


def test_a_glimpse_of_a_new_session_is_neither_fine_nor_an_outage(memory, routing):
    report_nodes(memory)
    report_sessions(memory, "Active")  # so the edit has nothing to confirm
    routing.patience = 0
    routing.config(routed(peer(holdTime="30s")))
    memory.advance(5)
    report_sessions(memory, "Connect")
    assert status(routing).startswith("maintenance: waiting for FRR-K8s to report")
    memory.advance(60)
    assert status(routing).startswith("maintenance: asking FRR-K8s")
    assert routing.writes == [f"patch FRRNodeState {name}" for name in USUAL_SPEAKERS]
    memory.advance(3)
    assert status(routing).startswith("blocked: nothing is announced")
    report_sessions(memory)
    assert status(routing).startswith("active")


def test_bfd_resets_no_session_and_is_a_warning_if_it_stays_down(memory, routing):
    with_bfd = routed(peer(bfdProfile="fast"), resource("BFDProfile", "fast"))
    assert "reset" not in str(
        routing.action("preview", config=json.dumps(with_bfd)).data["warnings"]
    )
    routing.config(with_bfd)
    report_sessions(memory, bfdStatus="Down")
    assert "BFD" not in status(routing)
    memory.advance(140)
    assert "warning: BFD with BGP peer router is down" in status(routing)


@pytest.mark.parametrize(
    ("results", "words"),
    [
        ({"lastConversionResult": "failed: secret x not found"}, "secret x not found"),
        ({"lastReloadResult": "reading\nline 3: neighbor a password=hunter2\n"}, "line 3"),
        ({"lastReloadResult": "Lines To Add\nhostname a\n"}, "reloader's log"),
    ],
)
def test_what_frr_cannot_load_blocks_and_holds_a_restart(memory, routing, results, words):
    report_nodes(memory, **results)
    told = status(routing)
    assert told.startswith("blocked: FRR-K8s rejects its configuration")
    assert (words in told, "hunter2" in told) == (True, False)
    assert_held(routing, DEBUG, "config-rejected")
    routing.config(NATIVE)
    assert routing.level == "active"


def test_an_address_of_the_other_family_is_told_what_it_needs(memory, unit):
    memory.add_service("six", "2001:db8::1", on=["work-1"])
    both = pool("main", RANGE, "2001:db8::/120"), resource("BGPAdvertisement", "all")
    unit.install(FRR | {"iprange": "", **network(*both, peer())})
    assert "set dualStackAddressFamily" in unit.whole_message


# What FRR cannot do


def only_ipv6(memory):
    addresses = [{"type": "InternalIP", "address": "2001:db8:1::1"}]
    memory.amend(thing("Node", "work-1"), {"status": {"addresses": addresses}})


@pytest.mark.parametrize(
    ("prepare", "spec", "words"),
    [
        (lambda _: None, {"peerAddress": "127.0.0.1"}, "on loopback"),
        (only_ipv6, {}, "on work-1, FRR has no router ID"),
        (lambda m: label(m, "work-1", {"kubernetes.io/hostname": "w"}), {}, "hostname"),
    ],
)
def test_a_switch_that_loses_a_session_is_held(memory, unit, prepare, spec, words):
    prepare(memory)
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.patience = 300
    unit.install(routed(peer(**spec)))
    assert_held(unit, FRR, "dead-session", "bgp-backend", words)
    unit.config(FRR)
    unit.action("reconcile", force=True)
    assert "frr-cannot-peer" in {row["cause"] for row in unit.action("diagnose").data["sessions"]}
    assert unit.action("preview", config="log-level: debug").data["holds"] == []


def test_a_router_id_is_enough_without_ipv4(memory, routing):
    only_ipv6(memory)
    routing.config(
        routed(peer("other", peerAddress=SIX, routerID="10.0.0.1"), peer(routerID="10.0.0.1"))
    )
    assert routing.level == "active"


@pytest.mark.parametrize(
    ("ours", "theirs", "setting"),
    [
        ({"bfdProfile": "fast"}, {"bfdProfile": "slow"}, "bfdProfile"),
        ({"ebgpMultiHop": True}, {}, "ebgpMultiHop"),
        ({"holdTime": "30s"}, {}, "holdTime"),
        ({"holdTime": "90s", "keepaliveTime": "10s"}, {"holdTime": "1m30s"}, "keepaliveTime"),
        ({"connectTime": "5s"}, {}, "connectTime"),
        ({"peerPort": 1179}, {}, "port"),
        ({"password": "hunter2"}, {"password": "other"}, "password"),
        ({"peerASN": 64999}, {}, "peerASN"),
        ({"myASN": 64998}, {"address": "203.0.113.9"}, "myASN"),
        ({"dualStackAddressFamily": True}, {}, "dualStackAddressFamily"),
        ({"peerAddress": SIX, "holdTime": "9s"}, {"address": SIX.upper()}, "holdTime"),
        ({"bfdProfile": "fast"}, {}, ""),
        ({"holdTime": "3m", "peerPort": 179}, {"keepaliveTime": "60s", "connectTime": "1m"}, ""),
        ({"holdTime": "30s", "vrf": "red"}, {}, ""),
        ({"holdTime": "30s"}, {"address": "203.0.113.9"}, ""),
    ],
)
def test_a_peer_and_an_frr_configuration_must_agree(ours, theirs, setting):
    given = peer(**ours), resource("BFDProfile", "fast"), frr_configuration("mine", **theirs)
    desired = rendered(FRR | network(*given))
    if not setting:
        return check_offline(desired, is_complete=True)
    with pytest.raises(ConfigError, match=f"router and FRRConfiguration mine differ in {setting};"):
        return check_offline(desired, is_complete=True)


def test_a_clash_with_someones_frr_configuration_counts_only_on_a_common_node(memory, routing):
    theirs = frr_configuration("theirs")
    theirs["spec"]["nodeSelector"] = on(zone="a")[0]
    memory.apply(theirs, "kubectl")
    write_as_speakers(memory)
    assert_held(routing, routed(peer(holdTime="9s")), "refused", "holdTime", can_force=False)
    routing.config(routed(peer(holdTime="9s", nodeSelectors=on(zone="b"))))
    assert routing.level == "active"
    label(memory, "work-2", {"zone": "b", "rack": "x"})
    memory.apply(theirs | {"spec": theirs["spec"] | {"nodeSelector": on(rack="x")[0]}}, "kubectl")
    assert "FRR-K8s rejects its configuration (BGPPeer router and" in status(routing)


# The order


def test_speakers_wait_for_the_webhook(memory, unit):
    def refuse(_, obj):
        if obj["kind"] == "FRRConfiguration":
            raise Failure(500, 'failed calling webhook "frrconfigurations.metallb.io": timeout')

    unit.patience = 300
    unit.install(routed(peer()))
    speakers = uids(memory.pods("speaker"))
    memory.admission.append(refuse)
    unit.config(FRR)
    assert "cannot reach webhook frrconfigurations" in unit.whole_message
    assert uids(memory.pods("speaker")) == speakers
    memory.admission.remove(refuse)
    unit.hook()
    memory.advance(300)
    assert "frr-k8s" in str(memory.pods("speaker"))


def test_old_nodes_stay_until_frr_has_had_time_on_the_new(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(FRR | routed(peer()) | {"speaker-node-selector": "zone=a"})
    memory.advance(300)
    memory.kubelet.unpullable.add("frrouting")
    unit.config({"speaker-node-selector": "zone=b"})
    for _ in range(2):
        memory.advance(300)
        unit.hook()
    assert memory.nodes_with("speaker") == ["work-1", "work-2"]
    memory.kubelet.recover()
    memory.advance(0)
    routed_at = memory.clock.monotonic() + memory.kubelet.ready_seconds + 10
    is_safe = []
    memory.after_step = lambda: is_safe.append(
        "work-1" in memory.nodes_with("speaker") or memory.clock.monotonic() >= routed_at
    )
    for pause in (5, 10):
        memory.advance(pause)
        unit.hook()
    assert all(is_safe)
    assert memory.nodes_with("speaker") == ["work-2"]


@pytest.mark.parametrize("is_webhook_up", [True, False])
def test_going_back_ends_one_session_at_a_time(memory, routing, is_webhook_up):
    def refuse(operation, obj):
        if (operation, obj["kind"], is_webhook_up) == ("UPDATE", "FRRConfiguration", False):
            raise Failure(500, 'failed calling webhook "frrconfigurations.metallb.io": timeout')

    def watch():
        if memory.get("DaemonSet", "frr-k8s-daemon", HOME):
            left.setdefault(len(memory.all("FRRConfiguration")), memory.clock.monotonic())

    write_as_speakers(memory)
    memory.admission.append(refuse)
    left, memory.after_step = {}, watch
    for _ in range(6):
        routing.config(NATIVE)
    assert (list(left), routing.level) == ([3, 2, 1, 0], "active")
    assert min(left[1] - left[2], left[0] - left[1]) >= 5


def test_a_node_that_loses_its_speaker_loses_its_frr_configuration(memory, routing):
    write_as_speakers(memory)
    routing.config({"speaker-node-selector": "zone=a"})
    memory.advance()
    assert names(memory.all("FRRConfiguration")) == ["metallb-work-1"]


def test_two_peers_trade_addresses_without_ever_sharing_one(memory, unit):
    def watch():
        addresses = [obj["spec"]["peerAddress"] for obj in memory.all("BGPPeer")]
        assert len(set(addresses)) == len(addresses)

    def peers(*hosts):
        return routed(*(peer(f"p{n}", peerAddress=f"203.0.113.{h}") for n, h in enumerate(hosts)))

    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(FRR | peers(1, 2, 3))
    memory.advance()
    memory.after_write = watch
    unit.config(peers(2, 1, 3))
    assert unit.level == "active"


@pytest.mark.parametrize("was_up", [True, False])
def test_one_family_that_loses_its_route_is_undone_for(memory, unit, was_up):
    def options(**spec):
        six = peer("six", peerAddress=SIX, **spec)
        both = pool("main", RANGE, "2001:db8::/120")
        return FRR | {
            "iprange": "",
            **network(both, resource("BGPAdvertisement", "all"), peer(), six),
        }

    def report(state):
        for name in USUAL_SPEAKERS:
            status = {"node": name, "peer": LABELLED, "bgpStatus": state}
            memory.apply(thing("BGPSessionState", f"{name}-6", HOME, VERSION, status=status), "frr")

    memory.add_service("web", "192.0.2.1", "2001:db8::1", on=["work-1"])
    unit.install(options())
    memory.advance(300)
    report_nodes(memory)
    report_sessions(memory)
    report("Established" if was_up else "Active")
    unit.patience = 0
    unit.config(options(peerASN=64999))
    report("Connect")
    for _ in range(2):
        memory.advance(20)
        unit.hook()
    assert ("64999" in str([each["spec"] for each in memory.all("BGPPeer")])) != was_up
