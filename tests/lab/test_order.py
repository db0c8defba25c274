"""Changes whose writes have to come in a certain order, or not at all."""

import pytest

from lab.api import eventually
from lab.hooks import CHECKOUT
from lab.juju import Application

from ..samples import network, override, peer, pod, pool, rendered, resource
from .helpers import (
    HOME,
    RANGE,
    USUAL_SPEAKERS,
    add_service,
    admit,
    assert_active,
    assert_held,
    install,
    names,
    policy,
    speaker,
    thing,
    uids,
    without_record,
)

pytestmark = pytest.mark.slow

ONE_NODE = {"speaker-node-selector": "disk=ssd"}
OVER_BGP = [pool("routed", "198.51.100.0/28"), resource("BGPAdvertisement", "out")]


def zone(name):
    return {"speaker-node-selector": f"zone={name}", "l2-node-selector": f"zone={name}"}


def advertised_zone(lab):
    (selector,) = lab.api.get("L2Advertisement", "net-metallb", HOME)["spec"]["nodeSelectors"]
    return selector["matchLabels"]["zone"]


def finish(app):
    eventually(lambda: app.hook() and app.status[0] == "active", "an active status")


def test_the_advertisement_moves_only_once_speakers_serve_there(lab, app):
    install(app, zone("a"))
    add_service(lab, "web", "192.0.2.1", on="work-1")
    (old,) = uids(lab.pods("speaker"))
    lab.kubelet.fail("typo.example/metallb/speaker", "ImagePullBackOff")
    app.config(zone("b") | {"image-registry": "typo.example"})
    assert "cannot pull typo.example/metallb/speaker" in app.status[1]
    assert (uids(lab.pods("speaker")), advertised_zone(lab)) == ([old], "a")
    assert app.action("reconcile").data["applied"] is False

    # Now the image comes, and the new speaker does not start.
    lab.kubelet.fail("typo.example/metallb/speaker", "CrashLoopBackOff")
    eventually(lambda: app.hook() and "crash loop" in app.status[1], "the first step")
    assert lab.nodes_with("speaker") == ["work-1", "work-2"]
    assert old in uids(lab.pods("speaker"))
    assert advertised_zone(lab) == "a"

    # The mended config replaces the broken pod, and the move ends.
    app.config({"image-registry": None})
    finish(app)
    assert (lab.nodes_with("speaker"), advertised_zone(lab)) == (["work-2"], "b")
    assert names(lab.api.list("DaemonSet")) == ["speaker"]
    assert speaker(lab)["spec"]["updateStrategy"]["type"] == "RollingUpdate"
    assert app.hook().writes == []


def test_a_pod_that_would_be_refused_or_not_fit_costs_no_speaker(lab, app):
    install(app, ONE_NODE)
    before = uids(lab.pods("speaker"))
    run = app.config({"speaker-resources": "requests: {cpu: 64}"})
    assert_held(app, run, "speaker-resources:", "does not fit on work-1")
    neighbour = {"name": "main", "image": "web", "resources": {"requests": {"cpu": "3"}}}
    lab.api.create(
        thing("Pod", "big", "net", spec={"nodeName": "work-1", "containers": [neighbour]})
    )
    assert_held(app, app.config({"speaker-resources": "requests: {cpu: 2}"}), "does not fit")

    limits = [{"type": "Container", "max": {"memory": "100Mi"}}]
    lab.api.create(thing("LimitRange", "small", HOME, spec={"limits": limits}))
    run = app.config({"speaker-resources": "limits: {memory: 1Gi}"})
    assert_held(app, run, "speaker pods would be refused", "speaker-resources")
    assert app.action("reconcile", force=True).writes == []
    assert uids(lab.pods("speaker")) == before
    app.config({"speaker-resources": "limits: {memory: 90Mi}"})
    assert_active(app)


def test_a_quota_holds_only_a_change_that_it_would_stop(lab, app):
    def allow(pods):
        lab.api.apply(thing("ResourceQuota", "few", HOME, spec={"hard": {"pods": pods}}))
        wanted = {"hard": {"pods": pods}, "used": {"pods": "2"}}
        eventually(lambda: lab.api.get("ResourceQuota", "few", HOME)["status"] == wanted)

    install(app, ONE_NODE)
    allow("1")
    assert_held(app, app.config({"speaker-pod-labels": "a=b"}), "ResourceQuota few", "pods to 2")
    allow("2")  # full, but the old speaker makes room for the new
    finish(app)
    assert lab.pods("speaker")[0]["metadata"]["labels"]["a"] == "b"


def test_a_renamed_peer_comes_before_the_old_one_goes(lab, app):
    install(app, network(*OVER_BGP, peer("old")))
    add_service(lab, "web", "198.51.100.1", on="work-1")
    run = app.config(network(*OVER_BGP, peer("new")))
    assert without_record(run) == ["patch bgppeers/new", "delete bgppeers/old", run.writes[0]]


def test_nothing_for_frr_is_written_while_a_native_speaker_remains(lab, app):
    install(app, {"metallb-release": "v0.16.0"})
    lab.kubelet.fail("speaker:v0.16.1", "CrashLoopBackOff")
    app.config(override(tag="v0.16.1", backend="frr") | network(resource("BFDProfile", "fast")))
    assert "crash loop" in app.status[1]
    assert "frr" in str(pod(speaker(lab)))  # the template has switched, and two pods have not
    assert app.hook().writes == []
    assert lab.api.list("BFDProfile") == []
    lab.kubelet.recover()
    finish(app)
    assert names(lab.api.list("BFDProfile")) == ["fast"]


def test_an_ipv6_service_keeps_a_peer_of_its_family(lab, app):
    six = [pool("six", "2001:db8::/120"), resource("BGPAdvertisement", "out"), peer("four")]
    install(app, override(backend="frr") | network(*six, peer("six", peerAddress="2001:db8:1::1")))
    add_service(lab, "web", "2001:db8::1", on="work-1")
    assert_held(app, app.config(network(*six)), "apps/web would lose its last announcer")
    app.config(network(*six[:2], peer("four", dualStackAddressFamily=True)))
    assert names(lab.api.list("BGPPeer")) == ["four"]


def test_a_metallb_under_other_names_is_replaced_one_pod_at_a_time(lab, app, proxy):
    lab.add_namespace(HOME)
    theirs = rendered({})
    for workload in (theirs.speaker, theirs.controller):
        labels = {"theirs": workload["metadata"]["name"]}
        workload["metadata"]["name"] = f"lb-{workload['metadata']['name']}"
        workload["spec"]["selector"] = {"matchLabels": labels}
        workload["spec"]["template"]["metadata"]["labels"] = labels
        del pod(workload)["serviceAccountName"]
        lab.api.create(workload)
    eventually(lambda: [p["status"]["phase"] for p in lab.api.list("Pod")] == ["Running"] * 4)
    assert_held(app, install(app), "does not own DaemonSet lb-speaker", "adopt")

    seen = []

    def look():
        pods = [p for p in lab.api.list("Pod") if "deletionTimestamp" not in p["metadata"]]
        running = [p["spec"]["containers"][0]["name"] for p in pods if "podIP" in p["status"]]
        seen.append((len(lab.api.list("Deployment")), running.count("speaker")))

    proxy.after_write = look
    app.connect_through(proxy.url)
    assert app.action("adopt").data["status"] == "active"
    assert max(controllers for controllers, _ in seen) == 1
    assert min(speakers for _, speakers in seen) >= 2
    assert names(lab.api.list("DaemonSet") + lab.api.list("Deployment")) == [
        "controller",
        "speaker",
    ]
    assert lab.nodes_with("speaker") == USUAL_SPEAKERS
    assert not lab.api.list("Pod", labels="theirs")


def test_a_crash_looping_controller_is_not_called_applied(lab, app):
    install(app)
    lab.kubelet.fail("metallb/controller", "CrashLoopBackOff")
    eventually(lambda: "availableReplicas" not in lab.api.list("Deployment")[0]["status"])
    app.options["iprange"] = "192.0.2.0/27"
    run = app.action("reconcile")
    assert (run.data["applied"], run.data["status"]) == (False, "blocked")
    assert "crash loop" in run.failure
    assert lab.api.get("IPAddressPool", "net-metallb", HOME)["spec"]["addresses"] == [RANGE]


@pytest.mark.parametrize(
    ("resources", "name", "probe"),
    [
        ("ipaddresspools", "more", pool("more", "203.0.113.0/28")),
        ("secrets", "metallb-webhook-cert", thing("Secret", "metallb-webhook-cert")),
        ("clusterroles", "metallb-system:speaker", thing("ClusterRole", "metallb-system:speaker")),
    ],
    ids=["pool", "Secret", "ClusterRole"],
)
def test_a_policy_stops_an_upgrade_before_its_first_write(lab, app, resources, name, probe):
    install(app, {"metallb-release": "v0.13.10"})
    if resources == "clusterroles":
        probe = {**probe, "apiVersion": "rbac.authorization.k8s.io/v1"}
    else:
        probe = {**probe, "metadata": {"name": name, "namespace": HOME}}
    policy(lab, resources, f"object.metadata.name != '{name}'", probe)
    run = app.config({"metallb-release": None} | network(pool("more", "203.0.113.0/28")))
    assert_held(app, run, name)
    assert "house rules" in app.action("reconcile").failure
    assert app.config({"metallb-release": "v0.13.10", "network-config": None}).writes == []
    assert_active(app)


def test_one_unready_speaker_holds_up_nothing(lab, app):
    install(
        app, override(thing("ConfigMap", "extra", HOME)) | {"controller-node-selector": "disk=ssd"}
    )
    lab.kubelet.keep_unready("work-2")
    eventually(lambda: speaker(lab)["status"]["numberAvailable"] == 2)
    add_service(lab, "lost", annotations={"metallb.io/address-pool": "typo"})
    assert "delete configmaps/extra" in app.config({"manifest-override": None}).writes
    assert_active(app)
    assert "warning" in app.status[1]


def test_look_alikes_are_no_obstacle(lab, app):
    def workload(kind, name, image):
        template = {"metadata": {"labels": {"run": name}}, "spec": {"nodeSelector": {"no": "node"}}}
        template["spec"]["containers"] = [{"name": "main", "image": image}]
        spec = {"selector": {"matchLabels": {"run": name}}, "template": template}
        return lab.api.create(thing(kind, name, "default", "apps/v1", spec=spec))

    theirs = [
        workload("Deployment", "controller", "web"),
        workload("DaemonSet", "pre-pull", "quay.io/metallb/speaker:v0.16.1"),
    ]
    try:
        vital = thing("PriorityClass", "vital", api_version="scheduling.k8s.io/v1", value=1000)
        install(app, override(vital) | {"speaker-priority-class": "vital"})
        assert_active(app)
        lab.api.delete(speaker(lab))
        eventually(lambda: not lab.pods("speaker"))
        assert app.hook().writes == ["patch daemonsets/speaker"]
        assert_active(app)
    finally:
        for each in theirs:
            lab.api.delete(each)


def test_the_official_v0_14_6_installs(app, official):
    install(app, {"manifest-override": (official / "v0.14.6" / "metallb-native.yaml").read_text()})
    assert_active(app)


def test_a_hold_keeps_the_last_accepted_config_in_force(lab, app):
    install(app, {"speaker-node-selector": "zone=b"})
    for typo in ({"speaker-node-selector": "egde=true"}, {"namespace": "Not A Name"}):
        assert_held(app, app.config(typo), next(iter(typo)))
        lab.api.delete(speaker(lab))
        eventually(lambda: not lab.pods("speaker"))
        assert app.hook().writes == ["patch daemonsets/speaker"]
        assert (app.status[0], lab.nodes_with("speaker")) == ("blocked", ["work-2"])


def test_a_restart_is_held_while_someones_resource_is_rejected(lab, app):
    install(app)
    add_service(lab, "web", "192.0.2.1", on="work-1")
    theirs = admit(lab, resource("BFDProfile", "theirs"))
    assert_held(app, app.config({"log-level": "debug"}), "BFDProfile theirs")
    assert "apps/web" in app.action("reconcile").failure
    lab.api.delete(theirs)
    app.hook()
    assert_active(app)


@pytest.mark.parametrize("release", ["v0.13.10", "v0.16.1"])
def test_a_refresh_from_an_earlier_release_restarts_no_pod(lab, earlier_release, release):
    app = Application(lab, charm=earlier_release)
    options = {"metallb-release": release, "tolerations": "dedicated", "log-level": "warn"}
    app.deploy(options | {"iprange": RANGE} | network(*OVER_BGP, peer()), constraints="tags=zone=a")
    assert_active(app)
    add_service(lab, "web", "192.0.2.1", on="work-1")
    eventually(lambda: lab.api.get("Secret", "memberlist", HOME), "the controller's key")
    kinds = ("Pod", "IPAddressPool", "BGPPeer", "CustomResourceDefinition", "Secret")
    before = {uid for kind in kinds for uid in uids(lab.api.list(kind))}
    generations = [each["metadata"]["generation"] for each in lab.api.list("DaemonSet")]

    app.charm = CHECKOUT
    _, _, *later = app.refresh()
    assert_active(app)
    assert [run.writes for run in later] == [[], []]
    assert before <= {uid for kind in kinds for uid in uids(lab.api.list(kind))}
    assert [each["metadata"]["generation"] for each in lab.api.list("DaemonSet")] == generations
    assert len(lab.api.list("ReplicaSet")) == 1
    assert lab.api.get("Secret", "metallb-charm-record", HOME)
    (accepted,) = app.action("history").data["configs"]
    assert "log-level: info -> warn" in accepted["changes"]
