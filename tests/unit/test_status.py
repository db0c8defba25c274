"""The status during outages and faults, and what it costs."""

from datetime import timedelta

import pytest

from lab.cluster import node
from lab.memory.store import Failure
from metallb_charm.live import snapshot

from ..lab.helpers import EXCLUDE, HOME, RANGE, USUAL_SPEAKERS, in_home, thing
from ..samples import network, peer, pool, resource
from .speaker_logs import (
    ANNOUNCED,
    BAD,
    FAILED,
    LACK,
    PASS_BEGINS,
    PASS_ENDS,
    RELOAD,
    START,
    UP,
    log_of,
)
from .statuses import HEALTHY, TYPO, answers, idle, report

BGP = {"iprange": ""} | network(
    pool("open", RANGE), peer(peerAddress="10.0.1.1"), resource("BGPAdvertisement", "all")
)


@pytest.fixture
def serving(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    return unit.install()


def test_an_unreadable_log_is_no_outage(memory, serving):
    def unreadable(_):
        raise Failure(500, "no route to the kubelet")

    memory.rest.log_of = unreadable
    assert idle(serving) == ("active", HEALTHY)
    assert "log cannot be read" in serving.action("diagnose").data["unknown"][0]


def test_a_missing_report_is_no_outage_and_the_elected_speakers_log_may_be(memory, serving):
    memory.rest.log_of = lambda _: log_of(START)
    assert idle(serving) == ("active", HEALTHY)
    memory.rest.log_of = lambda _: log_of(PASS_BEGINS, ANNOUNCED, PASS_ENDS)
    assert idle(serving) == ("active", HEALTHY)
    memory.rest.log_of = lambda _: log_of(ANNOUNCED, PASS_BEGINS, PASS_ENDS)
    serving.hook()
    assert serving.level == "blocked"
    assert serving.message.startswith("nothing is announced: the elected speaker does not announce")
    answers(memory, "web", "work-1")  # left behind, as that node's own log shows
    serving.hook()
    assert serving.level == "blocked"


def test_a_node_that_is_down_is_a_warning_that_hides_no_other(memory, serving):
    memory.set_node_ready("control", is_ready=False)
    assert idle(serving) == ("active", "warning: node control is down; repair or delete it")
    memory.add_service("lost", annotations={"metallb.io/address-pool": "typo"})
    memory.apply(in_home(pool("tiny", "198.51.100.1/32")))
    memory.apply(in_home(resource("L2Advertisement", "tiny", ipAddressPools=["tiny"])))
    memory.add_service("holder", "198.51.100.1", on=["work-1"])
    assert idle(serving)[1] == (
        "warning: node control is down, apps/lost is unreachable, pool tiny is full; "
        "see the diagnose action"
    )


def test_a_speaker_that_stays_unready_is_a_warning(memory, serving):
    memory.kubelet.unready.add("control")
    memory.advance(3600)
    assert idle(serving)[0] == "active"
    assert serving.message.startswith("warning: speaker is not ready on control")


def test_a_rollout_that_stalls_is_not_maintenance_for_ever(memory, serving):
    memory.kubelet.stalled.update(USUAL_SPEAKERS)
    serving.config({"log-level": "debug"})
    assert serving.level == "maintenance"
    memory.advance(700)
    serving.hook()
    assert serving.level == "blocked"
    assert "is not ready on" in serving.message


def crash(memory):
    memory.kubelet.crashing.add("speaker")


def exclude(memory):
    for name in USUAL_SPEAKERS:
        memory.amend(memory.get("Node", name), {"metadata": {"labels": {EXCLUDE: ""}}})


def reject(memory):
    memory.apply(in_home(resource("BFDProfile", "theirs")))


OUTAGES = [
    (crash, "no speaker serves: crash loop"),
    (exclude, "exclude-from-external-load-balancers"),
    (reject, "speakers reject their configuration"),
]


@pytest.mark.parametrize(("happen", "words"), OUTAGES)
@pytest.mark.parametrize("meanwhile", ["nothing", "hold", "hold without record", "stuck"])
def test_an_outage_outranks_everything(memory, serving, happen, words, meanwhile):
    if meanwhile == "stuck":
        memory.kubelet.unpullable.add("typo.example")
        serving.config({"image-registry": "typo.example"})
    elif meanwhile != "nothing":
        serving.config(TYPO)
    if meanwhile == "hold without record":
        memory.delete(memory.get("Secret", "metallb-charm-record", HOME))
    happen(memory)
    memory.advance()
    serving.hook()
    assert serving.level == "blocked"
    assert words in serving.message
    assert ("tolerations:" in serving.whole_message) == meanwhile.startswith("hold")
    assert (". Also" in serving.whole_message) == (meanwhile != "nothing")


def test_pods_that_are_all_unready_are_an_outage_and_no_pods_are_not(memory, serving):
    part = memory.get("EndpointSlice", "web", "apps")
    memory.put(part | {"endpoints": [{"nodeName": "work-1", "conditions": {"ready": False}}]})
    assert idle(serving)[0] == "blocked"
    assert "no ready endpoint" in serving.message
    memory.put(part | {"endpoints": []})
    assert idle(serving) == ("active", HEALTHY)


def test_bgp_is_an_outage_only_when_every_session_is_down(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(BGP)
    memory.rest.log_of = lambda pod: log_of(UP if pod["spec"]["nodeName"] == "work-1" else FAILED)
    assert idle(unit)[0] == "active"
    assert unit.message.startswith("warning: BGP peer router does not answer")
    memory.rest.log_of = lambda _: log_of(UP, FAILED)
    assert idle(unit)[0] == "blocked"


def test_a_quiet_log_level_hides_that_a_session_came_up(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(BGP | {"log-level": "error"})
    moment = (memory.clock.now() + timedelta(seconds=30)).strftime("%Y-%m-%dT%H:%M:%SZ")
    memory.rest.log_of = lambda _: log_of(FAILED | {"ts": moment})
    assert idle(unit)[0] == "blocked"
    memory.advance(200)
    assert idle(unit) == ("active", HEALTHY)
    data = unit.action("diagnose").data
    assert {each["state"] for each in data["sessions"]} == {"unknown"}
    assert data["unknown"][0].startswith("log-level hides")


def test_a_quiet_log_level_does_not_blame_a_corrected_password(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    guarded = peer(peerAddress="10.0.1.1", passwordSecret={"name": "router"})
    routing = network(pool("open", RANGE), guarded, resource("BGPAdvertisement", "all"))
    unit.install({"iprange": "", "log-level": "error"} | routing | unit.secret(router="wr0ng"))
    failure = log_of(FAILED | {"ts": memory.clock.timestamp(30)})
    memory.rest.log_of = lambda _: failure
    assert idle(unit)[0] == "blocked"
    unit.update_secret(router="right")
    assert "does not answer" not in unit.message
    assert idle(unit) == ("active", HEALTHY)


def test_frr_k8s_reports_its_own_sessions(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(BGP | {"bgp-backend": "frr-k8s"})
    for state, level in (("Active", "blocked"), ("Established", "active")):
        for name in USUAL_SPEAKERS:
            status = {"node": name, "peer": "10.0.1.1", "bgpStatus": state}
            report(memory, "BGPSessionState", name, "frrk8s.metallb.io/v1beta1", **status)
        assert idle(unit)[0] == level
    memory.set_node_ready("control", is_ready=False)
    assert "node control is down" in idle(unit)[1]
    memory.set_node_ready("control", is_ready=True)
    memory.kubelet.crashing.add("frrouting")  # which leaves the reports as they were
    memory.advance()
    assert "crash loop" in unit.action("diagnose").data["outage"]


def test_an_old_release_is_heard_through_its_log(memory, unit):
    unit.install({"metallb-release": "v0.14.9"})
    memory.rest.log_of = lambda _: log_of(START, BAD | {"error": "bad {Password:s3cret}"})
    assert idle(unit)[0] == "blocked"
    assert "s3cret" not in unit.whole_message + str(unit.action("diagnose"))
    memory.rest.log_of = lambda _: log_of(START, BAD, START)
    assert idle(unit) == ("active", HEALTHY)


@pytest.mark.parametrize("source", ["log", "event", "report"])
def test_a_missing_interface_holds_a_restart_until_it_is_mended(memory, serving, source):
    serving.config({"l2-interfaces": "eth7", "l2-node-selector": "disk=ssd"})
    if source == "report":
        answers(memory, "web", "work-1", "eth0")
    elif source == "log":
        answers(memory, "web", "work-1", "eth0")
        memory.rest.log_of = lambda _: log_of(RELOAD, LACK, ANNOUNCED)
    else:
        event = {"reason": "announceFailed", "message": 'not in assigned node "work-1"'}
        event |= {"involvedObject": {"kind": "Service", "namespace": "apps", "name": "web"}}
        memory.put(thing("Event", "web", "apps", lastTimestamp=memory.clock.timestamp(), **event))
    assert idle(serving)[1].startswith("warning: interface eth7 is missing on work-1")
    serving.config({"log-level": "debug"})
    assert (serving.level, serving.writes) == ("blocked", [])
    serving.config({"log-level": "info", "l2-interfaces": "eth0"})
    serving.config({"log-level": "debug"})
    assert idle(serving) == ("active", HEALTHY)


@pytest.mark.parametrize("count", [100, 101, 600])
def test_local_services_that_all_go_dark_are_an_outage_at_any_number(memory, unit, count):
    unit.install({"iprange": "198.18.0.0/16"})
    for number in range(count):
        address = f"198.18.{number // 200}.{number % 200 + 1}"
        memory.add_service(f"web-{number:03}", address, on=["edge-1"], local=True)
    assert idle(unit)[0] == "blocked"
    assert f"Service apps/web-000 and {count - 1} more" in unit.whole_message


def test_the_last_of_many_services_is_named_when_it_goes_dark(memory, unit):
    unit.install({"iprange": "198.18.0.0/16"})
    for number in range(1, 121):
        host = "edge-1" if number == 120 else "work-1"
        memory.add_service(f"web-{number:03}", f"198.18.0.{number}", on=[host], local=True)
    assert idle(unit)[1].startswith("warning: apps/web-120 is unreachable")


def of_another_class(memory):
    for number in range(501):
        memory.add_service(f"a-{number}", loadBalancerClass="example.com/other")


def empty_slices(memory):
    model = memory.get("EndpointSlice", "web", "apps")
    for number in range(301):
        metadata = {**model["metadata"], "name": f"a-{number}", "uid": f"slice-{number}"}
        memory.put({**model, "metadata": metadata, "endpoints": []})


def nodes_without_speakers(memory):
    for number in range(501):
        memory.put(node(f"a-{number}", taints=["gpu:NoSchedule"]))


@pytest.mark.parametrize("crowd", [of_another_class, empty_slices, nodes_without_speakers])
def test_no_crowd_hides_an_outage_or_brings_a_warning(memory, serving, crowd):
    crowd(memory)
    assert idle(serving) == ("active", HEALTHY)
    memory.add_service("web", "192.0.2.1", on=["edge-1"], local=True)
    assert idle(serving)[1].startswith("outage: Local policy without an endpoint")


def test_a_hold_hides_no_failure_and_no_warning(memory, serving):
    memory.set_node_ready("control", is_ready=False)
    memory.advance()
    serving.config(TYPO)
    assert serving.message.startswith("tolerations:")
    assert serving.message.endswith("also see `diagnose`")
    assert "node control is down" in serving.whole_message
    memory.set_node_ready("control", is_ready=True)
    memory.kubelet.crashing.add("controller")
    memory.advance()
    serving.hook()
    assert serving.message.startswith("crash loop of controller")
    assert "tolerations:" in serving.whole_message


def test_a_refused_first_pool_comes_before_the_lack_of_one(unit):
    unit.install({"iprange": ""}).config({"iprange": "192.0.2.1/24"})
    assert unit.message.startswith("iprange:")


def test_a_service_without_pods_is_not_blamed(memory, serving, monkeypatch):
    monkeypatch.setattr(snapshot, "_NAMES_IN_A_QUERY", 1)
    memory.rest.log_of = lambda _: log_of(PASS_BEGINS, PASS_ENDS)
    memory.add_service("zero", "192.0.2.2")
    serving.hook()
    assert serving.level == "blocked"
    memory.rest.log_of = lambda _: log_of(PASS_BEGINS, ANNOUNCED, PASS_ENDS)
    assert idle(serving) == ("active", HEALTHY)


def test_the_budget_holds_with_the_controllers_node_down(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    layer2 = network(resource("L2Advertisement", "one", interfaces=["eth0"]))["network-config"]
    unit.install(BGP | {"network-config": f"{BGP['network-config']}---\n{layer2}"})
    memory.rest.log_of = lambda _: log_of(START)
    answers(memory, "web", "work-1", "eth0")
    memory.set_node_ready("work-2", is_ready=False)
    assert idle(unit)[0] != "active"


def test_the_budget_holds_while_a_speaker_crashes(memory, serving):
    memory.kubelet.crashing_on.add("work-2")
    assert idle(serving)[0] == idle(serving)[0] == "blocked"


def test_the_budget_holds_while_a_node_stalls_a_rollout(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(BGP)
    memory.rest.log_of = lambda _: log_of(START, UP)
    memory.set_node_ready("control", is_ready=False)
    unit.config({"log-level": "debug"})
    assert "node control" in idle(unit)[1]


@pytest.mark.parametrize("is_leftover", [False, True])
def test_a_webhook_that_does_not_answer_is_named(memory, serving, is_leftover):
    (ours,) = memory.all("ValidatingWebhookConfiguration")
    hook = next(each for each in ours["webhooks"] if each["name"].startswith("ipaddresspool"))
    if is_leftover:
        hook = hook | {"clientConfig": {"service": {"name": "gone", "namespace": HOME}}}
        memory.put(thing(ours["kind"], "old", "", ours["apiVersion"], webhooks=[hook]))

    def time_out(_, obj):
        if obj["kind"] == "IPAddressPool":
            raise Failure(500, f'failed calling webhook "{hook["name"]}": deadline exceeded')

    memory.admission.append(time_out)
    serving.config({"iprange": "192.0.2.0/27"})
    assert serving.level == "waiting"
    if is_leftover:
        assert serving.message.startswith("leftover ValidatingWebhookConfiguration old")
    else:
        assert serving.message.endswith("check proxy, firewall and network policy")
        assert ours["metadata"]["name"] in serving.whole_message
    (fault,) = serving.action("diagnose").data["faults"]
    assert fault["cause"] == ("webhook-leftover" if is_leftover else "webhook-unreachable")
