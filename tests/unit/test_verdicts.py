"""A verdict holds while the cluster moves, and is as old as its reads."""

import base64
import json
import zlib
from contextlib import suppress

import pytest

from lab.memory.store import Failure
from metallb_charm import flows
from metallb_charm.change.wanted import Request
from metallb_charm.errors import Waiting
from metallb_charm.kube.client import Cluster

from ..lab.helpers import HOME, RANGE, names, thing
from ..samples import OWNER, REQUIRED, network, pool, resource
from .guards.helpers import assert_held, label, requesting

RECORD = thing("Secret", "metallb-charm-record", HOME)
NARROWINGS = [{"speaker-node-selector": "zone=b"}, {"l2-node-selector": "zone=b"}]
RENAMED = {"iprange": "", **network(pool("named", RANGE), resource("L2Advertisement", "all"))}


def pod_restarts(memory):
    memory.set_endpoints("local", {"work-1": {"ready": False}})


def pod_terminates(memory):
    memory.set_endpoints("local", {"work-1": {"ready": False, "terminating": True}})


def pod_is_replaced(memory, **place):
    memory.set_endpoints("local", {})
    memory.kubelet.stalled.add("work-1")
    spec = {"containers": [{"name": "main", "image": "web"}], **(place or {"nodeName": "work-1"})}
    pod = thing("Pod", "local", "apps", spec=spec, status={"phase": "Pending"})
    pod["metadata"]["labels"] = {"run": "local"}
    memory.put(pod)


def node_reboots(memory):
    pod_restarts(memory)
    memory.set_node_ready("work-1", is_ready=False)
    taints = [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]
    memory.patch(thing("Node", "work-1"), {"spec": {"taints": taints}})


def pod_waits_for_its_node(memory):
    node_reboots(memory)
    pod_is_replaced(memory, nodeSelector={"disk": "ssd"})


def speakers_are_deleted(memory):
    memory.delete(memory.get("DaemonSet", "speaker", HOME))


def advertisement_is_deleted(memory):
    memory.delete(memory.get("L2Advertisement", "net-metallb", HOME))


@pytest.fixture
def local(memory, unit):
    memory.add_service("local", "192.0.2.1", on=["work-1"], local=True)
    return unit.install()


@pytest.mark.parametrize("change", NARROWINGS, ids=["speakers", "advertisement"])
@pytest.mark.parametrize(
    "event",
    [
        *(pod_restarts, pod_terminates, pod_is_replaced, node_reboots, pod_waits_for_its_node),
        *(speakers_are_deleted, advertisement_is_deleted),
    ],
)
def test_a_held_change_does_not_slip_through_a_bad_moment(memory, local, event, change):
    accepted = memory.current(RECORD)
    local.config(change)
    event(memory)
    memory.advance()
    local.hook()
    assert (local.level, memory.current(RECORD)) == ("blocked", accepted)
    assert "apps/local would lose its last announcer" in local.whole_message


def test_a_pod_that_moves_to_a_node_that_stays_ends_the_hold(memory, local):
    local.config(NARROWINGS[0])
    leaving = {"ready": False, "terminating": True}
    memory.set_endpoints("local", {"work-1": leaving, "work-2": {"ready": False}})
    local.hook()
    assert memory.nodes_with("speaker") == ["work-2"]


def test_a_node_that_is_down_still_counts_for_repulsion_and_room(memory, local):
    label(memory, "work-2", {"zone": "a"})
    memory.amend(thing("Node", "work-1"), {"status": {"allocatable": {"cpu": "100m"}}})
    node_reboots(memory)
    apart = json.dumps({"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone"}]}})
    for change, code in (({"speaker-affinity": apart}, "repulsion"), (requesting(1), "no-room")):
        local.change(config={"iprange": RANGE, **change})
        assert [hold["code"] for hold in local.action("preview").data["holds"]] == [code]


def test_a_service_that_comes_while_a_write_waits_holds_that_write(memory, serving):
    def fail_once(operation, obj):
        is_real = memory.rest.requests[-2].endswith("metallb-charm-record")
        if obj["kind"] == "IPAddressPool" and is_real and not memory.get("Service", "new", "apps"):
            memory.add_service("new", "192.0.2.9", on=["work-1"])
            raise Failure(500, 'failed calling webhook "pools.metallb.io": timeout')

    memory.admission.append(fail_once)
    serving.config({"iprange": "192.0.2.0/29"})
    assert "would take the address of Service apps/new" in serving.whole_message
    assert memory.all("IPAddressPool")[0]["spec"]["addresses"] == [RANGE]


# Consent


@pytest.fixture
def forced(memory, unit):
    """A move that silences one Service has been forced, and waits for its new speaker."""
    memory.add_service("local", "192.0.2.1", on=["work-1"], local=True)
    unit.install({"speaker-node-selector": "zone=a"})
    unit.config({"speaker-node-selector": "zone=b"})
    memory.kubelet.stalled.add("work-2")
    unit.action("reconcile", force=True)
    memory.add_service("later", "192.0.2.2", on=["work-1"], local=True)
    memory.kubelet.recover()
    memory.advance()
    return unit


def test_a_later_victim_holds_a_forced_change_again(memory, forced):
    forced.hook()
    assert (forced.level, memory.nodes_with("speaker")) == ("blocked", ["work-1", "work-2"])
    assert forced.message.startswith("Service apps/later would lose")
    forced.action("reconcile", force=True)
    assert memory.nodes_with("speaker") == ["work-2"]


def test_consent_that_is_stored_as_a_bare_code_covers_everyone(memory, forced):
    stored = json.loads(zlib.decompress(base64.b64decode(memory.current(RECORD)["data"]["record"])))
    assert stored.pop("subjects") == {"silenced": ["apps/local"]}
    packed = base64.b64encode(zlib.compress(json.dumps(stored).encode())).decode()
    memory.amend(RECORD, {"data": {"record": packed}})
    forced.hook()
    assert memory.nodes_with("speaker") == ["work-2"]


def test_force_does_not_cover_a_victim_that_comes_during_the_action(memory, local):
    def arrive():
        if "work-2" in memory.nodes_with("speaker") and not memory.get("Service", "later", "apps"):
            memory.add_service("later", "192.0.2.2", on=["work-1"], local=True)

    local.config({"speaker-node-selector": "zone=a"})
    local.config({"speaker-node-selector": "zone=b"})
    memory.after_step = arrive
    assert "apps/later would lose" in local.action("reconcile", force=True).failure
    assert memory.nodes_with("speaker") == ["work-1", "work-2"]


# The record


@pytest.mark.parametrize("newer", [{"log-level": "debug"}, {"network-config": ""}])
def test_an_older_record_rolls_nothing_back(memory, serving, newer):
    serving.config(network(pool("spare", "203.0.113.0/28")))
    backup = memory.current(RECORD)
    serving.config(newer)
    memory.put(backup)
    assert_held(serving, {"speaker-node-selector": "a=b"}, "no-node", "no accepted config")
    serving.hook()
    assert serving.level == "active"
    assert serving.writes == ["apply Secret metallb-charm-record", f"patch Namespace {HOME}"]


def stall_before(memory, write, meanwhile):
    """Let something happen once, just after the write before this one has been stored."""

    def check(request):
        is_paused = "onlywebhook" in str(memory.get("Deployment", "controller", HOME))
        if is_paused and request.endswith("metallb-charm-record") and write():
            memory.rest.before_request = lambda _: None
            meanwhile()
            after.append(len(memory.writes))

    after, memory.rest.before_request = [], check
    return after


def reconcile_as_another_leader(memory, options):
    request = Request(OWNER, options)
    for _ in range(4):
        flows.reconcile(Cluster, request)
        memory.advance(10)


@pytest.mark.parametrize("options", [{"iprange": RANGE}, RENAMED], ids=["put back", "the same"])
def test_a_hook_that_stalls_in_a_swap_leaves_the_next_leaders_work_alone(memory, serving, options):
    def is_midway():
        return "all" in names(memory.all("L2Advertisement"))

    after = stall_before(memory, is_midway, lambda: reconcile_as_another_leader(memory, options))
    with suppress(Waiting):
        flows.reconcile(Cluster, Request(OWNER, RENAMED))
    wanted = ["named"] if options is RENAMED else ["net-metallb"]
    assert names(memory.all("IPAddressPool")) == wanted
    assert len(memory.all("L2Advertisement")) == 1
    assert len(memory.writes[after[0] :]) <= (options is RENAMED)


def test_a_unit_that_no_longer_leads_writes_nothing(memory, serving):
    request = Request(OWNER, RENAMED, is_leader=lambda: False)
    before = len(memory.writes)
    with pytest.raises(Waiting, match="leader"):
        flows.reconcile(Cluster, request)
    assert memory.writes[before:] == []
