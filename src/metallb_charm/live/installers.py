"""What another installer made along with a running MetalLB, so that a takeover leaves no litter."""

from collections.abc import Iterable, Iterator, Sequence

from .. import bundle, installer_marks
from ..kube.kinds import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    CONFIG_MAP,
    DAEMON_SET,
    DEPLOYMENT,
    NAMESPACE,
    ROLE,
    ROLE_BINDING,
    SECRET,
    SERVICE,
    SERVICE_ACCOUNT,
    WEBHOOKS,
)
from ..kube.objects import Obj, annotations, dig, key, labels, name
from ..metallb import components
from ..metallb.components import CONTROLLER, FRR_K8S, Component
from ..metallb.releases import Release
from .snapshot import Snapshot


def came_with(snapshot: Snapshot, running: Sequence[Obj], namespace: str) -> Iterator[Obj]:
    """Yield the objects that belong to these workloads, which someone else installed."""
    here = [workload for workload in components.among(running) if workload.namespace == namespace]
    if not here:
        return
    controller = next((workload for workload in here if workload.role == CONTROLLER), here[0])
    frr_k8s = _frr_k8s_of(snapshot, here, namespace)
    official = _official_objects(controller.release, namespace, has_frr_k8s=bool(frr_k8s))
    namesakes = filter(None, map(snapshot.current, official))
    yield from (obj for obj in namesakes if not is_a_neighbours(obj, running))
    yield from (workload.obj for workload in frr_k8s)
    yield from _access_of(snapshot, [*here, *frr_k8s], namespace)
    yield from _frr_startup_files(snapshot, [*here, *frr_k8s], namespace)
    for obj in (obj for obj in snapshot.listed(WEBHOOKS) if is_metallbs_webhook(obj, namespace)):
        called = obj["webhooks"][0]["clientConfig"]["service"]["name"]  # v0.13's chart renames it
        yield from filter(None, [obj, snapshot.get(SERVICE, called, namespace)])


def is_a_neighbours(obj: Obj, running: Iterable[Obj]) -> bool:
    """Return whether an object only shares a name, such as `controller`, with one of MetalLB's."""
    marks = " ".join([name(obj), obj["apiVersion"], *labels(obj).values()])
    if "metallb" in marks or "frr" in marks or obj["kind"] == NAMESPACE.name:
        return False
    installers = {installer_marks.helm_release(workload) for workload in running} or {None}
    return installer_marks.helm_release(obj) not in installers


def is_metallbs_webhook(obj: Obj, namespace: str) -> bool:
    """Return whether a webhook configuration calls only the controller that runs here."""
    called = [
        dig(webhook, "clientConfig", "service") or {} for webhook in obj.get("webhooks") or []
    ]
    return bool(called) and all(
        service.get("namespace") == namespace
        and service.get("path", "").startswith("/validate-metallb-io-")
        for service in called
    )


def helm_records(snapshot: Snapshot, objects: Iterable[Obj]) -> list[Obj]:
    """Return the Secrets by which Helm would go on managing these objects."""
    releases = {
        (
            notes[installer_marks.HELM_NAME],
            notes.get(installer_marks.HELM_NAMESPACE, key(obj).namespace),
        )
        for obj in objects
        if installer_marks.HELM_NAME in (notes := annotations(obj))
        and obj["kind"] != NAMESPACE.name
    }
    return [
        record
        for release, namespace in sorted(releases)
        if namespace
        for record in snapshot.listed(SECRET, namespace, labels=f"owner=helm,name={release}")
    ]


def _frr_k8s_of(
    snapshot: Snapshot, running: Sequence[Component], namespace: str
) -> list[Component]:
    """Return FRR-K8s's workloads, unless they were installed apart and may serve others too."""
    if not any(workload.backend == FRR_K8S for workload in running):
        return []
    if any(workload.flag("frrk8s-namespace") for workload in running):
        return []
    release = installer_marks.helm_release(running[0].obj)
    listed = [*snapshot.listed(DAEMON_SET, namespace), *snapshot.listed(DEPLOYMENT, namespace)]
    found = (
        workload
        for workload in components.among(listed)
        if workload.bundled_name and not workload.role
    )
    return [workload for workload in found if installer_marks.helm_release(workload.obj) == release]


def _frr_startup_files(
    snapshot: Snapshot, running: Sequence[Component], namespace: str
) -> Iterator[Obj]:
    """Their ConfigMap has the name of the Helm release in its own."""
    volumes = (volume for workload in running for volume in workload.pod.get("volumes") or [])
    names = (
        dig(volume, "configMap", "name") for volume in volumes if volume["name"] == "frr-startup"
    )
    found = (snapshot.get(CONFIG_MAP, title, namespace) for title in names if title)
    return filter(None, found)


def _official_objects(release: Release, namespace: str, *, has_frr_k8s: bool) -> list[Obj]:
    """Return the nearest bundled manifest, which names the objects that our release has dropped."""
    oldest, *later = bundle.releases()
    nearest = [oldest, *(tag for tag in later if release.is_from(Release(tag).version))][-1]
    objects = bundle.objects(nearest)
    if has_frr_k8s:  # its objects have the same names in every release
        objects += (obj for obj in bundle.objects(later[-1], FRR_K8S) if "frr" in name(obj))
    for obj in objects:
        if key(obj).namespace:
            obj["metadata"]["namespace"] = namespace
    # Workloads are found by what they run: anyone may call a Deployment `controller`.
    return [o for o in objects if o["kind"] != NAMESPACE.name and not components.among([o])]


def _access_of(snapshot: Snapshot, running: Sequence[Component], namespace: str) -> Iterator[Obj]:
    """Yield their accounts and those accounts' roles, where these have the workloads' labels."""
    accounts = {workload.pod.get("serviceAccountName") for workload in running}
    marks = {
        (label, value)
        for workload in running
        for label, value in labels(workload.obj).items()
        if label in ("app", "app.kubernetes.io/name")
    }

    def is_theirs(obj: Obj) -> bool:
        return not marks.isdisjoint(labels(obj).items())

    def is_their_account(subject: Obj) -> bool:
        return subject["name"] in accounts and subject.get("namespace", namespace) == namespace

    found = filter(is_theirs, snapshot.listed(SERVICE_ACCOUNT, namespace))
    yield from (account for account in found if name(account) in accounts)
    for bindings, roles in ((ROLE_BINDING, ROLE), (CLUSTER_ROLE_BINDING, CLUSTER_ROLE)):
        for binding in filter(is_theirs, snapshot.listed(bindings, namespace)):
            if binding.get("subjects") and all(map(is_their_account, binding["subjects"])):
                yield binding
                role = snapshot.get(roles, binding["roleRef"]["name"], namespace)
                if role and is_theirs(role):
                    yield role
