"""The charm in Scenario, on the in-memory cluster."""

import base64
import json
import re
from dataclasses import replace
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import yaml
from ops import testing
from ops.hookcmds import Goal, GoalState

from charm import MetallbCharm
from lab.hooks import CHECKOUT
from metallb_charm import bundle
from metallb_charm.kube.objects import labels, owner_references
from metallb_charm.metallb.kinds import in_creation_order

from ..lab.helpers import HOME, RANGE, in_home
from ..samples import OWNER, pool, resource

PAUSE, LONGEST_WAIT = 5, 20  # seconds: the timer's first, and the most that a hook may wait
MODEL = testing.Model(OWNER.model, uuid="5a1f0c52-7d43-4b0e-9c55-2f6d1e8a7b30")


class Answer(NamedTuple):
    """What an action gave."""

    report: str
    data: dict
    failure: str


class FakeTimer:
    """The real one is a process, which the lab tests."""

    reason, pace = None, None

    @property
    def is_set(self):
        return self.reason is not None

    def set(self, reason, pace):
        self.reason, self.pace = reason, pace

    def cancel(self):
        self.reason, self.pace = None, None


class Deployed:
    """One unit. `writes` and `started` are of the last hook or action, and its wakes."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.folder = None  # the charm's, where it is to last from hook to hook
        self.state = testing.State(leader=True, model=MODEL)
        self.writes, self.started, self.log = [], [], []
        self.results = {}  # of the last action
        self.timer = FakeTimer()
        self.patience = 55  # seconds for which a change that is under way is followed
        self.statuses = []  # each that was set, in order
        self.seconds = []  # that each hook took

    @property
    def level(self):
        return self.state.unit_status.name

    @property
    def message(self):
        """As `juju status` shows it."""
        return self.state.unit_status.message

    @property
    def whole_message(self):
        """As the log has it."""
        logged = (line for line in self.log if line.startswith(f"{self.level}: "))
        return next(logged, self.message).removeprefix(f"{self.level}: ")

    def install(self, options=None):
        self.change(config={"iprange": RANGE, **(options or {})})
        self.hook("install")
        return self

    def config(self, options):
        self.change(config={**self.state.config, **options})
        self.hook("config_changed")

    def secret(self, **content):
        """Grant a Juju secret. Returns the option that names it."""
        secret = testing.Secret(content)
        self.change(secrets=[secret])
        return {"bgp-passwords": secret.id}

    def update_secret(self, **content):
        (secret,) = (replace(each, latest_content=content) for each in self.state.secrets)
        self.change(secrets=[secret])
        self.hook("secret_changed", secret)

    def scale_to_zero(self):
        """Returns Juju's binding, which stays."""
        binding = self.cluster.add_juju_binding(self.state.model.name, OWNER.application)
        self.change(planned_units=0)
        self.hook("remove")
        self.cluster.advance()
        return binding

    def remove(self):
        self.cluster.delete(self.scale_to_zero())
        self.cluster.advance()

    def change(self, **fields):
        """Change what Juju knows, and fire no hook."""
        self.state = replace(self.state, **fields)

    def hook(self, event="update_status", *arguments):
        self._run(lambda on: getattr(on, event)(*arguments))

    def action(self, name, **params):
        params = {param.replace("_", "-"): value for param, value in params.items()}
        results, failure = self._run(lambda on: on.action(name, params=params))
        self.results = results
        return Answer(results.get("report", ""), json.loads(results.get("json", "{}")), failure)

    def _run(self, event):
        cluster = self.cluster
        cluster.advance(0)
        writes, started = len(cluster.writes), len(cluster.kubelet.started)
        deadline, self.log = cluster.clock.monotonic() + self.patience, []
        self.statuses, self.seconds = [], []
        answer = self._dispatch(event)
        while self._is_under_way and cluster.clock.monotonic() + PAUSE < deadline:
            cluster.advance(PAUSE)
            self._dispatch(lambda on: on.update_status())
        self.writes = list(map(str, cluster.writes[writes:]))
        pods = cluster.kubelet.started[started:]
        self.started = [labels(pod).get("component", "other") for pod in pods]
        return answer

    @property
    def _is_under_way(self):
        """Only after a hook that has waited, as one does that changes a workload."""
        return self.timer.is_set and self.level == "maintenance" and self.seconds[0] >= PAUSE

    def _goal_state(self):
        """Scenario has only the number of planned units, so the lowest ones stay."""
        names = (f"{OWNER.application}/{number}" for number in range(self.state.planned_units))
        return GoalState(
            units=dict.fromkeys(names, Goal(status="active", since=None)), relations={}
        )

    def _dispatch(self, event):
        failure, start = "", self.cluster.clock.monotonic()
        with (
            testing.Context(MetallbCharm, **_description(), charm_root=self.folder) as context,
            patch("charm.Timer", lambda *_: self.timer),
            patch("ops.hookcmds.goal_state", self._goal_state),
        ):
            try:
                self.state = context.run(event(context.on), self.state)
            except testing.ActionFailed as failed:
                self.state, failure = failed.state, failed.message
        self.log = [line.message for line in context.juju_log] + self.log
        self.statuses += [*context.unit_status_history[1:], self.state.unit_status]
        self.seconds.append(self.cluster.clock.monotonic() - start)
        assert len(self.message) <= 120, self.message
        assert self.seconds[-1] <= LONGEST_WAIT or self.state.planned_units == 0, self.seconds
        return context.action_results or {}, failure


def password_in(memory, secret):
    return base64.b64decode(memory.get("Secret", secret, HOME)["data"]["password"]).decode()


def install_by_hand(memory, release="v0.16.1", prefix=""):
    """MetalLB as kubectl leaves it, with a pool. A prefix renames the workloads and their key."""
    text = json.dumps(bundle.objects(release))
    if prefix:
        text = text.replace('"secretName": "memberlist"', f'"secretName": "{prefix}memberlist"')
        text = re.sub('"value": "(memberlist|controller)"', rf'"value": "{prefix}\1"', text)
        text = text.replace('"app": "metallb"', f'"app": "{prefix}metallb"')
    for obj in in_creation_order(json.loads(text)):
        if obj["kind"] in ("DaemonSet", "Deployment"):
            obj["metadata"]["name"] = prefix + obj["metadata"]["name"]
        memory.apply(obj, "kubectl")
    memory.advance()
    for obj in (pool("theirs", "198.51.100.0/28"), resource("L2Advertisement", "theirs")):
        memory.apply(in_home(obj), "kubectl")


@cache
def _description():
    """Read once, and without the prose, since Scenario writes it all out again for every hook."""

    def bare(value):
        if not isinstance(value, dict):
            return value
        return {name: bare(item) for name, item in value.items() if name != "description"}

    files = {"meta": "metadata.yaml", "config": "config.yaml", "actions": "actions.yaml"}
    return {
        part: bare(yaml.safe_load((CHECKOUT / name).read_text())) for part, name in files.items()
    }


def tied(memory):
    """Return the objects that have an owner reference to a ClusterRoleBinding."""
    found = memory.everything()
    return [o for o in found if any(p["kind"] == "ClusterRoleBinding" for p in owner_references(o))]
