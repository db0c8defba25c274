"""The objects that another installer made along with MetalLB, so that a takeover misses none."""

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
    """Yield the objects that another installer made for the `running` workloads in `namespace`."""
    workloads = [
        workload for workload in components.among(running) if workload.namespace == namespace
    ]
    if not workloads:
        return
    controller = next(
        (workload for workload in workloads if workload.role == CONTROLLER), workloads[0]
    )
    frr_k8s = _frr_k8s_installed_with(snapshot, workloads, namespace)
    official = _official_objects(controller.release, namespace, has_frr_k8s=bool(frr_k8s))
    namesakes = filter(None, map(snapshot.current, official))
    yield from (obj for obj in namesakes if not is_unrelated_namesake(obj, running))
    yield from (workload.obj for workload in frr_k8s)
    yield from _rbac_objects(snapshot, [*workloads, *frr_k8s], namespace)
    yield from _frr_config_maps(snapshot, [*workloads, *frr_k8s], namespace)
    for obj in (obj for obj in snapshot.listed(WEBHOOKS) if is_metallbs_webhook(obj, namespace)):
        # The v0.13 Helm chart gives this Service another name than the official manifest does.
        service_name = obj["webhooks"][0]["clientConfig"]["service"]["name"]
        yield from filter(None, [obj, snapshot.get(SERVICE, service_name, namespace)])


def is_unrelated_namesake(obj: Obj, running: Iterable[Obj]) -> bool:
    """Return whether an object only shares a name, such as `controller`, with one of MetalLB's.

    That is assumed if its name, API group and labels mention neither MetalLB nor FRR, and its Helm
    release, or lack of one, matches none of the `running` workloads. A Namespace never counts.
    """
    identity = " ".join([name(obj), obj["apiVersion"], *labels(obj).values()])
    if "metallb" in identity or "frr" in identity or obj["kind"] == NAMESPACE.name:
        return False
    helm_releases = {installer_marks.helm_release(workload) for workload in running} or {None}
    return installer_marks.helm_release(obj) not in helm_releases


def is_metallbs_webhook(obj: Obj, namespace: str) -> bool:
    """Return whether a webhook configuration calls only MetalLB's validators in `namespace`."""
    services = [
        dig(webhook, "clientConfig", "service") or {} for webhook in obj.get("webhooks") or []
    ]
    return bool(services) and all(
        service.get("namespace") == namespace
        and service.get("path", "").startswith("/validate-metallb-io-")
        for service in services
    )


def helm_records(snapshot: Snapshot, objects: Iterable[Obj]) -> list[Obj]:
    """Return the Secrets in which Helm stores the releases that these objects belong to."""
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


def _frr_k8s_installed_with(
    snapshot: Snapshot, running: Sequence[Component], namespace: str
) -> list[Component]:
    """Return the FRR-K8s workloads that were installed together with the `running` MetalLB.

    An FRR-K8s in another namespace or Helm release is left out, since others may use it too.
    """
    if not any(workload.backend == FRR_K8S for workload in running):
        return []
    if any(workload.flag("frrk8s-namespace") for workload in running):
        return []
    release = installer_marks.helm_release(running[0].obj)
    listed = [*snapshot.listed(DAEMON_SET, namespace), *snapshot.listed(DEPLOYMENT, namespace)]
    frr_k8s = (
        workload
        for workload in components.among(listed)
        if workload.bundled_name and not workload.role
    )
    return [
        workload for workload in frr_k8s if installer_marks.helm_release(workload.obj) == release
    ]


def _frr_config_maps(
    snapshot: Snapshot, running: Sequence[Component], namespace: str
) -> Iterator[Obj]:
    """Yield the ConfigMaps that the workloads mount as `frr-startup`. Helm varies their names."""
    volumes = (volume for workload in running for volume in workload.pod.get("volumes") or [])
    names = (
        dig(volume, "configMap", "name") for volume in volumes if volume["name"] == "frr-startup"
    )
    config_maps = (
        snapshot.get(CONFIG_MAP, config_map_name, namespace)
        for config_map_name in names
        if config_map_name
    )
    return filter(None, config_maps)


def _official_objects(release: Release, namespace: str, *, has_frr_k8s: bool) -> list[Obj]:
    """Return the objects of the bundled manifest nearest to `release`, moved to `namespace`.

    The running release may have objects that the configured one lacks, and this gives their names.
    The Namespace and the workloads are left out.
    """
    oldest, *later = bundle.releases()
    nearest = [oldest, *(tag for tag in later if release.is_at_least(Release(tag).version))][-1]
    objects = bundle.objects(nearest)
    if has_frr_k8s:  # its objects have the same names in every release
        objects += (obj for obj in bundle.objects(later[-1], FRR_K8S) if "frr" in name(obj))
    for obj in objects:
        if key(obj).namespace:
            obj["metadata"]["namespace"] = namespace
    # Workloads are found by what they run: anyone may call a Deployment `controller`.
    return [o for o in objects if o["kind"] != NAMESPACE.name and not components.among([o])]


def _rbac_objects(
    snapshot: Snapshot, running: Sequence[Component], namespace: str
) -> Iterator[Obj]:
    """Yield the workloads' ServiceAccounts, the bindings of only those accounts, and their roles.

    An object counts only if it shares an `app` or `app.kubernetes.io/name` label with a workload.
    """
    accounts = {workload.pod.get("serviceAccountName") for workload in running}
    app_labels = {
        (label, value)
        for workload in running
        for label, value in labels(workload.obj).items()
        if label in ("app", "app.kubernetes.io/name")
    }

    def has_app_label(obj: Obj) -> bool:
        return not app_labels.isdisjoint(labels(obj).items())

    def is_workload_account(subject: Obj) -> bool:
        return subject["name"] in accounts and subject.get("namespace", namespace) == namespace

    labelled_accounts = filter(has_app_label, snapshot.listed(SERVICE_ACCOUNT, namespace))
    yield from (account for account in labelled_accounts if name(account) in accounts)
    for bindings, roles in ((ROLE_BINDING, ROLE), (CLUSTER_ROLE_BINDING, CLUSTER_ROLE)):
        for binding in filter(has_app_label, snapshot.listed(bindings, namespace)):
            if binding.get("subjects") and all(map(is_workload_account, binding["subjects"])):
                yield binding
                role = snapshot.get(roles, binding["roleRef"]["name"], namespace)
                if role and has_app_label(role):
                    yield role
