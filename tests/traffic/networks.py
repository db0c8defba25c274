"""Seeded random values of `network-config`, many of them with a mistake."""

from ..samples import peer, pool, resource

RACK_A, RACK_B, NO_NODE = ({"matchLabels": {"rack": rack}} for rack in "abc")
NODE_1 = {"matchLabels": {"kubernetes.io/hostname": "node-1"}}
RANGES = [
    ["192.0.2.0/28"],
    ["192.0.2.64/26", "198.51.100.10-198.51.100.40"],
    ["203.0.113.128/25"],
]


def racks(*values):
    return {"matchExpressions": [{"key": "rack", "operator": "In", "values": list(values)}]}


NODE_SELECTORS = [
    [RACK_A],
    [RACK_B],
    [RACK_A, RACK_B],
    [NO_NODE],
    [NODE_1],
    [{}],
    [racks("b", "c")],
]
# For each kind, the fields that usually do no harm, and those that often do.
USUAL = {
    "IPAddressPool": {"avoidBuggyIPs": [True], "serviceAllocation": [{"namespaces": ["apps"]}]},
    "BGPPeer": {"nodeSelectors": NODE_SELECTORS, "holdTime": ["9s", "1m30s"], "password": ["x"]},
    "L2Advertisement": {"nodeSelectors": NODE_SELECTORS, "interfaces": [["eth0", "eth0"]]},
    "BGPAdvertisement": {
        "nodeSelectors": NODE_SELECTORS,
        "localPref": [0, 50, 150],
        "aggregationLength": [30, 32],
        "aggregationLengthV6": [126],
        "peers": [["peer-0"], ["peer-1"], ["peer-0", "peer-1"]],
        "ipAddressPools": [["pool-0"], ["pool-1"]],
        "ipAddressPoolSelectors": [[{"matchLabels": {"tier": "1"}}]],
    },
}
REPEATS = [[RACK_A, RACK_A], [racks("a", "a")], [racks("a", "b"), racks("b", "a")]]
RISKY = {
    "IPAddressPool": {
        "addresses": [["192.0.2.8/29"], ["2001:db8::/120"], ["10.9.0.0/24", "2001:db8:1::/124"]],
        "serviceAllocation": [{"namespaces": ["a", "a"]}, {"serviceSelectors": REPEATS[1]}],
    },
    "BGPPeer": {
        "myASN": [0, 64501, 64510],
        "peerASN": [0, 64500],
        "peerAddress": ["10.0.1.1", "router", "fd00:10::1"],
        "routerID": ["10.0.0.9", "nine"],
        "sourceAddress": ["10.0.0.11", "10.0.0.0/8"],
        "holdTime": ["0s", "500ms", "2s", "3s"],
        "keepaliveTime": ["0s", "500ms", "10s", "2m"],
        "connectTime": ["0s", "1500ms", "5s"],
        "ebgpMultiHop": [True],
        "vrf": ["red"],
        "bfdProfile": ["bfd"],
        "dynamicASN": ["external"],
        "enableGracefulRestart": [True, False],
        "nodeSelectors": REPEATS,
    },
    "L2Advertisement": {"nodeSelectors": REPEATS, "ipAddressPools": [["pool-0", "pool-0"]]},
    "BGPAdvertisement": {
        "aggregationLength": [24, 27, 33],
        "aggregationLengthV6": [64, 129],
        "communities": [
            ["1:2"],
            ["1:65536"],
            ["large:1:2:3"],
            ["alias"],
            ["1:2", "1:2"],
            ["1:2:3"],
        ],
        "serviceSelectors": [[RACK_A]],
    },
}


def _fill(obj, dice):
    for fields, chance in ((USUAL, 0.35), (RISKY, 0.03)):
        for field, values in fields[obj["kind"]].items():
            if dice.random() < chance:
                obj["spec"][field] = dice.choice(values)


def random_network(dice):
    found = [pool(f"pool-{n}", *RANGES[n]) for n in range(dice.randint(1, 3))]
    for number, each in enumerate(found):
        each["metadata"]["labels"] = {"tier": str(number % 2)}
    found += [peer(f"peer-{n}", peerAddress=f"10.0.{n + 1}.1") for n in range(dice.randint(0, 3))]
    for kind, most in (("L2Advertisement", 1), ("BGPAdvertisement", 3)):
        found += [resource(kind, f"advertisement-{n}") for n in range(dice.randint(0, most))]
    for obj in found:
        _fill(obj, dice)
    if dice.random() < 0.1:
        found.append(resource("BFDProfile", "bfd", echoMode=dice.random() < 0.5))
    for number in range(dice.choice([0, 0, 0, 1, 1, 2])):
        alias = {
            "name": dice.choice(["alias", "other", "third"]),
            "value": dice.choice(["1:1", "1:2", "1:3", "1:4", "large:1:2:3", "one"]),
        }
        found.append(resource("Community", f"community-{number}", communities=[alias]))
    return found
