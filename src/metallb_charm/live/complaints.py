"""Faults that the speakers report now, and that would silence them at their next start."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..kube import fields
from ..kube.client import Cluster
from ..kube.objects import EVENT, Obj, dig, labels, of_kind, spec
from ..metallb.components import Component
from ..metallb.kinds import CONFIGURATION_STATE, L2_ADVERTISEMENT
from ..words import cut

REJECTED, MISSING_INTERFACE = "config-rejected", "interface-missing"


class Complaint(NamedTuple):
    """One such fault."""

    code: str
    cause: str
    fix: str


def of_speakers(
    cluster: Cluster, pods: Sequence[Component], network: Sequence[Obj]
) -> Iterator[Complaint]:
    """What these running speaker pods say of the live configuration."""
    if not pods:
        return
    nodes = {pod.node for pod in pods}
    for state in cluster.list(CONFIGURATION_STATE, pods[0].namespace, if_defined=True):
        # v0.15 leaves a speaker's report behind when the speaker goes.
        is_current = labels(state).get("metallb.io/node-name") in nodes
        if is_current and dig(state, "status", "result") == "Invalid":
            why = cut(state["status"].get("errorSummary", ""), 300)
            yield Complaint(REJECTED, f"speakers reject their configuration ({why})", "mend it")
            break
    naming = [a for a in of_kind(network, L2_ADVERTISEMENT) if spec(a).get("interfaces")]
    if not naming:
        return
    # An event outlives its cause, so count only those since an advertisement last changed.
    everyone = of_kind(network, L2_ADVERTISEMENT)
    since = max(entry.get("time", "") for each in everyone for entry in fields.entries(each))
    for event in cluster.list(EVENT, fields="reason=announceFailed"):
        if (event.get("lastTimestamp") or "") >= since:
            service = "{namespace}/{name}".format_map(event["involvedObject"])
            cause = f"a node lacks the interface that Service {service} is advertised on"
            yield Complaint(MISSING_INTERFACE, cause, "correct the interfaces")
            break
