"""`maintenance-nodes`: excludes nodes from every advertisement, which restarts no pod."""

from collections.abc import Collection, Iterable, Mapping

from ..kube import selectors
from ..kube.objects import Obj, filter_kinds, spec
from ..kube.scheduling import HOSTNAME
from ..metallb.kinds import ADVERTISEMENTS

LONGEST_LABEL = 63
_ELSEWHERE = HOSTNAME, "NotIn"


def without_hosts(resource: Obj, hostnames: Collection[str]) -> Obj:
    """Return the resource with these hostnames excluded, if it is an advertisement.

    Every entry of `nodeSelectors` gets the NotIn expression, since the entries are ORed.
    """
    if not hostnames or not filter_kinds([resource], *ADVERTISEMENTS):
        return resource
    elsewhere = {"key": HOSTNAME, "operator": "NotIn", "values": sorted(hostnames)}
    narrowed = [
        {**selector, "matchExpressions": [*selector.get("matchExpressions", []), elsewhere]}
        for selector in spec(resource).get("nodeSelectors") or [{}]
    ]
    return {**resource, "spec": {**spec(resource), "nodeSelectors": narrowed}}


def withdrawn_hosts(network: Iterable[Obj]) -> set[str]:
    """Return the hostnames that `without_hosts` has taken out of every advertisement."""
    per_selector = [
        {*last.get("values", ())}
        if (last.get("key"), last.get("operator")) == _ELSEWHERE
        else set()
        for obj in filter_kinds(network, *ADVERTISEMENTS)
        for selector in spec(obj).get("nodeSelectors") or [{}]
        for last in (selector.get("matchExpressions") or [{}])[-1:]
    ]
    return set.intersection(*per_selector) if per_selector else set()


def hostnames(nodes: Iterable[str], known: Mapping[str, str]) -> set[str]:
    """Return each node's hostname label. For an unknown node, assume that it equals the name."""
    labels = {known.get(node) or node for node in nodes}
    return {hostname for hostname in labels if len(hostname) <= LONGEST_LABEL}


def selecting(network: Iterable[Obj], node_labels: Mapping[str, str]) -> list[Obj]:
    """Return the advertisements that a node with these labels acts on."""
    return [
        obj
        for obj in filter_kinds(network, *ADVERTISEMENTS)
        if selectors.selects(spec(obj).get("nodeSelectors"), node_labels)
    ]
