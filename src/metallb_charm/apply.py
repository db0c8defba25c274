"""Carries a plan out. Any prefix of these writes is a state that the next hook can finish from."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from . import checks, drift, health, ownership, removal, workloads
from .cluster import Cluster, Conflict, Missing, Refused, WebhookDown
from .errors import ConfigError
from .inventory import extra_places
from .objects import (
    L2_ADVERTISEMENT,
    NETWORK_KINDS,
    POOL,
    WEBHOOKS,
    Key,
    Obj,
    key,
    of_kind,
)
from .plan import Plan
from .pools import Step

ROLLOUT_SECONDS = 55  # for a hook that changed a workload
BRIEF_SECONDS = 3  # for any other
_CLAIM_ATTEMPTS = 5


class Applier:
    """One run through a plan. `live` follows the writes."""

    def __init__(self, cluster: Cluster, plan: Plan) -> None:
        self.cluster = cluster
        self.plan = plan
        self.live: dict[Key, Obj] = dict(plan.inventory.objects)
        self._deadline = 0.0  # no waiting for pods until a workload has changed

    def run(self) -> None:
        """Write what differs."""
        plan = self.plan
        pods = workloads.among(plan.manifest)
        webhooks = of_kind(plan.changes, WEBHOOKS)
        obsolete = self._secure_obsolete()
        self._put_early(obj for obj in plan.changes if obj not in pods and obj not in webhooks)

        steps = plan.network_steps
        if not plan.running(workloads.CONTROLLER) and not of_kind(self.live.values(), WEBHOOKS):
            # Pools first: they need not wait for an image, and the controller never starts
            # without the pool that a Service's address came from.
            first = [s for s in steps if s.obj["kind"] in (POOL.name, L2_ADVERTISEMENT.name)]
            self._configure(first)
            steps = [step for step in steps if step not in first]

        gated = list(filter(plan.awaits_controller, pods))
        self._put_early(
            [*(obj for obj in pods if obj in plan.changes and obj not in gated), *webhooks]
        )
        has_controller = (steps or gated or obsolete) and self._settle([plan.desired.controller])
        self._configure(steps)
        if has_controller:
            # MetalLB under other names holds the host ports that our speakers need.
            for obj in filter(workloads.metallb_container, workloads.among(obsolete)):
                removal.retire(self.cluster, obj)
            self._put_early(gated)
        if self._settle(pods) and (has_controller or not gated):
            for obj in plan.changes:
                self._put(obj)
            for obj in obsolete:
                removal.retire(self.cluster, obj)
            self._settle(pods)

    def _secure_obsolete(self) -> list[Obj]:
        """Make sure that a later hook would find what is to be pruned, and return that."""
        owner, home = self.plan.desired.owner, self.plan.desired.config.namespace
        recorded = extra_places(self.plan.manifest, home)
        remaining = []
        for obj in self.plan.obsolete:
            if of_kind([obj], *NETWORK_KINDS):
                continue  # the network steps delete these
            if extra_places([obj], home) - recorded:  # its place is about to be forgotten
                removal.retire(self.cluster, obj)
                continue
            if ownership.owner_of(obj) != owner:
                self.cluster.patch(obj, {"metadata": {"labels": owner.labels}})
            remaining.append(obj)
        return remaining

    def _put_early(self, objects: Iterable[Obj]) -> None:
        for obj in objects:
            self._retry(partial(self._put, self.plan.during_rollout(obj)))

    def _put(self, obj: Obj) -> None:
        wanted, live = self.plan.stamped(obj), self.live.get(key(obj))
        if drift.is_current(wanted, live):
            return
        # More than once, since Juju's webhook puts its labels back during the first patch.
        for _ in range(_CLAIM_ATTEMPTS):
            if not live or not (change := drift.claim(wanted, live)):
                break
            try:
                live = self.cluster.patch(live, change)
            except Conflict:
                live = self.cluster.refresh(wanted)
        self.live[key(obj)] = written = self.cluster.apply(wanted)
        if workloads.role(obj) and not workloads.is_observed(written) and not self._deadline:
            self._deadline = time.monotonic() + ROLLOUT_SECONDS

    def _configure(self, steps: Sequence[Step]) -> None:
        # A ready controller's webhook may not answer yet, and a new CRD may not be served yet.
        self._retry(partial(checks.rehearse_network, self.cluster, self.plan, steps))
        for obj, delete in steps:
            try:
                self._retry(partial(self._delete if delete else self._put, obj))
            except Refused as refusal:
                raise ConfigError(self.plan.desired.option_behind(obj), refusal) from None

    def _delete(self, obj: Obj) -> None:
        self.cluster.delete(self.live[key(obj)])
        del self.live[key(obj)]

    def _retry(self, attempt: Callable[[], None]) -> None:
        deadline = max(self._deadline, time.monotonic() + BRIEF_SECONDS)
        while True:
            try:
                return attempt()
            except (WebhookDown, Missing):
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.3)

    def _settle(self, wanted: Sequence[Obj]) -> bool:
        """Wait for these workloads, until the deadline or a known failure."""
        pause = 0.1
        while pending := [o for o in wanted if not workloads.is_settled(self.live[key(o)])]:
            if time.monotonic() > self._deadline:
                return False
            time.sleep(pause)
            pause = min(pause * 1.3, 2)
            for obj in pending:
                if not (live := self.cluster.refresh(obj)):
                    raise Missing(f"{key(obj)} was deleted; the next hook restores it")
                self.live[key(obj)] = live
                if (found := health.trouble(self.cluster, live)) and found.is_failure:
                    self._deadline = time.monotonic()
        return True
