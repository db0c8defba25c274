"""The charm's main path with pytest-operator: a node selector and a toleration place the pods."""

import pytest

LABEL, TAINT = "metallb-test/edge", "metallb-test/dedicated"


@pytest.fixture
def edge_node(api):
    """A node with the label. The test taints it once Juju's own pods run."""
    node = next(each for each in api.list("Node") if not each["spec"].get("taints"))
    api.patch(node, {"metadata": {"labels": {LABEL: "true"}}})
    yield node
    api.patch(node, {"metadata": {"labels": {LABEL: None}}, "spec": {"taints": None}})


def nodes_of_metallb(api):
    pods = api.list("Pod", "metallb-system", "app=metallb")
    return {pod["spec"]["nodeName"] for pod in pods if "deletionTimestamp" not in pod["metadata"]}


async def test_the_pods_run_on_the_selected_node(ops_test, charm_file, api, edge_node):
    config = {"iprange": "192.0.2.240-192.0.2.250", "node-selector": f"{LABEL}=true"}
    await ops_test.model.deploy(charm_file, "metallb", config=config, trust=True)
    await ops_test.model.wait_for_idle(["metallb"], status="active", timeout=900)
    assert nodes_of_metallb(api) == {edge_node["metadata"]["name"]}

    # A new log level restarts the pods, which the taint keeps out unless they tolerate it.
    api.patch(edge_node, {"spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]}})
    change = {"tolerations": f"{TAINT}:NoSchedule", "log-level": "debug"}
    await ops_test.model.applications["metallb"].set_config(change)
    await ops_test.model.wait_for_idle(["metallb"], status="active", timeout=900)
    assert nodes_of_metallb(api) == {edge_node["metadata"]["name"]}
    for pod in api.list("Pod", "metallb-system", "app=metallb"):
        assert TAINT in [toleration.get("key") for toleration in pod["spec"]["tolerations"]]

    await ops_test.model.remove_application("metallb", block_until_done=True, timeout=600)
