import json

import yaml

from lab.api import eventually
from lab.juju import Application

from ..samples import REQUIRED, node_affinity, pod
from .helpers import (
    EDGE_TAINT,
    EXCLUDE,
    RANGE,
    USUAL_SPEAKERS,
    add_pod,
    add_service,
    assert_active,
    assert_held,
    controller,
    install,
    label,
    speaker,
    thing,
    uids,
)

HOSTNAME = "kubernetes.io/hostname"


def repels(**term):
    return json.dumps({"podAntiAffinity": {REQUIRED: [{"topologyKey": HOSTNAME, **term}]}})


def test_constraints_are_inherited_and_narrow_every_alternative(lab, app):
    install(app, {"tolerations": "dedicated"}, constraints="tags=zone=a")
    assert lab.nodes_with("speaker") == ["edge-1", "work-1"]
    assert lab.nodes_with("controller") in (["edge-1"], ["work-1"])
    assert "kubernetes.io/arch" not in pod(speaker(lab))["nodeSelector"]

    either = node_affinity([("edge", "Exists")], [(HOSTNAME, "In", "work-2", "control")])
    app.config({"speaker-affinity": either})
    assert lab.nodes_with("speaker") == ["edge-1"]
    app.config({"inherit-constraints": False})
    assert lab.nodes_with("speaker") == ["control", "edge-1", "edge-2", "work-2"]


def test_constraints_are_found_in_jujus_controller_model(lab):
    app = Application(lab, model="controller-mine")
    app.provision({"iprange": RANGE}, constraints="tags=disk=ssd")
    binding = lab.api.get("ClusterRoleBinding", "controller-mine-metallb")
    lab.api.create(binding | {"metadata": {"name": "controller-metallb"}})  # named for the model
    app.model = "controller"
    app.refresh()
    assert lab.nodes_with("speaker") == ["work-1"]


def test_constraints_and_options_are_judged_together(lab, app):
    run = install(app, {"node-selector": "edge=false"}, constraints="tags=edge=true")
    assert_held(app, run, "node-selector: conflicts with constraints", "edge=false", "edge=true")
    # Neither the constraint nor the selector could be met without the toleration.
    app.config({"node-selector": "zone=b", "tolerations": EDGE_TAINT})
    assert (lab.nodes_with("speaker"), lab.nodes_with("controller")) == (["edge-2"], ["edge-2"])


def test_helm_values_keep_the_controller_away_from_other_pods(lab, app):
    lab.add_namespace("apps")
    add_pod(lab, "database", "work-1")
    values = f"""\
        controller:
          affinity:
            podAntiAffinity:
              {REQUIRED}:
                - labelSelector:
                    matchLabels: {{run: database}}
                  namespaces: [apps]
                  topologyKey: kubernetes.io/hostname
            nodeAffinity:
              preferredDuringSchedulingIgnoredDuringExecution:
                - weight: 100
                  preference:
                    matchExpressions: [{{key: disk, operator: Exists}}]
    """
    install(app, {"controller-affinity": values})
    assert lab.nodes_with("controller") == ["work-2"]


def test_self_anti_affinity_on_one_node_never_deadlocks(lab, app):
    install(app, {"controller-node-selector": "disk=ssd"})
    usual = controller(lab)["spec"]["strategy"]
    for change in (
        {"controller-affinity": repels()},
        {"log-level": "debug"},
        {"controller-affinity": None},
    ):
        before = uids(lab.pods("controller"))
        app.config(change)
        assert_active(app)
        assert lab.nodes_with("controller") == ["work-1"]
        assert uids(lab.pods("controller")) != before
    assert controller(lab)["spec"]["strategy"] == usual
    assert app.hook().writes == []


def test_speakers_that_would_repel_each_other_are_held(lab, app):
    install(app, {"speaker-affinity": repels(), "tolerations": "dedicated"})
    assert len(lab.nodes_with("speaker")) == 5
    run = app.config({"speaker-affinity": repels(topologyKey="zone")})
    assert_held(app, run, "speaker-affinity:", "stall updates")


def test_spread_selects_by_identity_so_a_new_label_strands_nothing(lab, app):
    spread = "- {maxSkew: 1, topologyKey: disk, whenUnsatisfiable: DoNotSchedule}"
    failover = [
        {"key": f"node.kubernetes.io/{key}", "effect": "NoExecute", "tolerationSeconds": 10}
        for key in ("not-ready", "unreachable")
    ]
    install(
        app, {"controller-topology-spread": spread, "controller-tolerations": yaml.dump(failover)}
    )
    app.config(
        {"controller-pod-labels": "team=net", "controller-pod-annotations": "note: '{{ a }}, b'"}
    )
    assert_active(app)
    (running,) = lab.pods("controller")
    assert running["spec"]["nodeName"] == "work-1"  # the one node with the topology key
    identity = {"matchLabels": {"app": "metallb", "component": "controller"}}
    assert running["spec"]["topologySpreadConstraints"][0]["labelSelector"] == identity
    assert [each["tolerationSeconds"] for each in running["spec"]["tolerations"]] == [10, 10]
    assert running["metadata"]["labels"]["team"] == "net"
    assert running["metadata"]["annotations"]["note"] == "{{ a }}, b"
    assert "team" not in controller(lab)["metadata"]["labels"]
    assert "team" not in lab.pods("speaker")[0]["metadata"]["labels"]

    assert_held(
        app, app.config({"speaker-pod-labels": "app=mine"}), "speaker-pod-labels:", "app=metallb"
    )
    app.config({"speaker-pod-labels": None, "controller-pod-labels": None})
    assert "team" not in lab.pods("controller")[0]["metadata"]["labels"]
    run = app.config({"controller-topology-spread": spread.replace("disk", "rack")})
    assert_held(app, run, "2 lack the spread key rack", "controller-topology-spread")


def test_priority_class_and_resources(lab, app):
    install(app)
    run = app.config(
        {"speaker-priority-class": "vital", "speaker-resources": "limits: {memory: 64Mi}"}
    )
    assert_held(app, run, "speaker-priority-class: PriorityClass vital does not exist")
    assert app.action("reconcile", force=True).writes == []
    lab.api.create(thing("PriorityClass", "vital", api_version="scheduling.k8s.io/v1", value=1000))
    app.hook()
    assert_active(app)
    for running in lab.pods("speaker"):
        assert running["spec"]["priority"] == 1000
        assert running["spec"]["containers"][0]["resources"]["limits"] == {"memory": "64Mi"}


def test_a_selector_that_matches_nothing_is_held_until_it_does(lab, app):
    install(app)
    pods = uids(lab.pods("speaker"))
    run = app.config({"speaker-node-selector": "edge=true"})
    why = f"0 of 5 nodes: 3 lack edge=true, 2 have taint {EDGE_TAINT}"
    assert_held(app, run, why, "speaker-node-selector", "reconcile force=true")
    assert uids(lab.pods("speaker")) == pods

    label(lab, "work-2", {"edge": "true"})
    app.hook()
    assert_active(app)
    assert lab.nodes_with("speaker") == ["work-2"]

    label(lab, "work-2", {"edge": None})
    eventually(
        lambda: speaker(lab)["status"]["desiredNumberScheduled"] == 0 and not lab.pods("speaker")
    )
    assert_held(app, app.hook(), why)

    assert_held(
        app,
        app.config({"speaker-node-selector": None, "controller-node-selector": "a=b"}),
        "the controller",
    )


def test_force_goes_past_a_guard_and_the_status_stays_true(lab, app):
    install(app)
    app.config({"speaker-node-selector": "egde=true"})
    assert "no node can run the speaker" in app.action("reconcile").failure
    forced = app.action("reconcile", force=True)
    assert (forced.failure, forced.data["applied"], forced.data["status"]) == ("", True, "blocked")
    eventually(lambda: not lab.pods("speaker"))
    assert "5 lack egde=true" in forced.data["message"]
    assert app.status[1].startswith("no speaker serves")
    assert "has egde=true, did you mean edge=true?" in app.status[1]


def test_speakers_that_may_not_announce_are_held(lab, app):
    label(lab, "work-1", {EXCLUDE: ""})
    run = install(app, {"speaker-node-selector": "disk=ssd"})
    assert_held(app, run, "no speaker's node could announce", "ignore-exclude-lb=true")
    app.config({"ignore-exclude-lb": True})
    assert_active(app)
    assert "--ignore-exclude-lb=true" in lab.pods("speaker")[0]["spec"]["containers"][0]["args"]


def test_a_local_service_keeps_its_last_announcer(lab, app):
    install(app)
    add_service(lab, "local", "192.0.2.1", local=True, on="work-2")
    add_service(lab, "anywhere", "192.0.2.2", on="work-2")
    add_service(lab, "already-dark", "192.0.2.3", local=True, on="edge-1")
    run = app.config({"speaker-node-selector": "zone=a"})
    assert_held(app, run, "Service apps/local would lose its last announcer")
    app.config({"speaker-node-selector": "zone=b"})
    assert lab.nodes_with("speaker") == ["work-2"]

    # The pod outlives this taint, but any update would delete it for good.
    lab.api.patch(
        thing("Node", "work-2"), {"spec": {"taints": [{"key": "x", "effect": "NoSchedule"}]}}
    )
    assert_held(app, app.config({"speaker-node-selector": None}), "apps/local")
    run = app.config({"tolerations": "x", "load-balancer-class": "other"})
    assert_held(app, run, "apps/anywhere", "load-balancer-class")


def test_the_api_servers_dry_run_has_the_last_word(lab, app):
    # minDomains goes only with DoNotSchedule, which the charm's own parser does not know.
    spread = "{maxSkew: 1, minDomains: 2, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}"
    run = install(app, {"controller-topology-spread": spread})
    assert_held(app, run, "minDomains", "controller-topology-spread")
    app.config({"controller-topology-spread": None})
    assert_held(app, app.config({"controller-topology-spread": spread}), "minDomains")


def test_preview_shows_the_change_and_writes_nothing(lab, app):
    install(app)
    trial = {"speaker-node-selector": "zone=a", "tolerations": [{"key": "dedicated"}]}
    run = app.action("preview", config=yaml.dump(trial))
    assert run.writes == []
    assert lab.nodes_with("speaker") == USUAL_SPEAKERS
    moves = run.data["speaker"]
    assert (moves["gain"], moves["keep"], moves["lose"]) == (
        ["edge-1"],
        ["work-1"],
        ["control", "work-2"],
    )
    assert moves["excluded"] == dict.fromkeys(["control", "edge-2", "work-2"], "lacks zone=a")
    assert (moves["count"], run.data["controller"]["count"], run.data["blocked"]) == (2, 4, "")
    assert "Not predicted: pod affinity, topology spread and free capacity" in run.results["report"]

    app.config({"speaker-node-selector": "zone=a", "tolerations": "dedicated"})
    assert lab.nodes_with("speaker") == moves["nodes"]

    held = app.action("preview", config="node-selector: egde=true")
    assert held.data["blocked"].startswith("no node can run the speaker")
    refused = app.action("preview", config="node-selctor: a=b")
    assert refused.failure == refused.data["blocked"]
    assert "did you mean node-selector?" in refused.failure
    assert_active(app)
