import pytest

from ...lab.helpers import HOME, USUAL_SPEAKERS
from ...samples import peer
from .helpers import DEBUG, EVERYONE, SPEAKERS, assert_held, assert_passes, patching, routed


def speaker(**pod):
    return patching("DaemonSet", "speaker", template={"spec": pod})


def container(**fields):
    return speaker(containers=[{"name": "speaker", **fields}])


def controller(**fields):
    pod = {"containers": [{"name": "controller", **fields}]}
    return patching("Deployment", "controller", template={"spec": pod})


NO_NET_RAW = container(securityContext={"capabilities": {"add": []}})
NO_MEMBERLIST = container(
    env=[{"name": f"METALLB_ML_{part}", "$patch": "delete"} for part in ("BIND_ADDR", "LABELS")]
)


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        (speaker(hostNetwork=False), "hostNetwork"),
        (speaker(nodeName="work-1"), "nodeName"),
        (speaker(automountServiceAccountToken=False), "speaker has no token"),
        (container(args=["--port=9120", "--lb-class=a.example/b"]), "a.example/b and none"),
        (controller(args=["--lb-class", "a.example/b"]), "none and a.example/b"),
        (controller(args=["--webhook-mode=onlywebhook"]), "gives no address"),
        (NO_NET_RAW, "NET_RAW"),
        (speaker(securityContext={"runAsUser": 1000}), "as root"),
        (
            container(image="registry.example.com/lb/speaker:v0.14.9"),
            "is v0.14.9, and the manifest",
        ),
        (controller(image="registry.example.com/lb/controller:v0.17.0"), "controller image"),
    ],
)
def test_a_patch_that_breaks_metallb_is_held(serving, patch, words):
    assert_held(serving, patch, "cannot-work", "manifest-patches", words)


@pytest.mark.parametrize("tag", [":v0.16.2", ":0.16.1-debian-r3", ":v4.20.0", ":main"])
def test_an_image_of_the_same_minor_version_or_of_none_is_fine(serving, tag):
    assert_passes(serving, container(image=f"registry.example.com/lb/speaker{tag}"), SPEAKERS)


def test_an_upgrade_does_not_leave_a_patched_image_behind(unit):
    unit.install({"metallb-release": "v0.14.9", **container(image="a.example/speaker:v0.14.9")})
    assert_held(unit, {"metallb-release": "v0.16.1"}, "cannot-work", "v0.14.9")


@pytest.mark.parametrize(
    ("patch", "code"), [(NO_NET_RAW, "cannot-work"), (NO_MEMBERLIST, "split-election")]
)
def test_bgp_alone_needs_less_until_layer_2_comes(memory, unit, patch, code):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(routed(peer()))
    assert_passes(unit, patch, SPEAKERS)
    assert_held(unit, {"iprange": "203.0.113.16/28"}, code)


def test_memberlist_stays_on_for_layer_2(serving):
    assert_held(serving, NO_MEMBERLIST, "split-election", "memberlist would be turned off")


def test_what_was_forced_is_an_outage_and_stops_neither_repairs_nor_other_changes(memory, serving):
    serving.config(NO_NET_RAW)
    serving.action("reconcile", force=True)
    assert serving.message.startswith("nothing is announced: DaemonSet speaker: speakers cannot")
    memory.delete(memory.get("DaemonSet", "speaker", HOME))
    serving.hook()
    assert memory.nodes_with("speaker") == USUAL_SPEAKERS
    serving.config(DEBUG)
    assert sorted(serving.started) == EVERYONE
