"""Why no node is eligible for a workload, told by the mistake that comes nearest to one."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from .. import catalogue
from ..config.layers import Layer
from ..kube import scheduling
from ..kube.objects import key
from ..kube.scheduling import Node
from ..kube.workloads import Workload
from ..problems import Entry, Problem
from ..render import Desired

Miss = tuple[Entry, dict[str, str]]  # with the names that its fix needs
_ALIKE = 0.7  # egde and edge are, and two letters of the alphabet are not


def why_nowhere(desired: Desired, workload: Workload, nodes: Sequence[Node]) -> Problem:
    """Return the problem of a workload for which no node is eligible."""
    layers = desired.option_layers(workload.obj)
    sources = [layer.source for layer in layers if layer.chooses_nodes or layer.spread]
    sources += ["manifest-patches"] if key(workload.obj) in desired.patched else []
    options, detail = " and ".join(sources), str(scheduling.predict(workload, nodes))
    if miss := _missed_taint(workload, layers, nodes):
        detail += f", under {options}" if options else ""
    otherwise = (catalogue.NO_NODE, {"options": options or "the nodes"})
    entry, names = miss or _missed_label(layers, nodes) or otherwise
    return entry.problem(workload=workload.name, detail=detail, **names)


def _missed_taint(
    workload: Workload, layers: Sequence[Layer], nodes: Sequence[Node]
) -> Miss | None:
    """Return the taint that alone keeps a node out, and the toleration that was meant for it."""
    if not (taints := scheduling.blocking_taints(workload, nodes)):
        return None
    for layer in layers:
        for toleration in layer.values.get("tolerations") or []:
            wanted = toleration.get("key") or ""
            is_used = any(t.is_tolerated_by(toleration) for node in nodes for t in node.taints)
            for taint in (taint for taint in taints if not taint.is_temporary):
                # Keys with one long prefix would all look alike.
                is_near = _is_alike(wanted.rpartition("/")[2], taint.key.rpartition("/")[2])
                if wanted == taint.key or (is_near and not is_used):
                    return catalogue.NO_NODE_TAINT_TYPO, {
                        "source": layer.source,
                        "taint": str(taint),
                    }
    taint = min(taints, key=lambda taint: taint.is_temporary)
    entry = catalogue.NO_NODE_CORDONED if taint.is_temporary else catalogue.NO_NODE_TAINT
    return entry, {"taint": str(taint)}


def _missed_label(layers: Sequence[Layer], nodes: Sequence[Node]) -> Miss | None:
    """Return a label that no node has, and the nearest that one does."""
    present = {pair for node in nodes for pair in node.labels.items()}
    for layer in layers if nodes else ():
        for label, value in sorted(layer.node_selector.items() - present):
            names = {"source": layer.source, "label": f"{label}={value}"}
            near = sorted(
                f"{k}={v}"
                for k, v in present
                if (k == label and _is_alike(v, value)) or (v == value and _is_alike(k, label))
            )
            if not near:
                return catalogue.NO_NODE_LABEL, names
            nearest = max(near, key=lambda pair: _likeness(pair, names["label"]))
            return catalogue.NO_NODE_LABEL_TYPO, names | {"nearest": nearest}
    return None


def _is_alike(one: str, other: str) -> bool:
    return _likeness(one, other) >= _ALIKE


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one.lower(), other.lower()).ratio()
