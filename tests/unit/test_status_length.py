"""`juju status` cuts a message at 120 characters. The cause and the next step must both fit."""

import re
import string

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lab.hooks import CHECKOUT
from metallb_charm import catalogue
from metallb_charm.errors import Obstacle
from metallb_charm.reports import status
from metallb_charm.reports.status import Status
from metallb_charm.words import Guess

from . import messages

APPLICATION = messages.NAMES["application"]
CAUSES = ("no-address", "no-announcer", "two-announcers", "bgp", "pods", "lint")


def keeps_its_names(problem, brief):
    """The fault is whole but for its brackets, and then comes its fix or where to find that."""
    fault = f"{problem.heading}: {problem.fault}" if problem.heading else problem.fault
    fault, shown = (re.sub(r" \([^()]*\)", "", text) for text in (fault, brief))
    has_step = problem.fix in brief or re.search("; (run `|see )", brief) or len(fault) > 104
    is_whole = fault in shown or len(fault) > 114 or (problem.entry.short_fault and has_step)
    return len(brief) <= 120 and is_whole and has_step


def keeps_its_step(problem, brief):
    faults = filter(None, [problem.fault[:22], problem.entry.short_fault])
    return len(brief) <= 120 and any(fault in brief for fault in faults) and problem.fix in brief


def holds_and_refusals():
    found = [(hold.entry.fix, hold) for hold in messages.of_catalogue("holds", "refusals")]
    found += messages.of_obstacles()
    assert len(found) > 250
    return found


def lost(keeps):
    for place, problem in holds_and_refusals():
        brief = status.held([problem], APPLICATION, status.UNKNOWN).brief
        if not keeps(problem, brief):
            yield place, brief


def test_several_holds_are_counted_whatever_else_has_to_go():
    outage = Status.from_problem(
        "blocked", catalogue.CRASH_LOOP.problem(workload="a" * 99, node="b", pod="c")
    )
    for _, problem in holds_and_refusals():
        brief = status.held([problem] * 12, APPLICATION, status.UNKNOWN).brief
        assert (len(brief) <= 120, brief[-16:]) == (True, " (1 of 12 holds)"), brief
        faults = filter(None, [problem.fault[:12], problem.entry.short_fault.rpartition("}")[2]])
        assert any(fault in brief for fault in faults), brief
        assert "force" not in brief
    assert status.held([problem] * 2, APPLICATION, outage).brief.endswith(
        "; new config has 2 holds"
    )


def test_every_hold_and_refusal_keeps_its_names():
    assert dict(lost(keeps_its_names)) == {}


def test_with_short_names_every_hold_and_refusal_keeps_its_step(monkeypatch):
    monkeypatch.setattr(messages, "name_for", lambda _: "name")
    # One command leaves no room for its cause, so the status gives the command that shows it.
    ((_, brief),) = lost(keeps_its_step)
    assert brief.startswith("Pod Security level")
    assert brief.endswith(f"`juju run {APPLICATION}/leader preview`")


@pytest.mark.parametrize("heading", ["", "warning", "outage"])
def test_every_cause_keeps_its_names_and_with_short_ones_its_fix(heading, monkeypatch):
    for problem in (cause.under(heading) for cause in messages.of_catalogue(*CAUSES)):
        brief = Status.from_problem("blocked", problem).brief
        assert keeps_its_names(problem, brief), brief
    monkeypatch.setattr(messages, "name_for", lambda _: "name")
    for problem in (cause.under(heading) for cause in messages.of_catalogue(*CAUSES)):
        brief = Status.from_problem("blocked", problem).brief
        assert len(brief) <= 120
        assert brief.startswith(f"{heading}: {problem.fault}".removeprefix(": "))
        assert brief.endswith(problem.fix)


@pytest.mark.parametrize("number", [2, 3, 30])
def test_a_warning_that_has_no_room_is_counted(number):
    found = list(messages.of_catalogue(*CAUSES))[:number]
    brief = Status("active", "", found).brief
    shown = sum(problem.fault[:40] in brief for problem in found)
    assert len(brief) <= 120
    assert shown
    assert shown == number or f"and {number - shown} more" in brief
    assert re.search("; see (the diagnose action|`diagnose`)$", brief) or len(brief) > 104


@given(
    st.text(string.printable + "\u200bé"), st.text(string.ascii_letters, min_size=1, max_size=70)
)
@example("a long fault " * 9, "did you mean it")
def test_any_text_fits_and_a_suggestion_stays(fault, step):
    assert len(catalogue.problem_from_obstacle(Obstacle(fault * 5, step)).fit(["see it"])) <= 120
    brief = catalogue.problem_from_obstacle(Obstacle(fault * 5, Guess(f"{step}?"))).fit(["see it"])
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
    memory.patch(node, {"metadata": {"labels": {"ingress": "true"}}, "spec": {"taints": None}})
    unit.install({"node-selector": "ingress=true"}).config({"speaker-node-selector": "ingres=true"})
    assert unit.message in (CHECKOUT / "docs" / "tutorial.md").read_text().splitlines()
