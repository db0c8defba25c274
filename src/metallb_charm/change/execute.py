"""Runs stages. It decides nothing about order, and says how far it came."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from .. import catalogue
from ..diagnosis import environment, pods
from ..kube import workloads
from ..kube.client import Cluster, Conflict, Missing, Refused, WebhookDown
from ..kube.kinds import CRD
from ..kube.objects import Key, Obj, key
from ..kube.workloads import Workload
from ..live.installation import Installation
from ..problems import Problem
from . import drift, rehearse, removal, waiting
from .plan import Plan
from .steps import Stage, Until, Wait, Write

logger = logging.getLogger(__name__)

ROLLOUT_SECONDS = 55  # how long a hook that changed a workload waits in all
BRIEF_SECONDS = 3  # for a webhook to answer, or the speakers to catch up, in any hook
QUIET_SECONDS = 5
_CLAIM_ATTEMPTS = 5


class Outcome(NamedTuple):
    """What was done, what is pending, and why."""

    installation: Installation  # as the writes left it
    done: Sequence[Stage] = ()
    pending: Sequence[Stage] = ()  # the first of these is under way
    obstacle: Problem | None = None

    @property
    def is_stuck(self) -> bool:
        """Whether the pending stages wait for more than a pod that is on its way."""
        return bool(self.obstacle and not self.obstacle.is_temporary)

    @property
    def written(self) -> list[Obj]:
        return [write.obj for stage in (*self.done, *self.pending[:1]) for write in stage.writes]


def run(cluster: Cluster, plan: Plan, stages: Sequence[Stage]) -> Outcome:
    """Go as far as one hook can."""
    executor = _Executor(cluster, plan)
    for index, stage in enumerate(stages):
        if obstacle := executor.run(stage):
            return Outcome(executor.look(), stages[:index], stages[index:], obstacle)
    return Outcome(executor.look(), stages)


def perform(cluster: Cluster, writes: Iterable[Write]) -> None:
    """Make writes that belong to no plan, each as it comes."""
    for verb, obj, change in writes:
        if verb == "apply":
            cluster.apply(obj)
        elif verb == "patch":
            cluster.patch(obj, change or {})
        else:
            cluster.delete(obj, orphan=verb == "orphan")


def attempt(cluster: Cluster, writes: Iterable[Write]) -> None:
    """Do the same, and leave to a later hook what cannot be written now."""
    for write in writes:
        try:
            perform(cluster, [write])
        except (Missing, Refused, WebhookDown) as obstacle:  # this hook may repair the webhook
            logger.warning("Cannot %s yet: %s", write, obstacle)


class _Executor:
    def __init__(self, cluster: Cluster, plan: Plan) -> None:
        self._live: dict[Key, Obj] = dict(plan.installation.objects)
        self._cluster = cluster
        self._plan = plan
        self._deadline = 0.0  # no waiting for pods until a workload has changed

    def look(self) -> Installation:
        return replace(self._plan.installation, objects=self._live).again()

    def run(self, stage: Stage) -> Problem | None:
        try:
            # Again, as the webhook that is up by now may be new, or may have been down before.
            writes = [*stage.writes, *stage.rehearses]
            self._retry(partial(rehearse.network, self._cluster, self._plan, writes))
            for write in stage.writes:
                self._retry(partial(self._write, write))
        except WebhookDown as failure:
            return self._why_down(failure)
        return next(filter(None, map(self._await, stage.waits)), None)

    def _why_down(self, failure: WebhookDown) -> Problem:
        """The controller serves MetalLB's webhooks, so its own trouble explains them best."""
        snapshot = self.look().snapshot
        controller = Workload(self._refresh(self._plan.controller.obj))
        if (trouble := pods.of_workload(snapshot, controller)) and not trouble.is_temporary:
            return trouble
        problem = environment.of_webhook(snapshot, failure)
        is_its_own = failure.webhook.endswith(".metallb.io")
        is_up = controller and controller.counts.available
        if problem.entry is catalogue.WEBHOOK_UNREACHABLE and is_its_own and not is_up:
            return catalogue.WEBHOOK_NOT_SERVED.problem(webhook=failure.webhook)
        return problem

    def _write(self, write: Write) -> None:
        live = self._live.get(key(write.obj), write.obj)
        try:
            if write.verb == "apply":
                self._apply(self._plan.stamped(write.obj))
            elif write.verb == "patch":
                self._note(self._cluster.patch(live, write.change or {}))
            elif "uid" in live["metadata"]:
                self._delete(write._replace(obj=live))
        except Refused as refusal:
            raise rehearse.refusal_of(self._plan, write.obj, refusal) from None

    def _delete(self, write: Write) -> None:
        is_crd, snapshot = write.obj["kind"] == CRD.name, self._plan.snapshot
        perform(self._cluster, removal.of_crd(snapshot, write.obj) if is_crd else [write])
        self._live.pop(key(write.obj), None)
        self._start_clock(write.obj)

    def _apply(self, wanted: Obj) -> None:
        live = self._live.get(key(wanted), {})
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
        self._live[key(written)] = written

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

    def _refresh(self, obj: Obj) -> Obj:
        live = self._cluster.refresh(obj) or {}
        if key(obj) in self._live and live:
            self._note(live)
        return live

    def _await(self, wait: Wait) -> Problem | None:
        if wait.until is Until.QUIET:
            time.sleep(QUIET_SECONDS)
            return None
        # What speakers report of a write lags it, so for a moment their complaint is no failure.
        patience = time.monotonic() + (BRIEF_SECONDS if wait.until is Until.CONTENT else 0)
        live, pause = self._live.get(key(wait.workload)) or self._refresh(wait.workload), 0.1
        while obstacle := waiting.obstacle(self.look(), wait, Workload(live)):
            now = time.monotonic()
            if now >= patience and (not obstacle.is_temporary or now > self._deadline):
                return obstacle
            time.sleep(pause)
            live, pause = self._refresh(wait.workload), min(pause * 1.3, 2)
        return None
