"""The last ten accepted configs, kept in one Secret for the operator to consult.

No change is ever planned from the history: `record` has the config that is in force.
"""

import base64
import hashlib
from collections.abc import Sequence
from itertools import pairwise

import msgspec
from msgspec import structs

from .. import ownership
from ..kube.kinds import SECRET
from ..kube.objects import Obj, dig, header, labels, with_metadata
from ..ownership import Owner
from .record import MOST_NAMED, Record

FORMAT = "3"
MAINTENANCE = "maintenance-nodes"
MOST_ENTRIES = 10
MOST_BYTES = 900 * 1024  # a Secret holds 1 MiB, and one config compresses to half of that at most
_DICTIONARY_BYTES = 2**23  # large enough for LZMA to compress an entry against the one before


class Entry(msgspec.Struct, frozen=True):
    """One accepted config."""

    number: int
    time: str
    options: dict[str, str]
    constraints: Obj = {}
    forced: dict[str, list[str]] = {}  # by the code of each forced hold, its subjects
    undoes: str = ""  # why the charm went back to this config, if it did


def read(secret: Obj, owner: Owner) -> list[Entry]:
    """Return the application's entries, oldest first, or [] if the Secret is damaged or foreign."""
    import lzma  # imported late, because an idle hook does not need it

    if labels(secret).get(ownership.HISTORY) != FORMAT or ownership.owner_of(secret) != owner:
        return []
    try:
        packed = base64.b64decode(dig(secret, "data", "history") or "")
        return msgspec.json.decode(lzma.decompress(packed), type=list[Entry])
    except (ValueError, lzma.LZMAError):
        return []


def with_record(entries: Sequence[Entry], record: Record, time: str) -> list[Entry]:
    """Return the entries with the record's config appended, unless it is already the newest.

    Either way, the holds that the record overrides are added to the newest entry. An entry that
    only changes `maintenance-nodes` is dropped, unless it was forced or undoes a change.
    """
    if not entries or config_hash(entries[-1]) != config_hash(record):
        number = entries[-1].number + 1 if entries else 1
        undoes = record.undone.as_hold().fault if record.undone else ""
        entries = [*entries, Entry(number, time, record.options, record.constraints, {}, undoes)]
    *earlier, newest = entries
    forced = dict(newest.forced)
    for code in record.consent:
        forced[code] = sorted({*forced.get(code, ()), *record.subjects.get(code, ())})
        del forced[code][MOST_NAMED:]
    entries = [*earlier, structs.replace(newest, forced=forced)]
    # A round of node reboots must not push real changes of config out of the history.
    return entries[:1] + [
        entry
        for before, entry in pairwise(entries)
        if entry.forced
        or entry.undoes
        or _mark_without_maintenance(entry) != _mark_without_maintenance(before)
    ]


def config_hash(config: Entry | Record) -> str:
    """Return a hash of a config's options and constraints, by which configs are compared."""
    encoded = msgspec.json.encode([config.options, config.constraints], order="deterministic")
    return hashlib.sha256(encoded).hexdigest()[:32]


def as_secret(entries: Sequence[Entry], namespace: str) -> Obj:
    """Return the history Secret, with as many of the newest entries as fit."""
    kept = entries[-MOST_ENTRIES:]
    while len(packed := _compress(kept)) > MOST_BYTES and kept[1:]:
        kept = kept[1:]
    secret = header(SECRET, ownership.HISTORY_SECRET, namespace)
    # `newest` lets a hook compare configs without decompressing the entries. It is not an
    # annotation, because a password in the config could be guessed from the hash.
    data = {"history": base64.b64encode(packed).decode(), "newest": _encoded_mark(kept[-1])}
    return {**with_metadata(secret, "labels", {ownership.HISTORY: FORMAT}), "data": data}


def ends_with(secret: Obj, record: Record, owner: Owner) -> bool:
    """Return whether the history Secret is up to date, without decompressing its entries.

    False for any record that overrides holds, since the entries may not list those holds yet.
    """
    is_newest = dig(secret, "data", "newest") == _encoded_mark(record)
    return is_newest and ownership.owner_of(secret) == owner and not record.consent


def _mark_without_maintenance(config: Entry | Record) -> str:
    """Return the hash of a config, ignoring its `maintenance-nodes` option."""
    options = {name: text for name, text in config.options.items() if name != MAINTENANCE}
    return config_hash(structs.replace(config, options=options))


def _encoded_mark(config: Entry | Record) -> str:
    """Return the value of the Secret's `newest` key for a config."""
    return base64.b64encode(_mark_without_maintenance(config).encode()).decode()


def _compress(entries: Sequence[Entry]) -> bytes:
    import lzma

    filters = [{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": _DICTIONARY_BYTES}]
    return lzma.compress(msgspec.json.encode(entries, order="deterministic"), filters=filters)
