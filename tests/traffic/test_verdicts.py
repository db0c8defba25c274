"""The charm's verdict on `network-config`, against MetalLB's own webhook and speakers."""

import itertools
import random
import time

import pytest
import yaml

from lab.api import ApiError, eventually
from metallb_charm import bundle
from metallb_charm.change import rehearse
from metallb_charm.errors import ConfigError
from metallb_charm.metallb.components import Component
from metallb_charm.metallb.kinds import NETWORK_KINDS
from metallb_charm.metallb.validation import Network

from ..lab.helpers import HOME, in_home, label
from ..samples import network, peer, pod, pool, rendered, resource
from .helpers import NODES, RELEASES, deploy
from .networks import random_network

POOL = pool("p", "192.0.2.0/28")
ALIAS = [{"name": "alias", "value": "1:1"}]
# The webhook denies the last of each because of the first. A rehearsal knows these by their words.
DENIED_FOR_NOW = {
    "native": [
        [POOL, pool("q", "192.0.2.8/29")],
        [POOL, resource("BGPAdvertisement", "wide", aggregationLength=24)],
        [pool("six", "2001:db8::/120"), resource("BGPAdvertisement", "all")],
        [POOL, *(resource("BGPAdvertisement", f"at-{n}", localPref=n) for n in (1, 2))],
        [resource("Community", name, communities=ALIAS) for name in "ab"],
    ],
    "frr": [
        [peer("one"), peer("two")],
        [peer("one"), peer("two", peerAddress="10.0.1.1", myASN=1)],
        [peer("one"), peer("two", peerAddress="10.0.1.1", routerID="10.0.0.9")],
    ],
}


class Judge:
    """Asks the running MetalLB, whose speakers must log at level debug."""

    def __init__(self, lab):
        self.lab = lab
        self.rounds = itertools.count()

    def objection(self, resources):
        """Why MetalLB refuses these resources, or ""."""
        # Peers go first, since the webhook keeps a BFDProfile that one of them names.
        for kind in reversed(NETWORK_KINDS):
            path = self.lab.api.path(kind.name, namespace=HOME)
            if refusal := self.request("DELETE", path):
                raise AssertionError(refusal)
        order = [kind.name for kind in NETWORK_KINDS]
        for each in sorted(resources, key=lambda obj: order.index(obj["kind"])):
            path = self.lab.api.path(each["kind"], namespace=HOME)
            if refusal := self.request("POST", path, in_home(each), fieldValidation="Strict"):
                return refusal
        time.sleep(0.2)  # each kind reaches a speaker by a watch of its own
        last = f"round-{next(self.rounds)}-ends"
        self.lab.api.create(in_home(resource("L2Advertisement", last)))
        return "".join(self.verdict_of(each, last) for each in self.lab.pods("speaker"))

    def request(self, *arguments, **query):
        """A denial counts only if it lasts, since the webhook reads from a cache."""
        for _ in range(3):
            try:
                self.lab.api.call(*arguments, **query)
                return ""
            except ApiError as error:
                refusal = str(error).replace('\\"', '"')
            time.sleep(0.2)
        assert "failed calling webhook" not in refusal
        return refusal

    def verdict_of(self, speaker, marker):
        path = self.lab.api.path("Pod", speaker["metadata"]["name"], HOME) + "/log?tailLines=100"

        def read():
            """What follows the speaker's dump of resources that include the marker."""
            lines = self.lab.api.http.get(path).text.splitlines()
            steps = [line for line in lines if '"ConfigReconciler"' in line]
            for dump, verdict in itertools.pairwise(steps):
                if "metallb CRs and Secrets" in dump and marker in dump:
                    return verdict
            return ""

        verdict = eventually(read, "a speaker's verdict")
        return "" if '"rendered config"' in verdict else verdict


def charms_objection(lab, options, resources):
    try:
        desired = rendered(options | network(*resources))
    except ConfigError as error:
        return str(error)
    labels = {n["metadata"]["name"]: n["metadata"]["labels"] for n in lab.api.list("Node")}
    whole = Network(desired.network, Component(desired.speaker), nodes=lambda: labels)
    return "; ".join(map(str, whole.rejected()))


def options_for(release, backend):
    """With `frr`, the programs judge as they would beside FRR, which does not run here."""
    if backend == "native":
        return {"metallb-release": release}
    objects = bundle.objects(release)
    for each in objects:
        if each["kind"] in ("Deployment", "DaemonSet"):
            (container,) = pod(each)["containers"]
            container["env"].append({"name": "METALLB_BGP_TYPE", "value": backend})
    return {"manifest-override": yaml.safe_dump_all(objects)}


@pytest.mark.parametrize("count", [30, pytest.param(150, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("release", "backend"),
    [*((each, "native") for each in RELEASES), ("v0.14.9", "frr"), ("v0.16.1", "frr")],
)
def test_the_charm_refuses_what_metallb_refuses(lab, release, backend, count):
    options = options_for(release, backend)
    deploy(lab, options | {"log-level": "debug"})
    judge, refused, differences = Judge(lab), 0, []
    for seed in range(count):
        resources = random_network(random.Random(f"{release} {backend} {seed}"))
        ours, theirs = charms_objection(lab, options, resources), judge.objection(resources)
        if ours and not theirs and release == "v0.16.1":
            # Its speakers read only what selects their node, so a mistake waits for such a node.
            label(lab, "node-1", {"rack": "c"})
            theirs = judge.objection(resources)
            label(lab, "node-1", NODES["node-1"])
        refused += bool(theirs)
        if bool(ours) != bool(theirs):
            differences.append(f"seed {seed}: {ours!r} but {theirs!r} for {resources}")
    assert not differences, "\n".join(differences)
    assert 3 <= refused <= count - 3, "the sample needs both verdicts"

    for resources in DENIED_FOR_NOW[backend]:
        denial, kind = judge.objection(resources), resources[-1]["kind"]
        assert rehearse._BY_METALLB.search(denial), denial
        assert rehearse._will_pass(kind, denial, {"IPAddressPool"}, {kind}), denial
