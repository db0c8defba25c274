import pytest
import yaml

from lab.api import eventually
from lab.juju import Application

from ..samples import pool, rendered
from .helpers import (
    HOME,
    RANGE,
    add_mutating_webhook,
    admit,
    assert_active,
    assert_held,
    assert_same,
    install,
    install_old_charm,
    names,
    official_objects,
    settled,
    snapshot,
    wait_for_pods,
)

pytestmark = pytest.mark.slow


def add_jujus_webhook(lab):
    """Like Juju 3.6.11 and later, label what an application writes, unless it opts out."""
    marks = {
        "app.juju.is~1created-by": "metallb",
        "model.juju.is~1name": "net",
        "app.kubernetes.io~1managed-by": "juju",
    }
    changes = [{"op": "add", "path": f"/metadata/labels/{k}", "value": v} for k, v in marks.items()]
    lab.webhook.mutate = lambda request: changes
    opt_out = {"key": "model.juju.is/disable-webhook", "operator": "DoesNotExist"}
    chosen = {"matchExpressions": [opt_out, {"key": "juju.io/manifest", "operator": "Exists"}]}
    kinds = ["customresourcedefinitions", "clusterroles", "clusterrolebindings"]
    add_mutating_webhook(lab, kinds, objectSelector=chosen)


def test_refresh_from_the_old_charm_leaves_no_stale_field(lab, app, fresh, official):
    expected = fresh()
    add_jujus_webhook(lab)
    install_old_charm(lab, official)
    assert lab.api.list("CustomResourceDefinition", labels="app.juju.is/created-by")
    before = lab.api.get("IPAddressPool", "net-metallb", HOME)["metadata"]["uid"]

    app.provision({"iprange": RANGE, "node-selector": "kubernetes.io/os=linux"})
    _, _, *later = app.refresh()
    assert_active(app)
    assert [run.writes for run in later] == [[], []]
    assert_same(lab, expected)
    assert lab.api.get("IPAddressPool", "net-metallb", HOME)["metadata"]["uid"] == before


def test_the_old_charms_default_pool_stays_as_it_is(lab, app, official):
    install_old_charm(lab, official)
    before = lab.api.get("IPAddressPool", "net-metallb", HOME)
    app.provision()
    app.hook("upgrade-charm")
    assert_active(app)
    assert lab.api.get("IPAddressPool", "net-metallb", HOME) == before

    app.config({"iprange": "192.0.2.0/27"})
    after = lab.api.get("IPAddressPool", "net-metallb", HOME)
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert after["spec"]["addresses"] == ["192.0.2.0/27"]


def test_the_old_charm_in_another_model_is_left_alone(lab, app, official):
    Application(lab, model="other").provision()
    install_old_charm(lab, official, model="other")
    assert_held(app, install(app, {"iprange": ""}), "application metallb in model other")


def test_a_kubectl_installation_is_held_then_adopted(lab, app, fresh, official):
    expected = dict(fresh())
    lab.kubectl("apply", "-f", str(official / "v0.13.10" / "metallb-native.yaml"))
    wait_for_pods(lab)
    theirs = admit(lab, pool("theirs", "198.51.100.0/28"))
    assert_held(app, install(app), "does not own DaemonSet speaker", "metallb/leader adopt")
    assert_held(app, app.config({"namespace": "lb"}), f"set namespace={HOME}")

    app.options["namespace"] = HOME
    # One consent is enough, even if the new controller comes up only after that hook.
    lab.kubelet.fail("controller:v0.16.1", "ErrImagePull")
    assert "cannot pull" in app.action("adopt").data["message"]
    lab.kubelet.recover()
    eventually(lambda: app.hook() and app.status[0] == "active", "an active status")
    found = settled(lambda: snapshot(lab))
    del found["IPAddressPool", "theirs"], found["Namespace", HOME], expected["Namespace", HOME]
    assert found == expected
    assert lab.api.get("IPAddressPool", "theirs", HOME) == theirs
    assert app.hook().writes == []


def test_an_installation_with_other_pod_selectors_is_refused_whole(lab, app):
    labels = {"app": "metallb", "component": "speaker", "added-by": "kustomize"}
    theirs = rendered({}).speaker
    theirs["spec"]["selector"]["matchLabels"] = theirs["spec"]["template"]["metadata"]["labels"] = (
        labels
    )
    lab.add_namespace(HOME)
    lab.api.create(theirs)
    install(app)
    assert_held(app, app.action("reconcile", force=True), "kubectl delete DaemonSet speaker")


def test_a_helm_release_is_named_and_left_alone_without_consent(lab, app, official):
    objects = official_objects(official, "v0.15.3")
    for obj in objects[1:]:
        metadata = obj["metadata"]
        metadata.setdefault("labels", {})["app.kubernetes.io/managed-by"] = "Helm"
        metadata.setdefault("annotations", {})["meta.helm.sh/release-name"] = "edge-lb"
        if obj["kind"] in ("Deployment", "DaemonSet"):
            metadata["name"] = f"edge-lb-metallb-{metadata['name']}"
    lab.kubectl(
        "create",
        "--field-manager=helm",
        "-f",
        "-",
        stdin=yaml.dump_all(objects, Dumper=yaml.CSafeDumper),
    )
    assert_held(app, install(app), "Helm release edge-lb", "metallb/leader adopt")
    app.remove()
    assert app.history[-1].writes == []


def test_a_second_application_waits_for_the_first_to_go(lab, app):
    install(app, {"keep-on-removal": True})
    second = Application(lab, "spare", "other")
    run = install(second, {"iprange": "198.51.100.0/28"})
    assert_held(second, run, "belongs to application metallb in model net")
    assert second.action("reconcile", force=True).writes == []
    second.start_dying()
    assert second.hook("remove").writes == []

    before = settled(lambda: snapshot(lab))
    app.remove()
    assert snapshot(lab) == before
    second.hook()
    assert_active(second)
    assert names(lab.api.list("IPAddressPool")) == ["other-spare"]
    assert lab.api.list("ClusterRole", labels="metallb-charm/model=net") == []
