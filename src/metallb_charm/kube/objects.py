"""Kubernetes objects as plain dicts.

lightkube's typed models drop the keys that they do not know. That would hide typos, and would
strip fields from a manifest that is newer than the models.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

Obj = dict[str, Any]


class Kind(NamedTuple):
    """A kind, with what it takes to build its URL."""

    api_version: str
    name: str
    plural: str
    namespaced: bool = True
    may_lack_crd: bool = False  # and so have no objects. For any other kind, a 404 is an error.


_RBAC = "rbac.authorization.k8s.io/v1"
NAMESPACE = Kind("v1", "Namespace", "namespaces", namespaced=False)
CRD = Kind(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "customresourcedefinitions",
    namespaced=False,
)
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
ROLE = Kind(_RBAC, "Role", "roles")
CLUSTER_ROLE = Kind(_RBAC, "ClusterRole", "clusterroles", namespaced=False)
ROLE_BINDING = Kind(_RBAC, "RoleBinding", "rolebindings")
CLUSTER_ROLE_BINDING = Kind(_RBAC, "ClusterRoleBinding", "clusterrolebindings", namespaced=False)
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
SECRET = Kind("v1", "Secret", "secrets")
SERVICE = Kind("v1", "Service", "services")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
DAEMON_SET = Kind("apps/v1", "DaemonSet", "daemonsets")
WEBHOOKS = Kind(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    namespaced=False,
)
# What a manifest holds, in the order to create it.
MANIFEST_KINDS = (
    NAMESPACE,
    CRD,
    SERVICE_ACCOUNT,
    ROLE,
    CLUSTER_ROLE,
    ROLE_BINDING,
    CLUSTER_ROLE_BINDING,
    CONFIG_MAP,
    SECRET,
    SERVICE,
    DEPLOYMENT,
    DAEMON_SET,
    WEBHOOKS,
)

CONTROLLER_REVISION = Kind("apps/v1", "ControllerRevision", "controllerrevisions")
ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
EVENT = Kind("v1", "Event", "events")
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
LIMIT_RANGE = Kind("v1", "LimitRange", "limitranges")
NODE = Kind("v1", "Node", "nodes", namespaced=False)
POD = Kind("v1", "Pod", "pods")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
QUOTA = Kind("v1", "ResourceQuota", "resourcequotas")
REPLICA_SET = Kind("apps/v1", "ReplicaSet", "replicasets")
STATEFUL_SET = Kind("apps/v1", "StatefulSet", "statefulsets")


class Key(NamedTuple):
    """What tells one object from another."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def dig(value: Any, *path: str) -> Any:
    """Return the value at a path of keys in nested maps, or None if the path ends early."""
    for step in path:
        value = value.get(step) if isinstance(value, Mapping) else None
    return value


def key(obj: Obj) -> Key:
    return Key(obj["kind"], obj["metadata"].get("namespace") or "", name(obj))


def name(obj: Obj) -> str:
    return str(obj["metadata"]["name"])


def labels(obj: Obj) -> dict[str, str]:
    return dig(obj, "metadata", "labels") or {}


def annotations(obj: Obj) -> dict[str, str]:
    return dig(obj, "metadata", "annotations") or {}


def spec(obj: Obj) -> Obj:
    """Return an object's spec. Several MetalLB kinds may have none."""
    return obj.get("spec") or {}


def header(kind: Kind, name: str, namespace: str = "") -> Obj:
    """Return a new object that has only its identity."""
    metadata = {"name": name, "namespace": namespace} if kind.namespaced else {"name": name}
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}


def with_metadata(obj: Obj, field: str, entries: Mapping[str, str]) -> Obj:
    """Return a copy with more labels or annotations."""
    merged = {**(obj["metadata"].get(field) or {}), **entries}
    return {**obj, "metadata": {**obj["metadata"], field: merged}}


def created(obj: Obj) -> str:
    """Return the object's creation time, as text that sorts by time."""
    return dig(obj, "metadata", "creationTimestamp") or ""


def age(timestamp: str | None) -> timedelta:
    """Return the time since a timestamp, or zero if it is missing or unreadable."""
    try:
        then = datetime.fromisoformat((timestamp or "").replace("Z", "+00:00"))
        return datetime.now(timezone.utc) - then
    except (ValueError, TypeError):
        return timedelta()


def owner_references(obj: Obj) -> list[Obj]:
    """Return the objects whose deletion takes this one along."""
    return dig(obj, "metadata", "ownerReferences") or []


def is_terminating(obj: Obj) -> bool:
    return bool(dig(obj, "metadata", "deletionTimestamp"))


def condition(obj: Obj, wanted: str) -> Obj:
    """Return one of the object's status conditions, or an empty map."""
    conditions: list[Obj] = dig(obj, "status", "conditions") or []
    return next((entry for entry in conditions if entry.get("type") == wanted), {})


def of_kind(objects: Iterable[Obj], *kinds: Kind) -> list[Obj]:
    names = {kind.name for kind in kinds}
    return [obj for obj in objects if obj["kind"] in names]
