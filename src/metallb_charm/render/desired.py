"""`render`: builds the manifest and MetalLB's custom resources from a Config."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from .. import bundle
from ..config import Config, limits
from ..config.layers import MANIFEST, Layer
from ..errors import ConfigError
from ..kube import workloads
from ..kube.kinds import NAMESPACE, SECRET
from ..kube.network_policies import USUAL_API_PORTS
from ..kube.objects import Key, Obj, filter_kinds, key, name
from ..metallb import components
from ..metallb.components import CONTROLLER, SPEAKER, Component
from ..metallb.kinds import L2_ADVERTISEMENT, POOL, in_creation_order
from ..ownership import Owner
from . import maintenance, manifest_patches, metrics, network, network_policies, patches, placement
from .scraping import Scraping


class Surroundings(NamedTuple):
    """Facts about the cluster that some options need. The defaults serve offline rendering."""

    hostnames: Mapping[str, str] = {}  # the hostname label of each node in `maintenance-nodes`
    api_ports: Sequence[int] = USUAL_API_PORTS
    rejoining: Sequence[str] = ()  # nodes back from maintenance that must not announce yet
    former_hostnames: Collection[str] = ()  # of deleted nodes in `maintenance-nodes`


@dataclass(frozen=True)
class Desired:
    """Every object that the config asks for."""

    config: Config
    owner: Owner
    manifest: Sequence[Obj]
    network: Sequence[Obj]  # MetalLB's resources, after the Secrets that its peers need
    layers: Mapping[tuple[str, str], Sequence[Layer]]  # by each workload's kind and name
    patched: frozenset[Key] = frozenset()  # what `manifest-patches` changed or deleted
    rejoining: Sequence[str] = ()  # nodes back from maintenance that must not announce yet

    @property
    def objects(self) -> list[Obj]:
        return [*self.manifest, *self.network]

    @property
    def speaker(self) -> Obj:
        """The speaker's DaemonSet."""
        return components.find(self.manifest, SPEAKER).obj

    @property
    def controller(self) -> Obj:
        """The controller's Deployment."""
        return components.find(self.manifest, CONTROLLER).obj

    @property
    def images(self) -> list[str]:
        """Every image that the manifest pulls."""
        return sorted(
            {image for workload in workloads.among(self.manifest) for image in workload.images}
        )

    def layers_of(self, workload: Obj) -> Sequence[Layer]:
        """Return a workload's placement layers: the manifest's, the constraints', the options'."""
        return self.layers[workload["kind"], name(workload)]

    def option_layers(self, workload: Obj) -> list[Layer]:
        """Return what the options and constraints add to a workload, without its manifest's own."""
        layers = self.layers.get((workload["kind"], name(workload)), ())
        return [layer for layer in layers if layer.source != MANIFEST]

    def option_behind(self, obj: Obj) -> str:
        """Return the option that a network resource comes from."""
        if obj["kind"] == SECRET.name:
            return "bgp-passwords"
        if not filter_kinds([obj], POOL, L2_ADVERTISEMENT) or name(obj) != self.owner.pool_name:
            return network.OPTION
        is_listed = not self.config.iprange and key(obj) in map(key, self.network)
        return network.OPTION if is_listed else "iprange"


def render(
    config: Config,
    owner: Owner,
    constraints: Layer | None = None,
    passwords: Mapping[str, str] | None = None,
    scraping: Scraping | None = None,
    surroundings: Surroundings | None = None,
) -> Desired:
    """Build every object, or raise ConfigError where options conflict or are too large."""
    source = list(config.override) or bundle.objects(config.release, config.bgp_backend)
    if not filter_kinds(source, NAMESPACE):
        source += filter_kinds(bundle.objects(config.release), NAMESPACE)
    inherited = [constraints] if constraints and config.inherit_constraints else []
    layers = {
        (workload.obj["kind"], workload.name): placement.layers_of(
            Component(workload.obj), config, inherited
        )
        for workload in workloads.among(source)
    }
    _check_juju_label(config, owner)
    written_for = components.find(source, CONTROLLER).namespace or "metallb-system"
    source += metrics.additions(source, written_for)
    scraping = scraping or Scraping()
    around = surroundings or Surroundings()
    inputs = patches.Inputs(config, written_for, layers, scraping, _pod_selectors(source))
    objects, patched = patches.apply(source, inputs)
    if config.network_policies:  # rendered last, since they open the patched pods' ports
        policies = network_policies.additions(objects, around.api_ports)
        policies, patched_policies = patches.apply(policies, inputs)
        objects, patched = objects + policies, patched | patched_policies
    manifest_patches.check_targets(config, [*map(key, objects), *patched])
    manifest = in_creation_order([*objects, *scraping.additions(objects, config.namespace)])
    resources = in_creation_order(network.resources(config, manifest, owner.pool_name))
    listed = [*config.maintenance_nodes, *around.rejoining]
    withdrawn = maintenance.hostnames(listed, around.hostnames).union(around.former_hostnames)
    resources = [maintenance.without_hosts(resource, withdrawn) for resource in resources]
    secrets = network.password_secrets(resources, passwords or {})
    desired = Desired(
        config, owner, manifest, [*secrets, *resources], layers, patched, around.rejoining
    )
    for obj in desired.manifest:
        limits.check_object(obj, partial(_manifest_parts, desired))
    for obj in desired.network:
        limits.check_object(obj, partial(_network_parts, desired))
    return desired


def _pod_selectors(source: Sequence[Obj]) -> list[Mapping[str, str]]:
    return [workload.pod_labels for workload in workloads.among(source)]


def _manifest_parts(desired: Desired, obj: Obj) -> limits.Parts:
    """Yield each option with what it puts into an object of the manifest."""
    config, identity = desired.config, (obj["kind"], name(obj))
    originals = (
        original for original in config.override if (original["kind"], name(original)) == identity
    )
    yield "manifest-override", next(originals, {})
    for document in manifest_patches.read(config.patches, config.namespace):
        if document.is_for(obj):
            yield manifest_patches.OPTION, document.body
    if identity in desired.layers:
        pod = {"imagePullSecrets": [{"name": secret} for secret in config.pull_secrets]}
        yield "image-pull-secrets", {"spec": {"template": {"spec": pod}}}
        for layer in desired.option_layers(obj):
            yield layer.source, {"spec": {"template": placement.as_template(layer)}}


def _network_parts(desired: Desired, obj: Obj) -> limits.Parts:
    """Yield each option with what it puts into a network resource."""
    option = desired.option_behind(obj)
    if option == "iprange" and obj["kind"] == L2_ADVERTISEMENT.name:
        yield "l2-interfaces", {"spec": {"interfaces": obj["spec"].get("interfaces")}}
        yield "l2-node-selector", {"spec": {"nodeSelectors": obj["spec"].get("nodeSelectors")}}
    else:
        yield option, obj


def _check_juju_label(config: Config, owner: Owner) -> None:
    """Refuse a pod label that would make Juju mistake MetalLB's pods for the charm's units."""
    for layer in (*config.layers[SPEAKER], *config.layers[CONTROLLER]):
        is_unit = layer.values.get("labels", {}).get("app.kubernetes.io/name") == owner.application
        if is_unit and config.namespace == owner.model:
            fault = "app.kubernetes.io/name would make Juju take these pods for its units"
            raise ConfigError(layer.source, fault, "use another label")
