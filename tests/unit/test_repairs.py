"""One fault stops only what depends on it."""

import base64

import pytest

from metallb_charm import flows
from metallb_charm.change.wanted import Request
from metallb_charm.kube.client import Cluster

from ..lab.helpers import HOME, RANGE, USUAL_SPEAKERS, names, thing, uids
from ..samples import OWNER, network, peer, pool, resource
from .guards.helpers import assert_held

OURS = [
    ("Role", "pod-lister"),
    ("ConfigMap", "metallb-excludel2"),
    ("Secret", "memberlist"),
    ("L2Advertisement", "net-metallb"),
    ("IPAddressPool", "net-metallb"),
    ("BGPPeer", "router"),
]
WITH_PEER = network(peer())
RENAMED = {
    "iprange": "",
    **network(pool("named", "192.0.2.0/29"), resource("L2Advertisement", "all")),
}


def hang(memory, kind, name, namespace=HOME):
    obj = memory.patch(thing(kind, name, namespace), {"metadata": {"finalizers": ["someone/else"]}})
    memory.delete(obj)
    return obj


def is_paused(memory):
    return "onlywebhook" in str(memory.get("Deployment", "controller", HOME)["spec"])


def by_a_typo(unit):
    unit.cluster.kubelet.unpullable.add("typo")
    unit.config({"image-registry": "typo.example"})
    return "cannot pull"


def by_a_typo_for_the_speakers(unit):
    unit.cluster.kubelet.unpullable.add("typo.example/metallb/speaker")
    unit.config({"image-registry": "typo.example"})
    return "cannot pull"


def by_a_later_victim(unit):
    memory = unit.cluster
    memory.kubelet.stalled.add("work-2")
    unit.config(
        {"controller-node-selector": "zone=b", "log-level": "warn", "iprange": "192.0.2.0/29"}
    )
    memory.add_service("later", "192.0.2.9", on=["work-1"])
    memory.kubelet.recover()
    return "apps/later"


def by_a_finalizer(unit):
    hang(unit.cluster, "RoleBinding", "controller")
    return "RoleBinding controller is Terminating"


def by_a_kind_that_goes(unit):
    hang(unit.cluster, "CustomResourceDefinition", "communities.metallb.io", "")
    return "communities.metallb.io is Terminating"


@pytest.mark.parametrize(
    "stop",
    [by_a_typo, by_a_typo_for_the_speakers, by_a_later_victim, by_a_finalizer, by_a_kind_that_goes],
)
def test_what_is_deleted_meanwhile_is_restored(memory, unit, stop):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(WITH_PEER)
    words, speakers = stop(unit), uids(memory.pods("speaker"))
    # Its earlier form is known no more, and the new one is what is held.
    lost = [each for each in OURS if stop is not by_a_later_victim or each[0] != "IPAddressPool"]
    before = [memory.get(*each, HOME) for each in lost]
    for obj in before:
        memory.delete(obj)
    memory.advance()
    unit.hook()
    for part in ("spec", "data", "rules"):
        assert [memory.current(obj).get(part) for obj in before] == [o.get(part) for o in before]
    assert words in unit.whole_message
    assert uids(memory.pods("speaker")) == speakers
    unit.hook()
    assert unit.writes == []


@pytest.mark.parametrize("workload", [("DaemonSet", "speaker"), ("Deployment", "controller")])
def test_a_workload_is_restored_while_the_accepted_config_is_held(memory, serving, workload):
    by_a_later_victim(serving)
    memory.delete(memory.get(*workload, HOME))
    memory.advance()
    serving.hook()
    memory.advance()
    assert (memory.nodes_with("speaker"), len(memory.pods("controller"))) == (USUAL_SPEAKERS, 1)
    assert memory.all("IPAddressPool")[0]["spec"]["addresses"] == [RANGE]


def test_a_slow_change_is_overtaken_only_to_end_a_silence(memory, serving):
    memory.kubelet.pull_seconds = 500
    serving.config({"image-registry": "slow.example", **WITH_PEER})
    memory.delete(memory.get("L2Advertisement", "net-metallb", HOME))
    serving.hook()
    assert serving.writes == ["apply L2Advertisement net-metallb"]


def test_a_controller_that_was_paused_for_a_swap_runs_again_once_that_is_held(memory, serving):
    def arrive():
        if is_paused(memory) and not memory.get("Service", "later", "apps"):
            memory.add_service("later", "192.0.2.9", on=["work-1"])

    memory.after_write = arrive
    serving.config(RENAMED)
    assert "would take the address of Service apps/later" in serving.whole_message
    assert (is_paused(memory), names(memory.all("IPAddressPool"))) == (False, ["net-metallb"])
    serving.hook()
    assert serving.writes == []


def test_a_swap_that_is_held_between_two_pools_gets_its_pool_first(memory, unit):
    class Killed(BaseException):
        pass

    def kill():
        if not memory.all("IPAddressPool"):
            raise Killed

    def watch():
        assert is_paused(memory) or memory.all("IPAddressPool")

    memory.add_service("web", "192.0.2.1", on=["work-2"])
    unit.install()
    memory.after_write = kill
    options = RENAMED | {"speaker-node-selector": "zone=b"}
    with pytest.raises(Killed):
        flows.reconcile(Cluster, Request(OWNER, options))
    memory.after_write = watch
    memory.add_service("local", "192.0.2.2", on=["work-1"], local=True)
    unit.config(options)
    assert "apps/local would lose" in unit.whole_message
    assert (is_paused(memory), names(memory.all("IPAddressPool"))) == (False, ["named"])
    assert memory.nodes_with("speaker") == USUAL_SPEAKERS


def test_a_swap_does_not_begin_with_a_pool_that_would_hang(memory, serving):
    memory.patch(memory.all("IPAddressPool")[0], {"metadata": {"finalizers": ["someone/else"]}})
    assert_held(serving, RENAMED, "finalizer", "net-metallb")


def test_new_config_goes_through_beside_an_object_that_hangs(memory, serving):
    obj = hang(memory, "L2Advertisement", "net-metallb")
    serving.config({"speaker-node-selector": "zone=a"})
    assert (serving.level, memory.nodes_with("speaker")) == ("waiting", ["work-1"])
    memory.patch(obj, {"metadata": {"finalizers": None}})
    serving.hook()
    assert (serving.level, serving.writes) == ("active", ["apply L2Advertisement net-metallb"])


@pytest.mark.parametrize(
    "data", [None, {"secretkey": ""}, {"secretkey": base64.b64encode(b"x").decode()}]
)
def test_a_key_that_is_emptied_or_edited_is_restored(memory, serving, data):
    secret = memory.get("Secret", "memberlist", HOME)
    memory.advance()
    memory.patch(secret, {"data": data}, "kubectl-edit")
    serving.hook()
    assert memory.current(secret)["data"] == secret["data"]
    assert memory.get("Secret", "metallb-charm-key", HOME)["data"] == secret["data"]
    assert (serving.level, serving.started) == ("active", [])
