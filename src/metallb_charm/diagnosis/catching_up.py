"""The diagnosis behind the status, which gives the speakers' reports time to follow a write."""

import time
from collections.abc import Iterable
from dataclasses import replace

from .. import catalogue
from ..kube.objects import Obj, spec
from ..live.installation import Installation
from ..live.speakers import STATUS_LOGS
from ..metallb.kinds import PEER
from . import Diagnosis

# What the speakers may still report, or not yet, just after a write that settles it.
_LAGGING = {
    *(catalogue.NOT_ANNOUNCED, catalogue.CONFIG_REJECTED, catalogue.INTERFACE_MISSING),
    *(catalogue.SPLIT_ADDRESS, catalogue.SPLIT_ELECTION, *catalogue.TOPICS["bgp"]),
}
_CATCH_UP_PAUSES = (1, 2, 2)


def await_verdict_on(written: Iterable[Obj]) -> None:
    """Give the speakers a moment, if only they can tell whether one of these is wrong."""
    if any(obj["kind"] == PEER.name or spec(obj).get("interfaces") for obj in written):
        time.sleep(_CATCH_UP_PAUSES[0])


def diagnose(installation: Installation, *, may_lag: bool = False) -> Diagnosis:
    """Return a diagnosis with few logs read. Where reports may lag a write, let them catch up."""
    installation = replace(installation, log_budget=STATUS_LOGS)
    diagnosis = Diagnosis(installation)
    for pause in _CATCH_UP_PAUSES if may_lag else ():
        found = [diagnosis.evidence.rejection, *(f.problem for f in diagnosis.findings)]
        if any(p and p.entry in _LAGGING for p in (*found, *diagnosis.of_network())):
            time.sleep(pause)
            diagnosis = Diagnosis(installation.again())
    return diagnosis
