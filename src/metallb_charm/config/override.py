"""`manifest-override`: an official manifest, checked before anything relies on its shape."""

from typing import Any

import msgspec
from lightkube import LoadResourceError, codecs

from .. import documents
from ..errors import Invalid
from ..kube.kinds import CRD, MANIFEST_KINDS, NAMESPACE
from ..kube.objects import Key, Obj, dig, filter_kinds, key, name
from ..kube.workloads import Workload
from ..metallb import components
from ..metallb.kinds import NETWORK_KINDS, POOL_CRD
from ..words import cut
from .spellings import schema

_FIX = "use a file from MetalLB's config/manifests"


def parse(text: str) -> tuple[Obj, ...]:
    """Return the checked objects of a manifest, or () if the text is empty."""
    objects = list(documents.flatten(documents.load_all(text, documents.as_kubernetes_reads)))
    seen: set[Key] = set()
    for number, obj in enumerate(objects, 1):
        if documents.is_kustomization(obj):
            raise Invalid("is a Kustomization", "give the output of `kustomize build`")
        identity = [dig(obj, "apiVersion"), dig(obj, "kind"), dig(obj, "metadata", "name")]
        if not all(part and isinstance(part, str) for part in identity):
            fix = "give a file as manifest-override=@file"
            raise Invalid(f"document {number} is not a Kubernetes object", fix)
        if fault := shape_fault(obj):
            raise Invalid(f"document {number} ({cut(str(key(obj)), 80)}) {fault}", _FIX)
        if key(obj) in seen:
            raise Invalid(f"document {number} repeats {cut(str(key(obj)), 80)}", "keep one")
        seen.add(key(obj))
    if objects:
        _check_contents(objects)
    return tuple(map(_without_nulls, objects))


def shape_fault(obj: Obj) -> str:
    """Return what is wrong with an object's shape, or "". Later code relies on these checks."""
    versions = {kind.name: kind.api_version for kind in MANIFEST_KINDS}
    if obj["apiVersion"] != versions.get(obj["kind"], obj["apiVersion"]):
        return f"must be {versions[obj['kind']]}"
    try:
        # Only as a check of types: the models would drop fields that are newer than they are.
        codecs.from_dict({"apiVersion": "v1", "kind": "Namespace", "metadata": obj["metadata"]})
        codecs.from_dict(obj)
    except msgspec.ValidationError as error:
        return f"is malformed ({cut(str(error), 200)})"
    except (LoadResourceError, ValueError, AttributeError):
        pass  # a custom kind, which the cluster will judge
    if not all(isinstance(value, str) for entries in _text_maps(obj) for value in entries.values()):
        return "has a label, annotation or selector that is not text"
    if components.among([obj]) and not Workload(obj).containers:
        return "has no containers"
    if obj["kind"] == CRD.name:
        schemas = [dig(version, "schema", "openAPIV3Schema") for version in obj["spec"]["versions"]]
        if not all(map(schema.is_well_formed, schemas)):
            return "has a malformed schema"
    return ""


def _text_maps(obj: Obj) -> list[Obj]:
    """Return the maps whose values must be text, which lightkube's models do not check."""
    template = dig(obj, "spec", "template")
    maps = [
        dig(obj, "metadata", "labels"),
        dig(obj, "metadata", "annotations"),
        dig(template, "metadata", "labels"),
        dig(template, "metadata", "annotations"),
        dig(template, "spec", "nodeSelector"),
    ]
    return [entries for entries in maps if isinstance(entries, dict)]


def _check_contents(objects: list[Obj]) -> None:
    """Refuse a manifest that is not MetalLB's, or that holds network config or two Namespaces."""
    for role in (components.SPEAKER, components.CONTROLLER):
        if not components.find(objects, role):
            raise Invalid(f"is not a MetalLB manifest, as it has no {role}", _FIX)
    if POOL_CRD not in map(name, filter_kinds(objects, CRD)):
        raise Invalid(f"is not a MetalLB manifest, as it lacks the CRD {POOL_CRD}", _FIX)
    if configuration := filter_kinds(objects, *NETWORK_KINDS):
        raise Invalid(f"holds {cut(str(key(configuration[0])), 80)}", "move it to network-config")
    if len(filter_kinds(objects, NAMESPACE)) > 1:
        raise Invalid("holds several namespaces", "keep only MetalLB's")


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {field: _without_nulls(item) for field, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
