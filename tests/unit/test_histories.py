"""Changes that meet a fault, a kill or a change of mind on their way."""

import json
from contextlib import suppress

import pytest

from lab.memory.store import Failure
from metallb_charm.metallb.components import Component

from ..lab.helpers import HOME, RANGE, names, thing, uids
from ..samples import network, peer, pool, resource

LAYER2 = resource("L2Advertisement", "all")
RENAMED = {"iprange": "", **network(pool("named", RANGE), LAYER2)}
OLDER, NEWER = {"metallb-release": "v0.15.3"}, {"metallb-release": "v0.16.1"}


class Killed(BaseException):
    pass


def kill_in_the_swap(memory, unit):
    def kill():
        if str(memory.writes[-1]).startswith("delete IPAddressPool"):
            raise Killed

    memory.after_write = kill
    with suppress(Killed):
        unit.config(RENAMED)
    memory.after_write = lambda: None
    assert (is_paused(memory), memory.all("IPAddressPool")) == (True, [])


def is_paused(memory):
    return Component(memory.get("Deployment", "controller", HOME)).is_paused


def has_upgraded(memory):
    return all("v0.16.1" in str(pod["spec"]) for pod in memory.pods("speaker"))


def test_an_unready_speaker_stops_no_change_of_the_network(memory, unit):
    unit.install()
    memory.add_service("web", "192.0.2.1", on=["work-1"], local=True)
    memory.kubelet.unready.add("work-1")
    memory.advance(300)
    unit.config({"iprange": f"{RANGE},198.51.100.0/28"})
    assert "apply IPAddressPool net-metallb" in unit.writes


def test_speakers_that_only_gain_nodes_need_no_first_step(memory, unit):
    unit.install({"speaker-node-selector": "zone=a"})
    memory.add_service("web", "192.0.2.1", on=["work-2"], local=True)
    unit.config({"speaker-node-selector": ""})
    assert not any("step 1" in status.message for status in unit.statuses)
    assert unit.started == ["speaker"] * 2


def test_a_speaker_that_is_replaced_before_it_leaves_fetches_too(memory, unit):
    def on(node, **spec):
        only = [{"matchLabels": {"kubernetes.io/hostname": node}}]
        return network(
            pool("p", RANGE), resource("L2Advertisement", "a", nodeSelectors=only, **spec)
        )

    unit.install({"iprange": "", **OLDER, **on("work-1")})
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    fetched = set()
    memory.after_step = lambda: fetched.update(
        pod["spec"].get("nodeName")
        for pod in memory.all("Pod")
        if "fetch" in pod["metadata"]["name"]
    )
    to_the_edge = {"speaker-node-selector": "edge=true", "speaker-tolerations": "dedicated"}
    unit.config({**NEWER, **to_the_edge, **on("edge-1", serviceSelectors=[{}])})
    assert "work-1" in fetched


@pytest.mark.parametrize(("release", "address"), [("v0.13.10", ()), ("v0.16.1", ("203.0.113.9",))])
def test_a_swap_gets_its_pool_although_the_controller_may_not_return(
    memory, unit, release, address
):
    unit.install({"metallb-release": release})
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    kill_in_the_swap(memory, unit)
    newcomer = memory.add_service("new", *address, on=["work-1"])
    unit.hook()
    assert (names(memory.all("IPAddressPool")), is_paused(memory)) == (["named"], True)
    assert (unit.level, "apps/new" in unit.whole_message) == ("blocked", True)
    memory.delete(newcomer)
    unit.hook()
    assert not is_paused(memory)


def test_speakers_are_restored_although_the_controller_is_held(memory, unit):
    unit.install()
    memory.add_service("stray", "203.0.113.9", on=["work-1"])
    for kind, name in (("Deployment", "controller"), ("DaemonSet", "speaker")):
        memory.delete(memory.get(kind, name, HOME))
    memory.advance()
    unit.hook()
    assert unit.writes == ["apply DaemonSet speaker"]


def test_a_change_of_mind_in_a_swap_is_judged_as_if_the_pool_were_there(memory, unit):
    unit.install()
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    kill_in_the_swap(memory, unit)
    unit.config(network(pool("named", RANGE)))
    assert "apps/web would lose its last announcer" in unit.whole_message
    assert (names(memory.all("L2Advertisement")), is_paused(memory)) == (["all"], False)


def test_the_controller_is_not_paused_while_a_move_stalls(memory, unit):
    unit.install({"speaker-node-selector": "zone=a"})
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    memory.kubelet.stalled.add("work-2")
    unit.config({**RENAMED, "speaker-node-selector": "zone=b"})
    assert "step 1 of 2" in unit.message
    assert not is_paused(memory)


def test_one_spare_pod_in_the_quota_is_enough_for_an_upgrade(memory, unit):
    def quota(operation, obj):
        if (operation, obj["kind"]) == ("CREATE", "Pod") and len(memory.all("Pod", HOME)) >= 5:
            raise Failure(403, "pods is forbidden: exceeded quota: few, requested: pods=1")

    unit.install(OLDER)
    status = {"hard": {"pods": "5"}, "used": {"pods": "4"}}
    memory.put(thing("ResourceQuota", "few", HOME, spec={"hard": {"pods": "5"}}, status=status))
    memory.admission.append(quota)
    memory.add_service("web", "192.0.2.1", on=["work-2"], local=True)
    unit.config(NEWER)
    memory.advance()
    unit.hook()
    memory.advance()
    assert has_upgraded(memory)


def test_the_fetching_pod_has_the_speakers_limits(memory, unit):
    limits = "limits: {cpu: 100m, memory: 100Mi}"
    unit.install({**OLDER, "speaker-resources": limits, "controller-resources": limits})
    memory.deny(lambda _, obj: obj["kind"] == "Pod" and "limits" not in str(obj["spec"]))
    unit.config(NEWER)
    memory.advance()
    assert has_upgraded(memory)


def test_a_refused_fetching_pod_holds_and_force_does_without(memory, unit):
    unit.install(OLDER)
    memory.deny(lambda _, obj: obj["kind"] == "Pod" and "fetch" in obj["metadata"]["name"])
    unit.config(NEWER)
    assert (unit.level, unit.writes) == ("blocked", [])
    unit.action("reconcile", force=True)
    memory.advance()
    assert has_upgraded(memory)


def test_going_back_from_an_image_that_never_came_is_no_downgrade(memory, unit):
    before = unit.install(OLDER) and uids(memory.pods("speaker"))
    memory.kubelet.unpullable.add("speaker:v0.16.1")
    unit.config(NEWER)
    assert "cannot pull" in unit.message
    unit.config(OLDER)
    assert (unit.level, uids(memory.pods("speaker"))) == ("active", before)


def test_excluding_the_advertised_interface_is_held_before_any_restart(memory, unit):
    unit.install({"l2-interfaces": "eth0"})
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    data = {"excludel2.yaml": "announcedInterfacesToExclude: ['^eth.*']"}
    unit.config(
        {"manifest-patches": json.dumps(thing("ConfigMap", "metallb-excludel2", data=data))}
    )
    assert "apps/web would lose its last announcer" in unit.whole_message
    assert unit.writes == []


def test_a_key_that_the_controller_made_anew_gives_way_to_the_copy(memory, unit):
    unit.install()
    memory.advance()
    key = memory.get("Secret", "memberlist", HOME)
    memory.drop(key)
    memory.drop(memory.pods("controller")[0])
    memory.advance()
    *untouched, restarted = memory.pods("speaker")
    memory.drop(restarted)
    memory.advance()
    assert memory.get("Secret", "memberlist", HOME)["data"] != key["data"]
    unit.hook()
    assert memory.get("Secret", "memberlist", HOME)["data"] == key["data"]
    assert sum(write.startswith("delete Pod") for write in unit.writes) == 1
    assert set(uids(untouched)) <= set(uids(memory.pods("speaker")))


def test_a_second_router_is_no_excuse_for_a_dead_session(memory, unit):
    routed = [pool("routed", "198.51.100.0/28"), resource("BGPAdvertisement", "out")]
    other = peer("other", peerAddress="203.0.113.2")
    unit.install(network(*routed, other, peer()))
    memory.add_service("web", "198.51.100.1", on=["work-1"])
    unit.config(network(*routed, other, peer(sourceAddress="203.0.113.99")))
    assert "would withdraw Service apps/web" in unit.whole_message


def test_a_policy_that_quotes_a_password_does_not_get_it_shown(memory, unit):
    unit.install()
    memory.deny(lambda _, obj: obj["kind"] == "BGPPeer", "hunter2 is too short")
    unit.config(network(peer(password="hunter2")))
    assert "(hidden) is too short" in unit.whole_message
    assert "hunter2" not in str(unit.log)


@pytest.mark.parametrize("before", ["zone=a", ""], ids=["new nodes", "fewer nodes"])
def test_speakers_that_go_first_keep_the_old_nodes_until_the_configuration_follows(
    memory, unit, before
):
    def placed(selector, zone, **spec):
        near = resource("L2Advertisement", "near", nodeSelectors=[{"matchLabels": zone}], **spec)
        return {"speaker-node-selector": selector, **network(pool("named", RANGE), near)}

    unit.install(OLDER | {"iprange": ""} | placed(before, {"zone": "a"}))
    memory.add_service("web", "192.0.2.1", on=["work-1"], labels={"tier": "gold"})
    unit.patience = 300
    gold = [{"matchLabels": {"tier": "gold"}}]  # which older speakers would not heed
    unit.config(NEWER | placed("zone=b", {"zone": "b"}, serviceSelectors=gold))
    assert (unit.level, memory.nodes_with("speaker")) == ("active", ["work-2"]), unit.message
    last_speakers = len(unit.writes) - unit.writes[::-1].index("apply DaemonSet speaker")
    assert unit.writes.index("apply L2Advertisement near") < last_speakers


@pytest.mark.parametrize("field", ["enableServiceLinks: false", "securityContext: {runAsUser: 0}"])
def test_a_move_keeps_no_speaker_that_an_earlier_change_has_yet_to_reach(memory, unit, field):
    patch = "{kind: DaemonSet, metadata: {name: speaker}, spec: {template: {spec: {%s}}}}"
    unit.install()
    memory.kubelet.stalled.add("control")
    unit.config({"manifest-patches": patch % field})
    before = uids(memory.pods("speaker"))
    unit.config({"speaker-node-selector": "zone=a"})
    assert (unit.level, memory.nodes_with("speaker")) == ("active", ["work-1"])
    assert uids(memory.pods("speaker"))[0] not in before
