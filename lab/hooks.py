"""Runs one hook, or a command of `juju-exec`, as a real process, and records what it did."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from . import agent
from .api import Obj
from .control_plane import die_with_parent

CHECKOUT = Path(__file__).parents[1]
_COMMANDS = (
    *("config-get", "is-leader", "goal-state", "status-set", "juju-log", "secret-get"),
    *("application-version-set", "action-get", "action-set", "action-fail", "action-log"),
    *("relation-ids", "relation-list", "relation-get", "relation-set"),
)


@dataclass(frozen=True)
class Run:
    """What one hook or action did."""

    exit_code: int
    output: str
    seconds: float
    peak_megabytes: float
    commands: list[list[str]]
    requests: list[Obj]  # from the API server's audit log

    def then(self, later: "Run") -> "Run":
        """The two as one."""
        return Run(
            later.exit_code,
            self.output + later.output,
            self.seconds + later.seconds,
            max(self.peak_megabytes, later.peak_megabytes),
            self.commands + later.commands,
            self.requests + later.requests,
        )

    def arguments_of(self, command: str) -> list[list[str]]:
        """The arguments of each call of one hook command."""
        return [each[1:] for each in self.commands if each[0] == command]

    @property
    def writes(self) -> list[str]:
        """The requests that could change something, such as "patch daemonsets/speaker"."""
        return [
            f"{each['verb']} {each['objectRef']['resource']}/{each['objectRef'].get('name')}"
            for each in self.requests
            if each["verb"] not in ("get", "list", "watch") and "dryRun" not in each["requestURI"]
        ]

    @property
    def statuses(self) -> list[tuple[str, str]]:
        """Each status that the unit was given, with its message."""
        calls = self.arguments_of("status-set")
        return [(call[1], call[-1]) for call in calls if call[0] == "--application=False"]

    @property
    def results(self) -> dict[str, str]:
        """An action's results."""
        pairs = (pair.partition("=") for call in self.arguments_of("action-set") for pair in call)
        return {name: value for name, _, value in pairs}

    @property
    def data(self) -> Obj:
        """An action's `json` result, decoded."""
        return dict(json.loads(self.results["json"]))

    @property
    def failure(self) -> str:
        """Why an action failed, or ""."""
        return "".join(call[-1] for call in self.arguments_of("action-fail"))


class Unit:
    """One unit's pod: a charm folder, and hook commands on PATH. `launcher` starts each hook."""

    def __init__(
        self, folder: Path, charm: Path, environment: Mapping[str, str], launcher: Sequence[str]
    ) -> None:
        self.folder = folder
        self.status = ("unknown", "")
        self.has_ended = False
        self.lock = agent.MachineLock()
        self._listener = ExitStack()
        self._environment = environment
        self._launcher = launcher
        self._charm = folder / "charm"
        self._charm.mkdir(parents=True)
        # Links in a folder of its own, where ops can leave its state file.
        for part in charm.iterdir():
            if not part.name.startswith("."):
                (self._charm / part.name).symlink_to(part)
        if not (dispatch := self._charm / "dispatch").exists():  # which packing would add
            _write_script(dispatch, sys.executable, "src/charm.py")
        (folder / "bin").mkdir()
        for command in _COMMANDS:
            (folder / "bin" / command).symlink_to(Path(__file__).with_name("hook-command"))

    def serve_juju_exec(self, run: Callable[[str], int]) -> None:
        """Put `juju-exec` on PATH. `run` gets each command, and returns its exit code."""
        path, name = str(self.folder / "agent.socket"), self._environment["JUJU_UNIT_NAME"]
        self._listener.enter_context(agent.listening(path, run))
        _write_script(
            self.folder / "bin/juju-exec", sys.executable, "-I", agent.__file__, path, name
        )

    def processes(self) -> list[int]:
        """The ids of all that the unit's hooks and commands have left running."""
        mark, found = f"LAB_HOOK={self.folder}".encode(), []
        for environment in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if mark in environment.read_bytes().split(b"\0"):
                    found.append(int(environment.parent.name))
        return found

    def end(self) -> None:
        """Its pod ends, and so does every process in it."""
        self.has_ended = True
        self._listener.close()
        while left := self.processes():
            for process in left:
                with suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)

    def set_errors(self, errors: Mapping[str, str]) -> None:
        """Make these hook commands fail with these messages, and all others work."""
        for earlier in self.folder.glob("error.*"):
            earlier.unlink()
        for command, message in errors.items():
            (self.folder / f"error.{command}").write_text(f"ERROR {message}\n")

    def dispatch(
        self,
        command: str | None,
        answers: Mapping[str, object],
        environment: Mapping[str, str],
        audit_log: Path,
        on_start: Callable[[int], None] | None = None,
    ) -> Run:
        """Run a command of `juju-exec`, or else the charm. `on_start` gets the process's id."""
        for earlier in self.folder.glob("relation-*"):
            earlier.unlink()
        for name, answer in answers.items():
            (self.folder / name).unlink(missing_ok=True)
            if answer is not None:
                (self.folder / name).write_text(json.dumps(answer))
        (calls := self.folder / "calls").write_text("")
        variables = {
            **self._environment,
            **environment,
            "PATH": os.pathsep.join([str(self.folder / "bin"), os.defpath]),
            "LANG": "C.UTF-8",
            "LAB_HOOK": str(self.folder),
            "JUJU_CHARM_DIR": str(self._charm),
            "JUJU_CONTEXT_ID": "one",
        }
        # Through a pipe, since a command lasts until everything that holds its output has ended.
        script = 'set -o pipefail; bash -c "$0" 2>&1 | cat'
        program = ["./dispatch"] if command is None else ["bash", "-c", script, command]
        with audit_log.open("rb") as audit, (self.folder / "output").open("w+") as output:
            audit.seek(0, os.SEEK_END)
            started = time.perf_counter()
            process = subprocess.Popen(
                [*self._launcher, *program],
                cwd=self._charm,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=die_with_parent,
            )
            if on_start:
                on_start(process.pid)
            peak = _peak_until_exit(process)
            seconds = time.perf_counter() - started
            output.seek(0)
            commands = [call.split("\0")[:-1] for call in calls.read_text().split("\1")[:-1]]
            requests = [json.loads(line) for line in audit]
            run = Run(process.returncode, output.read(), seconds, peak, commands, requests)
        self.status = [self.status, *run.statuses][-1]
        return run


def _write_script(path: Path, *command: str) -> None:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    path.chmod(0o755)


def _peak_until_exit(process: "subprocess.Popen[bytes]") -> float:
    """Wait, and return the peak memory. `ru_maxrss` would count the forked copy of the lab."""
    peak = 0.0
    waiter = threading.Thread(target=process.wait)  # its own timeout would notice the end late
    waiter.start()
    try:
        while waiter.is_alive():
            with suppress(OSError):
                found = re.search(
                    r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
                )
                peak = int(found[1]) * 1024 / 1e6 if found else peak
            waiter.join(0.02)
    finally:
        process.kill()
        process.wait()
    return peak
