"""What the command has in place of the charm's full access: a file of nodes, or a weak token."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..change.plan import Plan
from ..kube.client import Cluster, Forbidden
from ..kube.fields import FIELD_MANAGER
from ..kube.kinds import NODE, SECRET, Kind
from ..kube.objects import Obj, header, key

# What Kubernetes' `view` role hides, and a report can do without. Any other refusal is an error.
_DISPENSABLE = {
    *("Secret", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
    *("ValidatingWebhookConfiguration", "PriorityClass", "ServiceCIDR"),
}


class NodesOnly(Cluster):
    """A cluster that has these nodes and nothing else."""

    def __init__(self, nodes: Sequence[Obj]) -> None:
        self._nodes = nodes

    def list(self, kind: Kind, namespace: str = "", **_: object) -> Iterator[Obj]:
        return iter(self._nodes if kind is NODE else ())

    def get(self, kind: Kind, name: str, namespace: str = "") -> Obj:
        """What is asked for by name is taken to be there."""
        return header(kind, name, namespace)

    def kind(self, api_version: str, name: str) -> None:
        """No other kind is served."""


class Reader(Cluster):
    """A cluster that goes on where the token falls short, and remembers what it left out."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        super().__init__(kubeconfig, context)
        self.unread: set[str] = set()  # kinds
        self.skips_dry_runs = False

    def list(self, kind: Kind, namespace: str = "", **query: Any) -> Iterator[Obj]:
        """Yield nothing of a kind that may not be read."""
        try:
            yield from super().list(kind, namespace, **query)
        except Forbidden as refusal:
            self._do_without(kind, refusal)

    def get(self, kind: Kind, name: str, namespace: str = "") -> Obj | None:
        """An object that may not be read is taken to be there, and has only its name."""
        try:
            return super().get(kind, name, namespace)
        except Forbidden as refusal:
            self._do_without(kind, refusal)
            return header(kind, name, namespace)

    def refresh(self, obj: Obj) -> Obj | None:
        """Return None for what may not be read, or it would seem to be someone else's."""
        live = super().refresh(obj)
        return live if live and "uid" in live["metadata"] else None

    def taking_unread_as_wanted(self, plan: Plan) -> Plan:
        """Return the plan without the writes that only seem needed as a read was refused."""
        if not (plan.running_speaker or plan.running_controller):
            return plan
        objects = dict(plan.installation.objects)
        for obj in (*plan.manifest, *plan.desired.network):
            if obj["kind"] in self.unread and key(obj) not in objects:
                stamped, ours = plan.stamped(obj), [{"manager": FIELD_MANAGER}]
                metadata = {**stamped["metadata"], "managedFields": ours}
                objects[key(obj)] = {**stamped, "metadata": metadata}
        record = None if SECRET.name in self.unread else plan.record
        return replace(
            plan, installation=replace(plan.installation, objects=objects), record=record
        )

    def not_checked(self) -> str:
        """Return what was left out so far, or ""."""
        parts = ["the API server's dry runs, which need the right to write"] * self.skips_dry_runs
        if self.unread:
            kinds = ", ".join(sorted(self.unread))
            parts.append(f"{kinds}, which this token may not read and which are taken to be right")
        return "; ".join(parts)

    def _write(self, method: str, obj: Obj, *request: Any) -> Obj:
        """Every write of the command's is a dry run. After one is forbidden, none is tried."""
        if not self.skips_dry_runs:
            try:
                return super()._write(method, obj, *request)
            except Forbidden:
                self.skips_dry_runs = True
        return obj

    def _do_without(self, kind: Kind, refusal: Forbidden) -> None:
        if kind.name not in _DISPENSABLE:
            raise refusal
        self.unread.add(kind.name)
