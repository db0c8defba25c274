"""Speakers that do not hear each other, by their logs."""

import pytest

from lab.cluster import node
from lab.memory.store import Failure
from metallb_charm.kube.client import Cluster
from metallb_charm.kube.workloads import Workload
from metallb_charm.live.snapshot import Snapshot

from .speaker_logs import ANNOUNCED, JOINED, LEFT, PASS_BEGINS, PASS_ENDS, START, log_of
from .statuses import HEALTHY, answers, follow, idle


def address(memory, name):
    return memory.get("Node", name)["status"]["addresses"][0]["address"]


def part(memory, name, *, event=LEFT, is_down=False):
    """Each side logs that event about every speaker of the other."""
    others = [address(memory, n) for n in memory.nodes_with("speaker") if n != name]

    def log(pod):
        is_own = pod["spec"]["nodeName"] == name
        if is_own and is_down:
            raise Failure(500, "no route to the kubelet")
        lost = others if is_own else [address(memory, name)]
        return log_of(*(line | {"node addr": a} for a in lost for line in (LEFT, event)))

    memory.rest.log_of = log


@pytest.mark.parametrize("name", ["control", "work-1", "work-2"])
def test_the_node_that_is_cut_off_is_named_whichever_logs_are_read(memory, serving, name):
    part(memory, name)
    level, message = idle(serving)
    assert (level, serving.timer.is_set) == ("active", True)
    assert message.startswith(f"warning: two nodes answer, as {name} left the speakers' election")
    assert serving.action("diagnose").data["services"][0]["cause"] == "split-election"
    part(memory, name, event=JOINED)
    assert (idle(serving), serving.timer.is_set) == (("active", HEALTHY), False)


@pytest.mark.parametrize(("seconds_ago", "is_told"), [(0, True), (100, False)])
def test_a_flood_of_status_updates_hides_no_split_while_it_lasts(
    memory, serving, monkeypatch, seconds_ago, is_told
):
    part(memory, "work-1")
    update = {"controller": "Layer2StatusReconciler", "ts": memory.clock.timestamp(-seconds_ago)}
    flood, departures = log_of(*[update] * 3000), memory.rest.log_of
    memory.rest.log_of = lambda pod: f"{departures(pod)}\n{flood}"
    read, lines_asked = Cluster.log, []

    def log(cluster, pod, container, lines, **options):
        lines_asked.append(lines)
        return read(cluster, pod, container, lines, **options)

    monkeypatch.setattr(Cluster, "log", log)
    assert ("work-1 left" in idle(serving)[1]) == is_told
    assert sum(lines > 10_000 for lines in lines_asked) == (1 if is_told else 0)


def test_a_node_that_has_just_failed_is_no_split(memory, serving):
    part(memory, "work-1", is_down=True)
    assert idle(serving) == ("active", HEALTHY)


def test_a_failed_join_counts_only_while_it_is_repeated(memory, serving):
    memory.advance()
    failure = {
        "op": "memberDiscovery",
        "error": f"Failed to join {address(memory, 'work-1')}:7946: ",
    }
    text = log_of(failure | {"ts": memory.clock.timestamp()})
    memory.rest.log_of = lambda pod: "" if pod["spec"]["nodeName"] == "work-1" else text
    assert "work-1 left" in idle(serving)[1]
    assert idle(serving) == ("active", HEALTHY)


def test_a_large_cluster_lists_only_two_of_its_speakers(memory, unit):
    for number in range(60):
        memory.put(node(f"a-{number}"))
    memory.add_service("web", "192.0.2.1", on=["a-1"], local=True)
    unit.install()
    assert len(Snapshot(Cluster()).first_pods_of(Workload(*memory.all("DaemonSet")), 2)) == 2
    part(memory, "a-7")
    assert "a-7 left" in idle(unit)[1]


def test_speakers_without_an_arp_socket_are_an_outage_in_the_status_too(memory, serving):
    denied = {"op": "createARPResponder", "error": "socket: operation not permitted"}
    memory.rest.log_of = lambda _: log_of(START, denied)
    assert idle(serving)[0] == "blocked"
    assert serving.whole_message == serving.action("diagnose").data["outage"]


@pytest.mark.parametrize("is_down", [False, True])
def test_an_unlisted_node_stays_out_until_it_has_rejoined(memory, serving, is_down):
    serving.config({"maintenance-nodes": "work-2"})
    list(follow(serving))
    part(memory, "work-2", is_down=is_down)
    serving.config({"maintenance-nodes": "", "iprange": "192.0.2.0/27"})
    assert serving.message.startswith("waiting for work-2 to rejoin the speakers' election")
    assert "work-2" in str(memory.all("L2Advertisement")[0]["spec"])
    assert "192.0.2.0/27" in str(memory.all("IPAddressPool"))
    part(memory, "work-2", event=JOINED)
    assert list(follow(serving))[-1] == ("active", HEALTHY)
    assert "work-2" not in str(memory.all("L2Advertisement")[0]["spec"])


def test_a_report_that_a_rollout_left_behind_is_overruled_by_the_logs(memory, serving):
    (row,) = serving.action("preview").data["services"]
    elected = row["after"]["layer2"]
    other = next(name for name in memory.nodes_with("speaker") if name != elected)
    answers(memory, "web", other)
    memory.rest.log_of = lambda pod: log_of(
        PASS_BEGINS, *[ANNOUNCED] * (pod["spec"]["nodeName"] == elected), PASS_ENDS
    )
    (row,) = serving.action("diagnose").data["services"]
    assert (row["announcing"], row["cause"]) == ([elected], "")
