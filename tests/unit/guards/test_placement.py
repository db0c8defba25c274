import pytest
import yaml

from ...lab.helpers import EDGE_TAINT, EXCLUDE, HOME, RANGE
from ...samples import REQUIRED, override
from .helpers import (
    EVERYONE,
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
