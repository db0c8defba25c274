"""Configs that exceed a limit on size, and the parts to build such configs from."""

import base64
import json
import random

from .lab.helpers import HOME, thing
from .samples import network, override, peer, pool, resource

KIB = 1024


def noise(size, seed=0):
    """Text that compresses to about this many bytes."""
    return base64.b64encode(random.Random(seed).randbytes(size)).decode()


def keys(number, prefix="k"):
    return {f"{prefix}{index}": "v" for index in range(number)}


def patch(kind, name, **fields):
    metadata = {"name": name, **fields.pop("metadata", {})}
    return {"manifest-patches": json.dumps({"kind": kind, "metadata": metadata, **fields})}


def pod_patch(**template):
    return patch("DaemonSet", "speaker", spec={"template": template})


def container_patch(**fields):
    return pod_patch(spec={"containers": [{"name": "speaker", **fields}]})


def env(size):
    return container_patch(env=[{"name": "BIG", "value": "x" * size}])


def notes(size, name="a"):
    return {"annotations": {name: "x" * (size - len(name))}}


def pod_notes(size):
    return {"speaker-pod-annotations": json.dumps(notes(size)["annotations"])}


def with_notes(obj, size):
    return {**obj, "metadata": obj["metadata"] | notes(size)}


def selecting(**selector):
    return network(resource("L2Advertisement", "a", nodeSelectors=[selector]))


OVERSIZE = {
    "a workload, most from a patch": (
        lambda: env(420 * KIB) | pod_notes(100 * KIB),
        "manifest-patches: DaemonSet speaker would be 52",
    ),
    "a workload, most from an option": (
        lambda: (
            env(190 * KIB)
            | pod_notes(200 * KIB)
            | {"tolerations": " ".join(keys(1000, "a" * 60 + "." + "b" * 60 + "/t"))}
        ),
        "speaker-pod-annotations: DaemonSet speaker would be",
    ),
    "pull secrets": (
        lambda: {"image-pull-secrets": " ".join(keys(3000))},
        "image-pull-secrets: Deployment controller has 30",
    ),
    "variables": (
        lambda: container_patch(env=[{"name": name} for name in keys(22_000)]),
        "manifest-patches: DaemonSet speaker has 220",
    ),
    "the record": (
        lambda: {"network-config": "#" + noise(300 * KIB), "iprange": "#" + noise(250 * KIB, 1)},
        "network-config: the config compresses to",
    ),
    "a node selector": (
        lambda: {"node-selector": json.dumps(keys(12_000))},
        "node-selector: Deployment controller has a selector of 12001 keys",
    ),
    "a node selector in sum": (
        lambda: (
            {"node-selector": json.dumps(keys(90)), **pod_notes(9 * KIB)}
            | pod_patch(spec={"nodeSelector": keys(120, "p")})
        ),
        "manifest-patches: DaemonSet speaker has a selector",
    ),
    "l2-node-selector": (
        lambda: {"l2-node-selector": json.dumps(keys(12_000))},
        "l2-node-selector: L2Advertisement net-metallb has a selector",
    ),
    "l2-interfaces": (
        lambda: {"l2-interfaces": " ".join(keys(40_000, "interface"))},
        "l2-interfaces: L2Advertisement net-metallb would be",
    ),
    "an advertisement's selector": (
        lambda: selecting(matchExpressions=[{"key": k, "operator": "Exists"} for k in keys(201)]),
        "network-config: L2Advertisement a has a selector of 201 keys",
    ),
    "a pool's selector": (
        lambda: network(
            pool(
                "a",
                "198.51.100.0/24",
                serviceAllocation={"serviceSelectors": [{"matchLabels": keys(201)}]},
            )
        ),
        "network-config: IPAddressPool a has a selector",
    ),
    "a resource": (
        lambda: network(resource("L2Advertisement", "a", interfaces=["x" * 600 * KIB])),
        "network-config: L2Advertisement a would be",
    ),
    "a resource's annotations": (
        lambda: network(with_notes(peer(), 251 * KIB)),
        "network-config: BGPPeer router has annotations of 251 KiB",
    ),
    "pod annotations in sum": (
        lambda: pod_notes(130 * KIB) | pod_patch(metadata=notes(129 * KIB, "b")),
        "speaker-pod-annotations: DaemonSet speaker has annotations of 260 KiB",
    ),
    "a namespace's annotations": (
        lambda: patch("Namespace", HOME, metadata=notes(251 * KIB)),
        f"manifest-patches: Namespace {HOME} has annotations",
    ),
    "a patched ConfigMap": (
        lambda: patch("ConfigMap", "metallb-excludel2", data={"a": "x" * 600 * KIB}),
        "manifest-patches: ConfigMap metallb-excludel2 would be",
    ),
    "an override's Secret, with a small patch": (
        lambda: (
            override(thing("Secret", "big", HOME, data={"a": "eHh4" * 150 * KIB}))
            | patch("Secret", "big", data={"b": "eHh4"})
            | {"namespace": "elsewhere"}
        ),
        "manifest-override: Secret big would be",
    ),
    "an image": (
        lambda: container_patch(image="speaker:v0.16.1-" + "x" * 140_000),
        "manifest-patches: DaemonSet speaker has an image name",
    ),
}
