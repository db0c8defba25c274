"""A MetalLB that another installer made, rewritten to be comparable with the bundled manifests.

To "restate" a workload is to replace what its installer chose, such as names and labels, with ours,
and to keep what the operator chose. The remaining difference from our workload is what `import`
must carry, and what `adopt` would lose.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .. import bundle, installer_marks
from ..kube import selectors
from ..kube.defaults import split_image, without_defaults
from ..kube.objects import Obj, annotations, dig, labels
from ..metallb import components, flags
from ..metallb.components import CONTROLLER, SPEAKER, Component
from ..metallb.releases import Release
from ..ownership import is_bookkeeping

# What MetalLB's older FRR mode adds to the speaker's pod.
FRR_MODE_CONTAINERS = (
    *("frr", "reloader", "frr-metrics", "kube-rbac-proxy-frr"),
    *("cp-frr-files", "cp-reloader", "cp-metrics"),
)
EXCLUDED_INTERFACES_PATH = "/etc/metallb"

# Wiring: the flags, variables and mounts that refer to other objects of the same installation.
_WIRING_FLAGS = (
    *("cert-service-name", "cert-dir", "webhook-secret", "webhook-mode", "disable-cert-rotation"),
    *("ml-secret-name", "ml-secret-key-path", "ml-labels", "deployment", "frrk8s-namespace"),
)
_WIRING_VARIABLES = (
    *("METALLB_ML_SECRET_NAME", "METALLB_ML_SECRET_KEY", "METALLB_ML_SECRET_KEY_PATH"),
    *("METALLB_ML_LABELS", "METALLB_DEPLOYMENT", "METALLB_BGP_TYPE", "FRRK8S_NAMESPACE"),
    *("FRR_CONFIG_FILE", "FRR_RELOADER_PID_FILE"),
)
_WIRING_PATHS = (
    *("/tmp/k8s-webhook-server/serving-certs", "/etc/ml_secret_key", "/etc/frr_reloader"),  # noqa: S108
    *(EXCLUDED_INTERFACES_PATH, "/etc/metallb/memberlist"),
)
# Values that the Helm charts set explicitly, and that are the programs' defaults anyway.
_ASSUMED_FLAGS = {"poll-interval": "2m", "webhook-port": "19443", "ignore-exclude-lb": "false"}
_ASSUMED_VARIABLE = {"name": "METALLB_ML_BIND_PORT", "value": "7946"}
_FRR_CHARTS_TIMINGS: tuple[Obj, ...] = (
    {},
    {"initialDelaySeconds": 10},
    {"periodSeconds": 5, "failureThreshold": 30},
)


def plain(workload: Component) -> Component:
    """Return a copy of the workload without the API server's defaults."""
    return Component(without_defaults(workload))


def own_entries(obj: Obj, field: str) -> dict[str, str]:
    """Return the labels or annotations that an operator put on an object or on a pod template."""
    entries: dict[str, str] = dig(obj, "metadata", field) or {}
    return {
        key: value
        for key, value in entries.items()
        if not installer_marks.is_generated(key) and not is_bookkeeping(key)
    }


@dataclass(frozen=True)
class ForeignMetalLB:
    """The objects of one installation."""

    objects: Sequence[Obj]

    @cached_property
    def workloads(self) -> dict[str, Component]:
        """The workloads of MetalLB and FRR-K8s, by the names that ours have."""
        workloads = components.among(self.objects)
        return {workload.bundled_name: workload for workload in workloads if workload.bundled_name}

    @property
    def main(self) -> Component:
        """The speaker, or else the controller."""
        return self.workloads.get(SPEAKER) or self.workloads.get(CONTROLLER, components.ABSENT)

    @property
    def release(self) -> Release:
        """The release that runs, from the image's tag or else from the chart's label."""
        labelled = Release(labels(self.main.obj).get("app.kubernetes.io/version", ""))
        return labelled if labelled.version and not self.main.release.version else self.main.release

    @property
    def bundled_release(self) -> str:
        """The value of `metallb-release` for this installation.

        That is the running release if a bundled manifest fits it, else the oldest bundled release
        that is no downgrade, else the newest.
        """
        running = "v" + ".".join(map(str, self.release.version))
        if bundle.manifest_for(running):
            return running
        tags = list(bundle.releases())
        later = (tag for tag in tags if Release(tag).version >= self.release.version)
        return next(later, tags[-1]) if self.release.version else tags[-1]

    @property
    def is_upgraded(self) -> bool:
        """Whether the bundled release is newer than the one that runs."""
        return not self.release.is_at_least(Release(self.bundled_release).version)

    def restated(self, bundled: Component) -> Component:
        """Return their workload with the bundled one's names and wiring, and without defaults."""
        theirs = self.workloads[bundled.bundled_name]
        ours, result = plain(bundled), plain(theirs)
        self._restate_pod_selectors(result, theirs)
        _restate_outside_containers(result, ours)
        if theirs.backend == "frr":
            _remove_frr_mode(result.pod)
        if theirs.role:
            _restate_metallb(result, ours)
        else:
            _restate_frr_k8s(result, ours)
        self._restate_images(result, ours)
        return plain(result)

    def _restate_pod_selectors(self, result: Component, theirs: Component) -> None:
        """Point affinity and spread rules that use an installer's pod labels at our labels."""
        rules = [result.pod.get("affinity"), result.pod.get("topologySpreadConstraints")]
        roles = [role for role in (SPEAKER, CONTROLLER) if role in self.workloads]
        pods = {role: labels(self.workloads[role].template) for role in roles}
        for rule in _maps_with_field(rules, "labelSelector"):
            selector = rule["labelSelector"]
            keys = {test.key for test in selectors.term(selector)}
            if keys <= own_entries(theirs.template, "labels").keys():
                continue
            selected_roles = [role for role in roles if selectors.selects([selector], pods[role])]
            if selected_roles:
                component = {"component": selected_roles[0]} if len(selected_roles) == 1 else {}
                rule["labelSelector"] = {"matchLabels": {"app": "metallb", **component}}

    def _restate_images(self, result: Component, ours: Component) -> None:
        """Give each image our tag if the release is upgraded, or if the image has only a digest."""
        our_images = {container["name"]: container["image"] for container in ours.containers}
        for container in result.containers:
            if container["name"] not in our_images:
                continue
            repository, tag, digest = split_image(container["image"])
            our_tag = split_image(our_images[container["name"]])[1]
            if self.is_upgraded:
                container["image"] = f"{repository}:{our_tag}"
            elif digest and not tag:  # the digest decides, and the guards read the tag
                container["image"] = f"{repository}:{our_tag}@{digest}"


def _restate_outside_containers(result: Component, ours: Component) -> None:
    """Give the workload our labels, selector, replicas, ServiceAccount and rollout settings."""
    old_selector = result.pod_labels
    for target, source in ((result.obj, ours.obj), (result.template, ours.template)):
        operator_labels = own_entries(target, "labels")
        kept = {
            label: value for label, value in operator_labels.items() if label not in old_selector
        }
        target["metadata"] = {
            "labels": labels(source) | kept | ours.pod_labels,
            "annotations": annotations(source) | own_entries(target, "annotations"),
        }
    spec = result.obj["spec"]
    for field in ("selector", "replicas", "revisionHistoryLimit"):
        copy_field(field, ours.obj["spec"], spec)
    if "strategy" not in spec:  # ours is there only where the default would deadlock
        copy_field("strategy", ours.obj["spec"], spec)
    copy_field("serviceAccountName", ours.pod, result.pod)
    if not result.pod["terminationGracePeriodSeconds"]:  # the charts' 0 leaves no time to hand over
        copy_field("terminationGracePeriodSeconds", ours.pod, result.pod)


def _remove_frr_mode(pod: Obj) -> None:
    for field in ("containers", "initContainers"):
        pod[field] = [
            container
            for container in pod.get(field, [])
            if container["name"] not in FRR_MODE_CONTAINERS
        ]
    pod.pop("shareProcessNamespace", None)


def _restate_metallb(result: Component, ours: Component) -> None:
    """Give the speaker or controller container our name and wiring, and keep its other settings."""
    container, our_container = result.container, ours.container
    container["name"] = our_container["name"]
    has_election = bool(result.variable("METALLB_ML_LABELS") or result.flag("ml-labels"))
    key_path = result.variable("METALLB_ML_SECRET_KEY_PATH").get("value")
    if their_flags := flags.read(container):
        _restate_flags(container, their_flags, our_container)
    elif not container.get("args"):  # else they are a script, which stays as it is
        copy_field("args", our_container, container)
    pod_annotations = result.template["metadata"]["annotations"]
    if pod_annotations.get("prometheus.io/port") == ours.flag("port"):
        pod_annotations["prometheus.io/port"] = result.flag("port")

    env = {variable["name"]: variable for variable in our_container["env"]}
    for variable in container.get("env", []):
        if variable["name"] not in _WIRING_VARIABLES and variable != _ASSUMED_VARIABLE:
            env[variable["name"]] = variable
    if result.is_daemon_set and not has_election:
        env.pop("METALLB_ML_LABELS", None)
        env.pop("METALLB_ML_BIND_ADDR", None)
    container["env"] = list(env.values())

    ports = container.setdefault("ports", [])
    for webhook in (port for port in our_container["ports"] if port["name"] == "webhook-server"):
        other_ports = [port for port in ports if port["containerPort"] != webhook["containerPort"]]
        ports[:] = [*other_ports, webhook]

    mounts = {mount["mountPath"]: mount for mount in container.get("volumeMounts", [])}
    wiring = [
        mount
        for mount in our_container["volumeMounts"]
        if mount["mountPath"] != EXCLUDED_INTERFACES_PATH or EXCLUDED_INTERFACES_PATH in mounts
    ]
    operator_mounts = [
        mount for path, mount in mounts.items() if path not in (*_WIRING_PATHS, key_path)
    ]
    container["volumeMounts"] = wiring + operator_mounts
    _restate_volumes(result, ours)


def _restate_frr_k8s(result: Component, ours: Component) -> None:
    """Keep only what Helm values set, since FRR-K8s's chart and manifest differ in much else."""
    result.obj["metadata"] = ours.obj["metadata"]
    for field in ("containers", "initContainers"):
        containers = {container["name"]: container for container in result.pod.get(field, [])}
        for our_container in ours.pod.get(field, []):
            their_container = containers.get(our_container["name"])
            containers[our_container["name"]] = (
                _with_chart_values(our_container, their_container)
                if their_container
                else dict(our_container)
            )
        result.pod[field] = list(containers.values())
    _restate_volumes(result, ours)
    # FRR-K8s runs where MetalLB's own pods do, unless it has placement rules of its own.
    for field in ("affinity", "priorityClassName"):
        if field not in result.pod:
            copy_field(field, ours.pod, result.pod)
    selector = result.pod.get("nodeSelector", {}).items() - {("kubernetes.io/os", "linux")}
    result.pod["nodeSelector"] = ours.pod.get("nodeSelector", {}) | dict(sorted(selector))
    usual, tolerated = ours.pod.get("tolerations", []), result.pod.get("tolerations", [])
    result.pod["tolerations"] = usual + [added for added in tolerated if added not in usual]


def _with_chart_values(ours: Obj, theirs: Obj) -> Obj:
    """Return a copy of our FRR-K8s container, with what the chart's values set in theirs."""
    container = dict(ours)
    for setting in ("image", "imagePullPolicy", "resources"):
        copy_field(setting, theirs, container)
    for probe in ("livenessProbe", "readinessProbe", "startupProbe"):
        if _timing(theirs.get(probe)) not in _FRR_CHARTS_TIMINGS:
            copy_field(probe, theirs, container)
    _restate_flags(container, flags.read(theirs), ours)
    return container


def _timing(probe: Obj | None) -> Obj | None:
    """Return a probe without its `httpGet`, which leaves the delays and thresholds."""
    return probe and {field: value for field, value in probe.items() if field != "httpGet"}


def _restate_flags(container: Obj, their_flags: dict[str, str], ours: Obj) -> None:
    """Set the container's flags to ours plus the operator's, less wiring and default values."""
    wanted = flags.read(ours) | {
        flag: value
        for flag, value in their_flags.items()
        if flag not in _WIRING_FLAGS and value != _ASSUMED_FLAGS.get(flag)
    }
    flags.remove_all(container)
    for flag, value in wanted.items():
        flags.put(container, flag, value)


def _restate_volumes(result: Component, ours: Component) -> None:
    """Keep only the volumes that a container mounts. Ours replace theirs of the same name."""
    mounted: set[str] = set()
    for container in result.containers:
        mounted.update(mount["name"] for mount in container.get("volumeMounts", []))
    both = result.pod.get("volumes", []) + ours.pod["volumes"]
    volumes = {volume["name"]: volume for volume in both}
    result.pod["volumes"] = [volume for name, volume in volumes.items() if name in mounted]


def copy_field(field: str, source: Obj, target: Obj) -> None:
    """Copy a field from source to target, or remove it from the target if the source lacks it."""
    target.pop(field, None)
    if field in source:
        target[field] = source[field]


def _maps_with_field(value: Any, field: str) -> Iterator[Obj]:
    """Yield every map, at any depth, that has this field."""
    if isinstance(value, dict) and field in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _maps_with_field(item, field)
