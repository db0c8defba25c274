"""The strategic merge patches for what no option can say."""

from collections.abc import Iterator

from .. import bundle, documents
from ..errors import Invalid
from ..kube.defaults import without_defaults
from ..kube.objects import WEBHOOKS, Obj, annotations, dig, name, of_kind
from ..metallb import components, flags
from ..metallb.components import FRR_DAEMON, SPEAKER, Component
from ..redact import looks_secret
from ..render import Desired
from .differences import merge_patch
from .foreign import EXCLUDED_INTERFACES_PATH, Foreign, own_entries

_EXCLUDED = "excludel2.yaml"


def needed(foreign: Foreign, desired: Desired, notes: list[str]) -> Iterator[Obj]:
    """What turns the rendered objects into the equals of theirs."""
    for ours in components.among(desired.manifest):
        if ours.job in foreign.workloads:
            theirs = Component(foreign.restated(ours))
            notes += (
                f"Not carried: {each} of the {ours.job} looks like it holds a password; "
                "add it to manifest-patches, with the value from a Secret"
                for each in _remove_secrets(theirs, Component(without_defaults(ours)))
            )
            yield from _patch(
                ours.obj, merge_patch(without_defaults(ours), without_defaults(theirs))
            )
            yield from _of_account(foreign, ours, notes)
    yield from _of_excluded_interfaces(foreign, desired)
    yield from _of_frr_startup(foreign, desired)
    yield from _of_webhooks(foreign, desired)


def carried_annotations(obj: Obj, holder: str, notes: list[str]) -> dict[str, str]:
    """The operator's annotations of an object. One that looks secret gets a note instead."""
    found = own_entries(obj, "annotations")
    for key in [key for key, value in found.items() if looks_secret({key: value})]:
        del found[key]
        notes.append(
            f"Not carried: the annotation {key} of {holder} looks like it holds a password; "
            "add it yourself"
        )
    return found


def _remove_secrets(workload: Component, ours: Component) -> Iterator[str]:
    """Take out whatever may hold a password, and name it."""
    for annotated in map(annotations, (workload.obj, workload.template)):
        for key, value in list(annotated.items()):
            if looks_secret({key: value}):
                del annotated[key]
                yield f"the annotation {key}"
    bundled = {container["name"]: container for container in ours.containers}
    for field in ("containers", "initContainers"):
        for container in list(filter(looks_secret, workload.pod.get(field, []))):
            if container["name"] in bundled:
                yield from _remove_from_container(container, bundled[container["name"]])
            else:
                workload.pod[field].remove(container)
                yield f"the container {container['name']}"


def _remove_from_container(container: Obj, ours: Obj) -> Iterator[str]:
    """MetalLB needs this container, so only the parts that look secret go."""
    for variable in list(container.get("env", [])):
        if looks_secret([variable], ("env",)):
            container["env"].remove(variable)
            yield f"the variable {variable['name']}"
    for flag, value in flags.read(container).items():
        if looks_secret({f"--{flag}": value}):
            container["args"].remove(f"--{flag}={value}")
            yield f"the flag --{flag}"
    secret = [field for field, value in container.items() if looks_secret({field: value})]
    yield from (f"the {field}" for field in secret)
    if {"command", "args"} & set(secret):  # a script and its shell go together
        secret += ["command", "args"]
    for field in secret:
        container.pop(field, None)
        if field in ours:
            container[field] = ours[field]


def _of_account(foreign: Foreign, ours: Component, notes: list[str]) -> Iterator[Obj]:
    if not ours.role and not ours.is_daemon_set:  # FRR-K8s's two workloads share theirs
        return
    account = _named(
        foreign, "ServiceAccount", foreign.workloads[ours.job].pod.get("serviceAccountName")
    )
    kept = carried_annotations(account, f"the {ours.job}'s account", notes)
    change: Obj = {"metadata": {"annotations": kept}} if kept else {}
    if account.get("imagePullSecrets"):
        change["imagePullSecrets"] = account["imagePullSecrets"]
    target = {"kind": "ServiceAccount", "metadata": {"name": ours.pod["serviceAccountName"]}}
    yield from _patch(target, change)


def _of_excluded_interfaces(foreign: Foreign, desired: Desired) -> Iterator[Obj]:
    speaker = foreign.workloads.get(SPEAKER, components.ABSENT)
    text = _mounted(foreign, speaker, EXCLUDED_INTERFACES_PATH).get(_EXCLUDED)
    # An upgrade brings a new list, which replaces that of an earlier release.
    usual = bundle.releases() if foreign.is_upgraded else [desired.config.release]
    lists = [
        {"announcedInterfacesToExclude": bundle.releases()[r]["excluded_interfaces"]} for r in usual
    ]
    try:
        is_usual = not text or documents.load(text) in lists
    except Invalid:
        is_usual = False
    if not is_usual:
        target = {"kind": "ConfigMap", "metadata": {"name": "metallb-excludel2"}}
        yield from _patch(target, {"data": {_EXCLUDED: text}})


def _of_frr_startup(foreign: Foreign, desired: Desired) -> Iterator[Obj]:
    """The one thing in FRR's files that the chart lets change: whether routers may call."""
    theirs = _mounted(foreign, foreign.workloads.get(FRR_DAEMON, components.ABSENT), "/tmp/frr")  # noqa: S108
    for ours in desired.manifest:
        daemons = dig(ours, "data", "daemons")
        if daemons and "daemons" in theirs and " -p 0" not in theirs["daemons"]:
            yield from _patch(ours, {"data": {"daemons": daemons.replace(" -p 0", "")}})


def _of_webhooks(foreign: Foreign, desired: Desired) -> Iterator[Obj]:
    """Entries are matched by their path, since the chart has another name for one."""
    for ours in of_kind(desired.manifest, WEBHOOKS):
        lenient = {
            dig(each, "clientConfig", "service", "path")
            for each in _named(foreign, WEBHOOKS.name, name(ours)).get("webhooks") or []
            if each.get("failurePolicy") == "Ignore"
        }
        entries = [
            {"name": each["name"], "failurePolicy": "Ignore"}
            for each in ours["webhooks"]
            if each["clientConfig"]["service"]["path"] in lenient
        ]
        yield from _patch(ours, {"webhooks": entries} if entries else {})


def _mounted(foreign: Foreign, workload: Component, path: str) -> Obj:
    """The data of the ConfigMap that a container has at this path."""
    mounts = (each for c in workload.containers for each in c.get("volumeMounts") or [])
    wanted = {each["name"] for each in mounts if each["mountPath"] == path}
    volume: Obj = next(
        (each for each in workload.pod.get("volumes") or [] if each["name"] in wanted), {}
    )
    return _named(foreign, "ConfigMap", dig(volume, "configMap", "name")).get("data") or {}


def _named(foreign: Foreign, kind: str, wanted: str | None) -> Obj:
    return next((o for o in foreign.objects if (o["kind"], name(o)) == (kind, wanted)), {})


def _patch(target: Obj, change: Obj) -> Iterator[Obj]:
    if change:
        metadata = {"name": name(target), **change.pop("metadata", {})}
        yield {"kind": target["kind"], "metadata": metadata, **change}
