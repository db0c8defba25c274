"""The options that set a field of MetalLB's pods: one row for each field.

config.yaml decides which of a row's options exist: the bare one for both workloads, `speaker-`
and `controller-`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from .. import bundle
from . import sums
from .spellings import pairs, pod_fields, settings, tolerations

T = TypeVar("T")


@dataclass(frozen=True)
class PodField(Generic[T]):
    """How a field gets from an option's text into the pod."""

    option: str
    parse: Callable[[str], T]
    add: Callable[[sums.Given[T]], T]
    place: Literal["spec", "metadata", "container"]  # of the pod; the container is MetalLB's own
    name: str  # Kubernetes' name for it, which is also a parent key that it may be pasted with
    other_parents: tuple[str, ...] = ()

    def options(self, role: str) -> list[str]:
        """The options that set it for the speaker, or for the controller."""
        return [
            each for each in (self.option, f"{role}-{self.option}") if each in bundle.defaults()
        ]


# fmt: off
FIELDS: tuple[PodField[Any], ...] = (
    PodField("node-selector", pairs.selector, sums.all_keys,
             "spec", "nodeSelector", ("matchLabels", "Node-Selectors")),
    PodField("tolerations", tolerations.parse, sums.tolerations,
             "spec", "tolerations", ("taints",)),
    PodField("affinity", pod_fields.affinity, sums.affinity, "spec", "affinity"),
    PodField("topology-spread", pod_fields.topology_spread, sums.all_items,
             "spec", "topologySpreadConstraints"),
    PodField("pod-labels", pairs.labels, sums.labels, "metadata", "labels", ("podLabels",)),
    PodField("pod-annotations", pairs.annotations, sums.all_keys,
             "metadata", "annotations", ("podAnnotations",)),
    PodField("priority-class", settings.object_name, sums.one_name, "spec", "priorityClassName"),
    PodField("resources", pod_fields.resources, sums.resources, "container", "resources"),
)
# fmt: on
