"""What the traffic lab needs of the machine. Uses the standard library alone."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

PROGRAMS_SETTING = "METALLB_BINARIES"
ROOTS_SETTING = "METALLB_IMAGES"
CNI_PLUGINS = Path("/usr/lib/cni")
# Debian's and Ubuntu's, by a program of each.
PACKAGES = {
    "ip": "iproute2",
    "bird": "bird2",
    "prometheus": "prometheus",
    "containerd": "containerd",
    "runc": "runc",
    "iptables": "iptables",
    "conntrack": "conntrack",
    "busybox": "busybox-static",
    str(CNI_PLUGINS / "bridge"): "containernetworking-plugins",
}


def missing_packages() -> list[str]:
    found = {package: shutil.which(program) for program, package in PACKAGES.items()}
    # The package busybox has the same program, which needs libraries that an image lacks.
    if (busybox := found["busybox-static"]) and b"/ld-linux" in Path(busybox).read_bytes()[:4096]:
        found["busybox-static"] = None
    return [package for package, program in found.items() if not program]


def missing() -> Iterator[str]:
    """Yield each thing that this machine lacks."""
    if os.geteuid():
        yield "root, to make namespaces and cgroups"
    folder = os.environ.get(PROGRAMS_SETTING)
    if not folder or not all(any(Path(folder).glob(f"*/{p}")) for p in ("controller", "speaker")):
        yield f"{PROGRAMS_SETTING}, set to a folder of <release>/controller and <release>/speaker"
    if packages := missing_packages():
        yield f"the packages {' '.join(packages)}"
    if not Path("/proc/sys/net/bridge").exists():
        yield "the kernel module br_netfilter, for kube-proxy"


if __name__ == "__main__":
    print(*missing_packages())
