"""Whether the speakers hold one layer 2 election, by what their memberlist logs.

Speakers that cannot hear each other each elect an announcer, so two nodes answer for an address.
ServiceL2Status does not show that: each announcer deletes the other's report.
"""

from collections.abc import Iterable

from .. import catalogue
from ..kube.objects import age, condition, dig
from ..live.speakers import Speakers
from ..metallb.components import Component
from ..metallb.logs import BETWEEN_JOINS, Log
from ..problems import Problem


def split(speakers: Speakers) -> Problem | None:
    """Return the problem of a memberlist that has split in two, or None.

    Up to two speakers' logs say which ready speakers they miss. The problem's subjects are the
    nodes on the smaller side.
    """
    views = filter(None, (_absent_from(log, speakers) for log in speakers.sample_logs))
    absent = min(views, key=len, default=[])
    # A node that has just failed is absent too, while Kubernetes still shows it as Ready. That is
    # not a split, and shows in that its log cannot be read.
    if not any(map(speakers.tail_of, absent[:2])):
        return None
    nodes = frozenset(pod.node for pod in absent)
    smaller = speakers.ready - nodes if 2 * len(nodes) > len(speakers.ready) else nodes
    return catalogue.SPLIT_ELECTION.problem(*smaller, port=absent[0].memberlist_port)


def outsiders(speakers: Speakers, nodes: Iterable[str]) -> set[str]:
    """Return which of these nodes have a speaker that has not joined the others' memberlist.

    A speaker is outside if it is not ready, or if it or a ready speaker on another node logs the
    other as absent. With no ready speaker elsewhere, there is nothing to join.
    """
    wanted, outside = set(nodes), set()
    other_pods = [pod for pod in _ready_pods(speakers) if pod.node not in wanted]
    other_log = speakers.log_of(other_pods[0]) if other_pods else None
    absent = {pod.node for pod in _absent_from(other_log, speakers)}
    for pod in (pod for pod in speakers.lasting_pods if other_pods and pod.node in wanted):
        is_out = pod.node not in speakers.ready or pod.node in absent
        if is_out or other_pods[0] in _absent_from(speakers.log_of(pod), speakers):
            outside.add(pod.node)
    return outside


def _absent_from(log: Log | None, speakers: Speakers) -> list[Component]:
    """Return the ready speaker pods that, by this log, are not in its speaker's memberlist.

    A pod is absent if it has left, or if joining it failed recently and after it became ready.
    """
    if not log:
        return []
    departed = {address for address, is_member in log.members.items() if not is_member}
    unreached = {
        address: time
        for address, time in log.failed_joins.items()
        if address not in log.members and age(time) < BETWEEN_JOINS
    }
    # A log also names speakers that are long gone. Rule those out by the nodes' addresses first,
    # which avoids listing the pods.
    suspects = departed | unreached.keys()
    if not suspects or all(suspects.isdisjoint(map(str, n.addresses)) for n in speakers.serving):
        return []

    def is_absent(pod: Component) -> bool:
        address = dig(pod.obj, "status", "podIP")
        ready_since = condition(pod.obj, "Ready").get("lastTransitionTime", "")
        return address in departed or unreached.get(address, "") > ready_since

    return list(filter(is_absent, _ready_pods(speakers)))


def _ready_pods(speakers: Speakers) -> list[Component]:
    return [pod for pod in speakers.started_pods if pod.node in speakers.ready]
