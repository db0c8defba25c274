"""Node selectors, labels and annotations: `a=b c=d`, or a map."""

import re
from collections.abc import Iterator

from ...errors import Invalid
from ...redact import looks_secret
from ...words import quote
from . import names, shorthand
from .schema import TEXT_MAP, conform

MAX_ANNOTATION_BYTES = 256 * 1024
_SEPARATORS = re.compile(r"[\s,;]*")
_KEY = rf"(?:{shorthand.QUOTED}|[^\s,;=]+)"
# After a space, `a= b=c` starts a new pair, while `a= b` gives a value.
_PAIR = re.compile(
    rf"({_KEY})\s*==?(?:\s+(?!\s|{_KEY}\s*=))?({shorthand.QUOTED}|[^\s,;]*)(?=[\s,;]|$)"
)
_WHOLE_PAIR = re.compile(rf"({shorthand.QUOTED})(?=\s*(?:[,;]|$)|\s+[^\s=])")


def labels(text: str) -> dict[str, str]:
    """Read labels for a pod."""
    return checked_labels(_read(text, "write key=value"))


def selector(text: str) -> dict[str, str]:
    """Read the labels that a node must have."""
    fix = "write key=value, or use speaker-affinity or controller-affinity"
    return checked_labels(_read(text, fix))


def annotations(text: str) -> dict[str, str]:
    """Read annotations, whose values may be any text."""
    found = _read(text, "write key=value, or a YAML map for values with spaces or commas")
    if sum(len(f"{key}{value}".encode()) for key, value in found.items()) > MAX_ANNOTATION_BYTES:
        raise Invalid("is over Kubernetes' limit of 256 KiB for annotations", "shorten it")
    return {names.label_key(key): value for key, value in found.items()}


def checked_labels(found: dict[str, str]) -> dict[str, str]:
    """Hold keys and values to Kubernetes' rules for labels."""
    return {names.label_key(key): names.label_value(value, key) for key, value in found.items()}


def _read(text: str, fix: str) -> dict[str, str]:
    value = shorthand.or_yaml(text)
    if isinstance(value, dict):
        return dict(conform(value, TEXT_MAP))
    if isinstance(value, list):
        if not all(isinstance(item, str) for item in value):
            raise Invalid("is a list of maps or lists", fix)
        value = "\n".join(value)
    found: dict[str, str] = {}
    for line in shorthand.lines(value):
        for key, item in _scan(line, fix):
            if found.setdefault(key, item) != item:
                both = f", as {quote(found[key])} and {quote(item)}"
                shown = "" if looks_secret({key: [found[key], item]}) else both
                raise Invalid(f"{quote(key)} is given twice{shown}", "keep one")
    return found


def _scan(line: str, fix: str) -> Iterator[tuple[str, str]]:
    """Each pair in the line. Quotes may stand around a key, a value or a whole pair."""
    position = 0
    while (gap := _SEPARATORS.match(line, position)) and gap.end() < len(line):
        position = gap.end()
        if whole := _WHOLE_PAIR.match(line, position):
            pair = _PAIR.fullmatch(whole[1][1:-1].strip())
        else:
            pair = _PAIR.match(line, position)
        if not pair or pair[1].endswith(("!", "<", ">")):
            raise Invalid(f"{quote(line[position:])} is not a pair", fix)
        yield shorthand.unquote(pair[1]), shorthand.unquote(pair[2])
        position = (whole or pair).end()
