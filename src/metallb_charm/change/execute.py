"""Runs stages. It decides nothing about order, and says how far it came."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from .. import catalogue
from ..diagnosis import environment, pods
from ..errors import ConfigError, Obstacle, Waiting
from ..kube import workloads
from ..kube.client import Cluster, Conflict, Missing, Refused, WebhookDown
from ..kube.kinds import CRD, SECRET, WEBHOOKS
from ..kube.objects import Key, Obj, key
from ..kube.workloads import Workload
from ..live import record
from ..live.installation import Installation
from ..live.snapshot import Snapshot
from ..metallb import components
from ..metallb.components import FRR_CLEANER
from ..metallb.kinds import NETWORK_KINDS, is_own_webhook
from ..ownership import APPLICATION, RECORD_SECRET, Owner, owner_of
from ..problems import Problem
from . import drift, rehearse, removal, ties, waiting
from .plan import Plan
from .speakers import frr
from .steps import Purpose, Stage, Until, Wait, Write

logger = logging.getLogger(__name__)

# A hook keeps actions and other config waiting. With the status's own pauses, these make 20 s.
ROLLOUT_SECONDS = 12  # how long one that has changed a workload waits for pods, in all
WAIT_SECONDS = 14  # the same, with the short waits below
CONTINUED_SECONDS = 6  # how long a later hook of the same change waits for pods
BRIEF_SECONDS = 3  # for a webhook to answer, or the speakers to catch up, in any hook
QUIET_SECONDS = 5
RELABEL_SECONDS = 15  # thousands of pods are relabelled over several hooks
STALL_SECONDS = 30  # between two writes, after which another unit may have led
REMOVAL_SECONDS = 90  # of patience with the API server, since no hook follows
_CLAIM_ATTEMPTS = 5
_WRITE_RETRIES = 3
_POLL_SECONDS = 0.2  # between two reads of a workload


class Outcome(NamedTuple):
    """What was done, what is pending, and why."""

    installation: Installation  # as the writes left it
    written: Sequence[Obj] = ()  # in this hook
    pending: Sequence[Stage] = ()  # the first of these is under way
    obstacle: Problem | None = None
    is_plan_stale: bool = False  # after a wait or a stall, so the caller has to plan again

    @property
    def stopped_at(self) -> Purpose | None:
        """The purpose of the stage that is under way."""
        return self.pending[0].purpose if self.pending else None

    @property
    def is_stuck(self) -> bool:
        """Whether the pending stages wait for more than a pod that is on its way."""
        return bool(self.obstacle and not self.obstacle.is_temporary)


@dataclass
class Hook:
    """What the runs of one hook share, above all their patience."""

    cluster: Cluster
    is_leader: Callable[[], bool] = lambda: True
    record: str | None = None  # as this hook first saw it, or last wrote it
    written: list[Obj] = field(default_factory=list)
    overridden: list[Problem] = field(default_factory=list)  # the holds that it went past
    unconfirmed: Problem | None = None  # of a trial that ended without evidence
    seconds_waited: float = 0
    failed_writes: int = 0
    seconds_for_pods: float = 0  # none until a workload has changed
    last_activity: float = field(default_factory=lambda: time.monotonic())


def run(
    hook: Hook, plan: Plan, stages: Sequence[Stage], on_stage: Callable[[str], None]
) -> Outcome:
    """Go up to the end of the first wait. `on_stage` hears of each stage that has work to do."""
    executor = _Executor(hook, plan, on_stage)
    # A plan without stages may be held for naming the wrong namespace, which has no record.
    if hook.record is None and ((stored := _own_record(plan.secret(RECORD_SECRET))) or stages):
        hook.record = stored
    for index, stage in enumerate(stages):
        if obstacle := executor.run(stage):
            return Outcome(executor.look(), hook.written, stages[index:], obstacle)
        if executor.is_plan_stale:
            return Outcome(executor.look(), hook.written, is_plan_stale=True)
    return Outcome(executor.look(), hook.written)


def perform(cluster: Cluster, writes: Iterable[Write]) -> None:
    """Make writes that belong to no plan, each as it comes."""
    for verb, obj, change in writes:
        if verb == "apply":
            cluster.apply(obj)
        elif verb == "patch":
            cluster.patch(obj, change or {})
        elif verb == "relabel":
            with suppress(Missing):
                cluster.patch(obj, change or {})
        else:
            cluster.delete(obj, orphan=verb == "orphan")


def attempt(cluster: Cluster, writes: Iterable[Write]) -> list[Obstacle]:
    """Make each write that can be made now, and return why the others could not."""
    failures: list[Obstacle] = []
    skipped: set[str] = set()  # kinds whose webhook is down, since each call may take ten seconds
    for write in (write for write in writes if write.obj["kind"] not in skipped):
        try:
            with suppress(Missing):
                perform(cluster, [write])
        except (Refused, WebhookDown) as failure:
            logger.warning("Cannot %s yet: %s", write, failure)
            failures.append(failure)
            if isinstance(failure, WebhookDown):
                guarded = NETWORK_KINDS if is_own_webhook(failure.webhook) else ()
                skipped.update([write.obj["kind"]], (kind.name for kind in guarded))
    return failures


def insist(cluster: Cluster, owner: Owner, writes: Callable[[Snapshot], Iterable[Write]]) -> None:
    """Make the writes of a last hook, past the application's own webhooks if those are down.

    Raises the first failure, once all else is done.
    """
    deadline = time.monotonic() + REMOVAL_SECONDS

    def set_exemption(*, is_exempt: bool) -> None:
        webhooks = filter(owner.has_made, Snapshot(cluster).listed(WEBHOOKS, labels=APPLICATION))
        attempt(cluster, ties.exempting(webhooks, is_exempt=is_exempt))

    while True:
        try:
            failures = attempt(cluster, writes(Snapshot(cluster)))
            is_over = time.monotonic() > deadline
            down = [] if is_over else [f for f in failures if isinstance(f, WebhookDown)]
            set_exemption(is_exempt=any(is_own_webhook(failure.webhook) for failure in down))
        except Waiting:
            if time.monotonic() > deadline:
                raise
        else:
            if not down:
                break
        time.sleep(2)
    if failures:
        raise failures[0]


def _own_record(secret: Obj) -> str:
    return record.text_of(secret) if owner_of(secret) else ""


class _Executor:
    def __init__(self, hook: Hook, plan: Plan, on_stage: Callable[[str], None]) -> None:
        self.is_plan_stale = False
        self._live: dict[Key, Obj] = dict(plan.installation.objects)
        self._hook, self._cluster, self._plan = hook, hook.cluster, plan
        self._on_stage = on_stage
        self._last_write = math.inf

    def look(self) -> Installation:
        """Return the cluster now. Unless this hook has written or waited, the plan's look holds."""
        seen = self._plan.installation
        is_outdated = self._hook.written or self._hook.seconds_waited or self.is_plan_stale
        return replace(seen, objects=self._live).again() if is_outdated else seen

    def run(self, stage: Stage) -> Problem | None:
        # All or none, since a later write may undo an earlier one of the same object.
        writes = () if all(map(self._is_done, stage.writes)) else stage.writes
        try:
            # Again, as the webhook that is up by now may be new, or may have been down before.
            rehearsed = [*writes, *stage.rehearses]
            self._retry(partial(rehearse.network, self._cluster, self._plan, rehearsed))
            if self.is_plan_stale:
                return None
            if writes:
                self._on_stage(stage.name)
            if (unfinished := self._write_all(writes)) or self.is_plan_stale:
                return unfinished
        except WebhookDown as failure:
            return None if stage.is_optional else self._why_down(failure)
        except ConfigError:
            if not stage.is_optional:
                raise
        # What a stage waits for may have come at once, but the plan has not seen it.
        self.is_plan_stale |= bool(writes and stage.waits)
        obstacle = next(filter(None, (self._await(stage, wait) for wait in stage.waits)), None)
        return None if stage.is_optional else obstacle

    def _is_done(self, write: Write) -> bool:
        live = self._live.get(key(write.obj), {})
        return write.verb == "apply" and drift.is_current(self._plan.stamped(write.obj), live)

    def _write_all(self, writes: Sequence[Write]) -> Problem | None:
        deadline = time.monotonic() + RELABEL_SECONDS - self._hook.seconds_waited
        for done, write in enumerate(writes):
            if write.verb == "relabel" and time.monotonic() > deadline:
                return catalogue.NODES_DONE.problem(done=done, total=len(writes)).for_now()
            has_stalled = time.monotonic() - self._last_write > STALL_SECONDS
            self.is_plan_stale, self._last_write = has_stalled, time.monotonic()
            if has_stalled or not self._try_to_write(write):
                break
            self._hook.written.append(write.obj)
            self._hook.last_activity = time.monotonic()
        return None

    def _try_to_write(self, write: Write) -> bool:
        """A write that fails for now is not repeated, since its verdict grows old meanwhile."""
        hook = self._hook
        if write.verb != "relabel":  # of which there are thousands, and none does harm
            self._check_in_charge()
        try:
            self._write(write)
        except (WebhookDown, Missing):
            hook.failed_writes += 1
            if hook.failed_writes > _WRITE_RETRIES or hook.seconds_waited + 1 > WAIT_SECONDS:
                raise
            with self._waiting():
                time.sleep(1)
            return False
        if key(write.obj) == Key(SECRET.name, self._plan.namespace, RECORD_SECRET):
            hook.record = _own_record(self._live[key(write.obj)])
        return True

    def _check_in_charge(self) -> None:
        """A hook may stall at any point, and resume when another leader has done other work."""
        stored = self._cluster.get(SECRET, RECORD_SECRET, self._plan.namespace) or {}
        if _own_record(stored) != self._hook.record or not self._hook.is_leader():
            raise Waiting("the leader or its record changed during this hook", "the next goes on")

    def _why_down(self, failure: WebhookDown) -> Problem:
        """The trouble of the workload that serves a webhook explains it best."""
        snapshot = self.look().snapshot
        cleaners = [
            w for w in components.among(self._plan.manifest) if w.bundled_name == FRR_CLEANER
        ]
        wanted = cleaners[0] if cleaners and "frr" in failure.webhook else self._plan.controller
        server = Workload(self._refresh(wanted.obj))
        if (trouble := pods.workload_problem(snapshot, server)) and not trouble.is_temporary:
            return trouble
        problem = environment.webhook_problem(snapshot, failure, server)
        is_unserved = is_own_webhook(failure.webhook) and not (server and server.counts.available)
        if problem.entry is catalogue.WEBHOOK_UNREACHABLE and is_unserved:
            return catalogue.WEBHOOK_NOT_SERVED.problem(server=wanted.name, webhook=failure.webhook)
        return problem

    def _write(self, write: Write) -> None:
        live = self._live.get(key(write.obj), write.obj)
        try:
            if write.verb == "apply":
                self._apply(self._plan.stamped(write.obj))
            elif write.verb == "patch":
                self._note(self._cluster.patch(live, write.change or {}))
            elif write.verb == "relabel":
                perform(self._cluster, [write._replace(obj=live)])
            elif "uid" in live["metadata"]:
                self._delete(write._replace(obj=live))
        except Refused as refusal:
            raise rehearse.refusal_of(self._plan, write.obj, refusal) from None

    def _delete(self, write: Write) -> None:
        is_crd, snapshot = write.obj["kind"] == CRD.name, self._plan.snapshot
        perform(
            self._cluster, removal.crd_removal_writes(snapshot, write.obj) if is_crd else [write]
        )
        self._live.pop(key(write.obj), None)
        if components.among([write.obj]):
            self._hook.seconds_for_pods = ROLLOUT_SECONDS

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
        if any(not workload.is_observed for workload in workloads.among([written])):
            self._hook.seconds_for_pods = ROLLOUT_SECONDS

    def _note(self, written: Obj) -> None:
        self._live[key(written)] = written

    def _retry(self, attempt: Callable[[], None]) -> None:
        """A ready controller's webhook may not answer yet, and a new CRD may not be served yet."""
        deadline = max(self._deadline_for_pods, self._deadline_after(BRIEF_SECONDS))
        while True:
            try:
                return attempt()
            except (WebhookDown, Missing):
                if time.monotonic() >= deadline:
                    raise
                with self._waiting():
                    time.sleep(0.3)

    def _refresh(self, obj: Obj) -> Obj:
        live = self._cluster.refresh(obj) or {}
        if key(obj) in self._live and live:
            self._note(live)
        return live

    def _await(self, stage: Stage, wait: Wait) -> Problem | None:
        if wait.until is Until.QUIET:
            return self._await_quiet(stage, wait)
        if wait.until is Until.CONFIRMED and self._hook.written:
            self._hook.seconds_for_pods = ROLLOUT_SECONDS
        # What speakers report of a write lags it, so for a moment their complaint is no failure.
        has_just_written = self._last_write < math.inf
        lags = wait.until is Until.CONTENT or (wait.until is Until.CONFIRMED and has_just_written)
        patience = self._deadline_after(BRIEF_SECONDS if lags else 0)
        deadline, pause = max(patience, self._deadline_for_pods), 0.05
        live = self._live.get(key(wait.workload)) or self._refresh(wait.workload)
        obstacle = waiting.obstacle(self.look(), wait, Workload(live))
        while obstacle and obstacle.entry is not catalogue.UNCONFIRMED:
            if obstacle.entry is catalogue.FRR_UNASKED:
                attempt(self._cluster, frr.questions(obstacle.subjects))
            left = (deadline if obstacle.is_temporary else patience) - time.monotonic()
            if left <= 0:
                return obstacle
            if self._hook.written:  # or else the status of the hook before says more
                self._on_stage(stage.name)
            with self._waiting():
                live, pause = self._await_change(wait, live, min(pause, left)), min(pause * 1.5, 1)
                obstacle = waiting.obstacle(self.look(), wait, Workload(live))
            self._hook.last_activity = time.monotonic()
        if wait.until is Until.CONFIRMED:
            self._hook.unconfirmed = obstacle
        return None

    def _await_change(self, wait: Wait, seen: Obj, seconds: float) -> Obj:
        """Return the workload once it differs, or after `seconds`. Its pods cost more to read."""
        polls = math.ceil(seconds / _POLL_SECONDS)
        for _ in range(polls):
            time.sleep(seconds / polls)
            if (live := self._refresh(wait.workload)) != seen:
                return live
        return seen

    def _await_quiet(self, stage: Stage, wait: Wait) -> Problem | None:
        """The next hook cannot know how long it has been quiet, so it starts the count anew."""
        left = self._hook.last_activity + QUIET_SECONDS - time.monotonic()
        if left > WAIT_SECONDS - self._hook.seconds_waited:
            return catalogue.SETTLING.problem(key(wait.workload)).for_now()
        if left > 0:
            self._on_stage(stage.name)
            with self._waiting():
                time.sleep(left)
        return None

    @property
    def _deadline_for_pods(self) -> float:
        return time.monotonic() + max(0, self._hook.seconds_for_pods - self._hook.seconds_waited)

    def _deadline_after(self, seconds: float) -> float:
        return time.monotonic() + min(seconds, WAIT_SECONDS - self._hook.seconds_waited)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        start, self.is_plan_stale = time.monotonic(), True
        yield
        self._hook.seconds_waited += time.monotonic() - start
