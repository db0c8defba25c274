"""`metallb-charm` against the real API server and the real kubectl."""

import json

import pytest
import yaml

from lab.api import eventually
from lab.hooks import CHECKOUT
from lab.juju import SECRET_URI
from metallb_charm.cli.main import main

from ..samples import network, peer, resource
from .helpers import (
    EDGE_TAINT,
    HOME,
    RANGE,
    add_service,
    install,
    settled,
    snapshot,
    thing,
    wait_for_webhook,
)

RBAC = "rbac.authorization.k8s.io"


@pytest.fixture
def command(lab, capsys, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(lab.api.kubeconfig))

    def run(*arguments, code=0):
        assert main(arguments) == code
        printed = capsys.readouterr()
        return printed.out or printed.err

    return run


def test_kubectl_takes_what_render_prints(lab, command):
    config = [
        "--config",
        "speaker-node-selector=edge=true",
        "--config",
        f"tolerations={EDGE_TAINT}",
    ]
    config += [
        "--config",
        f"iprange={RANGE}",
        "--config",
        "speaker-pod-labels=a=y b=1e3 c=010 d=0o7",
    ]
    lab.kubectl("apply", "-f", "-", stdin=command("render", "--only", "manifest", *config))
    for workload in ("daemonset/speaker", "deployment/controller"):
        lab.kubectl("-n", HOME, "rollout", "status", workload)
    wait_for_webhook(lab)
    lab.kubectl("apply", "-f", "-", stdin=command("render", "--format", "json", *config))
    assert lab.nodes_with("speaker") == ["edge-1", "edge-2"]
    labels = lab.pods("speaker")[0]["metadata"]["labels"]
    assert [labels[key] for key in "abcd"] == ["y", "1e3", "010", "0o7"]
    assert lab.api.get("IPAddressPool", "metallb-metallb", HOME)


def test_preview_agrees_with_the_action_from_a_kubeconfig_and_from_files(
    lab, app, command, tmp_path
):
    install(app, constraints="tags=zone=a")
    lab.kubectl("cordon", "work-1")
    before = settled(lambda: snapshot(lab))
    expected = app.action("preview", config="tolerations: dedicated").data
    assert (expected["speaker"]["nodes"], expected["controller"]["nodes"]) == (
        ["edge-1", "work-1"],
        ["edge-1"],
    )
    del expected["truncated"]
    trial = [
        "preview",
        "--format=json",
        "--config=tolerations=dedicated",
        f"--config=iprange={RANGE}",
    ]
    assert json.loads(command(*trial)) == expected | {"config_source": "stored", "not_checked": ""}
    assert snapshot(lab) == before

    for form in ("yaml", "json"):
        (nodes := tmp_path / form).write_text(lab.kubectl("get", "nodes", "-o", form))
        found = json.loads(command(*trial, f"--nodes={nodes}", "--constraints=tags=zone=a"))
        assert found["controller"] == expected["controller"]
        assert found["speaker"]["excluded"] == expected["speaker"]["excluded"]
    assert "Held: no node can run" in command("preview", "--config=node-selector=a=b", code=1)


def bound_to(lab, *roles):
    """The flag for a kubeconfig whose user has these cluster roles and no others."""
    lab.add_namespace("people")
    path = lab.api.path("ServiceAccount", "default", "people") + "/token"
    token = lab.api.call("POST", path, {"spec": {}})["status"]["token"]
    for role in roles:
        binding = thing("ClusterRoleBinding", f"people-{role}", api_version=f"{RBAC}/v1")
        binding["roleRef"] = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
        binding["subjects"] = [{"kind": "ServiceAccount", "name": "default", "namespace": "people"}]
        lab.api.apply(binding)

    def may_list(what):
        headers = {"Authorization": f"Bearer {token}"}
        return lab.api.http.get(f"/api/v1/{what}?limit=1", headers=headers, auth=None).is_success

    eventually(lambda: may_list("nodes") and may_list("pods"), "the permissions")
    return f"--kubeconfig={lab.plane.write_kubeconfig(lab.plane.folder / 'reader', token)}"


def add_role(lab, name, **rule):
    rules = [{**rule, "verbs": ["get", "list"]}]
    lab.api.apply(thing("ClusterRole", name, api_version=f"{RBAC}/v1", rules=rules))


def test_a_token_that_reads_everything_lacks_only_the_dry_runs(lab, app, command):
    install(app, {"log-level": "debug"})
    add_role(lab, "reads-all", apiGroups=["*"], resources=["*"])
    trial = ["preview", "--format=json", "--config=speaker-node-selector=zone=a"]
    expected = json.loads(command(*trial))
    found = json.loads(command(*trial, bound_to(lab, "reads-all")))
    assert found["not_checked"] == "the API server's dry runs, which need the right to write"
    assert {**found, "not_checked": ""} == expected
    assert (found["config_source"], found["writes"]) == ("stored", ["DaemonSet speaker"])


def test_a_token_that_may_not_read_secrets(lab, app, command, tmp_path):
    app.secret = {"rack-a": "Zq9"}
    bgp = network(peer(passwordSecret={"name": "rack-a"}), resource("BGPAdvertisement", "out"))
    install(app, {"bgp-passwords": SECRET_URI, **bgp})
    app.integrate("metrics-endpoint", "prometheus")
    add_service(lab, "web", "192.0.2.1", on="work-1")
    lab.api.apply(yaml.safe_load((CHECKOUT / "examples" / "reader.yaml").read_text()))
    reader = bound_to(lab, "view", "metallb-reader")
    (whole := tmp_path / "config").write_text(yaml.safe_dump(app.options))

    assert "Would write: nothing" in command("preview", reader, f"--config={whole}")
    trial = ["preview", "--format=json", f"--config={whole}", "--config=log-level=debug"]
    trial += ["--without-nodes=work-2"]
    expected, found = json.loads(command(*trial)), json.loads(command(*trial, reader))
    assert all(words in found["not_checked"] for words in ("dry runs", "Secret", "ClusterRole"))
    for field in ("speaker", "writes", "deletions", "changes", "restarts", "services", "holds"):
        assert found[field] == expected[field]
    assert found["services"][0]["after"]["bgp"] == ["control", "work-1"]

    held = command("preview", reader, "--config=log-level=debug", code=1)
    assert "Starting from the defaults" in held
    assert "may not be read with this token" in held

    diagnosis = json.loads(command("diagnose", reader, "--format=json", "--service=apps/web"))
    assert [each["name"] for each in diagnosis["services"]] == ["apps/web"]


def test_a_token_that_may_not_read_the_pools_gets_no_answer(lab, app, command):
    install(app)
    groups, resources = ["", "apiextensions.k8s.io"], ["nodes", "customresourcedefinitions"]
    add_role(lab, "too-little", apiGroups=groups, resources=resources)
    reader = bound_to(lab, "view", "too-little")
    for name in ("preview", "diagnose"):
        assert 'in API group "metallb.io"' in command(name, reader, code=3)
