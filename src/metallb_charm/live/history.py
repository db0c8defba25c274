"""The last configs that were accepted, kept in one Secret. Nothing is ever planned from it."""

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
_WINDOW = 2**23  # wide enough that an entry costs only what sets it apart from the one before


class Entry(msgspec.Struct, frozen=True):
    """One accepted config."""

    number: int
    time: str
    options: dict[str, str]
    constraints: Obj = {}
    forced: dict[str, list[str]] = {}  # the code of each hold that was overridden, and for whom
    undoes: str = ""  # why the charm went back to this config, if it did


def read(secret: Obj, owner: Owner) -> list[Entry]:
    """Return the application's entries, oldest first. A damaged Secret has none."""
    import lzma  # here, because no idle hook needs it

    if labels(secret).get(ownership.HISTORY) != FORMAT or ownership.owner_of(secret) != owner:
        return []
    try:
        packed = base64.b64decode(dig(secret, "data", "history") or "")
        return msgspec.json.decode(lzma.decompress(packed), type=list[Entry])
    except (ValueError, lzma.LZMAError):
        return []


def with_record(entries: Sequence[Entry], record: Record, time: str) -> list[Entry]:
    """Add its config unless that is the newest already, and in any case its consent."""
    if not entries or mark(entries[-1]) != mark(record):
        number = entries[-1].number + 1 if entries else 1
        undoes = record.undone.as_hold().fault if record.undone else ""
        entries = [*entries, Entry(number, time, record.options, record.constraints, {}, undoes)]
    *earlier, newest = entries
    forced = dict(newest.forced)
    for code in record.consent:
        forced[code] = sorted({*forced.get(code, ()), *record.subjects.get(code, ())})
        del forced[code][MOST_NAMED:]
    entries = [*earlier, structs.replace(newest, forced=forced)]
    # A node's reboot is no change of config, and must not push one out.
    return entries[:1] + [
        entry
        for before, entry in pairwise(entries)
        if entry.forced or entry.undoes or _lasting_mark(entry) != _lasting_mark(before)
    ]


def mark(config: Entry | Record) -> str:
    """Return what tells one config from another, so that a hook need not unpack the entries."""
    encoded = msgspec.json.encode([config.options, config.constraints], order="deterministic")
    return hashlib.sha256(encoded).hexdigest()[:32]


def as_secret(entries: Sequence[Entry], namespace: str) -> Obj:
    """Return the Secret with as many of the newest as fit."""
    kept = entries[-MOST_ENTRIES:]
    while len(packed := _packed(kept)) > MOST_BYTES and kept[1:]:
        kept = kept[1:]
    secret = header(SECRET, ownership.HISTORY_SECRET, namespace)
    # The mark is no annotation, since a password could be guessed from it.
    data = {"history": base64.b64encode(packed).decode(), "newest": _encoded_mark(kept[-1])}
    return {**with_metadata(secret, "labels", {ownership.HISTORY: FORMAT}), "data": data}


def ends_with(secret: Obj, record: Record, owner: Owner) -> bool:
    """Return whether the Secret has all that this record would add."""
    is_newest = dig(secret, "data", "newest") == _encoded_mark(record)
    return is_newest and ownership.owner_of(secret) == owner and not record.consent


def _lasting_mark(config: Entry | Record) -> str:
    """Return the mark of the config without `maintenance-nodes`."""
    options = {name: text for name, text in config.options.items() if name != MAINTENANCE}
    return mark(structs.replace(config, options=options))


def _encoded_mark(config: Entry | Record) -> str:
    return base64.b64encode(_lasting_mark(config).encode()).decode()


def _packed(entries: Sequence[Entry]) -> bytes:
    import lzma

    filters = [{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": _WINDOW}]
    return lzma.compress(msgspec.json.encode(entries, order="deterministic"), filters=filters)
