"""Finds or installs the control plane's programs. Uses the standard library alone."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

SETTING = "METALLB_LAB_BIN"
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
PACKAGES = ("kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16")
_HELM = "kubernetes-helm=4.2.0"
_HOW = f"put micromamba, mamba or conda on PATH, or set {SETTING} to a folder with "


class Unavailable(Exception):
    """The programs cannot be had on this machine. The message says what to install."""


def control_plane(also: Sequence[str] = ()) -> Path:
    """The folder that holds the programs. conda-forge's has those of a node too."""
    if not (named := os.environ.get(SETTING)):
        return from_conda_forge(PACKAGES, f"{_HOW}{', '.join(PROGRAMS)}")
    if missing := [each for each in (*PROGRAMS, *also) if not shutil.which(each, path=named)]:
        raise Unavailable(f"{SETTING}={named} lacks {', '.join(missing)}; add them, or unset it")
    return Path(named).resolve()


def helm() -> Path:
    return from_conda_forge([_HELM], "put micromamba, mamba or conda on PATH") / "helm"


def from_conda_forge(packages: Sequence[str], advice: str) -> Path:
    """Install pinned packages into the user's cache, once. Returns their `bin` folder."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "metallb-charm")
    prefix = cache / "_".join(packages).replace("=", "-")
    done = prefix / ".complete"
    if done.exists():
        return prefix / "bin"
    if not (
        installer := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), "")
    ):
        raise Unavailable(advice)
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests start several labs at once
        if not done.exists():
            print(f"Installing {', '.join(packages)} into {cache} ...", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            command = [installer, "create", "-y", "-q", "-p", str(prefix), "--override-channels"]
            command += ["-c", "conda-forge", *packages]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode:
                raise Unavailable(f"{installer} failed ({result.stderr.strip()[-300:]}); {advice}")
            done.touch()
    return prefix / "bin"


if __name__ == "__main__":
    try:
        print(from_conda_forge(sys.argv[1:], "put micromamba, mamba or conda on PATH"))
    except Unavailable as advice:
        sys.exit(str(advice))
