"""Leaving a removal to Kubernetes' garbage collector.

Juju fires the same hooks for a scale to zero as for a removal, but only on a removal does it
delete its own ClusterRoleBinding. Objects that name that binding as their owner go with it.
"""

from collections.abc import Iterable

from ..kube.kinds import CLUSTER_ROLE_BINDING
from ..kube.objects import Obj, name, owner_references
from .steps import Write


def tie(objects: Iterable[Obj], binding: Obj) -> list[Write]:
    """Return the writes that make the binding an owner of each object."""
    owner = {
        "apiVersion": CLUSTER_ROLE_BINDING.api_version,
        "kind": CLUSTER_ROLE_BINDING.name,
        "name": name(binding),
        "uid": binding["metadata"]["uid"],
    }
    untied = (obj for obj in objects if owner not in owner_references(obj))
    return [_with_owners(obj, [*other_owners(obj), owner]) for obj in untied]


def cut(objects: Iterable[Obj]) -> list[Write]:
    tied = (obj for obj in objects if other_owners(obj) != owner_references(obj))
    return [_with_owners(obj, other_owners(obj)) for obj in tied]


def other_owners(obj: Obj) -> list[Obj]:
    """Return its owners, without the binding."""
    return [owner for owner in owner_references(obj) if owner["kind"] != CLUSTER_ROLE_BINDING.name]


def _with_owners(obj: Obj, owners: list[Obj]) -> Write:
    return Write("patch", obj, {"metadata": {"ownerReferences": owners or None}})
