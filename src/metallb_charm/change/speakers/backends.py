"""How the speakers' release and BGP backend change, and how long FRR then takes to route."""

from dataclasses import dataclass
from functools import cached_property

from ...kube.objects import filter_kinds
from ...metallb.components import FRR_DAEMON, FRR_K8S, NATIVE, Component
from ...metallb.frr import SECONDS_TO_ROUTES
from ...metallb.kinds import PEER
from ..plan import Plan


@dataclass(frozen=True)
class BackendChange:
    """Compares the running speakers' BGP backend with the wanted one."""

    plan: Plan

    @property
    def switches_backend(self) -> bool:
        """Whether the DaemonSet is yet to be given another BGP implementation."""
        old = self.plan.running_speaker
        return bool(old) and old.backend != self.plan.speaker.backend

    @cached_property
    def gains_frr(self) -> bool:
        """Whether some speaker without FRR is to be replaced by one with it."""
        plan = self.plan
        return plan.speaker.has_frr and any(not pod.has_frr for pod in plan.speakers.started_pods)

    @cached_property
    def loses_frr_k8s(self) -> bool:
        """Whether speakers are to do without the FRR-K8s that they use, or used a moment ago."""
        live = self.plan.installation
        has_frr_k8s = any(workload.bundled_name == FRR_DAEMON for workload in live.workloads)
        return self.plan.speaker.backend != FRR_K8S and (
            has_frr_k8s or live.speaker.backend == FRR_K8S
        )

    @cached_property
    def other_sorts(self) -> list[Component]:
        """A running speaker of each release and backend but the wanted: each has its own rules."""
        wanted = self.plan.speaker
        sorts = {(pod.release, pod.has_frr): pod for pod in self.plan.speakers.started_pods}
        return [pod for sort, pod in sorts.items() if sort != (wanted.release, wanted.has_frr)]

    @cached_property
    def seconds_to_route(self) -> int:
        """How long a node may lack its routes once its new pods are ready. FRR takes its time."""
        plan = self.plan
        has_frr = plan.speaker.has_frr or self.loses_frr_k8s
        return SECONDS_TO_ROUTES if has_frr and filter_kinds(plan.network_after, PEER) else 0

    @property
    def is_slow_to_route(self) -> bool:
        """Whether that holds for a speaker's restart, which FRR-K8s's sessions outlast."""
        backends = {pod.backend for pod in (self.plan.speaker, *self.plan.speakers.started_pods)}
        return bool(self.seconds_to_route) and backends not in ({FRR_K8S}, {NATIVE})
