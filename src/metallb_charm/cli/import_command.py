"""The arguments of `import`, and what it prints."""

import argparse
import sys
import textwrap

from ..adoption import source
from ..adoption.carry import carry
from ..adoption.source import Source
from ..documents import as_yaml
from ..errors import ConfigError, Invalid
from ..flows import Request
from ..kube.client import Cluster
from ..live.snapshot import Snapshot
from ..reports.layout import Report
from . import files


def add_arguments(command: argparse.ArgumentParser) -> None:
    """Declare what `run` reads."""
    add = command.add_argument
    add("file", nargs="?", help="output of helm template (default: standard input, or the cluster)")
    add("-n", "--namespace", help="where MetalLB runs (default: wherever it is found)")
    add("--kubeconfig", metavar="FILE", help="default: as for kubectl")
    add("--context", help="default: the current one")
    add("--model", help="the Juju model (default: metallb)")
    add("--application", help="the name that the config is printed under (default: metallb)")
    add("--format", choices=["text", "json"], default="text", help="default: text")


def run(arguments: argparse.Namespace, request: Request) -> Report:
    """Return a Juju config file. Its notes are comments, and go to standard error too."""
    found, owner = _read(arguments), request.owner
    result = carry(found, owner)
    origin = "the cluster" if found.is_live else "the given objects"
    notes = "\n".join([f"Imported from {origin}, namespace {found.namespace}.", *result.notes])
    if not sys.stdout.isatty():
        print(notes, file=sys.stderr)
    text = f"{textwrap.indent(notes, '# ')}\n{as_yaml([{owner.application: result.options}])}"
    data = {"application": owner.application, "options": result.options, "notes": result.notes}
    return Report(text.rstrip("\n"), data)


def _read(arguments: argparse.Namespace) -> Source:
    path = arguments.file or "-"
    origin = "standard input" if path == "-" else path
    wants_cluster = arguments.kubeconfig or arguments.context
    if arguments.file and wants_cluster:
        raise ConfigError(origin, "cannot be read beside a cluster", "leave out one of the two")
    try:
        text = (
            "" if wants_cluster or (not arguments.file and sys.stdin.isatty()) else files.read(path)
        )
    except Invalid as invalid:
        raise invalid.of_option(origin) from None
    if arguments.file or text.strip():
        return source.from_text(text, origin, arguments.namespace)
    snapshot = Snapshot(Cluster(arguments.kubeconfig, arguments.context))
    return source.from_cluster(snapshot, arguments.namespace)
