"""The guards, which check a change before anything is written.

A guard takes a Plan, a Move or an Order, and yields a hold for each harm that it foresees. A hold
is a Problem that keeps the change from starting, and `catalogue` has its words. The operator can
force most holds. One that cannot be forced is a refusal.

A guard judges only what is about to change, and reads the cluster only through the plan's Snapshot.
"""

from collections.abc import Iterator, Sequence

from ... import catalogue
from ...kube.kinds import DAEMON_SET, POD
from ...kube.objects import key
from ...problems import Problem
from ..plan import Plan
from ..stages import Order
from ..steps import Stage
from . import (
    addresses,
    announcers,
    configuration,
    frr,
    maintenance,
    needs,
    owners,
    placement,
    programs,
    pruning,
    restarts,
    undone,
)

_CONTROLLER_RESTART_HOLDS = {catalogue.ADDRESS_OUTSIDE_POOLS, catalogue.REALLOCATED}
_SPEAKER_RESTART_HOLDS = {
    catalogue.RESTART_REJECTED,
    catalogue.RESTART_WITHOUT_INTERFACE,
    catalogue.RESTART_UNCHECKED,
}


def holds(order: Order) -> Iterator[Problem]:
    """Yield the reasons not to start this change (holds), except those that need dry runs or logs.

    Stop early if an ownership or configuration hold cannot be forced.
    """
    first_holds = owners.holds(order.plan)
    if not is_refused(first_holds):
        first_holds += configuration.holds(order.plan)
    yield from first_holds
    if not is_refused(first_holds):  # the other guards assume a valid configuration
        yield from undone.holds(order.plan)
        yield from outage_holds(order)
        yield from needs.holds(order.plan)
        yield from pruning.holds(order.plan)


def outage_holds(order: Order) -> Iterator[Problem]:
    """Yield the reasons to block a change (holds) that predict an outage.

    These checks can run on just a list of nodes, so the offline command-line tool uses them too.
    """
    yield from restarts.release_holds(order.plan)
    yield from programs.holds(order.plan)
    yield from placement.holds(order.plan)
    yield from maintenance.holds(order.plan)
    yield from addresses.holds(order)
    yield from announcers.holds(order)
    yield from frr.holds(order.move)
    yield from restarts.holds(order)


def is_refused(found: Sequence[Problem]) -> bool:
    """Return whether any of these reasons to block a change (holds) cannot be forced."""
    return not all(hold.can_force for hold in found)


def is_ours_to_change(plan: Plan) -> bool:
    """Return False if MetalLB is in another namespace, or another Juju application owns it."""
    return not is_refused(owners.holds(plan))


def stages_before_held_restart(order: Order, found: Sequence[Problem]) -> list[Stage]:
    """Return the stages that may run although the problems `found` block the rest of the change.

    If every problem is with restarting the controller or the speakers, these are the stages before
    that restart, and otherwise none. This lets repairs and a half-done pool replacement finish. It
    is meant only for a charm config that has passed the checks before.
    """
    entries = {hold.entry for hold in found}
    if not entries <= _CONTROLLER_RESTART_HOLDS | _SPEAKER_RESTART_HOLDS:
        return []
    controller = key(order.plan.controller.obj)
    stages: list[Stage] = []
    for stage in order.stages:
        kinds = {write.obj["kind"] for write in stage.writes}
        if entries & _SPEAKER_RESTART_HOLDS and kinds & {DAEMON_SET.name, POD.name}:
            break
        other_writes = [write for write in stage.writes if key(write.obj) != controller]
        if entries & _CONTROLLER_RESTART_HOLDS and len(other_writes) < len(stage.writes):
            return [*stages, Stage(stage.name, other_writes)]
        stages.append(stage)
    return stages
