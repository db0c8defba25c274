"""What can be checked of the Juju back end without Juju: its calls fit the real signatures."""

import inspect
import json
from pathlib import Path
from unittest.mock import MagicMock, create_autospec

from juju.action import Action
from juju.application import Application
from juju.model import Model
from juju.unit import Unit
from pytest_operator.plugin import OpsTest

from . import drivers
from .drivers import JubilantDriver, JujuDriver, LabDriver


def methods(driver):
    found = inspect.getmembers(driver, inspect.iscoroutinefunction)
    return {name: inspect.signature(method) for name, method in found if not name.startswith("_")}


def test_all_back_ends_offer_the_same():
    assert methods(JujuDriver) == methods(JubilantDriver) == methods(LabDriver)


async def test_every_call_fits_libjuju_and_pytest_operator(monkeypatch):
    # spec_set refuses an attribute that the real class lacks, and a call that it would not take.
    ops_test, model, application, unit = (
        create_autospec(real, spec_set=True, instance=True)
        for real in (OpsTest, Model, Application, Unit)
    )
    real_action = Action("1", MagicMock())  # an instance, since the constructor sets `results`
    assert real_action.results == {}
    action = create_autospec(real_action, spec_set=True)
    ops_test.model, model.applications, application.units = model, {"metallb": application}, [unit]
    unit.run_action.return_value = action.wait.return_value = action
    unit.workload_status_message = "fine"
    action.status, action.results = "completed", {"json": '{"count": 1}'}
    driver = JujuDriver(ops_test, None, Path("/metallb.charm"))

    await driver.deploy({"node-selector": "a=b"}, constraints="tags=c=d")
    await driver.config({"log-level": "debug"}, expect="blocked")
    assert await driver.run("preview", config="{}") == {"count": 1}
    await driver.scale(2)
    assert await driver.messages() == ["fine"]
    await driver.remove()

    called = {"deploy", "config", "run", "scale", "messages", "remove"}
    assert set(methods(JujuDriver)) == called | {"integrate", "remove_consumer", "restore"}
    flags = ("--trust", "--config=node-selector=a=b", "--constraints=tags=c=d")
    ops_test.juju.assert_awaited_once_with(
        "deploy", "/metallb.charm", "metallb", *flags, check=True
    )
    assert [call.kwargs["status"] for call in model.wait_for_idle.await_args_list] == [
        "active",
        "blocked",
        "active",
    ]
    for awaited in (
        application.set_config,
        application.scale,
        model.set_config,
        model.remove_application,
    ):
        awaited.assert_awaited_once()

    relation = {"endpoint": "metrics-endpoint", "application-data": {"scrape_jobs": "[]"}}
    ops_test.juju.return_value = 0, json.dumps({"cos/0": {"relation-info": [relation]}}), ""
    assert await driver.integrate("metrics-endpoint", "cos") == {"scrape_jobs": "[]"}
    assert model.wait_for_idle.await_args_list[3].kwargs["raise_on_error"] is False
    await driver.remove_consumer("cos")
    model.integrate.assert_awaited_once_with("metallb:metrics-endpoint", "cos")

    scripts = []
    monkeypatch.setattr(drivers, "run_script", lambda script, _: scripts.append(script))
    action.results = {"script": "juju config metallb log-level=info"}
    await driver.restore(7)
    unit.run_action.assert_awaited_with("history", restore=7)
    assert scripts == [action.results["script"]]
