"""Where MetalLB's pods serve metrics, read from their containers' flags."""

from dataclasses import dataclass

from ..kube.objects import Obj
from . import flags, releases
from .components import Component

FRR = "frr"  # the exporter of FRR's sessions, in a speaker's pod or in FRR-K8s's
FRR_K8S = "frr-k8s"
# Prometheus charms rename jobs, so rules and dashboards tell the programs apart by this label.
COMPONENT_LABEL = "metallb_component"

# The two ways to name a certificate: each flag, with the path below the certificate's folder.
_BY_FOLDER = {"metrics-cert-dir": ""}
_BY_FILES = {"tls-cert-file": "/tls.crt", "tls-private-key-file": "/tls.key"}
_FRR_EXPORTER_PORT = "9141"


@dataclass(frozen=True)
class Endpoint:
    """One program's `/metrics`."""

    component: str  # controller, speaker, frr-k8s or frr
    container: Obj
    port: int
    certificate_flags: dict[str, str]  # empty where it speaks plain HTTP

    @property
    def is_secure(self) -> bool:
        """Whether the endpoint uses HTTPS and requires a token. The two always go together."""
        return bool(self.certificate_flags)

    @property
    def certificate(self) -> str:
        """The path of the endpoint's certificate, or "" if the program generates its own."""
        paths = (flags.read(self.container).get(flag) for flag in self.certificate_flags)
        return next(filter(None, paths), "")


def endpoints(workload: Component) -> list[Endpoint]:
    """Return what can be scraped in a workload's pods, or in one pod."""
    if workload.role:
        return _metallb_endpoints(workload)
    # FRR-K8s's Deployment has the same image, but none of the flags that are looked for.
    is_frr_k8s = any(FRR_K8S in image for image in workload.images)
    return _frr_k8s_endpoints(workload) if is_frr_k8s else []


def _metallb_endpoints(workload: Component) -> list[Endpoint]:
    is_secure = workload.release.is_at_least(releases.HAS_SECURE_METRICS)
    port = workload.flag("port") or ("9120" if is_secure else "7472")
    served = _endpoint_at(port, workload.role, workload.container, _BY_FOLDER if is_secure else {})
    for container in workload.containers:
        exporter_port = flags.read(container).get("metrics-port")
        served += _endpoint_at(exporter_port, FRR, container, _BY_FILES if is_secure else {})
    return served


def _frr_k8s_endpoints(workload: Component) -> list[Endpoint]:
    proxied, direct = [], []
    for container in workload.containers:
        values = flags.read(container)
        # Before v0.0.25, both programs listen on loopback, each behind a kube-rbac-proxy.
        if address := values.get("secure-listen-address"):
            component = FRR if address.endswith(_FRR_EXPORTER_PORT) else FRR_K8S
            proxied += _endpoint_at(address, component, container, _BY_FILES)
        elif port := values.get("metrics-port"):
            direct += _endpoint_at(port, FRR, container, _BY_FILES)
        elif values.get("node-name"):
            direct += _endpoint_at(
                values.get("metrics-bind-address"), FRR_K8S, container, _BY_FOLDER
            )
    return proxied or direct


def _endpoint_at(
    address: str | None, component: str, container: Obj, certificate_flags: dict[str, str]
) -> list[Endpoint]:
    """Return the endpoint at a port or `host:port`, unless that is missing, 0 or a variable."""
    port = (address or "").rpartition(":")[2]
    is_port = port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536
    return [Endpoint(component, container, int(port), certificate_flags)] if is_port else []
