"""Rules that span several resources. tests/traffic holds them against MetalLB itself."""

import cProfile
import itertools
import pstats

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metallb_charm.metallb.components import Component
from metallb_charm.metallb.validation import Network

from ..samples import peer, pool, resource

POOL = pool("p", "192.0.2.0/28")
NODES = {"one": {"rack": "a", "disk": "ssd"}, "two": {"rack": "b"}}


def on(**labels):
    return {"nodeSelectors": [{"matchLabels": labels}]}


def racks(*values):
    return {"matchExpressions": [{"key": "rack", "operator": "In", "values": list(values)}]}


def bgp(name="bgp", **spec):
    return resource("BGPAdvertisement", name, **spec)


def problems(resources, release="v0.16.1", backend="native", nodes=None):
    env = [
        {"name": "METALLB_NODE_NAME", "value": "x"},
        {"name": "METALLB_BGP_TYPE", "value": backend},
    ]
    spec = {"containers": [{"image": f"metallb/speaker:{release}", "env": env}]}
    speaker = Component({"kind": "DaemonSet", "spec": {"template": {"spec": spec}}})
    return Network(resources, speaker, nodes=nodes).rejected()


def text(*arguments, **keywords):
    return "\n".join(map(str, problems(*arguments, **keywords)))


def test_a_missing_local_pref_counts_as_zero():
    found = text([POOL, bgp("plain"), bgp("high", localPref=150)])
    assert "localPref 0 (unset) clashes with 150 of BGPAdvertisement high on pool p" in found
    assert not text([POOL, bgp("plain"), bgp("zero", localPref=0)])


@pytest.mark.parametrize(
    ("one", "other", "offline", "on_the_cluster"),
    [
        ({}, {}, True, True),
        (on(rack="a"), on(rack="a"), True, True),
        (on(rack="a"), {}, True, True),
        (on(rack="a"), on(rack="b"), False, False),
        (on(rack="a"), on(disk="ssd"), False, True),
        (on(rack="none"), {}, True, False),
    ],
)
def test_clashes_need_a_common_node(one, other, offline, on_the_cluster):
    advertisements = [POOL, bgp("low", localPref=50, **one), bgp("high", localPref=150, **other)]
    for resources in (advertisements, [peer("one", **one), peer("two", **other)]):
        assert bool(problems(resources, backend="frr")) == offline
        assert bool(problems(resources, backend="frr", nodes=lambda: NODES)) == on_the_cluster


def test_nodes_are_not_read_without_need():
    resources = [
        POOL,
        bgp("a", **on(rack="a")),
        bgp("b"),
        peer(),
        peer("b", peerAddress="10.0.0.1"),
    ]
    assert not problems(resources, backend="frr", nodes=lambda: pytest.fail("read the nodes"))


def test_older_releases_are_stricter():
    twins = [peer("one", **on(rack="a")), peer("two", **on(rack="b"))]
    assert "has the same address" in text(twins, "v0.15.3", "frr")
    lengths = [POOL, bgp("host"), bgp("block", localPref=5, aggregationLength=28)]
    assert "clashes" in text(lengths, "v0.14.9")
    assert not text(lengths, "v0.15.3")


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ([peer(), peer("b", peerAddress="10.0.0.1", myASN=1)], "has another myASN"),
        ([peer(), peer("b", peerAddress="10.0.0.1", routerID="10.0.0.2")], "another routerID"),
        ([peer(), peer("b", myASN=1, vrf="red")], ""),
        ([peer(holdTime="9s", keepaliveTime="10s")], "longer than the hold time"),
        ([peer(keepaliveTime="500ms")], "keepaliveTime is too short"),
        ([peer(connectTime="1500ms")], "whole seconds"),
        ([peer(nodeSelectors=[racks("a", "b"), racks("b", "a")])], "nodeSelectors lists an entry"),
        ([peer(nodeSelectors=[racks("a", "a")])], "values lists an entry twice"),
        ([bgp(aggregationLength=33)], "at most 32"),
        ([bgp(aggregationLength=30, serviceSelectors=[{}])], "keep one"),
    ],
)
def test_rules_of_frr_and_of_single_resources(resources, message):
    found = text(resources, backend="frr")
    assert message in found if message else not found


def subsets(*items):
    return st.lists(st.sampled_from(items), unique=True)


ADVERTISEMENTS = st.tuples(
    subsets("p", "q"),
    subsets("x", "y"),
    subsets("a", "b"),
    st.sampled_from([30, 32]),
    st.integers(0, 1),
)


@given(st.lists(ADVERTISEMENTS, max_size=5))
def test_preferences_clash_just_when_some_pair_does(drawn):
    resources = [POOL, pool("q", "198.51.100.0/28")]
    for number, (pools, peers, places, length, preference) in enumerate(drawn):
        spec = {"ipAddressPools": pools, "peers": peers, "aggregationLength": length}
        spec["nodeSelectors"] = [{"matchLabels": {"rack": each}} for each in places]
        resources.append(bgp(f"bgp-{number}", localPref=preference, **spec))

    def clash(one, other):
        meet = all(
            not a or not b or set(a) & set(b) for a, b in zip(one[:3], other[:3], strict=True)
        )
        return meet and one[3] == other[3] and one[4] != other[4]

    expected = any(itertools.starmap(clash, itertools.combinations(drawn, 2)))
    assert bool(problems(resources)) == bool(problems(resources, nodes=lambda: NODES)) == expected


@pytest.mark.parametrize("choice", ["by name", "by label", "all"])
def test_the_work_grows_with_the_input_and_no_faster(choice):
    def calls(count):
        resources = []
        for n in range(count):
            resources.append(pool(f"p{n}", f"10.{n // 256}.{n % 256}.0/24"))
            resources[-1]["metadata"]["labels"] = {"n": str(n)}
            resources.append(peer(f"r{n}", myASN=n + 1, **on(rack=str(n))))
            chosen = {
                "by name": {"ipAddressPools": [f"p{n}"]},
                "by label": {"ipAddressPoolSelectors": [{"matchLabels": {"n": str(n)}}]},
                "all": {},
            }[choice]
            resources.append(
                bgp(f"a{n}", peers=[f"r{n}"], localPref=n, aggregationLength=24, **chosen)
            )
        with cProfile.Profile() as profile:
            assert not problems(resources, backend="frr")
        return pstats.Stats(profile).total_calls

    assert calls(160) < 9 * calls(20)


@pytest.mark.parametrize(
    ("field", "kind"), [("ipAddressPools", "IPAddressPool"), ("peers", "BGPPeer")]
)
def test_an_unknown_name_is_reported_and_is_not_fatal(field, kind):
    network = Network([bgp(**{field: ["typo"]})], Component({}))
    (problem,) = network.unknown_names()
    assert f"no such {kind}" in str(problem)
    assert not network.rejected()
