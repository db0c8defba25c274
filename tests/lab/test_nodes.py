"""States of a kubelet. tests/traffic/test_nodes.py brings each about on a real one."""

import pytest

from lab.api import eventually

from .helpers import assert_active, install, label, uids, wait_for_pods

MOUNT = 'MountVolume.SetUp failed for volume "extra" : secret "extra" not found'
SANDBOX = (
    "Failed to create pod sandbox: rpc error: code = Unknown desc = failed to setup network for "
    f'sandbox "{"0a" * 32}": plugin type="bridge" failed (add): no IP addresses available'
)


def speaker_on(lab, node):
    return [pod for pod in lab.pods("speaker") if pod["spec"].get("nodeName") == node]


def test_a_reboot_is_no_crash(lab, app):
    # Off that node, since this kubelet dates every unready pod long ago, and that would block.
    install(app, {"controller-node-selector": "disk=ssd"})
    for _ in range(3):
        lab.kubelet.reboot("work-2")
    assert speaker_on(lab, "work-2")[0]["status"]["containerStatuses"][0]["restartCount"] == 3
    app.hook()
    assert app.status[0] != "blocked"
    assert "crash" not in app.action("diagnose").results["report"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("event", "words"),
    [
        (("FailedMount", MOUNT), '(secret "extra" not found)'),
        (("FailedCreatePodSandBox", SANDBOX), '(plugin type="bridge" failed (add): no IP'),
    ],
)
def test_a_pod_that_cannot_be_created_is_told_in_the_kubelets_words(lab, app, event, words):
    install(app)
    lab.kubelet.fail_to_create("work-2", *event)
    lab.api.delete(*speaker_on(lab, "work-2"))
    eventually(lambda: app.hook() and app.status[0] == "blocked", "the failure to count")
    assert app.status[1].startswith(f"speaker cannot start on work-2 {words}")
    assert words in app.action("diagnose").data["faults"][0]["problem"]
    lab.kubelet.recover()
    wait_for_pods(lab)
    app.hook()
    assert_active(app)


def test_diagnose_tells_of_a_kept_speaker_that_its_kubelet_would_refuse(lab, app):
    for name in ("work-1", "work-2"):
        label(lab, name, {"old": "yes", "new": "yes"})
    install(app, {"speaker-node-selector": "old=yes"})
    app.config({"speaker-node-selector": "new=yes"})
    assert app.action("diagnose").data["faults"] == []
    label(lab, "work-1", {"old": None})
    (fault,) = app.action("diagnose").data["faults"]
    assert fault["problem"].startswith("work-1 lost old=yes, so a kubelet restart replaces speaker")

    before = uids(speaker_on(lab, "work-1"))
    lab.kubelet.restart("work-1")
    eventually(lambda: uids(speaker_on(lab, "work-1")) not in ([], before), "a new speaker")
    assert app.action("diagnose").data["faults"] == []
