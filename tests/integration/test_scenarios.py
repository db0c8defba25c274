"""One application's life, in order. It needs one untainted node, and no other MetalLB."""

import json

import pytest

from lab.api import eventually

HOME = "metallb-system"
LABELS = {
    "metallb-test/selected": "true",
    "metallb-test/tagged": "true",
    "metallb-test/edge": "true",
}
TAINT = {"key": "metallb-test/dedicated", "value": "edge", "effect": "NoSchedule"}

pytestmark = pytest.mark.abort_on_fail


@pytest.fixture(scope="module")
def chosen(juju):
    """The name of the one node that has the labels."""
    node = next(each for each in juju.api.list("Node") if not each["spec"].get("taints"))
    juju.api.patch(node, {"metadata": {"labels": LABELS}})
    yield node["metadata"]["name"]
    juju.api.patch(node, {"metadata": {"labels": dict.fromkeys(LABELS)}})


def pods(juju, component):
    found = juju.api.list("Pod", HOME, f"component={component}")
    return [pod for pod in found if not pod["metadata"].get("deletionTimestamp")]


def nodes(juju, component):
    return sorted(pod["spec"]["nodeName"] for pod in pods(juju, component))


def uids(juju, component):
    return {pod["metadata"]["uid"] for pod in pods(juju, component)}


def speaker_selector(juju):
    return juju.api.get("DaemonSet", "speaker", HOME)["spec"]["template"]["spec"]["nodeSelector"]


async def test_deploy_with_a_node_selector_and_constraints(juju, chosen):
    config = {"node-selector": "metallb-test/selected=true", "iprange": "192.0.2.240/28"}
    await juju.deploy(config, constraints="tags=metallb-test/tagged=true")
    for component in ("speaker", "controller"):
        assert nodes(juju, component) == [chosen]
        assert pods(juju, component)[0]["spec"]["nodeSelector"]["metallb-test/selected"] == "true"
    (pool,) = juju.api.list("IPAddressPool", HOME)
    assert pool["spec"]["addresses"] == ["192.0.2.240/28"]


async def test_constraints_alone_hold_the_pods(juju, chosen):
    await juju.config({"node-selector": ""})
    assert nodes(juju, "speaker") == [chosen]
    assert "metallb-test/selected" not in speaker_selector(juju)
    assert "metallb-test/tagged" in str(pods(juju, "controller")[0]["spec"]["affinity"])


async def test_a_speaker_selector_restarts_no_pod_that_stays(juju, chosen):
    speakers, controllers = uids(juju, "speaker"), uids(juju, "controller")
    await juju.config({"speaker-node-selector": "metallb-test/edge=true"})
    assert nodes(juju, "speaker") == [chosen]
    assert speaker_selector(juju)["metallb-test/edge"] == "true"
    assert uids(juju, "speaker") == speakers
    assert uids(juju, "controller") == controllers


async def test_a_typo_is_refused(juju):
    speakers = uids(juju, "speaker")
    await juju.config({"speaker-node-selector": "metallb-test/egde=true"}, expect="blocked")
    assert "metallb-test/egde=true" in (await juju.messages())[0]
    assert await juju.run("reconcile") is None
    await juju.config({"speaker-node-selector": "metallb-test/edge=true"})
    assert uids(juju, "speaker") == speakers


async def test_a_tainted_node_needs_a_toleration(juju, chosen):
    node, before = juju.api.get("Node", chosen), uids(juju, "speaker")
    juju.api.patch(node, {"spec": {"taints": [TAINT]}})
    try:
        await juju.config({"log-level": "debug"}, expect="blocked")
        assert "taint metallb-test/dedicated=edge" in (await juju.messages())[0]
        await juju.config({"tolerations": "metallb-test/dedicated=edge:NoSchedule"})
        assert nodes(juju, "speaker") == nodes(juju, "controller") == [chosen]
        assert uids(juju, "speaker") != before
    finally:
        juju.api.patch(node, {"spec": {"taints": None}})


async def test_actions(juju, chosen):
    assert (await juju.run("preview"))["speaker"]["keep"] == [chosen]
    trial = await juju.run("preview", config="{speaker-node-selector: no=such-node}")
    assert (trial["speaker"]["lose"], bool(trial["blocked"])) == ([chosen], True)
    assert {pod["node"] for pod in (await juju.run("diagnose"))["pods"]} == {chosen}
    running = pods(juju, "speaker")[0]["spec"]["containers"][0]["image"]
    assert running in (await juju.run("list-images"))["images"]
    assert (await juju.run("reconcile", force=False))["status"] == "active"


async def test_maintenance_restarts_no_pod(juju, chosen):
    before = uids(juju, "speaker")
    await juju.config({"maintenance-nodes": chosen})
    assert (await juju.messages())[0].startswith(f"{chosen} in maintenance; ")
    listed = (await juju.run("diagnose", node=chosen))["silent_nodes"]
    assert listed == [{"name": chosen, "reason": "maintenance-nodes"}]
    await juju.config({"maintenance-nodes": ""})
    assert uids(juju, "speaker") == before


async def test_addresses_and_history(juju, chosen):
    (pool,) = (await juju.run("list-addresses"))["pools"]
    assert (pool["size"], pool["used"] + pool["free"]) == (16, 16)
    newest, earlier, *_ = (await juju.run("history"))["configs"]
    assert newest["changes"][-1].startswith("tolerations: (none) -> ")  # not the maintenance
    assert (await juju.run("history", restore=earlier["number"]))["number"] == earlier["number"]
    await juju.config({"log-level": "warn"})
    await juju.restore(newest["number"])
    assert (await juju.run("history"))["configs"][0]["changes"] == ["log-level: warn -> debug"]


async def test_network_policies(juju):
    await juju.config({"network-policies": "true"})
    (policy,) = juju.api.list("NetworkPolicy", HOME)
    assert {"protocol": "TCP", "port": 9443} in policy["spec"]["ingress"][0]["ports"]
    await juju.config({"network-policies": "false"})
    assert juju.api.list("NetworkPolicy", HOME) == []


async def test_relations_to_prometheus_and_grafana(juju, chosen):
    (job,) = json.loads((await juju.integrate("metrics-endpoint", "prometheus-k8s"))["scrape_jobs"])
    assert [group["labels"].get("node") for group in job["static_configs"]] == [None, chosen]
    shown = json.loads((await juju.integrate("grafana-dashboard", "grafana-k8s"))["dashboards"])
    assert list(shown["templates"]) == ["file:metallb"]
    # The one speaker is a warning where there are several nodes, and monitoring adds none.
    message = (await juju.messages())[0]
    if len(juju.api.list("Node")) > 1:
        assert message.startswith(f"warning: only one node runs a speaker (on {chosen}); ")
    else:
        assert "warning" not in message

    speakers = uids(juju, "speaker")
    assert juju.api.get("Secret", "metallb-scraper", HOME)
    for consumer in ("prometheus-k8s", "grafana-k8s"):
        await juju.remove_consumer(consumer)
    assert not juju.api.get("Secret", "metallb-scraper", HOME)
    assert uids(juju, "speaker") == speakers


async def test_scaling_disturbs_nothing(juju):
    before = uids(juju, "speaker") | uids(juju, "controller")
    await juju.scale(2)
    assert ["standby" in message for message in await juju.messages()] == [False, True]
    await juju.scale(1)
    assert uids(juju, "speaker") | uids(juju, "controller") == before


async def test_removal(juju):
    await juju.remove()
    eventually(lambda: not juju.api.get("Namespace", HOME), "the namespace to go", 180)
    for kind in ("CustomResourceDefinition", "ClusterRole", "ValidatingWebhookConfiguration"):
        assert juju.api.list(kind, labels="metallb-charm/application") == []
