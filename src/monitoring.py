"""The relations to Prometheus and Grafana.

Their stock libraries would double a hook's imports, so the data is written here. Tests hand it to
the real consumers.
"""

import base64
import hashlib
import json
import logging
import lzma
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import ops

from metallb_charm import catalogue, documents
from metallb_charm.kube.objects import Obj, dig
from metallb_charm.live.targets import Access, Target
from metallb_charm.metallb.metrics import COMPONENT_LABEL
from metallb_charm.problems import Problem
from metallb_charm.render.certificate import SERVER_NAME
from metallb_charm.reports.status import Status

logger = logging.getLogger(__name__)

METRICS, DASHBOARD = "metrics-endpoint", "grafana-dashboard"
RULES_FILE = Path(__file__).with_name("prometheus_alert_rules") / "metallb.yaml"
DASHBOARD_FILE = Path(__file__).with_name("grafana_dashboards") / "metallb.json"
# Where a consumer reports data that it rejects: the endpoint, the key, and what was rejected.
_COMPLAINTS = (
    (METRICS, "scrape_job_errors", "scrape jobs"),
    (METRICS, "errors", "alert rules"),
    (DASHBOARD, "errors", "dashboard"),
)


class Monitoring:
    """The provider's side of both relations. Only the leader may write."""

    def __init__(self, charm: ops.CharmBase) -> None:
        self._model = charm.model
        self._charm_name = charm.meta.name
        self._topology = {
            "model": charm.model.name,
            "model_uuid": charm.model.uuid,
            "application": charm.app.name,
        }

    @property
    def is_scraped(self) -> bool:
        return bool(self._active_relations(METRICS))

    def publish(self, access: Access | None) -> None:
        """Update the relation data. With no `access` from the cluster, the scrape jobs are kept."""
        if self.is_scraped:
            # Always the first unit's name, so that a change of leader rewrites nothing.
            unit = f"{self._model.app.name}/0"
            metadata = {**self._topology, "unit": unit, "charm_name": self._charm_name}
            values: Obj = {"scrape_metadata": metadata, "alert_rules": self._alert_rules()}
            self._write(METRICS, values | ({"scrape_jobs": scrape_jobs(access)} if access else {}))
        if self._active_relations(DASHBOARD):
            self._write(DASHBOARD, {"dashboards": self._dashboards()})

    def with_warning(self, status: Status, access: Access | None) -> Status:
        """Return the status with monitoring's first problem added, after MetalLB's own problems."""
        problem = next(self._problems(access), None)
        return status.with_warning(problem) if problem else status

    def _problems(self, access: Access | None) -> Iterator[Problem]:
        """Yield the data that consumers reject, then certificate and token problems of scraping."""
        # A consumer's own words are left out, as they may quote the token.
        for endpoint, key, subject in _COMPLAINTS:
            for relation in self._active_relations(endpoint):
                if relation.app and dig(_consumer_event(relation.data[relation.app]), key):
                    # Juju 4 shows what the named unit's side wrote, and Juju 3 what it was sent.
                    is_own_side = self._model.juju_version.major >= 4
                    unit = f"{relation.app.name}/0" if is_own_side else self._model.unit.name
                    yield catalogue.CONSUMER_REJECTS.problem(
                        application=relation.app.name, data=subject, unit=unit
                    )
        if not access:
            return
        for component in access.unverifiable:
            yield catalogue.OWN_CERTIFICATE.problem(component=component)
        if any(target.is_secure for target in access.targets) and not access.token:
            yield catalogue.NO_TOKEN.problem()

    def _active_relations(self, endpoint: str) -> list[ops.Relation]:
        return [relation for relation in self._model.relations[endpoint] if relation.active]

    def _write(self, endpoint: str, values: Mapping[str, object]) -> None:
        """Write the values, as JSON, to the application databag of each relation of an endpoint."""
        texts = {key: json.dumps(value, sort_keys=True) for key, value in values.items()}
        for relation in self._active_relations(endpoint):
            try:
                relation.data[self._model.app].update(texts)  # ops sends only what differs
            except ops.ModelError as error:  # the relation or the leadership went during the hook
                logger.warning("Relation %s:%s is not up to date: %r", endpoint, relation.id, error)

    def _alert_rules(self) -> Obj:
        """Return the alert rules, with the labels that narrow them to this application's series."""
        labels = {f"juju_{key}": value for key, value in self._topology.items()}
        labels["juju_charm"] = self._charm_name
        prefix = f"{self._model.name}_{self._model.uuid[:8]}_{self._model.app.name}"
        (rules,) = documents.load_all(RULES_FILE.read_text("utf-8"), documents.as_kubernetes_reads)
        for group in rules["groups"]:
            group["name"] = f"{prefix}_{group['name']}"
            for rule in group["rules"]:
                rule["labels"] = {**rule.get("labels", {}), **labels}
        return dict(rules)

    def _dashboards(self) -> Obj:
        """Return the dashboard, compressed and encoded as Grafana's charm expects."""
        dashboard = json.loads(DASHBOARD_FILE.read_bytes())
        del dashboard["templating"]  # stand-ins for the variables that Grafana's charm adds
        # The default preset would take 100 MB of memory.
        packed = lzma.compress(json.dumps(dashboard).encode(), preset=0)
        template = {
            "charm": self._charm_name,
            "content": base64.b64encode(packed).decode(),
            "juju_topology": self._topology,
            "inject_dropdowns": True,
        }
        return {"uuid": hashlib.sha256(packed).hexdigest(), "templates": {"file:metallb": template}}


def scrape_jobs(access: Access) -> list[Obj]:
    """Return one scrape job for HTTP and one for HTTPS targets. Only an upgrade has both."""
    jobs = []
    if plain := [target for target in access.targets if not target.is_secure]:
        jobs.append(_job("http", plain))
    if secure := [target for target in access.targets if target.is_secure]:
        job = _job("https", secure)
        # The one form of TLS settings that every consumer passes on.
        job["tls_config"] = {"ca": access.ca, "server_name": SERVER_NAME}
        job["authorization"] = {"credentials": access.token}
        jobs += [job] if access.ca and access.token else []
    return jobs


def _job(scheme: str, targets: Sequence[Target]) -> Obj:
    """Return a Prometheus scrape job with one static config for each target."""
    groups = []
    for target in targets:
        # The consumer gives all targets one `instance`, so only these labels keep them apart.
        labels = {COMPONENT_LABEL: target.component}
        if target.node:
            labels["node"] = target.node
        groups.append({"targets": [target.address], "labels": labels})
    return {"job_name": scheme, "scheme": scheme, "static_configs": groups}


def _consumer_event(databag: Mapping[str, str]) -> object:
    """Return the JSON under the databag's `event` key, where a consumer reports its errors."""
    try:
        return json.loads(databag.get("event", "{}"))
    except ValueError:
        return {}
