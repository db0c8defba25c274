"""What a pod's status and events mean. tests/traffic/test_nodes.py has the real ones."""

from datetime import datetime, timedelta, timezone

import pytest

from metallb_charm.live.speakers import failure_of

from ..lab.helpers import HOME, thing
from .deployed import install_by_hand


def ago(**span):
    return f"{datetime.now(timezone.utc) - timedelta(**span):%Y-%m-%dT%H:%M:%SZ}"


@pytest.mark.parametrize(
    ("code", "reason", "minutes", "failure"),
    [
        (1, "Error", 1, "crash"),
        (137, "OOMKilled", 1, "memory"),
        (255, "Error", 1, "crash"),
        (255, "Unknown", 1, ""),
        (137, "ContainerStatusUnknown", 1, ""),
        (1, "Error", 600, ""),
        (0, "Completed", 1, ""),
    ],
)
def test_only_a_short_run_that_failed_shows_a_crash_loop(code, reason, minutes, failure):
    times = {"startedAt": ago(minutes=minutes), "finishedAt": ago(seconds=5)}
    last = {"terminated": {"exitCode": code, "reason": reason, **times}}
    status = {"restartCount": 5, "ready": False, "state": {"running": {}}, "lastState": last}
    assert failure_of(status) == failure


@pytest.mark.parametrize(
    ("reasons", "is_failing"),
    [
        (["Scheduled"], False),
        (["FailedMount"], True),
        (["FailedMount", "Pulling"], False),
        (["Pulled", "FailedCreatePodSandBox"], True),
        (["NetworkNotReady", "DNSConfigForming"], True),
    ],
)
def test_the_last_step_that_the_kubelet_tells_of_counts(memory, serving, reasons, is_failing):
    memory.kubelet.stalled.add("work-2")
    memory.delete(next(p for p in memory.pods("speaker") if p["spec"]["nodeName"] == "work-2"))
    memory.advance(30)
    (pod,) = (p for p in memory.pods("speaker") if p["spec"]["nodeName"] == "work-2")
    for second, reason in enumerate(reasons):
        said = {
            "reason": reason,
            "message": "its words",
            "lastTimestamp": f"2026-01-01T00:00:0{second}Z",
        }
        subject = {"kind": "Pod", "uid": pod["metadata"]["uid"]}
        memory.apply(thing("Event", reason.lower(), HOME, involvedObject=subject, **said))
    serving.hook()
    assert ("cannot start on work-2 (its words)" in serving.message) == is_failing


@pytest.mark.parametrize(
    ("before", "change", "is_reset"),
    [
        ({}, {}, False),
        ({}, {"log-level": "debug"}, True),
        ({}, {"controller-pod-labels": "a=b"}, False),
        ({}, {"iprange": "192.0.2.0/27"}, False),
        ({"speaker-node-selector": "zone=a"}, {"log-level": "debug"}, False),
        ({"speaker-node-selector": "zone=a"}, {"speaker-node-selector": "zone=b"}, True),
        ({"l2-node-selector": "zone=a"}, {"log-level": "debug"}, False),
        ({"l2-node-selector": "zone=a"}, {"l2-node-selector": "zone=b"}, True),
    ],
)
def test_preview_warns_where_connections_change_nodes(memory, unit, before, change, is_reset):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(before)
    unit.change(config={**unit.state.config, **change})
    data = unit.action("preview").data
    assert [row["resets_connections"] for row in data["services"]] == [is_reset]
    assert ("connections to Service apps/web will be reset" in str(data["warnings"])) == is_reset


def test_preview_warns_that_an_adoption_resets_connections(memory, unit):
    install_by_hand(memory, prefix="their-")
    memory.add_service("web", "198.51.100.1", on=["work-1"])
    warnings = unit.install().action("preview").data["warnings"]
    assert "connections to Service apps/web will be reset" in str(warnings)
