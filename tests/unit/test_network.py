import pytest
import yaml

from metallb_charm.change.guards import configuration
from metallb_charm.errors import ConfigError

from ..samples import network, override, peer, pool, rendered, resource

POOL = pool("p", "192.0.2.0/28")
SIX = pool("six", "2001:db8::/120")
FRR = override(backend="frr")


def check(*resources, **options):
    desired = rendered(network(*resources) | options)
    configuration.check_offline(desired, is_complete=True)
    return desired.network


def bgp(**spec):
    return resource("BGPAdvertisement", "bgp", **spec)


def aliases(name="c", **values):
    return resource(
        "Community", name, communities=[{"name": k, "value": v} for k, v in values.items()]
    )


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        (
            [POOL, {"apiVersion": "v1", "kind": "ConfigMap"}],
            r"document 2 \(ConfigMap\): kind must be",
        ),
        ([{"kind": "List", "item": [POOL]}], "List without `items`"),
        ([POOL, POOL], "document 2 .*already used by document 1"),
        ([{**POOL, "metadata": {"name": "p", "namespace": "x"}}], "metadata.namespace is 'x'"),
        ([{**POOL, "metadata": {"nmae": "p"}}], "metadata.nmae is not a known field"),
        ([{**POOL, "apiVersion": "v1"}], "apiVersion must be metallb.io/v1beta1"),
        (
            [pool("p", "192.0.2.1/32", autoassign=False)],
            r"\(IPAddressPool p\): spec.autoassign .* autoAssign",
        ),
        (
            [pool("p", "192.0.2.1/32", autoAssign="false")],
            "spec.autoAssign: 'false' must be true or false",
        ),
        (
            [resource("IPAddressPool", "p", addresses="192.0.2.0/24")],
            "spec.addresses must be a list",
        ),
        ([pool("p")], "spec.addresses needs at least 1"),
        ([pool("p", "192.0.2.9-192.0.2.1")], r"spec.addresses\[0\]: .* reversed"),
        ([POOL, pool("q", "192.0.2.8/29")], "overlaps 192.0.2.0/28 of pool p"),
        ([peer(myASN="one")], "spec.myASN: 'one' must be a whole number"),
        ([peer(peerPort=20000)], "at most 16384"),
        ([peer(peerAddress="router.example")], "not an IP address"),
        ([peer(holdTime="90")], "like 90s"),
        ([peer(holdTime="2s")], "at least 3s"),
        ([peer(peerASN=0)], "exactly one of spec.peerASN"),
        ([peer(password="a", passwordSecret={"name": "b"})], "both set"),
        (
            [peer(nodeSelectors=[{"matchExpressions": [{"key": "a", "operator": "Is"}]}])],
            "operator",
        ),
        ([bgp(communities=["typo"])], "no Community defines the alias 'typo'"),
        ([bgp(communities=["1:65536"])], "not a community"),
        ([aliases(a="1:1"), aliases("d", a="1:2")], "defined twice"),
        ([POOL, bgp(aggregationLength=24)], "use 28 to 32"),
        ([POOL, bgp(ipAddressPools=["p", "p"])], "twice"),
    ],
)
def test_refusals(resources, message):
    with pytest.raises(ConfigError, match=f"^network-config: .*{message}"):
        check(*resources)


@pytest.mark.parametrize(
    "resources",
    [
        [resource("BFDProfile", "unused")],
        [peer(vrf="red")],
        [peer(keepaliveTime="10s")],
        [peer(enableGracefulRestart=True)],
        [SIX, bgp()],
        [bgp(communities=["large:1:2:3"])],
        [aliases(big="large:1:2:3")],
    ],
)
def test_what_needs_frr(resources):
    with pytest.raises(ConfigError, match=r"needs FRR.*bgp-backend=frr-k8s"):
        check(*resources)
    assert len(check(*resources, **FRR)) == len(resources)


def test_mistakes_that_frr_does_not_forgive():
    with pytest.raises(ConfigError, match="no such BFDProfile"):
        check(peer(bfdProfile="typo"), **FRR)
    with pytest.raises(ConfigError, match="echoMode"):
        check(
            SIX,
            bgp(),
            peer(bfdProfile="echo"),
            resource("BFDProfile", "echo", echoMode=True),
            **FRR,
        )


@pytest.mark.parametrize(
    "resources",
    [
        [pool("p", "192.0.2.5/24", "198.51.100.1 - 198.51.100.9")],
        [SIX, POOL, bgp(ipAddressPools=["p"])],
        [peer(keepaliveTime="0s", holdTime="1m30s", disableMP=False, passwordSecret={})],
        [peer(myASN=4200000000), peer("twin")],
        [POOL, bgp(aggregationLength=28, communities=["a", "1:2"]), aliases(a="65535:65282")],
        [resource("L2Advertisement", "l2", nodeSelectors=[{"matchLabels": {"no": "node"}}])],
    ],
)
def test_what_metallb_takes_is_taken_unchanged(resources):
    found = {obj["metadata"]["name"]: obj["spec"] for obj in check(*resources)}
    assert found == {obj["metadata"]["name"]: obj["spec"] for obj in resources}


def test_the_release_decides():
    newer = resource("L2Advertisement", "l2", serviceSelectors=[{}])
    assert check(newer)
    with pytest.raises(ConfigError, match=r"spec\.serviceSelectors needs MetalLB v0.16"):
        check(newer, **{"metallb-release": "v0.15.3"})
    with pytest.raises(ConfigError, match="IPv6"):
        check(SIX, POOL, bgp(ipAddressPools=["p"]), **{"metallb-release": "v0.13.10"})


def test_text_stays_text_and_old_forms_are_brought_forward():
    text = """\
        apiVersion: metallb.io/v1beta1
        kind: BGPPeer
        metadata: {name: r, namespace: metallb-system}
        spec: {myASN: 1, peerASN: 2, peerAddress: 192.0.2.1, password: 0123}
        ---
        apiVersion: metallb.io/v1beta1
        kind: BGPAdvertisement
        metadata: {name: a}
        spec:
          communities:
          - 1234:1
        ---
        apiVersion: metallb.io/v1beta1
        kind: IPAddressPool
        metadata: {name: p}
        spec: {addresses: [198.51.100.1]}
    """
    single, router, advertisement = rendered({"network-config": text}).network
    assert single["spec"]["addresses"] == ["198.51.100.1/32"]
    assert (router["apiVersion"], router["spec"]["password"]) == ("metallb.io/v1beta2", "0123")
    assert advertisement["spec"]["communities"] == ["1234:1"]


def test_the_iprange_pools_name_is_taken():
    with pytest.raises(ConfigError, match="already used by iprange"):
        check(pool("net-metallb", "192.0.2.0/28"), iprange="198.51.100.0/28")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("metallb-native.yaml", "manifest-override=@file"),
        ("<html>404</html>", "not a Kubernetes object"),
        (yaml.dump(POOL), "not a MetalLB manifest"),
        (override(POOL)["manifest-override"], "move it to network-config"),
        (FRR["manifest-override"].replace("hostNetwork: true", "hostNetwork: 7"), "hostNetwork"),
        (FRR["manifest-override"].replace("- addresses", "- [addresses]"), "malformed schema"),
        (
            FRR["manifest-override"].replace("  component:", "  pod-template-hash:"),
            "set by Kubernetes",
        ),
    ],
    ids=range(7),
)
def test_bad_overrides(text, message):
    with pytest.raises(ConfigError, match=f"^manifest-override: .*{message}"):
        rendered({"manifest-override": text})


def test_an_override_keeps_fields_that_are_newer_than_we_are():
    text = FRR["manifest-override"].replace(
        "hostNetwork: true", "hostNetwork: true\n      future: 1"
    )
    text = text.replace("quay.io/metallb/speaker", "metallb/speaker")
    desired = rendered({"manifest-override": text, "image-registry": "m.example"})
    assert desired.speaker["spec"]["template"]["spec"]["future"] == 1
    assert desired.images == [
        "m.example/metallb/controller:v0.16.1",
        "m.example/metallb/speaker:v0.16.1",
    ]
