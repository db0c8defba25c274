"""Rolling back a change that has silenced a Service: left its address with no announcer."""

from ..diagnosis.confirmation import Confirmation, Loss
from ..errors import Blocked
from ..kube.objects import filter_kinds
from ..live.record import Risk, Undone
from ..metallb.kinds import NETWORK_KINDS
from . import trial, waiting
from .execute import Outcome
from .plan import Plan
from .steps import Purpose
from .wanted import Request, Wanted


def loss_so_far(plan: Plan, outcome: Outcome) -> Loss | None:
    """Return the Services that this change has left unannounced, so that it can be rolled back.

    Before the final stage that verifies them, only faults that no later stage would fix count:
    failing pods and, once MetalLB's resources are all written, failing BGP sessions.

    None if there are no such Services, or if this change is itself a return to the last working
    config and no BGP password is the cause.
    """
    # The record Secret holds the options being applied. Its `trial` lists the Services at risk.
    record = outcome.installation.record(plan.desired.owner)
    if not (record and record.trial and plan.record and record.has_config_of(plan.record)):
        return None
    risks = [Risk.PODS]
    if outcome.stopped_at is Purpose.CONFIRM_CHANGE:
        risks = list(Risk)
    elif _is_network_written(plan, outcome):
        risks += [Risk.SESSIONS, Risk.PASSWORD]
    return waiting.loss_caused_by(
        record, Confirmation(record.trial, outcome.installation, risks).loss
    )


def rollback(plan: Plan, outcome: Outcome, request: Request, loss: Loss) -> Wanted:
    """Return the last config known to work, to roll back to, with a note of the one that failed.

    Raises Blocked if a BGP password caused the outage, or the earlier config was too large to save.
    """
    record = outcome.installation.record(request.owner)
    if loss.is_by_password:
        raise Blocked("the charm keeps no earlier password", "correct it in the Juju secret")
    if not (previous := record and record.trial and record.trial.previous):
        raise Blocked("the config before was too large to keep", "set it again yourself")
    undone = Undone(trial.config_hash(plan), loss.services, loss.cause.fault, str(loss.cause))
    return Wanted.rollback(outcome.installation.snapshot, request, previous, undone)


def _is_network_written(plan: Plan, outcome: Outcome) -> bool:
    """Return whether MetalLB's resources are all written, ignoring the final verifying stage."""
    if not outcome.pending:  # the change is done, or blocked from running its stages
        return not plan.changes_network
    later = (stage for stage in outcome.pending if stage.purpose is not Purpose.CONFIRM_CHANGE)
    return not filter_kinds(
        (write.obj for stage in later for write in stage.writes), *NETWORK_KINDS
    )
