"""An outage shows at any size and under any hold, and its first words tell it from a hold."""

import ops
import pytest

from lab.cluster import node
from metallb_charm.diagnosis import configuration
from metallb_charm.live.speakers import LogBudget

from ..lab.helpers import EDGE_TAINT, HOME, RANGE, thing
from ..samples import network, peer, pool, resource
from .guards.helpers import assert_held, label, on, requesting
from .speaker_logs import ANNOUNCED, FAILED, LACK, RELOAD, UP, log_of
from .statuses import TYPO, answers

NO_RECORD = "no accepted config is in force"
AT_THE_EDGE = {"speaker-node-selector": "edge=true", "speaker-tolerations": EDGE_TAINT}
EVERYWHERE = {"speaker-tolerations": EDGE_TAINT}
EDGE_NODES = ("edge-1", "edge-2")


@pytest.fixture
def serving(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    return unit.install()


@pytest.fixture
def large(memory):
    """More nodes than logs are read of, with the edge nodes late among them."""
    for number in range(12):
        memory.put(node(f"a-{number}"))
    for name in EDGE_NODES:
        label(memory, name, {"rack": "edge"})
    memory.rest.log_of = lambda pod: log_of(UP) if pod["spec"]["nodeName"] in EDGE_NODES else ""


def over_bgp(*peers):
    routing = resource("BGPAdvertisement", "all")
    return {"iprange": ""} | network(pool("main", RANGE), routing, *peers)


def edge_peer(name="router", address="10.0.1.1", **labels):
    return peer(name, peerAddress=address, nodeSelectors=on(**labels or {"rack": "edge"}))


def level_after_update_status(unit):
    unit.cluster.advance()
    unit.hook()
    return unit.level


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("placement", [AT_THE_EDGE, EVERYWHERE])
@pytest.mark.parametrize("is_a_node_down", [False, True])
@pytest.mark.parametrize("local", [False, True])
def test_speakers_that_lose_their_peers_label_are_an_outage(
    memory, unit, placement, is_a_node_down, local
):
    memory.add_service("web", "192.0.2.1", on=["edge-2"], local=local)
    unit.install(placement | over_bgp(edge_peer()))
    memory.set_node_ready("a-0", is_ready=not is_a_node_down)
    assert level_after_update_status(unit) == "active"
    for name in EDGE_NODES:
        label(memory, name, {"rack": None})
    assert level_after_update_status(unit) == "blocked"
    assert unit.message.startswith("nothing is announced: no BGP peer can carry 192.0.2.1")


@pytest.mark.usefixtures("large")
def test_the_logs_that_are_read_are_those_of_speakers_with_a_peer(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(EVERYWHERE | over_bgp(edge_peer()))
    memory.rest.log_of = lambda pod: log_of(FAILED) if pod["spec"]["nodeName"] in EDGE_NODES else ""
    assert level_after_update_status(unit) == "blocked"
    assert "BGP peer router does not answer" in unit.message


@pytest.mark.usefixtures("large")
def test_a_peer_that_selects_no_node_hides_no_outage(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(EVERYWHERE | over_bgp(edge_peer(), edge_peer("spare", "10.0.2.1", spare="true")))
    assert level_after_update_status(unit) == "active"
    for name in EDGE_NODES:
        label(memory, name, {"rack": None})
    assert level_after_update_status(unit) == "blocked"


@pytest.mark.usefixtures("large")
def test_a_local_service_is_judged_on_its_own_nodes(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-2"], local=True)
    unit.install(over_bgp(peer()))
    assert level_after_update_status(unit) == "active"
    memory.add_service("web", "192.0.2.1", on=["edge-1"], local=True)
    level_after_update_status(unit)
    assert unit.message.startswith("outage: Local policy without an endpoint")


@pytest.mark.parametrize("others", [3, 25])
def test_a_full_node_holds_larger_requests_at_any_size(memory, unit, others):
    for number in range(others):
        memory.put(node(f"a-{number}"))
    memory.add_service("web", "192.0.2.1", on=["work-2"], local=True)
    greedy = {"name": "main", "image": "web", "resources": {"requests": {"cpu": "3500m"}}}
    spec = {"nodeName": "work-2", "containers": [greedy], "priority": 10}
    memory.put(thing("Pod", "greedy", "apps", spec=spec, status={}))
    unit.install()
    assert_held(unit, requesting("1"), "no-room", "does not fit on work-2;")


@pytest.mark.parametrize(
    ("admitted", "fits"),
    [
        ({"priority": 11}, True),
        ({"priority": 10}, False),
        ({"priority": 11, "preemptionPolicy": "Never"}, False),
    ],
)
def test_a_priority_makes_room_only_where_it_preempts(memory, serving, admitted, fits):
    greedy = {"name": "main", "image": "web", "resources": {"requests": {"cpu": "3500m"}}}
    spec = {"nodeName": "work-2", "containers": [greedy], "priority": 10}
    memory.put(thing("Pod", "greedy", "apps", spec=spec, status={}))
    memory.put(thing("PriorityClass", "some", api_version="scheduling.k8s.io/v1"))
    memory.admission.append(lambda _, obj: obj["kind"] == "Pod" and obj["spec"].update(admitted))
    serving.config(requesting("1") | {"speaker-priority-class": "some"})
    assert ("does not fit on work-2" in serving.message) != fits


def test_a_missing_interface_holds_a_restart_beyond_the_logs_that_diagnose_reads(
    memory, serving, monkeypatch
):
    monkeypatch.setattr(configuration, "DIAGNOSE_LOGS", LogBudget(pods=1, lines=100))
    serving.config({"l2-interfaces": "eth7", "l2-node-selector": "zone=b"})
    lacking = log_of(RELOAD, LACK, ANNOUNCED)
    memory.rest.log_of = lambda pod: lacking if pod["spec"]["nodeName"] == "work-2" else ""
    assert_held(serving, {"log-level": "debug"}, "interface-missing", "eth7 is missing on work-2")


@pytest.mark.parametrize("loss", ["namespace", "record", "damage", "not a record"])
def test_a_typo_does_not_hide_that_no_config_is_in_force(memory, serving, loss):
    serving.config(TYPO)
    record = memory.get("Secret", "metallb-charm-record", HOME)
    if loss == "namespace":
        memory.delete(memory.get("Namespace", HOME))
    elif loss == "record":
        memory.delete(record)
    else:
        memory.patch(record, {"data": {"record": "eJyLjgUAARUAuQ==" if " " in loss else "AA=="}})
    serving.hook()
    assert serving.message.startswith("no speaker serves" if loss == "namespace" else NO_RECORD)
    assert NO_RECORD in serving.message
    assert "tolerations:" in serving.whole_message


def test_a_typo_at_the_first_deploy_is_only_a_typo(unit):
    assert unit.install(TYPO).message.startswith("tolerations:")


@pytest.mark.parametrize("is_large", [False, True])
def test_the_first_words_tell_an_outage_from_a_hold(memory, unit, request, is_large):
    if is_large:
        request.getfixturevalue("large")
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install({"speaker-node-selector": "disk=ssd"}).config({"speaker-node-selector": "disk=x"})
    assert unit.message.startswith("held: no node can run the speaker")
    unit.config({"speaker-node-selector": "disk=ssd"})
    label(memory, "work-1", {"disk": None})
    memory.advance()
    unit.hook()
    assert unit.message.startswith("no speaker serves: no node can run the speaker")
    assert "disk=ssd" in unit.message


def test_the_last_speaker_is_a_warning_unless_there_is_no_other_node(memory, serving):
    for name in ("work-2", "control"):
        label(memory, name, {"kubernetes.io/os": None})
    memory.advance()
    serving.hook()
    assert serving.level == "active"
    assert serving.message.startswith("warning: only one node runs a speaker (on work-1)")
    for other in memory.all("Node"):
        if other["metadata"]["name"] != "work-1":
            memory.delete(other)
    memory.advance()
    serving.hook()
    assert serving.message == "controller 1/1 ready, speaker 1/1 ready, 1 pool"


def test_a_secret_that_cannot_be_read_stops_no_repair_and_hides_no_outage(
    memory, unit, monkeypatch
):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(network(peer(passwordSecret={"name": "rack"})) | unit.secret(rack="first"))
    answers(memory, "web", "work-1")

    def fail(*_, **__):
        raise ops.ModelError("timeout")

    monkeypatch.setattr("ops.Model.get_secret", fail)
    memory.delete(memory.get("Role", "pod-lister", HOME))
    unit.hook()
    assert (unit.level, unit.writes) == ("waiting", ["apply Role pod-lister"])
    assert unit.action("diagnose").data["services_count"] == 1
    memory.kubelet.crashing.add("speaker")
    unit.hook()
    assert unit.message.startswith("no speaker serves")


INGRESS = "dedicated=ingress:NoSchedule"


@pytest.mark.parametrize(
    ("selector", "tolerations", "words"),
    [
        ("role=ingress", "dedicated=ingres:NoSchedule", f"tolerations: did you mean {INGRESS}?"),
        ("role=ingress", "dedicated=ingress:NoExecute", f"tolerations: did you mean {INGRESS}?"),
        ("role=ingress", "dedicted=ingress:NoSchedule", f"tolerations: did you mean {INGRESS}?"),
        ("role=ingress", "", f"add taint {INGRESS} to tolerations"),
        ("role=ingress", "gpu", f"add taint {INGRESS} to tolerations"),
        ("role=Ingress", INGRESS, "node-selector has role=Ingress, did you mean role=ingress?"),
        ("rol=ingress", INGRESS, "node-selector has rol=ingress, did you mean role=ingress?"),
        ("role=database", INGRESS, "label a node role=database, or change node-selector"),
    ],
)
def test_the_status_names_the_nearest_miss(memory, serving, selector, tolerations, words):
    for number in range(3):
        memory.put(node(f"ingress-{number}", {"role": "ingress"}, [INGRESS]))
    serving.config({"node-selector": selector, "tolerations": tolerations})
    assert words in serving.message
    assert "..." not in serving.message


def test_an_overlap_names_the_other_pool(serving):
    pools = (
        pool("production-ingress", "198.51.100.0/28"),
        pool("staging-ingress", "198.51.100.8/29"),
    )
    serving.config(network(*pools))
    assert "production-ingress" in serving.message
    assert "staging-ingress" in serving.message
