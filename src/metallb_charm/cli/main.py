"""Arguments, and what each command prints."""

import argparse
import json
import os
import sys
import textwrap
from collections.abc import Sequence

from .. import __version__, config
from ..adoption import source
from ..adoption.carry import carry
from ..change import guards
from ..change.guards import configuration
from ..change.plan import Plan
from ..change.stages import Order
from ..change.wanted import Request
from ..config import constraints
from ..config.spellings import names, nodes
from ..documents import as_yaml
from ..errors import Blocked, ConfigError, Invalid, Waiting
from ..kube.client import Cluster, Forbidden
from ..kube.scheduling import HOSTNAME
from ..live.installation import Installation
from ..live.snapshot import Snapshot
from ..ownership import Owner
from ..render import Desired, Surroundings, render
from ..reports import preview
from ..reports.layout import Concern, Report, images_report
from ..reports.preview import warnings
from ..reports.script import config_script
from . import deployed, files
from .clusters import NodesOnly

REFUSED, UNREACHABLE = 1, 3  # argparse exits with 2
_ROWS = 50
_NOT_CHECKED = "what runs now, Services, Secrets, priority classes and the API server's dry run"


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    arguments = _parser().parse_args(argv)
    is_preview = arguments.run is _preview
    other_way = ", or use --nodes" if is_preview else ""
    try:
        report: Report = arguments.run(arguments, _request(arguments))
    except Forbidden as refusal:
        return _fail(f"{refusal}; use a kubeconfig that has this right{other_way}", UNREACHABLE)
    except ConfigError as refusal:
        if arguments.format == "json":
            data = preview.refusal(refusal).data if is_preview else {"blocked": str(refusal)}
            _show(json.dumps(data, indent=2))
        return _fail(str(refusal), REFUSED)
    except (Blocked, Waiting) as obstacle:
        return _fail(f"{obstacle}; check the kubeconfig{other_way}", UNREACHABLE)
    _show(json.dumps(report.data, indent=2) if arguments.format == "json" else report.text)
    failing = {Concern.FAILURE}
    failing |= {Concern.WARNING} if is_preview and arguments.strict else set()
    failing |= {Concern.DIFFERENCE} if is_preview and arguments.exit_code else set()
    return REFUSED if failing & report.concerns else 0


def _show(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # a reader such as `head` has seen enough; the verdict still counts
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, code: int) -> int:
    print(f"metallb-charm: {message}", file=sys.stderr)
    return code


def _request(arguments: argparse.Namespace) -> Request:
    """Return the owner, options and constraints that the arguments and their files give."""
    deployment = files.Deployment(arguments.application)
    for argument in arguments.config:
        files.add_config(deployment, argument)
    text = deployment.constraints if arguments.constraints is None else arguments.constraints
    try:
        inherited = None if text is None else constraints.from_text(text)
    except Invalid as problem:
        raise problem.as_config_error("constraints") from None
    try:
        model = names.namespace(arguments.model or "metallb")
        owner = Owner(model, names.namespace(str(deployment.application or "metallb")))
    except Invalid as problem:
        raise problem.as_config_error("--model or --application") from None
    arguments.application = deployment.application
    return Request(owner, deployment.options, constraints=inherited)


def _render_offline(
    arguments: argparse.Namespace, request: Request, surroundings: Surroundings | None = None
) -> Desired:
    """Render the config, and run the checks that need no cluster."""
    parsed = config.parse(request.options)
    desired = render(parsed, request.owner, request.constraints, surroundings=surroundings)
    configuration.check_offline(desired, is_complete=not arguments.external_references)
    return desired


def _render(arguments: argparse.Namespace, request: Request) -> Report:
    desired = _render_offline(arguments, request)
    for warning in warnings.offline(desired, is_complete=not arguments.external_references):
        print(f"Warning: {warning}", file=sys.stderr)
    parts = {"manifest": desired.manifest, "network": desired.network}
    objects = [obj for part in parts if arguments.only in (None, part) for obj in parts[part]]
    return Report(as_yaml(objects).rstrip(), {"apiVersion": "v1", "kind": "List", "items": objects})


def _images(_: argparse.Namespace, request: Request) -> Report:
    desired = render(config.parse(request.options), request.owner, request.constraints)
    return images_report(desired.images)


def _preview(arguments: argparse.Namespace, request: Request) -> Report:
    """Preview against the cluster, or as a first install on the nodes in the `--nodes` file."""
    without_nodes = [name for argument in arguments.without_nodes for name in nodes.parse(argument)]
    if not arguments.nodes:
        return deployed.preview(arguments, request, without_nodes, _ROWS)
    snapshot = Snapshot(NodesOnly(files.nodes(arguments.nodes)))
    hostnames = {node.name: node.labels.get(HOSTNAME, "") for node in snapshot.nodes}
    desired = _render_offline(arguments, request, Surroundings(hostnames))
    order = Order(Plan(desired, Installation(snapshot, desired.config.namespace, {})))
    holds, is_complete = list(guards.outage_holds(order)), not arguments.external_references
    report = preview.report(order, holds, _ROWS, without_nodes, is_complete=is_complete)
    text = f"{report.text}\nNot checked: {_NOT_CHECKED}"
    return report._replace(text=text, data=report.data | {"not_checked": _NOT_CHECKED})


def _import(arguments: argparse.Namespace, request: Request) -> Report:
    """Return a Juju config file. Its notes are comments, and go to standard error too."""
    imported, owner = _import_source(arguments), request.owner
    result = carry(imported, owner)
    origin = "the cluster" if imported.is_live else "the given objects"
    notes = "\n".join([f"Imported from {origin}, namespace {imported.namespace}.", *result.notes])
    if not sys.stdout.isatty():
        print(notes, file=sys.stderr)
    text = f"{textwrap.indent(notes, '# ')}\n{as_yaml([{owner.application: result.options}])}"
    data = {"application": owner.application, "options": result.options, "notes": result.notes}
    data["script"] = config_script(owner.application, result.options)
    return Report(text.rstrip("\n"), data)


def _import_source(arguments: argparse.Namespace) -> source.Source:
    """Return the objects to import: from a file, standard input or else the cluster."""
    path = arguments.file or "-"
    origin = "standard input" if path == "-" else path
    wants_cluster = arguments.kubeconfig or arguments.context
    if arguments.file and wants_cluster:
        raise ConfigError(origin, "cannot be read beside a cluster", "leave out one of the two")
    has_input = arguments.file or not (wants_cluster or sys.stdin.isatty())
    try:
        text = files.read(path) if has_input else ""
    except Invalid as invalid:
        raise invalid.as_config_error(origin) from None
    if arguments.file or text.strip():
        return source.from_text(text, origin, arguments.namespace)
    snapshot = Snapshot(Cluster(arguments.kubeconfig, arguments.context))
    return source.from_cluster(snapshot, arguments.namespace)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="metallb-charm",
        description="Show what the metallb charm would do with a config. Nothing is written.",
        epilog="Exit codes: 0 accepted, 1 refused, held or a Service has a problem, 2 bad usage, "
        "3 no cluster access.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    common = argparse.ArgumentParser(add_help=False)
    add = common.add_argument
    add(
        "--config",
        action="append",
        default=[],
        metavar="KEY=VALUE|KEY=@FILE|FILE",
        help="an option, or a Juju config file or bundle; may be repeated",
    )
    add("--constraints", help="as for juju deploy, such as tags=edge=true")
    add("--model", help="the Juju model, which names the iprange pool (default: metallb)")
    add("--application", help="the application's name (default: metallb)")
    add(
        "--external-references",
        action="store_true",
        help="without a cluster, allow network-config to name resources that it does not define",
    )
    shared = argparse.ArgumentParser(add_help=False, parents=[common])
    shared.add_argument("--format", choices=["text", "json"], default="text", help="default: text")
    access = argparse.ArgumentParser(add_help=False)
    access.add_argument("--kubeconfig", metavar="FILE", help="default: as for kubectl")
    access.add_argument("--context", help="default: the current one")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    command = commands.add_parser("render", parents=[shared], help="print YAML for kubectl apply")
    command.add_argument("--only", choices=["manifest", "network"], help="print one part")
    command.set_defaults(run=_render)

    command = commands.add_parser("preview", parents=[shared, access], help="show the plan")
    command.add_argument("--nodes", metavar="FILE", help="output of kubectl get nodes -o yaml|json")
    command.add_argument(
        "--without-nodes",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME",
        help="ask what would happen if these nodes were drained or lost",
    )
    command.add_argument("--strict", action="store_true", help="exit with 1 for a new warning too")
    command.add_argument(
        "--exit-code", action="store_true", help="exit with 1 if anything would be written"
    )
    command.set_defaults(run=_preview)

    command = commands.add_parser(
        "diagnose", parents=[shared, access], help="say why Services are unreachable"
    )
    command.add_argument("--service", metavar="NAMESPACE/NAME", help="show one Service in full")
    for name in ("namespace", "pool", "node"):
        command.add_argument(f"--{name}", help=f"list only the Services of this {name}")
    command.set_defaults(run=deployed.diagnose)

    command = commands.add_parser(
        "addresses", parents=[common, access], help="show who has which address, and what is free"
    )
    add = command.add_argument
    add("--format", choices=["text", "json", "csv"], default="text", help="default: text")
    add("--pin", action="store_true", help="print what keeps each Service on its address")
    command.set_defaults(run=deployed.list_addresses)

    command = commands.add_parser("images", parents=[shared], help="list the images to mirror")
    command.set_defaults(run=_images)

    command = commands.add_parser("import", help="print the config of an existing MetalLB")
    add = command.add_argument
    add("file", nargs="?", help="output of helm template (default: standard input, or the cluster)")
    add("-n", "--namespace", help="where MetalLB runs (default: wherever it is found)")
    add("--kubeconfig", metavar="FILE", help="default: as for kubectl")
    add("--context", help="default: the current one")
    add("--model", help="the Juju model (default: metallb)")
    add("--application", help="the name that the config is printed under (default: metallb)")
    add("--format", choices=["text", "json"], default="text", help="default: text")
    command.set_defaults(run=_import, config=[], constraints=None)
    return parser
