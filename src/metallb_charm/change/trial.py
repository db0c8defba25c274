"""Works out a change's trial: the announced Services that the change could silence, and how.

The record keeps the trial, with the last confirmed config to roll back to, until those Services are
seen to be announced again.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

import msgspec

from ..diagnosis import Diagnosis
from ..diagnosis.services import ServiceState, interface_missing
from ..kube.addresses import Address
from ..kube.kinds import SECRET
from ..kube.objects import Obj, annotations, filter_kinds, spec
from ..kube.scheduling import NodeNames
from ..live import history
from ..live.record import Previous, Risk, Trial
from ..live.speakers import STATUS_LOGS
from ..metallb.kinds import L2_ADVERTISEMENT
from ..metallb.services import Service
from ..ownership import DIGEST
from . import network
from .plan import Plan
from .speakers.move import Move


def trial_for(move: Move) -> Trial | None:
    """Return the Services to verify after this change, with the config to roll back to, or None.

    They are those that could stop being announced, plus any still unverified from an earlier
    change. Services for which the operator used `force` are left out.
    """
    plan = move.plan
    stored = plan.installation.record(plan.desired.owner)
    if not (stored and plan.record):  # there is no earlier config to roll back to
        return None
    earlier = stored.trial or Trial({}, Previous(stored.options, stored.constraints))
    at_risk = defaultdict(set, {risk: set(pairs) for risk, pairs in earlier.at_risk.items()})
    if (
        (not plan.is_in_force or _rotates_password(plan))
        and move.affects_running_speakers
        and plan.services_with_addresses
    ):
        for risk, service, address in _Exposure(move).risks():
            at_risk[risk].add((str(service), str(address)))
    forced = (
        plan.record.forced_among(list(map(str, plan.services_with_addresses))) if at_risk else set()
    )
    still_at_risk = {
        risk: unforced
        for risk, pairs in at_risk.items()
        if (unforced := frozenset((svc, ip) for svc, ip in pairs if svc not in forced))
    }
    return Trial(still_at_risk, earlier.previous) if still_at_risk else None


def config_hash(plan: Plan) -> str:
    """Return a hash of the charm's config and BGP passwords, to recognise one that was undone.

    A corrected password changes the hash, so that the config is tried again.
    """
    passwords = [secret["data"] for secret in filter_kinds(plan.desired.network, SECRET)]
    config = history.config_hash(plan.record) if plan.record else ""
    return hashlib.sha256(msgspec.json.encode([config, passwords])).hexdigest()[:32]


def _rotates_password(plan: Plan) -> bool:
    """Return whether a password Secret gets new content, rather than being created or restored."""
    return any(
        annotations(plan.live(secret)).get(DIGEST)
        not in (None, annotations(plan.stamped(secret))[DIGEST])
        for secret in filter_kinds(plan.changed_network, SECRET)
    )


class _Exposure:
    """Compares how each Service is announced now with how it will be."""

    def __init__(self, move: Move) -> None:
        self._move, self._plan = move, move.plan
        self._diagnosis = Diagnosis(replace(move.plan.installation, log_budget=STATUS_LOGS))
        self._restarts = move.starts_speakers or move.restarts_frr_k8s
        # Cached, since thousands of Services share a few node sets, of thousands of nodes each.
        self._differ = cache(lambda one, other: one != other)
        self._senders: dict[tuple[int, ...], tuple[NodeNames, NodeNames]] = {}

    def risks(self) -> Iterator[tuple[Risk, Service, Address]]:
        """Yield each way in which the change could stop a Service's address being announced."""
        for state in filter(None, (finding.state for finding in self._diagnosis.in_use)):
            for address in state.service.addresses:
                yield from ((r, state.service, address) for r in self._risks_of(state, address))

    def _risks_of(self, state: ServiceState, address: Address) -> Iterator[Risk]:
        """Yield the ways in which the change could stop one announced address being announced.

        - SESSIONS: no BGP session that carries its route survives.
        - PASSWORD: likewise, where only a Juju secret changed. No other risk is yielded then.
        - NODES: its announcing nodes change.
        - PODS: speakers or FRR start or restart.
        - LAYER2: it is answered for on layer 2, and its nodes, speakers or L2Advertisements change.
        """
        service, after = state.service, self._move.announcing.after
        is_new_config = not self._plan.is_in_force
        now = state.evidence.reach.announcers(service, address, state.hosts)
        later = after.announcers(service, address, state.hosts)
        pool = after.pools.holding(address)
        advertisements = after.advertisements(service, pool) if pool else []
        if now.bgp and later.bgp and not state.has_no_route:
            working, surviving = self._bgp_senders(state, advertisements, address.version)
            if surviving.isdisjoint(now.bgp) and not working.isdisjoint(now.bgp):
                yield Risk.SESSIONS if is_new_config else Risk.PASSWORD
        if not (is_new_config and now):
            return
        if moves := self._differ(now, later):
            yield Risk.NODES
        if self._restarts:
            yield Risk.PODS
        is_readvertised = _layer2_specs(state.advertisements) != _layer2_specs(advertisements)
        is_on_layer2 = bool(now.layer2 and later.layer2) and not interface_missing(state)
        if is_on_layer2 and (moves or self._restarts or is_readvertised):
            yield Risk.LAYER2

    def _bgp_senders(
        self, state: ServiceState, wanted: Sequence[Obj], family: int
    ) -> tuple[NodeNames, NodeNames]:
        """Return the nodes with a working BGP session for a Service, and those that keep one up.

        `wanted` is its advertisements after the change. A new release or backend keeps none up.
        """
        # A cache key: the 0 separates the two lists.
        identity = (family, *map(id, state.advertisements), 0, *map(id, wanted))
        if identity not in self._senders:
            now = state.evidence.reach.sessions_for(state.advertisements, family)
            later = self._move.announcing.after.sessions_for(wanted, family)
            working = now.keys() - self._down_peers
            kept = (
                ()
                if self._changes_release_or_backend
                else (working & later.keys()) - self._reset_peers
            )
            self._senders[identity] = (
                frozenset().union(*(now[peer] for peer in working)),
                frozenset().union(*(now[peer] & later[peer] for peer in kept)),
            )
        return self._senders[identity]

    @cached_property
    def _changes_release_or_backend(self) -> bool:
        old, new = self._move.plan.speakers.oldest, self._plan.speaker
        return (old.backend, old.release) != (new.backend, new.release)

    @cached_property
    def _down_peers(self) -> set[str]:
        """The names of the BGPPeers whose known sessions are all down."""
        sessions = self._diagnosis.evidence.sessions
        return {s.peer for s in sessions} - {s.peer for s in sessions if not s.problem}

    @cached_property
    def _reset_peers(self) -> set[str]:
        return set(network.reset_peers(self._plan))


def _layer2_specs(advertisements: Sequence[Obj]) -> list[Obj]:
    """Return the L2Advertisements' specs without nodeSelectors: nodes are compared separately."""
    return [
        {**spec(obj), "nodeSelectors": None}
        for obj in filter_kinds(advertisements, L2_ADVERTISEMENT)
    ]
