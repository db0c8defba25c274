"""The plan that `preview` shows, held against what the charm then does."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ops import testing

from lab.cluster import node
from metallb_charm.cli.main import main
from metallb_charm.redact import HIDDEN, masked

from ..lab.helpers import EDGE_TAINT, HOME, RANGE, names, thing
from ..samples import network, override, peer, pool, resource
from .previewing import patched_speaker, preview

L2 = resource("L2Advertisement", "lan")
BGP = resource("BGPAdvertisement", "out")
SECRET = "$ecret-Zq9"


def fields(answer, name):
    (entry,) = (each for each in answer.data["changes"] if each["object"] == name)
    return {each.pop("field"): each for each in entry["fields"]}


def services(answer):
    return {each["name"].removeprefix("apps/"): each for each in answer.data["services"]}


def pod_names(memory):
    return {pod["metadata"]["name"] for pod in memory.all("Pod", HOME)}


def test_an_unchanged_config_has_nothing_to_do(unit):
    answer = preview(unit.install())
    for field in ("writes", "deletions", "stages", "changes", "restarts", "holds"):
        assert answer.data[field] == []
    assert "Would write: nothing\nWould restart: no pod" in answer.report


@pytest.mark.parametrize(
    "change",
    [
        {"log-level": "debug"},
        {"metallb-release": "v0.16.1"},
        {"speaker-node-selector": "zone=a"},
        {"speaker-node-selector": "edge=true", "speaker-tolerations": EDGE_TAINT},
        {"controller-node-selector": "zone=b"},
        {"iprange": "192.0.2.0/27"},
        {"iprange": "", **network(pool("renamed", RANGE), L2)},
    ],
    ids=" ".join,
)
def test_the_writes_and_restarts_are_those_that_follow(unit, memory, change):
    unit.install({"metallb-release": "v0.15.3"})
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    data, before = preview(unit, change).data, memory.all("Pod", HOME)
    unit.config(change)
    assert unit.level == "active", unit.message
    planned = [write for stage in data["stages"] for write in stage["writes"]]
    # Pods that the change itself starts have no name yet.
    unnamed = {f"patch Pod {name}" for name in pod_names(memory) - set(names(before))}
    written = [write for write in unit.writes if write not in unnamed]
    assert [write.replace("relabel ", "patch ") for write in planned] == written
    memory.advance()
    replaced = {
        pod["metadata"]["name"]
        for pod in before
        if pod["metadata"]["name"] not in pod_names(memory)
        if pod["metadata"]["labels"]["component"] == "controller"
        or pod["spec"]["nodeName"] in memory.nodes_with("speaker")
    }
    assert {each["pod"] for each in data["restarts"]} == replaced


def test_an_upgrade_can_be_read(unit):
    answer = preview(unit.install({"metallb-release": "v0.13.10"}), {"metallb-release": "v0.16.1"})
    assert answer.data["release"] == {"from": "v0.13.10", "to": "v0.16.1"}
    assert fields(answer, "DaemonSet speaker")["spec.template.spec.containers[speaker].image"] == {
        "from": "quay.io/metallb/speaker:v0.13.10",
        "to": "quay.io/metallb/speaker:v0.16.1",
    }
    schema = fields(answer, "CustomResourceDefinition l2advertisements.metallb.io")["spec.versions"]
    assert schema["summary"].startswith("gains spec.serviceSelectors;")
    assert "loses addresspools (get list watch)" in answer.report
    assert "MetalLB: v0.13.10 -> v0.16.1" in answer.report
    assert "Would restart: 1 controller pod (" in answer.report
    assert "DaemonSet metallb-image-fetch has had its images pulled" in str(answer.data["stages"])
    assert "metallb-charm/" not in answer.report + json.dumps(answer.data)
    assert "... and" not in answer.report
    assert not answer.data["truncated"]


def test_a_pool_that_is_made_again_in_a_swap_is_among_the_deletions(unit):
    one, other = "192.0.2.1-192.0.2.9", "192.0.2.11-192.0.2.19"
    unit.install({"iprange": "", **network(pool("a", one), pool("b", other), L2)})
    answer = preview(unit, network(pool("a", other), pool("b", one), L2))
    assert answer.data["deletions"] == ["IPAddressPool b"]
    assert "Would delete: IPAddressPool b (and make it again)" in answer.report
    assert f'spec.addresses: ["{one}"] -> ["{other}"]' in answer.report


@pytest.mark.parametrize(
    "change",
    [
        network(pool("a", RANGE), pool("b", RANGE), L2),
        network(peer(bfdProfile="none"), BGP),
        network(peer(passwordSecret={"name": "none"}), BGP),
        {"namespace": "elsewhere"},
        {"speaker-priority-class": "none"},
    ],
)
def test_a_refused_plan_shows_its_fields_and_no_stages(unit, memory, change):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    answer = preview(unit.install(), change, without_nodes="work-1")
    assert not answer.failure
    assert not answer.data["holds"][0]["can_force"]
    assert f"Refused: {answer.data['blocked']}" in answer.report
    assert answer.data["changes"]
    assert answer.data["stages"] == answer.data["services"] == []


def holding(text):
    """Ways for a config to hold a secret."""
    note = json.dumps(peer(password=text))
    encoded = base64.b64encode(text.encode()).decode()
    session = {"address": "203.0.113.1", "asn": 1, "password": text}
    frr = thing("FRRConfiguration", "own", api_version="frrk8s.metallb.io/v1beta1")
    frr["spec"] = {
        "bgp": {"routers": [{"asn": 2, "neighbors": [session]}]},
        "raw": {"rawConfig": f"router bgp 2\n neighbor 203.0.113.1 password {text}\n"},
    }
    return {
        "peer": network(peer(password=text), BGP),
        "annotation": {"speaker-pod-annotations": json.dumps({"last-applied": note})},
        "variable": patched_speaker(env=[{"name": "API_TOKEN", "value": text}]),
        "flag": patched_speaker(args=[f"--ml-secret-key={text}", "--token", text]),
        "secret": override(thing("Secret", "own", HOME, data={"any": encoded})),
        "frr": {"bgp-backend": "frr-k8s", **network(frr)},
    }


def assert_hides(answer, *secrets):
    assert answer.data["changes"], answer
    for text in secrets:
        for form in (text, base64.b64encode(text.encode()).decode()):
            assert form not in answer.report + json.dumps(answer.data)


@pytest.mark.parametrize("way", holding(SECRET))
def test_a_secret_is_hidden_as_it_comes_changes_and_goes(unit, memory, way):
    old, new = holding(SECRET)[way], holding("/other-Xk4")[way]
    assert_hides(preview(unit.install(), old), SECRET)
    unit.config(old)
    assert unit.level == "active", unit.message
    changed = preview(unit, new)
    assert_hides(changed, SECRET, "/other-Xk4")
    assert HIDDEN in changed.report
    assert_hides(preview(unit, dict.fromkeys(old, "")), SECRET)


def test_a_rotated_password_is_named_and_hidden(unit):
    def set_password(text):
        secret = testing.Secret({"rack-a": text}, id="secret:d0vq3l7mp25c7b9ha4og")
        unit.change(secrets={secret})
        return secret.id

    peers = network(peer(passwordSecret={"name": "rack-a"}), BGP)
    unit.install({"bgp-passwords": set_password(SECRET), **peers})
    set_password("other-Xk4")
    answer = preview(unit)
    assert_hides(answer, SECRET, "other-Xk4")
    assert fields(answer, "Secret rack-a") == {"data.password": {"from": HIDDEN, "to": HIDDEN}}
    set_password("\n")
    assert "Warning: the password rack-a in bgp-passwords is empty" in preview(unit).report


@given(st.lists(st.sampled_from(["spec", "items", None])), st.text("$/ \n'x"))
def test_a_password_is_hidden_at_any_depth_and_its_neighbour_is_not(steps, text):
    value = {"password": f"Zq9{text}", "peerAddress": "203.0.113.1"}
    for step in steps:
        value = {step: value} if step else [value]
    assert "Zq9" not in str(masked(value))
    assert "203.0.113.1" in str(masked(value))


@pytest.fixture
def serving(unit, memory):
    unit.install({"iprange": "192.0.2.1-192.0.2.9"})
    memory.add_service("spread", "192.0.2.1", on=["work-1", "work-2"])
    memory.add_service("alone", "192.0.2.2", on=["work-1"])
    memory.add_service("local", "192.0.2.3", on=["work-1", "edge-1"], local=True)
    memory.add_service("idle", "192.0.2.4")
    return unit


def test_without_a_node(serving):
    answer = preview(serving, without_nodes="node/work-1")
    found = services(answer)
    assert answer.data["silent"] == ["apps/alone", "apps/local"]
    assert {name: each["cause"] for name, each in found.items()} == {
        "alone": "pods-lost",
        "local": "no-local-endpoint",
        "idle": "no-endpoints",
        "spread": "",
    }
    assert found["local"]["now"]["layer2"] == "work-1"
    assert found["spread"]["after"]["layer2"] in ("control", "work-2")
    assert answer.data["controller"]["nodes"] == ["work-2"]
    assert answer.data["speaker"]["lose"] == ["work-1"]
    assert answer.data["warnings"] == [
        "without work-1, Service apps/alone, apps/local would go silent"
    ]
    assert (answer.data["blocked"], answer.data["writes"]) == ("", [])


def test_without_a_node_after_a_change(serving):
    answer = preview(serving, {"speaker-tolerations": EDGE_TAINT}, without_nodes="work-1")
    assert services(answer)["local"]["after"]["layer2"] == "edge-1"


def test_without_the_node_that_has_a_peers_source_address(unit, memory):
    source = memory.get("Node", "work-2")["status"]["addresses"][0]["address"]
    unit.install({"iprange": "", **network(pool("a", RANGE), peer(sourceAddress=source), BGP)})
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    answer = preview(unit, without_nodes="work-2")
    assert services(answer)["web"]["now"]["bgp"] == ["work-2"]
    assert answer.data["silent"] == ["apps/web"]
    assert "BGPPeer router has its sourceAddress on none of" in answer.report


def test_the_only_speaker_is_warned_of_just_when_it_restarts(serving):
    change = {"speaker-node-selector": "edge=true,zone=a", "speaker-tolerations": EDGE_TAINT}
    assert "restarts" not in preview(serving, change).report
    serving.config(change)
    assert serving.started == ["speaker"]
    report = preview(serving, {"log-level": "debug"}).report
    assert "Warning: the only speaker, on edge-1, restarts" in report


def test_an_unknown_node_is_refused(serving):
    answer = preview(serving, without_nodes="work-1 wrok-2")
    assert answer.failure == "without-nodes: no node is named 'wrok-2'; did you mean work-2?"
    assert answer.data["blocked"] == answer.failure


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"iprange": "192.0.2.2-192.0.2.9"}, "no-pool"),
        ({"load-balancer-class": "other"}, "other-class"),
        ({"l2-node-selector": "edge=true"}, "no-node-selected"),
    ],
)
def test_a_held_change_shows_whom_forcing_it_would_silence(serving, change, cause):
    answer = preview(serving, change)
    assert answer.data["blocked"]
    assert "apps/spread" in answer.data["silent"]
    assert services(answer)["spread"]["cause"] == cause


def test_elections_beyond_the_budget_are_counted(serving, monkeypatch):
    monkeypatch.setattr("metallb_charm.reports.preview.services.MOST_HASHES", 0)
    answer = preview(serving)
    assert "one of 3 nodes" in answer.report
    assert services(answer)["local"]["after"]["layer2"] == "work-1"


def test_many_nodes_and_services_fit_the_result(unit, memory):
    unit.install({"speaker-node-selector": "zone=a", "iprange": "10.9.0.0/16"})
    for number in range(400):
        memory.put(node(f"{'n' * 50}-{number}"))
        memory.add_service(f"web-{number}", f"10.9.{number // 200}.{number % 200}", on=["work-1"])
    answer = preview(unit, {"speaker-node-selector": ""})
    assert len(answer.report) + len(json.dumps(answer.data, separators=",:")) <= 80_000
    assert (answer.data["truncated"], answer.data["services_count"]) == (True, 400)
    assert answer.data["stages"]


@pytest.mark.parametrize(("zone", "is_warned"), [("b", True), ("a", False)])
def test_a_service_that_is_left_to_a_speaker_of_an_earlier_rollout(unit, memory, zone, is_warned):
    """The rollout stalls at its first node, so work-2 is the last to restart."""
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    memory.patch(memory.get("Node", "control"), {"metadata": {"labels": {"zone": "a"}}})
    unit.install()
    memory.kubelet.stalled.add("control")
    unit.config({"log-level": "debug"})
    report = preview(unit, {"l2-node-selector": f"zone={zone}"}).report
    assert ("the only speaker for Service apps/web restarts" in report) == is_warned


def test_a_lone_speaker_that_is_restarting_will_restart_again(unit, memory):
    unit.install({"speaker-node-selector": "zone=b"})
    memory.kubelet.stalled.add("work-2")
    unit.config({"log-level": "debug"})
    assert "only speaker" not in preview(unit).report
    assert "the only speaker, on work-2, restarts" in preview(unit, {"log-level": "warn"}).report


@pytest.mark.parametrize("lost", ["memberlist", "metallb-charm-key", "metallb-charm-record"])
def test_the_repair_of_a_secret_counts_as_a_write(memory, unit, lost):
    unit.install()
    assert main(["preview", "--exit-code"]) == 0
    memory.delete(memory.get("Secret", lost, HOME))
    assert f"Secret {lost}" in unit.action("preview").data["writes"]
    assert main(["preview", "--exit-code", "--config", f"iprange={RANGE}"]) == 1
