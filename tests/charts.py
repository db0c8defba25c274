"""MetalLB's Helm charts, which are not part of this project, and a likeness of them that is."""

import json
import os
import re
import subprocess
from pathlib import Path

import yaml

from metallb_charm import bundle

SETTING = "METALLB_CHARTS"  # a folder of <tag>/charts/metallb, as in MetalLB's source
NATIVE = {"speaker": {"frr": {"enabled": False}}, "frrk8s": {"enabled": False}}


class HelmFailed(Exception):
    pass


def run_helm(program, *arguments, values=None):
    command = [program, *map(str, arguments), *(["--values=-"] if values is not None else [])]
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
    if done.returncode:
        raise HelmFailed(done.stderr)
    return done.stdout


def official(release):
    return Path(os.environ[SETTING], release, "charts", "metallb")


def like_a_chart(release="v0.16.1", namespace="metallb-system", name="metallb", backend="native"):
    """A bundled manifest with what sets the charts apart: names, labels and a few settings."""
    bundled = bundle.objects(release, "native" if backend == "frr" else backend)
    text = re.sub("frr-k8s-(daemon|statuscleaner|frr-)(?!-)", rf"{name}-\g<0>", json.dumps(bundled))
    text = text.replace("metallb-system:", f"{name}:")
    text = text.replace("metallb-system", namespace).replace("bgppeersvalid", "bgppeervalid")
    for short in ("controller", "speaker", "pod-lister"):
        for field in ('"name": "{}", "namespace"', '"serviceAccountName": "{}"', '["{}"]'):
            text = text.replace(field.format(short), field.format(f"{name}-{short}"))
    objects = [obj for obj in json.loads(text) if obj["kind"] != "Namespace"]
    common = {"app.kubernetes.io/name": "metallb", "app.kubernetes.io/instance": name}
    for obj in objects:
        metadata = obj["metadata"]
        if obj["kind"] != "CustomResourceDefinition":
            metadata["labels"] = common | {"app.kubernetes.io/managed-by": "Helm"}
            metadata["labels"] |= {"helm.sh/chart": f"metallb-{release[1:]}"}
        if "frr" in metadata["name"]:
            _rewire_frr_k8s(obj, common | {"app.kubernetes.io/name": "frr-k8s"})
        else:
            _rename(obj, name, common, backend)
    return objects


def _rename(obj, name, common, backend):
    metadata = obj["metadata"]
    if obj["kind"] in ("Role", "RoleBinding"):
        metadata["name"] = f"{name}-{metadata['name']}"
    if obj["kind"] == "RoleBinding":
        obj["roleRef"]["name"] = metadata["name"]
    if obj["kind"] == "Service":
        obj["spec"]["selector"] = common | {"app.kubernetes.io/component": "controller"}
    if obj["kind"] in ("Deployment", "DaemonSet"):
        _rewire(obj, name, common, frr_mode=backend == "frr")


def _rewire_frr_k8s(obj, common):
    obj["metadata"].get("labels", {}).update(common)
    if obj["kind"] in ("Deployment", "DaemonSet", "Service"):
        selector = obj["spec"]["selector"].get("matchLabels") or obj["spec"]["selector"]
        selector |= common | {"app.kubernetes.io/component": selector.pop("control-plane")}
        if "template" in obj["spec"]:
            obj["spec"]["template"]["metadata"] = {"labels": dict(selector)}
            container = obj["spec"]["template"]["spec"]["containers"][0]
            container["name"] = container["name"].replace("metallb-", "")


def _rewire(workload, name, common, frr_mode):
    template = workload["spec"]["template"]
    pod = template["spec"]
    (container,) = pod["containers"]
    selector = common | {"app.kubernetes.io/component": container["name"]}
    workload["spec"]["selector"] = {"matchLabels": selector}
    template["metadata"] = {"labels": dict(selector)}
    pod["terminationGracePeriodSeconds"] = 0
    told = {
        "METALLB_ML_SECRET_NAME": f"{name}-memberlist",
        "METALLB_DEPLOYMENT": f"{name}-controller",
        "METALLB_ML_LABELS": "app.kubernetes.io/name=metallb,app.kubernetes.io/component=speaker",
    }
    for variable in container["env"]:
        if variable["name"] in told:
            variable["value"] = told[variable["name"]]
    if workload["kind"] == "DaemonSet":
        pod["volumes"][0]["secret"]["secretName"] = f"{name}-memberlist"
        container["env"].append({"name": "METALLB_ML_BIND_PORT", "value": "7946"})
    if frr_mode:
        container["env"].append({"name": "METALLB_BGP_TYPE", "value": "frr"})
    if frr_mode and workload["kind"] == "DaemonSet":
        mount = {"name": "reloader", "mountPath": "/etc/frr_reloader"}
        container["volumeMounts"].append(mount)
        pod["volumes"].append({"name": "reloader", "emptyDir": {}})
        pod["containers"].append({"name": "frr", "image": "frr:9", "volumeMounts": [mount]})
        pod["shareProcessNamespace"] = True


def workload(objects, kind):
    """MetalLB's own DaemonSet or Deployment."""
    found = (obj for obj in objects if obj["kind"] == kind)
    return next(obj for obj in found if obj["metadata"]["name"].endswith(("speaker", "controller")))


def write_chart(folder, objects):
    """A chart that installs these objects."""
    (folder / "templates").mkdir(parents=True)
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: metallb, version: 1.0.0}")
    (folder / "templates" / "all.yaml").write_text(
        yaml.safe_dump_all(json.loads(json.dumps(objects)))
    )
    return folder
