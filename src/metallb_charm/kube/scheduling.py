"""Which nodes a workload's pods can run on, by the rules that Kubernetes applies."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ..words import count, cut
from . import selectors
from .addresses import Address, maybe_address
from .objects import Obj, condition, dig, labels, name, spec
from .workloads import Workload

NodeNames = frozenset[str]

NOT_PREDICTED = "pod affinity, topology spread and free capacity"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_KUBERNETES = "node.kubernetes.io/"


class Taint(NamedTuple):
    """A node's taint."""

    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"

    @property
    def is_temporary(self) -> bool:
        """Whether Kubernetes itself adds and removes the taint, for a cordon or a condition."""
        return self.key.startswith(_KUBERNETES)

    def is_tolerated_by(self, toleration: Obj) -> bool:
        """Return whether the toleration covers this taint. An empty key or effect covers all."""
        return (
            toleration.get("effect") in (None, "", self.effect)
            and toleration.get("key") in (None, "", self.key)
            and (
                toleration.get("operator") == "Exists" or toleration.get("value", "") == self.value
            )
        )


HOSTNAME = "kubernetes.io/hostname"  # a label, which need not be the node's name
_CORDON = Taint(f"{_KUBERNETES}unschedulable", "", "NoSchedule")
# The fields of a listed Node that are decoded for `Node.from_object`.
NODE_FIELDS = {
    "metadata": {"name": Any, "labels": Any},
    "spec": dict.fromkeys(("taints", "unschedulable", "podCIDRs"), Any),
    "status": {
        "addresses": [{"address": Any}],
        "allocatable": Any,
        "conditions": [{"type": Any, "status": Any}],
    },
}


class Node(Struct, frozen=True, gc=False):
    """The few fields of a Node that placement needs, so that thousands fit in memory."""

    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...] = ()
    addresses: tuple[Address, ...] = ()
    has_network: bool = True
    is_ready: bool = True
    pod_ranges: tuple[str, ...] = ()
    allocatable: Mapping[str, str] = {}

    @property
    def is_cordoned(self) -> bool:
        """Whether the node is marked unschedulable."""
        return _CORDON in self.taints

    def recovered(self) -> "Node":
        """Return the node as it will be once it is ready and uncordoned."""
        lasting = tuple(taint for taint in self.taints if not taint.is_temporary)
        if self.is_ready and self.has_network and lasting == self.taints:
            return self
        return replace(self, taints=lasting, has_network=True, is_ready=True)

    @classmethod
    def from_object(cls, obj: Obj) -> "Node":
        """Build a Node from the Kubernetes object."""
        node_spec, status, own_name = spec(obj), obj.get("status") or {}, name(obj)
        # The taint follows a cordon only after a while.
        taints = [_CORDON] if node_spec.get("unschedulable") else []
        for taint in node_spec.get("taints") or ():
            if taint["effect"] != "PreferNoSchedule":
                taints.append(Taint(taint["key"], taint.get("value") or "", taint["effect"]))
        conditions = {c.get("type"): c.get("status") for c in status.get("conditions") or ()}
        addresses = [maybe_address(entry["address"]) for entry in status.get("addresses") or ()]
        return cls(
            name=own_name,
            labels={**(obj["metadata"].get("labels") or {}), selectors.NODE_NAME: own_name},
            taints=tuple(taints),
            addresses=tuple(filter(None, addresses)),
            has_network=conditions.get("NetworkUnavailable") != "True",
            is_ready=conditions.get("Ready", "True") == "True",
            pod_ranges=tuple(node_spec.get("podCIDRs") or ()),
            allocatable=status.get("allocatable") or {},
        )


@dataclass(frozen=True)
class Prediction:
    """The nodes that could run a workload's pod, and why each other node could not."""

    eligible: tuple[Node, ...]
    excluded: Mapping[str, str]

    @property
    def names(self) -> NodeNames:
        return frozenset(node.name for node in self.eligible)

    def __str__(self) -> str:
        """Summarise, as in "0 of 12 nodes: 9 lack edge=true, 3 have taint a=b:NoSchedule"."""
        total = count(len(self.eligible) + len(self.excluded), "node")
        reasons = Counter(self.excluded.values()).most_common()
        parts = [f"{n} {reason if n == 1 else _plural(reason)}" for reason, n in reasons[:3]]
        if rest := sum(n for _, n in reasons[3:]):
            parts.append(f"{rest} for other reasons")
        return f"{len(self.eligible)} of {total}" + (f": {', '.join(parts)}" if parts else "")


def node_terms(affinity: Obj) -> list[Obj]:
    """Return the alternatives of a required node affinity."""
    return dig(affinity, "nodeAffinity", REQUIRED, "nodeSelectorTerms") or []


def node_of(pod: Workload) -> str:
    """Return the node that a pod is bound to, or that its DaemonSet has named in its affinity."""
    terms = node_terms(pod.pod.get("affinity") or {})
    named = set(map(_only_node, terms))
    return pod.node or (named.pop() if len(named) == 1 else "")


def _only_node(term: Obj) -> str:
    """Return the single node that a term's `matchFields` names, or ""."""
    tests = (test for test in term.get("matchFields") or [] if test["operator"] == "In")
    return next((test["values"][0] for test in tests if len(test["values"]) == 1), "")


def lacks_room(pod: Workload) -> bool:
    """Return whether a pod is unscheduled for lack of capacity, with no preemption under way."""
    message = condition(pod.obj, "PodScheduled").get("message", "")
    is_full = "Too many pods" in message or "Insufficient " in message
    return is_full and not pod.node and not dig(pod.obj, "status", "nominatedNodeName")


def requiring(terms: Sequence[Obj]) -> Obj:
    """Return the affinity that requires a node to meet one of these terms."""
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}} if terms else {}


class _Rules:
    """A workload's scheduling rules. Each `by_` method returns why a node is excluded, or ""."""

    def __init__(self, workload: Workload) -> None:
        pod = workload.pod
        self.selector = selectors.equalities(pod.get("nodeSelector") or {})
        self.terms = [selectors.term(term) for term in node_terms(pod.get("affinity") or {})]
        self.tolerations = [*(pod.get("tolerations") or []), *_automatic_tolerations(workload)]
        # A DaemonSet makes a pod even for a node that lacks the key.
        self.topology_keys = [] if workload.is_daemon_set else _spread_keys(pod)

    def by_labels(self, node: Node) -> str:
        if unmet := selectors.first_unmet(self.selector, node.labels):
            return f"lacks {unmet}"
        failures = []
        for term in filter(None, self.terms):  # an empty term matches nothing
            if not (unmet := selectors.first_unmet(term, node.labels)):
                return ""
            failures.append(unmet)
        spelled = " or ".join(map(str, list(dict.fromkeys(failures))[:3]))
        return f"fails affinity {spelled or 'with an empty term'}" if self.terms else ""

    def by_taints(self, node: Node) -> str:
        if not (taints := self.untolerated(node)):
            return ""
        return "is cordoned" if taints[0] == _CORDON else f"has taint {taints[0]}"

    def by_topology(self, node: Node) -> str:
        missing = [key for key in self.topology_keys if key not in node.labels]
        return f"lacks the spread key {missing[0]}" if missing else ""

    def untolerated(self, node: Node) -> list[Taint]:
        return [
            taint for taint in node.taints if not any(map(taint.is_tolerated_by, self.tolerations))
        ]


def predict(workload: Workload, nodes: Iterable[Node]) -> Prediction:
    """Judge each node by the workload's node selector, required node affinity and tolerations."""
    rules = _Rules(workload)
    eligible, excluded = [], {}
    shortened = cache(partial(cut, length=160))  # thousands of nodes share a few reasons
    for node in nodes:
        if reason := rules.by_labels(node) or rules.by_taints(node) or rules.by_topology(node):
            excluded[node.name] = shortened(reason)
        else:
            eligible.append(node)
    return Prediction(tuple(eligible), excluded)


def blocking_taints(workload: Workload, nodes: Iterable[Node]) -> list[Taint]:
    """Return the taints that alone keep the workload off some node, the most common first."""
    rules = _Rules(workload)
    matching = (node for node in nodes if not (rules.by_labels(node) or rules.by_topology(node)))
    taints = Counter(taint for node in matching for taint in rules.untolerated(node))
    return [taint for taint, _ in taints.most_common()]


def nodes_that_evict(workload: Workload, nodes: Iterable[Node]) -> list[str]:
    """Return the nodes with a taint that is tolerated only for a while, so pods restart."""
    listed = workload.pod.get("tolerations") or []
    timed = [toleration for toleration in listed if "tolerationSeconds" in toleration]
    return [
        node.name
        for node in nodes
        for taint in node.taints
        if not taint.is_temporary and any(map(taint.is_tolerated_by, timed))
    ]


def anti_affinity_keys(workload: Workload) -> list[str]:
    """Return the topology keys of the required anti-affinity that the workload's own pods match."""
    pod_labels, namespace = labels(workload.template), workload.namespace
    return [
        term["topologyKey"]
        for term in dig(workload.pod, "affinity", "podAntiAffinity", REQUIRED) or []
        if ("namespaceSelector" in term or namespace in (term.get("namespaces") or [namespace]))
        and "labelSelector" in term
        and selectors.selects([term["labelSelector"]], pod_labels)
    ]


def can_block_successor(workload: Workload) -> bool:
    """Return whether a pod of this workload may keep its own replacement from being scheduled."""
    pod = workload.pod
    return bool(anti_affinity_keys(workload) or _spread_keys(pod) or pod.get("hostNetwork"))


def _spread_keys(pod: Obj) -> list[str]:
    """Return the topology keys of the pod's `DoNotSchedule` spread constraints."""
    rules = pod.get("topologySpreadConstraints") or []
    return [rule["topologyKey"] for rule in rules if rule["whenUnsatisfiable"] == "DoNotSchedule"]


def _automatic_tolerations(workload: Workload) -> list[Obj]:
    """Return the tolerations that Kubernetes adds to the pods, which the template lacks."""
    effects = {"not-ready": "NoExecute", "unreachable": "NoExecute"}
    if workload.is_daemon_set:
        keys = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"]
        if workload.pod.get("hostNetwork"):
            keys.append("network-unavailable")
        effects |= dict.fromkeys(keys, "NoSchedule")
    else:  # admission adds no default for a key that the pod tolerates, even with another value
        for toleration in workload.pod.get("tolerations") or []:
            if toleration.get("effect") in (None, "", "NoExecute"):
                effects = {
                    k: e for k, e in effects.items() if toleration.get("key") != _KUBERNETES + k
                }
    return [
        {"key": _KUBERNETES + taint, "operator": "Exists", "effect": effect}
        for taint, effect in effects.items()
    ]


def _plural(reason: str) -> str:
    """Make the leading verb of a reason plural: "has taint" becomes "have taint"."""
    verb, _, rest = reason.partition(" ")
    plural = {"has": "have", "is": "are"}.get(verb, verb.removesuffix("s"))
    return f"{plural} {rest}"
