import os
from xml.etree import ElementTree

import pytest

from lab import binaries
from lab.hooks import CHECKOUT

from ..conftest import unavailable
from .conftest import run


@pytest.fixture(scope="module")
def linters():
    packages = ["actionlint=1.7.12", "opentofu=1.11.5", "shellcheck=0.11.0"]
    try:
        return binaries.from_conda_forge(packages, "put micromamba, mamba or conda on PATH")
    except binaries.Unavailable as advice:
        unavailable(str(advice))


def test_workflows_and_scripts_are_clean(linters):
    workflows = sorted((CHECKOUT / ".github" / "workflows").glob("*.yaml"))
    assert workflows
    run(linters / "actionlint", *workflows, cwd=CHECKOUT, PATH=f"{linters}:{os.defpath}")
    run(linters / "shellcheck", ".ci/run", "lab/hook-command", cwd=CHECKOUT)


def test_the_terraform_module_is_formatted(linters):
    assert list((CHECKOUT / "terraform").glob("*.tf"))
    run(linters / "tofu", "fmt", "-check", "-diff", CHECKOUT / "terraform")


def test_the_icon_has_charmhubs_size():
    icon = ElementTree.parse(CHECKOUT / "icon.svg").getroot()
    assert (icon.get("width"), icon.get("height")) == ("100", "100")
