import os
from pathlib import Path

import jubilant
import pytest

from lab.api import Api

from .drivers import JubilantDriver, JujuDriver, LabDriver


@pytest.fixture(scope="module")
def juju(request):
    """The driver for the back end that --backend names."""
    backend = request.config.getoption("--backend")
    if backend == "lab":
        return LabDriver(request.getfixturevalue("control_plane"))
    kubeconfig = Path(os.environ.get("KUBECONFIG", "~/.kube/config")).expanduser()
    charm = Path(os.environ.get("METALLB_CHARM", ""))
    if not charm.is_file():
        pytest.fail("set METALLB_CHARM to the file that `charmcraft pack` made")
    api, charm = Api(kubeconfig), charm.resolve()
    if backend == "jubilant":
        return JubilantDriver(request.getfixturevalue("jubilant_model"), api, charm)
    return JujuDriver(request.getfixturevalue("ops_test"), api, charm)


@pytest.fixture(scope="module")
def jubilant_model():
    with jubilant.temp_model() as model:
        yield model
