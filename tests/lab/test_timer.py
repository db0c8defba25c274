"""The timer as a real process, in a charm that does nothing else, and the traps that it avoids."""

import threading
import time

import pytest

from lab.api import eventually
from lab.hooks import CHECKOUT
from lab.juju import Application

CHARM = """
import os, pathlib, sys, time, timer

here, hook = pathlib.Path.cwd(), os.environ["JUJU_DISPATCH_PATH"]
with open("hooks", "a") as log:
    print(hook, file=log)
clock = timer.Timer(os.environ["JUJU_UNIT_NAME"], here)
if hook == "hooks/stop":
    time.sleep(1)
    clock.cancel()
elif hook == "hooks/update-status" and (here / "crashing").exists():
    sys.exit(1)
else:
    clock.set(str(os.getpid()) if (here / "moving").exists() else "stalled", timer.Pace(5, 3, 20))
    time.sleep(0.3 * (here / "moving").exists())
"""
# Each is what to take out of the timer, or to put in its place, to fall into the trap.
TRAPS = {
    "context": (' if name != "JUJU_CONTEXT_ID"', ""),
    "streams": ("stdout=subprocess.DEVNULL,", ""),
    "no pause": ('sleep "$pause" && ', ""),
    "no limit": ("timeout --foreground -k 5 330 ", ""),
    "no loop": ("wakes=$((wakes + 1))", "break"),
}


class Sleeper:
    """A unit whose `sleep` is far quicker, and notes what it was asked for."""

    def __init__(self, lab, folder, trap=None, *states):
        source = (CHECKOUT / "src/timer.py").read_text()
        if trap:
            assert TRAPS[trap][0] in source
            source = source.replace(*TRAPS[trap])
        if "hanging" in states:
            source = source.replace("-k 5 330", "-k 5 0.2")
        (folder / "src").mkdir()
        (folder / "src/timer.py").write_text(source)
        (folder / "src/charm.py").write_text(CHARM)
        (folder / "config.yaml").write_text("options: {}")
        for state in states:
            (folder / state).touch()
        self.app = Application(lab, charm=folder, has_juju_exec=True)
        self.app.provision()
        self.unit = self.app.units[0]
        pause = "1" if "moving" in states else '"$(printf 0.%02d "$1")"'  # longer than a wake
        script = f'echo "$1" >>pauses; exec /bin/sleep {pause}'
        (self.unit.folder / "bin/sleep").write_text(f"#!/bin/sh\n{script}\n")
        (self.unit.folder / "bin/sleep").chmod(0o755)

        if "hanging" in states:  # the first call never returns
            program = self.unit.folder / "bin/juju-exec"
            real = program.rename(program.with_name("real-exec"))
            program.write_text(f'#!/bin/sh\nmkdir hung && exec /bin/sleep 60\nexec {real} "$@"\n')
            program.chmod(0o755)

    def lines(self, name):
        path = self.unit.folder / "charm" / name
        return path.read_text().split() if path.exists() else []

    @property
    def wakes(self):
        return self.lines("hooks").count("hooks/update-status")

    def wakes_again_and_again(self, seconds):
        try:
            return eventually(lambda: self.wakes >= 3, seconds=seconds)
        except TimeoutError:
            return False

    def lets_a_hook_in(self, seconds):
        eventually(lambda: self.wakes, "the first wake")
        hook = threading.Thread(target=self.app.hook, args=["config-changed"], daemon=True)
        hook.start()
        hook.join(seconds)
        has_run = not hook.is_alive()
        self.unit.end()
        hook.join()
        return has_run


@pytest.mark.parametrize(
    ("trap", "state", "check"),
    [
        ("context", "stalled", Sleeper.wakes_again_and_again),
        ("no loop", "crashing", Sleeper.wakes_again_and_again),
        ("no limit", "hanging", Sleeper.wakes_again_and_again),
        ("streams", "moving", Sleeper.lets_a_hook_in),
        ("no pause", "moving", Sleeper.lets_a_hook_in),
    ],
)
@pytest.mark.parametrize("is_avoided", [False, True], ids=["falls in", "avoids it"])
def test_the_traps_of_juju_exec(empty_lab, tmp_path, trap, state, check, is_avoided):
    sleeper = Sleeper(empty_lab, tmp_path, None if is_avoided else trap, state)
    sleeper.app.hook("install")
    assert check(sleeper, 40 if is_avoided else 3) == is_avoided


def test_it_backs_off_while_nothing_moves(empty_lab, tmp_path):
    sleeper = Sleeper(empty_lab, tmp_path)
    sleeper.app.hook("install")
    eventually(lambda: sleeper.lines("pauses").count("20") > 1, "the longest pause")
    pauses = list(map(int, sleeper.lines("pauses")))
    assert (pauses[:4], max(pauses)) == ([5, 5, 5, 6], 20)
    assert pauses == sorted(pauses)


def test_a_call_that_was_queued_does_nothing_once_the_timer_is_cancelled(empty_lab, tmp_path):
    sleeper = Sleeper(empty_lab, tmp_path)
    sleeper.app.hook("install")
    sleeper.app.hook("stop")
    eventually(lambda: any(run.exit_code for run in sleeper.app.wakes), "the queued call")
    time.sleep(0.5)
    assert sleeper.lines("hooks")[-1] == "hooks/stop"
    assert sleeper.unit.processes() == []
