"""Runs a shell script with a stand-in for Juju 4's `juju config` and `juju ssh`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_BOOLEANS = {"true": True, "false": False}


def options_set_by(script: str) -> dict[str, object]:
    """The options that a script sets in its one `juju config`. None stands for a reset."""
    with tempfile.TemporaryDirectory() as tools, tempfile.TemporaryDirectory() as folder:
        program, calls = Path(tools, "juju"), Path(tools, "calls")
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{__file__}" "{calls}" "$@"\n')
        program.chmod(0o755)
        calls.write_text("{}")
        environment = {**os.environ, "PATH": f"{tools}:{os.environ['PATH']}"}
        subprocess.run(["sh"], input=script.encode(), cwd=folder, env=environment, check=True)
        if left := list(Path(folder).iterdir()):
            raise RuntimeError(f"the script left {left} behind")
        return dict(json.loads(calls.read_text()))


def _juju(calls: Path, command: str, *words: str) -> None:
    if command == "ssh":
        sys.stdin.read()  # as ssh does
        sys.stdout.buffer.write(Path(words[-1]).read_bytes())
        return
    if command != "config" or "--file" in words or calls.read_text() != "{}":
        sys.exit(f"ERROR not supported: {command}")
    options: dict[str, object] = {}
    pending = list(words[1:])
    while pending:
        if (word := pending.pop(0)) == "--reset":
            options |= dict.fromkeys(pending.pop(0).split(","))
            continue
        option, value = word.split("=", 1)
        is_file = value.startswith("@")
        options[option] = Path(value[1:]).read_bytes().decode() if is_file else value
        options[option] = _BOOLEANS.get(value, options[option])
    calls.write_text(json.dumps(options))


if __name__ == "__main__":
    _juju(Path(sys.argv[1]), *sys.argv[2:])
