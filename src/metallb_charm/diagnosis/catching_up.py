"""The diagnosis behind the status, which gives the speakers' reports time to follow a write."""

import time
from collections.abc import Iterable
from dataclasses import replace

from .. import catalogue
from ..kube.objects import Obj, spec
from ..live.installation import Installation
from ..live.speakers import STATUS_LOGS
from ..metallb.kinds import PEER
from ..problems import Entry
from . import Diagnosis

# What the speakers may still report, or not yet, just after a write that settles it.
_LAGGING = {
    *(catalogue.NOT_ALLOCATED, catalogue.NOT_ANNOUNCED, catalogue.CONFIG_REJECTED),
    *(catalogue.INTERFACE_MISSING, catalogue.SPLIT_ADDRESS, *catalogue.TOPICS["bgp"]),
}
# What MetalLB ends by itself as a rule, so that the status has to follow.
_PASSING = {catalogue.NOT_ALLOCATED, catalogue.NOT_ANNOUNCED, catalogue.SPLIT_ELECTION}
_CATCH_UP_PAUSES = (1, 2, 2)


def await_verdict_on(written: Iterable[Obj]) -> None:
    """Give the speakers a moment, if only they can tell whether one of these is wrong."""
    if any(obj["kind"] == PEER.name or spec(obj).get("interfaces") for obj in written):
        time.sleep(_CATCH_UP_PAUSES[0])


def diagnose(installation: Installation, *, may_lag: bool = False) -> Diagnosis:
    """Return a diagnosis with few logs read. Where reports may lag a write, let them catch up."""
    installation = replace(installation, log_budget=STATUS_LOGS)
    diagnosis = Diagnosis(installation)
    # Anyone's write may be the one that a log lags, as for a Service that has just been made.
    lagging = _LAGGING if may_lag else {catalogue.NOT_ANNOUNCED}
    for pause in _CATCH_UP_PAUSES if may_lag else _CATCH_UP_PAUSES[:1]:
        if not lagging.isdisjoint(_entries(diagnosis)):
            time.sleep(pause)
            diagnosis = Diagnosis(installation.again())
    return diagnosis


def is_passing(diagnosis: Diagnosis) -> bool:
    """Return whether the diagnosis has a problem that is likely to end soon."""
    return not _PASSING.isdisjoint(_entries(diagnosis))


def _entries(diagnosis: Diagnosis) -> set[Entry]:
    found = [diagnosis.evidence.rejection, *(finding.problem for finding in diagnosis.findings)]
    return {problem.entry for problem in (*found, *diagnosis.network_problems()) if problem}
