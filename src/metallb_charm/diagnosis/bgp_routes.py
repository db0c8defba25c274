"""Which nodes' BGP routes get through, given the sessions that are known to be down."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from ..kube.objects import Obj, name, spec
from ..live.speakers import SAMPLE_LOGS
from ..metallb.causes import Cause
from ..metallb.reach import Reach
from .bgp_sessions import Session

Names = frozenset[str]


class Senders(NamedTuple):
    """The nodes that act on some advertisements."""

    possible: Names = frozenset()  # not all of their sessions are known to be down
    certain: Names = frozenset()  # one is known to be up
    cause: Cause | None = None  # of a session that is down
    is_widespread: bool = False  # so the nodes that were not heard are taken to be down too


class Routes:
    """`heard` gives the nodes whose log was read."""

    def __init__(
        self,
        reach: Reach,
        peers: Sequence[Obj],
        sessions: Iterable[Session],
        heard: Callable[[], Collection[str]],
    ) -> None:
        self._reach = reach
        self._peers = {name(peer): peer for peer in peers}
        self._heard = heard
        self._with: dict[str, list[Session]] = defaultdict(list)
        for session in sessions:
            self._with[session.peer].append(session)
        self._known: dict[tuple[int, ...], Senders] = {}

    def of(self, advertisements: Sequence[Obj]) -> Senders:
        """For a Service that these BGP advertisements apply to."""
        identity = tuple(map(id, advertisements))
        if identity not in self._known:
            found = list(map(self._of_one, advertisements))
            self._known[identity] = Senders(
                frozenset().union(*(each.possible for each in found)),
                frozenset().union(*(each.certain for each in found)),
                next((each.cause for each in found if each.cause), None),
                all(each.is_widespread for each in found),
            )
        return self._known[identity]

    def _of_one(self, advertisement: Obj) -> Senders:
        named = [p for p in spec(advertisement).get("peers") or self._peers if p in self._peers]
        nodes = self._reach.nodes_for(advertisement)
        sessions = [session for peer in named for session in self._with[peer]]
        up = {each.node for each in sessions if each.state == "up"}
        down = [each for each in sessions if each.state == "down"]
        possible: set[str] = set()
        for peer in named:
            lost = {each.node for each in self._with[peer] if each.state == "down"}
            possible |= (nodes & self._reach.nodes_with(self._peers[peer])) - lost
        # Only one node can have a sourceAddress, so the others' failure says nothing of that one.
        failed = [each for each in down if each.cause and each.cause.code != "bgp-source-address"]
        is_widespread = not up and len({each.node for each in failed}) >= SAMPLE_LOGS
        if is_widespread:
            possible.intersection_update(self._heard())
        cause = next((each.cause for each in (*failed, *down)), None)
        return Senders(frozenset(possible), nodes & up, cause, is_widespread)
