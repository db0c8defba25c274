"""The objects of an existing MetalLB, from a cluster or from the output of `helm template`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .. import documents
from ..config import override
from ..errors import ConfigError, Invalid
from ..kube.kinds import CRD, DAEMON_SET, DEPLOYMENT, WEBHOOKS
from ..kube.objects import Obj, dig, filter_kinds, key, name, spec
from ..kube.workloads import Workload
from ..live import trust
from ..live.snapshot import Snapshot
from ..metallb import components
from ..metallb.kinds import NETWORK_KINDS
from ..words import cut, some

_PROMETHEUS = "monitoring.coreos.com/v1"
# What is read beside the workloads: to be carried, or to be named as left behind.
_KINDS = (
    *(("v1", "ConfigMap"), ("v1", "ServiceAccount")),
    *((kind.api_version, kind.name) for kind in NETWORK_KINDS),
    *(("metallb.io/v1beta1", "AddressPool"), ("frrk8s.metallb.io/v1beta1", "FRRConfiguration")),
    *(("networking.k8s.io/v1", "NetworkPolicy"), ("policy/v1", "PodDisruptionBudget")),
    *((_PROMETHEUS, kind) for kind in ("PodMonitor", "ServiceMonitor", "PrometheusRule")),
)


@dataclass(frozen=True)
class Source:
    """The objects in MetalLB's namespace, and the cluster's webhook configurations."""

    namespace: str
    objects: Sequence[Obj]
    is_live: bool


def from_cluster(snapshot: Snapshot, namespace: str | None) -> Source:
    """Read a running installation. No Secret is read."""
    if namespace:  # then access to that namespace is enough
        running = [*snapshot.listed(DEPLOYMENT, namespace), *snapshot.listed(DAEMON_SET, namespace)]
    else:
        running = trust.metallb_workloads(snapshot)
    fix = "check the kubeconfig and --namespace"
    chosen = _namespace_of_metallb(running, namespace, "the cluster", fix)
    objects = [*snapshot.listed(DEPLOYMENT, chosen), *snapshot.listed(DAEMON_SET, chosen)]
    for kind in filter(None, (snapshot.kind(*version_and_name) for version_and_name in _KINDS)):
        objects += snapshot.listed(kind, chosen)
    return Source(chosen, [*objects, *snapshot.listed(WEBHOOKS)], is_live=True)


def from_text(text: str, origin: str, namespace: str | None) -> Source:
    """Read an installation from YAML. A document without a namespace is put in MetalLB's."""
    try:
        objects = list(_objects(text))
    except Invalid as invalid:
        raise invalid.as_config_error(origin) from None
    default = namespace or _namespace_of_webhook(objects)
    for obj in objects:
        obj["metadata"]["namespace"] = key(obj).namespace or default
    fix = "give the output of `helm template`"
    if filter_kinds(objects, *NETWORK_KINDS):
        fix = "its pools and peers need no import: give them as network-config=@file"
    chosen = _namespace_of_metallb(objects, namespace, origin, fix)
    kept = [obj for obj in objects if key(obj).namespace == chosen or obj["kind"] == WEBHOOKS.name]
    return Source(chosen, kept, is_live=False)


def _objects(text: str) -> Iterator[Obj]:
    """Yield each object in the YAML except CRDs. A malformed document raises Invalid."""
    # The charts repeat a key that the values give again, and Helm takes the last.
    text = documents.clean(text, limit=None)
    loaded = documents.load_all(text, documents.as_kubernetes_reads, last_wins=True)
    for number, obj in enumerate(documents.flatten(loaded), 1):
        if isinstance(obj, dict) and obj.keys() == {"Pulled", "Digest"}:
            continue  # Helm prints this before a chart from an OCI registry
        if documents.is_kustomization(obj):
            raise Invalid("is a Kustomization", "give the output of `kustomize build`")
        identity = (dig(obj, "apiVersion"), dig(obj, "kind"), dig(obj, "metadata", "name"))
        if not all(part and isinstance(part, str) for part in identity):
            fault = f"document {number} is not a Kubernetes object"
            raise Invalid(fault, "pass a values file through `helm template` first")
        if obj["kind"] == CRD.name:
            continue
        if fault := override.shape_fault(obj) or _api_server_fault(obj):
            raise Invalid(f"document {number} ({cut(str(key(obj)), 80)}) {fault}", "correct it")
        yield obj


def _api_server_fault(obj: Obj) -> str:
    """Return a fault that the API server would refuse and lightkube's models allow, or ""."""
    files = (obj.get("data") or {}) if obj["kind"] == "ConfigMap" else {}
    containers = Workload(obj).containers if components.among([obj]) else []
    if not isinstance(spec(obj), dict):
        return "has a spec that is not a map"
    if not all(isinstance(content, str) for content in files.values()):
        return "has data that is not text"
    if not all(container.get("image") for container in containers):
        return "has a container without an image"
    return ""


def _namespace_of_webhook(objects: Sequence[Obj]) -> str:
    """Return the namespace of the webhook's Service, as v0.13's chart leaves it off objects."""
    for configuration in filter_kinds(objects, WEBHOOKS):
        if name(configuration) == "metallb-webhook-configuration" and configuration.get("webhooks"):
            return dig(configuration["webhooks"][0], "clientConfig", "service", "namespace") or ""
    return "metallb-system"


def _namespace_of_metallb(objects: Sequence[Obj], wanted: str | None, origin: str, fix: str) -> str:
    """Return the namespace that has MetalLB. Raise ConfigError if there is none, or several."""
    namespaces = {workload.namespace for workload in components.among(objects) if workload.role}
    if wanted:
        namespaces &= {wanted}
    if not namespaces:
        place = f" in the namespace {wanted}" if wanted else ""
        raise ConfigError(origin, f"has no MetalLB{place}", fix)
    if len(namespaces) > 1:
        fault = f"has a MetalLB in {some(namespaces)}"
        raise ConfigError(origin, fault, "choose one with --namespace")
    return namespaces.pop()
