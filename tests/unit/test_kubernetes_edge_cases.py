"""Edge cases of Kubernetes that people have reported: evictions, requests, selectors, patches."""

import json
from decimal import Decimal

import pytest
import yaml

from lab.cluster import node
from metallb_charm.adoption import source
from metallb_charm.change import execute
from metallb_charm.change.steps import Write
from metallb_charm.errors import ConfigError
from metallb_charm.kube import quantities, scheduling, workloads
from metallb_charm.kube.client import Cluster
from metallb_charm.kube.kinds import SERVICE
from metallb_charm.kube.objects import filter_kinds
from metallb_charm.kube.workloads import Workload

from ..lab.helpers import HOME, thing
from ..samples import network, override, pool, rendered, resource
from .guards.helpers import assert_held, assert_passes, patching, requesting


def row_of(unit, service):
    return unit.action("diagnose", service=service).data["services"][0]


def test_a_selector_with_an_empty_value_that_no_node_has(serving):
    assert_held(serving, {"speaker-node-selector": 'node-role.kubernetes.io/worker: ""'}, "no-node")


@pytest.mark.parametrize("options", [{}, override(), {"bgp-backend": "frr-k8s"}])
def test_no_service_selects_a_neighbours_pod(options):
    manifest = rendered(options).manifest
    own = [workload.pod_labels for workload in workloads.among(manifest)]
    assert {"app": "metallb", "component": "controller"} in own
    assert all(service["spec"]["selector"] in own for service in filter_kinds(manifest, SERVICE))


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("Pod was rejected: The node had condition: [DiskPressure]. ", "DiskPressure"),
        ("The node was low on resource: memory. Threshold quantity: 100Mi", "low memory"),
    ],
)
def test_an_evicted_speaker(memory, serving, message, words):
    pod, tend = memory.pods("speaker")[0], memory.kubelet.tend
    memory.kubelet.tend = lambda each: (
        each["metadata"]["uid"] == pod["metadata"]["uid"] or tend(each)
    )
    status = {"phase": "Failed", "reason": "Evicted", "message": message}
    memory.put({**pod, "status": status})
    (fault,) = serving.action("diagnose").data["faults"]
    assert fault["problem"] == (
        f"speaker is evicted from control for {words}; "
        "set speaker-priority-class=system-node-critical"
    )


@pytest.mark.parametrize(
    ("annotation", "meant"),
    [
        ("metallb.io/loadBalancerIP", "metallb.io/loadBalancerIPs"),
        ("metallb.universe.tf/loadbalancerips", "metallb.universe.tf/loadBalancerIPs"),
        ("metallb.universe.tf/address_pool", "metallb.universe.tf/address-pool"),
        ("metallb.universe.io/allow-shared-ip", "metallb.universe.tf/allow-shared-ip"),
        ("metallb.io/ip-allocated-from-pool", ""),
        ("example.com/loadBalancerIP", ""),
    ],
)
def test_a_mistyped_annotation(memory, serving, annotation, meant):
    memory.add_service("typo", "192.0.2.2", on=["work-1"], annotations={annotation: "192.0.2.9"})
    expected = f"MetalLB does not know its annotation {annotation}; did you mean {meant}?"
    assert row_of(serving, "typo")["problem"] == (meant and expected)
    assert serving.action("diagnose").data["problems_count"] == bool(meant)


def test_an_address_of_a_service_that_is_being_deleted(memory, serving):
    old = memory.add_service("old", "192.0.2.12", on=["work-1"])
    memory.amend(old, {"metadata": {"finalizers": ["service.kubernetes.io/load-balancer-cleanup"]}})
    memory.add_service("new", annotations={"metallb.io/loadBalancerIPs": "192.0.2.12"})
    assert row_of(serving, "new")["cause"] == "sharing-key"
    memory.delete(old)
    problem = row_of(serving, "new")["problem"]
    assert "apps/old has 192.0.2.12 and is being deleted" in problem
    assert "service.kubernetes.io/load-balancer-cleanup" in problem


def test_a_sharing_key_that_v0_13_ignores(memory, unit):
    sharing = {"annotations": {"metallb.io/allow-shared-ip": "a"}, "loadBalancerIP": "192.0.2.1"}
    unit.install({"metallb-release": "v0.13.10"})
    memory.add_service("tcp", "192.0.2.1", on=["work-1"], **sharing)
    memory.add_service("udp", ports=[{"port": 53}], **sharing)
    assert row_of(unit, "udp")["cause"] == "annotation-ignored"


def test_a_node_on_another_network(memory, serving):
    addresses = {"control": "192.0.2.100", "work-1": "192.0.2.101", "work-2": "198.51.100.11"}
    for name, address in addresses.items():
        memory.amend(node(name), {"status": {"addresses": [{"address": address}]}})
    (fault,) = serving.action("diagnose", service="web").data["faults"]
    assert fault["problem"].startswith("work-2 can be elected")
    assert "l2-node-selector" in fault["problem"]
    assert serving.action("diagnose").data["faults"] == []
    serving.config({"l2-node-selector": "zone=a"})
    assert serving.action("diagnose", service="web").data["faults"] == []


@pytest.mark.parametrize("kind", [{}, {"kind": "Kustomization"}])
def test_a_kustomization(kind):
    text = yaml.safe_dump({**kind, "resources": ["upstream.yaml"], "patches": [{"path": "a"}]})
    for option in ("manifest-patches", "manifest-override", "network-config"):
        with pytest.raises(ConfigError, match=r"is a Kustomization.*kustomize build"):
            rendered({option: text})
    with pytest.raises(ConfigError, match=r"is a Kustomization.*kustomize build"):
        source.from_text(text, "kustomization.yaml", None)


def test_a_pool_in_its_own_namespace():
    office = pool("office", "192.0.2.10-192.0.2.20") | {
        "metadata": {"name": "a", "namespace": "lb"}
    }
    with pytest.raises(ConfigError, match="or set namespace=lb"):
        rendered(network(office))
    assert rendered(network(office) | {"namespace": "lb"}).network


def test_the_charms_network_policy_can_be_patched_but_not_shut(memory, serving):
    rules = [{"ports": [{"port": 9443}]}]
    options = patching("NetworkPolicy", "metallb-charm-controller", ingress=rules)
    assert_held(serving, options, "refused", "network-policies=true", can_force=False)
    assert_passes(serving, options | {"network-policies": True})
    assert memory.all("NetworkPolicy")[0]["spec"]["ingress"] == rules
    shut = patching("NetworkPolicy", "metallb-charm-controller", ingress=[{"ports": [{"port": 1}]}])
    assert_held(serving, shut, "network-policy", "would cut the controller off")


def test_a_patch_may_add_a_field_to_a_crd(memory, serving):
    crd = memory.get("CustomResourceDefinition", "l2advertisements.metallb.io")
    versions = json.loads(json.dumps(crd["spec"]["versions"]))
    assert versions[0]["subresources"] == {"status": {}}
    fields = versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    fields["sticky"] = {"type": "boolean"}
    patches = (
        patching("CustomResourceDefinition", crd["metadata"]["name"], versions=versions),
        patching("Deployment", "controller", minReadySeconds=1),
    )
    text = "\n---\n".join(patch["manifest-patches"] for patch in patches)
    serving.config(
        {"manifest-patches": text} | network(resource("L2Advertisement", "a", sticky=True))
    )
    assert memory.get("L2Advertisement", "a", HOME)["spec"] == {"sticky": True}
    assert serving.action("preview").data["holds"] == []


def asking(cpu, **fields):
    return {"name": f"asks-{cpu}", "image": "a", "resources": {"requests": {"cpu": cpu}}, **fields}


@pytest.mark.parametrize(
    ("pod", "cpu"),
    [
        ({"containers": [asking("1")], "initContainers": [asking("2")]}, 2),
        ({"containers": [asking("1")], "initContainers": [asking("2", restartPolicy="Always")]}, 3),
        (
            {
                "containers": [asking("1")],
                "initContainers": [asking("2", restartPolicy="Always"), asking("4")],
            },
            6,
        ),
        (
            {
                "containers": [asking("1")],
                "initContainers": [asking("4"), asking("2", restartPolicy="Always")],
            },
            4,
        ),
        ({"containers": [asking("1")], "overhead": {"cpu": "2"}}, 3),
        ({"containers": [asking("1")], "resources": {"requests": {"cpu": "5"}}}, 5),
    ],
)
def test_a_pods_request(pod, cpu):
    assert quantities.pod_total(pod, "requests", "cpu") == Decimal(cpu)


def test_no_room_names_the_option_that_asks_for_it(memory, serving):
    for each in memory.all("Node"):
        memory.amend(each, {"status": {"allocatable": {"cpu": "2"}}})
    sidecar = {"spec": {"initContainers": [asking("2", restartPolicy="Always")]}}
    options = patching("DaemonSet", "speaker", template=sidecar) | requesting("1")
    assert_held(serving, options, "no-room", "manifest-patches: the cpu request")
    assert_held(serving, requesting("3"), "no-room", "speaker-resources: the cpu request")


@pytest.mark.parametrize(
    ("terms", "own"),
    [
        ([[("In", "a")]], "a"),
        ([[("NotIn", "b"), ("In", "a")]], "a"),
        ([[("NotIn", "a")]], ""),
        ([[("In", "a")], [("In", "b")]], ""),
    ],
)
def test_the_node_that_a_pending_pod_is_for(terms, own):
    tests = [
        {"matchFields": [{"key": "metadata.name", "operator": op, "values": [n]} for op, n in term]}
        for term in terms
    ]
    pod = thing("Pod", "a", HOME, spec={"affinity": scheduling.requiring(tests)})
    assert scheduling.node_of(Workload(pod)) == own


def test_a_relabel_deletes_nothing(memory, serving):
    pod, change = memory.pods("speaker")[0], {"metadata": {"labels": {"a": "b"}}}
    gone = thing("Pod", "gone", HOME)
    execute.send_unchecked(
        Cluster(), [Write("relabel", gone, change), Write("relabel", pod, change)]
    )
    assert memory.current(pod) in memory.pods("speaker")
    assert memory.current(pod)["metadata"]["labels"]["a"] == "b"
