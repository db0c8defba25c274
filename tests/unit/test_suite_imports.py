"""No module under `tests/` imports a test module. What tests share is in modules of its own."""

import ast

import pytest

from lab.hooks import CHECKOUT


def imported_test_modules(text):
    """Return each `test_*` name that the source imports, or imports from."""
    paths = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths += [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
    return [name for path in paths for name in path.split(".") if name.startswith("test_")]


def test_no_module_imports_a_test_module():
    imported = {
        str(path.relative_to(CHECKOUT)): imported_test_modules(path.read_text())
        for path in (CHECKOUT / "tests").rglob("*.py")
    }
    assert "tests/unit/conftest.py" in imported
    assert {path: names for path, names in imported.items() if names} == {}


@pytest.mark.parametrize(
    "line",
    [
        "from .test_status import HEALTHY",
        "from ..unit.test_status import HEALTHY",
        "from . import test_status",
        "def late():\n    import tests.unit.test_status as status",
    ],
)
def test_such_an_import_is_seen(line):
    assert imported_test_modules(line) == ["test_status"]
