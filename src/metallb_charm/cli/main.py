"""Arguments, and the three commands."""

import argparse
import json
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .. import config, flows, ownership
from ..change import guards
from ..change.guards import configuration
from ..change.plan import Plan
from ..change.stages import Order
from ..config import constraints
from ..config.spellings import names
from ..errors import Blocked, ConfigError, Invalid, Waiting
from ..flows import Request
from ..kube.client import Cluster, Forbidden
from ..kube.objects import NODE, SECRET, Kind, Obj, of_kind
from ..live import inventory
from ..live.inventory import Inventory
from ..live.surroundings import Surroundings
from ..metallb.kinds import PEER, secret_name
from ..ownership import Owner
from ..render import Desired, network, render
from ..reports import images, preview
from ..reports.layout import Report
from . import files
from .importing import command as importing
from .output import as_yaml

REFUSED, UNREACHABLE = 1, 3  # argparse exits with 2
_ROWS = 50
_NOT_CHECKED = "what runs now, Services, passwords, priority classes and the API server's dry run"


class NodesOnly(Cluster):
    """A cluster that has these nodes and nothing else."""

    def __init__(self, nodes: Sequence[Obj]) -> None:
        self._nodes = nodes

    def list(self, kind: Kind, namespace: str = "", **_: object) -> Iterator[Obj]:
        """The nodes, and no object of any other kind."""
        return iter(self._nodes if kind is NODE else ())

    def get(self, kind: Kind, name: str, namespace: str = "") -> None:
        """Nothing is asked for by name."""

    def kind(self, api_version: str, name: str) -> None:
        """Nor is any other kind served."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    arguments = _parser().parse_args(argv)
    try:
        report: Report = arguments.run(arguments, _request(arguments))
    except Forbidden as refusal:
        return _fail(f"{refusal}; use an administrator's kubeconfig, or --nodes", UNREACHABLE)
    except ConfigError as refusal:
        if arguments.format == "json":
            is_preview = arguments.run is _preview
            data = preview.refusal(str(refusal)).data if is_preview else {"blocked": str(refusal)}
            _show(json.dumps(data, indent=2))
        return _fail(str(refusal), REFUSED)
    except (Blocked, Waiting) as obstacle:
        return _fail(f"{obstacle}; check the kubeconfig, or use --nodes", UNREACHABLE)
    _show(json.dumps(report.data, indent=2) if arguments.format == "json" else report.text)
    return REFUSED if report.data.get("blocked") else 0


def _show(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # a reader such as `head` has seen enough; the verdict still counts
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, code: int) -> int:
    print(f"metallb-charm: {message}", file=sys.stderr)
    return code


def _request(arguments: argparse.Namespace) -> Request:
    deployment = files.Deployment(arguments.application)
    for each in arguments.config:
        files.add_config(deployment, each)
    text = deployment.constraints if arguments.constraints is None else arguments.constraints
    try:
        inherited = None if text is None else constraints.from_text(text)
    except Invalid as problem:
        raise ConfigError("constraints", problem) from None
    try:
        owner = Owner(
            *(
                names.namespace(str(each or "metallb"))
                for each in (arguments.model, deployment.application)
            )
        )
    except Invalid as problem:
        raise ConfigError("--model or --application", problem) from None
    arguments.application = deployment.application
    config.parse(deployment.options)  # bad config is refused before a cluster is looked for
    return Request(owner, deployment.options, constraints=inherited)


def _offline(arguments: argparse.Namespace, request: Request) -> Desired:
    desired = render(config.parse(request.options), request.owner, request.constraints)
    configuration.check_alone(desired, is_complete=not arguments.external_references)
    return desired


def _render(arguments: argparse.Namespace, request: Request) -> Report:
    desired = _offline(arguments, request)
    parts = {"manifest": desired.manifest, "network": desired.network}
    objects = [obj for part in parts if arguments.only in (None, part) for obj in parts[part]]
    return Report(as_yaml(objects).rstrip(), {"apiVersion": "v1", "kind": "List", "items": objects})


def _images(_: argparse.Namespace, request: Request) -> Report:
    return images.report(render(config.parse(request.options), request.owner, request.constraints))


def _preview(arguments: argparse.Namespace, request: Request) -> Report:
    if arguments.nodes:
        around = Surroundings(NodesOnly(files.nodes(arguments.nodes)))
        order = Order(Plan(_offline(arguments, request), Inventory({}, frozenset()), around))
        text, data = preview.report(order, list(guards.of_outages(order)), _ROWS)
        return Report(f"{text}\nNot checked: {_NOT_CHECKED}", data | {"not_checked": _NOT_CHECKED})
    cluster = Cluster(arguments.kubeconfig, arguments.context)
    # Unless told otherwise, speak for the application that is already deployed.
    for deployed in filter(None, map(ownership.owner_of, inventory.running_anywhere(cluster))):
        owner = Owner(
            arguments.model or deployed.model, arguments.application or deployed.application
        )
        request = replace(request, owner=owner)
    passwords = _stand_in_passwords(cluster, request)
    return flows.preview(cluster, replace(request, read_secret=lambda _: passwords), _ROWS)


def _stand_in_passwords(cluster: Cluster, request: Request) -> dict[str, str]:
    """Only Juju can read its secret, so assume that it has what the peers need, unchanged."""
    parsed = config.parse(request.options)
    peers = of_kind(render(parsed, request.owner).network, PEER)
    passwords = {}
    for name in filter(None, map(secret_name, peers)):
        live = cluster.get(SECRET, name, parsed.namespace)
        if not live or request.owner.owns(live):
            passwords[name] = network.password_in(live) if live else "unknown"
    return passwords


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="metallb-charm",
        description="Show what the metallb charm would do with a config. Nothing is written.",
        epilog="Exit codes: 0 accepted, 1 refused or held, 2 bad usage, 3 no cluster access.",
    )
    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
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
    add("--format", choices=["text", "json"], default="text", help="default: text")
    add(
        "--external-references",
        action="store_true",
        help="without a cluster, allow network-config to name resources that it does not define",
    )
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    command = commands.add_parser("render", parents=[shared], help="print YAML for kubectl apply")
    command.add_argument("--only", choices=["manifest", "network"], help="print one part")
    command.set_defaults(run=_render)

    command = commands.add_parser("preview", parents=[shared], help="show where pods would run")
    command.add_argument("--nodes", metavar="FILE", help="output of kubectl get nodes -o yaml|json")
    command.add_argument("--kubeconfig", metavar="FILE", help="default: as for kubectl")
    command.add_argument("--context", help="default: the current one")
    command.set_defaults(run=_preview)

    command = commands.add_parser("images", parents=[shared], help="list the images to mirror")
    command.set_defaults(run=_images)

    command = commands.add_parser("import", help="print the config of an existing MetalLB")
    importing.add_arguments(command)
    command.set_defaults(run=importing.run, config=[], constraints=None)
    return parser
