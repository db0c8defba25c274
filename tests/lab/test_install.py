import threading

from lab.api import eventually

from ..samples import pod
from .helpers import (
    EDGE_TAINT,
    HOME,
    RANGE,
    USUAL_SPEAKERS,
    assert_active,
    assert_held,
    controller,
    install,
    names,
    settled,
    snapshot,
    speaker,
    thing,
    uids,
    without_record,
)


def relabelled(lab):
    """The last writes of a change of placement."""
    return [*(f"patch pods/{n}" for n in names(lab.pods("speaker"))), "patch daemonsets/speaker"]


def test_pods_follow_the_config_through_deploy_change_and_unset(lab, app):
    first, *later = app.deploy({"node-selector": "zone=a", "iprange": RANGE})
    assert "patch ipaddresspools/net-metallb" in first.writes
    assert [run.writes for run in later] == [[], [], []]
    assert app.status[0] == "active"
    assert app.status[1].startswith("warning: only one node runs a speaker (on work-1)")
    assert (lab.nodes_with("speaker"), lab.nodes_with("controller")) == (["work-1"], ["work-1"])
    assert lab.api.get("IPAddressPool", "net-metallb", HOME)["spec"]["addresses"] == [RANGE]
    advertised = lab.api.get("L2Advertisement", "net-metallb", HOME)["spec"]
    assert advertised == {"ipAddressPools": ["net-metallb"]}

    run = app.config({"node-selector": "edge=true", "tolerations": EDGE_TAINT})
    # No speaker stays, so they move in two steps.
    assert without_record(run) == [
        "patch deployments/controller",
        *["patch daemonsets/speaker"] * 2,
        *relabelled(lab),
    ]
    assert lab.nodes_with("speaker") == ["edge-1", "edge-2"]
    assert lab.nodes_with("controller") in (["edge-1"], ["edge-2"])

    before = uids(lab.pods("controller"))
    run = app.config({"speaker-node-selector": "zone=b"})
    assert without_record(run) == ["patch daemonsets/speaker", *relabelled(lab)]
    assert lab.nodes_with("speaker") == ["edge-2"]
    assert uids(lab.pods("controller")) == before

    app.config(dict.fromkeys(["node-selector", "tolerations", "speaker-node-selector"]))
    assert_active(app)
    assert lab.nodes_with("speaker") == USUAL_SPEAKERS
    assert lab.nodes_with("controller") in (["work-1"], ["work-2"])
    assert pod(speaker(lab))["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert "tolerations" not in pod(controller(lab))


def test_each_workload_takes_its_own_options(lab, app):
    options = {
        "controller-node-selector": "edge=true,zone=b",
        "controller-tolerations": "dedicated",
    }
    install(app, options)
    assert (lab.nodes_with("speaker"), lab.nodes_with("controller")) == (USUAL_SPEAKERS, ["edge-2"])
    app.config({"speaker-tolerations": EDGE_TAINT, "speaker-on-control-plane": False})
    assert lab.nodes_with("speaker") == ["edge-1", "edge-2", "work-1", "work-2"]


def test_installation_options_reach_the_pods(lab, app):
    options = {
        "namespace": "lb",
        "metallb-release": "0.14.9",
        "image-registry": "mirror.example:5000/k8s",
        "image-pull-secrets": "one, two",
        "log-level": "Debug",
        "load-balancer-class": "example.com/lb",
    }
    run = install(app, options)
    assert_active(app)
    assert run.arguments_of("application-version-set") == [["--", "v0.14.9"]]
    assert not lab.api.get("Namespace", HOME)
    for component in ("speaker", "controller"):
        spec = lab.pods(component, "lb")[0]["spec"]
        (container,) = spec["containers"]
        assert container["image"] == f"mirror.example:5000/k8s/metallb/{component}:v0.14.9"
        assert {"--log-level=debug", "--lb-class=example.com/lb"} <= set(container["args"])
        assert spec["imagePullSecrets"] == [{"name": "one"}, {"name": "two"}]
    assert (
        "mirror.example:5000/k8s/metallb/speaker:v0.14.9"
        in app.action("list-images").data["images"]
    )

    app.config({"iprange": "192.0.2.32/28"})  # through the webhook, in its new namespace
    assert lab.api.get("IPAddressPool", "net-metallb", "lb")["spec"]["addresses"] == [
        "192.0.2.32/28"
    ]
    assert_held(app, app.config({"namespace": "other"}), "namespace:", "set namespace=lb")
    assert app.action("reconcile", force=True).writes == []


def test_bad_input_changes_nothing(lab, app):
    assert_held(app, install(app, {"iprange": "192.0.2.9/28"}), "iprange:", "192.0.2.0/28")
    assert snapshot(lab) == {}
    app.config({"iprange": RANGE})
    pods = uids(lab.pods("speaker"))
    run = app.config({"tolerations": "- ky: dedicated\n  operator: Exists", "log-level": "debug"})
    assert_held(app, run, "tolerations:", "ky", "did you mean key?")
    assert uids(lab.pods("speaker")) == pods


def test_the_pool_does_not_wait_for_an_image(lab, app):
    lab.kubelet.fail("metallb/", "ImagePullBackOff")
    install(app)
    assert lab.api.get("IPAddressPool", "net-metallb", HOME)
    assert app.status[0] == "blocked"
    assert "cannot pull quay.io/metallb/" in app.status[1]  # whichever pod failed first
    settled(lambda: lab.api.list("DaemonSet", HOME))
    app.hook()
    assert "cannot pull quay.io/metallb/controller:v0.16.1" in app.status[1]


def test_without_a_pool_it_is_not_active(app):
    install(app, {"iprange": ""})
    assert app.status[0] == "blocked"
    assert "set iprange or network-config" in app.status[1]


def test_trust_missing_then_late_then_taken_away(lab, app):
    command = "`juju trust metallb --scope=cluster`"
    assert_held(app, install(app, trust=False), command)

    # Juju may fire config-changed before the permissions arrive.
    grant = threading.Timer(1.5, app.set_trust, kwargs={"trust": True})
    grant.start()
    app.hook("config-changed")
    grant.join()
    assert_active(app)

    app.set_trust(trust=False)
    assert_held(app, app.hook(), command)
    assert command in app.action("preview").failure
    app.set_trust(trust=True)
    app.hook()
    assert_active(app)


def test_one_unit_works_and_a_new_leader_carries_on(lab, app):
    install(app)
    app.scale(2)
    assert app.units[1].status == ("active", "standby; the leader manages MetalLB")
    assert [run.requests for run in app.history[1:]] == [[], [], []]
    assert "metallb/leader" in app.action("reconcile", unit=1).failure

    lab.api.delete(speaker(lab))
    eventually(lambda: not lab.pods("speaker"))
    app.leader = 1
    app.hook("leader-elected")
    assert lab.nodes_with("speaker") == USUAL_SPEAKERS

    del app.history[:]
    app.scale(1)
    app.refresh()
    assert [write for run in app.history for write in run.writes] == []
    assert_active(app)


def test_an_idle_hook_keeps_its_budget(lab, app):
    install(app, {"speaker-resources": "{requests: {cpu: 0.5, memory: 1024Mi}}"})
    run = app.hook()
    assert_active(app)
    assert run.writes == []
    assert not any("dryRun" in request["requestURI"] for request in run.requests)
    assert 0 < len(run.requests) <= 30
    assert len(run.commands) <= 15
    assert run.peak_megabytes <= 80


def test_a_neighbours_pod_is_no_endpoint_of_the_webhook(lab, app):
    install(app)
    neighbour = thing("Pod", "ingress", HOME, spec={"containers": [{"name": "a", "image": "a"}]})
    neighbour["metadata"]["labels"] = {"app": "ingress", "component": "controller"}
    lab.api.create(neighbour)
    selector = lab.api.get("Service", "metallb-webhook-service", HOME)["spec"]["selector"]
    selected = lab.api.list("Pod", HOME, ",".join(map("=".join, selector.items())))
    assert uids(selected) == uids(lab.api.list("Pod", HOME, "app=metallb,component=controller"))
