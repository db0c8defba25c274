import json

import pytest

from metallb_charm import config
from metallb_charm.kube import scheduling
from metallb_charm.kube.objects import labels
from metallb_charm.kube.scheduling import Node, Taint
from metallb_charm.metallb import components
from metallb_charm.ownership import Owner
from metallb_charm.render import render

from ..samples import REQUIRED, node_affinity

DAEMON, CLEANER = "frr-k8s-daemon", "frr-k8s-statuscleaner"
SPREAD = "{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}"


def workloads(options):
    desired = render(config.parse({"bgp-backend": "frr-k8s"} | options), Owner("net", "metallb"))
    return {each.name: each for each in components.among(desired.manifest)}


def node(name, *taints, **more):
    usual = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "arm64"}
    return Node(name, usual | more, tuple(Taint(key, "", "NoSchedule") for key in taints))


def test_both_of_metallbs_programs_are_told_of_the_backend():
    found = workloads({})
    assert set(found) == {"speaker", "controller", DAEMON, CLEANER}
    assert found["speaker"].backend == found["controller"].backend == "frr-k8s"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "plain edge rack master"),
        ({"speaker-on-control-plane": False}, "plain edge rack"),
        ({"node-selector": "edge=true", "speaker-tolerations": "gpu"}, "edge gpu"),
        (
            {"speaker-affinity": node_affinity([("rack", "Exists")], [("edge", "Exists")])},
            "edge rack",
        ),
        ({"controller-node-selector": "edge=true"}, "plain edge rack master"),
    ],
)
def test_frr_runs_exactly_where_speakers_do(options, expected):
    nodes = [
        *(node("plain"), node("edge", edge="true"), node("rack", rack="a")),
        *(node("gpu", "gpu", edge="true"), node("master", "node-role.kubernetes.io/master")),
    ]
    for name in ("speaker", DAEMON):
        assert scheduling.predict(workloads(options)[name], nodes).names == set(expected.split())


@pytest.mark.parametrize("role", ["speaker", "controller"])
def test_what_is_meant_for_metallbs_own_pods_leaves_frr_alone(role):
    apart = [
        {"topologyKey": "zone"},
        {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"team": "a"}}},
    ]
    plain = workloads({})
    found = workloads(
        {
            f"{role}-affinity": json.dumps({"podAntiAffinity": {REQUIRED: apart}}),
            f"{role}-pod-labels": f"team=a app.kubernetes.io/component={role}",
            f"{role}-pod-annotations": "prometheus.io/scheme=https",
            f"{role}-resources": "{limits: {memory: 20Mi}}",
            "controller-topology-spread": SPREAD,
        }
    )
    assert labels(found[role].template)["team"] == "a"
    assert (found[DAEMON], found[CLEANER]) == (plain[DAEMON], plain[CLEANER])


def test_frr_is_not_evicted_before_its_speaker():
    found = workloads({"speaker-priority-class": "system-node-critical"})
    assert found[DAEMON].pod["priorityClassName"] == "system-node-critical"
    assert "priorityClassName" not in found[CLEANER].pod


def test_the_log_level_reaches_every_program_that_has_one():
    told = {
        (workload.name, container["name"], argument)
        for workload in workloads({"log-level": "debug"}).values()
        for container in workload.containers
        for argument in container.get("args", [])
        if "log-level" in argument
    }
    containers = [(DAEMON, "controller"), (DAEMON, "frr-status"), (CLEANER, CLEANER)]
    containers += [("speaker", "speaker"), ("controller", "controller")]
    assert told == {(*each, "--log-level=debug") for each in containers}


def test_the_registry_and_the_namespace_apply():
    found = workloads({"image-registry": "mirror.example", "namespace": "lb"})
    assert {image.split("/")[0] for each in found.values() for image in each.images} == {
        "mirror.example"
    }
    assert {each.namespace for each in found.values()} == {"lb"}
