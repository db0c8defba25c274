import yaml

from lab.api import eventually
from lab.hooks import CHECKOUT
from lab.juju import SECRET_URI, Application

from ..lab.helpers import RANGE
from ..samples import network, peer, pool, resource
from .helpers import (
    assert_held,
    assert_went_through,
    change,
    deploy,
    listen,
    serve,
)

PASSWORDS = {"rack-a": "first of a", "rack-b": "first of b"}


def wait_for_senders(lab, address, router, nodes):
    eventually(
        lambda: lab.wire.announcers(address, router.address) == nodes, f"routes from {nodes}", 60
    )


def test_two_racks_with_passwords_from_a_juju_secret(lab):
    rack_a = lab.add_router("10.0.1.1", 64501, PASSWORDS["rack-a"])
    rack_b = lab.add_router("10.0.2.1", 64502, PASSWORDS["rack-b"])
    app = Application(lab, has_juju_exec=True)
    app.secret = PASSWORDS
    example = (CHECKOUT / "examples/bgp-racks.yaml").read_text()
    app.provision({"network-config": example, "bgp-passwords": SECRET_URI})
    app.hook("install")
    assert app.settle()[0] == "active"
    address = serve(lab, "web", via=rack_a.address)
    wait_for_senders(lab, address, rack_a, {"node-1", "node-2"})
    wait_for_senders(lab, address, rack_b, {"node-3"})

    with lab.wire.record() as rotation:
        rack_a.password = "second of a"
        rack_a.reload()
        wait_for_senders(lab, address, rack_a, set())
        app.secret = PASSWORDS | {"rack-a": rack_a.password}
        app.hook("secret-changed")
        wait_for_senders(lab, address, rack_a, {"node-1", "node-2"})
    assert rotation.silence(address, rack_b.address) == 0, str(rotation)
    assert app.settle()[0] == "active"

    app.secret = {name: f"{password}\n" for name, password in app.secret.items()}
    assert_went_through(listen(lab, app, lambda: app.hook("secret-changed")))
    app.secret = dict.fromkeys(PASSWORDS, "")
    assert_held(app, listen(lab, app, lambda: app.hook("secret-changed")), "web")


def test_changes_to_the_only_peer(lab, note):
    router = lab.add_router()

    def peering(name="router", **spec):
        session = peer(name, peerAddress=router.address, **spec)
        return network(pool("main", RANGE), session, resource("BGPAdvertisement", "all"))

    app = deploy(lab, peering())
    address = serve(lab, "web", via=router.address)
    wait_for_senders(lab, address, router, {"node-1", "node-2", "node-3"})

    preview = app.action("preview", config=yaml.safe_dump(peering(peerASN=64999)))
    warnings = [
        line
        for text in preview.results.values()
        for line in text.splitlines()
        if "Warning:" in line
    ]
    assert any("session" in line for line in warnings), preview.results

    assert_held(app, change(lab, app, peering(sourceAddress="10.0.9.9")), "web")

    outcome = change(lab, app, peering("renamed"))
    note(outcome.heard, "renamed")
    assert_went_through(outcome)
