"""What an adoption would lose or upgrade."""

import copy
import json
from collections.abc import Iterator, Sequence
from typing import Any

from .. import bundle, ownership
from ..change.plan import Plan
from ..kube import selectors
from ..kube.defaults import split_image, without_defaults
from ..kube.objects import SERVICE, Kind, Obj, key, labels, spec
from ..kube.quantities import amount
from ..metallb import components, flags
from ..metallb.components import CONTROLLER, SPEAKER, Component
from ..redact import HIDDEN, looks_secret, masked
from ..render import Desired
from ..words import cut
from .foreign import Foreign

_POD_MONITOR = Kind("monitoring.coreos.com/v1", "PodMonitor", "podmonitors")
_NAMED_LISTS = ("containers", "initContainers", "env", "ports", "volumes", "volumeMounts")
_OBVIOUS_STEPS = ("spec", "template", "containers", "args", SPEAKER, CONTROLLER)


def warnings(plan: Plan) -> list[str]:
    """For `preview`. There are none once everything is this application's."""
    found = (plan.inventory.objects[each] for each in sorted(plan.inventory.ours))
    theirs = [obj for obj in found if not plan.desired.owner.owns(obj)]
    sources = sorted(filter(None, set(map(ownership.gitops_source, theirs))))
    releases = sorted({labels(record)["name"] for record in plan.inventory.helm_records})
    return [
        *(f"{each} would put back what adopt replaces; stop its syncing first" for each in sources),
        *(f"Helm would forget the release {each}, and all else that it holds" for each in releases),
        *changes(theirs, plan.desired),
        *_lost_targets(plan),
    ]


def changes(running: Sequence[Obj], desired: Desired) -> list[str]:
    """A line for each thing that these workloads have, and that the desired ones would not."""
    foreign, ours = Foreign(running), Foreign(desired.manifest)
    if not foreign.main:
        return []
    lines = list(_of_installation(foreign, ours))
    backend = bundle.backends(foreign.bundled_release)[-1]
    losses: list[str] = []
    for bundled in components.among(bundle.objects(foreign.bundled_release, backend)):
        job = bundled.job
        if job in foreign.workloads and job in ours.workloads:
            theirs, wanted = foreign.restated(bundled), without_defaults(ours.workloads[job])
            forms = (without_defaults(bundled), theirs, wanted)
            usual, old, new = (_tree(_with_named_flags(form, bundled)) for form in forms)
            losses += (f"{job}: {loss}" for loss in _losses(usual, old, new, ()))
    losses += _of_frr_mode(foreign.main, ours.main)
    if losses:
        losses.append("`metallb-charm import` prints a config that keeps what it can of these")
    return lines + losses


def _lost_targets(plan: Plan) -> Iterator[str]:
    """Services and monitors that find the old pods by labels that ours do not have."""
    if not plan.predecessors:
        return
    old = [labels(each.template) for each in plan.predecessors]
    new = [labels(each.template) for each in (plan.speaker, plan.controller)]
    monitors = plan.snapshot.listed(_POD_MONITOR, plan.namespace, if_defined=True)
    for obj in (*plan.snapshot.listed(SERVICE, plan.namespace), *monitors):
        given = spec(obj).get("selector") or {}
        selector = [given if obj in monitors else {"matchLabels": given}]
        before, after = (any(selectors.selects(selector, p) for p in pods) for pods in (old, new))
        if given and before and not after and key(obj) not in plan.inventory.ours:
            yield f"{key(obj)} would select no pod; select app=metallb, or relate metrics-endpoint"


def _of_installation(foreign: Foreign, ours: Foreign) -> Iterator[str]:
    if foreign.release.version != ours.release.version:
        yield f"MetalLB {foreign.release} would become {ours.release}"
    if foreign.main.backend != ours.main.backend:
        yield f"the BGP backend {foreign.main.backend} would become {ours.main.backend}"
    for role in (SPEAKER, CONTROLLER):
        if role not in foreign.workloads:
            yield f"no {role} runs now, and one would be added"


def _of_frr_mode(theirs: Component, ours: Component) -> Iterator[str]:
    """No bundled manifest has these containers, so only their resources can be judged."""
    if theirs.backend == ours.backend == "frr":
        wanted = {each["name"]: each.get("resources") for each in ours.containers}
        for each in theirs.containers:
            if each is not theirs.container and each["name"] in wanted:
                old, new = each.get("resources") or None, wanted[each["name"]]
                losses = _losses(None, old, new, (each["name"], "resources"))
                yield from (f"{SPEAKER}: {loss}" for loss in losses)


def _with_named_flags(workload: Obj, bundled: Component) -> Obj:
    """A copy in which `args` is a map of flags. A sidecar may not read flags, so it is left."""
    result = Component(copy.deepcopy(workload))
    programs = {container["name"] for container in bundled.containers}
    for container in result.containers:
        if container["name"] in programs and (given := flags.read(container)):
            flags.remove_all(container)
            container["args"] = {f"--{flag}": value for flag, value in given.items()}
    return result.obj


def _tree(value: Any, field: str = "") -> Any:
    """The same value, with a name for each item of a list that an operator adds to."""
    if field == "image":  # without the tag, since the release has a line of its own
        repository, _, digest = split_image(value)
        return f"{repository}@{digest}" if digest else repository
    if field == "tolerations":
        return {json.dumps(each, sort_keys=True): {} for each in value}
    if field in _NAMED_LISTS:
        return {str(each.get("name")): each.get("value") or _tree(each) for each in value}
    if isinstance(value, dict) and field not in ("labels", "annotations", "nodeSelector", "args"):
        return {name: _tree(item, name) for name, item in value.items()}
    return value


def _losses(usual: Any, old: Any, new: Any, path: tuple[str, ...]) -> Iterator[str]:
    """Only what differs from the usual is the operator's. The rest comes with a release."""
    is_amount = path[-2:-1] in (("requests",), ("limits",))
    if old in (usual, new) or (is_amount and amount(old) == amount(new)):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        usual = usual if isinstance(usual, dict) else {}
        for name in {**old, **new}:
            yield from _losses(usual.get(name), old.get(name), new.get(name), (*path, name))
        return
    where = ".".join(step for step in path if step not in _OBVIOUS_STEPS)
    if old is None:
        yield f"{where} is not set now, and would be"
    elif old == {}:
        yield f"{where} would be lost"
    elif new is None:
        yield f"{where} {_shown(path, old)} would be lost"
    else:
        yield f"{where} {_shown(path, old)} would become {_shown(path, new)}"


def _shown(path: tuple[str, ...], value: object) -> str:
    shown = HIDDEN if looks_secret(value, path) else masked(value, path)
    return cut(shown if isinstance(shown, str) else json.dumps(shown), 80)
