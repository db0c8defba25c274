"""The warnings about a config itself, whatever is installed now."""

from collections.abc import Collection, Iterator
from ipaddress import IPv4Address

from ..change.plan import Plan
from ..kube import scheduling, workloads
from ..kube.objects import SECRET, dig, key, name, of_kind, spec
from ..metallb import lint, pools
from ..metallb.components import Component
from ..metallb.kinds import NETWORK_KINDS, PEER
from ..render import Desired
from ..words import some, suggestion

_COMES_AND_GOES = "node.kubernetes.io/"  # the taints of a node's conditions


def offline(desired: Desired, *, is_complete: bool) -> Iterator[str]:
    """Those that need no cluster. `is_complete` says that nobody else has MetalLB resources."""
    if is_complete:
        resources = of_kind(desired.network, *NETWORK_KINDS)
        yield from (each.text for each in lint.of_network(resources, Component(desired.speaker)))
    yield from _buggy_addresses(desired)
    yield from _empty_passwords(desired)


def in_cluster(
    plan: Plan, with_speaker: Collection[str], held: Collection[str], *, is_complete: bool
) -> Iterator[str]:
    """All of them. `held` has the codes of the holds, which need not be said twice."""
    network, nodes = plan.network_after, plan.snapshot.nodes
    found = list(lint.of_network(network, plan.speaker)) if is_complete else []
    found += lint.of_nodes(network, plan.speaker, nodes, with_speaker)
    yield from (doubt.text for doubt in found if doubt.code not in held)
    yield from offline(plan.desired, is_complete=False)
    yield from _idle_tolerations(plan)
    yield from _missing_pull_secrets(plan)


def of_evictions(plan: Plan) -> Iterator[str]:
    """A timed toleration of a lasting taint."""
    for workload in (plan.speaker, plan.controller):
        if names := scheduling.evicting(workload, plan.prediction(workload).eligible):
            nodes = some(set(names))
            yield f"tolerationSeconds will evict the {workload.role} from {nodes} again and again"


def _buggy_addresses(desired: Desired) -> Iterator[str]:
    for pool in pools.among(desired.network):
        found = [
            str(IPv4Address(number))
            for each in pool.ranges
            if each.version == 4
            # The first .0 and the first .255 from the start of the range.
            for number in (each.first + -each.first % 256, each.first | 255)
            if number <= each.last and not pool.avoids(IPv4Address(number))
        ]
        if found:
            is_iprange = desired.option_behind(pool.obj) == "iprange"
            fix = "give iprange as first-last without them" if is_iprange else "set avoidBuggyIPs"
            cause = f"pool {pool.name} hands out {some(found)}"
            yield f"{cause}, and some devices drop addresses that end in .0 or .255; {fix}"


def _empty_passwords(desired: Desired) -> Iterator[str]:
    for secret in of_kind(desired.network, SECRET):
        if not dig(secret, "data", "password"):
            yield f"the password {name(secret)} in bgp-passwords is empty; give it a value"
    for peer in of_kind(desired.network, PEER):
        if spec(peer).get("password") == "" and not spec(peer).get("passwordSecret"):
            yield f"{key(peer)} has an empty password; give it a value, or remove the field"


def _idle_tolerations(plan: Plan) -> Iterator[str]:
    taints = {taint for node in plan.snapshot.nodes for taint in node.taints}
    layers = {
        layer.source: layer.values.get("tolerations") or []
        for workload in (plan.speaker, plan.controller)
        for layer in plan.desired.layers_of(workload.obj)[1:]  # the first is the manifest's
    }
    for option, tolerations in layers.items():
        for each in tolerations:
            wanted, effect = each.get("key") or "", each.get("effect") or ""
            if not wanted or wanted.startswith(_COMES_AND_GOES) or effect == "PreferNoSchedule":
                continue
            if not any(taint.is_tolerated_by(each) for taint in taints):
                spelled = str(scheduling.Taint(wanted, each.get("value") or "", effect)).rstrip(":")
                fix = suggestion(spelled, sorted(map(str, taints)))
                yield f"{option}: {spelled} meets no taint that keeps pods off a node; {fix}"


def _missing_pull_secrets(plan: Plan) -> Iterator[str]:
    needed = {
        (workload.namespace, each["name"])
        for workload in workloads.among(plan.manifest)
        for each in workload.pod.get("imagePullSecrets") or []
        if each.get("name")
    }
    provided = {(key(obj).namespace, name(obj)) for obj in of_kind(plan.manifest, SECRET)}
    for namespace, secret in sorted(needed - provided):
        if not plan.snapshot.cluster.get(SECRET, secret, namespace):
            yield f"the pull secret {secret} does not exist in {namespace}; create it there"
