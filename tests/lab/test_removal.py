import threading

import pytest

from lab.api import eventually
from lab.juju import Application

from ..samples import network, override, peer, pool, resource
from .helpers import (
    HOME,
    add_service,
    admit,
    assert_active,
    assert_removed,
    install,
    names,
    snapshot,
    speaker,
    thing,
    uids,
)

pytestmark = pytest.mark.slow


def test_removal_does_not_hang_on_a_dead_webhook_or_on_refused_config(lab, app):
    install(
        app,
        override(backend="frr") | network(resource("BFDProfile", "fast"), peer(bfdProfile="fast")),
    )
    assert_active(app)
    admit(lab, {**resource("ServiceL2Status", "l2-report")}, manager="speaker")
    app.scale(2)
    lab.webhook.is_up = False
    app.options |= {"namespace": "Not A Name", "node-selector": "?"}
    app.remove()
    assert_removed(lab)
    eventually(lambda: not lab.api.get("Namespace", HOME), "the namespace to go")


def test_what_others_made_stays_with_what_holds_it(lab, app):
    install(app)
    theirs = admit(lab, pool("theirs", "198.51.100.0/28"))
    lab.api.create(thing("ConfigMap", "notes", HOME))
    app.remove()
    assert lab.api.list("IPAddressPool") == [theirs]
    eventually(
        lambda: names(lab.api.list("CustomResourceDefinition")) == ["ipaddresspools.metallb.io"]
    )
    assert lab.api.get("Namespace", HOME)["status"]["phase"] == "Active"
    assert lab.api.get("ConfigMap", "notes", HOME)
    assert not speaker(lab)

    again = Application(lab, "another")
    install(again)
    assert_active(again)
    assert "nothing announces pool theirs" in again.status[1]
    assert names(lab.api.list("IPAddressPool")) == ["net-another", "theirs"]


def test_a_namespace_that_was_there_before_is_left_as_it_was(lab, app):
    lab.add_namespace(HOME, {"team": "net"})
    before = lab.api.get("Namespace", HOME)
    install(app)
    assert_active(app)
    assert app.hook().writes == []
    app.remove()
    after = lab.api.get("Namespace", HOME)
    assert after["status"]["phase"] == "Active"
    assert after["metadata"]["labels"] == before["metadata"]["labels"]
    assert "annotations" not in after["metadata"]


def test_scaling_to_zero_and_back_stops_no_pod(lab, app):
    install(app, network(pool("idle", "198.51.100.0/28")))
    add_service(lab, "web", "192.0.2.1")
    kinds = ("Pod", "IPAddressPool", "L2Advertisement", "CustomResourceDefinition", "Secret")
    before = [uids(lab.api.list(kind)) for kind in kinds]
    app.scale(0)
    assert speaker(lab)["metadata"]["ownerReferences"][0]["name"] == "net-metallb"
    app.scale(1)
    assert_active(app)
    assert [uids(lab.api.list(kind)) for kind in kinds] == before
    assert "ClusterRoleBinding" not in str([obj["metadata"] for obj in lab.api.list("DaemonSet")])
    assert app.hook().writes == []


def test_removal_outlasts_a_busy_api_server(lab, app, proxy):
    install(app)

    def throttle():
        if proxy.writes == 2:
            proxy.fault = 429
            threading.Timer(2, setattr, [proxy, "fault", 0]).start()

    proxy.after_write = throttle
    app.connect_through(proxy.url)
    app.remove()
    assert_removed(lab)


def test_a_pool_in_use_that_a_removed_application_left_stays_beside_a_new_one(lab, app):
    install(app, {"keep-on-removal": True} | network(pool("idle", "203.0.113.0/28")))
    add_service(lab, "web", "192.0.2.1", on="work-1")
    app.remove()
    again = Application(lab, "lb")
    install(again, {"iprange": "198.51.100.0/28"})
    assert again.status == ("active", "controller 1/1 ready, speaker 3/3 ready, 2 pools")
    assert names(lab.api.list("IPAddressPool")) == ["net-lb", "net-metallb"]
    assert names(lab.api.list("L2Advertisement")) == ["net-lb", "net-metallb"]
    assert again.hook().writes == []


def test_an_object_of_a_version_that_is_not_preferred_keeps_the_namespace(lab, app):
    install(app)
    for kind, version in (("Gadget", "v1"), ("Relic", "v1alpha1")):
        schema = {"openAPIV3Schema": {"type": "object"}}
        spec = {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        }
        name, api = f"{kind.lower()}s.example.com", "apiextensions.k8s.io/v1"
        lab.api.create(thing("CustomResourceDefinition", name, "", api, spec=spec))
    admit(lab, thing("Relic", "theirs", HOME, "example.com/v1alpha1"))
    app.remove()
    assert lab.api.get("Namespace", HOME)["status"]["phase"] == "Active"


def test_a_namespace_that_cannot_be_seen_whole_stays_and_is_given_up(lab, app):
    install(app)
    spec = {"group": "down.example.com", "version": "v1", "insecureSkipTLSVerify": True}
    spec |= {"service": {"name": "gone", "namespace": "net"}}
    spec |= {"groupPriorityMinimum": 100, "versionPriority": 100}
    down = thing("APIService", "v1.down.example.com", "", "apiregistration.k8s.io/v1", spec=spec)
    lab.api.create(down)
    try:
        eventually(lambda: "down.example.com" in str(lab.api.call("GET", "/apis")))
        app.remove()
    finally:
        lab.api.delete(down)
    namespace = lab.api.get("Namespace", HOME)
    assert namespace["status"]["phase"] == "Active"
    assert list(namespace["metadata"]["labels"]) == ["kubernetes.io/metadata.name"]


def test_a_new_name_takes_over_a_pool_in_use_before_any_controller_runs(lab, app):
    install(app)
    add_service(lab, "web", "192.0.2.1")
    app.remove()
    kept = {"Namespace", "CustomResourceDefinition", "IPAddressPool"}
    built_in = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}
    eventually(  # the garbage collector learns of new kinds every 30 s
        lambda: {kind for kind, _ in snapshot(lab).keys() - built_in} == kept, "the removal", 70
    )
    eventually(lambda: not lab.api.list("Pod", HOME), "the pods to go")
    again = Application(lab, "lb")
    writes = install(again).writes
    assert writes.index("patch ipaddresspools/net-lb") < writes.index(
        "patch deployments/controller"
    )
    assert names(lab.api.list("IPAddressPool")) == ["net-lb"]


def test_removal_gets_past_its_own_webhook(lab, app):
    install(app, network(peer(password="hunter2"), resource("BGPAdvertisement", "all")))
    add_service(lab, "web", "192.0.2.1", on="work-1")
    lab.webhook.is_up = False
    app.remove()
    kinds = ("BGPPeer", "BGPAdvertisement", "L2Advertisement", "DaemonSet")
    # The garbage collector learns of new kinds every 30 s.
    eventually(lambda: not any(map(lab.api.list, kinds)), "everything but the pool to go", 90)


def test_a_tie_that_is_left_shows_and_keep_on_removal_cuts_it(lab, app):
    install(app)
    add_service(lab, "web", "192.0.2.1", on="work-1")
    app.scale(0)
    lab.webhook.is_up = False
    app.scale(1)
    assert app.status[0] == "waiting"
    assert "L2Advertisement net-metallb would be deleted" in app.status[1]
    app.options["keep-on-removal"] = True
    app.remove()
    (advertisement,) = lab.api.list("L2Advertisement")
    assert "ownerReferences" not in advertisement["metadata"]
    (webhooks,) = lab.api.list("ValidatingWebhookConfiguration")
    assert not any(webhook["objectSelector"] for webhook in webhooks["webhooks"])


def test_keep_on_removal_takes_a_stalled_move_back_and_restarts_no_speaker(lab, app):
    install(app, {"keep-on-removal": True, "speaker-node-selector": "disk=ssd"})
    add_service(lab, "web", "192.0.2.1", on="work-1")
    before, template = uids(lab.pods("speaker")), speaker(lab)["spec"]["template"]
    lab.kubelet.keep_unready("work-2")
    app.patience = 0
    app.config({"speaker-node-selector": "zone=b"})
    assert speaker(lab)["spec"]["updateStrategy"]["type"] == "OnDelete"
    app.remove()
    left = speaker(lab)["spec"]
    assert (left["template"], left["updateStrategy"]["type"]) == (template, "RollingUpdate")
    eventually(lambda: speaker(lab)["status"]["desiredNumberScheduled"] == 1, "the DaemonSet")
    eventually(lambda: uids(lab.pods("speaker")) == before, "only the old speaker")
    assert "unfinished: moving speakers" in str(app.history[-1].arguments_of("juju-log"))
