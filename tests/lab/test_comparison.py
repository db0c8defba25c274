"""The charm's own comparison, against the API server: does a write make a new pod template?"""

import json
import random
from collections import Counter

import pytest

from metallb_charm.change import drift
from metallb_charm.errors import ConfigError
from metallb_charm.kube.client import Cluster
from metallb_charm.kube.workloads import Workload

from ..samples import OWNER, REQUIRED, ROLE, node_affinity, rendered
from .helpers import HOME

PAIRS = ["", f"{ROLE}=", "zone=a", "zone=", f"zone=a,{ROLE}=", "rank=0", "ssd=false", "{}"]
PAIRS += ["protocol=TCP", "name=", "value="]  # which are names of fields too
TOLERATIONS = ["", "[]", "gpu:NoSchedule", "gpu=:NoSchedule", "gpu=0:NoSchedule", "gpu"]
TOLERATIONS += [
    json.dumps([{"key": "gpu", "effect": "NoExecute", **more}])
    for more in ({}, {"value": ""}, {"tolerationSeconds": 0}, {"tolerationSeconds": 5})
]
APART = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"role": ""}}}
AFFINITIES = ["", "{}", node_affinity([(ROLE, "Exists")]), node_affinity([("zone", "In", "")])]
AFFINITIES += [
    json.dumps({"podAntiAffinity": {REQUIRED: [APART | more]}})
    for more in ({}, {"namespaceSelector": {}}, {"labelSelector": {}}, {"namespaces": []})
]
CPU = ["", "{}", *(f"{{requests: {{cpu: {each}}}}}" for each in ("0", "0m", "1", "1000m"))]
OPTIONS = {
    **{
        f"{role}-{field}": values
        for role in ("speaker", "controller")
        for field, values in {
            "node-selector": PAIRS,
            "pod-labels": PAIRS,
            "pod-annotations": PAIRS,
            "tolerations": TOLERATIONS,
            "affinity": AFFINITIES,
            "resources": CPU,
        }.items()
    },
    "image-pull-secrets": ["", "one", "one,two", "two,one"],
    "log-level": ["", "info", "debug"],
}
# What a patch may set, in a pod and in its container. None is for not setting it.
POD_FIELDS = {
    "hostPID": [False, True],
    "shareProcessNamespace": [False],
    "enableServiceLinks": [False, True],
    "automountServiceAccountToken": [True],
    "priorityClassName": [""],
    "dnsPolicy": ["", "ClusterFirst", "Default"],
    "schedulerName": ["", "default-scheduler"],
    "terminationGracePeriodSeconds": [0, 30],
    "securityContext": [{}, {"runAsGroup": 0}, {"supplementalGroups": []}],
    "affinity": [{}],
    "dnsConfig": [{}, {"searches": []}],
    "hostAliases": [[]],
    "imagePullSecrets": [[]],
}
CONTAINER_FIELDS = {
    "stdin": [False, True],
    "workingDir": ["", "/"],
    "imagePullPolicy": ["", "IfNotPresent", "Always"],
    "resources": [{}, {"limits": {}}, {"limits": {"memory": "0"}}],
    "lifecycle": [{}],
    "envFrom": [[]],
    "env": [[{"name": "X", "value": value}] for value in ("", "0")] + [[{"name": "X"}]],
    "securityContext": [{"privileged": False}, {"runAsUser": 0}, {"seLinuxOptions": {}}],
    "readinessProbe": [{"successThreshold": 0}, {"successThreshold": 1}, {"successThreshold": 2}],
}


def patches(fields):
    def of(kind, name):
        pod = {k: v for k, v in fields.items() if k in POD_FIELDS}
        container = {k[1:]: v for k, v in fields.items() if k not in POD_FIELDS}
        pod["containers"] = [{"name": name, **container}]
        return {"kind": kind, "metadata": {"name": name}, "spec": {"template": {"spec": pod}}}

    return "\n---\n".join(
        map(json.dumps, [of("DaemonSet", "speaker"), of("Deployment", "controller")])
    )


def configs(rng):
    """Yield configs that differ from the one before in a value or two, with their workloads."""
    choices = {**POD_FIELDS, **{f".{name}": values for name, values in CONTAINER_FIELDS.items()}}
    options, fields = {}, {}
    while True:
        trial, patched = dict(options), dict(fields)
        for _ in range(rng.choice([1, 1, 2])):
            target, known = (trial, OPTIONS) if rng.random() < 0.5 else (patched, choices)
            name = rng.choice(sorted(known))
            if target.pop(name, None) is None or rng.random() < 0.5:
                target[name] = rng.choice(known[name])
        try:
            desired = rendered({**trial, "manifest-patches": patches(patched)})
        except ConfigError:
            continue
        options, fields = trial, patched
        yield (options, fields), [desired.speaker, desired.controller]


def assert_foreseen(lab, seed, pairs):
    lab.add_namespace(HOME)
    cluster, tally, before = Cluster(str(lab.api.kubeconfig)), Counter(), None
    for _, (config, workloads) in zip(range(pairs), configs(random.Random(seed)), strict=False):
        for wanted in (drift.stamped(obj, OWNER) for obj in workloads):
            live = cluster.refresh(wanted) or {}
            if drift.is_current(wanted, live):
                continue
            stored = cluster.apply(wanted)
            assert drift.is_current(wanted, stored), config
            if live:
                changes = [c for c in drift.changes(wanted, live) if "template" in c.path]
                is_new = Workload(stored).template != Workload(live).template
                assert bool(changes) == is_new, f"{changes}\n{before}\n{config}"
                tally[is_new] += 1
        before = config
    assert min(tally[True], tally[False]) > pairs / 10, "both verdicts have to be tried"


def test_a_new_template_is_foreseen_exactly_when_the_server_makes_one(empty_lab):
    assert_foreseen(empty_lab, 0, 250)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(1, 5))
def test_many_more_templates_are_foreseen(empty_lab, seed):
    assert_foreseen(empty_lab, seed, 1000)
