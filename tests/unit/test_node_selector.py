"""The charm's main path in Scenario: `node-selector` and `tolerations` reach MetalLB's pods."""

from dataclasses import replace

from ops import testing

from charm import MetallbCharm

TOLERATION = {"key": "dedicated", "operator": "Equal", "value": "edge", "effect": "NoSchedule"}


def test_the_selector_and_the_toleration_reach_the_pods(memory):
    """`memory` is an in-memory cluster, where edge-1 and edge-2 are labelled and tainted."""
    context = testing.Context(MetallbCharm)
    config = {
        "iprange": "192.0.2.240-192.0.2.250",
        "node-selector": "edge=true",
        "tolerations": "dedicated=edge:NoSchedule",
    }

    state = context.run(context.on.install(), testing.State(leader=True, config=config))

    assert state.unit_status.name == "active"
    for kind, name in (("DaemonSet", "speaker"), ("Deployment", "controller")):
        pod = memory.get(kind, name, "metallb-system")["spec"]["template"]["spec"]
        assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", "edge": "true"}
        assert TOLERATION in pod["tolerations"]
    assert memory.nodes_with("speaker") == ["edge-1", "edge-2"]

    narrowed = replace(state, config=config | {"speaker-node-selector": "zone=a"})
    state = context.run(context.on.config_changed(), narrowed)

    assert state.unit_status.name == "active"
    assert memory.nodes_with("speaker") == ["edge-1"]
