"""Tolerations: kubectl's forms, `key=a,value=b`, the ceph-csi charm's form, or a YAML list."""

import difflib
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice

from ...documents import Plain
from ...errors import Invalid
from ...kube.objects import Obj
from ...words import quote, suggestion
from . import names, shorthand
from .schema import TEXT, conform, keyword, one_of, record

MOST = 1000
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
OPERATORS = ("Equal", "Exists")
_KEYWORDS = {word.lower() for word in EFFECTS + OPERATORS}
_FORMS = "write key=value:Effect or key=value,Operator,Effect"
_FIELDS = ("key", "value", "operator", "effect", "tolerationSeconds")
_FIELD = re.compile(rf"(?i)({'|'.join(_FIELDS)})=([^:]*)")
# What `kubectl describe` puts after a taint, as in `a:NoExecute op=Exists for 300s`.
_DESCRIPTION = re.compile(r"(?i)( op=(?P<operator>\w+))?( for (?P<seconds>[0-9]{1,18})s)?")
_DESCRIBING_WORD = re.compile(r"(?i)op=exists|op=equal|for|[0-9]+s")


def parse(text: str) -> list[Obj]:
    """Read tolerations into Kubernetes' form, each with an explicit operator."""
    value = shorthand.or_yaml(text)
    tolerations = list(islice(_read(value if isinstance(value, list) else [value]), MOST + 1))
    if len(tolerations) > MOST:
        raise Invalid(f"has over {MOST} tolerations", "a key without a value covers all its values")
    return tolerations


def _read(items: list[object]) -> Iterator[Obj]:
    for index, item in enumerate(items):
        if isinstance(item, str):
            yield from _from_shorthand(item)
        else:
            yield conform(item, _SCHEMA, (index,))


def _complete(toleration: Obj) -> Obj:
    """Check a toleration, and return it with an explicit operator and no empty fields."""
    fields = {name: value for name, value in toleration.items() if value != ""}
    operator = fields.get("operator") or ("Equal" if "value" in fields else "Exists")
    if "key" in fields:
        names.label_key(fields["key"])
    elif fields.get("operator") != "Exists":
        raise Invalid("has no key", "add one, or say `operator: Exists` to tolerate every taint")
    if operator == "Exists" and "value" in fields:
        raise Invalid(f"Exists cannot have the value {quote(fields['value'])}", "use Equal")
    names.label_value(fields.get("value", ""), fields.get("key", ""))
    if "tolerationSeconds" in fields and fields.get("effect") != "NoExecute":
        raise Invalid("tolerationSeconds needs `effect: NoExecute`", "add it")
    return {**fields, "operator": operator}


_SCHEMA = record(
    key=TEXT,
    value=TEXT,
    operator=one_of("", *OPERATORS),
    effect=one_of("", *EFFECTS),
    tolerationSeconds={"type": "integer"},
    check=_complete,
)


def _from_shorthand(text: str) -> Iterator[Obj]:
    """Yield the tolerations in text that is not YAML: either named fields, or taints."""
    lines = [_words(line) for line in shorthand.lines(text)]
    words = [word for line in lines for word in line]
    if len(words) > 1 and words[0] in ("kubectl", "microk8s", "juju"):
        raise Invalid("is a whole command", "give only the taints, as key=value:Effect")
    # The words may be a toleration's fields, but `key=a` alone is a taint.
    fields = [match for word in words if (match := _FIELD.fullmatch(word))]
    names_given = {match[1].lower() for match in fields}
    if len(names_given) > 1 or any(_is_meant_as_keyword(match[2]) for match in fields):
        yield from _from_fields(words)
        return
    for line in lines:
        for taint, *details in _by_taint(line):
            try:
                yield _complete(_from_taint(taint, details))
            except Invalid as invalid:
                typed = quote(",".join([taint, *details]))
                raise Invalid(f"in {typed}, {invalid.fault}", invalid.fix) from None


def _words(line: str) -> list[str]:
    # Close the gaps around = and :, except where `a= b=c` starts a new taint.
    line = re.sub(r"(?<=[=:]) (?![^ ,;=]{1,320} ?=)", "", " ".join(line.split()))
    return shorthand.words(re.sub(" (?=[=:])", "", line))


def _from_fields(words: Sequence[str]) -> list[Obj]:
    """Read `key=a,value=b`. The field that came first starts each further toleration."""
    tolerations: list[Obj] = []
    for word in words:
        if not (match := _FIELD.fullmatch(word)):
            raise Invalid(
                f"{quote(word)} is not a field", suggestion(word.partition("=")[0], _FIELDS)
            )
        field = keyword(match[1], _FIELDS)
        if not tolerations or field == next(iter(tolerations[0])):
            tolerations.append({})
        elif field in tolerations[-1]:
            raise Invalid(f"{field} is given twice", "start each toleration with the same field")
        tolerations[-1][field] = Plain(shorthand.unquote(match[2]))
    return [conform(fields, _SCHEMA) for fields in tolerations]


def _by_taint(words: Sequence[str]) -> list[list[str]]:
    """Group the words into one list for each taint: the taint, then its operator or effect."""
    groups: list[list[str]] = []
    for word in words:
        if not (_is_meant_as_keyword(word) or _DESCRIBING_WORD.fullmatch(word)):
            groups.append([word])
        elif groups:
            groups[-1].append(word)
        elif word == "op=Exists":
            groups.append(["", word])  # how kubectl describes a toleration of every taint
        else:
            raise Invalid(f"{quote(word)} has no taint key before it", _FORMS)
    return groups


@cache
def _is_meant_as_keyword(word: str) -> bool:
    """Return whether the word is an operator or an effect, even a misspelt one."""
    return word.isalpha() and bool(difflib.get_close_matches(word[:20].lower(), _KEYWORDS, 1, 0.8))


def _from_taint(word: str, details: Sequence[str]) -> Obj:
    """Return the toleration for `key=value:Effect`, or for `key=value` and the words after it."""
    taint, colon, effect = word.partition(":")
    key, _, value = taint.replace("==", "=", 1).partition("=")
    fields: Obj = {"key": shorthand.unquote(key), "value": shorthand.unquote(value)}
    if colon:
        fields["effect"] = keyword(effect, EFFECTS)
    if described := _DESCRIPTION.fullmatch("".join(f" {detail}" for detail in details)):
        if described["operator"]:
            fields["operator"] = keyword(described["operator"], OPERATORS)
        if described["seconds"]:
            fields["tolerationSeconds"] = int(described["seconds"])
        return fields
    if colon or len(details) > 2 or details[0].lower().startswith(("no", "prefer")):
        raise Invalid("the parts are out of order", _FORMS)
    fields["operator"] = keyword(details[0], OPERATORS)
    if len(details) == 2:
        fields["effect"] = keyword(details[1], EFFECTS)
    return fields
