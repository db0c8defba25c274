"""The DaemonSet and Deployment controllers, and a scheduler that knows labels and taints."""

import hashlib
import json
import math

from metallb_charm.kube.objects import (
    annotations,
    condition,
    dig,
    is_terminating,
    key,
    labels,
    name,
    owner_references,
    with_metadata,
)

from ..api import Obj
from .managed import clone
from .store import TEMPLATE_GENERATION, Failure, Store

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_REVISION = "deployment.kubernetes.io/revision"
_POD_GENERATION = "pod-template-generation"


def is_ready(obj: Obj) -> bool:
    """For a pod or a node."""
    return condition(obj, "Ready").get("status") == "True" and not is_terminating(obj)


def run_daemon_set(store: Store, daemon_set: Obj) -> None:
    """Start and stop pods, replace old ones as far as `maxUnavailable` allows, and count."""
    spec, pods = daemon_set["spec"], _adopt(store, daemon_set)
    marks = {
        "controller-revision-hash": _revision(store, daemon_set, "ControllerRevision")[0],
        _POD_GENERATION: annotations(daemon_set)[TEMPLATE_GENERATION],
    }

    def is_updated(pod: Obj) -> bool:
        return not marks.items().isdisjoint(labels(pod).items())

    def is_available(pod: Obj) -> bool:
        since = condition(pod, "Ready").get("lastTransitionTime", "")
        return is_ready(pod) and store.clock.is_older(since, spec.get("minReadySeconds", 0))

    nodes, template = store.all("Node"), spec["template"]["spec"]
    wanted = [name(n) for n in nodes if fits(template, n, "NoSchedule", "NoExecute")]
    tolerated = {name(n) for n in nodes if fits(template, n, "NoExecute")}
    on = {pod["spec"]["nodeName"]: pod for pod in pods}
    missing = [node for node in wanted if node not in on]
    strays = [pod for node, pod in on.items() if node not in tolerated and not is_terminating(pod)]
    for node in missing:
        _report(store, daemon_set, _create(store, daemon_set, daemon_set, marks, node))
    if spec["updateStrategy"]["type"] == "RollingUpdate" and not strays:
        most = spec["updateStrategy"]["rollingUpdate"]["maxUnavailable"]
        most = most if isinstance(most, int) else math.ceil(len(wanted) * int(most[:-1]) / 100)
        spare = most - len(missing) - sum(not is_available(pod) for pod in pods)
        old = [pod for pod in pods if not is_updated(pod)]
        strays = [pod for pod in old if not is_available(pod)]
        strays += list(filter(is_available, old))[: max(spare, 0)]
    for pod in strays:
        store.collect(pod)
    placed = [on[node] for node in wanted if node in on]
    status = {
        "observedGeneration": daemon_set["metadata"]["generation"],
        "desiredNumberScheduled": len(wanted),
        "currentNumberScheduled": len(placed),
        "numberMisscheduled": len(on) - len(placed),
        "updatedNumberScheduled": sum(map(is_updated, placed)),
        "numberReady": sum(map(is_ready, placed)),
        "numberAvailable": sum(map(is_available, placed)),
    }
    store.amend(daemon_set, {"status": status})


def run_deployment(store: Store, deployment: Obj) -> None:
    """The old pods stay until the new ones are ready, unless the strategy forbids a surge."""
    spec, uid = deployment["spec"], deployment["metadata"]["uid"]
    digest, replica_set = _revision(store, deployment, "ReplicaSet")
    history = {each["metadata"]["uid"] for each in _children(store, "ReplicaSet", uid)}
    pods = [p for each in sorted(history) for p in _children(store, "Pod", each)]
    pods = [pod for pod in pods if not is_terminating(pod)]
    new = [pod for pod in pods if labels(pod)["pod-template-hash"] == digest]
    old = sorted((pod for pod in pods if pod not in new), key=is_ready, reverse=True)
    may_surge = dig(spec, "strategy", "rollingUpdate", "maxSurge") not in (None, 0)
    still_needed = max(spec["replicas"] - sum(map(is_ready, new)), 0) if may_surge else 0
    for pod in (*old[still_needed:], *new[spec["replicas"] :]):
        store.collect(pod)
    refusal = ""
    if len(new) < spec["replicas"]:
        refusal = _create(store, deployment, replica_set, {"pod-template-hash": digest})
    status = {
        "observedGeneration": deployment["metadata"]["generation"],
        "replicas": len(pods),
        "updatedReplicas": len(new),
        "availableReplicas": sum(map(is_ready, pods)),
        "conditions": [{"type": "ReplicaFailure", "message": refusal}] if refusal else [],
    }
    store.amend(deployment, {"status": status})


def schedule(store: Store, pod: Obj) -> None:
    """Bind a pod to the last node that is up and fits it."""
    nodes = filter(is_ready, store.all("Node"))
    if fit := [node for node in nodes if fits(pod["spec"], node, "NoSchedule", "NoExecute")]:
        store.amend(pod, {"spec": {"nodeName": name(fit[-1])}, "status": {"conditions": []}})
        return
    since = pod["metadata"]["creationTimestamp"]
    pending = {"type": "PodScheduled", "status": "False", "lastTransitionTime": since}
    store.amend(pod, {"status": {"conditions": [{**pending, "message": "0 nodes are available"}]}})


def fits(pod: Obj, node: Obj, *effects: str) -> bool:
    """Whether a pod spec selects the node, and tolerates its taints with these effects."""
    terms = dig(pod, "affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms")
    taints = [each for each in dig(node, "spec", "taints") or [] if each["effect"] in effects]
    return (
        pod.get("nodeSelector", {}).items() <= labels(node).items()
        and (not terms or any(_meets(term, node) for term in terms))
        and all(any(_tolerates(t, taint) for t in pod.get("tolerations", [])) for taint in taints)
    )


def _meets(term: Obj, node: Obj) -> bool:
    tests = [(t, labels(node).get(t["key"])) for t in term.get("matchExpressions", [])]
    tests += [(test, name(node)) for test in term.get("matchFields", [])]
    return bool(tests) and all(
        {
            "In": value in test.get("values", []),
            "NotIn": value not in test.get("values", []),
            "Exists": value is not None,
            "DoesNotExist": value is None,
        }[test["operator"]]
        for test, value in tests
    )


def _tolerates(toleration: Obj, taint: Obj) -> bool:
    fields = ["key", "effect"]
    has_value = toleration.get("value", "") == taint.get("value", "")
    is_meant = all(toleration.get(field) in (None, "", taint[field]) for field in fields)
    return is_meant and (has_value or toleration.get("operator") == "Exists")


def _children(store: Store, kind: str, uid: str) -> list[Obj]:
    return [
        each for each in store.all(kind) if any(p["uid"] == uid for p in owner_references(each))
    ]


def _child_of(parent: Obj, suffix: str, marks: Obj) -> Obj:
    """The metadata for a dependent."""
    return {
        "name": f"{name(parent)}-{suffix}",
        "namespace": key(parent).namespace,
        "labels": marks,
        "ownerReferences": [
            {"kind": parent["kind"], "name": name(parent), "uid": parent["metadata"]["uid"]}
        ],
    }


def _adopt(store: Store, daemon_set: Obj) -> list[Obj]:
    selector = daemon_set["spec"]["selector"]["matchLabels"]
    references = _child_of(daemon_set, "", {})["ownerReferences"]
    for pod in store.all("Pod", key(daemon_set).namespace):
        if (
            not owner_references(pod)
            and not is_terminating(pod)
            and selector.items() <= labels(pod).items()
        ):
            store.amend(pod, {"metadata": {"ownerReferences": references}})
    return _children(store, "Pod", daemon_set["metadata"]["uid"])


def _revision(store: Store, workload: Obj, kind: str) -> tuple[str, Obj]:
    """The template's hash, and the object that records it as the newest in the history."""
    template = workload["spec"]["template"]
    digest = hashlib.sha256(json.dumps(template, sort_keys=True).encode()).hexdigest()[:8]
    history = _children(store, kind, workload["metadata"]["uid"])
    newest = max(history, key=lambda each: int(annotations(each)[_REVISION]), default={})
    if digest not in labels(newest).values():
        label = "pod-template-hash" if kind == "ReplicaSet" else "controller-revision-hash"
        metadata = _child_of(workload, digest, {**labels(template), label: digest})
        number = int(annotations(newest).get(_REVISION, 0)) + 1
        metadata["annotations"] = {_REVISION: str(number)}
        record: Obj = {"data": {"spec": {"template": template}}, "revision": number}
        if kind == "ReplicaSet":
            record = {"spec": {"template": with_metadata(template, "labels", {label: digest})}}
        newest = store.put({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, **record})
    return digest, newest


def _create(store: Store, workload: Obj, parent: Obj, marks: Obj, node: str = "") -> str:
    """Make a pod. Returns why admission refused it, if it did."""
    template = clone(workload["spec"]["template"])
    metadata = _child_of(parent, str(store.version), {**labels(template), **marks})
    pod: Obj = {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | metadata}
    pod["spec"] = template["spec"] | ({"nodeName": node} if node else {})
    try:
        for check in store.admission:
            check("CREATE", pod)
    except Failure as refusal:
        return str(refusal)
    store.put({**pod, "status": {"phase": "Pending"}})
    return ""


def _report(store: Store, daemon_set: Obj, refusal: str) -> None:
    """One event, for the last attempt to make a pod."""
    metadata = _child_of(daemon_set, "event", {})
    event: Obj = {"apiVersion": "v1", "kind": "Event", "metadata": metadata}
    if store.current(event).get("message", "") != refusal:
        event |= {"reason": "FailedCreate" if refusal else "SuccessfulCreate", "message": refusal}
        event["involvedObject"] = metadata["ownerReferences"][0]
        store.put({**event, "lastTimestamp": store.clock.timestamp()})
