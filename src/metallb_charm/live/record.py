"""The last config that was accepted, kept in one Secret. It stays in force during a hold."""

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
MOST_NAMED = 20  # subjects of one hold. A Secret has room for 100,000 fingerprints of the rest.
_MOST_BYTES = 1000 * 1024
# Options with a non-empty default that are newer than the record's format. An older record gets
# these values, or else the config in force would seem to have changed in a refresh.
LATER_OPTIONS = {"network-policies": "False"}


class Risk(str, Enum):
    """What a change replaces under a Service, and so can be blamed for."""

    NODES = "nodes"  # those that may announce the Service
    PODS = "pods"  # of the speakers, or of their FRR
    LAYER2 = "layer2"  # anything that its ARP and NDP replies depend on
    SESSIONS = "sessions"  # every BGP session that carried its route
    PASSWORD = "password"  # noqa: S105 - the same, by the Juju secret alone


class Previous(msgspec.Struct, frozen=True):
    """The last config that was confirmed."""

    options: dict[str, str]
    constraints: Obj = {}


class Trial(msgspec.Struct, frozen=True):
    """A change that is not confirmed yet."""

    # Each Service and address that was announced when the change began.
    at_risk: dict[Risk, frozenset[tuple[str, str]]]
    previous: Previous | None = None  # None if the Secret has no room for it


class Undone(msgspec.Struct, frozen=True):
    """A config that silenced Services, and that this record has replaced."""

    mark: str  # of that config and its passwords
    services: frozenset[str]
    fault: str
    advice: str

    def as_hold(self) -> Problem:
        victims = some(self.services, 1)
        return catalogue.UNDONE.problem(
            *self.services, victims=victims, cause=self.fault, detail=self.advice
        )


class Record(msgspec.Struct, frozen=True):
    """Everything but the passwords that it takes to plan the same change again."""

    options: dict[str, str]
    constraints: Obj = {}  # the affinity that was inherited
    consent: frozenset[str] = frozenset()  # the codes of holds that are overridden until it is done
    subjects: dict[str, frozenset[str]] = {}  # that each was overridden for; if missing, for all
    serial: int = 0  # grows with each config that is accepted
    trial: Trial | None = None
    undone: Undone | None = None

    @classmethod
    def from_options(
        cls, options: Mapping[str, object], constraints: Obj, serial: int = 0
    ) -> "Record":
        """With every default spelled out, since a later charm may have others."""
        given = {**bundle.defaults(), **options}
        spelled = {option: str(value) for option, value in given.items() if value != ""}
        return cls(spelled, constraints, serial=serial)

    def has_config_of(self, other: "Record | Previous") -> bool:
        return (self.options, self.constraints) == (other.options, other.constraints)

    def consenting_to(self, holds: Iterable[Problem]) -> "Record":
        """Return the same config, with these holds overridden too."""
        subjects = dict(self.subjects)
        for hold in filter(self.not_overridden, holds):
            named, rest = hold.subjects[:MOST_NAMED], map(_fingerprint, hold.subjects[MOST_NAMED:])
            subjects[hold.code] = subjects.get(hold.code, frozenset()).union(named, rest)
        return structs.replace(self, consent=self.consent.union(subjects), subjects=subjects)

    def with_trial(self, trial: Trial | None) -> "Record":
        """Return the same config on trial. Two of the largest configs do not fit in a Secret."""
        record = structs.replace(self, trial=trial)
        if trial and len(record._packed()) > _MOST_BYTES:
            return structs.replace(self, trial=Trial(trial.at_risk))
        return record

    def finished(self) -> "Record":
        """Return the same config, once its change is over."""
        return structs.replace(self, consent=frozenset(), subjects={}, trial=None)

    def forced_among(self, services: Collection[str]) -> set[str]:
        """Return the Services that `force` has covered. A hold that names none covers all."""
        covered: set[str] = set()
        for code in self.consent - {catalogue.NOT_OWNED.code}:
            subjects = self.subjects.get(code, ())
            named = [s for s in services if s in subjects or _fingerprint(s) in subjects]
            covered.update(named or services)
        return covered

    def overrides(self, hold: Problem) -> bool:
        return not self.not_overridden(hold)

    def not_overridden(self, hold: Problem) -> Problem | None:
        """Return the hold with only those subjects that no consent covers, or None."""
        if not hold.can_force or hold.code not in self.consent:
            return hold
        covered = self.subjects.get(hold.code, frozenset(hold.subjects))
        later = tuple(
            s for s in hold.subjects if s not in covered and _fingerprint(s) not in covered
        )
        return replace(hold, subjects=later) if later else None

    def as_secret(self, namespace: str) -> Obj:
        secret = header(SECRET, ownership.RECORD_SECRET, namespace)
        data = {"record": base64.b64encode(self._packed()).decode()}
        return {**with_metadata(secret, "labels", {ownership.RECORD: FORMAT}), "data": data}

    def _packed(self) -> bytes:
        fields = {name: value for name, value in structs.asdict(self).items() if value is not None}
        return zlib.compress(msgspec.json.encode(fields, order="deterministic"))


def read(secret: Obj, namespace: Obj, owner: Owner) -> Record | None:
    """Return the application's record in this Secret.

    A damaged one is as good as none, and so is one from a backup that is older than what runs.
    """
    if labels(secret).get(ownership.RECORD) != FORMAT or ownership.owner_of(secret) != owner:
        return None
    try:
        stored = msgspec.json.decode(zlib.decompress(base64.b64decode(text_of(secret))))
        found = msgspec.convert(stored, Record)
    except (ValueError, zlib.error):
        return None
    found = structs.replace(found, options=LATER_OPTIONS | found.options)
    if "serial" not in stored and _is_written_since_serial(secret, namespace):
        return structs.replace(found, serial=latest_serial(namespace))
    return found if found.serial >= latest_serial(namespace) else None


def text_of(secret: Obj) -> str:
    return dig(secret, "data", "record") or ""


def latest_serial(namespace: Obj) -> int:
    """Return the serial of the last record that was acted on."""
    text = annotations(namespace).get(ownership.SERIAL, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0


def find(snapshot: Snapshot, owner: Owner) -> Record | None:
    """Return the record, without asking the config where: that may be what is wrong."""
    if not (namespace := trust.own_namespace(snapshot, owner)):
        return None
    secrets = snapshot.listed(SECRET, namespace, labels=ownership.APPLICATION)
    namespaces = snapshot.listed(NAMESPACE, labels=ownership.APPLICATION)
    return read(_named(secrets, ownership.RECORD_SECRET), _named(namespaces, namespace), owner)


def _named(objects: Iterable[Obj], wanted: str) -> Obj:
    return next((obj for obj in objects if name(obj) == wanted), {})


def _is_written_since_serial(secret: Obj, namespace: Obj) -> bool:
    """A charm of format 2 writes no serial, so the time tells its record from a backup."""
    counted = last_write(namespace, "metadata", "annotations", ownership.SERIAL)
    written = last_write(secret, "data", "record")
    return bool(written) and written >= counted


def _fingerprint(subject: str) -> str:
    """Return nine characters that sort after every name."""
    return "~" + base64.b64encode(hashlib.sha256(subject.encode()).digest()[:6]).decode()
