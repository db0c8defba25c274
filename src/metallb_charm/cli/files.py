"""The files that the command reads: option values, Juju config files, bundles and node lists."""

import base64
import codecs
import json
import re
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from lightkube.models.core_v1 import Node

from .. import bundle, config, documents
from ..config.spellings import names
from ..errors import ConfigError, Invalid
from ..kube.kinds import NODE
from ..kube.objects import Obj, dig
from ..words import quote, some

_CHART_KEYS = frozenset(
    """speaker controller frrk8s frr-k8s crds rbac configInline loadBalancerClass imagePullSecrets
    nameOverride fullnameOverride prometheus networkpolicies""".split()  # noqa: SIM905
)
_OLDER_CHARM = re.compile(r"metallb-(controller|speaker)\b")


@dataclass
class Deployment:
    """The application's name, options and constraints, as files and flags give them."""

    application: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    constraints: str | None = None


def read(path: str | Path) -> str:
    """Return a file's text, or standard input's for `-`. PowerShell's redirects write UTF-16."""
    try:
        raw = sys.stdin.buffer.read() if path == "-" else Path(path).expanduser().read_bytes()
        is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeError:
        raise Invalid(f"{path} is not UTF-8", "save it as that") from None
    except (OSError, ValueError) as error:
        raise Invalid(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def add_config(deployment: Deployment, argument: str) -> None:
    """Apply one `--config`: key=value, key=@file, or a file. Later values win, as with Juju."""
    option, equals, value = argument.partition("=")
    try:
        if equals:
            deployment.options[option.strip()] = read(value[1:]) if value.startswith("@") else value
        else:
            _add_file(deployment, argument)
    except Invalid as invalid:
        raise invalid.as_config_error(option if equals else f"--config {argument}") from None


def _add_file(deployment: Deployment, path: str) -> None:
    """Read options from a Juju config file, bundle, `juju config` output or Terraform JSON."""
    # The 1 MiB limit is for each value, and is checked later.
    loaded = documents.load_all(documents.clean(read(path), limit=None))
    if not loaded:
        fix = "check the command that wrote it, or leave it out for the defaults"
        raise Invalid("is empty", fix)
    for document in loaded:  # a bundle's overlays follow it
        _check_is_juju_config(document, path, deployment.application or "metallb")
        if "applications" in document:
            _add_bundle(deployment, document["applications"], Path(path).parent)
        elif isinstance(settings := document.get("settings"), dict):  # as `juju config` prints
            deployment.application = deployment.application or document.get("application")
            options = {option: dig(setting, "value") for option, setting in settings.items()}
            deployment.options |= config.from_map(options)
        elif isinstance(document.get("config"), dict) and path.endswith(".json"):
            _add_terraform_variables(deployment, document)
        elif _is_bare_options(document):
            deployment.options |= config.from_map(document)
        else:
            name = _choose_application(deployment, document, list(document))
            deployment.options |= config.from_map(_or_empty(document[name]))


def _check_is_juju_config(document: Any, path: str, application: str) -> None:
    """Refuse Kubernetes objects and Helm values, and say how to pass them instead."""
    if not isinstance(document, dict):
        raise Invalid("must be a Juju config file or a bundle")
    if "apiVersion" in document and "kind" in document:
        raise Invalid("holds Kubernetes objects", "give it as network-config=@file")
    values = document.get(application, document)  # a subchart's values are under its name
    if isinstance(values, dict) and not _CHART_KEYS.isdisjoint(values):
        quoted = shlex.quote(str(Path(path).expanduser()))  # a shell expands no ~ in quotes
        pipeline = f"helm template metallb metallb/metallb -f {quoted} | metallb-charm import"
        raise Invalid("is Helm values", f"convert it with `{pipeline}`")


def _add_terraform_variables(deployment: Deployment, variables: Obj) -> None:
    deployment.application = deployment.application or _or_empty(variables.get("app_name")) or None
    deployment.options |= config.from_map(variables["config"])
    if not documents.is_null(constraints := variables.get("constraints")):
        deployment.constraints = str(constraints)


def _add_bundle(deployment: Deployment, applications: Any, folder: Path) -> None:
    """Read the options and constraints of the MetalLB application in a bundle or overlay."""
    if not isinstance(applications, dict):
        raise Invalid("applications must be a map")
    if deployment.options and deployment.application not in (None, *applications):
        return  # an overlay that is about other applications
    ours = [name for name, app in applications.items() if "metallb" in str(dig(app, "charm"))]
    older = [name for name in ours if _OLDER_CHARM.search(str(applications[name]["charm"]))]
    if older and (older == ours or deployment.application in older):
        fault = "is a bundle of the older charms metallb-controller and metallb-speaker"
        raise Invalid(fault, "give its range as --config iprange=RANGE")
    ours = [name for name in ours if name not in older]
    application = applications[_choose_application(deployment, applications, ours)]
    for option, value in config.from_map(_or_empty(dig(application, "options"))).items():
        scheme, _, target = value.partition("://")
        if scheme == "include-file":
            value = read(folder / target)
        elif scheme == "include-base64":
            value = base64.b64encode(read(folder / target).encode()).decode()
        deployment.options[option] = value
    if not documents.is_null(constraints := dig(application, "constraints")):
        deployment.constraints = str(constraints)


def _choose_application(deployment: Deployment, applications: Obj, candidates: list[str]) -> str:
    """Set and return the application's name: as given, the only candidate, or "metallb"."""
    name = deployment.application or (candidates[0] if len(candidates) == 1 else "metallb")
    if name not in applications:
        known = some([quote(application) for application in applications]) or "none"
        raise Invalid(f"has no application {name} (it has {known})", "name one with --application")
    deployment.application = name
    return name


def _is_bare_options(document: Obj) -> bool:
    """Return whether the options stand at the top, and not under an application's name."""
    has_no_application = not any(isinstance(value, dict) for value in document.values())
    return has_no_application or any(key in bundle.defaults() for key in document)


def _or_empty(value: Any) -> Any:
    return {} if documents.is_null(value) else value


def nodes(path: str) -> list[Obj]:
    """Read the output of `kubectl get nodes -o yaml` or `-o json`."""
    try:
        text = read(path)
        try:
            loaded = [json.loads(text)]  # many times faster than YAML, at thousands of nodes
        except (ValueError, RecursionError):
            loaded = documents.load_all(documents.clean(text, limit=None), _node_scalar)
        node_list = [
            _node(item, number) for number, item in enumerate(documents.flatten(loaded), 1)
        ]
        if not node_list:
            raise Invalid("holds no nodes", "make it with `kubectl get nodes -o yaml`")
        if len({node["metadata"]["name"] for node in node_list}) < len(node_list):
            raise Invalid("lists a node twice", "keep one")
    except Invalid as invalid:
        raise invalid.as_config_error(f"--nodes {path}") from None
    except RecursionError:
        raise ConfigError(f"--nodes {path}", "is nested too deeply for a list of nodes") from None
    return node_list


def _node_scalar(text: str) -> str | None:
    return None if text in ("", "~") else documents.Plain(text)


def _node(item: Any, number: int) -> Obj:
    """Return the fields of a Node that decide where pods run, with their types checked."""
    name = dig(item, "metadata", "name")
    if not name or item.get("kind", NODE.name) != NODE.name:
        raise Invalid(f"item {number} is not a Node", "make it with `kubectl get nodes -o yaml`")
    cordon = str(_or_empty(dig(item, "spec", "unschedulable")) or False).lower()
    node = {
        "kind": NODE.name,
        "metadata": {"name": name, "labels": dig(item, "metadata", "labels")},
        "spec": {
            "unschedulable": documents.BOOLEANS.get(cordon, cordon),
            "taints": dig(item, "spec", "taints"),
        },
        "status": {part: dig(item, "status", part) for part in ("addresses", "conditions")},
    }
    try:
        typed: Obj = Node.from_dict(_simplified(node)).to_dict()
    except msgspec.ValidationError as error:
        raise Invalid(f"item {number} is not a valid Node ({error})") from None
    names.object_name(typed["metadata"]["name"])
    if not all(isinstance(value, str) for value in typed["metadata"].get("labels", {}).values()):
        raise Invalid(f"item {number} has a label that is not text", "quote it")
    return typed


def _simplified(value: Any, field: str = "") -> Any:
    """Return a plain copy without nulls or times. A label with no value becomes empty."""
    if isinstance(value, dict):
        if field == "labels":
            return {key: "" if text is None else _simplified(text) for key, text in value.items()}
        return {
            name: _simplified(item, name)
            for name, item in value.items()
            if not documents.is_null(item) and "time" not in name.lower()
        }
    if isinstance(value, list):
        return [_simplified(item) for item in value]
    return str(value) if isinstance(value, str) else value
