"""Any input gives a value or a clear refusal."""

import copy
import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.cluster import node
from lab.hooks import CHECKOUT
from metallb_charm import bundle, config
from metallb_charm.change import guards
from metallb_charm.change.guards import configuration
from metallb_charm.change.plan import Plan
from metallb_charm.change.stages import Order
from metallb_charm.cli.main import NodesOnly
from metallb_charm.config import constraints
from metallb_charm.errors import ConfigError, Invalid
from metallb_charm.live.installation import Installation
from metallb_charm.live.snapshot import Snapshot
from metallb_charm.reports import preview

from ..samples import node_affinity, rendered

PIECES = [
    *"=:,;-#'\"[]{}&*!|>%@`\\/. \t\n\r\0\x85\ufeff\u2028\ud800é",
    *(
        "a",
        "key",
        "Exists",
        "NoSchedule",
        "null",
        "<<",
        "---",
        "? ",
        ": ",
        "- ",
        "::",
        "192.0.2.1",
        "9" * 30,
    ),
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
JUNK = st.sampled_from(
    [None, "", "x", "-", 0, -1, 2**70, 1.5, True, [], [[]], [None], ["x"], [{}], {}, {"x": {}}]
)
VALID = {
    "network-config": list(
        yaml.safe_load_all((CHECKOUT / "examples" / "bgp-racks.yaml").read_text())
    ),
    "speaker-affinity": yaml.safe_load(node_affinity([("a", "In", "b"), ("c", "Gt", "1")])),
    "tolerations": [{"key": "a", "effect": "NoExecute", "tolerationSeconds": 1}],
    "controller-resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "2"}},
    "manifest-override": bundle.objects("v0.16.1"),
}


def assert_value_or_refusal(options):
    try:
        desired = rendered(options)
        configuration.check_alone(desired, is_complete=True)
    except ConfigError as refusal:
        message = str(refusal)
    else:
        snapshot = Snapshot(NodesOnly([node("a")]))
        order = Order(Plan(desired, Installation(snapshot, desired.config.namespace, {})))
        report = preview.report(order, list(guards.outage_holds(order)))
        assert json.loads(report.as_results()["json"])["speaker"]["count"] in (0, 1)
        return
    assert message.partition(":")[0] in bundle.defaults()
    assert message.isprintable()
    assert len(message) < 1000


@pytest.mark.parametrize("option", bundle.defaults())
@settings(max_examples=40)
@given(text=TEXT)
def test_any_text(option, text):
    try:
        config.parse({option: text})
    except ConfigError as refusal:
        assert str(refusal).startswith(f"{option}: ") and str(refusal).isprintable()  # noqa: PT017, PT018


@given(TEXT)
def test_any_constraints(text):
    with suppress(Invalid):
        assert constraints.from_text(f"tags={text}").source == "constraints"


def damaged(value, choose):
    """A copy with one part, at any depth, replaced or removed."""
    value = parent = copy.deepcopy(value)
    while True:
        step = choose(
            st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent)))
        )
        if not (
            parent[step] and isinstance(parent[step], dict | list) and choose(st.integers(0, 5))
        ):
            break
        parent = parent[step]
    parent[step] = choose(JUNK)
    if not choose(st.integers(0, 4)):
        del parent[step]
    return value


@pytest.mark.parametrize("option", VALID)
@settings(max_examples=40)
@given(data=st.data())
def test_any_damage_to_a_valid_value(option, data):
    assert_value_or_refusal({option: json.dumps(damaged(VALID[option], data.draw))})
