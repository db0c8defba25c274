import pytest

from lab import binaries
from lab.cluster import node
from lab.traffic import cluster

from ..conftest import unavailable
from .helpers import NODES


@pytest.fixture
def empty_lab():
    """A lab of this test's own, with no nodes, instant pulls and quick probes."""
    try:
        cluster.check_machine()
    except binaries.Unavailable as advice:
        unavailable(f"no traffic lab: {advice}")
    with cluster.start() as lab:
        lab.set_probe_seconds(1)
        yield lab
        print(*lab.logs()[-60:], sep="\n")  # pytest shows it for a test that failed


@pytest.fixture
def lab(empty_lab):
    empty_lab.add_nodes(*(node(name, labels) for name, labels in NODES.items()))
    return empty_lab
