"""The wanted objects beside the live ones. `stages` turns their differences into writes."""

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
    """One rendered config, compared with one Snapshot of the cluster.

    Wanted objects lack their owner labels and digest until `stamped` adds them. Nodes, Services and
    pods are read on first use.
    """

    desired: Desired
    installation: Installation
    record: Record | None = None  # None where nothing is to be recorded
    written: frozenset[Key] = frozenset()  # what this hook wrote before this plan was made
    # Renders the last accepted options. None if they are this plan's, missing or invalid.
    accepted: Callable[[], Desired | None] = lambda: None
    _predictions: dict[Key, scheduling.Prediction] = field(default_factory=dict, init=False)

    # One wanted object, compared with the live one

    def live(self, obj: Obj) -> Obj:
        """Return the live object of the same kind, namespace and name, or an empty map."""
        return self.installation.objects.get(key(obj), {})

    def node_labels(self) -> dict[str, Mapping[str, str]]:
        return {node.name: node.labels for node in self.snapshot.nodes}

    def secret(self, name: str) -> Obj:
        """Return a live Secret of the installation, or an empty map."""
        return self.installation.object(SECRET, name)

    def stamped(self, obj: Obj) -> Obj:
        """Return the object as it is applied: with owner labels, and its hash as an annotation."""
        return drift.stamped(obj, self.desired.owner)

    def differs(self, obj: Obj) -> bool:
        """Return whether a wanted object has to be written: the live one is missing or differs."""
        return not drift.is_current(self.stamped(obj), self.live(obj))

    def field_changes(self, obj: Obj) -> list[Change]:
        """Return the fields of the live object that writing `obj` would change."""
        return drift.changes(self.stamped(obj), self.live(obj))

    def changes_pod_template(self, workload: Workload) -> bool:
        """Return whether a workload is new, or writing it would change its pod template.

        The safety checks of new pods skip any other workload. So if a written template looks
        unchanged, a dry run on the API server has to agree. A failed dry run counts as a change,
        and one that a read-only token cannot make counts as none.
        """
        if not self.differs(workload.obj):
            return False
        if any(c.path[:2] == ("spec", "template") for c in self.field_changes(workload.obj)):
            return True
        try:
            stored = Workload(self.snapshot.as_applied(self.stamped(workload.obj)))
        except (Refused, WebhookDown, Missing):
            return True
        was_dry_run = "uid" in stored.obj["metadata"]  # a read-only token gets no dry run
        return was_dry_run and stored.template != Workload(self.live(workload.obj)).template

    def is_updated(self, workload: Obj) -> bool:
        """Return whether every pod of the live workload has the live pod template.

        Pods on nodes that are off for maintenance do not count.
        """
        live = self.installation.without_absent_nodes(Workload(self.live(workload)))
        return live.is_updated and not self.installation.outdated_misscheduled_pods(live)

    # What is wanted

    @property
    def namespace(self) -> str:
        return self.desired.config.namespace

    @cached_property
    def manifest(self) -> list[Obj]:
        """The wanted objects, other than MetalLB's resources, in creation order.

        A Namespace made by others keeps its labels. The IPAddressPool CRD is the first CRD,
        annotated with the extra kinds and namespaces that later hooks must list.
        """
        pool_crd_first = sorted(self.desired.manifest, key=lambda obj: key(obj) != ANCHOR)
        return in_creation_order(map(self._fitted_to_cluster, pool_crd_first))

    @cached_property
    def speaker(self) -> Component:
        """The wanted speaker DaemonSet."""
        return Component(self.desired.speaker)

    @cached_property
    def controller(self) -> Component:
        """The wanted controller Deployment."""
        return Component(self.desired.controller)

    def prediction(self, workload: Workload) -> scheduling.Prediction:
        """Return the nodes on which a wanted workload can be scheduled. Cached by workload name."""
        if key(workload.obj) not in self._predictions:
            self._predictions[key(workload.obj)] = scheduling.predict(workload, self.snapshot.nodes)
        return self._predictions[key(workload.obj)]

    @property
    def release_option(self) -> str:
        """The name of the charm option that chose the MetalLB release, for messages."""
        return "manifest-override" if self.desired.config.override else "metallb-release"

    @property
    def patching_options(self) -> str:
        """The names of the options that can set any manifest field, as text for a message."""
        return f"{'manifest-override and ' if self.desired.config.override else ''}manifest-patches"

    def options_behind(self, obj: Obj) -> list[str]:
        """Return the charm options that shaped a wanted object, for a message to name."""
        desired = self.desired
        if key(obj) in map(key, desired.network):
            return [desired.option_behind(obj)]
        options = ["manifest-override"] if desired.config.override else []
        options += [layer.source for layer in desired.option_layers(obj)]
        return [*options, "manifest-patches"] if key(obj) in desired.patched else options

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
        """The live speaker DaemonSet, whoever installed it. Falsy if there is none."""
        return self.installation.speaker

    @property
    def running_controller(self) -> Component:
        """The live controller Deployment, whoever installed it. Falsy if there is none."""
        return self.installation.controller

    @cached_property
    def last_controller(self) -> Component:
        """The controller Deployment that assigned the addresses in use: normally the live one.

        If that is deleted, it is rendered from the last accepted options. It is falsy if there are
        none, or if they are this plan's own options, for which `accepted()` is None.
        """
        accepted = None if self.running_controller else self.accepted()
        return Component(accepted.controller) if accepted else self.running_controller

    @property
    def network_now(self) -> list[Obj]:
        """MetalLB's live resources (pools, peers, advertisements and so on), whoever made them."""
        return self.installation.network

    @cached_property
    def predecessors(self) -> list[Component]:
        """The live speaker and controller workloads to be replaced by ones of another name."""
        wanted = (key(self.speaker.obj), key(self.controller.obj))
        return [w for w in self.installation.workloads if w.role and key(w.obj) not in wanted]

    @cached_property
    def is_in_force(self) -> bool:
        """Whether this plan's options and constraints are those in the live record Secret."""
        stored = self.installation.record(self.desired.owner)
        return bool(self.record and stored and stored.has_config_of(self.record))

    @cached_property
    def entering_maintenance(self) -> list[str]:
        """The nodes that this change adds to the `maintenance-nodes` option."""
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
    def services_with_addresses(self) -> list[Service]:
        """The Services with an address, in the last (or else wanted) controller's LB class."""
        services = self.snapshot.services_of(self.last_controller or self.controller)
        return [service for service in services if service.addresses]

    @cached_property
    def recovered(self) -> "Plan":
        """This plan, as if every node and pod had recovered.

        The safety checks run on it too, so that a blocked change cannot pass while a node reboots.
        """
        return replace(self, installation=self.installation.recovered(self.accepted()))

    # The difference

    @cached_property
    def changed(self) -> list[Obj]:
        """The manifest's objects that have to be written."""
        return list(filter(self.differs, self.manifest))

    @cached_property
    def changed_network(self) -> list[Obj]:
        """MetalLB's resources, and the Secrets that they name, that have to be written."""
        return list(filter(self.differs, self.desired.network))

    @cached_property
    def obsolete(self) -> list[Obj]:
        """Our live objects that are not wanted any more, in the order to delete them.

        Left out are the Namespace, the Secrets with the charm's state and the memberlist key, and a
        removed application's pools that are still in use, with their peers and advertisements.
        """
        kept = set(map(key, self.desired.objects))
        state_secrets = [
            ownership.RECORD_SECRET,
            ownership.HISTORY_SECRET,
            ownership.KEY_COPY_SECRET,
            self.speaker.key_secret,
        ]
        kept |= {Key(SECRET.name, self.namespace, secret) for secret in state_secrets}
        unwanted = [self.installation.objects[k] for k in sorted(self.installation.ours - kept)]
        spared = self._kept_from_removed_application(filter_kinds(unwanted, *NETWORK_KINDS))
        return [
            obj
            for obj in reversed(in_creation_order(unwanted))
            if obj["kind"] != NAMESPACE.name and key(obj) not in spared
        ]

    @cached_property
    def dropped(self) -> list[Obj]:
        """The objects that this change gives up: `obsolete`, plus any that are deleted already.

        Those come from the last accepted options, and are restored while this change is blocked. So
        the safety checks must count them as lost too.
        """
        accepted, wanted = self.accepted(), set(map(key, self.desired.objects))
        if not accepted:
            return list(self.obsolete)
        unwanted = (obj for obj in accepted.objects if key(obj) not in wanted)
        return [*self.obsolete, *(obj for obj in unwanted if not self.live(obj))]

    @cached_property
    def network_after(self) -> list[Obj]:
        """MetalLB's resources once the change is done: ours, then those that others made."""
        ours = filter_kinds(self.desired.network, *NETWORK_KINDS)
        replaced = set(map(key, (*ours, *self.obsolete)))
        return [*ours, *(obj for obj in self.network_now if key(obj) not in replaced)]

    @cached_property
    def changes_network(self) -> bool:
        """Whether one of MetalLB's resources, or a password, is written or deleted."""
        return bool(self.changed_network or filter_kinds(self.obsolete, *NETWORK_KINDS))

    @property
    def webhook_stays(self) -> bool:
        """Whether the live webhook, up or down, is the one that will validate MetalLB's resources.

        It is if the controller is rolled out, and only DaemonSets in the manifest are to change.
        """
        rest = [obj for obj in self.changed if not Workload(obj).is_daemon_set]
        return not rest and bool(self.running_controller) and self.running_controller.is_updated

    @cached_property
    def is_rolling(self) -> bool:
        """Whether any workload has pods to replace, in a rollout under way or in this change."""
        existing = [w for w in workloads.among(self.manifest) if self.live(w.obj)]
        return bool(self.predecessors) or any(
            self.changes_pod_template(workload) or not self.is_updated(workload.obj)
            for workload in existing
        )

    def with_config_maps(self, network: Iterable[Obj], *, live: bool) -> list[Obj]:
        """Return MetalLB's resources `network` plus the live, or else the wanted, ConfigMaps."""
        source = self.installation.objects.values() if live else self.manifest
        return [*network, *filter_kinds(source, CONFIG_MAP)]

    def annotated_pool_crd(self, *more: Obj) -> Obj:
        """Return the wanted IPAddressPool CRD, annotated with what else later hooks must list.

        That is the unusual kinds and namespaces, if any, among the wanted objects and `more`.
        """
        (crd,) = (obj for obj in self.desired.manifest if key(obj) == ANCHOR)
        places = extra_places([*self.desired.objects, *more], self.namespace)
        record = {ownership.EXTRA_KINDS: json.dumps(sorted(places))}
        return with_metadata(crd, "annotations", record) if places else crd

    def _kept_from_removed_application(self, unwanted: list[Obj]) -> set[Key]:
        """Return the keys of the resources in `unwanted` that a removed application left in use.

        They are not pruned. Such a pool stays if no wanted pool overlaps it and, at the takeover, a
        Service has an address from it. While one stays, so do that application's other resources
        that advertise it or name no pool.
        """
        owner = self.desired.owner
        inherited = [obj for obj in unwanted if ownership.owner_of(obj) not in (None, owner)]
        if not inherited:
            return set()
        ours, theirs = Pools(self.desired.network), Pools(inherited)
        kept_pools = {p.name for p in theirs if not any(map(ours.overlapping, p.ranges))}
        # Services are read only during the takeover. Later hooks keep the pools that it left.
        if ownership.owner_of(self.running_speaker.obj) != owner:
            pools_in_use = (
                theirs.holding(address)
                for s in self.services_with_addresses
                for address in s.addresses
            )
            kept_pools &= {pool.name for pool in pools_in_use if pool}

        def stays(obj: Obj) -> bool:
            """Return whether a resource is a kept pool, or may serve one."""
            if pools.among([obj]):
                return name(obj) in kept_pools
            if spec(obj).get("ipAddressPools"):  # an advertisement, which may have selectors too
                return any(pool.name in kept_pools for pool in theirs.chosen_by(obj))
            return bool(kept_pools)  # a peer, for example, serves every pool

        return {key(obj) for obj in inherited if stays(obj)}

    def _fitted_to_cluster(self, obj: Obj) -> Obj:
        """Return a manifest object as it is to be applied. Only two differ from the rendering.

        A Namespace made by others keeps its labels, and the IPAddressPool CRD may be annotated.
        """
        if obj["kind"] == NAMESPACE.name and self._is_borrowed(self.live(obj)):
            return self._as_borrowed(obj)
        return self.annotated_pool_crd() if key(obj) == ANCHOR else obj

    def _is_borrowed(self, namespace: Obj) -> bool:
        """Return whether the live Namespace was made by someone other than a MetalLB charm."""
        maker = ownership.owner_of(namespace) or installer_marks.old_charm_application(namespace)
        return bool(namespace) and (ownership.BORROWED in annotations(namespace) or not maker)

    def _as_borrowed(self, namespace: Obj) -> Obj:
        """Return the wanted Namespace, marked as made by others, overwriting no live label."""
        live_labels = labels(self.live(namespace))
        compatible = {k: v for k, v in labels(namespace).items() if live_labels.get(k, v) == v}
        metadata = {"name": key(namespace).name, "labels": compatible}
        return {**namespace, "metadata": {**metadata, "annotations": {ownership.BORROWED: "true"}}}
