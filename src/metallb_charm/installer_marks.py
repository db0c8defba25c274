"""The labels and annotations by which Helm, Argo CD, Flux, Juju and the old charm mark objects."""

from .kube.fields import entries
from .kube.objects import Obj, annotations, labels

OLD_CHARM_APPLICATION = "juju.io/application"
OLD_CHARM_LABELS = (OLD_CHARM_APPLICATION, "juju.io/manifest", "juju.io/manifest-version")
JUJU_CREATED_BY = "app.juju.is/created-by"
JUJU_LABELS = (JUJU_CREATED_BY, "model.juju.is/name", "model.juju.is/id")
MANAGED_BY = "app.kubernetes.io/managed-by"
HELM_NAME, HELM_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
HELM_LABELS = (
    "helm.sh/chart",
    *(f"app.kubernetes.io/{part}" for part in ("instance", "name", "version", "component")),
)
# The labels and annotations by which Argo CD and Flux find what is theirs, and name its source.
GITOPS_MARKS = {
    "argocd.argoproj.io/tracking-id": "Argo CD application",
    "argocd.argoproj.io/instance": "Argo CD application",
    "helm.toolkit.fluxcd.io/name": "Flux HelmRelease",
    "kustomize.toolkit.fluxcd.io/name": "Flux Kustomization",
}
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

# The annotations that an adoption removes.
STALE_ANNOTATIONS = (
    *(LAST_APPLIED, HELM_NAME, HELM_NAMESPACE, "controller-gen.kubebuilder.io/version"),
    *GITOPS_MARKS,
)
_OWNER_PREFIXES = (MANAGED_BY, "helm.sh/", "meta.helm.sh/", "argocd.argoproj.io/", "juju.io/")
# Keys that a chart or Kubernetes puts on a workload, and that name no owner.
_GENERATED_PREFIXES = (
    *(*HELM_LABELS, "app.kubernetes.io/created-by", "checksum/"),
    *("kubectl.kubernetes.io/", "deployment.kubernetes.io/", "deprecated.daemonset."),
)


def names_an_owner(key: str) -> bool:
    """Return whether a label or annotation says which installer manages the object."""
    return key.startswith(_OWNER_PREFIXES) or ".fluxcd.io/" in key


def is_generated(key: str) -> bool:
    """Return whether an installer or Kubernetes, not a person, sets this label or annotation."""
    return names_an_owner(key) or key.startswith(_GENERATED_PREFIXES)


def old_charm_application(obj: Obj) -> str | None:
    """Return the application that made this object with the old charm, which recorded no model."""
    is_old = labels(obj).get("juju.io/manifest") == "metallb"
    return labels(obj).get(OLD_CHARM_APPLICATION) if is_old else None


def helm_release(obj: Obj) -> str | None:
    """Return the name of the Helm release that manages the object, or None."""
    if release := annotations(obj).get(HELM_NAME):
        return release
    is_helms = labels(obj).get(MANAGED_BY) == "Helm"
    return labels(obj).get("app.kubernetes.io/instance", "(unnamed)") if is_helms else None


def is_of_canonical_k8s(obj: Obj) -> bool:
    """Return whether the object is from the Helm chart that holds Canonical Kubernetes' pool."""
    return labels(obj).get("helm.sh/chart", "").startswith("ck-loadbalancer-")


def gitops_source(obj: Obj) -> str | None:
    """Return the GitOps source that manages the object, such as "Flux HelmRelease metallb"."""
    metadata = labels(obj) | annotations(obj)
    for key, kind in GITOPS_MARKS.items():
        if key in metadata:
            return f"{kind} {metadata[key].partition(':')[0]}"
    # Before version 3, Argo CD tracked objects by a label that every chart sets too.
    return "Argo CD" if "argocd-controller" in managers(obj) else None


def managers(obj: Obj) -> set[str]:
    """Return the names of the object's field managers."""
    return {entry.get("manager", "") for entry in entries(obj)}
