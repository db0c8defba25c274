"""What another installer made along with a running MetalLB, so that a takeover leaves no litter."""

from collections.abc import Iterator, Sequence

from .. import bundle, ownership
from ..kube.client import Cluster
from ..kube.objects import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    NAMESPACE,
    ROLE,
    ROLE_BINDING,
    SECRET,
    SERVICE_ACCOUNT,
    Obj,
    annotations,
    key,
    labels,
    name,
)
from ..metallb import components
from ..metallb.components import CONTROLLER, Component
from ..metallb.releases import Release
from .surroundings import Surroundings


def came_with(around: Surroundings, running: Sequence[Obj], namespace: str) -> Iterator[Obj]:
    """The objects that belong to these speakers and controllers, which someone else installed."""
    here = [each for each in components.among(running) if each.namespace == namespace]
    if not here:
        return
    controller = next((each for each in here if each.role == CONTROLLER), here[0])
    for obj in _official_objects(controller.release, namespace):
        if live := around.cluster.refresh(obj):
            yield live
    yield from _access_of(around, here, namespace)


def helm_records(cluster: Cluster, running: Sequence[Obj]) -> list[Obj]:
    """The Secrets by which Helm would go on managing these workloads."""
    releases = {
        (notes[ownership.HELM_NAME], notes.get(ownership.HELM_NAMESPACE, key(obj).namespace))
        for obj in running
        if ownership.HELM_NAME in (notes := annotations(obj))
    }
    return [
        record
        for release, namespace in sorted(releases)
        for record in cluster.list(SECRET, namespace, labels=f"owner=helm,name={release}")
    ]


def _official_objects(release: Release, namespace: str) -> list[Obj]:
    """The nearest bundled manifest, which names the objects that our release has dropped."""
    oldest, *later = bundle.releases()
    nearest = [oldest, *(each for each in later if release.is_from(Release(each).version))][-1]
    objects = bundle.objects(nearest)
    for obj in objects:
        if key(obj).namespace:
            obj["metadata"]["namespace"] = namespace
    # Workloads are found by what they run: anyone may call a Deployment `controller`.
    return [o for o in objects if o["kind"] != NAMESPACE.name and not components.among([o])]


def _access_of(around: Surroundings, running: Sequence[Component], namespace: str) -> Iterator[Obj]:
    """Their accounts and the roles of those, where these carry the workloads' own labels."""
    accounts = {each.pod.get("serviceAccountName") for each in running}
    marks = {
        (label, value)
        for each in running
        for label, value in labels(each.obj).items()
        if label in ("app", "app.kubernetes.io/name")
    }

    def is_theirs(obj: Obj) -> bool:
        return not marks.isdisjoint(labels(obj).items())

    def is_their_account(subject: Obj) -> bool:
        return subject["name"] in accounts and subject.get("namespace", namespace) == namespace

    found = filter(is_theirs, around.listed(SERVICE_ACCOUNT, namespace))
    yield from (account for account in found if name(account) in accounts)
    for bindings, roles in ((ROLE_BINDING, ROLE), (CLUSTER_ROLE_BINDING, CLUSTER_ROLE)):
        for binding in filter(is_theirs, around.listed(bindings, namespace)):
            if binding.get("subjects") and all(map(is_their_account, binding["subjects"])):
                yield binding
                role = around.cluster.get(roles, binding["roleRef"]["name"], namespace)
                if role and is_theirs(role):
                    yield role
