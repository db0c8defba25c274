"""The record: a Secret with the last config that was accepted, forced or adopted.

The record is written before the change itself, and stays in force while a newer config is refused
or held. A hold is a guard's objection to a change. `force` gives consent to a hold, but only for
the subjects (usually Services) that the hold named at that time.
"""

import base64
import hashlib
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from enum import Enum

import msgspec
from msgspec import structs

from .. import bundle, catalogue, ownership
from ..kube.fields import last_write
from ..kube.kinds import NAMESPACE, SECRET
from ..kube.objects import Obj, annotations, dig, header, labels, name, with_metadata
from ..ownership import Owner
from ..problems import Problem
from ..words import some
from . import trust
from .snapshot import Snapshot

FORMAT = "2"
# How many of a hold's subjects are stored by name. The rest become hashes, of which 100,000 fit.
MOST_NAMED = 20
_MOST_BYTES = 1000 * 1024
# Options with a non-empty default that are newer than the record's format. An older record gets
# these values, or else the config in force would seem to have changed in a refresh.
LATER_OPTIONS = {"network-policies": "False"}


class Risk(str, Enum):
    """Something that a Service depends on and a change replaces, so it can explain an outage."""

    NODES = "nodes"  # the nodes that may announce the Service
    PODS = "pods"  # the speaker pods, or the FRR-K8s pods
    LAYER2 = "layer2"  # anything that its ARP and NDP replies depend on
    SESSIONS = "sessions"  # every BGP session that carried its route
    PASSWORD = "password"  # noqa: S105 - those sessions, when only the Juju secret changed


class Previous(msgspec.Struct, frozen=True):
    """The last confirmed config, to which the charm goes back if a change silences a Service."""

    options: dict[str, str]
    constraints: Obj = {}


class Trial(msgspec.Struct, frozen=True):
    """A change whose Services have not yet been seen to be announced again."""

    # By risk, the (Service, address) pairs that were announced when the change began.
    at_risk: dict[Risk, frozenset[tuple[str, str]]]
    previous: Previous | None = None  # None if the Secret has no room for it


class Undone(msgspec.Struct, frozen=True):
    """A config that the charm rolled back because it silenced Services."""

    mark: str  # a hash of that config and its BGP passwords
    services: frozenset[str]
    fault: str
    advice: str

    def as_hold(self) -> Problem:
        """Return the `undone` hold, which keeps that config from being tried again."""
        victims = some(self.services, 1)
        return catalogue.UNDONE.problem(
            *self.services, victims=victims, cause=self.fault, detail=self.advice
        )


class Record(msgspec.Struct, frozen=True):
    """An accepted config: everything needed to plan its change again, except the passwords."""

    options: dict[str, str]
    constraints: Obj = {}  # the affinity that was inherited
    consent: frozenset[str] = frozenset()  # the codes of forced holds, until the change finishes
    subjects: dict[str, frozenset[str]] = {}  # by code, whom consent covers; if missing, everyone
    serial: int = 0  # grows with each config that is accepted
    trial: Trial | None = None
    undone: Undone | None = None

    @classmethod
    def from_options(
        cls, options: Mapping[str, object], constraints: Obj, serial: int = 0
    ) -> "Record":
        """Return a record with every default spelled out, since a later charm may change them."""
        with_defaults = {**bundle.defaults(), **options}
        spelled = {option: str(value) for option, value in with_defaults.items() if value != ""}
        return cls(spelled, constraints, serial=serial)

    def has_config_of(self, other: "Record | Previous") -> bool:
        return (self.options, self.constraints) == (other.options, other.constraints)

    def consenting_to(self, holds: Iterable[Problem]) -> "Record":
        """Return a copy that also overrides these holds, for the subjects that they name."""
        subjects = dict(self.subjects)
        for hold in filter(self.not_overridden, holds):
            named, rest = hold.subjects[:MOST_NAMED], map(_fingerprint, hold.subjects[MOST_NAMED:])
            subjects[hold.code] = subjects.get(hold.code, frozenset()).union(named, rest)
        return structs.replace(self, consent=self.consent.union(subjects), subjects=subjects)

    def with_trial(self, trial: Trial | None) -> "Record":
        """Return a copy with this trial, without its previous config if the Secret lacks room."""
        record = structs.replace(self, trial=trial)
        if trial and len(record._compressed()) > _MOST_BYTES:
            return structs.replace(self, trial=Trial(trial.at_risk))
        return record

    def finished(self) -> "Record":
        """Return a copy without consent or trial, for when the change is over."""
        return structs.replace(self, consent=frozenset(), subjects={}, trial=None)

    def forced_among(self, services: Collection[str]) -> set[str]:
        """Return which of these Services `force` has covered.

        A forced hold that names none of them covers them all, except for the `not-owned` hold.
        """
        covered: set[str] = set()
        for code in self.consent - {catalogue.NOT_OWNED.code}:
            subjects = self.subjects.get(code, ())
            named = [s for s in services if s in subjects or _fingerprint(s) in subjects]
            covered.update(named or services)
        return covered

    def overrides(self, hold: Problem) -> bool:
        """Return whether consent covers the hold and every one of its subjects."""
        return not self.not_overridden(hold)

    def not_overridden(self, hold: Problem) -> Problem | None:
        """Return the hold narrowed to the subjects without consent, or None if all are covered."""
        if not hold.can_force or hold.code not in self.consent:
            return hold
        covered = self.subjects.get(hold.code, frozenset(hold.subjects))
        uncovered = tuple(
            s for s in hold.subjects if s not in covered and _fingerprint(s) not in covered
        )
        return replace(hold, subjects=uncovered) if uncovered else None

    def as_secret(self, namespace: str) -> Obj:
        secret = header(SECRET, ownership.RECORD_SECRET, namespace)
        data = {"record": base64.b64encode(self._compressed()).decode()}
        return {**with_metadata(secret, "labels", {ownership.RECORD: FORMAT}), "data": data}

    def _compressed(self) -> bytes:
        fields = {name: value for name, value in structs.asdict(self).items() if value is not None}
        return zlib.compress(msgspec.json.encode(fields, order="deterministic"))


def read(secret: Obj, namespace: Obj, owner: Owner) -> Record | None:
    """Return the application's record from its Secret, or None if it is foreign, damaged or stale.

    A record is stale if its serial is lower than the one annotated on the Namespace, as after the
    Secret is restored from a backup. Obeying it would roll back what runs.
    """
    if labels(secret).get(ownership.RECORD) != FORMAT or ownership.owner_of(secret) != owner:
        return None
    try:
        stored = msgspec.json.decode(zlib.decompress(base64.b64decode(text_of(secret))))
        record = msgspec.convert(stored, Record)
    except (ValueError, zlib.error):
        return None
    record = structs.replace(record, options=LATER_OPTIONS | record.options)
    if "serial" not in stored and _is_written_since_serial(secret, namespace):
        return structs.replace(record, serial=latest_serial(namespace))
    return record if record.serial >= latest_serial(namespace) else None


def text_of(secret: Obj) -> str:
    """Return the record as the Secret stores it: compressed and in base64."""
    return dig(secret, "data", "record") or ""


def latest_serial(namespace: Obj) -> int:
    """Return the serial of the last record that was acted on, from the Namespace, or else 0."""
    text = annotations(namespace).get(ownership.SERIAL, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0


def find(snapshot: Snapshot, owner: Owner) -> Record | None:
    """Return the record, without using the `namespace` option, which may be what is wrong."""
    if not (namespace := trust.own_namespace(snapshot, owner)):
        return None
    secrets = snapshot.listed(SECRET, namespace, labels=ownership.APPLICATION)
    namespaces = snapshot.listed(NAMESPACE, labels=ownership.APPLICATION)
    return read(_named(secrets, ownership.RECORD_SECRET), _named(namespaces, namespace), owner)


def _named(objects: Iterable[Obj], wanted: str) -> Obj:
    return next((obj for obj in objects if name(obj) == wanted), {})


def _is_written_since_serial(secret: Obj, namespace: Obj) -> bool:
    """Return whether the record was written no earlier than the Namespace's serial annotation.

    Older revisions of the charm write no serial, so only the time tells their record from a backup.
    """
    serial_written_at = last_write(namespace, "metadata", "annotations", ownership.SERIAL)
    record_written_at = last_write(secret, "data", "record")
    return bool(record_written_at) and record_written_at >= serial_written_at


def _fingerprint(subject: str) -> str:
    """Return a nine-character hash of a hold's subject. Its `~` sorts it after every real name."""
    return "~" + base64.b64encode(hashlib.sha256(subject.encode()).digest()[:6]).decode()
