"""`metallb-charm import` and the losses of an adoption, on objects that are like a chart's."""

import copy
import json
import random
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from metallb_charm import bundle
from metallb_charm.adoption import losses, source
from metallb_charm.adoption.carry import carry
from metallb_charm.adoption.differences import differences, merge_patch
from metallb_charm.errors import ConfigError
from metallb_charm.kube import scheduling, strategic_merge
from metallb_charm.kube.workloads import Workload

from ..charts import like_a_chart, workload
from ..samples import OWNER, REQUIRED, peer, pod, pool, rendered, resource
from .importing import PASSWORD, PLAIN, assert_round_trip, program

LIMITS = {"limits": {"cpu": "500m", "memory": "100Mi"}}


def edited(kind="DaemonSet", container=None, objects=None, **pod_fields):
    objects = objects or like_a_chart()
    pod(workload(objects, kind))["containers"][0].update(container or {})
    pod(workload(objects, kind)).update(pod_fields)
    return objects


@pytest.mark.parametrize("release", bundle.releases())
@pytest.mark.parametrize("installer", [like_a_chart, bundle.objects])
def test_an_untouched_installation_needs_only_its_release(command, installer, release):
    options, _ = command(installer(release))
    assert options == PLAIN | {"metallb-release": release}


def test_what_an_option_can_say_needs_no_patch(command):
    objects = like_a_chart(namespace="lb")
    for kind in ("DaemonSet", "Deployment"):
        container = program(objects, kind)
        container["args"] = ["--port=9120", "--log-level=debug", "--lb-class=example.com/lb"]
        container["image"] = container["image"].replace("quay.io", "mirror.example:5000/k8s")
        selector = {"kubernetes.io/os": "linux", "rack": "010"}
        edited(kind, {"resources": LIMITS}, objects, nodeSelector=selector, priorityClassName="lb")
        edited(kind, None, objects, imagePullSecrets=[{"name": "pull"}], tolerations=[{"key": "a"}])
    program(objects)["args"].append("--ignore-exclude-lb")

    options, _ = command(objects)

    assert "manifest-patches" not in options
    assert options["speaker-on-control-plane"] is False
    assert_round_trip(objects, options)


@pytest.mark.parametrize(
    "objects",
    [
        edited(container={"livenessProbe": None}, runtimeClassName="runc"),
        edited(container={"args": ["--port=9120", "--log-level=warn", "--ml-wan-config"]}),
        edited(container={"image": "example.com/speaker:v0.16.1@sha256:" + "ab" * 32}),
        edited(nodeSelector={"kubernetes.io/os": "other"}),
        edited("Deployment", securityContext={"runAsUser": 1000}),
        edited("Deployment", {"ports": [{"name": "webhook-server", "containerPort": 9443}]}),
    ],
)
def test_the_rest_becomes_patches(command, objects):
    options, _ = command(objects)
    assert "manifest-patches" in options
    assert_round_trip(objects, options)


def test_a_sidecar_stays_behind_metallbs_container(command):
    objects = like_a_chart()
    pod(workload(objects, "DaemonSet"))["containers"].append({"name": "a", "image": "a:1"})
    assert_round_trip(objects, command(objects)[0])


def test_settings_of_other_objects_are_carried(command):
    objects = like_a_chart()
    excluded = "announcedInterfacesToExclude: [^wg.*]"
    for obj in objects:
        if obj["kind"] == "ConfigMap":
            obj["data"]["excludel2.yaml"] = excluded
        if obj["kind"] == "ServiceAccount":
            obj["metadata"]["annotations"] = {"team": "net", "meta.helm.sh/release-name": "a"}
        for each in obj.get("webhooks", []):
            each["failurePolicy"] = "Ignore"

    manifest = rendered(command(objects)[0]).manifest

    found = {(obj["kind"], obj["metadata"]["name"]): obj for obj in manifest}
    assert found["ConfigMap", "metallb-excludel2"]["data"] == {"excludel2.yaml": excluded}
    assert found["ServiceAccount", "speaker"]["metadata"]["annotations"] == {"team": "net"}
    assert {each["failurePolicy"] for obj in manifest for each in obj.get("webhooks", [])} == {
        "Ignore"
    }


def test_a_rule_that_names_the_charts_labels_finds_the_new_pods(command):
    selector = {"matchLabels": {"app.kubernetes.io/component": "controller"}}
    other = {"matchLabels": {"app.kubernetes.io/name": "ingress"}}
    terms = [
        {"topologyKey": "own", "labelSelector": selector},
        {"topologyKey": "a", "labelSelector": other},
    ]
    objects = edited("Deployment", affinity={"podAntiAffinity": {REQUIRED: terms}})
    controller = rendered(command(objects)[0]).controller
    assert scheduling.anti_affinity_keys(Workload(controller)) == ["own"]
    assert pod(controller)["affinity"]["podAntiAffinity"][REQUIRED][1] == terms[1]


@pytest.mark.parametrize(
    ("like", "tag", "release", "note"),
    [
        ("v0.14.9", "v0.14.3", "v0.14.9", "would upgrade it to v0.14.9"),
        ("v0.16.1", "v0.17.0", "v0.16.1", "set manifest-override"),
    ],
)
def test_a_release_that_is_not_bundled_is_never_downgraded(command, like, tag, release, note):
    options, notes = command(yaml.safe_dump_all(like_a_chart(like)).replace(f":{like}", f":{tag}"))
    assert options["metallb-release"] == release
    assert rendered(options).images[0] == f"quay.io/metallb/controller:{max(tag, release)}"
    assert note in notes


def test_frr_mode_becomes_native_where_nothing_needs_it(command):
    options, notes = command([*like_a_chart("v0.15.3", backend="frr"), peer()])
    assert set(options) == {*PLAIN, "network-config"}
    assert "FRR mode is imported as native" in notes


@pytest.mark.parametrize("needing", [resource("BFDProfile", "fast"), peer(vrf="red")])
def test_what_needs_frr_names_the_option_to_set(command, needing):
    options, notes = command([*like_a_chart(backend="frr"), needing])
    assert "bgp-backend" not in options
    assert (
        f"{needing['kind']} {needing['metadata']['name']} needs it. Set bgp-backend=frr-k8s"
        in notes
    )


@pytest.mark.parametrize("installer", [like_a_chart, bundle.objects])
def test_frr_k8s_is_kept(command, installer):
    assert command(installer("v0.16.1", backend="frr-k8s"))[0] == PLAIN | {"bgp-backend": "frr-k8s"}


def test_pools_and_peers_are_carried_without_their_passwords(command):
    office = pool("office", "192.0.2.0/28", autoAssign=False)
    office["metadata"]["labels"] = {"app.kubernetes.io/instance": "a"}
    peers = [peer(name, password=PASSWORD) for name in ("r.1", "r-1")]
    peers[0]["metadata"]["annotations"] = {
        "kubectl.kubernetes.io/last-applied-configuration": json.dumps(peers[0])
    }

    options, notes = command([*like_a_chart(), office, *peers])

    first, *others = rendered(options).network
    assert (first["spec"], first["metadata"]["labels"]) == (
        office["spec"],
        office["metadata"]["labels"],
    )
    keys = [each["spec"]["passwordSecret"]["name"] for each in others]
    assert len(set(keys)) == 2
    for key in keys:
        assert re.fullmatch("[a-z](-?[a-z0-9]){2,}", key)  # Juju's rule
        assert f'{key}="$(kubectl' in notes


@pytest.mark.parametrize(
    "sidecar",
    [
        {"env": [{"name": "DB_PASSWORD", "value": PASSWORD}]},
        {"env": [{"name": "HTTPS_PROXY", "value": f"http://me:{PASSWORD}@proxy:3128"}]},
        {"args": ["--api-key", PASSWORD]},
        {"command": ["sh", "-c", f"ship --token={PASSWORD}"]},
    ],
)
def test_a_password_in_a_pod_is_named_and_not_shown(command, sidecar):
    objects = like_a_chart()
    pod(workload(objects, "DaemonSet"))["containers"].append({"name": "a", "image": "a", **sidecar})
    program(objects)["env"] += sidecar.get("env", [])
    options, notes = command(objects)
    assert options == PLAIN
    assert "Not carried: the container a of the speaker" in notes
    lost = "\n".join(losses.changes(objects, rendered(options)))
    assert "(hidden) would be lost" in lost
    assert PASSWORD not in lost


def test_a_reference_to_a_secret_is_no_password(command):
    objects = like_a_chart()
    reference = {"secretKeyRef": {"name": "db-secret", "key": "password"}}
    env = [{"name": "PASSWORD", "valueFrom": reference}, {"name": "TOKEN", "value": "/run/token"}]
    sidecar = {"name": "a", "image": "a:1", "env": env, "args": ["--password=$(PASSWORD)"]}
    pod(workload(objects, "DaemonSet"))["containers"].append(sidecar)
    assert_round_trip(objects, command(objects)[0])


def test_what_cannot_be_carried_is_listed(command):
    objects = [obj for obj in like_a_chart() if obj["kind"] != "DaemonSet"]
    workload(objects, "Deployment")["spec"]["replicas"] = 2
    program(objects, "Deployment")["args"].append("--webhook-mode=disabled")
    monitor = {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PodMonitor",
        "metadata": {"name": "m"},
    }
    options, notes = command(
        [*objects, monitor, pool("typo", "nonsense"), pool("good", "192.0.2.0/28")]
    )
    for each in ("without a speaker", "2 replicas", "mode=disabled", "PodMonitor m", "Pool typo"):
        assert re.search(f"^Not carried: .*{each}", notes, re.MULTILINE)
    assert [obj["metadata"]["name"] for obj in rendered(options).network] == ["good"]


def test_helms_output_is_read_as_helm_reads_it(command):
    text = yaml.safe_dump_all(like_a_chart())
    text = re.sub(r"( +kubernetes.io/os: linux\n)", r"\1\1", text)
    assert command(f"Pulled: example.com/metallb:1\nDigest: sha256:ab\n---\n{text}")[0] == PLAIN


def test_one_of_two_installations_can_be_chosen(command):
    both = like_a_chart(namespace="a") + like_a_chart(namespace="b")
    assert "choose one with --namespace" in command(both, code=1)[1]
    assert command(both, "--namespace=b")[0]["namespace"] == "b"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no MetalLB; give the output of `helm template`"),
        ("speaker: {enabled: true}", "pass a values file through `helm template` first"),
        (f"password: [{PASSWORD}", "is not valid YAML"),
        (yaml.safe_dump_all(edited(tolerations=7)), "(DaemonSet metallb-speaker) is malformed"),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {b: [7]}}", "not text"),
        (yaml.safe_dump_all(like_a_chart()).replace(":v0.16.1", ":v0.12.1"), "in a ConfigMap"),
    ],
    ids=["empty", "values", "broken", "malformed", "data", "legacy"],
)
def test_bad_input_prints_no_config(command, text, message):
    options, error = command(text, "-", code=1)
    assert options is None
    assert message in error


def places(value):
    """Every map or list in a value, with each of its keys or indexes."""
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield value, step
            yield from places(value[step])


@pytest.mark.parametrize("count", [40, pytest.param(1500, marks=pytest.mark.long)])
def test_damaged_input_never_ends_in_a_traceback(count):
    chance = random.Random(count)
    kinds = ("DaemonSet", "Deployment", "ConfigMap", "ValidatingWebhookConfiguration")
    whole = [obj for obj in like_a_chart(backend="frr") if obj["kind"] in kinds]
    whole += [pool("office", "192.0.2.0/28"), peer(password=PASSWORD)]
    outcomes = set()
    for _ in range(count):
        objects = copy.deepcopy(whole)
        parent, step = chance.choice(list(places(chance.choice(objects))))
        parent[step] = chance.choice([None, 7, "", "text", [], {}, [7], {"a": 7}])
        try:
            outcomes.add(bool(carry(source.from_text(json.dumps(objects), "input", None), OWNER)))
        except ConfigError:
            outcomes |= {False}
    assert outcomes == {True, False}


def test_without_input_it_asks_the_cluster(command):
    assert "kubeconfig" in command("", code=3)[1]


def test_an_adoption_names_what_it_would_lose_or_upgrade():
    objects = like_a_chart("v0.15.3", backend="frr")
    edited(container={"resources": LIMITS}, objects=objects, priorityClassName="lb")
    pod(workload(objects, "DaemonSet"))["tolerations"].append({"key": "gpu", "operator": "Exists"})
    program(objects, "Deployment")["args"][0] = "--port=7500"
    options = {"speaker-resources": "{limits: {cpu: 0.5}}"}

    assert set(losses.changes(objects, rendered(options))[:-1]) >= {
        "MetalLB v0.15.3 would become v0.16.1",
        "the BGP backend frr would become native",
        "controller: --port 7500 would become 9120",
        "speaker: priorityClassName lb would be lost",
        "speaker: resources.limits.memory 100Mi would be lost",
        'speaker: tolerations.{"key": "gpu", "operator": "Exists"} would be lost',
    }
    assert not re.search("cpu|Probe", str(losses.changes(objects, rendered(options))))


def test_a_second_mount_of_a_volume_is_lost_only_without_its_patch(command):
    objects = like_a_chart()
    mounts = program(objects, "Deployment")["volumeMounts"]
    mounts.append({"name": mounts[0]["name"], "mountPath": "/again"})
    assert '"mountPath": "/again"} would be lost' in losses.changes(objects, rendered({}))[0]
    assert losses.changes(objects, rendered(command(objects)[0])) == []


def test_items_are_matched_by_their_merge_key_and_not_by_their_place():
    a, b = {"name": "a", "image": "a:1"}, {"name": "b", "image": "b:1"}
    old = {"containers": [a, b], "tolerations": [{"key": "x"}, {"key": "y"}]}
    new = {"containers": [b | {"image": "b:2"}, a], "tolerations": old["tolerations"][::-1]}
    [(path, before, after)] = differences({"spec": old}, {"spec": new})
    assert (".".join(map(str, path)), before, after) == ("spec.containers.b.image", "b:1", "b:2")


NAMES = st.sampled_from("abc")
ENV = st.lists(
    st.fixed_dictionaries({"name": NAMES, "value": NAMES}), unique_by=lambda e: e["name"]
)
CONTAINER = st.fixed_dictionaries(
    {"name": NAMES},
    optional={"env": ENV.filter(bool), "args": st.lists(NAMES, min_size=1), "image": NAMES},
)
SPEC = st.fixed_dictionaries(
    {"containers": st.lists(CONTAINER, min_size=1, unique_by=lambda each: each["name"])},
    optional={"nodeSelector": st.dictionaries(NAMES, NAMES, min_size=1)},
)


@given(SPEC, SPEC)
def test_a_computed_patch_gives_the_wanted_object(old, new):
    def unordered(spec):
        containers = {
            each["name"]: each | {"env": {e["name"]: e for e in each.get("env", [])}}
            for each in spec["containers"]
        }
        return spec | {"containers": containers}

    patch = merge_patch({"spec": old}, {"spec": new})
    patched = strategic_merge.apply({"apiVersion": "v1", "spec": old}, patch)
    assert unordered(patched["spec"]) == unordered(new)
