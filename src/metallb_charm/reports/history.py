"""`history`: what each accepted config changed, and how to restore one. No secret is shown."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from msgspec import Struct

from .. import bundle, documents
from ..config.options import FILES, pod_fields_of
from ..errors import Blocked, ConfigError, Invalid
from ..kube.objects import Obj, dig
from ..live.history import MAINTENANCE, Entry
from ..redact import free_form_values, looks_secret, masked, up_to_secret
from ..words import cut, some
from .layout import Report, counted, first
from .script import config_script

_NETWORK, _PASSWORDS = "network-config", "bgp-passwords"
_RUN_SCRIPT = "jq -er '.[].results.script' | sh"
_MOST_LINES = 20
_MOST_FILE_BYTES = 15_000  # beside the report and the JSON, in an action's result


class _Row(Struct):
    number: int
    time: str
    changes: list[str]
    forced: dict[str, list[str]]
    undone: str  # why, if the charm went back from this config


class Restored(NamedTuple):
    """An earlier config, as a config file and as a shell script."""

    file: str  # for `juju deploy --config`, or Juju 3's `juju config --file`
    script: str  # sets the options that differ from the current ones, on Juju 3 and 4
    may_be_shown: bool
    omissions: list[str]  # what neither the file nor the script sets, in sentences


def report(entries: Sequence[Entry]) -> Report:
    """List the accepted configs, newest first. The oldest is compared with the defaults."""
    defaults = {option: str(value) for option, value in bundle.defaults().items()}
    rows: list[_Row] = []
    before = Entry(0, "", defaults, entries[0].constraints if entries else {})
    for entry, later in zip_longest(entries, entries[1:]):
        changes, undone = list(_changes(before, entry)), later.undoes if later else ""
        rows.insert(0, _Row(entry.number, entry.time, changes, entry.forced, undone))
        before = entry
    lines = []
    for row in rows:
        note = "  (against the defaults)" if row is rows[-1] else ""
        forced = [f"forced past {code} {some(whom)}".rstrip() for code, whom in row.forced.items()]
        events = filter(None, [row.undone, *forced])
        lines += [f"{row.number}  {row.time}{note}", *(f"    {line}" for line in events)]
        lines += first(row.changes, _MOST_LINES, "    ")
    return Report("\n".join(lines) or "No config has been accepted yet", counted(configs=rows))


def restored(
    entries: Sequence[Entry], number: int, application: str, current: Mapping[str, object]
) -> Restored:
    """Return config `number` for restoring. Unchanged file or secret options are left out."""
    entry = next((entry for entry in entries if entry.number == number), None)
    if not entry:
        numbers = [entry.number for entry in entries]
        is_range = entries and numbers[-1] - numbers[0] < len(numbers)
        known = f"use {numbers[0]} to {numbers[-1]}" if is_range else f"use one of {numbers}"
        raise Blocked(f"restore: there is no config {number}", known if entries else "none is kept")
    options: Obj = {}
    unchanged = []
    for option, default in bundle.defaults().items():
        text = entry.options.get(option, "")
        is_delicate = option in FILES or _may_hold_a_secret(option, text)
        if is_delicate and text and text == current.get(option):
            unchanged.append(option)
        elif option != MAINTENANCE:
            options[option] = text == "True" if isinstance(default, bool) else text
    omissions = [f"{MAINTENANCE} stays as it is."]
    omissions += [f"{option} is left out, since it has that value now." for option in unchanged]
    if entry.constraints != entries[-1].constraints:
        omissions.append("The constraints have changed since, and are not restored.")
    if entry.options.get(_PASSWORDS):
        omissions.append(f"The contents of the {_PASSWORDS} secret are not restored.")
    reset = []
    if options.get(_PASSWORDS) == "":  # Juju takes no empty text for an option of this type
        del options[_PASSWORDS]
        reset = [_PASSWORDS] if current.get(_PASSWORDS) else []
    notes = omissions + [f"Then run: juju config {application} --reset {_PASSWORDS}"] * len(reset)
    file = "".join(f"# {note}\n" for note in notes) + documents.as_yaml([{application: options}])
    now = {**bundle.defaults(), **current}
    differing = {option: value for option, value in options.items() if value != now[option]}
    is_secret = any(_may_hold_a_secret(option, str(text)) for option, text in options.items())
    may_be_shown = not is_secret and len(file.encode()) <= _MOST_FILE_BYTES
    return Restored(file, config_script(application, differing, reset), may_be_shown, omissions)


def how_to_apply(config: Restored, application: str, number: int) -> str:
    """Return the report of `history restore`."""
    action = f"juju run {application}/leader history restore={number} --format=json"
    lines = [
        "Nothing has changed yet. To go back, run:",
        f"{action} | {_RUN_SCRIPT}",
        *config.omissions,
    ]
    if not config.may_be_shown:
        lines.append(
            "The config is large or may hold a secret, so `script` fetches it by juju ssh."
        )
    return "\n".join(lines)


def _may_hold_a_secret(option: str, text: str) -> bool:
    if option in FILES and option != _NETWORK:  # no pattern knows every variable that is secret
        return bool(text)
    comments = " ".join(re.findall("#.*", text))
    return looks_secret(_parsed(option, text)) or up_to_secret(comments) != comments


def _parsed(option: str, text: str) -> Any:
    """Return an option's value as the cluster stores it, so that redaction matches `preview`."""
    if option == _NETWORK:
        return list(_documents_by_title(text).values())
    try:
        return "" if option == _PASSWORDS else pod_fields_of(option, text) or text  # only a URI
    except ConfigError:  # an earlier charm may have accepted it
        return {"password": text}


def _changes(old: Entry, new: Entry) -> Iterator[str]:
    """Yield a line for each difference between two accepted configs."""
    # Only an entry that was forced says which nodes were in maintenance.
    for option in sorted({*old.options, *new.options} - (set() if new.forced else {MAINTENANCE})):
        before, after = old.options.get(option, ""), new.options.get(option, "")
        if before != after and option in FILES:
            lines = list(
                _document_changes(option, _documents_by_title(before), _documents_by_title(after))
            )
            yield from (f"{option}: {line}" for line in lines or ["written differently"])
        elif before != after:
            yield f"{option}: {_from_to(_redacted(option, before), _redacted(option, after))}"
    if old.constraints != new.constraints:
        yield "constraints: changed"


def _document_changes(option: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """Yield a line per added, removed or changed document; per spec field for network-config."""
    for title in {**old, **new}:
        before, after = old.get(title), new.get(title)
        if before == after:
            continue
        if not (before and after):
            yield f"{'+' if after else '-'} {title}"
            continue
        specs = [_spec(versions[0]) for versions in (before, after)]
        fields = [f for f in {**specs[0], **specs[1]} if specs[0].get(f) != specs[1].get(f)]
        if option != _NETWORK or not fields:
            yield f"~ {title}"
        for field in fields if option == _NETWORK else ():
            values = (masked(spec.get(field), ("spec", field)) for spec in specs)
            texts = ("" if value is None else documents.as_text(value) for value in values)
            yield f"~ {title} spec.{field}: {_from_to(*texts)}"


def _spec(document: Any) -> Obj:
    spec = dig(document, "spec")
    return spec if isinstance(spec, dict) else {}  # `null` is text here


def _documents_by_title(text: str) -> dict[str, list[Any]]:
    """Return an option's YAML documents by kind and name. Patches may share a target."""
    by_title: dict[str, list[Any]] = {}
    try:
        for document in documents.flatten(documents.load_all(documents.clean(text))):
            target = dig(document, "target") or document
            named = dig(target, "metadata", "name") or dig(target, "name") or ""
            title = cut(up_to_secret(f"{dig(target, 'kind') or 'document'} {named}"), 100)
            by_title.setdefault(title, []).append(document)
    except Invalid:  # an earlier charm may have accepted it
        return {"text": [{"password": text}]}
    return by_title


def _redacted(option: str, text: str) -> str:
    """Return an option's text with any secret hidden."""
    if not _may_hold_a_secret(option, text):
        return text
    value = _parsed(option, text)
    if isinstance(value, str):
        return up_to_secret(value)
    return documents.as_text(*masked(value, harmless=free_form_values(value)).values())


def _from_to(old: str, new: str) -> str:
    return " -> ".join(cut(text, 200) or "(none)" for text in (old, new))
