"""Nodes' names, as someone types them or `kubectl get nodes -o name` prints them."""

import re

from ... import documents
from ...errors import Invalid
from . import names, shorthand


def read(text: str) -> tuple[str, ...]:
    """Return the node names in the text, sorted and without repeats."""
    words = shorthand.words(shorthand.items(documents.clean(text)))
    node_names = {names.object_name(re.sub("^(nodes?|no)/", "", word.lower())) for word in words}
    return tuple(sorted(node_names))


def parse(text: str) -> list[str]:
    """Read the parameter `without-nodes`, or raise a ConfigError that names it."""
    try:
        return list(read(text))
    except Invalid as invalid:
        raise invalid.as_config_error("without-nodes") from None
