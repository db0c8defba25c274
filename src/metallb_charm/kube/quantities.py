"""Quantities such as `100m` and `1Gi`."""

import re
from decimal import Decimal

from lightkube.utils.quantity import parse_quantity


def amount(text: object) -> Decimal | None:
    """What a quantity comes to. None if it is not one."""
    if not re.fullmatch(r"\+?[0-9.]{1,20}([eE][-+]?[0-9]|[A-Za-z]{0,2})", str(text)):
        return None
    try:
        return parse_quantity(str(text))
    except (ValueError, ArithmeticError):
        return None
