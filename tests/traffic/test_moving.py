"""Verdicts and repairs on the wire, while the cluster moves."""

import itertools
import json
import random
import re
import time
from contextlib import ExitStack, contextmanager

import pytest

from lab import clones, proxy
from lab.api import eventually

from ..lab.helpers import HOME, RANGE, thing
from .helpers import (
    NODES,
    RELEASES,
    add_service,
    addresses,
    announced,
    deploy,
    echo_pod,
    is_at_rest,
    serve,
)

FETCHER = "app=metallb-image-fetch"


def waiting_for_a_secret(name, node, labels):
    (container,) = (pod := echo_pod(name, node, labels))["spec"]["containers"]
    pod["spec"]["containers"] = [container | {"envFrom": [{"secretRef": {"name": "late"}}]}]
    return pod


def test_a_held_change_outlasts_a_restart_a_reboot_and_a_deletion(lab):
    app = deploy(lab)
    serve(lab, "local", on=["node-3"], local=True)
    app.config({"speaker-node-selector": "rack=a"})
    pod = lab.api.get("Pod", "local-node-3", "apps")

    def assert_still_held():
        app.hook()
        (hold,) = app.action("preview").data["holds"]
        assert (app.status[0], "apps/local" in hold["reason"]) == ("blocked", True)
        assert "rack" not in str(lab.api.get("DaemonSet", "speaker", HOME)["spec"])

    def is_unready():
        return "'ready': True" not in str(lab.api.list("EndpointSlice", "apps"))

    lab.cut("node-3")
    lab.mark_not_ready("node-3")
    eventually(is_unready, "the endpoint to follow its node")
    assert_still_held()
    lab.reconnect("node-3")
    announced(lab, "local")

    lab.api.delete(pod)
    eventually(lambda: not lab.api.get("Pod", "local-node-3", "apps"), "the pod to go")
    lab.api.create(waiting_for_a_secret("next", "node-3", pod["metadata"]["labels"]))
    assert_still_held()
    lab.api.create(thing("Secret", "late", "apps"))
    announced(lab, "local")

    lab.api.delete(thing("DaemonSet", "speaker", HOME))
    eventually(lambda: not lab.pods("speaker"), "the speakers to go")
    assert_still_held()
    announced(lab, "local")


def test_repairs_go_on_while_a_typo_stops_the_pulls(lab):
    app = deploy(lab)
    address = serve(lab, "web")
    key = lab.api.get("Secret", "memberlist", HOME)
    lab.registry.failing.add("typo.example")
    app.config({"image-registry": "typo.example"})
    eventually(lambda: "cannot pull" in app.status[1], "the charm to see it", 90)
    lab.api.delete(thing("L2Advertisement", "net-metallb", HOME, "metallb.io/v1beta1"))
    lab.api.patch(key, {"data": None})
    eventually(lambda: not lab.wire.announcers(address), "the silence")
    app.hook()
    announced(lab, "web")
    assert lab.api.get("Secret", "memberlist", HOME)["data"] == key["data"]


@pytest.mark.parametrize("release", RELEASES)
def test_the_fetcher_runs_on_and_answers_for_nothing(lab, release):
    app = deploy(lab, {"metallb-release": release})
    address = serve(lab, "web")
    before = lab.wire.announcers(address)
    lab.registry.pull_seconds_on = {"node-3": 600}
    app.config({"image-registry": "mirror.example"})

    def running():
        pods = lab.api.list("Pod", HOME, FETCHER)
        statuses = [s for pod in pods for s in pod["status"].get("containerStatuses", [])]
        return [status for status in statuses if "running" in status["state"]]

    eventually(lambda: len(running()) == 2, "two fetchers to run", 60)
    time.sleep(12)
    assert [status["restartCount"] for status in running()] == [0, 0]
    assert lab.wire.announcers(address) == before


def test_speakers_without_net_raw_are_held_and_if_forced_an_outage(lab):
    app = deploy(lab)
    address = serve(lab, "web")
    container = {"name": "speaker", "securityContext": {"capabilities": {"add": []}}}
    patch = thing(
        "DaemonSet",
        "speaker",
        api_version="apps/v1",
        spec={"template": {"spec": {"containers": [container]}}},
    )
    app.config({"manifest-patches": json.dumps(patch)})
    assert "NET_RAW" in app.status[1]
    app.action("reconcile", force=True)
    eventually(lambda: is_at_rest(lab), "the rollout", 120)
    eventually(lambda: not lab.wire.announcers(address), "the silence")
    app.hook()
    assert app.status[0] == "blocked"
    assert any("createARPResponder" in line and "not permitted" in line for line in lab.logs())


@pytest.mark.parametrize("release", [RELEASES[1], RELEASES[-1]])
def test_a_second_family_renumbers_a_service_that_has_one_cluster_ip(lab, release):
    """This lab's Services get both cluster IPs, so this one is stored as on an IPv4 cluster."""
    app = deploy(lab, {"metallb-release": release})
    serve(lab, "first")
    address = serve(lab, "half")
    half = lab.api.get("Service", "half", "apps")
    lab.api.delete(thing("Service", "first", "apps"))
    clones.store(lab, half | {"spec": half["spec"] | {"ipFamilyPolicy": "PreferDualStack"}})
    app.config({"iprange": f"{RANGE},2001:db8::/124"})
    assert "apps/half may get another address" in app.status[1]
    assert addresses(lab, "half") == [address]
    app.action("reconcile", force=True)
    eventually(lambda: addresses(lab, "half")[1:], "the Service's second address")
    eventually(lambda: address not in addresses(lab, "half"), "it to lose its first")


# The troubles of a walk. Each begins in the middle of a hook, and is over after its block.


@contextmanager
def a_node_reboots(walk):
    walk.lab.cut(walk.node)
    walk.lab.mark_not_ready(walk.node)
    time.sleep(2)  # for the endpoints to follow
    yield
    walk.lab.reconnect(walk.node)


@contextmanager
def pods_restart(walk):
    lab = walk.lab
    for pod in lab.pods("speaker"):
        lab.kill(pod)
    pods = [pod for pod in lab.api.list("Pod", "apps") if pod["spec"]["nodeName"] == walk.node]
    for pod in pods:
        name, labels = pod["metadata"]["name"], pod["metadata"]["labels"]
        lab.api.create(waiting_for_a_secret(f"{name}-next", walk.node, labels))
        lab.api.delete(pod)
    time.sleep(2)
    yield
    lab.api.create(thing("Secret", "late", "apps"))


@contextmanager
def services_come_and_go(walk):
    """Any node can announce the new one, since a write that is on its way cannot know of it."""
    walk.lab.api.delete(thing("Service", walk.names.pop(0), "apps"))
    add_service(walk.lab, "late", on=[walk.node])
    walk.names.append("late")
    yield


@contextmanager
def reads_fail(walk):
    kind = walk.dice.choice(["services", "endpointslices", "nodes", "pods"])
    walk.proxy.before_request = lambda request: 500 * bool(re.match(rf"GET .*/{kind}\?", request))
    yield
    assert "announced" not in walk.app.status[1]
    walk.proxy.before_request = lambda _: 0


@contextmanager
def the_speakers_are_deleted(walk):
    walk.lab.api.delete(thing("DaemonSet", "speaker", HOME))
    time.sleep(2)
    yield


@contextmanager
def a_role_hangs_and_the_advertisement_is_deleted(walk):
    api = walk.lab.api
    role = api.get("Role", "controller", HOME)
    api.patch(role, {"metadata": {"finalizers": ["example.com/hold"]}})
    api.delete(role)
    api.delete(api.get("L2Advertisement", "net-metallb", HOME))
    yield
    assert api.get("L2Advertisement", "net-metallb", HOME)
    api.patch(role, {"metadata": {"finalizers": None}})


@contextmanager
def the_leader_changes(walk):
    """The hook that is under way stalls, while the other unit takes over."""
    walk.app.leader = 1 - walk.app.leader
    walk.app.hook("leader-elected")
    yield


TROUBLES = (
    *(a_node_reboots, pods_restart, services_come_and_go, reads_fail, the_speakers_are_deleted),
    *(the_leader_changes, a_role_hangs_and_the_advertisement_is_deleted),
)


class Walk:
    def __init__(self, lab, proxy, seed):
        self.lab, self.proxy, self.dice = lab, proxy, random.Random(seed)
        self.app, self.names, self.node = deploy(lab), ["first"], ""
        serve(lab, "first")
        self.app.scale(2)
        self.app.connect_through(proxy.url)

    def step(self, trouble):
        """A change that may silence a `Local` Service, with the trouble within one of its hooks."""
        lab, app, self.node = self.lab, self.app, self.dice.choice(sorted(NODES))
        while self.names[1:]:
            lab.api.delete(thing("Service", self.names.pop(0), "apps"))
        self.names.append(trouble.__name__.replace("_", "-"))
        serve(lab, self.names[-1], on=[self.node], local=True)
        option = self.dice.choice(["speaker-node-selector", "l2-node-selector"])
        app.options[option] = self.dice.choice(["rack=a", "rack=b"])
        with self.beginning_after(self.dice.randrange(30), trouble):
            app.hook("config-changed")
            app.hook()
            print(trouble.__name__, self.node, app.options, app.status)
        app.hook()
        app.settle()
        for name in self.names:
            announced(lab, name)
        app.config({option: None})
        eventually(lambda: app.status[0] == "active", "the unit to be active", 240)

    @contextmanager
    def beginning_after(self, requests, trouble):
        count, begun = itertools.count(), []

        def begin(_):
            if next(count) == requests:
                begun.append(stack.enter_context(trouble(self)))
            return 0

        with ExitStack() as stack:
            self.proxy.before_request = begin
            yield
            eventually(lambda: begun, "the trouble to have begun")


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 2))])
def test_every_service_is_announced_again_after_each_trouble_of_a_walk(lab, seed):
    with proxy.running(lab.plane) as running:
        walk = Walk(lab, running, seed)
        for trouble in walk.dice.sample(TROUBLES, len(TROUBLES)):
            walk.step(trouble)
