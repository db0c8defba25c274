import re
import sys

from lab.hooks import CHECKOUT

from .conftest import UV, run


def test_every_pinned_tool_installs_on_the_oldest_python(tmp_path):
    text = (CHECKOUT / "dev").read_text() + (CHECKOUT / "pyproject.toml").read_text()
    pins = set(re.findall(r'"([\w.-]+==[\d.]+)"', text))
    assert {"tox", "pytest"} <= {pin.partition("==")[0] for pin in pins}
    pretend = ["--dry-run", "--no-deps", "--python-version=3.10", f"--target={tmp_path}"]
    run(sys.executable, "-m", "pip", "install", *pretend, *pins)


def test_requirements_txt_is_the_export_of_an_up_to_date_lock():
    # Offline and without this machine's settings, so that every machine gives the same answer.
    export = [UV, "export", "--locked", "--offline", "--no-config", "--no-cache"]
    plain = ["--no-emit-project", "--no-hashes", "--no-header", "--no-annotate"]
    exported = run(*export, *plain, "--python", sys.executable, cwd=CHECKOUT)
    assert exported == (CHECKOUT / "requirements.txt").read_text(), "run ./dev tox -e lock"


def test_the_lock_names_no_mirror():
    lock = (CHECKOUT / "uv.lock").read_text()
    places = re.findall(r'\b(?:registry|url|path) = "((?:https://)?/?[^/"]*)', lock)
    assert set(places) == {"https://pypi.org", "https://files.pythonhosted.org"}
