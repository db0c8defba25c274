"""Owner references ("ties") that leave MetalLB's removal to Kubernetes' garbage collector.

Juju fires the same hooks for a scale to zero as for a removal, but only on a removal does it delete
its own ClusterRoleBinding. Objects that name that binding as their owner go with it.
"""

from collections.abc import Iterable

from ..kube.kinds import CLUSTER_ROLE_BINDING
from ..kube.objects import Obj, dig, name, owner_references
from ..live.snapshot import Snapshot
from ..ownership import APPLICATION
from .steps import Write

_NOT_OURS = {"key": APPLICATION, "operator": "DoesNotExist"}


def tie(objects: Iterable[Obj], binding: Obj) -> list[Write]:
    """Return the patches that make Juju's ClusterRoleBinding an owner of each object.

    Kubernetes then deletes the objects when Juju removes the application, and so the binding.
    """
    owner = {
        "apiVersion": CLUSTER_ROLE_BINDING.api_version,
        "kind": CLUSTER_ROLE_BINDING.name,
        "name": name(binding),
        "uid": binding["metadata"]["uid"],
    }
    untied = (obj for obj in objects if owner not in owner_references(obj))
    return [_owners_patch(obj, [*other_owners(obj), owner]) for obj in untied]


def cut(objects: Iterable[Obj]) -> list[Write]:
    """Return the patches that remove each object's owner references to a ClusterRoleBinding."""
    tied = (obj for obj in objects if other_owners(obj) != owner_references(obj))
    return [_owners_patch(obj, other_owners(obj)) for obj in tied]


def cut_with_pods(snapshot: Snapshot, objects: Iterable[Obj], namespace: str) -> list[Write]:
    """Return the patches that remove ClusterRoleBinding owners from pods, then from `objects`.

    The namespace's pods are listed only if one of `objects` has such an owner. So they go first, or
    a hook that is killed in between would leave them owned for good.
    """
    if not (writes := cut(objects)):
        return []
    return [*cut(pod.obj for pod in snapshot.pods(namespace)), *writes]


def exempting(webhooks: Iterable[Obj], *, is_exempt: bool) -> list[Write]:
    """Return the patches that make webhooks skip the charm's objects if `is_exempt`, or not.

    MetalLB's webhooks fail closed, so while one is down no owner reference could be edited.
    """
    writes = []
    for configuration in webhooks:
        hooks = [_with_exemption(hook, is_exempt=is_exempt) for hook in configuration["webhooks"]]
        wanted = [_match_expressions(hook) for hook in hooks]
        if wanted != [_match_expressions(hook) for hook in configuration["webhooks"]]:
            writes.append(Write("patch", configuration, {"webhooks": hooks}))
    return writes


def other_owners(obj: Obj) -> list[Obj]:
    """Return the object's owner references, except those to a ClusterRoleBinding."""
    return [owner for owner in owner_references(obj) if owner["kind"] != CLUSTER_ROLE_BINDING.name]


def _owners_patch(obj: Obj, owners: list[Obj]) -> Write:
    return Write("patch", obj, {"metadata": {"ownerReferences": owners or None}})


def _with_exemption(webhook: Obj, *, is_exempt: bool) -> Obj:
    """Return the webhook with, or without, an objectSelector that skips the charm's objects."""
    expressions = [term for term in _match_expressions(webhook) if term != _NOT_OURS]
    if is_exempt:
        expressions.append(_NOT_OURS)
    selector = {**(webhook.get("objectSelector") or {}), "matchExpressions": expressions}
    return {**webhook, "objectSelector": {part: value for part, value in selector.items() if value}}


def _match_expressions(webhook: Obj) -> list[Obj]:
    return dig(webhook, "objectSelector", "matchExpressions") or []
