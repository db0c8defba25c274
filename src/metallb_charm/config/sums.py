"""The ways in which several layers' values for one field add up. None overrides another."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, TypeVar

from ..errors import ConfigError
from ..kube.objects import Obj, dig
from ..kube.scheduling import PREFERRED, REQUIRED, requiring
from ..redact import up_to_secret
from ..words import cut
from . import limits
from .layers import MANIFEST, Layer

T = TypeVar("T")
Given = Sequence[tuple[Layer, T]]  # each layer that sets the field, with its value

_SET_BY_KUBERNETES = ("pod-template-hash", "pod-template-generation", "controller-revision-hash")
# The lists in an affinity that add up by appending: all but the required node terms.
APPENDED_RULES = (
    ("nodeAffinity", PREFERRED),
    ("podAffinity", REQUIRED),
    ("podAffinity", PREFERRED),
    ("podAntiAffinity", REQUIRED),
    ("podAntiAffinity", PREFERRED),
)


def all_keys(given: Given[Mapping[str, str]]) -> dict[str, str]:
    """Every key, if the layers agree on its value."""
    total: dict[str, str] = {}
    sources: dict[str, str] = {}
    for layer, entries in given:
        for key, value in entries.items():
            if key not in total:
                total[key], sources[key] = value, layer.source
            elif total[key] != value:
                ours, theirs = (cut(up_to_secret(f"{key}={v}"), 100) for v in (value, total[key]))
                problem = f"{ours} conflicts with {theirs} in {sources[key]}"
                fix = "remove it" if sources[key] == MANIFEST else "remove one of the two"
                raise ConfigError(layer.option, problem, fix)
    return total


def labels(given: Given[Mapping[str, str]]) -> dict[str, str]:
    """Every pod label."""
    for layer, entries in given:
        if reserved := [key for key in entries if key in _SET_BY_KUBERNETES]:
            raise ConfigError(layer.option, f"{reserved[0]} is set by Kubernetes", "remove it")
    return all_keys(given)


def all_items(given: Given[list[Obj]]) -> list[Obj]:
    """The lists, one after another."""
    return [item for _, items in given for item in items]


def one_name(given: Given[str]) -> str:
    """The name that the layers agree on."""
    return all_keys([(layer, {"name": name}) for layer, name in given]).get("name", "")


def resources(given: Given[Obj]) -> Obj:
    """Every request and limit."""
    total = {}
    for part in ("requests", "limits"):
        if amounts := all_keys([(layer, value.get(part, {})) for layer, value in given]):
            total[part] = amounts
    return total


def tolerations(given: Given[list[Obj]]) -> list[Obj]:
    """Every toleration, once."""
    total: dict[tuple[Any, ...], Obj] = {}
    sources: dict[tuple[Any, ...], str] = {}
    for layer, items in given:
        for item in items:
            taint = tuple(item.get(part) for part in ("key", "operator", "value", "effect"))
            if taint not in total:
                total[taint], sources[taint] = item, layer.source
            elif total[taint].get("tolerationSeconds") != item.get("tolerationSeconds"):
                problem = f"tolerationSeconds for {item.get('key', 'every key')} differs"
                raise ConfigError(
                    layer.option, f"{problem} from that in {sources[taint]}", "keep one"
                )
    return list(total.values())


def affinity(given: Given[Obj]) -> Obj:
    """The affinity that holds when every layer's does."""
    total = requiring(_node_terms([layer for layer, _ in given if layer.node_terms]))
    for _, value in given:
        for kind, rule in APPENDED_RULES:
            if terms := dig(value, kind, rule):
                total.setdefault(kind, {}).setdefault(rule, []).extend(terms)
    return total


def _node_terms(layers: Sequence[Layer]) -> list[Obj]:
    """Terms are alternatives, so appending would loosen them. (a or b) and c = (a c) or (b c)."""
    if not layers:
        return []
    limits.check_node_terms(layers)
    return [_joined(terms) for terms in product(*(layer.node_terms for layer in layers))]


def _joined(terms: Sequence[Obj]) -> Obj:
    joined: Obj = {}
    for part in ("matchExpressions", "matchFields"):
        if tests := [test for term in terms for test in term.get(part) or []]:
            joined[part] = tests
    return joined
