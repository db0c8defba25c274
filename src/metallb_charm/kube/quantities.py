"""Quantities such as `100m` and `1Gi`."""

import re
from decimal import Decimal

from lightkube.utils.quantity import parse_quantity

from .objects import Obj, dig


def amount(text: object) -> Decimal | None:
    """What a quantity comes to. None if it is not one."""
    if not re.fullmatch(r"\+?[0-9.]{1,20}([eE][-+]?[0-9]|[A-Za-z]{0,2})", str(text)):
        return None
    try:
        return parse_quantity(str(text))
    except (ValueError, ArithmeticError):
        return None


def of_pod(pod: Obj, part: str, resource: str) -> Decimal:
    """A pod's `requests` or `limits` of one resource, as the scheduler and quotas add them up."""

    def of_container(container: Obj) -> Decimal:
        given = container.get("resources") or {}
        limit = dig(given, "limits", resource)  # which is also the default request
        return amount(dig(given, part, resource) or limit) or Decimal(0)

    together = sum(map(of_container, pod.get("containers") or []), Decimal(0))
    return max([together, *map(of_container, pod.get("initContainers") or [])])
