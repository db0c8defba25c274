"""Why no node is eligible for a workload, with the likeliest mistake in a taint or a label."""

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

Miss = tuple[Entry, dict[str, str]]  # a catalogue entry, and the parameters of its text
_MIN_LIKENESS = 0.7  # "egde" and "edge" reach this similarity; "a" and "b" do not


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
    """Return the cause if a taint is all that keeps the workload off some node, or else None.

    A toleration with the taint's key, or an unused one with a similar key, is reported as a typo.
    """
    if not (taints := scheduling.blocking_taints(workload, nodes)):
        return None
    for layer in layers:
        for toleration in layer.values.get("tolerations") or []:
            tolerated_key = toleration.get("key") or ""
            is_used = any(t.is_tolerated_by(toleration) for node in nodes for t in node.taints)
            for taint in (taint for taint in taints if not taint.is_temporary):
                # Compare without the prefix, or all keys under one long prefix would look alike.
                is_near = _is_alike(tolerated_key.rpartition("/")[2], taint.key.rpartition("/")[2])
                if tolerated_key == taint.key or (is_near and not is_used):
                    return catalogue.NO_NODE_TAINT_TYPO, {
                        "source": layer.source,
                        "taint": str(taint),
                    }
    taint = min(taints, key=lambda taint: taint.is_temporary)
    entry = catalogue.NO_NODE_CORDONED if taint.is_temporary else catalogue.NO_NODE_TAINT
    return entry, {"taint": str(taint)}


def _missed_label(layers: Sequence[Layer], nodes: Sequence[Node]) -> Miss | None:
    """Return the first nodeSelector label that no node has, with any similar label; or None."""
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
    return _likeness(one, other) >= _MIN_LIKENESS


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one.lower(), other.lower()).ratio()
