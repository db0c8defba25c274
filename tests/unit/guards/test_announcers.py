import pytest

from metallb_charm.ownership import RECORD_SECRET

from ...lab.helpers import EDGE_TAINT, EXCLUDE, RANGE
from ...samples import network, peer, pool, resource
from .helpers import (
    SHARING,
    SPEAKERS,
    assert_held,
    assert_passes,
    label,
    on,
    routed,
)


def test_speakers_may_narrow_but_not_away_from_a_local_service(memory, serving):
    memory.add_service("local", "192.0.2.2", on=["work-1"], local=True)
    words = ("apps/local", "keep a speaker on its pods' nodes")
    assert_held(serving, {"speaker-node-selector": "zone=b"}, "silenced", *words)
    assert_passes(serving, {"speaker-node-selector": "zone=a"})


def test_an_advertisement_may_be_renamed_but_not_dropped(serving):
    mine = pool("net-metallb", RANGE)
    assert_held(serving, {"iprange": "", **network(mine)}, "silenced", "apps/web")
    assert_passes(serving, {"iprange": "", **network(mine, resource("L2Advertisement", "new"))})
    assert serving.writes[-2:] == [
        "delete L2Advertisement net-metallb",
        f"apply Secret {RECORD_SECRET}",
    ]


def test_the_only_peer_may_be_renamed_but_not_dropped(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(routed(peer("old")))
    assert_held(unit, routed(), "silenced", "apps/web", "keep a BGP peer")
    assert_passes(unit, routed(peer("new")))
    assert unit.writes[3:-1] == ["apply BGPPeer new", "delete BGPPeer old"]


def test_an_ipv6_service_keeps_an_ipv6_peer(memory, unit):
    def peering(*addresses):
        peers = [peer(f"p{len(each)}", peerAddress=each) for each in addresses]
        both = pool("main", RANGE, "2001:db8::/120")
        return network(both, resource("BGPAdvertisement", "main"), *peers)

    memory.add_service("six", "2001:db8::1", on=["work-1"])
    unit.install(
        {"iprange": "", "bgp-backend": "frr-k8s", **peering("203.0.113.1", "2001:db8:f::1")}
    )
    memory.advance()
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
