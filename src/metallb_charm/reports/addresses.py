"""`list-addresses`: which Service has which address, what is free, and how to pin addresses."""

import calendar
import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from ipaddress import IPv4Address, IPv6Address
from itertools import islice

from msgspec import Struct

from ..diagnosis import Diagnosis, environment
from ..documents import as_yaml
from ..kube.addresses import Address
from ..kube.kinds import SERVICE
from ..kube.objects import Obj, header, with_metadata
from ..metallb import services
from ..metallb.allocation import reserved_for
from ..metallb.pools import Pool
from ..words import some
from .layout import Report, counted, few, table

_NEXT_FREE, _NODES_SHOWN = 3, 5
_MONTH = "|".join(name.lower() for name in (*calendar.month_name, *calendar.month_abbr) if name)
# What a spreadsheet would run, or turn into a number, a truth value or a date.
_NOT_TAKEN_FOR_TEXT = re.compile(
    rf"[=+\-@].*|[\d.e-]*\d|true|false|\d+-?({_MONTH})[\d-]*|({_MONTH})[\d-]+"
)
_HOW_TO_PIN = """\
# Each Service's present address. Either of these keeps it:
#   in a kustomization.yaml, patches: [{path: pins.yaml}]
#   kubectl apply --server-side --field-manager=pins -f pins.yaml
#     and on v0.13, a restart of the controller
"""


class _Pool(Struct):
    name: str
    family: str
    size: int
    used: int
    free: int
    next_free: list[str]
    reserved_for: str
    auto_assign: bool


class _Address(Struct):
    address: str
    pool: str
    services: list[str]
    announcing: list[str]
    announcing_count: int | None  # None where that is unknown


def report(diagnosis: Diagnosis, most: int) -> Report:
    """Return a table of each pool's usage, and a table of the used addresses in numeric order."""
    pools = diagnosis.evidence.pools
    holders = _holders(diagnosis)
    taken: dict[tuple[str, int], set[Address]] = defaultdict(set)
    for address in holders:
        if pool := pools.holding(address):
            taken[pool.name, address.version].add(address)
    usage = [
        _usage(pool, family, taken[pool.name, family])
        for pool in pools
        for family in (4, 6)
        if pool.size(family)
    ]
    rows = list(_rows(diagnosis, holders))
    tables = [
        table(
            ("POOL", "FAMILY", "SIZE", "USED", "FREE", "NEXT FREE", "FOR"),
            [
                (p.name, p.family, p.size, p.used, p.free, " ".join(p.next_free), _intended_for(p))
                for p in usage
            ],
            most,
        ),
        table(
            ("ADDRESS", "POOL", "SERVICES", "ANNOUNCING"),
            [
                (
                    r.address,
                    r.pool,
                    some(r.services, 5),
                    _nodes_cell(r.announcing, r.announcing_count),
                )
                for r in rows
            ],
            most,
        ),
    ]
    return Report("\n\n".join(tables), counted(pools=usage, addresses=rows))


def as_csv(data: Obj) -> str:
    """Return a row for each address and Service."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(["address", "pool", "namespace", "service", "announcing"])
    for row in data["addresses"]:
        nodes = _nodes_cell(row["announcing"], row["announcing_count"]).replace(",", "")
        for service in row["services"]:
            cells = (row["pool"], *service.split("/"), nodes)
            writer.writerow([row["address"], *map(_spreadsheet_safe, cells)])
    return output.getvalue().rstrip("\n")


def pins(diagnosis: Diagnosis) -> Report:
    """Return a patch for each Service that pins its current addresses by annotation."""
    evidence = diagnosis.evidence
    annotation = services.addresses_annotation(evidence.program.release)
    patches = [
        with_metadata(
            header(SERVICE, service.name, service.namespace),
            "annotations",
            {annotation: ",".join(map(str, service.addresses))},
        )
        for service in sorted(evidence.services, key=str)
        # MetalLB gives no address at all to one that has the annotation and `loadBalancerIP`.
        if evidence.pools.serving(service) and not service.request.is_by_field
    ]
    text = _HOW_TO_PIN + as_yaml(patches)
    return Report(text.rstrip(), {"apiVersion": "v1", "kind": "List", "items": patches})


def _holders(diagnosis: Diagnosis) -> dict[Address, set[str]]:
    """Return the Services that use each address.

    A pool's address counts even if MetalLB does not know of the use: another class, or externalIPs.
    """
    evidence, holders = diagnosis.evidence, defaultdict(set)
    served = set(map(str, evidence.services))
    for service in evidence.snapshot.services:
        for address in service.addresses:
            if str(service) in served or evidence.pools.holding(address):
                holders[address].add(str(service))
    for holder, address in environment.taken_as_external(evidence.snapshot, evidence.pools):
        holders[address].add(holder)
    return holders


def _rows(diagnosis: Diagnosis, holders: dict[Address, set[str]]) -> Iterator[_Address]:
    """Yield a row for each address, with its Services and the nodes that announce it."""
    announcing = {str(finding.service): finding.announcing for finding in diagnosis.findings}
    shown: dict[frozenset[str], list[str]] = {}  # thousands of addresses share one set of nodes
    for address in sorted(holders, key=lambda address: (address.version, address)):
        pool, names = diagnosis.evidence.pools.holding(address), sorted(holders[address])
        reported = [announcing.get(name, frozenset()) for name in names]
        known = [nodes for nodes in reported if nodes]
        nodes = known[0] if len(known) == 1 else frozenset().union(*known)
        if nodes not in shown:
            shown[nodes] = sorted(nodes)[:_NODES_SHOWN]
        number = None if None in reported and not nodes else len(nodes)
        yield _Address(str(address), pool.name if pool else "", names, shown[nodes], number)


def _usage(pool: Pool, family: int, taken: Collection[Address]) -> _Pool:
    """Return a pool's usage for one IP family. Ranges are walked lazily: one may be a /64."""
    to_address = IPv4Address if family == 4 else IPv6Address
    spans = (span for span in pool.ranges if span.version == family)
    addresses = (
        to_address(number) for span in spans for number in range(span.first, span.last + 1)
    )
    free = (
        str(address) for address in addresses if address not in taken and not pool.avoids(address)
    )
    size, next_free = pool.size(family), list(islice(free, _NEXT_FREE))
    counts = (size, len(taken), size - len(taken))
    whom = reserved_for([pool])
    return _Pool(pool.name, f"IPv{family}", *counts, next_free, whom, pool.is_automatic)


def _intended_for(pool: _Pool) -> str:
    """Return the FOR column: which Services can get an address from the pool."""
    asking = "" if pool.auto_assign else "Services that ask for it"
    return "; ".join(filter(None, [pool.reserved_for, asking])) or "any Service"


def _nodes_cell(names: Sequence[str], total: int | None) -> str:
    return "?" if total is None else few(names, total)


def _spreadsheet_safe(cell: str) -> str:
    """Prefix an apostrophe if a spreadsheet would read the cell as a formula, number or date."""
    return f"'{cell}" if _NOT_TAKEN_FOR_TEXT.fullmatch(cell) else cell
