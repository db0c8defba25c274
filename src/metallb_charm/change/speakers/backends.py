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
        """Whether the live speaker DaemonSet has a BGP backend other than the wanted one."""
        old = self.plan.running_speaker
        return bool(old) and old.backend != self.plan.speaker.backend

    @cached_property
    def gains_frr(self) -> bool:
        """Whether the wanted speaker uses FRR, and some started speaker pod does not."""
        plan = self.plan
        return plan.speaker.has_frr and any(not pod.has_frr for pod in plan.speakers.started_pods)

    @cached_property
    def loses_frr_k8s(self) -> bool:
        """Whether the wanted speaker does not use FRR-K8s, and the cluster still has it.

        FRR-K8s's own DaemonSet counts too, since it is deleted after the speakers have switched.
        """
        live = self.plan.installation
        has_frr_k8s = any(workload.bundled_name == FRR_DAEMON for workload in live.workloads)
        return self.plan.speaker.backend != FRR_K8S and (
            has_frr_k8s or live.speaker.backend == FRR_K8S
        )

    @cached_property
    def other_variants(self) -> list[Component]:
        """One started speaker of each outgoing (release, uses FRR) pair, to validate against."""
        wanted = self.plan.speaker
        examples = {(pod.release, pod.has_frr): pod for pod in self.plan.speakers.started_pods}
        examples.pop((wanted.release, wanted.has_frr), None)
        return list(examples.values())

    @cached_property
    def seconds_to_route(self) -> int:
        """How long FRR may take to send a node's routes after the node's new pods are ready.

        It is 0 if no BGPPeer will exist, or if the change neither ends with FRR nor leaves FRR-K8s.
        """
        plan = self.plan
        has_frr = plan.speaker.has_frr or self.loses_frr_k8s
        return SECONDS_TO_ROUTES if has_frr and filter_kinds(plan.network_after, PEER) else 0

    @property
    def is_slow_to_route(self) -> bool:
        """Whether a restarted speaker's node has no BGP routes until FRR has sent them again.

        False if FRR causes no delay (`seconds_to_route` is 0), or all speakers, old and new, are
        native, or all use FRR-K8s, whose sessions run in another pod and outlast the restart.
        """
        backends = {pod.backend for pod in (self.plan.speaker, *self.plan.speakers.started_pods)}
        return bool(self.seconds_to_route) and backends not in ({FRR_K8S}, {NATIVE})
