import os
from pathlib import Path

import pytest

from lab import binaries, cluster
from tools.conformance import SETTING


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the exhaustive tests")
    parser.addoption(
        "--backend", choices=["juju", "lab"], default="juju", help="for tests/integration"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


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
def control_plane():
    try:
        binaries.control_plane()
    except binaries.Unavailable as advice:
        unavailable(f"no control plane: {advice}")
    with cluster.start() as lab:
        yield lab
