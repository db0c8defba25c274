"""An installation's settings as config: options where there are any, and patches for the rest."""

from collections.abc import Iterator
from typing import Any

from .. import bundle, documents
from ..errors import Invalid
from ..kube.defaults import split_image
from ..kube.kinds import NETWORK_POLICY, WEBHOOKS
from ..kube.network_policies import selecting
from ..kube.objects import Obj, annotations, dig, filter_kinds, labels, name
from ..metallb import components, flags
from ..metallb.components import CONTROLLER, FRR_DAEMON, SPEAKER, Component
from ..redact import looks_secret
from ..render import Desired
from .differences import merge_patch
from .foreign import EXCLUDED_INTERFACES_PATH, ForeignMetalLB, copy_field, own_entries, plain

Candidate = tuple[str, Any]  # an option and its value

_EXCLUDED_INTERFACES_FILE = "excludel2.yaml"


def options(foreign: ForeignMetalLB) -> Iterator[Candidate]:
    """Yield each option and value that matches their settings. The charm may still refuse it."""
    bundled = components.among(bundle.objects(foreign.bundled_release))
    usual = {ours.role: ours for ours in bundled if ours.role in foreign.workloads}
    theirs = {role: foreign.restated(ours) for role, ours in usual.items()}
    yield from _shared_options(list(theirs.values()))
    for role, ours in usual.items():
        values = _role_options(theirs[role], plain(ours))
        yield from ((f"{role}-{stem}", value) for stem, value in values.items() if value)
    controller = foreign.workloads.get(CONTROLLER)
    if controller and selecting(filter_kinds(foreign.objects, NETWORK_POLICY), controller):
        yield "network-policies", True
    if speaker := theirs.get(SPEAKER):
        tolerated = speaker.pod.get("tolerations", [])
        if any(toleration not in tolerated for toleration in usual[SPEAKER].pod["tolerations"]):
            yield "speaker-on-control-plane", False
        if speaker.flag("ignore-exclude-lb") == "true":
            yield "ignore-exclude-lb", True


def _shared_options(programs: list[Component]) -> Iterator[Candidate]:
    """Yield the options common to speaker and controller. If the two differ, the speaker wins."""
    main = max(programs, key=lambda program: program.is_daemon_set)
    if (level := main.flag("log-level")) and level != bundle.defaults()["log-level"]:
        yield "log-level", level
    if main.served_class:
        yield "load-balancer-class", main.served_class
    registries, secrets = set(), []
    for program in programs:
        repository, suffix = split_image(program.container["image"])[0], f"/metallb/{program.role}"
        if repository.endswith(suffix):
            registries.add(repository.removesuffix(suffix))
        secrets += [secret["name"] for secret in program.pod.get("imagePullSecrets", [])]
    if len(registries) == 1 and registries != {"quay.io"}:
        yield "image-registry", registries.pop()
    if names := " ".join(dict.fromkeys(secrets)):
        yield "image-pull-secrets", names


def _role_options(theirs: Component, usual: Component) -> Obj:
    """Return the values for one workload's `speaker-` or `controller-` options, by bare name."""
    tolerated = theirs.pod.get("tolerations", [])
    usual_tolerations = usual.pod.get("tolerations", [])
    if all(toleration in tolerated for toleration in usual_tolerations):
        tolerated = [toleration for toleration in tolerated if toleration not in usual_tolerations]
    return {
        "node-selector": _added(theirs.pod.get("nodeSelector", {}), usual.pod["nodeSelector"]),
        "tolerations": tolerated,
        "affinity": theirs.pod.get("affinity"),
        "topology-spread": theirs.pod.get("topologySpreadConstraints"),
        "priority-class": theirs.pod.get("priorityClassName"),
        "resources": theirs.container.get("resources"),
        "pod-labels": _added(labels(theirs.template), labels(usual.template)),
        "pod-annotations": _added(annotations(theirs.template), annotations(usual.template)),
    }


def _added(theirs: dict[str, str], usual: dict[str, str]) -> dict[str, str]:
    """Return the entries that the manifest lacks, less secrets. An option can only add entries."""
    added = {key: value for key, value in theirs.items() if key not in usual}
    return {key: value for key, value in added.items() if not looks_secret({key: value})}


def patches(foreign: ForeignMetalLB, desired: Desired, notes: list[str]) -> Iterator[Obj]:
    """Yield the patches that make the rendered objects behave like theirs."""
    for ours in components.among(desired.manifest):
        if ours.bundled_name in foreign.workloads:
            theirs = foreign.restated(ours)
            notes += (
                f"Not carried: {part} of the {ours.bundled_name} looks like it holds a password; "
                "add it to manifest-patches, with the value from a Secret"
                for part in _remove_secrets(theirs, plain(ours))
            )
            change = merge_patch(plain(ours).obj, plain(theirs).obj)
            yield from _patch(ours.obj["kind"], ours.name, change)
            yield from _account_patch(foreign, ours, notes)
    yield from _excluded_interfaces_patch(foreign, desired)
    yield from _frr_startup_patch(foreign, desired)
    yield from _webhooks_patch(foreign, desired)


def carried_annotations(obj: Obj, holder: str, notes: list[str]) -> dict[str, str]:
    """Return the operator's annotations of an object. Any that looks secret becomes a note."""
    kept = own_entries(obj, "annotations")
    for key in [key for key, value in kept.items() if looks_secret({key: value})]:
        del kept[key]
        notes.append(
            f"Not carried: the annotation {key} of {holder} looks like it holds a password; "
            "add it yourself"
        )
    return kept


def _remove_secrets(workload: Component, ours: Component) -> Iterator[str]:
    """Remove each part of a workload that may hold a password, and yield its name."""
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
    """Remove each secret-looking part of a container that MetalLB needs, and yield its name."""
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
        copy_field(field, ours, container)


def _account_patch(foreign: ForeignMetalLB, ours: Component, notes: list[str]) -> Iterator[Obj]:
    """Yield a patch with the annotations and imagePullSecrets of their ServiceAccount."""
    if not ours.role and not ours.is_daemon_set:  # FRR-K8s's two workloads share one account
        return
    their_pod = foreign.workloads[ours.bundled_name].pod
    account = _find_object(foreign, "ServiceAccount", their_pod.get("serviceAccountName"))
    kept = carried_annotations(account, f"the {ours.bundled_name}'s ServiceAccount", notes)
    change: Obj = {"metadata": {"annotations": kept}} if kept else {}
    if account.get("imagePullSecrets"):
        change["imagePullSecrets"] = account["imagePullSecrets"]
    yield from _patch("ServiceAccount", ours.pod["serviceAccountName"], change)


def _excluded_interfaces_patch(foreign: ForeignMetalLB, desired: Desired) -> Iterator[Obj]:
    """Yield a patch with their list of interfaces excluded from layer 2, if it is customised."""
    speaker = foreign.workloads.get(SPEAKER, components.ABSENT)
    text = _mounted_config_map(foreign, speaker, EXCLUDED_INTERFACES_PATH).get(
        _EXCLUDED_INTERFACES_FILE
    )
    # An upgrade brings a new list, which replaces that of an earlier release.
    usual = bundle.releases() if foreign.is_upgraded else [desired.config.release]
    interfaces = (bundle.template_values(release)["excluded_interfaces"] for release in usual)
    lists = [{"announcedInterfacesToExclude": patterns} for patterns in interfaces]
    try:
        is_usual = not text or documents.load(text) in lists
    except Invalid:
        is_usual = False
    if not is_usual:
        yield from _patch(
            "ConfigMap", "metallb-excludel2", {"data": {_EXCLUDED_INTERFACES_FILE: text}}
        )


def _frr_startup_patch(foreign: ForeignMetalLB, desired: Desired) -> Iterator[Obj]:
    """Yield a patch that makes FRR accept incoming BGP connections, if theirs does."""
    daemon = foreign.workloads.get(FRR_DAEMON, components.ABSENT)
    theirs = _mounted_config_map(foreign, daemon, "/tmp/frr")  # noqa: S108
    for ours in desired.manifest:
        daemons = dig(ours, "data", "daemons")
        if daemons and "daemons" in theirs and " -p 0" not in theirs["daemons"]:
            change = {"data": {"daemons": daemons.replace(" -p 0", "")}}
            yield from _patch(ours["kind"], name(ours), change)


def _webhooks_patch(foreign: ForeignMetalLB, desired: Desired) -> Iterator[Obj]:
    """Yield a patch for `failurePolicy: Ignore`. Webhooks match by path, since names vary."""
    for ours in filter_kinds(desired.manifest, WEBHOOKS):
        lenient = {
            dig(webhook, "clientConfig", "service", "path")
            for webhook in _find_object(foreign, WEBHOOKS.name, name(ours)).get("webhooks") or []
            if webhook.get("failurePolicy") == "Ignore"
        }
        entries = [
            {"name": webhook["name"], "failurePolicy": "Ignore"}
            for webhook in ours["webhooks"]
            if webhook["clientConfig"]["service"]["path"] in lenient
        ]
        yield from _patch(WEBHOOKS.name, name(ours), {"webhooks": entries} if entries else {})


def _mounted_config_map(foreign: ForeignMetalLB, workload: Component, path: str) -> Obj:
    """Return the data of the ConfigMap that a container mounts at this path."""
    mounts = (m for container in workload.containers for m in container.get("volumeMounts") or [])
    wanted = {mount["name"] for mount in mounts if mount["mountPath"] == path}
    for volume in workload.pod.get("volumes") or []:
        if volume["name"] in wanted:
            return (
                _find_object(foreign, "ConfigMap", dig(volume, "configMap", "name")).get("data")
                or {}
            )
    return {}


def _find_object(foreign: ForeignMetalLB, kind: str, wanted: str | None) -> Obj:
    return next((obj for obj in foreign.objects if (obj["kind"], name(obj)) == (kind, wanted)), {})


def _patch(kind: str, target: str, change: Obj) -> Iterator[Obj]:
    """Yield the change as a document of `manifest-patches`, unless the change is empty."""
    if change:
        metadata = {"name": target, **change.pop("metadata", {})}
        yield {"kind": kind, "metadata": metadata, **change}
