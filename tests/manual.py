"""The manual's pages, and the commands and files that they print."""

import re
import shlex

from lab.hooks import CHECKOUT

PAGES = sorted(
    [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md"), *CHECKOUT.glob("terraform/*.md")]
)


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(text):
    """Each line of the shell blocks, as its words and its comment."""
    lines = "".join(blocks(text, "sh")).replace("\\\n", " ").splitlines()
    return [(shlex.split(line, comments=True), line.partition("  # ")[2]) for line in lines if line]


def files(page):
    """The examples, and the YAML blocks of a page, by the name in their first line."""
    found = {f"examples/{path.name}": path.read_text() for path in CHECKOUT.glob("examples/*")}
    return found | {text.split()[1]: text for text in blocks(page.read_text(), "yaml")}
