"""Blocking the write of a CRD that lacks a field in use, which Kubernetes would then prune."""

from collections.abc import Iterator

from ... import catalogue, ownership
from ...kube import crds
from ...kube.kinds import CRD
from ...kube.objects import Obj, filter_kinds, key
from ...live import installation
from ...problems import Problem
from ...words import some
from ..plan import Plan


def holds(plan: Plan) -> Iterator[Problem]:
    """Block each changed CRD that would delete a field from existing resources."""
    return filter(None, (crd_write_hold(plan, crd) for crd in filter_kinds(plan.changed, CRD)))


def crd_write_hold(plan: Plan, crd: Obj) -> Problem | None:
    """Return a reason not to write `crd`, naming the resources that would lose a field, or None."""
    live = plan.live(crd)
    if not live or not crds.has_authored_fields(live):
        return None
    # Skip the resources that the charm itself is about to rewrite or delete.
    rewritten = set(map(key, (*plan.desired.network, *plan.obsolete)))
    lost = {
        key(resource): fields
        for resource in installation.authored_resources(plan.snapshot, live)
        if not (key(resource) in rewritten and ownership.is_written_by_charm(resource))
        if (fields := crds.pruned_fields(resource, live, crd))
    }
    fields = set().union(*lost.values())
    return catalogue.FIELD_PRUNED.problem(*lost, fields=some(fields, 2)) if lost else None
