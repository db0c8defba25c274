"""Each layer imports only from those above it, and only the charm's own modules know Juju."""

import ast
from importlib.util import resolve_name

import pytest

from lab.hooks import CHECKOUT

PACKAGE = "metallb_charm"
LAYERS = [
    {"problems", "catalogue", "errors", "redact", "words", "documents"},
    {"kube"},
    {"metallb"},
    {"ownership", "installer_marks", "bundle"},
    {"config"},
    {"render"},
    {"live"},
    {"diagnosis"},
    {"change"},
    {"adoption"},
    {"reports"},
    {"flows"},
    {"cli", "__main__"},
]
# All others see the cluster through a Snapshot, so their tests need no cluster.
WITH_THE_CLIENT = ("kube.", "live.snapshot", "change.rehearse", "change.execute", "flows", "cli.")
RANK = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}
SOURCE = CHECKOUT / "src"
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts): path.read_text()
    for path in sorted((SOURCE / PACKAGE).rglob("*.py"))
    if path != SOURCE / PACKAGE / "__init__.py"
}


def imports(module, text):
    """Every name in full, wherever in the module it is imported."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{base}.{alias.name}" for alias in node.names)


def breaches(module, text):
    own, beside_charm = RANK[module.split(".")[1]], {path.stem for path in SOURCE.glob("*.py")}
    for imported in imports(module, text):
        top, part, *_ = *imported.split("."), ""
        renders = module == f"{PACKAGE}.render.patches" and part == "manifests"
        is_upward = top == PACKAGE and RANK.get(part, 0) > own
        is_client = imported in (f"{PACKAGE}.kube.client", f"{PACKAGE}.kube.client.Cluster")
        if is_client and not module.removeprefix(f"{PACKAGE}.").startswith(WITH_THE_CLIENT):
            yield imported
        if is_upward or top in beside_charm or (top == "ops" and not renders):
            yield imported


def test_the_package_keeps_its_layers():
    found = {module: list(breaches(module, text)) for module, text in MODULES.items()}
    assert {module: names for module, names in found.items() if names} == {}
    assert {module.split(".")[1] for module in MODULES} == RANK.keys()


@pytest.mark.parametrize(
    ("module", "line"),
    [
        ("kube.client", "from ..metallb import kinds"),
        ("change.guards.__init__", "from ... import flows"),
        ("bundle", "def late():\n    import metallb_charm.config"),
        ("change.guards.needs", "from ...kube.client import Cluster"),
        ("reports.status", "from ..kube import client"),
        ("flows", "import ops"),
        ("flows", "from monitoring import Monitoring"),
        ("render.desired", "from ops.manifests import Patch"),
        ("render.patches", "from ops import CharmBase"),
    ],
)
def test_a_breach_is_seen(module, line):
    assert list(breaches(f"{PACKAGE}.{module}", line))
