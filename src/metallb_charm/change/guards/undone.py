"""Blocking a config that was tried, silenced a Service, and was undone."""

from collections.abc import Iterator

from ...problems import Problem
from .. import trial
from ..plan import Plan


def holds(plan: Plan) -> Iterator[Problem]:
    """Block the charm config that was last rolled back because it left Services unannounced.

    The block ends when the config or one of its BGP passwords changes, or when it is forced.
    """
    stored = plan.installation.record(plan.desired.owner)
    if stored and stored.undone and stored.undone.mark == trial.config_hash(plan):
        yield stored.undone.as_hold()
