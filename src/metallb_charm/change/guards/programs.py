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
    if (
        not is_changing
        or plan.is_in_force
        or not (unmet := _unmet(plan.desired, plan.network_after))
    ):
        return
    known = _unmet(accepted, plan.network_now) if (accepted := plan.accepted()) else []
    yield from (
        replace(problem, option=plan.patching_options) for problem in unmet if problem not in known
    )


def _unmet(desired: Desired, network: Sequence[Obj]) -> list[Problem]:
    speaker, controller = Component(desired.speaker), Component(desired.controller)
    found = [
        *requirements.of_speaker(speaker, controller, network),
        *requirements.of_controller(controller),
    ]
    for program in (speaker, controller):
        unpatched = components.find(desired.config.override, program.role)
        found += requirements.of_image(
            program, unpatched.release if unpatched else Release(desired.config.release)
        )
    return found
