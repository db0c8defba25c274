"""Config that several tests use."""

import yaml

from metallb_charm import bundle, config
from metallb_charm.ownership import Owner
from metallb_charm.render import render

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ROLE = "node-role.kubernetes.io/worker"  # a label whose value is empty
OWNER = Owner("net", "metallb")


def rendered(options, constraints=None, passwords=None):
    return render(config.parse(options), OWNER, constraints, passwords)


def pod(workload):
    return workload["spec"]["template"]["spec"]


def resource(kind, name, **spec):
    version = "v1beta2" if kind == "BGPPeer" else "v1beta1"
    header = {"apiVersion": f"metallb.io/{version}", "kind": kind}
    return {**header, "metadata": {"name": name}, "spec": spec}


def pool(name, *addresses, **spec):
    return resource("IPAddressPool", name, addresses=list(addresses), **spec)


def peer(name="router", **spec):
    session = {"myASN": 64500, "peerASN": 64501, "peerAddress": "203.0.113.1"}
    return resource("BGPPeer", name, **session | spec)


def frr_configuration(name, router=(), **neighbor):
    """One that names the same neighbor as `peer` does, in the same words."""
    neighbors = [{"address": "203.0.113.1", "asn": 64501, **neighbor}]
    spec = {"bgp": {"routers": [{"asn": 64500, "neighbors": neighbors, **dict(router)}]}}
    metadata = {"name": name, "namespace": "metallb-system"}
    header = {"apiVersion": "frrk8s.metallb.io/v1beta1", "kind": "FRRConfiguration"}
    return {**header, "metadata": metadata, "spec": spec}


def network(*resources):
    return {"network-config": yaml.safe_dump_all(resources)}


def node_affinity(*terms):
    """Each term is a list of (key, operator, *values)."""
    spelled = [
        {"matchExpressions": [{"key": k, "operator": op, "values": v} for k, op, *v in term]}
        for term in terms
    ]
    return yaml.safe_dump({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": spelled}}})


def override(*extra, tag="v0.16.1", backend=None):
    """A manifest that the charm does not bundle, made from one that it does."""
    objects = bundle.objects("v0.16.1")
    for obj in objects:
        if obj["kind"] in ("Deployment", "DaemonSet"):
            (container,) = pod(obj)["containers"]
            container["image"] = container["image"].replace("v0.16.1", tag)
            container["env"] += [{"name": "METALLB_BGP_TYPE", "value": backend}] if backend else []
    return {"manifest-override": yaml.safe_dump_all([*objects, *extra])}


FRR_CONFIGURATION = """\
apiVersion: frrk8s.metallb.io/v1beta1
kind: FRRConfiguration
metadata: {name: defaults}
spec:
  nodeSelector: {matchLabels: {rack: 010}}
  bgp:
    routers:
      - asn: 64512
        neighbors: [{address: 203.0.113.9, asn: 64513, toReceive: {allowed: {mode: all}}}]
"""
