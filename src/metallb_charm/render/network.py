"""`iprange`, `network-config` and `bgp-passwords` as MetalLB's resources."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from ..config import Config
from ..config.spellings import names, pod_fields
from ..config.spellings.schema import TEXT, TEXT_MAP, conform, keyword, list_of, record
from ..documents import PASSWORD, is_kustomization
from ..errors import Invalid
from ..kube.kinds import CRD, SECRET, Kind
from ..kube.objects import Key, Obj, dig, filter_kinds, header, key
from ..metallb import releases
from ..metallb.addresses import parse_range
from ..metallb.kinds import (
    BGP_ADVERTISEMENT,
    FRR_CONFIGURATION,
    L2_ADVERTISEMENT,
    NETWORK_KINDS,
    PEER,
    POOL,
    SPEC_FIELDS,
    secret_name,
)
from ..ownership import is_bookkeeping
from ..redact import looks_secret, up_to_secret
from ..words import cut, quote, suggestion

OPTION = "network-config"
_KINDS = {kind.name: kind for kind in (*NETWORK_KINDS, FRR_CONFIGURATION)}
_OTHER_KINDS = {
    "MetalLB": ("is metallb-operator's", "remove it, and use the charm's options"),
    "AddressPool": ("is obsolete", "write an IPAddressPool and an advertisement"),
    "Namespace": ("is made by the charm", "leave it out"),
    "Secret": ("is not MetalLB's", "put passwords in bgp-passwords"),
}
_SELECTOR_LISTS = (
    *("nodeSelectors", "serviceSelectors", "namespaceSelectors", "ipAddressPoolSelectors"),
)
_SET_BY_THE_SERVER = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("ownerReferences", "finalizers"),
)
_METADATA = record(
    name={**TEXT, "check": names.object_name},
    namespace=TEXT,
    labels=pod_fields.LABELS,
    annotations=TEXT_MAP,
    required=("name",),
)


def resources(config: Config, manifest: Sequence[Obj], pool_name: str) -> list[Obj]:
    """Return the `iprange` pool and its advertisement, and each document of `network-config`."""
    objects = _iprange_resources(config, pool_name)
    seen: dict[Key, str] = {key(obj): "iprange" for obj in objects}
    for number, document in enumerate(config.network_documents, 1):
        place = f"document {number}"
        try:
            obj = _resource(document, config.namespace, manifest)
            if key(obj) in seen:
                raise Invalid(f"metadata.name is already used by {seen[key(obj)]}", "rename one")
            seen[key(obj)] = place
        except Invalid as invalid:
            identity = (dig(document, "kind"), dig(document, "metadata", "name"))
            if title := " ".join(part for part in identity if isinstance(part, str)):
                place += f" ({cut(up_to_secret(title), 80)})"
            raise invalid.at(place).as_config_error(OPTION) from None
        objects.append(obj)
    return objects


def password_secrets(network: Sequence[Obj], passwords: Mapping[str, str]) -> list[Obj]:
    """Return a basic-auth Secret for each key of the Juju secret that a BGPPeer refers to."""
    named = {secret_name(peer): key(peer).namespace for peer in filter_kinds(network, PEER)}
    secrets = []
    for name, namespace in named.items():
        if name in passwords:
            # `key#file=` keeps the file's byte-order mark and line ends.
            password = passwords[name].removeprefix("\ufeff").rstrip("\r\n")
            secret = header(SECRET, name, namespace)
            secret["type"] = "kubernetes.io/basic-auth"
            secret["data"] = {"password": base64.b64encode(password.encode()).decode()}
            secrets.append(secret)
    return secrets


def password_in(secret: Obj) -> str:
    return base64.b64decode(dig(secret, "data", "password") or "").decode(errors="replace")


def _iprange_resources(config: Config, name: str) -> list[Obj]:
    """Return the IPAddressPool and L2Advertisement for `iprange`, if that option is set."""
    if not config.iprange:
        return []
    pool = {"addresses": [address_range.text for address_range in config.iprange]}
    advertisement: Obj = {"ipAddressPools": [name]}
    if config.l2_interfaces:
        advertisement["interfaces"] = list(config.l2_interfaces)
    if config.l2_node_selector:
        advertisement["nodeSelectors"] = [{"matchLabels": dict(config.l2_node_selector)}]
    return [
        {**header(POOL, name, config.namespace), "spec": pool},
        {**header(L2_ADVERTISEMENT, name, config.namespace), "spec": advertisement},
    ]


def _resource(document: Any, namespace: str, manifest: Sequence[Obj]) -> Obj:
    """Return one document of `network-config` as a resource, validated against its CRD."""
    kind = _kind(document)
    schema = _schema(kind, document.get("apiVersion"), manifest)
    spec_schema = dig(schema, "properties", "spec") or record()
    required = ["metadata", *(["spec"] if kind in (POOL, PEER) else [])]
    document_schema = record(
        apiVersion=TEXT, kind=TEXT, metadata=_METADATA, spec=spec_schema, required=required
    )
    _check_fields_of_later_releases(kind, document.get("spec"), spec_schema)
    typed = conform(_without_server_fields(document), document_schema)
    if (written := typed["metadata"].get("namespace") or namespace) != namespace:
        fix = f"remove that line, or set namespace={cut(up_to_secret(written), 63)}"
        raise Invalid(f"metadata.namespace is {quote(written)}, not MetalLB's", fix)
    spec = typed.get("spec", {})
    _check_selectors(spec, ("spec",))
    if kind is not FRR_CONFIGURATION:
        _check_no_folded_password(spec)
    if kind is POOL:
        spec["addresses"] = conform(spec.get("addresses"), _ADDRESSES, ("spec", "addresses"))
    # An older BGPPeer has a subset of the stored version's fields, and so needs no conversion.
    obj = header(kind, typed["metadata"]["name"], namespace)
    for field in ("labels", "annotations"):
        entries = typed["metadata"].get(field, {})
        if kept := {name: value for name, value in entries.items() if not is_bookkeeping(name)}:
            obj["metadata"][field] = kept
    return {**obj, "spec": spec} if spec else obj


def _kind(document: Any) -> Kind:
    """Return the document's Kind, or raise Invalid with what the document seems to be instead."""
    # The old ConfigMap, its contents, or the Helm value that held them.
    is_config_map = dig(document, "kind") == "ConfigMap" and dig(document, "data", "config")
    if is_config_map or dig(document, "address-pools") or dig(document, "configInline"):
        raise Invalid("is the format before v0.13", "convert it with MetalLB's configmaptocrs")
    if is_kustomization(document):
        raise Invalid("is a Kustomization", "give the output of `kustomize build`")
    if not isinstance(dig(document, "kind"), str):
        raise Invalid("has no kind", "give MetalLB resources, and a file as network-config=@file")
    if document["kind"] in _OTHER_KINDS:
        raise Invalid(*_OTHER_KINDS[document["kind"]])
    try:
        return _KINDS[keyword(document["kind"], list(_KINDS))]
    except Invalid:
        raise Invalid("kind must be MetalLB's", suggestion(document["kind"], _KINDS)) from None


def _without_server_fields(document: Obj) -> Obj:
    """Return the document without the status and metadata that `kubectl get` adds."""
    written = {field: value for field, value in document.items() if field != "status"}
    if isinstance(metadata := document.get("metadata"), dict):
        written["metadata"] = {k: v for k, v in metadata.items() if k not in _SET_BY_THE_SERVER}
    return written


def _schema(kind: Kind, api_version: object, manifest: Sequence[Obj]) -> Any:
    """Return the OpenAPI schema of a kind and version, from the manifest's CRD."""
    group = kind.api_version.partition("/")[0]
    crds = [
        crd for crd in filter_kinds(manifest, CRD) if dig(crd, "spec", "names", "kind") == kind.name
    ]
    if not crds and kind is FRR_CONFIGURATION:
        raise Invalid("needs FRR-K8s", "set bgp-backend=frr-k8s")
    if not crds:
        raise Invalid("has no CRD in the manifest", "check manifest-override and manifest-patches")
    for version in crds[0]["spec"]["versions"]:
        if api_version == f"{group}/{version['name']}":
            return dig(version, "schema", "openAPIV3Schema")
    raise Invalid(f"apiVersion must be {kind.api_version}")


def _check_fields_of_later_releases(kind: Kind, spec: Any, schema: Obj) -> None:
    """Refuse a spec field that only a later release's CRD has, and name that release."""
    fields = spec if isinstance(spec, dict) else {}
    for field in (field for field in fields if field not in schema.get("properties", ())):
        if (kind, field) == (BGP_ADVERTISEMENT, "asPathPrepend"):
            fix = "give the official manifest of v0.16.2 or later as manifest-override"
            raise Invalid(f"spec.{field} is in no bundled CRD", fix)
        if field in releases.KNOWS_FIELD and field in SPEC_FIELDS.get(kind.name, ()):
            first = "v{}.{}.{}".format(*releases.KNOWS_FIELD[field])
            raise Invalid(
                f"spec.{field} needs MetalLB {first}", "set metallb-release to that or later"
            )


def _check_selectors(spec: Obj, path: tuple[str | int, ...]) -> None:
    """Validate and normalise label selectors in place: the CRDs accept more than MetalLB does."""
    for field, value in spec.items():
        if field in _SELECTOR_LISTS:
            spec[field] = conform(value, list_of(pod_fields.LABEL_SELECTOR), (*path, field))
        elif field in ("nodeSelector", "preference"):
            spec[field] = conform(value, pod_fields.LABEL_SELECTOR, (*path, field))
        elif field == "preferredNodeSelectors":
            for index, preferred in enumerate(value):
                _check_selectors(preferred, (*path, field, index))
        elif field == "serviceAllocation":
            _check_selectors(value, (*path, field))


def _check_no_folded_password(spec: Obj) -> None:
    """Refuse an indented `password=x`: YAML joins it to the value above, which messages show."""
    for field, value in spec.items():
        if field != PASSWORD and "=" in str(value) and looks_secret(value):
            raise Invalid(f"spec.{field} seems to hold a password", "write that as `password: ...`")


def _pool_entry(text: str) -> str:
    """Keep a CIDR or range as it was written. MetalLB refuses a bare address, so give it a mask."""
    parsed = parse_range(text, mask_host_bits=True)
    return text.strip() if "/" in text or "-" in text else parsed.text


_ADDRESSES = list_of({**TEXT, "check": _pool_entry}, 1)
