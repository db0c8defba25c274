"""What is wanted, beside what is there. `stages` turns the difference into an order of writes."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from .. import ownership
from ..kube import scheduling, workloads
from ..kube.fields import Change
from ..kube.objects import (
    CONFIG_MAP,
    NAMESPACE,
    SECRET,
    Key,
    Obj,
    annotations,
    dig,
    is_terminating,
    key,
    labels,
    name,
    of_kind,
    owner_references,
    spec,
    with_metadata,
)
from ..kube.workloads import Workload
from ..live.inventory import ANCHOR, Inventory, extra_places
from ..live.record import Record
from ..live.snapshot import Snapshot
from ..metallb import components, pools
from ..metallb.components import ABSENT, SPEAKER, Component
from ..metallb.kinds import NETWORK_KINDS, in_creation_order
from ..metallb.pools import Pools
from ..metallb.services import Service
from ..render import Desired
from . import drift


@dataclass(frozen=True)
class Plan:
    """Wanted objects here are not stamped yet. Nodes, Services and pods are read on first use."""

    desired: Desired
    inventory: Inventory
    snapshot: Snapshot
    record: Record | None = None  # None where nothing is to be recorded
    _predictions: dict[Key, scheduling.Prediction] = field(default_factory=dict, init=False)

    # One object against its live self

    def live(self, obj: Obj) -> Obj:
        """What the cluster has in this object's place, or an empty map."""
        return self.inventory.objects.get(key(obj), {})

    def node_labels(self) -> dict[str, Mapping[str, str]]:
        """Each node's labels."""
        return {node.name: node.labels for node in self.snapshot.nodes}

    def secret(self, name: str) -> Obj:
        """A live Secret in MetalLB's namespace, if the inventory has it."""
        return self.inventory.objects.get(Key(SECRET.name, self.namespace, name), {})

    def stamped(self, obj: Obj) -> Obj:
        """The object as it is sent."""
        return drift.stamped(obj, self.desired.owner)

    def differs(self, obj: Obj) -> bool:
        """Whether the object has to be written."""
        return not drift.is_current(self.stamped(obj), self.live(obj))

    def field_changes(self, obj: Obj) -> list[Change]:
        """What writing it would change in the live object."""
        return drift.changes(self.stamped(obj), self.live(obj))

    def restarts(self, workload: Workload) -> bool:
        """Whether writing a workload starts pods: it is new, or its pod template changes."""
        changes = self.field_changes(workload.obj)
        return any(change.path[:2] == ("spec", "template") for change in changes)

    def is_updated(self, workload: Obj) -> bool:
        """Whether every pod of the live workload has its present template."""
        live = Workload(self.live(workload))
        pods = self.snapshot.pods(live.namespace) if live.has_misscheduled_pods else []
        return live.is_updated and not live.outdated(pods)

    # What is wanted

    @property
    def namespace(self) -> str:
        """MetalLB's namespace."""
        return self.desired.config.namespace

    @cached_property
    def manifest(self) -> list[Obj]:
        """The manifest, fitted to this cluster."""
        anchor_first = sorted(self.desired.manifest, key=lambda obj: key(obj) != ANCHOR)
        return in_creation_order(map(self._fitted, anchor_first))

    @cached_property
    def speaker(self) -> Component:
        """The speaker that is wanted."""
        return Component(self.desired.speaker)

    @cached_property
    def controller(self) -> Component:
        """The controller that is wanted."""
        return Component(self.desired.controller)

    def prediction(self, workload: Workload) -> scheduling.Prediction:
        """Where a wanted workload can run."""
        if key(workload.obj) not in self._predictions:
            self._predictions[key(workload.obj)] = scheduling.predict(workload, self.snapshot.nodes)
        return self._predictions[key(workload.obj)]

    @property
    def release_option(self) -> str:
        """The option that chose the release."""
        return "manifest-override" if self.desired.config.override else "metallb-release"

    def options_behind(self, obj: Obj) -> list[str]:
        """The options that shaped a wanted object, beyond the bundled manifest."""
        desired = self.desired
        if any(key(obj) == key(each) for each in desired.network):
            return [desired.option_behind(obj)]
        layers = desired.layers.get((obj["kind"], name(obj)), ())
        found = ["manifest-override"] if desired.config.override else []
        found += [layer.source for layer in layers[1:]]
        return [*found, "manifest-patches"] if key(obj) in desired.patched else found

    # What is there

    @cached_property
    def predecessors(self) -> list[Component]:
        """A speaker or controller that runs in our namespace under another name."""
        wanted = (key(self.speaker.obj), key(self.controller.obj))
        found = components.among(self.inventory.objects.values())
        return [
            c
            for c in found
            if c.role and c.namespace == self.namespace and key(c.obj) not in wanted
        ]

    @cached_property
    def running_speaker(self) -> Component:
        """The live speaker, ours or the one before it, or ABSENT."""
        return self._running(self.speaker)

    @cached_property
    def running_controller(self) -> Component:
        """The live controller, ours or the one before it, or ABSENT."""
        return self._running(self.controller)

    @cached_property
    def speaker_pods(self) -> list[Component]:
        """The speakers' pods. In a rollout they differ from each other and from the template."""
        alive = {dig(obj, "metadata", "uid") for obj in self.inventory.objects.values()}
        return [
            pod
            for pod in self.snapshot.pods(self.namespace)
            if pod.role == SPEAKER and not is_terminating(pod.obj)
            if all(parent["uid"] in alive for parent in owner_references(pod.obj))
        ]

    @cached_property
    def started_pods(self) -> list[Component]:
        """Those that run. A speaker announces some seconds before it is ready."""
        return [pod for pod in self.speaker_pods if dig(pod.obj, "status", "phase") == "Running"]

    @cached_property
    def network_now(self) -> list[Obj]:
        """MetalLB's configuration as it is."""
        return of_kind(self.inventory.objects.values(), *NETWORK_KINDS)

    @cached_property
    def addressed(self) -> list[Service]:
        """The Services that have an address from the MetalLB that runs, or is about to."""
        found = self.snapshot.services_of(self.running_controller or self.controller)
        return [service for service in found if service.addresses]

    # The difference

    @cached_property
    def changed(self) -> list[Obj]:
        """The manifest's objects that have to be written."""
        return list(filter(self.differs, self.manifest))

    @cached_property
    def changed_network(self) -> list[Obj]:
        """The same for MetalLB's resources and the Secrets that they name."""
        return list(filter(self.differs, self.desired.network))

    @cached_property
    def obsolete(self) -> list[Obj]:
        """Our live objects that are no longer wanted, in the order to delete them."""
        kept = {key(obj) for obj in (*self.desired.manifest, *self.desired.network)}
        stored = (ownership.RECORD_SECRET, ownership.KEY_COPY_SECRET, self.speaker.key_secret)
        kept |= {Key(SECRET.name, self.namespace, each) for each in stored}
        found = [self.inventory.objects[each] for each in sorted(self.inventory.ours - kept)]
        spared = self._spared(of_kind(found, *NETWORK_KINDS))
        return [
            obj
            for obj in reversed(in_creation_order(found))
            if obj["kind"] != NAMESPACE.name and key(obj) not in spared
        ]

    @cached_property
    def network_after(self) -> list[Obj]:
        """MetalLB's configuration as it will be: ours, then what others made."""
        ours = of_kind(self.desired.network, *NETWORK_KINDS)
        replaced = set(map(key, (*ours, *self.obsolete)))
        return [*ours, *(obj for obj in self.network_now if key(obj) not in replaced)]

    @cached_property
    def changes_network(self) -> bool:
        """Whether one of MetalLB's resources, or a password, is written or deleted."""
        return bool(self.changed_network or of_kind(self.obsolete, *NETWORK_KINDS))

    @property
    def webhook_stays(self) -> bool:
        """Whether the webhook that is there now, up or down, is the one to judge our resources."""
        rest = [obj for obj in self.changed if not Workload(obj).is_daemon_set]
        return not rest and bool(self.running_controller) and self.running_controller.is_updated

    @cached_property
    def is_rolling(self) -> bool:
        """Whether pods of an earlier template are running, or are about to be."""
        existing = [each for each in workloads.among(self.manifest) if self.live(each.obj)]
        return bool(self.predecessors) or any(
            self.restarts(each) or not self.is_updated(each.obj) for each in existing
        )

    def with_settings(self, network: Iterable[Obj], *, live: bool) -> list[Obj]:
        """A configuration with the ConfigMaps that the running or the wanted speakers read."""
        source = self.inventory.objects.values() if live else self.manifest
        return [*network, *of_kind(source, CONFIG_MAP)]

    def anchor(self, *more: Obj) -> Obj:
        """The CRD that records where else our objects lie, with the places of these too."""
        (crd,) = (obj for obj in self.desired.manifest if key(obj) == ANCHOR)
        places = extra_places(
            [*self.desired.manifest, *self.desired.network, *more], self.namespace
        )
        record = {ownership.EXTRA_KINDS: json.dumps(sorted(places))}
        return with_metadata(crd, "annotations", record) if places else crd

    def _running(self, wanted: Component) -> Component:
        candidates = [Component(self.live(wanted.obj)), *self.predecessors]
        return next((each for each in candidates if each.role == wanted.role), ABSENT)

    def _spared(self, unwanted: list[Obj]) -> set[Key]:
        """Of the resources that a removed application left, those that stay as someone else's.

        These are the pools in use that none of ours replaces, and whatever may announce them.
        """
        owner = self.desired.owner
        left = [obj for obj in unwanted if ownership.owner_of(obj) not in (None, owner)]
        if not left:
            return set()
        ours, theirs = Pools(self.desired.network), Pools(left)
        kept = {p.name for p in theirs if not any(map(ours.overlapping, p.ranges))}
        if ownership.owner_of(self.running_speaker.obj) != owner:  # later hooks need not look again
            held = (theirs.holding(each) for s in self.addressed for each in s.addresses)
            kept &= {pool.name for pool in held if pool}

        def stays(obj: Obj) -> bool:
            named = [name(obj)] if pools.among([obj]) else spec(obj).get("ipAddressPools")
            return bool(kept.intersection(named) if named else kept)

        return {key(obj) for obj in left if stays(obj)}

    def _fitted(self, obj: Obj) -> Obj:
        if obj["kind"] == NAMESPACE.name and self._is_borrowed(self.live(obj)):
            return self._borrowed(obj)
        return self.anchor() if key(obj) == ANCHOR else obj

    def _is_borrowed(self, namespace: Obj) -> bool:
        is_a_charms = ownership.owner_of(namespace) or ownership.old_charm_application(namespace)
        return bool(namespace) and (ownership.BORROWED in annotations(namespace) or not is_a_charms)

    def _borrowed(self, namespace: Obj) -> Obj:
        """Add to a namespace that was there before, but overrule none of its labels."""
        theirs = labels(self.live(namespace))
        free = {k: v for k, v in labels(namespace).items() if theirs.get(k, v) == v}
        metadata = {"name": key(namespace).name, "labels": free}
        return {**namespace, "metadata": {**metadata, "annotations": {ownership.BORROWED: "true"}}}
