"""A diagnosis from reads of bounded size, chosen so that a whole outage shows in any cluster."""

from collections.abc import Sequence

from ..kube import scheduling, selectors
from ..kube.client import Cluster
from ..kube.objects import Obj, of_kind, spec
from ..live.snapshot import Snapshot
from ..live.speakers import SAMPLE_LOGS
from ..metallb.components import Component
from ..metallb.kinds import BGP_ADVERTISEMENT, L2_ADVERTISEMENT, PEER
from .services import Diagnosis


def diagnose(
    cluster: Cluster,
    objects: Sequence[Obj],
    speaker: Component,
    controller: Component,
    namespace: str,
) -> Diagnosis:
    """Read a sample with the nodes that could announce. Read all only if it can show nothing."""
    snapshot = Snapshot(cluster, sample=True)
    if not snapshot.has_all_nodes:
        placed = _asked_of_speakers(speaker)
        snapshot.focus_on(placed + _asked_of_announcers(objects))
        if not snapshot.focus:  # the speakers' own nodes then show why
            snapshot.add_matching(placed)
        elif not snapshot.has_all_candidates:
            snapshot.add_named(_hosts_of_local_services(snapshot, controller or speaker))
    diagnosis = Diagnosis(snapshot, objects, speaker, controller, namespace)
    if _is_inconclusive(diagnosis):
        return Diagnosis(Snapshot(cluster), objects, speaker, controller, namespace)
    return diagnosis


def _asked_of_speakers(speaker: Component) -> selectors.Term:
    """Return requirements that every node with a speaker meets."""
    if not speaker.is_updated:  # pods may run that its template says nothing of
        return ()
    affinity = map(selectors.term, scheduling.node_terms(speaker.pod.get("affinity") or {}))
    selector = selectors.equalities(speaker.pod.get("nodeSelector") or {})
    return selector + selectors.common(list(affinity))


def _asked_of_announcers(objects: Sequence[Obj]) -> selectors.Term:
    """Return requirements that every node meets which MetalLB's resources let announce."""
    peers = _node_terms(of_kind(objects, PEER))
    routing = _node_terms(of_kind(objects, BGP_ADVERTISEMENT))
    ways = _node_terms(of_kind(objects, L2_ADVERTISEMENT))
    ways += [selectors.common(routing) + selectors.common(peers)] if routing and peers else []
    return selectors.common(ways)


def _node_terms(resources: Sequence[Obj]) -> list[selectors.Term]:
    given = (spec(obj).get("nodeSelectors") or [{}] for obj in resources)
    return [selectors.term(selector) for alternatives in given for selector in alternatives]


def _hosts_of_local_services(snapshot: Snapshot, program: Component) -> list[str]:
    """Return a few of their pods' nodes, if all Services are Local and so only those announce."""
    addressed = [service for service in snapshot.services_of(program) if service.addresses]
    if not all(service.is_local for service in addressed):
        return []
    return sorted(set().union(*snapshot.endpoints(addressed).values()) - {""})[:SAMPLE_LOGS]


def _is_inconclusive(diagnosis: Diagnosis) -> bool:
    """Return whether the sample shows neither an announcer nor that there is none."""
    in_use = [f for f in diagnosis.findings if f.service.addresses and not f.is_switched_off]
    if any(finding.announcers or finding.announcing for finding in in_use):
        return False
    speakers = diagnosis.speakers
    if in_use and speakers.is_any_serving and not speakers.serving:
        return True
    return not speakers.are_all_known and not all(finding.is_silent for finding in in_use)
