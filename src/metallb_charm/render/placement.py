"""Layers of placement, and their sum. Layers add; none overrides."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, product
from math import prod
from typing import Any

from ..config.layers import MANIFEST, Layer
from ..errors import ConfigError
from ..kube import selectors
from ..kube.objects import Obj, dig
from ..kube.scheduling import PREFERRED, REQUIRED, node_terms, requiring
from ..metallb.components import Component
from ..words import cut

MAX_ALTERNATIVES = 1000
_CONTROL_PLANE = ("node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane")
_SET_BY_KUBERNETES = ("pod-template-hash", "pod-template-generation", "controller-revision-hash")


def of_workload(workload: Component, *, on_control_plane: bool = True) -> Layer:
    """The layer that a workload comes with."""
    pod = workload.pod
    metadata = workload.template.get("metadata") or {}
    tolerated = pod.get("tolerations") or []
    return Layer(
        MANIFEST,
        node_selector=pod.get("nodeSelector") or {},
        tolerations=[
            t for t in tolerated if on_control_plane or t.get("key") not in _CONTROL_PLANE
        ],
        affinity=pod.get("affinity") or {},
        spread=pod.get("topologySpreadConstraints") or (),
        labels=metadata.get("labels") or {},
        annotations=metadata.get("annotations") or {},
        priority_class=pod.get("priorityClassName") or "",
        resources=workload.container.get("resources") or {},
    )


def node_selector(layers: Sequence[Layer]) -> dict[str, str]:
    """Every label that a node must have."""
    return _merged(layers, lambda layer: layer.node_selector)


def tolerations(layers: Sequence[Layer]) -> list[Obj]:
    """Every toleration, once."""
    found: dict[tuple[Any, ...], tuple[Obj, str]] = {}
    for layer in layers:
        for each in layer.tolerations:
            taint = tuple(each.get(part) for part in ("key", "operator", "value", "effect"))
            first, source = found.setdefault(taint, (each, layer.source))
            if first.get("tolerationSeconds") != each.get("tolerationSeconds"):
                problem = f"tolerationSeconds for {each.get('key', 'every key')} differs from"
                raise ConfigError(layer.option, f"{problem} that in {source}; keep one")
    return [each for each, _ in found.values()]


def affinity(layers: Sequence[Layer], identity: Obj) -> Obj:
    """The affinity that holds when every layer's does."""
    _check_satisfiable([layer for layer in layers if layer.chooses_nodes])
    # Terms are alternatives, so appending would loosen them. (a or b) and c = (a c) or (b c).
    choices = [terms for layer in layers if (terms := node_terms(layer.affinity))]
    total = requiring([_joined(terms) for terms in product(*choices)] if choices else [])
    for layer, (kind, rule) in product(layers, _APPENDED):
        for term in dig(layer.affinity, kind, rule) or []:
            if "podAffinityTerm" in term:
                term = {**term, "podAffinityTerm": _selecting(term["podAffinityTerm"], identity)}
            elif kind != "nodeAffinity":
                term = _selecting(term, identity)
            total.setdefault(kind, {}).setdefault(rule, []).append(term)
    return total


_APPENDED = [
    ("nodeAffinity", PREFERRED),
    *product(("podAffinity", "podAntiAffinity"), (REQUIRED, PREFERRED)),
]


def spread(layers: Sequence[Layer], identity: Obj) -> list[Obj]:
    """Every spread constraint."""
    return [_selecting(rule, identity) for layer in layers for rule in layer.spread]


def labels(layers: Sequence[Layer]) -> dict[str, str]:
    """Every pod label."""
    for layer, reserved in product(layers, _SET_BY_KUBERNETES):
        if reserved in layer.labels:
            raise ConfigError(layer.option, f"{reserved} is set by Kubernetes; remove it")
    return _merged(layers, lambda layer: layer.labels)


def annotations(layers: Sequence[Layer]) -> dict[str, str]:
    """Every pod annotation."""
    return _merged(layers, lambda layer: layer.annotations)


def priority_class(layers: Sequence[Layer]) -> str:
    """The one priority class that is asked for, or ""."""
    asking = [layer for layer in layers if layer.priority_class]
    return _merged(asking, lambda layer: {"class": layer.priority_class}).get("class", "")


def resources(layers: Sequence[Layer]) -> Obj:
    """Every request and limit."""
    total = {
        "requests": _merged(layers, lambda layer: layer.resources.get("requests", {})),
        "limits": _merged(layers, lambda layer: layer.resources.get("limits", {})),
    }
    return {name: amounts for name, amounts in total.items() if amounts}


def rules(layer: Layer) -> Iterator[str]:
    """A layer's scheduling rules in words."""
    yield from (f"node has {each}" for each in selectors.equalities(layer.node_selector))
    if terms := node_terms(layer.affinity):
        spelled = (" and ".join(map(str, selectors.term(term))) for term in terms)
        yield "node has " + ", or ".join(spelled)
    for each in layer.tolerations:
        value = f"={each['value']}" if each.get("value") else ""
        effect = f":{each['effect']}" if each.get("effect") else ""
        yield f"tolerates {each.get('key') or 'every taint'}{value}{effect}"
    for kind, rule in _APPENDED:
        for term in dig(layer.affinity, kind, rule) or []:
            yield f"{'required' if rule == REQUIRED else 'preferred'} {kind} {json.dumps(term)}"
    yield from (f"spread over {rule.get('topologyKey')}" for rule in layer.spread)
    if layer.priority_class:
        yield f"priority class {layer.priority_class}"


def _merged(layers: Sequence[Layer], part: Callable[[Layer], Mapping[str, str]]) -> dict[str, str]:
    total: dict[str, str] = {}
    sources: dict[str, str] = {}
    for layer in layers:
        for key, value in part(layer).items():
            source = sources.setdefault(key, layer.source)
            if total.setdefault(key, value) != value:
                ours, theirs = (cut(f"{key}={each}", 100) for each in (value, total[key]))
                fix = "remove it" if source == MANIFEST else "remove one of the two"
                raise ConfigError(
                    layer.option, f"{ours} conflicts with {theirs} in {source}; {fix}"
                )
    return total


def _selecting(rule: Obj, identity: Obj) -> Obj:
    """Default to the immutable selector: labels that come and go would hide old pods."""
    return rule if "labelSelector" in rule else {**rule, "labelSelector": identity}


def _joined(terms: Sequence[Obj]) -> Obj:
    joined: Obj = {}
    for term, part in product(terms, ("matchExpressions", "matchFields")):
        if term.get(part):
            joined.setdefault(part, []).extend(term[part])
    return joined


def _check_satisfiable(layers: Sequence[Layer]) -> None:
    """Name the fewest sources that no node could ever satisfy together."""
    if prod(len(node_terms(layer.affinity)) or 1 for layer in layers) > MAX_ALTERNATIVES:
        widest = max(layers, key=lambda layer: len(node_terms(layer.affinity)))
        raise ConfigError(widest.option, f"has over {MAX_ALTERNATIVES} node terms; use fewer")
    if not _contradiction(layers):
        return
    for size in range(1, len(layers) + 1):
        for *others, last in combinations(layers, size):
            if tests := _contradiction([*others, last]):
                against = " and ".join(layer.source for layer in others) or "itself"
                need = cut(" and ".join(map(str, tests[:4])), 200)
                problem = f"conflicts with {against}, as no node can have {need}"
                raise ConfigError(last.option, f"{problem}; change one of them")


def _contradiction(layers: Sequence[Layer]) -> list[selectors.Requirement]:
    fixed = [test for layer in layers for test in selectors.equalities(layer.node_selector)]
    choices = [[selectors.term(t) for t in node_terms(layer.affinity)] or [()] for layer in layers]
    if tests := selectors.contradiction(fixed):
        return tests
    by_key = {test.key: test for test in fixed}
    for choice in product(*choices):
        chosen = [test for term in choice for test in term]
        related = [by_key[test.key] for test in chosen if test.key in by_key]
        if not (tests := selectors.contradiction(related + chosen)):
            break
    return tests
