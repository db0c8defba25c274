"""Nodes' names, as someone types them or `kubectl get nodes -o name` prints them."""

import re

from ... import documents
from ...errors import Invalid
from . import names, shorthand


def read(text: str) -> tuple[str, ...]:
    """Read any number of names."""
    words = shorthand.words(shorthand.items(documents.clean(text)))
    found = {names.object_name(re.sub("^(nodes?|no)/", "", word.lower())) for word in words}
    return tuple(sorted(found))


def parse(text: str) -> list[str]:
    """Read `without-nodes`."""
    try:
        return list(read(text))
    except Invalid as invalid:
        raise invalid.as_config_error("without-nodes") from None
