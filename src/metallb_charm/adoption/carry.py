"""Builds the config that `import` prints: options where they exist, and patches for the rest.

A setting is "carried" if the config reproduces it. Each setting that is not gets a note.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from .. import bundle, catalogue, config, installer_marks
from ..documents import as_yaml
from ..errors import ConfigError
from ..kube.kinds import MANIFEST_KINDS
from ..kube.objects import Obj, dig, filter_kinds, key, spec
from ..metallb import releases
from ..metallb.components import CONTROLLER, FRR_DAEMON, FRR_K8S, NATIVE, SPEAKER, Component
from ..metallb.kinds import NETWORK_KINDS, POOL
from ..ownership import Owner
from ..render import Desired, render
from ..words import some
from . import network, settings
from .foreign import ForeignMetalLB
from .source import Source

_HANDLED_KINDS = ("FRRConfiguration", *(kind.name for kind in (*MANIFEST_KINDS, *NETWORK_KINDS)))
_MONITORING = "relate the charm's metrics-endpoint, or select the new pods by app=metallb"
_ADVICE = {
    "AddressPool": "rewrite it in network-config as an IPAddressPool and its advertisement",
    "NetworkPolicy": "it stays as it is, and network-policies=true admits the new controller",
    **dict.fromkeys(("PodMonitor", "ServiceMonitor"), _MONITORING),
    "PrometheusRule": "the metrics-endpoint relation brings alert rules of its own",
}


@dataclass
class Imported:
    """A config that the charm accepts, and the notes to print with it."""

    owner: Owner
    options: dict[str, str | bool]
    notes: list[str] = field(default_factory=list)

    def render(self, more: Obj) -> Desired:
        return render(config.parse(self.options | more), self.owner)

    def try_to_set(self, more: Obj) -> ConfigError | None:
        """Set more options and return None, or change nothing and return the charm's refusal."""
        try:
            self.render(more)
        except ConfigError as refusal:
            return refusal
        self.options |= more
        return None

    def add_documents(self, option: str, documents: list[Obj]) -> None:
        """Set an option to as many of these documents as the charm accepts."""
        if not documents or not self.try_to_set({option: as_yaml(documents)}):
            return
        accepted: list[Obj] = []
        for document in documents:
            if refusal := self.try_to_set({option: as_yaml([*accepted, document])}):
                note = f"Not carried: {key(document)}, which the charm refuses: {refusal}"
                self.notes.append(note)
            else:
                accepted.append(document)


def carry(source: Source, owner: Owner) -> Imported:
    """Return the config under which MetalLB behaves as it does in the source."""
    foreign = ForeignMetalLB(source.objects)
    if not foreign.release.is_at_least(releases.READS_POOL_RESOURCES):
        fault = f"MetalLB {foreign.release} keeps its pools in a ConfigMap"
        raise ConfigError("import", fault, "upgrade it to v0.13 or later first")
    release = foreign.bundled_release
    result = Imported(owner, {"namespace": source.namespace, "metallb-release": release})
    result.notes += _release_notes(foreign)
    has_frr_k8s = FRR_DAEMON in foreign.workloads and FRR_K8S in bundle.backends(release)
    if has_frr_k8s:
        result.options["bgp-backend"] = FRR_K8S

    # A value that its option refuses is still a difference afterwards, and so gets a patch.
    for option, value in settings.options(foreign):
        is_text = isinstance(value, str | bool)
        result.try_to_set({option: value if is_text else as_yaml([value])})
    patches = list(settings.patches(foreign, result.render({}), result.notes))
    result.add_documents("manifest-patches", patches)
    result.notes += _patch_notes(patches)
    resources = network.resources(source, owner.application, result.notes, has_frr_k8s=has_frr_k8s)
    result.add_documents("network-config", list(resources))
    if foreign.main.has_frr and not has_frr_k8s:
        result.notes.insert(0, _frr_note(foreign, source, result.render({})))
    result.notes += _workload_notes(foreign)
    result.notes += _source_notes(source)
    return result


def _release_notes(foreign: ForeignMetalLB) -> Iterator[str]:
    """Yield a note if the running release is not bundled."""
    running, bundled = foreign.release, releases.Release(foreign.bundled_release)
    if foreign.is_upgraded:
        yield f"MetalLB {running} is not bundled, so the adopt action would upgrade it to {bundled}"
    elif running.version != bundled.version:
        yield (
            f"MetalLB {running} is not bundled, so its images would run with the manifest of "
            f"{bundled}; set manifest-override to the official manifest of {running}"
        )


def _frr_note(foreign: ForeignMetalLB, source: Source, desired: Desired) -> str:
    """Return the note for an installation whose FRR backend is imported as native BGP."""
    theirs = foreign.main
    mode = "FRR mode" if theirs.backend == "frr" else f"FRR-K8s of {foreign.release}"
    if theirs.backend == FRR_K8S and FRR_DAEMON not in foreign.workloads:
        mode = "The external FRR-K8s"
    official = f"metallb-{theirs.backend}.yaml, the official file of {foreign.release}"
    fix = f"manifest-override=@{official}"
    if FRR_K8S in bundle.backends(foreign.bundled_release):
        has_local_asn = any(spec(obj).get("localASN") for obj in desired.network)
        fix = fix if has_local_asn else f"bgp-backend={FRR_K8S}, or {fix}"  # FRR-K8s ignores it
    else:
        fix += f", or bgp-backend={FRR_K8S} with metallb-release={list(bundle.releases())[-1]}"
    if needing := network.needs_frr(source, desired.network, theirs, Component(desired.speaker)):
        problem = f"{mode} is not carried, and {some(needing)} needs it"
        return f"{problem}. Set {fix}; until then the adopt action refuses"
    if source.is_live:
        return f"{mode} is imported as {NATIVE} BGP, since nothing in the cluster needs FRR"
    return (
        f"{mode} is imported as {NATIVE} BGP, since nothing in the input needs FRR. "
        f"If something in the cluster does, the adopt action refuses until you set {fix}"
    )


def _patch_notes(patches: list[Obj]) -> Iterator[str]:
    """Yield a note for each patch of args or an image, which hides later changes of options."""
    for patch in patches:
        for container in dig(patch, "spec", "template", "spec", "containers") or []:
            subject = f"manifest-patches sets the {container['name']} container's"
            is_ours = container["name"] in (SPEAKER, CONTROLLER)
            if is_ours and "args" in container:
                yield f"{subject} args; edit them there to change log-level or metallb-release"
            if is_ours and "image" in container:
                yield f"{subject} image; edit it there when you change metallb-release"


def _workload_notes(foreign: ForeignMetalLB) -> Iterator[str]:
    """Yield a note for each way of running MetalLB that the charm does not offer."""
    for role in (SPEAKER, CONTROLLER):
        if role not in foreign.workloads:
            yield f"Not carried: running without a {role}; the charm always runs one"
    if controller := foreign.workloads.get(CONTROLLER):
        if (replicas := controller.obj["spec"].get("replicas", 1)) != 1:
            yield f"Not carried: {replicas} replicas of the controller; the charm runs exactly one"
        if (mode := controller.flag("webhook-mode")) not in (None, "enabled"):
            yield (
                f"Not carried: --webhook-mode={mode}; "
                "the charm's controller always assigns addresses and serves the webhook"
            )


def _source_notes(source: Source) -> Iterator[str]:
    """Yield a note for each kind that is left behind, and for what a file seems to lack."""
    if any(map(installer_marks.is_of_canonical_k8s, source.objects)):
        yield str(catalogue.CANONICAL_K8S.problem())
    unread_kinds = {obj["kind"] for obj in source.objects} - set(_HANDLED_KINDS)
    for kind in sorted(unread_kinds):
        names = some([key(obj).name for obj in source.objects if obj["kind"] == kind])
        yield f"Not carried: {kind} {names}; {_ADVICE.get(kind, 'manage it yourself')}"
    if not source.is_live and not filter_kinds(source.objects, POOL):
        yield (
            "The input has no IPAddressPool. The charm leaves the cluster's pools as they are; "
            "to have it manage them, import from the cluster instead"
        )
    if not source.is_live and source.namespace == "default":
        yield (
            "The input is for the namespace default; "
            "if MetalLB runs in another, run helm template with -n NAMESPACE"
        )
