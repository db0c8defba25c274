"""Hiding passwords, keys and tokens in the parts of objects that a report shows."""

import re
from collections.abc import Sequence
from typing import Any

HIDDEN = "(hidden)"
_TELLTALE = r"(pass(word|wd|phrase)|token|secret|credentials?|(api|access|secret|private).?key)"
_SECRET_NAME = re.compile(rf"{_TELLTALE}$", re.I)
# Such as a flag, a BGPPeer in an annotation, or FRR's `neighbor 192.0.2.1 password $ecret`.
_SECRET_TEXT = re.compile(rf"""{_TELLTALE}\\?["']?[=:\s]|PRIVATE KEY|://[^/\s]*:[^/\s]*@""", re.I)


def masked(value: Any, path: Sequence[str] = ()) -> Any:
    """The value at this path of an object, with whatever may be secret in it hidden."""
    if isinstance(value, dict):
        # A variable's name says what its value is.
        own = f"[{value['name']}]" if value.keys() == {"name", "value"} else ""
        here = (*path, own) if own else path
        return {field: masked(item, (*here, field)) for field, item in value.items()}
    if isinstance(value, list):
        earlier = [None, *value]
        return [
            HIDDEN if _is_secret_flag(before) else masked(item, path)
            for before, item in zip(earlier, value, strict=False)
        ]
    if not isinstance(value, str) or not value:
        return value
    field = "".join(path[-2:-1] if path[-1:] == ("value",) else path[-1:]).strip("[]")
    return HIDDEN if _SECRET_NAME.search(field) or _SECRET_TEXT.search(value) else value


def _is_secret_flag(word: object) -> bool:
    """Whether the next argument is its value."""
    is_bare_flag = isinstance(word, str) and word.startswith("-") and "=" not in word
    return is_bare_flag and bool(_SECRET_NAME.search(str(word)))
