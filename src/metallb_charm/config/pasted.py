"""Strips the parent keys from a value that was pasted from Helm values or from a pod's YAML.

For example, `speaker: {nodeSelector: {edge: "true"}}` is read as `{edge: "true"}`.
"""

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
# Keys that count as parents only if their value is a map: `metallb` is the name of a subchart, but
# also a likely label.
_ABOVE_MAPS = ("metallb", "spec", "template", "metadata")
_ALSO_LABELS = (*_ROLES, "labels", "annotations")  # as in `speaker: edge`
_HELM_KEYS = frozenset(
    """speaker controller imagePullSecrets loadBalancerClass enabled logLevel tolerateMaster
    ignoreExcludeLB image resources nodeSelector tolerations affinity priorityClassName labels
    podAnnotations runtimeClassName securityContext serviceAccount livenessProbe readinessProbe
    strategy updateStrategy memberlist excludeInterfaces frr""".split()  # noqa: SIM905
)


def without_parent_keys(option: str, text: str) -> str:
    """Return the text without its parent keys. Helm values that belong elsewhere are refused."""
    try:
        value = shorthand.or_yaml(text)
    except Invalid:
        return text  # perhaps not YAML at all; the option's own parser decides
    stripped_keys: list[str] = []
    while isinstance(value, dict) and len(value) == 1:
        ((key, inner),) = value.items()
        if not _is_parent(option, key, inner):
            break
        stripped_keys.append(key)
        value = inner
    if isinstance(value, dict) and _is_helm_values(value, stripped_keys):
        raise _helm_refusal(option, value, stripped_keys)
    if not stripped_keys:
        return text
    is_quoted_null = value and not documents.is_null(value) and value in NOTHING
    return documents.dump(value) if is_quoted_null else documents.as_text(value)


@cache
def _parents() -> dict[str, tuple[str, ...]]:
    """Return, for each option, the keys that its value may be pasted under."""
    parents = dict(_OTHER_PARENTS)
    for field in pod_options.FIELDS:
        keys = (field.name, field.option, *field.other_parents)
        for role in _ROLES:
            for option in field.options(role):
                parents[option] = keys if option == field.option else (role, *keys)
    return parents


def _is_parent(option: str, key: str, inner: Any) -> bool:
    """Return whether a map's only key is a parent to strip, and not part of the option's value."""
    if key in _ABOVE_MAPS:
        return isinstance(inner, dict)
    if key in _ALSO_LABELS and isinstance(inner, str) and "=" not in inner:
        return False
    return key.lower() in (parent.lower() for parent in (option, *_parents().get(option, ())))


def _is_helm_values(value: dict[str, Any], stripped_keys: list[str]) -> bool:
    """Return whether a map is Helm values. One key such as `image` may only be a label."""
    keys = _HELM_KEYS & value.keys()
    if any(not isinstance(value[key], str) for key in keys):
        return True
    if stripped_keys:
        return bool(keys) and stripped_keys[-1].lower() in (*_ROLES, "metallb")
    return len(keys) == len(value) > 1 and not all(key.islower() for key in keys)


def _helm_refusal(option: str, value: dict[str, Any], stripped_keys: list[str]) -> Invalid:
    """Return the error for a block of Helm values, which names the options to use instead."""
    role = next((name for name in _ROLES if name in stripped_keys or option.startswith(name)), "")
    options = list(dict.fromkeys(_options_for(value, role))) or ["the other options"]
    if option in options:
        return Invalid("is a block of Helm values", f"split it into {', '.join(options)}")
    expected_key = next((key for key in _parents().get(option, ()) if key not in _ROLES), option)
    return Invalid(
        f"is Helm values, with no {expected_key} of its own", f"use {', '.join(options)}"
    )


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
