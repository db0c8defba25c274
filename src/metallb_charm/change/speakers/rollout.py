"""The stages that move and replace running speakers, and any DaemonSet that goes with them."""

from ...kube.objects import Obj, filter_kinds, key, spec
from ...kube.scheduling import NodeNames, node_of, predict
from ...kube.workloads import Workload
from ...metallb.kinds import L2_ADVERTISEMENT
from .. import forms, waiting
from ..plan import Plan
from ..steps import Stage, Until, Wait, Write, applying, deleting
from . import keeping
from .move import Move

_FIRST_STEP = "moving speakers, step 1 of 2: starting the new ones"
_SECOND_STEP = "moving speakers, step 2 of 2: stopping the old ones"


def let_forget(move: Move) -> Stage:
    """For half a minute, speakers remember one that has left, and only it can take that back.

    It does not if another that starts with it greets it first, and then two nodes answer.
    """
    plan, live = move.plan, move.plan.running_speaker
    if not (move.is_relevant and move.restarts and waiting.is_just_edited(live)):
        return Stage("")
    starting = move.nodes.target - {pod.node for pod in plan.speakers.lasting_pods}
    if (
        len(starting) < 2
        or not plan.addressed
        or not filter_kinds(plan.network_after, L2_ADVERTISEMENT)
    ):
        return Stage("")
    nodes = move.plan.snapshot.nodes_named(starting)
    if not any(
        predict(earlier, nodes).eligible for earlier in keeping.earlier_forms(plan, live)[:3]
    ):
        return Stage("")
    if move.announcing.silenced(
        move.announcing.after, move.announcing.before
    ):  # too urgent to wait
        return Stage("")
    # An earlier rollout would meanwhile replace pods that are to stay.
    is_rolling = live.replaces_pods and not plan.is_updated(live.obj)
    halt = {"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}}}
    writes = [Write("patch", live.obj, halt)] if is_rolling else []
    name = "waiting to bring back speakers that have just stopped"
    return Stage(name, writes, [Wait(Until.FORGOTTEN, live.obj)])


def widen(move: Move) -> Stage:
    """Start speakers on the new nodes, and leave those on the old ones untouched."""
    plan = move.plan
    if not (move.needs_overlap and move.nodes.arriving):
        return Stage("")
    waits = [_serving(move, obj, move.nodes.arriving) for obj in move.daemon_sets]
    if not move.restarts:
        return Stage("starting the speakers", waits=waits)
    wide = [_on_old_and_new_nodes(move, obj, replace=False) for obj in move.daemon_sets]
    writes = applying(filter(plan.differs, wide))
    # Nothing else would replace a pod that an earlier config left broken on a new node.
    sound = {pod.name for pod in keeping.as_good_as_new(plan, wide[-1])}
    unready = move.nodes.arriving - move.nodes.ready
    for pod in plan.speakers.lasting_pods:
        if node_of(pod) in unready and pod.name not in sound:
            writes.append(Write("delete", pod.obj))
    return Stage(_FIRST_STEP, writes, waits)


def listen(move: Move) -> Stage:
    """Running speakers hide a fault in a new configuration, and restarted ones fall silent."""
    plan = move.plan
    if not (move.starts_speakers and plan.changes_network) or move.goes_first:
        return Stage("")
    waits = [Wait(Until.CONTENT, plan.speaker.obj)]
    advertisements = filter_kinds(plan.changed_network, L2_ADVERTISEMENT)
    if any(spec(obj).get("interfaces") for obj in advertisements):
        waits.insert(0, Wait(Until.QUIET, plan.speaker.obj))
    return Stage("checking that the speakers accept the configuration", waits=waits)


def replace(move: Move) -> list[Stage]:
    """One DaemonSet at a time, or two nodes could be without BGP at once."""
    plan = move.plan
    if move.in_two_steps and not move.goes_first:
        return []  # the second step replaces them
    stages = [stage for obj in move.daemon_sets for stage in _replace_one(move, obj)]
    if move.goes_first and move.nodes.arriving:
        waits = [_serving(move, plan.speaker.obj, move.nodes.arriving)]
        stages.append(Stage("starting the speakers", waits=waits))
    return stages


def narrow(move: Move) -> list[Stage]:
    """Stop speakers on the old nodes, now that the new ones announce."""
    is_left = move.replaces_on_old_nodes if move.goes_first else move.in_two_steps
    daemon_sets = move.daemon_sets if is_left else []
    return [stage for obj in daemon_sets for stage in _roll(move, _SECOND_STEP, obj)]


def _replace_one(move: Move, obj: Obj) -> list[Stage]:
    plan, name = move.plan, f"replacing {key(obj).name} pods"
    if move.replaces_on_old_nodes:
        return _roll(
            move, name, _on_old_and_new_nodes(move, obj, replace=True), move.nodes.old_and_new
        )
    if (
        obj == plan.speaker.obj
        and move.keeps_disputed_nodes
        and move.nodes.target - move.nodes.disputed
    ):
        elsewhere, nodes = (
            forms.off_nodes(obj, move.nodes.disputed),
            move.nodes.placed - move.nodes.disputed,
        )
        return [*_roll(move, f"{name} on other nodes", elsewhere, nodes), *_roll(move, name, obj)]
    if not plan.differs(obj) and plan.is_updated(obj) and not move.backend.switches_backend:
        return []
    is_held_back = not Workload(plan.live(obj)).replaces_pods and plan.restarts(Workload(obj))
    if move.in_two_steps or is_held_back:
        name = _SECOND_STEP
    elif not move.restarted(obj) and keeping.is_allowed(plan, obj):
        name = f"moving {key(obj).name} pods"
    return _roll(move, name, obj)


def _roll(move: Move, name: str, obj: Obj, nodes: NodeNames | None = None) -> list[Stage]:
    """Write a DaemonSet, and replace those of its pods on `nodes` that are not as good as new."""
    plan, keep = move.plan, []
    if keeping.is_allowed(plan, obj):
        nodes = plan.prediction(Workload(obj)).names if nodes is None else nodes
        relabelling = keeping.relabelling(plan, obj, nodes)
        # Under `OnDelete`, an added node would get the new key ahead of the rest.
        is_at_once = key(obj) == key(plan.speaker.obj) and move.is_all_at_once
        if relabelling or (keeping.changes_placement(plan, obj) and not is_at_once):
            held_back = applying(filter(plan.differs, [forms.on_delete(obj)]))
            keep = [
                Stage(name, held_back, [Wait(Until.OBSERVED, obj)]),
                Stage(f"keeping the {key(obj).name} pods that stay", relabelling),
            ]
            name = name if move.restarted(obj) else "finishing the move"
    # FRR has to be up before the speakers that rely on it.
    is_needed = move.backend.switches_backend and key(obj) != key(plan.speaker.obj)
    form = _at_its_pace(move, obj)
    writes = applying([form] if keep or plan.differs(form) else [])
    rolled = Wait(Until.READY if is_needed else Until.UPDATED, obj)
    if not _is_stalled_by_absent_nodes(plan, form):
        return [*_let_age(move, name, form), *keep, Stage(name, writes, [rolled])]
    written = Stage(name, writes, [Wait(Until.OBSERVED, obj)])
    next_pod = [] if writes else _replace_next_pod(plan, name, form)
    return [*_let_age(move, name, form), *keep, written, *next_pod, Stage(name, waits=[rolled])]


def _is_stalled_by_absent_nodes(plan: Plan, daemon_set: Obj) -> bool:
    """Return whether nodes that are off for maintenance use up all of `maxUnavailable`."""
    absent, wanted = plan.installation.absent_nodes, Workload(daemon_set)
    if not (absent and wanted.replaces_pods) or plan.speakers.down - absent:
        return False
    pods = plan.snapshot.pods_of(wanted)
    unavailable = absent.intersection(node_of(pod) for pod in pods if not pod.is_ready)
    return len(unavailable) >= max(wanted.max_unavailable(len(plan.prediction(wanted).names)), 1)


def _replace_next_pod(plan: Plan, name: str, daemon_set: Obj) -> list[Stage]:
    """Take the stalled rolling update's next step: delete one old pod, once all others are ready.

    A higher `maxUnavailable` would stop two serving speakers at once when the node came back.
    """
    live, absent = Workload(plan.live(daemon_set)), plan.installation.absent_nodes
    present = [pod for pod in plan.snapshot.pods_of(live) if pod.node not in absent]
    old = [pod for pod in present if pod.is_ready and not plan.snapshot.is_up_to_date(pod, live)]
    nodes = predict(live, plan.snapshot.nodes).names - absent
    all_ready = Wait(Until.SERVING, daemon_set, nodes, spec(daemon_set).get("minReadySeconds", 0))
    step = Stage(name, deleting(pod.obj for pod in old[:1]), [all_ready])
    return [Stage(name, waits=[all_ready]), step] if old else []


def _let_age(move: Move, name: str, form: Obj) -> list[Stage]:
    """Pods younger than a new `minReadySeconds` count as unavailable, and would all go at once."""
    plan, seconds = move.plan, spec(form).get("minReadySeconds", 0)
    if seconds <= spec(plan.live(form)).get("minReadySeconds", 0) or not move.restarted(form):
        return []
    pods = filter(Workload(form).selects, plan.snapshot.pods(plan.namespace))
    young = frozenset(pod.node for pod in pods if pod.is_ready and not pod.is_ready_since(seconds))
    return [Stage(name, waits=[Wait(Until.SERVING, form, young, seconds)])] if young else []


def _at_its_pace(move: Move, daemon_set: Obj) -> Obj:
    """Return the form that it has for as long as old pods are left."""
    plan, paced = move.plan, forms.paced(daemon_set, move.backend.seconds_to_route)
    is_speaker = key(daemon_set) == key(plan.speaker.obj)
    if is_speaker and move.is_all_at_once:
        return forms.all_at_once(daemon_set)
    is_slow = move.backend.is_slow_to_route if is_speaker else move.backend.seconds_to_route
    if not is_slow or (not plan.differs(paced) and plan.is_updated(daemon_set)):
        return daemon_set
    return paced if move.restarted(daemon_set) else daemon_set


def _serving(move: Move, daemon_set: Obj, nodes: NodeNames) -> Wait:
    return Wait(Until.SERVING, daemon_set, nodes, move.backend.seconds_to_route)


def _on_old_and_new_nodes(move: Move, obj: Obj, *, replace: bool) -> Obj:
    live = move.plan.running_speaker or move.plan.speakers.oldest
    return forms.on_nodes(obj, move.nodes.old_and_new, live.obj, replace=replace)
