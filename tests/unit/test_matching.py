import json
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.cluster import node
from metallb_charm import config
from metallb_charm.config import constraints
from metallb_charm.config.layers import Layer
from metallb_charm.errors import ConfigError, Invalid
from metallb_charm.kube import scheduling, selectors
from metallb_charm.kube.workloads import Workload
from metallb_charm.metallb.components import Component
from metallb_charm.render import placement
from metallb_charm.render.patches import Inputs, OtherPodFields

from ..samples import REQUIRED, node_affinity, pod, rendered

VALUES = ["1", "3", "x", ""]
TESTS = st.one_of(
    st.tuples(
        st.sampled_from("ab"),
        st.sampled_from(["In", "NotIn"]),
        st.lists(st.sampled_from(VALUES), min_size=1),
    ),
    st.tuples(st.sampled_from("ab"), st.sampled_from(["Exists", "DoesNotExist"]), st.just([])),
    st.tuples(
        st.sampled_from("ab"), st.sampled_from(["Gt", "Lt"]), st.sampled_from([["0"], ["2"], ["3"]])
    ),
).map(lambda test: {"key": test[0], "operator": test[1], "values": test[2]})
TERMS = st.lists(
    st.lists(TESTS, min_size=1, max_size=2).map(lambda t: {"matchExpressions": t}),
    min_size=1,
    max_size=3,
)
# Enough values to meet any of those tests that can be met.
EVERY_NODE = [
    {key: value for key, value in zip("ab", pair, strict=True) if value is not None}
    for pair in product([None, *VALUES, "0", "2", "4", "01", "03", "other"], repeat=2)
]


def holds(terms, labels):
    return selectors.any_holds(map(selectors.term, terms), labels)


@given(st.lists(TERMS, min_size=1, max_size=3))
def test_the_sum_of_affinities_holds_exactly_where_each_does(each_layers_terms):
    layers = [
        Layer(f"layer {n}", {"affinity": scheduling.requiring(t)})
        for n, t in enumerate(each_layers_terms)
    ]
    expected = [all(holds(terms, labels) for terms in each_layers_terms) for labels in EVERY_NODE]
    workload = Component({"kind": "DaemonSet", "spec": {"template": {"spec": {"containers": []}}}})
    inputs = Inputs(config.parse({}), "", {("DaemonSet", workload.name): layers}, None, ())
    other_pod_fields = OtherPodFields(None, inputs)
    if any(expected):
        other_pod_fields.patch(workload)
        total = scheduling.node_terms(workload.pod.get("affinity", {}))
        assert [holds(total, labels) for labels in EVERY_NODE] == expected
    else:
        with pytest.raises(ConfigError, match="no node can have"):
            other_pod_fields.patch(workload)


@pytest.mark.parametrize(
    ("options", "tags", "message"),
    [
        (
            {"node-selector": "a=1", "speaker-node-selector": "a=2"},
            "",
            "speaker-node-selector: a=2 conflicts with a=1 in node-selector",
        ),
        ({"node-selector": "kubernetes.io/os=windows"}, "", "node-selector: .* in the manifest"),
        ({"node-selector": "a=1 b=1"}, "tags=^a=1", "node-selector: conflicts with constraints"),
        (
            {
                "node-selector": "z=1",
                "controller-affinity": node_affinity([("a", "In", "2")], [("a", "Gt", "5")]),
            },
            "tags=a=1",
            "controller-affinity: conflicts with constraints, as",
        ),
        (
            {"controller-pod-labels": "component=x"},
            "",
            "controller-pod-labels: component=x conflicts",
        ),
        ({"speaker-pod-labels": "pod-template-generation=1"}, "", "set by Kubernetes"),
        (
            {"speaker-pod-annotations": "prometheus.io/port=1"},
            "",
            "speaker-pod-annotations: .* conflicts",
        ),
        (
            {"speaker-pod-labels": "app.kubernetes.io/name=metallb", "namespace": "net"},
            "",
            "its units",
        ),
        (
            {
                "tolerations": "a:NoExecute",
                "speaker-tolerations": "{key: a, effect: NoExecute, tolerationSeconds: 1}",
            },
            "",
            "speaker-tolerations: tolerationSeconds for a differs from that in tolerations",
        ),
        (
            {"ignore-exclude-lb": True, "metallb-release": "0.13.10"},
            "",
            "ignore-exclude-lb: .* no such flag",
        ),
    ],
)
def test_a_conflict_names_both_sources(options, tags, message):
    with pytest.raises(ConfigError, match=message):
        rendered(options, constraints.from_text(tags))


def test_layers_add():
    desired = rendered(
        {"node-selector": "a=1", "speaker-node-selector": "a=1 b=2", "tolerations": "t t"}
    )
    assert pod(desired.speaker)["nodeSelector"] == {"kubernetes.io/os": "linux", "a": "1", "b": "2"}
    assert pod(desired.controller)["nodeSelector"] == {"kubernetes.io/os": "linux", "a": "1"}
    keys = [each["key"].rpartition("/")[2] for each in pod(desired.speaker)["tolerations"]]
    assert keys == ["master", "control-plane", "t"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tags=k=v arch=arm64 mem=1G", "k=v"),
        ("tags=node.k=a|b,b=", "b= and k In (a, b)"),
        ("tags=node.^k=v", "k NotIn (v)"),
        ("tags=^node.k=v", "node.k NotIn (v)"),
        ("tags=k=1,k=2,pod.a=b,^anti-pod.c=d", "k=2"),
        ("zones=a,b", "failure-domain.beta.kubernetes.io/zone In (a, b)"),
    ],
)
def test_constraints_translate_as_juju_does(text, expected):
    assert list(placement.rules(constraints.from_text(text))) == [f"node has {expected}"]


@pytest.mark.parametrize("text", ["tags=edge", "tag=a=b", "edge", "tags=a=b=c"])
def test_bad_constraints(text):
    with pytest.raises(Invalid, match="tags=key=value"):
        constraints.from_text(text)


def test_only_node_affinity_is_inherited():
    affinity = scheduling.requiring([{}]) | {"podAntiAffinity": {"anything": []}}
    own = {
        "spec": {"template": {"spec": {"affinity": affinity, "nodeSelector": {"arch": "amd64"}}}}
    }
    assert rendered({}, constraints.from_stateful_set(own)).manifest == rendered({}).manifest


@pytest.mark.parametrize(
    ("term", "surges"),
    [
        ({}, False),
        ({"labelSelector": {"matchLabels": {"app": "metallb"}}}, False),
        ({"labelSelector": {"matchLabels": {"app": "database"}}}, True),
        ({"labelSelector": {}, "namespaces": ["elsewhere"]}, True),
    ],
)
def test_the_old_controller_serves_on_unless_it_repels_the_new_one(term, surges):
    affinity = json.dumps({"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone", **term}]}})
    assert (
        "strategy" not in rendered({"controller-affinity": affinity}).controller["spec"]
    ) == surges


def test_the_explanation_counts_each_reason():
    nodes = [node(f"plain-{n}") for n in range(9)]
    nodes += [node(f"edge-{n}", {"edge": "true"}, ["dedicated=edge:NoSchedule"]) for n in range(3)]
    speaker = rendered({"node-selector": "edge=true"}).speaker
    prediction = scheduling.predict(Workload(speaker), map(scheduling.Node.from_object, nodes))
    assert (
        str(prediction) == "0 of 12 nodes: 9 lack edge=true, 3 have taint dedicated=edge:NoSchedule"
    )
