import os
from pathlib import Path
from unittest.mock import create_autospec

import jubilant
import pytest
from juju.application import Application
from juju.model import Model
from pytest_operator.plugin import OpsTest

from lab import binaries, cluster
from lab.api import Api

from ..conftest import unavailable
from .drivers import APP, JubilantDriver, JujuDriver, LabDriver


@pytest.fixture(scope="module")
def backend(request):
    return request.config.getoption("--backend")


@pytest.fixture(scope="module")
def charm_file(backend):
    charm = Path(os.environ.get("METALLB_CHARM", ""))
    if backend != "lab" and not charm.is_file():
        pytest.fail("set METALLB_CHARM to the file that `charmcraft pack` made")
    return charm.resolve()


@pytest.fixture(scope="module")
def juju(request, backend, charm_file):
    """The driver for the back end that --backend names."""
    if backend == "lab":
        return LabDriver(request.getfixturevalue("module_lab"))
    api = Api(Path(os.environ.get("KUBECONFIG", "~/.kube/config")).expanduser())
    if backend == "jubilant":
        return JubilantDriver(request.getfixturevalue("jubilant_model"), api, charm_file)
    return JujuDriver(request.getfixturevalue("ops_test"), api, charm_file)


@pytest.fixture(scope="module")
def api(juju):
    """The Kubernetes API of the cluster under test."""
    return juju.api


@pytest.fixture(scope="module")
def ops_test(request, backend):
    """pytest-operator's own. For the other back ends, a stand-in with the same signatures."""
    if backend == "juju":
        return request.getfixturevalue("ops_test")
    driver = request.getfixturevalue("juju")
    stand_in, model, application = (
        create_autospec(real, spec_set=True, instance=True)
        for real in (OpsTest, Model, Application)
    )

    async def deploy(*_, config, **__):
        await driver.deploy(config)

    async def remove(*_, **__):
        await driver.remove()

    model.deploy.side_effect, model.remove_application.side_effect = deploy, remove
    application.set_config.side_effect = driver.config  # which waits for `active`
    stand_in.model, model.applications = model, {APP: application}
    return stand_in


@pytest.fixture(scope="module")
def module_lab():
    """A control plane of this module's own, since each module installs and removes MetalLB."""
    try:
        binaries.control_plane()
    except binaries.Unavailable as advice:
        unavailable(f"no control plane: {advice}")
    with cluster.start() as lab:
        yield lab


@pytest.fixture(scope="module")
def jubilant_model():
    with jubilant.temp_model() as model:
        yield model
