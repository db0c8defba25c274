"""Every prefix of the writes is safe, on random walks through the in-memory cluster."""

import random
from types import SimpleNamespace

import pytest

from lab.memory.cluster import MemoryCluster
from lab.memory.managed import clone
from metallb_charm import flows
from metallb_charm.errors import Blocked, Waiting
from metallb_charm.kube.client import Cluster

from .. import walks
from ..samples import OWNER


class Killed(BaseException):
    """No handler of the charm's catches this."""


class Driver:
    def __init__(self, memory):
        self.memory, self.read = memory, memory.all
        self.check = lambda moment: None

    def preview(self, options):
        try:
            data = flows.preview(Cluster(), flows.Request(OWNER, options)).data
        except Blocked as refusal:
            return [str(refusal)], []
        return [hold["reason"] for hold in data["holds"]], data["warnings"]

    def hook(self, options, kill_at):
        memory, before = self.memory, len(self.memory.writes)

        def after_write():
            self.check(memory.writes[-1])
            if len(memory.writes) - before == kill_at:
                raise Killed

        memory.after_write = after_write
        memory.advance(0)
        try:
            status = flows.reconcile(Cluster, flows.Request(OWNER, options)).status[:2]
        except Killed:
            return None
        except Waiting as obstacle:
            status = ("waiting", str(obstacle))
        return status, memory.writes[before:]

    def add_fault(self, rng, options):
        kubelet = self.memory.kubelet
        faults = {
            "stalled": (kubelet.stalled, rng.sample(walks.NODES, rng.choice([1, 2, 5]))),
            "unpullable": (kubelet.unpullable, [rng.choice(["/speaker", "/controller", "/frr"])]),
        }
        name = rng.choice(sorted(faults))
        faults[name][0].update(faults[name][1])
        return name, faults[name][1]

    def lift_faults(self):
        self.memory.kubelet.recover()

    def pause(self, rng):
        self.memory.advance(rng.choice([0, 1, 4, 300]) if rng else 300)


def installed(memory):
    return walks.installed(
        SimpleNamespace(api=SimpleNamespace(list=lambda k: clone(memory.all(k))))
    )


def take_walk(seed, steps):
    rng = random.Random(seed)
    nodes = list(walks.nodes(rng))
    with MemoryCluster(*nodes).connected() as memory:
        walk = walks.Walk(rng, driver := Driver(memory))
        driver.hook(walk.settings.as_options(), None)
        for name, (addresses, hosts, is_local, tier) in walks.services(rng).items():
            notes = {"metallb.universe.tf/allow-shared-ip": "key"} if "shared" in name else {}
            given = {"on": hosts, "local": is_local, "labels": {"tier": tier}, "annotations": notes}
            memory.add_service(name, *addresses, **given)
        driver.check = walk.check
        memory.after_step = lambda: walk.check(None)
        walk.run(steps)
        found = installed(memory)
    with MemoryCluster(*nodes).connected() as fresh:
        Driver(fresh).hook(walk.settings.as_options(), None)
        assert found == installed(fresh), walk.told()
    return walk.tally


@pytest.mark.parametrize("seed", range(4))
def test_a_walk_does_no_harm_and_ends_as_a_fresh_install(seed):
    take_walk(seed, 6)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(100, 300))
def test_many_walks(seed):
    take_walk(seed, 10)
