"""Moving in from Helm, and rearranging pools in use, as the wire hears it."""

import threading
from contextlib import contextmanager
from itertools import product

import pytest

from lab.api import eventually
from lab.juju import SECRET_URI, Application
from metallb_charm.metallb import components

from .. import charts
from ..lab.helpers import HOME, RANGE, admit, names
from ..lab.importing import imported
from ..samples import network, peer, pool, resource
from .helpers import LIMIT, addresses, assert_unheard, deploy, serve, use_slow_pulls

ADVERTISEMENTS = [resource(kind, "all") for kind in ("L2Advertisement", "BGPAdvertisement")]
SERVICES = ("a", "b", "c", "d")


def workloads(lab):
    return components.among([*lab.api.list("Deployment", HOME), *lab.api.list("DaemonSet", HOME)])


def wait_until_rolled_out(lab):
    eventually(lambda: all(each.is_settled for each in workloads(lab)), "the rollouts", 120)


@contextmanager
def counting_controllers(lab):
    """Gives the numbers of controller pods that were seen at once."""
    counts, stop = set(), threading.Event()

    def watch():
        while not stop.wait(0.2):
            pods = components.among(lab.api.list("Pod", HOME))
            counts.add(sum(each.role == components.CONTROLLER for each in pods))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield counts
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("release", ["likeness", pytest.param("v0.15.3", marks=pytest.mark.charts)])
def test_adopting_helm_is_no_louder_than_a_rolling_restart(lab, helm, tmp_path, release, note):
    likeness = charts.write_chart(tmp_path, charts.like_a_chart())
    chart = likeness if release == "likeness" else charts.official(release)
    where = ("--namespace", HOME, "--kubeconfig", lab.api.kubeconfig)
    helm("install", "metallb", chart, *where, "--create-namespace", values=charts.NATIVE)
    wait_until_rolled_out(lab)
    router = lab.add_router(password="hunter2")
    # That password moves into a Secret, which resets its sessions. This router's see only restarts.
    steady = lab.add_router("10.0.1.2")
    peers = [
        peer(peerAddress=router.address, password="hunter2"),
        peer("steady", peerAddress=steady.address),
    ]
    for each in (pool("office", RANGE), *peers, *ADVERTISEMENTS):
        admit(lab, each)
    served = [serve(lab, name) for name in SERVICES]
    routes = list(product(served, (router.address, steady.address)))
    eventually(lambda: all(len(lab.wire.announcers(*route)) == 3 for route in routes))
    use_slow_pulls(lab)

    app = Application(lab, has_juju_exec=True)
    app.secret = {"peer-router": "hunter2"}
    app.provision(imported("--kubeconfig", lab.api.kubeconfig) | {"bgp-passwords": SECRET_URI})
    app.hook("install")
    with lab.wire.record() as adoption, counting_controllers(lab) as controllers:
        app.action("adopt")
        assert app.settle()[0] == "active", app.status
    with lab.wire.record() as restart:
        lab.kubectl("-n", HOME, "rollout", "restart", "daemonset/speaker")
        wait_until_rolled_out(lab)

    note(adoption, "adoption")
    note(restart, "rolling restart")
    assert max(controllers) == 1
    # Layer 2 is silent while a speaker that has won an address starts, in any restart.
    assert_unheard(adoption, limit=max(LIMIT, restart.longest_silence))
    for sample, address in product(adoption.samples, served):
        assert len(sample.announcers[address, steady.address]) >= 2, str(adoption)
    assert all(
        name.startswith(("speaker-", "controller-")) for name in names(lab.api.list("Pod", HOME))
    )


def test_pools_in_use_are_renamed_split_and_merged(lab, note):
    app = deploy(lab)
    for name in SERVICES:
        serve(lab, name)
    before = {name: addresses(lab, name) for name in SERVICES}
    halves = [pool("low", "192.0.2.0/31"), pool("high", "192.0.2.2-192.0.2.15")]
    for pools in ([pool("office", RANGE)], halves, [pool("merged", RANGE)]):
        wanted = names(pools)
        advertisement = resource("L2Advertisement", "named", ipAddressPools=wanted)
        with lab.wire.record() as recording:
            app.config({"iprange": None, **network(*pools, advertisement)})
            assert app.settle()[0] == "active", app.status
        note(recording, " and ".join(wanted))
        assert names(lab.api.list("IPAddressPool")) == wanted
        assert {name: addresses(lab, name) for name in SERVICES} == before
        assert_unheard(recording)
