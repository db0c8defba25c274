"""`without-nodes`: names, as someone types them or `kubectl get nodes -o name` prints them."""

import re

from ... import documents
from ...errors import Invalid
from . import names, shorthand


def parse(text: str) -> list[str]:
    """Read any number of names."""
    try:
        words = shorthand.words(shorthand.items(documents.clean(text)))
        return [names.object_name(re.sub("^(nodes?|no)/", "", word.lower())) for word in words]
    except Invalid as invalid:
        raise invalid.of_option("without-nodes") from None
