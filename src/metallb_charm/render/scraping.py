"""What a related Prometheus needs where metrics are served by HTTPS: a token and a certificate."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timezone

from ..kube.objects import CLUSTER_ROLE, SECRET, SERVICE_ACCOUNT, Key, Obj, header
from ..metallb import components, flags
from ..metallb.components import Component
from ..metallb.kinds import in_creation_order
from ..metallb.metrics import endpoints
from . import certificate
from .desired import Desired
from .metrics import binding

SCRAPER = "metallb-scraper"  # names the account, its role and binding, and its token's Secret
CERTIFICATE_FOLDER = "/etc/metallb-metrics"


def prepared(desired: Desired, live: Mapping[Key, Obj], is_related: bool | None) -> Desired:
    """Add to `desired` what scraping takes. With None, keep to what the cluster has."""
    namespace = desired.config.namespace
    workloads = components.among(desired.manifest)
    if not any(endpoint.is_secure for each in workloads for endpoint in endpoints(each)):
        return desired
    if is_related is None:
        is_related = Key(SERVICE_ACCOUNT.name, namespace, SCRAPER) in live
    manifest = [*desired.manifest, *(_scraper(namespace) if is_related else [])]
    # The mount outlasts the relation, since taking it away would restart the pods again.
    if is_related or any(map(_has_mount, components.among(live.values()))):
        present = live.get(Key(SECRET.name, namespace, certificate.NAME), {})
        manifest = [_with_mount(obj) if components.among([obj]) else obj for obj in manifest]
        manifest.append(certificate.secret(namespace, present, datetime.now(timezone.utc)))
    return replace(desired, manifest=in_creation_order(manifest))


def _scraper(namespace: str) -> list[Obj]:
    role = header(CLUSTER_ROLE, SCRAPER)
    role["rules"] = [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]
    # Kubernetes fills it in. Such a token does not lapse if hooks stop, and dies with its Secret.
    token = header(SECRET, SCRAPER, namespace)
    token["type"] = "kubernetes.io/service-account-token"
    token["metadata"]["annotations"] = {"kubernetes.io/service-account.name": SCRAPER}
    account = header(SERVICE_ACCOUNT, SCRAPER, namespace)
    return [account, role, binding(SCRAPER, SCRAPER, [(SCRAPER, namespace)]), token]


def _has_mount(workload: Component) -> bool:
    return any(each.get("name") == certificate.NAME for each in workload.pod.get("volumes") or [])


def _with_mount(obj: Obj) -> Obj:
    workload = Component(copy.deepcopy(obj))
    lacking = [each for each in endpoints(workload) if each.is_secure and not each.certificate]
    for endpoint in lacking:
        mount = {"name": certificate.NAME, "mountPath": CERTIFICATE_FOLDER, "readOnly": True}
        endpoint.container.setdefault("volumeMounts", []).append(mount)
        for flag, path in endpoint.certificate_flags.items():
            flags.put(endpoint.container, flag, CERTIFICATE_FOLDER + path)
    if lacking:
        volume = {"name": certificate.NAME, "secret": {"secretName": certificate.NAME}}
        workload.pod.setdefault("volumes", []).append(volume)
    return workload.obj
