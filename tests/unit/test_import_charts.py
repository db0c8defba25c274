"""`helm template`, `import` and `render` in a row, with real Helm and MetalLB's own charts."""

import os
import random
from pathlib import Path

import pytest
import yaml

from metallb_charm import bundle
from metallb_charm.adoption import losses, source
from metallb_charm.adoption.carry import carry

from .. import charts
from ..behaviour import assert_behaves_like
from ..samples import OWNER, node_affinity, pod, rendered

pytestmark = [pytest.mark.charts, pytest.mark.parametrize("release", bundle.releases())]
MORE_VALUES = "METALLB_VALUES"  # a folder of values files, to try beside the generated ones

SIDECAR = {"name": "shipper", "image": "example.com/shipper:1", "args": ["--to", "logs:514"]}
SIDECAR["env"] = [{"name": "A", "value": "010"}, {"name": "B", "value": "$(A)"}]
EITHER = {
    "logLevel": ["debug", "warn", "none"],
    "image.repository": ["mirror.example:5000/k8s/metallb/{role}", "registry.example/lb-{role}"],
    "image.tag": ["{release}@sha256:" + "ab" * 32],
    "image.pullPolicy": ["Always", "IfNotPresent", "Never"],
    "resources": [{"limits": {"cpu": 1, "memory": "100Mi"}}, {"requests": {"cpu": 0.5}}],
    "nodeSelector": [{"edge": "true"}, {"rack": "010", "node-role.kubernetes.io/lb": ""}],
    "tolerations": [
        [{"operator": "Exists"}],
        [{"key": "dedicated", "value": "no", "effect": "NoSchedule"}, {"key": "bare"}],
        [{"key": "node-role.kubernetes.io/master", "operator": "Exists", "effect": "NoSchedule"}],
    ],
    "affinity": [yaml.safe_load(node_affinity([("rack", "In", "1", "y")], [("a", "Gt", "3")]))],
    "priorityClassName": ["system-node-critical"],
    "runtimeClassName": ["runc"],
    "podAnnotations": [{"note": "a, b: c\nd"}, {"prometheus.io/scrape": "false"}],
    "labels": [{"team": "net", "tier": "1e3"}],
    "securityContext": [{"runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}],
    "livenessProbe.enabled": [False],
    "livenessProbe.timeoutSeconds": [5],
    "readinessProbe.initialDelaySeconds": [0, 30],
    "readinessProbe.periodSeconds": [2],
    "serviceAccount.name": ["own-{role}"],
    "extraContainers": [[SIDECAR]],
}
CHOICES = {
    **{
        f"{role}.{path}": each
        for path, each in EITHER.items()
        for role in ("speaker", "controller")
    },
    "nameOverride": ["lb"],
    "fullnameOverride": ["edge"],
    "imagePullSecrets": [[{"name": "one"}, {"name": "two"}]],
    "loadBalancerClass": ["example.com/lb"],
    "prometheus.scrapeAnnotations": [True],
    "prometheus.metricsPort": [7500],
    "prometheus.secureMetricsPort": [9443 + 1],
    "tls.minVersion": ["VersionTLS12"],
    "tls.speakerMetricsTLSSecret": ["metrics-tls"],
    "controller.tlsMinVersion": ["VersionTLS13"],
    "controller.strategy": [{"type": "Recreate"}],
    "speaker.updateStrategy": [{"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 2}}],
    "speaker.tolerateMaster": [False],
    "speaker.ignoreExcludeLB": [True],
    "speaker.memberlist.enabled": [False],
    "speaker.memberlist.mlBindPort": [7947],
    "speaker.memberlist.mlBindAddrOverride": ["0.0.0.0"],
    "speaker.memberlist.mlSecretKeyPath": ["/etc/key"],
    "speaker.excludeInterfaces.enabled": [False],
}


def generated(seed, release):
    chance, values = random.Random(seed), {}
    chosen = chance.sample(sorted(CHOICES), chance.randint(3, 25))
    if "speaker.memberlist.enabled" in chosen:  # the chart refuses the two together
        chosen = [path for path in chosen if path != "speaker.nodeSelector"]
    settings = {path: chance.choice(CHOICES[path]) for path in chosen}
    if chance.random() < 0.5:
        settings |= {"speaker.frr.enabled": False, "frrk8s.enabled": False}
    for path, value in settings.items():
        *parents, last = path.split(".")
        place = values
        for parent in parents:
            place = place.setdefault(parent, {})
        is_text = isinstance(value, str)
        place[last] = value.format(role=path.split(".")[0], release=release) if is_text else value
    return values


def imported(helm, release, values):
    text = helm("template", "metallb", charts.official(release), "-n", "lb", values=values)
    found = source.from_text(text, "helm", None)
    return found.objects, carry(found, OWNER)


def assert_round_trip(objects, result):
    desired = rendered(result.options)
    assert desired.config.namespace == "lb"
    assert_behaves_like(desired.speaker, charts.workload(objects, "DaemonSet"))
    assert_behaves_like(desired.controller, charts.workload(objects, "Deployment"))
    lost = losses.changes(objects, desired)
    assert [line for line in lost if "backend frr would become native" not in line] == []


def test_a_plain_chart_needs_no_patch(helm, release):
    objects, result = imported(helm, release, charts.NATIVE)
    assert result.options == {"namespace": "lb", "metallb-release": release}
    assert_round_trip(objects, result)


def test_the_charts_default_backend(helm, release):
    objects, result = imported(helm, release, {})
    assert_round_trip(objects, result)
    if "frr-k8s" in bundle.backends(release):
        assert result.options["bgp-backend"] == "frr-k8s"
    else:
        assert result.options == {"namespace": "lb", "metallb-release": release}
        assert "FRR mode is imported as native" in result.notes[0]


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 150), marks=pytest.mark.long)], ids=["few", "many"]
)
def test_generated_values_round_trip(helm, release, seeds):
    for seed in seeds:
        values = generated(f"{release} {seed}", release)
        print(seed, values)
        objects, result = imported(helm, release, values)
        assert [note for note in result.notes if note.startswith("Not carried")] == []
        assert_round_trip(objects, result)


def test_frr_k8s_keeps_its_own_values(helm, release):
    own = {"resources": {"limits": {"memory": "1Gi"}}, "logLevel": "debug", "runtimeClassName": "a"}
    own["frr"] = {"acceptIncomingBGPConnections": True}
    values = {"frrk8s": {"enabled": True}, "speaker": {"frr": {"enabled": False}}}
    _, result = imported(helm, release, values | {"frr-k8s": {"frrk8s": own}})
    manifest = {obj["metadata"]["name"]: obj for obj in rendered(result.options).manifest}
    if "frr-k8s" not in bundle.backends(release):
        assert "frr-k8s-daemon" not in manifest
        return
    daemon = pod(manifest["frr-k8s-daemon"])
    assert daemon["containers"][0]["resources"] == own["resources"]
    assert "--log-level=debug" in daemon["containers"][0]["args"]
    assert daemon["runtimeClassName"] == "a"
    assert "-p 0" not in manifest["frr-k8s-frr-startup"]["data"]["daemons"]


def test_values_files_round_trip(helm, release):
    """The chart's own, and those of an umbrella chart, which has them under `metallb`."""
    more = sorted(Path(os.environ[MORE_VALUES]).glob("*.yaml")) if MORE_VALUES in os.environ else []
    for path in [charts.official(release) / "values.yaml", *more]:
        values = yaml.safe_load(path.read_text()) or {}
        try:
            objects, result = imported(helm, release, values.get("metallb") or values)
        except charts.HelmFailed:
            assert path in more
            print("not for this chart:", path.name)
        else:
            print("tried:", path.name)
            assert_round_trip(objects, result)
