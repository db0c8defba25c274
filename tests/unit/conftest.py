import io

import pytest
import yaml
from hypothesis import HealthCheck, settings

from lab.memory.cluster import MemoryCluster
from metallb_charm.cli.main import main

from ..lab.helpers import standard_nodes
from .deployed import Deployed
from .importing import PASSWORD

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


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Run `metallb-charm import` on objects or text. Return the options and standard error."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-such-kubeconfig"))

    def run(given, *arguments, code=0):
        text = given if isinstance(given, str) else yaml.safe_dump_all(given)
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        assert main(["import", *arguments]) == code
        printed = capsys.readouterr()
        assert PASSWORD not in printed.out + printed.err
        return (yaml.safe_load(printed.out) or {}).get("metallb"), printed.err

    return run
