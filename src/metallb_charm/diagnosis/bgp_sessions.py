"""The state of the BGP sessions. ServiceBGPStatus says only what a speaker means to send."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

from ..kube.addresses import maybe_address
from ..kube.objects import DAEMON_SET, POD, Obj, name, of_kind, spec
from ..kube.times import age, last_edit
from ..live import health
from ..live.snapshot import SAMPLE_NODES, SAMPLE_SERVICES, Snapshot
from ..live.speakers import Logs, Speakers
from ..metallb import components
from ..metallb.causes import Cause, cause
from ..metallb.kinds import PEER, SESSION_STATE
from ..metallb.logs import Attempt
from ..metallb.reach import Reach
from ..redact import without_passwords

# A speaker tries again within two minutes, and an attempt takes up to ten seconds.
_LONGEST_PAUSE = timedelta(seconds=150)


class Session(NamedTuple):
    """What is known of one node's session with one peer."""

    node: str
    peer: str
    state: Literal["up", "down"]
    cause: Cause | None = None


def read(
    snapshot: Snapshot, speakers: Speakers, objects: Sequence[Obj], reach: Reach
) -> list[Session]:
    """The sessions whose state is reported. FRR in the speaker's own pod reports none."""
    peers = of_kind(objects, PEER)
    at: dict[str, list[Obj]] = defaultdict(list)
    for peer in peers:
        given = spec(peer).get("peerAddress") or spec(peer).get("interface") or ""
        at[str(maybe_address(given) or given)].append(peer)
    if peers and speakers.workload.backend == "frr-k8s":
        # A daemon that has stopped leaves its last reports standing.
        stopped = _stopped_daemons(snapshot, speakers, objects)
        gone = speakers.down.union(stopped)
        return [
            *(Session(n, name(peer), "down", why) for n, why in stopped.items() for peer in peers),
            *(
                each
                for each in _of_frr_k8s(snapshot, speakers.namespace, at)
                if each.node not in gone
            ),
        ]
    if peers and not speakers.workload.has_frr:
        peering = frozenset().union(*map(reach.nodes_with, peers))
        return _of_logs(speakers.logs(), at, peering, is_sample=snapshot.is_sample)
    return []


def _stopped_daemons(
    snapshot: Snapshot, speakers: Speakers, objects: Sequence[Obj]
) -> dict[str, Cause]:
    """By node, why its FRR-K8s pod does not run."""
    found = {}
    for daemon in components.among(of_kind(objects, DAEMON_SET)):
        lacking = daemon.counts.wanted - daemon.counts.available
        if daemon.job == components.FRR_DAEMON and lacking > len(speakers.down):
            pods = snapshot.read(POD, SAMPLE_NODES, daemon.namespace, labels=daemon.pod_query)
            for pod in components.among(pods):
                why = None if pod.is_ready else health.of_pod(daemon.name, pod).cause
                if why and pod.node and why.code != "not-ready":
                    found[pod.node] = why
    return found


def _of_frr_k8s(snapshot: Snapshot, namespace: str, at: dict[str, list[Obj]]) -> Iterator[Session]:
    for report in snapshot.read(SESSION_STATE, SAMPLE_SERVICES, namespace, if_defined=True):
        status = report.get("status") or {}
        node, state = status.get("node", ""), status.get("bgpStatus")
        for peer in at.get(status.get("peer", ""), ()):
            if state == "Established":
                yield Session(node, name(peer), "up")
            elif state and spec(peer).get("vrf", "") == status.get("vrf", ""):
                yield Session(node, name(peer), "down", cause("bgp-down", state, peer=name(peer)))


def _of_logs(
    logs: Logs, at: dict[str, list[Obj]], peering: frozenset[str], *, is_sample: bool
) -> list[Session]:
    found: list[Session] = []
    for node in logs.spread(peering):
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
