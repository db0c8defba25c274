"""Releases that are not bundled: patch releases, another memberlist key, and new fields."""

import copy

import pytest
import yaml

from metallb_charm import bundle
from metallb_charm.errors import ConfigError
from metallb_charm.metallb import kinds

from ..lab.helpers import HOME, RANGE, uids
from ..samples import network, override, peer, rendered, resource
from .guards.helpers import assert_held, on, routed

OLDEST, NEWEST = {"metallb-release": "v0.13.10"}, {"metallb-release": "v0.16.1"}
MIRROR = "registry.example.com/cdk"


@pytest.mark.parametrize(
    ("given", "bundled"),
    [
        ("v0.13.12", "v0.13.10"),
        ("0.14.5", "v0.14.9"),
        ("V0.15.2", "v0.15.3"),
        ("v0.16.10", "v0.16.1"),
    ],
)
def test_a_patch_release_has_its_minors_manifest_and_its_own_images(given, bundled):
    own, usual = (rendered({"metallb-release": tag}) for tag in (given, bundled))
    tag = "v" + given.lstrip("vV")
    assert own.images == [f"quay.io/metallb/{role}:{tag}" for role in ("controller", "speaker")]
    assert str(own.manifest) == str(usual.manifest).replace(f":{bundled}'", f":{tag}'")


def test_frr_k8s_keeps_its_own_versions():
    images = rendered({"metallb-release": "v0.16.2", "bgp-backend": "frr-k8s"}).images
    assert {image.rpartition(":")[2] for image in images} == {"v0.16.2", "v0.0.25", "10.4.3"}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("v0.13.7", "use v0.13.9 or later"),
        ("v0.14.3", "use v0.14.4 or later"),
        *((tag, "is not bundled") for tag in ("v0.17.0", "v0.16", "v0.16.2-rc1", "v0.16.02")),
    ],
)
def test_a_release_without_a_manifest_is_refused(given, words):
    with pytest.raises(ConfigError, match=words):
        rendered({"metallb-release": given})


def test_a_later_patch_release_from_another_registry_is_kept_as_the_hold_says(memory, unit):
    unit.install({"metallb-release": "v0.16.2", "image-registry": MIRROR})
    pods = uids(memory.all("Pod"))
    unit.change(config={"iprange": RANGE})
    unit.hook()
    words = unit.message.partition("; set ")[2].partition(",")[0].split()
    unit.config(dict(word.split("=") for word in words))
    assert (unit.level, uids(memory.all("Pod"))) == ("active", pods)


# Another memberlist key


def tags(memory):
    running = (pod for pod in memory.pods("speaker") if pod["status"]["phase"] == "Running")
    return {pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in running}


@pytest.mark.parametrize(
    ("old", "new", "network", "are_mixed"),
    [
        ("v0.13.12", "v0.14.9", {}, False),
        ("v0.16.1", "v0.16.2", {}, False),
        ("v0.16.1", "v0.16.2", {"bgp-backend": "frr-k8s", **network(peer())}, False),
        ("v0.13.10", "v0.13.12", {}, True),
        ("v0.13.10", "v0.16.1", routed(peer()), True),
    ],
)
def test_all_speakers_restart_at_once_only_where_the_election_would_split(
    memory, unit, old, new, network, are_mixed
):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install({"metallb-release": old, **network})
    memory.advance()
    warnings = unit.action("preview", config=f"metallb-release: {new}").data["warnings"]
    seen, strategy = [], memory.get("DaemonSet", "speaker", HOME)["spec"]["updateStrategy"]
    memory.after_step = lambda: seen.append(tags(memory))
    unit.config({"metallb-release": new})
    assert ({old, new} in seen, seen[-1]) == (are_mixed, {new})
    assert ("all restart at once" in str(warnings)) != are_mixed
    assert memory.get("DaemonSet", "speaker", HOME)["spec"]["updateStrategy"] == strategy


def test_no_speaker_stops_until_every_node_has_the_image(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(OLDEST | {"speaker-node-selector": "zone=a"})
    memory.kubelet.stalled.add("control")
    unit.config(NEWEST | {"speaker-node-selector": ""})
    assert tags(memory) == {"v0.13.10"}


def test_what_would_make_that_slow_is_held(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(OLDEST | network(peer()) | {"speaker-node-selector": "zone=a"})
    moved = {"speaker-node-selector": "zone=b"}
    assert_held(unit, NEWEST | moved, "no-safe-order", "release by itself")
    routing = {"bgp-backend": "frr-k8s", "speaker-node-selector": ""}
    assert_held(unit, NEWEST | routing, "no-safe-order", "FRR would lose every route")


# New fields


def with_preferences():
    objects = list(yaml.safe_load_all(override(tag="v0.17.0")["manifest-override"]))
    (crd,) = (obj for obj in objects if obj["metadata"]["name"].startswith("l2advertisements."))
    fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    selector = copy.deepcopy(fields["properties"]["nodeSelectors"]["items"])
    entry = {
        "type": "object",
        "properties": {"weight": {"type": "integer"}, "preference": selector},
    }
    fields["properties"]["preferredNodeSelectors"] = {"type": "array", "items": entry}
    return {"manifest-override": yaml.safe_dump_all(objects)}


def test_a_field_that_only_an_overrides_crd_has_is_applied_and_not_judged(memory, serving):
    preferred = [{"weight": 50, "preference": on(zone="a")[0]}]
    preferring = resource("L2Advertisement", "all", preferredNodeSelectors=preferred)
    assert_held(serving, network(preferring), "refused", "preferredNode", can_force=False)
    serving.config(with_preferences() | network(preferring))
    assert memory.get("L2Advertisement", "all", HOME)["spec"] == preferring["spec"]
    assert serving.writes.index("apply DaemonSet speaker") < serving.writes.index(
        "apply L2Advertisement all"
    )
    data = serving.action("preview").data
    assert "does not know spec.preferredNodeSelectors of L2Advertisement all" in str(
        data["warnings"]
    )
    assert (data["services"][0]["now"]["layer2"], data["services"][0]["now"]["layer2_count"]) == (
        "",
        3,
    )


@pytest.mark.parametrize("kind", kinds.NETWORK_KINDS, ids=lambda kind: kind.name)
def test_every_bundled_field_is_known(kind):
    crds = (
        o for tag in bundle.releases() for o in bundle.objects(tag) if "names" in o.get("spec", {})
    )
    for crd in (crd for crd in crds if crd["spec"]["names"]["kind"] == kind.name):
        (stored,) = (version for version in crd["spec"]["versions"] if version["storage"])
        fields = stored["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
        assert kinds.unknown_fields({"kind": kind.name, "spec": fields}) == []
