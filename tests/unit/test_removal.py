"""Removal and a scale to zero, and what is not the charm's to delete or overwrite."""

import pytest
from ops import testing

from lab.memory.store import Failure
from metallb_charm.kube.kinds import Kind
from metallb_charm.kube.objects import key, owner_references

from .. import charts
from ..lab.helpers import HOME, USUAL_SPEAKERS, in_home, thing, uids
from ..samples import network, peer, pool, resource
from . import adopting
from .deployed import install_by_hand, tied
from .statuses import HEALTHY, TYPO

KEY = {"secretkey": "dGhlaXJz"}
SEALED = {"kind": "SealedSecret", "name": "memberlist", "uid": "sealed"}
IDLE = network(pool("idle", "198.51.100.0/28"))


@pytest.fixture
def serving(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    return unit.install()


def ownerless_pods(memory):
    return [pod for pod in memory.all("Pod") if not owner_references(pod)]


def test_removal_leaves_nothing(memory, unit):
    before = memory.everything()
    unit.install().remove()
    assert memory.everything() == before


@pytest.mark.parametrize(
    ("choice", "stays"),
    [
        ({}, True),
        ({"ipAddressPools": ["used"]}, True),
        ({"ipAddressPools": ["idle"]}, False),
        ({"ipAddressPoolSelectors": [{"matchLabels": {"tier": "edge"}}]}, True),
        (
            {
                "ipAddressPools": ["idle"],
                "ipAddressPoolSelectors": [{"matchLabels": {"tier": "edge"}}],
            },
            True,
        ),
    ],
)
def test_a_pool_that_a_removed_application_left_keeps_its_advertisement(
    memory, unit, choice, stays
):
    used = pool("used", "192.0.2.0/28")
    used["metadata"]["labels"] = {"tier": "edge"}
    left = network(
        used,
        pool("idle", "198.51.100.0/28"),
        resource("L2Advertisement", "chooser", **choice),
        *([] if stays else [resource("L2Advertisement", "all")]),
    )
    unit.install({"iprange": "", "keep-on-removal": True} | left)
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.remove()
    unit.change(model=type(unit.state.model)("other"), planned_units=1)
    unit.install({"iprange": "203.0.113.0/28", "network-config": ""})
    assert unit.level == "active", unit.message
    assert bool(memory.get("L2Advertisement", "chooser", HOME)) == stays


def test_removal_keeps_a_pool_in_use_and_what_holds_it(memory, serving):
    serving.remove()
    assert {obj["kind"] for obj in memory.everything() if "metallb" in str(obj["metadata"])} == {
        *("CustomResourceDefinition", "Namespace", "IPAddressPool")
    }
    serving.change(model=type(serving.state.model)("other"), planned_units=1)
    serving.install({"iprange": "203.0.113.0/28"})
    assert memory.nodes_with("speaker") == USUAL_SPEAKERS
    assert memory.get("IPAddressPool", "net-metallb", HOME)
    assert "apps/web" in serving.whole_message  # its advertisement went with the first application


def test_removal_gives_up_a_namespace_that_holds_someones_object(memory, unit):
    unit.install()
    theirs = memory.apply(in_home(peer("theirs")))
    unit.remove()
    assert memory.current(theirs)
    assert not memory.get("Namespace", HOME)["metadata"].get("labels")


@pytest.mark.parametrize("meanwhile", [{}, TYPO])
@pytest.mark.parametrize("has_record", [True, False])
def test_scaling_to_zero_and_back_stops_nothing(memory, serving, meanwhile, has_record):
    serving.config(IDLE)
    if not has_record:
        memory.delete(memory.get("Secret", "metallb-charm-record", HOME))
    before = uids(memory.everything())
    serving.scale_to_zero()
    assert {write.split()[0] for write in serving.writes} == {"patch"}
    kinds = {obj["kind"] for obj in tied(memory)}
    assert {"DaemonSet", "ValidatingWebhookConfiguration", "L2Advertisement"} <= kinds
    assert kinds.isdisjoint({"CustomResourceDefinition", "Namespace", "IPAddressPool"})

    serving.change(planned_units=1)
    serving.config(meanwhile)
    assert (tied(memory), serving.started) == ([], [])
    assert set(before) <= set(uids(memory.everything()))
    assert serving.level == ("blocked" if meanwhile else "active")
    serving.hook()
    assert serving.writes == []


def test_an_address_from_someone_elses_pool_counts_too(memory, unit):
    unit.install()
    memory.apply(in_home(pool("theirs", "198.51.100.0/28")))
    memory.add_service("web", "198.51.100.1", on=["work-1"])
    unit.scale_to_zero()
    assert memory.nodes_with("speaker") == USUAL_SPEAKERS


def test_a_dead_controller_is_restored_although_ties_need_its_webhook(memory, serving):
    serving.scale_to_zero()
    memory.delete(memory.get("Deployment", "controller", HOME))
    memory.advance()
    serving.change(planned_units=1)
    serving.hook("install")
    serving.hook("start")
    assert (serving.message, tied(memory)) == (HEALTHY, [])


def test_without_jujus_binding_nothing_that_serves_is_deleted(memory, serving):
    serving.change(planned_units=0)
    serving.hook("remove")
    assert serving.writes == []
    assert any("only a scale to zero" in line for line in serving.log)


def adopting_until_detached(memory):
    unit = adopting.deploy(memory)

    def stop_once_detached(_):
        if ownerless_pods(memory):
            raise Failure(503, "unavailable")

    memory.rest.before_request = stop_once_detached
    unit.action("adopt")
    memory.rest.before_request = lambda _: None
    return unit


@pytest.mark.parametrize("has_service", [False, True])
def test_removal_at_any_point_of_an_adoption_leaves_no_ownerless_pod(memory, has_service):
    adopting.install(memory, charts.like_a_chart())
    if has_service:
        memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit = adopting_until_detached(memory)
    detached = uids(ownerless_pods(memory))
    assert len(detached) == 3
    if has_service:
        unit.scale_to_zero()
        assert set(detached) <= set(uids(tied(memory)))
    unit.remove()
    assert memory.all("Pod") == []


def test_an_adoption_goes_on_after_a_scale_to_zero(memory):
    adopting.install(memory, charts.like_a_chart())
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit = adopting_until_detached(memory)
    unit.scale_to_zero()
    unit.change(planned_units=1)
    unit.hook("install")
    adopting.finish(unit)
    assert (tied(memory), ownerless_pods(memory)) == ([], [])
    assert memory.nodes_with("speaker") == USUAL_SPEAKERS


@pytest.mark.parametrize("start", range(1, 130, 7))
@pytest.mark.parametrize("seconds", [1.5, 60])
def test_removal_outlasts_a_busy_api_server(memory, unit, start, seconds):
    before, ends = memory.everything(), []
    unit.install()
    memory.rest.requests.clear()

    def throttle(_):
        if len(memory.rest.requests) == start:
            ends.append(memory.clock.monotonic() + seconds)
        if ends and memory.clock.monotonic() < ends[0]:
            raise Failure(429, "too many requests")

    memory.rest.before_request = throttle
    unit.remove()
    assert memory.everything() == before


def test_removal_gives_up_on_a_dead_api_server_within_two_minutes(memory, serving):
    def dead(_):
        raise Failure(503, "no leader")

    memory.rest.before_request, began = dead, memory.clock.monotonic()
    serving.change(planned_units=0)
    serving.hook("remove")
    assert 60 <= memory.clock.monotonic() - began <= 120
    assert any("not fully removed" in line for line in serving.log)


def test_moving_to_a_terminating_namespace_changes_nothing(memory, serving):
    dying = thing("Namespace", "dying")
    dying["metadata"]["finalizers"] = ["example.com/hold"]
    memory.delete(memory.apply(dying))
    serving.config({"namespace": "dying"})
    assert (serving.level, serving.writes) == ("blocked", [])
    assert f"set namespace={HOME}" in serving.message


def users_key(memory, owners):
    secret = thing("Secret", "memberlist", HOME, data=KEY)
    secret["metadata"] |= {"ownerReferences": owners} if owners else {}
    return memory.apply(secret)


@pytest.mark.parametrize("owners", [[], [SEALED]])
@pytest.mark.parametrize("is_there_first", [True, False])
def test_the_users_memberlist_secret_stays_theirs(memory, unit, owners, is_there_first):
    if is_there_first:
        memory.add_namespace(HOME)
    else:
        unit.install()
        memory.delete(memory.get("Secret", "memberlist", HOME))
    theirs = users_key(memory, owners)
    unit.install().config({"log-level": "debug"})
    assert unit.message == HEALTHY
    assert memory.get("Secret", "metallb-charm-key", HOME).get("data", KEY) == KEY
    unit.remove()
    assert memory.current(theirs) == theirs


def test_an_adoption_is_held_where_the_users_secret_has_another_key(memory, unit):
    install_by_hand(memory, prefix="their-")
    theirs = users_key(memory, [])
    assert "copy it from their-memberlist" in unit.install().action("adopt").failure
    assert unit.writes == []
    unit.action("reconcile", force=True)
    assert (unit.level, memory.current(theirs)) == ("active", theirs)


def test_a_relation_does_not_overwrite_the_users_account(memory, serving):
    theirs = memory.apply(thing("ServiceAccount", "metallb-scraper", HOME))
    serving.change(relations=[testing.Relation("metrics-endpoint")])
    serving.hook()
    assert f"does not own {key(theirs)}" in serving.message
    serving.change(relations=[])
    serving.hook()
    assert (serving.level, memory.current(theirs)) == ("active", theirs)


@pytest.mark.parametrize("has_record", [True, False])
def test_the_token_is_revoked_without_relation_broken_and_under_a_hold(memory, serving, has_record):
    serving.change(relations=[testing.Relation("metrics-endpoint")])
    serving.hook()
    assert memory.get("ServiceAccount", "metallb-scraper", HOME)
    memory.kubelet.stalled.update(USUAL_SPEAKERS)
    serving.config({"log-level": "debug"})
    if not has_record:
        memory.delete(memory.get("Secret", "metallb-charm-record", HOME))
    serving.change(relations=[])
    serving.config(TYPO)
    assert serving.writes == [
        "delete ServiceAccount metallb-scraper",
        "delete Secret metallb-scraper",
    ]


def test_an_aggregated_api_that_answers_404_keeps_the_namespace(memory, unit, monkeypatch):
    def not_found(request):
        if request.endswith("/widgets"):
            raise Failure(404, "not found")

    unit.install()
    kinds, version = memory.kinds, "projectcalico.org/v3"
    monkeypatch.setattr(memory, "kinds", lambda: [*kinds(), Kind(version, "Widget", "widgets")])
    memory.put(thing("Widget", "theirs", HOME, version))
    memory.rest.before_request = not_found
    unit.remove()
    assert memory.get("Widget", "theirs", HOME)
