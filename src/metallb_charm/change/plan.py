"""What is wanted, beside what is there. `stages` turns the difference into an order of writes."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from .. import installer_marks, ownership
from ..config.options import maintenance_nodes
from ..kube import scheduling, workloads
from ..kube.client import Missing, Refused, WebhookDown
from ..kube.fields import Change
from ..kube.kinds import CONFIG_MAP, NAMESPACE, SECRET
from ..kube.objects import (
    Key,
    Obj,
    annotations,
    filter_kinds,
    is_terminating,
    key,
    labels,
    name,
    spec,
    with_metadata,
)
from ..kube.workloads import Workload
from ..live.installation import ANCHOR, Installation, extra_places
from ..live.record import Record
from ..live.snapshot import Snapshot
from ..live.speakers import Speakers
from ..metallb import pools
from ..metallb.components import Component
from ..metallb.kinds import NETWORK_KINDS, in_creation_order
from ..metallb.pools import Pools
from ..metallb.services import Service
from ..render import Desired
from . import drift


@dataclass(frozen=True)
class Plan:
    """Wanted objects here are not stamped yet. Nodes, Services and pods are read on first use."""

    desired: Desired
    installation: Installation
    record: Record | None = None  # None where nothing is to be recorded
    written: frozenset[Key] = frozenset()  # by this hook, before it looked again
    accepted: Callable[[], Desired | None] = lambda: None  # the config in force, if it is another
    _predictions: dict[Key, scheduling.Prediction] = field(default_factory=dict, init=False)

    # One object against its live self

    def live(self, obj: Obj) -> Obj:
        """Return what the cluster has in this object's place, or an empty map."""
        return self.installation.objects.get(key(obj), {})

    def node_labels(self) -> dict[str, Mapping[str, str]]:
        return {node.name: node.labels for node in self.snapshot.nodes}

    def secret(self, name: str) -> Obj:
        """Return a live Secret of the installation, or an empty map."""
        return self.installation.object(SECRET, name)

    def stamped(self, obj: Obj) -> Obj:
        """Return the object as it is sent."""
        return drift.stamped(obj, self.desired.owner)

    def differs(self, obj: Obj) -> bool:
        """Return whether the object has to be written."""
        return not drift.is_current(self.stamped(obj), self.live(obj))

    def field_changes(self, obj: Obj) -> list[Change]:
        """Return what writing it would change in the live object."""
        return drift.changes(self.stamped(obj), self.live(obj))

    def restarts(self, workload: Workload) -> bool:
        """Return whether writing a workload starts pods: it is new, or its template changes.

        The guards judge only a workload that does, so only the API server may say that a write
        leaves the template as it is.
        """
        if not self.differs(workload.obj):
            return False
        if any(c.path[:2] == ("spec", "template") for c in self.field_changes(workload.obj)):
            return True
        try:
            stored = Workload(self.snapshot.as_applied(self.stamped(workload.obj)))
        except (Refused, WebhookDown, Missing):
            return True
        is_answer = "uid" in stored.obj["metadata"]  # a token that only reads gets none
        return is_answer and stored.template != Workload(self.live(workload.obj)).template

    def is_updated(self, workload: Obj) -> bool:
        """Return whether every pod of the live workload has its present template."""
        live = self.installation.without_absent_nodes(Workload(self.live(workload)))
        return live.is_updated and not self.installation.outdated_misscheduled_pods(live)

    # What is wanted

    @property
    def namespace(self) -> str:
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
        """Return where a wanted workload can run."""
        if key(workload.obj) not in self._predictions:
            self._predictions[key(workload.obj)] = scheduling.predict(workload, self.snapshot.nodes)
        return self._predictions[key(workload.obj)]

    @property
    def release_option(self) -> str:
        """The option that chose the release."""
        return "manifest-override" if self.desired.config.override else "metallb-release"

    @property
    def patching_options(self) -> str:
        """The options that can set any field."""
        return f"{'manifest-override and ' if self.desired.config.override else ''}manifest-patches"

    def options_behind(self, obj: Obj) -> list[str]:
        """Return the options that shaped a wanted object, beyond the bundled manifest."""
        desired = self.desired
        if key(obj) in map(key, desired.network):
            return [desired.option_behind(obj)]
        found = ["manifest-override"] if desired.config.override else []
        found += [layer.source for layer in desired.option_layers(obj)]
        return [*found, "manifest-patches"] if key(obj) in desired.patched else found

    # What is there

    @property
    def snapshot(self) -> Snapshot:
        return self.installation.snapshot

    @property
    def speakers(self) -> Speakers:
        """The speakers' pods, and which of them serve."""
        return self.installation.speakers

    @property
    def running_speaker(self) -> Component:
        """The live DaemonSet, ours or the one before it, or ABSENT."""
        return self.installation.speaker

    @property
    def running_controller(self) -> Component:
        """The live Deployment, ours or the one before it, or ABSENT."""
        return self.installation.controller

    @cached_property
    def last_controller(self) -> Component:
        """The live Deployment or, if someone has deleted it, the accepted config's, or ABSENT."""
        accepted = None if self.running_controller else self.accepted()
        return Component(accepted.controller) if accepted else self.running_controller

    @property
    def network_now(self) -> list[Obj]:
        """MetalLB's configuration as it is."""
        return self.installation.network

    @cached_property
    def predecessors(self) -> list[Component]:
        """A speaker or controller that runs in our namespace under another name."""
        wanted = (key(self.speaker.obj), key(self.controller.obj))
        return [w for w in self.installation.workloads if w.role and key(w.obj) not in wanted]

    @cached_property
    def is_in_force(self) -> bool:
        """Whether this config is the one that was last accepted."""
        stored = self.installation.record(self.desired.owner)
        return bool(self.record and stored and stored.has_config_of(self.record))

    @cached_property
    def entering_maintenance(self) -> list[str]:
        """The nodes of `maintenance-nodes` that the last accepted config does not have."""
        listed = self.desired.config.maintenance_nodes
        stored = self.installation.record(self.desired.owner) if listed else None
        return sorted(set(listed).difference(maintenance_nodes(stored.options) if stored else ()))

    @property
    def has_namespace(self) -> bool:
        return bool(self.installation.namespace_object)

    @cached_property
    def terminating(self) -> list[Obj]:
        """The wanted objects that are being deleted, and wait for a finalizer."""
        wanted = (*self.manifest, *self.desired.network)
        return [obj for obj in wanted if is_terminating(self.live(obj))]

    @cached_property
    def addressed(self) -> list[Service]:
        """The Services that have an address from the MetalLB that runs, or is about to."""
        found = self.snapshot.services_of(self.last_controller or self.controller)
        return [service for service in found if service.addresses]

    @cached_property
    def recovered(self) -> "Plan":
        """The same change, from where the cluster will be once all is well again."""
        return replace(self, installation=self.installation.recovered(self.accepted()))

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
        kept = set(map(key, self.desired.objects))
        stored = [ownership.RECORD_SECRET, ownership.HISTORY_SECRET, ownership.KEY_COPY_SECRET]
        stored.append(self.speaker.key_secret)
        kept |= {Key(SECRET.name, self.namespace, secret) for secret in stored}
        found = [self.installation.objects[k] for k in sorted(self.installation.ours - kept)]
        spared = self._spared(filter_kinds(found, *NETWORK_KINDS))
        return [
            obj
            for obj in reversed(in_creation_order(found))
            if obj["kind"] != NAMESPACE.name and key(obj) not in spared
        ]

    @cached_property
    def dropped(self) -> list[Obj]:
        """The obsolete objects, and those that would be had nobody deleted them.

        Guards judge these, since the accepted config restores them while this one is held.
        """
        accepted, wanted = self.accepted(), set(map(key, self.desired.objects))
        unwanted = (obj for obj in accepted.objects if key(obj) not in wanted) if accepted else ()
        return [*self.obsolete, *(obj for obj in unwanted if not self.live(obj))]

    @cached_property
    def network_after(self) -> list[Obj]:
        """MetalLB's configuration as it will be: ours, then what others made."""
        ours = filter_kinds(self.desired.network, *NETWORK_KINDS)
        replaced = set(map(key, (*ours, *self.obsolete)))
        return [*ours, *(obj for obj in self.network_now if key(obj) not in replaced)]

    @cached_property
    def changes_network(self) -> bool:
        """Whether one of MetalLB's resources, or a password, is written or deleted."""
        return bool(self.changed_network or filter_kinds(self.obsolete, *NETWORK_KINDS))

    @property
    def webhook_stays(self) -> bool:
        """Whether the webhook that is there now, up or down, is the one to judge our resources."""
        rest = [obj for obj in self.changed if not Workload(obj).is_daemon_set]
        return not rest and bool(self.running_controller) and self.running_controller.is_updated

    @cached_property
    def is_rolling(self) -> bool:
        """Whether pods of an earlier template are running, or are about to be."""
        existing = [w for w in workloads.among(self.manifest) if self.live(w.obj)]
        return bool(self.predecessors) or any(
            self.restarts(workload) or not self.is_updated(workload.obj) for workload in existing
        )

    def with_settings(self, network: Iterable[Obj], *, live: bool) -> list[Obj]:
        """Return a configuration with the ConfigMaps of the running or the wanted speakers."""
        source = self.installation.objects.values() if live else self.manifest
        return [*network, *filter_kinds(source, CONFIG_MAP)]

    def anchor(self, *more: Obj) -> Obj:
        """Return the CRD that records where else our objects lie, with the places of these too."""
        (crd,) = (obj for obj in self.desired.manifest if key(obj) == ANCHOR)
        places = extra_places([*self.desired.objects, *more], self.namespace)
        record = {ownership.EXTRA_KINDS: json.dumps(sorted(places))}
        return with_metadata(crd, "annotations", record) if places else crd

    def _spared(self, unwanted: list[Obj]) -> set[Key]:
        """Return those of a removed application's resources that stay, as someone else's.

        These are the pools in use that none of ours replaces, and whatever may announce them.
        """
        owner = self.desired.owner
        left = [obj for obj in unwanted if ownership.owner_of(obj) not in (None, owner)]
        if not left:
            return set()
        ours, theirs = Pools(self.desired.network), Pools(left)
        kept = {p.name for p in theirs if not any(map(ours.overlapping, p.ranges))}
        if ownership.owner_of(self.running_speaker.obj) != owner:  # later hooks need not look again
            held = (theirs.holding(address) for s in self.addressed for address in s.addresses)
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
        is_a_charms = ownership.owner_of(namespace) or installer_marks.old_charm_application(
            namespace
        )
        return bool(namespace) and (ownership.BORROWED in annotations(namespace) or not is_a_charms)

    def _borrowed(self, namespace: Obj) -> Obj:
        """Add to a namespace that was there before, but overrule none of its labels."""
        theirs = labels(self.live(namespace))
        free = {k: v for k, v in labels(namespace).items() if theirs.get(k, v) == v}
        metadata = {"name": key(namespace).name, "labels": free}
        return {**namespace, "metadata": {**metadata, "annotations": {ownership.BORROWED: "true"}}}
