"""What an adoption would lose or upgrade."""

import copy
import json
from collections.abc import Iterator, Sequence
from typing import Any

from .. import bundle, catalogue, installer_marks
from ..change.plan import Plan
from ..kube import selectors
from ..kube.defaults import split_image
from ..kube.kinds import SERVICE, Kind
from ..kube.objects import Obj, key, labels, spec
from ..kube.quantities import amount
from ..metallb import components, flags
from ..metallb.components import CONTROLLER, SPEAKER, Component
from ..problems import Problem
from ..redact import HIDDEN, looks_secret, masked
from ..render import Desired
from ..words import cut
from .differences import Path, differences, value_at
from .foreign import ForeignMetalLB, plain

_POD_MONITOR = Kind("monitoring.coreos.com/v1", "PodMonitor", "podmonitors", may_lack_crd=True)
_OBVIOUS_STEPS = ("spec", "template", "containers", "args", SPEAKER, CONTROLLER)


def warnings(plan: Plan) -> list[Problem]:
    """Return `preview`'s warnings about adopting. There are none once everything is adopted."""
    objects = (
        plan.installation.objects[object_key] for object_key in sorted(plan.installation.ours)
    )
    theirs = [obj for obj in objects if not plan.desired.owner.owns(obj)]
    sources = sorted(filter(None, set(map(installer_marks.gitops_source, theirs))))
    releases = sorted({labels(record)["name"] for record in plan.installation.helm_records})
    is_canonical = releases and any(map(installer_marks.is_of_canonical_k8s, plan.network_now))
    return [
        *([catalogue.CANONICAL_K8S.problem()] if is_canonical else []),
        *map(catalogue.WOULD_SYNC_BACK.problem, sources),
        *map(catalogue.HELM_FORGETS.problem, releases),
        *(catalogue.SETTING_LOST.problem(change=line) for line in changes(theirs, plan.desired)),
        *_lost_targets(plan),
    ]


def changes(running: Sequence[Obj], desired: Desired) -> list[str]:
    """Return a line for each setting of the running workloads that the desired workloads lack."""
    foreign, ours = ForeignMetalLB(running), ForeignMetalLB(desired.manifest)
    if not foreign.main:
        return []
    lines = list(_installation_changes(foreign, ours))
    backend = bundle.backends(foreign.bundled_release)[-1]
    losses: list[str] = []
    for bundled in components.among(bundle.objects(foreign.bundled_release, backend)):
        bundled_name = bundled.bundled_name
        if bundled_name in foreign.workloads and bundled_name in ours.workloads:
            variants = (
                plain(bundled),
                foreign.restated(bundled),
                plain(ours.workloads[bundled_name]),
            )
            usual, old, new = (_with_settings_by_name(variant, bundled) for variant in variants)
            losses += (f"{bundled_name}: {loss}" for loss in _losses(usual, old, new))
    losses += _frr_mode_losses(foreign.main, ours.main)
    if losses:
        losses.append("`metallb-charm import` prints a config that keeps what it can of these")
    return lines + losses


def _lost_targets(plan: Plan) -> Iterator[Problem]:
    """Yield a warning for each Service or PodMonitor that selects their pods and not ours."""
    if not plan.predecessors:
        return
    old = [labels(workload.template) for workload in plan.predecessors]
    new = [labels(workload.template) for workload in (plan.speaker, plan.controller)]
    monitors = plan.snapshot.listed(_POD_MONITOR, plan.namespace)
    for obj in (*plan.snapshot.listed(SERVICE, plan.namespace), *monitors):
        raw_selector = spec(obj).get("selector") or {}
        selector = [raw_selector if obj in monitors else {"matchLabels": raw_selector}]
        before = any(selectors.selects(selector, pod) for pod in old)
        after = any(selectors.selects(selector, pod) for pod in new)
        if raw_selector and before and not after and key(obj) not in plan.installation.ours:
            yield catalogue.TARGET_LOST.problem(key(obj))


def _installation_changes(foreign: ForeignMetalLB, ours: ForeignMetalLB) -> Iterator[str]:
    """Yield a line for a change of release or BGP backend, and for each workload that is added."""
    if foreign.release.version != ours.release.version:
        yield f"MetalLB {foreign.release} would become {ours.release}"
    if foreign.main.backend != ours.main.backend:
        yield f"the BGP backend {foreign.main.backend} would become {ours.main.backend}"
    for role in (SPEAKER, CONTROLLER):
        if role not in foreign.workloads:
            yield f"no {role} runs now, and one would be added"


def _frr_mode_losses(theirs: Component, ours: Component) -> Iterator[str]:
    """Yield a line for each request or limit that an FRR mode container would lose.

    Nothing else is compared, since no bundled manifest has these containers.
    """
    if theirs.backend == ours.backend == "frr":
        wanted = {container["name"]: container.get("resources") for container in ours.containers}
        for container in theirs.containers:
            if container is not theirs.container and container["name"] in wanted:
                old, new = container.get("resources") or None, wanted[container["name"]]
                losses = _losses({}, {"resources": old}, {"resources": new})
                yield from (f"{SPEAKER}: {container['name']}.{loss}" for loss in losses)


def _with_settings_by_name(workload: Component, bundled: Component) -> Obj:
    """Return a copy with flags, variables and ports as maps by name, and images without tags."""
    result = copy.deepcopy(workload)
    programs = {container["name"] for container in bundled.containers}  # a sidecar's args stay
    for container in result.containers:
        if container["name"] in programs and (flag_values := flags.read(container)):
            flags.remove_all(container)
            container["args"] = {f"--{flag}": value for flag, value in flag_values.items()}
        for field in container.keys() & {"env", "ports"}:
            container[field] = {
                str(entry.get("name") or entry.get("containerPort")): entry.get("value") or entry
                for entry in container[field]
            }
        if "image" in container:  # without the tag, since the release has a line of its own
            repository, _, digest = split_image(container["image"])
            container["image"] = f"{repository}@{digest}" if digest else repository
    return result.obj


def _losses(usual: Obj, running: Obj, desired: Obj) -> Iterator[str]:
    """Yield a line for each setting of the operator's that the desired workload does not keep.

    `usual` is the bundled workload, which shows which of the running values nobody set.
    """
    for path, wanted, current in differences(desired, running):
        # A value that equals the bundled manifest's belongs to the release, not to the operator.
        is_operators = any(differences(value_at(usual, path), current, path))
        is_amount = path[-2:-1] in (("requests",), ("limits",))
        if is_operators and not (is_amount and amount(current) == amount(wanted)):
            yield _describe_loss(path, current, wanted)


def _describe_loss(path: Path, current: Any, wanted: Any) -> str:
    """Describe one setting that would be lost or changed."""
    steps = tuple(map(str, path))
    where = ".".join(step for step in steps if step not in _OBVIOUS_STEPS)
    if current is None:
        return f"{where} is not set now, and would be"
    if current == {} or steps[-2:-1] == ("tolerations",):  # the path already shows the value
        return f"{where} would be lost"
    if wanted is None:
        return f"{where} {_shown(steps, current)} would be lost"
    return f"{where} {_shown(steps, current)} would become {_shown(steps, wanted)}"


def _shown(path: tuple[str, ...], value: object) -> str:
    """Return a value as short text, with anything that looks secret hidden."""
    shown = HIDDEN if looks_secret(value, path) else masked(value, path)
    return cut(shown if isinstance(shown, str) else json.dumps(shown), 80)
