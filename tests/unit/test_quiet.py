"""The status and the exit codes are quiet when all is well, and name the real cause when not."""

import json
import shlex

import pytest
import yaml

from lab import client
from lab.hooks import CHECKOUT
from metallb_charm.cli.main import main

from .. import manual
from ..lab.helpers import HOME, RANGE, thing
from ..samples import network, peer, pool, resource
from .guards.helpers import assert_held

STANDING = {"iprange": "192.0.2.0/24", "tolerations": "gpu:NoSchedule"}


@pytest.fixture
def run(capsys):
    def command(*arguments):
        return main(arguments), capsys.readouterr().out

    return command


def test_diagnose_passes_with_a_service_that_is_scaled_to_zero(memory, serving, run):
    memory.add_service("idle", "192.0.2.2")
    memory.add_service("theirs", loadBalancerClass="example.com/other")
    code, text = run("diagnose")
    assert (code, "0 with a problem" in text, "no-endpoints" in text) == (0, True, True)
    memory.set_endpoints("idle", {"work-1": {"ready": False}})
    assert run("diagnose")[0] == 1


@pytest.mark.parametrize(
    ("change", "new_warning"),
    [
        ([], ""),
        (["controller-pod-labels=a=b"], ""),
        (["iprange=192.0.2.0/24,198.51.100.0/24"], "198.51.100.0"),
        (["speaker-tolerations=fpga:NoSchedule"], "fpga"),
        (["speaker-node-selector=disk=ssd"], "only work-1 would run a speaker"),
    ],
)
def test_strict_fails_for_what_the_change_brings(unit, run, change, new_warning):
    unit.install(STANDING)
    code, text = run("preview", "--strict", *(f"--config={pair}" for pair in change))
    warnings = [line for line in text.splitlines() if line.startswith("Warning: ")]
    assert (code, len(warnings), new_warning in str(warnings)) == (bool(new_warning), code, True)
    assert "As before: tolerations: gpu" in text


@pytest.mark.parametrize("example", ["bundle.yaml", "bundle-cos.yaml"])
def test_every_example_bundle_passes_strict(run, example):
    folder = CHECKOUT / "examples"
    code, text = run(
        "preview", "--strict", f"--config={folder / example}", f"--nodes={folder}/nodes.yaml"
    )
    assert code == 0, text


def test_the_example_network_renders_without_a_warning(capsys):
    assert main(["render", f"--config=network-config=@{CHECKOUT}/examples/bgp-racks.yaml"]) == 0
    assert capsys.readouterr().err == ""


def test_the_manuals_pipeline_catches_held_config(serving, run, tmp_path):
    (words,) = (
        words
        for words, _ in manual.commands((CHECKOUT / "docs/command.md").read_text())
        if words[:4] == shlex.split("juju config metallb |")
    )

    def pipeline():
        settings = {option: {"value": value} for option, value in serving.state.config.items()}
        (shown := tmp_path / "shown").write_text(yaml.safe_dump({"settings": settings}))
        return run(*(str(shown) if word == "-" else word for word in words[5:]))[0]

    assert pipeline() == 0
    serving.config({"node-selector": "no=such"})
    code, text = run("preview", "--strict", "--exit-code")
    assert (code, "held or refused, is not judged" in text, pipeline()) == (0, True, 1)


def test_reboots_push_no_change_out_of_the_history(memory, serving):
    serving.config({"maintenance-nodes": "work-2"})
    serving.config({"log-level": "debug"})
    for node in ("control", "", "work-1", "") * 3:
        memory.advance()
        serving.config({"maintenance-nodes": node})
    changes = [row["changes"] for row in serving.action("history").data["configs"]]
    assert changes == [["log-level: info -> debug"], [f"iprange: (none) -> {RANGE}"]]
    serving.config({"maintenance-nodes": "control", "log-level": "warn"})
    serving.action("history", restore=2)
    assert client.options_set_by(serving.results["script"]) == {"log-level": "debug"}
    assert "maintenance-nodes" not in yaml.safe_load(serving.results["file"])["metallb"]


def test_a_forced_maintenance_is_in_the_history(serving):
    serving.config({"maintenance-nodes": "control work-1 work-2"})
    serving.action("reconcile", force=True)
    newest = serving.action("history").data["configs"][0]
    assert (newest["changes"][0][:17], list(newest["forced"])) == (
        "maintenance-nodes",
        ["silenced"],
    )


def test_a_restore_says_what_it_leaves_out(unit):
    unit.install(network(peer())).config({"log-level": "debug"})
    report = unit.action("history", restore=1).report
    for text in (report, unit.results["file"]):
        assert "network-config is left out" in text


@pytest.mark.parametrize(
    ("addresses", "spec", "warns"),
    [
        ("198.51.100.1/32", {"autoAssign": False}, False),
        ("198.51.100.1/32", {"serviceAllocation": {"namespaces": ["apps"]}}, False),
        ("198.51.100.1/32", {}, True),
    ],
)
def test_a_dedicated_pool_is_meant_to_be_full(memory, serving, addresses, spec, warns):
    serving.config(network(pool("one", addresses, **spec), resource("L2Advertisement", "one")))
    memory.add_service("dns", "198.51.100.1", on=["work-1"])
    serving.hook()
    assert ("pool one is full" in serving.message) == warns
    memory.add_service("late", annotations={"metallb.io/address-pool": "one"})
    serving.hook()
    assert "pool one is full" in serving.whole_message


def test_a_first_deploy_on_one_node(unit):
    assert "only one node runs a speaker" in unit.install({"node-selector": "disk=ssd"}).message


def test_a_service_without_pods_has_no_announcer_to_lose(memory, unit):
    memory.add_service("idle", "192.0.2.1")
    unit.install()
    bare = {"iprange": "", **network(pool("main", RANGE))}
    assert_held(unit, bare, "silenced", "apps/idle has no announcer now", "when its pods return")


@pytest.mark.parametrize("has_been_removed", [False, True])
def test_a_new_deploy_names_the_address_outside_its_pools(memory, unit, has_been_removed):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    if has_been_removed:
        unit.install().remove()
        unit.change(planned_units=1)
    unit.install({"iprange": "198.51.100.0/28"})
    assert (unit.level, "Service apps/web" in unit.message) == ("blocked", True), unit.message
    assert "pool" in unit.message.partition("; ")[2]


def test_a_controller_that_cannot_be_restored_says_why(memory, serving):
    memory.add_service("stray", "198.51.100.1", on=["work-1"])
    memory.delete(memory.get("Deployment", "controller", HOME))
    memory.advance()
    serving.hook()
    assert "Service apps/stray" in serving.message
    assert "controller is gone" in serving.whole_message
    assert "new config" not in serving.whole_message


def test_a_controller_scaled_to_zero_stays_so_while_it_would_revoke_an_address(memory, serving):
    memory.add_service("stray", "198.51.100.1", on=["work-1"])
    memory.patch(memory.get("Deployment", "controller", HOME), {"spec": {"replicas": 0}})
    memory.advance()
    serving.hook()
    assert memory.get("Deployment", "controller", HOME)["spec"]["replicas"] == 0
    assert (serving.level, "Service apps/stray" in serving.message) == ("blocked", True)
    assert "controller is scaled to zero" in serving.whole_message
    assert "controller Deployment is scaled to zero" in serving.action("diagnose").report

    memory.delete(memory.get("Service", "stray", "apps"))
    serving.hook()
    assert memory.get("Deployment", "controller", HOME)["spec"]["replicas"] == 1
    assert serving.level == "active"


def test_the_preview_of_a_selector_says_what_moves_restarts_and_resets(serving):
    options = {"speaker-node-selector": "edge=true", "speaker-tolerations": "dedicated"}
    answer = serving.action("preview", config=json.dumps(options))
    assert [
        line
        for line in answer.report.splitlines()
        if line[:10] in ("Would move", "Would rest", "Would rese")
    ] == [
        "Would move: speakers start on edge-1, edge-2, and only then stop on control, work-1, "
        "work-2",
        "Would restart: no pod",
        "Would reset: connections to apps/web",
    ]
    assert not any(word in answer.report for word in ("rolling out", "starting", "Secret"))
    assert answer.data["stages_count"] > 3


def test_an_empty_network_config_leads_with_its_deletions(serving):
    serving.config(network(peer(), resource("BGPAdvertisement", "all")))
    first, second, third, *_ = serving.action("preview", config="network-config=").report.split(
        "\n"
    )
    assert first.startswith("Accepted, with 2 deletions")
    assert second == "Would delete: BGPAdvertisement all, BGPPeer router"
    assert "Warning: " in third
    assert "network-config is empty" in serving.results["report"]


def test_deleted_crds_are_named_before_and_after_the_repair(memory, serving):
    memory.advance()
    memory.add_service("pending")
    memory.delete(memory.get("CustomResourceDefinition", "ipaddresspools.metallb.io"))
    report = serving.action("diagnose").report
    assert (report.count("pool net-metallb was deleted"), "set iprange" in report) == (4, False)
    memory.delete(memory.get("Service", "pending", "apps"))
    serving.hook()
    assert (serving.level, "addresses may have changed" in serving.message) == ("active", True)
    assert [fault["cause"] for fault in serving.action("diagnose").data["faults"]] == [
        "pool-restored"
    ]
    memory.advance(3600)
    serving.hook()
    assert "warning" not in serving.message


@pytest.mark.parametrize("has_cleared", [False, True])
def test_a_restored_pool_warns_only_if_the_controller_took_an_address(memory, serving, has_cleared):
    memory.advance()
    memory.delete(memory.get("IPAddressPool", "net-metallb", HOME))
    if has_cleared:
        service = {"kind": "Service", "name": "web", "namespace": "apps"}
        event = thing("Event", "cleared", "apps", involvedObject=service, reason="ClearAssignment")
        memory.put(event | {"lastTimestamp": memory.clock.timestamp()})
    serving.hook()
    assert ("addresses may have changed" in serving.message) == has_cleared
