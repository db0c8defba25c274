"""Each guide's commands, in order and as printed, on the in-memory cluster."""

import json
import re

import pytest
import yaml

from lab import client
from lab.cluster import node
from lab.hooks import CHECKOUT
from metallb_charm import bundle
from metallb_charm.cli.main import main
from metallb_charm.kube.objects import key

from .. import manual
from ..lab.helpers import HOME, in_home
from ..samples import OWNER, pool, resource
from .deployed import install_by_hand

GUIDES = (
    *("README.md", "docs/tutorial.md", "docs/air-gapped.md", "docs/bgp-racks.md"),
    *("docs/edge-nodes.md", "docs/fixed-addresses.md", "docs/maintenance.md"),
    *("docs/network-policies.md", "docs/upgrade-remove.md"),
)
MIGRATE = CHECKOUT / "docs/migrate.md"


class Operator:
    """Types commands. After each, the unit must be active, unless its comment says `blocked`."""

    def __init__(self, memory, unit, files, *, may_warn=True):
        self.may_warn = may_warn
        self.memory, self.unit, self.files = memory, unit, files
        self.secret_uri, self.changes = None, 0

    def follow(self, text):
        for words, comment in manual.commands(text):
            is_node_edit = words[:3] in (["kubectl", "label", "node"], ["kubectl", "taint", "node"])
            if is_node_edit and "=" in words[-1]:
                self._edit_nodes(words[1], words[3:-1], words[-1])
            elif words[0] == "juju" and "traefik" not in words and self._juju(*words[1:]):
                self.memory.advance()
                self.unit.hook()
                self.changes += 1
                expected = "blocked" if "blocked" in comment else "active"
                assert self.unit.level == expected, (words, self.unit.whole_message)
                assert self.may_warn or "warning" not in self.unit.message
                assert "```text" not in text or expected == "active" or self.unit.message in text

    def _edit_nodes(self, verb, names, pair):
        for name in names:
            live = self.memory.get("Node", name) or self.memory.put(node(name))
            if verb == "label":
                self.memory.patch(live, {"metadata": {"labels": dict([pair.split("=")])}})
            else:
                self.memory.patch(live, {"spec": node(name, taints=[pair])["spec"]})

    def _juju(self, command, *words):
        """Return whether the command changes what the charm is to do."""
        if command == "add-secret":
            content = dict(word.split("=") for word in words[1:])
            self.secret_uri = self.unit.secret(**content)["bgp-passwords"]
        elif command in ("deploy", "config"):
            self.unit.change(config=self._options(words))
            self.unit.hook("install" if command == "deploy" else "config_changed")
        elif command == "refresh":
            self.unit.hook("upgrade_charm")
        elif command == "run":
            params = dict(w.split("=", 1) for w in words[2:] if "=" in w and w[0] != "-")
            params.pop("service", None)  # no guide's Service exists here
            answer = self.unit.action(words[1], **params)
            assert not answer.failure
            assert self.may_warn or not answer.data.get("warnings")
        return command in ("deploy", "config", "refresh") or words[1:2] == ("adopt",)

    def _options(self, words):
        options = dict(self.unit.state.config)
        for previous, word in zip(("", *words), words, strict=False):
            name, equals, value = word.partition("=")
            if previous == "--reset":
                options = {k: v for k, v in options.items() if k not in word.split(",")}
            elif previous == "--config" and not equals:
                options |= yaml.safe_load(self.files[word])["metallb"]
            elif equals and previous != "--constraints":
                value = self.files[value[1:]] if value.startswith("@") else value
                spelled = {"true": True, "false": False}.get(value, value)
                options[name] = self.secret_uri if name == "bgp-passwords" else spelled
        return options


def section(title):
    return re.search(rf"^## {title}.*?(?=^## |\Z)", MIGRATE.read_text(), re.DOTALL | re.MULTILINE)[
        0
    ]


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_works_in_order(memory, unit, guide):
    page = CHECKOUT / guide
    if ["juju", "deploy"] not in [words[:2] for words, _ in manual.commands(page.read_text())]:
        unit.install()
    operator = Operator(memory, unit, manual.files(page), may_warn=guide != "docs/tutorial.md")
    operator.follow(page.read_text())
    assert operator.changes


def test_the_move_from_another_installer(memory, unit, capsys):
    install_by_hand(memory)
    assert main(["import", "--kubeconfig", "any"]) == 0
    files = {"metallb.yaml": capsys.readouterr().out}
    Operator(memory, unit, files).follow(section("From Helm"))
    assert OWNER.owns(memory.get("DaemonSet", "speaker", HOME))


def test_the_script_of_an_import_sets_its_options(memory, capsys):
    install_by_hand(memory)
    assert main(["import", "--kubeconfig", "any", "--format", "json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert "network-config" in data["options"]
    assert client.options_set_by(data["script"]) == data["options"]


def test_the_move_from_the_old_charm(memory, unit):
    install_by_hand(memory, "v0.16.2")
    for obj in (
        pool(OWNER.pool_name, "192.0.2.0/28"),
        resource("L2Advertisement", OWNER.pool_name),
    ):
        memory.apply(in_home(obj), OWNER.application)
    marks = {"juju.io/application": OWNER.application, "juju.io/manifest": "metallb"}
    for obj in memory.everything():
        if key(obj) in map(key, bundle.objects("v0.16.2")):
            memory.patch(obj, {"metadata": {"labels": marks}}, "kubectl")
    Operator(memory, unit, {}).follow(section("From the old charm"))
    images = {pod["spec"]["containers"][0]["image"] for pod in memory.pods("speaker")}
    assert images == {"quay.io/metallb/speaker:v0.16.2"}
