"""Keeping a DaemonSet's pods through a change of placement, which is nothing to a pod that runs.

Kubernetes replaces every pod that lacks the label of the newest template. So the template is
written under `OnDelete`, the pods that stay get that label, and only then does the strategy return.
"""

from ... import catalogue
from ...kube import defaults, fields, scheduling
from ...kube.kinds import CONTROLLER_REVISION
from ...kube.objects import Obj, dig, is_terminating, labels, owner_references
from ...kube.workloads import POD_GENERATION, POD_REVISION, Workload
from ...live.speakers import container_statuses
from ...metallb.components import Component
from .. import forms
from ..plan import Plan
from ..steps import Write

_POD = ("spec", "template", "spec")
_PLACEMENT = ((*_POD, "nodeSelector"), (*_POD, "tolerations"), (*_POD, "affinity", "nodeAffinity"))


def is_allowed(plan: Plan, daemon_set: Obj) -> bool:
    """Return False where a restart has begun, is the operator's choice, or is their own job."""
    is_to_be_written = bool(plan.live(daemon_set)) and plan.differs(daemon_set)
    return is_to_be_written and Workload(daemon_set).replaces_pods and not is_waived(plan)


def is_waived(plan: Plan) -> bool:
    return bool(plan.record and catalogue.RELABEL_REFUSED.code in plan.record.consent)


def changes_placement(plan: Plan, daemon_set: Obj) -> bool:
    return any(map(_is_placement, plan.field_changes(daemon_set)))


def as_good_as_new(plan: Plan, daemon_set: Obj) -> list[Component]:
    """Return its pods that have this template, and those that differ in placement alone.

    Until a kubelet has taken a pod, it may be waiting for a node that its old selector asks for.
    """
    live, wanted = Workload(plan.live(daemon_set)), Workload(daemon_set)
    form = _with_live_strategy(plan, daemon_set)
    is_written = not plan.restarts(Workload(form))
    changes = [change for change in plan.field_changes(form) if change.path[:2] == _POD[:2]]
    only_moves = changes and all(map(_is_placement, changes))
    # The live template has what admission and `kubectl rollout restart` add, so it is the better
    # one to compare with, where it is the wanted one.
    is_like_live = is_written or (only_moves and _timed(live.pod) == _timed(wanted.pod))
    model = _apart_from_placement(live.template if is_like_live else wanted.template)
    alike = {
        labels(revision).get(POD_REVISION)
        for revision in _revisions(plan, live)
        if _apart_from_placement(_template(revision)) == model
    }
    return [
        pod
        for pod in (filter(live.selects, plan.snapshot.pods(live.namespace)) if alike else ())
        if labels(pod.obj).get(POD_REVISION) in alike and not is_terminating(pod.obj)
        if _is_admitted(pod) or (is_written and live.has_current_template(pod))
    ]


def relabelling(plan: Plan, daemon_set: Obj, nodes: frozenset[str]) -> list[Write]:
    """Return the writes that make those of them on these nodes pods of the newest template.

    Until the template is written its label is unknown, and these serve only to be rehearsed.
    """
    live = Workload(plan.live(daemon_set))
    newest = max(_revisions(plan, live), key=lambda revision: revision["revision"], default={})
    marks = {
        POD_REVISION: labels(newest).get(POD_REVISION),
        POD_GENERATION: live.template_generation,
    }
    is_written = not plan.restarts(Workload(_with_live_strategy(plan, daemon_set)))
    tolerations = (live if is_written else Workload(daemon_set)).pod.get("tolerations") or []
    writes = []
    for pod in as_good_as_new(plan, daemon_set):
        is_current = is_written and labels(pod.obj)[POD_REVISION] == marks[POD_REVISION]
        if scheduling.node_of(pod) in nodes and not is_current:
            # A pod can gain tolerations, and lose none. The DaemonSet evicts by its template's.
            own = pod.pod.get("tolerations") or []
            added = [t for t in tolerations if t not in own and "tolerationSeconds" not in t]
            change = {"metadata": {"labels": marks}, "spec": {"tolerations": [*own, *added]}}
            writes.append(Write("relabel", pod.obj, change))
    return writes


def earlier_forms(plan: Plan, live: Workload) -> list[Workload]:
    """Return the DaemonSet with each of its earlier templates, the newest first."""
    revisions = sorted(_revisions(plan, live), key=lambda revision: -revision["revision"])
    return [Workload({**live.obj, "spec": {"template": _template(r)}}) for r in revisions[1:]]


def _with_live_strategy(plan: Plan, daemon_set: Obj) -> Obj:
    """Only beside the very form that was written is an edit by admission known for one."""
    is_rolling = Workload(plan.live(daemon_set)).replaces_pods
    return daemon_set if is_rolling else forms.on_delete(daemon_set)


def _is_admitted(pod: Workload) -> bool:
    is_starting = dig(pod.obj, "status", "phase") == "Pending" and bool(container_statuses(pod))
    return pod.has_started or is_starting


def _is_placement(change: fields.Change) -> bool:
    return any(change.path[: len(path)] == path for path in _PLACEMENT)


def _apart_from_placement(template: Obj) -> Obj:
    pod = template.get("spec") or {}
    affinity = {**(pod.get("affinity") or {}), "nodeAffinity": None}
    rest = {**pod, "nodeSelector": None, "affinity": affinity, "tolerations": _timed(pod)}
    return defaults.plain_template({**template, "spec": rest})


def _timed(pod: Obj) -> list[Obj]:
    """Return the tolerations that run out. Kubernetes goes by the pod's own, so they do matter."""
    return [t for t in pod.get("tolerations") or [] if "tolerationSeconds" in t]


def _revisions(plan: Plan, live: Workload) -> list[Obj]:
    if not live:
        return []
    found = plan.snapshot.listed(CONTROLLER_REVISION, live.namespace, labels=live.pod_query)
    uid = live.obj["metadata"].get("uid")
    return [obj for obj in found if any(parent["uid"] == uid for parent in owner_references(obj))]


def _template(revision: Obj) -> Obj:
    template = dig(revision, "data", "spec", "template") or {}
    return {part: template[part] for part in template if part != "$patch"}
