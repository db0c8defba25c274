"""Causes in the 120 characters of a status. A name is the last thing to be given up."""

from collections.abc import Sequence

from ..live.health import Trouble
from ..metallb.causes import Cause
from ..words import STATUS_LENGTH, cut, fit

_DIAGNOSE = "see the diagnose action"
POINTERS = (_DIAGNOSE, "see `diagnose`")


def of_trouble(trouble: Trouble) -> str:
    """For what keeps a stage or a pod from going on."""
    return of_cause(trouble.cause) if trouble.cause else fit(trouble.text, *POINTERS)


def of_cause(why: Cause, start: str = "") -> str:
    """With as much of the detail as there is room for."""
    room = STATUS_LENGTH - len(f"{start}{why.fault} (); {why.fix}")
    detail = cut(why.detail, room) if room >= min(len(why.detail), 20) and room > 3 else ""
    return fit(start + str(why._replace(detail=detail)), *POINTERS)


def of_causes(start: str, found: Sequence[Cause]) -> str:
    """One fault with its fix. Of several, as many as fit, and the number of the rest."""
    if len(found) == 1:
        return of_cause(found[0], start)
    for shown in range(min(len(found), 5), 0, -1):
        more = f", and {len(found) - shown} more" if found[shown:] else ""
        text, end = start + ", ".join(each.fault for each in found[:shown]), f"{more}; {_DIAGNOSE}"
        if len(text + end) <= STATUS_LENGTH:
            break
    return fit(text + end, *POINTERS)


def with_one_of(text: str, *endings: str) -> str:
    """Add the first ending that there is room for."""
    return next((text + each for each in endings if len(text + each) <= STATUS_LENGTH), text)
