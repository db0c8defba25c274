import time
from contextlib import suppress

import yaml

from lab.api import ApiError, eventually
from lab.cluster import node

from ..samples import pool, resource

HOME = "metallb-system"
EDGE_TAINT = "dedicated=edge:NoSchedule"
EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
RANGE = "192.0.2.0/28"
USUAL_SPEAKERS = ["control", "work-1", "work-2"]
_KINDS = (
    *("Namespace", "CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "Role"),
    *("RoleBinding", "ServiceAccount", "ConfigMap", "Secret", "Service", "Deployment"),
    *("DaemonSet", "ValidatingWebhookConfiguration", "IPAddressPool", "L2Advertisement"),
)
# To one installation.
_PARTICULAR = ("memberlist", "metallb-charm-key", "metallb-charm-record", "metallb-charm-history")
_COUNTERS = (
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "metallb-charm/serial",
)


def standard_nodes():
    return [
        node("control", taints=["node-role.kubernetes.io/control-plane:NoSchedule"]),
        node("edge-1", {"edge": "true", "zone": "a"}, [EDGE_TAINT]),
        node("edge-2", {"edge": "true", "zone": "b"}, [EDGE_TAINT]),
        node("work-1", {"zone": "a", "disk": "ssd"}),
        node("work-2", {"zone": "b"}),
    ]


def install(app, options=None, **juju):
    """The first hook of a deploy, which is the one that does the work."""
    app.provision({"iprange": RANGE, **(options or {})}, **juju)
    return app.hook("install")


def without_record(run):
    """A change's writes, after the record of its config, which has to come first."""
    assert run.writes[:2] == ["patch secrets/metallb-charm-record", f"patch namespaces/{HOME}"]
    assert run.writes[2] == "patch secrets/metallb-charm-history"
    return run.writes[3:]


def policy(lab, resource, expression, probe):
    """Have the API server refuse what fails a CEL expression, and wait until it does."""
    version = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource]}
    spec = {
        "matchConstraints": {"resourceRules": [{**rule, "operations": ["CREATE", "UPDATE"]}]},
        "validations": [{"expression": expression, "message": "house rules"}],
    }
    lab.api.apply(thing("ValidatingAdmissionPolicy", resource, api_version=version, spec=spec))
    binding = {"policyName": resource, "validationActions": ["Deny"]}
    lab.api.apply(thing("ValidatingAdmissionPolicyBinding", resource, "", version, spec=binding))

    def is_refused():
        path = lab.api.path(probe["kind"], namespace=probe["metadata"].get("namespace", ""))
        try:
            lab.api.call("POST", path, probe, dryRun="All")
        except ApiError as error:
            return "house rules" in str(error)
        return False

    eventually(is_refused, "the policy")


def add_mutating_webhook(lab, resources, **fields):
    """Have `lab.webhook.mutate` change these resources as they are written."""
    lab.add_namespace("net")
    lab.api.apply(thing("Service", "mutator", "net", spec={"ports": [{"port": 443}]}))
    service = {"name": "mutator", "namespace": "net", "path": "/mutate"}
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"]}
    webhook = {
        "name": "mutator.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": service, "caBundle": lab.webhook.ca_bundle},
        "rules": [{**rule, "resources": resources}],
        **fields,
    }
    version = "admissionregistration.k8s.io/v1"
    lab.api.apply(thing("MutatingWebhookConfiguration", "mutator", "", version, webhooks=[webhook]))


def assert_active(app):
    assert app.status[0] == "active", app.status


def assert_held(app, run, *words):
    assert app.status[0] == "blocked", app.status
    said = "\n".join([app.status[1], *(call[-1] for call in run.arguments_of("juju-log"))])
    for word in words:  # the log has what does not fit in a status
        assert word in said, said
    assert run.writes == [], run.writes


def speaker(lab, namespace=HOME):
    return lab.api.get("DaemonSet", "speaker", namespace)


def controller(lab, namespace=HOME):
    return lab.api.get("Deployment", "controller", namespace)


def uids(objects):
    return sorted(obj["metadata"]["uid"] for obj in objects)


def names(objects):
    return sorted(obj["metadata"]["name"] for obj in objects)


def in_home(obj):
    return {**obj, "metadata": {**obj["metadata"], "namespace": HOME}}


def thing(kind, name, namespace="", api_version="v1", **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def label(lab, name, labels):
    lab.api.patch(thing("Node", name), {"metadata": {"labels": labels}})


def snapshot(lab):
    """Everything of MetalLB's in the cluster, without what differs from one install to the next."""
    found = {}
    for kind in _KINDS:
        for obj in lab.api.list(kind):
            metadata = obj["metadata"]
            name = metadata["name"]
            is_ours = metadata.get("namespace") == HOME or "metallb" in name or "frr" in name
            is_jujus = name == "net-metallb" and kind.startswith("Cluster")
            if (
                is_ours
                and not is_jujus
                and name not in _PARTICULAR
                and metadata.get("namespace") != "net"
            ):
                notes = metadata.get("annotations", {})
                obj["metadata"] = {
                    "labels": metadata.get("labels"),
                    "annotations": {k: v for k, v in notes.items() if k not in _COUNTERS},
                }
                obj.pop("status", None)
                for field in ("clusterIP", "clusterIPs"):
                    obj.get("spec", {}).pop(field, None)
                found[kind, name] = obj
    return found


def settled(read):
    """Read until two reads agree, since the stand-in controller writes its CA a little later."""
    last = read()
    while True:
        time.sleep(0.3)
        if (now := read()) == last:
            return now
        last = now


def assert_same(lab, expected):
    found = settled(lambda: snapshot(lab))
    assert found.keys() == expected.keys(), found.keys() ^ expected.keys()
    for each in expected:
        assert found[each] == expected[each], (found[each], expected[each])


def assert_removed(lab):
    """Nothing is left but a namespace on its way out."""
    namespace = lab.api.get("Namespace", HOME)
    assert not namespace or namespace["status"]["phase"] == "Terminating"
    left = {("Namespace", HOME), ("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}
    eventually(lambda: not lab.api.list("CustomResourceDefinition"), "the CRDs to go")
    assert snapshot(lab).keys() - left == set()


def add_service(lab, name, address=None, *, local=False, on=None, annotations=None, **spec):
    """A LoadBalancer Service as MetalLB would have served it, with a pod on the node `on`."""
    if not lab.api.get("Namespace", "apps"):
        lab.add_namespace("apps")
    spec |= {"type": "LoadBalancer", "ports": [{"port": 80}], "selector": {"run": name}}
    spec["externalTrafficPolicy"] = "Local" if local else "Cluster"
    service = thing("Service", name, "apps", spec=spec)
    service["metadata"]["annotations"] = annotations or {}
    lab.api.create(service)
    if address:
        lab.api.patch(
            service, {"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}, "status"
        )
    if on:
        add_pod(lab, name, on)

        def is_served():
            slices = lab.api.list("EndpointSlice", "apps", f"kubernetes.io/service-name={name}")
            return any(e["conditions"]["ready"] for s in slices for e in s["endpoints"] or [])

        eventually(is_served, f"an endpoint of {name}")
    return service


def add_pod(lab, name, on):
    pod = thing("Pod", name, "apps", spec={"nodeName": on})
    pod["spec"]["containers"] = [{"name": "main", "image": "web"}]
    pod["metadata"]["labels"] = {"run": name}
    lab.api.create(pod)


def wait_for_pods(lab):
    def are_ready():
        pods = [*lab.pods("speaker"), *lab.pods("controller")]
        return len(pods) == 4 and all(pod["status"]["phase"] == "Running" for pod in pods)

    eventually(are_ready, "MetalLB's pods")


def wait_for_webhook(lab):
    """Ready pods are not enough: the CA is written later, and the API server learns of it later."""

    def answers():
        configuration = lab.api.get(
            "ValidatingWebhookConfiguration", "metallb-webhook-configuration"
        )
        if all("caBundle" in each["clientConfig"] for each in configuration["webhooks"]):
            with suppress(ApiError):
                path = lab.api.path("IPAddressPool", namespace=HOME)
                return lab.api.call("POST", path, pool("probe", "203.0.113.0/28"), dryRun="All")
        return None

    eventually(answers, "the webhook")


def official_objects(official, release):
    return list(
        yaml.load_all((official / release / "metallb-native.yaml").read_text(), yaml.CSafeLoader)
    )


def install_old_charm(lab, official, application="metallb", model="net"):
    """What the earlier metallb charm leaves: its labels, its field managers and a bare pool."""
    marks = {
        "juju.io/application": application,
        "juju.io/manifest": "metallb",
        "juju.io/manifest-version": "metallb-v0.13.10",
    }
    for obj in official_objects(official, "v0.13.10"):
        obj["metadata"].setdefault("labels", {}).update(marks)
        lab.api.apply(obj, manager=f"{application}-metallb")
    wait_for_pods(lab)
    name = f"{model}-{application}"
    for obj in (pool(name, RANGE), resource("L2Advertisement", name, ipAddressPools=[name])):
        admit(lab, obj, manager=application)


def admit(lab, resource, manager="admin"):
    """Apply one of MetalLB's resources as someone else, once the webhook answers."""

    def attempt():
        with suppress(ApiError):
            return lab.api.apply(in_home(resource), manager)

    return eventually(attempt, "the webhook")
