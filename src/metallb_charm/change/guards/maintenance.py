"""Refusing to take a node out that does not exist, or that would go on announcing."""

from collections.abc import Iterator

from ... import catalogue
from ...kube.objects import key
from ...problems import Problem
from ...render.maintenance import selecting
from ...words import quote, suggestion
from ..plan import Plan


def holds(plan: Plan) -> Iterator[Problem]:
    """Only for nodes that are new to the list: one that was deleted since stops nothing."""
    if not plan.entering_maintenance:
        return
    nodes = plan.node_labels()
    if unknown := [node for node in plan.entering_maintenance if node not in nodes]:
        hint = suggestion(unknown[0], nodes)
        yield catalogue.UNKNOWN_NODE.problem(*map(quote, unknown), suggestion=hint)
    with_speaker = plan.speakers.started.union(plan.prediction(plan.speaker).names)
    for node in plan.entering_maintenance:
        if node in with_speaker and (found := selecting(plan.network_after, nodes[node])):
            yield catalogue.STILL_SELECTED.problem(*map(key, found), node=node)
