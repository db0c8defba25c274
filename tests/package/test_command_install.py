import json
import shutil
import sys

import pytest

from .conftest import run


def wheel(source):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", source.parent / "dist", source)
    return str(next((source.parent / "dist").glob("*.whl")))


def git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "test"]):
        run("git", *step, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("origin", [wheel, git_url])
def test_the_command_works_away_from_the_source(source, tmp_path, origin):
    run(sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    run(sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", origin(source))
    elsewhere = shutil.copytree(source / "examples", tmp_path / "elsewhere")
    shutil.rmtree(source)

    def command(*arguments):
        return run(venv / "bin" / "metallb-charm", *arguments, cwd=elsewhere)

    assert "quay.io/metallb/speaker:v0.14.9" in command("images", "--config=metallb-release=0.14.9")
    assert (
        command("render", "--config=network-config=@bgp-racks.yaml").count("kind: BGPPeer\n") == 3
    )
    found = json.loads(
        command("preview", "--config=bundle.yaml", "--nodes=nodes.yaml", "--format=json")
    )
    assert found["speaker"]["nodes"] == ["edge-1", "edge-3"]
