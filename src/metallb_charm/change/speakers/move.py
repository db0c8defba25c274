"""Deciding how the running speakers become the wanted ones, with every address still announced."""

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
    """The decisions about a plan's speakers, which the stages and the guards both read.

    A move is any change of the speakers' nodes, pod template or configuration. The decisions read
    pods, not templates, so they stay right in the middle of a rollout. `SpeakerNodes` defines the
    sets of nodes, such as `target` and `disputed`.
    """

    plan: Plan

    @cached_property
    def nodes(self) -> SpeakerNodes:
        """The sets of nodes that have a speaker before, during and after the change."""
        return SpeakerNodes(
            self.plan,
            has_new_template=self.has_new_template,
            affects_running=self.affects_running_speakers,
            awaits_routes=bool(self.backend.seconds_to_route),
        )

    @cached_property
    def backend(self) -> BackendChange:
        """How the speakers' BGP backend (native, FRR or FRR-K8s) changes."""
        return BackendChange(self.plan)

    @cached_property
    def announcing(self) -> Announcing:
        """A prediction of which nodes announce each Service before, during and after the change."""
        return Announcing(self.plan, self.nodes)

    @cached_property
    def has_new_template(self) -> bool:
        """Whether the speaker DaemonSet gets a new pod template.

        A template that is written already counts while a temporary `OnDelete` updateStrategy keeps
        it from the old pods.
        """
        plan, speaker = self.plan, self.plan.speaker
        is_held_back = speaker.replaces_pods and not Workload(plan.live(speaker.obj)).replaces_pods
        return plan.changes_pod_template(speaker) or (
            is_held_back and not plan.is_updated(speaker.obj)
        )

    @property
    def starts_speakers(self) -> bool:
        """Whether a new template starts speaker pods beside, or in place of, running ones.

        False for a change of nodeSelector, tolerations or affinity that only stops or keeps pods.
        """
        is_changing = self.affects_running_speakers and self.has_new_template
        return is_changing and bool(
            self.nodes.arriving or self.pods_to_replace(self.plan.speaker.obj)
        )

    @cached_property
    def affects_running_speakers(self) -> bool:
        """Whether some speaker has started, and the change may alter what it announces."""
        return self.may_change_announcers and bool(self.plan.speakers.started_pods)

    @cached_property
    def may_change_announcers(self) -> bool:
        """Whether the speakers' template, MetalLB's resources or an existing ConfigMap change.

        Most hooks change none of these, and so need not read any pod, node or Service.
        """
        plan = self.plan
        # Speakers read a ConfigMap only at start, so judge an edit now: any restart applies it.
        edits_config_map = any(map(plan.live, filter_kinds(plan.changed, CONFIG_MAP)))
        return self.has_new_template or plan.changes_network or edits_config_map

    @cached_property
    def daemon_sets(self) -> list[Obj]:
        """The wanted DaemonSets to roll out in stages: any others (FRR-K8s), then the speaker's.

        Empty on a first installation, which has no running speaker to protect.
        """
        plan = self.plan
        if not plan.live(plan.speaker.obj) and not plan.speakers.lasting_pods:
            return []
        others = [obj for obj in filter_kinds(plan.manifest, DAEMON_SET) if obj != plan.speaker.obj]
        return [*others, plan.speaker.obj]

    @cached_property
    def needs_overlap(self) -> bool:
        """Whether old speakers or advertisements must stay until the speakers on new nodes serve.

        They must if the nodes that keep their speaker would, alone, leave a Service or pool
        unannounced. They also must if the speakers are replaced before MetalLB's resources change,
        and the nodes that lose their speaker have to keep announcing until then.
        """
        if not self.affects_running_speakers:
            return False
        nodes = self.nodes
        # A speaker announces before it is ready, so judge the started nodes as well as the ready.
        cases = {(nodes.staying, nodes.ready), (nodes.started & nodes.target, nodes.started)}
        return self.replaces_on_old_nodes or any(
            self._would_silence_something(staying, serving)
            for staying, serving in cases
            if serving and nodes.target - staying  # some speaker runs, and some is still to come
        )

    @cached_property
    def replaces_on_old_nodes(self) -> bool:
        """Whether outgoing nodes also need the new speaker.

        They do if speakers are replaced before MetalLB's resources change, and the target nodes
        (those that end up with a speaker) alone would leave a Service or pool unannounced.
        """
        if not self.replaces_before_resources:
            return False
        ready, target = self.nodes.ready, self.nodes.target
        outgoing = ready - target
        return bool(outgoing) and self._would_silence_something(target, ready)

    @cached_property
    def replaces_before_resources(self) -> bool:
        """Whether the speakers are replaced before MetalLB's resources (pools, peers...) change.

        They are if old speakers would misread the new resources: they lack FRR, ignore nodes that
        new speakers announce from, may not know one of the fields, or reject a resource.
        """
        plan = self.plan
        if not self.affects_running_speakers or not plan.changes_network:
            return False
        fields = {field for obj in plan.changed_network for field in spec(obj)}
        min_versions = [first for field, first in releases.KNOWS_FIELD.items() if field in fields]
        disputed = plan.snapshot.nodes_named(self.nodes.disputed)
        lets_more_announce = bool(available_nodes(plan.speaker, disputed))
        return (
            self.backend.gains_frr
            or lets_more_announce
            or any(
                not plan.speakers.oldest.release.is_at_least(version) for version in min_versions
            )
            or (
                bool(self.backend.other_variants) and any(map(unknown_fields, plan.changed_network))
            )
            or self._old_speakers_reject_config
        )

    @property
    def in_two_steps(self) -> bool:
        """Whether the DaemonSet first covers the old and the new nodes, and then only the new."""
        return self.needs_overlap and self.has_new_template

    @property
    def restarts_frr_k8s(self) -> bool:
        """Whether the change replaces pods of FRR-K8s, or any DaemonSet but the speaker's."""
        all_but_speaker = self.daemon_sets[:-1]
        return any(self.plan.differs(obj) and self.pods_to_replace(obj) for obj in all_but_speaker)

    @property
    def keeps_disputed_nodes(self) -> bool:
        """Whether a speaker is wanted on a node that only old or only new speakers would elect."""
        disputed = self.nodes.disputed
        return bool(disputed and disputed & self.nodes.placed)

    @cached_property
    def is_all_at_once(self) -> bool:
        """Whether all speakers restart together, since old and new would hold separate elections.

        Every address is silent meanwhile. So it is false unless the images are pre-pulled, the
        routes need not wait for FRR, and the speakers need not overlap on old and new nodes.
        """
        plan = self.plan
        if not plan.speaker.replaces_pods or not (self.has_new_template or self.nodes.overdue):
            return False
        is_prepulled = not (plan.record and catalogue.FETCH_REFUSED.code in plan.record.consent)
        is_quick = is_prepulled and not self.backend.is_slow_to_route
        return self.nodes.splits_election and is_quick and not self.needs_overlap

    @cached_property
    def irreplaceable(self) -> NodeNames:
        """The nodes whose speaker cannot restart without leaving an address unannounced.

        Each is an address's only announcer on layer 2 or over BGP, or the only node to end up with
        a speaker, or restarts with all the rest.
        """
        nodes = self.nodes
        if len(nodes.target) == 1 or self.is_all_at_once:
            return nodes.target & nodes.occupied
        lone = self.announcing.lone_announcers(self.announcing.after)
        return nodes.occupied & {node for _, announcers in lone for node in announcers}

    def pods_to_replace(self, daemon_set: Obj) -> list[Component]:
        """Return the pods that a wanted DaemonSet will restart, now or in an unfinished rollout.

        Pods that are only stopped, or are relabelled as current and kept running, are left out.
        """
        plan, wanted = self.plan, Component(daemon_set)
        has_new_template = plan.changes_pod_template(wanted)
        if not wanted.replaces_pods or (not has_new_template and plan.is_updated(daemon_set)):
            return []
        nodes = plan.prediction(wanted).names
        if self.replaces_on_old_nodes:
            nodes |= self.nodes.old_and_new
        live, kept_pods = Workload(plan.live(daemon_set)), set()
        if keeping.may_keep_pods(plan, daemon_set):
            kept_pods = {pod.name for pod in keeping.pods_needing_no_restart(plan, daemon_set)}
        return [
            pod
            for pod in plan.snapshot.pods(plan.namespace)
            if pod.node in nodes and pod.name not in kept_pods and not is_terminating(pod.obj)
            if wanted.is_workload_of(pod)
            and (has_new_template or not live.has_current_template(pod))
        ]

    def _would_silence_something(self, nodes: NodeNames, serving: NodeNames) -> bool:
        """Return whether speakers on `nodes` alone would drop what `serving` nodes announce.

        That is so if `nodes` is empty, or if a Service or a whole pool would lose its announcers.
        `nodes` run the wanted speaker, with the MetalLB resources in force when it starts.
        """
        plan = self.plan
        network = plan.network_now if self.replaces_before_resources else plan.network_after
        announcing = self.announcing
        now = announcing.reach(plan.network_now, serving, old=True)
        alone = announcing.reach(network, nodes)
        with_overlap = announcing.reach(network, serving | self.nodes.target)
        # A pool counts even without a Service, since one may be created at any time.
        lost_pools = (now.announced_pools & with_overlap.announced_pools) - alone.announced_pools
        return bool(not nodes or lost_pools or announcing.silenced(now, alone))

    @property
    def _old_speakers_reject_config(self) -> bool:
        """Whether a running speaker of another release or FRR mode would reject the resources."""
        plan = self.plan
        return any(
            Network(plan.network_after, speaker, nodes=plan.node_labels).rejected()
            for speaker in self.backend.other_variants
        )
