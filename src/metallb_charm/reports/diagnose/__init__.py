"""`diagnose`: reports the state of MetalLB and of every LoadBalancer Service on one screen."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ...change import waiting
from ...change.stages import Order
from ...diagnosis import Diagnosis
from ...errors import ConfigError, Waiting
from ...kube import workloads
from ...kube.client import WebhookDown
from ...live import installation
from ...live.snapshot import Snapshot
from ...ownership import Owner
from ...render import Desired, placement
from ...words import cut
from ..layout import Concern, Report
from . import text
from .rows import Change, Rule, Scope
from .survey import Survey, if_allowed

__all__ = ["Scope", "report"]


def report(
    snapshot: Snapshot,
    owner: Owner,
    render: Callable[[], Desired],
    accepted: Callable[[], Order | None],
    try_webhook: Callable[[str], WebhookDown | None],
    scope: Scope,
) -> Report:
    """Describe the running MetalLB. This also works while the charm's config is refused."""
    unknown: list[str] = []
    desired, refused = None, ""
    try:
        with if_allowed(unknown, "the placement rules"):
            desired = render()
    except ConfigError as refusal:
        refused = str(refusal)
    except Waiting as obstacle:  # if the API server is down, the next read raises too
        unknown.append(f"the placement rules: {obstacle}")
    live = installation.find(snapshot, owner, desired.config.namespace if desired else "")
    change, in_maintenance = None, desired.config.maintenance_nodes if desired else ()
    with if_allowed(unknown, "for a change that is under way"), suppress(ConfigError):
        if order := accepted():
            change = _change_under_way(order)
            in_maintenance = order.plan.desired.config.maintenance_nodes
            objects = {**live.objects, **order.plan.installation.objects}
            live = replace(live, objects=objects, desired=order.plan.desired)
    survey = Survey(Diagnosis(live), try_webhook, unknown, scope, in_maintenance)
    overview = survey.overview(_placement_rules(desired) if desired else [], refused, change)
    has_failure = overview.problems_count or overview.outage or overview.errors
    concerns = frozenset([Concern.FAILURE] if has_failure else [])
    return Report(text.as_text(overview, scope), overview.as_data(), concerns)


def _change_under_way(order: Order) -> Change | None:
    stages, obstacle = waiting.remaining(order.plan, order.stages)
    names = list(dict.fromkeys(stage.name for stage in stages))
    return Change(names[0], str(obstacle or ""), names[1:]) if names else None


def _placement_rules(desired: Desired) -> list[Rule]:
    return [
        Rule(workload.name, layer.source, cut(rule, 300))
        for workload in workloads.among(desired.manifest)
        for layer in desired.layers_of(workload.obj)
        for rule in placement.rules(layer)
    ]
