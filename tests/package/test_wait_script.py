"""examples/wait.sh, against a `juju` that gives one answer after another."""

import json
import os
import subprocess

import pytest

from lab.hooks import CHECKOUT

from .conftest import from_conda_forge

JUJU = """#!/bin/sh
echo "$*" >>calls
sed -n "$(wc -l <calls)p" answers | grep .
"""


def answer(status, *, finished=False):
    data = {"status": status, "message": 'say "why"\\n', "applied": True, "finished": finished}
    return json.dumps({"lb/0": {"status": "completed", "results": {"json": json.dumps(data)}}})


NO_LEADER, FAILED = "", json.dumps({"lb/0": {"status": "failed", "results": {"return-code": 0}}})
UNDER_WAY = [NO_LEADER, FAILED, answer("waiting"), answer("maintenance")]


@pytest.mark.parametrize(
    ("answers", "seconds", "exit_code"),
    [
        ([*UNDER_WAY, answer("active", finished=True)], "60", 0),
        ([*UNDER_WAY, answer("blocked")], "60", 1),
        ([answer("blocked", finished=True)], "60", 1),
        ([answer("maintenance")], "0", 2),
    ],
)
def test_it_ends_with_the_change(tmp_path, answers, seconds, exit_code):
    for name, script in (("juju", JUJU), ("sleep", "#!/bin/sh\n")):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "answers").write_text("\n".join(answers))
    path = f"{tmp_path}:{from_conda_forge('jq=1.8.2')}:{os.defpath}"
    command = [CHECKOUT / "examples/wait.sh", "net", "lb", seconds]
    result = subprocess.run(command, cwd=tmp_path, env={"PATH": path}, capture_output=True)
    assert (result.returncode, result.stderr) == (exit_code, b"")
    calls = (tmp_path / "calls").read_text().splitlines()
    assert calls == ["run -m net lb/leader reconcile --wait=5m --format=json"] * len(answers)
