"""The indexed and cached parts give what the obvious, slow way gives."""

import ipaddress

from hypothesis import given
from hypothesis import strategies as st

from lab.cluster import node
from lab.memory import managed
from lab.memory.cluster import MemoryCluster
from metallb_charm.kube import fields, selectors
from metallb_charm.kube.scheduling import Node
from metallb_charm.metallb.addresses import parse_range
from metallb_charm.metallb.components import Component
from metallb_charm.metallb.pools import Pools
from metallb_charm.metallb.reach import Reach
from metallb_charm.metallb.services import Service

from .. import oracle
from ..samples import peer, pool, resource

LABELS = st.dictionaries(st.sampled_from("ab"), st.sampled_from(["x", "y", ""]))
BY_LABELS = st.lists(st.fixed_dictionaries({"matchLabels": LABELS}), max_size=2)
EXPRESSION = st.fixed_dictionaries(
    {
        "key": st.sampled_from("ab"),
        "operator": st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist"]),
        "values": st.lists(st.sampled_from("xyz"), min_size=1, max_size=2),
    }
)
SELECTOR = st.fixed_dictionaries(
    {}, optional={"matchLabels": LABELS, "matchExpressions": st.lists(EXPRESSION, max_size=2)}
)


def matches(selector, labels):
    def holds(test):
        is_listed = labels.get(test["key"]) in test["values"]
        answers = {"In": is_listed, "NotIn": not is_listed, "Exists": test["key"] in labels}
        return answers.get(test["operator"], test["key"] not in labels)

    has_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(map(holds, selector.get("matchExpressions", [])))


@given(st.lists(LABELS, max_size=5), st.lists(st.lists(SELECTOR, max_size=3), max_size=3))
def test_an_index_selects_what_trying_each_does(labels, queries):
    named = {str(number): each for number, each in enumerate(labels)}
    index = selectors.Index(named)
    for query in queries:
        found = {n for n in named if not query or any(matches(each, named[n]) for each in query)}
        assert index.select(query) == found


# Addresses across the end of a /24, and the IPv6 addresses with the same numbers.
FOURS = [ipaddress.ip_address("198.18.0.253") + n for n in range(6)]
ADDRESSES = [*FOURS, *(ipaddress.IPv6Address(int(each)) for each in FOURS[:3])]
OWNERS = st.lists(st.sampled_from(["", "p", "q", "r"]), min_size=9, max_size=9)


def pools_of(owners, **spec):
    """Neighbours in one pool make one range."""
    ranges = []
    for owner, address in zip(owners, ADDRESSES, strict=True):
        if ranges and ranges[-1][0] == owner and ranges[-1][2] + 1 == address:
            ranges[-1][2] = address
        else:
            ranges.append([owner, address, address])
    return [
        pool(name, *(f"{first}-{last}" for owner, first, last in ranges if owner == name), **spec)
        for name in sorted(set(owners) - {""})
    ]


@given(OWNERS, st.booleans(), st.lists(st.integers(0, 5), min_size=2, max_size=2).map(sorted))
def test_pools_find_what_a_scan_finds(owners, avoids, ends):
    pools = Pools(pools_of(owners, avoidBuggyIPs=avoids))
    for owner, address in zip(owners, ADDRESSES, strict=True):
        is_avoided = avoids and str(address).endswith((".0", ".255"))
        found = pools.holding(address)
        assert (found.name if found else "") == ("" if is_avoided else owner)
    first, last = ends
    touched = pools.overlapping(parse_range(f"{FOURS[first]}-{FOURS[last]}"))
    assert {each.name for each in touched} == set(owners[first : last + 1]) - {""}


@given(
    st.lists(LABELS, min_size=3, max_size=3),
    st.lists(st.sampled_from("012"), unique=True),
    st.lists(SELECTOR, max_size=2),
    BY_LABELS,
    LABELS,
)
def test_a_reservation_admits_whom_it_names(namespaces, named, by_namespace, by_service, labels):
    known = {str(number): each for number, each in enumerate(namespaces)}
    reserved = {"namespaces": named, "namespaceSelectors": by_namespace}
    made = pool("p", "192.0.2.0/28", serviceAllocation={**reserved, "serviceSelectors": by_service})
    pools = Pools([made], lambda: known)
    allowed = {n for n in known if n in named or any(matches(s, known[n]) for s in by_namespace)}
    is_chosen = not by_service or any(matches(each, labels) for each in by_service)
    for namespace in known:
        metadata = {"name": "web", "namespace": namespace, "labels": labels}
        service = Service.from_object({"kind": "Service", "metadata": metadata})
        expected = is_chosen and (namespace in allowed or not allowed)
        assert pools.admits(pools.named["p"], service) == expected


ADVERTISEMENT = st.tuples(
    st.sampled_from(["L2Advertisement", "BGPAdvertisement"]),
    st.fixed_dictionaries(
        {},
        optional={
            "ipAddressPools": st.lists(st.sampled_from("pqr"), max_size=2),
            "ipAddressPoolSelectors": BY_LABELS,
            "nodeSelectors": BY_LABELS,
            "serviceSelectors": BY_LABELS,
            "peers": st.lists(st.sampled_from("012"), max_size=2),
        },
    ),
)
PEER = st.fixed_dictionaries(
    {"peerAddress": st.sampled_from(["203.0.113.1", "2001:db8::1"]), "nodeSelectors": BY_LABELS}
)
NODE = st.tuples(LABELS, st.booleans())
SERVICE = st.tuples(
    st.sampled_from(ADDRESSES), LABELS, st.booleans(), st.sets(st.sampled_from("012"))
)


@given(
    st.tuples(OWNERS, LABELS),
    st.lists(ADVERTISEMENT, min_size=1, max_size=3),
    st.lists(PEER, max_size=2),
    st.lists(NODE, min_size=3, max_size=3),
    st.lists(SERVICE, min_size=1, max_size=4),
    st.sampled_from(["native", "frr-k8s"]),
    st.sampled_from([[], ["--ignore-exclude-lb"]]),
)
def test_reach_agrees_with_the_oracle(pools, advertised, peers, nodes, services, backend, args):
    for kind, spec in advertised:
        if kind == "L2Advertisement":
            spec.pop("peers", None)
    objects = [
        *pools_of(pools[0]),
        *(resource(kind, str(n), **spec) for n, (kind, spec) in enumerate(advertised)),
        *(peer(str(n), **spec) for n, spec in enumerate(peers)),
    ]
    objects[0]["metadata"]["labels"] = pools[1]
    memory = MemoryCluster(*objects)
    for number, (labels, is_excluded) in enumerate(nodes):
        memory.put(node(str(number), labels | ({oracle.EXCLUDE: ""} if is_excluded else {})))
    for number, (address, labels, is_local, hosts) in enumerate(services):
        memory.add_service(str(number), str(address), on=hosts, local=is_local, labels=labels)
    env = [{"name": "METALLB_NODE_NAME"}, {"name": "METALLB_BGP_TYPE", "value": backend}]
    container = {"image": "metallb/speaker:v0.16.1", "args": args, "env": env}
    speaker = Component({"kind": "Pod", "spec": {"containers": [container]}})
    reach = Reach(objects, speaker, list(map(Node.from_object, memory.all("Node"))))
    world = oracle.World(memory.all)
    speakers = [oracle.speaker_of(container, name, "") for name in world.nodes]
    for service in map(Service.from_object, memory.all("Service")):
        name, (address,) = service.name, service.addresses
        found = reach.announcers(service, address, world.endpoints[name])
        elected = {found.elected(service)} - {""}
        assert elected == world.answering(name, str(address), speakers)
        assert elected | found.bgp == world.announcers(name, str(address), speakers, is_frr_up=True)
        assert bool(found) != bool(found.cause)


@given(
    st.lists(ADVERTISEMENT, min_size=1, max_size=3),
    st.lists(PEER, max_size=3),
    st.lists(st.tuples(st.sampled_from("012"), PEER), min_size=1, max_size=4),
    st.lists(LABELS, min_size=3, max_size=3),
    st.sampled_from(["native", "frr-k8s"]),
)
def test_a_reach_given_a_peer_is_as_one_built_anew(advertised, peers, edits, nodes, backend):
    objects = [pool("p", "192.0.2.0/28", "2001:db8::/120"), pool("q", "192.0.2.16/28")]
    objects += [resource(kind, str(n), **spec) for n, (kind, spec) in enumerate(advertised)]
    named = {str(n): peer(str(n), **spec) for n, spec in enumerate(peers)}
    env = [{"name": "METALLB_NODE_NAME"}, {"name": "METALLB_BGP_TYPE", "value": backend}]
    container = {"image": "metallb/speaker:v0.16.1", "env": env}
    speaker = Component({"kind": "Pod", "spec": {"containers": [container]}})
    nodes = [Node(str(number), labels) for number, labels in enumerate(nodes)]
    service = Service.from_object({"kind": "Service", "metadata": {"name": "web"}})
    addresses = list(map(ipaddress.ip_address, ["192.0.2.1", "2001:db8::1", "192.0.2.17"]))

    def answers(reach):
        return {address: reach.announcers(service, address) for address in addresses}

    reach = Reach([*objects, *named.values()], speaker, nodes)
    for name, spec in edits:
        before, named[name] = answers(reach), peer(name, **spec)
        narrowed, after = reach.put_peer(named[name]), answers(reach)
        assert after == answers(Reach([*objects, *named.values()], speaker, nodes))
        losers = [address for address in addresses if before[address].bgp - after[address].bgp]
        assert {reach.pools.holding(address).name for address in losers} <= narrowed


SOME_LABELS = st.dictionaries(st.sampled_from("ab"), st.sampled_from(["x", "y", ""]), min_size=1)
WORDS = st.sampled_from(["one", "two"])
CONTAINER = st.fixed_dictionaries(
    {"name": WORDS}, optional={"image": WORDS, "args": st.lists(WORDS, min_size=1, max_size=2)}
)
SPEC = st.fixed_dictionaries(
    {"containers": st.lists(CONTAINER, min_size=1, max_size=2, unique_by=lambda c: c["name"])},
    optional={
        "hostname": WORDS,
        "nodeSelector": SOME_LABELS,
        "overhead": SOME_LABELS,
    },
)


@given(SPEC, SPEC, st.none() | SOME_LABELS, st.booleans())
def test_changes_are_foreseen_exactly_where_an_apply_makes_some(first, second, theirs, is_same):
    def pod(spec):
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}

    live = managed.apply({}, pod(first), "us", "")
    if theirs:
        live = managed.update(live, {"spec": {"overhead": theirs}}, "them", "")
    wanted = pod(first if is_same else second)
    (owned,) = (each["fieldsV1"] for each in fields.entries(live) if each["manager"] == "us")
    foreseen = {change.path[1] for change in fields.changes(live, wanted, owned)}
    before, after = live["spec"], managed.apply(live, wanted, "us", "")["spec"]
    assert foreseen == {name for name in before | after if before.get(name) != after.get(name)}


TREES = st.recursive(st.just({}), lambda below: st.dictionaries(st.sampled_from("abc"), below))


@given(TREES, TREES)
def test_a_union_of_fields_has_the_leaves_of_both(one, other):
    def leaves(tree, path=()):
        for step, below in tree.items():
            yield from leaves(below, (*path, step)) if below else [(*path, step)]

    found = {path[:-1] if path[-1] == "." else path for path in leaves(fields.union(one, other))}
    assert found == {*leaves(one), *leaves(other)}
