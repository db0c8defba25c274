"""Ways to decode a page of a list, so that tens of thousands of objects cost little."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypedDict

import msgspec

from .objects import Obj

Decode = Callable[[bytes], Obj]

whole: Decode = msgspec.json.Decoder(dict[str, Any]).decode
_as_map = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_as_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_WORTH_SPLITTING = 600  # bytes of JSON


def only(fields: Mapping[str, Any]) -> Decode:
    """Return a decoder that skips all but these fields of each item.

    They are written as the item is, with `Any` for a value that is wanted whole.
    """
    return msgspec.json.Decoder(_model({"metadata": Any, "items": [fields]})).decode


def of_pods(content: bytes) -> Obj:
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


_pod_parts = only(dict.fromkeys(("metadata", "spec", "status"), dict[str, msgspec.Raw]))
