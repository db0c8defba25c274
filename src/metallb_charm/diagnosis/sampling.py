"""A diagnosis from reads of bounded size, chosen so that a whole outage shows in any cluster."""

import time
from collections.abc import Iterable, Sequence
from functools import partial

from .. import catalogue
from ..kube import scheduling, selectors
from ..kube.objects import Obj, of_kind, spec
from ..live.installation import Installation
from ..live.speakers import SAMPLE_LOGS
from ..metallb.components import Component
from ..metallb.kinds import BGP_ADVERTISEMENT, L2_ADVERTISEMENT, PEER
from . import Diagnosis

# What the speakers may still report, or not yet, just after a write that settles it.
_LAGGING = {
    *(catalogue.NOT_ANNOUNCED, catalogue.CONFIG_REJECTED, catalogue.INTERFACE_MISSING),
    *(catalogue.SPLIT_ADDRESS, catalogue.SPLIT_ELECTION, *catalogue.TOPICS["bgp"]),
}
_CATCH_UP_PAUSES = (1, 2, 2)


def await_verdict_on(written: Iterable[Obj]) -> None:
    """Give the speakers a moment, if only they can tell whether one of these is wrong."""
    if any(obj["kind"] == PEER.name or spec(obj).get("interfaces") for obj in written):
        time.sleep(_CATCH_UP_PAUSES[0])


def diagnose(installation: Installation, *, may_lag: bool = False) -> Diagnosis:
    """Return a diagnosis from a sample. Where reports may lag a write, let them catch up."""
    diagnosis = _from_sample(installation)
    for pause in _CATCH_UP_PAUSES if may_lag else ():
        found = [diagnosis.evidence.rejection, *(f.problem for f in diagnosis.findings)]
        if any(p and p.entry in _LAGGING for p in (*found, *diagnosis.of_network())):
            time.sleep(pause)
            diagnosis = _from_sample(installation)
    return diagnosis


def _from_sample(installation: Installation) -> Diagnosis:
    """Read a sample with the nodes that could announce. Read all only if it can show nothing."""
    sampled = installation.again(is_sample=True)
    if not sampled.snapshot.nodes.is_whole:
        asked = _asked_of_speakers(sampled.speaker), _asked_of_announcers(sampled.network)
        hosts = partial(_hosts_of_local_services, sampled)
        sampled.snapshot.widen_sample(*asked, hosts, sampled.speaker.counts.wanted)
    diagnosis = Diagnosis(sampled)
    return Diagnosis(installation.again()) if _is_inconclusive(diagnosis) else diagnosis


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


def _hosts_of_local_services(installation: Installation) -> list[str]:
    """Return a few of their pods' nodes, if all Services are Local and so only those announce."""
    services = installation.snapshot.services_of(installation.controller or installation.speaker)
    addressed = [service for service in services if service.addresses]
    if not all(service.is_local for service in addressed):
        return []
    hosts = set().union(*installation.snapshot.endpoints(addressed).values())
    return sorted(hosts - {""})[:SAMPLE_LOGS]


def _is_inconclusive(diagnosis: Diagnosis) -> bool:
    """Return whether the sample shows neither an announcer nor that there is none."""
    speakers, in_use = diagnosis.installation.speakers, diagnosis.in_use
    if not in_use or any(finding.announcers or finding.announcing for finding in in_use):
        return False
    if speakers.is_any_serving and not speakers.serving:
        return True
    services = diagnosis.installation.snapshot.services
    if not services.is_whole and diagnosis.evidence.reach.announced_pools:
        return True  # the rest may well be announced
    return not speakers.are_all_known and not all(finding.is_silent for finding in in_use)
