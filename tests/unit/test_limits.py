"""Config that is too large to work is refused at once, by the option that adds most."""

import base64
import json

import pytest

from metallb_charm import config
from metallb_charm.cli.main import main
from metallb_charm.config.layers import Layer
from metallb_charm.errors import ConfigError
from metallb_charm.kube.scheduling import requiring
from metallb_charm.live.record import Record
from tools import growth

from ..lab.helpers import HOME, RANGE
from ..oversize import (
    KIB,
    OVERSIZE,
    container_patch,
    keys,
    noise,
)
from ..samples import network, node_affinity, override, peer, rendered


@pytest.mark.parametrize("case", OVERSIZE)
def test_the_largest_contributor_is_named(case):
    options, start = OVERSIZE[case]
    with pytest.raises(ConfigError) as refusal:
        rendered({"iprange": RANGE} | options())
    assert str(refusal.value).startswith(start)
    assert len(str(refusal.value)) <= 120


def test_a_huge_password_is_refused():
    with pytest.raises(ConfigError, match=r"^bgp-passwords: Secret rack would be 13\d\d KiB"):
        rendered(network(peer(passwordSecret={"name": "rack"})), passwords={"rack": "x" * 10**6})


def test_node_terms_are_refused_before_they_multiply():
    terms = [{"matchExpressions": [{"key": k, "operator": "Exists"}]} for k in keys(1000)]
    inherited = Layer("constraints", {"affinity": requiring(terms)})
    options = {"speaker-affinity": node_affinity([("host", "In", *keys(500))])}
    with pytest.raises(ConfigError, match=r"^speaker-affinity: the node terms multiply out"):
        rendered(options, inherited)


@pytest.mark.parametrize("case", ["the record", "l2-node-selector"])
def test_hooks_preview_and_the_command_all_refuse(unit, capsys, case):
    options, start = OVERSIZE[case][0](), OVERSIZE[case][1]
    assert unit.install().action("preview", config=json.dumps(options)).failure.startswith(start)
    unit.config(options)
    assert (unit.level, unit.writes) == ("blocked", [])
    assert unit.message.startswith(start)
    arguments = [f"--config={name}={text}" for name, text in ({"iprange": RANGE} | options).items()]
    assert main(["render", "--model=net", *arguments]) == 1
    assert start in capsys.readouterr().err


def test_the_largest_real_config_passes_with_room_to_spare(official):
    resources = growth._routed(1500)
    for number, obj in enumerate(resources):
        if obj["kind"] == "BGPPeer":
            obj["spec"]["password"] = noise(24, number)
    variables = (container_patch(env=[{"name": name, "value": name}]) for name in keys(2000, "V"))
    hosts = [f"ip-10-128-42-{number}.eu-central-1.compute.internal" for number in range(5000)]
    options = {
        "manifest-override": (official / "v0.16.1" / "metallb-frr-k8s.yaml").read_text(),
        "network-config": "\n---\n".join(map(json.dumps, resources)),
        "manifest-patches": "\n---\n".join(v["manifest-patches"] for v in variables),
        "controller-affinity": node_affinity([("kubernetes.io/hostname", "In", *hosts)]),
        "tolerations": " ".join(f"example.com/{name}=v:NoSchedule" for name in keys(1000)),
    }
    assert len(rendered(options).network) == 4500
    packed = base64.b64decode(Record.from_options(options, {}).as_secret(HOME)["data"]["record"])
    assert len(packed) < 256 * KIB


def test_ordinary_config_is_not_compressed(monkeypatch):
    monkeypatch.delattr("zlib.compress")
    config.parse(override() | network(*growth._routed(100)))
