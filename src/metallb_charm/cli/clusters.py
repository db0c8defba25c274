"""The command's Cluster clients: one for a file of nodes, one for a token with limited rights."""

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
        """Return a stub, so that any object that is requested by name seems to exist."""
        return header(kind, name, namespace)

    def kind(self, api_version: str, name: str) -> None:
        """Return None, since this cluster has no API discovery."""


class Reader(Cluster):
    """A Cluster that tolerates Forbidden for dispensable kinds, and records what it skipped."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        super().__init__(kubeconfig, context)
        self.unread: set[str] = set()  # kinds
        self.skips_dry_runs = False

    def list(self, kind: Kind, namespace: str = "", **query: Any) -> Iterator[Obj]:
        """Yield the objects, or nothing if the token may not list this dispensable kind."""
        try:
            yield from super().list(kind, namespace, **query)
        except Forbidden as refusal:
            self._note_unread(kind, refusal)

    def get(self, kind: Kind, name: str, namespace: str = "") -> Obj | None:
        """Return the object, or a stub with only its name if the token may not read it."""
        try:
            return super().get(kind, name, namespace)
        except Forbidden as refusal:
            self._note_unread(kind, refusal)
            return header(kind, name, namespace)

    def refresh(self, obj: Obj) -> Obj | None:
        """Return the live object, or None for a stub, which would seem to have another owner."""
        live = super().refresh(obj)
        return live if live and "uid" in live["metadata"] else None

    def assume_unread_objects_match(self, plan: Plan) -> Plan:
        """Return the plan as if every unreadable object already matched the config."""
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
        """Return a description of the reads and dry runs that were skipped so far, or ""."""
        parts = ["the API server's dry runs, which need the right to write"] * self.skips_dry_runs
        if self.unread:
            kinds = ", ".join(sorted(self.unread))
            parts.append(f"{kinds}, which this token may not read and which are taken to be right")
        return "; ".join(parts)

    def _write(self, method: str, obj: Obj, *request: Any) -> Obj:
        """Send a dry run, as all the command's writes are. After one Forbidden, skip the rest."""
        if not self.skips_dry_runs:
            try:
                return super()._write(method, obj, *request)
            except Forbidden:
                self.skips_dry_runs = True
        return obj

    def _note_unread(self, kind: Kind, refusal: Forbidden) -> None:
        """Record that a kind could not be read, or re-raise if the report needs that kind."""
        if kind.name not in _DISPENSABLE:
            raise refusal
        self.unread.add(kind.name)
