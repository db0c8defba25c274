"""Whether a pool was deleted and restored, so that its Services may have traded addresses."""

from datetime import timedelta

from .. import catalogue
from ..kube.fields import last_edit
from ..kube.kinds import CRD, SECRET
from ..kube.objects import age, created
from ..metallb.kinds import POOL_CRD
from ..ownership import RECORD_SECRET
from ..problems import Problem
from .evidence import Evidence

_SHOWN_FOR = timedelta(hours=1)  # as long as Kubernetes keeps the controller's events


def warning(evidence: Evidence) -> Problem | None:
    """Return a warning if a pool in use was recreated and its Services may have lost addresses.

    The signs are a pool newer than the accepted config, with either a recreated CRD or a
    `ClearAssignment` event. The warning ends after an hour, or when the config changes.
    """
    live, snapshot = evidence.installation, evidence.snapshot
    holders = evidence.allocation.holders
    recent = {
        pool.name: created(pool.obj)
        for pool in filter(None, map(evidence.pools.holding, holders))
        if age(created(pool.obj)) < _SHOWN_FOR
    }
    accepted_at = last_edit([live.object(SECRET, RECORD_SECRET)], "data")
    restored = {name: time for name, time in recent.items() if time > accepted_at}
    if not (restored and accepted_at and live.speaker):
        return None
    # An installation makes the CRD before the DaemonSet, so a younger CRD has been deleted since.
    is_crd_restored = created(live.object(CRD, POOL_CRD)) > max(
        created(live.speaker.obj), accepted_at
    )
    has_lost_address = is_crd_restored or any(
        accepted_at < event.time <= max(restored.values())
        for event in snapshot.service_events("ClearAssignment")
    )
    return catalogue.POOL_RESTORED.problem(*restored) if has_lost_address else None


def warning_of_repair(before: Evidence) -> Problem | None:
    """Return the warning that addresses may change, when the charm restores the only pools.

    It goes by the state `before` the repair, because with no pool left the controller clears every
    address and records no event.
    """
    deleted = before.deleted_pools.named
    is_any_pending = deleted and not all(service.addresses for service in before.services)
    return catalogue.POOL_RESTORED.problem(*deleted) if is_any_pending else None
