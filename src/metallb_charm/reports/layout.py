"""Typed values to JSON and to tables, and fitting a report into an action's result."""

import json
from collections.abc import Sequence
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from ..kube.objects import Obj
from ..words import cut, printable

ROWS = 20
# Results travel on a command line, which ends at about 100 kB.
RESULT_BYTES = 80_000
_LONGEST_TEXT = 4000  # of one value in the JSON


class Concern(Enum):
    """What a report has found, for the command's exit code."""

    FAILURE = auto()  # a refusal, a hold, an outage or a Service that needs attention
    WARNING = auto()  # a warning that the change introduces
    DIFFERENCE = auto()  # an object would be written or deleted


class Report(NamedTuple):
    """The result of an action or command, as text for people and as data for JSON."""

    text: str
    data: Obj
    concerns: frozenset[Concern] = frozenset()

    def as_results(self) -> dict[str, str]:
        """Return the report as a Juju action's results, with long lists cut until they fit."""
        text = printable(_without_middle(self.text, RESULT_BYTES // 2))
        most = 8192
        while True:
            short = _shortened(self.data, most)
            encoded = json.dumps({**short, "truncated": short != self.data}, separators=(",", ":"))
            size = len(encoded) + len(text.encode())
            if size <= RESULT_BYTES or not most:
                return {"report": text, "json": encoded}
            most = min(most * 3 // 4, most * 2 * RESULT_BYTES // size)


def as_data(value: object) -> Any:
    """Return a value as JSON types. A Struct's field names are part of the public interface."""
    return msgspec.to_builtins(value)


def counted(**lists: Sequence[object]) -> Obj:
    """Return each list as JSON types, with a `NAME_count` field, since lists may be truncated."""
    return {**as_data(lists), **{f"{name}_count": len(items) for name, items in lists.items()}}


def images_report(images: Sequence[str]) -> Report:
    return Report("\n".join(images), {"count": len(images), "images": images})


def table(header: Sequence[str], rows: Sequence[Sequence[object]], most: int = ROWS) -> str:
    """Return aligned columns, and a count of the rows that were left out."""
    cells = [[cut(str(cell), 160) or "-" for cell in row] for row in (header, *rows[:most])]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return "\n".join(lines + [f"... and {len(rows) - most} more"] * (len(rows) > most))


def few(names: Sequence[str], total: int) -> str:
    """Return these names for a table's cell, and how many more there are."""
    return ", ".join(names) + (f" +{total - len(names)}" if total > len(names) else "")


def first(lines: Sequence[str], most: int, indent: str = "") -> list[str]:
    """Return the first lines, and a count of the rest."""
    rest = [f"... and {len(lines) - most} more"] if len(lines) > most else []
    return [indent + line for line in (*lines[:most], *rest)]


def _without_middle(text: str, most_bytes: int) -> str:
    """Shorten text by cutting out the middle, since a report's verdict is at its start or end."""
    raw, gap = text.encode(), b"\n...\n"
    if len(raw) <= most_bytes:
        return text
    half = (most_bytes - len(gap)) // 2
    return (raw[:half] + gap + raw[-half:]).decode(errors="ignore")


def _shortened(value: Any, most: int, field: str = "") -> Any:
    """Return a copy with long strings cut, and at most `most` items per list or `excluded` map."""
    if isinstance(value, list):
        return [_shortened(item, most) for item in value[:most]]
    if isinstance(value, dict):
        items = islice(value.items(), most if field == "excluded" else None)
        return {name: _shortened(item, most, name) for name, item in items}
    return value[:_LONGEST_TEXT] if isinstance(value, str) else value
