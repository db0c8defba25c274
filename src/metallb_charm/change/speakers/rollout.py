"""The stages that start, replace and stop the pods of the speaker and FRR-K8s DaemonSets.

Which function writes the wanted nodeSelector depends on the `Move`:

- `replace`, if the old speakers need not wait for those on new nodes, as when a selector narrows.
- `narrow`, if they must wait (`in_two_steps`), as from `zone=a` to `zone=b`. First `widen` spreads
  the DaemonSet over both zones.
- `replace` after `widen`, if the speakers also go before MetalLB's resources change
  (`replaces_before_resources`). If the outgoing nodes need new pods too (`replaces_on_old_nodes`),
  `replace` keeps those nodes, and `narrow` follows.

Where running pods can be kept, `_roll` writes the DaemonSet twice: first under `OnDelete`.

A function whose stage is not needed returns `Stage("")`, which `Order.stages` leaves out.
"""

from ...kube.objects import Obj, dig, filter_kinds, key, spec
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


def await_memberlist_expiry(move: Move) -> Stage:
    """Return the stage that waits 40 s before speakers return to nodes that they have just left.

    Memberlist still marks such a speaker dead. If two return together, one can stay left out, and
    two nodes then answer on layer 2. A change that ends an outage does not wait.
    """
    plan, live = move.plan, move.plan.running_speaker
    is_changing = move.affects_running_speakers and move.has_new_template
    if not (is_changing and waiting.is_just_edited(live)):
        return Stage("")
    starting = move.nodes.target - {pod.node for pod in plan.speakers.lasting_pods}
    may_split = len(starting) >= 2 and plan.services_with_addresses
    if not (may_split and filter_kinds(plan.network_after, L2_ADVERTISEMENT)):
        return Stage("")
    nodes = plan.snapshot.nodes_named(starting)
    recent_templates = keeping.earlier_revisions(plan, live)[:3]
    if not any(predict(earlier, nodes).eligible for earlier in recent_templates):
        return Stage("")
    announcing = move.announcing
    # Compared in reverse: the Services that are silent now, and that the change brings back.
    if announcing.silenced(announcing.after, announcing.before):
        return Stage("")
    # An earlier rollout would meanwhile replace pods that are to stay.
    is_rolling = live.replaces_pods and not plan.is_updated(live.obj)
    halt = {"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}}}
    writes = [Write("patch", live.obj, halt)] if is_rolling else []
    name = "waiting to bring back speakers that have just stopped"
    return Stage(name, writes, [Wait(Until.MEMBERLIST_EXPIRED, live.obj)])


def remove_absent_speakers(move: Move) -> Stage:
    """Return the stage that force-deletes the speaker pods on nodes that are off for maintenance.

    A starting speaker dials each speaker pod's IP in turn, and answers for every address until one
    replies. An IP that is down costs 3 to 10 s, and its kubelet cannot finish a normal deletion.
    """
    absent = move.plan.installation.absent_nodes
    if not (absent and move.starts_speakers):
        return Stage("")
    dialled = (pod for pod in move.plan.speakers.pods if dig(pod.obj, "status", "podIP"))
    writes = [Write("force-delete", pod.obj) for pod in dialled if pod.node in absent]
    return Stage("removing the speakers of nodes that are off", writes)


def widen(move: Move) -> Stage:
    """Return step 1 of a move: start speakers on the new nodes, and wait until they serve.

    It writes the DaemonSets with no nodeSelector, pinned by name to the old and new nodes, under
    `OnDelete` so that no old pod restarts. `narrow` writes the wanted nodeSelector later, unless
    `replace` already has. If the template does not change, the stage only waits.
    """
    plan = move.plan
    if not (move.needs_overlap and move.nodes.arriving):
        return Stage("")
    arriving = move.nodes.arriving
    waits = [_until_serving(move, obj, arriving) for obj in move.daemon_sets]
    if not move.has_new_template:
        return Stage("starting the speakers", waits=waits)
    widened = [_on_old_and_new_nodes(move, obj, replace=False) for obj in move.daemon_sets]
    writes = applying(filter(plan.differs, widened))
    # Under `OnDelete`, an outdated and unready pod on a new node stays unless deleted here.
    current_pods = {pod.name for pod in keeping.pods_needing_no_restart(plan, widened[-1])}
    unready = arriving - move.nodes.ready
    for pod in plan.speakers.lasting_pods:
        if node_of(pod) in unready and pod.name not in current_pods:
            writes.append(Write("delete", pod.obj))
    return Stage(_FIRST_STEP, writes, waits)


def check_config_accepted(move: Move) -> Stage:
    """Return the stage that checks that running speakers accept the changed MetalLB resources.

    It comes before they restart: a running speaker keeps its last valid configuration, but a
    restarted one would announce nothing. It is empty if the speakers are replaced first.
    """
    plan = move.plan
    if not (move.starts_speakers and plan.changes_network) or move.replaces_before_resources:
        return Stage("")
    waits = [Wait(Until.CONFIG_ACCEPTED, plan.speaker.obj)]
    advertisements = filter_kinds(plan.changed_network, L2_ADVERTISEMENT)
    if any(spec(obj).get("interfaces") for obj in advertisements):
        waits.insert(0, Wait(Until.QUIET, plan.speaker.obj))
    return Stage("checking that the speakers accept the configuration", waits=waits)


def replace(move: Move) -> list[Stage]:
    """Return the stages that replace each DaemonSet's pods, or none if that is left to `narrow`.

    The DaemonSets roll one after another, or two nodes could be without BGP at once.
    """
    plan = move.plan
    if move.in_two_steps and not move.replaces_before_resources:
        return []  # the second step replaces them
    stages = [stage for obj in move.daemon_sets for stage in _replace_daemon_set(move, obj)]
    if move.replaces_before_resources and move.nodes.arriving:
        waits = [_until_serving(move, plan.speaker.obj, move.nodes.arriving)]
        stages.append(Stage("starting the speakers", waits=waits))
    return stages


def narrow(move: Move) -> list[Stage]:
    """Return step 2 of a move, if due: write the wanted nodeSelector, vacating outgoing nodes."""
    is_on_old_nodes = (
        move.replaces_on_old_nodes if move.replaces_before_resources else move.in_two_steps
    )
    daemon_sets = move.daemon_sets if is_on_old_nodes else []
    return [stage for obj in daemon_sets for stage in _roll(move, _SECOND_STEP, obj)]


def _replace_daemon_set(move: Move, obj: Obj) -> list[Stage]:
    """Return the stages that update the pods of the DaemonSet `obj`, if any are outdated."""
    plan, name = move.plan, f"replacing {key(obj).name} pods"
    if move.replaces_on_old_nodes:
        widened = _on_old_and_new_nodes(move, obj, replace=True)
        return _roll(move, name, widened, move.nodes.old_and_new)
    # Old and new speakers disagree on whether a `disputed` node may announce. So the speakers
    # leave those nodes, roll on the others, and then return.
    if obj == plan.speaker.obj and move.keeps_disputed_nodes:
        nodes = move.nodes
        if nodes.target - nodes.disputed:
            elsewhere = forms.off_nodes(obj, nodes.disputed)
            first = _roll(move, f"{name} on other nodes", elsewhere, nodes.placed - nodes.disputed)
            return [*first, *_roll(move, name, obj)]
    if not plan.differs(obj) and plan.is_updated(obj) and not move.backend.switches_backend:
        return []
    is_held_back = not Workload(plan.live(obj)).replaces_pods and plan.changes_pod_template(
        Workload(obj)
    )
    if move.in_two_steps or is_held_back:
        name = _SECOND_STEP
    elif not move.pods_to_replace(obj) and keeping.may_keep_pods(plan, obj):
        name = f"moving {key(obj).name} pods"
    return _roll(move, name, obj)


def _roll(move: Move, name: str, obj: Obj, nodes: NodeNames | None = None) -> list[Stage]:
    """Return the stages, called `name`, that write the DaemonSet `obj` and await its rollout.

    Pods on `nodes` (by default, all the DaemonSet's) whose template changes only in node placement
    are first relabelled as current, so that they keep running. If nodes that are off for
    maintenance stall the update, the stages delete the old pods one at a time.
    """
    plan, keep = move.plan, []
    if keeping.may_keep_pods(plan, obj):
        nodes = plan.prediction(Workload(obj)).names if nodes is None else nodes
        relabelling = keeping.relabelling(plan, obj, nodes)
        # Under `OnDelete`, an added node would get the new memberlist key ahead of the rest.
        is_at_once = key(obj) == key(plan.speaker.obj) and move.is_all_at_once
        if relabelling or (keeping.changes_placement(plan, obj) and not is_at_once):
            on_delete = forms.on_delete(obj)
            held_back = applying([on_delete] if plan.differs(on_delete) else [])
            keep = [
                Stage(name, held_back, [Wait(Until.OBSERVED, obj)]),
                Stage(f"keeping the {key(obj).name} pods that stay", relabelling),
            ]
            name = name if move.pods_to_replace(obj) else "finishing the move"
    # FRR has to be up before the speakers that rely on it.
    must_be_ready = move.backend.switches_backend and key(obj) != key(plan.speaker.obj)
    paced = _with_rollout_pace(move, obj)
    writes = applying([paced] if keep or plan.differs(paced) else [])
    rolled = Wait(Until.READY if must_be_ready else Until.UPDATED, obj)
    if not _is_stalled_by_absent_nodes(plan, paced):
        return [*_await_pod_age(move, name, paced), *keep, Stage(name, writes, [rolled])]
    written = Stage(name, writes, [Wait(Until.OBSERVED, obj)])
    next_pod = [] if writes else _replace_next_pod(plan, name, paced)
    return [
        *_await_pod_age(move, name, paced),
        *keep,
        written,
        *next_pod,
        Stage(name, waits=[rolled]),
    ]


def _is_stalled_by_absent_nodes(plan: Plan, daemon_set: Obj) -> bool:
    """Return whether nodes that are off for maintenance use up all of `maxUnavailable`.

    False if any other speaker's node is down too, since the rolling update should then stall.
    """
    absent, wanted = plan.installation.absent_nodes, Workload(daemon_set)
    if not (absent and wanted.replaces_pods) or plan.speakers.down - absent:
        return False
    pods = plan.snapshot.pods_of(wanted)
    unavailable = absent.intersection(node_of(pod) for pod in pods if not pod.is_ready)
    return len(unavailable) >= max(wanted.max_unavailable(len(plan.prediction(wanted).names)), 1)


def _replace_next_pod(plan: Plan, name: str, daemon_set: Obj) -> list[Stage]:
    """Return the stages that delete one outdated pod, once the DaemonSet's pods are ready.

    Nodes that are off for maintenance are skipped: they have stalled the rolling update. Raising
    `maxUnavailable` instead would stop two serving speakers at once when such a node came back.
    """
    live, absent = Workload(plan.live(daemon_set)), plan.installation.absent_nodes
    present = [pod for pod in plan.snapshot.pods_of(live) if pod.node not in absent]
    old = [pod for pod in present if pod.is_ready and not plan.snapshot.is_up_to_date(pod, live)]
    nodes = predict(live, plan.snapshot.nodes).names - absent
    all_ready = Wait(Until.SERVING, daemon_set, nodes, spec(daemon_set).get("minReadySeconds", 0))
    step = Stage(name, deleting(pod.obj for pod in old[:1]), [all_ready])
    return [Stage(name, waits=[all_ready]), step] if old else []


def _await_pod_age(move: Move, name: str, paced: Obj) -> list[Stage]:
    """Return a stage that waits until ready pods have been ready for `paced`'s `minReadySeconds`.

    It is needed if the DaemonSet `paced` raises that value and replaces pods: Kubernetes counts
    younger pods as unavailable, and would replace them all at once.
    """
    plan, seconds = move.plan, spec(paced).get("minReadySeconds", 0)
    live_seconds = spec(plan.live(paced)).get("minReadySeconds", 0)
    if seconds <= live_seconds or not move.pods_to_replace(paced):
        return []
    pods = filter(Workload(paced).selects, plan.snapshot.pods(plan.namespace))
    young = frozenset(pod.node for pod in pods if pod.is_ready and not pod.is_ready_for(seconds))
    return [Stage(name, waits=[Wait(Until.SERVING, paced, young, seconds)])] if young else []


def _with_rollout_pace(move: Move, daemon_set: Obj) -> Obj:
    """Return the DaemonSet with the update settings that it needs while old pods are left.

    Those are `maxUnavailable: 100%` if all speakers must restart together, or `minReadySeconds` if
    FRR needs time to send a node's routes before the next node loses its own.
    """
    plan, paced = move.plan, forms.paced(daemon_set, move.backend.seconds_to_route)
    is_speaker = key(daemon_set) == key(plan.speaker.obj)
    if is_speaker and move.is_all_at_once:
        return forms.all_at_once(daemon_set)
    # A restart of FRR-K8s's pod always drops its node's routes, and a speaker's only sometimes.
    is_slow = move.backend.is_slow_to_route if is_speaker else bool(move.backend.seconds_to_route)
    if not is_slow:
        return daemon_set
    has_finished_paced_rollout = not plan.differs(paced) and plan.is_updated(daemon_set)
    if has_finished_paced_rollout or not move.pods_to_replace(daemon_set):
        return daemon_set
    return paced


def _until_serving(move: Move, daemon_set: Obj, nodes: NodeNames) -> Wait:
    """Return a wait until a DaemonSet's pods on `nodes` are ready, and FRR has sent any routes."""
    return Wait(Until.SERVING, daemon_set, nodes, move.backend.seconds_to_route)


def _on_old_and_new_nodes(move: Move, daemon_set: Obj, *, replace: bool) -> Obj:
    """Return the DaemonSet without a nodeSelector, pinned by name to outgoing and wanted nodes.

    Without `replace`, its updateStrategy is `OnDelete`, so that no pod restarts.
    """
    live = move.plan.running_speaker or move.plan.speakers.oldest
    return forms.on_nodes(daemon_set, move.nodes.old_and_new, live.obj, replace=replace)
