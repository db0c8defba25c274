"""Hook commands that fail, their limits, and what differs on Juju 4."""

import json

import pytest

from lab.juju import SECRET_URI
from monitoring import DASHBOARD, METRICS

from ..samples import network, peer
from .helpers import HOME, assert_active, assert_held, install, speaker

VANISHED = 'saas application "prometheus" not found'
TEMPORARY = (
    'getting cluster client: namespaces "net" is forbidden',
    'cannot access "d0vq3l7mp25c7b9ha4og-1"',
    'creating a token: serviceaccounts "unit-metallb-0" not found',
)
LASTING = (
    "permission denied",
    f'cannot read secret "{SECRET_URI}": "metallb/0" is not allowed to read this secret',
    f'secret "{SECRET_URI}" not found',
)


def logged(run):
    return "\n".join(call[-1] for call in run.arguments_of("juju-log"))


def test_without_goal_state_no_hook_fails_and_nothing_is_deleted(lab, app):
    install(app)
    relation = app.integrate(METRICS, "prometheus")
    app.errors = {"goal-state": VANISHED}
    app.remove_relation(relation)
    broken = app.history[-1]
    app.start_dying()
    for run in (broken, app.hook("remove")):
        assert run.writes == []
        assert VANISHED in logged(run)
    assert speaker(lab)

    app.hook()
    assert_active(app)
    assert not lab.api.get("Secret", "metallb-scraper", HOME)


def test_a_relation_that_cannot_be_written_is_left_to_the_next_hook(app):
    install(app)
    for error in ("permission denied", "cannot write relation settings"):
        app.errors = {"relation-set": error}
        relation = app.integrate(DASHBOARD, "grafana")
        assert_active(app)
        assert f"{relation} is not up to date" in logged(app.history[-1])
    app.errors = {}
    app.hook()
    assert "dashboards" in relation.ours


def test_only_a_missing_grant_or_secret_blocks(app):
    app.secret = {"rack": "first"}
    install(app, network(peer(passwordSecret={"name": "rack"})) | {"bgp-passwords": SECRET_URI})
    for error in TEMPORARY:
        app.errors = {"secret-get": error}
        run = app.hook()
        assert (app.status[0], run.writes) == ("waiting", [])
        assert "grant" not in app.status[1]
        assert error in logged(run)
    for error in LASTING:
        app.errors = {"secret-get": error}
        assert_held(app, app.hook(), f"`juju grant-secret {SECRET_URI} metallb`")


def test_juju_4_changes_nothing_but_the_unit_to_show(app):
    install(app)
    app.juju_version = "4.0.5"
    assert app.hook().writes == []  # so the record has no `trust` either
    assert_active(app)
    for action in ("preview", "diagnose", "list-images"):
        run = app.action(action)
        assert not run.failure
        assert "not an option" not in run.results["report"]
    assert "trust: is not an option" in app.action("preview", config="trust=true").failure

    relation = app.integrate(DASHBOARD, "grafana")
    relation.theirs["event"] = json.dumps({"errors": "cannot parse"})
    app.relation_hook(relation, "changed")
    assert app.status[1].endswith("see `juju show-unit grafana/0`")


def test_no_message_is_too_long_for_a_hook_command(app):
    app.provision({"bgp-passwords": SECRET_URI})
    # Linux takes 128 KiB in one argument, and no NUL. ops counts characters, and only in logs.
    app.errors = {"secret-get": f"first \0 {'é' * 200_000} last"}
    run = app.action("reconcile")
    assert app.status[0] == "waiting"
    for text in (run.failure, logged(run)):
        assert "first" in text
        assert "last" in text
    assert run.data["status"] == "waiting"


@pytest.mark.parametrize(("version", "leader"), [("3.6.12", 1), ("4.0.16", 0)])
def test_a_leader_that_is_scaled_away_leaves_the_scrapers_token(lab, app, version, leader):
    app.juju_version = version
    install(app)
    app.scale(2)
    app.leader = leader
    app.integrate(METRICS, "prometheus")
    token = lab.api.get("Secret", "metallb-scraper", HOME)["metadata"]["uid"]
    app.scale(1)
    assert list(app.units) == [1 - leader]
    assert lab.api.get("Secret", "metallb-scraper", HOME)["metadata"]["uid"] == token

    app.remove_relation(app.relations[0])
    assert not lab.api.get("Secret", "metallb-scraper", HOME)
