"""The manual against the code."""

import re
from itertools import pairwise

import pytest

from lab.hooks import CHECKOUT
from metallb_charm import __version__, catalogue, config
from metallb_charm.change.guards import configuration
from metallb_charm.config import constraints
from tools import reference

from .. import manual
from ..manual import PAGES, blocks
from ..samples import override, rendered

SETS_OPTIONS = re.compile(
    r"(juju (deploy|config|refresh|run \S+ preview)|metallb-charm|\./dev demo) "
)


def examples():
    """Each command in the manual that sets options, with the files that its page defines."""
    for page in PAGES:
        for words, _ in manual.commands(page.read_text()):
            if SETS_OPTIONS.match(" ".join([*words, ""])) and "traefik" not in words:
                yield pytest.param(words, manual.files(page), id=page.name)


@pytest.mark.parametrize(("words", "files"), list(examples()))
def test_example_configs_are_accepted(words, files):
    files = files | {"metallb-frr-k8s.yaml": override(backend="frr-k8s")["manifest-override"]}
    options, inherited = {"iprange": "192.0.2.0/28"}, None
    for flag, word in pairwise(words):
        name, equals, value = word.partition("=")
        if flag == "--constraints":
            inherited = constraints.from_text(word)
        elif flag == "--reset":
            options |= dict.fromkeys(word.split(","), "")
        elif name == "config":
            options |= config.trial(value)
        elif equals:
            options[name] = files[value[1:]] if value.startswith("@") else value
    desired = rendered(options, inherited)
    configuration.check_offline(desired, is_complete=True)
    assert desired.speaker


def test_every_yaml_example_is_used_by_a_command():
    for page in PAGES:
        for text in (
            blocks(page.read_text(), "yaml") if page.name != "patches.md" else ()
        ):  # tested apart
            assert f"=@{text.split()[1]}" in page.read_text(), page


def test_the_reference_is_current():
    for path, text in reference.pages().items():
        assert path.read_text() == text, "run ./dev tox -e docs"


def test_the_version_is_the_same_everywhere():
    for name in ("pyproject.toml", "uv.lock"):
        assert f'name = "metallb-charm"\nversion = "{__version__}"' in (CHECKOUT / name).read_text()
    headings = re.findall("^## (.+)", (CHECKOUT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert headings[0] == __version__


def test_the_manual_has_every_hold_and_cause():
    manual = "".join(reference.pages().values())
    shown = set(re.findall("<!-- from the catalogue: (.+) -->", manual))
    assert shown == catalogue.TOPICS.keys() - {"warnings", "status"}  # whose codes no result has


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_an_action_that_can_outlast_jujus_minute_is_waited_for(page):
    text = page.read_text().replace("\\\n", " ")
    commands = re.findall(r"juju\s+run\s[^`\n]*?\b(?:reconcile|adopt)\b[^`|#\n]*", text)
    assert [command for command in commands if "--wait" not in command] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_command_is_one_that_juju_4_lacks(page):
    assert not re.findall(r"juju (?:status.*--watch|wait-for|export-bundle)", page.read_text())
    commands = "".join(blocks(page.read_text(), "sh")).replace("\\\n", " ")
    assert not re.findall(r"juju (?:config.*--file|refresh.*--config)", commands)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_lead_to_a_heading(page):
    for target, section in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        text = (page.parent / (target or page.name)).read_text().lower()
        headings = re.findall("^#+ (.+)", text, re.MULTILINE)
        assert section in [re.sub(r"[^\w -]", "", words).replace(" ", "-") for words in headings]


def test_every_cause_that_describes_the_wire_is_in_a_traffic_test():
    tests = "".join(path.read_text() for path in (CHECKOUT / "tests/traffic").glob("test_*.py"))
    topics = ("no-announcer", "two-announcers", "bgp")
    codes = {entry.code for topic in topics for entry in catalogue.TOPICS[topic]}
    assert {code for code in codes if f'"{code}"' not in tests} == set()
