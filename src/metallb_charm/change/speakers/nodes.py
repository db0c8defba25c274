"""The sets of nodes that a change of the speakers involves."""

from functools import cached_property

from ...kube.objects import filter_kinds
from ...kube.scheduling import NodeNames, predict
from ...live.speakers import is_failing
from ...metallb.components import Component
from ...metallb.kinds import L2_ADVERTISEMENT
from ...metallb.reach import available_nodes
from ..plan import Plan
from . import keeping


class SpeakerNodes:
    """Sets of node names. They are read from the pods, so they stay right during a rollout.

    | Set           | The nodes that                                                           |
    |---------------|--------------------------------------------------------------------------|
    | `started`     | are up, and whose speaker has started, even if it crashes now            |
    | `ready`       | are up, and whose speaker passes its readiness probe                     |
    | `placed`      | have a speaker once the change is over, even if they are down now        |
    | `target`      | are `placed` and up                                                      |
    | `staying`     | are in `target` and serve: they are `ready`, and FRR has sent any routes |
    | `arriving`    | are in `target`, and not `staying`                                       |
    | `occupied`    | are `started`, or are in `target` with a speaker pod that is not failing |
    | `kept`        | have a speaker until the DaemonSet is written: they are `started` and in |
    |               | `target`, or are one of the two and eligible for the live DaemonSet      |
    | `overdue`     | are `kept`, with a speaker that an earlier rollout has yet to replace    |
    | `disputed`    | old speakers may elect and new ones not, or vice versa, because of the   |
    |               | exclude label or a cordon; none where `splits_election` is true          |
    | `old_and_new` | have a speaker between the two steps of a move: they are `placed`, or    |
    |               | have a started pod, unless they are `disputed` and that pod is silent    |

    `Move` gives the flags. `awaits_routes` says that FRR needs time to send its routes.
    """

    def __init__(
        self, plan: Plan, *, has_new_template: bool, affects_running: bool, awaits_routes: bool
    ) -> None:
        self.plan = plan
        self._has_new_template = has_new_template
        self._affects_running = affects_running
        self._awaits_routes = awaits_routes

    @property
    def started(self) -> NodeNames:
        """The nodes that are up, and whose speaker has started, even if it crashes now."""
        return self.plan.speakers.started

    @property
    def ready(self) -> NodeNames:
        """The nodes that are up, and whose speaker passes its readiness probe."""
        return self.plan.speakers.ready

    @cached_property
    def occupied(self) -> NodeNames:
        """The nodes where a rollout could interrupt a speaker: one has started, or is starting."""
        speakers = self.plan.speakers
        healthy = (pod for pod in speakers.pods if not is_failing(pod))
        return self.started | (self.target & {pod.node for pod in healthy})

    @cached_property
    def placed(self) -> NodeNames:
        """The nodes that have a speaker once the change is over, even if they are down now."""
        plan = self.plan
        eligible = plan.prediction(plan.speaker).names
        if self._has_new_template:
            return eligible
        # A pod outlives a later NoSchedule taint for as long as its template stays.
        return eligible | {pod.node for pod in plan.speakers.started_pods}

    @cached_property
    def target(self) -> NodeNames:
        """The nodes that are up, and have a speaker once the change is over."""
        return self.plan.speakers.up_among(self.placed)

    @cached_property
    def kept(self) -> NodeNames:
        """The up nodes that can be counted on for a speaker until the DaemonSet is rewritten."""
        eligible = predict(self.plan.running_speaker, self.plan.snapshot.nodes).names
        return (self.started & self.target) | ((self.started | self.target) & eligible)

    @cached_property
    def overdue(self) -> NodeNames:
        """The nodes whose outdated speaker an earlier, unfinished rollout is still to restart."""
        plan = self.plan
        live = Component(plan.live(plan.speaker.obj))
        if not live or plan.is_updated(live.obj) or not plan.speaker.replaces_pods:
            return frozenset()
        kept_pods = {pod.name for pod in keeping.pods_needing_no_restart(plan, live.obj)}
        other_pods = (pod for pod in plan.speakers.started_pods if pod.name not in kept_pods)
        return self.kept & {pod.node for pod in other_pods if not live.has_current_template(pod)}

    @property
    def old_and_new(self) -> NodeNames:
        """The outgoing and the wanted nodes, which all run a speaker midway through a move."""
        speakers, snapshot = self.plan.speakers, self.plan.snapshot
        # Drop a node that only new speakers would elect: its old speaker would never answer.
        answering = available_nodes(speakers.oldest, snapshot.nodes_named(self.disputed))
        silent = self.disputed - {node.name for node in answering}
        return self.placed | ({pod.node for pod in speakers.started_pods} - silent)

    @property
    def arriving(self) -> NodeNames:
        """The up nodes that are to have a speaker, but lack a ready one or still await routes."""
        return self.target - self._serving

    @property
    def staying(self) -> NodeNames:
        """The nodes that keep their speaker, which is ready and has sent any FRR routes."""
        return self.target & self._serving

    @cached_property
    def disputed(self) -> NodeNames:
        """The nodes that only old or only new speakers would elect (exclude label, or cordon)."""
        # If old and new speakers cannot hear each other, they share no election to disagree in.
        if not self._affects_running or self.splits_election:
            return frozenset()
        plan = self.plan
        speakers = [plan.speaker, *plan.speakers.started_pods]
        # Speakers with the same release and `ignore-exclude-lb` agree, so ask one of each.
        examples = {(speaker.release, speaker.heeds_exclude_label): speaker for speaker in speakers}
        nodes = plan.snapshot.nodes_named(self.placed | self.started)
        electable = [
            frozenset(node.name for node in available_nodes(speaker, nodes))
            for speaker in examples.values()
        ]
        return frozenset.union(*electable) - frozenset.intersection(*electable)

    @cached_property
    def splits_election(self) -> bool:
        """Whether a rolling update would split the layer 2 election in two.

        Releases that derive the memberlist key differently cannot hear each other. That matters
        only with an L2Advertisement and more than one node.
        """
        plan = self.plan
        if not filter_kinds([*plan.network_now, *plan.network_after], L2_ADVERTISEMENT):
            return False
        running = (pod for pod in plan.speakers.started_pods if pod.node in self.started)
        derivations = {speaker.release.key_derivation for speaker in (plan.speaker, *running)}
        return len(derivations) > 1 and len(self.started | self.target) > 1

    @property
    def _serving(self) -> NodeNames:
        """The ready nodes, without those whose FRR may not have sent its routes yet."""
        return self.plan.speakers.routing if self._awaits_routes else self.ready
