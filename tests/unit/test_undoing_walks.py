"""On random walks with mistakes that only a router sees, every silence is undone in time."""

import copy
import random
from collections import Counter

import pytest

from lab.memory.cluster import MemoryCluster
from lab.memory.speakers import Router
from metallb_charm.change import stages

from .. import walks
from ..oracle import Oracle
from .walk_driver import NO_GUARD_OF_ANNOUNCERS, Driver, installed

NO_CONFIRMATION = (stages, "trial_for", lambda *_: None)
WITH_MISTAKES = (
    *[walks.mistype_peers] * 3,
    *(walks.place_speakers, walks.change_log_level, walks.edit_advertisement, walks.edit_peer),
    *(walks.add_advertisement, walks.rename_or_remove),
)
LONGEST_SILENCE, STEPS = 45, 5  # seconds, in which pods may have to start on other nodes too


class UndoingWalk:
    def __init__(self, memory, rng):
        self.memory, self.rng, self.driver = memory, rng, Driver(memory)
        self.oracle, self.tally, self.story = Oracle(memory.all), Counter(), []
        self.settings = walks.first_settings(rng)
        while not self.settings.peers:
            self.settings = walks.first_settings(rng)
        memory.rest.log_of = Router(memory).log_of
        self.driver.install(self.settings.as_options())
        for name, (addresses, hosts, is_local, tier) in walks.services(rng).items():
            if "shared" not in name:
                given = {"on": hosts, "local": is_local, "labels": {"tier": tier}}
                memory.add_service(name, *addresses, **given)
        self.silent_since, self.was_silent, self.routed = None, False, set()
        memory.after_step = self.driver.check = self.listen

    def listen(self, *_):
        now = self.memory.clock.monotonic()
        silent = [harm for harm in self.oracle.harm() if harm.endswith(" at all")]
        self.silent_since = (self.silent_since or now) if silent else None
        self.was_silent |= bool(silent or self.routed - self.oracle.routed())
        assert now - (self.silent_since or now) <= LONGEST_SILENCE, (f"HARM: {silent}", self.story)

    def follow(self, options):
        """As the timer does. Some hooks are killed."""
        for _ in range(60):
            result = self.driver.hook(
                options, self.rng.choice([None, None, self.rng.randint(1, 6)])
            )
            self.story.append(result)
            self.memory.advance(1)
            self.listen()
            if result and not result[1] and not self.driver.is_continued:
                return result[0]
        raise AssertionError((f"HARM: {self.oracle.harm()}", self.story))

    def step(self):
        trial, before = copy.deepcopy(self.settings), installed(self.memory)
        for change in self.rng.sample(WITH_MISTAKES, self.rng.choice([1, 2])):
            change(trial, self.rng)
        self.story, self.was_silent = [trial], False
        self.oracle.start_over()
        self.routed = self.oracle.routed()
        level, message = self.follow(trial.as_options())
        assert self.silent_since is None, (f"HARM: {self.oracle.harm()}", self.story)
        if level == "active":
            self.settings = trial
            self.tally["accepted"] += 1
        else:
            assert installed(self.memory) == before, self.story
        if message.startswith("undone"):
            assert self.was_silent, ("NO VICTIM", self.story)
            self.tally["by the router" if "is AS" in message else "by the rules"] += 1


def take_walk(seed):
    rng = random.Random(seed)
    with MemoryCluster(*walks.nodes(rng)).connected() as memory:
        walk = UndoingWalk(memory, rng)
        for _ in range(STEPS):
            walk.step()
    return walk.tally


@pytest.mark.parametrize("seed", [5, 6])
def test_every_silence_is_undone(seed):
    tally = take_walk(seed)
    assert tally["by the router"], tally
    assert tally["accepted"], tally
    assert not tally["by the rules"], "a guard should have held it"


def test_without_the_confirmation_a_walk_fails(monkeypatch):
    monkeypatch.setattr(*NO_CONFIRMATION)
    with pytest.raises(AssertionError, match=r"HARM: .*nobody announces"):
        take_walk(5)


def test_without_the_guard_of_announcers_its_harm_is_undone(monkeypatch):
    monkeypatch.setattr(*NO_GUARD_OF_ANNOUNCERS)
    assert take_walk(5)["by the rules"]


@pytest.mark.long
@pytest.mark.parametrize("has_guard", [True, False])
@pytest.mark.parametrize("seed", range(10, 50))
def test_many_undoing_walks(monkeypatch, seed, has_guard):
    if not has_guard:
        monkeypatch.setattr(*NO_GUARD_OF_ANNOUNCERS)
    take_walk(seed)
