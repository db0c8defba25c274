"""The flow that every lifecycle event runs: parse, render, check, apply, observe, report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from . import checks, constraints, guards, health, inventory, scheduling, workloads
from .apply import Applier
from .cluster import Cluster, WebhookDown
from .config import Config
from .diagnosis import Diagnosis
from .errors import Waiting
from .objects import NETWORK_KINDS, WEBHOOKS, Key, Obj, is_leaving, key, of_kind
from .ownership import Owner
from .placement import Layer
from .plan import Plan
from .render import Desired, render
from .surroundings import Surroundings
from .words import count

Level = Literal["active", "maintenance", "waiting", "blocked"]


class Status(NamedTuple):
    """What to tell the operator."""

    level: Level
    message: str
    release: str = ""  # that runs, where it is known


@dataclass(frozen=True)
class Request:
    """What Juju, or the command line, knows."""

    owner: Owner
    config: Config
    passwords: Mapping[str, str]
    constraints: Layer | None = None  # None to read them from the cluster

    def render(self, cluster: Cluster) -> Desired:
        """The objects that are asked for."""
        inherited = self.constraints
        if inherited is None and self.config.inherit_constraints:
            own = inventory.stateful_set(cluster, self.owner)
            inherited = constraints.from_stateful_set(own or {})
        return render(self.config, self.owner, inherited, self.passwords)

    def plan(self, cluster: Cluster) -> Plan:
        """Compare them with the cluster."""
        desired = self.render(cluster)
        return Plan(desired, inventory.take(cluster, desired))


def reconcile(cluster: Cluster, request: Request, *, force: bool = False) -> Status:
    """Bring the cluster to what is asked for. Raises Blocked or Waiting where it cannot."""
    plan = request.plan(cluster)
    _await_deletions(cluster, plan)
    holds = checks.holds(cluster, plan, Surroundings(cluster))
    if holds := [hold for hold in holds if not (force and hold.can_force)]:
        raise checks.explain(holds, request.owner.application)
    applier = Applier(cluster, plan)
    try:
        applier.run()
    except WebhookDown:
        # The controller serves the webhook, so its own trouble is the better explanation.
        status = _rollout_status(cluster, plan, applier.live)
        if status and status.level == "blocked":
            return status
        raise
    return _rollout_status(cluster, plan, applier.live) or _service_status(
        cluster, plan, applier.live
    )


def _await_deletions(cluster: Cluster, plan: Plan) -> None:
    leaving = [obj for obj in (*plan.manifest, *plan.desired.network) if is_leaving(plan.live(obj))]
    if not leaving:
        return
    if key(leaving[0]).name == plan.desired.config.namespace:
        # The controller is gone with its namespace, and a dead webhook would keep a BFDProfile,
        # and so the namespace, for ever.
        for webhook in filter(
            plan.desired.owner.owns, of_kind(plan.inventory.objects.values(), WEBHOOKS)
        ):
            cluster.delete(webhook)
    raise Waiting(f"{key(leaving[0])} is Terminating; it will be made again once it is gone")


def _rollout_status(cluster: Cluster, plan: Plan, live: Mapping[Key, Obj]) -> Status | None:
    """The status while some workload is not fully there. None once all are."""
    notes = []
    for wanted in workloads.among(plan.manifest):
        if not (workload := live.get(key(wanted))):
            notes.append(f"{key(wanted).name} is not created yet")
        elif not workloads.is_settled(workload):
            trouble = health.trouble(cluster, workload)
            if trouble and trouble.is_failure:
                return Status("blocked", trouble.text)
            notes.append(health.progress(workload) + (f" ({trouble.text})" if trouble else ""))
        elif not workloads.counts(workload)[0]:
            prediction = scheduling.predict(workload, Surroundings(cluster).nodes)
            return Status("blocked", guards.why_nowhere(plan, wanted, prediction))
    return Status("maintenance", f"rolling out: {'; '.join(notes)}") if notes else None


def _service_status(cluster: Cluster, plan: Plan, live: Mapping[Key, Obj]) -> Status:
    speaker = live[key(plan.desired.speaker)]
    release = workloads.release(speaker)
    network = of_kind(live.values(), *NETWORK_KINDS)
    diagnosis = Diagnosis(network, speaker, Surroundings(cluster, sample=True))
    counts = ", ".join(health.progress(live[key(obj)]) for obj in workloads.among(plan.manifest))
    if not diagnosis.pools:
        return Status(
            "blocked", f"no address pool; set iprange or network-config ({counts})", release
        )
    message = f"{counts}, {count(len(diagnosis.pools), 'pool')}"
    if warning := diagnosis.warning():
        message += f"; warning: {warning}, see the diagnose action"
    return Status("active", message, release)
