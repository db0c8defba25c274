"""What one source asks of a workload's pods."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..kube.objects import Obj
from ..kube.scheduling import node_terms

MANIFEST = "the manifest"


@dataclass(frozen=True)
class Layer:
    """What one source asks of a workload's pods. The source is an option's name, as a rule."""

    source: str
    values: Mapping[str, Any] = field(default_factory=dict)  # by Kubernetes' name for the field

    @property
    def option(self) -> str:
        """The option to blame when this layer is wrong. A bundled manifest never is."""
        return "manifest-override" if self.source == MANIFEST else self.source

    @property
    def node_selector(self) -> Mapping[str, str]:
        """The labels that a node must have."""
        return self.values.get("nodeSelector") or {}

    @property
    def node_terms(self) -> list[Obj]:
        """The required node affinity: a node must match one of these, if there are any."""
        return node_terms(self.values.get("affinity") or {})

    @property
    def spread(self) -> list[Obj]:
        return self.values.get("topologySpreadConstraints") or []

    @property
    def chooses_nodes(self) -> bool:
        """Whether this layer rules out nodes by their labels."""
        return bool(self.node_selector or self.node_terms)
