"""Pools, peers and the rest as `network-config`, without their passwords."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, count

from .. import bundle, installer_marks, ownership
from ..kube.objects import Obj, filter_kinds, key, labels, name, owner_references, spec
from ..metallb.components import Component
from ..metallb.kinds import FRR_CONFIGURATION, NETWORK_KINDS, PEER, in_creation_order
from ..metallb.validation import Network
from ..redact import looks_secret
from ..words import some
from .settings import carried_annotations
from .source import Source

_UNTOUCHED = "the charm leaves it as it is"


def needs_frr(
    source: Source, carried: Sequence[Obj], with_frr: Component, native: Component
) -> list[str]:
    """Return the resources that the speaker `with_frr` can act on and the `native` one cannot."""
    # No schema has checked what a file holds, except in the documents that were carried.
    checked = filter_kinds(source.objects if source.is_live else carried, *NETWORK_KINDS)
    rejected_with_frr, rejected = (
        Network(checked, with_frr).rejected(),
        Network(checked, native).rejected(),
    )
    named = {str(key(obj)) for problem, obj in rejected.items() if problem not in rejected_with_frr}
    return sorted(named | {str(key(obj)) for obj in _frr_configurations(source)})


def resources(
    source: Source, application: str, notes: list[str], *, has_frr_k8s: bool
) -> Iterator[Obj]:
    """Yield each resource as its author would write it, and note those that are left out."""
    passwords: dict[str, str] = {}  # each BGPPeer's name, by its key in the Juju secret
    frr = _frr_configurations(source)
    for obj in [*in_creation_order(filter_kinds(source.objects, *NETWORK_KINDS)), *frr]:
        if owner_references(obj):
            notes.append(f"Not carried: {key(obj)} is owned by another object; {_UNTOUCHED}")
        elif obj in frr and (looks_secret(spec(obj)) or not has_frr_k8s):
            reason = "holds a password" if has_frr_k8s else "needs FRR-K8s"
            notes.append(f"Not carried: {key(obj)} {reason}; {_UNTOUCHED}")
        else:
            written = _as_written(obj, notes)
            if obj["kind"] == PEER.name and written["spec"].pop("password", ""):
                secret = _secret_key(name(obj), taken=passwords)
                passwords[secret] = name(obj)
                written["spec"]["passwordSecret"] = {"name": secret}
            yield written
    if passwords:
        notes.append(_password_steps(passwords, source, application))


def _frr_configurations(source: Source) -> list[Obj]:
    """Return the FRRConfigurations that people wrote, without those that speakers write."""
    configurations = filter_kinds(source.objects, FRR_CONFIGURATION)
    return [obj for obj in configurations if not ownership.is_made_by_metallb(obj)]


def _as_written(obj: Obj, notes: list[str]) -> Obj:
    """Return a resource without status, default values, and its installer's own metadata."""
    metadata: Obj = {"name": name(obj)}
    # All labels count, since an advertisement may select its pools by any of them.
    if kept := {
        label: value for label, value in labels(obj).items() if not _is_ownership_label(label)
    }:
        metadata["labels"] = kept
    if kept := carried_annotations(obj, str(key(obj)), notes):
        metadata["annotations"] = kept
    written = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata}
    written["spec"] = {
        field: value
        for field, value in spec(obj).items()
        if value not in (bundle.spec_defaults().get(field), None, {}, [])
    }
    return written


def _is_ownership_label(label: str) -> bool:
    """Return whether a label only records that the charm or an installer owns the object."""
    return ownership.is_bookkeeping(label) or installer_marks.names_an_owner(label)


def _secret_key(peer: str, taken: Collection[str]) -> str:
    """Return a free key for a Juju secret, which allows fewer characters than a peer's name."""
    stem = "-".join(["peer", *re.findall("[a-z0-9]+", peer[:50])])
    choices = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(choice for choice in choices if choice not in taken)


def _password_steps(passwords: Mapping[str, str], source: Source, application: str) -> str:
    """Return the note with the commands that copy the BGP passwords into a Juju secret."""
    read = "kubectl -n {} get bgppeer {} -o jsonpath='{{.spec.password}}'"
    pairs = " ".join(
        f'{secret}="$({read.format(shlex.quote(source.namespace), shlex.quote(peer))})"'
        for secret, peer in passwords.items()
    )
    return (
        f"Not carried: the password of BGPPeer {some(list(passwords.values()))}. "
        "After juju deploy and before the adopt action, run:\n"
        f"  uri=$(juju add-secret {application}-bgp {pairs})\n"
        f"  juju grant-secret {application}-bgp {application}\n"
        f'  juju config {application} bgp-passwords="$uri"'
    )
