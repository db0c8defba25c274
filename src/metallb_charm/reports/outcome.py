"""The result of `reconcile` and `adopt`."""

from collections.abc import Sequence

from ..problems import Problem
from .layout import Report, counted
from .status import Status


def report(status: Status, overridden: Sequence[Problem], *, is_applied: bool) -> Report:
    """Return the status, and every hold that the action overrode."""
    lines = [f"{status.level}: {status.message}"]
    lines += (f"Overrode {hold.code}: {hold.account}" for hold in overridden)
    holds = [
        {"code": hold.code, "reason": hold.account, **counted(subjects=hold.subjects)}
        for hold in overridden
    ]
    data = {"status": status.level, "message": status.message, "applied": is_applied}
    data["finished"] = is_applied and status.level not in ("maintenance", "waiting")
    return Report("\n".join(lines), data | counted(overridden=holds))
