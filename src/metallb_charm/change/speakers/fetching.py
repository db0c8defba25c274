"""Pre-pulling new images before any speaker stops.

The fetcher is a temporary DaemonSet whose containers use the new images and idle. A failed pull
then costs no speaker, and a speaker's restart takes a second.
"""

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
_COPIED_POD_FIELDS = (
    *("nodeSelector", "tolerations", "affinity"),
    *("imagePullSecrets", "serviceAccountName", "securityContext"),
    *("hostNetwork", "priorityClassName"),
)
# A DaemonSet restarts a container that exits, and the speaker's image has no shell. So the speaker
# blocks on reading its kubeconfig, which it does before it opens a port or sends a request.
_IDLE_SPEAKER = {
    "args": [
        *(f"--{flag}=none" for flag in ("log-level", "namespace", "node-name")),
        f"--kubeconfig={NEVER_ENDING_FILE}",
    ],
    "stdin": True,
}
_IDLE = {"command": ["sleep", "2147483647"]}


def stage(move: Move, fetcher: Obj | None) -> Stage:
    """Return the stage that applies `fetcher`, the pre-pull DaemonSet, and awaits its pulls."""
    if not fetcher:
        return Stage("")
    plan, nodes = move.plan, move.nodes
    pulling = (nodes.target | nodes.started) & plan.prediction(Workload(fetcher)).names
    # A node without a speaker need not be awaited, unless all stop at once and it must take over.
    awaited = pulling if move.is_all_at_once else ((pulling & nodes.occupied) or pulling)
    writes = applying([fetcher] if plan.differs(fetcher) else [])
    return Stage("fetching images", writes, [Wait(Until.FETCHED, fetcher, awaited)])


def fetcher(move: Move) -> Obj | None:
    """Return the DaemonSet that pre-pulls the new images, or None if none is needed.

    None too if no speaker runs or is starting, or if the operator has overridden the block
    `fetch-refused`, which means going ahead without a pre-pull.
    """
    plan = move.plan
    images = _images_to_pull(move)
    is_waived = plan.record and catalogue.FETCH_REFUSED.code in plan.record.consent
    if not images or not (plan.speakers.started_pods or move.nodes.occupied) or is_waived:
        return None
    daemon_set = _idle_daemon_set(plan, images)
    # Speakers replaced before MetalLB's resources change may restart on outgoing nodes too.
    restarts_on_old_nodes = move.in_two_steps and move.replaces_before_resources
    leaving = move.nodes.started - move.nodes.placed if restarts_on_old_nodes else frozenset()
    nodes = move.nodes.placed | leaving
    # A quota may have no room for a pod on every node, so pull only where a failure would
    # silence an address, and on those outgoing nodes.
    if plan.snapshot.listed(QUOTA, plan.namespace):
        nodes = move.irreplaceable | leaving
    if nodes != move.nodes.placed:
        if not nodes:
            return None
        daemon_set = forms.on_nodes(daemon_set, nodes, plan.speakers.oldest.obj, replace=True)
    # On a full node, a Pending fetcher pod would take the room that the speaker's restart frees.
    if full := full_nodes(plan):
        annotation = {ownership.FULL_NODES: " ".join(sorted(full))}
        return with_metadata(forms.off_nodes(daemon_set, full), "annotations", annotation)
    return daemon_set


def key_in(plan: Plan) -> Key:
    """Return the kind, namespace and name of the DaemonSet that pre-pulls images."""
    return Key(DAEMON_SET.name, plan.namespace, NAME)


def live_fetcher(plan: Plan) -> Workload:
    """Return the live DaemonSet that pre-pulls images, which is falsy if there is none."""
    return Workload(plan.installation.objects.get(key_in(plan), {}))


def full_nodes(plan: Plan) -> frozenset[str]:
    """Return the nodes on which the scheduler has found no room for an image pre-pull pod.

    The pre-pull DaemonSet is then taken off such a node, so an annotation on it remembers the node.
    """
    live = live_fetcher(plan)
    pods = plan.snapshot.pods_of(live) if live else []
    pending = filter(scheduling.lacks_room, pods)
    annotated = annotations(live.obj).get(ownership.FULL_NODES, "").split()
    return frozenset([*annotated, *map(scheduling.node_of, pending)])


def _images_to_pull(move: Move) -> set[str]:
    """Return the images of each restarting DaemonSet with a new image, pull secret or affinity."""
    plan = move.plan
    images: set[str] = set()
    for wanted in map(Component, move.daemon_sets):
        old = Component(plan.live(wanted.obj))
        if not old and key(wanted.obj) == key(plan.speaker.obj):
            old = plan.running_speaker or plan.speakers.lasting_pods[0]
        if old and plan.changes_pod_template(wanted) and _may_fail_to_start(old, wanted):
            images |= wanted.images
    return images


def _may_fail_to_start(old: Component, wanted: Component) -> bool:
    """Return whether `wanted` changes `old`'s pull secrets, or adds an image or a pod affinity."""
    return (
        not wanted.images <= old.images
        or wanted.pod.get("imagePullSecrets") != old.pod.get("imagePullSecrets")
        or any(rule not in _pod_affinity_terms(old) for rule in _pod_affinity_terms(wanted))
    )


def _pod_affinity_terms(workload: Workload) -> list[Obj]:
    """Return the required pod affinity and anti-affinity terms that a pre-pull pod can test.

    Anti-affinity is left out if the workload's pods repel each other, as they would that pod.
    """
    kinds = ["podAffinity"]
    if not scheduling.anti_affinity_keys(workload):
        kinds.append("podAntiAffinity")
    return [term for kind in kinds for term in dig(workload.pod, "affinity", kind, REQUIRED) or []]


def _idle_daemon_set(plan: Plan, images: Collection[str]) -> Obj:
    """Return a DaemonSet that pre-pulls `images`, with one idle container for each.

    It copies the speaker's placement, security settings and labels, so that the scheduler and
    admission policies treat both alike. Left out are the labels of the speaker's selector, and the
    pod anti-affinity of speakers that repel each other.
    """
    speaker = plan.speaker
    pod = {f: copy.deepcopy(speaker.pod[f]) for f in _COPIED_POD_FIELDS if f in speaker.pod}
    if scheduling.anti_affinity_keys(speaker):  # the running speakers would repel it
        del pod["affinity"]["podAntiAffinity"]
    pod["containers"] = [_idle_container(plan, n, image) for n, image in enumerate(sorted(images))]
    pod |= {"automountServiceAccountToken": False, "terminationGracePeriodSeconds": 0}
    selector = {"app": NAME}
    extra = {k: v for k, v in labels(speaker.template).items() if k not in speaker.pod_labels}
    template = {"metadata": {"labels": extra | selector}, "spec": pod}
    spec = {"selector": {"matchLabels": selector}, "template": template}
    return forms.all_at_once({**header(DAEMON_SET, NAME, plan.namespace), "spec": spec})


def _idle_container(plan: Plan, number: int, image: str) -> Obj:
    """Return a container that pulls `image` and then idles, with all capabilities dropped."""
    speaker = plan.speaker.container
    resources = speaker.get("resources", {})
    # Request nothing, so as to fit on a busy node, unless a LimitRange may set a minimum.
    if resources and not plan.snapshot.listed(LIMIT_RANGE, plan.namespace):
        resource_names = [*resources.get("requests", {}), *resources.get("limits", {})]
        resources = {**resources, "requests": dict.fromkeys(resource_names, "0")}
    idling = _IDLE_SPEAKER if image == speaker["image"] else _IDLE
    context = {**speaker.get("securityContext", {}), "capabilities": {"drop": ["ALL"]}}
    named_image = {"name": f"image-{number}", "image": image}
    return {**named_image, **idling, "resources": resources, "securityContext": context}
