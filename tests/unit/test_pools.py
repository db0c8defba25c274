import ipaddress

from hypothesis import given
from hypothesis import strategies as st

from metallb_charm.change import network
from metallb_charm.metallb import pools
from metallb_charm.metallb.services import Service

from ..samples import pool

# Which pool, if any, each of six addresses is in.
LAYOUTS = st.lists(st.sampled_from([None, "a", "b", "c"]), min_size=6, max_size=6)


def build(layout):
    return [
        pool(name, *(f"192.0.2.{n}/32" for n, owner in enumerate(layout) if owner == name))
        for name in sorted(set(layout) - {None})
    ]


def service(*addresses, namespace="apps", labels=None, annotations=None):
    metadata = {
        "name": addresses[0],
        "namespace": namespace,
        "labels": labels,
        "annotations": annotations,
    }
    status = {"loadBalancer": {"ingress": [{"ip": each} for each in addresses]}}
    return Service.from_object({"kind": "Service", "metadata": metadata, "status": status})


@given(LAYOUTS, LAYOUTS)
def test_writes_never_overlap_and_displace_only_what_moves(old, new):
    live, wanted = build(old), build(new)
    obsolete = [each for each in live if each["metadata"]["name"] not in new]
    steps = network.pool_writes([each for each in wanted if each not in live], obsolete, live)

    state = {each["metadata"]["name"]: each for each in live}
    tenants = [service(f"192.0.2.{n}") for n in range(6)]
    lost = set()
    for verb, obj, _ in steps:
        state.pop(obj["metadata"]["name"], None)
        state |= {} if verb == "delete" else {obj["metadata"]["name"]: obj}
        for n, tenant in enumerate(tenants):
            holders = sum(each.holds(tenant.addresses[0]) for each in pools.among(state.values()))
            assert holders <= 1
            lost |= {n} if old[n] and not holders else set()
    assert state == {each["metadata"]["name"]: each for each in wanted}
    assert lost == {n for n in range(6) if old[n] and old[n] != new[n]}
    displaced = network.displaced(tenants, pools.Pools(live), pools.Pools(wanted))
    assert list(displaced) == [tenants[n] for n in sorted(lost) if new[n]]


@given(st.integers(0, 700), st.integers(0, 700), st.booleans())
def test_a_pools_size_is_the_number_of_addresses_that_it_holds(start, length, avoid):
    first = ipaddress.ip_address("198.18.0.0") + start
    made = pools.Pool.from_object(pool("p", f"{first}-{first + length}", avoidBuggyIPs=avoid))
    assert made.size(4) == sum(made.holds(first + n) for n in range(-2, length + 3))
    assert made.size(6) == 0


def test_what_else_takes_an_address_away():
    def keeps(tenant, *addresses, **spec):
        made = [pool("p", *addresses or ["192.0.2.0/24"], **spec)]
        namespaces = {"apps": {"team": "a"}, "db": {"team": "b"}}
        return bool(pools.Pools(made, lambda: namespaces).serving(tenant))

    def reserved(**rule):
        return keeps(service("192.0.2.1", labels={"tier": "web"}), serviceAllocation=rule)

    assert keeps(service("192.0.2.0"), autoAssign=False)
    assert not keeps(service("192.0.2.0"), avoidBuggyIPs=True)
    assert not keeps(service("192.0.2.1", "2001:db8::1"))
    assert keeps(service("192.0.2.1", "2001:db8::1"), "192.0.2.0/24", "2001:db8::/64")
    assert not keeps(service("192.0.2.1", annotations={"metallb.universe.tf/address-pool": "q"}))
    assert reserved(namespaces=["apps"], serviceSelectors=[{"matchLabels": {"tier": "web"}}])
    assert not reserved(namespaces=["db"])
    assert not reserved(serviceSelectors=[{"matchLabels": {"tier": "db"}}])
    assert reserved(namespaceSelectors=[{"matchLabels": {"team": "a"}}])
    assert not reserved(namespaceSelectors=[{"matchLabels": {"team": "b"}}])
