"""Config to objects, through ops.manifest. No cluster is involved."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from lightkube.generic_resource import GenericNamespacedResource
from ops.manifests import Addition, Manifests
from ops.manifests.manipulations import Manipulation

from .. import bundle
from ..config import Config
from ..config.layers import Layer
from ..errors import ConfigError
from ..kube import workloads
from ..kube.objects import NAMESPACE, Obj, name, of_kind
from ..metallb import components
from ..metallb.components import CONTROLLER, SPEAKER, Component
from ..metallb.kinds import in_creation_order
from ..ownership import Owner
from . import frr_k8s, metrics, network, patches, placement


@dataclass(frozen=True)
class Desired:
    """Everything that the config asks for."""

    config: Config
    owner: Owner
    manifest: Sequence[Obj]
    network: Sequence[Obj]  # MetalLB's resources, after the Secrets that its peers need
    layers: Mapping[tuple[str, str], Sequence[Layer]]  # by each workload's kind and name

    @property
    def speaker(self) -> Obj:
        """MetalLB's DaemonSet."""
        return components.find(self.manifest, SPEAKER).obj

    @property
    def controller(self) -> Obj:
        """MetalLB's Deployment."""
        return components.find(self.manifest, CONTROLLER).obj

    @property
    def images(self) -> list[str]:
        """Every image that the manifest pulls."""
        return sorted({i for each in workloads.among(self.manifest) for i in each.images})

    def layers_of(self, workload: Obj) -> Sequence[Layer]:
        """Where a workload's placement comes from."""
        return self.layers[workload["kind"], name(workload)]

    def option_behind(self, obj: Obj) -> str:
        """The option that a network resource comes from."""
        is_iprange = self.config.iprange and name(obj) == self.owner.pool_name
        return "iprange" if is_iprange else network.OPTION


class Source(Addition):
    """The manifest's objects, as lightkube's generic resources, which keep every field."""

    def __init__(self, manifests: Manifests, objects: Sequence[Obj]) -> None:
        super().__init__(manifests)
        self._objects = objects

    def __call__(self) -> list[GenericNamespacedResource]:
        """Copies, because patches edit in place."""
        return [GenericNamespacedResource(**obj) for obj in json.loads(json.dumps(self._objects))]


class MetalLBManifests(Manifests):
    """Renders only. The library's client, apply and delete are never used."""

    def __init__(self, objects: Sequence[Obj], inputs: patches.Inputs) -> None:
        steps: list[Manipulation] = [Source(self, objects)]
        steps += [patch(self, inputs) for patch in patches.IN_ORDER]
        # The model is only for the library's client and labels.
        super().__init__("metallb", cast(Any, None), bundle.ROOT / "upstream", steps)
        self._release = inputs.config.release

    @property
    def config(self) -> dict[str, str]:
        """The one setting that the library reads itself."""
        return {"release": self._release}


def render(
    config: Config,
    owner: Owner,
    constraints: Layer | None = None,
    passwords: Mapping[str, str] | None = None,
) -> Desired:
    """Build every object, or raise ConfigError where options conflict."""
    source = list(config.override) or bundle.objects(config.release, config.bgp_backend)
    if not of_kind(source, NAMESPACE):
        source += of_kind(bundle.objects(config.release), NAMESPACE)
    inherited = [constraints] if constraints and config.inherit_constraints else []
    layers = {
        (workload.obj["kind"], workload.name): _layers(Component(workload.obj), config, inherited)
        for workload in workloads.among(source)
    }
    _check_juju_label(config, owner)
    home = components.find(source, CONTROLLER).namespace or "metallb-system"
    source += metrics.additions(source, home)
    rendered = MetalLBManifests(source, patches.Inputs(config, home, layers)).resources
    manifest = in_creation_order(dict(each.resource) for each in rendered)
    resources = in_creation_order(network.resources(config, manifest, owner.pool_name))
    secrets = network.password_secrets(resources, passwords or {})
    return Desired(config, owner, manifest, [*secrets, *resources], layers)


def _layers(workload: Component, config: Config, inherited: Sequence[Layer]) -> Sequence[Layer]:
    role = workload.placed_as
    on_control_plane = config.speaker_on_control_plane or role != SPEAKER
    own = placement.of_workload(workload, on_control_plane=on_control_plane)
    asked = [*inherited, *config.layers[role]]
    return (own, *(frr_k8s.following(asked) if frr_k8s.is_bundled(workload, config) else asked))


def _check_juju_label(config: Config, owner: Owner) -> None:
    for layer in (layer for layers in config.layers.values() for layer in layers):
        is_unit = layer.labels.get("app.kubernetes.io/name") == owner.application
        if is_unit and config.namespace == owner.model:
            problem = "app.kubernetes.io/name would make Juju take these pods for its units"
            raise ConfigError(layer.source, f"{problem}; use another label")
