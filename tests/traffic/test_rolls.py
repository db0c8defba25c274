"""Changes that replace pods go through unheard, with pulls and probes of 10 s."""

import time

from lab.api import eventually
from lab.cluster import node
from lab.juju import Application

from ..lab.helpers import EXCLUDE, HOME, RANGE, controller, install_old_charm, label, uids
from ..samples import ROLE, network, peer, pool, resource
from .helpers import (
    DUAL_RANGE,
    LIMIT,
    assert_unheard,
    assert_went_through,
    change,
    deploy,
    is_at_rest,
    listen,
    mend_pulls,
    serve,
    serve_several,
    use_slow_pulls,
)

HAND_OVER = 1.5  # seconds; with a second speaker there, an address does not wait for a restart


def images(lab):
    pods = [*lab.pods("speaker"), *lab.pods("controller")]
    return {pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods}


def test_restarting_all_speakers_and_then_narrowing_them(lab, note):
    router = lab.add_router()
    bgp = [pool("routed", "198.51.100.0/28", autoAssign=False), peer(peerAddress=router.address)]
    bgp.append(resource("BGPAdvertisement", "routed", ipAddressPools=["routed"]))
    app = deploy(lab, {"iprange": DUAL_RANGE, **network(*bgp)})
    serve_several(lab, ipFamilyPolicy="RequireDualStack")
    serve(lab, "routed", annotations={"metallb.io/address-pool": "routed"}, via=router.address)

    for options, kept in (({"log-level": "debug"}, 0), ({"speaker-node-selector": "rack=a"}, 2)):
        before = uids(lab.pods("speaker"))
        outcome = change(lab, app, options)
        note(outcome.heard, *options)
        assert_went_through(outcome)
        assert outcome.heard.longest_silence <= HAND_OVER, str(outcome.heard)
        assert len(set(before) & set(uids(lab.pods("speaker")))) == kept
    assert lab.nodes_with("speaker") == ["node-1", "node-2"]


def test_speakers_move_by_a_role_label_and_none_restarts(lab, note):
    app = deploy(lab)
    serve_several(lab)
    by_role = {"speaker-node-selector": f"{ROLE}="}
    app.config(by_role)
    assert app.status[1].startswith(f"held: no node fits; label a node {ROLE}=")
    app.config({"speaker-node-selector": None})
    for name in ("node-1", "node-2"):
        label(lab, name, {ROLE: ""})
    staying = uids(pod for pod in lab.pods("speaker") if pod["spec"]["nodeName"] != "node-3")
    outcome = change(lab, app, by_role)
    note(outcome.heard)
    assert_went_through(outcome)
    assert uids(lab.pods("speaker")) == staying


def test_tainted_nodes_take_over_once_the_toleration_is_spelt_right(lab, note):
    taint = "dedicated=ingress:NoSchedule"
    lab.add_nodes(*(node(f"edge-{n}", {"role": "ingress"}, [taint]) for n in (1, 2)))
    app = deploy(lab)
    addresses = serve_several(lab)
    app.config({"node-selector": "role=ingress", "tolerations": "dedicated=ingres:NoSchedule"})
    assert f"did you mean {taint}?" in app.status[1]
    outcome = change(lab, app, {"tolerations": taint})
    note(outcome.heard)
    assert_went_through(outcome)
    assert lab.nodes_with("speaker") == ["edge-1", "edge-2"]
    assert set().union(*map(lab.wire.announcers, addresses)) <= {"edge-1", "edge-2"}

    pods = uids(lab.api.list("Pod", HOME))
    outcome = listen(lab, app, lambda: [app.scale(0), time.sleep(LIMIT), app.scale(1)])
    note(outcome.heard, "scaled to zero and back")
    assert_went_through(outcome)
    assert uids(lab.api.list("Pod", HOME)) == pods


def test_moving_all_speakers_to_other_nodes(lab, note):
    lab.add_nodes(node("node-4", {"rack": "b"}))
    app = deploy(lab, {"node-selector": "rack=a"})
    serve_several(lab)
    outcome = change(lab, app, {"node-selector": "rack=b"})
    note(outcome.heard)
    assert_went_through(outcome)
    assert lab.nodes_with("speaker") == ["node-3", "node-4"]


def test_old_speakers_stay_while_the_new_cannot_start(lab, note):
    app = deploy(lab, {"speaker-node-selector": "rack=a"})
    serve_several(lab)
    lab.registry.failing.add("metallb/speaker")
    use_slow_pulls(lab)
    with lab.wire.record() as stalled:
        app.config({"speaker-node-selector": "rack=b"})
        eventually(lambda: "cannot pull" in app.status[1], "the charm to see it", 90)
    assert_unheard(stalled)

    outcome = listen(lab, app, lambda: mend_pulls(lab, app))
    note(outcome.heard)
    assert_went_through(outcome)
    assert lab.nodes_with("speaker") == ["node-3"]


def test_the_only_speaker_gets_a_new_image(empty_lab, note):
    empty_lab.add_nodes(node("node-1"))
    app = deploy(empty_lab, {"metallb-release": "v0.15.3"})
    serve(empty_lab, "web")
    outcome = change(empty_lab, app, {"metallb-release": "v0.16.1"})
    note(outcome.heard)
    assert_went_through(outcome)
    assert images(empty_lab) == {"v0.16.1"}


def test_an_upgrade_with_a_local_service(lab, note):
    app = deploy(lab, {"metallb-release": "v0.14.9"})
    serve_several(lab)
    serve(lab, "local", ["node-2"], local=True)
    outcome = change(lab, app, {"metallb-release": "v0.16.1"})
    note(outcome.heard)
    assert_went_through(outcome)
    assert images(lab) == {"v0.16.1"}


def test_an_upgrade_from_the_oldest_release(lab, note):
    app = deploy(lab, {"metallb-release": "v0.13.10"})
    serve_several(lab)
    outcome = change(lab, app, {"metallb-release": "v0.16.1"})
    note(outcome.heard)
    assert_went_through(outcome)
    assert images(lab) == {"v0.16.1"}


def test_a_takeover_from_the_old_charm(lab, official, note):
    install_old_charm(lab, official)
    serve_several(lab)
    eventually(lambda: is_at_rest(lab), "the old charm's pods")
    app = Application(lab, has_juju_exec=True)
    app.provision({"iprange": RANGE})
    outcome = listen(lab, app, app.refresh)
    note(outcome.heard)
    assert_went_through(outcome)
    assert images(lab) == {"v0.16.1"}


def test_turning_ignore_exclude_lb_on_and_off(lab, note):
    label(lab, "node-1", {EXCLUDE: ""})
    app = deploy(lab)
    serve_several(lab, 8)
    for value in (True, False):
        outcome = change(lab, app, {"ignore-exclude-lb": value})
        note(outcome.heard, str(value))
        assert_went_through(outcome)


def test_the_election_outlives_the_controllers_deployment(lab, note):
    app = deploy(lab)
    serve_several(lab)
    key = lab.api.get("Secret", "memberlist", HOME)["data"]

    def delete_and_restart():
        lab.api.delete(controller(lab))
        eventually(lambda: not lab.pods("controller"), "the garbage collector")
        app.config({"log-level": "debug"})

    outcome = listen(lab, app, delete_and_restart)
    note(outcome.heard)
    assert_went_through(outcome)
    assert lab.api.get("Secret", "memberlist", HOME)["data"] == key


def test_renaming_a_pool_that_is_in_use(lab, note):
    everywhere = resource("L2Advertisement", "all")
    app = deploy(lab, network(pool("old", RANGE), everywhere))
    serve_several(lab)
    outcome = change(lab, app, network(pool("new", RANGE), everywhere))
    note(outcome.heard)
    assert_went_through(outcome)
    assert [each["metadata"]["name"] for each in lab.api.list("IPAddressPool")] == ["new"]


def test_undoing_a_narrowing_at_once(lab, note):
    lab.add_nodes(node("node-4", {"rack": "b"}))
    app = deploy(lab)
    serve_several(lab, 8)
    there_and_back = [{"speaker-node-selector": selector} for selector in ("rack=a", None)]
    outcome = listen(lab, app, lambda: list(map(app.config, there_and_back)))
    note(outcome.heard)
    assert_went_through(outcome)
    assert app.history[-1].statuses[-1][1].startswith("waiting to bring back")
