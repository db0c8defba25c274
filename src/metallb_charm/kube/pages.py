"""JSON decoders for the API server's lists, which keep tens of thousands of objects cheap."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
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
PIECE_BYTES = 250_000
# The JSON between two items of a built-in kind. It cannot occur in a string, which escapes quotes.
_BETWEEN_ITEMS = b'},{"metadata":{"name":"'
IDENTITY = {"name": Any, "namespace": Any}
# A `fieldsV1` tree of 300 nodes or more. Only such a tree can nest without limit, and its tokens
# are all `"key":{` or `}`. What follows it is its entry's next field, or its entry's end.
_LARGE_TREE = re.compile(rb'"fieldsV1":\{(?:,?"(?:[^"\\]|\\.)*":\{|\}){600,}(?=,"|\}[],])')


def one(chunks: Iterable[bytes]) -> list[Obj]:
    """Decode a reply that holds a single object, and return it as the only piece."""
    return [_decoded(whole, b"".join(chunks))]


def pieces(decode: Decode, chunks: Iterable[bytes]) -> Iterator[Obj]:
    """Decode a list reply as it arrives, and yield it as several short lists.

    This bounds memory: the watch cache does not paginate, and even one page of a tenant's objects
    may have 750 MB.
    """
    text = bytearray()
    for chunk in chunks:
        unsearched = max(len(text) - len(_BETWEEN_ITEMS), 0)
        text += chunk
        if len(text) > PIECE_BYTES and (end := text.rfind(_BETWEEN_ITEMS, unsearched) + 1):
            with suppress(msgspec.DecodeError):  # the match was inside an item, not between two
                piece = _decoded(decode, text[:end] + b"]}")
                text[: end + 1] = b'{"items":['
                yield piece
    yield _decoded(decode, text)


def only(fields: Mapping[str, Any]) -> Decode:
    """Return a decoder of lists that skips all but these fields of each item.

    `fields` is nested like the item, with `Any` for a value that is wanted whole.
    """
    return msgspec.json.Decoder(_model({"metadata": Any, "items": [fields]})).decode


def slim_pods(content: Content) -> Obj:
    """Decode a pod list without managedFields. Pods share equal values, so do not modify any."""
    page = _pod_parts(content)
    for pod in page.get("items") or ():
        for part, fields in pod.items():
            pod[part] = {
                field: _shared(bytes(value))
                for field, value in fields.items()
                if field != "managedFields"
            }
    return page


def _decoded(decode: Decode, content: Content) -> Obj:
    """Decode JSON. If it nests too deeply, empty its large managedFields trees and try again.

    A tenant may nest `managedFields` 10,000 deep, and a decoder recurses even to skip them.
    """
    try:
        return decode(content)
    except RecursionError:
        return decode(_LARGE_TREE.sub(b'"fieldsV1":{}', content))


def _model(fields: Any) -> Any:
    """Return the type that makes msgspec decode only these fields."""
    if isinstance(fields, list):
        return list[_model(fields[0])] | None  # type: ignore[misc]
    if isinstance(fields, dict):
        types = {name: _model(inner) for name, inner in fields.items()}
        return TypedDict("Part", types, total=False)  # type: ignore[operator]
    return fields


@lru_cache(maxsize=512)
def _shared(text: bytes) -> Any:
    """Decode JSON through a cache, so that equal text gives the same Python object."""
    # A container differs from pod to pod by the name of one mount, but its other fields do not.
    if len(text) > _WORTH_SPLITTING and text.startswith(b"{"):
        return {field: _shared(bytes(value)) for field, value in _as_map(text).items()}
    if len(text) > _WORTH_SPLITTING and text.startswith(b"["):
        return [_shared(bytes(item)) for item in _as_list(text)]
    return msgspec.json.decode(text)


identities = only({"metadata": IDENTITY})
_pod_parts = only(dict.fromkeys(("metadata", "spec", "status"), dict[str, msgspec.Raw]))
