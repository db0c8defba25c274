"""Revoking the scraper's token. Pruning would do it too, but only after a rollout or a hold."""

from .. import ownership
from ..kube.client import Cluster
from ..kube.objects import SECRET, SERVICE_ACCOUNT
from ..ownership import Owner
from ..render.scraping import SCRAPER


def revoke(cluster: Cluster, owner: Owner) -> None:
    """Delete the account too, or a later Secret of the same name would hold the same token."""
    for kind in (SERVICE_ACCOUNT, SECRET):
        # In every namespace, since the option that names MetalLB's may be what is refused.
        for obj in cluster.list(
            kind, labels=ownership.APPLICATION, fields=f"metadata.name={SCRAPER}"
        ):
            if owner.owns(obj) and ownership.is_written_by_charm(obj):
                cluster.delete(obj)
