import pytest

from lab import binaries
from lab.cluster import node
from lab.traffic import cluster, images

from ..conftest import unavailable
from ..samples import rendered
from .helpers import FRR, NODES


@pytest.fixture
def machine():
    try:
        cluster.check_machine()
    except binaries.Unavailable as advice:
        unavailable(f"no traffic lab: {advice}")


@pytest.fixture
def empty_lab(machine):
    """A lab of this test's own, with no nodes and instant pulls."""
    with cluster.start() as lab:
        yield lab
        print(*lab.logs()[-60:], sep="\n")  # pytest shows it for a test that failed


@pytest.fixture
def lab(empty_lab):
    empty_lab.add_nodes(*(node(name, labels) for name, labels in NODES.items()))
    return empty_lab


@pytest.fixture(scope="session")
def frr():
    try:
        images.check_roots(rendered(FRR).images)
    except binaries.Unavailable as advice:
        unavailable(f"no FRR: {advice}")


@pytest.fixture
def note(request):
    """Put a recording's figures into the table that ends the run."""

    def add(recording, what=""):
        figures = f"{recording.longest_silence:7.1f} {recording.longest_overlap:7.1f}"
        request.node.user_properties.append(("heard", f"{figures}  {request.node.name} {what}"))

    return add


def pytest_terminal_summary(terminalreporter):
    reports = [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]
    rows = [text for each in reports for name, text in each.user_properties if name == "heard"]
    if rows:
        terminalreporter.section("longest times, in seconds")
        terminalreporter.line("\n".join(["silence several", *rows]))
