"""`manifest-patches`: which object each patch is for, and what no patch may do."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import bundle, redact
from ..config import Config, override
from ..config.spellings import pod_fields, schema
from ..documents import is_kustomization, is_null
from ..errors import ConfigError, Invalid
from ..kube import strategic_merge
from ..kube.kinds import CRD, MANIFEST_KINDS, NAMESPACE, NETWORK_POLICY
from ..kube.objects import Key, Obj, annotations, dig, key, labels
from ..metallb import components
from ..metallb.components import CONTROLLER, Component
from ..metallb.kinds import NETWORK_KINDS, POOL_CRD
from ..ownership import is_bookkeeping
from ..words import cut, quote, suggestion

OPTION = "manifest-patches"
_KINDS = {kind.name.lower(): kind.name for kind in (*MANIFEST_KINDS, NETWORK_POLICY)}
_METADATA = ("name", "namespace", "labels", "annotations", strategic_merge.DIRECTIVE)


class Document(NamedTuple):
    """One patch, and the object that it names."""

    target: Key
    body: Obj

    def is_for(self, obj: Obj) -> bool:
        """Return whether the patch targets the object. Cluster-scoped ones match any namespace."""
        identity = key(obj)
        return (
            identity._replace(namespace=identity.namespace or self.target.namespace) == self.target
        )


def read(documents: Sequence[Any], namespace: str) -> list[Document]:
    """Return each patch with its target. The target's namespace defaults to MetalLB's."""
    patches = []
    for number, body in enumerate(documents, 1):
        if dig(body, "op") and dig(body, "path"):
            raise ConfigError(OPTION, "is a JSON patch", "write a strategic merge patch instead")
        if is_kustomization(body):
            raise ConfigError(
                OPTION,
                "is a Kustomization",
                "give the patches that it lists, or import `kustomize build`'s output",
            )
        metadata = dig(body, "metadata")
        parts = (dig(body, "kind"), dig(metadata, "namespace") or namespace, dig(metadata, "name"))
        if not all(part and isinstance(part, str) for part in parts):
            fix = "add them, or give a file as manifest-patches=@file"
            raise ConfigError(OPTION, f"document {number} needs kind and metadata.name", fix)
        kind, place, name = map(str, parts)
        kind = _KINDS.get(kind.lower(), kind)
        patches.append(Document(Key(kind, place, name), {**body, "kind": kind}))
    return patches


def apply(obj: Obj, documents: Sequence[Document]) -> Obj | None:
    """Return the object with its patches applied in order, or None if a patch deletes it."""
    try:
        patched: Obj | None = obj
        for document in documents:
            if patched is None:
                raise Invalid("is deleted by an earlier patch", "remove one of the two")
            patched = strategic_merge.apply(patched, _typed(document.body, obj))
        if patched is None:
            _check_deletion(obj)
        else:
            _check_change(obj, patched)
    except Invalid as invalid:
        # Most paths start like this, and a status has room for 120 characters.
        fault = invalid.fault.removeprefix("spec.template.spec.")
        raise ConfigError(OPTION, f"{_title(key(obj))}: {fault}", invalid.fix) from None
    return patched


def check_targets(config: Config, objects: Sequence[Key]) -> None:
    """Refuse a patch that names none of these objects."""
    known = set(objects)
    for target, _ in read(config.patches, config.namespace):
        if target in known or target._replace(namespace="") in known:
            continue
        same_kind = [other.name for other in objects if other.kind == target.kind]
        fault = "is not in the manifest"
        if target.name in same_kind:
            fault, fix = f"is not in the namespace {quote(target.namespace)}", "remove that line"
        elif same_kind:
            fix = suggestion(target.name, same_kind)
        elif target.kind == NETWORK_POLICY.name:
            fix = "set network-policies=true"
        elif target.kind in (kind.name for kind in NETWORK_KINDS):
            fix = "write it in network-config"
        else:
            fix = "check its kind, as a patch cannot add an object"
        raise ConfigError(OPTION, f"{_title(target)} {fault}", fix)


def harmless_values(config: Config) -> set[str]:
    """Return the env, argument and annotation values that are safe to show: none from a patch."""
    bundled = bundle.objects(config.release, bundle.backends(config.release)[-1])
    from_options = [dict(layer.values) for layers in config.layers.values() for layer in layers]
    workloads = [workload.obj for workload in components.among(bundled)]
    return redact.free_form_values([*workloads, *from_options, *config.network_documents])


def _title(target: Key) -> str:
    """Return the target's kind and name for a message, shortened and redacted."""
    return cut(redact.up_to_secret(str(target)), 80)


def _typed(body: Obj, obj: Obj) -> Obj:
    """Return the patch with values typed by the schema. Refuse fields that cannot be patched.

    The object's apiVersion and namespace are filled in, so that `$patch: replace` keeps them.
    """
    if body.get("apiVersion", obj["apiVersion"]) != obj["apiVersion"]:
        raise Invalid(f"apiVersion must be {obj['apiVersion']}")
    patch = schema.conform_patch(body, obj["apiVersion"], obj["kind"])
    for field, value in patch["metadata"].items():
        if field not in _METADATA and not is_null(value):
            raise Invalid(f"metadata.{cut(field, 40)} cannot be patched", "remove it")
    # The API server stores neither status nor stringData as given, so every hook would see drift.
    if patch.get("status"):
        raise Invalid("status cannot be patched", "remove it")
    if patch.get("stringData"):
        raise Invalid("stringData cannot be patched", "put it in data, as base64")
    metadata = patch["metadata"]
    if "namespace" in obj["metadata"]:
        metadata.setdefault("namespace", obj["metadata"]["namespace"])
    else:
        metadata.pop("namespace", None)
    return {**patch, "apiVersion": obj["apiVersion"]}


def _check_deletion(obj: Obj) -> None:
    """Refuse to delete the speaker, the controller, the IPAddressPool CRD or the Namespace."""
    is_pool_crd = obj["kind"] == CRD.name and key(obj).name == POOL_CRD
    is_program = any(workload.role for workload in components.among([obj]))
    if is_program or is_pool_crd or obj["kind"] == NAMESPACE.name:
        raise Invalid("MetalLB cannot run without it", "do not delete it")


def _check_change(before: Obj, after: Obj) -> None:
    """Refuse a patch that changes the object's identity or bookkeeping, or makes it invalid."""
    for path in (("metadata", "name"), ("metadata", "namespace"), ("spec", "selector")):
        if dig(after, *path) != dig(before, *path):
            raise Invalid(f"{'.'.join(path)} cannot change", "take that out of the patch")
    for read_map in (labels, annotations):
        for entry in filter(is_bookkeeping, read_map(after)):
            if entry not in read_map(before):
                raise Invalid(f"{quote(entry)} is set by the charm or Juju", "remove it")
    if fault := override.shape_fault(after):
        raise Invalid(f"the result {fault}", "fix the patch")
    if components.among([after]):
        _check_workload(Component(before), Component(after))
        _check_as_options(Component(before), Component(after))


def _check_workload(before: Component, after: Component) -> None:
    """Refuse a patched workload that lacks an image or selector label, or changes its role.

    The controller must also keep exactly one replica.
    """
    for container in after.containers:
        if not container.get("image"):
            hint = suggestion(
                container["name"], [original["name"] for original in before.containers]
            )
            raise Invalid(f"container {quote(container['name'])} has no image", hint)
    if after.role != before.role:
        change = f"no longer be the {before.role}" if before.role else f"be a second {after.role}"
        raise Invalid(f"it would {change}", "keep its container and METALLB_ variables")
    if before.role == CONTROLLER and after.obj["spec"].get("replicas", 1) != 1:
        raise Invalid("replicas must stay 1, or addresses clash", "remove it")
    for label, value in after.pod_labels.items():
        if labels(after.template).get(label) != value:
            raise Invalid(f"the selector needs the pod label {label}={value}", "keep it")


def _check_as_options(before: Component, after: Component) -> None:
    """Validate patched affinity and resources with the options' parsers: the charm reads both."""
    if after.pod.get("affinity") != before.pod.get("affinity"):
        pod_fields.affinity(json.dumps(after.pod.get("affinity")))
    unchanged = [container.get("resources") for container in before.containers]
    for container in after.containers:
        if (resources := container.get("resources")) and resources not in unchanged:
            amounts = {part: resources.get(part) for part in ("requests", "limits")}
            pod_fields.resources(json.dumps(amounts))
