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

# Problems that may show just after a write only because MetalLB's reports and logs lag behind.
_LAGGING = {
    *(catalogue.NOT_ALLOCATED, catalogue.NOT_ANNOUNCED, catalogue.CONFIG_REJECTED),
    *(catalogue.INTERFACE_MISSING, catalogue.SPLIT_ADDRESS, *catalogue.TOPICS["bgp"]),
}
# Problems that MetalLB usually resolves by itself, so the status has to be refreshed soon.
_PASSING = {catalogue.NOT_ALLOCATED, catalogue.NOT_ANNOUNCED, catalogue.SPLIT_ELECTION}
_CATCH_UP_PAUSES = (1, 2, 2)


def await_verdict_on(written: Iterable[Obj]) -> None:
    """Sleep 1 s after writing a BGPPeer or `interfaces`, which only a speaker can find wrong."""
    if any(obj["kind"] == PEER.name or spec(obj).get("interfaces") for obj in written):
        time.sleep(_CATCH_UP_PAUSES[0])


def diagnose(installation: Installation, *, may_lag: bool = False) -> Diagnosis:
    """Return a diagnosis that reads few logs, repeated while a problem may be mere lag.

    With `may_lag`, as after a write, that is up to three more tries in 5 s. Otherwise it is one
    more try after 1 s, and only for a Service that is not announced.
    """
    installation = replace(installation, log_budget=STATUS_LOGS)
    diagnosis = Diagnosis(installation)
    # A log may lag behind someone else's write too, such as a Service that was just created.
    lagging = _LAGGING if may_lag else {catalogue.NOT_ANNOUNCED}
    for pause in _CATCH_UP_PAUSES if may_lag else _CATCH_UP_PAUSES[:1]:
        if not lagging.isdisjoint(_problem_entries(diagnosis)):
            time.sleep(pause)
            diagnosis = Diagnosis(installation.again())
    return diagnosis


def has_transient_problem(diagnosis: Diagnosis) -> bool:
    """Return whether the diagnosis has a problem that is likely to end soon."""
    return not _PASSING.isdisjoint(_problem_entries(diagnosis))


def _problem_entries(diagnosis: Diagnosis) -> set[Entry]:
    """Return the catalogue entries of the diagnosis's Service and network problems."""
    problems = [diagnosis.evidence.rejection, *(finding.problem for finding in diagnosis.findings)]
    return {problem.entry for problem in (*problems, *diagnosis.network_problems()) if problem}
