"""FRR-K8s' own programs and FRR, with pulls and probes of 10 s."""

import pytest

from lab.api import eventually
from lab.cluster import node

from ..lab.helpers import RANGE, names
from ..samples import network, peer, pool, resource
from .helpers import FRR, NODES, assert_went_through, change, deploy, serve

pytestmark = pytest.mark.usefixtures("frr")

SIX = "2001:db8::/124"
FAST = resource("BFDProfile", "fast", receiveInterval=300, transmitInterval=300)


def routed(*more, ranges=(RANGE,), **spec):
    session = peer(**{"peerAddress": "10.0.1.1", **spec})
    return network(pool("main", *ranges), resource("BGPAdvertisement", "all"), session, *more)


def routing(lab, options, nodes=NODES):
    """Deploys, and waits until each of these nodes sends a Service's route."""
    router, app = lab.add_router(), deploy(lab, routed() | options)
    address = serve(lab, "web", via=router.address)
    wait_for_senders(lab, address, nodes)
    return app, address


def wait_for_senders(lab, address, nodes):
    via = lab.routers[0].address
    eventually(lambda: lab.wire.announcers(address, via) == set(nodes), f"routes from {nodes}", 60)


def go_through(lab, app, note, options, what):
    outcome = change(lab, app, options)
    note(outcome.heard, what)
    print(
        what,
        outcome.heard,
        list(dict.fromkeys(s[1] for r in app.history[-1:] + app.wakes for s in r.statuses)),
    )
    app.wakes.clear()
    assert_went_through(outcome)


@pytest.mark.parametrize("nodes", [NODES, ["node-1", "node-2"]], ids=["three", "two"])
def test_to_frr_and_back(lab, note, nodes):
    placed = {} if nodes is NODES else {"speaker-node-selector": "rack=a"}
    app, address = routing(lab, placed, nodes)
    go_through(lab, app, note, FRR, "to FRR")
    wait_for_senders(lab, address, nodes)
    go_through(lab, app, note, {"bgp-backend": None}, "to native")
    wait_for_senders(lab, address, nodes)
    assert [name for name in names(lab.api.list("CustomResourceDefinition")) if "frr" in name] == []


def test_restarting_and_moving(lab, note):
    lab.add_nodes(node("node-4", {"rack": "b"}))
    app, address = routing(lab, FRR | {"speaker-node-selector": "rack=a"}, ["node-1", "node-2"])
    go_through(lab, app, note, {"log-level": "debug"}, "restart")
    go_through(lab, app, note, {"speaker-node-selector": "rack=b"}, "move")
    wait_for_senders(lab, address, ["node-3", "node-4"])
    assert names(lab.api.list("FRRConfiguration")) == ["metallb-node-3", "metallb-node-4"]
