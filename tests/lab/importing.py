"""Running `metallb-charm import` as a process."""

import subprocess
import sys

import yaml

from lab.hooks import CHECKOUT

COMMAND = [sys.executable, "-m", "metallb_charm", "import"]


def imported(*arguments, text=""):
    printed = subprocess.check_output(
        [*COMMAND, *arguments], input=text, text=True, cwd=CHECKOUT / "src"
    )
    assert "hunter2" not in printed
    return yaml.safe_load(printed)["metallb"]
