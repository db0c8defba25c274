"""The main loop: judge a plan, run its stages up to the first wait, and then plan again."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from .. import catalogue
from ..errors import Blocked, Waiting
from ..kube.kinds import CRD, NAMESPACE
from ..kube.objects import filter_kinds, key
from ..problems import Problem
from . import execute, guards, rehearse, repair, verdict
from .execute import Hook, Outcome
from .plan import Plan
from .stages import Order
from .steps import Purpose, Stage
from .wanted import Wanted

logger = logging.getLogger(__name__)

OnStage = Callable[[str], None]  # is told each stage's name as the stage begins
_MOST_PASSES = 30  # in one hook. The longest change needs about half as many.


class Attempt(NamedTuple):
    """A hook's last plan, the reasons that block it (holds), and how far its stages came."""

    plan: Plan
    holds: Sequence[Problem]
    outcome: Outcome


class _Pass(NamedTuple):
    """What one pass of the loop starts from."""

    wanted: Wanted
    plan: Plan


def ignore_stage(_: str) -> None:
    """Do nothing: the callback for stages whose names must not show in the unit's status."""


def converge(hook: Hook, plan: Plan, wanted: Wanted, on_stage: OnStage = ignore_stage) -> Attempt:
    """Check, write and plan again, until the change is done, blocked or out of waiting time."""
    current = _Pass(wanted, plan)
    for _ in range(_MOST_PASSES):
        result = _run_pass(hook, current, on_stage)
        if isinstance(result, Attempt):
            return result
        current = result
    raise Waiting("something keeps undoing the charm's writes", "see `juju debug-log`")


def terminating_obstacle(plan: Plan) -> Waiting | None:
    """Return the error to raise if our MetalLB's namespace or a CRD is terminating, or None."""
    terminating = filter_kinds(plan.terminating, NAMESPACE, CRD)
    if not terminating or not guards.is_ours_to_change(plan):
        return None
    problem = catalogue.TERMINATING.problem(key(terminating[0]))
    return Waiting(problem.fault, problem.fix)


def _run_pass(hook: Hook, current: _Pass, on_stage: OnStage) -> _Pass | Attempt:
    """Check a plan and run its allowed stages. Return the next pass, or the final Attempt.

    Holds are the reasons that block a change. Raises Waiting if the namespace or a CRD is
    terminating.
    """
    wanted, plan = current
    if obstacle := terminating_obstacle(plan):
        if wanted.is_accepted and not filter_kinds(plan.terminating, NAMESPACE):
            _repair(hook, plan, wanted)
        raise obstacle

    dry_run = partial(rehearse.holds, hook.cluster)
    order, holds, overridden = verdict.judge(plan, dry_run, wanted.overrides)
    if not holds and not hook.overridden:
        hook.overridden = overridden
    if holds and wanted.is_accepted and wanted.request.is_scraped:
        # A new metrics relation's restart may be what is blocked, so keep metrics as they run.
        same_metrics = replace(wanted, request=replace(wanted.request, is_scraped=None))
        return _Pass(same_metrics, same_metrics.plan(plan.snapshot, hook.written))

    outcome = execute.run(hook, order.plan, _allowed_stages(order, holds, wanted), on_stage)
    consented = _with_recorded_consent(wanted, order.plan)
    if outcome.is_plan_stale:  # the cluster may have changed since the guards read it
        return _Pass(consented, consented.plan(plan.snapshot.again(), hook.written))
    return _with_repairs(hook, Attempt(order.plan, holds, outcome), consented)


def _with_recorded_consent(wanted: Wanted, plan: Plan) -> Wanted:
    """Return `wanted` with `force` narrowed to the safety checks it has already overridden.

    A Service that only a later pass finds at risk then blocks the change again.
    """
    if wanted.overrides and plan.record:
        return replace(wanted, overrides=plan.record.overrides)
    return wanted


def _allowed_stages(order: Order, holds: Sequence[Problem], wanted: Wanted) -> list[Stage]:
    """Return the stages to run: all of them, unless there are reasons to block (`holds`).

    Blocked new config runs none. Config that was accepted earlier runs those before a blocked
    restart. A hook that continues a change also watches the pods start.
    """
    if holds:
        return guards.stages_before_held_restart(order, holds) if wanted.is_accepted else []
    return [*order.stages, order.pod_watch_stage] if wanted.request.is_continued else order.stages


def _with_repairs(hook: Hook, attempt: Attempt, wanted: Wanted) -> Attempt:
    """Restore deleted or edited objects, if already accepted config is blocked or unfinished.

    Return `attempt`, with the cluster read again after any repair.
    """
    plan, holds, outcome = attempt
    after_writes = replace(plan, installation=outcome.installation)
    is_held = bool(holds) and wanted.is_accepted
    is_unfinished = not holds and bool(outcome.pending) and after_writes.is_in_force
    if not (is_held or is_unfinished) or not repair.is_needed(after_writes):
        return attempt
    # A controller that is being paused must not be "repaired" back, even if its pod is stuck.
    is_pausing = outcome.stopped_at is Purpose.PAUSE_CONTROLLER
    is_under_way = is_unfinished and (is_pausing or not outcome.is_stuck)
    repaired = _repair(hook, plan, wanted, is_under_way=is_under_way)
    return attempt._replace(outcome=outcome._replace(installation=repaired.installation.again()))


def _repair(hook: Hook, plan: Plan, wanted: Wanted, *, is_under_way: bool = False) -> Plan:
    """Restore deleted or edited objects where that is safe, and return an up-to-date plan."""

    def is_safe(repair_plan: Plan) -> bool:
        """Return whether no safety check blocks the repair."""
        return not verdict.judge(repair_plan, partial(rehearse.holds, hook.cluster)).holds

    def fresh_plan() -> Plan:
        return wanted.plan(plan.snapshot.again(), hook.written)

    latest = fresh_plan() if hook.written or hook.seconds_waited else plan
    for repair_writes in repair.repairs(is_safe, is_under_way=is_under_way):
        try:
            if writes := repair_writes(latest):
                execute.run(hook, latest, [Stage("repairing", writes)], ignore_stage)
                latest = fresh_plan()
        except (Blocked, Waiting) as obstacle:
            logger.warning("A repair has to wait: %s", obstacle)
    return latest
