"""Types a loaded document by an OpenAPI schema, as found in a CRD.

One addition for the project's own schemas: "check" is a function that gets the typed value,
and returns it, perhaps tidied, or raises Invalid.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from ...documents import BOOLEANS, PASSWORD, Path, Plain, is_null, where
from ...errors import Invalid
from ...kube.objects import Obj
from ...words import quote, suggestion

TEXT: Obj = {"type": "string"}
TEXT_MAP: Obj = {"type": "object", "additionalProperties": TEXT}
_KEYWORD_TYPES: Obj = {
    "properties": dict,
    "required": list,
    "enum": list,
    "items": dict,
    "minItems": int,
    "minimum": int | float,
    "maximum": int | float,
}


def record(*, required: Sequence[str] = (), check: object = None, **fields: Obj) -> Obj:
    """The schema of a map with these fields."""
    return {"type": "object", "properties": fields, "required": required, "check": check}


def list_of(item: Obj, at_least: int = 0) -> Obj:
    """The schema of a list."""
    return {"type": "array", "items": item, "minItems": at_least}


def one_of(*words: str) -> Obj:
    """The schema of a keyword."""
    return {"type": "string", "enum": words}


def keyword(text: str, known: Sequence[str]) -> str:
    """The known word that the text spells, in any letter case."""
    for word in known:
        if str(word).lower() == text.lower():
            return word
    raise Invalid(f"{quote(text)} is not known", suggestion(text, filter(None, map(str, known))))


def is_well_formed(schema: Any) -> bool:
    """Whether a schema from outside the project has the shape that `conform` relies on."""
    if not isinstance(schema, dict):
        return False
    if any(not isinstance(schema[k], kind) for k, kind in _KEYWORD_TYPES.items() if k in schema):
        return False
    nested = [schema.get("items"), schema.get("additionalProperties")]
    inner = [*schema.get("properties", {}).values(), *(n for n in nested if isinstance(n, dict))]
    names_are_text = all(isinstance(name, str) for name in schema.get("required", ()))
    return names_are_text and all(map(is_well_formed, inner))


def conform(value: Any, schema: Obj, path: Path = ()) -> Any:
    """Give the value the schema's types, or raise Invalid with the path of what is wrong."""
    kind = schema.get("type")
    if kind == "object" and isinstance(value, dict):
        value = _conform_map(value, schema, path)
    elif kind == "array" and isinstance(value, list):
        if len(value) < (schema.get("minItems") or 0):
            raise Invalid(f"{where(path)} needs at least {schema['minItems']} item")
        value = [conform(v, schema.get("items") or {}, (*path, i)) for i, v in enumerate(value)]
    elif kind in ("object", "array"):
        raise Invalid(f"{where(path)} must be {'a map' if kind == 'object' else 'a list'}")
    try:
        if kind not in ("object", "array"):
            value = _conform_scalar(value, schema)
        return schema["check"](value) if callable(schema.get("check")) else value
    except Invalid as problem:
        raise (problem.at(where(path)) if path else problem) from None


def unknown_field(name: str, known: Iterable[str], path: Path) -> Invalid:
    """The refusal of a key that the map at this path cannot have."""
    # `password:secret`, with no space, reads as one key. Show only its first word.
    word = re.split(r"[:=\s]", name)[0]
    hint = suggestion(word, known) if word == name else f"write `{word[:64]}: value`"
    return Invalid(f"{where((*path, word))} is not a known field", hint)


def _conform_map(value: Obj, schema: Obj, path: Path) -> Obj:
    fields = schema.get("properties") or {}
    others = schema.get("additionalProperties")
    typed = {}
    previous = ""
    for name, item in value.items():
        if name in fields:
            if not is_null(item):
                typed[name] = conform(item, fields[name], (*path, name))
        elif isinstance(others, dict):
            typed[name] = conform(item, others, (*path, name))
        elif previous == PASSWORD:  # so it may be the part of a password that follows a comma
            problem = f"the field after {where((*path, PASSWORD))} is not known"
            raise Invalid(problem, "mend it, or quote the password")
        else:
            raise unknown_field(name, fields, path)
        previous = name
    for name in schema.get("required") or ():
        if name not in typed:
            raise Invalid(f"{where((*path, name))} is missing", "add it")
    return typed


def _conform_scalar(value: Any, schema: Obj) -> Any:
    kind = schema.get("type")
    if not isinstance(value, str):
        raise Invalid("must be a single value, not a list or map", "quote it if it is text")
    if kind == "boolean":
        if not isinstance(value, Plain) or value.lower() not in BOOLEANS:
            raise Invalid(f"{quote(value)} must be true or false, without quotes")
        return BOOLEANS[value.lower()]
    if kind == "integer":
        return _conform_integer(value, schema)
    return keyword(value, schema["enum"]) if schema.get("enum") else str(value)


def _conform_integer(value: str, schema: Obj) -> int:
    # YAML reads a leading zero as octal, and people do not.
    if not isinstance(value, Plain) or not re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", value):
        raise Invalid(f"{quote(value)} must be a whole number, without quotes or leading zeros")
    number = int(value)
    if schema.get("minimum") is not None and number < schema["minimum"]:
        raise Invalid(f"{number} must be at least {int(schema['minimum'])}")
    if schema.get("maximum") is not None and number > schema["maximum"]:
        raise Invalid(f"{number} must be at most {int(schema['maximum'])}")
    return number
