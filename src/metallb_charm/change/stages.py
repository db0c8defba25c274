"""The order of the writes, as a value. docs/order-of-writes.md says why each prefix is safe.

Nothing remembers how far a change has come. From any state that a prefix leaves, the same rules
give the stages that remain.
"""

from dataclasses import dataclass
from functools import cached_property

from .. import ownership
from ..kube import workloads
from ..kube.objects import (
    NAMESPACE,
    QUOTA,
    SECRET,
    WEBHOOKS,
    Obj,
    annotations,
    key,
    of_kind,
    spec,
)
from ..kube.workloads import Workload
from ..live.inventory import ANCHOR
from ..metallb.components import Component
from ..metallb.kinds import L2_ADVERTISEMENT, NETWORK_KINDS, POOL
from ..metallb.pools import Pools
from . import forms, memberlist, network, takeover
from .move import Move
from .plan import Plan
from .steps import Stage, Until, Wait, Write


@dataclass(frozen=True)
class Order:
    """A plan's stages, with the decisions behind them, which the guards and `preview` read too."""

    plan: Plan

    @cached_property
    def stages(self) -> list[Stage]:
        """Everything that is left to do. Empty when the cluster is as the config says."""
        plan = self.plan
        configure = [Stage("configuring MetalLB", self._late_network), self._resume_controller()]
        replace = self._replace_speakers()
        every = [
            self._record(),
            self._prepare(),
            Stage("configuring MetalLB", self._early_network),
            self._fetch_images(),
            takeover.stop_controller(plan),
            self._start_controller(),
            self._await_images(),
            takeover.release_speakers(plan),
            takeover.relabel_speakers(plan),
            self._widen_speakers(),
            *(replace + configure if self.move.goes_first else configure + replace),
            *self._narrow_speakers(),
            *self._finish(),
        ]
        return [stage for stage in every if stage.writes or stage.waits]

    @property
    def writes(self) -> list[Write]:
        """The writes of all stages."""
        return [write for stage in self.stages for write in stage.writes]

    @cached_property
    def move(self) -> Move:
        """What happens to the speakers."""
        return Move(self.plan)

    @cached_property
    def network(self) -> list[Write]:
        """The writes to MetalLB's configuration."""
        return network.writes(self.plan)

    @cached_property
    def pauses_controller(self) -> bool:
        """Whether the controller is kept from seeing Services whose addresses are between pools."""
        plan = self.plan
        if not of_kind((write.obj for write in self.network), POOL) or self._has_no_webhook:
            return False
        before = Pools(plan.network_now, plan.around.namespaces)
        after = Pools(plan.network_after, plan.around.namespaces)
        if any(network.displaced(plan.addressed, before, after)):
            return True
        is_waiting = (not before.serving(s) and after.serving(s) for s in plan.addressed)
        return plan.restarts(plan.controller) and any(is_waiting)

    @cached_property
    def starts_controller(self) -> bool:
        """Whether a controller starts, and so deals with every Service afresh."""
        return self.pauses_controller or self.plan.restarts(self.plan.controller)

    # The stages, in their order

    def _record(self) -> Stage:
        plan = self.plan
        first = [*of_kind(plan.changed, NAMESPACE), *filter(plan.differs, self._records[:1])]
        if first and plan.live(first[0]):  # consent is kept from the very first write
            first.sort(key=lambda obj: obj["kind"] == NAMESPACE.name)
        # New config does not replace the accepted one while the webhook cannot judge it.
        rehearses = self.network if first and self.network and plan.webhook_stays else []
        writes = [*_applying(first), *takeover.claims(plan)]
        return Stage("recording the config", writes, rehearses=rehearses)

    def _prepare(self) -> Stage:
        """Everything that is no workload and harms no running pod."""
        later = [*of_kind(self.plan.manifest, NAMESPACE, WEBHOOKS), *self._workloads]
        rest = [self._interim(obj) for obj in self.plan.changed if obj not in later]
        rest += of_kind(self.plan.changed_network, SECRET)  # passwords need no webhook
        writes = _applying(list(filter(self.plan.differs, rest)))
        return Stage("preparing", [*writes, *memberlist.writes(self.plan)])

    def _fetch_images(self) -> Stage:
        """The nodes pull while the controller rolls. A failed pull then costs no speaker."""
        wanted = [self._fetcher] if self._fetcher and self.plan.differs(self._fetcher) else []
        return Stage("fetching images", _applying(wanted))

    def _start_controller(self) -> Stage:
        """With the other Deployments, and the DaemonSets that have no running pod to lose."""
        plan, controller = self.plan, self.plan.controller.obj
        wanted = [self._interim(obj) for obj in self._workloads if obj not in self._rolled]
        waits = []
        if self.pauses_controller:
            wanted = [forms.paused(obj) if key(obj) == key(controller) else obj for obj in wanted]
            waits = [Wait(Until.READY, controller), Wait(Until.QUIET, controller)]
        elif self._late_network or self._fetcher or self._switches_backend:
            waits = [Wait(Until.READY, controller)]
        changed = [*filter(plan.differs, wanted), *of_kind(plan.changed, WEBHOOKS)]
        name = "pausing the controller" if self.pauses_controller else "starting the controller"
        return Stage(name, _applying(changed), waits)

    def _await_images(self) -> Stage:
        if not self._fetcher:
            return Stage("")
        able = self.move.target & self.plan.prediction(Workload(self._fetcher)).names
        nodes = (able & self.move.started) or able  # a new node has no speaker to lose
        return Stage("fetching images", waits=[Wait(Until.FETCHED, self._fetcher, nodes)])

    def _widen_speakers(self) -> Stage:
        """Start speakers on the new nodes, and leave those on the old ones untouched."""
        plan, move = self.plan, self.move
        if not move.needs_overlap:
            return Stage("")
        waits = [Wait(Until.SERVING, obj, move.arriving) for obj in self._rolled]
        if not move.restarts:
            return Stage("starting the speakers", waits=waits)
        wide = [self._on_all_nodes(obj, replace=False) for obj in self._rolled]
        writes = _applying(list(filter(plan.differs, wide)))
        # Nothing else would replace a pod that an earlier config left broken on a new node.
        live, is_new = Workload(plan.live(plan.speaker.obj)), plan.restarts(Workload(wide[-1]))
        for pod in plan.speaker_pods:
            if pod.node in move.arriving and (is_new or not live.has_made_lately(pod)):
                writes.append(Write("delete", pod.obj))
        return Stage("moving speakers, step 1 of 2: starting the new ones", writes, waits)

    def _replace_speakers(self) -> list[Stage]:
        """One DaemonSet at a time, or two nodes could be without BGP at once."""
        plan, move, speaker = self.plan, self.move, self.plan.speaker.obj
        stages = [self._hear_speakers()]
        if self._moves_in_two_steps and not move.goes_first:
            return stages  # the second step replaces them
        for obj in self._rolled:
            name = f"replacing {key(obj).name} pods"
            form = self._on_all_nodes(obj, replace=True) if self._moves_in_two_steps else obj
            is_disputed = obj == speaker and move.keeps_disputed_nodes
            if is_disputed and move.target - move.disputed:
                stages.append(
                    self._roll(f"{name} on other nodes", forms.off_nodes(form, move.disputed))
                )
            if not Workload(plan.live(obj)).replaces_pods and not self._moves_in_two_steps:
                name = _SECOND_STEP
            if plan.differs(form) or is_disputed or self._moves_in_two_steps:
                stages.append(self._roll(name, form))
            elif not plan.is_updated(obj) or self._switches_backend:
                stages.append(self._roll(name, form)._replace(writes=[]))
        if move.goes_first and move.arriving:
            waits = [Wait(Until.SERVING, speaker, move.arriving)]
            stages.append(Stage("starting the speakers", waits=waits))
        return stages

    def _hear_speakers(self) -> Stage:
        """Running speakers hide a fault in the configuration, and restarted ones fall silent."""
        plan, move = self.plan, self.move
        if not (move.is_relevant and move.restarts and plan.changes_network) or move.goes_first:
            return Stage("")
        waits = [Wait(Until.CONTENT, plan.speaker.obj)]
        if any(
            spec(obj).get("interfaces") for obj in of_kind(plan.changed_network, L2_ADVERTISEMENT)
        ):
            waits.insert(0, Wait(Until.QUIET, plan.speaker.obj))
        return Stage("checking that the speakers accept the configuration", waits=waits)

    def _resume_controller(self) -> Stage:
        if not self.pauses_controller:
            return Stage("")
        return Stage(
            "resuming the controller", _applying([self._interim(self.plan.controller.obj)])
        )

    def _narrow_speakers(self) -> list[Stage]:
        return [self._roll(_SECOND_STEP, obj) for obj in self._rolled if self._moves_in_two_steps]

    def _finish(self) -> list[Stage]:
        """Once no old pod is left, what was kept for them can go."""
        plan = self.plan
        replaced = {key(each.obj) for each in plan.predecessors}
        unwanted = {key(obj): obj for obj in [*filter(None, [self._fetcher]), *plan.obsolete]}
        writes = [
            Write("delete", obj)
            for each, obj in unwanted.items()
            if each not in replaced and not of_kind([obj], *NETWORK_KINDS)
        ]
        writes += _applying([obj for obj in plan.changed if self._interim(obj) != obj])
        writes += _applying(self._records[1:])
        rolling = [
            Wait(Until.UPDATED, obj)
            for obj in self._workloads
            if obj in plan.changed or not plan.is_updated(obj) or self.pauses_controller
        ]
        # Only for the status: the hook that changed a workload may as well see it come up.
        started = [Wait(Until.READY, wait.workload) for wait in rolling]
        return [
            Stage("rolling out", waits=rolling),
            Stage("cleaning up", writes),
            Stage(STARTING, waits=started),
        ]

    # What they are made of

    @cached_property
    def _records(self) -> list[Obj]:
        """The record as it stands during the change, and after it if that differs."""
        if not (record := self.plan.record):
            return []
        spent = [record.consenting_to(frozenset())] if record.consent else []
        return [each.as_secret(self.plan.home) for each in (record, *spent)]

    @cached_property
    def _workloads(self) -> list[Obj]:
        return [each.obj for each in workloads.among(self.plan.manifest)]

    @cached_property
    def _rolled(self) -> list[Obj]:
        """The DaemonSets to replace with care, the speaker last. Empty if no speaker runs."""
        plan = self.plan
        daemon_sets = [obj for obj in self._workloads if Workload(obj).is_daemon_set]
        if not plan.live(plan.speaker.obj) and not plan.speaker_pods:
            return []
        return sorted(daemon_sets, key=lambda obj: key(obj) == key(plan.speaker.obj))

    @property
    def _moves_in_two_steps(self) -> bool:
        return self.move.needs_overlap and self.move.restarts

    @property
    def _switches_backend(self) -> bool:
        old = self.plan.running_speaker
        return bool(old) and old.backend != self.plan.speaker.backend

    @property
    def _has_no_webhook(self) -> bool:
        plan = self.plan
        return not plan.running_controller and not of_kind(
            plan.inventory.objects.values(), WEBHOOKS
        )

    @cached_property
    def _early_network(self) -> list[Write]:
        """The writes that do not wait for the wanted controller."""
        old = self.plan.running_controller
        if self._has_no_webhook:
            # Pools need not wait for an image, and the controller must not start without the
            # pool that a Service's address came from.
            return [w for w in self.network if of_kind([w.obj], POOL, L2_ADVERTISEMENT)]
        loses_frr = old and old.has_frr and not self.plan.controller.has_frr
        if loses_frr and old.counts.available and not self.pauses_controller:
            # A native webhook would deny the repair of one peer because of the next.
            return [] if self.move.needs_overlap or self.move.goes_first else self.network
        return []

    @cached_property
    def _late_network(self) -> list[Write]:
        early = set(map(id, self._early_network))
        return [write for write in self.network if id(write) not in early]

    @cached_property
    def _fetcher(self) -> Obj | None:
        """The DaemonSet that tries the nodes ahead of the speakers, if there is anything to try."""
        plan = self.plan
        images: set[str] = set()
        for wanted in map(Component, self._rolled):
            is_speaker = key(wanted.obj) == key(plan.speaker.obj)
            old = Component(plan.live(wanted.obj))
            if is_speaker and not old:
                old = plan.running_speaker or plan.speaker_pods[0]
            if old and plan.restarts(wanted) and _needs_trial(old, wanted):
                images |= wanted.images
        if not images or not plan.started_pods:
            return None
        if not plan.around.listed(QUOTA, plan.home):
            return forms.fetcher(plan.speaker, images, has_quota=False)
        # A quota may have no room for a pod on every node, so try only those that need it.
        if not (nodes := self.move.irreplaceable & self.move.started):
            return None
        everywhere = forms.fetcher(plan.speaker, images, has_quota=True)
        return forms.on_nodes(everywhere, nodes, {}, replace=True)

    def _interim(self, obj: Obj) -> Obj:
        """The form that an object takes for as long as old pods or obsolete objects remain."""
        plan, live = self.plan, self.plan.live(obj)
        if key(obj) == ANCHOR:
            return plan.anchor(*plan.obsolete)
        if not live or not plan.is_rolling:
            return obj
        digest = annotations(plan.stamped(obj))[ownership.DIGEST]
        if "rules" in obj and annotations(live).get(ownership.DIGEST) != digest:
            return forms.with_earlier_rules(obj, live)
        if obj in self._workloads and not Workload(obj).is_daemon_set:
            return forms.able_to_replace(Workload(obj), Workload(live))
        return obj

    def _on_all_nodes(self, obj: Obj, *, replace: bool) -> Obj:
        plan = self.plan
        nodes = self.move.placed | {pod.node for pod in plan.started_pods}
        old = plan.running_speaker or plan.started_pods[0]
        return forms.on_nodes(obj, nodes, old.obj, replace=replace)

    def _roll(self, name: str, obj: Obj) -> Stage:
        # FRR has to be up before the speakers that rely on it.
        is_needed = self._switches_backend and key(obj) != key(self.plan.speaker.obj)
        return Stage(
            name, _applying([obj]), [Wait(Until.READY if is_needed else Until.UPDATED, obj)]
        )


STARTING = "starting"  # the last stage, which holds nothing up
_SECOND_STEP = "moving speakers, step 2 of 2: stopping the old ones"


def _applying(objects: list[Obj]) -> list[Write]:
    return [Write("apply", obj) for obj in objects]


def _needs_trial(old: Component, wanted: Component) -> bool:
    """Whether a node may turn out unable to start the new pod, for its image or its neighbours."""
    return (
        not wanted.images <= old.images
        or wanted.pod.get("imagePullSecrets") != old.pod.get("imagePullSecrets")
        or any(rule not in forms.pod_rules(old) for rule in forms.pod_rules(wanted))
    )
