"""Whom `preview` names as announcers, against who is then heard, over seeded random cases."""

import json
import random
import time
from collections import defaultdict

import pytest

from lab.api import eventually
from lab.cluster import node

from ..lab.helpers import EXCLUDE, label, thing
from ..samples import network, peer, pool, resource
from .helpers import RELEASES, add_service, addresses, deploy, echo_pod, is_at_rest

RACKS = {"node-1": "a", "node-2": "a", "node-3": "b", "node-4": "b"}
CONTROLLERS_NODE = "node-1"
POOLS = [pool("one", "192.0.2.1-192.0.2.9"), pool("two", "192.0.2.11-192.0.2.19")]
# By name: the address, whether it is Local, and the label of its pods.
SERVICES = {
    "plain-1": ("192.0.2.1", False, "p"),
    "plain-2": ("192.0.2.11", False, "q"),
    "local-1": ("192.0.2.2", True, "q"),
    "local-2": ("192.0.2.12", True, "r"),
    "shared-1": ("192.0.2.3", False, "p"),
    "shared-2": ("192.0.2.3", False, "r"),
    "shared-local-1": ("192.0.2.13", True, "p"),
    "shared-local-2": ("192.0.2.13", True, "p"),
}


class World:
    """One lab, which each case changes a little more."""

    def __init__(self, lab, release, seed):
        self.lab, self.release, self.random = lab, release, random.Random(seed)
        lab.add_nodes(*(node(name, {"rack": rack}) for name, rack in RACKS.items()))
        self.router = lab.add_router()
        options = {"controller-node-selector": f"kubernetes.io/hostname={CONTROLLERS_NODE}"}
        options |= network(*POOLS, resource("L2Advertisement", "lan-0"))
        self.app = deploy(lab, {"metallb-release": release, **options})
        for number, (name, (address, local, group)) in enumerate(SERVICES.items()):
            notes = {"loadBalancerIPs": address, "allow-shared-ip": "yes"}
            notes = {f"metallb.universe.tf/{key}": value for key, value in notes.items()}
            spec = {"selector": {group: "yes"}, "port": 80 + number}
            service = add_service(lab, name, (), local=local, annotations=notes, **spec)
            lab.api.patch(service, {"metadata": {"labels": {"half": name[-1]}}})
        for name in RACKS:
            lab.api.create(echo_pod(name, name))
        eventually(lambda: all(addresses(lab, name) for name in SERVICES), "the addresses")

    def shuffle(self):
        """Exclude, cordon and move pods."""
        lab, draw = self.lab, self.random
        hosts = {g: draw.sample(sorted(RACKS), draw.choice([0, 1, 1, 2, 2, 3, 4])) for g in "pqr"}
        for name in RACKS:
            label(lab, name, {EXCLUDE: "" if draw.random() < 0.2 else None})
            is_cordoned = draw.random() < 0.2 and name != CONTROLLERS_NODE
            lab.api.patch(thing("Node", name), {"spec": {"unschedulable": is_cordoned}})
            groups = {group: "yes" if name in nodes else None for group, nodes in hosts.items()}
            lab.api.patch(thing("Pod", name, "apps"), {"metadata": {"labels": groups}})
        wanted = {name: set(hosts[group]) for name, (_, _, group) in SERVICES.items()}
        eventually(lambda: self._endpoints() == wanted, "the endpoints")

    def config(self, moves_speakers):
        """Advertisements and a peer, and at times another placement."""
        draw = self.random
        # A short hold time, so that the router soon forgets a node that is lost.
        router = peer(peerAddress=self.router.address, holdTime="3s", **self._nodes())
        layer2 = [self._advertisement("L2", f"lan-{n}") for n in range(draw.choice([0, 1, 1, 2]))]
        bgp = [self._advertisement("BGP", f"out-{n}") for n in range(draw.choice([0, 1, 1, 2]))]
        options = network(*POOLS, router, *layer2, *bgp)
        if moves_speakers:
            others = {"", "rack=a", "rack=b"} - {self.app.options.get("speaker-node-selector", "")}
            options["speaker-node-selector"] = draw.choice(sorted(others))
            if self.release != "v0.13.10":
                options["ignore-exclude-lb"] = draw.random() < 0.3
        return options

    def preview(self, options, without=""):
        run = self.app.action("preview", config=json.dumps(options), **{"without-nodes": without})
        assert not run.failure
        assert all(hold["can_force"] for hold in run.data["holds"]), run.data["holds"]
        return run

    def force(self, options):
        self.app.options |= options

        def is_done():
            run = self.app.action("reconcile", force=True)
            return not run.writes and is_at_rest(self.lab)

        eventually(is_done, "the change to end", 180)

    def assert_heard(self, run, when, case):
        """Services that share an address are announced by the nodes of both."""
        expected = defaultdict(set)
        for each in run.data["services"]:
            expected[each["address"], "layer2"] |= {each[when]["layer2"]} - {""}
            expected[each["address"], self.router.address] |= set(each[when]["bgp"])
        assert len(run.data["services"]) == len(SERVICES)
        # Twice with a pause, since what was announced before may happen to be right.
        deadline, agreements = time.monotonic() + 60, 0
        while agreements < 2:
            time.sleep(0.4)
            heard = {each: self.lab.wire.announcers(*each) for each in expected}
            agreements = agreements + 1 if heard == expected else 0
            if not agreements and time.monotonic() > deadline:
                assert heard == expected, f"case {case}, {when}:\n{run.results['report']}"
        return expected

    def _advertisement(self, protocol, name):
        draw, spec = self.random, self._nodes()
        if draw.random() < 0.4:
            spec["ipAddressPools"] = [draw.choice(["one", "two"])]
        if draw.random() < 0.3 and self.release == "v0.16.1":
            spec["serviceSelectors"] = [{"matchLabels": {"half": draw.choice("12")}}]
        return resource(f"{protocol}Advertisement", name, **spec)

    def _nodes(self):
        choices = [{"rack": "a"}, {"rack": "b"}, {"kubernetes.io/hostname": "node-3"}]
        chosen = self.random.sample(choices, self.random.choice([0, 0, 0, 1, 2]))
        return {"nodeSelectors": [{"matchLabels": each} for each in chosen]} if chosen else {}

    def _endpoints(self):
        found = {name: set() for name in SERVICES}
        for part in self.lab.api.list("EndpointSlice", "apps"):
            ready = (each for each in part["endpoints"] or [] if each["conditions"]["ready"])
            name = part["metadata"]["labels"]["kubernetes.io/service-name"]
            found[name] |= {each["nodeName"] for each in ready}
        return found


@pytest.mark.parametrize(
    ("release", "cases"),
    [
        ("v0.16.1", 16),
        ("v0.14.9", 4),  # the one release that heeds a cordon
        *(pytest.param(release, 60, marks=pytest.mark.long) for release in RELEASES),
    ],
)
def test_the_predicted_announcers_are_the_ones_heard(empty_lab, release, cases):
    world, outcomes = World(empty_lab, release, seed=cases), set()
    for case in range(cases):
        world.shuffle()
        options = world.config(moves_speakers=case % 4 == 1)
        predicted = world.preview(options)
        lost = ""
        if case % 4 == 3:
            speakers = sorted(set(predicted.data["speaker"]["nodes"]) - {CONTROLLERS_NODE})
            lost = world.random.choice(speakers)
            predicted_without = world.preview(options, without=lost)
        world.assert_heard(predicted, "now", case)
        world.force(options)
        heard = world.assert_heard(predicted, "after", case)
        outcomes |= {(via, bool(nodes)) for (_, via), nodes in heard.items()}
        if lost:
            empty_lab.cut(lost)
            empty_lab.mark_not_ready(lost)
            world.assert_heard(predicted_without, "after", case)
            empty_lab.reconnect(lost)
            eventually(lambda: is_at_rest(empty_lab), "the node to come back")
    assert len(outcomes) == 4, "each protocol must have been both heard and silent"
