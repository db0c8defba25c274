"""Leaving a removal to Kubernetes' garbage collector.

Juju fires the same hooks for a scale to zero as for a removal, but only on a removal does it
delete its own ClusterRoleBinding. Objects that name that binding as their owner go with it.
"""

from collections.abc import Iterable

from ..kube.kinds import CLUSTER_ROLE_BINDING
from ..kube.objects import Obj, dig, name, owner_references
from ..live.snapshot import Snapshot
from ..ownership import APPLICATION
from .steps import Write

_NOT_OURS = {"key": APPLICATION, "operator": "DoesNotExist"}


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


def cut_with_pods(snapshot: Snapshot, objects: Iterable[Obj], namespace: str) -> list[Write]:
    """Return the same with the namespace's pods first: only other ties show that they have any."""
    if not (writes := cut(objects)):
        return []
    return [*cut(pod.obj for pod in snapshot.pods(namespace)), *writes]


def exempting(webhooks: Iterable[Obj], *, is_exempt: bool) -> list[Write]:
    """Return the writes that have these configurations skip the charm's own objects, or not.

    MetalLB's webhooks fail closed, so while one is down no owner could be added or removed.
    """
    writes = []
    for configuration in webhooks:
        hooks = [_with_exemption(hook, is_exempt=is_exempt) for hook in configuration["webhooks"]]
        if list(map(_tests, hooks)) != list(map(_tests, configuration["webhooks"])):
            writes.append(Write("patch", configuration, {"webhooks": hooks}))
    return writes


def other_owners(obj: Obj) -> list[Obj]:
    """Return its owners, without the binding."""
    return [owner for owner in owner_references(obj) if owner["kind"] != CLUSTER_ROLE_BINDING.name]


def _with_owners(obj: Obj, owners: list[Obj]) -> Write:
    return Write("patch", obj, {"metadata": {"ownerReferences": owners or None}})


def _with_exemption(webhook: Obj, *, is_exempt: bool) -> Obj:
    tests = [test for test in _tests(webhook) if test != _NOT_OURS] + [_NOT_OURS] * is_exempt
    selector = {**(webhook.get("objectSelector") or {}), "matchExpressions": tests}
    return {**webhook, "objectSelector": {part: given for part, given in selector.items() if given}}


def _tests(webhook: Obj) -> list[Obj]:
    return dig(webhook, "objectSelector", "matchExpressions") or []
