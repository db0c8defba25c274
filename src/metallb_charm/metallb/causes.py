"""Everything that can be found wrong, with its code. docs/troubleshooting.md has a row for each."""

from typing import NamedTuple

from ..words import cut

# Each has the fault, and then the fix. A status cuts the fault from its end, so names come late.
WORDING = {
    # A Service has no address
    "other-class": (
        "its class is {theirs}, and MetalLB serves {ours}",
        "match loadBalancerClass and load-balancer-class",
    ),
    "address-malformed": (
        "no address, loadBalancerIPs is malformed",
        "give one address, or one of each family",
    ),
    "address-twice": (
        "no address, it has both loadBalancerIPs and spec.loadBalancerIP",
        "remove one",
    ),
    "address-in-no-pool": ("no address, no pool has {address}", "ask for another, or add it"),
    "address-in-other-pool": (
        "no address, {address} is in pool {pool}, not {named}",
        "correct address-pool or the address",
    ),
    "address-family": ("no address, {address} does not match its ipFamilies", "correct either"),
    "pool-unknown": ("no address, there is no pool {pool}", "correct its address-pool annotation"),
    "pool-reserved": (
        "no address, pool {pool} is reserved for others",
        "widen its serviceAllocation, or use another pool",
    ),
    "pool-not-automatic": (
        "no address, autoAssign is false for pool {pool}",
        "name a pool in the address-pool annotation",
    ),
    "pool-family": ("no address, there is no {family} in pool {pool}", "add such a range"),
    "pool-full": ("pool {pool} is full", "add addresses"),
    "sharing-key": (
        "no address, {holder} has {address} and no common sharing key",
        "ask for another, or give both one allow-shared-ip",
    ),
    "sharing-port": (
        "no address, port {port} of {address} is held by {holder}",
        "use another port or address",
    ),
    "sharing-pods": (
        "no address, Local policy, and {holder} has {address} for other pods",
        "give both the Cluster policy, or one selector",
    ),
    "controller-down": ("no address, the controller does not serve", "see its pod"),
    "not-allocated": ("no address yet", "read the controller's log"),
    # It has one, and nobody announces it
    "other-balancer": (
        "another load balancer ({writer}) gave it {address}",
        "turn that off, or part the two by load-balancer-class",
    ),
    "no-pool": ("no pool has {address}", "add it to iprange or network-config"),
    "no-advertisement": ("no advertisement for pool {pool}", "add one to network-config"),
    "no-node-selected": (
        "no announcer, as no speaker's node is selected for pool {pool}",
        "label one, or correct the advertisement",
    ),
    "nodes-excluded": (
        "exclude-from-external-load-balancers is on {nodes}",
        "remove it, or set ignore-exclude-lb=true",
    ),
    "network-unavailable": ("NetworkUnavailable is set on {nodes}", "repair the node's network"),
    "node-cordoned": ("this release shuns the cordoned {nodes}", "uncordon it, or upgrade"),
    "no-peer": (
        "no BGP peer can carry {address}",
        "give its nodes a peer (IPv6 needs bgp-backend=frr-k8s)",
    ),
    "no-endpoints": ("no ready endpoint", "start its pods, or correct its selector"),
    "no-local-endpoint": (
        "Local policy without an endpoint on an announcing node",
        "move a pod or a speaker, or use the Cluster policy",
    ),
    "endpoints-without-node": (
        "Local policy, and its endpoints name no node",
        "give them a nodeName, or use the Cluster policy",
    ),
    "interface-excluded": (
        "MetalLB excludes interface {interfaces}",
        "correct l2-interfaces or the advertisement",
    ),
    "interface-missing": (
        "interface {interfaces} is missing on {node}",
        "correct l2-interfaces or the advertisement",
    ),
    "not-announced": ("no speaker reports announcing {address}", "read the speakers' logs"),
    # Several do
    "split-address": (
        "two nodes answer for the shared {address}",
        "give its Services the same advertisement and nodes",
    ),
    "split-election": ("two nodes answer for {address}", "open port {port} between the speakers"),
    # BGP
    "bgp-timeout": (
        "BGP peer {peer} does not answer",
        "check its address, the firewall and the password",
    ),
    "bgp-unreachable": ("BGP peer {peer} is unreachable", "check the router and peerAddress"),
    "bgp-peer-asn": ("BGP peer {peer} is AS {theirs}, not {ours}", "correct peerASN"),
    "bgp-rejected": (
        "BGP peer {peer} hangs up",
        "check myASN, and the router's list of neighbours",
    ),
    "bgp-source-address": (
        "a node lacks the sourceAddress of BGP peer {peer}",
        "remove it, or give the peer nodeSelectors",
    ),
    "bgp-down": ("the session with BGP peer {peer} is down", "read the router's log"),
    # Pods and nodes
    "workload-missing": ("the {workload} is gone", "run the reconcile action"),
    "no-speaker": ("no node runs a speaker", "see the preview action"),
    "one-speaker": ("only one speaker is left", "give a second node one, or its loss is an outage"),
    "node-down": ("node {node} is down", "repair or delete it"),
    "crash-loop": ("crash loop of {workload} on {node}", "see `kubectl logs -p {pod}`"),
    "out-of-memory": (
        "out of memory: {workload} on {node}",
        "raise the memory limit in {option}",
    ),
    "port-taken": (
        "port {port} is taken on {node}",
        "stop what holds it, or keep speakers off that node",
    ),
    "image-pull": ("{workload} cannot pull {image}", "check image-registry and its secrets"),
    "cannot-start": ("{workload} cannot start on {node}", "describe its pod"),
    "unschedulable": ("{workload} is Pending", "make room"),
    "pods-refused": ("{workload} pods are refused", "allow them"),
    "not-ready": ("{workload} is not ready on {node}", "check that node, and the pod's log"),
    "not-terminating": ("pod {pod} does not terminate", "repair or delete node {node}"),
    # The installation
    "config-rejected": ("speakers reject their configuration", "mend or delete that resource"),
    "controller-rejects": ("the controller rejects its pools", "mend or delete that resource"),
    "no-pools": ("no address pool", "set iprange or network-config"),
    "pool-elsewhere": ("MetalLB ignores pool {pool}", "move it to namespace {namespace}"),
    "selector-undone": (
        "l2-node-selector is undone by L2Advertisement {advertisement}",
        "limit its ipAddressPools",
    ),
    "strict-arp": (
        "kube-proxy uses IPVS without strictARP, so every node answers ARP",
        "set ipvs.strictARP in its ConfigMap",
    ),
    "webhook-leftover": (
        "leftover ValidatingWebhookConfiguration {configuration}",
        "delete it, then reconcile",
    ),
    "webhook-unreachable": (
        "cannot reach webhook {webhook}",
        "check proxy, firewall and network policy",
    ),
}


class Cause(NamedTuple):
    """One thing that is wrong."""

    code: str  # stable, for programs
    fault: str
    fix: str
    detail: str = ""  # the first to go where room is short

    @property
    def account(self) -> str:
        """The fault with its detail."""
        return f"{self.fault} ({self.detail})" if self.detail else self.fault

    def __str__(self) -> str:
        return f"{self.account}; {self.fix}"


def cause(code: str, detail: str = "", **facts: object) -> Cause:
    """Word a cause."""
    plain = {name: _plain(str(fact)) for name, fact in facts.items()}
    fault, fix = WORDING[code]
    return Cause(code, fault.format_map(plain), fix.format_map(plain), _plain(detail))


def _plain(text: str) -> str:
    """In a message, the first semicolon starts the fix."""
    return cut(text, 300).replace("; ", ", ")
