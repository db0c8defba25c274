"""Helpers for the Patches that place pods.

A layer is the set of pod fields from one source: the manifest, the Juju constraints or an option. A
workload's layers are merged, and none overrides another.
"""

import copy
import json
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any

from ..config import Config
from ..config.layers import MANIFEST, Layer
from ..config.pod_options import APPENDED_RULES, FIELDS, PodField
from ..errors import ConfigError
from ..kube import selectors
from ..kube.objects import Obj, dig
from ..kube.scheduling import REQUIRED
from ..metallb.components import SPEAKER, Component
from ..words import cut

_CONTROL_PLANE = ("node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane")
_FOR_FRR_K8S = ("nodeSelector", "tolerations", "priorityClassName")


def layers_of(workload: Component, config: Config, inherited: Sequence[Layer]) -> Sequence[Layer]:
    """Return the workload's layers: the manifest's first, then the constraints' and options'."""
    role = workload.placed_as
    on_control_plane = config.speaker_on_control_plane or role != SPEAKER
    own = _manifest_layer(workload, on_control_plane=on_control_plane)
    asked = [*inherited, *config.layers[role]]
    return (own, *(_frr_k8s_layers(asked) if is_bundled_frr_k8s(workload, config) else asked))


def is_bundled_frr_k8s(workload: Component, config: Config) -> bool:
    """Return whether the workload is FRR-K8s's, from `bgp-backend` and not from an override."""
    return not workload.role and not config.override


def put(holder: Obj, field: str, value: object) -> None:
    """Set a field of a pod template, or remove the field if the value is empty."""
    if value:
        holder[field] = copy.deepcopy(value)  # workloads share their layers
    else:
        holder.pop(field, None)


def default_to_own_pods(workload: Component) -> None:
    """Make each pod affinity term and spread constraint without a selector match these pods."""
    # Use the workload's immutable selector: other labels can change, and then miss the old pods.
    for rule in _rules_about_pods(workload.pod):
        rule.setdefault("labelSelector", workload.obj["spec"]["selector"])


def as_template(layer: Layer) -> Obj:
    """Return a pod template that holds this layer's fields and no others."""
    container: Obj = {}
    template: Obj = {"metadata": {}, "spec": {"containers": [container]}}
    for field in FIELDS:
        if field.name in layer.values:
            template.get(field.place, container)[field.name] = layer.values[field.name]
    return template


def rules(layer: Layer) -> Iterator[str]:
    """Yield a layer's scheduling rules in words."""
    for test in selectors.equalities(layer.node_selector):
        yield f"node has {test}"
    if layer.node_terms:
        spelled = (" and ".join(map(str, selectors.term(term))) for term in layer.node_terms)
        yield "node has " + ", or ".join(spelled)
    for toleration in layer.values.get("tolerations", []):
        value = f"={toleration['value']}" if toleration.get("value") else ""
        effect = f":{toleration['effect']}" if toleration.get("effect") else ""
        yield f"tolerates {toleration.get('key') or 'every taint'}{value}{effect}"
    for kind, rule in APPENDED_RULES:
        for term in dig(layer.values, "affinity", kind, rule) or []:
            yield f"{'required' if rule == REQUIRED else 'preferred'} {kind} {json.dumps(term)}"
    for constraint in layer.spread:
        yield f"spread over {constraint.get('topologyKey')}"
    if priority_class := layer.values.get("priorityClassName"):
        yield f"priority class {priority_class}"


def _manifest_layer(workload: Component, *, on_control_plane: bool) -> Layer:
    """Return the manifest's own pod fields, with or without the control-plane tolerations."""
    values = {field.name: holder_of(workload, field).get(field.name) for field in FIELDS}
    if not on_control_plane:
        tolerations = values["tolerations"] or []
        values["tolerations"] = [t for t in tolerations if t.get("key") not in _CONTROL_PLANE]
    return Layer(MANIFEST, {name: value for name, value in values.items() if value})


def _frr_k8s_layers(layers: Sequence[Layer]) -> list[Layer]:
    """Return the layers cut down to the fields that keep FRR-K8s on the same nodes as MetalLB.

    Pod anti-affinity, spread and labels are dropped: a rule that separates speakers would also
    separate FRR from its speaker. The priority stays: a speaker whose FRR is evicted sends no
    route.
    """
    followed = []
    for layer in layers:
        values = {name: value for name, value in layer.values.items() if name in _FOR_FRR_K8S}
        if node_affinity := dig(layer.values, "affinity", "nodeAffinity"):
            values["affinity"] = {"nodeAffinity": node_affinity}
        followed.append(Layer(layer.source, values))
    return followed


def holder_of(workload: Component, field: PodField[Any]) -> Obj:
    """Return the map that holds the field: the pod's metadata, its spec or MetalLB's container."""
    if field.place == "metadata":
        return dig(workload.template, "metadata") or {}
    return workload.container if field.place == "container" else workload.pod


def _rules_about_pods(pod: Obj) -> Iterator[Obj]:
    """Yield the pod's topology spread constraints and its pod affinity and anti-affinity terms."""
    yield from pod.get("topologySpreadConstraints", [])
    for kind, rule in APPENDED_RULES:
        if kind != "nodeAffinity":
            for term in dig(pod, "affinity", kind, rule) or []:
                yield term.get("podAffinityTerm", term)


def check_some_node_could_match(all_layers: Sequence[Layer]) -> None:
    """Refuse layers that no node could match, and name the fewest that contradict each other."""
    layers = [layer for layer in all_layers if layer.chooses_nodes]
    if not _contradiction(layers):
        return
    for size in range(1, len(layers) + 1):
        for *others, last in combinations(layers, size):
            if tests := _contradiction([*others, last]):
                against = " and ".join(layer.source for layer in others) or "itself"
                need = cut(" and ".join(map(str, tests[:4])), 200)
                fault = f"conflicts with {against}, as no node can have {need}"
                raise ConfigError(last.option, fault, "change one of them")


def _contradiction(layers: Sequence[Layer]) -> list[selectors.Requirement]:
    """Return node requirements that no node can meet together, or [] if a node could match."""
    fixed = [test for layer in layers for test in selectors.equalities(layer.node_selector)]
    if tests := selectors.contradiction(fixed):
        return tests
    by_key = {test.key: test for test in fixed}
    choices = [list(map(selectors.term, layer.node_terms)) for layer in layers if layer.node_terms]
    for terms in product(*choices):
        chosen = [test for term in terms for test in term]
        related = [by_key[test.key] for test in chosen if test.key in by_key]
        tests = selectors.contradiction(related + chosen)
        if not tests:
            return []
    return tests
