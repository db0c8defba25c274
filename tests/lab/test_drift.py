import yaml

from lab.api import eventually

from ..samples import network, node_affinity, resource
from .helpers import (
    HOME,
    USUAL_SPEAKERS,
    add_mutating_webhook,
    assert_active,
    assert_held,
    assert_same,
    controller,
    install,
    settled,
    snapshot,
    speaker,
    thing,
    uids,
    wait_for_webhook,
)


def test_deleted_objects_come_back(lab, app):
    install(app)
    before = settled(lambda: snapshot(lab))
    for kind, name in [
        ("DaemonSet", "speaker"),
        ("Role", "pod-lister"),
        ("IPAddressPool", "net-metallb"),
        ("CustomResourceDefinition", "communities.metallb.io"),
        ("ValidatingWebhookConfiguration", "metallb-webhook-configuration"),
    ]:
        lab.kubectl("delete", kind, name, "-n", HOME)
    assert len(app.hook().writes) == 5
    assert_active(app)
    assert_same(lab, before)


def test_edits_are_undone_even_fields_that_another_manager_added(lab, app):
    install(app, network(resource("L2Advertisement", "bare")))
    wait_for_webhook(lab)
    before = settled(lambda: snapshot(lab))
    lab.api.patch(thing("L2Advertisement", "bare", HOME), {"spec": {"interfaces": ["eth9"]}})
    added = {
        "affinity": yaml.safe_load(node_affinity([("zone", "In", "a")])),
        "nodeSelector": {"disk": "ssd"},
        "priorityClassName": "system-node-critical",
    }
    lab.api.patch(speaker(lab), {"spec": {"template": {"spec": added}}}, manager="kubectl-edit")
    tolerant = {"template": {"spec": {"tolerations": [{"operator": "Exists"}]}}}
    lab.api.apply(
        thing("Deployment", "controller", HOME, "apps/v1", spec=tolerant), manager="argocd"
    )
    lab.kubectl("-n", HOME, "scale", "deployment/controller", "--replicas=2")
    lab.kubectl("-n", HOME, "set", "env", "daemonset/speaker", "METALLB_HOST=x", "EXTRA=y")
    lab.kubectl("-n", HOME, "label", "serviceaccount/speaker", "metallb-charm/application-")
    lab.api.patch(thing("IPAddressPool", "net-metallb", HOME), {"spec": {"autoAssign": False}})
    lab.api.patch(thing("Role", "controller", HOME), [{"op": "remove", "path": "/rules/0"}])
    lab.api.patch(thing("ConfigMap", "metallb-excludel2", HOME), {"data": None})

    app.hook()
    assert_active(app)
    assert_same(lab, before)
    assert lab.nodes_with("speaker") == USUAL_SPEAKERS
    assert app.hook().writes == []


def test_a_removed_false_is_restored(lab, app):
    install(app)
    path = "/spec/template/spec/containers/0/securityContext/allowPrivilegeEscalation"
    lab.api.patch(speaker(lab), [{"op": "remove", "path": path}])
    eventually(lambda: "allowPrivilegeEscalation" not in str(lab.pods("speaker")), "the harm")
    assert app.hook().writes == ["patch daemonsets/speaker"]
    pods = [speaker(lab)["spec"]["template"], *lab.pods("speaker")]
    for pod in pods:
        assert pod["spec"]["containers"][0]["securityContext"]["allowPrivilegeEscalation"] is False


def test_certificates_labels_and_restarts_are_not_drift(lab, app):
    install(app, {"metallb-release": "v0.14.9"})
    lab.kubectl("-n", HOME, "label", "daemonset/speaker", "deployment/controller", "cost=net")
    lab.kubectl("-n", HOME, "rollout", "restart", "daemonset/speaker")
    lab.kubectl("-n", HOME, "rollout", "status", "daemonset/speaker")
    assert app.hook().writes == []
    assert_active(app)

    app.config({"metallb-release": "v0.16.1"})
    found = snapshot(lab)
    conversion = found["CustomResourceDefinition", "bgppeers.metallb.io"]["spec"]["conversion"]
    assert conversion["webhook"]["clientConfig"]["caBundle"] == lab.webhook.ca_bundle
    assert found["Secret", "metallb-webhook-cert"]["data"]
    assert controller(lab)["metadata"]["labels"]["cost"] == "net"
    restarted = speaker(lab)["spec"]["template"]["metadata"]["annotations"]
    assert "kubectl.kubernetes.io/restartedAt" in restarted


def test_the_speakers_key_outlives_the_controller_and_its_own_deletion(lab, app):
    install(app)
    before, secret = uids(lab.pods("speaker")), lab.api.get("Secret", "memberlist", HOME)
    assert "ownerReferences" not in secret["metadata"]
    lab.api.delete(controller(lab))
    eventually(lambda: not lab.pods("controller"))
    assert app.hook().writes == ["patch deployments/controller"]
    assert lab.api.get("Secret", "memberlist", HOME) == secret

    lab.api.delete(secret)
    assert app.hook().writes == ["patch secrets/memberlist"]
    assert lab.api.get("Secret", "memberlist", HOME)["data"] == secret["data"]
    assert_active(app)
    assert uids(lab.pods("speaker")) == before


def test_an_image_that_admission_rewrites_is_no_drift_and_hides_no_release(lab, app):
    image = {"op": "replace", "path": "/spec/template/spec/containers/0/image"}
    lab.webhook.mutate = lambda request: [
        {**image, "value": f"mirror.example/{request['name']}@sha256:{'0' * 64}"}
    ]
    add_mutating_webhook(lab, ["daemonsets", "deployments"])
    install(app, {"metallb-release": "v0.15.3"})
    assert_active(app)
    assert "@sha256:" in lab.pods("speaker")[0]["spec"]["containers"][0]["image"]
    idle = app.hook()
    assert idle.writes == []
    assert idle.arguments_of("application-version-set") == [["--", "v0.15.3"]]
    assert_held(app, app.config({"metallb-release": "v0.14.9"}), "older than the running v0.15.3")


def test_a_copy_of_one_of_our_objects_is_someone_elses(lab, app):
    install(app)
    wait_for_webhook(lab)
    for kind, name in (("ipaddresspool", "net-metallb"), ("configmap", "metallb-excludel2")):
        exported = lab.kubectl("get", kind, name, "-n", HOME, "-o", "yaml")
        copy = exported.replace(f"name: {name}", "name: copy").replace("192.0.2.", "198.51.100.")
        lab.kubectl("create", "-f", "-", stdin=copy)
    assert app.hook().writes == []
    app.remove()
    assert lab.api.get("IPAddressPool", "copy", HOME)
    assert lab.api.get("ConfigMap", "copy", HOME)
    assert lab.api.get("Namespace", HOME)["status"]["phase"] == "Active"


def test_a_leaving_object_named_like_the_namespace_costs_no_webhook(lab, app):
    install(app, {"namespace": "speaker"})
    webhooks = uids(lab.api.list("ValidatingWebhookConfiguration"))
    assert webhooks
    account = thing("ServiceAccount", "speaker", "speaker")
    lab.api.patch(account, {"metadata": {"finalizers": ["example.com/hold"]}})
    lab.api.delete(account)
    try:
        run = app.hook()
    finally:
        lab.api.patch(account, {"metadata": {"finalizers": None}})
    assert app.status[0] == "waiting"
    assert run.writes == []
    assert uids(lab.api.list("ValidatingWebhookConfiguration")) == webhooks
