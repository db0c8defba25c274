"""Damaging a document at random, and checking that any config is rendered or cleanly refused."""

import copy
import json

from hypothesis import strategies as st

from lab.cluster import node
from metallb_charm import bundle
from metallb_charm.change import guards
from metallb_charm.change.guards import configuration
from metallb_charm.change.plan import Plan
from metallb_charm.change.stages import Order
from metallb_charm.cli.main import NodesOnly
from metallb_charm.errors import ConfigError
from metallb_charm.live.installation import Installation
from metallb_charm.live.snapshot import Snapshot
from metallb_charm.reports import preview

from ..samples import rendered

JUNK = st.sampled_from(
    [None, "", "x", "-", 0, -1, 2**70, 1.5, True, [], [[]], [None], ["x"], [{}], {}, {"x": {}}]
)


def assert_value_or_refusal(options):
    try:
        desired = rendered(options)
        configuration.check_offline(desired, is_complete=True)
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
