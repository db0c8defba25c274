"""Reading DaemonSets and Deployments, whether they come from a manifest or from the cluster."""

import re
from collections.abc import Iterable

from .kube.objects import DAEMON_SET, DEPLOYMENT, Obj, dig, of_kind

SPEAKER, CONTROLLER = "speaker", "controller"
Version = tuple[int, ...]


def among(objects: Iterable[Obj]) -> list[Obj]:
    """The workloads among these objects."""
    return of_kind(objects, DEPLOYMENT, DAEMON_SET)


def role(obj: Obj) -> str | None:
    """Whose placement an object takes: a DaemonSet the speaker's, a Deployment the controller's."""
    return {DAEMON_SET.name: SPEAKER, DEPLOYMENT.name: CONTROLLER}.get(obj.get("kind", ""))


def pod_spec(workload: Obj) -> Obj:
    """The spec of the workload's pods."""
    return dig(workload, "spec", "template", "spec") or {}


def containers(workload: Obj) -> list[Obj]:
    """Every container, init containers included."""
    pod = pod_spec(workload)
    return [*(pod.get("initContainers") or []), *(pod.get("containers") or [])]


def images(workload: Obj) -> set[str]:
    """The images that the workload's pods pull."""
    return {container["image"] for container in containers(workload) if container.get("image")}


def metallb_container(workload: Obj) -> Obj:
    """The container that runs MetalLB itself, or an empty map.

    Its name and position vary, and helpers may share its image, so its env counts first.
    """
    wanted = role(workload)
    sign = "METALLB_NODE_NAME" if wanted == SPEAKER else "METALLB_DEPLOYMENT"
    running: list[Obj] = pod_spec(workload).get("containers") or []
    by_env = (c for c in running if any(each.get("name") == sign for each in c.get("env") or []))
    by_image = (c for c in running if re.search(rf"metallb[/-]{wanted}\b", c.get("image") or ""))
    return next(by_env, None) or next(by_image, {})


def find(objects: Iterable[Obj], wanted: str) -> Obj:
    """MetalLB's own speaker or controller among these objects, or an empty map."""
    return next((obj for obj in objects if role(obj) == wanted and metallb_container(obj)), {})


def flag(workload: Obj, name: str) -> str | None:
    """The value of one of MetalLB's flags. A bare flag is "true"."""
    arguments = metallb_container(workload).get("args") or []
    for argument in reversed(arguments):
        if match := re.fullmatch(rf"--?{name}(?:=(.*))?", argument):
            return "true" if match[1] is None else match[1]
    return None


def served_class(workload: Obj) -> str:
    """The class of the Services that this MetalLB looks after. "" means those without one."""
    return flag(workload, "lb-class") or ""


def bgp_backend(workload: Obj) -> str:
    """Which BGP implementation runs: native, frr or frr-k8s."""
    variables = metallb_container(workload).get("env") or []
    chosen = (each.get("value") for each in variables if each.get("name") == "METALLB_BGP_TYPE")
    return next(chosen, None) or "native"


def has_frr(workload: Obj) -> bool:
    """Whether FRR, in either form, speaks BGP for this MetalLB."""
    return bgp_backend(workload) != "native"


def release(workload: Obj) -> str:
    """The tag of MetalLB's image."""
    image = metallb_container(workload).get("image") or ""
    return str(image).partition("@")[0].rpartition("/")[2].partition(":")[2]


def version(tag: str) -> Version | None:
    """A release in a form that compares. None for a tag such as `main`."""
    match = re.match(r"v?([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})", tag)
    return tuple(map(int, match.groups())) if match else None


def is_before(workload: Obj, threshold: Version) -> bool:
    """Whether the workload is known to run a release older than this."""
    return (version(release(workload)) or threshold) < threshold


def pod_selector(workload: Obj) -> str:
    """A query that finds the workload's pods."""
    wanted = dig(workload, "spec", "selector", "matchLabels") or {}
    return ",".join(f"{key}={value}" for key, value in wanted.items())


def counts(workload: Obj) -> tuple[int, int, int]:
    """How many pods are wanted, how many have the current template, and how many are ready."""
    status = workload.get("status") or {}
    if role(workload) == SPEAKER:
        fields = ("desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable")
        wanted, updated, ready = (status.get(field, 0) for field in fields)
        return wanted, updated, ready
    wanted = workload["spec"].get("replicas", 1)
    return wanted, status.get("updatedReplicas", 0), status.get("availableReplicas", 0)


def is_observed(workload: Obj) -> bool:
    """Whether the status describes the current spec."""
    seen = dig(workload, "status", "observedGeneration") or 0
    return bool(seen >= workload["metadata"]["generation"])


def is_settled(workload: Obj) -> bool:
    """Whether every pod is current and ready. Conditions would call a stuck rollout available."""
    wanted, updated, ready = counts(workload)
    old_pods = (dig(workload, "status", "replicas") or 0) > updated
    return is_observed(workload) and wanted == updated == ready and not old_pods
