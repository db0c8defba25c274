"""A real Prometheus, given a `metrics-endpoint` relation's data as Prometheus's charm would."""

import json
import re
import socket
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from .api import Obj, eventually
from .control_plane import die_with_parent

_MINUTES = {"m": 1, "h": 60, "d": 1440}


def consumed_jobs(databag: Mapping[str, str]) -> list[Obj]:
    """The jobs as the real consumer rewrites them. A test holds this against its code."""
    about = json.loads(databag["scrape_metadata"])
    topology = {f"juju_{key}": about[key] for key in ("model", "model_uuid", "application")}
    prefix = f"juju_{about['model']}_{about['model_uuid'][:8]}_{about['application']}"
    one_instance = {
        "source_labels": list(topology),
        "separator": "_",
        "target_label": "instance",
        "regex": "(.*)",
    }
    jobs: list[Obj] = json.loads(databag["scrape_jobs"])
    for job in jobs:
        job["job_name"] = f"{prefix}_prometheus_scrape_{job['job_name']}"
        job |= {"metrics_path": "/metrics", "relabel_configs": [one_instance]}
        for group in job["static_configs"]:
            group["labels"] = {**topology, "juju_charm": about["charm_name"], **group["labels"]}
    return jobs


def hastened(text: str) -> str:
    """Turn each minute in rules or a query into a second."""

    def in_seconds(match: re.Match[str]) -> str:
        return f"{match[1]}{int(match[2]) * _MINUTES[match[3]]}s"

    return re.sub(r'(\[|offset |"(?:for|interval)": ")(\d+)([mhd])\b', in_seconds, text)


class Prometheus:
    """It scrapes and evaluates each second instead of each minute, with rules to match."""

    def __init__(self, folder: Path, port: int) -> None:
        self._folder = folder
        self.http = httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False)

    def load(self, databag: Mapping[str, str]) -> None:
        """Take the relation's present jobs and rules."""
        jobs = consumed_jobs(databag)
        for job in jobs:
            if tls := job.get("tls_config"):  # Debian's release reads a CA only from a file
                (self._folder / "ca.pem").write_text(tls.pop("ca"))
                tls["ca_file"] = "ca.pem"
        self.configure(jobs, databag["alert_rules"])

    def configure(self, jobs: list[Obj], rules: str) -> None:
        """Take any jobs, and rules as JSON."""
        (self._folder / "rules.json").write_text(hastened(rules))
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.json"],
            "scrape_configs": jobs,
        }
        (self._folder / "config.json").write_text(json.dumps(config))
        self.http.post("/-/reload").raise_for_status()

    def get(self, path: str, **parameters: str) -> Obj:
        """An answer of the API, such as `targets` or `rules`."""
        response = self.http.get(f"/api/v1/{path}", params=parameters).raise_for_status()
        return dict(response.json()["data"])

    def query(self, expression: str) -> list[Obj]:
        """The labels of each series that an expression gives now."""
        return [each["metric"] for each in self.get("query", query=hastened(expression))["result"]]

    def firing(self) -> list[Obj]:
        """The alerts that fire now."""
        return [alert for alert in self.get("alerts")["alerts"] if alert["state"] == "firing"]


@contextmanager
def running(folder: Path, program: str = "prometheus") -> Iterator[Prometheus]:
    """Start one on loopback, with nothing to scrape yet."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    (folder / "config.json").write_text("{}")
    flags = ["--config.file=config.json", "--storage.tsdb.path=data", "--web.enable-lifecycle"]
    command = [program, *flags, f"--web.listen-address=127.0.0.1:{port}", "--log.level=warn"]
    prometheus = Prometheus(folder, port)

    def is_ready() -> bool:
        with suppress(httpx2.TransportError):
            return prometheus.http.get("/-/ready").is_success
        return False

    with subprocess.Popen(command, cwd=folder, preexec_fn=die_with_parent) as process:
        try:
            eventually(is_ready, "Prometheus")
            yield prometheus
        finally:
            prometheus.http.close()
            process.kill()
