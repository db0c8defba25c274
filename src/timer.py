"""Wakes the charm between Juju's hooks, with one detached shell loop that calls `juju-exec`.

The timer only saves time. Where it cannot run, update-status does the same work later.
"""

import fcntl
import logging
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

logger = logging.getLogger(__name__)

FILE = ".timer"  # the loop's process id and its reason. The loop holds a lock on it while it lives.

# The arguments are the unit's name and the three fields of a Pace.
# - It loops, since Juju never repeats a command that failed.
# - It sleeps before each call, since Juju runs queued commands ahead of hooks.
# - A queued command can outlive its loop, so it first checks that FILE still names that loop.
# - Both timeouts are needed: Juju sets no limit on a command, and `juju-exec` can hang in a
#   refresh. With --foreground, `timeout` stays in the loop's process group, which `cancel` kills.
_LOOP = f"""
wake="JUJU_DISPATCH_PATH=hooks/update-status timeout 300 ./dispatch"
pause=$2 wakes=0
while sleep "$pause" && test -e {FILE}; do
    timeout --foreground -k 5 330 juju-exec -u "$1" "grep -qs '^$$ ' {FILE} && $wake"
    wakes=$((wakes + 1))
    test "$wakes" -lt "$3" || pause=$((pause + 1 + pause / 16))
    test "$pause" -le "$4" || pause=$4
done
"""


class Pace(NamedTuple):
    """The seconds between wakes: `first` for `steady_wakes` wakes, then growing up to `longest`."""

    first: int
    steady_wakes: int
    longest: int


class Timer:
    """Dispatches update-status repeatedly, until it is cancelled."""

    def __init__(self, unit: str, charm_dir: Path) -> None:
        self._unit = unit
        self._path = charm_dir / FILE

    @property
    def is_set(self) -> bool:
        return self._running_loop() is not None

    def set(self, reason: str, pace: Pace) -> None:
        """Start the loop, unless one runs for the same reason: that one goes on backing off."""
        running = self._running_loop()
        if running and running[1] == reason:
            return
        self.cancel()
        if not shutil.which("juju-exec"):
            logger.debug("There is no juju-exec, so the work waits for update-status")
            return
        try:
            self._start(reason, pace)
        except OSError as error:
            logger.warning(
                "The timer did not start, so the work waits for update-status: %s", error
            )

    def cancel(self) -> None:
        """Kill the loop. A command that the loop has started runs on, and may be this very hook."""
        with suppress(OSError):
            if running := self._running_loop():
                os.killpg(running[0], signal.SIGKILL)
        with suppress(OSError):
            self._path.unlink()

    def _start(self, reason: str, pace: Pace) -> None:
        """Start the loop in its own session. The loop inherits the lock on FILE."""
        with self._path.open("x", encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            loop = subprocess.Popen(  # noqa: S603 - no user's text is in it
                ["/bin/sh", "-c", _LOOP, "timer", self._unit, *map(str, pace)],
                cwd=self._path.parent,
                # With this variable, juju-exec takes itself to be inside a hook, and refuses.
                env={name: text for name, text in os.environ.items() if name != "JUJU_CONTEXT_ID"},
                # A command keeps Juju's lock for as long as anything holds its streams.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[file.fileno()],
                start_new_session=True,
            )
            file.write(f"{loop.pid} {reason}")

    def _running_loop(self) -> tuple[int, str] | None:
        """Return the loop's process id and reason, or None if no live loop holds FILE's lock."""
        with suppress(OSError, ValueError), self._path.open(encoding="utf-8") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                pid, _, reason = file.read().partition(" ")
                return int(pid), reason
        return None
