"""The defaults that the API server fills in and the empty values that it omits.

`without_defaults` removes both, so that a rendered workload and a live one can be compared.
"""

from typing import Any

from .kinds import CRD, SERVICE, WEBHOOKS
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
# The defaults of kinds other than workloads, by kind and field.
OTHER_DEFAULTS: dict[str, Obj] = {
    CRD.name: {"strategy": "None", "port": 443, "x-kubernetes-list-type": "atomic"},
    SERVICE.name: {"type": "ClusterIP", "sessionAffinity": "None"},
    WEBHOOKS.name: {"matchPolicy": "Equivalent", "timeoutSeconds": 10, "port": 443, "scope": "*"},
}
_DEFAULT_ROLLING_UPDATES: dict[str, Obj] = {
    "strategy": {"maxSurge": "25%", "maxUnavailable": "25%"},
    "updateStrategy": {"maxSurge": 0, "maxUnavailable": 1},
}
_KEPT_WHEN_EMPTY = ("name", "mountPath", "emptyDir", "labelSelector", "namespaceSelector")
_TEXT_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels", "requests", "limits")
_FILLED_IN = USUAL | {"restartPolicy": "Always", "terminationGracePeriodSeconds": 30}
# Fields whose empty, zero or false value the server does not store. It does store any other, such
# as `runAsUser: 0`, `tolerationSeconds: 0` or an entry of a map.
_ZERO_IS_OMITTED = frozenset(
    """metadata data hostNetwork hostPID hostIPC stdin stdinOnce tty readOnly hostPort hostIP
    initialDelaySeconds periodSeconds timeoutSeconds successThreshold failureThreshold
    minReadySeconds key operator value effect name namespace apiGroup host medium subPath workingDir
    priorityClassName serviceAccountName schedulerName nodeName hostname subdomain dnsPolicy
    imagePullPolicy protocol""".split()  # noqa: SIM905 - a list would take 35 lines
).union(_TEXT_MAPS)


def omits_zero(path: tuple[str, ...]) -> bool:
    """Return whether the API server omits an empty, zero or false value at this path."""
    *_, parent, field = "", "", *path
    if parent in _TEXT_MAPS or parent == "data":
        return False
    if "additionalPrinterColumns" in path:
        return True
    # A pod always has a security context, and a container resources, and not the other way round.
    return field in _ZERO_IS_OMITTED or field == (
        "securityContext" if parent == "spec" else "resources"
    )


def is_server_default(live: Obj, path: tuple[str, ...], wanted: object) -> bool:
    """Return whether `wanted` leaves a field unset, and the server's default is the live value.

    `live` is the map that holds the field.
    """
    *_, parent, field = "", "", *path
    is_unset = wanted is None or (not wanted and omits_zero(path))
    if not is_unset or field not in live or parent in _TEXT_MAPS:
        return is_unset and field not in live
    if field == "imagePullPolicy":
        return bool(live[field] == _default_pull_policy(live.get("image", "")))
    if field == "serviceAccount":  # an old name, which the server keeps in step
        return bool(live[field] == live.get("serviceAccountName"))
    return bool(live[field] == _FILLED_IN.get(field))


def without_defaults(workload: Workload) -> Obj:
    """Return a workload's metadata and spec, less what the API server would fill in or omit."""
    metadata = {part: dig(workload.obj, "metadata", part) for part in ("labels", "annotations")}
    plain = _plain({"kind": workload.obj["kind"], "metadata": metadata})
    spec = plain["spec"] = _plain(workload.obj["spec"])
    for field, default_limits in _DEFAULT_ROLLING_UPDATES.items():
        strategy = spec.get(field, {})
        is_rolling = strategy.get("type", "RollingUpdate") == "RollingUpdate"
        if is_rolling and strategy.get("rollingUpdate", {}).items() <= default_limits.items():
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
    """Return a pod template without defaults, so that equivalent templates compare as equal."""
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
    """Return a deep copy without the fields that are null, empty or at their default."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if field in _TEXT_MAPS:
        return {name: "" if item is None else str(item) for name, item in value.items()}
    items = ((name, _plain(item, name)) for name, item in value.items())
    return {name: item for name, item in items if _is_significant(name, item)}


def _is_significant(field: str, value: object) -> bool:
    """Return whether a field with this value means something other than an absent field."""
    if value in ("", [], {}):
        return field in _KEPT_WHEN_EMPTY
    return value not in (None, USUAL.get(field))


def _default_pull_policy(image: str) -> str:
    """Return the imagePullPolicy that the API server gives this image by default."""
    _, tag, digest = split_image(image)
    return "Always" if tag == "latest" or not (tag or digest) else "IfNotPresent"


def _simplify_container(container: Obj, *, is_on_host: bool) -> None:
    """Remove a container's defaulted fields and normalise its capabilities, in place."""
    if container.get("imagePullPolicy") == _default_pull_policy(container.get("image", "")):
        del container["imagePullPolicy"]
    for port in container.get("ports", []) if is_on_host else []:
        port.pop("hostPort", None)  # it can only repeat containerPort
    capabilities = dig(container, "securityContext", "capabilities") or {}
    for names in filter(None, map(capabilities.get, ("add", "drop"))):
        names[:] = sorted(capability.upper() for capability in names)
