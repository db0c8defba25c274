"""Small pieces of English for messages."""

import difflib
import re
from collections.abc import Collection, Iterable

from .redact import up_to_secret

STATUS_LENGTH = 120  # where `juju status` cuts a message


def cut(text: str, length: int) -> str:
    """Put text on one printable line of at most this length."""
    line = "".join(c if c.isprintable() else "?" for c in " ".join(text[: length * 4].split()))
    return line if len(line) <= length else line[: length - 3] + "..."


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
    """Offer the known word that was probably meant, or all of them."""
    by_case = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word[:100].lower(), by_case, n=1):
        return f"did you mean {by_case[close[0]]}?"
    return f"use {some(by_case.values(), 12)}" if by_case else "remove it"


def fit(text: str, elsewhere: str = "see juju debug-log", length: int = STATUS_LENGTH) -> str:
    """Shorten "cause; next step" for a status. It keeps the step, or its command, or says where."""
    if len(line := cut(text, 10_000)) <= length:
        return line
    cause, _, step = line.partition("; ")
    commands = [f"run {each}" for each in re.findall("`[^`]+`", step)]
    # A command is worth more of the cause than advice is.
    choices = [(step, 25 if commands else 45), *((each, 25) for each in commands[:1])]
    fitting = (s for s, kept in choices if s and len(s) <= length - min(len(cause), kept) - 2)
    step = next(fitting, elsewhere)
    return f"{cut(cause, length - len(step) - 2)}; {step}"
