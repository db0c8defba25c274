"""Runs one hook as a real process, and records what it did."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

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
        self._environment = environment
        self._launcher = launcher
        self._charm = folder / "charm"
        self._charm.mkdir(parents=True)
        # Links in a folder of its own, where ops can leave its state file.
        for part in charm.iterdir():
            if not part.name.startswith("."):
                (self._charm / part.name).symlink_to(part)
        (folder / "bin").mkdir()
        for command in _COMMANDS:
            (folder / "bin" / command).symlink_to(Path(__file__).with_name("hook-command"))

    def set_errors(self, errors: Mapping[str, str]) -> None:
        """Make these hook commands fail with these messages, and all others work."""
        for earlier in self.folder.glob("error.*"):
            earlier.unlink()
        for command, message in errors.items():
            (self.folder / f"error.{command}").write_text(f"ERROR {message}\n")

    def dispatch(
        self,
        path: str,
        answers: Mapping[str, object],
        environment: Mapping[str, str],
        audit_log: Path,
        on_start: Callable[[int], None] | None = None,
    ) -> Run:
        """Run `hooks/<name>` or `actions/<name>`. `on_start` gets the process's id."""
        for earlier in self.folder.glob("relation-*"):
            earlier.unlink()
        for command, answer in answers.items():
            (self.folder / command).unlink(missing_ok=True)
            if answer is not None:
                (self.folder / command).write_text(json.dumps(answer))
        (calls := self.folder / "calls").write_text("")
        variables = {
            **self._environment,
            **environment,
            "PATH": os.pathsep.join([str(self.folder / "bin"), os.defpath]),
            "LANG": "C.UTF-8",
            "LAB_HOOK": str(self.folder),
            "JUJU_CHARM_DIR": str(self._charm),
            "JUJU_DISPATCH_PATH": path,
        }
        is_packed = (self._charm / "dispatch").exists()
        program = ["./dispatch"] if is_packed else [sys.executable, "src/charm.py"]
        with audit_log.open("rb") as audit, (self.folder / "output").open("w+") as output:
            audit.seek(0, os.SEEK_END)
            started = time.perf_counter()
            process = subprocess.Popen(
                [*self._launcher, *program],
                cwd=self._charm,
                env=variables,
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
        for call in run.arguments_of("status-set"):
            if call[0] == "--application=False":
                self.status = (call[1], call[-1])
        return run


def _peak_until_exit(process: "subprocess.Popen[bytes]") -> float:
    """Wait, and return the peak memory. `ru_maxrss` would count the forked copy of the lab."""
    peak = 0.0
    try:
        while process.poll() is None:
            with suppress(OSError):
                found = re.search(
                    r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
                )
                peak = int(found[1]) * 1024 / 1e6 if found else peak
            time.sleep(0.005)
    finally:
        process.kill()
        process.wait()
    return peak
