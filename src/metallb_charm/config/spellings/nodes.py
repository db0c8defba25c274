"""`without-nodes`: names, as someone types them or `kubectl get nodes -o name` prints them."""

import re

from ... import documents
from ...errors import Invalid
from . import names, shorthand


def parse(text: str) -> list[str]:
    """Read any number of names."""
    try:
        found = shorthand.words(shorthand.items(documents.clean(text)))
        return [names.object_name(re.sub("^(nodes?|no)/", "", word.lower())) for word in found]
    except Invalid as problem:
        raise problem.of_option("without-nodes") from None
