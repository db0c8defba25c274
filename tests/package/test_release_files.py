import os
import re
import shutil
from xml.etree import ElementTree

import pytest
import yaml

from lab.hooks import CHECKOUT

from .conftest import from_conda_forge, run


@pytest.fixture(scope="module")
def linters():
    return from_conda_forge("actionlint=1.7.12", "opentofu=1.11.5", "shellcheck=0.11.0")


def test_workflows_and_scripts_are_clean(linters):
    workflows = sorted((CHECKOUT / ".github" / "workflows").glob("*.yaml"))
    assert workflows
    run(linters / "actionlint", *workflows, cwd=CHECKOUT, PATH=f"{linters}:{os.defpath}")
    run(linters / "shellcheck", ".ci/run", "lab/hook-command", "examples/wait.sh", cwd=CHECKOUT)


def test_the_release_job_uploads_from_within_the_project():
    workflow = yaml.safe_load((CHECKOUT / ".github/workflows/release.yaml").read_text())
    steps = workflow["jobs"]["release"]["steps"]
    # In this order, since a checkout empties the folder.
    actions = [step["uses"].partition("@")[0] for step in steps if "uses" in step]
    assert actions == ["actions/checkout", "actions/download-artifact"]


def test_the_terraform_module_is_formatted(linters):
    assert list((CHECKOUT / "terraform").glob("*.tf"))
    run(linters / "tofu", "fmt", "-check", "-diff", CHECKOUT / "terraform")


def example_config():
    readme = (CHECKOUT / "terraform/README.md").read_text()
    return re.search(r"config = (\{.*?\})", readme, re.DOTALL)[1]


@pytest.mark.parametrize(
    ("config", "warns"),
    [
        ("{}", True),
        ("{keep-on-removal = false}", True),
        ("{keep-on-removal = null}", True),
        ('{keep-on-removal = "True"}', False),
        pytest.param(example_config(), False, id="the example"),
    ],
)
def test_a_plan_warns_unless_metallb_outlives_a_replacement(linters, tmp_path, config, warns):
    for name in ("variables.tf", "checks.tf"):  # the others need the Juju provider
        shutil.copy(CHECKOUT / "terraform" / name, tmp_path)
    values = f'model_uuid = "any"\nconstraints = "tags=zone=a"\nconfig = {config}\n'
    (tmp_path / "terraform.tfvars").write_text(values)
    plan = run(linters / "tofu", "plan", "-no-color", cwd=tmp_path)
    assert ("uninstalls MetalLB" in plan) == warns


def test_the_icon_has_charmhubs_size():
    icon = ElementTree.parse(CHECKOUT / "icon.svg").getroot()
    assert (icon.get("width"), icon.get("height")) == ("100", "100")


def test_every_pinned_action_runs_on_node_24():
    first_on_node_24 = {"checkout": 5, "upload-artifact": 6, "download-artifact": 7}
    texts = "".join(path.read_text() for path in (CHECKOUT / ".github").rglob("*.yaml"))
    pins = re.findall(r"uses: (?!\./)(?:actions/)?(\S+)@v?(\d*)", texts)
    assert pins
    assert [pin for pin in pins if int(pin[1]) < first_on_node_24[pin[0]]] == []
