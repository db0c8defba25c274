"""Why no node is eligible for a workload, told by the mistake that comes nearest to one."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from ...config.layers import Layer
from ...kube import scheduling
from ...kube.objects import key
from ...kube.scheduling import Node, Taint
from ...kube.workloads import Workload
from ...render import Desired

_ALIKE = 0.7  # egde and edge are, and two letters of the alphabet are not


def why_nowhere(desired: Desired, workload: Workload, nodes: Sequence[Node]) -> str:
    """Return the cause and the fix. The fix names the label or taint, as a status keeps it."""
    layers = desired.layers_of(workload.obj)[1:]  # the first is the manifest's
    sources = [layer.source for layer in layers if layer.chooses_nodes or layer.spread]
    sources += ["manifest-patches"] if key(workload.obj) in desired.patched else []
    options, detail = " and ".join(sources), str(scheduling.predict(workload, nodes))
    if fix := next(_for_taints(workload, layers, nodes), ""):
        detail += f", under {options}" if options else ""
    fix = fix or next(_for_labels(layers, nodes), f"check {options or 'the nodes'}")
    return f"no node can run the {workload.name} ({detail}); {fix}"


def _for_taints(
    workload: Workload, layers: Sequence[Layer], nodes: Sequence[Node]
) -> Iterator[str]:
    taints = scheduling.blocking_taints(workload, nodes)
    for layer in layers:
        for toleration in layer.values.get("tolerations") or []:
            meant = Taint(*(toleration.get(field) or "" for field in Taint._fields))
            is_used = any(t.is_tolerated_by(toleration) for node in nodes for t in node.taints)
            for taint in taints:
                # Keys with one long prefix would all look alike.
                is_near = _is_alike(meant.key.rpartition("/")[2], taint.key.rpartition("/")[2])
                if meant.key == taint.key or (is_near and not is_used):
                    yield f"{layer.source}: did you mean {taint}?"
    for taint in sorted(taints, key=lambda taint: taint.is_temporary):
        if taint.is_temporary:
            yield f"uncordon or repair a node with taint {taint}"
        else:
            yield f"add taint {taint} to tolerations"


def _for_labels(layers: Sequence[Layer], nodes: Sequence[Node]) -> Iterator[str]:
    present = {pair for node in nodes for pair in node.labels.items()}
    for layer in layers if nodes else ():
        for label, value in sorted(layer.node_selector.items() - present):
            near = [
                f"{k}={v}"
                for k, v in present
                if (k == label and _is_alike(v, value)) or (v == value and _is_alike(k, label))
            ]
            wanted = f"{label}={value}"
            if near:
                nearest = max(sorted(near), key=lambda pair: _likeness(pair, wanted))
                yield f"{layer.source} has {wanted}, did you mean {nearest}?"
            else:
                yield f"label a node {wanted}, or change {layer.source}"


def _is_alike(one: str, other: str) -> bool:
    return _likeness(one, other) >= _ALIKE


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one.lower(), other.lower()).ratio()
