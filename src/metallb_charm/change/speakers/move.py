"""How the speakers get from what runs to what is wanted, with an announcer at every point."""

from dataclasses import dataclass
from functools import cached_property

from ... import catalogue
from ...kube.kinds import CONFIG_MAP, DAEMON_SET
from ...kube.objects import Obj, filter_kinds, is_terminating, spec
from ...kube.scheduling import NodeNames
from ...kube.workloads import Workload
from ...metallb import releases
from ...metallb.components import Component
from ...metallb.kinds import unknown_fields
from ...metallb.reach import available_nodes
from ...metallb.validation import Network
from ..plan import Plan
from . import keeping
from .announcing import Announcing
from .backends import BackendChange
from .nodes import SpeakerNodes


@dataclass(frozen=True)
class Move:
    """Judged from the pods, not the templates, so that it holds in the middle of a change too."""

    plan: Plan

    @cached_property
    def nodes(self) -> SpeakerNodes:
        return SpeakerNodes(
            self.plan,
            has_new_template=self.restarts,
            affects_running=self.is_relevant,
            awaits_routes=bool(self.backend.seconds_to_route),
        )

    @cached_property
    def backend(self) -> BackendChange:
        return BackendChange(self.plan)

    @cached_property
    def announcing(self) -> Announcing:
        return Announcing(self.plan, self.nodes)

    @cached_property
    def restarts(self) -> bool:
        """Whether the speakers get a new template, or one that has been held back from them."""
        plan, speaker = self.plan, self.plan.speaker
        is_held_back = speaker.replaces_pods and not Workload(plan.live(speaker.obj)).replaces_pods
        return plan.restarts(speaker) or (is_held_back and not plan.is_updated(speaker.obj))

    @property
    def starts_speakers(self) -> bool:
        """Whether that starts any beside, or in place of, running ones. Placement alone may not."""
        is_changing = self.is_relevant and self.restarts
        return is_changing and bool(self.nodes.arriving or self.restarted(self.plan.speaker.obj))

    @cached_property
    def is_relevant(self) -> bool:
        """Whether running speakers are affected."""
        return self.may_change_announcers and bool(self.plan.speakers.started_pods)

    @cached_property
    def may_change_announcers(self) -> bool:
        """False for the many hooks that need read no pod, node or Service."""
        plan = self.plan
        # Speakers read their ConfigMaps only at start, but the harm is done when one is written.
        settings = any(map(plan.live, filter_kinds(plan.changed, CONFIG_MAP)))
        return self.restarts or plan.changes_network or settings

    @cached_property
    def daemon_sets(self) -> list[Obj]:
        """Those to replace with care, the speaker last. Empty if there is no speaker to lose."""
        plan = self.plan
        if not plan.live(plan.speaker.obj) and not plan.speakers.lasting_pods:
            return []
        others = [obj for obj in filter_kinds(plan.manifest, DAEMON_SET) if obj != plan.speaker.obj]
        return [*others, plan.speaker.obj]

    @cached_property
    def needs_overlap(self) -> bool:
        """Whether the old speakers or advertisements must stay until the new ones serve."""
        if not self.is_relevant:
            return False
        # A speaker announces before its first probe, so one that is not ready may be relied on too.
        views = {
            (self.nodes.ready, self.nodes.staying),
            (self.nodes.started, self.nodes.started & self.nodes.target),
        }
        return self.replaces_on_old_nodes or any(
            serving and self.nodes.target - staying and self._fall_short(staying, serving)
            for serving, staying in views
        )

    @cached_property
    def replaces_on_old_nodes(self) -> bool:
        """Whether speakers go first, and the old configuration needs nodes that are to lose one."""
        is_leaving = self.goes_first and self.nodes.ready - self.nodes.target
        return bool(is_leaving) and self._fall_short(self.nodes.target, self.nodes.ready)

    @cached_property
    def goes_first(self) -> bool:
        """Whether speakers are replaced before the configuration, which old ones would misread."""
        plan = self.plan
        if not self.is_relevant or not plan.changes_network:
            return False
        used = {field for obj in plan.changed_network for field in spec(obj)}
        needed = [first for field, first in releases.KNOWS_FIELD.items() if field in used]
        lets_more_announce = bool(
            available_nodes(plan.speaker, self.plan.snapshot.nodes_named(self.nodes.disputed))
        )
        return (
            self.backend.gains_frr
            or lets_more_announce
            or any(not self.plan.speakers.oldest.release.is_from(first) for first in needed)
            or (bool(self.backend.other_sorts) and any(map(unknown_fields, plan.changed_network)))
            or self._is_rejected_by_old
        )

    @property
    def in_two_steps(self) -> bool:
        """Whether speakers run on both the old and the new nodes for a while."""
        return self.needs_overlap and self.restarts

    @property
    def restarts_frr_k8s(self) -> bool:
        return any(self.plan.differs(obj) and self.restarted(obj) for obj in self.daemon_sets[:-1])

    @property
    def keeps_disputed_nodes(self) -> bool:
        """Whether speakers would run there while the others disagree about them."""
        return bool(self.nodes.disputed and self.nodes.disputed & self.nodes.placed)

    @cached_property
    def is_all_at_once(self) -> bool:
        """Whether a moment's silence takes the place of such a split. It has to be a moment."""
        plan = self.plan
        if not plan.speaker.replaces_pods or not (self.restarts or self.nodes.overdue):
            return False
        is_fetched = not (plan.record and catalogue.FETCH_REFUSED.code in plan.record.consent)
        is_quick = is_fetched and not self.backend.is_slow_to_route
        return self.nodes.splits_election and is_quick and not self.needs_overlap

    @cached_property
    def irreplaceable(self) -> NodeNames:
        """The nodes whose speaker no other can stand in for while it restarts."""
        if len(self.nodes.target) == 1 or self.is_all_at_once:
            return self.nodes.target & self.nodes.occupied
        lone = self.announcing.lone_announcers(self.announcing.after)
        return self.nodes.occupied & {node for _, nodes in lone for node in nodes}

    def restarted(self, daemon_set: Obj) -> list[Component]:
        """Return the pods that a wanted DaemonSet will replace, and not merely stop."""
        plan, wanted = self.plan, Component(daemon_set)
        is_new = plan.restarts(wanted)
        if not wanted.replaces_pods or not (is_new or not plan.is_updated(daemon_set)):
            return []
        nodes = plan.prediction(wanted).names
        if self.replaces_on_old_nodes:
            nodes |= self.nodes.old_and_new
        live, as_new = Workload(plan.live(daemon_set)), set()
        if keeping.is_allowed(plan, daemon_set):
            as_new = {pod.name for pod in keeping.as_good_as_new(plan, daemon_set)}
        return [
            pod
            for pod in plan.snapshot.pods(plan.namespace)
            if pod.node in nodes and pod.name not in as_new and not is_terminating(pod.obj)
            if wanted.is_workload_of(pod) and (is_new or not live.has_current_template(pod))
        ]

    def _fall_short(self, nodes: NodeNames, serving: NodeNames) -> bool:
        """Return whether wanted speakers on `nodes` would announce less than those that serve."""
        plan = self.plan
        network = plan.network_now if self.goes_first else plan.network_after
        now, alone = (
            self.announcing.reach(plan.network_now, serving, old=True),
            self.announcing.reach(network, nodes),
        )
        later = self.announcing.reach(network, serving | self.nodes.target)
        # A pool counts even without a Service, since one may come at any time.
        pools = (now.announced_pools & later.announced_pools) - alone.announced_pools
        return bool(not nodes or pools or self.announcing.silenced(now, alone))

    @property
    def _is_rejected_by_old(self) -> bool:
        plan = self.plan
        return any(
            Network(plan.network_after, speaker, nodes=plan.node_labels).rejected()
            for speaker in self.backend.other_sorts
        )
