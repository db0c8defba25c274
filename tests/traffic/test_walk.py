"""Seeded random walks: whatever the charm does with a change, no address may suffer."""

import random
import time

import pytest
import yaml

from lab.cluster import node
from lab.hooks import CHECKOUT
from lab.juju import SECRET_URI

from ..lab.helpers import EXCLUDE, RANGE, label, thing
from ..samples import ROLE, network, node_affinity, peer, pool, resource
from .helpers import (
    DUAL_RANGE,
    LIMIT,
    NODES,
    PULL_SECONDS,
    RELEASES,
    add_service,
    deploy,
    disagreements,
    listen,
    mend_pulls,
    serve,
)

ROUTED, PASSWORD = "198.51.100.0/28", "hunter2"
PLACES = [None, "rack=a", "rack=b", f"{ROLE}=", "edge=true", "rack=none"]
TOLERATIONS = [None, "dedicated=edge:NoSchedule"]
AFFINITIES = [None, node_affinity([("rack", "In", "b")]), node_affinity([("rack", "NotIn", "b")])]
RESOURCES = [None, "{requests: {cpu: 10m}}", "{requests: {cpu: 64}}"]
SPREAD = "[{maxSkew: 1, topologyKey: rack, whenUnsatisfiable: ScheduleAnyway}]"
PATCH = "{kind: DaemonSet, metadata: {name: speaker}, spec: {template: {spec: {%s}}}}"


def bgp(pool_name="routed", peer_name="router", rack=None, *, has_secret=False):
    login = {"passwordSecret": {"name": "router"}} if has_secret else {"password": PASSWORD}
    where = {"nodeSelectors": [{"matchLabels": {"rack": rack}}]} if rack else {}
    return network(
        pool(pool_name, ROUTED, autoAssign=False),
        peer(peer_name, peerAddress="10.0.1.1", **login),
        resource("BGPAdvertisement", "routed", ipAddressPools=[pool_name], **where),
    )["network-config"]


CHOICES = {
    "metallb-release": RELEASES,
    "bgp-backend": ["native", "frr-k8s"],
    "bgp-passwords": [None, SECRET_URI],
    "iprange": [DUAL_RANGE, RANGE, "192.0.2.0/27,2001:db8::/120", "192.0.2.0/30,2001:db8::/124"],
    "network-config": [
        bgp(),
        bgp("renamed"),
        bgp(peer_name="renamed"),
        bgp(rack="a"),
        bgp(rack="b"),
        bgp(has_secret=True),
    ],
    "l2-node-selector": PLACES,
    "maintenance-nodes": [None, "node-1", "node-2,node-3"],
    "network-policies": [True, False],
    "l2-interfaces": [None, "eth0", "eth9"],
    "ignore-exclude-lb": [True, False],
    "speaker-on-control-plane": [True, False],
    "inherit-constraints": [True, False],
    "keep-on-removal": [True, False],
    "image-registry": [None, "mirror.example", "other.example"],
    "image-pull-secrets": [None, "login"],
    "log-level": ["info", "debug", "warn"],
    "load-balancer-class": [None, "example.com/metallb"],
    "namespace": ["metallb-system", "elsewhere"],
    "controller-topology-spread": [None, SPREAD],
    "manifest-patches": [
        None,
        PATCH % "terminationGracePeriodSeconds: 5",
        PATCH % "nodeSelector: {rack: b}",
    ],
    "node-selector": PLACES,
    "tolerations": TOLERATIONS,
    **{
        f"{component}-{field}": values
        for component in ("speaker", "controller")
        for field, values in {
            "node-selector": PLACES,
            "tolerations": TOLERATIONS,
            "affinity": AFFINITIES,
            "pod-labels": [None, "team="],
            "pod-annotations": [None, "note=one"],
            "priority-class": [None, "system-node-critical"],
            "resources": RESOURCES,
        }.items()
    },
}
# These most often replace pods or move addresses, and so are drawn more often.
FAVOURITES = ["metallb-release", "speaker-node-selector", "l2-node-selector", "network-config"]
FAVOURITES += ["ignore-exclude-lb", "image-registry", "bgp-backend"]
LEFT_OUT = {
    "manifest-override": "it is a release by another name",
}
SHARED = {"metallb.universe.tf/allow-shared-ip": "key"}
SERVICE_KINDS = [
    {},
    {"local": True},
    {"on": []},
    {"ipFamilyPolicy": "RequireDualStack"},
    {"ipFamilyPolicy": "PreferDualStack", "local": True},
    {"ipFamilies": ["IPv6"]},
    {"annotations": SHARED, "loadBalancerIP": "192.0.2.14"},
    {"annotations": {"metallb.io/loadBalancerIPs": "192.0.2.13"}},
    {"loadBalancerIP": "198.51.100.9", "local": True},
    {"loadBalancerClass": "example.com/other"},
]


def test_the_walk_knows_every_option():
    declared = yaml.safe_load((CHECKOUT / "config.yaml").read_text())["options"]
    assert declared.keys() == CHOICES.keys() | LEFT_OUT.keys()


class Walk:
    def __init__(self, lab, seed, backend, release):
        self.lab, self.dice = lab, random.Random(f"{seed} {backend} {release}")
        self.diary, self.faults, self.accepted = [], [], 0
        lab.add_nodes(
            node("edge", {"rack": "b", "edge": "true"}, ["dedicated=edge:NoSchedule"]),
            node("control", {"rack": "b"}, ["node-role.kubernetes.io/control-plane:NoSchedule"]),
        )
        label(lab, "node-2", {ROLE: ""})
        router = lab.add_router(password=PASSWORD)
        has_ipv6 = release != RELEASES[0]  # which allows none beside BGP
        first = {"metallb-release": release, "iprange": DUAL_RANGE if has_ipv6 else RANGE}
        self.app = deploy(lab, first | {"bgp-backend": backend, "network-config": bgp()})
        self.app.secret = {"router": PASSWORD}
        self.app.config({"bgp-passwords": SECRET_URI, "network-config": bgp(has_secret=True)})
        assert self.app.settle()[0] == "active", self.app.status
        self.say(f"deploy {first}")
        serve(lab, "dual", ipFamilyPolicy="RequireDualStack" if has_ipv6 else "SingleStack")
        serve(lab, "routed", loadBalancerIP="198.51.100.1", via=router.address)
        for number in range(3):
            self.add_service(f"first-{number}", 100 + number)

    def say(self, text):
        self.diary.append(text)
        print(text, flush=True)

    def add_service(self, name, port):
        kind = {"on": self.dice.sample(sorted(NODES), self.dice.randint(1, 2))}
        kind |= self.dice.choice(SERVICE_KINDS)
        add_service(self.lab, name, port=port, **kind)
        self.say(f"Service {name}: {kind}")

    def change_the_cluster(self):
        """What others do. It is not the charm's doing, and so is not recorded."""
        roll = self.dice.random()
        if roll < 0.2:
            self.add_service(f"web-{len(self.diary)}", 1000 + len(self.diary))
        elif roll < 0.3:
            names = [each["metadata"]["name"] for each in self.lab.api.list("Service", "apps")]
            if (name := self.dice.choice(names)) not in ("dual", "routed"):
                self.lab.api.delete(thing("Service", name, "apps"))
                self.say(f"delete Service {name}")
        elif roll < 0.4:
            value = self.dice.choice(["", "", None])
            label(self.lab, "node-1", {EXCLUDE: value})
            self.say(f"node-1 is {'not ' if value is None else ''}excluded")
        time.sleep(LIMIT)

    def step(self):
        self.change_the_cluster()
        app, before = self.app, dict(self.app.options)
        names = self.dice.choices([*CHOICES, *FAVOURITES * 4], k=self.dice.choice([1, 1, 2, 3]))
        changes = {
            n: self.dice.choice([v for v in CHOICES[n] if v != before.get(n)]) for n in names
        }
        undo = {name: before.get(name) for name in changes}
        pulls = self.dice.choice(["work", "work", "work", "slow", "fail", "fail, and it is undone"])
        self.lab.registry.pull_seconds_on = {"node-2": 3 * PULL_SECONDS} if pulls == "slow" else {}
        self.say(f"config {changes}; pulls: {pulls}")

        def act():
            if pulls.startswith("fail"):
                self.lab.registry.failing.add("metallb/")
            app.config(changes)
            if pulls.startswith("fail"):
                self.say(f"  meanwhile {app.status}")
                if pulls.endswith("undone"):
                    app.config(undo)
                mend_pulls(self.lab, app)

        outcome = self.judge(act, changes)
        if outcome.status == "active":
            self.accepted += 1
        elif self.judge(lambda: app.config(undo), undo).status != "active":
            self.say("  and it stays so when the change is undone")

    def judge(self, act, changes):
        trial = {name: "" if value is None else value for name, value in changes.items()}
        warnings = self.app.action("preview", config=yaml.safe_dump(trial)).results
        outcome = listen(self.lab, self.app, act)
        heard = outcome.heard
        self.say(f"  {outcome.status}: {outcome.message}")
        # A second look, since the wire may have changed between the reads of the first.
        if disagreements(self.lab, self.app) and (found := disagreements(self.lab, self.app)):
            self.faults.append(len(self.diary))
            self.say(f"FAULT: {found}")
        if not heard.samples[0].announcers:
            return outcome
        self.say(f"  silence {heard.longest_silence}, several {heard.longest_overlap}")
        # An only announcer's restart takes as long as `preview` says, which with FRR is longer.
        limit = LIMIT + 12 * ("about 12 s" in str(warnings))
        if heard.moved or heard.longest_silence > limit or heard.longest_overlap > LIMIT:
            self.faults.append(len(self.diary))
            self.say(f"FAULT\n{heard}")
        return outcome


@pytest.mark.usefixtures("frr")
@pytest.mark.parametrize(
    ("backend", "release"), [*(("native", each) for each in RELEASES), ("frr-k8s", RELEASES[-1])]
)
@pytest.mark.parametrize(
    ("seed", "steps"),
    [(0, 4), *(pytest.param(seed, 12, marks=pytest.mark.long) for seed in (1, 2))],
)
def test_no_step_of_a_walk_is_heard(lab, seed, steps, backend, release):
    walk = Walk(lab, seed, backend, release)
    for _ in range(steps):
        walk.step()
    assert not walk.faults, "\n".join(walk.diary)
    assert walk.accepted, "a charm that holds everything is never heard"
