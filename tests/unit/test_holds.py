"""While newer config is held, the last accepted one stays in force. Consent is for one change."""

import json

import pytest

from lab.memory.store import Failure

from ..lab.helpers import HOME, RANGE, USUAL_SPEAKERS, in_home, thing, uids
from ..oracle import Oracle
from ..samples import network, peer, pod, pool
from .deployed import install_by_hand, password_in

OTHER_RANGE = "203.0.113.0/28"
RECORD = "apply Secret metallb-charm-record"
SERIAL = f"patch Namespace {HOME}"
# Config that is refused as text, refused by the cluster's state, and held by a guard.
STOPPED = [
    {"namespace": "Not A Name"},
    {"speaker-priority-class": "missing"},
    {"iprange": OTHER_RANGE},
]


@pytest.mark.parametrize("newer", STOPPED)
def test_drift_is_repaired_during_a_hold(memory, serving, newer):
    serving.config(newer)
    held = serving.state.unit_status
    assert (held.name, serving.writes) == ("blocked", [])
    memory.delete(memory.get("L2Advertisement", "net-metallb", HOME))
    memory.delete(memory.get("DaemonSet", "speaker", HOME))
    serving.hook()
    assert set(serving.writes) == {"apply L2Advertisement net-metallb", "apply DaemonSet speaker"}
    assert memory.nodes_with("speaker") == USUAL_SPEAKERS
    assert memory.get("IPAddressPool", "net-metallb", HOME)["spec"]["addresses"] == [RANGE]
    assert serving.state.unit_status == held


@pytest.mark.parametrize("newer", STOPPED)
def test_a_move_is_finished_during_a_hold(memory, serving, newer):
    serving.config({"speaker-node-selector": "zone=a"})
    memory.kubelet.stalled.add("work-2")
    serving.config({"speaker-node-selector": "zone=b"})
    assert "step 1 of 2" in serving.message
    memory.kubelet.recover()
    memory.advance()
    serving.config(newer)
    assert serving.level == "blocked"
    assert memory.nodes_with("speaker") == ["work-2"]
    assert pod(memory.get("DaemonSet", "speaker", HOME))["nodeSelector"]["zone"] == "b"


@pytest.mark.parametrize("newer", STOPPED)
def test_a_password_rotates_during_a_hold(memory, unit, newer):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(network(peer(passwordSecret={"name": "rack"})) | unit.secret(rack="first"))
    unit.config(newer)
    unit.update_secret(rack="second")
    assert (unit.level, password_in(memory, "rack")) == ("blocked", "second")


def test_a_password_that_is_gone_or_unreadable_stays_as_it_is(memory, unit):
    unit.install(network(peer(passwordSecret={"name": "rack"})) | unit.secret(rack="first"))
    unit.update_secret(misspelt="second")
    assert (unit.level, unit.writes) == ("blocked", [])
    assert "no password rack" in unit.whole_message
    unit.change(secrets=[])
    memory.delete(memory.get("Role", "pod-lister", HOME))
    unit.hook()
    assert (unit.level, unit.writes) == ("blocked", ["apply Role pod-lister"])
    assert password_in(memory, "rack") == "first"


def test_an_outage_outranks_a_hold(memory, serving):
    serving.config({"iprange": OTHER_RANGE})
    assert "would take the address" in serving.whole_message
    memory.kubelet.crashing.add("/speaker")
    serving.hook()
    assert serving.level == "blocked"
    assert "crash loop" in serving.message
    assert "would take the address" in serving.whole_message


@pytest.mark.parametrize("damage", [None, {"record": "bm9uc2Vuc2U="}])
def test_a_lost_record_is_written_again_and_restarts_nothing(memory, serving, damage):
    record = memory.get("Secret", "metallb-charm-record", HOME)
    memory.patch(record, {"data": damage}) if damage else memory.delete(record)
    serving.config({"iprange": OTHER_RANGE})
    assert (serving.level, serving.writes) == ("blocked", [])
    serving.config({"iprange": RANGE})
    assert (serving.level, serving.writes[-2:], serving.started) == ("active", [RECORD, SERIAL], [])


def test_force_goes_past_a_guard_and_adopt_does_not(memory, serving):
    serving.config({"iprange": OTHER_RANGE})
    for action in ("reconcile", "adopt"):
        answer = serving.action(action)
        assert (answer.data["applied"], serving.writes) == (False, [])
        assert "apps/web" in answer.failure
    assert serving.action("reconcile", force=True).data["applied"]
    assert memory.get("IPAddressPool", "net-metallb", HOME)["spec"]["addresses"] == [OTHER_RANGE]


def test_force_does_not_go_past_a_refusal(serving):
    serving.config({"speaker-priority-class": "missing"})
    assert "PriorityClass missing does not exist" in serving.action("reconcile", force=True).failure
    assert serving.writes == []


def test_consent_outlasts_the_hook_and_ends_with_its_change(memory, unit):
    memory.add_service("local", "192.0.2.1", on=["work-1"], local=True)
    unit.install({"speaker-node-selector": "zone=a"})
    unit.config({"speaker-node-selector": "zone=b"})
    assert "apps/local" in unit.whole_message
    memory.kubelet.stalled.add("work-2")
    unit.action("reconcile", force=True)
    unit.hook()
    assert (unit.level, memory.nodes_with("speaker")) == ("maintenance", ["work-1", "work-2"])
    memory.kubelet.recover()
    memory.advance()
    unit.hook()
    assert (memory.nodes_with("speaker"), unit.writes[-1]) == (["work-2"], RECORD)

    # The same config now meets the same guard afresh: its repair would silence the Service.
    speaker = memory.get("DaemonSet", "speaker", HOME)
    memory.patch(speaker, {"spec": {"template": {"spec": {"nodeSelector": {"zone": None}}}}})
    memory.advance()
    unit.hook()
    assert (unit.level, unit.writes) == ("blocked", [])
    assert "apps/local" in unit.whole_message


def test_consent_does_not_pass_to_other_config(memory, unit):
    memory.add_service("local", "192.0.2.1", on=["work-1"], local=True)
    unit.install({"speaker-node-selector": "zone=a"})
    unit.config({"speaker-node-selector": "zone=b"})
    memory.kubelet.stalled.add("work-2")
    unit.action("reconcile", force=True)
    unit.config({"log-level": "debug"})
    assert (unit.level, unit.writes) == ("blocked", [])
    assert "apps/local" in unit.whole_message


@pytest.mark.parametrize(("action", "params"), [("adopt", {}), ("reconcile", {"force": True})])
@pytest.mark.parametrize("prefix", ["", "their-"])
def test_an_installation_is_taken_over_only_when_asked(memory, unit, action, params, prefix):
    install_by_hand(memory, "v0.15.3", prefix)
    memory.add_service("web", "198.51.100.1", on=["work-1"])
    unit.install()
    assert (unit.level, unit.writes) == ("blocked", [])
    assert "`juju run metallb/leader adopt --wait=5m`" in unit.message
    oracle, harm = Oracle(memory.all), []
    assert oracle.start_over()
    memory.after_write = memory.after_step = lambda: harm.extend(oracle.harm())
    assert unit.action(action, **params).data["applied"]
    assert (unit.level, harm) == ("active", [])
    assert [each["metadata"]["name"] for each in memory.all("DaemonSet")] == ["speaker"]
    assert all("v0.16.1" in str(each["spec"]) for each in memory.all("Pod"))
    assert memory.get("IPAddressPool", "theirs", HOME)
    unit.hook()
    assert unit.writes == []


def test_an_adoption_that_stalls_goes_on_in_a_plain_hook(memory, unit):
    install_by_hand(memory, "v0.15.3", "their-")
    old = uids(memory.pods("speaker"))
    unit.install()
    memory.kubelet.unpullable.add("/speaker")
    assert "cannot pull" in unit.action("adopt").failure
    assert uids(memory.pods("speaker")) == old
    memory.kubelet.recover()
    memory.advance()
    unit.hook()
    assert unit.level == "active"
    assert set(uids(memory.pods("speaker"))).isdisjoint(old)


def test_an_adoption_is_no_consent_to_take_what_someone_makes_later(memory, unit):
    install_by_hand(memory)
    unit.install()
    unit.action("adopt")
    memory.apply(in_home(pool("later", OTHER_RANGE)))
    unit.config(network(pool("later", OTHER_RANGE)))
    assert (unit.level, unit.writes) == ("blocked", [])
    assert "IPAddressPool later" in unit.message


def test_adopt_is_still_held_by_an_outage(memory, unit):
    install_by_hand(memory)
    memory.add_service("local", "198.51.100.1", on=["work-1"], local=True)
    unit.install({"speaker-node-selector": "zone=b"})
    assert "apps/local would lose its last announcer" in unit.action("adopt").failure
    assert unit.writes == []


@pytest.mark.parametrize("is_alive", [True, False])
def test_another_application_keeps_metallb_for_as_long_as_it_exists(memory, serving, is_alive):
    if is_alive:
        memory.put(thing("StatefulSet", "metallb", "net", "apps/v1"))
    before = uids(memory.pods("speaker"))
    serving.change(model=type(serving.state.model)("other"))
    answers = [serving.action("adopt"), serving.action("reconcile", force=True)]
    assert [each.data["applied"] for each in answers] == [not is_alive] * 2
    assert ("belongs to application metallb in model net" in serving.whole_message) == is_alive
    assert uids(memory.pods("speaker")) == before


def test_a_hold_after_the_first_writes_does_not_bring_back_the_config_before(memory, unit):
    unit.install()
    memory.delete(memory.get("Deployment", "controller", HOME))
    for secret in ("memberlist", "metallb-charm-key"):
        memory.delete(memory.get("Secret", secret, HOME))
    memory.advance()
    memory.deny(lambda _, obj: obj["metadata"]["name"] == "metallb-charm-key")
    unit.config({"log-level": "debug"})
    assert unit.level == "blocked"
    for kind, name in (("Deployment", "controller"), ("DaemonSet", "speaker")):
        assert "--log-level=debug" in json.dumps(memory.get(kind, name, HOME)["spec"])


def test_a_read_that_a_guard_is_refused_stops_no_repair_and_hides_no_outage(memory, unit):
    def refuse(request):
        if request.startswith("GET") and "%25" in request:
            raise Failure(400, "Name parameter invalid")

    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install()
    memory.rest.before_request = refuse
    pod = {"volumes": [{"name": "extra", "secret": {"secretName": "a%b"}}]}
    patch = {"kind": "DaemonSet", "metadata": {"name": "speaker"}}
    memory.delete(memory.get("L2Advertisement", "net-metallb", HOME))
    unit.config({"manifest-patches": json.dumps(patch | {"spec": {"template": {"spec": pod}}})})
    assert memory.get("L2Advertisement", "net-metallb", HOME)
    assert unit.action("preview").data["holds"][0]["code"] == "refused"
    memory.kubelet.crashing.add("speaker")
    memory.advance()
    unit.hook()
    assert unit.message.startswith("no speaker serves")
