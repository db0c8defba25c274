"""The driver of `tests/walks.py` for the in-memory cluster, and faults to put into the charm."""

from types import SimpleNamespace

from lab.memory.managed import clone
from metallb_charm import flows
from metallb_charm.catalogue import SILENCED
from metallb_charm.change import guards, risks
from metallb_charm.change.speakers import rollout
from metallb_charm.change.steps import Stage
from metallb_charm.change.wanted import Request
from metallb_charm.errors import Blocked, Waiting
from metallb_charm.kube.client import Cluster

from .. import walks
from ..samples import OWNER

# Faults to put into the charm: what is replaced, and by what. No other line knows its insides.
NO_GUARD_OF_ANNOUNCERS = (guards.announcers, "holds", lambda *_: [])
NO_GUARD_OF_ADDRESSES = (guards.addresses, "holds", lambda *_: [])
NO_NEW_SPEAKERS_FIRST = (rollout, "widen", lambda *_: Stage(""))
EVERYTHING_HELD = (
    guards,
    "outage_holds",
    lambda order: (
        [SILENCED.problem()] if order.plan.services_with_addresses and order.stages else []
    ),
)
NO_WARNINGS = (risks, "warnings", lambda *_: [])


class Killed(BaseException):
    """No handler of the charm's catches this."""


class Driver:
    def __init__(self, memory):
        self.memory, self.read = memory, memory.all
        self.check = lambda moment: None
        self.is_forced, self.is_continued = False, False

    def preview(self, options):
        try:
            return flows.preview(Cluster(), Request(OWNER, options)).data
        except Blocked:
            return {"holds": [{"code": "refused"}]}

    def hook(self, options, kill_at):
        memory, before = self.memory, len(self.memory.writes)

        def after_write():
            self.check(memory.writes[-1])
            if len(memory.writes) - before == kill_at:
                raise Killed

        memory.after_write = after_write
        memory.advance(0)
        try:
            request = Request(OWNER, options, is_continued=self.is_continued)
            result = flows.reconcile(Cluster, request, lambda hold: self.is_forced)
            status = (result.status.level, result.status.message)
            self.is_continued = not result.status.is_at_rest
        except Killed:
            return None
        except Waiting as obstacle:
            status = ("waiting", str(obstacle))
        return status, memory.writes[before:]

    def install(self, options):
        """With FRR, the peers follow once its pods have had their time, and so in a second hook."""
        for _ in range(2):
            self.hook(options, None)
            self.pause(None)
        status, writes = self.hook(options, None)
        assert (status[0], writes) == ("active", []), status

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
