"""The temporary forms that objects take while a change is under way."""

import copy
from collections.abc import Collection

from ..kube import scheduling
from ..kube.objects import Obj, dig, spec
from ..kube.scheduling import REQUIRED
from ..kube.workloads import Workload
from ..metallb import flags
from ..metallb.components import Component
from ..render.patches import NO_SURGE

_ALL = "100%"


def with_earlier_rules(role: Obj, live: Obj) -> Obj:
    """An old pod that restarts still needs the permissions of its own release."""
    earlier = [rule for rule in live.get("rules") or [] if rule not in role["rules"]]
    return {**role, "rules": [*role["rules"], *earlier]}


def able_to_replace(deployment: Workload, live: Workload) -> Obj:
    """An old pod's anti-affinity repels the new pod even after the rule is removed."""
    is_midway = spec(live.obj).get("strategy") == NO_SURGE and not live.is_settled
    if is_midway or scheduling.can_block_successor(live):
        return {**deployment.obj, "spec": {"strategy": NO_SURGE, **spec(deployment.obj)}}
    return deployment.obj


def paused(controller: Obj) -> Obj:
    """Return a controller that serves the webhook, and neither gives nor takes an address."""
    form = Component(copy.deepcopy(controller))
    flags.put(form.container, "webhook-mode", "onlywebhook")
    return form.obj


def on_nodes(daemon_set: Obj, nodes: Collection[str], live: Obj, *, replace: bool) -> Obj:
    """Return a DaemonSet for exactly these nodes. Without `replace`, running pods stay."""
    form = Workload(copy.deepcopy(daemon_set))
    form.pod.pop("nodeSelector", None)
    by_name = [{"key": "metadata.name", "operator": "In", "values": [n]} for n in sorted(nodes)]
    _require(form, [{"matchFields": [test]} for test in by_name])
    own = form.pod.get("tolerations", [])
    # Without their time limits, which the old pods have themselves and the new ones must not.
    lasting = map(_without_time_limit, Workload(live).pod.get("tolerations", []))
    earlier = [old for old in lasting if old not in map(_without_time_limit, own)]
    form.pod["tolerations"] = [*own, *earlier]
    return form.obj if replace else on_delete(form.obj)


def on_delete(daemon_set: Obj) -> Obj:
    """Return a DaemonSet that starts and stops pods as its nodes change, and replaces none."""
    return {**daemon_set, "spec": {**spec(daemon_set), "updateStrategy": {"type": "OnDelete"}}}


def all_at_once(daemon_set: Obj) -> Obj:
    """Return a DaemonSet that replaces every old pod together."""
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": _ALL}}
    return {**daemon_set, "spec": {**spec(daemon_set), "updateStrategy": strategy}}


def paced(daemon_set: Obj, seconds: int) -> Obj:
    """Return a DaemonSet that waits so long after each new pod is ready."""
    return {**daemon_set, "spec": {"minReadySeconds": seconds, **spec(daemon_set)}}


def off_nodes(daemon_set: Obj, nodes: Collection[str]) -> Obj:
    """Return a DaemonSet that is kept away from these nodes."""
    form = Workload(copy.deepcopy(daemon_set))
    tests = [{"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in sorted(nodes)]
    terms = scheduling.node_terms(form.pod.get("affinity", {})) or [{}]
    _require(
        form, [{**term, "matchFields": [*term.get("matchFields", []), *tests]} for term in terms]
    )
    return form.obj


def is_pinned(daemon_set: Workload) -> bool:
    """Return whether it has the form that `on_nodes` gives."""
    terms = scheduling.node_terms(daemon_set.pod.get("affinity") or {})
    is_by_name = all(term.keys() == {"matchFields"} for term in terms)
    return bool(terms) and is_by_name and not daemon_set.pod.get("nodeSelector")


def is_temporary(live: Workload, wanted: Workload) -> bool:
    """Return whether a DaemonSet is pinned, replaces no pod, or replaces all at once, for now."""
    pace = dig(live.obj, "spec", "updateStrategy", "rollingUpdate", "maxUnavailable")
    is_held_back = wanted.replaces_pods and not live.replaces_pods
    return is_held_back or pace == _ALL or (is_pinned(live) and not is_pinned(wanted))


def _without_time_limit(toleration: Obj) -> Obj:
    return {field: value for field, value in toleration.items() if field != "tolerationSeconds"}


def _require(form: Workload, terms: list[Obj]) -> None:
    node_affinity = form.pod.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    node_affinity[REQUIRED] = {"nodeSelectorTerms": terms}
