"""What a scenario may ask of Juju. Each call returns once the application has settled."""

import json
import os
import subprocess

import jubilant

from lab import client
from lab.cluster import node
from lab.juju import Application

APP = "metallb"
COS_CHANNEL = "2/stable"
SELDOM = {"update-status-hook-interval": "60m"}  # so that the charm has to wake itself


def published(shown, endpoint):
    """Our side of a relation, from the output of `juju show-unit`."""
    (unit,) = json.loads(shown).values()
    found = [each for each in unit.get("relation-info", []) if each["endpoint"] == endpoint]
    return next((each["application-data"] for each in found), {})


def run_script(script, model):
    """Run it as the manual says to, with the real `juju`."""
    environment = os.environ | ({"JUJU_MODEL": model} if model else {})
    subprocess.run(["sh"], input=script, text=True, env=environment, check=True)


class JujuDriver:
    """A real Juju, through pytest-operator."""

    def __init__(self, ops_test, api, charm):
        self.api = api
        self._ops_test = ops_test
        self._charm = charm

    @property
    def _application(self):
        return self._ops_test.model.applications[APP]

    async def deploy(self, config, constraints=""):
        await self._ops_test.model.set_config(SELDOM)
        # Through the CLI, since libjuju cannot parse a tag that holds an equals sign.
        flags = [f"--config={key}={value}" for key, value in config.items()]
        flags += [f"--constraints={constraints}"] if constraints else []
        await self._ops_test.juju("deploy", str(self._charm), APP, "--trust", *flags, check=True)
        await self._settle("active")

    async def config(self, changes, expect="active"):
        await self._application.set_config(changes)
        await self._settle(expect)

    async def run(self, action, **params):
        """An action's `json` result, or None if the action failed."""
        leader = await self._leader()
        finished = await (await leader.run_action(action, **params)).wait()
        return json.loads(finished.results["json"]) if finished.status == "completed" else None

    async def restore(self, number):
        """Go back to a config of `history`."""
        leader = await self._leader()
        finished = await (await leader.run_action("history", restore=number)).wait()
        run_script(finished.results["script"], self._ops_test.model_full_name)
        await self._settle("active")

    async def scale(self, count):
        await self._application.scale(count)
        await self._settle("active", wait_for_exact_units=count)

    async def integrate(self, endpoint, charm):
        """Deploy a consumer and relate it. Returns what MetalLB's charm tells it."""
        await self._ops_test.model.deploy(charm, channel=COS_CHANNEL, trust=True)
        await self._ops_test.model.integrate(f"{APP}:{endpoint}", charm)
        # Grafana's charm can fail a hook and then recover.
        await self._ops_test.model.wait_for_idle(
            apps=[charm], status="active", raise_on_error=False, timeout=900
        )
        await self._settle("active")
        # libjuju works only with Juju 3, which shows what the named unit was sent.
        _, shown, _ = await self._ops_test.juju(
            "show-unit", f"{charm}/0", "--format=json", check=True
        )
        return published(shown, endpoint)

    async def remove_consumer(self, charm):
        await self._ops_test.model.remove_application(charm, block_until_done=True, timeout=600)
        await self._settle("active")

    async def remove(self):
        await self._ops_test.model.remove_application(APP, block_until_done=True, timeout=600)

    async def messages(self):
        """Each unit's status message, the leader's first."""
        leader = await self._leader()
        units = sorted(self._application.units, key=lambda unit: unit.name != leader.name)
        return [unit.workload_status_message for unit in units]

    async def _leader(self):
        (leader,) = [u for u in self._application.units if await u.is_leader_from_status()]
        return leader

    async def _settle(self, status, **units):
        await self._ops_test.model.wait_for_idle(
            apps=[APP], status=status, idle_period=10, timeout=900, **units
        )


class JubilantDriver:
    """A real Juju, through its command line. Unlike libjuju, that works with Juju 4."""

    def __init__(self, juju, api, charm):
        self.api = api
        self._juju = juju
        self._charm = charm
        juju.model_config(SELDOM)

    async def deploy(self, config, constraints=""):
        pairs = dict(each.split("=", 1) for each in constraints.split())
        self._juju.deploy(self._charm, APP, config=config, constraints=pairs, trust=True)
        self._settle("active", 1)

    async def config(self, changes, expect="active"):
        self._juju.config(APP, changes)
        self._settle(expect, len(self._units()))

    async def run(self, action, **params):
        try:
            task = self._juju.run(f"{APP}/leader", action, params, wait=300)
        except jubilant.TaskError:
            return None
        return json.loads(task.results["json"])

    async def restore(self, number):
        task = self._juju.run(f"{APP}/leader", "history", {"restore": number}, wait=300)
        run_script(task.results["script"], self._juju.model)
        self._settle("active", len(self._units()))

    async def scale(self, count):
        self._juju.cli("scale-application", APP, str(count))
        self._settle("active", count)

    async def integrate(self, endpoint, charm):
        self._juju.deploy(charm, channel=COS_CHANNEL, trust=True)
        self._juju.integrate(f"{APP}:{endpoint}", charm)
        self._juju.wait(lambda status: jubilant.all_active(status, charm), timeout=900)
        self._settle("active", len(self._units()))
        # Juju 3 shows what the named unit was sent, and Juju 4 what its side wrote.
        status = self._juju.status()
        side = charm if status.model.version.startswith("3.") else APP
        unit = min(status.get_units(side))
        return published(self._juju.cli("show-unit", unit, "--format=json"), endpoint)

    async def remove_consumer(self, charm):
        self._juju.remove_application(charm)
        self._juju.wait(lambda status: charm not in status.apps, timeout=600)
        self._settle("active", len(self._units()))

    async def remove(self):
        self._juju.remove_application(APP)
        self._juju.wait(lambda status: APP not in status.apps, timeout=600)

    async def messages(self):
        units = sorted(self._units(), key=lambda unit: not unit.leader)
        return [unit.workload_status.message for unit in units]

    def _units(self):
        return self._juju.status().get_units(APP).values()

    def _settle(self, level, count):
        def is_settled(status):
            levels = [unit.workload_status.current for unit in status.get_units(APP).values()]
            return levels == [level] * count and jubilant.all_agents_idle(status, APP)

        def has_failed(status):
            return jubilant.any_error(status, APP)  # a consumer can fail a hook and then recover

        # Ten times in a row, since the status from before a change lingers until its hook starts.
        self._juju.wait(is_settled, error=has_failed, successes=10, timeout=900)


class LabDriver:
    """The lab's stand-in for Juju."""

    def __init__(self, lab):
        lab.add_nodes(node("one"), node("two"), node("three"))
        self.api = lab.api
        self._application = Application(lab, APP, has_juju_exec=True)

    async def deploy(self, config, constraints=""):
        self._application.deploy(config, constraints=constraints)
        self._expect("active")

    async def config(self, changes, expect="active"):
        self._application.config(changes)
        self._expect(expect)

    async def run(self, action, **params):
        run = self._application.action(action, **params)
        return None if run.failure else run.data

    async def restore(self, number):
        script = self._application.action("history", restore=number).results["script"]
        await self.config(client.options_set_by(script))

    async def scale(self, count):
        self._application.scale(count)
        self._expect("active")

    async def integrate(self, endpoint, charm):
        relation = self._application.integrate(endpoint, charm)
        self._expect("active")
        return relation.ours

    async def remove_consumer(self, charm):
        (relation,) = [each for each in self._application.relations if each.remote == charm]
        self._application.remove_relation(relation)
        self._expect("active")

    async def remove(self):
        self._application.remove()

    async def messages(self):
        return [unit.status[1] for unit in self._application.units.values()]

    def _expect(self, status):
        self._application.settle()
        found = [unit.status for unit in self._application.units.values()]
        assert {level for level, _ in found} == {status}, found
