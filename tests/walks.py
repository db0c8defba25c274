"""Seeded random walks over the config, for any cluster that can run a hook."""

import copy
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations

from lab.cluster import node

from .lab.helpers import snapshot
from .oracle import EXCLUDE, Oracle
from .restarts import Restarts
from .samples import ROLE, network, node_affinity, peer, pool, resource

RELEASES = ("v0.13.10", "v0.14.9", "v0.15.3", "v0.16.1")
# Pools are made of these. The last is for the dual-stack Service.
BLOCKS = (
    ["192.0.2.0/28"],
    ["192.0.2.16/28"],
    ["192.0.2.32/28"],
    ["192.0.2.48/28", "2001:db8::/120"],
)
# Each Service's addresses, the nodes of its pods, whether it is Local, and its tier.
SERVICES = {
    "plain": (["192.0.2.1"], ["a-1"], False, "gold"),
    "other": (["192.0.2.17"], ["b-1"], False, "iron"),
    "local": (["192.0.2.2"], ["a-1"], True, "gold"),
    "spread": (["192.0.2.18"], ["a-2", "b-2"], True, "iron"),
    "shared-tcp": (["192.0.2.33"], ["b-1"], False, "gold"),
    "shared-udp": (["192.0.2.33"], ["a-1"], False, "iron"),
    "dual": (["192.0.2.49", "2001:db8::1"], ["b-2"], False, "gold"),
}
SELECTORS = ("", "", "zone=a", "zone=b", "zone=c", "rack=one", f"{ROLE}=")
PEER_ADDRESSES = ("203.0.113.1", "203.0.113.2", "203.0.113.3", "2001:db8:f::1")
EMPTY_VALUES = {
    "node-selector": [f"{ROLE}=", "nowhere=", "{}"],
    "affinity": ["{}", node_affinity([(ROLE, "Exists")]), node_affinity([("zone", "NotIn", "")])],
    "pod-labels": ["team=", "team=0", "team=false"],
    "pod-annotations": ["note=", "{}"],
    "resources": ["{}", "{requests: {cpu: 0}}"],
}
TAINTS = ("dedicated=edge:NoSchedule", "gpu:NoSchedule")
NODES = ("a-1", "a-2", "b-1", "b-2", "c-1")


def nodes(rng):
    """Two zones by a rack and a role, and a tainted node. Some have the exclude label."""
    excluded = rng.sample(NODES, rng.choice([0, 1, 1, 2]))
    for name in NODES:
        labels = _place(name)
        labels |= {EXCLUDE: ""} if name in excluded else {}
        yield node(name, labels, TAINTS if name == "c-1" else [])


def _place(name):
    return {"zone": name[0], **({"rack": "one"} if name[-1] == "1" else {ROLE: ""})}


def services(rng):
    """A Local Service pins the speakers, so that some walks must do without."""
    left_out = rng.choice([(), ("local",), ("local", "spread"), ("local", "spread", "dual")])
    return {name: each for name, each in SERVICES.items() if name not in left_out}


def installed(lab):
    """What a walk has to leave as a fresh install does."""
    kinds = ("BGPPeer", "BGPAdvertisement", "BFDProfile")
    routing = {(k, o["metadata"]["name"]): o.get("spec") for k in kinds for o in lab.api.list(k)}
    return snapshot(lab) | routing


@dataclass
class Settings:
    """A config in a form that is easy to change."""

    options: dict = field(default_factory=dict)
    pools: list = field(default_factory=lambda: ["one", "one", "two", "six"])  # by block
    advertisements: dict = field(default_factory=dict)
    peers: dict = field(default_factory=dict)
    has_bfd: bool = False

    def as_options(self):
        resources = [resource("BFDProfile", "fast")] if self.has_bfd else []
        for name in sorted(set(self.pools) - {""}):
            ranges = [r for n, block in enumerate(BLOCKS) for r in block if self.pools[n] == name]
            resources.append(pool(name, *ranges))
            resources[-1]["metadata"]["labels"] = {"first": str(self.pools.index(name))}
        for name, given in self.peers.items():
            spec = {"peerAddress": given["address"], **_selecting("nodeSelectors", given["nodes"])}
            spec |= {"peerASN": given["asn"]} if "asn" in given else {}
            resources.append(peer(name, **spec, **({"bfdProfile": "fast"} if self.has_bfd else {})))
        for name, given in self.advertisements.items():
            spec = _selecting("nodeSelectors", given["nodes"])
            spec |= _selecting("serviceSelectors", given["services"])
            names = sorted({self.pools[block] for block in given["blocks"]} - {""})
            if given["by_label"] and names:
                firsts = [f"first={self.pools.index(each)}" for each in names]
                spec |= _selecting("ipAddressPoolSelectors", *firsts)
            elif names:
                spec["ipAddressPools"] = names
            if given["kind"] == "BGPAdvertisement" and given["peer"] in self.peers:
                spec["peers"] = [given["peer"]]
            resources.append(resource(given["kind"], name, **spec))
        return {**self.options, **network(*resources)}

    def mistakes(self):
        """Why MetalLB could not run this, on any cluster."""
        release = self.options["metallb-release"]
        has_frr = self.options.get("bgp-backend") == "frr-k8s"
        advertisements = self.advertisements.values()
        if release != RELEASES[-1] and has_frr:
            yield "FRR-K8s is bundled for the latest release alone"
        if release != RELEASES[-1] and any(given["services"] for given in advertisements):
            yield "serviceSelectors came with v0.16"
        if release == RELEASES[0] and self.options.get("ignore-exclude-lb"):
            yield "--ignore-exclude-lb came with v0.14"
        for given in advertisements:
            chosen = {self.pools[block] for block in given["blocks"]} - {""}
            meets_ipv6 = self.pools[-1] in chosen or not chosen or release == RELEASES[0]
            if (
                given["kind"] == "BGPAdvertisement"
                and self.pools[-1]
                and meets_ipv6
                and not has_frr
            ):
                yield "native BGP has no IPv6"
        for one, other in combinations(self.peers.values(), 2) if has_frr else ():
            if one["address"] == other["address"] and _share_a_node(one["nodes"], other["nodes"]):
                yield "FRR has one session with an address"


def _share_a_node(*selectors):
    wanted = {tuple(pair.split("=")) for pair in selectors if pair}
    return any(wanted <= _place(name).items() for name in NODES)


def _selecting(name, *pairs):
    selectors = [{"matchLabels": dict([pair.split("=")])} for pair in pairs if pair]
    return {name: selectors} if selectors else {}


def first_settings(rng):
    settings = Settings({"metallb-release": rng.choice([*RELEASES, RELEASES[-1], RELEASES[-1]])})
    everywhere = {"nodes": "", "services": "", "by_label": False, "peer": ""}
    is_oldest = settings.options["metallb-release"] == RELEASES[0]
    # Native BGP has no IPv6, and v0.13 allows none beside it.
    routed = [] if is_oldest else rng.choice([[], [0, 1], [0, 1, 2], [2]])
    rest = [block for block in range(len(BLOCKS)) if block not in routed]
    settings.advertisements["near"] = {**everywhere, "kind": "L2Advertisement", "blocks": rest}
    if routed:
        settings.advertisements["far"] = {
            **everywhere,
            "kind": "BGPAdvertisement",
            "blocks": routed,
        }
        settings.peers["router"] = {"address": PEER_ADDRESSES[0], "nodes": ""}
    return settings


# The changes. Each edits the settings, with no thought for whether that is wise.


def place_speakers(settings, rng):
    settings.options["speaker-node-selector"] = rng.choice(SELECTORS)
    settings.options["speaker-tolerations"] = rng.choice(["", " ".join(TAINTS)])


def move_everything(settings, rng):
    place_speakers(settings, rng)
    for each in (*settings.advertisements.values(), *settings.peers.values()):
        each["nodes"] = rng.choice([settings.options["speaker-node-selector"]] * 3 + [""])


def place_controller(settings, rng):
    settings.options["controller-node-selector"] = rng.choice(SELECTORS)


def change_images(settings, rng):
    settings.options["image-registry"] = f"mirror-{rng.randrange(1000)}.example"


def change_log_level(settings, rng):
    settings.options["log-level"] = rng.choice(["debug", "info", "warn"])


def change_release(settings, rng):
    now = RELEASES.index(settings.options["metallb-release"])
    settings.options["metallb-release"] = rng.choice(RELEASES[max(now - 1, 0) :])


def change_backend(settings, rng):
    has_frr = settings.options.get("bgp-backend") != "frr-k8s"
    settings.options["bgp-backend"] = "frr-k8s" if has_frr else "native"
    settings.options["metallb-release"] = RELEASES[-1]
    settings.has_bfd = has_frr and rng.random() < 0.6


def toggle_exclude_flag(settings, rng):
    settings.options["ignore-exclude-lb"] = not settings.options.get("ignore-exclude-lb")


def rename_pool(settings, rng):
    old, new = rng.choice(settings.pools), _name(rng)
    settings.pools = [new if each == old else each for each in settings.pools]


def move_block(settings, rng):
    """This splits a pool, merges two, or drops addresses."""
    choices = [*settings.pools, _name(rng), _name(rng), ""]
    settings.pools[rng.randrange(len(BLOCKS))] = rng.choice(choices)


def swap_pools(settings, rng):
    rng.shuffle(settings.pools)


def add_advertisement(settings, rng):
    kind = rng.choice(["L2Advertisement", "BGPAdvertisement"])
    settings.advertisements[_name(rng)] = {"kind": kind, **_reach(settings, rng)}


def edit_advertisement(settings, rng):
    for each in _some(settings.advertisements, rng):
        part, value = rng.choice(list(_reach(settings, rng).items()))
        settings.advertisements[each][part] = value


def swap_advertisements(settings, rng):
    _swap(settings.advertisements, rng, rng.choice([("blocks",), ("nodes",), ("blocks", "nodes")]))


def add_peer(settings, rng):
    free = [a for a in PEER_ADDRESSES if all(p["address"] != a for p in settings.peers.values())]
    if free:
        settings.peers[_name(rng)] = {"address": rng.choice(free), "nodes": rng.choice(SELECTORS)}


def edit_peer(settings, rng):
    for each in _some(settings.peers, rng):
        part, values = rng.choice([("nodes", SELECTORS), ("address", PEER_ADDRESSES)])
        settings.peers[each][part] = rng.choice(values)


def mistype_peers(settings, rng):
    """No guard can know that this is wrong."""
    for each in settings.peers.values():
        each["asn"] = rng.randrange(65000, 65500)


def swap_peers(settings, rng):
    _swap(settings.peers, rng, [rng.choice(["address", "nodes"])])


def list_for_maintenance(settings, rng):
    settings.options["maintenance-nodes"] = ",".join(rng.sample(NODES, rng.choice([0, 1, 1, 2])))


def set_an_empty_value(settings, rng):
    role, field = rng.choice(["speaker", "controller"]), rng.choice(sorted(EMPTY_VALUES))
    settings.options[f"{role}-{field}"] = rng.choice(["", *EMPTY_VALUES[field]])


def rename_or_remove(settings, rng):
    among = rng.choice([settings.advertisements, settings.peers])
    for each in _some(among, rng):
        taken = among.pop(each)
        if rng.random() < 0.7:
            among[_name(rng)] = taken


CHANGES = (
    *(place_speakers, move_everything, move_everything, place_controller, change_images),
    *(change_log_level, change_release, change_backend, toggle_exclude_flag),
    *(rename_pool, move_block, swap_pools, add_advertisement, edit_advertisement),
    *(swap_advertisements, add_peer, edit_peer, swap_peers, rename_or_remove),
)
WITH_MAINTENANCE = (*CHANGES, *[list_for_maintenance] * 8)
WITH_EMPTY_VALUES = (*CHANGES, *[set_an_empty_value] * 12)


def _name(rng):
    return f"n{rng.randrange(1000)}"


def _some(named, rng):
    return rng.sample(sorted(named), min(len(named), rng.choice([1, 1, 2])))


def _swap(named, rng, parts):
    if len(named) > 1:
        one, other = (named[each] for each in rng.sample(sorted(named), 2))
        for part in parts:
            one[part], other[part] = other[part], one[part]


def _reach(settings, rng):
    knows_services = settings.options["metallb-release"] == RELEASES[-1]
    return {
        "blocks": rng.sample(range(len(BLOCKS)), rng.randrange(len(BLOCKS))),
        "by_label": rng.random() < 0.3,
        "nodes": rng.choice(SELECTORS),
        "services": rng.choice(["", "", "tier=gold", "tier=iron"]) if knows_services else "",
        "peer": rng.choice(["", *settings.peers]),
    }


class Walk:
    """Makes changes through a driver, which calls `check` after every write.

    A driver has read(kind), preview(options), hook(options, kill_at), add_fault(rng, options),
    lift_faults() and pause(rng). `preview` gives that action's JSON. `hook` gives the status and
    the writes, or None if it was killed.
    """

    def __init__(self, rng, driver, changes=CHANGES):
        self.rng, self.driver, self.changes = rng, driver, changes
        self.settings = first_settings(rng)
        self.oracle = Oracle(driver.read)
        self.story, self.harm = [], []
        self.tally = Counter()
        self.restarts = None  # of the last change that was accepted
        self.on_hold = lambda options, codes, warnings: None  # before the hook

    def check(self, moment):
        """Harm is raised after the hook, which may be another process."""
        self.story += [f"    {moment}"] if moment else []
        if self.restarts:
            self.restarts.look()
        if not self.harm and (found := self.oracle.harm()):
            self.harm = found
            self.story.append(f"HARM: {found}")

    def run(self, steps):
        """From an installation at rest to another."""
        assert self.oracle.start_over(), "nothing is announced, so the walk would show nothing"
        for step in range(steps):
            self._step()
            if step == steps - 1 or self.rng.random() < 0.5:
                self.converge()
            else:
                self.driver.pause(self.rng)
            assert not self.harm, self.told()

    def converge(self):
        """With the faults lifted, what was accepted is finished, and then nothing is written."""
        self.story.append("faults lifted")
        self.driver.lift_faults()
        options = self.settings.as_options()
        for _ in range(8):
            status, writes = self.driver.hook(options, None)
            self.story.append(f"  {status}")
            if status[0] == "active" and not writes:
                break
            self.driver.pause(None)
        assert not self.harm, self.told()
        assert (status[0], writes) == ("active", []), self.told()
        listed = self.oracle.announcing() & set(options.get("maintenance-nodes", "").split(","))
        assert not listed, f"{self.told()}\nSTILL ANNOUNCING: {listed}"
        mistakes = list(self.restarts.mistakes()) if self.restarts else []
        assert not mistakes, f"{self.told()}\nRESTARTS: {mistakes}"
        self.restarts = None
        self.oracle.start_over()

    def _step(self):
        rng, trial = self.rng, copy.deepcopy(self.settings)
        changes = rng.sample(self.changes, rng.choice([1, 1, 2, 2, 3]))
        for change in changes:
            change(trial, rng)
        options = trial.as_options()
        self.story.append(f"{[change.__name__ for change in changes]}: {trial}")
        if rng.random() < 0.4:
            self.story.append(f"  fault: {self.driver.add_fault(rng, options)}")
        preview = self.driver.preview(options)
        holds, warnings = [hold["code"] for hold in preview["holds"]], preview.get("warnings", [])
        self.story.append(f"  holds: {holds}, warnings: {warnings}")
        mistakes = list(trial.mistakes())
        assert ("refused" in holds) == bool(mistakes), f"{self.told()}\nMISTAKES: {mistakes}"
        if mistakes:
            self.tally["refused"] += 1
        elif holds:
            self.tally["held"] += 1
            self.on_hold(options, holds, warnings)
        else:
            self.tally["unchanged" if options == self.settings.as_options() else "accepted"] += 1
            self.settings = trial
            self.oracle.warned(warnings)
            is_alone = self.restarts is None
            self.restarts = Restarts(self.driver.read, preview["restarts"], is_alone=is_alone)
        kill_at = rng.choice([None, None, rng.randint(1, 4), rng.randint(1, 12)])
        result = self.driver.hook(options, kill_at)
        self.story.append(f"  {result[0] if result else 'killed'}")
        assert not (holds and result) or result[0][0] == "blocked", self.told()

    def told(self):
        return "\n".join(self.story)
