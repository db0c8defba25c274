"""Types a patch by lightkube's model of its object, so that a misspelt field is refused.

`schema.conform` will not do: a patch leaves out required fields, and its nulls mean something.
"""

from types import NoneType
from typing import Any, get_args, get_origin

import msgspec
from lightkube import LoadResourceError, codecs

from ...documents import Path, Plain, as_kubernetes_reads, is_null, where
from ...errors import Invalid
from ...kube.objects import Obj
from ...kube.strategic_merge import DELETE, DIRECTIVE, MERGE, REPLACE
from .schema import TEXT, conform, one_of, unknown_field

_SCALARS = {bool: "true or false, without quotes", int: "a whole number, without quotes"}


def typed(patch: Obj, api_version: str, kind: str) -> Obj:
    """Give every value its type, or raise Invalid with the path of what is wrong."""
    try:
        model: Any = codecs.resource_registry.load(api_version, kind)
    except (LoadResourceError, ValueError, AttributeError):
        model = Any  # a custom kind, which the cluster will judge
    return _typed_map(patch, model, ())


def _typed(value: Any, model: Any, path: Path) -> Any:
    if is_null(value):
        return None
    if NoneType in get_args(model):
        model = _without_none(model)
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
    fields = {f.encode_name: f.type for f in msgspec.structs.fields(model)} if is_struct else {}
    result = {}
    for name, item in value.items():
        if name == DIRECTIVE:
            result[name] = conform(item, one_of(DELETE, REPLACE, MERGE), (*path, name))
        elif not is_struct:
            result[name] = _typed(item, Any if model is Any else str, (*path, name))
        elif name in fields:
            result[name] = _typed(item, fields[name], (*path, name))
        else:
            raise unknown_field(name, fields, path)
    return result


def _typed_list(value: Any, model: Any, path: Path) -> list[Any]:
    if not isinstance(value, list):
        raise Invalid(f"{where(path)} must be a list")
    result = []
    for index, item in enumerate(value):
        if is_null(item):
            raise Invalid(f"{where((*path, index))} is empty", "remove it")
        is_directive = isinstance(item, dict) and list(item) == [DIRECTIVE]
        result.append(_typed(item, dict if is_directive else model, (*path, index)))
    return result


def _typed_scalar(value: Any, model: Any, path: Path) -> Any:
    text = conform(value, TEXT, path)
    read = as_kubernetes_reads(text) if isinstance(value, Plain) else text
    if model in _SCALARS and type(read) is not model:
        raise Invalid(f"{where(path)} must be {_SCALARS[model]}")
    # Where Kubernetes wants text, `7947` and `true` stay the text that was typed.
    return read if type(read) in (model, *get_args(model)) else text


def _without_none(optional: Any) -> Any:
    choices = [each for each in get_args(optional) if each is not NoneType]
    return choices[0] if len(choices) == 1 else int | str  # the models' one other union


def _is_struct(model: Any) -> bool:
    return isinstance(model, type) and issubclass(model, msgspec.Struct)
