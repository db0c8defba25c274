"""A container's flags, read and set as Go's `flag` package reads them."""

import re
from typing import NamedTuple

from ..kube.objects import Obj

# The flags of MetalLB's and FRR-K8s's programs. A boolean never takes the next argument.
BOOLEAN = (
    *("disable-cert-rotation", "ignore-exclude-lb", "ml-wan-config", "webhook-http2"),
    "restart-on-rotator-secret-refresh",
)
WITH_VALUE = (
    *("bgp-debounce-timeout", "cert-dir", "cert-service-name", "deployment", "frrk8s-namespace"),
    *("health-probe-port", "host", "lb-class", "log-level", "metrics-bind-address"),
    *("metrics-cert-dir", "metrics-port", "ml-bindaddr", "ml-bindport", "ml-labels"),
    *("ml-secret-key-path", "ml-secret-name", "namespace", "node-name", "pod-name", "port"),
    *("pprof-bind-address", "tls-cipher-suites", "tls-curve-preferences", "tls-min-version"),
    *("webhook-mode", "webhook-secret"),
)
_TRUTH = {
    **dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), "true"),
    **dict.fromkeys(("0", "f", "F", "false", "FALSE", "False"), "false"),
}
_FLAG = re.compile(r"--?([^-=][^=]*)(?:=(.*))?", re.DOTALL)
_PROGRAM = re.compile(
    r"(?!-)[\w./-]*(speaker|controller|frr-(k8s|metrics|status)|statuscleaner|kube-rbac-proxy)"
)


class _Flag(NamedTuple):
    name: str
    value: str
    place: range  # among the words of `command` and `args` together


def read(container: Obj) -> dict[str, str]:
    """Return the value of each flag that the container sets. A boolean's is "true" or "false"."""
    return {flag.name: flag.value for flag in _parse(container)[0]}


def put(container: Obj, name: str, value: str) -> None:
    """Set a flag in place of its first occurrence, or after the last flag. Drop any repeats."""
    flags, end = _parse(container)
    places = [flag.place for flag in flags if flag.name == name]
    words = [[word] for word in _words(container)] + [[]]
    for place in places:
        words[place.start : place.stop] = [[] for _ in place]
    words[places[0].start if places else end].insert(0, f"--{name}={value}")
    split = len(container.get("command") or [])
    if split:
        container["command"] = [word for group in words[:split] for word in group]
    container["args"] = [word for group in words[split:] for word in group]


def remove_all(container: Obj) -> None:
    """Remove every argument from the container, except the words that start the program."""
    start, split = _start(container), len(container.get("command") or [])
    words = _words(container)[:start]
    for field, kept in (("command", words[:split]), ("args", words[split:])):
        container.pop(field, None)
        if kept:
            container[field] = kept


def _words(container: Obj) -> list[str]:
    return [*(container.get("command") or []), *(container.get("args") or [])]


def _start(container: Obj) -> int:
    """Return the index of the program's first argument. A wrapper is taken to pass `args` on."""
    split = len(container.get("command") or [])
    candidates = _words(container)[: split + 1] if split else []
    return next((n for n, word in enumerate(candidates, 1) if _PROGRAM.fullmatch(word)), split)


def _parse(container: Obj) -> tuple[list[_Flag], int]:
    """Return the flags in their order, and the index at which one more would still be read."""
    words, index = _words(container), _start(container)
    flags: list[_Flag] = []
    while index < len(words) and (match := _FLAG.fullmatch(words[index])):
        (name, value), end = match.groups(), index + 1
        if value is None and name not in BOOLEAN:
            if name in WITH_VALUE and end == len(words):  # it would swallow a flag put after it
                return [*flags, _Flag(name, "", range(index, end))], index
            # An unknown flag may be a later release's boolean, and must not hide the next flag.
            if name in WITH_VALUE or (end < len(words) and not words[end].startswith("-")):
                value, end = words[end], end + 1
        value = "true" if value is None else value
        value = _TRUTH.get(value, value) if name in BOOLEAN else value
        flags.append(_Flag(name, value, range(index, end)))
        index = end
    return flags, index
