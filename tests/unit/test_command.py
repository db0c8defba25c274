import json
import os
import subprocess
import sys

import pytest
import yaml

from lab.cluster import node
from lab.hooks import CHECKOUT
from metallb_charm.cli.main import main
from metallb_charm.reports.layout import Report

from ..samples import network, resource

NODES = [
    node("edge", {"edge": "true", "rack": "010"}, ["dedicated=edge:NoSchedule"]),
    node("plain"),
]


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-such-kubeconfig"))
    (tmp_path / "nodes").write_text(yaml.dump({"kind": "List", "items": NODES}))

    def run(*arguments, code=0):
        assert main(arguments) == code
        printed = capsys.readouterr()
        return printed.out + printed.err * ("--format=json" not in arguments)

    return run


def speakers(command, *arguments):
    return json.loads(command("preview", "--nodes=nodes", "--format=json", *arguments))["speaker"][
        "nodes"
    ]


@pytest.mark.parametrize(
    "text",
    [
        "metallb:\n  node-selector: rack=010\n  tolerations: dedicated",
        "other: {a: b}\nmetallb:\n  node-selector: {rack: 010}\n  tolerations: [key: dedicated]",
        "lb:\n  node-selector: |\n    rack: 010\n  tolerations: dedicated\n  ignore-exclude-lb: on",
        "node-selector: rack=010\ntolerations: dedicated",
        """\
        application: lb
        settings:
          node-selector: {value: edge=true}
          tolerations: {value: dedicated}
        """,
        """\
        applications:
          db: {charm: mysql}
          lb:
            charm: ch:metallb
            constraints: tags=edge=true
            options: {tolerations: 'include-file://taints'}
        """,
        """\
        applications: {lb: {charm: metallb, options: {node-selector: a=b, tolerations: dedicated}}}
        ---
        applications: {db: {charm: mysql}}
        ---
        applications: {lb: {options: {node-selector: edge=true}}}
        """,
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_files_and_bundles(command, tmp_path, text, encoding):
    (tmp_path / "taints").write_text("dedicated=edge:NoSchedule\n")
    (tmp_path / "config").write_text(text, encoding, newline="\r\n")
    assert speakers(command, "--config", "config") == ["edge"]


def test_later_config_wins_and_a_file_can_be_a_value(command, tmp_path):
    (tmp_path / "taints").write_text("- key: dedicated\n")
    assert speakers(command, "--config=tolerations=@taints") == ["edge", "plain"]
    assert speakers(command, "--config=tolerations=@taints", "--config=tolerations=") == ["plain"]


def test_the_example_bundle(command):
    path = CHECKOUT / "examples" / "bundle.yaml"
    application = yaml.safe_load(path.read_text())["applications"]["metallb"]
    assert application["trust"] is True
    nodes = CHECKOUT / "examples" / "nodes.yaml"
    found = json.loads(command("preview", f"--nodes={nodes}", f"--config={path}", "--format=json"))
    assert (found["speaker"]["nodes"], found["controller"]["nodes"]) == (["edge-1"], ["worker-1"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["render", "--config=node-selector=edge"], "node-selector: 'edge' is not a pair"),
        (["images", "--config=image-registy=a"], "did you mean image-registry?"),
        (["images", "--config=keep-on-removal=maybe"], "keep-on-removal: 'maybe'"),
        (["images", "--config=tolerations=@missing"], "tolerations: cannot read missing"),
        (["images", "--config=nodes"], "items: is not an option"),
        (["images", "--constraints=tags=edge"], "constraints: "),
        (
            ["preview", "--nodes=nodes", "--config=node-selector=a=b"],
            "Held: no node can run the speaker",
        ),
        (["preview", "--nodes=missing"], "--nodes missing: cannot read"),
    ],
)
def test_refused_config_gates_a_pipeline(command, arguments, words):
    assert words in command(*arguments, code=1)
    assert json.loads(command(*arguments, "--format=json", code=1))["blocked"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "NAME STATUS\nedge Ready",
        "kind: Pod\nmetadata: {name: a}",
        "[" * 9999,
        '{"metadata": {"name": 1}}',
        "metadata: {name: a}\nspec: {taints: [{key: a}]}",
        "metadata: {name: a}\nspec: {unschedulable: maybe}",
    ],
)
def test_a_file_that_is_not_nodes(command, tmp_path, text):
    (tmp_path / "nodes").write_text(text)
    assert "--nodes nodes: " in command("preview", "--nodes=nodes", code=1)


def test_no_cluster_is_its_own_exit_code(command):
    assert "--nodes" in command("preview", code=3)


def test_references_to_resources_elsewhere_can_be_allowed(command):
    (value,) = network(resource("L2Advertisement", "a", ipAddressPools=["theirs"])).values()
    assert "no such IPAddressPool" in command("render", f"--config=network-config={value}", code=1)
    text = command(
        "render", "--only=network", f"--config=network-config={value}", "--external-references"
    )
    assert yaml.safe_load(text)["spec"] == {"ipAddressPools": ["theirs"]}


def test_a_timed_toleration_of_a_lasting_taint_is_warned_of(command, tmp_path):
    (tmp_path / "nodes").write_text(json.dumps(node("gpu", taints=["gpu:NoExecute"])))
    timed = "--config=tolerations={key: gpu, effect: NoExecute, tolerationSeconds: 9}"
    assert "evict the speaker from gpu" in command("preview", "--nodes=nodes", timed)


def test_results_fit_jujus_limit_and_keep_their_counts():
    names = [f"{n:04}-{'x' * 240}" for n in range(5000)]
    part = {"count": 5000, "nodes": names, "excluded": dict.fromkeys(names, "é" * 160)}
    results = Report("é" * 100_000, {"speaker": part, "controller": part}).as_results()
    assert sum(len(value.encode()) for value in results.values()) <= 80_000
    data = json.loads(results["json"])
    assert (data["truncated"], data["speaker"]["count"]) == (True, 5000)
    assert data["speaker"]["nodes"][:3] == names[:3]


@pytest.mark.parametrize(("selector", "code"), [("a=b", 0), ("bare", 1)])
def test_a_reader_that_leaves_early_changes_no_verdict(selector, code):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["images", "--format=json", f"--config=node-selector={selector}"]
    with os.fdopen(writer, "w") as output:
        result = subprocess.run(
            [sys.executable, "-m", "metallb_charm", *arguments],
            cwd=CHECKOUT / "src",
            stdout=output,
            stderr=subprocess.PIPE,
        )
    assert result.returncode == code
    assert b"BrokenPipeError" not in result.stderr
