"""Seeded random walks in which the cluster moves too: between hooks, and within them.

Each step changes the config, and brings some trouble. Once that is over, every Service that was
announced must be so again, unless a hold that was forced had named it.
"""

import copy
import re
from collections import Counter
from contextlib import contextmanager

from . import walks
from .lab.helpers import HOME
from .oracle import World, addresses_of, running_in, speaker_of

CHANGES = (walks.place_speakers, walks.move_everything, walks.edit_advertisement, walks.move_block)
CHANGES += (walks.place_speakers, walks.rename_pool, walks.change_images)
NODES = walks.NODES[:-1]  # the last is tainted
READ = ("services", "services", "endpointslices", "nodes", "pods", "ipaddresspools", "secrets")
RECORD = "metallb-charm-record"


class Walk:
    """The driver runs hooks, and does to the cluster what each trouble asks of it."""

    def __init__(self, rng, driver, settings, troubles):
        self.rng, self.driver, self.troubles = rng, driver, troubles
        self.accepted = self.wanted = settings
        self.story, self.tally, self.backups = [], Counter(), []
        self.promised = self.announced()
        self.status = None

    def run(self, steps):
        assert self.promised, "nothing is announced, so the walk would show nothing"
        for _ in range(steps):
            self.backups.append(self.get("Secret", RECORD))
            self.wanted = copy.deepcopy(self.accepted)
            changes = self.rng.sample(CHANGES, self.rng.choice([1, 2, 2]))
            for change in changes:
                change(self.wanted, self.rng)
            trouble = self.rng.choice(self.troubles)
            self.story.append(f"{trouble.__name__}, {[c.__name__ for c in changes]}: {self.wanted}")
            if not any(self.wanted.mistakes()):
                trouble(self)
                self.calm()

    def calm(self):
        """A config that stays held is taken back. If that is held too, its victims go."""
        for _ in range(3):
            if self.settle() or "would" not in self.status[1]:
                break
            if self.is_recorded(self.wanted):
                self.force()
            else:
                self.wanted = self.accepted
        if not self.is_recorded(self.wanted):
            self.wanted = self.accepted
            self.settle()
        self.tally["held" if self.wanted is self.accepted else "accepted"] += 1
        self.accepted = self.wanted
        self.check_promises()
        self.promised = self.announced()

    def settle(self):
        for _ in range(12):
            self.driver.pause()
            if not self.hook() and self.status[0] in ("active", "blocked"):
                break
        self.expect(not self.is_paused(), "the controller stays paused")
        return self.status[0] == "active"

    def hook(self, *, force=False):
        """Returns its writes."""
        self.status, writes = self.driver.hook(self.wanted.as_options(), force=force)
        self.story.append(f"  {self.status} {list(map(str, writes))}")
        if self.status[1].startswith("nothing is announced"):
            self.expect(not self.announced(), "an outage is reported, and there is none")
        return writes

    def force(self):
        named = self.driver.victims(self.wanted.as_options())
        self.story.append(f"  forced, for {named}")
        self.promised -= {held for held in self.promised if held[0] in named}
        self.hook(force=True)

    def is_held(self):
        return bool(self.driver.preview(self.wanted.as_options())["holds"])

    def is_recorded(self, settings):
        return self.driver.recorded().get("network-config") == settings.as_options()[
            "network-config"
        ] and all(
            self.driver.recorded().get(option, "") == value
            for option, value in settings.options.items()
        )

    def is_paused(self):
        return "onlywebhook" in str(self.get("Deployment", "controller").get("spec"))

    def check_promises(self):
        lost = self.promised - self.announced()
        self.expect(not lost, f"nobody announces {sorted(lost)}")

    def expect(self, holds, harm):
        assert holds, "\n".join([*self.story, f"HARM: {harm}"])

    def get(self, kind, name):
        found = (obj for obj in self.driver.read(kind) if obj["metadata"].get("namespace") == HOME)
        return next((obj for obj in found if obj["metadata"]["name"] == name), {})

    def announced(self, without=()):
        world = World(self.driver.read)
        speakers = [
            speaker_of(container, pod["spec"]["nodeName"], "")
            for pod in world.pods
            if world.is_alive(pod) and pod["spec"]["nodeName"] not in without
            for container in running_in(pod, "speaker")
        ]
        return {held for held in world.held if world.announcers(*held, speakers)}

    def add_service(self):
        """A Local one, with an address that a controller could give now."""
        world = World(self.driver.read)
        taken = {
            address for service in world.services.values() for address in addresses_of(service)
        }
        blocks = [
            r
            for pool in world.pools.values()
            for r in pool["spec"]["addresses"]
            if r.endswith("/28")
        ]
        controllers = [
            c for pod in world.pods if world.is_alive(pod) for c in running_in(pod, "controller")
        ]
        if not blocks or all("onlywebhook" in str(each["args"]) for each in controllers):
            return
        first = int(re.split("[./]", self.rng.choice(blocks))[3])
        if free := [a for n in range(3, 15) if (a := f"192.0.2.{first + n}") not in taken]:
            name, node = f"new-{len(self.story)}", self.rng.choice(NODES)
            self.driver.add_service(name, free[0], node)
            self.promised |= self.announced() & {(name, free[0])}
            self.story.append(f"    Service {name} at {free[0]} on {node}")

    def remove_service(self):
        if names := sorted({name for name, _ in self.promised if name.startswith("new-")}):
            self.driver.remove_service(name := self.rng.choice(names))
            self.promised -= {held for held in self.promised if held[0] == name}

    @contextmanager
    def deleting_one(self):
        """It must be back after the block."""
        kind = self.rng.choice(["Role", "L2Advertisement"])
        ours = [o for o in self.driver.read(kind) if o["metadata"]["namespace"] == HOME]
        wanted = [o for o in ours if kind == "Role" or self._stays(o["metadata"]["name"])]
        for obj in (lost := self.rng.sample(wanted, min(len(wanted), 1))):
            self.driver.delete(obj)
        yield
        for name in (obj["metadata"]["name"] for obj in lost):
            self.expect(self.get(kind, name), f"{kind} {name} is not restored")

    def _stays(self, name):
        return name in self.wanted.advertisements and name in self.accepted.advertisements


# The troubles. Each runs hooks with the new config, and leaves the cluster well.


def pods_restart(walk):
    walk.hook()
    with walk.driver.pods_unready(walk.rng.sample(NODES, walk.rng.choice([1, 2, 3]))):
        walk.hook()


def a_node_reboots(walk):
    walk.hook()
    with walk.driver.node_down(walk.rng.choice(NODES)):
        walk.hook()


def the_speakers_are_deleted(walk):
    walk.hook()
    walk.driver.delete(walk.get("DaemonSet", "speaker"))
    walk.hook()


def services_come_and_go(walk):
    walk.remove_service()
    if walk.rng.random() < 0.5:
        walks.rename_pool(walk.wanted, walk.rng)
    with walk.driver.during_waits(walk.add_service, times=3):
        if walk.is_held() and walk.rng.random() < 0.7:
            walk.force()
        else:
            walk.hook()


def pulls_fail(walk):
    walks.change_images(walk.wanted, walk.rng)
    with walk.driver.pulls_failing(walk.wanted.options["image-registry"]):
        walk.hook()
        with walk.deleting_one():
            walk.hook()


def an_object_hangs(walk):
    with walk.driver.hanging(walk.get("RoleBinding", "controller")), walk.deleting_one():
        walk.hook()
        walk.settle()


def the_key_is_emptied(walk):
    key = walk.get("Secret", "memberlist")
    walk.driver.empty(key)
    walk.hook()
    walk.expect(walk.get("Secret", "memberlist").get("data") == key["data"], "the key is lost")


def an_old_record_is_restored(walk):
    if walk.is_held():
        walk.driver.restore(walk.rng.choice(walk.backups))
        walk.expect(not walk.hook(), "something is rolled back")
        walk.driver.restore(walk.backups[-1])


def a_leader_stalls(walk):
    """The config is put back meanwhile, and the next leader sees to that."""

    def take_over():
        walk.story.append("    another leader")
        walk.wanted = walk.accepted
        walk.settle()

    def watch():
        is_safe = walk.is_paused() or not World(walk.driver.read).unserved
        walk.expect(is_safe, "a controller runs while no pool serves some Service")

    walks.rename_pool(walk.wanted, walk.rng)
    with walk.driver.stalling_after(walk.rng.randint(3, 5), take_over, watch):
        walk.hook()
    if walk.wanted is walk.accepted:
        walk.check_promises()


def reads_fail(walk):
    """One kind cannot be read, from some request of a hook on."""
    kind, code = walk.rng.choice(READ), walk.rng.choice([403, 404, 429, 500])
    walk.story.append(f"    {kind}: {code}")
    for after in (walk.rng.randrange(40), 0):
        with walk.driver.reads_failing(kind, code, after):
            walk.hook()
        walk.driver.pause()


def logs_cannot_be_read(walk):
    """Only the logs tell that no node has the interface, so a restart would silence layer 2."""
    walk.wanted = copy.deepcopy(walk.accepted)
    walk.wanted.options["log-level"] = "warn"
    speakers = walk.get("DaemonSet", "speaker")["spec"]
    with walk.driver.interface_missing() as fail_reads:
        if walk.is_held():
            fail_reads()
            walk.hook()
            is_same = walk.get("DaemonSet", "speaker")["spec"] == speakers
            walk.expect(is_same, "speakers restart without their interface")


def a_drain_is_previewed(walk):
    other, drained = walk.rng.sample(NODES, 2)
    crashing = [node for node in NODES if node != drained and node >= min(other, NODES[1])]
    with walk.driver.speakers_crashing(crashing):
        told = walk.driver.preview(walk.accepted.as_options(), [drained])["silent"]
        silent = {f"apps/{name}" for name, _ in walk.announced() - walk.announced([drained])}
    walk.expect(silent <= set(told), f"preview does not say that {sorted(silent)} go silent")


TROUBLES = (
    *(pods_restart, a_node_reboots, the_speakers_are_deleted, services_come_and_go),
    *(services_come_and_go, pulls_fail, an_object_hangs, the_key_is_emptied),
    *(an_old_record_is_restored, a_leader_stalls, logs_cannot_be_read, a_drain_is_previewed),
    reads_fail,
)
