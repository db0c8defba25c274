"""Leaving a removal to Kubernetes' garbage collector.

Juju fires the same hooks for a scale to zero as for a removal, but only on a removal does it
delete its own ClusterRoleBinding. Objects that name that binding as their owner go with it.
"""

import logging
from collections.abc import Iterable

from ..kube.client import Cluster, Missing, Refused, WebhookDown
from ..kube.objects import CLUSTER_ROLE_BINDING, Obj, key, name, owner_references

logger = logging.getLogger(__name__)


def tie(cluster: Cluster, objects: Iterable[Obj], binding: Obj) -> None:
    """Make the binding an owner of each object."""
    owner = {
        "apiVersion": CLUSTER_ROLE_BINDING.api_version,
        "kind": CLUSTER_ROLE_BINDING.name,
        "name": name(binding),
        "uid": binding["metadata"]["uid"],
    }
    for obj in objects:
        if owner not in owner_references(obj):
            cluster.patch(obj, {"metadata": {"ownerReferences": [*other_owners(obj), owner]}})


def cut(cluster: Cluster, objects: Iterable[Obj]) -> None:
    """Undo `tie`. What cannot be written now is left to a later hook."""
    for obj in filter(is_tied, objects):
        try:
            cluster.patch(obj, {"metadata": {"ownerReferences": other_owners(obj) or None}})
        except (Missing, Refused, WebhookDown) as obstacle:  # this hook may repair the webhook
            logger.warning("%s still goes with Juju's binding: %s", key(obj), obstacle)


def is_tied(obj: Obj) -> bool:
    """Return whether the object goes with Juju's binding."""
    return other_owners(obj) != owner_references(obj)


def other_owners(obj: Obj) -> list[Obj]:
    """Return its owners, without the binding."""
    return [owner for owner in owner_references(obj) if owner["kind"] != CLUSTER_ROLE_BINDING.name]
