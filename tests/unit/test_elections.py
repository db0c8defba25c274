"""What old and new speakers must agree on, and which nodes can really announce."""

import json

import pytest

from ..lab.helpers import EDGE_TAINT, HOME, USUAL_SPEAKERS, thing
from ..samples import network, peer, pool, resource

OVER_BGP = [pool("routed", "198.51.100.0/28"), resource("BGPAdvertisement", "out")]


def speaker_patch(variable, value):
    container = {"name": "speaker", "env": [{"name": variable, "value": value}]}
    patch = thing("DaemonSet", "speaker", api_version="apps/v1")
    patch["spec"] = {"template": {"spec": {"containers": [container]}}}
    return {"manifest-patches": json.dumps(patch)}


def test_a_cordoned_node_has_no_speaker_while_releases_disagree_on_it(memory, unit):
    unit.install({"metallb-release": "v0.14.9"})
    memory.patch(thing("Node", "work-2"), {"spec": {"unschedulable": True}})
    seen = set()

    def look():
        pods = [p for p in memory.pods("speaker") if p["status"].get("phase") == "Running"]
        images = {pod["spec"]["containers"][0]["image"] for pod in pods}
        seen.add((len(images), "work-2" in [pod["spec"]["nodeName"] for pod in pods]))

    memory.after_step = look
    unit.config({"metallb-release": "v0.15.3"})
    assert (2, False) in seen
    assert (2, True) not in seen
    assert "work-2" in memory.nodes_with("speaker")


def test_speakers_stay_on_the_node_that_has_the_source_address(memory, unit):
    address = memory.get("Node", "work-2")["status"]["addresses"][0]["address"]
    unit.install(network(*OVER_BGP, peer(sourceAddress=address)))
    memory.add_service("web", "198.51.100.1", on=["work-1"])
    unit.config({"speaker-node-selector": "zone=a"})
    assert "apps/web would lose its last announcer" in unit.message
    unit.config({"speaker-node-selector": "zone=b"})
    assert memory.nodes_with("speaker") == ["work-2"]


@pytest.mark.parametrize(("labels", "level"), [("app=other", "blocked"), ("app=metallb", "active")])
def test_speakers_must_still_find_each_other(unit, labels, level):
    unit.install().config(speaker_patch("METALLB_ML_LABELS", labels))
    assert unit.level == level


def test_a_patch_does_not_take_a_role_from_running_pods(unit):
    gone = {"kind": "Role", "metadata": {"name": "pod-lister"}, "$patch": "delete"}
    unit.install().config({"manifest-patches": json.dumps(gone)})
    assert "may not start without Role pod-lister" in unit.message
    assert unit.writes == []


@pytest.mark.parametrize("is_local", [False, True])
def test_under_a_quota_only_a_sole_announcer_fetches_ahead(memory, unit, is_local):
    unit.install({"metallb-release": "v0.15.3"})
    memory.put(thing("ResourceQuota", "few", HOME, spec={"hard": {"pods": "5"}}))
    memory.add_service("web", "192.0.2.1", on=["work-2"], local=is_local)
    fetching = set()
    memory.after_step = lambda: fetching.update(
        pod["spec"].get("nodeName")
        for pod in memory.all("Pod")
        if "fetch" in pod["metadata"]["name"]
    )
    unit.config({"metallb-release": "v0.16.1"})
    assert fetching - {None} == ({"work-2"} if is_local else set())
    assert all("v0.16.1" in str(pod["spec"]) for pod in memory.pods("speaker"))


def test_an_advertisement_named_like_the_iprange_pool_is_not_blamed_on_it(unit):
    unit.install(network(resource("BGPAdvertisement", "net-metallb", communities=["typo"])))
    assert unit.message.startswith("network-config: BGPAdvertisement net-metallb")


def test_an_idle_hook_reads_no_pod_and_each_list_once(memory, unit):
    unit.install()
    memory.rest.requests.clear()
    unit.hook()
    kinds = [request.rpartition("/")[2] for request in memory.rest.requests]
    assert [kinds.count(kind) for kind in ("daemonsets", "nodes", "pods")] == [1, 1, 0]


@pytest.mark.parametrize(("is_silent", "at_once"), [(False, ["work-2"]), (True, USUAL_SPEAKERS)])
def test_speakers_that_have_just_left_return_later_unless_they_are_missed(
    memory, unit, is_silent, at_once
):
    unit.install()
    memory.add_service("web", "192.0.2.1", on=["work-2"])
    unit.config({"speaker-node-selector": "zone=b"})
    if is_silent:
        memory.add_service("local", "192.0.2.2", on=["work-1"], local=True)
    unit.config({"speaker-node-selector": ""})
    assert memory.nodes_with("speaker") == at_once
    assert unit.timer.is_set != is_silent
    memory.advance(40)
    unit.hook()
    assert (unit.level, memory.nodes_with("speaker")) == ("active", USUAL_SPEAKERS)


def test_an_earlier_rollout_does_not_go_on_while_they_wait(memory, unit):
    unit.install({"speaker-tolerations": EDGE_TAINT})
    memory.add_service("web", "192.0.2.1", on=["work-2"])
    memory.kubelet.ready_seconds, unit.patience = 25, 0
    unit.config({"speaker-node-selector": "zone=b", "log-level": "debug"})
    (old,) = (pod for pod in memory.pods("speaker") if "debug" not in str(pod["spec"]))
    unit.patience = 200
    unit.config({"speaker-node-selector": "", "log-level": "info"})
    for _ in range(3):
        memory.advance(40)
        unit.hook()
    assert (unit.level, len(memory.pods("speaker"))) == ("active", 5)
    assert memory.current(old)
    assert "OnDelete" not in str(memory.get("DaemonSet", "speaker", HOME)["spec"])
