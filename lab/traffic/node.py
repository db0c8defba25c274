"""One node: a real kubelet, containerd and kube-proxy, on a machine made of namespaces."""

import json
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ..api import Obj
from ..control_plane import die_with_parent
from . import network
from .images import BUSYBOX
from .linux import FORWARDING
from .machine import CNI_PLUGINS
from .network import BRIDGE_ADDRESS, POD_RANGES, ROUTED_RANGES, ROUTER_ADDRESS, Host, Network
from .registry import URL

_JOIN_CGROUPS = 'for group in $CGROUPS; do echo $$ >"$group/cgroup.procs"; done; exec "$@"'
_UNSHARE = "unshare --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc".split()  # noqa: SIM905
_CONTAINERD = """
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox}"
restrict_oom_score_adj = true  # a lower score than the lab's needs CAP_SYS_RESOURCE
disable_apparmor = true  # its profiles are the whole machine's
cni = {{bin_dir = "{plugins}", conf_dir = "{folder}/cni"}}
registry = {{config_path = "{folder}/registries"}}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "failCgroupV1": False,
    "failSwapOn": False,
    "protectKernelDefaults": True,
    "oomScoreAdj": 0,
    "maxOpenFiles": 20000,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # The disk and the memory are the machine's, so their use says nothing of this node.
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "100Mi"},
    "nodeStatusUpdateFrequency": "2s",
}


class Node:
    """Its disk is a folder, and outlasts a reboot."""

    host: Host

    def __init__(
        self,
        number: int,
        folder: Path,
        lan: Network,
        cgroups: Sequence[Path],
        programs: Path,
        kubeconfig: Path,
    ) -> None:
        self.name, self.address = folder.name, network.node_address(number)
        self._number, self._folder, self._lan, self._kubeconfig = number, folder, lan, kubeconfig
        self._cgroups = [group / self.name for group in cgroups]
        self._environment = {"PATH": f"{programs}:{os.environ['PATH']}", "TMPDIR": "/run"}
        self._unshare: subprocess.Popen[bytes] | None = None
        for name, content in self._files().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))

    @property
    def logs(self) -> Path:
        """Its /var/log."""
        return self._folder / "log"

    def power_on(self) -> None:
        """Boot with a new network namespace, and so with no conntrack entries."""
        self.host = self._lan.plug(self.address)
        self.host.namespace.set(FORWARDING | {"bridge/bridge-nf-call-iptables": 1})
        self.host.namespace.ip(
            *network.routes(("0.0.0.0/0", "::/0"), BRIDGE_ADDRESS),
            *network.routes(ROUTED_RANGES, ROUTER_ADDRESS),
            *network.routes_to_pods(self._number),
        )
        for group in self._cgroups:
            group.mkdir(exist_ok=True)
        addresses = f"{self.address},{network.ipv6_of(self.address)}"
        first = ["bash", Path(__file__).with_suffix(".sh"), self.name, addresses, self._kubeconfig]
        with self.host.namespace.entered(), (self._folder / "boot.log").open("wb") as log:
            self._unshare = subprocess.Popen(
                ["sh", "-ec", _JOIN_CGROUPS, "join", *_UNSHARE, *map(str, first)],
                cwd=self._folder,
                env=self._environment | {"CGROUPS": " ".join(map(str, self._cgroups))},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=die_with_parent,
                start_new_session=True,  # so that Ctrl-C reaches the lab alone
            )

    def power_off(self) -> None:
        """Pull the plug. Its mounts end with its processes."""
        if unshare := self._unshare:
            self._lan.unplug(self.host)  # first, or the kernel would close each connection
            for pid in self._first_process():
                os.kill(int(pid), signal.SIGKILL)
            unshare.wait()
            self._unshare = None

    def check(self) -> None:
        """Raise if it has failed to boot."""
        if self._unshare and self._unshare.poll() is not None:
            raise RuntimeError(f"{self.name} ended:\n{(self._folder / 'boot.log').read_text()}")

    def run(self, script: str) -> str:
        """Run shell commands on the node, and return their output."""
        command = ["nsenter", "--all", "--target", *self._first_process(), "sh", "-ec", script]
        return subprocess.check_output(command, env=self._environment, text=True)

    def _first_process(self) -> list[str]:
        if not self._unshare or self._unshare.poll() is not None:
            return []
        pid = self._unshare.pid
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

    def _files(self) -> dict[str, str | Obj]:
        addresses = {
            "type": "host-local",
            "ranges": [[{"subnet": subnet}] for subnet in network.pod_ranges(self._number)],
            "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}],
        }
        bridge = {"type": "bridge", "isGateway": True, "hairpinMode": True, "ipam": addresses}
        return {
            "containerd.toml": _CONTAINERD.format(
                sandbox=BUSYBOX, plugins=CNI_PLUGINS, folder=self._folder
            ),
            "registries/_default/hosts.toml": f'server = "{URL}"\n[host."{URL}"]\n',
            "cni/pods.conflist": {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]},
            "kubelet.json": _KUBELET,
            "kube-proxy.json": {
                "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
                "kind": "KubeProxyConfiguration",
                "clientConnection": {"kubeconfig": str(self._kubeconfig)},
                "clusterCIDR": ",".join(POD_RANGES),
                "oomScoreAdj": 0,
                "conntrack": {"maxPerCore": 0, "min": 0},  # its table is the whole machine's
            },
        }
