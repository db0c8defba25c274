"""The cgroups that a lab's nodes live in, under cgroup v1 or v2."""

import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")
# It waits for its input to end, which `kill -9` of the lab brings about too.
_JANITOR = """
read _
for _ in $(seq 300); do
    [ -z "$(ls -d "$@" 2>/dev/null)" ] && exit
    find "$@" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.1
done
exit 1
"""


@contextmanager
def for_one_lab() -> Iterator[list[Path]]:
    """Make a cgroup in each hierarchy, and remove it with all below it once they are empty."""
    name = f"metallb-lab-{secrets.token_hex(4)}"
    groups = [parent / name for parent in _parents()]
    command = ["sh", "-c", _JANITOR, "janitor", *map(str, groups)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as janitor:
        for group in groups:
            group.mkdir()
            _prepare(group)
        yield groups
    if janitor.returncode:
        raise RuntimeError(f"processes are left in the cgroups {name}")


def _parents() -> Iterator[Path]:
    if (_ROOT / "cgroup.controllers").exists():
        yield _ROOT  # under v2, no other cgroup may have both processes and controlled children
        return
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers:
            yield _ROOT / controllers.removeprefix("name=") / path.lstrip("/")


def _prepare(group: Path) -> None:
    # A real node does not share its CPU with a control plane and with hooks.
    settings = {"cpu.shares": "10240", "cpu.weight": "1000", "cgroup.clone_children": "1"}
    if (controllers := group / "cgroup.controllers").exists():
        settings["cgroup.subtree_control"] = " ".join(
            f"+{name}" for name in controllers.read_text().split()
        )
    elif (group / "cpuset.cpus").exists():  # under v1, a new cpuset is empty
        settings |= {f: (group.parent / f).read_text() for f in ("cpuset.cpus", "cpuset.mems")}
    for file, value in settings.items():
        if (group / file).exists():
            (group / file).write_text(value)
