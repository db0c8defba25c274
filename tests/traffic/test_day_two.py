"""Node maintenance, pinned addresses and network policies, with MetalLB's own programs."""

import subprocess
import sys

import pytest
import yaml

from lab.api import eventually
from lab.hooks import CHECKOUT

from ..lab.helpers import HOME, RANGE, thing, uids
from ..samples import network, peer, pool, resource
from .helpers import FRR, RELEASES, add_service, addresses, announced, deploy, serve, serve_several

POLICY = "networking.k8s.io/v1"


@pytest.mark.parametrize(
    "release",
    [pytest.param(r, marks=pytest.mark.long if r in RELEASES[1:3] else ()) for r in RELEASES],
)
def test_a_node_in_maintenance_can_be_switched_off_unheard(lab, note, release):
    switch_off_a_node(lab, note, {"metallb-release": release})


@pytest.mark.usefixtures("frr")
def test_so_can_one_with_frr(lab, note):
    switch_off_a_node(lab, note, FRR)


def switch_off_a_node(lab, note, options):
    router = lab.add_router()
    bgp = [peer(peerAddress=router.address), resource("BGPAdvertisement", "all")]
    # In place of a drain, which would move the controller and FRR-K8s's webhook.
    elsewhere = {"controller-node-selector": "kubernetes.io/hostname=node-2"}
    app = deploy(lab, {"iprange": RANGE, **network(*bgp), **elsewhere, **options})
    served = serve_several(lab, on=("node-1", "node-2", "node-3"))
    eventually(lambda: all(len(lab.wire.announcers(a, router.address)) == 3 for a in served))
    busy = {node for address in served for node in lab.wire.announcers(address)}
    leaving = min(busy - {"node-2"})
    pods = uids(lab.api.list("Pod", HOME))

    with lab.wire.record() as heard:
        app.config({"maintenance-nodes": leaving})
        assert app.settle()[0] == "active", app.status
        for address in served:
            assert leaving not in lab.wire.announcers(address)
            assert leaving not in lab.wire.announcers(address, router.address)
        lab.cut(leaving)
        lab.mark_not_ready(leaving)
        app.hook()
    note(heard)
    assert max(heard.longest_silence, heard.longest_overlap) <= 1, str(heard)
    assert app.status[0] == "active", app.status
    assert app.status[1].startswith(f"{leaving} in maintenance; ")
    assert "warning" not in app.status[1]
    assert uids(lab.api.list("Pod", HOME)) == pods

    lab.reconnect(leaving)
    app.config({"maintenance-nodes": ""})
    eventually(lambda: leaving in lab.wire.announcers(served[0], router.address), "its route", 120)


@pytest.mark.parametrize(
    "release",
    [pytest.param(r, marks=pytest.mark.long if r in RELEASES[:3] else ()) for r in RELEASES],
)
def test_pinned_services_get_their_addresses_in_any_order(lab, tmp_path, release):
    deploy(lab, {"metallb-release": release})
    names = ["a", "b", "c"]
    before = {name: serve(lab, name) for name in names}
    command = [sys.executable, "-m", "metallb_charm", "addresses", "--pin"]
    pins = subprocess.check_output(
        [*command, "--kubeconfig", lab.api.kubeconfig], text=True, cwd=CHECKOUT / "src"
    )
    (tmp_path / "pins.yaml").write_text(pins)

    def bare(name):
        given = {"type": "LoadBalancer", "ports": [{"port": 80}], "selector": {"run": name}}
        return thing("Service", name, "apps", spec=given)

    def delete_all():
        for name in names:
            lab.api.delete(lab.api.get("Service", name, "apps"))

    def have_their_addresses():
        return all(addresses(lab, name) == [before[name]] for name in names)

    delete_all()
    (tmp_path / "services.yaml").write_text(yaml.dump_all(map(bare, names)))
    kustomization = {"resources": ["services.yaml"], "patches": [{"path": "pins.yaml"}]}
    (tmp_path / "kustomization.yaml").write_text(yaml.dump(kustomization))
    for service in reversed(list(yaml.safe_load_all(lab.kubectl("kustomize", str(tmp_path))))):
        lab.api.create(service)
        announced(lab, service["metadata"]["name"])
    assert have_their_addresses()

    delete_all()
    for name in reversed(names):
        lab.api.create(bare(name))
        announced(lab, name)
    assert not have_their_addresses()
    lab.kubectl("apply", "--server-side", "--field-manager=pins", "-f", str(tmp_path / "pins.yaml"))
    if release == "v0.13.10":  # it does not try again once an address is set free
        lab.kubectl("-n", HOME, "rollout", "restart", "deployment/controller")
    eventually(have_their_addresses, "the Services to trade addresses")
    assert {name: announced(lab, name) for name in names} == before


def enforce(lab):
    """Act as a network plugin. Every policy in the namespace selects the controller."""
    (controller,) = lab.pods("controller")
    specs = [policy["spec"] for policy in lab.api.list("NetworkPolicy", HOME)]

    def ports(direction):
        return [p["port"] for s in specs for rule in s.get(direction, []) for p in rule["ports"]]

    lab.admit_only(controller, ports("ingress"), ports("egress"))


def test_network_policies_let_metallb_work_where_all_else_is_denied(lab):
    app = deploy(lab)
    deny = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    lab.api.create(thing("NetworkPolicy", "deny-all", HOME, POLICY, spec=deny))
    enforce(lab)
    add_service(lab, "web")
    faults = app.action("diagnose").data["faults"]
    assert "NetworkPolicy deny-all blocks the controller's" in str(faults)
    assert addresses(lab, "web") == []
    app.config(network(pool("more", "198.51.100.0/28", autoAssign=False)))
    assert "NetworkPolicy deny-all blocks the controller's" in app.status[1]

    app.config({"network-policies": True})
    enforce(lab)
    eventually(lambda: addresses(lab, "web"), "the controller to reconnect", 120)
    assert app.settle()[0] == "active", app.status
    assert lab.api.get("IPAddressPool", "more", HOME)
    announced(lab, "web")
