import os
import subprocess
from functools import partial
from pathlib import Path

import pytest

from lab import binaries, cluster
from lab.hooks import CHECKOUT
from tools.conformance import SETTING

from . import charts

# The commit that wrote each stored format.
RELEASES = {"format-1": "782500d", "format-2": "2cbfc28", "format-3": "f9dc481"}
CONSUMERS = "METALLB_COS_CHECKOUTS"  # a folder of the charms that the relations are checked against

# So that a failed assertion in these shared modules shows its values, as one in a test does.
pytest.register_assert_rewrite(
    "tests.lab.importing",
    "tests.unit.adopting",
    "tests.unit.fuzzing",
    "tests.unit.importing",
    "tests.unit.option_texts",
    "tests.unit.previewing",
    "tests.unit.statuses",
    "tests.unit.walk_driver",
)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the exhaustive tests")
    parser.addoption(
        "--backend",
        choices=["juju", "jubilant", "lab"],
        default="juju",
        help="for tests/integration",
    )


def pytest_collection_modifyitems(config, items):
    asked_for = {"long": config.getoption("--long"), "consumers": os.environ.get(CONSUMERS)}
    asked_for["charts"] = os.environ.get(charts.SETTING)
    for marker, is_asked_for in asked_for.items():
        if not is_asked_for:
            config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


def unavailable(reason):
    """A developer may lack something. CI may not."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def official():
    """The folder of MetalLB's own manifests, which are not part of this project."""
    folder = Path(os.environ.get(SETTING, "/nonexistent"))
    if not folder.is_dir():
        unavailable(f"set {SETTING} to a folder of <tag>/metallb-*.yaml")
    return folder


@pytest.fixture(scope="session")
def helm():
    """Runs the real Helm, and returns what it prints."""
    try:
        return partial(charts.run_helm, binaries.helm())
    except binaries.Unavailable as advice:
        unavailable(f"no Helm: {advice}")


@pytest.fixture(scope="session")
def control_plane():
    try:
        binaries.control_plane()
    except binaries.Unavailable as advice:
        unavailable(f"no control plane: {advice}")
    with cluster.start() as lab:
        yield lab


@pytest.fixture(scope="session", params=RELEASES)
def earlier_release(request, tmp_path_factory):
    """A checkout of each commit that wrote a stored format."""
    folder, commit = tmp_path_factory.mktemp(request.param), RELEASES[request.param]
    archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        unavailable(f"commit {commit} is not here; fetch the whole history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
