"""Whether the speakers hold one layer 2 election, by what their memberlist logs.

Speakers that cannot hear each other each elect an announcer, so two nodes answer for an address.
ServiceL2Status does not show that: each announcer deletes the other's report.
"""

from collections.abc import Iterable
from datetime import timedelta

from .. import catalogue
from ..kube.objects import age, condition, dig
from ..live.speakers import Speakers
from ..metallb.components import Component
from ..metallb.logs import Log
from ..problems import Problem

_BETWEEN_JOINS = timedelta(seconds=75)  # a speaker tries each minute, for up to ten seconds


def split(speakers: Speakers) -> Problem | None:
    """Return the split, if there is one. Its subjects are the nodes on the smaller side."""
    views = filter(None, (_absent_from(log, speakers) for log in speakers.witnesses))
    absent = min(views, key=len, default=[])
    # A node that has just failed is absent too, before Kubernetes knows. It serves no log.
    if not any(map(speakers.log_of, absent[:2])):
        return None
    nodes = frozenset(pod.node for pod in absent)
    smaller = speakers.ready - nodes if 2 * len(nodes) > len(speakers.ready) else nodes
    return catalogue.SPLIT_ELECTION.problem(*smaller, port=absent[0].memberlist_port)


def outsiders(speakers: Speakers, nodes: Iterable[str]) -> set[str]:
    """Return the nodes among these whose speaker has yet to join the other speakers."""
    wanted, found = set(nodes), set()
    others = [pod for pod in _ready_pods(speakers) if pod.node not in wanted]
    other_log = speakers.log_of(others[0]) if others else None
    absent = {pod.node for pod in _absent_from(other_log, speakers)}
    for pod in (pod for pod in speakers.lasting_pods if others and pod.node in wanted):
        is_out = pod.node not in speakers.ready or pod.node in absent
        if is_out or others[0] in _absent_from(speakers.log_of(pod), speakers):
            found.add(pod.node)
    return found


def _absent_from(log: Log | None, speakers: Speakers) -> list[Component]:
    """Return the ready speakers that are not in the election of the speaker with this log."""
    if not log:
        return []
    left = {address for address, is_member in log.members.items() if not is_member}
    unreached = {
        address: time
        for address, time in log.failed_joins.items()
        if address not in log.members and age(time) < _BETWEEN_JOINS
    }
    # First by the nodes, since a log remembers speakers that are long gone, and pods cost more.
    suspects = left | unreached.keys()
    if not suspects or all(suspects.isdisjoint(map(str, n.addresses)) for n in speakers.serving):
        return []

    def is_absent(pod: Component) -> bool:
        address = dig(pod.obj, "status", "podIP")
        ready_since = condition(pod.obj, "Ready").get("lastTransitionTime", "")
        return address in left or unreached.get(address, "") > ready_since

    return list(filter(is_absent, _ready_pods(speakers)))


def _ready_pods(speakers: Speakers) -> list[Component]:
    return [pod for pod in speakers.started_pods if pod.node in speakers.ready]
