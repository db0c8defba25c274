"""Temporary variants of workloads and roles, which stages apply while a change is under way."""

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
    """Return the Role or ClusterRole with the live one's rules added.

    An old pod that restarts during the rollout still needs the permissions of its own release.
    """
    earlier = [rule for rule in live.get("rules") or [] if rule not in role["rules"]]
    return {**role, "rules": [*role["rules"], *earlier]}


def with_no_surge_if_needed(deployment: Workload, live: Workload) -> Obj:
    """Return the Deployment, set to stop its old pod first if that could block the new one.

    It could if the live template has hard anti-affinity, hard topology spread or hostNetwork. The
    strategy stays until that rollout has settled. A Deployment's own strategy wins.
    """
    is_midway = spec(live.obj).get("strategy") == NO_SURGE and not live.is_settled
    if is_midway or scheduling.can_block_successor(live):
        return {**deployment.obj, "spec": {"strategy": NO_SURGE, **spec(deployment.obj)}}
    return deployment.obj


def paused(controller: Obj) -> Obj:
    """Return the controller Deployment in webhook-only mode: it assigns and revokes no address."""
    variant = Component(copy.deepcopy(controller))
    flags.put(variant.container, "webhook-mode", "onlywebhook")
    return variant.obj


def on_nodes(daemon_set: Obj, nodes: Collection[str], live: Obj, *, replace: bool) -> Obj:
    """Return the DaemonSet pinned to `nodes` by name, with the live DaemonSet's tolerations added.

    Without `replace`, the updateStrategy is OnDelete, so that running pods are not restarted.
    """
    variant = Workload(copy.deepcopy(daemon_set))
    variant.pod.pop("nodeSelector", None)
    by_name = [{"key": "metadata.name", "operator": "In", "values": [n]} for n in sorted(nodes)]
    _set_required_node_affinity(variant, [{"matchFields": [term]} for term in by_name])
    wanted_tolerations = variant.pod.get("tolerations", [])
    # Drop tolerationSeconds: the old pods carry their own, and the new ones must not be evicted.
    live_tolerations = map(_without_time_limit, Workload(live).pod.get("tolerations", []))
    carried_over = [
        old for old in live_tolerations if old not in map(_without_time_limit, wanted_tolerations)
    ]
    variant.pod["tolerations"] = [*wanted_tolerations, *carried_over]
    return variant.obj if replace else on_delete(variant.obj)


def on_delete(daemon_set: Obj) -> Obj:
    """Return the DaemonSet with updateStrategy OnDelete: pods start and stop, but none restarts."""
    return {**daemon_set, "spec": {**spec(daemon_set), "updateStrategy": {"type": "OnDelete"}}}


def all_at_once(daemon_set: Obj) -> Obj:
    """Return the DaemonSet with `maxUnavailable: 100%`, so that all old pods restart together."""
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": _ALL}}
    return {**daemon_set, "spec": {**spec(daemon_set), "updateStrategy": strategy}}


def paced(daemon_set: Obj, seconds: int) -> Obj:
    """Return the DaemonSet with `minReadySeconds` set to `seconds`, unless it has its own value."""
    return {**daemon_set, "spec": {"minReadySeconds": seconds, **spec(daemon_set)}}


def off_nodes(daemon_set: Obj, nodes: Collection[str]) -> Obj:
    """Return the DaemonSet with `nodes` excluded from every term of its required node affinity."""
    variant = Workload(copy.deepcopy(daemon_set))
    exclusions = [
        {"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in sorted(nodes)
    ]
    terms = scheduling.node_terms(variant.pod.get("affinity", {})) or [{}]
    _set_required_node_affinity(
        variant,
        [{**term, "matchFields": [*term.get("matchFields", []), *exclusions]} for term in terms],
    )
    return variant.obj


def is_pinned(daemon_set: Workload) -> bool:
    """Return whether the DaemonSet selects nodes by name alone, as after `on_nodes`."""
    terms = scheduling.node_terms(daemon_set.pod.get("affinity") or {})
    is_by_name = all(term.keys() == {"matchFields"} for term in terms)
    return bool(terms) and is_by_name and not daemon_set.pod.get("nodeSelector")


def is_temporary(live: Workload, wanted: Workload) -> bool:
    """Return whether the live DaemonSet still has a setting that is only for a rollout.

    Those are `maxUnavailable: 100%` and, unless `wanted` has it too, OnDelete or pinning to nodes
    by name.
    """
    max_unavailable = dig(live.obj, "spec", "updateStrategy", "rollingUpdate", "maxUnavailable")
    is_on_delete = wanted.replaces_pods and not live.replaces_pods
    return is_on_delete or max_unavailable == _ALL or (is_pinned(live) and not is_pinned(wanted))


def _without_time_limit(toleration: Obj) -> Obj:
    return {field: value for field, value in toleration.items() if field != "tolerationSeconds"}


def _set_required_node_affinity(workload: Workload, terms: list[Obj]) -> None:
    node_affinity = workload.pod.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    node_affinity[REQUIRED] = {"nodeSelectorTerms": terms}
