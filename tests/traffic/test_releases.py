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
    assert_went_through,
    change,
    deploy,
    serve,
    serve_several,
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
