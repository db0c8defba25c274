"""Reasons not to begin. A guard takes an Order and yields Problems, before anything is written.

It looks only at what is about to change, and sees the cluster only through the plan's Snapshot.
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

_AGAINST_CONTROLLER = {catalogue.ADDRESS_OUTSIDE_POOLS, catalogue.REALLOCATED}
_AGAINST_SPEAKERS = {
    catalogue.RESTART_REJECTED,
    catalogue.RESTART_WITHOUT_INTERFACE,
    catalogue.RESTART_UNCHECKED,
}


def holds(order: Order) -> Iterator[Problem]:
    """Yield the reasons to hold these stages that show without a dry run."""
    found = owners.holds(order.plan)
    if not is_refused(found):
        found += configuration.holds(order.plan)
    yield from found
    if not is_refused(found):  # or else the resources need not even make sense together
        yield from undone.holds(order.plan)
        yield from outage_holds(order)
        yield from needs.holds(order.plan)
        yield from pruning.holds(order.plan)


def outage_holds(order: Order) -> Iterator[Problem]:
    """Yield the holds of those guards that can work on nothing but a list of nodes."""
    yield from restarts.release_holds(order.plan)
    yield from programs.holds(order.plan)
    yield from placement.holds(order.plan)
    yield from maintenance.holds(order.plan)
    yield from addresses.holds(order)
    yield from announcers.holds(order)
    yield from frr.holds(order.move)
    yield from restarts.holds(order)


def is_refused(found: Sequence[Problem]) -> bool:
    """Return whether one of these holds cannot be forced."""
    return not all(hold.can_force for hold in found)


def is_ours_to_change(plan: Plan) -> bool:
    """Return False where MetalLB runs in another namespace, or is another application's."""
    return not is_refused(owners.holds(plan))


def unaffected(order: Order, found: Sequence[Problem]) -> list[Stage]:
    """Return the stages of an accepted config that come before the restart that is held.

    Any prefix is safe, so a hold that arises midway need not stop repairs, or a pool swap.
    """
    entries = {hold.entry for hold in found}
    if not entries <= _AGAINST_CONTROLLER | _AGAINST_SPEAKERS:
        return []
    controller = key(order.plan.controller.obj)
    stages: list[Stage] = []
    for stage in order.stages:
        kinds = {write.obj["kind"] for write in stage.writes}
        if entries & _AGAINST_SPEAKERS and kinds & {DAEMON_SET.name, POD.name}:
            break
        others = [write for write in stage.writes if key(write.obj) != controller]
        if entries & _AGAINST_CONTROLLER and len(others) < len(stage.writes):
            return [*stages, Stage(stage.name, others)]
        stages.append(stage)
    return stages
