"""Revoking the scraper's token. Pruning would do it too, but only after a rollout or a hold."""

from collections.abc import Iterable

from ..kube.client import Cluster
from ..kube.objects import SECRET, SERVICE_ACCOUNT, Obj, name, of_kind
from ..live import inventory
from ..live.snapshot import Snapshot
from ..ownership import Owner
from ..render.scraping import SCRAPER


def credentials(owned: Iterable[Obj]) -> list[Obj]:
    """Return the account and its Secret. A later Secret alone would hold the same token."""
    return [obj for obj in of_kind(owned, SERVICE_ACCOUNT, SECRET) if name(obj) == SCRAPER]


def revoke(cluster: Cluster, owner: Owner) -> None:
    """Delete the scraper's credentials."""
    for obj in credentials(inventory.owned(Snapshot(cluster), owner)):
        cluster.delete(obj)
