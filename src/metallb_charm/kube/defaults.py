"""A workload in one spelling, whether it was read from a file or from the API server."""

from typing import Any

from .objects import Obj, dig
from .workloads import Workload

# Values that mean the same as no value, by the name of their field.
USUAL: dict[str, object] = {
    "apiVersion": "v1",
    "defaultMode": 0o644,
    "dnsPolicy": "ClusterFirst",
    "failureThreshold": 3,
    "hostNetwork": False,
    "initialDelaySeconds": 0,
    "minReadySeconds": 0,
    "periodSeconds": 10,
    "progressDeadlineSeconds": 600,
    "protocol": "TCP",
    "readOnly": False,
    "schedulerName": "default-scheduler",
    "scheme": "HTTP",
    "successThreshold": 1,
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "timeoutSeconds": 1,
}
_USUAL_PACE: dict[str, Obj] = {
    "strategy": {"maxSurge": "25%", "maxUnavailable": "25%"},
    "updateStrategy": {"maxSurge": 0, "maxUnavailable": 1},
}
_KEPT_WHEN_EMPTY = ("name", "mountPath", "emptyDir", "labelSelector", "namespaceSelector")
_TEXT_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels", "requests", "limits")


def without_defaults(workload: Workload) -> Obj:
    """Return its metadata and spec, less all that the API server would fill in or leave out."""
    metadata = {part: dig(workload.obj, "metadata", part) for part in ("labels", "annotations")}
    plain = _plain({"kind": workload.obj["kind"], "metadata": metadata})
    spec = plain["spec"] = _plain(workload.obj["spec"])
    for field, pace in _USUAL_PACE.items():
        strategy = spec.get(field, {})
        is_rolling = strategy.get("type", "RollingUpdate") == "RollingUpdate"
        if is_rolling and strategy.get("rollingUpdate", {}).items() <= pace.items():
            spec.pop(field, None)
    pod = Workload(plain).pod
    pod.pop("serviceAccount", None)  # an old name of serviceAccountName
    pod.pop("restartPolicy", None)  # a workload's pods have no choice
    pod.setdefault("terminationGracePeriodSeconds", 30)
    for toleration in pod.get("tolerations", []):
        toleration.setdefault("operator", "Equal")
    for container in Workload(plain).containers:
        _simplify_container(container, is_on_host=pod.get("hostNetwork", False))
    return dict(plain)


def plain_template(template: Obj) -> Obj:
    """Return a pod template in that one spelling, so that equal ones compare as equal."""
    metadata = {part: dig(template, "metadata", part) for part in ("labels", "annotations")}
    spec = {"template": {"metadata": metadata, "spec": template.get("spec")}}
    return Workload(without_defaults(Workload({"kind": "DaemonSet", "spec": spec}))).template


def split_image(image: str) -> tuple[str, str, str]:
    """Return the repository, the tag and the digest."""
    named, _, digest = image.partition("@")
    folder, slash, last = named.rpartition("/")
    stem, _, tag = last.partition(":")
    return folder + slash + stem, tag, digest


def _plain(value: Any, field: str = "") -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if field in _TEXT_MAPS:
        return {name: "" if item is None else str(item) for name, item in value.items()}
    items = ((name, _plain(item, name)) for name, item in value.items())
    return {name: item for name, item in items if _says_something(name, item)}


def _says_something(field: str, value: object) -> bool:
    if value in ("", [], {}):
        return field in _KEPT_WHEN_EMPTY
    return value not in (None, USUAL.get(field))


def _simplify_container(container: Obj, *, is_on_host: bool) -> None:
    _, tag, digest = split_image(container.get("image", ""))
    is_latest = tag == "latest" or not (tag or digest)
    if container.get("imagePullPolicy") == ("Always" if is_latest else "IfNotPresent"):
        del container["imagePullPolicy"]
    for port in container.get("ports", []) if is_on_host else []:
        port.pop("hostPort", None)  # it can only repeat containerPort
    capabilities = dig(container, "securityContext", "capabilities") or {}
    for names in filter(None, map(capabilities.get, ("add", "drop"))):
        names[:] = sorted(capability.upper() for capability in names)
