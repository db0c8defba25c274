"""`manifest-patches`: the manual's recipes, what is refused, and where kustomize is no guide."""

import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from metallb_charm.errors import ConfigError
from metallb_charm.kube.objects import Key, key

from ..patch_recipes import CONTROLLER, RECIPES, SPEAKER
from ..samples import node_affinity, override, pod, rendered
from .fuzzing import assert_value_or_refusal, damaged


def patched(text, **options):
    return rendered({"manifest-patches": text} | options)


def pod_problem(spec):
    return f"{SPEAKER}spec: {{template: {{spec: {spec}}}}}"


def container_amount(fields):
    return pod_problem(f"{{containers: [{{name: speaker, {fields}}}]}}")


def container(desired):
    return pod(desired.speaker)["containers"][0]


def ports(desired):
    return {(p["containerPort"], p.get("protocol", "TCP")): p for p in container(desired)["ports"]}


@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe_changes_its_object_and_no_other(name):
    options = {"bgp-backend": "frr-k8s"}
    before, after = rendered(options), patched(RECIPES[name], **options)
    recipe = yaml.safe_load(RECIPES[name])
    target = Key(recipe["kind"], "metallb-system", recipe["metadata"]["name"])
    assert {key(obj) for obj in after.manifest if obj not in before.manifest} == {target}
    assert (before.patched, after.patched) == (set(), {target})


def test_the_recipes_go_together_in_any_namespace():
    desired = patched("---\n".join(RECIPES.values()), namespace="lb", **{"bgp-backend": "frr-k8s"})
    assert set(ports(desired)) == {(9120, "TCP"), (7947, "TCP"), (7947, "UDP")}
    assert container(desired)["livenessProbe"]["httpGet"]["path"] == "/healthz"
    assert container(desired)["livenessProbe"]["failureThreshold"] == 6
    assert "fsGroup" not in pod(desired.controller)["securityContext"]
    assert any("@sha256:" in image for image in desired.images)


@pytest.mark.parametrize(
    ("given", "protocol"), [("", "TCP"), ("protocol: TCP,", "TCP"), ("protocol: UDP,", "UDP")]
)
def test_the_memberlist_ports_are_told_apart(given, protocol):
    desired = patched(container_amount(f"ports: [{{containerPort: 7946, {given} hostPort: 7946}}]"))
    assert len(ports(desired)) == 3
    assert [which for which, port in ports(desired).items() if "hostPort" in port] == [
        (7946, protocol)
    ]


def test_replace_works_in_an_item_and_in_a_list_that_is_not_there_yet():
    volumes = "volumes: [{name: memberlist, emptyDir: {}, $patch: replace}]"
    spec = pod(
        patched(pod_problem(f"{{{volumes}, hostAliases: [$patch: replace, ip: a]}}")).speaker
    )
    assert spec["volumes"][0] == {"name": "memberlist", "emptyDir": {}}
    assert spec["hostAliases"] == [{"ip": "a"}]


def test_values_get_the_types_that_kubernetes_wants():
    env = "env: [{name: A, value: 010}, {name: B, value: no}, {name: C, value: 'null'}]"
    probes = "livenessProbe: {httpGet: {port: 80}}, readinessProbe: {httpGet: {port: web}}"
    found = container(
        patched(container_amount(f"{env}, {probes}, resources: {{limits: {{cpu: 1}}}}"))
    )
    assert [each["value"] for each in found["env"][:3]] == ["010", "no", "null"]
    assert found["livenessProbe"]["httpGet"]["port"] == 80
    assert found["readinessProbe"]["httpGet"]["port"] == "web"
    assert found["resources"] == {"limits": {"cpu": "1"}}
    desired = patched(pod_problem("{volumes: [{name: memberlist, secret: {defaultMode: 0400}}]}"))
    assert pod(desired.speaker)["volumes"][0]["secret"]["defaultMode"] == 256


def test_a_patch_overrides_the_options_and_its_text_stays_text():
    text = "{{ x }} a.metallb-system.svc"
    options = {"node-selector": "zone=a", "image-registry": "mirror.example", "namespace": "lb"}
    patches = [
        pod_problem("{nodeSelector: {zone: b}}"),
        container_amount(f"image: a/b, args: ['{text}']"),
    ]
    desired = patched("\n---\n".join(patches), **options)
    assert pod(desired.speaker)["nodeSelector"]["zone"] == "b"
    assert (container(desired)["image"], container(desired)["args"]) == ("a/b", [text])


def test_the_letter_case_of_a_kind_makes_no_difference():
    text = RECIPES["probes"]
    assert patched(text.replace("DaemonSet", "daemonset")).manifest == patched(text).manifest


def test_a_deleted_object_is_gone_and_counts_as_patched():
    desired = patched("kind: ConfigMap\nmetadata: {name: metallb-excludel2}\n$patch: delete")
    assert desired.patched == {Key("ConfigMap", "metallb-system", "metallb-excludel2")}
    assert desired.patched.isdisjoint(map(key, desired.manifest))


def test_a_custom_kinds_lists_are_replaced():
    header = {"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "a"}}
    options = override(header | {"spec": {"containers": [{"name": "a"}], "size": 1}})
    patch = "kind: Thing\nmetadata: {name: a}\nspec: {containers: [name: b], open: true}"
    (thing,) = [obj for obj in patched(patch, **options).manifest if obj["kind"] == "Thing"]
    assert thing["spec"] == {"containers": [{"name": "b"}], "size": 1, "open": True}


REFUSALS = {
    "patches.yaml": "document 1 needs kind and metadata.name",
    "- {op: remove, path: /spec}": "is a JSON patch",
    "kind: DaemonSet\nmetadata: {name: metallb-speaker}": "not in the manifest; did you mean speak",
    "kind: Ingress\nmetadata: {name: a}": "a patch cannot add an object",
    "kind: IPAddressPool\nmetadata: {name: a}": "write it in network-config",
    "kind: DaemonSet\nmetadata: {name: speaker, namespace: x}": "is not in the namespace 'x'",
    SPEAKER + "apiVersion: v1": "apiVersion must be apps/v1",
    SPEAKER + "spec: {replicas: null}": "spec.replicas is not a known field",
    SPEAKER + "spec: {minReadySeconds: '1'}": "must be a whole number",
    SPEAKER + "spec: {$patch: remove}": "'remove' is not known",
    SPEAKER + "spec: {selector: {matchLabels: {a: b}}}": "spec.selector cannot change",
    SPEAKER + "spec: {template: {metadata: {labels: {app: x}}}}": "needs the pod label app=metallb",
    SPEAKER + "spec: {template: null}": "the result is malformed",
    SPEAKER + "status: {numberReady: 1}": "status cannot be patched",
    SPEAKER + "$patch: replace": "spec.selector cannot change",
    SPEAKER + "$patch: delete": "MetalLB cannot run without it",
    CONTROLLER + "$patch: delete": "MetalLB cannot run without it",
    CONTROLLER + "spec: {replicas: 2}": "replicas must stay 1",
    CONTROLLER + "spec: {replicas: 0}": "replicas must stay 1",
    "kind: Namespace\nmetadata: {name: metallb-system}\n$patch: delete": "cannot run without",
    "kind: CustomResourceDefinition\nmetadata: {name: ipaddresspools.metallb.io}\n"
    "$patch: delete": "cannot run without",
    "kind: Service\nmetadata: {name: metallb-webhook-service}\n"
    "spec: {selector: {a: b}}": "spec.selector cannot change",
    "kind: Secret\nmetadata: {name: metallb-webhook-cert}\nstringData: {a: b}": "put it in data",
    "kind: DaemonSet\nmetadata: {name: speaker, $patch: delete}": "metadata.name cannot change",
    "kind: DaemonSet\nmetadata: {name: speaker, namespace: null}": "is not in the namespace",
    "kind: DaemonSet\nmetadata: {name: speaker, uid: a}": "metadata.uid cannot be patched",
    "kind: DaemonSet\nmetadata: {name: speaker, labels: {metallb-charm/model: a}}": "set by the",
    pod_problem("{hostNetwork: 'false'}"): "hostNetwork must be true or false",
    pod_problem("{containers: {name: speaker}}"): "containers must be a list",
    pod_problem("{containers: [null]}"): "containers[0] is empty",
    pod_problem("{containers: [image: a]}"): "containers[0].name is missing",
    pod_problem("{containers: [name: speeker]}"): "has no image; did you mean speaker?",
    pod_problem("{containers: [name: speaker, name: speaker]}"): "repeats the name",
    pod_problem("{tolerations: [{key: a, $patch: delete}]}"): "tolerations is replaced whole",
    pod_problem(
        f"{{affinity: {json.dumps(yaml.safe_load(node_affinity([('a', 'Gt', 'b')])))}}}"
    ): "Gt",
    container_amount("$patch: delete"): "has no containers",
    container_amount("livenesProbe: {}"): "not a known field; did you mean livenessProbe?",
    container_amount("env: [$patch: replace]"): "would no longer be the speaker",
    container_amount("resources: {limits: {cpu: lots}}"): "is not a quantity",
}


@pytest.mark.parametrize(("text", "message"), REFUSALS.items(), ids=range(len(REFUSALS)))
def test_refusals(text, message):
    with pytest.raises(ConfigError, match=f"^manifest-patches: .*{re.escape(message)}"):
        patched(text)


@settings(max_examples=60)
@given(data=st.data())
def test_any_damaged_object_as_a_patch_gives_a_value_or_a_refusal(data):
    options = {"speaker-affinity": node_affinity([("a", "In", "b")]), "iprange": "192.0.2.0/28"}
    desired = rendered(options)
    obj = data.draw(st.sampled_from([desired.speaker, desired.controller, *desired.manifest[:2]]))
    assert_value_or_refusal(options | {"manifest-patches": json.dumps(damaged(obj, data.draw))})
