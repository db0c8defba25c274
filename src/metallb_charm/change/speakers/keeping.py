"""Keeping a DaemonSet's running pods through a change of placement.

Placement (nodeSelector, tolerations and node affinity) does not affect a pod that runs, but
Kubernetes replaces every pod that lacks the revision label of the newest template. So the template
is written under `OnDelete`, the pods that stay get that label, and then `RollingUpdate` returns.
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


def may_keep_pods(plan: Plan, daemon_set: Obj) -> bool:
    """Return whether a wanted DaemonSet's pods may be relabelled as current instead of restarted.

    Not if the DaemonSet is new, or is already written as wanted, so that its rollout has begun. Nor
    if the operator chose `OnDelete`, or accepted restarts by overriding `relabel-refused`.
    """
    is_to_be_written = bool(plan.live(daemon_set)) and plan.differs(daemon_set)
    return is_to_be_written and Workload(daemon_set).replaces_pods and not is_waived(plan)


def is_waived(plan: Plan) -> bool:
    """Return whether the operator accepts pod restarts, by overriding `relabel-refused`."""
    return bool(plan.record and catalogue.RELABEL_REFUSED.code in plan.record.consent)


def changes_placement(plan: Plan, daemon_set: Obj) -> bool:
    """Return whether writing a DaemonSet changes its nodeSelector, tolerations or node affinity."""
    return any(map(_is_placement, plan.field_changes(daemon_set)))


def pods_needing_no_restart(plan: Plan, daemon_set: Obj) -> list[Component]:
    """Return the DaemonSet's pods that need no restart to match its wanted template.

    Their ControllerRevision differs from that template at most in placement: nodeSelector,
    tolerations and node affinity. A pod of an earlier template counts only once a kubelet has
    admitted it, since it may otherwise stay Pending.
    """
    live, wanted = Workload(plan.live(daemon_set)), Workload(daemon_set)
    variant = _with_live_strategy(plan, daemon_set)
    is_written = not plan.changes_pod_template(Workload(variant))
    changes = [c for c in plan.field_changes(variant) if c.path[:2] == ("spec", "template")]
    only_moves = changes and all(map(_is_placement, changes))
    # Compare with the live template if it differs from the wanted one in placement at most: it has
    # what admission webhooks and `kubectl rollout restart` add, as the pods do.
    is_like_live = is_written or (
        only_moves and _timed_tolerations(live.pod) == _timed_tolerations(wanted.pod)
    )
    reference = _without_placement(live.template if is_like_live else wanted.template)
    hashes = {
        labels(revision).get(POD_REVISION)
        for revision in _revisions(plan, live)
        if _without_placement(_template_in(revision)) == reference
    }
    if not hashes:
        return []
    return [
        pod
        for pod in filter(live.selects, plan.snapshot.pods(live.namespace))
        if labels(pod.obj).get(POD_REVISION) in hashes and not is_terminating(pod.obj)
        if _is_admitted(pod) or (is_written and live.has_current_template(pod))
    ]


def relabelling(plan: Plan, daemon_set: Obj, nodes: frozenset[str]) -> list[Write]:
    """Return the patches that spare pods on `nodes` a restart when only their placement changes.

    Each gets the newest template's revision labels and tolerations, so the DaemonSet takes it for
    up to date. Until that template is written its hash is unknown, and they serve only a dry run.
    """
    live = Workload(plan.live(daemon_set))
    newest = max(_revisions(plan, live), key=lambda revision: revision["revision"], default={})
    new_labels = {
        POD_REVISION: labels(newest).get(POD_REVISION),
        POD_GENERATION: live.template_generation,
    }
    is_written = not plan.changes_pod_template(Workload(_with_live_strategy(plan, daemon_set)))
    tolerations = (live if is_written else Workload(daemon_set)).pod.get("tolerations") or []
    writes = []
    for pod in pods_needing_no_restart(plan, daemon_set):
        is_current = is_written and labels(pod.obj)[POD_REVISION] == new_labels[POD_REVISION]
        if scheduling.node_of(pod) in nodes and not is_current:
            # A pod's tolerations can only be added to. Stale ones do no harm, since the DaemonSet
            # deletes pods by its template's tolerations.
            own = pod.pod.get("tolerations") or []
            added = [t for t in tolerations if t not in own and "tolerationSeconds" not in t]
            change = {"metadata": {"labels": new_labels}, "spec": {"tolerations": [*own, *added]}}
            writes.append(Write("relabel", pod.obj, change))
    return writes


def earlier_revisions(plan: Plan, live: Workload) -> list[Workload]:
    """Return a stub of the DaemonSet for each of its earlier pod templates, the newest first.

    Their `spec` has only `template`, so they are not to be applied. Callers predict which nodes had
    a speaker recently, or find the last template that was not pinned to node names, to restore it.
    """
    revisions = sorted(_revisions(plan, live), key=lambda revision: -revision["revision"])
    return [Workload({**live.obj, "spec": {"template": _template_in(r)}}) for r in revisions[1:]]


def _with_live_strategy(plan: Plan, daemon_set: Obj) -> Obj:
    """Return the wanted DaemonSet, with updateStrategy `OnDelete` if the live one has that.

    It then hashes like what the charm last wrote, so a webhook's mutations do not count as changes.
    """
    is_rolling = Workload(plan.live(daemon_set)).replaces_pods
    return daemon_set if is_rolling else forms.on_delete(daemon_set)


def _is_admitted(pod: Workload) -> bool:
    """Return whether a kubelet has accepted the pod, and has started it or is starting it."""
    is_starting = dig(pod.obj, "status", "phase") == "Pending" and bool(container_statuses(pod))
    return pod.has_started or is_starting


def _is_placement(change: fields.Change) -> bool:
    """Return whether a changed field is in the nodeSelector, tolerations or node affinity."""
    return any(change.path[: len(path)] == path for path in _PLACEMENT)


def _without_placement(template: Obj) -> Obj:
    """Return a pod template without nodeSelector, node affinity and tolerations, for comparison.

    Tolerations with `tolerationSeconds` stay, since a change of those needs a restart.
    """
    pod = template.get("spec") or {}
    affinity = {**(pod.get("affinity") or {}), "nodeAffinity": None}
    rest = {
        **pod,
        "nodeSelector": None,
        "affinity": affinity,
        "tolerations": _timed_tolerations(pod),
    }
    return defaults.plain_template({**template, "spec": rest})


def _timed_tolerations(pod: Obj) -> list[Obj]:
    """Return a pod spec's tolerations that have `tolerationSeconds`.

    Kubernetes evicts a pod by its own time limits, so changing those in the template is not enough.
    """
    return [t for t in pod.get("tolerations") or [] if "tolerationSeconds" in t]


def _revisions(plan: Plan, live: Workload) -> list[Obj]:
    """Return the ControllerRevisions that a live DaemonSet owns: one for each template it kept."""
    if not live:
        return []
    listed = plan.snapshot.listed(CONTROLLER_REVISION, live.namespace, labels=live.pod_query)
    uid = live.obj["metadata"].get("uid")
    return [obj for obj in listed if any(parent["uid"] == uid for parent in owner_references(obj))]


def _template_in(revision: Obj) -> Obj:
    """Return the pod template in a ControllerRevision, without the `$patch` directive."""
    template = dig(revision, "data", "spec", "template") or {}
    return {part: template[part] for part in template if part != "$patch"}
