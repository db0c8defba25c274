"""What the options mean for the bundled FRR-K8s, whose pods run beside MetalLB's own."""

from collections.abc import Sequence

from ..config import Config
from ..config.layers import Layer
from ..kube.objects import dig
from ..metallb import flags
from ..metallb.components import Component

_FOLLOWED = ("nodeSelector", "tolerations", "priorityClassName")


def is_bundled(workload: Component, config: Config) -> bool:
    """Whether the workload is FRR-K8s's, and comes from `bgp-backend` and not from an override."""
    return not workload.role and not config.override


def following(layers: Sequence[Layer]) -> list[Layer]:
    """The part of MetalLB's layers that takes FRR-K8s to the same nodes, and keeps it there.

    A rule that parts the speakers would keep FRR from its speaker, and so would a label that such
    a rule selects. The priority counts, since a speaker whose FRR is evicted sends no route.
    """
    followed = []
    for layer in layers:
        values = {name: value for name, value in layer.values.items() if name in _FOLLOWED}
        if node_affinity := dig(layer.values, "affinity", "nodeAffinity"):
            values["affinity"] = {"nodeAffinity": node_affinity}
        followed.append(Layer(layer.source, values))
    return followed


def set_log_level(workload: Component, level: str) -> None:
    """Change the flag in each container that has it. The daemon passes the level on to FRR."""
    for container in workload.containers:
        if "log-level" in flags.read(container):
            flags.put(container, "log-level", level)
