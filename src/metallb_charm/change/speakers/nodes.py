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
    """Node names, judged from the pods so that they hold in the middle of a change too.

    | Set           | The nodes that                                                           |
    |---------------|--------------------------------------------------------------------------|
    | `started`     | are up, and whose speaker has started, even if it crashes now            |
    | `ready`       | are up, and whose speaker passes its readiness probe                     |
    | `placed`      | have a speaker once the change is over, even if they are down now        |
    | `target`      | are `placed` and up                                                      |
    | `staying`     | are in `target`, and serve already                                       |
    | `arriving`    | are in `target`, and do not serve yet                                    |
    | `occupied`    | are `started`, or are in `target` with a healthy pod on its way          |
    | `kept`        | have a speaker for as long as the live DaemonSet is not written          |
    | `overdue`     | are `kept`, with a speaker that an earlier rollout has yet to replace    |
    | `disputed`    | old speakers count in their elections and new ones do not, or vice versa |
    | `old_and_new` | have a speaker between the two steps of a move                           |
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
        return self.plan.speakers.started

    @property
    def ready(self) -> NodeNames:
        return self.plan.speakers.ready

    @cached_property
    def occupied(self) -> NodeNames:
        speakers = self.plan.speakers
        sound = (pod for pod in speakers.pods if not is_failing(pod))
        return self.started | (self.target & {pod.node for pod in sound})

    @cached_property
    def placed(self) -> NodeNames:
        eligible = self.plan.prediction(self.plan.speaker).names
        # A pod outlives a later NoSchedule taint for as long as its template stays.
        return (
            eligible
            if self._has_new_template
            else eligible | {p.node for p in self.plan.speakers.started_pods}
        )

    @cached_property
    def target(self) -> NodeNames:
        return self.plan.speakers.up_among(self.placed)

    @cached_property
    def kept(self) -> NodeNames:
        eligible = predict(self.plan.running_speaker, self.plan.snapshot.nodes).names
        return (self.started & self.target) | ((self.started | self.target) & eligible)

    @cached_property
    def overdue(self) -> NodeNames:
        plan = self.plan
        live = Component(plan.live(plan.speaker.obj))
        if not live or plan.is_updated(live.obj) or not plan.speaker.replaces_pods:
            return frozenset()
        as_new = {pod.name for pod in keeping.as_good_as_new(plan, live.obj)}
        old = (pod for pod in plan.speakers.started_pods if pod.name not in as_new)
        return self.kept & {pod.node for pod in old if not live.has_current_template(pod)}

    @property
    def old_and_new(self) -> NodeNames:
        # New speakers would elect a disputed node whose old speaker never answers.
        answering = {
            node.name
            for node in available_nodes(
                self.plan.speakers.oldest, self.plan.snapshot.nodes_named(self.disputed)
            )
        }
        silent = self.disputed - answering
        return self.placed | ({pod.node for pod in self.plan.speakers.started_pods} - silent)

    @property
    def arriving(self) -> NodeNames:
        return self.target - self._serving

    @property
    def staying(self) -> NodeNames:
        return self.target & self._serving

    @cached_property
    def disputed(self) -> NodeNames:
        if not self._affects_running or self.splits_election:
            return frozenset()
        everyone = [self.plan.speaker, *self.plan.speakers.started_pods]
        sorts = {(speaker.release, speaker.heeds_exclude_label): speaker for speaker in everyone}
        nodes = self.plan.snapshot.nodes_named(self.placed | self.started)
        views = [
            frozenset(node.name for node in available_nodes(sort, nodes)) for sort in sorts.values()
        ]
        return frozenset.union(*views) - frozenset.intersection(*views)

    @cached_property
    def splits_election(self) -> bool:
        """Whether old and new speakers cannot hear each other, and layer 2 needs them to."""
        plan = self.plan
        if not filter_kinds([*plan.network_now, *plan.network_after], L2_ADVERTISEMENT):
            return False
        running = (pod for pod in plan.speakers.started_pods if pod.node in self.started)
        keys = {speaker.release.key_derivation for speaker in (plan.speaker, *running)}
        return len(keys) > 1 and len(self.started | self.target) > 1

    @property
    def _serving(self) -> NodeNames:
        return self.plan.speakers.routing if self._awaits_routes else self.ready
