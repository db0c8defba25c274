import json
import socket

import pytest

from lab import credentials
from metallb_charm.kube.client import Cluster
from metallb_charm.kube.kinds import NAMESPACE

from ..conftest import unavailable

PLUGIN = """#!/bin/sh
echo "$KUBERNETES_EXEC_INFO" >"$1"
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",'
echo '"status": {"token": "'"$TOKEN"'"}}'
"""


def test_a_models_proxy_does_not_capture_a_pods_requests(app):
    if not credentials.can_mount():
        unavailable("a pod's own credentials need root, or unprivileged user namespaces")
    app.provision()
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for scheme in ("http", "socks5"):
            url = f"{scheme}://127.0.0.1:{proxy.getsockname()[1]}"
            app.environment = dict.fromkeys(["https_proxy", "HTTPS_PROXY", "ALL_PROXY"], url)
            run = app.action("preview")
            assert not run.failure
            assert run.requests
        proxy.settimeout(0)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_a_credential_plugin_is_told_what_kubectl_tells_it(control_plane, tmp_path):
    config = json.loads(control_plane.api.kubeconfig.read_text())
    (tmp_path / "login").write_text(PLUGIN)
    (tmp_path / "login").chmod(0o755)
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "./login",  # beside the kubeconfig
        "args": [str(tmp_path / "told")],
        "env": [{"name": "TOKEN", "value": config["users"][0]["user"]["token"]}],
        "interactiveMode": "Never",
        "provideClusterInfo": True,
    }
    config["users"][0]["user"] = {"exec": plugin}
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "lab"}}
    config["clusters"][0]["cluster"]["extensions"] = [extension]
    (kubeconfig := tmp_path / "config").write_text(json.dumps(config))

    control_plane.kubectl(f"--kubeconfig={kubeconfig}", "get", "--raw=/api/v1/namespaces/default")
    by_kubectl = json.loads((tmp_path / "told").read_text())
    (tmp_path / "told").unlink()
    assert Cluster(str(kubeconfig)).get(NAMESPACE, "default")
    assert json.loads((tmp_path / "told").read_text()) == by_kubectl
