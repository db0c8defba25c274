"""Every event, action and status, in Scenario on the in-memory cluster."""

import socket

import pytest
import yaml
from ops import testing

from lab.memory.cluster import MemoryCluster
from lab.memory.store import Failure

from ..lab.helpers import EDGE_TAINT, HOME, RANGE, USUAL_SPEAKERS, thing
from ..samples import REQUIRED, network, node_affinity, peer, pod
from .deployed import Deployed, password_in

LIFECYCLE = [
    *("install", "leader_elected", "config_changed"),
    *("start", "upgrade_charm", "update_status"),
]
READY = "controller 1/1 ready, speaker 3/3 ready, 1 pool"
NOT_TRUSTED = Failure(403, 'User "system:serviceaccount:net:metallb" cannot list resource')


def workloads(memory):
    return memory.get("DaemonSet", "speaker", HOME), memory.get("Deployment", "controller", HOME)


def fail_requests(memory, failure, when=lambda request: True):
    def answer(request):
        if when(request):
            raise failure

    memory.rest.before_request = answer


# Placement


def test_a_selector_and_a_toleration_reach_both_workloads(memory, unit):
    unit.install({"node-selector": "edge=true", "tolerations": EDGE_TAINT})
    toleration = {"key": "dedicated", "operator": "Equal", "value": "edge", "effect": "NoSchedule"}
    for workload in workloads(memory):
        assert pod(workload)["nodeSelector"] == {"kubernetes.io/os": "linux", "edge": "true"}
        assert toleration in pod(workload)["tolerations"]
    assert memory.nodes_with("speaker") == ["edge-1", "edge-2"]
    assert memory.nodes_with("controller") in (["edge-1"], ["edge-2"])


@pytest.mark.parametrize(("role", "other"), [("speaker", "controller"), ("controller", "speaker")])
def test_a_workloads_own_options_add_to_the_shared_ones(memory, unit, role, other):
    unit.install({"node-selector": "zone=a"})
    unit.config({f"{role}-node-selector": "edge=true", f"{role}-tolerations": EDGE_TAINT})
    assert memory.nodes_with(role) == ["edge-1"]
    assert memory.nodes_with(other) == ["work-1"]
    assert set(unit.started) == {role}


def test_unsetting_placement_gives_the_workloads_of_a_plain_install(memory, unit):
    unit.install()
    plain = [each["spec"] for each in workloads(memory)]
    placed = {"node-selector": "edge=true", "tolerations": EDGE_TAINT}
    placed["speaker-affinity"] = node_affinity([("zone", "In", "b")])
    unit.config(placed)
    assert memory.nodes_with("speaker") == ["edge-2"]
    unit.config(dict.fromkeys(placed, ""))
    assert [each["spec"] for each in workloads(memory)] == plain


@pytest.mark.parametrize(("inherit", "nodes"), [(True, ["work-2"]), (False, USUAL_SPEAKERS)])
def test_the_constraints_of_the_charms_own_pod_are_inherited(memory, unit, inherit, nodes):
    affinity = yaml.safe_load(node_affinity([("zone", "In", "b")]))
    template = {"spec": {"affinity": affinity}}
    memory.put(thing("StatefulSet", "metallb", "net", "apps/v1", spec={"template": template}))
    unit.install({"inherit-constraints": inherit})
    assert memory.nodes_with("speaker") == nodes
    assert (REQUIRED in str(workloads(memory)[1])) == inherit


# Events


@pytest.mark.parametrize("event", LIFECYCLE)
def test_any_hook_installs_and_the_next_writes_nothing(unit, event):
    unit.change(config={"iprange": RANGE})
    unit.hook(event)
    assert unit.state.unit_status == unit.state.app_status == testing.ActiveStatus(READY)
    assert unit.state.workload_version == "v0.16.1"
    unit.hook(event)
    assert (unit.level, unit.writes) == ("active", [])
    assert not unit.state.deferred
    assert not any(stored.content for stored in unit.state.stored_states if stored.owner_path)


@pytest.mark.parametrize("event", LIFECYCLE)
def test_bad_config_blocks_in_every_hook(unit, event):
    unit.change(config={"node-selector": "edge"})
    unit.hook(event)
    assert (unit.level, unit.writes) == ("blocked", [])
    assert unit.message.startswith("node-selector: 'edge' is not a pair")
    assert unit.state.app_status == unit.state.unit_status


@pytest.mark.parametrize("event", LIFECYCLE)
def test_an_unreachable_cluster_is_never_active(memory, unit, event):
    fail_requests(memory, Failure(503, "no leader"))
    unit.change(unit_status=testing.ActiveStatus("stale"))
    unit.hook(event)
    assert unit.level == "waiting"
    assert "Kubernetes API" in unit.message


def test_a_non_leader_stands_by(memory, unit):
    unit.change(leader=False)
    unit.config({"iprange": RANGE})
    assert unit.state.unit_status == testing.ActiveStatus("standby; the leader manages MetalLB")
    for action in ("reconcile", "adopt"):
        assert "metallb/leader" in unit.action(action).failure
    assert memory.rest.requests == []


def test_a_new_revision_of_the_secret_changes_the_password_and_no_pod(memory, unit):
    unit.install(network(peer(passwordSecret={"name": "rack"})) | unit.secret(rack="first"))
    assert password_in(memory, "rack") == "first"
    unit.update_secret(rack="second")
    assert password_in(memory, "rack") == "second"
    assert (unit.writes, unit.started) == (["apply Secret rack"], [])
    assert "second" not in " ".join([*unit.log, unit.message])


def test_a_secret_that_is_not_granted_blocks(unit):
    uri = testing.Secret({"key": "value"}).id
    unit.install({"bgp-passwords": uri})
    assert (unit.level, unit.writes) == ("blocked", [])
    assert f"juju grant-secret {uri.rpartition(':')[2]} metallb" in unit.message.replace(
        "secret:", ""
    )


@pytest.mark.parametrize(
    ("event", "planned", "keep", "is_removed"),
    [
        ("remove", 0, False, True),
        ("remove", 1, False, False),
        ("remove", 0, True, False),
        ("stop", 0, False, False),
    ],
)
def test_only_the_last_removal_uninstalls(memory, unit, event, planned, keep, is_removed):
    unit.install({"keep-on-removal": keep})
    unit.change(planned_units=planned, leader=False)
    unit.hook(event)
    assert bool(unit.writes) == is_removed
    assert bool(memory.get("Namespace", HOME)) != is_removed


def test_a_removal_that_fails_says_so_and_lets_the_unit_go(memory, unit):
    fail_requests(memory, NOT_TRUSTED)
    unit.change(planned_units=0)
    unit.hook("remove")
    assert any("not fully removed" in line for line in unit.log)


def test_the_scrapers_account_comes_and_goes_with_the_relation(memory, unit):
    unit.install()
    relation = testing.Relation("metrics-endpoint")
    unit.change(relations=[relation])
    unit.hook("relation_created", relation)
    assert memory.get("ServiceAccount", "metallb-scraper", HOME)
    unit.hook("relation_broken", unit.state.get_relation(relation.id))
    assert not memory.get("ServiceAccount", "metallb-scraper", HOME)
    assert unit.level == "active"


def test_the_dashboard_is_sent_to_a_new_relation(unit):
    unit.install()
    relation = testing.Relation("grafana-dashboard")
    unit.change(relations=[relation])
    unit.hook("relation_created", relation)
    assert "dashboards" in unit.state.get_relation(relation.id).local_app_data
    assert unit.writes == []


# Statuses


def test_without_trust_it_blocks_and_names_the_command(memory, unit):
    fail_requests(memory, NOT_TRUSTED)
    unit.install()
    assert unit.level == "blocked"
    assert "`juju trust metallb --scope=cluster`" in unit.message
    assert "juju trust" in unit.action("preview").failure


def test_trust_that_arrives_during_the_hook_is_waited_for(memory, unit):
    fail_requests(memory, NOT_TRUSTED, lambda _: memory.clock.monotonic() < 2)
    assert unit.install().message == READY


def test_no_pool_blocks_although_metallb_runs(memory, unit):
    unit.install({"iprange": ""})
    assert unit.level == "blocked"
    assert unit.message.startswith("no address pool; set iprange")
    assert memory.nodes_with("speaker") == USUAL_SPEAKERS


def test_a_slow_rollout_is_maintenance_and_is_applied(memory, unit):
    unit.install()
    memory.kubelet.ready_seconds = 40
    unit.change(config={"iprange": RANGE, "log-level": "debug"})
    answer = unit.action("reconcile")
    assert (answer.data["status"], answer.data["applied"]) == ("maintenance", True)
    assert unit.message.startswith("replacing speaker pods: ")
    memory.advance(120)
    unit.hook()
    assert (unit.message, unit.writes) == (READY, [])


@pytest.mark.parametrize(
    ("fault", "words"), [("unpullable", "cannot pull"), ("crashing", "crash loop")]
)
@pytest.mark.parametrize("program", ["/speaker", "/controller"])
def test_an_install_that_cannot_start_blocks_until_it_does(memory, unit, fault, words, program):
    getattr(memory.kubelet, fault).add(program)
    unit.install()
    assert unit.level == "blocked"
    assert words in unit.whole_message
    memory.kubelet.recover()
    memory.advance()
    unit.hook()
    assert unit.message == READY


def test_a_terminating_object_is_waited_for_and_made_again(memory, unit):
    unit.install()
    account = memory.get("ServiceAccount", "speaker", HOME)
    memory.patch(account, {"metadata": {"finalizers": ["example.com/hold"]}})
    memory.delete(account)
    unit.hook()
    assert (unit.level, unit.writes) == ("waiting", [])
    assert "ServiceAccount speaker is Terminating" in unit.message
    memory.patch(account, {"metadata": {"finalizers": None}})
    unit.hook()
    assert (unit.level, unit.writes) == ("active", ["apply ServiceAccount speaker"])


def test_a_node_that_is_down_is_a_warning_and_no_rollout(memory, unit):
    unit.install()
    memory.set_node_ready("work-1", is_ready=False)
    memory.advance(600)
    unit.hook()
    assert (unit.level, unit.writes) == ("active", [])
    assert "warning" in unit.message
    assert "work-1" in unit.message


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    """For a port of ours on which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{unused.getsockname()[1]}"
        content = {
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": server}}],
            "users": [{"name": "c", "user": {"token": "t"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        }
        (tmp_path / "config").write_text(yaml.safe_dump(content))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        monkeypatch.setattr("metallb_charm.kube.client._RETRY_PAUSES", ())
        yield tmp_path / "config"


def test_a_closed_port_waits_and_missing_credentials_block(kubeconfig):
    unit = Deployed(MemoryCluster())  # not connected
    assert unit.install().level == "waiting"
    kubeconfig.unlink()
    assert unit.install().message.startswith("no usable Kubernetes credentials")


# Actions


def test_reconcile_applies_the_config_and_says_so(unit):
    unit.change(config={"iprange": RANGE})
    answer = unit.action("reconcile")
    assert answer.data.items() >= {"status": "active", "message": READY, "applied": True}.items()
    assert (answer.report, answer.failure) == (f"active: {READY}", "")


def test_reconcile_is_not_applied_while_the_controller_crashes(memory, unit):
    unit.install()
    memory.kubelet.crashing.add("/controller")
    unit.change(config={"iprange": "192.0.2.0/27"})
    answer = unit.action("reconcile")
    assert answer.data["applied"] is False
    assert "crash loop" in answer.failure
    assert "apply IPAddressPool net-metallb" not in unit.writes


def test_preview_tells_what_the_change_then_does(memory, unit):
    unit.install()
    status, options = (
        unit.state.unit_status,
        {"node-selector": "edge=true", "tolerations": EDGE_TAINT},
    )
    answer = unit.action("preview", config=yaml.safe_dump(options))
    assert (unit.writes, unit.state.unit_status, answer.data["holds"]) == ([], status, [])
    assert answer.data["speaker"]["lose"] == USUAL_SPEAKERS
    unit.config(options)
    assert memory.nodes_with("speaker") == answer.data["speaker"]["gain"]
    assert set(answer.data["writes"]) <= {each.partition(" ")[2] for each in unit.writes}


def test_diagnose_names_each_services_announcers(memory, unit):
    unit.install({"l2-node-selector": "zone=a"})
    memory.add_service("web", "192.0.2.1", on=["work-2"])
    (service,) = unit.action("diagnose").data["services"]
    assert (service["name"], service["announcers"]) == ("apps/web", ["work-1"])
    assert unit.writes == []


def test_list_images_needs_no_cluster_and_leaves_the_status(memory, unit):
    config = {"image-registry": "m.example", "metallb-release": "0.15.3"}
    unit.change(config=config, unit_status=testing.ActiveStatus("as it was"))
    answer = unit.action("list-images")
    images = ["m.example/metallb/controller:v0.15.3", "m.example/metallb/speaker:v0.15.3"]
    assert answer.report.splitlines() == answer.data["images"] == images
    assert (unit.message, memory.rest.requests) == ("as it was", [])


@pytest.mark.parametrize(
    ("action", "params", "words"),
    [
        ("preview", {"config": "[node-selector]"}, "config: "),
        ("preview", {"config": "iprange: 192.0.2.1/24"}, "iprange: "),
        ("preview", {}, "Kubernetes API"),
        ("diagnose", {}, "Kubernetes API"),
        ("reconcile", {"force": True}, "Kubernetes API"),
        ("adopt", {}, "Kubernetes API"),
    ],
)
def test_an_action_fails_with_the_reason(memory, unit, action, params, words):
    fail_requests(memory, Failure(503, "no leader"))
    assert words in unit.action(action, **params).failure
