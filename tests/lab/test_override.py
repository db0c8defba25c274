import pytest

from lab.api import eventually

from ..samples import network, override, peer, pool, resource
from .helpers import (
    EDGE_TAINT,
    HOME,
    assert_active,
    assert_held,
    assert_same,
    install,
    names,
    thing,
    uids,
)

pytestmark = pytest.mark.slow

FILES = [
    *(
        f"{release}/metallb-native.yaml"
        for release in ("v0.13.10", "v0.14.9", "v0.15.3", "v0.16.1")
    ),
    "v0.16.1/metallb-frr.yaml",
    "v0.16.1/metallb-frr-k8s.yaml",
]


@pytest.mark.parametrize(
    "file", [pytest.param(f, marks=pytest.mark.long) if f in FILES[1:4] else f for f in FILES]
)
def test_an_official_manifest_installs_anywhere_with_our_placement(lab, app, official, file):
    options = {
        "manifest-override": (official / file).read_text(),
        "namespace": "lb",
        "node-selector": "edge=true",
        "tolerations": EDGE_TAINT,
        "image-registry": "mirror.example",
        "log-level": "debug",
    }
    install(app, options)
    assert_active(app)
    pods = [each["spec"] for each in lab.api.list("Pod", "lb")]
    assert len(pods) == (6 if "k8s" in file else 3)
    assert {each["nodeName"] for each in pods} == {"edge-1", "edge-2"}
    images = {c["image"] for p in pods for c in p["containers"] + p.get("initContainers", [])}
    assert {image.partition("/")[0] for image in images} == {"mirror.example"}
    verbose = [
        c["name"] for p in pods for c in p["containers"] if "--log-level=debug" in c.get("args", [])
    ]
    assert sorted(verbose) == ["controller", "speaker", "speaker"]
    for kind in (
        "ClusterRoleBinding",
        "CustomResourceDefinition",
        "ValidatingWebhookConfiguration",
    ):
        assert f"'namespace': '{HOME}'" not in str(lab.api.list(kind))
    idle = app.hook()
    assert (idle.writes, len(idle.requests) <= 30) == ([], True)


@pytest.mark.long  # the bundled FRR-K8s is switched both ways in every run
def test_switching_to_frr_and_back_prunes_cleanly(lab, app, fresh, official):
    expected = fresh()
    install(app)
    needs_frr = network(
        resource("BFDProfile", "fast"),
        peer(bfdProfile="fast"),
        pool("six", "2001:db8::/120"),
        resource("BGPAdvertisement", "six", ipAddressPools=["six"]),
    )
    assert_held(app, app.config(needs_frr), "needs FRR", "bgp-backend=frr-k8s")

    # Until FRR runs, the speakers stay native, and nothing that they would reject is written.
    speakers = uids(lab.pods("speaker"))
    lab.kubelet.fail("frrouting", "ImagePullBackOff")
    app.config({"manifest-override": (official / FILES[-1]).read_text()})
    assert "cannot pull quay.io/frrouting/frr" in app.status[1]
    assert (uids(lab.pods("speaker")), lab.api.list("BFDProfile")) == (speakers, [])
    lab.kubelet.recover()
    eventually(lambda: app.hook() and app.status[0] == "active", "an active status")
    assert names(lab.api.list("BFDProfile")) == ["fast"]

    for file in FILES[-2:]:
        app.config({"manifest-override": (official / file).read_text()})
        assert_active(app)
    assert names(lab.api.list("DaemonSet")) == ["frr-k8s-daemon", "speaker"]
    written = thing("FRRConfiguration", "metallb-work-1", HOME, "frrk8s.metallb.io/v1beta1")
    lab.api.create(written | {"spec": {"bgp": {"routers": []}}}, manager="speaker")

    writes = app.config({"manifest-override": None, "network-config": None}).writes
    assert writes.index("delete bfdprofiles/fast") < writes.index("patch deployments/controller")
    assert_active(app)
    eventually(lambda: "frr" not in str(names(lab.api.list("CustomResourceDefinition"))))
    assert_same(lab, expected)
    assert app.hook().writes == []


def test_kinds_that_we_have_never_seen(lab, app):
    monitor = thing("ServiceMonitor", "speaker", HOME, "monitoring.coreos.com/v1", spec={})
    assert_held(app, install(app, override(monitor)), "manifest-override:", "ServiceMonitor")
    typo = thing("ConfigMap", "extra", HOME, dta={"a": "b"})
    assert_held(app, app.config(override(typo)), "ConfigMap extra", "dta", "manifest-override")

    policy = thing("NetworkPolicy", "open", HOME, "networking.k8s.io/v1", spec={"podSelector": {}})
    elsewhere = thing("ConfigMap", "dashboard", "net")
    app.config(override(policy, elsewhere))
    assert_active(app)
    assert lab.api.get("NetworkPolicy", "open", HOME)
    app.config({"manifest-override": None})
    assert not lab.api.get("NetworkPolicy", "open", HOME)
    assert not lab.api.get("ConfigMap", "dashboard", "net")
    assert app.hook().writes == []
