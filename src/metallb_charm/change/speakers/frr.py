"""The stages that keep routes while speakers come to rely on FRR-K8s, or cease to.

A speaker writes its node's FRRConfiguration, through a webhook that fails closed. FRR keeps the
session for as long as that exists, and a router takes no second one from the same node.
"""

from collections.abc import Iterable

from ... import ownership
from ...kube.kinds import POD
from ...kube.objects import Obj, filter_kinds, header, name, now, owner_references, spec
from ...live.record import Risk, Trial
from ...metallb import components, frr
from ...metallb.components import FRR_CLEANER, FRR_K8S
from ...metallb.kinds import FRR_CONFIGURATION, NODE_STATE, PEER
from ...metallb.releases import FRR_RETRIES
from ...ownership import ASKED_AT
from ..steps import Stage, Until, Wait, Write, applying, deleting
from .move import Move

_HANDING_OVER = "handing FRR's sessions over"


def await_webhook(move: Move) -> list[Stage]:
    """A speaker that starts while it is down gets no session."""
    plan = move.plan
    is_needed = plan.speaker.backend == FRR_K8S and filter_kinds(plan.network_after, PEER)
    if not (is_needed and move.starts_speakers):
        return []
    serving = [w.obj for w in components.among(plan.manifest) if w.bundled_name == FRR_CLEANER]
    trial = header(FRR_CONFIGURATION, "dry-run", plan.namespace)
    trial["spec"] = {"nodeSelector": {"matchLabels": {f"{ownership.PREFIX}no-node": ""}}}
    title = "waiting for FRR-K8s's webhook"
    return [
        Stage(title, waits=[Wait(Until.READY, obj) for obj in serving]),
        Stage(title, rehearses=applying([trial])),
    ]


def tie_to_speakers(move: Move) -> Stage:
    """Kubernetes then deletes a node's FRRConfiguration just as its last such speaker stops.

    That takes the webhook, whose failure may be the very reason for the change.
    """
    pods = move.plan.speakers.started_pods if move.restarts or move.backend.loses_frr_k8s else []
    last = [
        pod
        for pod in pods
        if pod.backend == FRR_K8S
        and (move.backend.loses_frr_k8s or pod.node not in move.nodes.placed)
    ]
    written, writes = _of_speakers(move) if last else {}, []
    for pod in last:
        obj, uid = written.get(frr.configuration_name(pod.node)), pod.obj["metadata"]["uid"]
        owner = {"apiVersion": POD.api_version, "kind": POD.name, "name": pod.name, "uid": uid}
        if obj and owner not in owner_references(obj):
            writes.append(Write("relabel", obj, {"metadata": {"ownerReferences": [owner]}}))
    return Stage(_HANDING_OVER, writes, is_optional=True)


def hand_over_the_rest(move: Move) -> Stage:
    """One node at a time. Its speaker restarts, or it would try again only minutes later."""
    written = _of_speakers(move) if move.backend.loses_frr_k8s else {}
    for pod in move.plan.speakers.started_pods if written else ():
        obj = written.get(frr.configuration_name(pod.node))
        if obj and not pod.has_frr and not owner_references(obj):
            speaker = move.plan.speaker.obj
            waits = [Wait(Until.QUIET, speaker), Wait(Until.READY, speaker)]
            return Stage(_HANDING_OVER, deleting([obj, pod.obj]), waits)
    return Stage("")


def left_behind(move: Move) -> list[Obj]:
    """Return the FRRConfigurations that no speaker will look after."""
    return list(_of_speakers(move).values()) if move.backend.loses_frr_k8s else []


def _of_speakers(move: Move) -> dict[str, Obj]:
    found = move.plan.snapshot.listed(FRR_CONFIGURATION, move.plan.namespace)
    return {name(obj): obj for obj in found if ownership.is_made_by_metallb(obj)}


def questions(nodes: Iterable[str]) -> list[Write]:
    """Return the writes that have FRR-K8s report the sessions of these nodes."""
    change = {"metadata": {"annotations": {ASKED_AT: now()}}}
    return [Write("patch", header(NODE_STATE, node), change) for node in nodes]


def hurried_peers(move: Move, trial: Trial | None) -> list[Obj]:
    """Return the peers on trial, for FRR to call again every few seconds until the trial ends.

    It would wait 30 s: too long to tell a slow router from a wrong setting, or to go back in time.
    """
    plan = move.plan
    if not (trial and Risk.SESSIONS in trial.at_risk) or move.backend.other_sorts:
        return []
    has_field = plan.speaker.backend == FRR_K8S and plan.speaker.release.is_from(FRR_RETRIES)
    if not has_field or plan.installation.frr_configurations:  # which would have to agree
        return []
    return [
        peer for peer in filter_kinds(plan.changed_network, PEER) if "connectTime" not in spec(peer)
    ]


def in_a_hurry(peer: Obj) -> Obj:
    return {**peer, "spec": {**spec(peer), "connectTime": "2s"}}
