"""Write docs/reference.md from config.yaml and actions.yaml, and the catalogue's tables."""

import re
from collections import defaultdict
from pathlib import Path

import yaml

from metallb_charm import catalogue
from metallb_charm.problems import Entry

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference.md"
_TABLE = re.compile(r"(<!-- from the catalogue: ([a-z-]+) -->\n)(?:\|.*\n)*")
# The manual's placeholder for each template parameter whose own name would read badly.
_PLACEHOLDERS = {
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

See also [value formats](spellings.md) and [action results](status.md#action-results).
"""


def pages() -> dict[Path, str]:
    """Return the expected text of each page that is wholly or partly generated."""
    current = {path: path.read_text() for path in sorted(PAGE.parent.glob("*.md"))}
    tables = {
        path: _TABLE.sub(lambda match: match[1] + _table(match[2]), text)
        for path, text in current.items()
        if _TABLE.search(text)
    }
    return {PAGE: _options_and_actions(), **tables}


def _table(topic: str) -> str:
    """Return a topic's Markdown table. Entries with the same code and fault share a row."""
    by_message: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in catalogue.TOPICS[topic]:
        by_message[entry.code, entry.fault].append(entry)
    lines = ["| Code | Message | Fix | Note |", "|---|---|---|---|"]
    for (code, fault), entries in by_message.items():
        fixes = "<br>".join(dict.fromkeys(_with_placeholders(entry.fix) for entry in entries))
        notes = " ".join(entry.note for entry in entries if entry.note)
        lines.append(f"| `{code}` | {_with_placeholders(fault)} | {fixes} | {notes} |")
    return "\n".join(lines) + "\n"


def _with_placeholders(template: str) -> str:
    """Replace each `{parameter}` of a message template with a placeholder in capitals."""
    return re.sub(r"\{(\w+)\}", lambda m: _PLACEHOLDERS.get(m[1], m[1]).upper(), template)


def _options_and_actions() -> str:
    """Return the text of docs/reference.md."""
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
    """Return the table row for a config option or an action parameter."""
    default = str(declared.get("default", "")).lower()
    meaning = " ".join(declared["description"].split())
    return f"| `{name}` | {declared['type']} | {default and f'`{default}`'} | {meaning} |"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
