"""What a related Prometheus needs where metrics are served by HTTPS: a token and a certificate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone

from ..kube.kinds import CLUSTER_ROLE, SECRET, SERVICE_ACCOUNT
from ..kube.objects import Obj, created, filter_kinds, header, name
from ..metallb import components
from ..metallb.metrics import endpoints
from ..ownership import SCRAPER
from . import certificate
from .metrics import binding

CERTIFICATE_FOLDER = "/etc/metallb-metrics"


@dataclass(frozen=True)
class Scraping:
    """The state of the Prometheus relation, and of the certificate from an earlier relation."""

    is_related: bool = False
    is_mounted: bool = False  # whether live pods mount the certificate
    certificate: Obj = field(default_factory=dict)  # the live Secret

    @property
    def needs_certificate(self) -> bool:
        """Whether pods mount the certificate. It outlasts the relation, to avoid a restart."""
        return self.is_related or self.is_mounted

    def additions(self, manifest: Sequence[Obj], namespace: str) -> list[Obj]:
        """Return the scraper's ServiceAccount and RBAC and the TLS Secret, where needed."""
        served = (
            endpoint for workload in components.among(manifest) for endpoint in endpoints(workload)
        )
        if not self.needs_certificate or not any(endpoint.is_secure for endpoint in served):
            return []
        secret = certificate.secret(namespace, self.certificate, datetime.now(timezone.utc))
        return [*_scraper(namespace), secret] if self.is_related else [secret]


def state(owned: Iterable[Obj], *, is_related: bool | None) -> Scraping:
    """Return the scraping state that the application's live objects show.

    If `is_related` is None, the relation is taken to exist if the scraper's ServiceAccount does.
    """
    objects = list(owned)
    if is_related is None:
        is_related = SCRAPER in map(name, filter_kinds(objects, SERVICE_ACCOUNT))
    secrets = [
        secret for secret in filter_kinds(objects, SECRET) if name(secret) == certificate.NAME
    ]
    pods = [workload.pod for workload in components.among(objects)]
    volumes = [volume.get("name") for pod in pods for volume in pod.get("volumes") or []]
    return Scraping(
        is_related=is_related,
        is_mounted=certificate.NAME in volumes,
        certificate=max(secrets, key=created, default={}),  # during a move, each namespace has one
    )


def _scraper(namespace: str) -> list[Obj]:
    """Return the ServiceAccount, ClusterRole, binding and token Secret for reading /metrics."""
    role = header(CLUSTER_ROLE, SCRAPER)
    role["rules"] = [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]
    # Kubernetes fills in the token. It never expires, even if hooks stop, and dies with its Secret.
    token = header(SECRET, SCRAPER, namespace)
    token["type"] = "kubernetes.io/service-account-token"
    token["metadata"]["annotations"] = {"kubernetes.io/service-account.name": SCRAPER}
    account = header(SERVICE_ACCOUNT, SCRAPER, namespace)
    return [account, role, binding(SCRAPER, SCRAPER, [(SCRAPER, namespace)]), token]
