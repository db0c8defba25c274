"""Write docs/reference.md from config.yaml and actions.yaml, and tables from the catalogue."""

import re
from collections import defaultdict
from pathlib import Path

import yaml

from metallb_charm import catalogue
from metallb_charm.problems import Entry

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference.md"
_TABLE = re.compile(r"(<!-- from the catalogue: ([a-z-]+) -->\n)(?:\|.*\n)*")
# Parameters whose own names would read badly as blanks.
_BLANKS = {
    "subjects": "names",
    "most": "limit",
    "speakers": "count",
    "example": "object",
    "running": "current",
    "nearest": "similar_label",
    "named": "other_pool",
    "holder": "other_service",
    "writer": "name",
    "domain": "label",
    "purpose": "reserved",
    "configuration": "name",
}
_HEAD = """\
<!-- Written by `./dev tox -e docs` from config.yaml and actions.yaml. Edit those. -->
# Options and actions

[Spellings](spellings.md) has the forms that values may take, and [Status and
results](status.md) what the actions return.
"""


def pages() -> dict[Path, str]:
    """Return each page that is made, in whole or in part, with the text that it should have."""
    written = {path: path.read_text() for path in sorted(PAGE.parent.glob("*.md"))}
    tables = {
        path: _TABLE.sub(lambda match: match[1] + _table(match[2]), text)
        for path, text in written.items()
        if _TABLE.search(text)
    }
    return {PAGE: _options_and_actions(), **tables}


def _table(topic: str) -> str:
    alike: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in catalogue.TOPICS[topic]:
        alike[entry.code, entry.fault].append(entry)
    lines = ["| Code | Message | Fix | Note |", "|---|---|---|---|"]
    for (code, fault), entries in alike.items():
        fixes = "<br>".join(dict.fromkeys(_with_blanks(entry.fix) for entry in entries))
        notes = " ".join(entry.note for entry in entries if entry.note)
        lines.append(f"| `{code}` | {_with_blanks(fault)} | {fixes} | {notes} |")
    return "\n".join(lines) + "\n"


def _with_blanks(template: str) -> str:
    return re.sub(r"\{(\w+)\}", lambda m: _BLANKS.get(m[1], m[1]).upper(), template)


def _options_and_actions() -> str:
    options = yaml.safe_load((ROOT / "config.yaml").read_text())["options"]
    lines = [_HEAD, "## Options", "", "| Option | Type | Default | Meaning |", "|---|---|---|---|"]
    lines += [_row(name, option) for name, option in options.items()]
    lines += ["", "## Actions"]
    for name, action in yaml.safe_load((ROOT / "actions.yaml").read_text()).items():
        lines += ["", f"### `{name}`", "", action["description"].strip()]
        if "params" in action:
            lines += ["", "| Parameter | Type | Default | Meaning |", "|---|---|---|---|"]
            lines += [_row(*parameter) for parameter in action["params"].items()]
    return "\n".join(lines) + "\n"


def _row(name: str, declared: dict[str, str]) -> str:
    default = str(declared.get("default", "")).lower()
    meaning = " ".join(declared["description"].split())
    return f"| `{name}` | {declared['type']} | {default and f'`{default}`'} | {meaning} |"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
