"""The difference between what is wanted and what is there, in the order to write it."""

import json
from dataclasses import dataclass
from functools import cached_property

from .. import drift, ownership, workloads
from ..kube import scheduling
from ..kube.objects import (
    DAEMON_SET,
    NAMESPACE,
    SECRET,
    Kind,
    Obj,
    annotations,
    dig,
    key,
    labels,
    of_kind,
    spec,
    with_metadata,
)
from ..kube.workloads import Workload
from ..live.inventory import ANCHOR, Inventory, extra_places
from ..metallb import pools
from ..metallb.kinds import (
    BFD_PROFILE,
    BGP_ADVERTISEMENT,
    COMMUNITY,
    L2_ADVERTISEMENT,
    NETWORK_KINDS,
    PEER,
    POOL,
    in_creation_order,
)
from ..metallb.pools import Step
from ..render import Desired, patches

POD_SECURITY = "pod-security.kubernetes.io/"


@dataclass(frozen=True)
class Plan:
    """Objects here are not stamped yet, apart from the live ones."""

    desired: Desired
    inventory: Inventory

    def live(self, obj: Obj) -> Obj:
        """What the cluster has in this object's place, or an empty map."""
        return self.inventory.objects.get(key(obj), {})

    def running(self, role: str) -> Obj:
        """The live speaker or controller, or an empty map."""
        return workloads.find(self.inventory.objects.values(), role)

    def stamped(self, obj: Obj) -> Obj:
        """The object as it is sent."""
        return drift.stamped(obj, self.desired.owner)

    def differs(self, obj: Obj) -> bool:
        """Whether the object has to be written."""
        return not drift.is_current(self.stamped(obj), self.live(obj) or None)

    @cached_property
    def manifest(self) -> list[Obj]:
        """The manifest, fitted to this cluster."""
        first = sorted(self.desired.manifest, key=lambda obj: key(obj) != ANCHOR)
        return in_creation_order(map(self._fitted, first))

    @cached_property
    def changes(self) -> list[Obj]:
        """The manifest's objects that have to be written."""
        return list(filter(self.differs, self.manifest))

    @cached_property
    def obsolete(self) -> list[Obj]:
        """Our live objects that are no longer wanted, in the order to delete them."""
        wanted = {key(obj) for obj in (*self.desired.manifest, *self.desired.network)}
        found = (self.inventory.objects[each] for each in sorted(self.inventory.ours - wanted))
        return [obj for obj in reversed(in_creation_order(found)) if obj["kind"] != NAMESPACE.name]

    @cached_property
    def network_now(self) -> list[Obj]:
        """MetalLB's configuration as it is."""
        return of_kind(self.inventory.objects.values(), *NETWORK_KINDS)

    @cached_property
    def network_after(self) -> list[Obj]:
        """MetalLB's configuration as it will be: ours, then what others made."""
        theirs = [obj for obj in self.network_now if key(obj) not in self.inventory.ours]
        return [*of_kind(self.desired.network, *NETWORK_KINDS), *theirs]

    @cached_property
    def network_steps(self) -> list[Step]:
        """The writes to MetalLB's configuration. Ask only once its rules have been checked."""
        changed = list(filter(self.differs, self.desired.network))

        def writes(*kinds: Kind) -> list[Step]:
            return [Step(obj) for obj in of_kind(changed, *kinds)]

        def deletions(*kinds: Kind) -> list[Step]:
            return [Step(obj, delete=True) for obj in of_kind(self.obsolete, *kinds)]

        gone = of_kind(self.obsolete, POOL)
        return [
            *writes(SECRET, BFD_PROFILE),
            # A renamed alias or peer would clash with its former self.
            *deletions(COMMUNITY, PEER),
            *writes(COMMUNITY, PEER),
            *pools.write_order(of_kind(changed, POOL), gone, self.network_now),
            # A renamed advertisement must not leave a gap.
            *writes(L2_ADVERTISEMENT, BGP_ADVERTISEMENT),
            *deletions(L2_ADVERTISEMENT, BGP_ADVERTISEMENT, BFD_PROFILE),
        ]

    @cached_property
    def is_rolling(self) -> bool:
        """Whether pods of an earlier template are running, or are about to be."""
        existing = [obj for obj in workloads.among(self.manifest) if self.live(obj)]
        return any(o in self.changes or not workloads.is_settled(self.live(o)) for o in existing)

    def during_rollout(self, obj: Obj) -> Obj:
        """The form that an object takes for as long as old pods remain."""
        live = self.live(obj)
        if not live or not self.is_rolling:
            return obj
        digest = annotations(self.stamped(obj))[ownership.DIGEST]
        if "rules" in obj and annotations(live).get(ownership.DIGEST) != digest:
            # An old pod that restarts still needs the permissions of its own release.
            earlier = [rule for rule in live.get("rules") or [] if rule not in obj["rules"]]
            return {**obj, "rules": [*obj["rules"], *earlier]}
        if workloads.role(obj) == workloads.CONTROLLER and "strategy" not in spec(obj):
            # An old pod's anti-affinity repels the new pod even after the rule is removed.
            has_no_surge = dig(live, "spec", "strategy") == patches.NO_SURGE
            is_midway = has_no_surge and not workloads.is_settled(live)
            if is_midway or scheduling.can_block_successor(Workload(live)):
                return {**obj, "spec": {**spec(obj), "strategy": patches.NO_SURGE}}
        return obj

    @property
    def gains_frr(self) -> bool:
        """Whether native speakers are to be replaced by ones with FRR."""
        running = self.running(workloads.SPEAKER)
        is_native = bool(running) and not workloads.has_frr(running)
        return is_native and workloads.has_frr(self.desired.speaker)

    @property
    def loses_frr(self) -> bool:
        """Whether speakers with FRR are to be replaced by native ones."""
        running = self.running(workloads.SPEAKER)
        return workloads.has_frr(running) and not workloads.has_frr(self.desired.speaker)

    @cached_property
    def gated(self) -> list[Obj]:
        """The running DaemonSets that get other images or another backend. They roll last."""

        def needs(workload: Obj) -> object:
            pull_secrets = workloads.pod_spec(workload).get("imagePullSecrets")
            return workloads.images(workload), pull_secrets, workloads.bgp_backend(workload)

        running = filter(self.live, of_kind(self.manifest, DAEMON_SET))
        return [obj for obj in running if needs(self.live(obj)) != needs(obj)]

    @property
    def pioneers(self) -> list[Obj]:
        """What has to be ready before those roll: the controller, and FRR if it is new."""
        ungated = [obj for obj in workloads.among(self.manifest) if obj not in self.gated]
        return ungated if self.gains_frr else [self.desired.controller]

    def _fitted(self, obj: Obj) -> Obj:
        if obj["kind"] == NAMESPACE.name:
            return self._borrowed(obj) if self._is_borrowed(self.live(obj)) else obj
        if key(obj) == ANCHOR:
            places = sorted(extra_places(self.desired.manifest, self.desired.config.namespace))
            record = {ownership.EXTRA_KINDS: json.dumps(places)}
            return with_metadata(obj, "annotations", record) if places else obj
        return obj

    def _is_borrowed(self, namespace: Obj) -> bool:
        is_a_charms = ownership.owner_of(namespace) or ownership.old_charm_application(namespace)
        return bool(namespace) and (ownership.BORROWED in annotations(namespace) or not is_a_charms)

    def _borrowed(self, namespace: Obj) -> Obj:
        """Add to a namespace that was there before, but overrule none of its labels."""
        theirs = labels(self.live(namespace))
        free = {k: v for k, v in labels(namespace).items() if theirs.get(k, v) == v}
        metadata = {"name": key(namespace).name, "labels": free}
        return {**namespace, "metadata": {**metadata, "annotations": {ownership.BORROWED: "true"}}}
