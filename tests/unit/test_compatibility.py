"""Today's code against each earlier release's own."""

import json
import subprocess
import sys

import pytest
import yaml

from lab.hooks import CHECKOUT
from metallb_charm import bundle
from metallb_charm.live import record

from ..samples import REQUIRED, node_affinity

# Written against the charm that wrote format 1, with only the imports that it promised to keep.
PROGRAM = """
import json, sys
from metallb_charm import config, errors
from metallb_charm.cli.main import main
from metallb_charm.ownership import Owner
from metallb_charm.render import render

assert issubclass(errors.ConfigError, errors.Blocked)
assert errors.Invalid and errors.Waiting
made = render(config.parse(json.load(sys.stdin)), Owner("net", "metallb"), None, {"rack-a": "pw"})
print(json.dumps({
    "objects": [*made.manifest, *made.network],
    "workloads": [made.speaker, made.controller],
    "images": made.images,
    "namespace": made.config.namespace,
    "owner": made.owner.labels,
    "sources": [layer.source for layer in made.layers_of(made.speaker)],
}))
"""
EVERY_OPTION = {
    "node-selector": "edge=true",
    "speaker-node-selector": "zone=a",
    "controller-node-selector": "disk=ssd",
    "tolerations": "dedicated=edge:NoSchedule",
    "speaker-tolerations": "gpu",
    "controller-tolerations": "slow:NoExecute",
    "speaker-affinity": node_affinity([("rack", "In", "a", "b")], [("spare", "Exists")]),
    "controller-affinity": json.dumps({"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone"}]}}),
    "controller-topology-spread": "{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule}",
    "speaker-pod-labels": "team=net",
    "controller-pod-labels": "team=ip",
    "speaker-pod-annotations": "note=1",
    "controller-pod-annotations": "note=2",
    "speaker-priority-class": "system-node-critical",
    "controller-priority-class": "system-cluster-critical",
    "speaker-resources": "{requests: {cpu: 100m}, limits: {memory: 100Mi}}",
    "controller-resources": "{requests: {cpu: 0.5}}",
    "speaker-on-control-plane": False,
    "ignore-exclude-lb": True,
    "namespace": "lb",
    "image-registry": "mirror.example:5000/k8s",
    "image-pull-secrets": "one two",
    "log-level": "warn",
    "load-balancer-class": "example.com/lb",
    "iprange": "192.0.2.0/28 192.0.2.32-192.0.2.40",
    "l2-interfaces": "eth1",
    "l2-node-selector": "edge=true",
    "network-config": (CHECKOUT / "examples" / "bgp-racks.yaml").read_text(),
}


def rendered_by(checkout, options):
    command = [sys.executable, "-c", PROGRAM]
    text = json.dumps(options).encode()
    return json.loads(subprocess.check_output(command, input=text, cwd=checkout / "src"))


def assert_nothing_changed(earlier_release, options):
    then, now = rendered_by(earlier_release, options), rendered_by(CHECKOUT, options)
    objects = now.pop("objects")
    # The one change since: the webhook's Service selects no other chart's `controller` pods.
    for obj in then["objects"]:
        if obj["kind"] == "Service" and obj["spec"]["selector"] == {"component": "controller"}:
            obj["spec"]["selector"]["app"] = "metallb"
    assert [obj for obj in then.pop("objects") if obj not in objects] == []
    assert now == then


@pytest.mark.parametrize(
    "options",
    [{"metallb-release": each} for each in ("v0.13.10", "v0.14.9", "v0.15.3", "v0.16.1")]
    + [EVERY_OPTION],
    ids=lambda options: options.get("metallb-release", "every option"),
)
def test_the_same_config_renders_every_object_as_it_did(earlier_release, options):
    assert_nothing_changed(earlier_release, options)


@pytest.mark.parametrize("flavour", ["frr", "frr-k8s"])
def test_an_override_renders_as_it_did(earlier_release, official, flavour):
    text = (official / "v0.16.1" / f"metallb-{flavour}.yaml").read_text()
    assert_nothing_changed(earlier_release, EVERY_OPTION | {"manifest-override": text})


def test_options_and_actions_keep_their_types_and_defaults(earlier_release):
    def declared(checkout):
        options = yaml.safe_load((checkout / "config.yaml").read_text())["options"]
        actions = yaml.safe_load((checkout / "actions.yaml").read_text())
        for action, details in actions.items():
            options[action] = {}
            options |= {(action, k): v for k, v in details.get("params", {}).items()}
        return {(name, each.get("type"), each.get("default")) for name, each in options.items()}

    assert declared(earlier_release) <= declared(CHECKOUT)


@pytest.mark.parametrize("earlier_release", ["format-2"], indirect=True)
def test_each_default_that_is_newer_than_the_record_is_known_to_it(earlier_release):
    declared = yaml.safe_load((earlier_release / "config.yaml").read_text())["options"]
    defaults = bundle.defaults().items()
    later = {name: str(value) for name, value in defaults if value != "" and name not in declared}
    assert later == record.LATER_OPTIONS
