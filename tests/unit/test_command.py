import json
import os
import re
import shlex
import subprocess
import sys

import pytest
import yaml

from lab.cluster import node
from lab.hooks import CHECKOUT
from lab.memory.store import Failure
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
    assert (found["speaker"]["nodes"], found["controller"]["nodes"]) == (
        ["edge-1", "edge-3"],
        ["worker-1"],
    )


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
        (["preview", "--nodes=nodes", "--without-nodes=egde"], "'egde'; did you mean edge?"),
        (["preview", "--nodes=nodes", "--without-nodes=edge=true"], "without-nodes: 'edge=true'"),
        (["preview", "--config=iprange=192.0.2.1/24"], "iprange: "),
        (["diagnose", "--config=iprange=192.0.2.1/24"], "iprange: "),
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
    assert "--nodes" not in command("diagnose", code=3)


def test_references_to_resources_elsewhere_can_be_allowed(command):
    (value,) = network(resource("BGPAdvertisement", "a", communities=["theirs"])).values()
    assert "no Community defines" in command("render", f"--config=network-config={value}", code=1)
    text = command(
        "render", "--only=network", f"--config=network-config={value}", "--external-references"
    )
    assert yaml.safe_load(text)["spec"] == {"communities": ["theirs"]}


def test_render_warns_on_standard_error_alone(capsys):
    (value,) = network(resource("L2Advertisement", "a", ipAddressPools=["theirs"])).values()
    assert main(["render", "--only=network", f"--config=network-config={value}"]) == 0
    printed = capsys.readouterr()
    assert yaml.safe_load(printed.out)["spec"] == {"ipAddressPools": ["theirs"]}
    assert printed.err.startswith("Warning: L2Advertisement a: spec.ipAddressPools names 'theirs'")


def test_the_version_is_the_packages(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    name, version = capsys.readouterr().out.split()
    assert f'name = "{name}"\nversion = "{version}"' in (CHECKOUT / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    "spelling",
    [
        ["edge,plain"],
        ["edge", "plain"],
        ["edge", "--without-nodes=plain,edge"],
        [" Edge; 'plain' "],
        ["node/edge\r\nnode/plain\r\n"],
        ['["edge", "plain"]'],
        ["[edge, plain] # both"],
    ],
)
def test_nodes_to_do_without_in_ordinary_spellings(command, spelling):
    found = json.loads(
        command("preview", "--nodes=nodes", "--format=json", "--without-nodes", *spelling)
    )
    assert found["without_nodes"] == ["edge", "plain"]
    assert "without edge, plain, no node could run the controller" in found["warnings"]


def test_a_timed_toleration_of_a_lasting_taint_is_warned_of(command, tmp_path):
    (tmp_path / "nodes").write_text(json.dumps(node("gpu", taints=["gpu:NoExecute"])))
    timed = "--config=tolerations={key: gpu, effect: NoExecute, tolerationSeconds: 9}"
    assert "evict the speaker from gpu" in command("preview", "--nodes=nodes", timed)


def test_results_fit_jujus_limit_and_keep_their_counts():
    names = [f"{n:04}-{'x' * 240}" for n in range(5000)]
    part = {"count": 5000, "nodes": names, "excluded": dict.fromkeys(names, "é" * 160)}
    results = Report("é" * 100_000 + "Held", {"speaker": part, "controller": part}).as_results()
    assert sum(len(value.encode()) for value in results.values()) <= 80_000
    assert results["report"].endswith("Held")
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


@pytest.fixture
def deployed(unit, command):
    """The command's JSON, against a charm with a config of its own."""
    unit.install({"speaker-node-selector": "zone=a", "log-level": "debug"})

    def run(*arguments, code=0):
        return json.loads(command(*arguments, "--format=json", code=code))

    return run


def test_an_option_is_tried_on_top_of_the_stored_config(deployed, command, unit):
    found = deployed("preview")
    assert (found["config_source"], found["writes"], found["stages"]) == ("stored", [], [])
    # By itself this option is refused, for want of an iprange.
    found = deployed("preview", "--config=l2-node-selector=zone=a")
    assert found["writes"] == ["L2Advertisement net-metallb"]
    expected = unit.action("preview", config="l2-node-selector=zone=a").data
    assert {**found, "truncated": False}.items() >= expected.items()
    assert "Starting from the config that application metallb in model net" in command("preview")


def test_a_file_is_the_whole_config(deployed, tmp_path):
    (tmp_path / "config").write_text("log-level: debug\n")
    found = deployed("preview", "--config=config", "--config=node-selector=zone=a")
    assert found["config_source"] == "defaults"
    assert "IPAddressPool net-metallb" in found["deletions"]


def test_without_a_stored_config_the_command_says_what_it_starts_from(deployed, command, memory):
    memory.delete(memory.get("Secret", "metallb-charm-record", "metallb-system"))
    assert "Starting from the defaults, since the config of application" in command("preview")


def test_diagnose_fails_while_a_service_has_a_problem(deployed, command, memory):
    assert deployed("diagnose")["config_source"] == "stored"
    memory.add_service("web", "198.51.100.1", on=["work-1"])
    assert deployed("diagnose", code=1)["problems_count"] == 1
    assert "apps/web" in command("diagnose", "--service=apps/web", code=1)
    assert "apps/shop" in deployed("diagnose", "--service=apps/shop", code=1)["blocked"]


def test_diagnose_blames_nothing_on_what_it_may_not_read(deployed, memory):
    def refuse(request):
        if re.search("secrets|roles|rolebindings|webhookconfigurations", request):
            raise Failure(403, 'User "viewer" cannot list resource')

    memory.add_service("web", "192.0.2.1", on=["work-1"])
    memory.add_service("stray", "198.51.100.1", on=["work-1"])
    expected = deployed("diagnose", code=1)
    memory.rest.before_request = refuse
    found = deployed("diagnose", code=1)
    assert "Secret" in found["not_checked"]
    assert found["config_source"] == "defaults"
    differing = {field for field in expected if found[field] != expected[field]}
    assert differing == {"not_checked", "config_source", "rules", "rules_count"}


@pytest.mark.parametrize("name", ["my values.yaml", "it's $HOME;.yaml", "~/my values.yaml"])
def test_the_suggested_helm_command_names_the_file(command, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / name.removeprefix("~/")
    path.write_text("speaker: {logLevel: debug}")
    words = shlex.split(command("render", "--config", name, code=1).split("`")[1])
    assert words[-3:] == ["|", "metallb-charm", "import"]
    assert (words[-5], tmp_path / words[-4]) == ("-f", path)


def test_a_pipeline_can_fail_on_a_warning_or_on_drift(memory, serving, command):
    memory.add_service("local", "192.0.2.2", on=["work-2"], local=True)
    serving.config({"iprange": "192.0.2.1-192.0.2.9"})
    assert command("preview", "--strict", "--exit-code").startswith("Accepted\n")
    assert "apps/local" in command("preview", "--without-nodes", "work-2")
    command("preview", "--without-nodes", "work-2", "--strict", code=1)
    memory.delete(memory.all("L2Advertisement")[0])
    command("preview")
    command("preview", "--exit-code", code=1)


def test_terraform_variables_give_the_name_the_options_and_the_constraints(command, tmp_path):
    config = {"iprange": "192.0.2.0/28", "tolerations": "dedicated", "keep-on-removal": True}
    variables = {"model_uuid": "x", "config": config, "constraints": "tags=edge=true"}
    for more, name in (({}, "metallb"), ({"app_name": "lb"}, "lb")):
        (tmp_path / "a.tfvars.json").write_text(json.dumps(variables | more))
        assert speakers(command, "--config=a.tfvars.json") == ["edge"]
        assert f"name: metallb-{name}\n" in command("render", "--config=a.tfvars.json")


def test_diagnose_has_a_way_to_every_service(memory, serving, command):
    for number in range(2, 14):
        where = {"namespace": f"team-{number % 2}", "on": [f"work-{1 + number % 2}"], "local": True}
        memory.add_service(f"s{number}", f"192.0.2.{number}", **where)
    assert "and 3 more; filter by namespace" in serving.action("diagnose").report
    assert command("diagnose").count("192.0.2.") == 13
    assert command("diagnose", "--namespace=team-0").count("192.0.2.") == 6
    assert serving.action("diagnose", pool="net-metallb").report.count("192.0.2.") == 13
    of_node = serving.action("diagnose", node="work-2", namespace="team-1").data
    assert (of_node["services_count"], {p["node"] for p in of_node["pods"]}) == (6, {"work-2"})
    assert serving.action("diagnose", node="work-2", namespace="team-0").data["services"] == []
    for name in ("namespace", "pool", "node"):
        assert f"no {name} is named 'x'" in serving.action("diagnose", **{name: "x"}).failure


def test_a_file_of_nodes_says_which_label_takes_one_out(command, tmp_path):
    named = [node("one", {"kubernetes.io/hostname": "first"}), node("two")]
    (tmp_path / "nodes").write_text(yaml.dump({"kind": "List", "items": named}))
    given = ("preview", "--nodes=nodes", "--config=iprange=192.0.2.1-192.0.2.9")
    assert '"first"' in command(*given, "--config=maintenance-nodes=one")
    assert "no node is named" in command(*given, "--config=maintenance-nodes=three", code=1)
