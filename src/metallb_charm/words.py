"""Small pieces of English for messages."""

import difflib
import re
from collections.abc import Collection, Iterable

from .redact import up_to_secret

STATUS_LENGTH = 120  # where `juju status` cuts a message


def cut(text: str, length: int) -> str:
    """Put text on one printable line of at most this length."""
    line = printable(" ".join(text[: length * 4].split()))
    return line if len(line) <= length else line[: length - 3] + "..."


def printable(text: str) -> str:
    """Replace what a terminal would obey, or a command line cannot carry. Lines stay."""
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
    """Offer the known word that was probably meant, or all of them."""
    by_case = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word[:100].lower(), by_case, n=1):
        return f"did you mean {by_case[close[0]]}?"
    return f"use {some(by_case.values(), 12)}" if by_case else "remove it"


def fit(text: str, *pointers: str, length: int = STATUS_LENGTH) -> str:
    """Shorten "cause (detail); next step" for a status, and keep the names in the cause whole.

    The detail goes first. Then the step gives way to its command, or to one of the `pointers` to
    the whole text.
    """
    if len(line := cut(text, 10_000)) <= length:
        return line
    cause, _, step = line.partition("; ")
    causes = [cause, re.sub(r" \([^()]*\)", "", cause)]
    commands = [f"run {each}" for each in re.findall("`[^`]+`", step)]
    pointers = pointers or ("see juju debug-log",)
    is_naming = step.endswith("?")  # a suggestion
    steps = [step] if is_naming else [*filter(None, [step]), *commands[:1], *pointers]
    endings = [f"; {each}" for each in steps] + [""] * (not is_naming)
    choices = (shorter + ending for ending in endings for shorter in causes)
    last = step if is_naming and len(step) < length - 20 else pointers[-1]
    shortest = f"{_without_middle(causes[-1], length - len(last) - 2)}; {last}"
    return next((choice for choice in choices if len(choice) <= length), shortest)


def _without_middle(text: str, length: int) -> str:
    """A cause starts with its option, and tends to end with a name."""
    start = (length - 3) // 2
    return text if len(text) <= length else f"{text[:start]}...{text[start + 3 - length :]}"
