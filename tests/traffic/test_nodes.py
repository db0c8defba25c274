"""What only a real kubelet does, and what the charm says of it."""

import json

import pytest

from lab.api import eventually

from ..lab.helpers import HOME, label, thing, uids
from .helpers import (
    announced,
    assert_unheard,
    assert_went_through,
    change,
    deploy,
    is_at_rest,
    serve,
    serve_several,
)


def speaker_on(lab, node):
    return next((pod for pod in lab.pods("speaker") if pod["spec"].get("nodeName") == node), {})


def test_a_reboot_is_no_crash(lab):
    app = deploy(lab, {"controller-node-selector": "rack=a"})
    serve(lab, "web")

    def container():
        return speaker_on(lab, "node-3")["status"]["containerStatuses"][0]

    for reboots in (1, 2):
        lab.reboot("node-3")
        eventually(lambda: container()["restartCount"] == reboots, "its speaker to start", 90)  # noqa: B023
        assert container()["lastState"]["terminated"]["exitCode"] == 255
        assert not container()["ready"]
        app.hook()
        assert app.status[0] != "blocked", app.status
        eventually(lambda: container()["ready"], "its speaker to be ready")


def test_a_volume_that_cannot_be_mounted_is_named(lab):
    app = deploy(lab)
    serve(lab, "web")
    mount = {"name": "controller", "volumeMounts": [{"name": "extra", "mountPath": "/extra"}]}
    volume = {"name": "extra", "hostPath": {"path": "/run/extra", "type": "Directory"}}
    template = {"spec": {"containers": [mount], "volumes": [volume]}}
    patch = thing("Deployment", "controller", api_version="apps/v1", spec={"template": template})
    app.config({"manifest-patches": json.dumps(patch)})
    assert app.settle(60)[0] == "blocked"
    assert app.status[1].startswith("controller cannot start on node-")
    assert "hostPath type check failed" in app.status[1]
    assert "/run/extra is not a directory" in app.action("diagnose").results["report"]

    for node in lab.nodes.values():
        node.run("mkdir /run/extra")
    eventually(lambda: app.status[0] == "active", "the charm to see the pod start", 120)


def test_a_sandbox_that_cannot_be_made_is_named(lab):
    app = deploy(lab)
    for node in lab.nodes.values():
        node.run("mkdir -p /var/lib/cni/networks; mount -t tmpfs -o ro none /var/lib/cni/networks")
    app.config({"controller-pod-labels": "restarted=yes"})
    assert app.settle(60)[0] == "blocked"
    assert app.status[1].startswith("controller cannot start on node-")
    assert 'plugin type="bridge" failed' in app.status[1]


def test_diagnose_foretells_which_kept_speaker_a_restart_of_its_kubelet_replaces(lab):
    for name in ("node-1", "node-2"):
        label(lab, name, {"new": "yes"})
    app = deploy(lab, {"speaker-node-selector": "rack=a"})
    serve(lab, "web")
    app.config({"speaker-node-selector": "new=yes"})
    assert app.settle()[0] == "active", app.status
    label(lab, "node-1", {"rack": None})
    (fault,) = app.action("diagnose").data["faults"]
    assert fault["problem"].startswith("node-1 lost rack=a, so a kubelet restart replaces speaker")

    doomed, safe = uids([speaker_on(lab, "node-1")]), uids([speaker_on(lab, "node-2")])
    lab.restart_kubelet("node-2")
    lab.restart_kubelet("node-1")
    eventually(lambda: doomed[0] not in uids(lab.api.list("Pod", HOME)), "the pod to go", 90)
    eventually(lambda: is_at_rest(lab), "its successor", 90)
    assert uids([speaker_on(lab, "node-2")]) == safe
    assert app.action("diagnose").data["faults"] == []
    announced(lab, "web")


@pytest.mark.parametrize("tolerations", ["", "[{operator: Exists}]"], ids=["usual", "every taint"])
def test_a_rollout_goes_on_while_a_listed_node_is_off(lab, tolerations):
    options = {"controller-node-selector": "rack=a", "speaker-tolerations": tolerations}
    app = deploy(lab, options)
    serve_several(lab)
    app.config({"maintenance-nodes": "node-3"})
    assert app.settle()[0] == "active", app.status
    lab.nodes["node-3"].power_off()
    eventually(lambda: "unreachable" in str(lab.api.get("Node", "node-3")["spec"]), "a taint", 90)

    def has_new_template(node):
        return "--log-level=debug" in str(speaker_on(lab, node).get("spec"))

    with lab.wire.record() as recording:
        app.config({"log-level": "debug"})
        assert app.settle()[0] == "active", app.status
    assert_unheard(recording)
    assert "warning" not in app.status[1]
    assert (has_new_template("node-1"), has_new_template("node-2")) == (True, True)
    app.config({"maintenance-nodes": "node-2,node-3"})
    assert app.settle()[0] == "active", app.status

    lab.nodes["node-3"].power_on()
    eventually(lambda: has_new_template("node-3") and is_at_rest(lab), "node-3 to follow", 120)
    assert_went_through(change(lab, app, {"maintenance-nodes": None}))
