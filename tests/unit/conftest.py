import pytest
from hypothesis import HealthCheck, settings

from lab.memory.cluster import MemoryCluster

from ..lab.helpers import standard_nodes
from .deployed import Deployed

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def memory():
    """An in-memory cluster with the lab's five nodes, which every client talks to."""
    with MemoryCluster(*standard_nodes()).connected() as cluster:
        yield cluster


@pytest.fixture
def unit(memory):
    """The charm's leader on that cluster, before its first hook."""
    return Deployed(memory)


@pytest.fixture
def serving(memory, unit):
    """The same, installed, with one Service."""
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    return unit.install()
