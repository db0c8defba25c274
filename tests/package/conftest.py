import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lab import binaries
from lab.hooks import CHECKOUT

from ..conftest import unavailable

UV = Path(sys.executable).with_name("uv")


def from_conda_forge(*packages):
    try:
        return binaries.from_conda_forge(packages, "put micromamba, mamba or conda on PATH")
    except binaries.Unavailable as advice:
        unavailable(str(advice))


def run(*command, cwd=None, **variables):
    """Run a program with no trace of the checkout in its environment."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | variables
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the project's files, outside the checkout."""
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
    for name in listed.splitlines():
        if (CHECKOUT / name).exists():
            (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, tmp_path / "source" / name)
    return tmp_path / "source"
