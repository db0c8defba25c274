"""Carries a plan out. Any prefix of these writes is a state that the next hook can finish from."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from .. import drift, ownership, rehearsal, workloads
from ..errors import ConfigError
from ..kube.client import Cluster, Conflict, Missing, Refused, WebhookDown
from ..kube.objects import WEBHOOKS, Key, Obj, annotations, key, of_kind
from ..live import health
from ..live.inventory import extra_places
from ..metallb.kinds import L2_ADVERTISEMENT, NETWORK_KINDS, POOL
from ..metallb.pools import Step
from . import removal
from .plan import Plan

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
        pods, webhooks = workloads.among(plan.manifest), of_kind(plan.changes, WEBHOOKS)
        obsolete = self._secure()
        self._put_interim(obj for obj in plan.changes if obj not in pods and obj not in webhooks)
        steps = self._configure_ahead_of_pods(plan.network_steps)
        self._put_interim(obj for obj in plan.changes if obj in pods and obj not in plan.gated)
        self._put_interim(webhooks)

        may_roll = not (steps or plan.gated or obsolete) or self._settle(plan.pioneers)
        if not plan.gains_frr:  # native speakers would reject what is meant for FRR
            self._configure(steps)
        if not may_roll:
            return
        # MetalLB under other names holds the host ports that our speakers need.
        for obj in filter(workloads.metallb_container, workloads.among(obsolete)):
            removal.retire(self.cluster, obj)
        self._put_interim(plan.gated)
        if not self._settle(pods):
            return

        # No old pod is left, so what was kept for them can go.
        if plan.gains_frr:
            self._configure(steps)
        for obj in plan.changes:
            self._put(obj)
        for obj in obsolete:
            removal.retire(self.cluster, obj)
        self._rekey_speakers()
        self._settle(pods)

    def _secure(self) -> list[Obj]:
        """Label what this hook may not get to, so a later one finds it. Returns the obsolete."""
        owner, home = self.plan.desired.owner, self.plan.desired.config.namespace
        recorded = extra_places(self.plan.manifest, home)
        obsolete = []
        for obj in self.plan.obsolete:
            if extra_places([obj], home) - recorded:  # its place is about to be forgotten
                removal.retire(self.cluster, obj)
            elif not of_kind([obj], *NETWORK_KINDS):  # the network steps delete those
                obsolete.append(obj)
        for obj in (*obsolete, *map(self.plan.live, self.plan.gated)):
            if ownership.owner_of(obj) != owner or not ownership.is_written_by_charm(obj):
                self._record(self.cluster.patch(obj, {"metadata": {"labels": owner.labels}}))
        return obsolete

    def _configure_ahead_of_pods(self, steps: list[Step]) -> list[Step]:
        """Take the network steps that should not wait for a controller. Returns the rest."""
        has_webhooks = of_kind(self.live.values(), WEBHOOKS)
        if not has_webhooks and not self.plan.running(workloads.CONTROLLER):
            # Pools need not wait for an image, and the controller must not start without the
            # pool that a Service's address came from.
            first = [s for s in steps if s.obj["kind"] in (POOL.name, L2_ADVERTISEMENT.name)]
            self._configure(first)
            return [step for step in steps if step not in first]
        if self.plan.loses_frr:
            # A native webhook would deny the repair of one peer because of the next.
            with suppress(WebhookDown):
                self._configure(steps)
                return []
        return steps

    def _rekey_speakers(self) -> None:
        """Restart the speakers once if the controller was deleted and made again.

        The key that they share went with it, and they read the new one only when they start.
        """
        speaker = self.live[key(self.plan.desired.speaker)]
        controller = self.live[key(self.plan.desired.controller)]["metadata"]
        mark = {ownership.RESTARTED_FOR: controller["uid"]}
        is_newer = controller["creationTimestamp"] > speaker["metadata"]["creationTimestamp"]
        if is_newer and not drift.contains(annotations(speaker["spec"]["template"]), mark):
            change = {"spec": {"template": {"metadata": {"annotations": mark}}}}
            self._record(self.cluster.patch(speaker, change))

    def _put_interim(self, objects: Iterable[Obj]) -> None:
        """Write objects in the form that suits a rollout, which for most is the final one."""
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
        self._record(self.cluster.apply(wanted))

    def _record(self, written: Obj) -> None:
        self.live[key(written)] = written
        if workloads.role(written) and not workloads.is_observed(written) and not self._deadline:
            self._deadline = time.monotonic() + ROLLOUT_SECONDS

    def _configure(self, steps: Sequence[Step]) -> None:
        # A ready controller's webhook may not answer yet, and a new CRD may not be served yet.
        self._retry(partial(rehearsal.network, self.cluster, self.plan, steps))
        for obj, delete in steps:
            try:
                self._retry(partial(self._delete if delete else self._put, obj))
            except Refused as refusal:
                raise ConfigError(self.plan.desired.option_behind(obj), refusal) from None

    def _delete(self, obj: Obj) -> None:
        if key(obj) in self.live:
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
