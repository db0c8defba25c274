import pytest

from .helpers import DUAL_RANGE, RELEASES, add_service, addresses, announced, deploy


@pytest.mark.parametrize("release", RELEASES)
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
