"""Objections to taking over a MetalLB that this application did not make.

The old charm's installation, and what a removed application left, raise none.
"""

from collections.abc import Iterator, Sequence

from . import ownership, workloads
from .change.plan import Plan
from .errors import Hold
from .kube.client import Cluster
from .kube.objects import NAMESPACE, STATEFUL_SET, Obj, is_leaving, key, name, of_kind
from .live import inventory
from .ownership import Owner


def holds(cluster: Cluster, plan: Plan) -> list[Hold]:
    """Every objection, once."""
    owner = plan.desired.owner
    found = [plan.inventory.objects[each] for each in sorted(plan.inventory.ours)]
    others = [obj for obj in found if not owner.owns(obj) and obj["kind"] != NAMESPACE.name]
    objections = [
        *_other_applications(cluster, plan, others),
        *_other_installers(owner, others),
        *_other_homes(found, plan.desired.config.namespace),
    ]
    return list(dict.fromkeys(objections))


def _other_applications(cluster: Cluster, plan: Plan, others: Sequence[Obj]) -> Iterator[Hold]:
    owner = plan.desired.owner
    claimants = set(map(ownership.owner_of, others))
    # The old charm recorded no model, except in the name of its pool.
    has_our_pool = owner.pool_name in map(name, plan.network_now)
    for application in filter(None, set(map(ownership.old_charm_application, others))):
        if application != owner.application or not has_our_pool:
            query = f"app.kubernetes.io/name={application},{ownership.MANAGED_BY}=juju"
            deployed = cluster.list(STATEFUL_SET, labels=query)
            claimants |= {Owner(key(each).namespace, application) for each in deployed}
    for other in filter(None, claimants - {owner}):
        if inventory.stateful_set(cluster, other):
            reason = f"MetalLB belongs to {other}; remove one of the two applications"
            yield Hold(reason, can_force=False)


def _other_installers(owner: Owner, others: Sequence[Obj]) -> Iterator[Hold]:
    unowned = []
    for obj in others:
        is_old_pool = name(obj) == owner.pool_name and owner.application in ownership.managers(obj)
        if release := ownership.helm_release(obj):
            reason = f"MetalLB belongs to the Helm release {release}; uninstall it first"
            yield Hold(reason, can_force=False)
        elif not (ownership.owner_of(obj) or ownership.old_charm_application(obj) or is_old_pool):
            unowned.append(obj)
    if unowned:
        example = key((workloads.among(unowned) or unowned)[0])
        place = f" in {example.namespace}" if example.namespace else ""
        rest = f" and {len(unowned) - 1} more of MetalLB's objects" if unowned[1:] else ""
        yield Hold(f"this application does not own {example}{place}{rest}; forcing adopts them")


def _other_homes(found: Sequence[Obj], namespace: str) -> Iterator[Hold]:
    running = filter(workloads.metallb_container, workloads.among(found))
    homes = {key(obj).namespace for obj in running}
    runs_here = namespace in homes
    homes |= {name(obj) for obj in of_kind(found, NAMESPACE) if not is_leaving(obj)}
    for home in sorted(homes - {namespace}):
        if runs_here:  # the old charm left one behind at each change of namespace
            problem = f"a second MetalLB is installed in {home}; delete that one"
        else:
            problem = f"MetalLB is installed in {home} and cannot move; set namespace={home}"
        yield Hold(f"namespace: is {namespace}, but {problem}", can_force=False)
