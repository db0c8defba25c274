"""A stand-in for Juju: it makes the objects that Juju makes, and fires hooks in Juju's order."""

import re
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import yaml

from . import relations
from .api import Obj, eventually
from .cluster import Cluster
from .credentials import Credentials
from .hooks import CHECKOUT, Run, Unit
from .relations import Relation

SECRET_URI = "secret:d0vq3l7mp25c7b9ha4og"  # noqa: S105 - an address, not a password
_LONG_HOOK_SECONDS = 10  # one that took this long has probably given up waiting for pods
_SECRET_KEY = re.compile(r"[a-z](-?[a-z0-9]){2,}")
_RBAC = "rbac.authorization.k8s.io"
_EVERYTHING = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
_UNTRUSTED = {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list"]}


class HookFailed(Exception):
    """A hook exited with an error, which Juju would show as the unit's `error` status."""


class Application:
    """One application of a charm in one model. update-status fires only when it is asked to.

    With `has_juju_exec` the charm can wake itself, at moments of its own. Without it, nothing runs
    between two calls, and a call follows a change that outlasts its hook for `patience` seconds.
    """

    def __init__(
        self,
        lab: Cluster,
        name: str = "metallb",
        model: str = "net",
        charm: Path = CHECKOUT,
        *,
        has_juju_exec: bool = False,
    ) -> None:
        self.lab, self.name, self.model, self.charm = lab, name, model, charm
        self.options: dict[str, object] = {}
        self.units: dict[int, Unit] = {}
        self.leader = 0
        self.environment: dict[str, str] = {}  # for every hook, such as a model's proxy settings
        self.juju_version = "3.6.12"
        self.errors: dict[str, str] = {}  # hook commands that fail, with what each prints
        self.patience = 0 if has_juju_exec else 55
        self.history: list[Run] = []
        self.wakes: list[Run] = []  # what `juju-exec` ran
        self._has_juju_exec = has_juju_exec
        self.relations: list[Relation] = []
        self._model_uuid = str(uuid.uuid4())  # Prometheus charms refuse other versions
        self._dying: set[int] = set()
        self._folder = Path(tempfile.mkdtemp(dir=lab.plane.folder))
        self._credentials = Credentials(lab.plane, self._folder)
        self._secret: Mapping[str, str] | None = None
        self._defaults = _defaults_of(charm)

    @property
    def status(self) -> tuple[str, str]:
        """The leader's status and message."""
        return self.units[self.leader].status

    @property
    def secret(self) -> Mapping[str, str] | None:
        """The user's secret, or None while it is not granted. As with a grant, no hook fires."""
        return self._secret

    @secret.setter
    def secret(self, content: Mapping[str, str] | None) -> None:
        for key in content or {}:
            if not _SECRET_KEY.fullmatch(key):
                raise ValueError(f"Juju refuses the secret key {key!r}")
        self._secret = content

    def deploy(
        self,
        config: Mapping[str, object] | None = None,
        *,
        trust: bool = True,
        constraints: str = "",
    ) -> list[Run]:
        """`juju deploy`."""
        self.provision(config, trust=trust, constraints=constraints)
        return self._fire("install", "leader-elected", "config-changed", "start")

    def provision(
        self,
        config: Mapping[str, object] | None = None,
        *,
        trust: bool = True,
        constraints: str = "",
    ) -> None:
        """Make what Juju makes before the first hook."""
        self.options = dict(config or {})
        self.lab.add_namespace(self.model)
        account = self.lab.api.apply(self._object("v1", "ServiceAccount", self.name))
        request = {"spec": {"expirationSeconds": 86400}}
        path = self.lab.api.path(account["kind"], self.name, self.model) + "/token"
        token = self.lab.api.call("POST", path, request)["status"]["token"]
        self._credentials.issue(token, self.model)
        self.set_trust(trust=trust)
        self.set_constraints(constraints)
        self.units, self.leader = {0: self._new_unit(0)}, 0

    def connect_through(self, url: str) -> None:
        """Send the charm's requests to a proxy, or with "" straight to the API server."""
        self._credentials.proxy_url = url

    def set_trust(self, *, trust: bool) -> None:
        """Change the charm's permissions. No hook fires."""
        name = f"{self.model}-{self.name}"
        rules = [_EVERYTHING if trust else _UNTRUSTED]
        self.lab.api.apply(self._object(f"{_RBAC}/v1", "ClusterRole", name, rules=rules))
        role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name}
        subjects = [{"kind": "ServiceAccount", "name": self.name, "namespace": self.model}]
        self.lab.api.apply(
            self._object(f"{_RBAC}/v1", "ClusterRoleBinding", name, roleRef=role, subjects=subjects)
        )
        headers = {"Authorization": f"Bearer {self._credentials.token}"}
        eventually(
            lambda: (
                self.lab.api.http.get(
                    "/api/v1/nodes?limit=1", headers=headers, auth=None
                ).is_success
                == trust
            ),
            "the permissions to change",
        )

    def set_constraints(self, constraints: str) -> None:
        """Write the charm's own StatefulSet, for constraints such as `tags=a=b|c,^d=e`."""
        tests = []
        for tag in filter(None, constraints.removeprefix("tags=").split(",")):
            key, value = tag.split("=")
            operator = "NotIn" if key.startswith("^") else "In"
            tests.append({"key": key.lstrip("^"), "operator": operator, "values": value.split("|")})
        pod: Obj = {
            "nodeSelector": {"kubernetes.io/arch": "amd64"},
            "containers": [{"name": "charm", "image": "charm-base"}],
        }
        if tests:
            required = {"nodeSelectorTerms": [{"matchExpressions": tests}]}
            pod["affinity"] = {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
            }
        labels = {"app.kubernetes.io/name": self.name}
        spec = {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }
        self.lab.api.apply(self._object("apps/v1", "StatefulSet", self.name, spec=spec))

    def config(self, changes: Mapping[str, object]) -> Run:
        """`juju config`. None resets an option."""
        self.options = {k: v for k, v in {**self.options, **changes}.items() if v is not None}
        runs = {unit: self.hook("config-changed", unit) for unit in self.units}
        return runs[self.leader]

    def refresh(self) -> list[Run]:
        """`juju refresh`, or any other replacement of the leader's pod."""
        stopped = self._fire("stop")
        self.units[self.leader].end()
        self._defaults = _defaults_of(self.charm)
        self.units[self.leader] = self._new_unit(self.leader)
        return stopped + self._fire("upgrade-charm", "config-changed", "start")

    def integrate(self, endpoint: str, remote: str) -> Relation:
        """`juju integrate`."""
        relation = Relation(endpoint, len(self.history), remote)  # a number that never recurs
        self.relations.append(relation)
        for unit in self.units:
            self.relation_hook(relation, "created", unit)
        return relation

    def remove_relation(self, relation: Relation) -> None:
        """`juju remove-relation`. Juju still lists a relation in its last hook."""
        for unit in self.units:
            self.relation_hook(relation, "broken", unit)
        self.relations.remove(relation)

    def relation_hook(self, relation: Relation, event: str, unit: int | None = None) -> Run:
        """Fire a hook such as `changed`, on the leader unless a unit is named."""
        path = f"hooks/{relation.endpoint}-relation-{event}"
        return self._dispatch(path, unit, relation.variables, None, None)

    def scale(self, count: int) -> None:
        """`juju scale-application`. Juju 3 takes the highest units away, and Juju 4 the lowest."""
        staying_first = sorted(self.units, reverse=self.juju_version.startswith("4."))
        self._dying = set(staying_first[count:])
        for unit in sorted(self._dying, reverse=True):
            for relation in self.relations:
                self.relation_hook(relation, "broken", unit)
            self._fire("stop", "remove", unit=unit)
            self.units[unit].end()
            del self.units[unit]
        self._dying = set()
        if self.leader not in self.units:
            self.leader = min(self.units, default=0)
            self._fire(*["leader-elected"] * bool(self.units))
        while len(self.units) < count:
            unit = max(self.units, default=-1) + 1
            self.units[unit] = self._new_unit(unit)
            elected = ["leader-elected"] * (unit == self.leader)
            self._fire("install", *elected, "config-changed", "start", unit=unit)

    def remove(self) -> None:
        """`juju remove-application`. Juju then deletes its objects, and those it labelled."""
        self.scale(0)
        self.lab.api.delete(self._object("apps/v1", "StatefulSet", self.name))
        for kind in ("CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding"):
            for obj in self.lab.api.list(kind, labels=f"app.juju.is/created-by={self.name}"):
                self.lab.api.delete(obj)
        for kind in ("ClusterRoleBinding", "ClusterRole"):
            self.lab.api.delete(self._object(f"{_RBAC}/v1", kind, f"{self.model}-{self.name}"))

    def start_dying(self) -> None:
        """Mark every unit as dying, for a test that runs `remove` itself."""
        self._dying = set(self.units)

    def hook(
        self,
        name: str = "update-status",
        unit: int | None = None,
        on_start: Callable[[int], None] | None = None,
    ) -> Run:
        """Fire one hook, on the leader unless a unit is named."""
        secret = {"JUJU_SECRET_ID": SECRET_URI} if name.startswith("secret-") else {}
        return self._dispatch(f"hooks/{name}", unit, secret, None, on_start)

    def action(
        self,
        name: str,
        unit: int | None = None,
        on_start: Callable[[int], None] | None = None,
        **params: object,
    ) -> Run:
        """`juju run`."""
        variables = {"JUJU_ACTION_NAME": name, "JUJU_ACTION_UUID": "1"}
        return self._dispatch(f"actions/{name}", unit, variables, params, on_start)

    def settle(self, seconds: float = 400) -> tuple[str, str]:
        """Wait, and fire nothing, until the leader is active or blocked."""
        eventually(lambda: self.status[0] in ("active", "blocked"), "the unit to settle", seconds)
        if failed := [run.output for run in self.wakes if run.exit_code and run.commands]:
            raise HookFailed(f"a wake failed, which Juju would not show:\n{failed[0]}")
        return self.status

    def _fire(self, *hooks: str, unit: int | None = None) -> list[Run]:
        return [self.hook(name, unit) for name in hooks]

    def _dispatch(
        self,
        path: str,
        unit: int | None,
        variables: Mapping[str, str],
        params: Mapping[str, object] | None,
        on_start: Callable[[int], None] | None,
    ) -> Run:
        number = self.leader if unit is None else unit
        deadline, pod = time.monotonic() + self.patience, self.units[number]
        with pod.lock.held(for_command=False):
            variables = {**variables, "JUJU_DISPATCH_PATH": path}
            run = last = self._run(number, None, variables, params, on_start)
            while run.seconds > _LONG_HOOK_SECONDS and not last.exit_code:
                if pod.status[0] != "maintenance" or time.monotonic() > deadline:
                    break
                last = self._run(number, None, {"JUJU_DISPATCH_PATH": "hooks/update-status"})
                run = run.then(last)
        self.history.append(run)
        if run.exit_code > 0:  # below zero, a test killed it
            logged: Sequence[str] = [call[-1] for call in run.arguments_of("juju-log")]
            raise HookFailed("\n".join([f"{path} failed:", run.output, *logged[-3:]]))
        return run

    def _execute(self, number: int, unit: Unit, command: str) -> int:
        """A command that fails is no error to Juju, and is not tried again."""
        with unit.lock.held(for_command=True):
            if unit.has_ended:
                return 1
            run = self._run(number, command, {})
            self.wakes.append(run)
            return run.exit_code

    def _run(
        self,
        unit: int,
        command: str | None,
        variables: Mapping[str, str],
        params: Mapping[str, object] | None = None,
        on_start: Callable[[int], None] | None = None,
    ) -> Run:
        goals = {
            f"{self.name}/{each}": {
                "status": "dying" if each in self._dying else "active",
                "since": "2026-01-01 00:00:00Z",
            }
            for each in self.units
        }
        undeclared = {"trust": True} if self.juju_version.startswith("4.") else {}
        answers = {
            "config-get": {**self._defaults, **self.options, **undeclared},
            "is-leader": unit == self.leader,
            "goal-state": {"units": goals, "relations": {}},
            "action-get": params,
            "secret-latest": self.secret,
            **relations.answers(self.relations, self.name),
        }
        variables = {
            "JUJU_VERSION": self.juju_version,
            **self._credentials.variables(),
            **self.environment,
            **variables,
        }
        pod = self.units[unit]
        pod.set_errors(self.errors)
        run = pod.dispatch(command, answers, variables, self.lab.plane.audit_log, on_start)
        if run.exit_code == 0:
            for relation in self.relations:
                relation.commit(pod.folder)
        return run

    def _new_unit(self, number: int) -> Unit:
        environment = {
            "JUJU_UNIT_NAME": f"{self.name}/{number}",
            "JUJU_MODEL_NAME": self.model,
            "JUJU_MODEL_UUID": self._model_uuid,
        }
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        unit = Unit(folder, self.charm, environment, self._credentials.launcher)
        if self._has_juju_exec:
            unit.serve_juju_exec(partial(self._execute, number, unit))
            self.lab.units.callback(unit.end)
        return unit

    def _object(self, api_version: str, kind: str, name: str, **fields: object) -> Obj:
        labels = {"app.kubernetes.io/name": self.name, "app.kubernetes.io/managed-by": "juju"}
        namespace = {} if kind.startswith("Cluster") else {"namespace": self.model}
        metadata = {"name": name, "labels": labels, **namespace}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _defaults_of(charm: Path) -> dict[str, object]:
    declared = yaml.safe_load((charm / "config.yaml").read_text())["options"]
    return {name: option["default"] for name, option in declared.items() if "default" in option}
