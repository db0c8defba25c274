"""What holds an adoption, and its every prefix, on the in-memory cluster."""

import json

import pytest

from lab.memory.cluster import MemoryCluster
from lab.memory.store import Failure
from metallb_charm import bundle
from metallb_charm.installer_marks import HELM_NAME, HELM_NAMESPACE
from metallb_charm.kube.kinds import WEBHOOKS
from metallb_charm.kube.objects import key, labels
from metallb_charm.metallb import components

from .. import charts
from ..lab.helpers import HOME, in_home, names, standard_nodes, thing
from ..samples import pod, resource
from .adopting import POOLS, deploy, finish, install

POLICY = "networking.k8s.io/v1"
FRR_CONFIGURATION = thing("FRRConfiguration", "theirs", HOME, "frrk8s.metallb.io/v1beta1")


def assert_held(unit, *words):
    assert unit.action("adopt").failure
    assert unit.writes == []
    for word in words:
        assert word in unit.whole_message


def left(memory):
    """Every object but pods, of which there is only the job."""
    found = (obj for obj in memory.everything() if obj["kind"] not in ("Pod", "Node"))
    jobs = sorted(
        (each.bundled_name, each.node) for each in components.among(memory.all("Pod", HOME))
    )
    return jobs, {key(obj): (labels(obj), obj.get("spec")) for obj in found}


def as_addon():
    """An early MicroK8s addon has another name for the webhook configuration."""
    objects = bundle.objects("v0.13.10")
    (webhooks,) = (obj for obj in objects if "webhooks" in obj)
    webhooks["metadata"]["name"] = "validating-webhook-configuration"
    return objects


INSTALLATIONS = {
    "frr-k8s": (charts.like_a_chart(backend="frr-k8s"), "metallb", {}),
    "to native": (charts.like_a_chart(backend="frr-k8s"), "metallb", {"bgp-backend": "native"}),
    "frr mode": (charts.like_a_chart("v0.15.3", backend="frr"), "metallb", {}),
    "addon": (as_addon(), None, {"metallb-release": "v0.16.1"}),
}


def adopted(installation, most_writes=None):
    """What an adoption leaves if every hook loses the API server after so many writes."""
    objects, release, more = INSTALLATIONS[installation]
    with MemoryCluster(*standard_nodes()).connected() as memory:
        install(memory, objects, release=release)
        memory.add_service("web", "192.0.2.1", on=["work-1"])
        unit = deploy(memory, more)

        def check():
            running = components.among(memory.all("Pod", HOME))
            ready = [
                each.release.tag for each in running if each.role == "speaker" and each.is_ready
            ]
            if installation == "addon":  # all restart at once, since the key changes
                assert len(set(ready)) <= 1
            else:
                assert len(ready) >= 2
            assert [each.role for each in components.among(memory.all("Deployment"))].count(
                "controller"
            ) <= 1
            assert memory.all("IPAddressPool")

        def cut_off(*_):
            if len(memory.writes) - earlier == most_writes:
                raise Failure(503, "unavailable")

        memory.after_step, memory.rest.before_request, earlier = check, cut_off, 0
        unit.action("adopt")
        assert most_writes in (None, len(unit.writes))
        while len(unit.writes) == most_writes:
            earlier = len(memory.writes)
            assert earlier < 300, "the hooks go round in circles"
            unit.hook()
        memory.rest.before_request = lambda *_: None
        finish(unit)
        return left(memory)


@pytest.mark.parametrize("installation", INSTALLATIONS)
@pytest.mark.parametrize("writes", [11, pytest.param(1, marks=pytest.mark.long)])
def test_an_adoption_that_is_cut_off_is_finished_by_later_hooks(installation, writes):
    expected = jobs, objects = adopted(installation)
    has_frr_k8s = installation == "frr-k8s"
    assert [each for each, (marks, _) in objects.items() if "helm.sh/chart" in marks] == []
    assert sum(each.kind == WEBHOOKS.name for each in objects) == 1 + has_frr_k8s
    assert any(job.startswith("frr") for job, _ in jobs) == has_frr_k8s
    assert adopted(installation, writes) == expected


def test_preview_lists_what_a_bare_config_would_lose(memory, unit):
    objects = charts.like_a_chart("v0.15.3", backend="frr")
    speaker = charts.workload(objects, "DaemonSet")
    pod(speaker)["priorityClassName"] = "system-node-critical"
    scraped = {"selector": speaker["spec"]["selector"]["matchLabels"], "ports": [{"port": 7472}]}
    install(memory, [*objects, thing("Service", "scraped", HOME, spec=scraped)])

    report = unit.action("preview").report

    for line in (
        "Helm would forget the release metallb",
        "MetalLB v0.15.3 would become v0.16.1",
        "the BGP backend frr would become native",
        "speaker: priorityClassName system-node-critical would be lost",
        "Service scraped would select no pod",
    ):
        assert f"Warning: {line}" in report
    assert "would be lost" not in deploy(memory).action("preview").report


@pytest.mark.parametrize(
    ("marks", "source"),
    [
        ({"argocd.argoproj.io/tracking-id": "edge:apps/DaemonSet:a/b"}, "Argo CD application edge"),
        ({"helm.toolkit.fluxcd.io/name": "lb"}, "Flux HelmRelease lb"),
    ],
)
def test_whatever_would_put_things_back_is_named_and_loses_its_marks(memory, marks, source):
    install(memory, charts.like_a_chart(), marks=marks)
    unit = deploy(memory)
    assert unit.message.startswith(f"{source} manages MetalLB; stop its syncing, then run")
    assert f"Warning: {source} would put back" in unit.action("preview").report
    unit.action("adopt")
    finish(unit)
    assert [
        key(obj)
        for obj in memory.everything()
        if marks.keys() & obj["metadata"].get("annotations", {})
    ] == []


@pytest.mark.parametrize("is_imported", [True, False])
def test_what_needs_frr_holds_until_the_backend_is_set(memory, is_imported):
    install(memory, charts.like_a_chart(backend="frr"), [*POOLS, resource("BFDProfile", "fast")])
    unit = deploy(memory, {} if is_imported else {"network-config": ""})
    assert_held(unit, "BFDProfile fast", "needs FRR", "bgp-backend=frr-k8s")
    unit.config({"bgp-backend": "frr-k8s"})
    assert not unit.action("adopt").failure
    finish(unit)


def test_someones_frr_configuration_keeps_frr_k8s(memory):
    install(memory, charts.like_a_chart(backend="frr-k8s"), [*POOLS, FRR_CONFIGURATION])
    unit = deploy(memory, {"bgp-backend": "native", "network-config": ""})
    assert_held(unit, "FRRConfiguration theirs needs FRR-K8s")


def test_an_frr_k8s_of_another_release_is_left_alone(memory):
    objects = charts.like_a_chart(backend="frr-k8s")
    frr = [obj for obj in objects if "frr" in obj["metadata"]["name"]]
    install(memory, frr, [], release="frr")
    install(memory, [obj for obj in objects if obj not in frr])
    before = [memory.current(obj) for obj in frr]
    unit = deploy(memory, {"bgp-backend": "native"})
    unit.action("adopt")
    finish(unit)
    assert [memory.current(obj) for obj in frr] == before
    assert labels(memory.get("Secret", "sh.helm.release.v1.frr.v1", HOME))["owner"] == "helm"


def test_a_policy_that_would_shut_the_new_controller_out_holds(memory):
    objects = charts.like_a_chart()
    selector = charts.workload(objects, "Deployment")["spec"]["selector"]
    shut = thing("NetworkPolicy", "shut", HOME, POLICY, spec={"podSelector": {}})
    opened = thing("NetworkPolicy", "open", HOME, POLICY, spec={"podSelector": selector})
    install(memory, [*objects, shut, opened])
    unit = deploy(memory, {"network-policies": False})
    assert_held(unit, "NetworkPolicy open would not admit the new controller")
    ours = {"podSelector": {"matchLabels": {"app": "metallb"}}}
    memory.apply(thing("NetworkPolicy", "ours", HOME, POLICY, spec=ours))
    assert not unit.action("adopt").failure


def test_an_installation_with_its_pools_in_a_configmap_is_held(memory, unit):
    objects = [each.obj for each in components.among(charts.like_a_chart("v0.13.10"))]
    for container in (pod(obj)["containers"][0] for obj in objects):
        container["image"] = container["image"].replace("v0.13.10", "v0.12.1")
    install(memory, objects, [])
    unit.install()
    assert_held(unit, "v0.12.1 keeps its pools in ConfigMap")


def test_a_service_whose_address_is_in_no_pool_holds(memory):
    install(memory, charts.like_a_chart())
    memory.add_service("stray", "198.51.100.1", on=["work-1"])
    assert_held(deploy(memory), "would take the address of Service apps/stray")
    assert names(memory.all("Deployment")) == ["metallb-controller"]


def add_neighbour(memory, obj):
    obj["metadata"]["annotations"] = {HELM_NAME: "other", HELM_NAMESPACE: HOME}
    record = thing("Secret", "sh.helm.release.v1.other.v1", HOME)
    record["metadata"]["labels"] = {"owner": "helm", "name": "other"}
    return [memory.apply(each, "installer") for each in (obj, record)]


def test_a_neighbours_object_with_one_of_our_names_is_not_adopted(memory):
    install(memory, charts.like_a_chart())
    add_neighbour(memory, thing("ServiceAccount", "controller", HOME))
    assert_held(deploy(memory), "ServiceAccount controller is not MetalLB's")


def test_a_neighbours_object_with_a_name_of_the_old_release_stays(memory):
    renamed = json.dumps(charts.like_a_chart("v0.13.10")).replace(
        '"webhook-service"', '"their-name"'
    )
    install(memory, json.loads(renamed))
    service = thing("Service", "webhook-service", HOME, spec={"ports": [{"port": 443}]})
    theirs = add_neighbour(memory, service)
    unit = deploy(memory, {"metallb-release": "v0.14.9"})
    unit.action("adopt")
    finish(unit)
    assert [memory.get(o["kind"], o["metadata"]["name"], HOME) for o in theirs] == theirs


def stalled_adoption(memory):
    """The new controller cannot pull its image, and the old one has gone."""
    install(memory, charts.like_a_chart())
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit = deploy(memory, {"image-registry": "mistyped.example"})
    memory.kubelet.unpullable.add("mistyped")
    unit.action("adopt")
    memory.advance()
    unit.hook()
    assert "cannot pull mistyped.example" in unit.whole_message
    assert names(memory.all("Deployment")) == ["controller"]
    return unit


def test_an_old_speaker_can_restart_until_it_is_replaced(memory):
    unit = stalled_adoption(memory)
    memory.delete(memory.all("Pod", HOME)[-1])
    memory.advance()
    speakers = [each for each in components.among(memory.all("Pod")) if each.role == "speaker"]
    assert [(each.key_secret, each.is_ready) for each in speakers] == [
        ("metallb-memberlist", True)
    ] * 3
    memory.kubelet.recover()
    finish(unit)
    assert not memory.get("Secret", "metallb-memberlist", HOME)


def test_a_stalled_adoption_goes_on_once_its_config_is_corrected(memory):
    unit = stalled_adoption(memory)
    unit.config({"image-registry": ""})
    finish(unit)


def test_that_consent_is_not_for_what_the_correction_adds(memory):
    unit = stalled_adoption(memory)
    memory.put(in_home(resource("Community", "theirs")))
    added = (
        f"{unit.state.config['network-config']}\n---\n{json.dumps(resource('Community', 'theirs'))}"
    )
    unit.config({"image-registry": "", "network-config": added})
    assert "/leader adopt" in unit.whole_message
    assert "managedFields" not in memory.get("Community", "theirs", HOME)["metadata"]
