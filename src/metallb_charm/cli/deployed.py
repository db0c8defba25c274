"""`preview` and `diagnose` against a cluster, where the charm may be deployed already."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from .. import config, flows, ownership
from ..change.wanted import Request
from ..errors import Blocked, ConfigError, Waiting
from ..kube.client import Cluster, Forbidden
from ..kube.kinds import SECRET
from ..kube.objects import filter_kinds
from ..live import record, trust
from ..live.snapshot import Snapshot
from ..metallb.kinds import PEER, secret_name
from ..ownership import Owner
from ..render import network, render
from ..reports import addresses
from ..reports.layout import Report
from .clusters import Reader


class _Start(NamedTuple):
    cluster: Reader
    request: Request
    source: str  # of the options that were not given: "stored" or "defaults"
    note: str = ""


def preview(
    arguments: argparse.Namespace, request: Request, without_nodes: Sequence[str], rows: int
) -> Report:
    start = _start(arguments, request)
    cluster = start.cluster
    passwords = _stand_in_passwords(cluster, start.request)
    request = replace(start.request, read_secret=lambda _: passwords)
    report = flows.preview(
        cluster, request, without_nodes, rows, cluster.assume_unread_objects_match
    )
    return _with_notes(report, start)


def diagnose(arguments: argparse.Namespace, request: Request) -> Report:
    start = _start(arguments, request)
    with _blocked_as_refusal("diagnose"):
        report = flows.diagnose(start.cluster, start.request, vars(arguments), shows_all=True)
    return _with_notes(report, start)


def list_addresses(arguments: argparse.Namespace, request: Request) -> Report:
    if arguments.pin and arguments.format == "csv":
        raise ConfigError("--pin", "prints YAML or JSON", "leave out --format csv")
    start = _start(arguments, request)
    with _blocked_as_refusal("addresses"):
        diagnosis = flows.survey(start.cluster, start.request)
    if arguments.pin:
        return addresses.pins(diagnosis)
    report = addresses.report(diagnosis, sys.maxsize)
    return Report(addresses.as_csv(report.data), {}) if arguments.format == "csv" else report


@contextmanager
def _blocked_as_refusal(command: str) -> Iterator[None]:
    """Turn Blocked into ConfigError, so that the exit code is "refused" and not "no access"."""
    try:
        yield
    except (Forbidden, ConfigError):
        raise
    except Blocked as problem:  # the cluster has answered, so this is no matter of access
        raise ConfigError(command, problem.fault, problem.fix) from None


def _start(arguments: argparse.Namespace, request: Request) -> _Start:
    """Connect, and default the application and its options to those of the deployed charm."""
    try:
        cluster = Reader(arguments.kubeconfig, arguments.context)
        snapshot = Snapshot(cluster)
        owners = list(filter(None, map(ownership.owner_of, trust.metallb_workloads(snapshot))))
    except (Blocked, Waiting):
        config.parse(request.options)  # bad config is the verdict, cluster or not
        raise
    owner = request.owner
    if owners:
        model, application = owners[-1].model, owners[-1].application
        owner = Owner(arguments.model or model, arguments.application or application)
    request = replace(request, owner=owner)
    if any("=" not in argument for argument in arguments.config):  # a file is the whole config
        return _Start(cluster, request, "defaults")
    piped = f"`juju config {owner.application} | metallb-charm COMMAND --config -`"
    if stored := record.find(snapshot, owner):
        request = replace(request, options={**stored.options, **request.options})
        note = (
            f"Starting from the config that {owner} accepted. Newer config in Juju, which may be "
            f"held or refused, is not judged; for that, run {piped}"
        )
        return _Start(cluster, request, "stored", note)
    if owner not in owners:
        return _Start(cluster, request, "defaults")
    why = "may not be read with this token" if SECRET.name in cluster.unread else "was not found"
    note = f"Starting from the defaults, since the config of {owner} {why}; give it with {piped}"
    return _Start(cluster, request, "defaults", note)


def _with_notes(report: Report, start: _Start) -> Report:
    """Return the report with notes on where its config came from and what was not checked."""
    skipped = start.cluster.not_checked()
    lines = [report.text, start.note, f"Not checked: {skipped}" if skipped else ""]
    data = report.data | {"config_source": start.source, "not_checked": skipped}
    return report._replace(text="\n".join(filter(None, lines)), data=data)


def _stand_in_passwords(cluster: Cluster, request: Request) -> dict[str, str]:
    """Return the live BGP passwords or placeholders, since only Juju can read its own secret."""
    parsed = config.parse(request.options)
    peers = filter_kinds(render(parsed, request.owner).network, PEER)
    passwords = {}
    for name in filter(None, map(secret_name, peers)):
        live = cluster.get(SECRET, name, parsed.namespace)
        if not live or "uid" not in live["metadata"]:  # missing, or not to be read
            passwords[name] = "unknown"
        elif request.owner.owns(live):
            passwords[name] = network.password_in(live)
    return passwords
