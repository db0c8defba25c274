"""What a speaker's log says of its state now. Later lines overrule earlier ones."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..kube.objects import Obj

# Most lines are about something else, and are not worth decoding.
_OF_INTEREST = re.compile(
    r'"ConfigReconciler"|"peer":|"ips":|"serviceWithdrawn"|"op":"(s|createARP)'
)


class Attempt(NamedTuple):
    """The last that was logged of one BGP session."""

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
    """The end of one speaker's log."""

    is_empty: bool = False
    rejection: str | None = None  # "" if it accepted its configuration, None if it does not say
    has_reloaded: bool = False  # so `missing` and `announced` cover every Service
    sessions: dict[str, Attempt] = field(default_factory=dict)  # by the peer's address
    missing: dict[str, MissingInterface] = field(default_factory=dict)  # by the Service's address
    announced: set[str] = field(default_factory=set)  # addresses, on layer 2
    taken_port: str = ""
    may_not_answer_arp: bool = False


def parse(text: str) -> Log:
    """Read a log. Its errors still have to go through `without_passwords`."""
    log = Log(is_empty=not text)
    previous: Obj = {}
    for line in _lines(text):
        if line.get("controller") == "ConfigReconciler":
            _of_configuration(log, line, previous)
        elif "peer" in line:
            _of_session(log, line)
        elif line.get("op") == "startup":
            taken = re.search(r":(\d+): bind: address already in use", str(line.get("error")))
            log.taken_port = taken[1] if taken else log.taken_port
        elif line.get("op") == "createARPResponder":
            log.may_not_answer_arp |= "not permitted" in str(line.get("error"))
        else:
            _of_service(log, line, previous)
        if "ips" in line or line.get("op") == "setConfig":
            previous = line
    return log


def _lines(text: str) -> Iterator[Obj]:
    for line in filter(_OF_INTEREST.search, text.split("\n")):
        try:
            entry = json.loads(line)
        except ValueError:  # a few lines are not JSON
            continue
        if isinstance(entry, dict):
            yield entry


def _of_configuration(log: Log, line: Obj, previous: Obj) -> None:
    event = str(line.get("event", ""))
    if "start reconcile" in line:  # one that fails says so next
        log.rejection = ""
    elif event.startswith("reload failed"):  # this line holds every resource; the reason came first
        log.rejection = str(previous.get("error") or event)
    elif line.get("level") == "error" and "message" not in line:
        log.rejection = str(line.get("error"))
    elif event == "force service reload":
        log.has_reloaded = True
        log.missing.clear()


def _of_session(log: Log, line: Obj) -> None:
    peer, event, time = str(line["peer"]), line.get("event"), str(line.get("ts"))
    if event in ("sessionUp", "sessionDown"):
        log.sessions[peer] = Attempt(is_up=event == "sessionUp", time=time)
    elif line.get("op") == "connect":
        log.sessions[peer] = Attempt(is_up=False, time=time, error=str(line.get("error")))
    elif event == "peerRemoved":
        log.sessions.pop(peer, None)


def _of_service(log: Log, line: Obj, previous: Obj) -> None:
    addresses = _texts(line.get("ips"))
    if "localIfs" in line:
        missing = MissingInterface(
            str(line.get("service")), str(line.get("ts")), _texts(line["localIfs"])
        )
        log.missing |= dict.fromkeys(addresses, missing)
    elif line.get("event") == "serviceWithdrawn":
        log.announced.difference_update(_texts(line.get("ip")))
    # A speaker claims to announce even what it has just found no interface for.
    elif line.get("event") == "serviceAnnounced" and line.get("protocol") == "layer2":
        if "localIfs" in previous and previous.get("ips") == line.get("ips"):
            return
        log.announced.update(addresses)
        for address in addresses:
            log.missing.pop(address, None)


def _texts(value: object) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list) else ()
