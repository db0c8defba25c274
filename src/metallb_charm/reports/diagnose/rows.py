"""The parameters and result types of `diagnose`. The result's fields are those of its JSON."""

from typing import NamedTuple

from msgspec import Struct, field, structs

from ...kube.objects import Obj
from ...words import count
from ..layout import as_data, counted


class Scope(NamedTuple):
    """What to show: `service` in full, or the lists filtered by namespace, pool and node."""

    service: str = ""
    namespace: str = ""
    pool: str = ""
    node: str = ""
    shows_all: bool = False  # or else each table is cut to what fits on a screen


class ServiceRow(Struct):
    """One Service. `announcers` may announce it, and `announcing` are the nodes seen to do so.

    Both lists are cut to a few nodes, unless the Service was asked for by name.
    """

    name: str
    addresses: list[str]
    pool: str
    announcers: list[str]
    announcers_count: int
    announcing: list[str]
    announcing_count: int | None  # None where that is unknown
    cause: str
    problem: str
    reported: str  # the controller's event about a failed allocation


class Details(Struct):
    """The extra fields of a Service that was asked for by name."""

    policy: str
    load_balancer_class: str = field(name="class")
    asks_for: list[str]
    advertisements: list[str]
    endpoint_nodes: list[str]
    shares_with: list[str]


class Change(Struct):
    """A change that is under way."""

    stage: str
    waits_for: str
    later_stages: list[str]

    def __str__(self) -> str:
        waits_for = f": {self.waits_for}" if self.waits_for else ""
        later = (
            f" ({count(len(self.later_stages), 'stage')} to follow)" if self.later_stages else ""
        )
        return f"A change is under way: {self.stage}{waits_for}{later}"


class Fault(Struct):
    """A problem of the installation, not of one Service."""

    cause: str
    problem: str


class Session(Struct):
    """One node's BGP session with one peer."""

    node: str
    peer: str
    state: str = "unknown"
    cause: str = ""
    problem: str = ""


class PoolRow(Struct):
    """A pool's addresses of one family."""

    name: str
    family: str
    used: int
    size: int


class PodRow(Struct):
    """One of MetalLB's pods."""

    name: str
    workload: str
    node: str
    phase: str | None
    ready: bool


class SilentNode(Struct):
    """A node that is excluded from announcing, by a label or by `maintenance-nodes`."""

    name: str
    reason: str


class Rule(Struct):
    """A scheduling rule of a workload, and its source: the manifest, constraints or an option."""

    workload: str
    source: str
    rule: str


class Overview(Struct):
    """The complete result of `diagnose`."""

    services: list[ServiceRow]
    faults: list[Fault]
    temporary: list[str]
    sessions: list[Session]
    pools: list[PoolRow]
    pods: list[PodRow]
    silent_nodes: list[SilentNode]
    rules: list[Rule]
    errors: list[str]
    unknown: list[str]
    outage: str
    refused: str
    change: Change | None
    details: Details | None  # of the only Service, if one was named
    problems_count: int  # of Services that need attention

    def as_data(self) -> Obj:
        fields = structs.asdict(self)
        data = counted(**{name: rows for name, rows in fields.items() if isinstance(rows, list)})
        if self.details:
            data["services"][0] |= as_data(self.details)
        data |= {"problems_count": self.problems_count, "outage": self.outage}
        return data | {"refused": self.refused, "change": as_data(self.change)}
