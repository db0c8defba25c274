"""What a change puts at risk. The record keeps that until the change is confirmed."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

import msgspec

from ..diagnosis import Diagnosis
from ..diagnosis.services import ServiceState, interface_missing
from ..kube.kinds import SECRET
from ..kube.objects import Obj, annotations, of_kind, spec
from ..live import history
from ..live.record import Previous, Risk, Trial
from ..live.speakers import STATUS_LOGS
from ..metallb.kinds import L2_ADVERTISEMENT
from ..ownership import DIGEST
from . import network
from .move import Move, Names
from .plan import Plan


def trial_for(move: Move) -> Trial | None:
    """Return the trial that the record has to hold. It takes in one that is still open."""
    plan = move.plan
    stored = plan.installation.record(plan.desired.owner)
    if not (stored and plan.record):  # so there is nothing to go back to
        return None
    earlier = stored.trial or Trial({}, Previous(stored.options, stored.constraints))
    at_risk = defaultdict(set, {risk: set(names) for risk, names in earlier.at_risk.items()})
    if (not plan.is_in_force or _rotates_password(plan)) and move.is_relevant and plan.addressed:
        for risk, service in _Exposure(move).risks():
            at_risk[risk].add(service)
    forced = plan.record.forced_among(list(map(str, plan.addressed))) if at_risk else set()
    left = {risk: frozenset(names - forced) for risk, names in at_risk.items() if names - forced}
    return Trial(left, earlier.previous) if left else None


def mark(plan: Plan) -> str:
    """Return what tells this config from another. A corrected password makes it another."""
    passwords = [secret["data"] for secret in of_kind(plan.desired.network, SECRET)]
    config = history.mark(plan.record) if plan.record else ""
    return hashlib.sha256(msgspec.json.encode([config, passwords])).hexdigest()[:32]


def _rotates_password(plan: Plan) -> bool:
    """Return False where a Secret is only restored, after someone's edit or deletion."""
    return any(
        annotations(plan.live(secret)).get(DIGEST)
        not in (None, annotations(plan.stamped(secret))[DIGEST])
        for secret in of_kind(plan.changed_network, SECRET)
    )


class _Exposure:
    """Compares how each Service is announced now with how it will be."""

    def __init__(self, move: Move) -> None:
        self._move, self._plan = move, move.plan
        self._diagnosis = Diagnosis(replace(move.plan.installation, log_budget=STATUS_LOGS))
        self._restarts = move.starts_speakers or move.restarts_frr_k8s
        # Thousands of Services share a few sets, of thousands of nodes each.
        self._differ = cache(lambda one, other: one != other)
        self._surviving: dict[tuple[int, ...], Names] = {}

    def risks(self) -> Iterator[tuple[Risk, str]]:
        """Yield each risk with the name of its Service. A silent Service has nothing to lose."""
        for finding in self._diagnosis.in_use:
            risks = self._risks_of(finding.state) if finding.state else ()
            yield from ((risk, str(finding.service)) for risk in risks)

    def _risks_of(self, state: ServiceState) -> Iterator[Risk]:
        service, reach, is_new_config = state.service, self._move.after, not self._plan.is_in_force
        pool = reach.pools.holding(state.address)
        wanted = reach.advertisements(service, pool) if pool else []
        if not state.has_no_route and self._surviving_senders(state, wanted).isdisjoint(
            state.best.bgp
        ):
            yield Risk.SESSIONS if is_new_config else Risk.PASSWORD
        if not is_new_config:
            return
        moves = any(
            self._differ(
                state.evidence.reach.of(service, address, state.hosts),
                reach.of(service, address, state.hosts),
            )
            for address in service.addresses
        )
        is_readvertised = _layer2_specs(state.advertisements) != _layer2_specs(wanted)
        if moves and state.worst:
            yield Risk.NODES
        if self._restarts:
            yield Risk.PODS
        is_on_layer2 = state.best.layer2 and not interface_missing(state)
        if is_on_layer2 and (moves or self._restarts or is_readvertised):
            yield Risk.LAYER2

    def _surviving_senders(self, state: ServiceState, wanted: Sequence[Obj]) -> Names:
        """Return the nodes whose session for these routes works, and is left alone."""
        family = state.address.version
        identity = (family, *map(id, state.advertisements), 0, *map(id, wanted))
        if identity not in self._surviving:
            now = state.evidence.reach.sessions_for(state.advertisements, family)
            later = self._move.after.sessions_for(wanted, family)
            peers = () if self._changes_programs else (now.keys() & later.keys()) - self._unreliable
            self._surviving[identity] = frozenset().union(*(now[p] & later[p] for p in peers))
        return self._surviving[identity]

    @cached_property
    def _changes_programs(self) -> bool:
        old, new = self._move.old, self._plan.speaker
        return (old.backend, old.release) != (new.backend, new.release)

    @cached_property
    def _unreliable(self) -> set[str]:
        """The peers whose sessions the change resets, or that are down already."""
        sessions = self._diagnosis.evidence.sessions
        down = {s.peer for s in sessions} - {s.peer for s in sessions if not s.problem}
        return down.union(network.reset_peers(self._plan))


def _layer2_specs(advertisements: Sequence[Obj]) -> list[Obj]:
    return list(map(spec, of_kind(advertisements, L2_ADVERTISEMENT)))
