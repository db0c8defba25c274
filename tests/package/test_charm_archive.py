"""The closest thing to `charmcraft pack` that runs on any Linux. This archive is never released."""

import shutil
import sys
from pathlib import Path

import yaml
from charmcraft.dispatch import DISPATCH_SCRIPT_TEMPLATE

from lab.cluster import node
from lab.juju import Application

from .conftest import run

CHARMCRAFT = Path(sys.executable).with_name("charmcraft")


def assemble(source, folder):
    """Put together what the parts of charmcraft.yaml ask for."""
    parts = yaml.safe_load((source / "charmcraft.yaml").read_text())["parts"]
    folder.mkdir()
    for name in ["src", "metadata.yaml", "config.yaml", "actions.yaml", *parts["files"]["stage"]]:
        (shutil.copytree if (source / name).is_dir() else shutil.copy)(source / name, folder / name)
    (folder / "dispatch").write_text(DISPATCH_SCRIPT_TEMPLATE.format(entrypoint="src/charm.py"))
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv" / "bin" / "python"]
    for requirements in parts["charm"]["python-requirements"]:
        run(*pip, "install", "--no-deps", "-r", source / requirements)
    run(*pip, "check")
    shutil.rmtree(folder / "venv" / "bin")
    (folder / "venv" / "lib64").unlink(missing_ok=True)


def test_charmcraft_accepts_the_project(source):
    project = yaml.safe_load(run(CHARMCRAFT, "expand-extensions", cwd=source))
    assert project["name"] == "metallb"
    assert set(project["platforms"]) == {
        f"ubuntu@{base}:{architecture}"
        for base in ("22.04", "24.04")
        for architecture in ("amd64", "arm64")
    }
    # It does not check these itself.
    assert {each["type"] for each in project["config"]["options"].values()} == {
        "string",
        "boolean",
        "secret",
    }


def test_the_archive_deploys_through_its_dispatch(source, tmp_path, control_plane):
    assemble(source, tmp_path / "prime")
    archive = Path(shutil.make_archive(str(tmp_path / "metallb"), "zip", tmp_path / "prime"))
    # The entrypoint linter cannot read charmcraft's own dispatch script.
    run(CHARMCRAFT, "analyse", "--ignore", "entrypoint", archive)
    shutil.unpack_archive(archive, charm := tmp_path / "unpacked")
    shutil.rmtree(source)
    shutil.rmtree(tmp_path / "prime")
    (charm / "dispatch").chmod(0o755)
    # dispatch would link the pod's python3, which on Ubuntu is the one that built the charm.
    (charm / "venv" / "bin").mkdir()
    (charm / "venv" / "bin" / "python").symlink_to(Path(sys.executable).resolve())

    control_plane.add_nodes(node("edge", {"edge": "true"}), node("other"))
    app = Application(control_plane, charm=charm)
    app.deploy({"node-selector": "edge=true", "iprange": "192.0.2.0/28"})
    assert app.status[0] == "active"
    assert control_plane.nodes_with("speaker") == control_plane.nodes_with("controller") == ["edge"]
    assert app.action("preview").data["speaker"]["keep"] == ["edge"]
