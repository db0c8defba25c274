"""What the relations carry, and what the real consumers make of it."""

import importlib.util
import json
import os
import re
from dataclasses import replace
from pathlib import Path

import ops
import promql_parser
import pytest
import yaml
from cosl import DashboardPath40UID, JujuTopology, LZMABase64
from ops import testing

import monitoring
from lab.hooks import CHECKOUT
from lab.prometheus import consumed_jobs
from metallb_charm import catalogue
from metallb_charm.live.targets import Access, Target
from metallb_charm.reports.status import Status
from monitoring import DASHBOARD, METRICS, Monitoring

from ..conftest import CONSUMERS

MODEL = testing.Model("net", uuid="0b7e3f0c-52a1-4c6d-9f0e-3d1a7c9b2e44")
FINE = Status("active", "fine")
ACCESS = Access(
    [
        Target("controller", "", "10.96.0.7:9120", is_secure=True),
        Target("speaker", "a", "10.0.0.1:9120", is_secure=True),
        Target("speaker", "b", "[fd00::2]:9120", is_secure=True),
        Target("speaker", "old", "10.0.0.3:7472", is_secure=False),
    ],
    ca="the CA",
    token="the token",
)


def provided(*relations, access=ACCESS, status=FINE):
    """The relations after a leader has published, and its status."""
    meta = yaml.safe_load((CHECKOUT / "metadata.yaml").read_text())
    context = testing.Context(ops.CharmBase, meta=meta)
    state = testing.State(leader=True, model=MODEL, relations=relations)
    with context(context.on.start(), state) as manager:
        provider = Monitoring(manager.charm)
        provider.publish(access)
        status = provider.with_warning(status, access)
        after = manager.run()
    return [after.get_relation(each.id) for each in relations], status


def databag(endpoint):
    (relation,), _ = provided(testing.Relation(endpoint))
    return dict(relation.local_app_data)


def selectors(expression):
    found = []

    def visit(node):
        selector = getattr(node, "vector_selector", node)
        if isinstance(selector, promql_parser.VectorSelector):
            found.append(selector)

    promql_parser.walk(promql_parser.parse(expression), pre_visit=visit)
    return found


def test_each_pod_is_a_target_with_labels_of_its_own():
    plain, secure = json.loads(databag(METRICS)["scrape_jobs"])
    assert plain == {
        "job_name": "http",
        "scheme": "http",
        "static_configs": [
            {
                "targets": ["10.0.0.3:7472"],
                "labels": {"metallb_component": "speaker", "node": "old"},
            }
        ],
    }
    assert [group["labels"].get("node") for group in secure["static_configs"]] == [None, "a", "b"]
    assert secure["tls_config"] == {"ca": "the CA", "server_name": "metallb-metrics"}
    assert secure["authorization"] == {"credentials": "the token"}
    assert "the token" not in repr(ACCESS)


@pytest.mark.parametrize("credentials", [{"ca": "the CA"}, {"token": "the token"}])
def test_https_is_not_scraped_with_half_of_the_credentials(credentials):
    jobs = monitoring.scrape_jobs(Access(ACCESS.targets, **credentials))
    assert [job["scheme"] for job in jobs] == ["http"]


def test_every_rule_carries_the_topology():
    data = databag(METRICS)
    topology = JujuTopology.from_dict(json.loads(data["scrape_metadata"]))
    for group in json.loads(data["alert_rules"])["groups"]:
        assert group["name"].startswith(topology.identifier)
        for rule in group["rules"]:
            assert rule["labels"].items() >= topology.label_matcher_dict.items()


def test_every_query_is_narrowed_and_reads_what_exists():
    (template,) = json.loads(databag(DASHBOARD)["dashboards"])["templates"].values()
    dashboard = json.loads(LZMABase64.decompress(template["content"]))
    assert DashboardPath40UID.is_valid(dashboard["uid"])
    rules = monitoring.RULES_FILE.read_text()
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for query in queries:
        assert selectors(query)
        for selector in selectors(query):
            labels = {matcher.name for matcher in selector.matchers.matchers}
            assert labels >= {"juju_model", "juju_model_uuid", "juju_application"}
            assert ":" not in selector.name or f"record: {selector.name}\n" in rules


@pytest.mark.parametrize(
    ("endpoint", "event", "subject"),
    [
        (METRICS, '{"scrape_job_errors": "bad: the token"}', "scrape jobs"),
        (METRICS, '{"errors": "bad"}', "alert rules"),
        (DASHBOARD, '{"errors": [{"error": "bad"}]}', "dashboard"),
        (METRICS, '{"errors": ""}', None),
        (METRICS, "[1]", None),
        (METRICS, "not JSON", None),
    ],
)
def test_a_consumers_complaint_is_passed_on_without_its_text(endpoint, event, subject):
    relation = testing.Relation(endpoint, remote_app_name="cos", remote_app_data={"event": event})
    warning = f"warning: cos rejects the {subject}; see `juju show-unit metallb/0`"
    status = provided(relation)[1]
    assert status.brief == (warning if subject else "fine")
    assert "bad" not in status.message


@pytest.mark.parametrize(
    ("access", "status", "start"),
    [
        (replace(ACCESS, token=""), FINE, "warning: no token for scrapes yet"),
        (replace(ACCESS, unverifiable=["speaker"]), FINE, "warning: scrapes cannot verify"),
        (
            replace(ACCESS, token=""),
            FINE.with_warning(catalogue.POOL_FULL.problem("a")),
            "warning: pool a is full, no token",
        ),
        (
            replace(ACCESS, token=""),
            Status("blocked", "no speaker; mend it"),
            "no speaker; mend it",
        ),
    ],
)
def test_what_keeps_scrapes_from_working_comes_after_metallbs_own_trouble(access, status, start):
    _, found = provided(testing.Relation(METRICS), access=access, status=status)
    assert found.level == status.level
    assert found.brief.startswith(start)


def test_without_word_from_the_cluster_the_jobs_stay():
    (relation,), _ = provided(
        testing.Relation(METRICS, local_app_data=databag(METRICS)), access=None
    )
    assert relation.local_app_data == databag(METRICS)


def library(repository, path):
    source = Path(os.environ[CONSUMERS], repository, "lib/charms", path)
    spec = importlib.util.spec_from_file_location(source.stem, source)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Consumer(ops.CharmBase):
    @property
    def peers(self):
        return self.model.get_relation("grafana")


def consuming(endpoint, interface):
    meta = {
        "name": "cos",
        "requires": {endpoint: {"interface": interface}},
        "peers": {"grafana": {"interface": "grafana_peers"}},
    }
    relation = testing.Relation(
        endpoint, remote_app_name="metallb", remote_app_data=databag(endpoint)
    )
    state = testing.State(leader=True, relations=[relation, testing.PeerRelation("grafana")])
    context = testing.Context(Consumer, meta=meta)
    return context(context.on.start(), state)


@pytest.mark.consumers
@pytest.mark.parametrize("charm", ["prometheus-k8s", "opentelemetry-collector-k8s"])
def test_the_real_consumer_keeps_the_jobs_and_rules(charm):
    scrape = library(f"{charm}-operator", "prometheus_k8s/v0/prometheus_scrape.py")
    with consuming(METRICS, "prometheus_scrape") as manager:
        consumer = scrape.MetricsEndpointConsumer(manager.charm)
        jobs, alerts = consumer.jobs(), consumer.alerts
    assert jobs == consumed_jobs(databag(METRICS))
    ((identifier, rules),) = alerts.items()
    assert identifier.startswith("net_0b7e3f0c_metallb")
    assert rules == json.loads(databag(METRICS)["alert_rules"])


@pytest.mark.consumers
def test_the_real_consumer_keeps_the_dashboard_and_defines_its_variables():
    grafana = library("grafana-k8s-operator", "grafana_k8s/v0/grafana_dashboard.py")
    with consuming(DASHBOARD, "grafana_dashboard") as manager:
        consumer = grafana.GrafanaDashboardConsumer(manager.charm)
        consumer.update_dashboards()
        (shown,) = consumer.dashboards
    ours, theirs = json.loads(monitoring.DASHBOARD_FILE.read_text()), json.loads(shown["content"])
    assert (shown["dashboard_uid"], shown["dashboard_version"]) == (ours["uid"], ours["version"])
    assert theirs["panels"] == ours["panels"]
    defined = {each["name"]: each["type"] for each in theirs["templating"]["list"]}
    for variable in ours["templating"]["list"]:
        assert defined[variable["name"]] in ("datasource", "query")


def test_the_bundle_the_module_and_the_manual_are_complete():
    provides = yaml.safe_load((CHECKOUT / "metadata.yaml").read_text())["provides"]
    bundle = yaml.safe_load((CHECKOUT / "examples/bundle-cos.yaml").read_text())
    for endpoint in provides:
        assert any(f"metallb:{endpoint}" in pair for pair in bundle["relations"])
        assert f'"{endpoint}"' in (CHECKOUT / "terraform/outputs.tf").read_text()
    manual = (CHECKOUT / "docs/monitoring.md").read_text()
    for alert in re.findall(r"alert: MetalLB(\w+)", monitoring.RULES_FILE.read_text()):
        assert f"`{alert}`" in manual
