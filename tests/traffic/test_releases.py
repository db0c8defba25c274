import json
import os
from pathlib import Path

import pytest

from lab.traffic.machine import PROGRAMS_SETTING
from metallb_charm import bundle
from metallb_charm.metallb.releases import Release

from ..lab.helpers import RANGE
from ..samples import network, peer, pool, resource
from .helpers import (
    DUAL_RANGE,
    RELEASES,
    add_service,
    addresses,
    announced,
    assert_held,
    assert_went_through,
    change,
    deploy,
    diagnose,
    diagnose_until,
    disagreements,
    serve,
    serve_several,
    wait_for_silence,
)

# Any that lie beside the bundled ones.
PATCH_RELEASES = sorted(
    folder.name
    for folder in Path(os.environ.get(PROGRAMS_SETTING, "/nonexistent")).glob("v*")
    if bundle.manifest_for(folder.name) not in (None, folder.name)
)


@pytest.mark.parametrize("release", [*RELEASES, *PATCH_RELEASES])
def test_one_selected_node_answers_for_each_address(lab, release):
    options = {"metallb-release": release, "speaker-node-selector": "rack=a", "iprange": DUAL_RANGE}
    app = deploy(lab, options)
    add_service(lab, "anywhere", ["node-3"], ipFamilyPolicy="RequireDualStack")
    add_service(lab, "local", ["node-2", "node-3"], local=True)
    announced(lab, "anywhere")
    local = announced(lab, "local")

    with lab.wire.record() as recording:
        idle = app.hook()

    assert idle.requests
    assert idle.writes == []
    assert app.status[0] == "active"
    assert recording.longest_overlap < 0.5
    assert lab.wire.announcers(local) == {"node-2"}
    ipv4, ipv6 = addresses(lab, "anywhere")
    for address in (ipv4, ipv6):
        assert lab.wire.announcers(address) in ({"node-1"}, {"node-2"})
    assert any("serviceAnnounced" in line for line in lab.logs())
    assert [line for line in lab.logs() if "forbidden" in line.lower()] == []


@pytest.mark.parametrize(
    ("release", "backend"), [(tag, name) for tag in PATCH_RELEASES for name in bundle.backends(tag)]
)
def test_an_upgrade_within_a_minor_version(lab, note, request, release, backend):
    if backend != "native":
        request.getfixturevalue("frr")
    old, new = sorted([release, bundle.manifest_for(release)], key=lambda tag: Release(tag).version)
    router = lab.add_router()
    bgp = [pool("routed", "198.51.100.0/28", autoAssign=False), peer(peerAddress=router.address)]
    bgp.append(resource("BGPAdvertisement", "routed", ipAddressPools=["routed"]))
    options = {"metallb-release": old, "bgp-backend": backend, "iprange": RANGE}
    app = deploy(lab, options | network(*bgp))
    serve_several(lab)
    serve(lab, "routed", loadBalancerIP="198.51.100.1", via=router.address)
    outcome = change(lab, app, {"metallb-release": new})
    note(outcome.heard)
    assert_went_through(outcome)


needs_v0_16_2 = pytest.mark.skipif("v0.16.2" not in PATCH_RELEASES, reason="no build of v0.16.2")


@needs_v0_16_2
def test_preferred_nodes_answer_as_predicted(lab):
    def advertisement(name, *terms, **spec):
        weighted = [{"weight": weight, "preference": {"matchLabels": on}} for weight, on in terms]
        return resource("L2Advertisement", name, preferredNodeSelectors=weighted, **spec)

    a, b, first = {"rack": "a"}, {"rack": "b"}, {"kubernetes.io/hostname": "node-1"}
    app = deploy(lab, {"metallb-release": "v0.16.2"})
    served = serve_several(lab, 6)
    served.append(serve(lab, "local", ["node-1", "node-2"], local=True))
    for advertisements, winners in [
        ([advertisement("one", (50, b))], {"node-3"}),
        ([advertisement("one", (50, b), (30, a), (30, a))], {"node-1", "node-2"}),
        ([advertisement("one", (50, b), (30, a)), advertisement("two", (30, first))], {"node-1"}),
        # An advertisement gives no weight to a node that it does not select.
        (
            [advertisement("one", (90, b), (10, first), nodeSelectors=[{"matchLabels": a}])],
            {"node-1"},
        ),
    ]:
        options = network(*advertisements)
        rows = app.action("preview", config=json.dumps(options)).data["services"]
        predicted = {row["address"]: {row["after"]["layer2"]} for row in rows}
        assert_went_through(change(lab, app, options))
        assert {address: lab.wire.announcers(address) for address in served} == predicted
        assert set().union(*map(predicted.get, served[:-1])) <= winners
        assert diagnose(app)["problems_count"] == 0


@needs_v0_16_2
def test_v0_16_2_silences_a_shared_address_under_service_selectors(lab):
    selecting = resource("L2Advertisement", "some", serviceSelectors=[{}])
    app = deploy(lab, {"iprange": RANGE, **network(selecting)})
    shared = serve(lab, "shared", annotations={"metallb.universe.tf/allow-shared-ip": "key"})
    serve(lab, "plain")
    assert_held(app, change(lab, app, {"metallb-release": "v0.16.2"}), "shared")
    app.action("reconcile", force=True)
    app.settle()
    wait_for_silence(lab, shared)
    announced(lab, "plain")
    diagnose_until(app, lambda found: found["of"]["shared"]["cause"] == "sharing-selected")
    assert disagreements(lab, app) == []
    app.config({"network-config": None})
    announced(lab, "shared")
