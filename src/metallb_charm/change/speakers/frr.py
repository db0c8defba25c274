"""The stages that keep BGP routes while speakers switch to or from FRR-K8s.

A speaker writes its node's FRRConfiguration, through a webhook that fails closed. FRR keeps the BGP
session for as long as that object exists, and a router takes no second session from the same node.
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
    """Return the stages that wait until FRR-K8s's webhook accepts a dry run of an FRRConfiguration.

    A speaker that starts while the webhook is down cannot write its own, and gets no BGP session.
    """
    plan = move.plan
    is_needed = plan.speaker.backend == FRR_K8S and filter_kinds(plan.network_after, PEER)
    if not (is_needed and move.starts_speakers):
        return []
    webhooks = [w.obj for w in components.among(plan.manifest) if w.bundled_name == FRR_CLEANER]
    probe = header(FRR_CONFIGURATION, "dry-run", plan.namespace)
    probe["spec"] = {"nodeSelector": {"matchLabels": {f"{ownership.PREFIX}no-node": ""}}}
    title = "waiting for FRR-K8s's webhook"
    return [
        Stage(title, waits=[Wait(Until.READY, obj) for obj in webhooks]),
        Stage(title, rehearses=applying([probe])),
    ]


def set_pod_owners(move: Move) -> Stage:
    """Return the stage that makes a speaker pod own its FRRConfiguration, if it has no successor.

    That is where the node loses its speaker, or FRR-K8s is dropped. Kubernetes then deletes the two
    together, which frees the BGP session. The stage may fail without stopping the change: it needs
    FRR-K8s's webhook, whose failure may be the very reason for the change.
    """
    may_stop_speakers = move.has_new_template or move.backend.loses_frr_k8s
    pods = move.plan.speakers.started_pods if may_stop_speakers else []
    last_on_node = [
        pod
        for pod in pods
        if pod.backend == FRR_K8S
        and (move.backend.loses_frr_k8s or pod.node not in move.nodes.placed)
    ]
    configurations = _speaker_configurations(move) if last_on_node else {}
    writes = []
    for pod in last_on_node:
        obj, uid = configurations.get(frr.configuration_name(pod.node)), pod.obj["metadata"]["uid"]
        owner = {"apiVersion": POD.api_version, "kind": POD.name, "name": pod.name, "uid": uid}
        if obj and owner not in owner_references(obj):
            writes.append(Write("relabel", obj, {"metadata": {"ownerReferences": [owner]}}))
    return Stage(_HANDING_OVER, writes, is_optional=True)


def hand_over_the_rest(move: Move) -> Stage:
    """Return the stage that moves one more node's BGP sessions from FRR-K8s to its native speaker.

    It deletes an FRRConfiguration that `set_pod_owners` could not give an owner. It deletes the
    speaker pod too, which would otherwise retry the session only minutes later.
    """
    configurations = _speaker_configurations(move) if move.backend.loses_frr_k8s else {}
    if not configurations:
        return Stage("")
    for pod in move.plan.speakers.started_pods:
        obj = configurations.get(frr.configuration_name(pod.node))
        if obj and not pod.has_frr and not owner_references(obj):
            speaker = move.plan.speaker.obj
            waits = [Wait(Until.QUIET, speaker), Wait(Until.READY, speaker)]
            return Stage(_HANDING_OVER, deleting([obj, pod.obj]), waits)
    return Stage("")


def left_behind(move: Move) -> list[Obj]:
    """Return the speakers' FRRConfigurations if the change drops FRR-K8s, for deletion."""
    return list(_speaker_configurations(move).values()) if move.backend.loses_frr_k8s else []


def _speaker_configurations(move: Move) -> dict[str, Obj]:
    """Return the live FRRConfigurations that speakers wrote, by name."""
    configurations = move.plan.snapshot.listed(FRR_CONFIGURATION, move.plan.namespace)
    return {name(obj): obj for obj in configurations if ownership.is_made_by_metallb(obj)}


def status_refresh_writes(nodes: Iterable[str]) -> list[Write]:
    """Return the patches that make FRR-K8s report the BGP sessions of these nodes afresh."""
    change = {"metadata": {"annotations": {ASKED_AT: now()}}}
    return [Write("patch", header(NODE_STATE, node), change) for node in nodes]


def fast_retry_peers(move: Move, trial: Trial | None) -> list[Obj]:
    """Return the changed BGPPeers that get a short `connectTime` until their sessions are back.

    FRR would retry only after 30 s: too late to tell a slow router from a wrong setting, or to undo
    the change promptly. Empty unless `trial` (the change being verified) resets BGP sessions, and
    the speakers stay on one FRR-K8s release that has the field. A peer's own value is kept.
    """
    plan = move.plan
    if not (trial and Risk.SESSIONS in trial.at_risk) or move.backend.other_variants:
        return []
    has_field = plan.speaker.backend == FRR_K8S and plan.speaker.release.is_at_least(FRR_RETRIES)
    # Any other FRRConfiguration for the same peer would need the same `connectTime`.
    if not has_field or plan.installation.frr_configurations:
        return []
    return [
        peer for peer in filter_kinds(plan.changed_network, PEER) if "connectTime" not in spec(peer)
    ]


def with_fast_retry(peer: Obj) -> Obj:
    """Return a copy of a BGPPeer whose session FRR retries every two seconds."""
    return {**peer, "spec": {**spec(peer), "connectTime": "2s"}}
