"""Changes that have no safe order are held, and the hold names the Services."""

from lab.api import eventually

from ..lab.helpers import EXCLUDE, RANGE, admit, label
from ..samples import network, pool, resource
from .helpers import (
    add_service,
    addresses,
    announced,
    assert_held,
    change,
    deploy,
    serve,
)

RESTART_CONTROLLER = {"controller-pod-labels": "restarted=yes"}


def wait_until_refused(lab, name):
    def events():
        found = lab.api.list("Event", "apps")
        return [e for e in found if (e["involvedObject"]["name"], e["type"]) == (name, "Warning")]

    eventually(events, f"MetalLB to refuse {name} an address")


def test_a_restart_while_speakers_reject_someone_elses_resource(lab):
    app = deploy(lab)
    serve(lab, "web")
    admit(lab, resource("BFDProfile", "theirs"))
    assert_held(app, change(lab, app, {"log-level": "debug"}), "web")


def test_announcers_that_cannot_announce(lab):
    app = deploy(lab)
    label(lab, "node-3", {EXCLUDE: ""})
    serve(lab, "web")
    assert_held(app, change(lab, app, {"l2-node-selector": "rack=b"}), "web")

    app.config({"l2-node-selector": None})
    lab.cut("node-3")
    lab.mark_not_ready("node-3")
    label(lab, "node-3", {EXCLUDE: None})
    assert_held(app, change(lab, app, {"l2-node-selector": "rack=b"}), "web")


def test_a_restart_of_the_oldest_controller_with_a_service_pending(lab):
    app = deploy(lab, {"metallb-release": "v0.13.10", "iprange": "192.0.2.1-192.0.2.2"})
    serve(lab, "web-1")
    serve(lab, "web-2")
    add_service(lab, "pending")
    wait_until_refused(lab, "pending")
    assert_held(app, change(lab, app, RESTART_CONTROLLER), "pending")


def test_a_restart_of_the_controller_with_a_service_that_lacks_a_family(lab):
    app = deploy(lab, {"iprange": "192.0.2.1-192.0.2.1,2001:db8::/124"})
    serve(lab, "web")
    assert ":" in serve(lab, "half", ipFamilyPolicy="PreferDualStack")
    assert_held(app, change(lab, app, RESTART_CONTROLLER), "half")


def test_an_upgrade_that_would_wake_annotations(lab):
    app = deploy(lab, {"metallb-release": "v0.13.10"})
    assert (
        serve(lab, "moves", annotations={"metallb.io/loadBalancerIPs": "192.0.2.9"}) != "192.0.2.9"
    )
    serve(lab, "loses", annotations={"metallb.io/address-pool": "absent"})
    assert_held(app, change(lab, app, {"metallb-release": "v0.16.1"}), "moves", "loses")


def test_sending_services_that_share_an_address_to_different_racks(lab):
    main = pool("main", RANGE)
    app = deploy(lab, network(main, resource("L2Advertisement", "all")))
    shared = {"metallb.io/allow-shared-ip": "key", "metallb.io/loadBalancerIPs": "192.0.2.1"}
    apart = []
    for rack, port in (("a", 80), ("b", 443)):
        service = add_service(lab, f"web-{rack}", annotations=shared, port=port)
        lab.api.patch(service, {"metadata": {"labels": {"rack": rack}}})
        announced(lab, f"web-{rack}")
        here = [{"matchLabels": {"rack": rack}}]
        apart.append(resource("L2Advertisement", rack, nodeSelectors=here, serviceSelectors=here))
    assert_held(app, change(lab, app, network(main, *apart)), "web-a", "web-b")


def test_taking_the_address_of_a_service_that_is_not_announced(lab):
    app = deploy(lab)
    serve(lab, "web")
    add_service(lab, "idle", on=[], annotations={"metallb.io/loadBalancerIPs": "192.0.2.9"})
    eventually(lambda: addresses(lab, "idle"), "an address")
    assert_held(app, change(lab, app, {"iprange": "192.0.2.0/29"}), "idle")
