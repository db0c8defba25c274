"""What a user with `edit` in one namespace can make, on the real API server and scheduler."""

import json

import pytest

from lab.api import eventually

from .helpers import (
    HOME,
    add_pod,
    add_service,
    assert_active,
    assert_held,
    install,
    names,
    thing,
)

pytestmark = pytest.mark.slow

MIRROR = {"image-registry": "mirror.example"}


def patch_text(lab, obj, text):
    path = lab.api.path(obj["kind"], obj["metadata"]["name"], "apps")
    headers = {"Content-Type": "application/merge-patch+json"}
    return lab.api.http.patch(path, content=text, headers=headers).raise_for_status().text


@pytest.mark.parametrize("depth", [1100, 9900])
def test_managers_that_nest_without_end_stop_no_hook(lab, app, depth):
    install(app)
    service = add_service(lab, "deep", "192.0.2.1", on="work-1")
    entry = {"manager": "a", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    change = json.dumps({"metadata": {"managedFields": [entry | {"fieldsV1": "TREE"}]}})
    tree = '{"f:a":' * depth + "{}" + "}" * depth
    try:
        assert tree in patch_text(lab, service, change.replace('"TREE"', tree))
        app.config({"log-level": "debug"})
        assert_active(app)
        assert app.action("diagnose").data["services_count"] == 1
        app.remove()
        eventually(lambda: not lab.api.list("DaemonSet"), "MetalLB to go")
    finally:  # the lab's own decoder could not take it
        patch_text(lab, service, '{"metadata": {"managedFields": [{}]}}')


def test_large_services_and_events_cost_a_hook_little_memory(lab, app):
    install(app, {"l2-interfaces": "eth0"})
    add_service(lab, "web", "192.0.2.1", on="work-1")
    usual = app.hook().peak_megabytes
    for number in range(300):
        notes = {"metallb.io/loadBalancerIPs": "," * 250_000}
        add_service(lab, f"large-{number}", annotations=notes, allocateLoadBalancerNodePorts=False)
    for number in range(150):
        about = {"kind": "Service", "namespace": "apps", "name": "web"}
        said = {"involvedObject": about, "reason": "announceFailed", "message": "x" * 1_000_000}
        lab.api.create(thing("Event", f"large-{number}", "apps", **said))
    run = app.hook()
    assert "300 Services unreachable" in app.status[1]
    assert run.peak_megabytes < usual + 30


def fill(lab, node):
    """Leave no room on a node that has a speaker and one more pod."""
    add_pod(lab, f"filler-{node}", node)
    pods = [pod for pod in lab.api.list("Pod") if pod["spec"].get("nodeName") == node]
    lab.api.patch(
        thing("Node", node), {"status": {"allocatable": {"pods": str(len(pods))}}}, "status"
    )


def assert_upgraded(lab, app):
    eventually(lambda: app.hook() and app.status[0] == "active", "the upgrade to end")
    images = [pod["spec"]["containers"][0]["image"] for pod in lab.pods("speaker")]
    assert [image.partition("/")[0] for image in images] == ["mirror.example"] * 3
    assert names(lab.api.list("DaemonSet", HOME)) == ["speaker"]


def test_a_full_node_does_not_stop_an_upgrade(lab, app):
    install(app)
    add_service(lab, "web", "192.0.2.1", on="work-1")
    fill(lab, "control")
    run = app.config(MIRROR)
    assert_upgraded(lab, app)
    assert "blocked" not in dict(run.statuses)


def test_a_full_last_announcer_is_a_hold_that_can_be_forced(lab, app):
    install(app)
    add_service(lab, "local", "192.0.2.1", local=True, on="control")
    fill(lab, "control")
    assert_held(app, app.config(MIRROR), "control is too full", "apps/local")
    (hold,) = app.action("reconcile", force=True).data["overridden"]
    assert hold["code"] == "fetch-no-room"
    assert_upgraded(lab, app)
