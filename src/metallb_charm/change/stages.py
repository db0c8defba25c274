"""Turns a Plan into stages: groups of writes, each followed by what to wait for.

docs/contributing/order-of-writes.md says why it is safe to stop after any write.

Nothing remembers how far a change has come. From any state that an interrupted change leaves, the
same rules give the stages that remain.
"""

from dataclasses import dataclass
from functools import cached_property

from .. import ownership
from ..kube import workloads
from ..kube.fields import last_edit
from ..kube.kinds import NAMESPACE, SECRET, WEBHOOKS
from ..kube.objects import Key, Obj, annotations, filter_kinds, key, now
from ..kube.workloads import Workload
from ..live import history
from ..live.installation import ANCHOR
from ..live.record import Record, latest_serial
from ..metallb.kinds import L2_ADVERTISEMENT, NETWORK_KINDS, POOL
from ..metallb.pools import Pools
from . import forms, network, takeover
from .plan import Plan
from .speakers import fetching, frr, memberlist, rollout
from .speakers.move import Move
from .steps import Purpose, Stage, Until, Wait, Write, applying, deleting
from .trial import trial_for

STARTING = "starting"


@dataclass(frozen=True)
class Order:
    """A plan's stages, and the decisions behind them, for safety checks and `preview` to read."""

    plan: Plan

    @cached_property
    def stages(self) -> list[Stage]:
        """The stages that are left to run, in order. Empty when the cluster is as wanted.

        On a first install, `_start_workloads` writes the speaker DaemonSet. Otherwise the stages
        from `speakers/rollout` write it.
        """
        plan, move = self.plan, self.move
        configure = [self._pause_controller(), self._configure(), self._resume_controller()]
        replace = [rollout.check_config_accepted(move), *rollout.replace(move)]
        all_stages = [
            takeover.remove_foreign_owners(plan),
            self._record_config(),
            self._prepare(),
            Stage("keeping the speakers' key", memberlist.writes(plan)),
            Stage("configuring MetalLB", self._early_network),
            takeover.stop_controller(plan),
            *self._start_workloads_and_fetch(),
            *frr.await_webhook(move),
            frr.set_pod_owners(move),
            takeover.orphan_speakers(plan),
            takeover.relabel_speakers(plan),
            rollout.await_memberlist_expiry(move),
            rollout.remove_absent_speakers(move),
            rollout.widen(move),
            *(replace + configure if move.replaces_before_resources else configure + replace),
            *rollout.narrow(move),
            frr.hand_over_the_rest(move),
            *self._finish(),
        ]
        return [stage for stage in all_stages if stage.writes or stage.waits or stage.rehearses]

    @property
    def pod_watch_stage(self) -> Stage:
        """An optional stage that waits for every workload to be ready, to keep the status current.

        It is for a later hook of a change, which cannot tell what the earlier hooks wrote. It has
        no waits if a speaker is out of service and some speaker is failing or its node is down.
        """
        speakers = self.plan.speakers
        is_hopeless = not speakers.are_all_serving and (speakers.failing or speakers.down)
        waits = [] if is_hopeless else [Wait(Until.READY, obj) for obj in self._workloads]
        return Stage(STARTING, waits=waits, is_optional=True, purpose=Purpose.WATCH_PODS_START)

    @property
    def writes(self) -> list[Write]:
        return [write for stage in self.stages for write in stage.writes]

    @cached_property
    def move(self) -> Move:
        """How the speakers get from the running pods to the wanted ones."""
        return Move(self.plan)

    @cached_property
    def record(self) -> Record | None:
        """The state to store during the change, listing the Services that it could silence."""
        return self.plan.record and self.plan.record.with_trial(trial_for(self.move))

    @cached_property
    def network(self) -> list[Write]:
        """The writes to MetalLB's resources (pools, peers, advertisements), in a safe order."""
        return network.writes(self.plan)

    @cached_property
    def fetcher(self) -> Obj | None:
        """The DaemonSet that has the nodes pull new images, if there is one."""
        return fetching.fetcher(self.move)

    @cached_property
    def pauses_controller(self) -> bool:
        """Whether the controller runs in webhook-only mode while the pools are written.

        It does if an address in use is in no pool for a moment: a running controller would take
        that address from its Service.
        """
        if not self._writes_pools_through_webhook:
            return False
        return self._starts_paused or any(
            network.displaced(self.plan.services_with_addresses, *self._pools)
        )

    @cached_property
    def starts_controller(self) -> bool:
        """Whether a controller starts, and so allocates every Service's address afresh."""
        return self.pauses_controller or self._write_starts_controller

    # The stages that are not the speakers', in their order

    def _record_config(self) -> Stage:
        """Return the stage that stores the charm's options, so that a later hook can finish.

        It also writes the Namespace and the history, and labels the objects that are taken over.
        """
        plan = self.plan
        secrets = [self.record.as_secret(plan.namespace)] if self.record else []
        first_objects = [*filter_kinds(plan.changed, NAMESPACE), *filter(plan.differs, secrets)]
        # The record Secret goes first, unless its Namespace is still to be made.
        if first_objects and plan.live(first_objects[0]):
            first_objects.sort(key=lambda obj: obj["kind"] == NAMESPACE.name)
        # If the live webhook stays, it must pass MetalLB's resources before the options are stored.
        rehearses = self.network if first_objects and self.network and plan.webhook_stays else []
        writes = [*applying(first_objects), *self._annotate_serial(), *self._add_to_history()]
        return Stage(
            "recording the config",
            [*writes, *takeover.claims(plan)],
            rehearses=rehearses,
            purpose=Purpose.RECORD_CONFIG,
        )

    def _add_to_history(self) -> list[Write]:
        """Return the write that appends the options to the history Secret, unless they end it.

        The options being replaced are added first, in case an earlier charm revision left them out.
        """
        plan, owner = self.plan, self.plan.desired.owner
        live = plan.secret(ownership.HISTORY_SECRET)
        if not plan.record or history.ends_with(live, plan.record, owner):
            return []
        entries = history.read(live, owner)
        if stored := plan.installation.record(owner):
            accepted_at = last_edit([plan.secret(ownership.RECORD_SECRET)], "data")
            entries = history.with_record(entries, stored, accepted_at)
        secret = history.as_secret(history.with_record(entries, plan.record, now()), plan.namespace)
        return applying(filter(plan.differs, [secret]))

    def _annotate_serial(self) -> list[Write]:
        """Return the patch that raises the Namespace's serial number to the record Secret's.

        A record Secret restored from an older backup then has a lower serial, and is ignored.
        """
        plan = self.plan
        (namespace,) = filter_kinds(plan.manifest, NAMESPACE)
        if not plan.record or plan.record.serial <= latest_serial(plan.live(namespace)):
            return []
        change = {"metadata": {"annotations": {ownership.SERIAL: str(plan.record.serial)}}}
        return [Write("patch", plan.live(namespace) or namespace, change)]

    def _prepare(self) -> Stage:
        """Return the stage that applies what harms no running pod, such as CRDs and RBAC."""
        plan = self.plan
        in_other_stages = [*filter_kinds(plan.manifest, NAMESPACE, WEBHOOKS), *self._workloads]
        wanted = [self._interim(obj) for obj in plan.changed if obj not in in_other_stages]
        wanted += filter_kinds(plan.changed_network, SECRET)  # passwords need no webhook
        return Stage("preparing", applying(filter(plan.differs, wanted)))

    def _start_workloads_and_fetch(self) -> list[Stage]:
        """Return the stages that start the controller and have the nodes pull new speaker images.

        A kubelet pulls one image at a time, so the controller goes first if later stages wait for
        it. Otherwise the pulls begin first, and are awaited after any writes to the controller.
        """
        start, fetch = self._start_workloads(), fetching.stage(self.move, self.fetcher)
        if start.waits or not start.writes:
            return [start, fetch]
        return [fetch._replace(waits=()), start, fetch._replace(writes=())]

    def _start_workloads(self) -> Stage:
        """Return the stage that applies Deployments, webhooks and, on a first install, DaemonSets.

        It waits for the controller only if MetalLB's resources or the BGP backend change next.
        """
        plan, controller = self.plan, self.plan.controller.obj
        wanted = [self._interim(obj) for obj in self._workloads if obj not in self.move.daemon_sets]
        if self._starts_paused:
            wanted = [forms.paused(obj) if key(obj) == key(controller) else obj for obj in wanted]
        writes = applying([*filter(plan.differs, wanted), *filter_kinds(plan.changed, WEBHOOKS)])
        must_be_ready = self._late_network or self.move.backend.switches_backend
        waits = [Wait(Until.READY, controller)] if must_be_ready else []
        return Stage("starting the controller", writes, waits)

    def _pause_controller(self) -> Stage:
        """Return the stage that puts the controller in webhook-only mode while pools are written.

        It is empty if no pause is needed. It comes late, as no Service gets an address meanwhile.
        """
        if not self.pauses_controller:
            return Stage("")
        paused = forms.paused(self._interim(self.plan.controller.obj))
        # The old controller's process outlives its pod by a moment.
        waits = [Wait(Until.READY, paused), Wait(Until.QUIET, paused)]
        writes = [] if self._starts_paused else applying([paused])
        return Stage("pausing the controller", writes, waits, purpose=Purpose.PAUSE_CONTROLLER)

    def _configure(self) -> Stage:
        """Return the stage that writes MetalLB's resources once the controller's webhook serves.

        Some BGPPeers get a short `connectTime`, until their sessions are seen to come back.
        """
        writes = [
            Write("apply", frr.with_fast_retry(write.obj))
            if write.verb == "apply" and key(write.obj) in self._fast_retry_peers
            else write
            for write in self._late_network
        ]
        return Stage("configuring MetalLB", writes)

    def _resume_controller(self) -> Stage:
        """Return the stage that ends the controller's webhook-only mode. Empty if not paused."""
        wanted = [self._interim(self.plan.controller.obj)] if self.pauses_controller else []
        return Stage("resuming the controller", applying(wanted))

    def _finish(self) -> list[Stage]:
        """Return the last stages: await the rollouts, clean up, and check the announcements.

        Once no old pod is left, obsolete objects are deleted, and temporary variants, such as roles
        that kept their old rules, are replaced by the wanted objects.
        """
        plan = self.plan
        gone_already = {key(workload.obj) for workload in plan.predecessors}
        leaving = [*frr.left_behind(self.move), *plan.obsolete]
        unwanted = {key(obj): obj for obj in leaving}
        fetcher = unwanted.pop(fetching.key_in(plan), self.fetcher)
        writes = [
            Write("delete", obj)
            for obj in unwanted.values()
            if key(obj) not in gone_already and not filter_kinds([obj], *NETWORK_KINDS)
        ]
        writes += applying(obj for obj in plan.changed if self._interim(obj) != obj)
        rolling = [
            obj
            for obj in self._workloads
            if obj in plan.changed
            or not plan.is_updated(obj)
            or (self.pauses_controller and obj == plan.controller.obj)
        ]
        starting = [obj for obj in self._workloads if obj in rolling or key(obj) in plan.written]
        updated = [Wait(Until.UPDATED, obj) for obj in rolling]
        daemon_set_waits = [wait for wait in updated if Workload(wait.workload).is_daemon_set]
        return [
            Stage("rolling out", waits=daemon_set_waits),
            # The image-pulling DaemonSet goes first: a new controller may need its room on a node.
            Stage("cleaning up", deleting([fetcher] if fetcher else [])),
            Stage("rolling out", waits=[wait for wait in updated if wait not in daemon_set_waits]),
            Stage("cleaning up", writes),
            *self._confirm(),
            # Only for the status: the hook that changed a workload may as well see it come up.
            Stage(
                STARTING,
                waits=[Wait(Until.READY, obj) for obj in starting],
                purpose=Purpose.WATCH_PODS_START,
            ),
        ]

    def _confirm(self) -> list[Stage]:
        """Return the stages that wait until the Services at risk are announced, and then finish.

        The second clears those Services and the operator's overrides from the record Secret, and
        restores the BGPPeers' `connectTime`. There are no stages if there is nothing to clear.
        """
        plan, record = self.plan, self.record
        if not record or record.finished() == record:
            return []
        waits = [Wait(Until.CONFIRMED, plan.speaker.obj, record=record)] if record.trial else []
        finished = [record.finished().as_secret(plan.namespace), *self._fast_retry_peers.values()]
        stage = Stage("confirming the change", purpose=Purpose.CONFIRM_CHANGE)
        return [stage._replace(waits=waits), stage._replace(writes=applying(finished))]

    # The decisions and objects behind those stages

    @cached_property
    def _fast_retry_peers(self) -> dict[Key, Obj]:
        """The changed BGPPeers, by key, that get a short `connectTime` during the change.

        FRR would otherwise retry after 30 s, too late to notice a wrong setting and roll it back.
        """
        peers = frr.fast_retry_peers(self.move, self.record.trial if self.record else None)
        return {key(peer): peer for peer in peers}

    @cached_property
    def _workloads(self) -> list[Obj]:
        return [workload.obj for workload in workloads.among(self.plan.manifest)]

    @cached_property
    def _pools(self) -> tuple[Pools, Pools]:
        """The pools before and after the change."""
        plan, namespaces = self.plan, self.plan.snapshot.namespaces
        return Pools(plan.network_now, namespaces), Pools(plan.network_after, namespaces)

    @property
    def _has_no_webhook(self) -> bool:
        """Whether neither a webhook configuration nor a controller exists, as before an install."""
        webhooks = filter_kinds(self.plan.installation.objects.values(), WEBHOOKS)
        return not webhooks and not self.plan.running_controller

    @property
    def _write_starts_controller(self) -> bool:
        """Whether writing the controller starts a pod: by a new template, or a scale from zero."""
        running, wanted = self.plan.running_controller, self.plan.controller
        is_scaled_up = running.is_scaled_to_zero and not wanted.is_scaled_to_zero
        return is_scaled_up or self.plan.changes_pod_template(wanted)

    @property
    def _writes_pools_through_webhook(self) -> bool:
        return bool(filter_kinds((w.obj for w in self.network), POOL)) and not self._has_no_webhook

    @cached_property
    def _starts_paused(self) -> bool:
        """Whether a new controller pod must start in webhook-only mode, to revoke no address.

        The pools can be written only through that pod's webhook, but a full controller revokes each
        address that is in no pool. So it starts paused if an address's pool is yet to be written,
        or if an interrupted change left it paused while an address moves between two pools.
        """
        plan = self.plan
        if not (self._writes_pools_through_webhook and self._write_starts_controller):
            return False
        before, after = self._pools
        awaits_pool = any(
            after.serving(s) and not before.serving(s) for s in plan.services_with_addresses
        )
        # A paused controller assigns no address, so do not stay paused while speakers change nodes.
        is_midway = plan.running_controller.is_paused and not self.move.needs_overlap
        return awaits_pool or (
            is_midway and any(network.displaced(plan.services_with_addresses, before, after))
        )

    @cached_property
    def _early_network(self) -> list[Write]:
        """The writes to MetalLB's resources that are made before the wanted controller starts.

        With no webhook yet, those are the pools and L2Advertisements. On leaving FRR they are all
        the writes, unless these must wait for a pause or for speakers. Otherwise there are none.
        """
        old, move = self.plan.running_controller, self.move
        if self._has_no_webhook:
            # Pools need not wait for an image, and the controller must not start without the
            # pool that a Service's address came from.
            return [w for w in self.network if filter_kinds([w.obj], POOL, L2_ADVERTISEMENT)]
        # Without FRR, the new webhook would deny each peer's edit while another still needs FRR.
        loses_frr = old.has_frr and not self.plan.controller.has_frr and old.counts.available
        if loses_frr and not (
            self.pauses_controller or move.needs_overlap or move.replaces_before_resources
        ):
            return self.network
        return []

    @cached_property
    def _late_network(self) -> list[Write]:
        """The writes to MetalLB's resources that go through the wanted controller's webhook."""
        early = {key(write.obj) for write in self._early_network}
        return [write for write in self.network if key(write.obj) not in early]

    def _interim(self, obj: Obj) -> Obj:
        """Return the variant of a wanted object to apply while old pods or obsolete objects exist.

        The IPAddressPool CRD's annotation still lists the obsolete objects' kinds, a role keeps its
        old rules, and a Deployment may stop its old pod first. Other objects are unchanged.
        """
        plan, live = self.plan, self.plan.live(obj)
        if key(obj) == ANCHOR:
            return plan.annotated_pool_crd(*plan.obsolete)
        if not live or not plan.is_rolling:
            return obj
        digest = annotations(plan.stamped(obj))[ownership.DIGEST]
        if "rules" in obj and annotations(live).get(ownership.DIGEST) != digest:
            return forms.with_earlier_rules(obj, live)
        if obj in self._workloads and not Workload(obj).is_daemon_set:
            return forms.with_no_surge_if_needed(Workload(obj), Workload(live))
        return obj
