"""Gives a hook its credentials as a pod has them, or as a kubeconfig where Linux will not."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from .control_plane import ControlPlane


class Credentials:
    """One service account's token, and the way to the API server."""

    def __init__(self, plane: ControlPlane, folder: Path) -> None:
        self.token = ""
        self.proxy_url = ""
        self.launcher = _mounting(folder / "run") if can_mount() else []
        self._plane = plane
        self._folder = folder

    def issue(self, token: str, namespace: str) -> None:
        """Write the files that a kubelet would."""
        self.token = token
        account = self._folder / "run/secrets/kubernetes.io/serviceaccount"
        account.mkdir(parents=True, exist_ok=True)
        (account / "token").write_text(token)
        (account / "namespace").write_text(namespace)
        shutil.copy(self._plane.ca, account / "ca.crt")

    def variables(self) -> dict[str, str]:
        """A hook's environment. A proxy needs a kubeconfig, since a pod's way is always HTTPS."""
        if self.proxy_url or not can_mount():
            path = self._folder / "kubeconfig"
            self._plane.write_kubeconfig(path, self.token, self.proxy_url)
            return {"KUBECONFIG": str(path)}
        server = urlsplit(self._plane.url)
        return {
            "KUBERNETES_SERVICE_HOST": str(server.hostname),
            "KUBERNETES_SERVICE_PORT": str(server.port),
        }


@cache
def can_mount() -> bool:
    """Whether a hook can have a /var/run of its own, which hides nothing that it needs."""
    if not shutil.which("unshare", path=os.defpath):
        return False
    with tempfile.TemporaryDirectory() as folder:
        probe = [*_mounting(Path(folder)), "ls", folder, __file__, sys.executable]
        return subprocess.run(probe, capture_output=True, env={"PATH": os.defpath}).returncode == 0


def _mounting(folder: Path) -> list[str]:
    """The start of a command that alone sees this folder as /var/run, and keeps its process id."""
    as_root = ["--map-root-user"] if os.geteuid() else []
    script = 'mount --no-mtab --bind "$0" /var/run && exec "$@"'
    return ["unshare", "--mount", *as_root, "sh", "-c", script, str(folder)]
