"""What a speaker and a controller need in order to work, whatever a patch has made of them."""

from collections.abc import Iterator, Sequence

from .. import catalogue
from ..kube.objects import Obj, dig, filter_kinds
from ..problems import Problem
from .components import Component
from .kinds import L2_ADVERTISEMENT
from .releases import Release

_TOKEN_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"  # noqa: S105 - a path


def unmet_by_speaker(
    speaker: Component, controller: Component, network: Sequence[Obj]
) -> Iterator[Problem]:
    """Yield the settings of the speaker's pod that keep it from announcing."""
    if not speaker.pod.get("hostNetwork"):
        yield catalogue.NEEDS_HOST_NETWORK.problem()
    if speaker.is_daemon_set and speaker.pod.get("nodeName"):
        yield catalogue.NEEDS_OWN_NODE.problem()
    if controller and speaker.served_class != controller.served_class:
        classes = (program.served_class or "none" for program in (speaker, controller))
        yield catalogue.NEEDS_ONE_CLASS.problem(classes=" and ".join(classes))
    if filter_kinds(network, L2_ADVERTISEMENT) and not _has_net_raw(speaker):
        yield catalogue.NEEDS_NET_RAW.problem()
    yield from _missing_token(speaker)


def unmet_by_controller(controller: Component) -> Iterator[Problem]:
    """Yield the settings of the controller's pod that keep it from allocating addresses."""
    if controller.is_paused:
        yield catalogue.NEEDS_ALLOCATOR.problem()
    yield from _missing_token(controller)


def image_mismatches(program: Component, manifest: Release) -> Iterator[Problem]:
    """Yield a problem if the image and the manifest are of different minor versions.

    Flags, ports and RBAC differ between minor versions. A vendor's tag that is not v0.x is skipped.
    """
    minors = {release.version[:2] for release in (program.release, manifest)}
    if len(minors) > 1 and all(minor[:1] == (0,) for minor in minors):
        yield catalogue.NEEDS_OWN_IMAGE.problem(
            program.role, image=program.release, manifest=manifest
        )


def _missing_token(program: Component) -> Iterator[Problem]:
    """Yield a problem if the pod has no ServiceAccount token."""
    mounts = (
        mount["mountPath"].rstrip("/") for mount in program.container.get("volumeMounts") or []
    )
    if program.pod.get("automountServiceAccountToken") is False and _TOKEN_FOLDER not in mounts:
        yield catalogue.NEEDS_TOKEN.problem(program.role)


def _has_net_raw(speaker: Component) -> bool:
    """Return whether the speaker has NET_RAW: granted unless dropped, and usable only by root."""
    context = {
        **(speaker.pod.get("securityContext") or {}),
        **(speaker.container.get("securityContext") or {}),
    }

    def is_among(change: str) -> bool:
        named = dig(context, "capabilities", change) or []
        return any(name.upper().removeprefix("CAP_") in ("ALL", "NET_RAW") for name in named)

    is_granted = context.get("privileged") or is_among("add") or not is_among("drop")
    return bool(is_granted) and not context.get("runAsUser")
