"""Quantities such as `100m` and `1Gi`, and durations such as `1m30s`."""

import re
from decimal import Decimal
from fractions import Fraction
from math import ceil

from .objects import Obj, dig

_POWERS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
# Not lightkube's parser, which lacks 1E3, 5u and 5n, and fails from 1e25 on. The lengths are
# bounded because the work grows with them, in the API server too.
_QUANTITY = re.compile(
    r"([-+]?(?=\.?[0-9])[0-9]{0,100}(?:\.[0-9]{0,100})?)"
    r"(?:[eE]([-+]?0{0,100}[0-9]{1,3})|([KMGTPE]i)|([numkMGTPE]?))"
)
_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION = re.compile(r"([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})(ns|us|µs|ms|s|m|h)")


def amount(text: object) -> Decimal | None:
    """Return a quantity of a resource, rounded up to thousandths as the API server stores it.

    None if it is not a quantity, is negative, or has an exponent beyond 999.
    """
    if not (match := _QUANTITY.fullmatch(str(text))):
        return None
    number, exponent, binary, decimal = match.groups()
    value = Fraction(number)
    if binary:
        value = min(value * _BINARY[binary], Fraction(2**63 - 1))  # where Kubernetes caps these
    else:
        value *= Fraction(10) ** (int(exponent) if exponent else _POWERS[decimal])
    return None if value < 0 else Decimal(f"{ceil(value * 1000)}e-3")


def seconds(text: str) -> float | None:
    """Return a Go duration such as `1m30s` in seconds, or None if the text is not a duration."""
    if text != "0" and (not text or _DURATION.sub("", text)):
        return None
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _DURATION.findall(text))


def pod_total(pod: Obj, part: str, resource: str) -> Decimal:
    """Return a pod's `requests` or `limits` of a resource, as the scheduler adds them up."""

    def container_amount(container: Obj) -> Decimal:
        resources = container.get("resources") or {}
        limit = dig(resources, "limits", resource)  # which is also the default request
        return amount(dig(resources, part, resource) or limit) or Decimal(0)

    # A native sidecar is an init container that keeps running beside all later containers.
    sidecars = starting = Decimal(0)
    for container in pod.get("initContainers") or []:
        starting = max(starting, sidecars + container_amount(container))
        sidecars += container_amount(container) if container.get("restartPolicy") == "Always" else 0
    running = sum(map(container_amount, pod.get("containers") or []), sidecars)
    pod_level = amount(dig(pod, "resources", part, resource))
    overhead = amount(dig(pod, "overhead", resource)) or 0
    return (pod_level or max(starting, running)) + overhead
