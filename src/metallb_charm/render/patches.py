"""The ops.manifest Patches that turn MetalLB's manifest into what the config asks for.

Start with `NodeSelectorAndTolerations`, which puts the node selector and tolerations on MetalLB's
pods. `IN_ORDER` lists every Patch. Users' text enters the objects here as data, never through a
template.

Nothing is applied here: change/wanted.py makes a Plan from the rendered objects, change/stages.py
orders the writes, and change/execute.py sends them.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from lightkube.generic_resource import GenericNamespacedResource
from ops.manifests import Addition, Manifests, Patch
from ops.manifests.manipulations import Manipulation

from .. import bundle
from ..config import Config
from ..config.layers import Layer
from ..config.pod_options import NODE_SELECTOR, OTHER_FIELDS, TOLERATIONS
from ..errors import ConfigError
from ..kube import scheduling
from ..kube.kinds import CRD, DAEMON_SET, DEPLOYMENT, NAMESPACE, SERVICE
from ..kube.objects import Key, Obj, dig, filter_kinds, key
from ..metallb import flags, releases
from ..metallb.components import Component
from ..metallb.kinds import KNOWN_KINDS
from ..metallb.metrics import endpoints
from . import certificate, manifest_patches, placement
from .scraping import CERTIFICATE_FOLDER, Scraping

NO_SURGE = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}


@dataclass(frozen=True)
class Inputs:
    """What the patches read."""

    config: Config
    written_for: str  # the namespace that the manifest was written for
    layers: Mapping[tuple[str, str], Sequence[Layer]]  # by each workload's kind and name
    scraping: Scraping
    pod_selectors: Sequence[Mapping[str, str]]  # one for each workload


class Source(Addition):
    """The manifest's objects, as lightkube's generic resources, which keep every field."""

    def __init__(self, manifests: Manifests, objects: Sequence[Obj]) -> None:
        super().__init__(manifests)
        self._objects = objects

    def __call__(self) -> list[GenericNamespacedResource]:
        """Return copies, because patches edit in place."""
        return [GenericNamespacedResource(**obj) for obj in json.loads(json.dumps(self._objects))]


class ObjectPatch(Patch):
    """Base class of the Patches. ops.manifest calls each Patch with every object."""

    def __init__(self, manifests: Manifests, inputs: Inputs) -> None:
        super().__init__(manifests)
        self.inputs = inputs
        self.config = inputs.config


class WorkloadPatch(ObjectPatch):
    """Base class of the Patches that edit only DaemonSets and Deployments."""

    def __call__(self, obj: Obj) -> None:
        if filter_kinds([obj], DEPLOYMENT, DAEMON_SET):
            self.patch(Component(obj))

    def patch(self, workload: Component) -> None:
        """Change the workload in place."""
        raise NotImplementedError

    def layers_of(self, workload: Component) -> Sequence[Layer]:
        """Return what the manifest, the constraints and each option ask of the workload's pods."""
        return self.inputs.layers[workload.obj["kind"], workload.name]


class Relocate(ObjectPatch):
    """Replaces the manifest's own namespace with the configured one, wherever it appears."""

    def __call__(self, obj: Obj) -> None:
        kind = KNOWN_KINDS.get((obj["apiVersion"], obj["kind"]))
        if kind is NAMESPACE:
            obj["metadata"]["name"] = self.config.namespace
        if kind and kind.namespaced:
            obj["metadata"].setdefault("namespace", self.inputs.written_for)
        elif kind:
            obj["metadata"].pop("namespace", None)
        if self.inputs.written_for != self.config.namespace:
            obj.update(self._with_new_namespace(dict(obj), ""))

    def _with_new_namespace(self, value: Any, field: str) -> Any:
        """Return a copy with the namespace replaced in fields, Service DNS names and flags."""
        old, new = self.inputs.written_for, self.config.namespace
        if isinstance(value, dict):
            return {key: self._with_new_namespace(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self._with_new_namespace(item, field) for item in value]
        if value == old and field in ("namespace", "matchNames", "value"):
            return new
        if isinstance(value, str):
            for form in (".{}.svc", "-namespace={}"):
                value = value.replace(form.format(old), form.format(new))
        return value


class Tidy(ObjectPatch):
    """Corrects what would break a server-side apply of an official manifest, mostly in CRDs."""

    def __call__(self, obj: Obj) -> None:
        obj.pop("status", None)
        if obj["kind"] != CRD.name:
            return
        # Applying the placeholder would overwrite the CA that MetalLB's controller put there.
        (dig(obj, "spec", "conversion", "webhook", "clientConfig") or {}).pop("caBundle", None)
        for version in obj["spec"]["versions"]:
            _drop_repeated_rules(version)
            fields = dig(version, "schema", "openAPIV3Schema", "properties", "spec", "properties")
            for asn in {"myASN", "peerASN"} & set(fields or ()):
                fields[asn]["format"] = "int64"  # Kubernetes 1.36 refuses every peer under int32


class ServiceSelector(ObjectPatch):
    """Extends a Service's selector to the full pod selector of its workload.

    The webhook Service selects only `component: controller`, which may match another chart's pods.
    """

    def __call__(self, obj: Obj) -> None:
        selector = dig(obj, "spec", "selector") if obj["kind"] == SERVICE.name else None
        pod_selectors = self.inputs.pod_selectors if selector else ()
        matching = [
            labels for labels in pod_selectors if labels.items() >= (selector or {}).items()
        ]
        if len(matching) == 1:
            obj["spec"]["selector"] = dict(matching[0])


class NodeSelectorAndTolerations(WorkloadPatch):
    """Injects the options `node-selector` and `tolerations` into MetalLB's pods.

    Each option also has a `speaker-` and a `controller-` variant. The values from the manifest, the
    Juju constraints and each option are one layer each, and the layers are merged: none overrides.
    """

    def patch(self, workload: Component) -> None:
        layers = self.layers_of(workload)
        placement.put(workload.pod, "nodeSelector", NODE_SELECTOR.merged(layers))
        placement.put(workload.pod, "tolerations", TOLERATIONS.merged(layers))


class OtherPodFields(WorkloadPatch):
    """Injects affinity, topology spread, labels, annotations, priority and resources."""

    def patch(self, workload: Component) -> None:
        layers = self.layers_of(workload)
        workload.template.setdefault("metadata", {})
        for field in OTHER_FIELDS:
            placement.put(placement.holder_of(workload, field), field.name, field.merged(layers))
        placement.check_some_node_could_match(layers)
        placement.default_to_own_pods(workload)


class Images(WorkloadPatch):
    """Applies `image-registry` to every image, and adds `image-pull-secrets` to the pods."""

    def patch(self, workload: Component) -> None:
        for container in workload.containers:
            if self.config.registry and container.get("image"):
                repository = _without_registry(container["image"])
                container["image"] = f"{self.config.registry}/{repository}"
        secrets = [secret.get("name") for secret in workload.pod.pop("imagePullSecrets", [])]
        secrets += self.config.pull_secrets
        if secrets:
            workload.pod["imagePullSecrets"] = [{"name": name} for name in dict.fromkeys(secrets)]


def _without_registry(image: str) -> str:
    first, slash, rest = image.partition("/")
    is_host = "." in first or ":" in first or first == "localhost"
    return rest if slash and is_host else image


class Flags(WorkloadPatch):
    """Sets container flags from `log-level`, `load-balancer-class` and `ignore-exclude-lb`."""

    def patch(self, workload: Component) -> None:
        if placement.is_bundled_frr_k8s(workload, self.config):
            _set_frr_k8s_log_level(workload, self.config.log_level)
        if not (container := workload.container):
            return
        wanted = {"log-level": self.config.log_level, "lb-class": self.config.load_balancer_class}
        if self.config.ignore_exclude_lb and workload.is_daemon_set:
            if not workload.release.is_at_least(releases.HAS_IGNORE_EXCLUDE_FLAG):
                fault = f"MetalLB {workload.release} has no such flag"
                raise ConfigError("ignore-exclude-lb", fault, "unset it, or upgrade")
            wanted["ignore-exclude-lb"] = "true"
        for flag, value in wanted.items():
            if value:
                flags.put(container, flag, value)


def _set_frr_k8s_log_level(workload: Component, level: str) -> None:
    """Set `--log-level` in each container that has the flag. FRR-K8s passes it on to FRR."""
    for container in workload.containers:
        if "log-level" in flags.read(container):
            flags.put(container, "log-level", level)


class Rollout(WorkloadPatch):
    """Keeps the controller at one replica, and stops a Deployment's rollout from deadlocking.

    If the old pod could keep its successor from being scheduled, the old pod is deleted first.
    """

    def patch(self, workload: Component) -> None:
        if workload.is_daemon_set:
            return
        if workload.container:
            workload.obj["spec"]["replicas"] = 1  # two controllers would assign an address twice
        # Otherwise the default is better: the old pod serves until the new one is ready.
        if scheduling.can_block_successor(workload):
            workload.obj["spec"].setdefault("strategy", NO_SURGE)


class ManifestPatches(ObjectPatch):
    """Applies `manifest-patches`. A Patch cannot drop an object, so deletions are only recorded."""

    def __init__(self, manifests: Manifests, inputs: Inputs) -> None:
        super().__init__(manifests, inputs)
        self.documents = manifest_patches.read(self.config.patches, self.config.namespace)
        self.touched: set[Key] = set()
        self.deleted: set[Key] = set()

    def __call__(self, obj: Obj) -> None:
        documents = [document for document in self.documents if document.is_for(obj)]
        if not documents:
            return
        self.touched.add(key(obj))
        if patched := manifest_patches.apply(dict(obj), documents):
            obj.clear()
            obj.update(patched)
        else:
            self.deleted.add(key(obj))


class MetricsMount(WorkloadPatch):
    """Mounts the charm's certificate for each HTTPS metrics endpoint that has no certificate."""

    def patch(self, workload: Component) -> None:
        if not self.inputs.scraping.needs_certificate:
            return
        secure = [endpoint for endpoint in endpoints(workload) if endpoint.is_secure]
        lacking = [endpoint for endpoint in secure if not endpoint.certificate]
        for endpoint in lacking:
            mount = {"name": certificate.NAME, "mountPath": CERTIFICATE_FOLDER, "readOnly": True}
            endpoint.container.setdefault("volumeMounts", []).append(mount)
            for flag, path in endpoint.certificate_flags.items():
                flags.put(endpoint.container, flag, CERTIFICATE_FOLDER + path)
        if lacking:
            volume = {"name": certificate.NAME, "secret": {"secretName": certificate.NAME}}
            workload.pod.setdefault("volumes", []).append(volume)


# Relocate is first so that it never rewrites a user's text. Rollout reads the finished placement.
# MetricsMount follows ManifestPatches, which may name a certificate or replace a container's args.
IN_ORDER = (
    Relocate,
    Tidy,
    ServiceSelector,
    NodeSelectorAndTolerations,
    OtherPodFields,
    Flags,
    Images,
    Rollout,
    ManifestPatches,
    MetricsMount,
)


class MetalLBManifests(Manifests):
    """Runs the Patches. Only for rendering: ops.manifest's client, apply and delete are unused."""

    def __init__(self, objects: Sequence[Obj], inputs: Inputs) -> None:
        patches = [patch(self, inputs) for patch in IN_ORDER]
        steps: list[Manipulation] = [Source(self, objects), *patches]
        # The model is only for the library's client and labels.
        super().__init__("metallb", cast(Any, None), bundle.ROOT / "upstream", steps)
        self._release = inputs.config.release

    @property
    def config(self) -> dict[str, str]:
        """The one setting that the library reads itself."""
        return {"release": self._release}


def apply(objects: Sequence[Obj], inputs: Inputs) -> tuple[list[Obj], frozenset[Key]]:
    """Return the finished objects, and the keys of those that `manifest-patches` touched."""
    manifests = MetalLBManifests(objects, inputs)
    # Reading `resources` runs each Patch of IN_ORDER on each object.
    finished = [dict(rendered.resource) for rendered in manifests.resources]
    (patcher,) = (step for step in manifests.manipulations if isinstance(step, ManifestPatches))
    kept = [obj for obj in finished if key(obj) not in patcher.deleted]
    return kept, frozenset(patcher.touched)


def _drop_repeated_rules(schema: object) -> None:
    """Keep each validation rule once. v0.14.6 repeats one, which server-side apply refuses."""
    if isinstance(schema, dict):
        rules = schema.get("x-kubernetes-validations")
        if isinstance(rules, list):
            rules[:] = {str(dig(rule, "rule")): rule for rule in rules}.values()
        for inner in schema.values():
            _drop_repeated_rules(inner)
