"""Blocking a `maintenance-nodes` entry that would not take its node out of service."""

from collections.abc import Iterator

from ... import catalogue
from ...kube.objects import key
from ...problems import Problem
from ...render.maintenance import selecting
from ...words import quote, suggestion
from ..plan import Plan


def holds(plan: Plan) -> Iterator[Problem]:
    """Block a `maintenance-nodes` entry that names no node, or one that a resource still selects.

    In both cases the operator would shut down a node that still announces. Only newly listed nodes
    are checked, so deleting a listed node later blocks nothing.
    """
    if not plan.entering_maintenance:
        return
    nodes = plan.node_labels()
    if unknown := [node for node in plan.entering_maintenance if node not in nodes]:
        hint = suggestion(unknown[0], nodes)
        yield catalogue.UNKNOWN_NODE.problem(*map(quote, unknown), suggestion=hint)
    with_speaker = plan.speakers.started.union(plan.prediction(plan.speaker).names)
    for node in plan.entering_maintenance:
        if node in with_speaker and (resources := selecting(plan.network_after, nodes[node])):
            yield catalogue.STILL_SELECTED.problem(*map(key, resources), node=node)
