"""What one source asks of a workload's pods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..kube.objects import Obj
from ..kube.scheduling import node_terms

MANIFEST = "the manifest"


@dataclass(frozen=True)
class Layer:
    """What one source asks of a workload's pods. The source is an option's name, as a rule."""

    source: str
    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: Sequence[Obj] = ()
    affinity: Obj = field(default_factory=dict)
    spread: Sequence[Obj] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    priority_class: str = ""
    resources: Obj = field(default_factory=dict)

    @property
    def option(self) -> str:
        """What to name when this layer is wrong. A bundled manifest never is."""
        return "manifest-override" if self.source == MANIFEST else self.source

    @property
    def chooses_nodes(self) -> bool:
        """Whether this layer rules out nodes by their labels."""
        return bool(self.node_selector or node_terms(self.affinity))
