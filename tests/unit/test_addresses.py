import csv
import io
from ipaddress import IPv4Address

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from metallb_charm.cli.main import main
from metallb_charm.metallb.pools import Pool
from metallb_charm.reports import addresses

from ..samples import network, pool, resource
from .guards.helpers import SHARING


@pytest.fixture
def command(capsys):
    def run(*arguments):
        assert main(["addresses", *arguments]) == 0
        return capsys.readouterr().out

    return run


def test_pools_are_counted_and_addresses_have_their_services(memory, unit):
    six = pool("six", "2001:db8::/64", serviceAllocation={"namespaces": ["cos"]})
    unit.install(
        {"iprange": "192.0.2.0-192.0.2.9", **network(six, resource("L2Advertisement", "a"))}
    )
    memory.add_service("web", "192.0.2.0", on=["work-1"], annotations=SHARING)
    memory.add_service("dns", "192.0.2.0", on=["work-1"], annotations=SHARING, ports=[{"port": 53}])
    memory.add_service("other", "192.0.2.2", loadBalancerClass="example.com/other")
    memory.add_service("far", "203.0.113.2", loadBalancerClass="example.com/other")
    memory.add_service("inner", type="ClusterIP", externalIPs=["192.0.2.3"])
    memory.add_service("six", "2001:db8::1", namespace="cos", on=["work-1"])
    answer = unit.action("list-addresses")
    assert unit.writes == []
    four, six = answer.data["pools"]
    assert (four["size"], four["used"], four["free"]) == (10, 3, 7)
    assert four["next_free"] == ["192.0.2.1", "192.0.2.4", "192.0.2.5"]
    assert (six["free"], six["next_free"][:2]) == (2**64 - 1, ["2001:db8::", "2001:db8::2"])
    assert "namespace cos" in answer.report
    assert [(row["address"], row["services"]) for row in answer.data["addresses"]] == [
        ("192.0.2.0", ["apps/dns", "apps/web"]),
        ("192.0.2.2", ["apps/other"]),
        ("192.0.2.3", ["apps/inner"]),
        ("2001:db8::1", ["cos/six"]),
    ]


@given(st.integers(250, 258), st.integers(0, 8), st.sets(st.integers(250, 266)), st.booleans())
def test_what_is_free_agrees_with_an_enumeration(first, more, numbers, avoids):
    every = [IPv4Address("198.18.0.0") + number for number in range(first, first + more + 1)]
    usable = [a for a in every if not (avoids and a.packed[3] in (0, 255))]
    taken = {a for a in usable if int(a) % 2**16 in numbers}
    free = [str(a) for a in usable if a not in taken]
    parsed = Pool.from_object(pool("p", f"{every[0]}-{every[-1]}", avoidBuggyIPs=avoids))
    usage = addresses._usage(parsed, 4, taken)
    assert (usage.free, usage.next_free) == (len(free), free[:3])


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((name, f"'{name}") for name in ("007", "1e5", "1-2", "mar-1", "1-mar", "dec1", "true")),
        *((name, name) for name in ("web", "web-1", "mar", "market", "e", "1st", "decoder-2")),
    ],
)
def test_in_csv_text_stays_text(memory, unit, command, name, cell):
    unit.install()
    memory.add_service("web", "192.0.2.1", namespace=name, on=["work-1"])
    (row,) = csv.DictReader(io.StringIO(command("--format=csv")))
    assert (row["address"], row["namespace"], row["service"]) == ("192.0.2.1", cell, "web")


def test_the_csv_counts_the_announcers_that_it_leaves_out():
    row = {"address": "192.0.2.1", "pool": "p", "services": ["apps/web"], "announcing": ["a", "b"]}
    rows = [row | {"announcing_count": total} for total in (2, 40, None)]
    found = csv.DictReader(io.StringIO(addresses.as_csv({"addresses": rows})))
    assert [row["announcing"] for row in found] == ["a b", "a b +38", "?"]


@pytest.mark.parametrize(
    ("release", "prefix"), [("v0.16.1", "metallb.io"), ("v0.13.10", "metallb.universe.tf")]
)
def test_pins_ask_for_the_present_addresses(memory, unit, command, release, prefix):
    unit.install({"metallb-release": release, "iprange": "192.0.2.0/28,2001:db8::/124"})
    pinned = {f"{prefix}/loadBalancerIPs": "192.0.2.4"}
    memory.add_service("both", "192.0.2.1", "2001:db8::1")
    memory.add_service("pinned", "192.0.2.4", annotations=pinned)
    memory.add_service("by-field", "192.0.2.2", loadBalancerIP="192.0.2.2")
    memory.add_service("other", "192.0.2.3", loadBalancerClass="example.com/other")
    memory.add_service("pending")
    pins = [pin["metadata"] for pin in yaml.safe_load_all(command("--pin"))]
    assert {pin["name"]: pin["annotations"] for pin in pins} == {
        "both": {f"{prefix}/loadBalancerIPs": "192.0.2.1,2001:db8::1"},
        "pinned": pinned,
    }
