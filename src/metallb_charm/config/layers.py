"""Layers: the pod fields that one source asks for, kept apart until the pods are rendered.

A source is the manifest, Juju's constraints, or one option. For example, the option
`node-selector="edge=true"` becomes `Layer("node-selector", {"nodeSelector": {"edge": "true"}})`.

`options.parse` puts the options' layers in `Config.layers`. `render/placement.py` puts those of the
manifest and the constraints before them, and `NodeSelectorAndTolerations` and `OtherPodFields` in
`render/patches.py` write the sum into the pod template. Layers add up and none overrides another,
so a conflict is an error that names both sources.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..kube.objects import Obj
from ..kube.scheduling import node_terms

MANIFEST = "the manifest"


@dataclass(frozen=True)
class Layer:
    """The values that one source gives to fields of a workload's pods, such as `nodeSelector`."""

    source: str  # an option's name, "constraints" or MANIFEST
    values: Mapping[str, Any] = field(default_factory=dict)  # by Kubernetes' name for the field

    @property
    def option(self) -> str:
        """The option to name in an error. A faulty manifest can only be a `manifest-override`."""
        return "manifest-override" if self.source == MANIFEST else self.source

    @property
    def node_selector(self) -> Mapping[str, str]:
        """The labels that a node must have."""
        return self.values.get("nodeSelector") or {}

    @property
    def node_terms(self) -> list[Obj]:
        """The required node affinity's terms. If there are any, a node must match at least one."""
        return node_terms(self.values.get("affinity") or {})

    @property
    def spread(self) -> list[Obj]:
        return self.values.get("topologySpreadConstraints") or []

    @property
    def chooses_nodes(self) -> bool:
        """Whether this layer rules out nodes by their labels."""
        return bool(self.node_selector or self.node_terms)
