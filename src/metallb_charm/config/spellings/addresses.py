"""Lists of address ranges."""

import re
from collections.abc import Iterable
from itertools import pairwise

from ...errors import Invalid
from ...metallb.addresses import Range, one_range
from . import shorthand


def parse(text: str) -> tuple[Range, ...]:
    """Read a list of ranges that do not overlap."""
    # A line that ends in `::` is an IPv6 address, not a YAML key.
    is_yaml = not re.match(r"\s*[0-9A-Fa-f:]*::(\s|$)", "\n".join(shorthand.lines(text)))
    lines = shorthand.lines(shorthand.items(text) if is_yaml else text)
    tight = (re.sub(" ?[-\u2013] ?", "-", " ".join(line.split())) for line in lines)
    ranges = tuple(one_range(word) for word in shorthand.words("\n".join(tight)))
    if clash := first_overlap(ranges):
        raise Invalid(f"{clash[0].text} overlaps {clash[1].text}", "list each address once")
    return ranges


def first_overlap(ranges: Iterable[Range]) -> tuple[Range, Range] | None:
    """Two ranges that share an address, if there are any."""
    return next(((a, b) for a, b in pairwise(sorted(ranges)) if a.overlaps(b)), None)
