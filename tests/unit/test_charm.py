"""The Juju side, in Scenario. Whatever needs Kubernetes is tested on the lab."""

import json
import socket

import pytest
from ops import testing

from charm import MetallbCharm

LIFECYCLE = [
    "install",
    "leader_elected",
    "config_changed",
    "start",
    "upgrade_charm",
    "update_status",
]


@pytest.fixture(autouse=True)
def closed_port(tmp_path, monkeypatch):
    """A kubeconfig for a port of ours on which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        kubeconfig = {
            "current-context": "c",
            "clusters": [
                {"name": "c", "cluster": {"server": f"http://127.0.0.1:{unused.getsockname()[1]}"}}
            ],
            "users": [{"name": "c", "user": {"token": "t"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        }
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        monkeypatch.setattr("metallb_charm.kube.client._RETRY_PAUSES", ())
        yield tmp_path / "config"


@pytest.fixture
def context():
    return testing.Context(MetallbCharm)


@pytest.mark.parametrize("event", LIFECYCLE)
def test_bad_config_blocks_in_every_hook(context, event):
    state = testing.State(leader=True, config={"node-selector": "edge"})
    after = context.run(getattr(context.on, event)(), state)
    assert after.unit_status.name == "blocked"
    assert after.unit_status.message.startswith("node-selector: 'edge' is not a pair")
    assert after.app_status == after.unit_status
    assert not after.deferred


@pytest.mark.parametrize("event", LIFECYCLE)
def test_an_unreachable_cluster_is_never_active(context, event):
    state = testing.State(leader=True, unit_status=testing.ActiveStatus("stale"))
    after = context.run(getattr(context.on, event)(), state)
    assert after.unit_status.name == "waiting"
    assert "Kubernetes API" in after.unit_status.message


def test_missing_credentials_block(context, closed_port):
    closed_port.unlink()
    after = context.run(context.on.install(), testing.State(leader=True))
    assert after.unit_status.message.startswith("no usable Kubernetes credentials")


def test_a_non_leader_stands_by(context):
    after = context.run(context.on.config_changed(), testing.State(config={"iprange": "bad"}))
    assert after.unit_status == testing.ActiveStatus("standby; the leader manages MetalLB")


def test_a_secret_that_is_not_granted_blocks(context):
    uri = testing.Secret({"key": "value"}).id
    after = context.run(
        context.on.start(), testing.State(leader=True, config={"bgp-passwords": uri})
    )
    assert f"`juju grant-secret {uri} metallb`" in after.unit_status.message


@pytest.mark.parametrize(
    ("event", "planned", "keep", "tries"),
    [
        ("remove", 0, False, True),
        ("remove", 1, False, False),
        ("remove", 0, True, False),
        ("stop", 0, False, False),
    ],
)
def test_only_the_last_removal_goes_to_the_cluster(context, event, planned, keep, tries):
    state = testing.State(planned_units=planned, config={"keep-on-removal": keep})
    context.run(getattr(context.on, event)(), state)
    assert any("not fully removed" in line.message for line in context.juju_log) == tries


def test_list_images_needs_no_cluster_and_leaves_the_status(context):
    config = {"image-registry": "m.example", "metallb-release": "0.15.3"}
    state = testing.State(leader=True, config=config, unit_status=testing.ActiveStatus("as it was"))
    after = context.run(context.on.action("list-images"), state)
    images = ["m.example/metallb/controller:v0.15.3", "m.example/metallb/speaker:v0.15.3"]
    assert context.action_results["report"].splitlines() == images
    assert json.loads(context.action_results["json"])["images"] == images
    assert after.unit_status == state.unit_status


@pytest.mark.parametrize(
    ("action", "params", "words"),
    [
        ("preview", {"config": "node-selector=a=b"}, "config: must be a YAML map"),
        ("preview", {"config": "iprange: 192.0.2.1/24"}, "iprange: "),
        ("preview", {}, "Kubernetes API"),
        ("diagnose", {}, "Kubernetes API"),
        ("reconcile", {"force": True}, "Kubernetes API"),
    ],
)
def test_an_action_fails_with_the_reason(context, action, params, words):
    with pytest.raises(testing.ActionFailed) as failure:
        context.run(context.on.action(action, params=params), testing.State(leader=True))
    assert words in failure.value.message
