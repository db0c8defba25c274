"""Judges a cluster at one moment: would a hook that stopped here have done harm?

It works from raw objects and from what MetalLB was seen to do, and imports nothing of the charm,
so that a mistake in the charm's rules is not made twice.
"""

import hashlib
import ipaddress
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from lab.memory.controllers import fits

EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
# The three exceptions, by words of the warning that `preview` must have given.
LONE_SPEAKER, LEAVING_V0_13, POOL_SWAP = "only speaker", "hear each other", "swapped"


class Speaker(NamedTuple):
    node: str
    version: tuple
    heeds_label: bool
    has_frr: bool
    key: str


class Oracle:
    """`read` lists the objects of a kind. It has to see every pod that runs."""

    def __init__(self, read):
        self._read = read
        self._promised = set()  # each a Service's name and one of its addresses
        self._warnings = ""
        self._keys = {}  # by pod, as it was at the start
        self._images = set()  # each a node and an image that it has
        self._hosts = set()  # the nodes that have had a speaker without a break in their place

    def start_over(self):
        """At rest: what is announced now has to stay so, and earlier warnings are spent."""
        world = World(self._read)
        speakers = self._observe(world)
        self._promised = {each for each in world.held if world.announcers(*each, speakers)}
        self._warnings = ""
        return self._promised

    def warned(self, warnings):
        self._warnings += " ".join(warnings)

    def harm(self):
        """Every breach, in words."""
        world = World(self._read)
        speakers = self._observe(world)
        found = [*self._of_controllers(world), *self._of_speakers(world, speakers)]
        if not world.unserved:
            found += self._of_addresses(world, speakers)
        return found

    def _of_controllers(self, world):
        running = [c for pod in world.pods for c in running_in(pod, "controller")]
        if len({variable(each, "METALLB_DEPLOYMENT") for each in running}) > 1:
            yield "two controller Deployments run"
        is_dealing = any("--webhook-mode=onlywebhook" not in each["args"] for each in running)
        if world.unserved and (is_dealing or POOL_SWAP not in self._warnings):
            yield f"no pool serves {world.unserved}"

    def _of_speakers(self, world, speakers):
        if len({each.key for each in speakers}) > 1:
            yield "speakers have different keys"
        is_split = len({each.version < (0, 14) for each in speakers}) > 1
        if is_split and LEAVING_V0_13 not in self._warnings:
            yield "speakers before and from v0.14 run together, with no warning"
        for speaker in speakers:
            if not speaker.has_frr and world.needs_frr(speaker):
                yield f"the native speaker on {speaker.node} has a configuration for FRR"

    def _of_addresses(self, world, speakers):
        restarting = self._restarting(world, speakers)
        for service, address in sorted(self._promised):
            if world.announcers(service, address, speakers):
                continue
            is_restart = world.announcers(service, address, speakers + restarting, is_frr_up=True)
            if not is_restart or LONE_SPEAKER not in self._warnings:
                why = "in a restart, with no warning" if is_restart else "at all"
                yield f"nobody announces {service} ({address}) {why}"
        answering = defaultdict(set)
        for service, address in self._promised:
            answering[address] |= world.answering(service, address, speakers)
        for address, nodes in answering.items():
            if len(nodes) > 1 and len({each.version < (0, 14) for each in speakers}) == 1:
                yield f"{sorted(nodes)} all answer for {address}"

    def _observe(self, world):
        """The speakers that run now."""
        speakers = []
        for pod in world.pods:
            node, uid = pod["spec"].get("nodeName"), pod["metadata"]["uid"]
            statuses = pod["status"].get("containerStatuses", [])
            self._images |= {(node, each["image"]) for each in statuses if each.get("imageID")}
            for container in running_in(pod, "speaker") if world.is_alive(pod) else ():
                if uid not in self._keys:
                    self._keys[uid] = world.key_for(pod)
                speakers.append(speaker_of(container, node, self._keys[uid]))
        placed = world.placed("speaker")
        self._hosts = (self._hosts & placed) | {each.node for each in speakers}
        return speakers

    def _restarting(self, world, speakers):
        """The speakers that are replaced on their node, and need not wait for an image."""
        if not (daemon_set := world.daemon_sets.get("speaker")):
            return []
        container = daemon_set["spec"]["template"]["spec"]["containers"][0]
        nodes = (self._hosts & world.placed("speaker")) - {each.node for each in speakers}
        return [
            speaker_of(container, node, "")
            for node in sorted(nodes)
            if (node, container["image"]) in self._images
        ]


class World:
    """The objects at one moment, as MetalLB reads them."""

    def __init__(self, read):
        def named(kind):
            return {each["metadata"]["name"]: each for each in read(kind)}

        self.pods, self.nodes, self.daemon_sets = read("Pod"), named("Node"), named("DaemonSet")
        self.pools, self.peers = named("IPAddressPool"), named("BGPPeer")
        self.layer2, self.bgp = read("L2Advertisement"), read("BGPAdvertisement")
        self.has_bfd = bool(read("BFDProfile"))
        self.secrets = named("Secret")
        self.services = {name: s for name, s in named("Service").items() if addresses_of(s)}
        self.held = {(n, each) for n, s in self.services.items() for each in addresses_of(s)}
        self.endpoints = defaultdict(set)
        for part in read("EndpointSlice"):
            ready = [each for each in part.get("endpoints") or [] if each["conditions"]["ready"]]
            service = labels(part).get("kubernetes.io/service-name")
            self.endpoints[service] |= {each.get("nodeName") for each in ready}
        self.pool_of = {name: self._serving(each) for name, each in self.services.items()}
        self.unserved = sorted(name for name, pool in self.pool_of.items() if not pool)

    def is_alive(self, pod):
        node = self.nodes.get(pod["spec"].get("nodeName"))
        is_up = node and node["status"]["conditions"][0]["status"] == "True"
        return is_up and not pod["metadata"].get("deletionTimestamp")

    def key_for(self, pod):
        (volume,) = (each for each in pod["spec"]["volumes"] if each["name"] == "memberlist")
        return self.secrets[volume["secret"]["secretName"]]["data"]["secretkey"]

    def placed(self, name):
        if name not in self.daemon_sets:
            return set()
        pod = self.daemon_sets[name]["spec"]["template"]["spec"]
        return {n for n, node in self.nodes.items() if fits(pod, node, "NoSchedule", "NoExecute")}

    def needs_frr(self, speaker):
        return self.has_bfd or any(
            any(":" in each for each in spec(pool)["addresses"])
            and (speaker.version < (0, 14) or chooses(advertisement, pool))
            for pool in self.pools.values()
            for advertisement in self.bgp
        )

    def announcers(self, service, address, speakers, *, is_frr_up=False):
        routing = {
            speaker.node
            for speaker in speakers
            if is_frr_up or not speaker.has_frr or self._runs_frr(speaker.node)
            for advertisement in self._applying(self.bgp, service, speaker, speaker.node)
            if self._has_session(advertisement, speaker, address)
        }
        return routing | self.answering(service, address, speakers)

    def answering(self, service, address, speakers):
        """Each speaker holds the election by itself, and answers if it finds that it has won."""
        first = addresses_of(self.services[service])[0]

        def winner(voter):
            heard = [s for s in speakers if (s.version < (0, 14)) == (voter.version < (0, 14))]
            nodes = [s.node for s in heard if self._applying(self.layer2, service, voter, s.node)]
            return min(nodes, key=lambda node: sha(f"{node}#{first}"), default=None)

        return {speaker.node for speaker in speakers if winner(speaker) == speaker.node}

    def _applying(self, advertisements, name, reader, node):
        """Those by which a node may announce a Service, in one speaker's opinion."""
        service, pool, hosts = self.services[name], self.pool_of[name], self.endpoints[name]
        is_local = spec(service)["externalTrafficPolicy"] == "Local"
        is_excluded = reader.heeds_label and EXCLUDE in labels(self.nodes[node])
        if not pool or not hosts or is_excluded or (is_local and node not in hosts):
            return []
        return [
            each
            for each in advertisements
            if chooses(each, pool) and selects(spec(each).get("nodeSelectors"), self.nodes[node])
            if reader.version < (0, 16) or selects(spec(each).get("serviceSelectors"), service)
        ]

    def _has_session(self, advertisement, speaker, address):
        for name in spec(advertisement).get("peers") or self.peers:
            if peer := spec(self.peers.get(name, {})):
                is_of_family = (":" in peer["peerAddress"]) == (":" in address)
                carries = is_of_family if speaker.has_frr else ":" not in address
                if carries and selects(peer.get("nodeSelectors"), self.nodes[speaker.node]):
                    return True
        return False

    def _runs_frr(self, node):
        here = [p for p in self.pods if p["spec"].get("nodeName") == node and self.is_alive(p)]
        return any(running_in(pod, "frr-k8s") for pod in here)

    def _serving(self, service):
        for pool in self.pools.values():
            ranges = spec(pool)["addresses"]
            if all(any(covers(each, a) for each in ranges) for a in addresses_of(service)):
                return pool
        return None


def running_in(pod, program):
    """The pod's container that runs this program. One that only prints its help does not."""
    statuses = pod["status"].get("containerStatuses", [])
    running = {each["name"] for each in statuses if "running" in each["state"]}
    return [
        each
        for each in pod["spec"]["containers"]
        if each["name"] in running and f"/{program}:" in each["image"] and each.get("env")
    ]


def speaker_of(container, node, key):
    version = tuple(map(int, container["image"].rpartition(":v")[2].split(".")))
    is_told = any(each.startswith("--ignore-exclude-lb") for each in container["args"])
    has_frr = variable(container, "METALLB_BGP_TYPE") == "frr-k8s"
    return Speaker(node, version, version >= (0, 14) and not is_told, has_frr, key)


def variable(container, name):
    return next((each.get("value") for each in container["env"] if each["name"] == name), None)


def addresses_of(service):
    ingress = service.get("status", {}).get("loadBalancer", {}).get("ingress", [])
    return [each["ip"] for each in ingress]


def chooses(advertisement, pool):
    names, by_label = map(spec(advertisement).get, ("ipAddressPools", "ipAddressPoolSelectors"))
    if not names:
        return selects(by_label, pool)
    return pool["metadata"]["name"] in names or bool(by_label and selects(by_label, pool))


def selects(selectors, obj):
    """The walks use `matchLabels` alone."""
    return not selectors or any(s["matchLabels"].items() <= labels(obj).items() for s in selectors)


@cache
def covers(text, address):
    wanted = ipaddress.ip_address(address)
    if "-" not in text:
        return wanted in ipaddress.ip_network(text)
    first, last = map(ipaddress.ip_address, text.split("-"))
    return first.version == wanted.version and first <= wanted <= last


@cache
def sha(text):
    return hashlib.sha256(text.encode()).digest()


def labels(obj):
    return obj["metadata"].get("labels") or {}


def spec(obj):
    return obj.get("spec") or {}
