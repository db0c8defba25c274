"""Restores deleted or edited objects while the accepted config's own change is held or stuck.

A repair of a workload or of MetalLB's resources is planned as a change of its own, with all else
left as it runs, and the guards judge that change.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ..kube import workloads
from ..kube.fields import Change
from ..kube.kinds import CRD, SECRET, Kind
from ..kube.objects import Key, Obj, annotations, filter_kinds, key
from ..metallb.kinds import NETWORK_KINDS, POOL
from ..metallb.pools import Pools
from ..ownership import DIGEST
from . import forms, guards
from .guards import pruning
from .plan import Plan
from .speakers import memberlist
from .stages import Order
from .steps import Write, applying

IsSafe = Callable[[Plan], bool]
Part = Callable[[Plan], list[Write]]


@dataclass(frozen=True)
class _RepairPlan(Plan):
    """A plan that writes or deletes only the objects in `scope`, and takes the rest as current."""

    scope: frozenset[Key] = frozenset()

    def differs(self, obj: Obj) -> bool:
        return key(obj) in self.scope and super().differs(obj)

    def field_changes(self, obj: Obj) -> list[Change]:
        return super().field_changes(obj) if key(obj) in self.scope else []

    @cached_property
    def obsolete(self) -> list[Obj]:
        return [obj for obj in super().obsolete if key(obj) in self.scope]


def is_needed(plan: Plan) -> bool:
    """Return whether there may be something to repair while a change is blocked or unfinished.

    That is a deleted or edited object, an outdated Secret, or a paused controller.
    """
    changed = (*plan.changed, *plan.changed_network)
    needs_write = any(_is_lost(plan, obj) or obj["kind"] == SECRET.name for obj in changed)
    return needs_write or plan.running_controller.is_paused or bool(memberlist.writes(plan))


def repairs(is_safe: IsSafe, *, is_under_way: bool) -> Iterator[Part]:
    """Yield the repairs of deleted or edited objects, each a function from a Plan to writes.

    They also update passwords, resume a paused controller, and finish a replacement of pools.
    `is_safe` runs the safety checks. While a change `is_under_way`, the workloads are left to it,
    and MetalLB's resources are repaired only for a Service that no node announces.
    """
    yield _repair_plain_objects
    yield from (
        partial(_repair_network, kind, is_safe, is_under_way=is_under_way) for kind in NETWORK_KINDS
    )
    if not is_under_way:
        yield partial(_repair_controller, is_safe)
        yield partial(_repair_speaker, is_safe)


def _is_lost(plan: Plan, obj: Obj) -> bool:
    """Return whether a wanted object is missing, or was applied as wanted and edited since."""
    digest = annotations(plan.stamped(obj))[DIGEST]
    live = plan.live(obj)
    return plan.differs(obj) and (not live or annotations(live).get(DIGEST) == digest)


def _repair_plain_objects(plan: Plan) -> list[Write]:
    """Return the repairs that restart no pod: of RBAC and the like, passwords, memberlist key.

    A CRD is not restored if that would prune fields from someone's resources.
    """
    if not guards.is_ours_to_change(plan):
        return []
    lost = [obj for obj in plan.changed if _is_lost(plan, obj) and not workloads.among([obj])]
    lost = [obj for obj in lost if obj["kind"] != CRD.name or not pruning.crd_write_hold(plan, obj)]
    # With stale pods, the key's writes would delete those pods too.
    key_writes = [] if memberlist.stale_pods(plan) else memberlist.writes(plan)
    return [*applying([*lost, *filter_kinds(plan.changed_network, SECRET)]), *key_writes]


def _repair_network(kind: Kind, is_safe: IsSafe, plan: Plan, *, is_under_way: bool) -> list[Write]:
    """Return the writes that restore deleted or edited MetalLB resources of one kind, if safe.

    For pools, this also finishes a replacement that stopped halfway. Nothing is written if the
    speakers would first have to be replaced or the controller paused. While a change
    `is_under_way`, the writes must also get an unannounced Service announced.
    """
    lost = [obj for obj in filter_kinds(plan.changed_network, kind) if _is_lost(plan, obj)]
    ends_swap = kind is POOL and _is_between_pools(plan)
    if ends_swap:
        lost = filter_kinds([*plan.changed_network, *plan.obsolete], POOL)
    elif kind is POOL:  # a pool that overlaps a live one has to wait for that one's deletion
        keys = set(map(key, lost))
        other_pools = Pools(obj for obj in plan.network_now if key(obj) not in keys)
        lost = [
            pool.obj for pool in Pools(lost) if not any(map(other_pools.overlapping, pool.ranges))
        ]
    if not lost or plan.predecessors or not plan.running_speaker:
        return []
    order = Order(_plan_limited_to(plan, lost))
    if order.move.replaces_before_resources or (order.pauses_controller and not ends_swap):
        return []
    if is_under_way and not _ends_a_silence(order):
        return []
    return order.network if is_safe(order.plan) else []


def _is_between_pools(plan: Plan) -> bool:
    """Return whether replacing pools stopped halfway: controller paused, a Service in no pool."""
    controller = plan.running_controller
    if not (controller.is_paused and controller.is_settled):
        return False
    return not all(
        map(Pools(plan.network_now, plan.snapshot.namespaces).serving, plan.services_with_addresses)
    )


def _ends_a_silence(order: Order) -> bool:
    """Return whether, after these writes, a node announces a Service IP that none does now."""
    move, services = order.move, order.plan.services_with_addresses
    if not (services and move.affects_running_speakers):
        return False
    return any(
        move.announcing.after.announcers(service, address, move.announcing.hosts(service))
        and not move.announcing.before.announcers(service, address, move.announcing.hosts(service))
        for service in services
        for address in service.addresses
    )


def _repair_controller(is_safe: IsSafe, plan: Plan) -> list[Write]:
    """Return the apply that restores a deleted, edited or paused controller, if that is safe.

    `is_safe` keeps the controller paused for as long as a Service's address is in no pool.
    """
    wanted, running = plan.controller, plan.running_controller
    is_due = _is_lost(plan, wanted.obj) or (running.is_paused and not wanted.is_paused)
    if not is_due or plan.predecessors or not is_safe(_plan_limited_to(plan, [wanted.obj])):
        return []
    return applying([forms.with_no_surge_if_needed(wanted, running) if running else wanted.obj])


def _repair_speaker(is_safe: IsSafe, plan: Plan) -> list[Write]:
    """Return the apply that restores a deleted or edited speaker DaemonSet, if safe by itself."""
    wanted = plan.speaker.obj
    if not _is_lost(plan, wanted) or plan.predecessors:
        return []
    order = Order(_plan_limited_to(plan, [wanted]))
    # One apply cannot adopt orphaned pods, hand over between nodes, pre-pull images, or settle
    # nodes that only the old or only the new speakers would elect.
    has_orphans = not plan.live(wanted) and bool(plan.speakers.lasting_pods)
    if has_orphans or order.move.needs_overlap or order.move.nodes.disputed or order.fetcher:
        return []
    return applying([wanted]) if is_safe(order.plan) else []


def _plan_limited_to(plan: Plan, changing: list[Obj]) -> Plan:
    """Return a plan that writes or deletes only `changing`, so a repair is checked by itself."""
    keys = frozenset(map(key, changing))

    def as_it_runs(obj: Obj) -> Obj:
        """Return the live workload in place of a wanted one that this repair leaves alone."""
        return (plan.live(obj) or obj) if workloads.among([obj]) and key(obj) not in keys else obj

    manifest = list(map(as_it_runs, plan.desired.manifest))
    network = [
        obj for obj in plan.desired.network if key(obj) in keys or filter_kinds([obj], SECRET)
    ]
    desired = replace(plan.desired, manifest=manifest, network=network)
    return _RepairPlan(desired, plan.installation, plan.record, plan.written, plan.accepted, keys)
