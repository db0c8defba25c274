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


def keeps_its_step(text, brief):
    cause, _, step = text.partition("; ")
    commands = re.findall("`[^`]+`", step)
    has_step = step in brief or (commands and commands[0] in brief)
    return len(brief) <= 120 and brief.startswith(cause[:22]) and (has_step if step else False)


def test_every_message_in_the_source_keeps_its_step():
    found = list(messages.everywhere())
    assert len(found) > 250
    lost = {}
    for place, carrier, text in found:
        shown = Status("blocked", text)
        if carrier in ("Hold", "ConfigError", "Invalid", "Problem"):
            shown = status.held([Hold(text)] * 2, APPLICATION, None)
        if not (shown.brief.startswith(text) or keeps_its_step(text, shown.brief)):
            lost[place] = shown.brief
    # One command leaves no room for its cause, so the status gives the command that shows it.
    assert len(lost) == 1, lost
    (brief,) = lost.values()
    assert brief.startswith("Pod Security level")
    assert brief.endswith(f"`juju run {APPLICATION}/leader preview`")


@pytest.mark.parametrize("start", ["", "warning: ", "outage: "])
def test_every_cause_keeps_its_fix(start):
    for why in map(worded, causes.WORDING):
        brief = Status("blocked", "", short=briefs.of_cause(why, start)).brief
        assert len(brief) <= 120
        assert brief.startswith(start + why.fault[:20])
        assert brief.endswith(f"; {why.fix}")


@pytest.mark.parametrize("number", [2, 3, 30])
def test_a_warning_that_has_no_room_is_counted(number):
    found = list(map(worded, causes.WORDING))[:number]
    brief = briefs.of_causes("warning: ", found)
    shown = sum(each.fault[:40] in brief for each in found)
    assert len(brief) <= 120
    assert shown
    assert shown == number or f"and {number - shown} more" in brief
    assert brief.endswith("; see the diagnose action")


@given(
    st.text(string.printable + "\u200bé"), st.text(string.ascii_letters, min_size=1, max_size=70)
)
def test_any_cause_makes_room_for_a_step(cause, step):
    brief = fit(f"{cause.replace(';', ',') * 5}; {step}")
    assert len(brief) <= 120
    assert brief.endswith(step)


def test_the_tutorials_typo_shows_the_label_and_a_command(unit):
    unit.install().config({"speaker-node-selector": "egde=true"})
    assert len(unit.message) <= 120
    assert "egde=true" in unit.message
    assert re.search("`.+`", unit.message)
    assert "`juju run metallb/leader reconcile force=true`" in unit.whole_message


def test_the_tutorial_quotes_its_status(memory, unit):
    for node in memory.all("Node")[1:]:
        memory.delete(node)
    (node,) = memory.all("Node")
    memory.patch(node, {"metadata": {"labels": {"edge": "true"}}, "spec": {"taints": None}})
    unit.install({"node-selector": "edge=true"}).config({"speaker-node-selector": "egde=true"})
    assert unit.message in (CHECKOUT / "docs" / "tutorial.md").read_text().splitlines()
