"""Values typed on a command line rather than as YAML: words between separators."""

import re
from typing import Any

from ... import documents
from ...errors import Invalid
from ...words import quote

QUOTED = r""""[^"]*"|'[^']*'|“[^”]{0,999}”|‘[^’]{0,999}’"""  # noqa: RUF001
_COMMENT = re.compile(rf"({QUOTED})|(?:^|(?<=\s))#.*")
_YAML_START = re.compile(r"""[\[{%]|---|-\s|(?:"[^"]*"|'[^']*'|[^\s=,"']+)[ \t]*:(?:\s|$)""")


def unquote(text: str) -> str:
    """Remove one pair of quotes that encloses the whole text."""
    return text[1:-1] if re.fullmatch(QUOTED, text) else text


def uncommented(text: str) -> str:
    """Return the text without its comments and blank lines."""
    bare = (_COMMENT.sub(lambda match: match[1] or "", line).strip() for line in text.split("\n"))
    return "\n".join(line for line in bare if line)


def lines(text: str) -> list[str]:
    """Return the text's lines, less comments and any quotes around a line or the whole text."""
    whole = unquote(uncommented(text))
    return [unquote(line.strip()) for line in whole.split("\n") if line.strip()]


def words(text: str) -> list[str]:
    """Split at spaces, commas, semicolons and lines."""
    parts = (word for line in lines(text) for word in re.split(r"[\s,;]+", line))
    return [word for word in map(unquote, parts) if word]


def word(text: str) -> str:
    """Return the text's only word, or "" if it has none. Several words raise Invalid."""
    parts = words(text)
    if len(parts) > 1:
        raise Invalid(f"{quote(' '.join(parts))} is several values", "give one")
    return parts[0] if parts else ""


def or_yaml(text: str) -> Any:
    """Load the text if it is YAML or JSON. Otherwise return it as it is, for a shorthand parser."""
    if not _YAML_START.match("\n".join(lines(text))):
        return text
    return as_yaml(text) or ""


def as_yaml(text: str) -> Any:
    """Load YAML or JSON, even if it was quoted as a whole."""
    value = documents.load(text)
    if isinstance(value, str) and _YAML_START.match(unquote(value)):
        return documents.load(unquote(value))
    return value


def items(text: str) -> str:
    """Return a YAML or JSON list of words as one word a line. Other text stays as it is."""
    value = or_yaml(text)
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        # Kubernetes spells imagePullSecrets as a list of {name: ...}.
        value = [v["name"] if isinstance(v, dict) and list(v) == ["name"] else v for v in value]
        if all(isinstance(item, str) for item in value):
            return "\n".join(value)
    raise Invalid("must be a list", "separate its items with commas")
