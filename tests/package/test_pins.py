import re
import sys

from lab.hooks import CHECKOUT

from .conftest import run


def test_every_pinned_tool_installs_on_the_oldest_python(tmp_path):
    text = (CHECKOUT / "dev").read_text() + (CHECKOUT / "pyproject.toml").read_text()
    pins = set(re.findall(r'"([\w.-]+==[\d.]+)"', text))
    assert {"tox", "pytest"} <= {pin.partition("==")[0] for pin in pins}
    pretend = ["--dry-run", "--no-deps", "--python-version=3.10", f"--target={tmp_path}"]
    run(sys.executable, "-m", "pip", "install", *pretend, *pins)
