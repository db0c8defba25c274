import pytest
import yaml

from metallb_charm.kube import fields

from ...lab.helpers import EDGE_TAINT, EXCLUDE, HOME, RANGE
from ...samples import REQUIRED, ROLE, override
from .helpers import (
    EVERYONE,
    SPEAKERS,
    assert_held,
    assert_passes,
    label,
    on,
)


@pytest.mark.parametrize("role", ["speaker", "controller"])
def test_a_workload_needs_a_node(serving, role):
    options = {f"{role}-node-selector": "edge=true"}
    assert_held(serving, options, "no-node", f"no node can run the {role}", "tolerations")
    started = ["speaker"] * 2 if role == "speaker" else ["controller"]
    assert_passes(serving, options | {f"{role}-tolerations": EDGE_TAINT}, started)


def test_some_speaker_must_be_willing_and_selected(memory, unit):
    label(memory, "work-1", {EXCLUDE: ""})
    unit.install()
    alone = {"speaker-node-selector": "zone=a"}
    assert_held(unit, alone, "nodes-excluded", "work-1", "ignore-exclude-lb=true")
    assert_held(unit, {"l2-node-selector": "edge=true"}, "no-node-selected", "l2-node-selector")
    assert_passes(unit, {"l2-node-selector": "zone=b"})


def test_speakers_may_not_repel_each_other_within_a_zone(unit):
    def repelling(topology):
        term = {"topologyKey": topology, "labelSelector": on(component="speaker")[0]}
        return {"speaker-affinity": yaml.safe_dump({"podAntiAffinity": {REQUIRED: [term]}})}

    unit.install({"speaker-tolerations": EDGE_TAINT})
    assert_held(unit, repelling("zone"), "repulsion", "would repel each other")
    assert_passes(unit, repelling("kubernetes.io/hostname"), ["speaker"] * 5)


def test_a_borrowed_namespace_must_allow_privileged_pods(memory, unit):
    enforce = "pod-security.kubernetes.io/enforce"
    memory.add_namespace(HOME, {enforce: "baseline"})
    assert_held(unit, {"iprange": RANGE}, "pod-security", "kubectl label", can_force=False)
    memory.add_namespace(HOME, {enforce: "privileged"})
    assert_passes(unit, {"iprange": RANGE}, EVERYONE)


def test_a_pod_selector_cannot_change(serving):
    text = override()["manifest-override"].replace("app: metallb", "app: other")
    assert_held(
        serving, {"manifest-override": text}, "pod-selector", "kubectl delete", can_force=False
    )
    assert_passes(serving, override())


@pytest.mark.parametrize("role", ["speaker", "controller"])
@pytest.mark.parametrize("is_blind", [False, True])
def test_a_role_that_no_node_has_is_held_whatever_the_comparison_says(
    serving, monkeypatch, role, is_blind
):
    if is_blind:
        monkeypatch.setattr(fields, "changes", lambda *_: [])
    assert_held(serving, {f"{role}-node-selector": f"{ROLE}="}, "no-node", f"run the {role}")


def test_speakers_move_by_a_role_and_none_restarts(memory, serving):
    for name in ("work-1", "work-2"):
        label(memory, name, {ROLE: ""})
    by_role = {"speaker-node-selector": f"{ROLE}="}
    memory.add_service("local", "192.0.2.2", on=["control"], local=True)
    assert_held(serving, by_role, "silenced", "apps/local")
    memory.add_service("local", "192.0.2.2", on=["work-2"], local=True)
    moves = serving.action("preview", config=f"speaker-node-selector={ROLE}=").data["speaker"]
    assert (moves["lose"], moves["keep"]) == (["control"], ["work-1", "work-2"])
    assert_passes(serving, by_role)
    assert memory.nodes_with("speaker") == ["work-1", "work-2"]


def test_a_pod_label_without_a_value_is_foreseen_as_a_restart(serving):
    assert serving.action("preview", config="speaker-pod-labels=team=").data["restarts_count"] == 3
    assert_passes(serving, {"speaker-pod-labels": "team="}, SPEAKERS)
