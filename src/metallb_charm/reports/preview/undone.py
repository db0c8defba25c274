"""The options that `manifest-patches` cancels, as by replacing a list that they added to."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ... import catalogue
from ...kube.objects import key
from ...metallb import components
from ...metallb.components import Component
from ...problems import Problem
from ...render import Desired, placement, render

_FLAGS = {
    "log-level": "log-level",
    "load-balancer-class": "lb-class",
    "ignore-exclude-lb": "ignore-exclude-lb",
}


def cancelled_options(desired: Desired) -> Iterator[Problem]:
    """Yield a warning for each option whose effect on a workload a patch cancels."""
    patched = [
        w for w in components.among(desired.manifest) if w.role and key(w.obj) in desired.patched
    ]
    if not patched:
        return
    unpatched = render(replace(desired.config, patches=(), network_documents=()), desired.owner)
    for after in patched:
        before = components.find(unpatched.manifest, after.role)
        for option in dict.fromkeys(_cancelled_options(desired, before, after)):
            yield catalogue.OPTION_UNDONE.problem(after.role, option=option)


def _cancelled_options(desired: Desired, before: Component, after: Component) -> Iterator[str]:
    """Yield the options that take effect in the unpatched workload but not in the patched one."""
    for layer in desired.option_layers(after.obj):
        asked = placement.as_template(layer)
        if _contains(before.template, asked) and not _contains(after.template, asked):
            yield layer.source
    for option, flag in _FLAGS.items():
        is_asked_for = before.flag(flag) not in (None, "info")
        if is_asked_for and after.flag(flag) != before.flag(flag):
            yield option
    config = desired.config
    if config.registry and not after.container["image"].startswith(f"{config.registry}/"):
        yield "image-registry"
    if not _contains(
        after.pod.get("imagePullSecrets", []), [{"name": n} for n in config.pull_secrets]
    ):
        yield "image-pull-secrets"


def _contains(whole: Any, part: Any) -> bool:
    """Return whether every field and list item of `part` is in `whole`, at any depth."""
    if isinstance(part, dict):
        return all(_contains((whole or {}).get(field), value) for field, value in part.items())
    if isinstance(part, list):
        return all(any(_contains(item, wanted) for item in whole or []) for wanted in part)
    return bool(whole == part)
