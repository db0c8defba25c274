"""MetalLB's two programs, as a workload or a pod runs them."""

import re
from collections.abc import Iterable
from functools import cached_property

from ..kube.defaults import split_image
from ..kube.kinds import DAEMON_SET, DEPLOYMENT, POD
from ..kube.objects import Obj, annotations, dig, filter_kinds
from ..kube.workloads import Workload
from . import flags, releases
from .releases import Release

WEBHOOK_PORT = 9443  # the controller's
SPEAKER, CONTROLLER = "speaker", "controller"
NATIVE, FRR_K8S = "native", "frr-k8s"
FRR_DAEMON, FRR_CLEANER = "frr-k8s-daemon", "frr-k8s-statuscleaner"
# Admission may pin an image to a bare digest. This annotation keeps the tag that was asked for.
RELEASE_ANNOTATION = "metallb-charm/release"
NEVER_ENDING_FILE = "/proc/self/fd/0"  # in a container whose standard input is kept open


class Component(Workload):
    """A workload or pod, with accessors for MetalLB's settings. It may run something else."""

    @property
    def container(self) -> Obj:
        """The container that runs MetalLB itself, or an empty map.

        Its name and position vary, and helpers may share its image, so its env counts first.
        """
        running: list[Obj] = self.pod.get("containers") or []
        candidates = [container for container in running if _is_speaker(container)]
        if not candidates and not self.is_daemon_set:
            candidates += [
                container for container in running if _variable(container, "METALLB_DEPLOYMENT")
            ]
            candidates += [container for container in running if _has_image(container, CONTROLLER)]
            candidates += [container for container in running if self._serves_webhook(container)]
        return candidates[0] if candidates else {}

    def _serves_webhook(self, container: Obj) -> bool:
        """Return whether the container serves MetalLB's webhook, as any renamed controller does."""
        volumes = self.pod.get("volumes") or []
        secrets = {
            volume["name"]: (volume.get("secret") or {}).get("secretName") for volume in volumes
        }
        mounted = [secrets.get(mount["name"]) for mount in container.get("volumeMounts") or []]
        service = flags.read(container).get("cert-service-name")
        return "metallb-webhook-cert" in mounted or service == "metallb-webhook-service"

    @cached_property
    def role(self) -> str:
        """SPEAKER, CONTROLLER, or "" for neither."""
        if _is_speaker(self.container):
            return "" if self.obj["kind"] == DEPLOYMENT.name else SPEAKER
        return CONTROLLER if self.container else ""

    @property
    def bundled_name(self) -> str:
        """The name of the equivalent bundled workload: the role, an FRR-K8s name, or ""."""
        commands = [(container.get("command") or [])[:1] for container in self.containers]
        if self.role or (["/frr-k8s"] not in commands and ["/statuscleaner"] not in commands):
            return self.role
        drives_frr = any(_variable(container, "FRR_CONFIG_FILE") for container in self.containers)
        return FRR_DAEMON if drives_frr else FRR_CLEANER

    @property
    def placed_as(self) -> str:
        """The role whose placement options apply: SPEAKER for any DaemonSet, else CONTROLLER."""
        return SPEAKER if self.is_daemon_set else CONTROLLER

    def is_workload_of(self, pod: "Component") -> bool:
        """Return whether the pod has this workload's role or, if it has none, its pod labels."""
        return pod.role == self.role if self.role else self.selects(pod)

    def flag(self, name: str) -> str | None:
        """Return the value of one of MetalLB's flags. A boolean's is "true" or "false"."""
        return flags.read(self.container).get(name)

    def variable(self, name: str) -> Obj:
        """Return an entry of MetalLB's env, or an empty map."""
        return _variable(self.container, name)

    @property
    def served_class(self) -> str:
        """The loadBalancerClass that MetalLB serves. "" means Services without a class."""
        return self.flag("lb-class") or ""

    @property
    def backend(self) -> str:
        """Which BGP implementation runs: native, frr or frr-k8s."""
        return self.variable("METALLB_BGP_TYPE").get("value") or NATIVE

    @property
    def has_frr(self) -> bool:
        """Whether the BGP backend is frr or frr-k8s."""
        return self.backend != NATIVE

    @property
    def release(self) -> Release:
        """The tag of MetalLB's image."""
        _, tag, _ = split_image(self.container.get("image") or "")
        return Release(tag or annotations(self.obj).get(RELEASE_ANNOTATION, ""))

    @property
    def heeds_exclude_label(self) -> bool:
        """Whether a speaker takes nodes with Kubernetes' exclude label out of its elections."""
        is_told_not_to = self.flag("ignore-exclude-lb") == "true"
        return self.release.is_at_least(releases.HEEDS_EXCLUDE_LABEL) and not is_told_not_to

    @property
    def key_secret(self) -> str:
        """The name of the Secret with the speakers' memberlist key, or ""."""
        path = self.variable("METALLB_ML_SECRET_KEY_PATH").get("value")
        mounts = self.container.get("volumeMounts") or []
        mounted = {mount["name"] for mount in mounts if mount.get("mountPath") == path}
        for volume in self.pod.get("volumes") or []:
            if volume["name"] in mounted:
                return dig(volume, "secret", "secretName") or ""
        from_env = self.variable("METALLB_ML_SECRET_KEY")
        return dig(from_env, "valueFrom", "secretKeyRef", "name") or ""

    @property
    def memberlist_port(self) -> str:
        """The memberlist port, or "" if memberlist is off: every node then counts as a speaker."""
        has_labels = self.flag("ml-labels") or self.variable("METALLB_ML_LABELS")
        has_address = self.flag("ml-bindaddr") or self.variable("METALLB_ML_BIND_ADDR")
        if not (has_labels and has_address):
            return ""
        port = self.flag("ml-bindport") or self.variable("METALLB_ML_BIND_PORT").get("value")
        return port or "7946"

    @property
    def is_paused(self) -> bool:
        """Whether a controller only serves the webhook, and leaves every address alone."""
        return self.flag("webhook-mode") == "onlywebhook"


ABSENT = Component({})


def among(objects: Iterable[Obj]) -> list[Component]:
    """Return the workloads and pods among these objects, whatever they run."""
    return [Component(obj) for obj in filter_kinds(objects, DEPLOYMENT, DAEMON_SET, POD)]


def find(objects: Iterable[Obj], role: str) -> Component:
    """Return MetalLB's own speaker or controller among these objects, or ABSENT."""
    return next((workload for workload in among(objects) if workload.role == role), ABSENT)


def _is_speaker(container: Obj) -> bool:
    if _variable(container, "METALLB_NODE_NAME"):
        return True
    # Not by its image alone, which a DaemonSet may name only to have it pulled.
    flag_values = flags.read(container) if _has_image(container, SPEAKER) else {}
    return bool(flag_values.get("node-name")) and flag_values.get("kubeconfig") != NEVER_ENDING_FILE


def _has_image(container: Obj, role: str) -> bool:
    return bool(re.search(rf"metallb[/-]{role}\b", container.get("image") or ""))


def _variable(container: Obj, name: str) -> Obj:
    return next(
        (variable for variable in container.get("env") or [] if variable.get("name") == name), {}
    )
