"""The state of the BGP sessions. ServiceBGPStatus says only what a speaker means to send."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

from ..kube.addresses import maybe_address
from ..kube.objects import Obj, name, spec
from ..metallb.causes import Cause, cause
from ..metallb.kinds import SESSION_STATE
from ..metallb.logs import Attempt, without_passwords
from .speakers import Logs, Speakers
from .surroundings import SAMPLE_SERVICES, Surroundings
from .times import age, last_edit

# A speaker tries again within two minutes, and an attempt takes up to ten seconds.
_LONGEST_PAUSE = timedelta(seconds=150)


class Session(NamedTuple):
    """What is known of one node's session with one peer."""

    node: str
    peer: str
    state: Literal["up", "down"]
    cause: Cause | None = None


def read(around: Surroundings, speakers: Speakers, peers: Sequence[Obj]) -> list[Session]:
    """The sessions whose state is reported. FRR in the speaker's own pod reports none."""
    at: dict[str, list[Obj]] = defaultdict(list)
    for peer in peers:
        given = spec(peer).get("peerAddress") or spec(peer).get("interface") or ""
        at[str(maybe_address(given) or given)].append(peer)
    if peers and speakers.workload.backend == "frr-k8s":
        return list(_of_frr_k8s(around, speakers.home, at))
    if peers and not speakers.workload.has_frr:
        return _of_logs(speakers.logs(), at, is_sample=around.is_sample)
    return []


def _of_frr_k8s(around: Surroundings, home: str, at: dict[str, list[Obj]]) -> Iterator[Session]:
    for report in around.read(SESSION_STATE, SAMPLE_SERVICES, home, if_defined=True):
        status = report.get("status") or {}
        node, state = status.get("node", ""), status.get("bgpStatus")
        for peer in at.get(status.get("peer", ""), ()):
            if state == "Established":
                yield Session(node, name(peer), "up")
            elif state and spec(peer).get("vrf", "") == status.get("vrf", ""):
                yield Session(node, name(peer), "down", cause("bgp-down", state, peer=name(peer)))


def _of_logs(logs: Logs, at: dict[str, list[Obj]], *, is_sample: bool) -> list[Session]:
    found: list[Session] = []
    for node in logs.spread():
        log = logs.of(node)
        for address, attempt in log.sessions.items() if log else ():
            for peer in at.get(address, ()):
                if attempt.is_up:
                    found.append(Session(node, name(peer), "up"))
                elif not logs.hides_info(node) or _is_recent(attempt, peer):
                    found.append(Session(node, name(peer), "down", _why(attempt.error, peer)))
        if is_sample and len({each.peer for each in found if each.state == "up"}) >= len(at):
            break
    return found


def _is_recent(failure: Attempt, peer: Obj) -> bool:
    """Where a log has no word of success, only a failure that still repeats counts."""
    return age(failure.time) < _LONGEST_PAUSE and failure.time >= last_edit([peer])


def _why(error: str, peer: Obj) -> Cause:
    if numbers := re.search(r"unexpected peer ASN (\d+), want (\d+)", error):
        return cause("bgp-peer-asn", peer=name(peer), theirs=numbers[1], ours=numbers[2])
    code = "bgp-down"
    if "exist on this host" in error:
        code = "bgp-source-address"
    elif "OPEN" in error:
        code = "bgp-rejected"
    elif "timeout" in error or "timed out" in error:  # a wrong password looks just the same
        code = "bgp-timeout"
    elif error.startswith("dial"):
        code = "bgp-unreachable"
    return cause(code, without_passwords(error, [peer]), peer=name(peer))
