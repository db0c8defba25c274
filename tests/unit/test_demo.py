import sys

import pytest

from tools import demo


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """The demo on a machine with no control plane, and nothing to install one with."""
    monkeypatch.delenv("METALLB_LAB_BIN", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def with_arguments(*arguments):
        monkeypatch.setattr(sys, "argv", ["demo", *arguments])
        return demo.main(), capsys.readouterr().out

    return with_arguments


def test_it_says_what_to_install_and_tells_the_story_from_a_file(run):
    code, output = run()
    assert code == 0
    assert "Warning" not in output
    assert "put micromamba, mamba or conda on PATH" in output
    assert 'nodeSelector: {"kubernetes.io/os": "linux", "edge": "true"}' in output
    assert "Held: no node can run the speaker (0 of 5 nodes: 5 lack egde=true)" in output


def test_it_takes_config(run):
    code, output = run("--config", "node-selector=zone=b", "speaker-on-control-plane=false")
    assert (code, "Speakers: 1 gain" in output) == (0, True)
    assert run("--config", "node-selector=zone")[0] == 1
