"""Small pieces of English for messages."""

import difflib
from collections.abc import Collection, Iterable

from .redact import up_to_secret


class Guess(str):
    """A "did you mean" fix, which a shortened status keeps in preference to the fault."""


def cut(text: str, length: int) -> str:
    """Put text on one printable line of at most this length."""
    line = printable(" ".join(text[: length * 4].split()))
    return line if len(line) <= length else line[: length - 3] + "..."


def printable(text: str) -> str:
    """Replace control and other unprintable characters with "?", except newlines."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def quote(text: str) -> str:
    """Show a piece of the user's input, with invisible characters spelled out and no secret."""
    text = up_to_secret(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def count(number: int, noun: str) -> str:
    """Say "1 node" or "2 nodes"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Collection[str], most: int = 3) -> str:
    """List the first few names, and count the rest."""
    shown = ", ".join(sorted(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return "did you mean ...?" for the closest known word, or else list the known words."""
    by_case = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word[:100].lower(), by_case, n=1):
        return Guess(f"did you mean {by_case[close[0]]}?")
    return f"use {some(by_case.values(), 12)}" if by_case else "remove it"
