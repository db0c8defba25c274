import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from lab.api import eventually
from lab.hooks import CHECKOUT

SCRIPT = """
from lab import cluster
with cluster.start() as lab:
    print(lab.plane.folder, flush=True)
    input()
"""


def parent(process):
    with suppress(OSError):  # it may have ended meanwhile
        return int((process / "stat").read_text().rpartition(")")[2].split()[1])


def is_running(process):
    try:
        return bool(Path(f"/proc/{process}/cmdline").read_bytes())  # a zombie has none
    except OSError:
        return False


@pytest.mark.usefixtures("control_plane")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_the_lab_leaves_no_process_behind(ending):
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT],
        cwd=CHECKOUT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # A shell starts background jobs with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as lab:
        folder = Path(lab.stdout.readline().decode().strip())
        children = [each.name for each in Path("/proc").glob("[0-9]*") if parent(each) == lab.pid]
        assert len(children) == 4
        assert folder.name.startswith("metallb-lab-")
        lab.send_signal(ending)
        lab.wait(30)
    eventually(lambda: not any(map(is_running, children)), "the programs to end", 10)
    assert folder.exists() == (ending == signal.SIGKILL)
    shutil.rmtree(folder, ignore_errors=True)
