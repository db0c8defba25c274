import os
from pathlib import Path

import pytest

from lab.api import Api

from .drivers import JujuDriver, LabDriver


@pytest.fixture(scope="module")
def juju(request):
    """The driver for the back end that --backend names."""
    if request.config.getoption("--backend") == "lab":
        return LabDriver(request.getfixturevalue("control_plane"))
    kubeconfig = Path(os.environ.get("KUBECONFIG", "~/.kube/config")).expanduser()
    charm = Path(os.environ.get("METALLB_CHARM", ""))
    if not charm.is_file():
        pytest.fail("set METALLB_CHARM to the file that `charmcraft pack` made")
    return JujuDriver(request.getfixturevalue("ops_test"), Api(kubeconfig), charm.resolve())
