"""Values that are pasted with their parent keys, from Helm values or from a pod's YAML."""

from functools import cache
from typing import Any

from .. import documents
from ..errors import Invalid
from ..metallb.components import CONTROLLER, SPEAKER
from . import pod_options
from .spellings import shorthand

NOTHING = ("null", "Null", "NULL", "~", "<none>")  # as YAML and `kubectl describe` say it
_ROLES = (SPEAKER, CONTROLLER)
_OTHER_PARENTS = {
    "speaker-on-control-plane": (SPEAKER, "tolerateMaster"),
    "ignore-exclude-lb": (SPEAKER, "ignoreExcludeLB"),
    "image-pull-secrets": ("imagePullSecrets",),
    "log-level": (SPEAKER, CONTROLLER, "logLevel"),
    "load-balancer-class": ("loadBalancerClass",),
    "iprange": ("addresses",),
    "l2-interfaces": ("interfaces",),
    "l2-node-selector": ("nodeSelector", "matchLabels"),
}
# These are parents above a map only: `metallb` is the chart as a subchart, and a likely label.
_ABOVE_MAPS = ("metallb", "spec", "template", "metadata")
_ALSO_LABELS = (*_ROLES, "labels", "annotations")  # as in `speaker: edge`
_HELM_KEYS = frozenset(
    """speaker controller imagePullSecrets loadBalancerClass enabled logLevel tolerateMaster
    ignoreExcludeLB image resources nodeSelector tolerations affinity priorityClassName labels
    podAnnotations runtimeClassName securityContext serviceAccount livenessProbe readinessProbe
    strategy updateStrategy memberlist excludeInterfaces frr""".split()  # noqa: SIM905
)


def bare(option: str, text: str) -> str:
    """Return the text without its parent keys. Helm values that belong elsewhere are refused."""
    try:
        value = shorthand.or_yaml(text)
    except Invalid:
        return text  # it may not be YAML at all, which the option's own parser knows
    above: list[str] = []
    while isinstance(value, dict) and len(value) == 1:
        ((key, inner),) = value.items()
        if not _is_parent(option, key, inner):
            break
        above.append(key)
        value = inner
    if isinstance(value, dict) and _is_helm_values(value, above):
        raise _helm_refusal(option, value, above)
    if not above:
        return text
    is_quoted_null = value and not documents.is_null(value) and value in NOTHING
    return documents.dump(value) if is_quoted_null else documents.as_text(value)


@cache
def _parents() -> dict[str, tuple[str, ...]]:
    parents = dict(_OTHER_PARENTS)
    for field in pod_options.FIELDS:
        keys = (field.name, field.option, *field.other_parents)
        for role in _ROLES:
            for option in field.options(role):
                parents[option] = keys if option == field.option else (role, *keys)
    return parents


def _is_parent(option: str, key: str, inner: Any) -> bool:
    if key in _ABOVE_MAPS:
        return isinstance(inner, dict)
    if key in _ALSO_LABELS and isinstance(inner, str) and "=" not in inner:
        return False
    return key.lower() in (parent.lower() for parent in (option, *_parents().get(option, ())))


def _is_helm_values(value: dict[str, Any], above: list[str]) -> bool:
    """Return whether a map is Helm values. One key such as `image` may only be a label."""
    keys = _HELM_KEYS & value.keys()
    if any(not isinstance(value[key], str) for key in keys):
        return True
    if above:
        return bool(keys) and above[-1].lower() in (*_ROLES, "metallb")
    return len(keys) == len(value) > 1 and not all(key.islower() for key in keys)


def _helm_refusal(option: str, value: dict[str, Any], above: list[str]) -> Invalid:
    role = next((name for name in _ROLES if name in above or option.startswith(name)), "")
    options = list(dict.fromkeys(_options_for(value, role))) or ["the other options"]
    if option in options:
        return Invalid("is a block of Helm values", f"split it into {', '.join(options)}")
    own = next((key for key in _parents().get(option, ()) if key not in _ROLES), option)
    return Invalid(f"is Helm values, with no {own} of its own", f"use {', '.join(options)}")


def _options_for(values: dict[str, Any], role: str) -> list[str]:
    """Return the option that each of these Helm values belongs in."""
    options = []
    for key, inner in values.items():
        if key in _ROLES and isinstance(inner, dict) and inner:
            options += _options_for(inner, key)
        elif key != "enabled":
            fitting = [option for option, keys in _parents().items() if key in keys]
            for_role = [option for option in fitting if role in _parents()[option]]
            options.append(min(for_role or fitting, key=len, default="manifest-patches"))
    return options
