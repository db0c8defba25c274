"""Makes the stages' writes and polls their waits, within the time that one hook may take."""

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

# Juju runs one hook or action at a time. With the status's pauses, a hook waits at most 20 s.
ROLLOUT_SECONDS = 12  # how long a hook that has changed a workload waits for pods, in all
WAIT_SECONDS = 14  # the limit on a hook's waits together, the short ones below included
CONTINUED_SECONDS = 6  # how long a later hook of the same change waits for pods
BRIEF_SECONDS = 3  # for a webhook to answer, or the speakers to catch up, in any hook
QUIET_SECONDS = 5  # without activity, for Until.QUIET
RELABEL_SECONDS = 15  # thousands of pods are relabelled over several hooks
STALL_SECONDS = 30  # between two writes, after which another unit may have led
REMOVAL_SECONDS = 90  # how long the remove hook retries, since no hook follows it
_CLAIM_ATTEMPTS = 5
_WRITE_RETRIES = 3
_POLL_SECONDS = 0.2  # between two reads of a workload


class Outcome(NamedTuple):
    """The result of running stages: what was written, which stages are pending, and why."""

    installation: Installation  # as the writes left it
    written: Sequence[Obj] = ()  # in this hook
    pending: Sequence[Stage] = ()  # the first of these is under way
    obstacle: Problem | None = None
    is_plan_stale: bool = False  # after a wait or a stall, so the caller has to plan again

    @property
    def stopped_at(self) -> Purpose | None:
        """The purpose of the first unfinished stage, or None if there is none or it has none."""
        return self.pending[0].purpose if self.pending else None

    @property
    def is_stuck(self) -> bool:
        """Whether a failure stops the pending stages, rather than pods that are starting."""
        return bool(self.obstacle and not self.obstacle.is_temporary)


@dataclass
class Hook:
    """The state that all calls of `run` share during one Juju hook, chiefly the time to wait."""

    cluster: Cluster
    is_leader: Callable[[], bool] = lambda: True
    record: str | None = None  # the record Secret's text, as this hook first read or last wrote it
    written: list[Obj] = field(default_factory=list)
    overridden: list[Problem] = field(default_factory=list)  # the holds that were overridden
    unconfirmed: Problem | None = None  # the warning, if the change could not be confirmed
    seconds_waited: float = 0
    failed_writes: int = 0
    seconds_for_pods: float = 0  # the time allowed for pods: none until a workload has changed
    last_activity: float = field(default_factory=lambda: time.monotonic())


def run(
    hook: Hook, plan: Plan, stages: Sequence[Stage], on_stage: Callable[[str], None]
) -> Outcome:
    """Run stages in order, until one cannot finish or the caller has to plan again.

    A plan is stale after any wait, since the cluster may have changed. `on_stage` is told the name
    of each stage that writes or waits, for the unit's status.
    """
    executor = _Executor(hook, plan, on_stage)
    # Note the record Secret's text, to detect other writers. An empty text is not noted for a
    # plan without stages, which may be blocked for naming the wrong namespace.
    if hook.record is None and ((stored := _record_text(plan.secret(RECORD_SECRET))) or stages):
        hook.record = stored
    for index, stage in enumerate(stages):
        if obstacle := executor.run(stage):
            return Outcome(executor.look(), hook.written, stages[index:], obstacle)
        if executor.is_plan_stale:
            return Outcome(executor.look(), hook.written, is_plan_stale=True)
    return Outcome(executor.look(), hook.written)


def send_unchecked(cluster: Cluster, writes: Iterable[Write]) -> None:
    """Send the writes unchecked, and raise at the first failure. Relabels skip missing objects."""
    for verb, obj, change in writes:
        if verb == "apply":
            cluster.apply(obj)
        elif verb == "patch":
            cluster.patch(obj, change or {})
        elif verb == "relabel":
            with suppress(Missing):
                cluster.patch(obj, change or {})
        else:
            cluster.delete(obj, orphan=verb == "orphan", force=verb == "force-delete")


def attempt(cluster: Cluster, writes: Iterable[Write]) -> list[Obstacle]:
    """Try each write, and return the refusals and webhook failures.

    Missing objects are skipped, and so are the kinds of a webhook that was found to be down.
    """
    failures: list[Obstacle] = []
    skipped: set[str] = set()  # kinds whose webhook is down, since each call may take ten seconds
    for write in writes:
        if write.obj["kind"] in skipped:
            continue
        try:
            with suppress(Missing):
                send_unchecked(cluster, [write])
        except (Refused, WebhookDown) as failure:
            logger.warning("Cannot %s yet: %s", write, failure)
            failures.append(failure)
            if isinstance(failure, WebhookDown):
                skipped.add(write.obj["kind"])
                if is_own_webhook(failure.webhook):
                    skipped.update(kind.name for kind in NETWORK_KINDS)
    return failures


def write_with_retries(
    cluster: Cluster, owner: Owner, writes: Callable[[Snapshot], Iterable[Write]]
) -> None:
    """Make the remove hook's writes, retrying while a webhook or the API server is down.

    No later hook can retry, so this goes on for REMOVAL_SECONDS. While MetalLB's own webhook is
    down, the charm's objects are exempted from it. Raises the last try's first failure.
    """
    deadline = time.monotonic() + REMOVAL_SECONDS

    def set_exemption(*, is_exempt: bool) -> None:
        """Make MetalLB's webhooks skip the charm's objects, or stop skipping them."""
        webhooks = filter(owner.has_made, Snapshot(cluster).listed(WEBHOOKS, labels=APPLICATION))
        attempt(cluster, ties.exempting(webhooks, is_exempt=is_exempt))

    while True:
        try:
            failures = attempt(cluster, writes(Snapshot(cluster)))
            is_out_of_time = time.monotonic() > deadline
            webhook_failures = (
                [] if is_out_of_time else [f for f in failures if isinstance(f, WebhookDown)]
            )
            set_exemption(
                is_exempt=any(is_own_webhook(failure.webhook) for failure in webhook_failures)
            )
        except Waiting:
            if time.monotonic() > deadline:
                raise
        else:
            if not webhook_failures:
                break
        time.sleep(2)
    if failures:
        raise failures[0]


def _record_text(secret: Obj) -> str:
    """Return the charm's saved state in a Secret, as text, or "" if it has no owner labels."""
    return record.text_of(secret) if owner_of(secret) else ""


class _Executor:
    """Runs the stages of one plan, and keeps its copy of the live objects up to date."""

    def __init__(self, hook: Hook, plan: Plan, on_stage: Callable[[str], None]) -> None:
        self.is_plan_stale = False
        self._live: dict[Key, Obj] = dict(plan.installation.objects)
        self._hook, self._cluster, self._plan = hook, hook.cluster, plan
        self._on_stage = on_stage
        self._last_write = math.inf

    def look(self) -> Installation:
        """Return the live objects, with cached reads dropped if the cluster may have changed."""
        seen = self._plan.installation
        is_outdated = self._hook.written or self._hook.seconds_waited or self.is_plan_stale
        return replace(seen, objects=self._live).again() if is_outdated else seen

    def run(self, stage: Stage) -> Problem | None:
        """Dry-run a stage's MetalLB resources, make its writes, and poll its waits.

        Return the obstacle that stops the stage. None means that the stage is done, or is optional
        and has failed. If `is_plan_stale` is set, the caller has to plan again.
        """
        # Skip all writes or none, since a later write may undo an earlier one of the same object.
        writes = () if all(map(self._is_done, stage.writes)) else stage.writes
        try:
            # The safety checks made a dry run, but the webhook may since have started or changed.
            rehearsed = [*writes, *stage.rehearses]
            self._retry(partial(rehearse.network, self._cluster, self._plan, rehearsed))
            if self.is_plan_stale:
                return None
            if writes:
                self._on_stage(stage.name)
            if (unfinished := self._write_stage(writes)) or self.is_plan_stale:
                return unfinished
        except WebhookDown as failure:
            return None if stage.is_optional else self._explain_webhook_failure(failure)
        except ConfigError:
            if not stage.is_optional:
                raise
        # Even if the waits are over at once, the plan was made before the state that they await.
        self.is_plan_stale |= bool(writes and stage.waits)
        results = (self._await(stage, wait) for wait in stage.waits)
        first_obstacle = next((problem for problem in results if problem), None)
        return None if stage.is_optional else first_obstacle

    def _is_done(self, write: Write) -> bool:
        """Return whether the write is an apply that would change nothing."""
        live = self._live.get(key(write.obj), {})
        return write.verb == "apply" and drift.is_current(self._plan.stamped(write.obj), live)

    def _write_stage(self, writes: Sequence[Write]) -> Problem | None:
        """Make the writes in order. Return a progress report if relabelling pods runs out of time.

        Stops early, with `is_plan_stale` set, if a write has to be retried or the last one was over
        STALL_SECONDS ago.
        """
        deadline = time.monotonic() + RELABEL_SECONDS - self._hook.seconds_waited
        for done, write in enumerate(writes):
            if write.verb == "relabel" and time.monotonic() > deadline:
                return catalogue.NODES_DONE.problem(done=done, total=len(writes)).as_temporary()
            has_stalled = time.monotonic() - self._last_write > STALL_SECONDS
            self.is_plan_stale, self._last_write = has_stalled, time.monotonic()
            if has_stalled or not self._try_to_write(write):
                break
            self._hook.written.append(write.obj)
            self._hook.last_activity = time.monotonic()
        return None

    def _try_to_write(self, write: Write) -> bool:
        """Make one write. Return False, after 1 s, if a webhook is down or an object is missing.

        The caller then plans again, so that the safety checks see the cluster after the pause.
        Raises once the hook has used up its retries or its time.
        """
        hook = self._hook
        if write.verb != "relabel":  # there may be thousands of relabels, and each is harmless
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
            hook.record = _record_text(self._live[key(write.obj)])
        return True

    def _check_in_charge(self) -> None:
        """Raise Waiting if leadership is lost, or another hook has written the charm's state.

        A hook may stall at any point, and resume after another leader has done other work.
        """
        stored = self._cluster.get(SECRET, RECORD_SECRET, self._plan.namespace) or {}
        if _record_text(stored) != self._hook.record or not self._hook.is_leader():
            raise Waiting("the leader or its record changed during this hook", "the next goes on")

    def _explain_webhook_failure(self, failure: WebhookDown) -> Problem:
        """Return why a webhook is down, preferring a fault of the Deployment that serves it."""
        snapshot = self.look().snapshot
        frr_servers = [
            w for w in components.among(self._plan.manifest) if w.bundled_name == FRR_CLEANER
        ]
        wanted_server = (
            frr_servers[0] if frr_servers and "frr" in failure.webhook else self._plan.controller
        )
        server = Workload(self._refresh(wanted_server.obj))
        if (trouble := pods.workload_problem(snapshot, server)) and not trouble.is_temporary:
            return trouble
        problem = environment.webhook_problem(snapshot, failure, server)
        is_unserved = is_own_webhook(failure.webhook) and not (server and server.counts.available)
        if problem.entry is catalogue.WEBHOOK_UNREACHABLE and is_unserved:
            return catalogue.WEBHOOK_NOT_SERVED.problem(
                server=wanted_server.name, webhook=failure.webhook
            )
        return problem

    def _write(self, write: Write) -> None:
        """Send one write. A refusal is raised with sensitive values removed from its message."""
        live = self._live.get(key(write.obj), write.obj)
        try:
            if write.verb == "apply":
                self._apply(self._plan.stamped(write.obj))
            elif write.verb == "patch":
                self._remember(self._cluster.patch(live, write.change or {}))
            elif write.verb == "relabel":
                send_unchecked(self._cluster, [write._replace(obj=live)])
            elif "uid" in live["metadata"]:
                self._delete(write._replace(obj=live))
        except Refused as refusal:
            raise rehearse.refusal_of(self._plan, write.obj, refusal) from None

    def _delete(self, write: Write) -> None:
        """Delete or orphan an object. A CRD with others' resources only loses our labels."""
        is_crd, snapshot = write.obj["kind"] == CRD.name, self._plan.snapshot
        writes = removal.crd_removal_writes(snapshot, write.obj) if is_crd else [write]
        send_unchecked(self._cluster, writes)
        self._live.pop(key(write.obj), None)
        if components.among([write.obj]):
            self._hook.seconds_for_pods = ROLLOUT_SECONDS

    def _apply(self, wanted: Obj) -> None:
        """Server-side apply an object unless it is current, dropping fields that others set.

        If that starts a rollout, the hook gets time to wait for the pods.
        """
        live = self._live.get(key(wanted), {})
        if drift.is_current(wanted, live):
            return
        # Patch more than once, since Juju's webhook puts its labels back during the first patch.
        for _ in range(_CLAIM_ATTEMPTS):
            if not live or not (change := drift.claim(wanted, live)):
                break
            try:
                live = self._cluster.patch(live, change)
            except Conflict:
                live = self._cluster.refresh(wanted) or {}
        written = self._cluster.apply(wanted)
        self._remember(written)
        if any(not workload.is_observed for workload in workloads.among([written])):
            self._hook.seconds_for_pods = ROLLOUT_SECONDS

    def _remember(self, live: Obj) -> None:
        self._live[key(live)] = live

    def _retry(self, request: Callable[[], None]) -> None:
        """Call `request` until it stops raising WebhookDown or Missing, or the time is up.

        A ready controller's webhook may not answer yet, and a new CRD may not be served yet.
        """
        deadline = max(self._deadline_for_pods, self._deadline_after(BRIEF_SECONDS))
        while True:
            try:
                return request()
            except (WebhookDown, Missing):
                if time.monotonic() >= deadline:
                    raise
                with self._waiting():
                    time.sleep(0.3)

    def _refresh(self, obj: Obj) -> Obj:
        """Read an object again, update our copy, and return it, or an empty map if it is gone."""
        live = self._cluster.refresh(obj) or {}
        if key(obj) in self._live and live:
            self._remember(live)
        return live

    def _await(self, stage: Stage, wait: Wait) -> Problem | None:
        """Wait for one condition. Return None once it is met, or else why it is still unmet."""
        if wait.until is Until.QUIET:
            return self._await_quiet(stage, wait)
        if wait.until is Until.CONFIRMED:
            return self._await_confirmation(stage, wait)
        *_, last_obstacle = self._poll(
            stage, wait, reports_may_lag=wait.until is Until.CONFIG_ACCEPTED
        )
        return last_obstacle

    def _await_confirmation(self, stage: Stage, wait: Wait) -> Problem | None:
        """Wait until the Services that the change could cut off are announced, or return why not.

        If MetalLB can give no evidence, return None and leave a warning in `Hook.unconfirmed`.
        """
        if self._hook.written:
            self._hook.seconds_for_pods = ROLLOUT_SECONDS
        has_just_written = self._last_write < math.inf
        for obstacle in self._poll(stage, wait, reports_may_lag=has_just_written):
            if not obstacle or obstacle.entry is catalogue.UNCONFIRMED:
                self._hook.unconfirmed = obstacle
                return None
            if obstacle.entry is catalogue.FRR_UNASKED:  # have FRR-K8s report its BGP sessions
                attempt(self._cluster, frr.status_refresh_writes(obstacle.subjects))
        return obstacle

    def _poll(self, stage: Stage, wait: Wait, *, reports_may_lag: bool) -> Iterator[Problem | None]:
        """Yield why the wait is unmet after each read, until time is up. Yield None once it is met.

        Pods that are starting get the hook's time for pods. A failure ends the polling at once, or
        after BRIEF_SECONDS if the speakers' reports may still describe the state before a write.
        """
        failure_deadline = self._deadline_after(BRIEF_SECONDS if reports_may_lag else 0)
        progress_deadline, pause = max(failure_deadline, self._deadline_for_pods), 0.05
        live = self._live.get(key(wait.workload)) or self._refresh(wait.workload)
        obstacle = waiting.obstacle(self.look(), wait, Workload(live))
        while obstacle:
            yield obstacle
            deadline = progress_deadline if obstacle.is_temporary else failure_deadline
            if (seconds_left := deadline - time.monotonic()) <= 0:
                return
            if self._hook.written:  # otherwise the previous hook's status is more informative
                self._on_stage(stage.name)
            with self._waiting():
                live = self._await_change(wait, live, min(pause, seconds_left))
                pause = min(pause * 1.5, 1)
                obstacle = waiting.obstacle(self.look(), wait, Workload(live))
            self._hook.last_activity = time.monotonic()
        yield None

    def _await_change(self, wait: Wait, seen: Obj, seconds: float) -> Obj:
        """Poll the wait's workload, and return it once it differs from `seen` or `seconds` pass."""
        polls = math.ceil(seconds / _POLL_SECONDS)
        for _ in range(polls):
            time.sleep(seconds / polls)
            if (live := self._refresh(wait.workload)) != seen:
                return live
        return seen

    def _await_quiet(self, stage: Stage, wait: Wait) -> Problem | None:
        """Sleep until QUIET_SECONDS after the hook's last write or poll, and return None.

        If the hook has too little time left, return a "settling" problem instead. The next hook
        starts the count again.
        """
        seconds_left = self._hook.last_activity + QUIET_SECONDS - time.monotonic()
        if seconds_left > WAIT_SECONDS - self._hook.seconds_waited:
            return catalogue.SETTLING.problem(key(wait.workload)).as_temporary()
        if seconds_left > 0:
            self._on_stage(stage.name)
            with self._waiting():
                time.sleep(seconds_left)
        return None

    @property
    def _deadline_for_pods(self) -> float:
        """The monotonic time at which the hook's allowance for waiting on pods runs out."""
        return time.monotonic() + max(0, self._hook.seconds_for_pods - self._hook.seconds_waited)

    def _deadline_after(self, seconds: float) -> float:
        """Return the monotonic time in `seconds`, or sooner if the hook's WAIT_SECONDS run out."""
        return time.monotonic() + min(seconds, WAIT_SECONDS - self._hook.seconds_waited)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        """Count the block as waiting time, and mark the plan stale: the cluster may change."""
        start, self.is_plan_stale = time.monotonic(), True
        yield
        self._hook.seconds_waited += time.monotonic() - start
