"""The charm's options, parsed once into a frozen `Config`. No later code reads raw config.

config.yaml declares the options and their defaults. Most become one field of `Config`. An option
that sets a field of MetalLB's pods becomes a `Layer` instead: the option's name, with the pod field
and its value. For `node-selector="edge=true"`:

1. `_layers` finds the option in `pod_options.FIELDS`, in the row `NODE_SELECTOR`.
2. `_read` cleans the text and calls the row's parser, `spellings.pod_fields.selector`.
3. `Layer("node-selector", {"nodeSelector": {"edge": "true"}})` goes into `Config.layers`, for both
   the speaker and the controller.
4. `NodeSelectorAndTolerations` in `render/patches.py` merges each workload's layers, and writes the
   result to the `nodeSelector` of its pod template.
5. `Order.stages` in `change/stages.py` puts the workloads' writes in a safe order, and
   `_Executor._apply` in `change/execute.py` sends them with `Cluster.apply` of `kube/client.py`.
"""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from .. import bundle, documents
from ..errors import ConfigError, Invalid
from ..kube.objects import Obj
from ..metallb import components
from ..metallb.addresses import Range
from ..metallb.components import CONTROLLER, FRR_K8S, SPEAKER
from ..words import cut, suggestion
from . import limits, override, pasted, pod_options
from .layers import Layer
from .spellings import nodes, pod_fields, settings, shorthand

T = TypeVar("T")
Options = Mapping[str, object]

FILES = ("manifest-override", "manifest-patches", "network-config")


@dataclass(frozen=True)
class Config:
    """The parsed value of every option."""

    layers: Mapping[str, tuple[Layer, ...]]  # by role: a layer for each pod option that is set
    speaker_on_control_plane: bool
    ignore_exclude_lb: bool
    inherit_constraints: bool
    maintenance_nodes: tuple[str, ...]

    namespace: str
    release: str
    bgp_backend: str  # of the bundled manifest; an override has its own
    registry: str
    pull_secrets: tuple[str, ...]
    log_level: str
    load_balancer_class: str
    network_policies: bool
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
            raise ConfigError(cut(option, 60), "is not an option", hint)

    _read(options, "keep-on-removal", settings.boolean)  # only checked: removal needs no Config
    config = Config(
        layers={SPEAKER: _layers(options, SPEAKER), CONTROLLER: _layers(options, CONTROLLER)},
        speaker_on_control_plane=_read(options, "speaker-on-control-plane", settings.boolean),
        ignore_exclude_lb=_read(options, "ignore-exclude-lb", settings.boolean),
        inherit_constraints=_read(options, "inherit-constraints", settings.boolean),
        maintenance_nodes=maintenance_nodes(options),
        namespace=_read(options, "namespace", settings.namespace),
        release=_read(options, "metallb-release", settings.release),
        bgp_backend=_read(options, "bgp-backend", settings.bgp_backend),
        registry=_read(options, "image-registry", settings.registry),
        pull_secrets=_read(options, "image-pull-secrets", settings.object_names),
        log_level=_read(options, "log-level", settings.log_level),
        load_balancer_class=_read(options, "load-balancer-class", settings.load_balancer_class),
        network_policies=_read(options, "network-policies", settings.boolean),
        override=_read(options, "manifest-override", override.parse),
        patches=_read(options, "manifest-patches", _load_documents),
        iprange=_read(options, "iprange", settings.address_ranges),
        l2_interfaces=_read(options, "l2-interfaces", settings.interfaces),
        l2_node_selector=_read(options, "l2-node-selector", pod_fields.selector),
        network_documents=_read(options, "network-config", _load_documents),
        passwords_secret=_read(options, "bgp-passwords", settings.secret_uri),
    )
    if not config.iprange and (config.l2_interfaces or config.l2_node_selector):
        option = "l2-interfaces" if config.l2_interfaces else "l2-node-selector"
        raise ConfigError(option, "applies to the iprange pool", "set iprange, or unset this")
    if config.bgp_backend == FRR_K8S:
        _check_frr_k8s(config)
    limits.check_options(options)
    return config


def maintenance_nodes(options: Options) -> tuple[str, ...]:
    return _read(options, "maintenance-nodes", nodes.read)


def pod_fields_of(option: str, text: str) -> Obj:
    """Return the pod field that an option sets, such as {"annotations": {...}}, or else {}."""
    layers = (*_layers({option: text}, SPEAKER), *_layers({option: text}, CONTROLLER))
    return next((dict(layer.values) for layer in layers if layer.source == option), {})


def _read(options: Options, option: str, parser: Callable[[str], T]) -> T:
    """Parse one option's text. Raise a ConfigError that names the option if the text is invalid."""
    try:
        return parser(_text(option, options.get(option)))
    except Invalid as invalid:
        raise invalid.as_config_error(option) from None


def _layers(options: Options, role: str) -> tuple[Layer, ...]:
    """Return a Layer for each pod option that is set for this role, speaker or controller."""
    return tuple(
        Layer(option, {field.name: value})
        for field in pod_options.FIELDS
        for option in field.options(role)
        if (value := _read(options, option, field.parse))
    )


def _text(option: str, value: object) -> str:
    """Return an option's text without pasted parent keys, or its default if the text is empty."""
    text = documents.clean("" if value is None else str(value))
    if option in FILES:
        return text
    text = pasted.without_parent_keys(option, text)
    default = str(bundle.defaults()[option])
    if shorthand.uncommented(text) in pasted.NOTHING or (default and not shorthand.words(text)):
        return default
    return text


def _check_frr_k8s(config: Config) -> None:
    """Refuse `bgp-backend=frr-k8s` if the release or the `manifest-override` lacks FRR-K8s."""
    if config.override:
        if components.find(config.override, SPEAKER).backend != FRR_K8S:
            fault = "frr-k8s cannot be added to a manifest-override"
            raise ConfigError("bgp-backend", fault, "unset one of the two")
    elif FRR_K8S not in bundle.backends(config.release):
        fault = f"frr-k8s is not bundled for {config.release}"
        raise ConfigError("bgp-backend", fault, "set metallb-release=v0.16.1 first")


def _load_documents(text: str) -> tuple[Any, ...]:
    """Load YAML documents, with the items of any list as documents of their own."""
    return tuple(documents.flatten(documents.load_all(text)))


def trial(text: str) -> dict[str, str]:
    """Read the options that `preview` is to try: a YAML map, or words as for `juju config`."""
    try:
        text = documents.clean(text)
        if re.match(r"""\s*["']?[\w-]+=""", text):
            return _from_words(text)
        return from_map(documents.load(text) or {})
    except Invalid as invalid:
        raise invalid.as_config_error("config") from None


def _from_words(text: str) -> dict[str, str]:
    """Read `option=value` words, quoted as in a shell."""
    try:
        # A backslash at the end of a line leaves its newline behind.
        words = [word.lstrip("\n") for word in shlex.split(text) if word != "\n"]
    except ValueError:
        raise Invalid("has a quote that is not closed", "close it") from None
    options: dict[str, str] = {}
    # No word is repeated in a refusal, since it may be a piece of a password.
    for number, word in enumerate(words, 1):
        option, equals, value = word.partition("=")
        if not equals or (number > 1 and option not in bundle.defaults()):
            raise Invalid(f"word {number} is not option=value", "quote a value that has spaces")
        if option in options:
            raise Invalid(f"{option} is given twice", "keep one")
        if value.startswith("@"):
            raise Invalid(
                "an action cannot read @file", "give its text, or use metallb-charm preview"
            )
        options[option] = value
    return options


def from_map(value: Any) -> dict[str, str]:
    """Return the options in a loaded YAML map. A value may be nested YAML, not only a string."""
    if not isinstance(value, dict):
        raise Invalid("must be a YAML map of options, such as {node-selector: edge=true}")
    return {option: documents.as_text(item) for option, item in value.items()}
