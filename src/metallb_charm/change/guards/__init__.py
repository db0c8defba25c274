"""Reasons not to begin. Every guard looks only at what is about to change, before any write."""

from collections.abc import Iterator

from ...errors import ConfigError, Hold
from ...kube.client import Refused
from .. import rehearsal
from ..stages import Order
from . import addresses, announcers, configuration, needs, owners, placement, pods, restarts

ADOPTABLE = owners.UNOWNED


def holds(order: Order) -> list[Hold]:
    """The reasons to hold these stages, those that cannot be forced first."""
    plan = order.plan
    found = owners.holds(plan)
    if all(hold.can_force for hold in found):
        try:
            configuration.check(plan)
            found += of_outages(order)
            found += needs.holds(plan)
            rehearsal.everything(plan.around.cluster, plan, order.writes)
            # A pod is refused for whatever its workload is, and for what it needs.
            if all(hold.can_force for hold in found):
                found += pods.holds(order)
        except ConfigError as refusal:
            found.append(Hold(str(refusal), can_force=False, option=refusal.option))
        except Refused as refusal:
            found.append(Hold(str(refusal), can_force=False))
    return sorted(dict.fromkeys(found), key=lambda hold: hold.can_force)


def of_outages(order: Order) -> Iterator[Hold]:
    """The guards that need only reads, and so work on a list of nodes too."""
    yield from restarts.of_releases(order.plan)
    yield from placement.holds(order.plan)
    yield from addresses.holds(order)
    yield from announcers.holds(order)
    yield from restarts.holds(order)
