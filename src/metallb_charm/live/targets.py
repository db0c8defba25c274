"""Where MetalLB's metrics can be fetched now, and with which credentials."""

import base64
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..kube import scheduling
from ..kube.kinds import DAEMON_SET, POD, SECRET, SERVICE
from ..kube.objects import Obj, dig, filter_kinds, is_terminating, name
from ..metallb import components
from ..metallb.components import CONTROLLER, Component
from ..metallb.metrics import Endpoint, endpoints
from ..ownership import SCRAPER
from ..render import certificate
from ..render.metrics import service_name
from ..render.scraping import CERTIFICATE_FOLDER
from .installation import Installation
from .snapshot import Snapshot

_TOKEN_PAUSES = (0.1, 0.3, 0.6, 1, 2)  # Kubernetes fills the Secret a moment after it is made


class Target(NamedTuple):
    """One metrics endpoint of one pod."""

    component: str
    node: str  # "" for the controller, whose Service follows it
    address: str  # with the port
    is_secure: bool


@dataclass(frozen=True)
class Access:
    """The targets and credentials that Prometheus needs to scrape MetalLB."""

    targets: Sequence[Target]
    ca: str = ""  # as PEM
    token: str = field(default="", repr=False)
    unverifiable: Sequence[str] = ()  # components with a certificate that is not the charm's


def read(installation: Installation) -> Access:
    """Return the installation's scrape targets, with the CA certificate and the bearer token.

    Pods are read afresh, at one request for each DaemonSet unless some pod is missing.
    """
    snapshot, installed = installation.snapshot.again(), list(installation.objects.values())
    targets = list(_controller_targets(installed))
    for daemon_set in components.among(filter_kinds(installed, DAEMON_SET)):
        targets += _daemon_set_targets(snapshot, daemon_set) if endpoints(daemon_set) else []
    secrets = {name(obj): obj for obj in filter_kinds(installed, SECRET)}
    unverifiable = [
        endpoint.component
        for workload in components.among(installed)
        for endpoint in endpoints(workload)
        if endpoint.certificate and not endpoint.certificate.startswith(CERTIFICATE_FOLDER)
    ]
    return Access(
        targets=sorted(set(targets)),
        ca=_secret_text(secrets.get(certificate.NAME), "ca.crt"),
        token=_await_token(snapshot, secrets.get(SCRAPER)),
        unverifiable=unverifiable,
    )


def _controller_targets(installed: Sequence[Obj]) -> Iterator[Target]:
    """Yield the controller's targets, at the cluster IP of its metrics Service."""
    for service in filter_kinds(installed, SERVICE):
        if name(service) == service_name(CONTROLLER):
            served = endpoints(components.find(installed, CONTROLLER))
            yield from _targets_at(served, "", service["spec"]["clusterIP"])


def _daemon_set_targets(snapshot: Snapshot, daemon_set: Component) -> Iterator[Target]:
    """Yield the targets of a DaemonSet's pods and, with hostNetwork, of nodes that lack a pod."""
    covered = set()
    for obj in snapshot.stream(POD, daemon_set.namespace, daemon_set.pod_query):
        # Use the pod's spec, not the template: a stalled rollout may mix ports and schemes.
        pod, host = Component(obj), dig(obj, "status", "podIP")
        if host and endpoints(pod) and not is_terminating(obj):
            covered.add(pod.node)
            yield from _targets_at(endpoints(pod), pod.node, host)
    if len(covered) < daemon_set.counts.wanted and daemon_set.pod.get("hostNetwork"):
        # A pod that is being replaced keeps its target, and one that cannot start shows as down.
        for node in scheduling.predict(daemon_set, snapshot.nodes).eligible:
            if node.name not in covered and node.addresses:
                yield from _targets_at(endpoints(daemon_set), node.name, str(node.addresses[0]))


def _targets_at(served: Iterable[Endpoint], node: str, host: str) -> Iterator[Target]:
    host = f"[{host}]" if ":" in host else host
    for endpoint in served:
        yield Target(endpoint.component, node, f"{host}:{endpoint.port}", endpoint.is_secure)


def _await_token(snapshot: Snapshot, secret: Obj | None) -> str:
    """Return the token from a ServiceAccount's Secret, after up to 4 s of waiting for it, or ""."""
    for pause in _TOKEN_PAUSES:
        if not secret or _secret_text(secret, "token"):
            break
        time.sleep(pause)
        secret = snapshot.again().current(secret)
    return _secret_text(secret, "token")


def _secret_text(secret: Obj | None, entry: str) -> str:
    """Return one decoded entry of a Secret, or "" if the Secret or the entry is missing."""
    return base64.b64decode(dig(secret, "data", entry) or "").decode(errors="replace")
