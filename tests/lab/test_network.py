import base64
import json

from lab.hooks import CHECKOUT
from lab.juju import SECRET_URI

from ..samples import network, override, peer, pool, resource
from .helpers import (
    EDGE_TAINT,
    HOME,
    RANGE,
    add_service,
    admit,
    assert_active,
    assert_held,
    install,
    label,
    names,
    thing,
    without_record,
)

NO_IPRANGE = {"iprange": ""}
EVERYTHING = resource("L2Advertisement", "all")


def addresses(lab):
    return {p["metadata"]["name"]: p["spec"]["addresses"] for p in lab.api.list("IPAddressPool")}


def password(lab, name):
    secret = lab.api.get("Secret", name, HOME)
    assert secret["type"] == "kubernetes.io/basic-auth"
    return base64.b64decode(secret["data"]["password"]).decode()


def test_edge_nodes_announce_one_pool_on_one_interface(lab, app):
    options = {"speaker-node-selector": "edge=true", "speaker-tolerations": EDGE_TAINT}
    app.deploy(
        options | {"iprange": RANGE, "l2-interfaces": "eth1", "l2-node-selector": "edge=true"}
    )
    assert_active(app)
    assert lab.nodes_with("speaker") == ["edge-1", "edge-2"]
    assert lab.api.get("L2Advertisement", "net-metallb", HOME)["spec"] == {
        "ipAddressPools": ["net-metallb"],
        "interfaces": ["eth1"],
        "nodeSelectors": [{"matchLabels": {"edge": "true"}}],
    }
    add_service(lab, "web", "192.0.2.1", on="work-1")
    (web,) = app.action("diagnose").data["services"]
    assert (web["announcers"], web["problem"]) == (["edge-1", "edge-2"], "")

    assert_held(app, app.config({"l2-node-selector": "disk=ssd"}), "l2-node-selector:", "disk=ssd")
    app.config({"l2-node-selector": None, "l2-interfaces": None})
    assert list(lab.api.get("L2Advertisement", "net-metallb", HOME)["spec"]) == ["ipAddressPools"]


def test_two_racks_each_with_its_own_peer_and_password(lab, app):
    for name, rack in (("work-1", "a"), ("work-2", "b")):
        label(lab, name, {"rack": rack})
    racks = (CHECKOUT / "examples" / "bgp-racks.yaml").read_text()
    run = install(app, NO_IPRANGE | {"network-config": racks, "bgp-passwords": SECRET_URI})
    assert_held(app, run, f"`juju grant-secret {SECRET_URI} metallb`")

    app.secret = {"rack-a": "s3cret-one", "rack-b": "s3cret-two", "unused": "s3cret-spare"}
    app.hook()
    assert app.status == ("active", "controller 1/1 ready, speaker 3/3 ready, 2 pools")
    assert names(lab.api.list("BGPPeer")) == ["rack-a", "rack-b"]
    assert (password(lab, "rack-a"), password(lab, "rack-b")) == ("s3cret-one", "s3cret-two")
    assert not lab.api.get("Secret", "unused", HOME)
    add_service(
        lab, "site", "203.0.113.17", on="work-1", annotations={"metallb.io/address-pool": "public"}
    )
    add_service(lab, "wiki", "198.51.100.1", on="work-2", local=True)
    found = {
        each["name"]: (each["pool"], each["announcers"])
        for each in app.action("diagnose").data["services"]
    }
    assert found == {
        "apps/site": ("public", ["work-1", "work-2"]),
        "apps/wiki": ("internal", ["work-2"]),
    }
    idle = app.hook()
    assert (idle.writes, len(idle.requests) <= 30, len(idle.commands) <= 15) == ([], True, True)

    app.secret = {"rack-a": "s3cret-new", "rack-b": "s3cret-two"}
    assert app.action("preview").data["writes"] == ["Secret rack-a"]
    assert app.hook("secret-changed").writes == ["patch secrets/rack-a"]
    assert password(lab, "rack-a") == "s3cret-new"

    # The missing key holds the change, and the other password rotates all the same.
    app.secret = {"rack-a": "s3cret-newer"}
    assert app.hook("secret-changed").writes == ["patch secrets/rack-a"]
    assert app.status[0] == "blocked"
    assert f"juju update-secret {SECRET_URI} rack-b=" in app.action("reconcile").failure
    assert (password(lab, "rack-a"), password(lab, "rack-b")) == ("s3cret-newer", "s3cret-two")
    said = json.dumps([[run.commands, run.output] for run in app.history])
    assert "s3cret" not in said
    assert base64.b64encode(b"s3cret").decode() not in said


def test_a_peer_may_name_a_secret_that_exists(lab, app):
    install(app)
    run = app.config(network(peer(passwordSecret={"name": "theirs"})))
    assert_held(app, run, "BGPPeer router", "no password theirs")
    assert "juju add-secret" in app.action("reconcile").failure
    secret = thing(
        "Secret", "theirs", HOME, type="kubernetes.io/basic-auth", stringData={"password": "x"}
    )
    made = lab.api.create(secret)
    app.hook()
    assert_active(app)
    app.config({"network-config": None})
    assert (lab.api.list("BGPPeer"), lab.api.get("Secret", "theirs", HOME)) == ([], made)


def test_an_export_pastes_back_and_others_resources_stay(lab, app):
    install(
        app,
        NO_IPRANGE
        | network(pool("ours", RANGE), EVERYTHING, peer(), resource("Community", "none")),
    )
    kinds = "ipaddresspools,l2advertisements,bgppeers,communities"
    app.config({"network-config": lab.kubectl("get", kinds, "-n", HOME, "-o", "yaml")})
    assert_active(app)
    assert app.hook().writes == []

    theirs = admit(lab, pool("theirs", "198.51.100.0/28"))
    run = app.config(network(pool("ours", "198.51.100.8/29")))
    assert_held(app, run, "IPAddressPool ours", "overlaps 198.51.100.0/28 of pool theirs")
    assert_held(
        app, app.config(network(pool("theirs", RANGE))), "does not own IPAddressPool theirs"
    )
    app.config(network(resource("L2Advertisement", "other", ipAddressPools=["theirs"])))
    assert lab.api.list("IPAddressPool") == [theirs]
    assert (names(lab.api.list("L2Advertisement")), lab.api.list("BGPPeer")) == (["other"], [])


def test_pools_can_be_renamed_and_can_swap_ranges(lab, app):
    a, b, c = "192.0.2.0/28", "192.0.2.16/28", "192.0.2.32/28"
    install(app, NO_IPRANGE | network(pool("one", a, c), pool("two", b), EVERYTHING))
    add_service(lab, "web", "192.0.2.33")
    for wanted in ({"one": [b, c], "two": [a]}, {"one": [b, c], "three": [a]}):
        app.config(network(*(pool(name, *ranges) for name, ranges in wanted.items()), EVERYTHING))
        assert_active(app)
        assert addresses(lab) == wanted

    assert_held(app, app.config(network(pool("one", b), EVERYTHING)), "apps/web (192.0.2.33)")
    assert_held(app, app.config(network(pool("one", b, c))), "apps/web has no announcer now")

    # A pool in use is swapped between a pause of the controller and its return.
    renamed = network(pool("renamed", b, c), EVERYTHING)
    assert (
        "IPAddressPool one" in app.action("preview", config=json.dumps(renamed)).data["deletions"]
    )
    assert without_record(app.config(renamed)) == [
        "patch deployments/controller",
        "delete ipaddresspools/one",
        "patch ipaddresspools/renamed",
        "delete ipaddresspools/three",
        "patch deployments/controller",
    ]
    assert addresses(lab) == {"renamed": [b, c]}


def test_a_pool_that_covers_a_node_is_held(lab, app):
    address = lab.api.get("Node", "work-2")["status"]["addresses"][0]["address"]
    assert_held(app, install(app, {"iprange": address}), "iprange:", f"work-2 ({address})")


def test_leaving_frr_is_refused_while_someone_needs_it(lab, app):
    install(app, override(backend="frr"))
    admit(lab, resource("BFDProfile", "theirs"))
    run = app.config({"manifest-override": None})
    assert_held(app, run, "BFDProfile theirs", "needs FRR", "bgp-backend")


def test_the_advice_for_a_change_of_graceful_restart_works(lab, app):
    def routing(**spec):
        return network(peer(**spec), pool("main", RANGE), resource("BGPAdvertisement", "main"))

    add_service(lab, "web", "192.0.2.1", on="work-1")
    install(app, {"iprange": "", "bgp-backend": "frr-k8s", **routing(enableGracefulRestart=False)})
    assert_held(app, app.config(routing(enableGracefulRestart=True)), "remove the field first")
    for spec in ({}, {"enableGracefulRestart": True}):
        app.config(routing(**spec))
        assert app.status[0] != "blocked", app.status
    assert lab.api.get("BGPPeer", "router", HOME)["spec"]["enableGracefulRestart"]
