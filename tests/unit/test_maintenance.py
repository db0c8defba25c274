import pytest

from lab.cluster import node
from lab.memory.controllers import is_ready

from ..lab.helpers import EXCLUDE, HOME, in_home, thing
from ..samples import network, peer, resource
from .guards.helpers import assert_held, label, on

HOSTNAME = "kubernetes.io/hostname"


def take_out(unit, names):
    unit.config({"maintenance-nodes": names})
    started = unit.started
    unit.cluster.advance(5)
    unit.hook()
    assert started == []


def announcers(unit):
    return unit.action("diagnose").data["services"][0]["announcers"]


@pytest.mark.parametrize("spelling", ["work-1", "node/work-1\n", "Work-1,", "[work-1, work-1]"])
def test_a_listed_node_is_left_out_of_every_advertisement(memory, serving, spelling):
    label(memory, "work-1", {HOSTNAME: "another-name", "rack": "a"})
    label(memory, "work-2", {"rack": "b"})
    racks = resource("BGPAdvertisement", "racks", nodeSelectors=[*on(rack="a"), *on(rack="b")])
    serving.config(network(racks, peer()))
    take_out(serving, spelling)
    assert (serving.level, serving.message[:23]) == ("active", "work-1 in maintenance; ")
    assert announcers(serving) == ["control", "work-2"]
    take_out(serving, "")
    assert "maintenance" not in serving.message
    assert announcers(serving) == ["control", "work-1", "work-2"]


def test_it_is_not_active_while_the_node_may_announce(memory, serving):
    status = {"node": "work-1", "serviceName": "web", "serviceNamespace": "apps"}
    report = thing("ServiceL2Status", "l2", HOME, "metallb.io/v1beta1", status=status)
    report["metadata"]["labels"] = {"metallb.io/node": "work-1"}
    serving.config({"maintenance-nodes": "work-1"})
    assert (serving.level, serving.timer.is_set) == ("maintenance", True)
    memory.apply(report, "speaker")
    memory.advance()
    serving.hook()
    assert serving.message == "waiting for work-1 to stop announcing"
    memory.delete(report)
    serving.hook()
    assert serving.level == "active"


def test_someone_elses_advertisement_holds_it_and_later_blocks(memory, serving):
    theirs = in_home(resource("L2Advertisement", "theirs"))
    memory.apply(theirs, "kubectl")
    assert_held(serving, {"maintenance-nodes": "work-1"}, "still-selected", "theirs", "work-1")
    memory.delete(theirs)
    take_out(serving, "work-1")
    memory.apply(theirs, "kubectl")
    serving.hook()
    assert serving.level == "blocked"
    assert "L2Advertisement theirs still selects work-1" in serving.message


def test_a_node_without_the_label_cannot_be_left_out(memory, serving):
    label(memory, "work-1", {HOSTNAME: None})
    assert_held(serving, {"maintenance-nodes": "work-1"}, "still-selected")


def test_it_is_held_where_a_service_would_go_silent(memory, serving):
    memory.add_service("local", "192.0.2.2", on=["work-2"], local=True)
    assert_held(serving, {"maintenance-nodes": "work-2"}, "silenced", "apps/local", "drain work-2")
    assert_held(serving, {"maintenance-nodes": "control work-1 work-2"}, "silenced", "apps/web")


def test_an_unknown_name_is_refused_but_a_deleted_node_stops_nothing(memory, serving):
    wrong = {"maintenance-nodes": "wrok-2"}
    assert_held(serving, wrong, "refused", "did you mean work-2?", can_force=False)
    take_out(serving, "work-2")
    memory.delete(memory.get("Node", "work-2"))
    memory.advance(120)
    serving.config({"log-level": "debug"})
    assert (serving.level, serving.message[:21]) == ("active", "work-2 in maintenance")


def test_a_listed_node_that_is_down_is_no_warning_and_another_is(memory, serving):
    idle = {"control", "work-2"} - set(memory.nodes_with("controller"))
    take_out(serving, listed := min(idle))
    memory.set_node_ready(listed, is_ready=False)
    memory.advance()
    serving.hook()
    assert (serving.level, "warning" in serving.message) == ("active", False)
    assert serving.action("diagnose").data["faults"] == []
    memory.add_service("lost", "203.0.113.9", on=["work-1"])
    serving.hook()
    assert serving.message.startswith(f"{listed} in maintenance; warning: ")


def test_diagnose_lists_the_nodes_that_announce_nothing(memory, serving):
    label(memory, "control", {EXCLUDE: ""})
    take_out(serving, "work-2")
    assert serving.action("diagnose").data["silent_nodes"] == [
        {"name": "control", "reason": f"label {EXCLUDE}"},
        {"name": "work-2", "reason": "maintenance-nodes"},
    ]


@pytest.mark.parametrize("key", ["unschedulable", "unreachable"])
def test_preview_advises_no_toleration_of_a_passing_taint(memory, serving, key):
    memory.put(node("away", {"only": "here"}, [f"node.kubernetes.io/{key}:NoSchedule"]))
    answer = serving.action(
        "preview", config=f"tolerations={key} controller-node-selector=only=here"
    )
    assert "uncordon or repair" in answer.data["blocked"]
    assert "node.kubernetes.io" not in str(answer.data["warnings"])


def test_a_node_without_a_speaker_may_be_selected_by_anyone(memory, serving):
    memory.apply(in_home(resource("L2Advertisement", "theirs")), "kubectl")
    take_out(serving, "edge-1")
    assert serving.level == "active"


@pytest.mark.parametrize("are_known", [True, False])
def test_many_names_cost_no_more_requests_than_one(memory, serving, are_known):
    many = [f"node-{number}" for number in range(500)]
    for name in many if are_known else many[:1]:
        memory.put(node(name, taints=["gpu:NoSchedule"]))

    def requests(names):
        serving.config({"maintenance-nodes": ",".join(names)})
        memory.advance()
        memory.rest.requests.clear()
        serving.hook()
        return len(memory.rest.requests)

    assert requests(many[:2]) == requests(many)
    assert serving.level == ("active" if are_known else "blocked")


def test_a_listed_node_that_rejoins_under_another_hostname_stays_out(memory, serving):
    label(memory, "control", {HOSTNAME: "another-name"})
    take_out(serving, "control")
    memory.delete(gone := memory.get("Node", "control"))
    memory.advance(120)
    serving.hook()
    memory.put(gone)
    memory.advance()
    assert announcers(serving) == ["work-1", "work-2"]


@pytest.mark.parametrize(
    ("listed", "change", "is_removed"),
    [
        ("control", {"log-level": "debug"}, True),
        ("control", {"iprange": "192.0.2.0/27"}, False),
        ("", {"log-level": "debug"}, False),
    ],
)
def test_starting_speakers_do_not_dial_a_listed_node_that_is_off(
    memory, unit, listed, change, is_removed
):
    unit.install()
    take_out(unit, listed)
    (old,) = (pod for pod in memory.pods("speaker") if pod["spec"]["nodeName"] == "control")
    memory.set_node_ready("control", is_ready=False)
    memory.advance()
    unit.config(change)
    assert (not memory.current(old)) == is_removed


@pytest.mark.parametrize(
    "change",
    [
        {"log-level": "debug"},
        {"metallb-release": "v0.16.1"},
        {"speaker-tolerations": "dedicated", "speaker-pod-labels": "a=b"},
        {"speaker-tolerations": "dedicated"},
    ],
)
def test_pods_change_while_a_listed_node_is_off(memory, unit, change):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install({"metallb-release": "v0.15.3"})
    take_out(unit, "control")
    memory.set_node_ready("control", is_ready=False)
    memory.advance()
    ready = []
    memory.after_step = lambda: ready.append(sum(map(is_ready, memory.pods("speaker"))))
    unit.config(change)
    for _ in range(5):
        memory.advance(30)
        unit.hook()
    assert (unit.level, "warning" in unit.message) == ("active", False), unit.whole_message
    assert min(ready) >= 1
    assert unit.action("preview").data["stages"] == []
    take_out(unit, "control work-1")
    assert unit.level == "active"

    memory.set_node_ready("control", is_ready=True)
    memory.advance()
    take_out(unit, "")
    status = memory.get("DaemonSet", "speaker", HOME)["status"]
    assert status["updatedNumberScheduled"] == status["numberReady"] == len(memory.pods("speaker"))
    assert unit.level == "active"
