"""A change is confirmed or undone, by the speakers' evidence and by nothing less."""

import json
from itertools import count

import pytest

from lab.cluster import node
from lab.memory.speakers import Router
from lab.memory.store import Failure
from metallb_charm.live import record

from ..lab.helpers import HOME, RANGE
from ..samples import network, override, peer, pool, resource
from .speaker_logs import ANNOUNCED, LACK, PASS_BEGINS, PASS_ENDS, RELOAD, log_of
from .statuses import follow
from .walk_driver import Killed

WRONG_ASN = {"peerASN": 64999}
UNDONE = "undone: apps/routed went silent, as BGP peer router is AS 64501, not 64999; fix that, or "


def peering(*more, **spec):
    routing = resource("BGPAdvertisement", "routed", ipAddressPools=["routed"])
    return network(pool("routed", "198.51.100.0/28"), routing, peer(**spec), *more)


@pytest.fixture
def router(memory):
    router = Router(memory)
    memory.rest.log_of = router.log_of
    return router


@pytest.fixture
def site(memory, unit, router):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    memory.add_service("routed", "198.51.100.1", on=["work-1"])
    unit.install({"iprange": RANGE, **peering()})
    memory.advance()
    return unit


def settle(unit, options):
    unit.config(options)
    return list(follow(unit))[-1]


def asn(memory):
    return memory.get("BGPPeer", "router", HOME)["spec"]["peerASN"]


def test_a_wrong_peer_is_undone_and_not_tried_again(memory, site):
    start, site.patience = memory.clock.monotonic(), 0
    site.config(peering(**WRONG_ASN))
    assert site.message == "confirming the change: waiting for the session with BGP peer router"
    assert site.action("diagnose").data["change"]["stage"] == "confirming the change"
    assert list(follow(site))[-1] == ("blocked", UNDONE + "`reconcile force=true`")
    assert (asn(memory), memory.clock.monotonic() - start < 30) == (64501, True)
    assert "correct peerASN" in site.whole_message

    site.hook("config_changed")
    assert (site.level, site.writes) == ("blocked", [])
    assert [hold["code"] for hold in site.action("preview").data["holds"]] == ["undone"]
    back, undone, first = site.action("history").data["configs"]
    assert (back["undone"], first["undone"]) == ("", "")
    assert UNDONE.startswith(undone["undone"])
    assert undone["undone"] in site.action("history").report


def test_it_is_tried_again_once_it_is_forced_or_the_config_has_changed(memory, site, router):
    settle(site, peering(**WRONG_ASN))
    assert settle(site, peering())[0] == "active"
    site.config(peering(**WRONG_ASN))
    assert "apply BGPPeer router" in site.writes
    assert list(follow(site))[-1][1].startswith(UNDONE)
    site.action("reconcile", force=True)
    list(follow(site))
    assert asn(memory) == 64999
    assert site.message.startswith("warning: apps/routed is unreachable")


def test_an_edit_that_the_router_takes_costs_little(site):
    site.config(peering(holdTime="30s"))
    assert (site.level, site.timer.is_set, "warning" in site.message) == ("active", False, False)
    assert sum(site.seconds) <= 3


def test_a_session_that_was_down_has_nothing_to_lose(memory, site, router):
    router.asn = 64777
    assert settle(site, peering(**WRONG_ASN))[0] == "active"
    assert settle(site, peering(peerASN=64777))[0] == "active"
    assert asn(memory) == 64777


def test_a_second_router_keeps_the_service_so_nothing_is_undone(memory, site):
    spare = peer("spare", peerAddress="203.0.113.2")
    settle(site, peering(spare))
    level, message = settle(site, peering(spare, **WRONG_ASN))
    assert (level, asn(memory)) == ("active", 64999)
    assert message.startswith("warning: BGP peer router is AS")


def test_a_second_router_that_is_down_keeps_nothing(memory, site, router):
    router.absent.add("203.0.113.2")
    spare = peer("spare", peerAddress="203.0.113.2")
    settle(site, peering(spare))
    assert settle(site, peering(spare, **WRONG_ASN))[1].startswith("undone: apps/routed")


def test_a_wrong_peer_is_undone_among_more_speakers_than_logs_are_read(memory, site):
    for number in range(40):
        memory.put(node(f"a-{number}"))
    memory.advance()
    assert settle(site, peering(**WRONG_ASN))[1].startswith(UNDONE)


def test_layer_2_is_no_stand_in_for_a_route(memory, site):
    both = resource("L2Advertisement", "both", ipAddressPools=["routed"])
    settle(site, peering(both))
    assert settle(site, peering(both, **WRONG_ASN))[1].startswith(UNDONE)


@pytest.mark.parametrize(
    "change",
    [{"log-level": "debug"}, {"speaker-node-selector": "zone=a"}, {"iprange": "192.0.2.0/27"}],
)
def test_a_router_or_pods_that_die_undo_no_unrelated_change(memory, site, router, change):
    def die():
        router.absent.add("203.0.113.1")
        memory.set_endpoints("web", {})

    memory.after_write = die
    site.config(change)
    for _ in range(5):
        memory.advance(20)
        site.hook()
    assert "BGP peer router does not answer" in site.message
    assert [row["undone"] for row in site.action("history").data["configs"]] == ["", ""]
    assert site.action("diagnose").data["change"] is None


def test_a_log_that_cannot_be_read_undoes_nothing_and_is_told(memory, site):
    def unreadable(_):
        raise Failure(500, "no route to the kubelet")

    memory.rest.log_of = unreadable
    site.config(peering(**WRONG_ASN))
    assert (site.level, asn(memory)) == ("active", 64999)
    assert "could not confirm the session with BGP peer router for apps/routed" in site.message


def test_a_line_from_before_the_edit_confirms_nothing(memory, site, router):
    before = router.log_of(memory.pods("speaker")[0])
    memory.rest.log_of, site.patience = lambda _: before, 0
    site.config(peering(**WRONG_ASN))
    assert site.action("reconcile").data["finished"] is False
    assert "could not confirm" in list(follow(site))[-1][1]


def test_a_password_in_the_juju_secret_cannot_be_undone(memory, site, router):
    options = site.secret(router="right") | peering(passwordSecret={"name": "router"})
    router.password = "right"
    assert settle(site, options)[0] == "active"
    memory.advance()
    site.update_secret(router="wr0ng")
    assert site.level == "blocked"
    assert site.message.startswith("cannot undo: apps/routed went silent, as BGP peer router")
    assert "Juju secret" in site.whole_message
    assert "wr0ng" not in str(site.log)
    site.update_secret(router="right")
    assert list(follow(site))[-1][0] == "active"


def test_a_corrected_password_tries_an_undone_config_again(memory, site, router):
    router.password = "right"
    settle(site, peering(password="right"))
    options = site.secret(router="wr0ng") | peering(passwordSecret={"name": "router"})
    assert settle(site, options)[1].startswith("undone")
    site.update_secret(router="right")
    assert list(follow(site))[-1][0] == "active"


def test_a_way_back_that_is_held_is_told(memory, site):
    more = (
        pool("more", "203.0.113.64/28"),
        resource("L2Advertisement", "m", ipAddressPools=["more"]),
    )
    site.patience = 0
    site.config(peering(*more, **WRONG_ASN))
    memory.add_service("late", "203.0.113.65", on=["work-1"])
    memory.advance(10)
    site.hook()
    assert (site.level, site.timer.is_set, asn(memory)) == ("blocked", True, 64999)
    assert site.message.startswith("cannot undo: apps/routed went silent")
    assert "would take the address of Service apps/late" in site.whole_message


def test_a_release_is_not_undone_once_every_speaker_has_it(memory, serving):
    memory.kubelet.crashing.add("speaker:v0.99")
    serving.config({"speaker-node-selector": "zone=a"})
    serving.config(override(tag="v0.99.0"))
    memory.advance()
    serving.hook()
    assert serving.message.startswith("cannot undo: apps/web went silent, as crash loop")
    assert "is older than the running" in serving.whole_message


def test_a_config_too_large_to_keep_beside_the_next_is_told(site, monkeypatch):
    monkeypatch.setattr(record, "_MOST_BYTES", 100)
    site.config(peering(**WRONG_ASN))
    assert site.message.startswith("cannot undo")
    assert "too large" in site.whole_message


@pytest.mark.parametrize(("selector", "is_undone"), [("zone=a", True), ("", False)])
def test_new_speakers_that_crash_are_undone_if_that_silences_a_service(
    memory, serving, selector, is_undone
):
    serving.config({"speaker-node-selector": selector})
    memory.kubelet.crashing.add("broken.example/metallb/speaker")
    serving.config({"image-registry": "broken.example"})
    for _ in range(4):
        memory.advance(20)
        serving.hook()
    assert serving.level == "blocked"
    assert serving.message.startswith("undone: apps/web went silent, as crash loop") == is_undone
    assert ("broken" not in str(memory.pods("speaker"))) == is_undone


def test_an_interface_that_the_elected_node_lacks_is_undone(memory, serving):
    def log(_):
        (advertisement,) = memory.all("L2Advertisement")
        lines = [
            RELOAD,
            PASS_BEGINS,
            *[LACK] * ("eth7" in str(advertisement)),
            ANNOUNCED,
            PASS_ENDS,
        ]
        return log_of(*(line | {"ts": memory.clock.timestamp()} for line in lines))

    memory.rest.log_of = log
    assert settle(serving, {"l2-interfaces": "eth7"})[1].startswith("undone: apps/web went silent")
    assert "eth7" not in str(memory.all("L2Advertisement"))
    assert settle(serving, {"l2-interfaces": "eth0"})[0] == "active"
    assert serving.seconds == [1]


@pytest.mark.parametrize("then", [WRONG_ASN, {"peerASN": 64998}, {}, {"holdTime": "30s"}])
def test_a_hook_that_is_killed_at_any_write_ends_in_one_config(memory, site, then):
    for number in count(1):
        left = [number]

        def kill(left=left):
            left[0] -= 1
            if not left[0]:
                raise Killed

        memory.after_write = kill
        try:
            settle(site, peering(**WRONG_ASN))
        except Killed:
            site.timer.cancel()
        memory.after_write = lambda: None
        level, message = settle(site, peering(**then))
        assert (level, message[:6]) == (
            ("blocked", "undone") if "peerASN" in then else ("active", "contro")
        )
        live = memory.get("BGPPeer", "router", HOME)["spec"]
        assert (live["peerASN"], live.get("holdTime")) == (64501, then.get("holdTime"))
        settle(site, peering())
        memory.advance()
        if left[0] > 0:
            break
    assert number > 8


def test_preview_says_what_it_will_confirm_and_tells_an_address_from_a_timer(site):
    def preview(options):
        return site.action("preview", config=json.dumps(options))

    moved, timed = preview(peering(peerAddress="203.0.113.9")), preview(peering(holdTime="30s"))
    assert "for a new peerAddress, and their routes return only if" in moved.report
    assert "only if" not in timed.report
    assert "without routes for a moment" in timed.report
    line = (
        "Would confirm that the router accepts the new BGP sessions for apps/routed, or else undo"
    )
    assert line in moved.report
    assert [row["services"] for row in moved.data["confirms"]] == [["apps/routed"]]
    assert preview({"controller-pod-labels": "a=b"}).data["confirms"] == []


@pytest.mark.parametrize(
    "change",
    [
        {"l2-node-selector": "kubernetes.io/os=linux"},
        {"speaker-node-selector": "kubernetes.io/os=linux"},
        {"iprange": "192.0.2.0/27"},
    ],
)
def test_a_change_that_leaves_every_announcement_alone_needs_no_confirmation(site, change):
    site.config(change)
    assert site.level == "active"
    assert site.writes.count("apply Secret metallb-charm-record") == 1


@pytest.mark.parametrize(("lag", "level"), [(2, "active"), (600, "blocked")])
def test_a_speaker_has_time_to_take_over_when_an_advertisement_is_deleted(memory, unit, lag, level):
    def on(*nodes):
        selectors = {n: [{"matchLabels": {"kubernetes.io/hostname": n}}] for n in nodes}
        each = (resource("L2Advertisement", n, nodeSelectors=selectors[n]) for n in nodes)
        return {"iprange": "", **network(pool("main", RANGE), *each)}

    def log(_):
        is_taken_over = len(memory.all("L2Advertisement")) > 1 or memory.clock.has_passed(moment)
        lines = [PASS_BEGINS, *[ANNOUNCED] * is_taken_over, PASS_ENDS]
        return log_of(*(line | {"ts": memory.clock.timestamp()} for line in lines))

    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(on("work-1", "work-2"))
    memory.advance()
    moment, memory.rest.log_of = memory.clock.monotonic() + lag, log
    assert settle(unit, on("work-2"))[0] == level
    assert len(memory.all("L2Advertisement")) == (1 if level == "active" else 2)
