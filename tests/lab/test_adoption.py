"""Import, deploy and adopt, after real Helm and kubectl."""

import os
import signal

import pytest
import yaml

from lab.api import eventually
from lab.juju import Application
from metallb_charm import bundle
from metallb_charm.metallb import components

from .. import charts
from ..samples import peer, pool, resource
from .helpers import (
    HOME,
    RANGE,
    admit,
    assert_held,
    in_home,
    names,
    settled,
    snapshot,
    standard_nodes,
    thing,
    uids,
    wait_for_webhook,
)
from .importing import imported

pytestmark = pytest.mark.slow

POOLS = [pool("office", RANGE), resource("L2Advertisement", "office")]
ON_CHARTS = pytest.mark.charts


@pytest.fixture
def lab(lab):
    return lab


@pytest.fixture
def helm(helm, lab):
    return lambda *arguments, **values: helm(
        *arguments, "--namespace", HOME, "--kubeconfig", lab.api.kubeconfig, **values
    )


def with_helm(lab, helm, chart, values=None, resources=POOLS):
    helm("install", "metallb", chart, "--create-namespace", values=values)
    wait_until_rolled_out(lab)
    for each in resources:
        admit(lab, each)


def with_kubectl(lab, objects, *flags):
    lab.add_namespace(HOME)
    lab.kubectl("apply", *flags, "-n", HOME, "-f", "-", stdin=objects)
    wait_until_rolled_out(lab)
    for each in POOLS:
        admit(lab, each)


def workloads(lab):
    found = [*lab.api.list("Deployment", HOME), *lab.api.list("DaemonSet", HOME)]
    return components.among(found)


def wait_until_rolled_out(lab):
    eventually(lambda: all(each.is_settled for each in workloads(lab)), "the rollouts")


def deploy(lab, app, **more):
    app.provision(imported("--kubeconfig", lab.api.kubeconfig) | more)
    return app.hook("install")


def finish(app):
    eventually(lambda: app.status[0] == "active" or not app.hook(), "an active status", 120)


def what_runs(lab):
    """The snapshot, less what rightly tells an adopted installation from a new one."""
    found = settled(lambda: snapshot(lab))
    del found["Namespace", HOME]  # borrowed, and not the charm's own
    for (kind, name), obj in list(found.items()):
        if name.startswith("sh.helm.release."):
            del found[kind, name]
        elif kind == "Secret" and "secretkey" in obj.get("data", {}):
            found[kind, name] = obj["data"]  # the charm copied one key, and MetalLB made the other
    found["pods"] = sorted(
        (each.bundled_name, each.obj["metadata"]["generateName"].split("-")[0])
        for each in components.among(lab.api.list("Pod", HOME))
    )
    revisions = names(lab.api.list("ControllerRevision"))
    found["DaemonSets with a history"] = {each.rpartition("-")[0] for each in revisions}
    return found


def assert_like_a_new_installation(lab, app):
    finish(app)
    assert app.hook().writes == []
    found = what_runs(lab)
    lab.reset()
    lab.add_nodes(*standard_nodes())
    new = Application(lab)
    new.provision(app.options)
    new.hook("install")
    finish(new)
    expected = what_runs(lab)
    assert found.keys() ^ expected.keys() == set()
    for each in expected:
        assert found[each] == expected[each], each


@pytest.mark.parametrize(
    "release",
    ["likeness", *(pytest.param(each, marks=ON_CHARTS) for each in bundle.releases())],
)
def test_helm_is_adopted_and_can_do_no_harm_afterwards(lab, app, helm, tmp_path, release):
    likeness = charts.write_chart(tmp_path, charts.like_a_chart(backend="frr-k8s"))
    chart = likeness if release == "likeness" else charts.official(release)
    with_helm(lab, helm, chart)
    pools = uids(lab.api.list("IPAddressPool"))
    key = lab.api.get("Secret", "metallb-memberlist", HOME)["data"]
    assert_held(app, deploy(lab, app), "Helm release metallb", "adopt")

    assert not app.action("adopt").arguments_of("action-fail")
    finish(app)

    before = settled(lambda: snapshot(lab))
    for command in (["uninstall"], ["rollback"], ["upgrade", chart], ["upgrade", chart, "-i"]):
        with pytest.raises(charts.HelmFailed):
            helm(command[0], "metallb", *command[1:])
    assert snapshot(lab) == before
    assert uids(lab.api.list("IPAddressPool")) == pools
    assert lab.api.get("Secret", "memberlist", HOME)["data"] == key
    assert "metallb" not in helm("list", "--short")
    lab.kubectl(
        "-n", HOME, "label", "--overwrite", "secret", "-l", "owner=metallb-charm", "owner=helm"
    )
    assert "metallb-speaker" in helm("get", "manifest", "metallb")
    assert_like_a_new_installation(lab, app)


@pytest.mark.long
@pytest.mark.parametrize("release", ["likeness", pytest.param("v0.15.3", marks=ON_CHARTS)])
def test_argo_cd_is_named_and_then_finds_nothing_of_its_own(lab, app, helm, tmp_path, release):
    likeness = charts.write_chart(tmp_path, charts.like_a_chart("v0.15.3", backend="frr"))
    chart = likeness if release == "likeness" else charts.official(release)
    objects = list(filter(None, yaml.safe_load_all(helm("template", "metallb", chart))))
    for obj in objects:
        mark = {"argocd.argoproj.io/tracking-id": f"edge:{obj['kind']}/{obj['metadata']['name']}"}
        obj["metadata"]["annotations"] = obj["metadata"].get("annotations", {}) | mark
    with_kubectl(lab, yaml.safe_dump_all(objects), "--field-manager=argocd-controller")

    assert_held(app, deploy(lab, app), "Argo CD application edge", "stop its syncing")
    assert "Warning: Argo CD application edge would put" in app.action("preview").results["report"]
    app.action("adopt")

    assert_like_a_new_installation(lab, app)


@pytest.mark.long
def test_an_early_microk8s_addon_is_adopted_and_upgraded(lab, app):
    """It is applied with kubectl, and has another name for the webhook configuration."""
    text = yaml.safe_dump_all(bundle.objects("v0.13.10")).replace(":v0.13.10", ":v0.13.3")
    with_kubectl(
        lab, text.replace("metallb-webhook-configuration", "validating-webhook-configuration")
    )
    assert_held(app, deploy(lab, app, **{"metallb-release": "v0.16.1"}), "does not own", "adopt")
    assert "MetalLB v0.13.3 would become v0.16.1" in app.action("preview").results["report"]
    app.action("adopt")
    finish(app)
    assert names(lab.api.list("ValidatingWebhookConfiguration")) == [
        "metallb-webhook-configuration"
    ]
    assert_like_a_new_installation(lab, app)


@pytest.mark.long
@pytest.mark.parametrize("every", [13, 1])
def test_hooks_that_are_killed_again_and_again_still_finish(lab, app, helm, proxy, tmp_path, every):
    with_helm(lab, helm, charts.write_chart(tmp_path, charts.like_a_chart(backend="frr-k8s")))
    deploy(lab, app)
    processes = []

    def after_write():
        controllers = [each for each in workloads(lab) if each.role == components.CONTROLLER]
        running = components.among(lab.api.list("Pod", HOME))
        speakers = [each for each in running if each.role == components.SPEAKER and each.is_ready]
        seen.add((len(controllers), len(speakers)))
        if proxy.writes % every == 0:
            os.kill(processes[-1], signal.SIGKILL)

    seen, proxy.after_write = set(), after_write
    app.connect_through(proxy.url)
    assert app.action("adopt", on_start=processes.append).exit_code == -signal.SIGKILL
    while app.hook(on_start=processes.append).exit_code or app.status[0] != "active":
        assert len(processes) < 300 / every, app.status
    app.connect_through("")

    print(f"{proxy.writes} writes in {len(processes)} hooks")
    assert max(controllers for controllers, _ in seen) == 1
    assert min(speakers for _, speakers in seen) >= 2
    assert_like_a_new_installation(lab, app)


@pytest.mark.long
def test_pools_in_a_release_of_their_own_are_safe_too(lab, app, helm, tmp_path):
    with_helm(lab, helm, charts.write_chart(tmp_path / "a", charts.like_a_chart()), None, [peer()])
    helm("install", "pools", charts.write_chart(tmp_path / "b", list(map(in_home, POOLS))))
    deploy(lab, app)
    app.action("adopt")
    with pytest.raises(charts.HelmFailed, match="not found"):
        helm("uninstall", "pools")
    assert names(lab.api.list("IPAddressPool")) == ["office"]


def test_the_backend_switches_both_ways(lab, app):
    app.provision({"iprange": RANGE})
    app.hook("install")
    finish(app)
    native = settled(lambda: snapshot(lab))

    lab.kubelet.fail("frrouting", "ImagePullBackOff")
    app.config({"bgp-backend": "frr-k8s"})
    assert "cannot pull quay.io/frrouting/frr" in app.status[1]
    assert components.find([each.obj for each in workloads(lab)], "speaker").backend == "native"
    lab.kubelet.recover()
    app.hook()
    finish(app)
    running = components.among(lab.api.list("Pod", HOME))
    nodes = {
        job: {p.node for p in running if p.bundled_name == job}
        for job in ("speaker", "frr-k8s-daemon")
    }
    assert nodes["speaker"] == nodes["frr-k8s-daemon"]
    assert {each.backend for each in running if each.role} == {"frr-k8s"}

    theirs = admit(lab, thing("FRRConfiguration", "theirs", HOME, "frrk8s.metallb.io/v1beta1"))
    assert_held(app, app.config({"bgp-backend": "native"}), "FRRConfiguration theirs needs FRR-K8s")
    lab.api.delete(theirs)
    app.hook()
    finish(app)
    eventually(lambda: snapshot(lab).keys() == native.keys(), "FRR-K8s's CRDs to go")
    for each in (("DaemonSet", "speaker"), ("Deployment", "controller")):
        assert snapshot(lab)[each] == native[each]


@pytest.mark.parametrize("release", ["likeness", pytest.param("v0.16.1", marks=ON_CHARTS)])
def test_both_releases_of_canonical_kubernetes_are_adopted(lab, app, helm, tmp_path, release):
    def own_build(role):
        image = {"repository": f"ghcr.io/canonical/metallb-{role}", "tag": "v0.16.1-ck0"}
        return {"image": image, "command": f"/{role}"}

    objects = charts.like_a_chart()
    for workload in components.among(objects):
        given = own_build(workload.role)
        image = "{repository}:{tag}".format(**given["image"])
        workload.container.update(image=image, command=[given["command"]])
    chart = charts.write_chart(tmp_path / "one", objects)
    values = charts.NATIVE | {"controller": own_build("controller")}
    values["speaker"] = values["speaker"] | own_build("speaker")
    with_helm(lab, helm, chart if release == "likeness" else charts.official(release), values, [])
    wait_for_webhook(lab)
    name = "metallb-loadbalancer-ck-loadbalancer"
    resources = [pool(name, RANGE), resource("L2Advertisement", name, ipAddressPools=[name])]
    for each in resources:
        each["metadata"]["labels"] = {"helm.sh/chart": "ck-loadbalancer-0.1.1"}
    helm("install", "metallb-loadbalancer", charts.write_chart(tmp_path / "two", resources))
    pools = uids(lab.api.list("IPAddressPool"))

    deploy(lab, app)
    report = app.action("preview").results["report"]
    assert report.startswith("Held: ")
    assert "k8s disable load-balancer" in report
    assert [
        word for word in ("autoAssign", "in all", "lost", "excludel2.yaml") if word in report
    ] == []
    assert not app.action("adopt").failure
    finish(app)
    assert helm("list", "--short") == ""
    assert uids(lab.api.list("IPAddressPool")) == pools
    (container,) = lab.pods("speaker")[0]["spec"]["containers"]
    assert container["image"] == "ghcr.io/canonical/metallb-speaker:v0.16.1-ck0"
    assert container["command"] == ["/speaker"]
    assert "k8s disable" not in app.action("preview").results["report"]
