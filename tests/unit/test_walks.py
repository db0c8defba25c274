"""Every prefix of the writes is safe, on random walks through the in-memory cluster."""

import copy
import random
from collections import Counter
from functools import cache, partial

import pytest

from lab.memory.cluster import MemoryCluster
from lab.memory.controllers import fits

from .. import walks
from ..oracle import version_of
from .walk_driver import (
    EVERYTHING_HELD,
    NO_GUARD_OF_ADDRESSES,
    NO_GUARD_OF_ANNOUNCERS,
    NO_NEW_SPEAKERS_FIRST,
    NO_WARNINGS,
    Driver,
    installed,
)

# Few walks take an address away or move every speaker. The last two do.
SEEDS, STEPS = (0, 1, 2, 3, 27, 56), 6
# By the code of a hold, words for what has to happen if it is forced.
VICTIMS = {
    "address-lost": ["no pool serves"],
    "config-rejected": ["rejects", "has a configuration for FRR"],
    "downgrade": ["an older release"],
    "no-node": ["no node fits"],
    "no-safe-order": ["nobody announces", "all answer", "run together"],
    "nodes-excluded": ["nobody announces"],
    "silenced": ["nobody announces"],
    # The charm also holds where the candidates differ and one node wins anyway, which harms nobody.
    "split": ["all answer", "different candidates"],
}


class NoVictim(AssertionError):
    """A hold did no harm when it was forced."""


def workloads(memory):
    return [*memory.all("DaemonSet"), *memory.all("Deployment")]


def releases(memory):
    """By workload, the release of MetalLB that its template has."""
    templates = {w["metadata"]["name"]: w["spec"]["template"]["spec"] for w in workloads(memory)}
    return {n: version_of(templates[n]["containers"][0]) for n in ("controller", "speaker")}


def force(walk, options, warnings):
    """Make a change that was held, and yield the harm that it has done after each hook."""
    driver, memory, harm = walk.driver, walk.driver.memory, set()
    before = releases(memory)
    walk.oracle.promise()
    walk.oracle.warned(warnings)
    driver.is_forced = True
    driver.check = lambda _: harm.update(walk.oracle.harm(), walk.oracle.risks())
    memory.after_step = partial(driver.check, None)
    driver.lift_faults()
    # A controller that has no node stalls the change short of its other harm.
    for amendment in ({}, {}, *[{"controller-node-selector": ""}] * 3):
        driver.hook(options | amendment, None)
        driver.pause(None)
        for workload in workloads(memory):
            pod = workload["spec"]["template"]["spec"]
            if not any(fits(pod, node, "NoSchedule", "NoExecute") for node in memory.all("Node")):
                harm.add(f"no node fits {workload['metadata']['name']}")
        now = releases(memory)
        harm.update(f"{name} has an older release" for name in now if now[name] < before[name])
        yield harm


def assert_victims(walk, options, codes, warnings):
    with walk.driver.memory.connected():
        for harm in force(walk, options, warnings):
            needless = [
                c for c in codes if not any(words in str(harm) for words in VICTIMS.get(c, []))
            ]
            if not needless:
                return
    raise NoVictim(f"{walk.told()}\nNO VICTIM: {needless}; forced, it does {sorted(harm)}")


def take_walk(seed, steps, changes=walks.CHANGES):
    rng, held = random.Random(seed), []
    nodes = list(walks.nodes(rng))

    def keep_a_copy(*hold):
        unchanging = {id(obj): obj for obj in memory.everything()}
        held.append((copy.deepcopy(walk, unchanging), *hold))

    with MemoryCluster(*nodes).connected() as memory:
        walk = walks.Walk(rng, driver := Driver(memory), changes)
        driver.install(walk.settings.as_options())
        for name, (addresses, hosts, is_local, tier) in walks.services(rng).items():
            notes = {"metallb.universe.tf/allow-shared-ip": "key"} if "shared" in name else {}
            given = {"on": hosts, "local": is_local, "labels": {"tier": tier}, "annotations": notes}
            memory.add_service(name, *addresses, **given)
        driver.check, walk.on_hold = walk.check, keep_a_copy
        memory.after_step = lambda: walk.check(None)
        walk.run(steps)
        found = installed(memory)
    with MemoryCluster(*nodes).connected() as fresh:
        Driver(fresh).install(walk.settings.as_options())
        assert found == installed(fresh), walk.told()
    for hold in held:  # only now, since the charm is connected to one cluster at a time
        assert_victims(*hold)
    return walk.tally


@cache
def usual_walk(seed):
    return take_walk(seed, STEPS)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_walk_does_no_harm_and_ends_as_a_fresh_install(seed):
    usual_walk(seed)


def test_most_changes_go_through():
    tally = sum(map(usual_walk, SEEDS), Counter())
    assert tally["accepted"] > tally["held"] + tally["refused"], tally
    assert tally["held"], "no hold was judged"
    assert tally["refused"], "no refusal was judged"


@pytest.mark.parametrize(
    ("fault", "seed", "words"),
    [
        pytest.param(NO_GUARD_OF_ANNOUNCERS, 2, "HARM: .*nobody announces", id="announcers"),
        pytest.param(NO_GUARD_OF_ADDRESSES, 27, "HARM: .*no pool serves", id="addresses"),
        pytest.param(NO_NEW_SPEAKERS_FIRST, 56, "HARM: .*nobody announces", id="new-speakers"),
        pytest.param(NO_WARNINGS, 1, "HARM: .*with no warning", id="warnings"),
        pytest.param(EVERYTHING_HELD, 0, "NO VICTIM", id="everything-held"),
    ],
)
def test_a_usual_walk_notices_a_broken_charm(monkeypatch, fault, seed, words):
    assert seed in SEEDS
    monkeypatch.setattr(*fault)
    with pytest.raises(AssertionError, match=words):
        take_walk(seed, STEPS)


@pytest.mark.parametrize("seed", [301, 316])
def test_a_node_in_maintenance_announces_nothing_whatever_else_changes(seed):
    take_walk(seed, 10, walks.WITH_MAINTENANCE)


@pytest.mark.parametrize("seed", [400, 401])
def test_a_walk_with_empty_values_does_no_harm(seed):
    take_walk(seed, STEPS, walks.WITH_EMPTY_VALUES)


def test_new_speakers_elect_no_excluded_node_that_old_ones_are_leaving():
    take_walk(409, 10, walks.WITH_EMPTY_VALUES)


def long_seeds(seeds):
    early = "held while an earlier change's pods start, though it would have done no harm"
    marks = pytest.mark.xfail(raises=NoVictim, reason=early, strict=True)
    return [pytest.param(seed, marks=marks) if seed in (185, 209, 330) else seed for seed in seeds]


@pytest.mark.long
@pytest.mark.parametrize("seed", long_seeds(range(100, 300)))
def test_many_walks(seed):
    take_walk(seed, 10)


@pytest.mark.long
@pytest.mark.parametrize("seed", long_seeds(range(320, 380)))
def test_many_walks_with_maintenance(seed):
    take_walk(seed, 10, walks.WITH_MAINTENANCE)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(402, 442))
def test_many_walks_with_empty_values(seed):
    take_walk(seed, 10, walks.WITH_EMPTY_VALUES)
