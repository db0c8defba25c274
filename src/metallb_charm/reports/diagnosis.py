"""Why a Service is unreachable, as far as the cluster's objects can tell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..kube.addresses import Address
from ..kube.objects import Obj, dig, labels, name
from ..kube.scheduling import Node
from ..live.surroundings import SAMPLE_NODES, Surroundings
from ..metallb.components import Component
from ..metallb.kinds import CONFIGURATION_STATE
from ..metallb.pools import Pool, Pools
from ..metallb.reach import Reach
from ..metallb.services import Service
from ..words import count, cut, some


class Finding(NamedTuple):
    """What was found out about one Service."""

    service: Service
    pool: str = ""
    announcers: frozenset[str] = frozenset()
    problem: str = ""


@dataclass(frozen=True)
class Diagnosis:
    """The live configuration and speaker, held against the Services."""

    network: Sequence[Obj]
    speaker: Component
    around: Surroundings

    @cached_property
    def pools(self) -> Pools:
        """Every pool."""
        return self._reach.pools

    @cached_property
    def findings(self) -> list[Finding]:
        """One for each Service that MetalLB looks after, those with a problem first."""
        # An application scaled to zero is no cause for a standing warning, so a routine check
        # reads endpoints only where they decide who announces.
        served = [s for s in self._services if self._serving[str(s)]]
        endpoints = self.around.endpoints(
            [s for s in served if s.is_local or not self.around.is_sample]
        )
        found = [self._examine(service, endpoints) for service in self._services]
        return sorted(found, key=lambda finding: not finding.problem)

    @cached_property
    def errors(self) -> list[str]:
        """What MetalLB's own processes say is wrong with their configuration."""
        found = []
        home = self.speaker.namespace
        for state in self.around.read(CONFIGURATION_STATE, SAMPLE_NODES, home, if_defined=True):
            if dig(state, "status", "result") == "Invalid" and not self._has_departed(state):
                found.append(f"{name(state)}: {cut(state['status'].get('errorSummary', ''), 300)}")
        return found

    def used(self, pool: Pool, version: int) -> int:
        """How many of a pool's addresses Services hold. Several may share one."""
        return sum(address.version == version for address in self._held.get(pool.name, ()))

    def warning(self) -> str:
        """The findings in a few words, or ""."""
        if self.errors:
            return f"MetalLB rejects its configuration ({cut(self.errors[0], 100)})"
        if failing := [finding for finding in self.findings if finding.problem]:
            first = f"{failing[0].service}: {failing[0].problem.partition(';')[0]}"
            return f"{count(len(failing), 'Service')} unreachable ({cut(first, 120)})"
        return ""

    @cached_property
    def _services(self) -> list[Service]:
        return self.around.services_of(self.speaker)

    @cached_property
    def _serving(self) -> dict[str, Pool | None]:
        return {str(s): self.pools.serving(s) for s in self._services}

    @cached_property
    def _held(self) -> dict[str, set[Address]]:
        held: dict[str, set[Address]] = {}
        for service in self._services:
            if pool := self._serving[str(service)]:
                held.setdefault(pool.name, set()).update(service.addresses)
        return held

    @cached_property
    def _full(self) -> set[tuple[str, int]]:
        return {(p.name, v) for p in self.pools for v in (4, 6) if self.used(p, v) >= p.size(v)}

    @cached_property
    def _speakers(self) -> list[Node] | None:
        """None where only a sample of the nodes was read."""
        return self.around.nodes_running(self.speaker) if self.around.has_all_nodes else None

    @cached_property
    def _reach(self) -> Reach:
        return Reach(self.network, self.speaker, self._speakers or [], self.around.namespaces)

    def _has_departed(self, state: Obj) -> bool:
        """v0.15 leaves a speaker's report behind when the speaker goes."""
        node = labels(state).get("metallb.io/node-name")
        if not node or dig(state, "metadata", "ownerReferences"):
            return False
        return all(each.name != node for each in self._speakers or [])

    def _examine(self, service: Service, endpoints: Mapping[str, set[str]]) -> Finding:
        if not service.addresses:
            return Finding(service, problem=f"no address, {self._why_no_address(service)}")
        if not (pool := self._serving[str(service)]):
            return Finding(service, problem="no pool allows its address; add it to one")
        found, hosts = self._reach.of(service, service.addresses[0]), endpoints.get(str(service))
        nodes = found.layer2 | found.bgp
        problem = ""
        if not self._reach.advertisements(service, pool):
            problem = f"no advertisement for pool {pool.name}; add one to network-config"
        elif self._speakers is not None and not nodes:
            problem = "no announcer; let an advertisement (and its peers) select a speaker's node"
        elif hosts is not None and not hosts:
            problem = "no ready endpoint; start its pods"
            problem = f"Local policy and {problem}" if service.is_local else problem
        elif service.is_local and hosts and self._speakers is not None:
            nodes &= hosts
            if not nodes:
                where = f"its pods are on {some(hosts)}"
                problem = f"Local policy without an endpoint on an announcing node; {where}"
        return Finding(service, pool.name, nodes, problem)

    def _why_no_address(self, service: Service) -> str:
        fitting = self.pools.fitting(service)
        if not fitting:
            wish = service.wish.pool or ", ".join(map(str, service.wish.addresses))
            return f"no pool fits; {f'it asks for {cut(wish, 80)}' if wish else 'add one'}"
        if taken := [a for a in service.wish.addresses if a in self._held.get(fitting[0].name, ())]:
            return f"{taken[0]} is taken; ask for another, or share it"
        if all(any((pool.name, v) in self._full for v in service.families) for pool in fitting):
            return f"pool {some([pool.name for pool in fitting])} is full; add addresses"
        return "none assigned yet; see the Service's events"
