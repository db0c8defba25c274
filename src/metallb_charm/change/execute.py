"""Runs stages. It decides nothing about order, and says how far it came."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..kube import workloads
from ..kube.client import Cluster, Conflict, Missing, Refused, WebhookDown
from ..kube.objects import Key, Obj, key, of_kind
from ..kube.workloads import Workload
from ..live import health
from ..live.health import Trouble
from ..metallb.kinds import NETWORK_KINDS
from . import drift, rehearse, removal, waiting
from .plan import Plan
from .steps import Stage, Until, Wait, Write

ROLLOUT_SECONDS = 55  # how long a hook that changed a workload waits in all
BRIEF_SECONDS = 3  # for a webhook to answer, or the speakers to catch up, in any hook
QUIET_SECONDS = 5
_CLAIM_ATTEMPTS = 5


class Outcome(NamedTuple):
    """What was done, what is pending, and why."""

    live: Mapping[Key, Obj]  # the installation as the writes left it
    done: Sequence[Stage] = ()
    pending: Sequence[Stage] = ()  # the first of these is under way
    obstacle: Trouble | None = None

    @property
    def is_stuck(self) -> bool:
        """Whether the pending stages cannot go on by themselves."""
        return bool(self.obstacle and self.obstacle.is_failure)


def run(cluster: Cluster, plan: Plan, stages: Sequence[Stage]) -> Outcome:
    """Go as far as one hook can."""
    executor = _Executor(cluster, plan)
    for index, stage in enumerate(stages):
        if obstacle := executor.run(stage):
            return Outcome(executor.live, stages[:index], stages[index:], obstacle)
    return Outcome(executor.live, stages)


class _Executor:
    def __init__(self, cluster: Cluster, plan: Plan) -> None:
        self.live: dict[Key, Obj] = dict(plan.inventory.objects)
        self._cluster = cluster
        self._plan = plan
        self._deadline = 0.0  # no waiting for pods until a workload has changed

    def run(self, stage: Stage) -> Trouble | None:
        try:
            # Again, as the webhook that is up by now may be new, or may have been down before.
            writes = [*stage.writes, *stage.rehearses]
            self._retry(partial(rehearse.network, self._cluster, self._plan, writes))
            for write in stage.writes:
                self._retry(partial(self._write, write))
        except WebhookDown:
            # The controller serves the webhook, so its own trouble is the better explanation.
            controller = Workload(self._cluster.refresh(self._plan.controller.obj) or {})
            if (cause := health.trouble(self._cluster, controller)) and cause.is_failure:
                return cause
            raise
        return next(filter(None, map(self._await, stage.waits)), None)

    def _write(self, write: Write) -> None:
        live = self.live.get(key(write.obj), write.obj)
        try:
            if write.verb == "apply":
                self._apply(self._plan.stamped(write.obj))
            elif write.verb == "patch":
                self._note(self._cluster.patch(live, write.change or {}))
            elif "uid" in live["metadata"]:
                removal.retire(self._cluster, live, orphan=write.verb == "orphan")
                self.live.pop(key(live), None)
                self._start_clock(live)
        except Refused as refusal:
            if of_kind([write.obj], *NETWORK_KINDS):
                raise rehearse.refusal_of(self._plan, write.obj, refusal) from None
            raise type(refusal)(rehearse.reason_of(self._plan, write.obj, refusal)) from None

    def _apply(self, wanted: Obj) -> None:
        live = self.live.get(key(wanted), {})
        if drift.is_current(wanted, live):
            return
        # More than once, since Juju's webhook puts its labels back during the first patch.
        for _ in range(_CLAIM_ATTEMPTS):
            if not live or not (change := drift.claim(wanted, live)):
                break
            try:
                live = self._cluster.patch(live, change)
            except Conflict:
                live = self._cluster.refresh(wanted) or {}
        written = self._cluster.apply(wanted)
        self._note(written)
        if not Workload(written).is_observed:
            self._start_clock(written)

    def _note(self, written: Obj) -> None:
        self.live[key(written)] = written

    def _start_clock(self, written: Obj) -> None:
        if workloads.among([written]) and not self._deadline:
            self._deadline = time.monotonic() + ROLLOUT_SECONDS

    def _retry(self, attempt: Callable[[], None]) -> None:
        """A ready controller's webhook may not answer yet, and a new CRD may not be served yet."""
        deadline = max(self._deadline, time.monotonic() + BRIEF_SECONDS)
        while True:
            try:
                return attempt()
            except (WebhookDown, Missing):
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.3)

    def _await(self, wait: Wait) -> Trouble | None:
        if wait.until is Until.QUIET:
            time.sleep(QUIET_SECONDS)
            return None
        identity, pause = key(wait.workload), 0.1
        # What speakers report of a write lags it, so for a moment their complaint is no failure.
        patience = time.monotonic() + (BRIEF_SECONDS if wait.until is Until.CONTENT else 0)
        live = self.live.get(identity) or self._cluster.refresh(wait.workload) or {}
        network = of_kind(self.live.values(), *NETWORK_KINDS)
        while found := waiting.obstacle(self._cluster, wait, Workload(live), network):
            now = time.monotonic()
            if now >= patience and (found.is_failure or now > self._deadline):
                return found
            time.sleep(pause)
            pause = min(pause * 1.3, 2)
            live = self._cluster.refresh(wait.workload) or {}
            if identity in self.live and live:
                self._note(live)
        return None
