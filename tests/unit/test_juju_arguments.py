"""Results that are too large for a hook command, whatever made them."""

import pytest

from metallb_charm import flows
from metallb_charm.reports.layout import Report


@pytest.mark.parametrize(
    ("report", "text", "data"),
    [
        (Report("a\0b", {"name": "a\0b"}), "a?b", {"name": "a\0b", "truncated": False}),
        (Report("wide", {f"key-{n}": "" for n in range(20_000)}), "wide", {"truncated": True}),
    ],
)
def test_results_fit_in_an_argument_and_stay_json(monkeypatch, unit, report, text, data):
    monkeypatch.setattr(flows, "diagnose", lambda *_: report)
    assert unit.action("diagnose") == (text, data, "")
