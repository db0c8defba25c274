"""Ways to decode a page of a list, so that tens of thousands of objects cost little."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypedDict

import msgspec

from .objects import Obj

Content = bytes | bytearray
Decode = Callable[[Content], Obj]

whole: Decode = msgspec.json.Decoder(dict[str, Any]).decode
_as_map = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_as_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_WORTH_SPLITTING = 600  # bytes of JSON
IDENTITY = {"name": Any, "namespace": Any}
# A `fieldsV1` tree of 300 nodes or more. Only such a tree can nest without limit, and its tokens
# are all `"key":{` or `}`. What follows it is its entry's next field, or its entry's end.
_LARGE_TREE = re.compile(rb'"fieldsV1":\{(?:,?"(?:[^"\\]|\\.)*":\{|\}){600,}(?=,"|\}[],])')


def decoded(decode: Decode, content: Content) -> Obj:
    """Return a reply of the API server's, even if a tenant has nested `managedFields` in it.

    The server allows 10,000 levels, and a decoder recurses even into what it skips.
    """
    try:
        return decode(content)
    except RecursionError:
        return decode(_LARGE_TREE.sub(b'"fieldsV1":{}', content))


def only(fields: Mapping[str, Any]) -> Decode:
    """Return a decoder that skips all but these fields of each item.

    They are written as the item is, with `Any` for a value that is wanted whole.
    """
    return msgspec.json.Decoder(_model({"metadata": Any, "items": [fields]})).decode


def of_pods(content: Content) -> Obj:
    """Return pods without managedFields. Equal parts are one object, so none may be changed."""
    page = _pod_parts(content)
    for pod in page.get("items") or ():
        for part, fields in pod.items():
            pod[part] = {
                field: _shared(bytes(value))
                for field, value in fields.items()
                if field != "managedFields"
            }
    return page


def _model(fields: Any) -> Any:
    if isinstance(fields, list):
        return list[_model(fields[0])] | None  # type: ignore[misc]
    if isinstance(fields, dict):
        types = {name: _model(inner) for name, inner in fields.items()}
        return TypedDict("Part", types, total=False)  # type: ignore[operator]
    return fields


@lru_cache(maxsize=512)
def _shared(text: bytes) -> Any:
    # A container differs from pod to pod by the name of one mount, but its other fields do not.
    if len(text) > _WORTH_SPLITTING and text.startswith(b"{"):
        return {field: _shared(bytes(value)) for field, value in _as_map(text).items()}
    if len(text) > _WORTH_SPLITTING and text.startswith(b"["):
        return [_shared(bytes(item)) for item in _as_list(text)]
    return msgspec.json.decode(text)


identities = only({"metadata": IDENTITY})
_pod_parts = only(dict.fromkeys(("metadata", "spec", "status"), dict[str, msgspec.Raw]))
