"""The closest thing to `charmcraft pack` that runs on any Linux. This archive is never released."""

import os
import shutil
import sys
from pathlib import Path

import charmcraft.parts
import craft_parts
import pytest
import yaml
from charmcraft.dispatch import DISPATCH_SCRIPT_TEMPLATE

from lab.cluster import node
from lab.juju import Application

from .conftest import UV, from_conda_forge, run

CHARMCRAFT = Path(sys.executable).with_name("charmcraft")
PYTHON_AND_PIP = {"22.04": ("3.10", "22.0.2"), "24.04": ("3.12", "24.0")}


@pytest.fixture(params=PYTHON_AND_PIP)
def base(request, tmp_path):
    """A folder with the Python and the pip of one Ubuntu base, and uv."""
    python, pip = PYTHON_AND_PIP[request.param]
    (folder := tmp_path / "base").mkdir()
    (folder / "python3").symlink_to(from_conda_forge(f"python={python}") / "python3")
    (folder / "uv").symlink_to(UV)
    run(UV, "pip", "install", "--python", folder / "python3", "--target", folder, f"pip=={pip}")
    return folder


def build(source, properties, base, work):
    """Run the commands that Charmcraft's plugin gives for a part. Returns what they installed."""
    charmcraft.parts.setup_parts()
    folders = craft_parts.ProjectDirs(work_dir=work)
    project = craft_parts.ProjectInfo(
        application_name="charmcraft", cache_dir=work, project_dirs=folders
    )
    kind = craft_parts.plugins.get_plugin_class(properties["plugin"])
    options = kind.properties_class.unmarshal(properties)
    part = craft_parts.Part("charm", {"source": "."}, project_dirs=folders)
    plugin = kind(properties=options, part_info=craft_parts.PartInfo(project, part))
    shutil.copytree(source, part.part_build_dir)
    variables = plugin.get_build_environment()
    for more in properties.get("build-environment", []):
        variables |= more
    exports = [f'export {name}="{value}"' for name, value in variables.items()]
    script = "\n".join(["set -euo pipefail", *exports, *plugin.get_build_commands()])
    run("bash", "-c", script, cwd=part.part_build_dir, PATH=f"{base}:{os.defpath}", PYTHONPATH=base)
    return part.part_install_dir


def assemble(source, base, work):
    """Put together what the parts of charmcraft.yaml ask for."""
    parts = yaml.safe_load((source / "charmcraft.yaml").read_text())["parts"]
    folder = build(source, parts["charm"], base, work)
    for name in ["metadata.yaml", "config.yaml", "actions.yaml", *parts["files"]["stage"]]:
        (shutil.copytree if (source / name).is_dir() else shutil.copy)(source / name, folder / name)
    (folder / "dispatch").write_text(DISPATCH_SCRIPT_TEMPLATE.format(entrypoint="src/charm.py"))
    return folder


def test_charmcraft_accepts_the_project(source):
    project = yaml.safe_load(run(CHARMCRAFT, "expand-extensions", cwd=source))
    assert project["name"] == "metallb"
    assert set(project["platforms"]) == {
        f"ubuntu@{base}:{architecture}"
        for base in PYTHON_AND_PIP
        for architecture in ("amd64", "arm64")
    }
    # It does not check these itself.
    assert {each["type"] for each in project["config"]["options"].values()} == {
        "string",
        "boolean",
        "secret",
    }


def test_the_archive_deploys_through_its_dispatch(source, base, tmp_path, control_plane, request):
    request.addfinalizer(control_plane.reset)
    prime = assemble(source, base, tmp_path / "work")
    archive = Path(shutil.make_archive(str(tmp_path / "metallb"), "zip", prime))
    # The entrypoint linter cannot read charmcraft's own dispatch script.
    run(CHARMCRAFT, "analyse", "--ignore", "entrypoint", archive)
    shutil.unpack_archive(archive, charm := tmp_path / "unpacked")
    shutil.rmtree(source)
    shutil.rmtree(tmp_path / "work")
    (charm / "dispatch").chmod(0o755)
    # dispatch would link the pod's python3, which on Ubuntu is the one that built the charm.
    (charm / "venv" / "bin" / "python").symlink_to((base / "python3").resolve())

    control_plane.add_nodes(node("edge", {"edge": "true"}), node("other"))
    app = Application(control_plane, charm=charm)
    app.deploy({"node-selector": "edge=true", "iprange": "192.0.2.0/28"})
    assert app.status[0] == "active"
    assert control_plane.nodes_with("speaker") == control_plane.nodes_with("controller") == ["edge"]
    assert app.action("preview").data["speaker"]["keep"] == ["edge"]
