"""The options that say as much of an installation as options can."""

from collections.abc import Iterator
from typing import Any

from .. import bundle
from ..kube.defaults import split_image, without_defaults
from ..kube.objects import Obj, annotations, labels
from ..metallb import components
from ..metallb.components import SPEAKER, Component
from ..redact import looks_secret
from .foreign import Foreign

Candidate = tuple[str, Any]  # an option and its value


def candidates(foreign: Foreign) -> Iterator[Candidate]:
    """Each may still be refused, and is then left to a patch."""
    usual = components.among(bundle.objects(foreign.bundled_release))
    theirs = {
        each.role: Component(foreign.restated(each))
        for each in usual
        if each.role in foreign.workloads
    }
    yield from _shared(list(theirs.values()))
    for each in usual:
        if each.role in theirs:
            found = _of_role(theirs[each.role], Component(without_defaults(each)))
            yield from ((f"{each.role}-{stem}", value) for stem, value in found.items() if value)
    if speaker := theirs.get(SPEAKER):
        usual_tolerations = components.find([each.obj for each in usual], SPEAKER).pod[
            "tolerations"
        ]
        if any(each not in speaker.pod.get("tolerations", []) for each in usual_tolerations):
            yield "speaker-on-control-plane", False
        if speaker.flag("ignore-exclude-lb") == "true":
            yield "ignore-exclude-lb", True


def _shared(programs: list[Component]) -> Iterator[Candidate]:
    """Options that set the same for both programs. Where they differ, the speaker's counts."""
    main = max(programs, key=lambda each: each.is_daemon_set)
    if (level := main.flag("log-level")) and level != bundle.defaults()["log-level"]:
        yield "log-level", level
    if main.served_class:
        yield "load-balancer-class", main.served_class
    registries = {
        split_image(each.container["image"])[0].removesuffix(f"/metallb/{each.role}")
        for each in programs
        if split_image(each.container["image"])[0].endswith(f"/metallb/{each.role}")
    }
    if len(registries) == 1 and registries != {"quay.io"}:
        yield "image-registry", registries.pop()
    secrets = (s["name"] for each in programs for s in each.pod.get("imagePullSecrets", []))
    if names := " ".join(dict.fromkeys(secrets)):
        yield "image-pull-secrets", names


def _of_role(theirs: Component, usual: Component) -> Obj:
    tolerated, usual_tolerations = (each.pod.get("tolerations", []) for each in (theirs, usual))
    if all(each in tolerated for each in usual_tolerations):
        tolerated = [each for each in tolerated if each not in usual_tolerations]
    return {
        "node-selector": _added(theirs.pod.get("nodeSelector", {}), usual.pod["nodeSelector"]),
        "tolerations": tolerated,
        "affinity": theirs.pod.get("affinity"),
        "topology-spread": theirs.pod.get("topologySpreadConstraints"),
        "priority-class": theirs.pod.get("priorityClassName"),
        "resources": theirs.container.get("resources"),
        "pod-labels": _added(labels(theirs.template), labels(usual.template)),
        "pod-annotations": _added(annotations(theirs.template), annotations(usual.template)),
    }


def _added(theirs: dict[str, str], usual: dict[str, str]) -> dict[str, str]:
    """Options only add. Another value for a key that the manifest has takes a patch."""
    return {k: v for k, v in theirs.items() if k not in usual and not looks_secret({k: v})}
