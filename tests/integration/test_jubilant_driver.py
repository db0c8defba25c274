"""What can be checked of the Jubilant back end without Juju: its commands, and how it waits."""

import copy
import json
import subprocess
import time
from pathlib import Path

import jubilant
import pytest

from .drivers import JubilantDriver


def unit(level="active", agent="idle", message="", *, leader=True):
    workload = {"current": level, "message": message}
    return {"workload-status": workload, "juju-status": {"current": agent}, "leader": leader}


def status(*units):
    charm = {"charm": "local:metallb-0", "charm-origin": "local", "charm-name": "metallb"}
    named = {f"metallb/{number}": each for number, each in enumerate(units)}
    application = {**charm, "charm-rev": 0, "exposed": False, "units": named}
    model = {"name": "net", "type": "caas", "controller": "k8s", "cloud": "k8s"}
    applications = {"metallb": application} if units else {}
    return {"model": model, "machines": {}, "applications": applications}


class Client:
    """Answers in place of the `juju` program. The last of the statuses repeats."""

    def __init__(self):
        self.commands, self.statuses, self.task = [], [], {}
        self.version = "4.0.0"
        self.databags = {}  # of one relation, by the application that wrote each

    def run(self, command, **_):
        if command[1:2] == ["status"]:
            answer = self.statuses.pop(0) if self.statuses[1:] else self.statuses[0]
            answer["model"]["version"] = self.version
        else:
            self.commands.append(" ".join(command))
            answer = {"metallb/0": {"id": "1", **self.task}}
        if command[1:2] == ["show-unit"]:
            answer = self.show_unit(command[2])
        return subprocess.CompletedProcess(command, 0, json.dumps(answer), "")

    def show_unit(self, name):
        """The unit's own side of the relation on Juju 4, and the other side on Juju 3."""
        own = name.partition("/")[0]
        (other,) = self.databags.keys() - {own}
        data = self.databags[own if self.version.startswith("4.") else other]
        relation = {"endpoint": "metrics-endpoint", "application-data": data}
        return {name: {"relation-info": [relation]}}


@pytest.fixture
def client(monkeypatch):
    client = Client()
    monkeypatch.setattr(subprocess, "run", client.run)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    return client


@pytest.fixture
def driver(client):
    return JubilantDriver(jubilant.Juju(cli_binary="no-juju"), None, Path("/metallb.charm"))


async def test_each_change_waits_for_its_outcome(client, driver):
    client.statuses = [status(), status(unit(agent="executing")), status(unit())]
    await driver.deploy({"node-selector": "a=b"}, constraints="tags=c=d")
    assert len(client.statuses) == 1

    client.statuses = [status(unit())] * 20 + [status(unit("blocked"))]
    await driver.config({"node-selector": ""}, expect="blocked")
    assert len(client.statuses) == 1

    two = status(unit(message="standby", leader=False), unit(message="fine"))
    client.statuses = [status(unit())] * 20 + [two]
    await driver.scale(2)
    assert await driver.messages() == ["fine", "standby"]

    client.statuses = [two] * 20 + [status()]
    await driver.remove()
    assert len(client.statuses) == 1

    assert [command.removeprefix("no-juju ") for command in client.commands] == [
        "model-config update-status-hook-interval=60m",
        "deploy /metallb.charm metallb --config node-selector=a=b --constraints tags=c=d --trust",
        "config metallb node-selector=",
        "scale-application metallb 2",
        "remove-application --no-prompt metallb",
    ]


async def test_a_failed_hook_ends_the_wait(client, driver):
    client.statuses = [status(unit("error"))]
    with pytest.raises(jubilant.WaitError):
        await driver.deploy({})


async def test_an_action_gives_its_json_unless_it_failed(client, driver):
    client.task = {"status": "completed", "results": {"json": '{"count": 1}'}}
    assert await driver.run("preview", config="{}") == {"count": 1}
    assert "metallb/leader preview --wait 300s --params" in client.commands[-1]
    client.task["status"] = "failed"
    assert await driver.run("reconcile") is None


async def test_a_restore_runs_the_actions_script(client, driver):
    client.statuses = [status(unit())]
    client.task = {"status": "completed", "results": {"script": "juju config metallb"}}
    await driver.restore(7)
    assert client.commands[-2].startswith("no-juju run --format json metallb/leader history")
    assert client.commands[-1] == "sh"


@pytest.mark.parametrize(("version", "shown"), [("3.6.12", "cos/0"), ("4.0.5", "metallb/0")])
async def test_a_consumer_is_deployed_related_and_removed(client, driver, version, shown):
    client.version = version
    both = status(unit())
    both["applications"]["cos"] = both["applications"]["metallb"] | {
        "application-status": {"current": "active"},
        "units": {"cos/0": unit()},
    }
    failing = copy.deepcopy(both)
    failing["applications"]["cos"]["units"]["cos/0"] = unit("error")
    client.statuses = [both] * 4 + [failing] * 2 + [both]
    client.databags = {"metallb": {"scrape_jobs": "[]"}, "cos": {"event": "{}"}}
    assert await driver.integrate("metrics-endpoint", "cos") == {"scrape_jobs": "[]"}
    client.statuses = [both] * 20 + [status(unit())]
    await driver.remove_consumer("cos")
    assert len(client.statuses) == 1
    assert [command.removeprefix("no-juju ") for command in client.commands[1:]] == [
        "deploy cos --channel 2/stable --trust",
        "integrate metallb:metrics-endpoint cos",
        f"show-unit {shown} --format=json",
        "remove-application --no-prompt cos",
    ]
