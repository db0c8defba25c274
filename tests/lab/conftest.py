import pytest

from lab import proxy as lab_proxy
from lab.juju import Application

from .helpers import install, settled, snapshot, standard_nodes


@pytest.fixture
def empty_lab(control_plane):
    yield control_plane
    control_plane.reset()


@pytest.fixture
def lab(empty_lab):
    empty_lab.add_nodes(*standard_nodes())
    return empty_lab


@pytest.fixture
def app(lab):
    return Application(lab)


@pytest.fixture
def proxy(lab):
    with lab_proxy.running(lab.plane) as running:
        yield running


@pytest.fixture(scope="session")
def fresh(control_plane):
    """What a fresh install of a release leaves. Call it before the test makes anything."""
    known = {}

    def of(release="v0.16.1"):
        if release not in known:
            install(Application(control_plane), {"metallb-release": release})
            known[release] = settled(lambda: snapshot(control_plane))
            control_plane.reset()
            control_plane.add_nodes(*standard_nodes())
        return known[release]

    return of
