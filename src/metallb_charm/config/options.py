"""The charm's options, parsed once into a frozen value. Nothing later reads raw config."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from .. import bundle, documents
from ..errors import ConfigError, Invalid
from ..kube.objects import Obj
from ..metallb import components
from ..metallb.addresses import Range
from ..metallb.components import CONTROLLER, SPEAKER
from ..metallb.releases import Release
from ..words import cut, suggestion
from . import override
from .layers import Layer
from .spellings import addresses, pairs, pod_fields, settings, shorthand, tolerations

T = TypeVar("T")
Options = Mapping[str, object]
_BUNDLES_FRR_K8S = (0, 16, 1)

# Placement option, less its `speaker-` or `controller-` prefix: the Layer field that it fills,
# its parser, and the parent keys that it may be pasted with.
_PLACEMENT: dict[str, tuple[str, Callable[..., Any], tuple[str, ...]]] = {
    "node-selector": ("node_selector", pairs.selector, ("nodeSelector", "matchLabels")),
    "tolerations": ("tolerations", tolerations.parse, ()),
    "affinity": ("affinity", pod_fields.affinity, ()),
    "topology-spread": ("spread", pod_fields.topology_spread, ("topologySpreadConstraints",)),
    "pod-labels": ("labels", pairs.labels, ("podLabels", "labels")),
    "pod-annotations": ("annotations", pairs.annotations, ("podAnnotations", "annotations")),
    "priority-class": ("priority_class", settings.object_name, ("priorityClassName",)),
    "resources": ("resources", pod_fields.resources, ()),
}


@dataclass(frozen=True)
class Config:
    """What the operator asked for."""

    layers: Mapping[str, tuple[Layer, ...]]  # for the speaker and for the controller
    speaker_on_control_plane: bool
    ignore_exclude_lb: bool
    inherit_constraints: bool

    namespace: str
    release: str
    bgp_backend: str  # of the bundled manifest; an override has its own
    registry: str
    pull_secrets: tuple[str, ...]
    log_level: str
    load_balancer_class: str
    override: tuple[Obj, ...]
    patches: tuple[Any, ...]  # typed later, by the objects that they name

    iprange: tuple[Range, ...]
    l2_interfaces: tuple[str, ...]
    l2_node_selector: Mapping[str, str]
    network_documents: tuple[Any, ...]  # typed later, by the release's own CRDs
    passwords_secret: str


def parse(options: Options) -> Config:
    """Parse every option, or raise ConfigError for the first that is wrong."""
    for option in options:
        if option not in bundle.defaults():
            hint = suggestion(option, bundle.defaults())
            raise ConfigError(cut(option, 60), f"is not an option; {hint}")

    def read(option: str, parser: Callable[..., T], *arguments: object) -> T:
        try:
            text = documents.clean(str(options.get(option, "")))
            default = str(bundle.defaults()[option])
            return parser(default if default and not shorthand.words(text) else text, *arguments)
        except Invalid as problem:
            raise ConfigError(option, problem) from None

    def layers(role: str) -> tuple[Layer, ...]:
        found = []
        for stem, (field, parser, parents) in _PLACEMENT.items():
            for option, outer in ((stem, ()), (f"{role}-{stem}", (role,))):
                if option in bundle.defaults():
                    value = read(option, parser, (*outer, *parents, stem, option))
                    found += [Layer(option, **{field: value})] if value else []
        return tuple(found)

    read("keep-on-removal", settings.boolean)  # used by removal alone, which needs no Config
    config = Config(
        layers={SPEAKER: layers(SPEAKER), CONTROLLER: layers(CONTROLLER)},
        speaker_on_control_plane=read("speaker-on-control-plane", settings.boolean),
        ignore_exclude_lb=read("ignore-exclude-lb", settings.boolean),
        inherit_constraints=read("inherit-constraints", settings.boolean),
        namespace=read("namespace", settings.namespace),
        release=read("metallb-release", settings.release, list(bundle.releases())),
        bgp_backend=read("bgp-backend", settings.bgp_backend),
        registry=read("image-registry", settings.registry),
        pull_secrets=read("image-pull-secrets", settings.object_names, ["imagePullSecrets"]),
        log_level=read("log-level", settings.log_level),
        load_balancer_class=read("load-balancer-class", settings.load_balancer_class),
        override=read("manifest-override", override.parse),
        patches=read("manifest-patches", _resources),
        iprange=read("iprange", addresses.parse, ["addresses", "iprange"]),
        l2_interfaces=read("l2-interfaces", settings.interfaces, ["interfaces"]),
        l2_node_selector=read("l2-node-selector", pairs.selector, ["nodeSelector", "matchLabels"]),
        network_documents=read("network-config", _resources),
        passwords_secret=read("bgp-passwords", settings.secret_uri),
    )
    if not config.iprange and (config.l2_interfaces or config.l2_node_selector):
        option = "l2-interfaces" if config.l2_interfaces else "l2-node-selector"
        raise ConfigError(option, "applies to the iprange pool; set iprange, or unset this")
    if config.bgp_backend == settings.FRR_K8S:
        _check_frr_k8s(config)
    return config


def _check_frr_k8s(config: Config) -> None:
    if config.override:
        if components.find(config.override, SPEAKER).backend != settings.FRR_K8S:
            problem = "frr-k8s cannot be added to a manifest-override"
            raise ConfigError("bgp-backend", f"{problem}; unset one of the two")
    elif not Release(config.release).is_from(_BUNDLES_FRR_K8S):
        problem = f"frr-k8s is not bundled for {config.release}"
        raise ConfigError("bgp-backend", f"{problem}; set metallb-release=v0.16.1 first")


def _resources(text: str) -> tuple[Any, ...]:
    return tuple(documents.flatten(documents.load_all(text)))


def trial(text: str) -> dict[str, str]:
    """The options that `preview` is asked to try."""
    try:
        return from_map(documents.load(documents.clean(text)) or {})
    except Invalid as problem:
        raise ConfigError("config", problem) from None


def from_map(value: Any) -> dict[str, str]:
    """Options from a loaded YAML map. A value may be nested YAML in place of a string."""
    if not isinstance(value, dict):
        raise Invalid("must be a YAML map of options, such as {node-selector: edge=true}")
    return {option: _as_text(item) for option, item in value.items()}


def _as_text(value: Any) -> str:
    if documents.is_null(value):
        return ""
    return str(value) if isinstance(value, str) else documents.dump(value)
