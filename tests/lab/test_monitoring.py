"""The two relations, against a real API server. The traffic lab scrapes."""

import json

import pytest

from lab.api import eventually
from monitoring import DASHBOARD, METRICS

from .helpers import HOME, RANGE, USUAL_SPEAKERS, assert_active, install, thing, uids

pytestmark = pytest.mark.slow


def targets(relation):
    """Each target's address, by its component and node."""
    groups = [g for job in json.loads(relation.ours["scrape_jobs"]) for g in job["static_configs"]]
    return {
        (g["labels"]["metallb_component"], g["labels"].get("node")): g["targets"][0] for g in groups
    }


def speakers(relation):
    return sorted(node for component, node in targets(relation) if component == "speaker")


def token(relation):
    (job,) = json.loads(relation.ours["scrape_jobs"])
    return job["authorization"]["credentials"]


def answer(lab, bearer, path):
    return lab.api.http.get(
        path, headers={"Authorization": f"Bearer {bearer}"}, auth=None
    ).status_code


def pods(lab):
    return uids([*lab.pods("speaker"), *lab.pods("controller")])


def test_the_token_reads_only_metrics_and_goes_with_the_last_relation(lab, app):
    install(app)
    first, second = app.integrate(METRICS, "prometheus"), app.integrate(METRICS, "collector")
    assert_active(app)
    assert first.ours == second.ours
    secret, before = token(first), pods(lab)
    assert answer(lab, secret, "/metrics") == 200
    for path in ("/api/v1/nodes", f"/api/v1/namespaces/{HOME}/secrets"):
        assert answer(lab, secret, path) == 403

    app.remove_relation(first)
    assert token(second) == secret
    assert lab.api.get("Secret", "metallb-scraper", HOME)
    preview = app.action("preview")
    assert (preview.data["writes"], preview.data["deletions"]) == ([], [])
    app.action("diagnose")
    key = lab.api.get("Secret", "metallb-metrics-certificate", HOME)["data"]["tls.key"]
    app.remove_relation(second)
    assert_active(app)
    assert pods(lab) == before
    for kind in ("Secret", "ServiceAccount", "ClusterRole", "ClusterRoleBinding"):
        assert not lab.api.get(kind, "metallb-scraper", HOME)
    said = str([(run.output, run.commands) for run in app.history])
    assert secret not in said
    assert key not in said
    eventually(lambda: answer(lab, secret, "/metrics") == 401, "the token to be refused")


def test_an_idle_hook_is_cheap_and_rewrites_nothing_under_any_leader(lab, app):
    install(app, {"bgp-backend": "frr-k8s", "keep-on-removal": True})
    metrics, dashboard = app.integrate(METRICS, "prometheus"), app.integrate(DASHBOARD, "grafana")
    ports = {component: at.split(":")[1] for (component, _), at in targets(metrics).items()}
    assert ports == {"controller": "9120", "speaker": "9120", "frr-k8s": "9140", "frr": "9141"}
    assert len(targets(metrics)) == 1 + 3 * len(USUAL_SPEAKERS)
    assert "dashboards" in dashboard.ours
    app.scale(2)
    app.leader = 1
    for run in (app.hook("leader-elected"), app.hook()):
        assert_active(app)
        assert run.writes == run.arguments_of("relation-set") == []
        assert len(run.requests) <= 35
        assert len(run.commands) <= 20
        assert run.peak_megabytes < 80

    before = dict(metrics.ours)
    app.scale(1)  # the leader leaves, and gets relation-broken as it does
    assert metrics.ours == before
    assert answer(lab, token(metrics), "/metrics") == 200
    app.remove()
    assert lab.api.get("DaemonSet", "speaker", HOME)
    assert not lab.api.get("ServiceAccount", "metallb-scraper", HOME)


def test_plain_http_needs_no_restart_and_targets_follow_placement(lab, app):
    install(app, {"metallb-release": "v0.15.3"})
    relation = app.integrate(METRICS, "prometheus")
    assert app.history[-1].writes == []
    service = lab.api.get("Service", "metallb-controller-metrics", HOME)
    assert targets(relation) == {
        ("controller", None): f"{service['spec']['clusterIP']}:7472",
        **{
            ("speaker", pod["spec"]["nodeName"]): f"{pod['status']['podIP']}:7472"
            for pod in lab.pods("speaker")
        },
    }
    app.config({"speaker-node-selector": "zone=a"})
    assert speakers(relation) == ["work-1"]
    app.config({"metallb-release": "v0.16.1"})
    assert token(relation)
    assert {at.split(":")[1] for at in targets(relation).values()} == {"9120"}


def test_a_speaker_without_an_address_keeps_its_target(lab, app):
    install(app, {"metallb-release": "v0.15.3"})
    relation = app.integrate(METRICS, "prometheus")
    lab.kubelet.dead_nodes = {"work-2"}
    lab.api.delete(next(pod for pod in lab.pods("speaker") if pod["spec"]["nodeName"] == "work-2"))
    app.hook()
    address = lab.api.get("Node", "work-2")["status"]["addresses"][0]["address"]
    assert targets(relation)["speaker", "work-2"] == f"{address}:7472"


def test_the_relations_work_while_config_is_refused_or_held(lab, app):
    install(app)
    app.options["iprange"] = "nonsense"
    metrics, dashboard = app.integrate(METRICS, "prometheus"), app.integrate(DASHBOARD, "grafana")
    assert app.status[1].startswith("iprange: ")
    assert speakers(metrics) == USUAL_SPEAKERS
    assert "dashboards" in dashboard.ours

    lost = token(metrics)
    lab.api.delete(thing("ServiceAccount", "metallb-scraper", HOME))
    eventually(lambda: not lab.api.get("Secret", "metallb-scraper", HOME), "its token to go")
    app.config({"iprange": RANGE, "speaker-node-selector": "no=node"})
    assert app.status[0] == "blocked"
    assert token(metrics) != lost
    assert answer(lab, token(metrics), "/metrics") == 200
    app.remove_relation(metrics)
    assert not lab.api.get("Secret", "metallb-scraper", HOME)


def test_the_restart_for_a_relation_is_guarded_and_repairs_go_on(lab, app):
    all_at_once = {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 3}}}
    patch = {"kind": "DaemonSet", "metadata": {"name": "speaker"}, "spec": all_at_once}
    install(app, {"manifest-patches": json.dumps(patch)})
    lab.api.delete(thing("Service", "metallb-speaker-metrics", HOME))
    relation = app.integrate(METRICS, "prometheus")
    assert app.history[-1].writes == ["patch services/metallb-speaker-metrics"]
    assert "would stop all 3 speakers at once" in app.status[1]
    assert "all 3 speakers" in app.action("preview").data["blocked"]
    app.action("reconcile", force=True)
    assert speakers(relation) == USUAL_SPEAKERS


def test_a_complaint_shows_and_an_outage_of_the_api_leaves_the_data(app, proxy):
    install(app, {"metallb-release": "v0.15.3"})
    relation = app.integrate(METRICS, "prometheus")
    before = dict(relation.ours)
    relation.theirs["event"] = json.dumps({"errors": "cannot parse"})
    app.relation_hook(relation, "changed")
    assert app.status[1].startswith("warning: prometheus rejects the alert rules")

    app.connect_through(proxy.url)
    proxy.fault = 503
    app.hook()
    assert app.status[0] == "waiting"
    assert relation.ours == before
