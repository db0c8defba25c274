"""etcd, the API server, the controller manager and the scheduler, as child processes."""

import ctypes
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx2
import trustme

from .api import Api, Obj, eventually

_PR_SET_PDEATHSIG = 1
# By their older names, which every version of Kubernetes takes.
_CONTROLLERS = "*,-statefulset"  # Juju's StatefulSet is only there to be read
_WITHOUT_HEARTBEATS = ",-nodelifecycle"
_CLUSTER_IP = "10.96.0.1"  # of the API server, where there are real pods to call it
# MetalLB's own pods would drown the charm's requests. Helm's chart gives them the longer names.
_METALLB_USERS = [
    f"system:serviceaccount:metallb-system:{name}"
    for name in ("controller", "speaker", "metallb-controller", "metallb-speaker", "frr-k8s-daemon")
]
_ENVIRONMENT = {
    "GOGC": "400",  # Go's collector would otherwise take much of a small machine's CPU
    "GOMAXPROCS": os.environ.get("GOMAXPROCS", ""),
    "ETCD_UNSUPPORTED_ARCH": "arm64",
}
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],  # so a line is there before its answer
    "rules": [
        {"level": "None", "users": ["admin", "system:apiserver", "system:anonymous"]},
        {"level": "None", "users": _METALLB_USERS},
        {"level": "Metadata"},
    ],
}


@dataclass(frozen=True)
class ControlPlane:
    """A running control plane."""

    folder: Path
    binaries: Path
    url: str
    etcd_url: str
    children: dict[str, "subprocess.Popen[bytes]"] = field(default_factory=dict)

    def stop_controllers(self) -> None:
        """End the controller manager and the scheduler, so that objects stay as written."""
        for program in ("kube-controller-manager", "kube-scheduler"):
            self.children[program].kill()

    @property
    def audit_log(self) -> Path:
        """A line for each request that anyone but the administrator and MetalLB made."""
        return self.folder / "audit.log"

    @property
    def webhook_socket(self) -> Path:
        """Where the API server sends every webhook call, so that none reaches the network."""
        return self.folder / "webhook.sock"

    @property
    def ca(self) -> Path:
        """The certificate to trust the API server by."""
        return self.folder / "ca.pem"

    @property
    def certificate(self) -> Path:
        """The API server's certificate."""
        return self.folder / "server.pem"

    @property
    def key(self) -> Path:
        """The key of that certificate, which also signs tokens."""
        return self.folder / "server.key"

    def write_kubeconfig(self, path: Path, token: str, url: str = "") -> Path:
        """Write a kubeconfig for this token. `url` names a proxy in place of the API server."""
        cluster = {"server": url or self.url, "certificate-authority": str(self.ca)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        }
        return _write(path, config)


def die_with_parent() -> None:
    """Run in a child before it starts, so that even `kill -9` of the lab leaves nothing behind."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@contextmanager
def running(
    folder: Path, binaries: Path, network_flags: Obj | None = None
) -> Iterator[tuple[ControlPlane, Api]]:
    """Start the four programs, and end them on the way out.

    `network_flags` say where the API server listens and how it reaches pods. Without them it
    keeps to loopback, sends every webhook call to `webhook_socket`, and takes nodes as healthy.
    """
    host = network_flags["bind-address"] if network_flags else "127.0.0.1"
    client_port, peer_port, api_port = _free_ports(3)
    etcd, peer, token = (
        f"http://127.0.0.1:{client_port}",
        f"http://127.0.0.1:{peer_port}",
        secrets.token_hex(),
    )
    plane = ControlPlane(folder, binaries, f"https://{host}:{api_port}", etcd)
    flags = _api_server_flags(plane, host, token) | (network_flags or _loopback_flags(plane))
    flags |= {"etcd-servers": etcd, "secure-port": api_port}
    kubeconfig = plane.write_kubeconfig(folder / "admin.kubeconfig", token)
    api = Api(kubeconfig)
    with ExitStack() as stack:

        def start(program: str, flags: Obj) -> None:
            with (folder / f"{program}.log").open("wb") as log:
                child = subprocess.Popen(
                    [binaries / program, *(f"--{flag}={value}" for flag, value in flags.items())],
                    stdout=log,
                    stderr=log,
                    env=_ENVIRONMENT,
                    preexec_fn=die_with_parent,
                )
            plane.children[program] = child
            stack.callback(child.wait)
            stack.callback(child.kill)  # their data is thrown away, so they need no grace

        def is_up(path: str) -> bool:
            for program, child in plane.children.items():
                if child.poll() is not None:
                    log = (folder / f"{program}.log").read_text()[-1500:]
                    raise RuntimeError(f"{program} exited:\n{log}")
            with suppress(httpx2.HTTPError):
                return api.http.get(path).is_success
            return False

        start(
            "etcd",
            {
                "data-dir": folder / "etcd",
                "unsafe-no-fsync": "true",
                "listen-client-urls": etcd,
                "advertise-client-urls": etcd,
                "listen-peer-urls": peer,
                "initial-advertise-peer-urls": peer,
                "initial-cluster": f"default={peer}",
            },
        )
        start("kube-apiserver", flags)
        eventually(lambda: is_up("/readyz"), "the API server", 90)
        client = {"kubeconfig": kubeconfig, "leader-elect": "false", "secure-port": 0}
        client |= {"kube-api-qps": 1000, "kube-api-burst": 2000}
        tokens = {"service-account-private-key-file": plane.key, "root-ca-file": plane.ca}
        controllers = _CONTROLLERS + ("" if network_flags else _WITHOUT_HEARTBEATS)
        start("kube-controller-manager", client | tokens | {"controllers": controllers})
        start("kube-scheduler", client)
        default_account = "/api/v1/namespaces/default/serviceaccounts/default"
        eventually(lambda: is_up(default_account), "the controller manager", 90)
        yield plane, api


def _api_server_flags(plane: ControlPlane, host: str, token: str) -> Obj:
    folder = plane.folder
    authority = trustme.CA()
    authority.cert_pem.write_to_path(plane.ca)
    serving = authority.issue_cert("127.0.0.1", host, _CLUSTER_IP)
    serving.cert_chain_pems[0].write_to_path(plane.certificate)
    serving.private_key_pem.write_to_path(plane.key)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    return {
        "allow-privileged": "true",
        "authorization-mode": "RBAC",
        "token-auth-file": folder / "tokens.csv",
        "tls-cert-file": plane.certificate,
        "tls-private-key-file": plane.key,
        "service-account-issuer": "https://127.0.0.1",
        "service-account-key-file": plane.key,
        "service-account-signing-key-file": plane.key,
        "audit-policy-file": _write(folder / "audit.json", _AUDIT_POLICY),
        "audit-log-path": plane.audit_log,
        "audit-log-maxsize": 10_000,
    }


def _loopback_flags(plane: ControlPlane) -> Obj:
    transport = {"uds": {"udsName": str(plane.webhook_socket)}}
    connection = {"proxyProtocol": "HTTPConnect", "transport": transport}
    egress = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    }
    return {
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "127.96.0.0/16",
        "egress-selector-config-file": _write(plane.folder / "egress.json", egress),
    }


def _write(path: Path, content: object) -> Path:
    path.write_text(json.dumps(content))
    return path


def _free_ports(number: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(number)
        ]
        return [each.getsockname()[1] for each in sockets]
