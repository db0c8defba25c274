"""Runs a kubeconfig's credential plugin as kubectl does.

lightkube refuses version v1, tells a plugin nothing, hides its prompts and takes only tokens.
"""

import base64
import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from lightkube import ConfigError, SingleConfig
from lightkube.config.models import User


def logged_in(config: SingleConfig) -> SingleConfig:
    """The config with what its plugin hands out. Credentials in the file itself come first."""
    user = config.user
    if not (user and user.exec and config.fname):
        return config
    if user.token or user.token_file or user.username or user.client_cert or user.client_cert_data:
        return config
    # Read again, since lightkube drops some of the fields.
    document = yaml.safe_load(config.fname.read_text())
    plugin = _named(document["users"], config.context.user)["user"]["exec"]
    request: dict[str, Any] = {
        "interactive": plugin.get("interactiveMode") != "Never" and os.isatty(0)
    }
    if plugin.get("provideClusterInfo"):
        cluster = _named(document["clusters"], config.context.cluster)["cluster"]
        request["cluster"] = _cluster_info(cluster, config)
    status = _run(plugin, request, config)
    return config._replace(
        user=User(
            token=status.get("token"),
            client_cert_data=_encoded(status.get("clientCertificateData", "")),
            client_key_data=_encoded(status.get("clientKeyData", "")),
        )
    )


def _run(plugin: dict[str, Any], request: dict[str, Any], config: SingleConfig) -> dict[str, str]:
    name = plugin["command"]
    info = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": request}
    variables = {each["name"]: each["value"] for each in plugin.get("env") or []}
    program = Path(config.abs_file(name)).absolute() if os.sep in name else name
    try:
        result = subprocess.run(  # noqa: S603 - the user's own kubeconfig asks for it
            [program, *(plugin.get("args") or [])],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(info)},
            stdin=None if request["interactive"] else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except FileNotFoundError:
        fix = plugin.get("installHint") or "install it"
        raise ConfigError(f"the plugin {name} was not found; {fix}") from None
    if result.returncode:
        raise ConfigError(f"the plugin {name} exited with {result.returncode}; try it with kubectl")
    with suppress(ValueError, LookupError, TypeError):
        status = dict(json.loads(result.stdout)["status"])
        if status.get("token") or status.get("clientCertificateData"):
            return status
    raise ConfigError(f"the plugin {name} gave no credential; try it with kubectl")


def _cluster_info(cluster: dict[str, Any], config: SingleConfig) -> dict[str, Any]:
    info = dict(cluster)
    if path := info.pop("certificate-authority", None):
        info["certificate-authority-data"] = _encoded(Path(config.abs_file(path)).read_text())
    extension = _named(info.pop("extensions", None) or [], "client.authentication.k8s.io/exec")
    return {**info, "config": extension.get("extension")}


def _named(entries: list[dict[str, Any]], name: str | None) -> dict[str, Any]:
    return next((each for each in entries if each["name"] == name), {})


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
