"""Blocking a patch or an override with which the speaker or the controller could not work."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...kube.objects import Obj
from ...metallb import components, requirements
from ...metallb.components import Component
from ...metallb.releases import Release
from ...problems import Problem
from ...render import Desired
from ..plan import Plan


def holds(plan: Plan) -> Iterator[Problem]:
    """Block a charm config whose pods would start but not work, e.g. speakers without hostNetwork.

    A fault that the config in force has too does not block: it passed or was forced before, and
    repairs must go on.
    """
    is_changing = plan.changes_network or any(
        map(plan.changes_pod_template, (plan.speaker, plan.controller))
    )
    if not is_changing or plan.is_in_force:
        return
    unmet = list(_unmet_requirements(plan.desired, plan.network_after))
    accepted = plan.accepted() if unmet else None
    old = list(_unmet_requirements(accepted, plan.network_now)) if accepted else []
    yield from (replace(new, option=plan.patching_options) for new in unmet if new not in old)


def _unmet_requirements(desired: Desired, network: Sequence[Obj]) -> Iterator[Problem]:
    """Yield a problem for each thing that the wanted speaker or controller needs but would lack.

    That includes an image of the same MetalLB release as the manifest.
    """
    speaker, controller = Component(desired.speaker), Component(desired.controller)
    yield from requirements.unmet_by_speaker(speaker, controller, network)
    yield from requirements.unmet_by_controller(controller)
    for program in (speaker, controller):
        overriding = components.find(desired.config.override, program.role)
        manifest_release = overriding.release if overriding else Release(desired.config.release)
        yield from requirements.image_mismatches(program, manifest_release)
