"""Trying the nodes ahead of the speakers, with a DaemonSet that pulls their images and idles."""

import copy
from collections.abc import Collection

from ... import catalogue, ownership
from ...kube import scheduling
from ...kube.kinds import DAEMON_SET, LIMIT_RANGE, QUOTA
from ...kube.objects import Key, Obj, annotations, dig, header, key, labels, with_metadata
from ...kube.scheduling import REQUIRED
from ...kube.workloads import Workload
from ...metallb.components import NEVER_ENDING_FILE, Component
from .. import forms
from ..plan import Plan
from ..steps import Stage, Until, Wait, applying
from .move import Move

NAME = "metallb-image-fetch"
_AS_THE_SPEAKER = (
    *("nodeSelector", "tolerations", "affinity"),
    *("imagePullSecrets", "serviceAccountName", "securityContext"),
    *("hostNetwork", "priorityClassName"),
)
# A DaemonSet restarts what ends, and the speaker's image has no shell. So the speaker is left
# waiting for a kubeconfig, which it reads before it opens a port or sends a request.
_IDLE_SPEAKER = {
    "args": [
        *(f"--{flag}=none" for flag in ("log-level", "namespace", "node-name")),
        f"--kubeconfig={NEVER_ENDING_FILE}",
    ],
    "stdin": True,
}
_IDLE = {"command": ["sleep", "2147483647"]}


def stage(move: Move, fetcher: Obj | None) -> Stage:
    """Return the stage after which a speaker's restart takes a second, and not a whole pull."""
    if not fetcher:
        return Stage("")
    able = (move.nodes.target | move.nodes.started) & move.plan.prediction(Workload(fetcher)).names
    # A new node has no speaker to lose, unless all stop at once and it has to take over.
    nodes = able if move.is_all_at_once else (able & move.nodes.occupied) or able
    writes = applying(filter(move.plan.differs, [fetcher]))
    return Stage("fetching images", writes, [Wait(Until.FETCHED, fetcher, nodes)])


def fetcher(move: Move) -> Obj | None:
    """Return the DaemonSet, if there is anything to try."""
    plan = move.plan
    images = _untried_images(move)
    is_waived = plan.record and catalogue.FETCH_REFUSED.code in plan.record.consent
    if not images or not (plan.speakers.started_pods or move.nodes.occupied) or is_waived:
        return None
    placed = _daemon_set(plan, images)
    # Speakers that go first are replaced on the nodes that they are about to leave, too.
    temporary = (
        move.nodes.started - move.nodes.placed
        if move.in_two_steps and move.goes_first
        else frozenset()
    )
    nodes = move.nodes.placed | temporary
    # A quota may have no room for a pod on every node, so try only those that need it.
    if plan.snapshot.listed(QUOTA, plan.namespace):
        nodes = move.irreplaceable | temporary
    if nodes != move.nodes.placed:
        if not nodes:
            return None
        placed = forms.on_nodes(placed, nodes, move.plan.speakers.oldest.obj, replace=True)
    # A pod that waits for room would take the room that a speaker's restart frees.
    if full := full_nodes(plan):
        note = {ownership.FULL_NODES: " ".join(sorted(full))}
        return with_metadata(forms.off_nodes(placed, full), "annotations", note)
    return placed


def key_in(plan: Plan) -> Key:
    return Key(DAEMON_SET.name, plan.namespace, NAME)


def live_fetcher(plan: Plan) -> Workload:
    return Workload(plan.installation.objects.get(key_in(plan), {}))


def full_nodes(plan: Plan) -> frozenset[str]:
    """Return the nodes on which the scheduler has found no room for the fetcher's pod."""
    live = live_fetcher(plan)
    pending = filter(scheduling.lacks_room, plan.snapshot.pods_of(live) if live else ())
    noted = annotations(live.obj).get(ownership.FULL_NODES, "").split()
    return frozenset([*noted, *map(scheduling.node_of, pending)])


def _untried_images(move: Move) -> set[str]:
    plan = move.plan
    images: set[str] = set()
    for wanted in map(Component, move.daemon_sets):
        old = Component(plan.live(wanted.obj))
        if not old and key(wanted.obj) == key(plan.speaker.obj):
            old = plan.running_speaker or plan.speakers.lasting_pods[0]
        if old and plan.restarts(wanted) and _may_fail_to_start(old, wanted):
            images |= wanted.images
    return images


def _may_fail_to_start(old: Component, wanted: Component) -> bool:
    """Return whether its image may stop it, or the pods that it must be near or apart from."""
    return (
        not wanted.images <= old.images
        or wanted.pod.get("imagePullSecrets") != old.pod.get("imagePullSecrets")
        or any(rule not in _pod_rules(old) for rule in _pod_rules(wanted))
    )


def _pod_rules(workload: Workload) -> list[Obj]:
    kinds = ["podAffinity"]
    if not scheduling.anti_affinity_keys(workload):
        kinds.append("podAntiAffinity")
    return [term for kind in kinds for term in dig(workload.pod, "affinity", kind, REQUIRED) or []]


def _daemon_set(plan: Plan, images: Collection[str]) -> Obj:
    """Like the speaker wherever a policy or the scheduler may look, but for its selector."""
    speaker = plan.speaker
    pod = {f: copy.deepcopy(speaker.pod[f]) for f in _AS_THE_SPEAKER if f in speaker.pod}
    if scheduling.anti_affinity_keys(speaker):  # the running speakers would repel it
        del pod["affinity"]["podAntiAffinity"]
    pod["containers"] = [_container(plan, n, image) for n, image in enumerate(sorted(images))]
    pod |= {"automountServiceAccountToken": False, "terminationGracePeriodSeconds": 0}
    selector = {"app": NAME}
    extra = {k: v for k, v in labels(speaker.template).items() if k not in speaker.pod_labels}
    template = {"metadata": {"labels": extra | selector}, "spec": pod}
    given = {"selector": {"matchLabels": selector}, "template": template}
    return forms.all_at_once({**header(DAEMON_SET, NAME, plan.namespace), "spec": given})


def _container(plan: Plan, number: int, image: str) -> Obj:
    speaker = plan.speaker.container
    resources = speaker.get("resources", {})
    # A LimitRange may set a minimum.
    if resources and not plan.snapshot.listed(LIMIT_RANGE, plan.namespace):
        named = [*resources.get("requests", {}), *resources.get("limits", {})]
        resources = {**resources, "requests": dict.fromkeys(named, "0")}  # it fits on a full node
    run = _IDLE_SPEAKER if image == speaker["image"] else _IDLE
    context = {**speaker.get("securityContext", {}), "capabilities": {"drop": ["ALL"]}}
    named_image = {"name": f"image-{number}", "image": image}
    return {**named_image, **run, "resources": resources, "securityContext": context}
