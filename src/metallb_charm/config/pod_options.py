"""The options that set a field of MetalLB's pods, and how several values for one field add up.

`FIELDS`, at the end, has one `PodField` for each field. A field has up to three options, such as
`node-selector` for both workloads, `speaker-node-selector` and `controller-node-selector`.
config.yaml decides which of the three exist.

`options.parse` turns each option that is set into a `Layer`: the option's name, with the field and
its parsed value. `NodeSelectorAndTolerations` and `OtherPodFields` in `render/patches.py` then call
`PodField.merged` on a workload's layers, and write the result into its pod template. No layer
overrides another.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Generic, Literal, TypeVar

from .. import bundle
from ..errors import ConfigError
from ..kube.objects import Obj, dig
from ..kube.scheduling import PREFERRED, REQUIRED, requiring
from ..redact import up_to_secret
from ..words import cut
from . import limits
from .layers import MANIFEST, Layer
from .spellings import pod_fields, settings, tolerations

T = TypeVar("T")
LayerValues = Sequence[tuple[Layer, T]]  # each layer that sets the field, with its value

_SET_BY_KUBERNETES = ("pod-template-hash", "pod-template-generation", "controller-revision-hash")
# The lists in an affinity that add up by appending: all but the required node terms.
APPENDED_RULES = (
    ("nodeAffinity", PREFERRED),
    ("podAffinity", REQUIRED),
    ("podAffinity", PREFERRED),
    ("podAntiAffinity", REQUIRED),
    ("podAntiAffinity", PREFERRED),
)


@dataclass(frozen=True)
class PodField(Generic[T]):
    """One pod field: its option, its parser, how its layers add up, and its place in the pod."""

    option: str  # without `speaker-` or `controller-`
    parse: Callable[[str], T]  # from the option's text to the value in its layer
    add: Callable[[LayerValues[T]], T]  # from every layer's value to the value in the pod
    place: Literal["spec", "metadata", "container"]  # of the pod; the container is MetalLB's own
    name: str  # Kubernetes' name for the field, and its key in `Layer.values`
    other_parents: tuple[str, ...] = ()  # keys besides `name` that a value may be pasted under

    def merged(self, layers: Sequence[Layer]) -> T:
        """Return the field's value from all layers together. Raises ConfigError on a conflict."""
        with_field = (layer for layer in layers if self.name in layer.values)
        return self.add([(layer, layer.values[self.name]) for layer in with_field])

    def options(self, role: str) -> list[str]:
        """Return the names of the options that set this field for the speaker or the controller."""
        return [
            option
            for option in (self.option, f"{role}-{self.option}")
            if option in bundle.defaults()
        ]


def all_keys(values: LayerValues[Mapping[str, str]]) -> dict[str, str]:
    """Return the union of the maps, or raise ConfigError if two differ in a key's value."""
    total: dict[str, str] = {}
    sources: dict[str, str] = {}
    for layer, entries in values:
        for key, value in entries.items():
            if key not in total:
                total[key], sources[key] = value, layer.source
            elif total[key] != value:
                ours, theirs = (
                    cut(up_to_secret(f"{key}={text}"), 100) for text in (value, total[key])
                )
                fault = f"{ours} conflicts with {theirs} in {sources[key]}"
                fix = "remove it" if sources[key] == MANIFEST else "remove one of the two"
                raise ConfigError(layer.option, fault, fix)
    return total


def all_labels(values: LayerValues[Mapping[str, str]]) -> dict[str, str]:
    """Return the union of the pod labels. A label that Kubernetes itself sets is refused."""
    for layer, entries in values:
        if reserved := [key for key in entries if key in _SET_BY_KUBERNETES]:
            raise ConfigError(layer.option, f"{reserved[0]} is set by Kubernetes", "remove it")
    return all_keys(values)


def all_items(values: LayerValues[list[Obj]]) -> list[Obj]:
    return [item for _, items in values for item in items]


def one_name(values: LayerValues[str]) -> str:
    """Return the name that the layers agree on, or raise ConfigError if two differ."""
    return all_keys([(layer, {"name": name}) for layer, name in values]).get("name", "")


def all_resources(values: LayerValues[Obj]) -> Obj:
    """Return the union of the requests and of the limits, or raise ConfigError on a conflict."""
    total = {}
    for part in ("requests", "limits"):
        if amounts := all_keys([(layer, value.get(part, {})) for layer, value in values]):
            total[part] = amounts
    return total


def all_tolerations(values: LayerValues[list[Obj]]) -> list[Obj]:
    """Return each toleration once, or raise ConfigError if two differ only in tolerationSeconds."""
    total: dict[tuple[Any, ...], Obj] = {}
    sources: dict[tuple[Any, ...], str] = {}
    for layer, items in values:
        for item in items:
            taint = tuple(item.get(part) for part in ("key", "operator", "value", "effect"))
            if taint not in total:
                total[taint], sources[taint] = item, layer.source
            elif total[taint].get("tolerationSeconds") != item.get("tolerationSeconds"):
                fault = f"tolerationSeconds for {item.get('key', 'every key')} differs"
                raise ConfigError(
                    layer.option, f"{fault} from that in {sources[taint]}", "keep one"
                )
    return list(total.values())


def all_affinities(values: LayerValues[Obj]) -> Obj:
    """Return the affinity that holds when every layer's does."""
    total: Obj = {}
    if layers := [layer for layer, _ in values if layer.node_terms]:
        limits.check_node_terms(layers)
        # (a or b) and c is (a and c) or (b and c).
        choices = product(*(layer.node_terms for layer in layers))
        total = requiring([_joined(choice) for choice in choices])
    for _, value in values:
        for kind, rule in APPENDED_RULES:
            if terms := dig(value, kind, rule):
                total.setdefault(kind, {}).setdefault(rule, []).extend(terms)
    return total


def _joined(terms: Sequence[Obj]) -> Obj:
    """Return the node selector term that requires all of these terms at once."""
    joined: Obj = {}
    for part in ("matchExpressions", "matchFields"):
        if tests := [test for term in terms for test in term.get(part) or []]:
            joined[part] = tests
    return joined


# fmt: off
NODE_SELECTOR = PodField(
    "node-selector", pod_fields.selector, all_keys,
    "spec", "nodeSelector", ("matchLabels", "Node-Selectors"))
TOLERATIONS = PodField(
    "tolerations", tolerations.parse, all_tolerations, "spec", "tolerations", ("taints",))
OTHER_FIELDS: tuple[PodField[Any], ...] = (
    PodField("affinity", pod_fields.affinity, all_affinities, "spec", "affinity"),
    PodField("topology-spread", pod_fields.topology_spread, all_items,
             "spec", "topologySpreadConstraints"),
    PodField("pod-labels", pod_fields.labels, all_labels, "metadata", "labels", ("podLabels",)),
    PodField("pod-annotations", pod_fields.annotations, all_keys,
             "metadata", "annotations", ("podAnnotations",)),
    PodField("priority-class", settings.object_name, one_name, "spec", "priorityClassName"),
    PodField("resources", pod_fields.resources, all_resources, "container", "resources"),
)
# fmt: on
FIELDS: tuple[PodField[Any], ...] = (NODE_SELECTOR, TOLERATIONS, *OTHER_FIELDS)
