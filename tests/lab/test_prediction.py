"""The prediction against the real DaemonSet controller and scheduler, on random placements."""

import json
import random

import pytest

from lab.api import eventually
from lab.cluster import node
from metallb_charm.config import constraints
from metallb_charm.errors import ConfigError
from metallb_charm.kube import scheduling
from metallb_charm.kube.workloads import Workload

from ..samples import REQUIRED, pod, rendered
from .helpers import thing

LABELS = {"zone": ["a", "b", "c"], "edge": ["true", ""], "rank": ["1", "5", "010", "20", "high"]}
EFFECTS = ["NoSchedule", "PreferNoSchedule", "NoExecute"]
OPERATORS = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
AUTOMATIC = [
    *("not-ready", "unreachable", "disk-pressure", "memory-pressure", "pid-pressure"),
    *("unschedulable", "network-unavailable"),
]
TAINT_KEYS = ["gpu", "team", "node-role.kubernetes.io/control-plane"]
TAINT_KEYS += [f"node.kubernetes.io/{key}" for key in AUTOMATIC]
NODES = len(TAINT_KEYS) * len(EFFECTS) + 6
PLACEMENTS = 20


def random_node(rng, number):
    """Between them, the nodes have every taint key with every effect."""
    labels = {key: rng.choice(values) for key, values in LABELS.items() if rng.random() < 0.75}
    pairs = [(key, effect) for key in TAINT_KEYS for effect in EFFECTS]
    chosen = {*pairs[number : number + 1], *rng.sample(pairs[:6], rng.choice([0, 0, 0, 1]))}
    taints = [f"{key}={rng.choice(['', 'x', 'y'])}:{effect}" for key, effect in sorted(chosen)]
    made = node(f"n{number}", labels, taints)
    made["spec"]["unschedulable"] = number == NODES - 1 or rng.random() < 0.1
    return made


def random_test(rng, operator):
    key = "rank" if operator in ("Gt", "Lt") else rng.choice(list(LABELS))
    values = {"In": rng.sample(LABELS[key], 2), "NotIn": rng.sample(LABELS[key], 1)}
    values |= {"Gt": [rng.choice(["1", "9"])], "Lt": [rng.choice(["10", "11"])]}
    return {"key": key, "operator": operator, "values": values.get(operator, [])}


def random_options(rng, number):
    terms = [
        {
            "matchExpressions": [
                random_test(rng, op) for op in rng.sample(OPERATORS, rng.randint(1, 2))
            ]
        }
        for _ in range(rng.randint(0, 1))
    ]
    if number % 10 < 6:  # each operator in turn, so that even a short run has them all
        terms.append({"matchExpressions": [random_test(rng, OPERATORS[number % 10])]})
    elif number % 10 < 8:
        operator, name = OPERATORS[number % 2], f"n{rng.randrange(NODES)}"
        terms.append(
            {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]}
        )
    tolerations = [
        {"key": key, "value": rng.choice(["", "x"]), "effect": rng.choice(["", *EFFECTS])}
        for key in rng.sample(TAINT_KEYS, rng.randint(0, 5))
    ]
    if rng.random() < 0.15:
        tolerations.append({"operator": "Exists", "effect": rng.choice(["", *EFFECTS])})
    affinity = json.dumps(
        {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}} if terms else {}
    )
    key = rng.choice(list(LABELS))
    return {
        "node-selector": f"{key}={rng.choice(LABELS[key])}" if rng.random() < 0.25 else "",
        "tolerations": json.dumps(tolerations),
        "speaker-affinity": affinity,
        "controller-affinity": affinity,
        "speaker-on-control-plane": rng.random() < 0.5,
    }


def random_placement(rng, number):
    while True:
        try:
            inherited = constraints.from_text(
                rng.choice(["", "", "tags=zone=a|b", "tags=^edge=true"])
            )
            return rendered(random_options(rng, number), inherited)
        except ConfigError:  # the layers contradict each other
            continue


def launch(lab, workload, name):
    """Run a workload under a name of its own, so that many can share the nodes."""
    labels = {"trial": name}
    spec = {**pod(workload), "serviceAccountName": "default"}
    spec["containers"] = [{"name": "main", "image": "metallb"}]
    template = {"metadata": {"labels": labels}, "spec": spec}
    body = {"selector": {"matchLabels": labels}, "template": template}
    return lab.api.create(thing(workload["kind"], name, "trials", "apps/v1", spec=body))


def chosen_by_daemon_set_controller(lab, name):
    def targets():
        status = lab.api.get("DaemonSet", name, "trials")["status"]
        pods = lab.api.list("Pod", "trials", f"trial={name}")
        return (
            status.get("observedGeneration")
            and len(pods) == status["desiredNumberScheduled"]
            and [pods]
        )

    (pods,) = eventually(targets, f"the pods of {name}")
    terms = (p["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] for p in pods)
    return {each[0]["matchFields"][0]["values"][0] for each in terms}


def chosen_by_scheduler(lab, name):
    def decided():
        return [
            p
            for p in lab.api.list("Pod", "trials", f"trial={name}")
            if p["status"].get("conditions")
        ]

    return eventually(decided, f"the pod of {name}")[0]["spec"].get("nodeName")


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 15))]
)
def test_prediction_equals_kubernetes(empty_lab, seed):
    lab, rng = empty_lab, random.Random(seed)
    lab.add_namespace("trials")
    lab.add_nodes(*(random_node(rng, number) for number in range(NODES)))
    nodes = [scheduling.Node.from_object(obj) for obj in lab.api.list("Node")]
    outcomes = set()
    for number in range(PLACEMENTS):
        desired = random_placement(rng, number)
        made = [
            launch(lab, desired.speaker, f"s{number}"),
            launch(lab, desired.controller, f"c{number}"),
        ]
        predicted = scheduling.predict(Workload(desired.speaker), nodes).names
        assert chosen_by_daemon_set_controller(lab, f"s{number}") == predicted, pod(desired.speaker)
        eligible = scheduling.predict(Workload(desired.controller), nodes).names
        assert chosen_by_scheduler(lab, f"c{number}") in (eligible or {None}), pod(
            desired.controller
        )
        outcomes.add(predicted)
        for workload in made:
            lab.api.delete(workload)
    assert len(outcomes) > PLACEMENTS // 2
