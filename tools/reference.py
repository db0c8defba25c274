"""Write docs/reference.md from config.yaml and actions.yaml."""

from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference.md"
_HEAD = """\
<!-- Written by `./dev tox -e docs` from config.yaml and actions.yaml. Edit those. -->
# Options and actions

[Spellings](spellings.md) has the forms that values may take, and [Status and
results](status.md) what the actions return.
"""


def page() -> str:
    """The page's text."""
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
    PAGE.write_text(page())
