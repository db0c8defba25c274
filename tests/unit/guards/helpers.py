import json

from ...lab.helpers import RANGE
from ...samples import network, pool, resource

SPEAKERS, EVERYONE = ["speaker"] * 3, ["controller", "speaker", "speaker", "speaker"]
DEBUG = {"log-level": "debug"}
SHARING = {"metallb.universe.tf/allow-shared-ip": "key"}


def assert_held(unit, options, code, *words, can_force=True):
    """The hook and `preview` agree, and nothing is written. Puts the config back afterwards."""
    before = dict(unit.state.config)
    unit.config(options)
    message = unit.whole_message
    assert (unit.level, unit.writes) == ("blocked", []), message
    assert [word for word in words if word not in message] == [], message
    hold = unit.action("preview").data["holds"][0]
    assert (hold["code"], hold["can_force"]) == (code, can_force)
    assert "; " in hold["reason"], "no way forward"
    unit.change(config=before)


def assert_passes(unit, options, started=()):
    unit.config(options)
    assert unit.level == "active", unit.whole_message
    assert sorted(each for each in unit.started if each != "other") == list(started)


def on(**labels):
    return [{"matchLabels": labels}]


def routed(*peers, **spec):
    """The usual range, announced over BGP alone."""
    resources = (pool("main", RANGE), resource("BGPAdvertisement", "main", **spec), *peers)
    return {"iprange": "", **network(*resources)}


def patching(kind, name, **spec):
    return {
        "manifest-patches": json.dumps({"kind": kind, "metadata": {"name": name}, "spec": spec})
    }


def requesting(cpu, role="speaker"):
    return {f"{role}-resources": json.dumps({"requests": {"cpu": cpu}})}


def label(memory, node, labels):
    memory.patch(memory.get("Node", node), {"metadata": {"labels": labels}})
