"""Tolerations: taints as kubectl spells them, the ceph-csi charm's form, or a YAML list."""

import difflib
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice

from ...errors import Invalid
from ...kube.objects import Obj
from ...words import quote
from . import names, shorthand
from .schema import TEXT, conform, keyword, one_of, record

MOST = 1000
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
OPERATORS = ("Equal", "Exists")
_KEYWORDS = {word.lower() for word in EFFECTS + OPERATORS}
_FORMS = "write key=value:Effect or key=value,Operator,Effect"


def parse(text: str, parents: Sequence[str] = ()) -> list[Obj]:
    """Read tolerations into Kubernetes' form, each with an explicit operator."""
    value = shorthand.or_yaml(text, parents)
    found = list(islice(_read(value if isinstance(value, list) else [value]), MOST + 1))
    if len(found) > MOST:
        raise Invalid(f"has over {MOST} tolerations; a key without a value covers all its values")
    return found


def _read(items: list[object]) -> Iterator[Obj]:
    for index, item in enumerate(items):
        if isinstance(item, str):
            yield from _from_shorthand(item)
        else:
            yield conform(item, _SCHEMA, (index,))


def _complete(given: Obj) -> Obj:
    fields = {name: value for name, value in given.items() if value != ""}
    operator = fields.get("operator") or ("Equal" if "value" in fields else "Exists")
    if "key" in fields:
        names.label_key(fields["key"])
    elif fields.get("operator") != "Exists":
        raise Invalid("has no key; add one, or say `operator: Exists` to tolerate every taint")
    if operator == "Exists" and "value" in fields:
        raise Invalid(f"Exists cannot have the value {quote(fields['value'])}; use Equal")
    names.label_value(fields.get("value", ""))
    if "tolerationSeconds" in fields and fields.get("effect") != "NoExecute":
        raise Invalid("tolerationSeconds needs `effect: NoExecute`; add it")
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
    for line in shorthand.lines(text):
        for word, rest in _with_keywords(line):
            try:
                yield _complete(_from_taint(word, rest))
            except Invalid as problem:
                raise Invalid(f"in {quote(','.join([word, *rest]))}, {problem}") from None


def _with_keywords(line: str) -> list[tuple[str, list[str]]]:
    """Each taint, with the operator and effect that follow it."""
    # Close the gaps around = and :, except where `a= b=c` starts a new taint.
    line = re.sub(r"(?<=[=:]) (?![^ ,;=]{1,320} ?=)", "", " ".join(line.split()))
    groups: list[tuple[str, list[str]]] = []
    for word in shorthand.words(re.sub(" (?=[=:])", "", line)):
        if not _is_meant_as_keyword(word):
            groups.append((word, []))
        elif groups:
            groups[-1][1].append(word)
        else:
            raise Invalid(f"{quote(word)} has no taint key before it; {_FORMS}")
    return groups


@cache
def _is_meant_as_keyword(word: str) -> bool:
    """A misspelt operator or effect must not pass for one more taint's key."""
    return word.isalpha() and bool(difflib.get_close_matches(word[:20].lower(), _KEYWORDS, 1, 0.8))


def _from_taint(word: str, keywords: Sequence[str]) -> Obj:
    taint, colon, effect = word.partition(":")
    key, _, value = taint.replace("==", "=", 1).partition("=")
    fields = {"key": shorthand.unquote(key), "value": shorthand.unquote(value)}
    starts_with_effect = "".join(keywords).lower().startswith(("no", "prefer"))
    if len(keywords) > 2 or starts_with_effect or (keywords and colon):
        raise Invalid(f"the parts are out of order; {_FORMS}")
    if keywords:
        fields["operator"] = keyword(keywords[0], OPERATORS)
    if colon or len(keywords) == 2:
        fields["effect"] = keyword(effect if colon else keywords[1], EFFECTS)
    return fields
