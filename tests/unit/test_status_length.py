"""`juju status` cuts a message at 120 characters. The cause and the next step must both fit."""

import re
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.hooks import CHECKOUT
from metallb_charm.errors import Hold
from metallb_charm.metallb import causes
from metallb_charm.reports import briefs, status
from metallb_charm.reports.status import Status
from metallb_charm.words import fit

from . import messages

APPLICATION = messages.NAMES["application"]
DETAIL = "some words of MetalLB's; or of the scheduler's, " * 6


def worded(code):
    fields = (name for _, name, _, _ in string.Formatter().parse(" ".join(causes.WORDING[code])))
    facts = {name: messages.name_for(name) for name in fields if name}
    pod = "-n metallb-system frr-k8s-daemon-x7k2p -c frr-metrics"
    return causes.cause(code, DETAIL, **facts | ({"pod": pod} if code == "crash-loop" else {}))


def keeps_its_names(text, brief):
    """The cause is whole but for its brackets, and then comes its step or where to find that."""
    cause, _, step = text.partition("; ")
    cause = re.sub(r" \([^()]*\)", "", cause)
    shown = re.sub(r" \([^()]*\)", "", brief)
    has_step = step in brief or re.search("; (run `|see )", brief) or len(cause) > 104
    is_whole = shown.startswith(cause) or len(cause) > 120 or brief.endswith("?")
    return len(brief) <= 120 and is_whole and has_step


def keeps_its_step(text, brief):
    cause, _, step = text.partition("; ")
    commands = re.findall("`[^`]+`", step)
    has_step = step in brief or (commands and commands[0] in brief)
    return len(brief) <= 120 and brief.startswith(cause[:22]) and (has_step if step else False)


def lost(keeps):
    found = list(messages.everywhere())
    assert len(found) > 250
    for place, carrier, text in found:
        shown = Status("blocked", text)
        if carrier in ("Hold", "ConfigError", "Invalid", "Problem"):
            shown = status.held([Hold(text)] * 2, APPLICATION, None)
        if not (shown.brief.startswith(text) or keeps(text, shown.brief)):
            yield place, shown.brief


def test_every_message_in_the_source_keeps_its_names():
    assert dict(lost(keeps_its_names)) == {}


def test_with_short_names_every_message_keeps_its_step(monkeypatch):
    monkeypatch.setattr(messages, "name_for", lambda _: "name")
    # One command leaves no room for its cause, so the status gives the command that shows it.
    ((_, brief),) = lost(keeps_its_step)
    assert brief.startswith("Pod Security level")
    assert brief.endswith(f"`juju run {APPLICATION}/leader preview`")


@pytest.mark.parametrize("start", ["", "warning: ", "outage: "])
def test_every_cause_keeps_its_names_and_with_short_ones_its_fix(start, monkeypatch):
    for why in map(worded, causes.WORDING):
        brief = Status("blocked", "", short=briefs.of_cause(why, start)).brief
        assert keeps_its_names(f"{start}{why.fault}; {why.fix}", brief), brief
    monkeypatch.setattr(messages, "name_for", lambda _: "name")
    for why in map(worded, causes.WORDING):
        brief = Status("blocked", "", short=briefs.of_cause(why, start)).brief
        assert len(brief) <= 120
        assert brief.startswith(start + why.fault)
        assert brief.endswith(f"; {why.fix}")


@pytest.mark.parametrize("number", [2, 3, 30])
def test_a_warning_that_has_no_room_is_counted(number):
    found = list(map(worded, causes.WORDING))[:number]
    brief = briefs.of_causes("warning: ", found)
    shown = sum(each.fault[:40] in brief for each in found)
    assert len(brief) <= 120
    assert shown
    assert shown == number or f"and {number - shown} more" in brief
    assert re.search("; see (the diagnose action|`diagnose`)$", brief) or len(brief) > 104


@given(
    st.text(string.printable + "\u200bé"), st.text(string.ascii_letters, min_size=1, max_size=70)
)
def test_any_text_fits_and_a_suggestion_stays(cause, step):
    cause = cause.replace(";", ",") * 5
    assert len(fit(f"{cause}; {step}")) <= 120
    brief = fit(f"{cause}; {step}?")
    assert len(brief) <= 120
    assert brief.endswith(f"{step}?")


def test_the_tutorials_typo_shows_the_label_and_a_command(unit):
    unit.install().config({"speaker-node-selector": "egde=true"})
    assert len(unit.message) <= 120
    assert "egde=true" in unit.message
    assert re.search("`.+`", unit.message)
    assert "`juju run metallb/leader reconcile force=true --wait=5m`" in unit.whole_message


def test_the_tutorial_quotes_its_status(memory, unit):
    for node in memory.all("Node")[1:]:
        memory.delete(node)
    (node,) = memory.all("Node")
    memory.patch(node, {"metadata": {"labels": {"edge": "true"}}, "spec": {"taints": None}})
    unit.install({"node-selector": "edge=true"}).config({"speaker-node-selector": "egde=true"})
    assert unit.message in (CHECKOUT / "docs" / "tutorial.md").read_text().splitlines()
