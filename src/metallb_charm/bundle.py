"""The files that ship with the code: `config.yaml`, and the manifest set in `upstream/`."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from .objects import Obj
from .spellings import documents

# A wheel carries them inside the package. A charm and a checkout have them beside `src/`.
_PACKAGE = Path(__file__).parent
ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]
_TEMPLATES = ROOT / "upstream" / "templates"


def _load(text: str) -> list[Any]:
    return documents.load_all(text, documents.as_kubernetes_reads)


@cache
def defaults() -> dict[str, str | bool]:
    """Every option, with its default."""
    (config,) = _load((ROOT / "config.yaml").read_text("utf-8"))
    return {name: option.get("default", "") for name, option in config["options"].items()}


@cache
def releases() -> dict[str, Obj]:
    """What differs between the bundled releases, oldest first."""
    (table,) = _load((ROOT / "upstream" / "releases.yaml").read_text("utf-8"))
    return dict(table)


def objects(release: str) -> list[Obj]:
    """A release's manifest. The templates see the table alone, never a user's text."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        autoescape=False,  # noqa: S701 - the output is YAML
    )
    texts = (
        environment.get_template(name).render(release=release, **releases()[release])
        for name in environment.list_templates()
    )
    return _load("\n".join(texts))
