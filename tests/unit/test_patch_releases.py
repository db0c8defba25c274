"""Releases that are not bundled: patch releases, another memberlist key, and new fields."""

import copy
import json
import re

import pytest
import yaml

from metallb_charm import bundle
from metallb_charm.change.guards import configuration
from metallb_charm.errors import ConfigError
from metallb_charm.metallb import kinds, lint

from ..lab.helpers import HOME, RANGE, in_home, uids
from ..samples import network, override, peer, rendered, resource
from .deployed import install_by_hand
from .guards.helpers import assert_held, on, routed

OLDEST, NEWEST = {"metallb-release": "v0.13.10"}, {"metallb-release": "v0.16.1"}
MIRROR = "registry.example.com/cdk"


@pytest.mark.parametrize(
    ("given", "bundled"),
    [
        ("v0.13.12", "v0.13.10"),
        ("0.14.5", "v0.14.9"),
        ("V0.15.2", "v0.15.3"),
        ("v0.16.0", "v0.16.1"),
        ("v0.16.10", "v0.16.2"),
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


PATCHED = {"metallb-release": "v0.16.2"}


def with_field(plural, field, schema):
    """The newest manifest as an override, with one more field in a CRD."""
    objects = list(yaml.safe_load_all(override(tag="v0.17.0")["manifest-override"]))
    (crd,) = (obj for obj in objects if obj["metadata"]["name"].startswith(f"{plural}."))
    spec_fields(crd)[field] = schema
    return {"manifest-override": yaml.safe_dump_all(objects)}


def spec_fields(crd):
    return crd["spec"]["versions"][-1]["schema"]["openAPIV3Schema"]["properties"]["spec"][
        "properties"
    ]


def preferring(name="all", weight=50, **labels):
    terms = [{"weight": weight, "preference": {"matchLabels": labels}}]
    return resource("L2Advertisement", name, preferredNodeSelectors=terms)


def test_a_field_that_only_an_overrides_crd_has_is_applied_and_not_judged(memory, serving):
    sticky = resource("L2Advertisement", "all", sticky=True)
    assert_held(serving, network(sticky), "refused", "sticky", can_force=False)
    serving.config(with_field("l2advertisements", "sticky", {"type": "boolean"}) | network(sticky))
    assert memory.get("L2Advertisement", "all", HOME)["spec"] == sticky["spec"]
    assert serving.writes.index("apply DaemonSet speaker") < serving.writes.index(
        "apply L2Advertisement all"
    )
    data = serving.action("preview").data
    assert "does not know spec.sticky of L2Advertisement all" in str(data["warnings"])
    now = data["services"][0]["now"]
    assert (now["layer2"], now["layer2_count"]) == ("", 3)


@pytest.mark.parametrize(
    ("advertisements", "winner"),
    [
        ([preferring(zone="a")], "work-1"),
        ([preferring(zone="b")], "work-2"),
        ([preferring("a", 30, zone="a"), preferring("b", 50, zone="b")], "work-2"),
        (
            [
                preferring("a", 30, zone="a"),
                preferring("b", 50, zone="b"),
                preferring("c", 30, disk="ssd"),
            ],
            "work-1",
        ),
    ],
)
def test_preferred_nodes_are_predicted_from_v0_16_2(memory, serving, advertisements, winner):
    options = network(*advertisements)
    assert_held(serving, options, "refused", "needs MetalLB v0.16.2", can_force=False)
    data = serving.action("preview", config=json.dumps(options | PATCHED)).data
    assert data["services"][0]["after"]["layer2"] == winner
    assert "does not know" not in str(data["warnings"])
    serving.config(options | PATCHED)
    assert serving.level == "active"
    last = f"apply L2Advertisement {advertisements[-1]['metadata']['name']}"
    assert serving.writes.index("apply DaemonSet speaker") < serving.writes.index(last)


def test_a_new_preference_alone_resets_connections(memory, serving):
    serving.config(network(preferring(zone="a")) | PATCHED)
    memory.advance()
    data = serving.action("preview", config=json.dumps(network(preferring(zone="b")))).data
    assert data["services"][0]["resets_connections"]


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (preferring(weight=101, zone="a"), "at most 100"),
        (preferring(**{"no spaces": "a"}), "preferredNodeSelectors[0].preference"),
        (resource("BGPAdvertisement", "all", asPathPrepend=2), "manifest-override"),
    ],
)
def test_what_v0_16_2_refuses(wrong, words):
    with pytest.raises(ConfigError, match=re.escape(words)):
        rendered(PATCHED | network(wrong))


def use_a_newer_crd(memory):
    """Someone applies a CRD with `asPathPrepend`, and an advertisement that uses it."""
    crd = copy.deepcopy(memory.get("CustomResourceDefinition", "bgpadvertisements.metallb.io"))
    spec_fields(crd)["asPathPrepend"] = {"type": "integer"}
    memory.patch(crd, {"spec": crd["spec"]}, "kubectl")
    memory.apply(in_home(resource("BGPAdvertisement", "theirs", asPathPrepend=2)), "kubectl")
    return lambda: "asPathPrepend" in spec_fields(memory.current(crd))


def test_drift_repair_prunes_no_field_and_repairs_the_rest(memory, serving):
    has_field = use_a_newer_crd(memory)
    memory.delete(memory.get("Role", "pod-lister", HOME))
    serving.hook()
    assert (serving.level, serving.writes) == ("blocked", ["apply Role pod-lister"])
    for words in ("spec.asPathPrepend", "BGPAdvertisement theirs", "manifest-override"):
        assert words in serving.whole_message
    serving.config(with_field("bgpadvertisements", "asPathPrepend", {"type": "integer"}))
    assert (serving.level, has_field()) == ("active", True)


def test_a_field_that_nothing_uses_is_pruned(memory, serving):
    has_field = use_a_newer_crd(memory)
    memory.delete(memory.get("BGPAdvertisement", "theirs", HOME))
    serving.hook()
    assert (serving.level, has_field()) == ("active", False)


def test_an_adoption_prunes_no_field(memory, unit):
    install_by_hand(memory, "v0.16.2")
    has_field = use_a_newer_crd(memory)
    unit.install(PATCHED)
    assert "spec.asPathPrepend" in unit.action("adopt").failure
    assert (unit.writes, has_field()) == ([], True)


@pytest.mark.parametrize("prefix", ["metallb.io", "metallb.universe.tf"])
@pytest.mark.parametrize("key", ["key", ""])
def test_sharing_under_service_selectors_holds_the_upgrade(memory, unit, prefix, key):
    notes = {f"{prefix}/allow-shared-ip": key}
    memory.add_service("web", "192.0.2.1", on=["work-1"], annotations=notes, labels={"a": "b"})
    memory.add_service("other", "192.0.2.2", on=["work-1"], annotations=notes)
    unit.install(network(resource("L2Advertisement", "some", serviceSelectors=on(a="b"))))
    assert_held(unit, PATCHED, "silenced", "Service apps/web would", "allow-shared-ip")
    unit.config(PATCHED)
    unit.action("reconcile", force=True)
    causes = [row["cause"] for row in unit.action("diagnose").data["services"]]
    assert causes == ["sharing-selected", ""]


@pytest.mark.parametrize("release", ["v0.16.1", "v0.16.2"])
@pytest.mark.parametrize("backend", ["native", "frr-k8s"])
def test_local_asn_is_refused_and_leads_to_frr_mode(serving, release, backend):
    options = {"metallb-release": release, "bgp-backend": backend, **network(peer(localASN=7))}
    assert_held(serving, options, "refused", "localASN", "metallb-frr.yaml", can_force=False)
    with pytest.raises(ConfigError, match="localASN"):
        configuration.check_offline(rendered(options), is_complete=True)


def test_a_local_asn_that_is_in_force_stays_with_a_warning(memory, unit, monkeypatch):
    with monkeypatch.context() as earlier_charm:
        earlier_charm.setattr(lint, "ignored_local_asn", lambda *_: iter(()))
        unit.install({"bgp-backend": "frr-k8s", **network(peer(localASN=7))})
    memory.delete(memory.get("BGPPeer", "router", HOME))
    unit.hook()
    assert memory.get("BGPPeer", "router", HOME)
    assert unit.level == "active"
    assert "ignores spec.localASN" in unit.message


@pytest.mark.parametrize("kind", kinds.NETWORK_KINDS, ids=lambda kind: kind.name)
def test_every_bundled_field_is_known(kind):
    crds = (
        o
        for tag in (*bundle.releases(), "v0.16.2")
        for o in bundle.objects(tag)
        if "names" in o.get("spec", {})
    )
    for crd in (crd for crd in crds if crd["spec"]["names"]["kind"] == kind.name):
        (stored,) = (version for version in crd["spec"]["versions"] if version["storage"])
        fields = stored["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
        assert kinds.unknown_fields({"kind": kind.name, "spec": fields}) == []
