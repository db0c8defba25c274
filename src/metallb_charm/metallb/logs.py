"""What a speaker's log says of its state now. Later lines overrule earlier ones."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from ..kube.objects import Obj

BETWEEN_JOINS = timedelta(seconds=75)  # a speaker tries each minute, for up to ten seconds

# Most lines are about something else, and are not worth decoding.
_RELEVANT_LINE = re.compile(
    r'"ConfigReconciler"|reprocessAll"|"peer":|"ips":|"serviceWithdrawn"|"node event":'
    r'|"op":"(s|createARP|memberDiscovery)'
)
_FAILED_JOIN = re.compile(r"Failed to join (?:\[([\da-f:.]+)\]|([\d.]+))[: ]")
_STATUS_LINE = '"Layer2StatusReconciler"'
_FLOOD_LINES = 500
_TIMESTAMP = re.compile(r'"ts":"([^"]+)"')


class Attempt(NamedTuple):
    """The last logged state of one BGP session."""

    is_up: bool
    time: str
    error: str = ""


class MissingInterface(NamedTuple):
    """A speaker had none of the interfaces that a Service is advertised on."""

    service: str
    time: str
    present: tuple[str, ...] = ()  # the node's own interfaces, where they are known


@dataclass
class Log:
    """The state of one speaker, as the tail of its log shows it."""

    is_empty: bool = False
    rejection: str | None = None  # "" if it accepted its configuration, None if it does not say
    has_reloaded: bool = False  # so `missing` covers every Service
    sessions: dict[str, Attempt] = field(default_factory=dict)  # by the peer's address
    missing: dict[str, MissingInterface] = field(default_factory=dict)  # by the Service's address
    announced: dict[str, str] = field(default_factory=dict)  # when, by address; on layer 2
    has_reprocessed: bool = False  # so `announced` covers every Service
    members: dict[str, bool] = field(default_factory=dict)  # by address, who is in its election
    failed_joins: dict[str, str] = field(default_factory=dict)  # when, by address
    taken_port: str = ""
    may_not_answer_arp: bool = False
    unrepeated: set[str] | None = None  # what a pass over all Services has yet to announce again
    flooded_since: str = ""  # the first line's time, if ServiceL2Status updates crowd out the rest


def parse(text: str) -> Log:
    """Parse a speaker's log. Pass its errors through `without_passwords` before showing them."""
    log = Log(is_empty=not text, flooded_since=_flooded_since(text))
    previous: Obj = {}
    for line in _lines(text):
        if line.get("controller") == "ConfigReconciler":
            _note_configuration(log, line, previous)
        elif str(line.get("controller")).endswith("reprocessAll"):
            _note_reprocessing(log, line)
        elif "peer" in line:
            _note_session(log, line)
        elif "node event" in line or line.get("op") == "memberDiscovery":
            _note_memberlist(log, line)
        elif line.get("op") in ("startup", "createARPResponder"):
            _note_socket_error(log, line)
        else:
            _note_announcement(log, line, previous)
        if "ips" in line or line.get("op") == "setConfig":
            previous = line
    return log


def _flooded_since(text: str) -> str:
    first = _TIMESTAMP.search(text)
    return first[1] if first and text.count(_STATUS_LINE) > _FLOOD_LINES else ""


def _lines(text: str) -> Iterator[Obj]:
    for line in filter(_RELEVANT_LINE.search, text.split("\n")):
        try:
            entry = json.loads(line)
        except ValueError:  # a few lines are not JSON
            continue
        if isinstance(entry, dict):
            yield entry


def _note_configuration(log: Log, line: Obj, previous: Obj) -> None:
    """Record whether the speaker accepted, rejected or reloaded its configuration."""
    event = str(line.get("event", ""))
    if "start reconcile" in line:  # a failing reconcile logs its error next
        log.rejection = ""
    elif event.startswith("reload failed"):  # this line holds every resource; the reason came first
        log.rejection = str(previous.get("error") or event)
    elif line.get("level") == "error" and "message" not in line:
        log.rejection = str(line.get("error"))
    elif event == "force service reload":
        log.has_reloaded = True
        log.missing.clear()


def _note_reprocessing(log: Log, line: Obj) -> None:
    """Track a pass over all Services, and drop the addresses that it does not announce again.

    A speaker logs no layer 2 withdrawal while it still announces the Service by BGP.
    """
    if "start reconcile" in line:
        log.has_reprocessed, log.unrepeated = False, set(log.announced)
    elif line.get("level") == "error":
        log.unrepeated = None
    elif "end reconcile" in line and log.unrepeated is not None:
        for address in log.unrepeated - log.missing.keys():
            log.announced.pop(address, None)
        log.has_reprocessed, log.unrepeated = True, None


def _note_memberlist(log: Log, line: Obj) -> None:
    """Record memberlist joins, leaves and failed joins."""
    if "node event" in line:
        log.members[str(line.get("node addr"))] = line["node event"] != "NodeLeave"
    for ipv6, ipv4 in _FAILED_JOIN.findall(str(line.get("error"))):
        log.failed_joins[ipv6 or ipv4] = str(line.get("ts"))


def _note_socket_error(log: Log, line: Obj) -> None:
    """Record a port that is already in use, or an ARP socket that is not permitted."""
    error = str(line.get("error"))
    if line["op"] == "createARPResponder":
        log.may_not_answer_arp |= "not permitted" in error
    elif taken := re.search(r":(\d+): bind: address already in use", error):
        log.taken_port = taken[1]


def _note_session(log: Log, line: Obj) -> None:
    peer, event, time = str(line["peer"]), line.get("event"), str(line.get("ts"))
    if event in ("sessionUp", "sessionDown"):
        log.sessions[peer] = Attempt(is_up=event == "sessionUp", time=time)
    elif line.get("op") == "connect":
        log.sessions[peer] = Attempt(is_up=False, time=time, error=str(line.get("error")))
    elif event == "peerRemoved":
        log.sessions.pop(peer, None)


def _note_announcement(log: Log, line: Obj, previous: Obj) -> None:
    """Record a layer 2 announcement, a withdrawal or a missing interface."""
    addresses = _texts(line.get("ips"))
    if "localIfs" in line:
        missing = MissingInterface(
            str(line.get("service")), str(line.get("ts")), _texts(line["localIfs"])
        )
        log.missing |= dict.fromkeys(addresses, missing)
    elif line.get("event") == "serviceWithdrawn":
        for address in _texts(line.get("ip")):
            log.announced.pop(address, None)
    # A speaker claims to announce even what it has just found no interface for.
    elif line.get("event") == "serviceAnnounced" and line.get("protocol") == "layer2":
        if "localIfs" in previous and previous.get("ips") == line.get("ips"):
            return
        for address in addresses:
            log.announced[address] = str(line.get("ts"))
            (log.unrepeated or set()).discard(address)
            log.missing.pop(address, None)


def _texts(value: object) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list) else ()
