"""Holding a patch or an override with which MetalLB's programs could not work."""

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
    """What is in force already was accepted or forced, and its repair must not wait."""
    is_changing = plan.changes_network or any(map(plan.restarts, (plan.speaker, plan.controller)))
    if not is_changing or plan.is_in_force:
        return
    unmet = list(_unmet(plan.desired, plan.network_after))
    accepted = plan.accepted() if unmet else None
    known = list(_unmet(accepted, plan.network_now)) if accepted else []
    yield from (replace(new, option=plan.patching_options) for new in unmet if new not in known)


def _unmet(desired: Desired, network: Sequence[Obj]) -> Iterator[Problem]:
    speaker, controller = Component(desired.speaker), Component(desired.controller)
    yield from requirements.unmet_by_speaker(speaker, controller, network)
    yield from requirements.unmet_by_controller(controller)
    for program in (speaker, controller):
        overriding = components.find(desired.config.override, program.role)
        manifest = overriding.release if overriding else Release(desired.config.release)
        yield from requirements.image_mismatches(program, manifest)
