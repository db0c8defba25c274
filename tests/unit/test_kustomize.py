"""`manifest-patches` against `kubectl kustomize`, over seeded random patches."""

import copy
import json
import random
import subprocess

import pytest
import yaml

from lab import binaries
from metallb_charm.kube.objects import key

from ..conftest import unavailable
from ..samples import override, pod, rendered

CASES = 40  # objects of each kind in one run of kubectl
DELETE, REPLACE = {"$patch": "delete"}, {"$patch": "replace"}


@pytest.fixture(scope="module")
def kubectl():
    try:
        return binaries.control_plane() / "kubectl"
    except binaries.Unavailable as advice:
        unavailable(f"no kubectl: {advice}")


def kustomized(kubectl, folder, objects, patches):
    # As JSON, since kustomize and PyYAML disagree about which words need quotes.
    (folder / "base.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    settings = {"resources": ["base.yaml"], "patches": [{"patch": json.dumps(p)} for p in patches]}
    (folder / "kustomization.yaml").write_text(json.dumps(settings))
    output = subprocess.check_output([kubectl, "kustomize", folder])
    return {key(obj): obj for obj in yaml.load_all(output, yaml.CSafeLoader)}


class Maker(random.Random):
    """Makes objects, and with `is_patch`, patches of them. Few names, so that they often meet."""

    is_patch = False

    def some(self, **fields):
        chosen = {name: value for name, value in fields.items() if self.random() < 0.6}
        if self.is_patch:
            chosen |= {name: None for name in fields if self.random() < 0.1}
        return chosen

    def map(self, **fields):
        directive = self.choice([DELETE, REPLACE, *[{}] * 6]) if self.is_patch else {}
        return DELETE if directive is DELETE else self.some(**fields) | directive

    def word(self):
        return self.choice(["a", "b", "true", "010", "x y", ""])

    def texts(self):
        return self.map(one=self.word(), two=self.word(), three=self.word())

    def keyed(self, identities, rest):
        items = [each | rest() for each in self.sample(identities, self.randint(1, 3))]
        if self.is_patch and self.random() < 0.3:
            items[0] |= DELETE
        return items

    def named(self, rest, field="name"):
        return self.keyed([{field: name} for name in "abcd"], rest)

    def ports(self, field, protocols):
        identities = [{field: number} | each for number in (53, 80, 7946) for each in protocols]
        return self.keyed(identities, lambda: self.some(name=self.choice("pq")))

    def container(self, protocols):
        probe = {"exec": {"command": [self.word()]}, "periodSeconds": self.randint(1, 9)}
        return {"image": self.choice("ij")} | self.some(
            args=[self.word() for _ in range(self.randint(0, 2))],
            env=self.named(lambda: self.some(value=self.word())),
            ports=self.ports("containerPort", protocols),
            volumeMounts=self.named(lambda: {"name": self.choice("vw")}, "mountPath"),
            volumeDevices=self.named(lambda: {"name": self.choice("vw")}, "devicePath"),
            livenessProbe=self.map(**probe),
            securityContext=self.map(privileged=self.random() < 0.5, runAsUser=self.randint(0, 2)),
            resources=self.map(requests=self.map(cpu=f"{self.randint(1, 9)}m", memory="64Mi")),
        )

    def workload(self, protocols):
        rules = [
            {"topologyKey": topology, "whenUnsatisfiable": when}
            for topology in "ab"
            for when in ("DoNotSchedule", "ScheduleAnyway")
        ]
        spec = self.some(
            initContainers=self.named(lambda: self.container(protocols)),
            nodeSelector=self.texts(),
            tolerations=[{"key": self.choice("abc")} for _ in range(self.randint(0, 2))],
            volumes=self.named(lambda: self.some(secret=self.map(secretName=self.choice("st")))),
            imagePullSecrets=self.named(dict),
            hostAliases=self.named(lambda: self.some(hostnames=[self.word()]), "ip"),
            topologySpreadConstraints=self.keyed(rules, lambda: {"maxSkew": self.randint(1, 3)}),
            runtimeClassName=self.choice("rs"),
        )
        spec["containers"] = self.named(lambda: self.container(protocols))
        template = {"spec": spec, "metadata": self.some(annotations=self.texts())}
        if self.is_patch:
            return {"spec": {"template": template} | self.some(minReadySeconds=self.randint(0, 9))}
        spec["containers"].append({"name": "z", "image": "z"})
        template["metadata"]["labels"] = {"app": "x"}
        return {"spec": {"template": template, "selector": {"matchLabels": {"app": "x"}}}}

    def object(self, kind, number):
        # kustomize ignores a patch of ports that some give a protocol and others do not.
        protocols = [{}] if number % 2 else [{"protocol": "TCP"}, {"protocol": "UDP"}]
        if kind == "ConfigMap":
            body = self.some(data=self.texts(), immutable=False)
        elif kind == "Service":
            body = {
                "spec": self.some(ports=self.ports("port", protocols), externalIPs=[self.word()])
            }
        else:
            body = self.workload(protocols)
        metadata = {"name": f"case-{number}", "namespace": "metallb-system"}
        version = "v1" if kind in ("ConfigMap", "Service") else "apps/v1"
        header = {"apiVersion": version, "kind": kind}
        return header | {"metadata": metadata | self.some(labels=self.texts())} | body


def with_list_directives(maker, patch, obj):
    """Replace or delete some lists. kustomize garbles that where the list is not there yet."""
    if obj["kind"] == "Service":
        ours, theirs, fields = patch["spec"], obj["spec"], ["ports"]
    elif obj["kind"] != "ConfigMap":
        ours, theirs, fields = pod(patch), pod(obj), ["volumes", "hostAliases", "imagePullSecrets"]
    else:
        return patch
    for field in fields:
        if ours.get(field) and theirs.get(field) and maker.random() < 0.4:
            kept = [item for item in ours[field] if "$patch" not in json.dumps(item)]
            ours[field] = maker.choice([[DELETE], [*kept, REPLACE], [REPLACE, *kept]])
    return patch


def assert_same_as_kustomize(kubectl, folder, options, patches):
    before = rendered(options).manifest
    after = rendered(options | {"manifest-patches": json.dumps(patches)}).manifest
    targets = set(map(key, patches))
    expected = kustomized(kubectl, folder, [o for o in before if key(o) in targets], patches)
    found = {key(obj): obj for obj in after if key(obj) in targets}
    assert found.keys() == expected.keys()
    for each in expected:
        assert found[each] == expected[each], [p for p in patches if key(p) == each]
    assert sum(obj not in before for obj in found.values()) > len(targets) / 2


@pytest.mark.parametrize("kind", ["DaemonSet", "Deployment", "Service", "ConfigMap"])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 9))]
)
def test_random_patches(kubectl, tmp_path, kind, seed):
    maker = Maker(f"{kind} {seed}")
    objects = [maker.object(kind, number) for number in range(CASES)]
    options = override(*copy.deepcopy(objects))
    objects = [obj for obj in rendered(options).manifest if key(obj) in map(key, objects)]
    maker.is_patch = True
    patches = [
        with_list_directives(maker, maker.object(kind, number), obj)
        for number, obj in enumerate(objects)
    ]
    patches[-1] |= DELETE
    assert_same_as_kustomize(kubectl, tmp_path, options, patches)


def test_several_patches_of_metallbs_own_objects(kubectl, tmp_path):
    def patch(version, kind, name, **body):
        namespace = {} if "Webhook" in kind else {"namespace": "metallb-system"}
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name} | namespace} | body

    def speaker(**container):
        template = {"spec": {"containers": [{"name": "speaker"} | container]}}
        return patch("apps/v1", "DaemonSet", "speaker", spec={"template": template})

    hooks = [{"name": "bgppeersvalidationwebhook.metallb.io", "failurePolicy": "Ignore"}]
    patches = [
        speaker(ports=[{"containerPort": 7946, "protocol": "UDP", "hostPort": 7946}]),
        speaker(env=[{"name": "A", "value": "1"}], livenessProbe=None),
        speaker(env=[{"name": "A", "value": "2"}, {"name": "METALLB_HOST"} | DELETE]),
        patch("v1", "Service", "metallb-webhook-service", spec={"ports": [{"port": 8443}]}),
        patch("v1", "ConfigMap", "metallb-excludel2", data={"other": "x"} | REPLACE),
        patch("v1", "ServiceAccount", "speaker", imagePullSecrets=[{"name": "a"}]),
        patch("rbac.authorization.k8s.io/v1", "Role", "pod-lister", rules=[{"verbs": ["get"]}]),
        patch(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            "metallb-webhook-configuration",
            webhooks=hooks,
        ),
    ]
    assert_same_as_kustomize(kubectl, tmp_path, {}, patches)
