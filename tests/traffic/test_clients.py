"""What clients feel of a change, against what `preview` said they would."""

import time
from contextlib import ExitStack

import pytest
import yaml

from lab.api import eventually
from lab.traffic.clients import LONG_LIVED
from lab.traffic.network import ROUTER_ADDRESS
from lab.traffic.wire import LAYER2

from ..lab.helpers import label
from ..samples import network, peer, pool, resource
from .helpers import DUAL_RANGE, LIMIT, NODES, assert_went_through, change, deploy, serve

ROUTED = [
    pool("routed", "198.51.100.0/28", autoAssign=False),
    peer(peerAddress=ROUTER_ADDRESS),
    resource("BGPAdvertisement", "routed", ipAddressPools=["routed"]),
]
THROUGH_THE_ROUTER = {"annotations": {"metallb.io/address-pool": "routed"}, "via": ROUTER_ADDRESS}
# By name, and then each is made once more as a `Local` Service.
SERVICES = {"near": {}, "other": {}, "six": {"ipFamilies": ["IPv6"]}, "far": THROUGH_THE_ROUTER}


@pytest.fixture
def site(lab):
    """The application, and the name of the Service at each address, by where its clients are."""
    lab.add_router()
    app = deploy(lab, {"iprange": DUAL_RANGE, **network(*ROUTED)})
    names = {LAYER2: {}, ROUTER_ADDRESS: {}}
    for name, given in SERVICES.items():
        for suffix in ("", "-local"):
            spec = {"selector": {"run": "near"}, "local": bool(suffix), **given}
            address = serve(lab, name + suffix, NODES if name + suffix == "near" else (), **spec)
            names[given.get("via", LAYER2)][address] = f"apps/{name}{suffix}"
    for address in names[ROUTER_ADDRESS]:
        eventually(lambda a=address: lab.wire.announcers(a, ROUTER_ADDRESS) == set(NODES))
    return app, names


def feel(lab, site, note, options):
    """Make a change. Returns the Services whose connections were reset, and those foretold."""
    app, names = site
    preview = app.action("preview", config=yaml.safe_dump(options)).data
    foretold = {row["name"] for row in preview["services"] if row["resets_connections"]}
    assert bool(foretold) == ("will be reset" in str(preview["warnings"]))
    with ExitStack() as stack:
        felt = {via: stack.enter_context(lab.clients(list(names[via]), via)) for via in names}
        outcome = change(lab, app, options)
    note(outcome.heard, f"{options}: {'; by BGP '.join(map(str, felt.values()))}")
    assert_went_through(outcome)
    for each in felt.values():
        assert each.warm.made
        assert each.failed <= each.warm.made / 100, str(each)
    reset = {names[via][a] for via in names for a, count in felt[via].resets.items() if count}
    return reset, foretold


def test_preview_names_the_services_whose_connections_are_reset(lab, site, note):
    everyone = {name for names in site[1].values() for name in names.values()}
    on_layer2 = set(site[1][LAYER2].values())

    reset, foretold = feel(lab, site, note, {"log-level": "debug"})
    assert foretold == everyone
    assert reset > on_layer2

    for name in NODES:
        label(lab, name, {"all": "yes"})
    assert feel(lab, site, note, {"speaker-node-selector": "all=yes"}) == (set(), set())

    reset, foretold = feel(lab, site, note, {"speaker-node-selector": "rack=a"})
    assert reset <= foretold < everyone
    assert reset & on_layer2 == foretold & on_layer2 != set()


def test_clients_feel_an_outage(lab):
    deploy(lab, {"speaker-node-selector": "rack=b", "controller-node-selector": "rack=a"})
    address = serve(lab, "web", ["node-3"])
    with lab.clients([address]) as felt:
        time.sleep(1)
        assert (felt.reset, felt.failed) == (0, 0)
        lab.reboot("node-3")
        time.sleep(LIMIT)
        eventually(lambda: felt.reset == LONG_LIVED, "each connection to break")
    assert felt.warm.failed
    assert felt.cold.failed
