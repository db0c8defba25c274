"""Checks loaded YAML, whose scalars are all still text, and converts each value to its type.

`conform` follows an OpenAPI schema, as in a CRD, and `conform_patch` follows lightkube's model. The
project's own schemas may have one more keyword: "check" is a function that gets the typed value and
returns it, perhaps normalised, or raises Invalid.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from types import NoneType
from typing import Any, get_args, get_origin

import msgspec
from lightkube import LoadResourceError, codecs

from ...documents import BOOLEANS, PASSWORD, Path, Plain, as_kubernetes_reads, is_null, where
from ...errors import Invalid
from ...kube.objects import Obj
from ...kube.strategic_merge import DELETE, DIRECTIVE, MERGE, REPLACE, is_directive
from ...words import quote, suggestion

TEXT: Obj = {"type": "string"}
TEXT_MAP: Obj = {"type": "object", "additionalProperties": TEXT}
_SCALARS = {bool: "true or false, without quotes", int: "a whole number, without quotes"}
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
    """Return the schema of a map with these fields and no others."""
    return {"type": "object", "properties": fields, "required": required, "check": check}


def list_of(item: Obj, at_least: int = 0) -> Obj:
    return {"type": "array", "items": item, "minItems": at_least}


def one_of(*words: str) -> Obj:
    """Return the schema of a keyword."""
    return {"type": "string", "enum": words}


def keyword(text: str, known: Sequence[str]) -> str:
    """Return the known word that the text spells, in any letter case."""
    for word in known:
        if str(word).lower() == text.lower():
            return word
    raise Invalid(f"{quote(text)} is not known", suggestion(text, filter(None, map(str, known))))


def is_well_formed(schema: Any) -> bool:
    """Return whether a schema from outside the project has the shape that `conform` relies on."""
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
    except Invalid as invalid:
        raise (invalid.at(where(path)) if path else invalid) from None


def _unknown_field(name: str, known: Iterable[str], path: Path) -> Invalid:
    # `password:secret`, with no space, reads as one key. Show only its first word.
    word = re.split(r"[:=\s]", name)[0]
    hint = suggestion(word, known) if word == name else f"write `{word[:64]}: value`"
    return Invalid(f"{where((*path, word))} is not a known field", hint)


def _conform_map(value: Obj, schema: Obj, path: Path) -> Obj:
    fields = schema.get("properties") or {}
    additional = schema.get("additionalProperties")
    typed = {}
    previous = ""
    for name, item in value.items():
        if name in fields:
            if not is_null(item):
                typed[name] = conform(item, fields[name], (*path, name))
        elif isinstance(additional, dict):
            typed[name] = conform(item, additional, (*path, name))
        elif previous == PASSWORD:  # so it may be the part of a password that follows a comma
            fault = f"the field after {where((*path, PASSWORD))} is not known"
            raise Invalid(fault, "fix it, or quote the password")
        else:
            raise _unknown_field(name, fields, path)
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


def conform_patch(patch: Obj, api_version: str, kind: str) -> Obj:
    """Type a patch by lightkube's model of its object, so that a misspelt field is refused.

    `conform` will not do: a patch leaves out required fields, and its nulls mean something.
    """
    try:
        model: Any = codecs.resource_registry.load(api_version, kind)
    except (LoadResourceError, ValueError, AttributeError):
        model = Any  # a custom kind, which the cluster will judge
    return _typed_map(patch, model, ())


def _typed(value: Any, model: Any, path: Path) -> Any:
    """Convert one value of a patch to the type that lightkube's model gives it."""
    if is_null(value):
        return None
    if NoneType in get_args(model):
        choices = [choice for choice in get_args(model) if choice is not NoneType]
        model = choices[0] if len(choices) == 1 else int | str  # the models' one other union
    model = get_origin(model) if get_origin(model) is dict else model  # as for `status: {}`
    if getattr(model, "__name__", "") == "JSONSchemaProps":
        model = Any  # its maps hold further schemas, where every other model's hold text
    if model is Any and isinstance(value, str):
        return as_kubernetes_reads(str(value)) if isinstance(value, Plain) else value
    if get_origin(model) is list or (model is Any and isinstance(value, list)):
        return _typed_list(value, Any if model is Any else get_args(model)[0], path)
    if model in (Any, dict) or _is_struct(model):
        return _typed_map(value, model, path)
    return _typed_scalar(value, model, path)


def _typed_map(value: Any, model: Any, path: Path) -> Obj:
    if not isinstance(value, dict):
        raise Invalid(f"{where(path)} must be a map")
    is_struct = _is_struct(model)
    fields = _field_types(model) if is_struct else {}
    result = {}
    for name, item in value.items():
        if name == DIRECTIVE:
            result[name] = conform(item, one_of(DELETE, REPLACE, MERGE), (*path, name))
        elif not is_struct:
            result[name] = _typed(item, Any if model is Any else str, (*path, name))
        elif name in fields:
            result[name] = _typed(item, fields[name], (*path, name))
        else:
            raise _unknown_field(name, fields, path)
    return result


def _typed_list(value: Any, model: Any, path: Path) -> list[Any]:
    if not isinstance(value, list):
        raise Invalid(f"{where(path)} must be a list")
    result = []
    for index, item in enumerate(value):
        if is_null(item):
            raise Invalid(f"{where((*path, index))} is empty", "remove it")
        result.append(_typed(item, dict if is_directive(item) else model, (*path, index)))
    return result


def _typed_scalar(value: Any, model: Any, path: Path) -> Any:
    text = conform(value, TEXT, path)
    read = as_kubernetes_reads(text) if isinstance(value, Plain) else text
    if model in _SCALARS and type(read) is not model:
        raise Invalid(f"{where(path)} must be {_SCALARS[model]}")
    # Where Kubernetes wants text, `7947` and `true` stay the text that was typed.
    return read if type(read) in (model, *get_args(model)) else text


@cache  # msgspec evaluates the annotations anew at each call
def _field_types(model: Any) -> Obj:
    return {field.encode_name: field.type for field in msgspec.structs.fields(model)}


def _is_struct(model: Any) -> bool:
    return isinstance(model, type) and issubclass(model, msgspec.Struct)
