"""Judges a cluster at one moment: would a hook that stopped here have done harm?

It works from raw objects and from what MetalLB was seen to do, and imports nothing of the charm,
so that a mistake in the charm's rules is not made twice.
"""

import hashlib
import ipaddress
import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from lab.memory.controllers import fits

EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
FRR = "frr-k8s-daemon"
ROUTERS_ASN = 64501
# The three exceptions, by words of the warning that `preview` must have given.
LONE_SPEAKER, ALL_RESTART, POOL_SWAP = "only speaker", "all restart at once", "swapped"
# How the first of them names its subjects: a node, or some Services and a count of the rest.
LONE_NODE = re.compile(r"only speaker, on ([\w.-]+)")
LONE_SERVICES = re.compile(r"Services? ((?:[\w-]+/[\w-]+(?:, )?)+)(?: and (\d+) more)?")


class Speaker(NamedTuple):
    node: str
    version: tuple
    heeds_label: bool
    has_frr: bool
    key: str


class Breach(NamedTuple):
    text: str
    exception: str = ""  # the one that could excuse it
    service: str = ""  # of a lone speaker
    node: str = ""


class Oracle:
    """`read` lists the objects of a kind. It has to see every pod that runs."""

    def __init__(self, read):
        self._read = read
        self._promised = set()  # each a Service's name and one of its addresses
        self._warnings = []
        self._excused = set()  # the breaches that were warned of, and have not ended yet
        self._unnamed = set()  # the Services that a warning's "and 2 more" has been spent on
        self._keys = {}  # by pod, as it was at the start
        self._images = set()  # each a node and an image that it has
        # By DaemonSet, the nodes that have had its pod without a break in their place.
        self._hosts = {"speaker": set(), FRR: set()}

    def start_over(self):
        """At rest: what is announced now has to stay so, and earlier warnings are spent."""
        self._promised, self._excused = set(), set()
        self.warned([])
        return self.promise()

    def promise(self):
        """What is announced now has to stay so too."""
        world = World(self._read)
        speakers = self._observe(world)
        self._promised |= {held for held in world.held if world.announcers(*held, speakers)}
        return self._promised

    def announcing(self):
        """The nodes that announce anything."""
        world = World(self._read)
        speakers = self._observe(world)
        return {node for held in world.held for node in world.announcers(*held, speakers)}

    def routed(self):
        """Each Service and address that some node sends a route for."""
        world = World(self._read)
        speakers, world.layer2 = self._observe(world), []
        return {held for held in world.held if world.announcers(*held, speakers)}

    def warned(self, warnings):
        """A change begins. The warnings of the one before excuse only what is under way."""
        self._warnings, self._unnamed = list(warnings), set()

    def harm(self):
        """Every breach, in words."""
        world = World(self._read)
        speakers = self._observe(world)
        found = [
            *self._of_controllers(world),
            *self._of_speakers(world, speakers),
            *self._of_announcers(world, speakers),
            *self._of_elections(world, speakers),
        ]
        # A pool swap hides a Service's silence, and does not end it.
        hidden = {breach for breach in self._excused if breach.service in world.unserved}
        self._excused = hidden | {
            breach for breach in found if breach in self._excused or self._is_warned_of(breach)
        }
        return [
            breach.text + (", with no warning" if breach.exception else "")
            for breach in found
            if breach not in self._excused
        ]

    def risks(self):
        """What breaks no rule as long as no speaker stops, and so is not counted as harm."""
        world = World(self._read)
        speakers, candidates = self._observe(world), defaultdict(set)
        for service, address in self._promised:
            nodes = frozenset(s.node for s in speakers if world.answering(service, address, [s]))
            candidates[address] |= {nodes} if nodes else set()
        for address, sets in candidates.items():
            if len(sets) > 1:
                yield f"the Services of {address} have different candidates"
        for speaker in speakers:
            if speaker.has_frr and world.has_twin_peers(speaker.node):
                yield f"the speaker on {speaker.node} rejects two peers with one address"

    def _is_warned_of(self, breach):
        warnings = [text for text in self._warnings if breach.exception in text]
        if breach.exception == LONE_SPEAKER and ALL_RESTART in str(self._warnings):
            return True
        if breach.exception == LONE_SPEAKER:
            return any(self._names(warning, breach) for warning in warnings)
        return bool(breach.exception and warnings)

    def _names(self, warning, breach):
        if node := LONE_NODE.search(warning):
            return node[1] == breach.node
        listed, more = LONE_SERVICES.search(warning).groups(default="0")
        names = re.findall(r"/([\w-]+)", listed)
        # The list is sorted, so the rest come after it.
        if breach.service > names[-1] and len(self._unnamed) < int(more):
            self._unnamed.add(breach.service)
        return breach.service in {*names, *self._unnamed}

    def _of_controllers(self, world):
        running = [c for pod in world.pods for c in running_in(pod, "controller")]
        if len({variable(each, "METALLB_DEPLOYMENT") for each in running}) > 1:
            yield Breach("two controller Deployments run")
        is_paused = all("--webhook-mode=onlywebhook" in each["args"] for each in running)
        for service in world.unserved:
            yield Breach(f"no pool serves {service}", POOL_SWAP if is_paused else "")

    def _of_speakers(self, world, speakers):
        if len({each.key for each in speakers}) > 1:
            yield Breach("speakers have different keys")
        if world.layer2 and len({each.version < (0, 14) for each in speakers}) > 1:
            yield Breach("speakers before and from v0.14 run together")
        for speaker in speakers:
            if not speaker.has_frr and world.needs_frr(speaker):
                yield Breach(f"the native speaker on {speaker.node} has a configuration for FRR")

    def _of_announcers(self, world, speakers):
        for service, address in sorted(self._promised):
            # Speakers keep the pool that is gone, and its absence is a breach of its own.
            if service in world.unserved or world.announcers(service, address, speakers):
                continue
            text = f"nobody announces {service} ({address})"
            nodes = self._returning(world, speakers, service, address)
            if len(nodes) == 1:
                yield Breach(f"{text} while {nodes[0]} restarts", LONE_SPEAKER, service, nodes[0])
            elif nodes:
                yield Breach(f"{text} while all restart", ALL_RESTART, service)
            else:
                yield Breach(f"{text} at all")

    def _of_elections(self, world, speakers):
        """Those before and from v0.14 hold one each, which is a breach of its own."""
        old = {speaker.node for speaker in speakers if speaker.version < (0, 14)}
        answering = defaultdict(set)
        for service, address in sorted(self._promised):
            for node in world.answering(service, address, speakers):
                answering[address, node in old].add(node)
        for (address, _), nodes in answering.items():
            if len(nodes) > 1:
                yield Breach(f"{sorted(nodes)} all answer for {address}")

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
        running = {"speaker": {speaker.node for speaker in speakers}, FRR: world.frr_nodes}
        for name, nodes in running.items():
            self._hosts[name] = (self._hosts[name] & world.placed(name)) | nodes
        return speakers

    def _returning(self, world, speakers, service, address):
        """The nodes that could announce an address once their speaker, or its FRR, is back."""
        with_frr = self._restartable(world, FRR)
        nodes = self._restartable(world, "speaker") - {speaker.node for speaker in speakers}
        restarting = [speaker_of(world.containers("speaker")[0], node, "") for node in nodes]
        return sorted(
            speaker.node
            for speaker in speakers + restarting
            if world.announcers(service, address, [speaker], is_frr_up=speaker.node in with_frr)
        )

    def _restartable(self, world, name):
        """The nodes where a DaemonSet replaces its pod, and need not wait for an image."""
        return {
            node
            for node in self._hosts[name] & world.placed(name)
            if all((node, c["image"]) in self._images for c in world.containers(name))
        }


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
        with_frr = [pod for pod in self.pods if self.is_alive(pod) and running_in(pod, "frr-k8s")]
        self.frr_nodes = {pod["spec"]["nodeName"] for pod in with_frr}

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

    def containers(self, name):
        return self.daemon_sets[name]["spec"]["template"]["spec"]["containers"]

    def needs_frr(self, speaker):
        return self.has_bfd or any(
            any(":" in each for each in spec(pool)["addresses"])
            and (speaker.version < (0, 14) or chooses(advertisement, pool))
            for pool in self.pools.values()
            for advertisement in self.bgp
        )

    def has_twin_peers(self, node):
        peers = map(spec, self.peers.values())
        here = [
            p["peerAddress"] for p in peers if selects(p.get("nodeSelectors"), self.nodes[node])
        ]
        return len(set(here)) < len(here)

    def announcers(self, service, address, speakers, *, is_frr_up=False):
        routing = {
            speaker.node
            for speaker in speakers
            if is_frr_up or not speaker.has_frr or speaker.node in self.frr_nodes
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
                carries = carries and peer["peerASN"] == ROUTERS_ASN
                if carries and selects(peer.get("nodeSelectors"), self.nodes[speaker.node]):
                    return True
        return False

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


def version_of(container):
    return tuple(map(int, container["image"].rpartition(":v")[2].split(".")))


def speaker_of(container, node, key):
    version = version_of(container)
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
    return not selectors or any(matches(selector, labels(obj)) for selector in selectors)


def matches(selector, given):
    """The walks use `matchLabels` alone, and maintenance adds `NotIn`."""
    terms = selector.get("matchExpressions", [])
    assert all(term["operator"] == "NotIn" for term in terms), selector
    is_left_out = any(given.get(term["key"]) in term["values"] for term in terms)
    return selector.get("matchLabels", {}).items() <= given.items() and not is_left_out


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
