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
    """One endpoint of one pod."""

    component: str
    node: str  # "" for the controller, whose Service follows it
    address: str  # with the port
    is_secure: bool


@dataclass(frozen=True)
class Access:
    """What a scraper has to know."""

    targets: Sequence[Target]
    ca: str = ""  # as PEM
    token: str = field(default="", repr=False)
    unverifiable: Sequence[str] = ()  # components with a certificate that is not the charm's


def read(installation: Installation) -> Access:
    """Look at the pods of what is installed. One request for each DaemonSet, while all is well."""
    snapshot, installed = installation.snapshot.again(), list(installation.objects.values())
    targets = list(_of_controller(installed))
    for daemon_set in components.among(filter_kinds(installed, DAEMON_SET)):
        targets += _of_daemon_set(snapshot, daemon_set) if endpoints(daemon_set) else []
    secrets = {name(obj): obj for obj in filter_kinds(installed, SECRET)}
    unverifiable = [
        endpoint.component
        for workload in components.among(installed)
        for endpoint in endpoints(workload)
        if endpoint.certificate and not endpoint.certificate.startswith(CERTIFICATE_FOLDER)
    ]
    return Access(
        targets=sorted(set(targets)),
        ca=_text(secrets.get(certificate.NAME), "ca.crt"),
        token=_token(snapshot, secrets.get(SCRAPER)),
        unverifiable=unverifiable,
    )


def _of_controller(installed: Sequence[Obj]) -> Iterator[Target]:
    for service in filter_kinds(installed, SERVICE):
        if name(service) == service_name(CONTROLLER):
            found = endpoints(components.find(installed, CONTROLLER))
            yield from _targets(found, "", service["spec"]["clusterIP"])


def _of_daemon_set(snapshot: Snapshot, daemon_set: Component) -> Iterator[Target]:
    covered = set()
    for obj in snapshot.stream(POD, daemon_set.namespace, daemon_set.pod_query):
        # By the pod's own spec, since a rollout may stall between two ports and schemes.
        pod, host = Component(obj), dig(obj, "status", "podIP")
        if host and endpoints(pod) and not is_terminating(obj):
            covered.add(pod.node)
            yield from _targets(endpoints(pod), pod.node, host)
    if len(covered) < daemon_set.counts.wanted and daemon_set.pod.get("hostNetwork"):
        # A pod that is being replaced keeps its target, and one that cannot start shows as down.
        for node in scheduling.predict(daemon_set, snapshot.nodes).eligible:
            if node.name not in covered and node.addresses:
                yield from _targets(endpoints(daemon_set), node.name, str(node.addresses[0]))


def _targets(found: Iterable[Endpoint], node: str, host: str) -> Iterator[Target]:
    host = f"[{host}]" if ":" in host else host
    for endpoint in found:
        yield Target(endpoint.component, node, f"{host}:{endpoint.port}", endpoint.is_secure)


def _token(snapshot: Snapshot, secret: Obj | None) -> str:
    for pause in _TOKEN_PAUSES:
        if not secret or _text(secret, "token"):
            break
        time.sleep(pause)
        secret = snapshot.again().current(secret)
    return _text(secret, "token")


def _text(secret: Obj | None, entry: str) -> str:
    return base64.b64decode(dig(secret, "data", entry) or "").decode(errors="replace")
