"""The words of every hold, cause and warning. `./dev tox -e docs` makes the manual's tables of it.

Codes are released, and never change. Two entries may share one. In a fault or a fix, {subjects}
and {option} stand for a Problem's own, and any other name for a parameter of `Entry.problem`.
"""

from collections import defaultdict
from typing import Any

from .errors import ConfigError, Obstacle
from .problems import Entry, Problem
from .words import Guess

TOPICS: dict[str, list[Entry]] = defaultdict(list)  # by the name of their table in the manual


class _Topic:
    def __init__(self, name: str, *, can_force: bool = False) -> None:
        self._entries = TOPICS[name]
        self._can_force = can_force

    def __call__(self, code: str, fault: str, fix: str = "", **more: Any) -> Entry:
        self._entries.append(Entry(code, fault, fix, self._can_force, **more))
        return self._entries[-1]


def problem_from_obstacle(obstacle: Obstacle) -> Problem:
    """Return a refusal, or a failure of the cluster, which bring words of their own."""
    option = obstacle.option if isinstance(obstacle, ConfigError) else ""
    entry = MISSPELLED if isinstance(obstacle.fix, Guess) else REFUSED
    return Problem(entry, (), option, (("fault", obstacle.fault), ("fix", obstacle.fix)))


# fmt: off

_hold = _Topic("holds", can_force=True)

# Pod placement
_NO_NODE = "no node can run the {workload}"
NO_NODE = _hold("no-node", _NO_NODE, "check {options}")
NO_NODE_TAINT = _hold(
    "no-node", _NO_NODE, "add taint {taint} to tolerations", short_fault="no node fits")
NO_NODE_TAINT_TYPO = _hold(
    "no-node", _NO_NODE, "{source}: did you mean {taint}?", short_fault="no node fits",
    is_guess=True)
NO_NODE_CORDONED = _hold(
    "no-node", _NO_NODE, "uncordon or repair a node with taint {taint}", short_fault="no node fits")
NO_NODE_LABEL = _hold(
    "no-node", _NO_NODE, "label a node {label}, or change {source}", short_fault="no node fits")
NO_NODE_LABEL_TYPO = _hold(
    "no-node", _NO_NODE, "{source} has {label}, did you mean {nearest}?",
    short_fault="no node fits", is_guess=True)
ALL_EXCLUDED = _hold(
    "nodes-excluded",
    "no speaker's node could announce: the label "
    "node.kubernetes.io/exclude-from-external-load-balancers is on {subjects}",
    "set ignore-exclude-lb=true",
    short_fault="the speakers' nodes have the label exclude-from-external-load-balancers",
    note="v0.13 ignores this label, so set the option with the upgrade.")
ALL_WITHOUT_NETWORK = _hold(
    "nodes-excluded", "no speaker's node could announce: the network is unavailable on {subjects}",
    "repair it, or choose other nodes")
NONE_SELECTED = _hold(
    "no-node-selected", "{option}: none of the speakers' nodes has {labels}",
    "label one, or place speakers on such a node")
REPULSION = _hold(
    "repulsion", "{option}: speakers in {domain} would repel each other and stall updates",
    "choose nodes by a selector",
    note="Caused by required pod anti-affinity.")
NO_ROOM = _hold(
    "no-room", "{option}: the {resource} request does not fit on {subjects}", "lower it",
    note="Held if a current speaker's node, or every node, is too small.")

# Services that would lose an announcer, or gain a second
_SILENCED = "Service {subjects} would lose its last announcer"
SILENCED = _hold(
    "silenced", _SILENCED, "keep an advertisement and a speaker for it",
    note="Nodes that are down and BGP peers of the other IP family do not count.")
SILENCED_IDLE = _hold(
    "silenced", "Service {subjects} has no announcer now, and would get none when its pods return",
    "{fix}", short_fault="Service {subjects} has no announcer, now or later",
    note="Includes Services scaled to zero.")
SILENCED_LOCAL = _hold(
    "silenced", _SILENCED, "its traffic policy is Local, so keep a speaker on its pods' nodes")
SILENCED_MAINTENANCE = _hold(
    "silenced", _SILENCED, "drain {nodes} first, or list fewer maintenance-nodes")
STILL_SELECTED = _hold(
    "still-selected", "{subjects} still selects {node}, which is in maintenance-nodes",
    "move it into network-config",
    note="Or give the advertisement `nodeSelectors`. The node needs a `kubernetes.io/hostname` "
    "label.")
SILENCED_NO_PEER = _hold("silenced", _SILENCED, "keep a BGP peer of its IP family on its nodes")
SILENCED_EXCLUDED = _hold("silenced", _SILENCED, "set ignore-exclude-lb=true, or add nodes")
SILENCED_INTERFACE = _hold("silenced", _SILENCED, "name an interface that MetalLB does not exclude")
SILENCED_SHARING = _hold(
    "silenced", _SILENCED, "remove its allow-shared-ip, or the L2Advertisement's serviceSelectors",
    note="From v0.16.2, `allow-shared-ip` and `serviceSelectors` conflict.")
SILENCED_UNREADY = _hold("silenced", _SILENCED, "first repair the speaker on {nodes}")
SILENCED_BY_SPEAKERS = _hold(
    "silenced", _SILENCED + " while the speakers change",
    "change speakers and network separately")
SILENCED_BRIEFLY = _hold(
    "silenced", _SILENCED + " for a moment", "keep another advertisement or peer for it meanwhile")
UNDONE = _hold(
    "undone", "undone: {victims} went silent, as {cause}", "fix that",
    note="The change was [rolled back](confirming.md).")
SPLIT = _hold(
    "split", "two nodes would answer for Service {subjects}, which share {address}",
    "give them the same nodes")
SPLIT_BRIEFLY = _hold(
    "split", "two nodes would answer for Service {subjects} for a moment, which share {address}",
    "first give them one advertisement")
EMPTY_PASSWORD = _hold(
    "dead-session", "{option}: the empty password {name} would withdraw Service {subjects}",
    "give it a value", note="The BGP session would fail.")
UNLISTED_SOURCE = _hold(
    "dead-session",
    "{option}: sourceAddress {address}, which no node lists, would withdraw Service {subjects}",
    "correct it")
FRR_CANNOT = _hold(
    "dead-session", "{option}: on {subjects}, {fault}", "{fix}",
    note="See [`frr-cannot-peer`](troubleshooting.md#a-bgp-session-is-down).")
NO_SAFE_ORDER = _hold(
    "no-safe-order", "speakers cannot move while old and new ones disagree on {subjects}",
    "change ignore-exclude-lb or the release by itself",
    note="The node is cordoned or has the exclude label.")
NEW_KEY_AND_MOVE = _hold(
    "no-safe-order", "speakers cannot move while all restart for {release}'s memberlist key",
    "change the release by itself")
NEW_KEY_AND_FRR = _hold(
    "no-safe-order", "FRR would lose every route while all speakers restart for {release}'s key",
    "change the release and the BGP backend separately",
    note="If forced, two nodes may answer ARP during the rolling update.")

# Pod settings that the speaker and the controller cannot work without
NEEDS_HOST_NETWORK = _hold(
    "cannot-work", "{option}: speakers without hostNetwork announce nothing", "keep it true")
NEEDS_OWN_NODE = _hold(
    "cannot-work", "{option}: with nodeName, every speaker goes to one node",
    "use speaker-node-selector")
NEEDS_ONE_CLASS = _hold(
    "cannot-work", "{option}: speakers and controller serve the classes {classes}",
    "use load-balancer-class")
NEEDS_NET_RAW = _hold(
    "cannot-work", "{option}: speakers cannot answer on layer 2",
    "run them as root with NET_RAW", note="Allowed with BGP alone.")
NEEDS_ALLOCATOR = _hold(
    "cannot-work", "{option}: with onlywebhook, the controller gives no address", "remove it")
NEEDS_TOKEN = _hold(
    "cannot-work", "{option}: the {subjects} has no token", "remove automountServiceAccountToken")
NEEDS_OWN_IMAGE = _hold(
    "cannot-work", "{option}: the {subjects} image is {image}, and the manifest {manifest}",
    "make them agree", note="Flags and ports differ between minor versions.")

# The speakers' rolling update and memberlist
OTHER_PORT = _hold(
    "split-election", "speakers on memberlist ports {old} and {new} would elect separately",
    "keep the port in {option}", note="Several nodes would answer ARP for one address.")
MEMBERLIST_OFF = _hold(
    "split-election", "{option}: memberlist would be turned off, which layer 2 elections need",
    "keep it on", note="Allowed with BGP alone.")
OTHER_LABELS = _hold(
    "split-election",
    "{option}: METALLB_ML_LABELS would not match the speakers, so each would elect itself",
    "correct it")
NO_MEMBERLIST = _hold(
    "split-election", "{option}: without memberlist, nodes that have no speaker win elections",
    "keep it on")
OTHER_KEY = _hold(
    "split-election", "Secret {secret} lacks the running speakers' memberlist key",
    "copy it from {source}, or delete the Secret", note="The charm never writes to your Secret.")
ALL_AT_ONCE = _hold(
    "all-at-once", "{option}: maxUnavailable {most} would stop all {speakers} speakers at once",
    "lower it")
SURGE = _hold(
    "surge", "{option}: with maxSurge, a new speaker cannot get its ports and the update stalls",
    "remove it")
_AT_RESTART = "{fault}, so restarting speakers would {effect} {subjects}"
RESTART_REJECTED = _hold(
    "config-rejected", _AT_RESTART, "first: {fix}",
    note="Restarted speakers would lose their last valid configuration. A change that fixes it is "
    "not held.")
RESTART_WITHOUT_INTERFACE = _hold(
    "interface-missing", _AT_RESTART, "first: {fix}",
    note="A node lacks an L2Advertisement's interface.")
RESTART_UNCHECKED = _hold(
    "interface-missing", _AT_RESTART, "first: {fix}",
    note="Also held if the speaker log that would tell is unreadable.")
FETCH_REFUSED = _hold(
    "fetch-refused", "the pod that pre-pulls the image would be refused: {reason}", "allow it",
    note="If forced, images are pulled during the rolling update.")
FETCH_NO_ROOM = _hold(
    "fetch-no-room", "{nodes} is too full to pre-pull the image, so Service {subjects} would be "
    "silent during the pull", "move a pod off that node",
    short_fault="{nodes} is too full to pre-pull the image",
    note="Only for a Service's last announcer. Other full nodes pull at restart.")
RELABEL_REFUSED = _hold(
    "relabel-refused", "running speaker pods cannot be relabelled: {reason}", "allow it",
    note="If forced, the speakers get a rolling update.")

# Address allocation
ADDRESS_LOST = _hold(
    "address-lost", "{option}: the change would take the address of Service {subjects}",
    "keep it in a pool")
ADDRESS_OUTSIDE_POOLS = _hold(
    "address-in-no-pool", "a new controller would take the address of Service {subjects}",
    "add it to a pool that may serve it")
REALLOCATED = _hold(
    "addresses-dealt-again",
    "Service {subjects} would take an address in use if the controller restarts",
    "add addresses first, or delete it",
    note="A starting controller can give a used address to a Pending Service (v0.13), or to a "
    "`PreferDualStack` Service that lacks an IP family (from v0.14.9).")
ANNOTATIONS_MOVE = _hold(
    "annotations-wake", "{release} would move Service {subjects} to another address",
    "remove the metallb.io/ annotations, which {running} ignores")
ANNOTATIONS_PART = _hold(
    "annotations-wake", "{release} would stop Service {subjects} sharing an address",
    "give them one metallb.io/allow-shared-ip")
RENUMBERED = _hold(
    "renumbered", "with both IP families in its pool, Service {subjects} may get another address",
    "make it SingleStack",
    note="From v0.14.9, a `PreferDualStack` Service with one cluster IP gets a second address, and "
    "then loses both.")
POOL_WOULD_HANG = _hold(
    "finalizer", "a finalizer would keep pool {subjects} in the way of its successor",
    "remove the finalizer")
CLASS_CHANGE = _hold(
    "class-change", "{option}: MetalLB would stop serving Service {subjects}", "keep the old class")
WOULD_COVER_NODE = _hold(
    "covers-node", "{option}: pool {pool} covers the address of node {subjects}",
    "take it out of the pool", note="Allowed in single-node clusters.")
RESERVED_RANGE = _hold(
    "reserved-range", "{option}: pool {pool} overlaps {purpose} {range}", "use the nodes' network",
    note="The Service CIDR, a pod CIDR or multicast.")

# Releases, ownership and prerequisites
DOWNGRADE = _hold(
    "downgrade", "{option}: {release} is older than the running {running}",
    "use {running} or later",
    note="If forced, newer fields are lost. Reverting an unfinished upgrade is not held.")
DOWNGRADE_ELSEWHERE = _hold(
    "downgrade", "{option}: {release} is older than the running {running}",
    "set metallb-release={running} image-registry={registry}", short_fault="{running} runs")
LEGACY_POOL = _hold(
    "legacy-pool", "{option}: {release} would ignore the legacy AddressPool {subjects}",
    "make it an IPAddressPool", note="From v0.14.2. If forced, the pool and CRD stay, unused.")
FIELD_PRUNED = _hold(
    "field-pruned", "the charm's CRD would delete {fields} from {subjects}",
    "use manifest-override",
    note="Or set a `metallb-release` that has the field, or remove the field.")
_ADOPT = "run `juju run {application}/leader adopt --wait=5m`"
NOT_OWNED = _hold("not-owned", "this application does not own {example}", _ADOPT)
OWNED_BY_HELM = _hold("not-owned", "MetalLB belongs to the Helm release {release}", _ADOPT)
OWNED_BY_GITOPS = _hold("not-owned", "{source} manages MetalLB", "stop its syncing, then " + _ADOPT)
NAME_TAKEN = _hold(
    "name-taken", "{subjects} is not MetalLB's, which needs that name",
    "rename it, or move it out of {namespace}")
BEFORE_V0_13 = _hold(
    "before-v0.13", "MetalLB {release} keeps its pools in ConfigMap {name}",
    "upgrade it to v0.13 first", note="Convert its pools too.")
NEEDS_FRR = _hold(
    "needs-frr", "FRRConfiguration {subjects} needs FRR-K8s",
    "set bgp-backend=frr-k8s, or delete it")
NETWORK_POLICY = _hold(
    "network-policy", "NetworkPolicy {subjects} would not admit the new controller",
    "set network-policies=true", note="Or copy the policy for `app=metallb,component=controller`.")
POLICY_NEEDED = _hold(
    "network-policy", "NetworkPolicy {subjects} would cut the controller off",
    "keep network-policies=true, and its ports open")
_ABSENT = "{option}: {subjects} does not exist", "create it and reconcile, or do not name it"
NEEDS_VOLUME = _hold("needs", *_ABSENT, note="A mounted Secret or ConfigMap.")
NEEDS_DELETED = _hold(
    "needs", "{option}: MetalLB's pods may not start without {subjects}", "keep it")


_refusal = _Topic("refusals")

REFUSED = _refusal(
    "refused", "{fault}", "{fix}", note="Invalid config, or a failed dry run.")
MISSPELLED = _refusal("refused", "{fault}", "{fix}", is_guess=True)
UNKNOWN_NODE = _refusal(
    "refused", "maintenance-nodes: no node is named {subjects}", "{suggestion}", is_guess=True)
BREAKS_OTHERS = _refusal(
    "refused", "the change would break someone's {fault}", "{fix}",
    note="A MetalLB resource that the charm did not make.")
OTHER_APPLICATION = _refusal(
    "other-application", "MetalLB belongs to {subjects}",
    "remove this application, or that one with keep-on-removal set")
OTHER_NAMESPACE = _refusal(
    "other-namespace", "{option}: MetalLB is installed in {namespace} and cannot move",
    "set namespace={namespace}")
SECOND_METALLB = _refusal(
    "other-namespace", "{option}: a second MetalLB is installed in {namespace}", "delete that one")
POD_SELECTOR = _refusal(
    "pod-selector", "{kind} {name} has another pod selector, which cannot be changed",
    "accept an outage: run `kubectl delete {kind} {name} -n {namespace}`, then reconcile",
    short_fault="another pod selector")
NEEDS_KIND = _refusal(
    "needs", "{option}: the cluster lacks the kind {kind} ({version})",
    "install its CRD, then reconcile")
NEEDS_NAMESPACE = _refusal(
    "needs", "{option}: needs the namespace {namespace}", "create it, then reconcile")
NEEDS_OBJECT = _refusal("needs", *_ABSENT, note="A PriorityClass or a ServiceAccount.")
POD_SECURITY = _refusal(
    "pod-security", "Pod Security level {level} would refuse the speakers",
    "run `kubectl label --overwrite namespace {namespace} "
    "pod-security.kubernetes.io/enforce=privileged`, then reconcile")
POD_REFUSED = _refusal(
    "pod-refused", "{workload} pods would be refused: {reason}", "check {options}")
QUOTA = _refusal(
    "quota", "{subjects} has no room for the new {workload} pods",
    "raise its {resource} to {total}, then reconcile")


_pending = _Topic("no-address")

OTHER_CLASS = _pending(
    "other-class", "its class is {theirs}, and MetalLB serves {ours}",
    "match loadBalancerClass and load-balancer-class",
    note="An unset class must match too. `loadBalancerClass` is immutable.")
ADDRESS_MALFORMED = _pending(
    "address-malformed", "no address, loadBalancerIPs is malformed",
    "give one address, or one of each family",
    note="The annotation takes `IPv4,IPv6`, without prefix lengths.")
ADDRESS_TWICE = _pending(
    "address-twice", "no address, it has both loadBalancerIPs and spec.loadBalancerIP",
    "remove one")
ADDRESS_IN_NO_POOL = _pending(
    "address-in-no-pool", "no address, no pool has {address}", "ask for another, or add it")
ADDRESS_IN_OTHER_POOL = _pending(
    "address-in-other-pool", "no address, {address} is in pool {pool}, not {named}",
    "correct address-pool or the address")
ADDRESS_FAMILY = _pending(
    "address-family", "no address, {address} does not match its ipFamilies",
    "correct the address or ipFamilies")
NO_POOLS = _pending("no-pools", "no address pool", "set iprange or network-config")
_POOL_DELETED = "pool {subjects} was deleted", "run the reconcile action, which restores it"
POOLS_DELETED = _pending("no-pools", *_POOL_DELETED, note="Deleting the CRDs deletes every pool.")
POOL_RESTORED = _pending(
    "pool-restored", "pool {subjects} was deleted and restored; addresses may have changed",
    "see `list-addresses`", note="A warning for up to an hour.")
POOL_UNKNOWN = _pending(
    "pool-unknown", "no address, there is no pool {pool}", "correct its address-pool annotation")
POOL_ELSEWHERE = _pending(
    "pool-elsewhere", "MetalLB ignores pool {pool}", "move it to namespace {namespace}")
POOL_RESERVED = _pending(
    "pool-reserved", "no address, pool {subjects} is reserved for {whom}",
    "widen its serviceAllocation, or use another pool")
POOL_NOT_AUTOMATIC = _pending(
    "pool-not-automatic", "no address, autoAssign is false for pool {subjects}",
    "name a pool in the address-pool annotation")
POOL_FAMILY = _pending(
    "pool-family", "no address, there is no {family} in pool {subjects}", "add such a range")
POOL_EXHAUSTED = _pending("pool-full", "no address, pool {subjects} is full", "add addresses")
POOL_FULL = _pending(
    "pool-full", "pool {subjects} is full", "add addresses",
    note="An early warning. Skipped for `autoAssign: false` and reserved single-address pools.")
SHARING_KEY = _pending(
    "sharing-key", "no address, {holder} has {address} and no common sharing key",
    "ask for another, or give both one allow-shared-ip",
    note="The `allow-shared-ip` annotations must be equal.")
HOLDER_TERMINATING = _pending(
    "holder-terminating", "no address, {subjects} has {address} and is being deleted",
    "remove its finalizer {finalizer}", note="Unless a controller is about to do so.")
SHARING_PORT = _pending(
    "sharing-port", "no address, port {port} of {address} is held by {holder}",
    "use another port or address")
SHARING_PODS = _pending(
    "sharing-pods", "no address, Local policy, and {holder} has {address} for other pods",
    "give both the Cluster policy, or one selector")
ANNOTATION_IGNORED = _pending(
    "annotation-ignored", "{release} ignores its metallb.io/ annotations",
    "write metallb.universe.tf/", note="The Service gets no address, or the wrong one.")
ANNOTATION_UNKNOWN = _pending(
    "annotation-unknown", "MetalLB does not know its annotation {subjects}", "{suggestion}",
    note="Only in `diagnose`.")
CONTROLLER_DOWN = _pending(
    "controller-down", "no address, the controller is down", "check its pod",
    note="Missing, not ready, or paused for a pool swap.")
NOT_ALLOCATED = _pending(
    "not-allocated", "no address yet", "read the controller's log",
    note="No allocation rule explains it.")


_silent = _Topic("no-announcer")

OTHER_BALANCER = _silent(
    "other-balancer", "another load balancer ({writer}) gave it {address}",
    "turn that off, or separate them by load-balancer-class",
    note="Such as Cilium, or k3s ServiceLB (`k3s server --disable=servicelb`).")
OTHER_BALANCER_OF_CLASS = _silent(
    "other-balancer", "another load balancer ({writer}) gave it {address}",
    "turn that off, or keep it from the class {served}")
NO_POOL = _silent("no-pool", "no pool has {address}", "add it to iprange or network-config")
OWN_POOL_DELETED = _silent("no-pool", *_POOL_DELETED)
NO_ADVERTISEMENT = _silent(
    "no-advertisement", "no advertisement for pool {pool}", "add one to network-config",
    note="No L2Advertisement or BGPAdvertisement selects both the pool and the Service.")
NO_NODE_SELECTED = _silent(
    "no-node-selected", "no announcer, as no speaker's node is selected for pool {pool}",
    "label one, or correct the advertisement")
NODES_EXCLUDED = _silent(
    "nodes-excluded", "exclude-from-external-load-balancers is on {subjects}",
    "remove it, or set ignore-exclude-lb=true", note="A label under `node.kubernetes.io/`.")
NETWORK_UNAVAILABLE = _silent(
    "network-unavailable", "NetworkUnavailable is set on {subjects}", "repair the node's network")
NODE_CORDONED = _silent(
    "node-cordoned", "this release announces nothing from the cordoned {subjects}",
    "uncordon it, or upgrade", note="Only v0.14.9.")
NO_PEER = _silent("no-peer", "no BGP peer can carry {address}", "give its nodes a peer")
NO_PEER_OF_FAMILY = _silent(
    "no-peer", "no BGP peer can carry {address}",
    "add a peer of that IP family, or set dualStackAddressFamily")
NO_ENDPOINTS = _silent(
    "no-endpoints", "no ready endpoint", "start its pods, or correct its selector")
NO_LOCAL_ENDPOINT = _silent(
    "no-local-endpoint", "Local policy without an endpoint on an announcing node",
    "move a pod or a speaker, or use the Cluster policy",
    note="See the Service's `externalTrafficPolicy`.")
ENDPOINTS_WITHOUT_NODE = _silent(
    "endpoints-without-node", "Local policy, and its endpoints name no node",
    "give them a nodeName, or use the Cluster policy")
SHARING_SELECTED = _silent(
    "sharing-selected", "allow-shared-ip under an L2Advertisement with serviceSelectors",
    "remove one of the two", note="From v0.16.2. One such advertisement is enough.")
INTERFACE_EXCLUDED = _silent(
    "interface-excluded", "MetalLB excludes interface {subjects}",
    "correct l2-interfaces or the advertisement",
    note="[Patch](patches.md#excluded-interfaces) the ConfigMap `metallb-excludel2`, which lists "
    "`docker*`, `veth*` and more.")
INTERFACE_MISSING = _silent(
    "interface-missing", "interface {subjects} is missing on {node}",
    "correct l2-interfaces or the advertisement",
    note="Earlier announcements last until a restart, so restarts are held.")
INTERFACE_UNKNOWN = _silent(
    "interface-missing", "no log shows whether {subjects} has the interface",
    "repair `kubectl logs`")
NO_ARP_RESPONDER = _silent(
    "cannot-work", "the speakers may not open their ARP sockets", "run them as root with NET_RAW",
    note="Also any forced [`cannot-work`](holds.md) hold.")
CONFIG_REJECTED = _silent(
    "config-rejected", "speakers reject their configuration", "fix or delete that resource",
    note="The last valid configuration lasts until a restart, so restarts are held.")
FRR_REJECTS = _silent(
    "config-rejected", "FRR-K8s rejects its configuration", "fix that peer or FRRConfiguration",
    note="Restarts are held.")
NOT_ANNOUNCED = _silent(
    "not-announced", "the elected speaker does not announce {address}", "read the speakers' logs",
    note="For example, the speaker cannot reach the API server.")


_several = _Topic("two-announcers")

SPLIT_ADDRESS = _several(
    "split-address", "two nodes answer for the shared {address}",
    "give its Services the same advertisement and nodes",
    note="With `externalTrafficPolicy: Local`, also the same pods.")
SPLIT_ELECTION = _several(
    "split-election", "two nodes answer, as {subjects} left the speakers' election",
    "open port {port}, or restart its speaker",
    note="Memberlist needs TCP, UDP and one shared key. With `log-level` above `info`, detection "
    "lags up to a minute.")
ADDRESS_CLASH = _several(
    "address-clash", "{subjects} has {address} too", "delete one of the two",
    note="Left by two controllers or a restore, without a common `allow-shared-ip`.")
EXTERNAL_IP = _several(
    "external-ip", "Service {subjects} has a pool's address in externalIPs", "use loadBalancerIPs",
    note="MetalLB does not announce the address, and may allocate it elsewhere.")
ELECTION_DIFFERS = _several(
    "election-differs", "{reported} is reported to answer, but the election gives {elected}",
    "read both speakers' logs", note="`preview` shows the election.")
STRICT_ARP = _several(
    "strict-arp", "kube-proxy uses IPVS without strictARP, so every node answers ARP",
    "set ipvs.strictARP in its ConfigMap", note="kube-proxy's flags are not checked.")
SELECTOR_UNDONE = _several(
    "selector-undone", "l2-node-selector is widened by L2Advertisement {advertisement}",
    "limit its ipAddressPools",
    note="A node announces a pool if any of the pool's advertisements selects it.")


_bgp = _Topic("bgp")

BGP_TIMEOUT = _bgp(
    "bgp-timeout", "BGP peer {peer} does not answer",
    "check its address, the firewall and the password", note="A wrong password looks the same.")
BGP_UNREACHABLE = _bgp(
    "bgp-unreachable", "BGP peer {peer} is unreachable", "check the router and peerAddress",
    note="Connection refused, or no route.")
BGP_PEER_ASN = _bgp("bgp-peer-asn", "BGP peer {peer} is AS {theirs}, not {ours}", "correct peerASN")
BGP_REJECTED = _bgp(
    "bgp-rejected", "BGP peer {peer} rejects the session",
    "check myASN, the router's neighbours, and other BGP daemons",
    note="Routers accept one session per node, and Calico may have it.")
BGP_SOURCE_ADDRESS = _bgp(
    "bgp-source-address", "a node lacks the sourceAddress of BGP peer {peer}",
    "remove it, or give the peer nodeSelectors", note="Only one node can have that address.")
BGP_DOWN = _bgp(
    "bgp-down", "the session with BGP peer {peer} is down", "read the router's log",
    note="Any other cause, such as another BGP daemon. FRR-K8s reports no reason.")
FRR_NO_SESSION = _bgp(
    "bgp-down", "FRR has not been told of BGP peer {peer}", "read the speaker's log",
    note="The speaker cannot write its FRRConfiguration, as when FRR-K8s's webhook is down.")
FRR_SELF_PEER = _bgp(
    "frr-cannot-peer", "FRR cannot reach BGPPeer {peer} on loopback",
    "use each node's own address, or bgp-backend=native", note="As with `127.0.0.1` for Calico.")
FRR_ROUTER_ID = _bgp(
    "frr-cannot-peer", "FRR has no router ID without IPv4", "give BGPPeer {peer} a routerID")
FRR_HOSTNAME = _bgp(
    "frr-cannot-peer", "FRR-K8s needs the label kubernetes.io/hostname to be the node's name",
    "correct it, or use bgp-backend=native")
BFD_DOWN = _bgp(
    "bfd-down", "BFD with BGP peer {peer} is down", "turn it on at the router",
    note="Routing works, but failover takes the full BGP hold time.")


_pods = _Topic("pods")

WORKLOAD_MISSING = _pods("workload-missing", "the {workload} is gone", "run the reconcile action")
SCALED_TO_ZERO = _pods(
    "workload-missing", "the {workload} is scaled to zero", "run the reconcile action")
NO_SPEAKER = _pods("no-speaker", "no node runs a speaker", "see the preview action")
ONE_SPEAKER = _pods(
    "one-speaker", "only one node runs a speaker", "select a second, or losing it is an outage",
    note="A warning, except in single-node clusters.")
NODE_DOWN = _pods("node-down", "node {node} is down", "repair or delete it")
NODE_GONE = _pods(
    "node-gone", "pod {pod} remains from deleted node {node}", "check its finalizers",
    note="A fault only after five minutes; cleanup normally takes one.")
CRASH_LOOP = _pods(
    "crash-loop", "crash loop of {workload} on {node}", "see `kubectl logs -p {pod}`")
OUT_OF_MEMORY = _pods(
    "out-of-memory", "out of memory: {workload} on {node}", "raise the memory limit in {option}")
PORT_TAKEN = _pods(
    "port-taken", "port {port} is taken on {node}",
    "stop what holds it, or keep speakers off that node",
    note="Docker Swarm also uses 7946.")
IMAGE_PULL = _pods(
    "image-pull", "{workload} cannot pull {image}", "check image-registry and its secrets")
CANNOT_START = _pods(
    "cannot-start", "{workload} cannot start on {node}", "describe its pod",
    note="Such as a failed volume mount or pod sandbox.")
LABEL_LOST = _pods(
    "label-lost", "{node} lost {label}, so a kubelet restart replaces {pod}",
    "restore it, or delete that pod",
    note="The pod [kept its old nodeSelector](placement.md#which-speakers-restart). Only in "
    "`diagnose`.")
UNSCHEDULABLE = _pods(
    "unschedulable", "{workload} is Pending", "make room",
    note="Lower its requests, or free a node.")
PODS_REFUSED = _pods(
    "pods-refused", "{workload} pods are refused", "allow them",
    note="By Pod Security, a ResourceQuota or an admission policy.")
NOT_READY = _pods(
    "not-ready", "{workload} is not ready on {node}", "check that node, and the pod's log")
EVICTED = _pods(
    "evicted", "{workload} is evicted from {node} for {pressure}",
    "set {option}=system-node-critical",
    note="That class is never evicted. Relieve the node too.")
NOT_TERMINATING = _pods(
    "not-terminating", "pod {pod} does not terminate", "repair or delete node {node}",
    note="A pod stuck in Terminating stalls rollouts.")
CONTROLLER_REJECTS = _pods(
    "controller-rejects", "the controller rejects its pools", "fix or delete that resource",
    note="The last valid pools stay in use.")
WEBHOOK_UNREACHABLE = _pods(
    "webhook-unreachable", "cannot reach webhook {webhook}",
    "check proxy, firewall and network policy",
    note="The API server's `NO_PROXY` needs the Service and pod CIDRs.")
POLICY_BLOCKS = _pods(
    "network-policy", "NetworkPolicy {subjects} blocks the controller's API server traffic",
    "set network-policies=true")
STILL_TIED = _pods(
    "still-tied", "{subjects} would be deleted with the application",
    "repair the webhook that guards it",
    note="An ownerReference from a [scale to zero](upgrade-remove.md#remove) cannot be removed "
    "yet.")
WEBHOOK_NOT_SERVED = _pods(
    "webhook-unreachable", "waiting for the {server}, which serves webhook {webhook}")
WEBHOOK_LEFTOVER = _pods(
    "webhook-leftover", "leftover ValidatingWebhookConfiguration {configuration}",
    "delete it, then reconcile", note="From an earlier MetalLB, whose Service is gone.")


_lint = _Topic("lint")

UNKNOWN_NAME = _lint(
    "unknown-name", "{subjects}: spec.{field} names {name}, but no such {kind} exists", "add it")
POOL_NOT_ADVERTISED = _lint(
    "pool-not-advertised", "nothing announces pool {subjects}",
    "add an L2Advertisement or a BGPAdvertisement")
SELECTS_NO_POOL = _lint(
    "advertisement-no-pool", "{subjects} selects no pool", "correct its ipAddressPoolSelectors")
_SELECTS_NO_NODE = (
    "{subjects} selects no speaker's node", "correct its nodeSelectors, or label a node")
SELECTS_NO_NODE = _lint("advertisement-no-node", *_SELECTS_NO_NODE)
HAS_NO_PEER = _lint("advertisement-no-peer", "{subjects} has no peer", "add a BGPPeer")
HAS_NO_PEER_THERE = _lint(
    "advertisement-no-peer", "{subjects} has no peer on its nodes", "give both a node in common")
PEER_SELECTS_NO_NODE = _lint("peer-no-node", *_SELECTS_NO_NODE)
PEER_SOURCE_ELSEWHERE = _lint(
    "peer-no-node", "{subjects} has its sourceAddress on none of its speakers' nodes", "correct it")
LOCAL_ASN_IGNORED = _lint(
    "field-ignored", "{subjects}: FRR-K8s mode ignores spec.localASN",
    "remove it, or set manifest-override=@metallb-frr.yaml",
    note="The official manifest for the older FRR mode.")
OTHER_NETWORK = _lint(
    "other-network", "{subjects} can be elected, and has no address in {subnet}",
    "if so, set l2-node-selector",
    note="Clients cannot hear its ARP replies. Only in `diagnose service=…`, which guesses the "
    "subnet.")
COVERS_NODE = _lint(
    "covers-node", "pool {pools} covers the address of node {subjects}",
    "keep Services off the ports that the node uses")


_warning = _Topic("warnings")

# Interruptions that no order of writes prevents, and risks that the charm cannot check
OLD_AND_NEW_SPEAKERS = _warning(
    "leaves-v0.13", "speakers of {old} and {new} cannot hear each other, so two nodes may "
    "answer for an address until all are replaced")
ALL_RESTART = _warning(
    "all-restart", "speakers of {old} and {new} cannot hear each other, so all restart at once, "
    "and nothing is announced for about 2 s")
POOL_SWAP = _warning(
    "pool-swap", "pools in use are swapped with the controller paused, and a speaker that restarts "
    "during the swap announces nothing until it ends")
LONE_SPEAKER = _warning(
    "lone-speaker",
    "the only speaker, on {subjects}, restarts, so nothing is announced for about {seconds} s")
LONE_ANNOUNCER = _warning(
    "lone-speaker",
    "the only speaker for Service {subjects} restarts, so it is silent for about {seconds} s")
CONNECTIONS_RESET = _warning(
    "connections-reset", "established connections to Service {subjects} will be reset, since "
    "their traffic changes nodes", "choose a quiet time")
SESSION_RESET = _warning(
    "session-reset", "BGP sessions with {subjects} will reset, and are without routes for a moment")
SESSION_CHANGED = _warning(
    "session-reset", "BGP sessions with {subjects} will reset for a new {fields}, and their routes "
    "return only if the router agrees")
PASSWORD_REMOVED = _warning(
    "password-removed", "BGPPeer {subjects} loses its password", "remove it on the router too")
UNSEEN_INTERFACE = _warning(
    "unseen-interface",
    "{advertisement} needs the interface {interfaces} on {subjects}, which the charm cannot see",
    "check with `ip link` there")
GOES_SILENT = _warning("goes-silent", "Service {subjects} would go silent")
GOES_SILENT_WITHOUT = _warning("goes-silent", "without {gone}, Service {subjects} would go silent")
NO_NODE_LEFT = _warning("no-node", "without {gone}, no node could run {workload}")
POOL_LOST = _warning("no-pool", "no pool would let it keep its address")
PODS_LOST = _warning("pods-lost", "until its pods run on other nodes")

# Config that is valid but probably a mistake
WOULD_HAVE_ONE_SPEAKER = _warning(
    "one-speaker", "only {subjects} would run a speaker",
    "select a second, or losing it is an outage")
NETWORK_EMPTIED = _warning(
    "network-emptied", "network-config is empty, so {subjects} would be deleted",
    "check the file that you gave")
BUGGY_ADDRESSES = _warning(
    "buggy-addresses",
    "pool {pool} allocates {subjects}, and some devices drop addresses that end in .0 or .255",
    "{fix}")
EMPTY_SECRET = _warning(
    "empty-password", "the password {subjects} in bgp-passwords is empty", "give it a value")
EMPTY_PEER_PASSWORD = _warning(
    "empty-password", "{subjects} has an empty password", "give it a value, or remove the field")
IDLE_TOLERATION = _warning(
    "idle-toleration", "{option}: {toleration} matches no taint that keeps pods off a node",
    "{suggestion}")
OPTION_UNDONE = _warning(
    "option-undone", "manifest-patches undoes {option} for the {subjects}",
    "repeat its values in the patch, or unset it")
UNJUDGED_FIELD = _warning(
    "unjudged-field", "the charm does not know spec.{field} of {subjects}, and applies it unjudged",
    "check its effect on who announces")
UNKNOWN_NAMESPACE = _warning(
    "unknown-namespace", "pool {pool} is reserved for namespace {subjects}, which does not exist",
    "{suggestion}")
EVICTIONS = _warning(
    "evictions", "tolerationSeconds will evict the {workload} from {subjects} again and again")
NO_PULL_SECRET = _warning(
    "no-pull-secret", "the pull secret {subjects} does not exist in {namespace}", "create it there")

# Adoption of another installer's MetalLB
WOULD_SYNC_BACK = _warning(
    "gitops", "{subjects} would put back what adopt replaces", "stop its syncing first")
HELM_FORGETS = _warning(
    "helm", "Helm would forget the release {subjects}, and stop managing the rest of it")
CANONICAL_K8S = _warning(
    "canonical-k8s", "Canonical Kubernetes would try to install its MetalLB again",
    "run `k8s disable load-balancer` right after adopt, and never before")
SETTING_LOST = _warning("setting-lost", "{change}")
TARGET_LOST = _warning(
    "target-lost", "{subjects} would select no pod",
    "select app=metallb, or relate metrics-endpoint")

# Monitoring
CONSUMER_REJECTS = _warning(
    "consumer-rejects", "{application} rejects the {data}", "see `juju show-unit {unit}`")
OWN_CERTIFICATE = _warning(
    "own-certificate", "scrapes cannot verify the {component}'s own certificate",
    "remove the flag that sets it")
NO_TOKEN = _warning(
    "no-token", "no token for scrapes yet", "check Secret metallb-scraper, then run reconcile")


_status = _Topic("status")

INVALID_RESOURCE = _status("invalid-resource", "{subjects}: {fault}", "{fix}")
ONE_SERVICE = _status("service", "{subjects}", "{fix}")
UNREACHABLE = _status("service", "{subjects} is unreachable", "{fix}")
MANY_UNREACHABLE = _status("service", "{number} Services unreachable, such as {subjects}", "{fix}")
SEVERAL = _status("several", "{subjects}", "see the diagnose action")
NO_RECORD = _status("no-record", "no accepted config is in force")
OUTAGE_WITHOUT_RECORD = _status(
    "no-record", "{outage}, and no accepted config is in force", "see `preview`")
TERMINATING = _status(
    "terminating", "{subjects} is Terminating", "it will be made again once it is gone")
SESSION_UNREPORTED = _status(
    "progress", "waiting for FRR-K8s to report the session with {peer}")
WITHDRAWING = _status("progress", "waiting for {node} to stop announcing")
SILENCED_BY_CHANGE = _status("not-undone", "{victims} went silent, as {cause}", "{fix}")
NOT_UNDONE = _status(
    "not-undone", "cannot undo: {victims} went silent, as {cause}", "{fix}")
UNCONFIRMED = _status("unconfirmed", "could not confirm {what} for {subjects}", "try it yourself")
AWAITING = _status("progress", "waiting for {what}")
FRR_UNASKED = _status("progress", "asking FRR-K8s on {subjects} for its sessions")
REJOINING = _status("progress", "waiting for {subjects} to rejoin the speakers' election")
PROGRESS = _status("progress", "{counts}")
NODES_DONE = _status("progress", "{done}/{total} nodes done")
SETTLING = _status("progress", "{subjects} is settling")
NOT_GONE = _status("progress", "{subjects} is not gone yet")
NOT_REPLACED = _status("progress", "pod {subjects} on {node} is not replaced yet")
DELETED = _status("progress", "{subjects} was deleted, and is about to be restored")
