"""`metallb-charm` against the real API server and the real kubectl."""

import json

import pytest

from metallb_charm.cli.main import main

from .helpers import EDGE_TAINT, HOME, RANGE, install, settled, snapshot, wait_for_webhook


@pytest.fixture
def command(lab, capsys, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(lab.api.kubeconfig))

    def run(*arguments, code=0):
        assert main(arguments) == code
        return capsys.readouterr().out

    return run


def test_kubectl_takes_what_render_prints(lab, command):
    config = [
        "--config",
        "speaker-node-selector=edge=true",
        "--config",
        f"tolerations={EDGE_TAINT}",
    ]
    config += [
        "--config",
        f"iprange={RANGE}",
        "--config",
        "speaker-pod-labels=a=y b=1e3 c=010 d=0o7",
    ]
    lab.kubectl("apply", "-f", "-", stdin=command("render", "--only", "manifest", *config))
    for workload in ("daemonset/speaker", "deployment/controller"):
        lab.kubectl("-n", HOME, "rollout", "status", workload)
    wait_for_webhook(lab)
    lab.kubectl("apply", "-f", "-", stdin=command("render", "--format", "json", *config))
    assert lab.nodes_with("speaker") == ["edge-1", "edge-2"]
    labels = lab.pods("speaker")[0]["metadata"]["labels"]
    assert [labels[key] for key in "abcd"] == ["y", "1e3", "010", "0o7"]
    assert lab.api.get("IPAddressPool", "metallb-metallb", HOME)


def test_preview_agrees_with_the_action_from_a_kubeconfig_and_from_files(
    lab, app, command, tmp_path
):
    install(app, constraints="tags=zone=a")
    lab.kubectl("cordon", "work-1")
    before = settled(lambda: snapshot(lab))
    expected = app.action("preview", config="tolerations: dedicated").data
    assert (expected["speaker"]["nodes"], expected["controller"]["nodes"]) == (
        ["edge-1", "work-1"],
        ["edge-1"],
    )
    del expected["truncated"]
    trial = [
        "preview",
        "--format=json",
        "--config=tolerations=dedicated",
        f"--config=iprange={RANGE}",
    ]
    assert json.loads(command(*trial)) == expected
    assert snapshot(lab) == before

    for form in ("yaml", "json"):
        (nodes := tmp_path / form).write_text(lab.kubectl("get", "nodes", "-o", form))
        found = json.loads(command(*trial, f"--nodes={nodes}", "--constraints=tags=zone=a"))
        assert found["controller"] == expected["controller"]
        assert found["speaker"]["excluded"] == expected["speaker"]["excluded"]
    assert "Held: no node can run" in command("preview", "--config=node-selector=a=b", code=1)
