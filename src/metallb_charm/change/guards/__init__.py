"""Reasons not to begin. Every guard looks only at what is about to change, before any write."""

from collections.abc import Iterator, Sequence

from ...diagnosis import speaker_reports
from ...errors import ConfigError, Hold
from ...kube.client import Refused
from ...kube.objects import DAEMON_SET, POD, key
from .. import rehearse
from ..plan import Plan
from ..stages import Order
from ..steps import Stage
from . import addresses, announcers, configuration, needs, owners, placement, pods, restarts

ADOPTABLE = owners.UNOWNED
_AGAINST_CONTROLLER = {"address-in-no-pool", "addresses-dealt-again"}
_AGAINST_SPEAKERS = {speaker_reports.REJECTED, speaker_reports.MISSING_INTERFACE}


def holds(order: Order) -> list[Hold]:
    """The reasons to hold these stages, those that cannot be forced first."""
    plan = order.plan
    found = owners.holds(plan)
    if all(hold.can_force for hold in found):
        try:
            configuration.check(plan)
            found += of_outages(order)
            found += needs.holds(plan)
            rehearse.everything(plan.snapshot.cluster, plan, order.writes)
            # A pod is refused for whatever its workload is, and for what it needs.
            if all(hold.can_force for hold in found):
                found += pods.holds(order)
        except ConfigError as refusal:
            found.append(Hold(str(refusal), can_force=False, option=refusal.option))
        except Refused as refusal:
            found.append(Hold(str(refusal), can_force=False))
    return sorted(dict.fromkeys(found), key=lambda hold: hold.can_force)


def is_ours_to_change(plan: Plan) -> bool:
    """Return False where MetalLB runs in another namespace, or is another application's."""
    return all(hold.can_force for hold in owners.holds(plan))


def of_outages(order: Order) -> Iterator[Hold]:
    """The guards that need only reads, and so work on a list of nodes too."""
    yield from restarts.of_releases(order.plan)
    yield from placement.holds(order.plan)
    yield from addresses.holds(order)
    yield from announcers.holds(order)
    yield from restarts.holds(order)


def unaffected(order: Order, found: Sequence[Hold]) -> list[Stage]:
    """The first stages of an accepted config, up to the restart that these holds object to.

    Any prefix is safe, so a hold that arises midway need not stop repairs, or a pool swap.
    """
    codes = {hold.code for hold in found}
    if not codes <= _AGAINST_CONTROLLER | _AGAINST_SPEAKERS:
        return []
    controller = key(order.plan.controller.obj)
    stages: list[Stage] = []
    for stage in order.stages:
        kinds = {write.obj["kind"] for write in stage.writes}
        if codes & _AGAINST_SPEAKERS and kinds & {DAEMON_SET.name, POD.name}:
            break
        others = [write for write in stage.writes if key(write.obj) != controller]
        if codes & _AGAINST_CONTROLLER and len(others) < len(stage.writes):
            return [*stages, Stage(stage.name, others)]
        stages.append(stage)
    return stages
