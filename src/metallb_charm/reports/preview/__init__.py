"""`preview`: what a config would do, with nothing written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct

from ... import catalogue
from ...adoption import losses
from ...change import risks
from ...change.plan import Plan
from ...change.stages import Order
from ...change.steps import Stage
from ...errors import ConfigError
from ...kube.objects import Obj, key
from ...kube.scheduling import NOT_PREDICTED, Prediction
from ...kube.workloads import Workload
from ...metallb.components import CONTROLLER
from ...problems import Problem
from ...words import cut, quote, some, suggestion
from ..layout import ROWS, Report, as_data, counted, first, table
from . import changes, rollout, services, warnings

_HEADER = ("NODE", "SPEAKER", "CONTROLLER", "WHY OUT")
_NOWHERE = Prediction((), {})
_FIELD_LINES_PER_ROW = 6  # an upgrade over several releases has about 80


class _Hold(Struct):
    reason: str
    can_force: bool
    code: str
    option: str


def report(
    order: Order,
    holds: Sequence[Problem],
    rows: int = ROWS,
    without_nodes: Sequence[str] = (),
    *,
    is_complete: bool = True,
) -> Report:
    """Describe the plan. `is_complete` is false where it may not have seen every resource."""
    if without_nodes:
        known = {node.name for node in order.plan.snapshot.nodes}
        for name in without_nodes:
            if name not in known:
                fault = f"no node is named {quote(name)}"
                raise ConfigError("without-nodes", fault, suggestion(name, known))
    preview = _Preview(order, holds, frozenset(without_nodes), is_complete)
    return Report(preview.text(rows), preview.data())


def refusal(error: ConfigError) -> Report:
    """Return the answer for config that cannot be rendered at all."""
    return Report(f"Refused: {error}", _data(_NOWHERE, _NOWHERE, [catalogue.of_obstacle(error)]))


@dataclass(frozen=True)
class _Preview:
    """Placement and announcers leave out the nodes that are `gone`. Writes and holds do not."""

    order: Order
    holds: Sequence[Problem]
    gone: frozenset[str]
    is_complete: bool

    def data(self) -> Obj:
        data = _data(self.speaker, self.controller, self.holds)
        data["speaker"] |= counted(**self.moves)
        data["release"] = dict(zip(("from", "to"), rollout.releases(self.plan), strict=True))
        return data | counted(
            writes=self.writes,
            deletions=[str(key(obj)) for obj in self.deleted],
            warnings=list(map(str, self.warnings)),
            stages=rollout.steps(self.stages),
            changes=self.edits,
            restarts=self.restarts,
            services=self.announcers,
            silent=self.silent,
            without_nodes=sorted(self.gone),
        )

    def text(self, rows: int) -> str:
        """Put the details first, so that the verdict is what stays on the screen."""
        edits = first(changes.lines(self.edits), rows * _FIELD_LINES_PER_ROW, "  ")
        stages = [f"  {line}" for line in rollout.stage_lines(self.stages)]
        parts = [
            ["Changes:", *edits] if edits else [],
            ["Stages:", *stages] if stages else [],
            [table(_HEADER, _rows(self.moves, self.speaker, self.controller), rows)],
            [self.forecast.text(rows)] if self.announcers else [],
            list(self._summary(rows)),
        ]
        return "\n\n".join("\n".join(part) for part in parts if part)

    def _summary(self, rows: int) -> Iterator[str]:
        old, new = rollout.releases(self.plan)
        yield f"MetalLB: {old} -> {new}" if old not in ("", new) else f"MetalLB: {new}"
        if self.gone:
            yield f"Without {some(self.gone, 5)}: {self._without()}"
        moves = self.moves
        yield "Speakers: " + ", ".join(f"{len(moves[m])} {m}" for m in ("gain", "keep", "lose"))
        yield f"Eligible for a speaker: {self.speaker}"
        yield f"Eligible for the controller: {self.controller}"
        yield f"Would write: {some(self.writes, 5) or 'nothing'}"
        if self.deleted:
            yield f"Would delete: {some(list(map(self._deletion, self.deleted)), rows)}"
        if not self.is_refused:
            yield f"Would restart: {rollout.restart_text(self.restarts)}"
        yield from first([f"Warning: {cut(str(w), 500)}" for w in self.warnings], 2 * rows)
        for hold in self.holds:
            yield f"{'Held' if hold.can_force else 'Refused'}: {hold}"
        unknown = "; while it is refused, stages and announcers" if self.is_refused else ""
        yield f"Not predicted: {NOT_PREDICTED}{unknown}"

    @property
    def plan(self) -> Plan:
        return self.order.plan

    @property
    def is_refused(self) -> bool:
        """Then nothing would be done, and the resources need not even make sense together."""
        return not all(hold.can_force for hold in self.holds)

    # Placement and announcers

    @cached_property
    def speaker(self) -> Prediction:
        return self._prediction(self.plan.speaker)

    @cached_property
    def controller(self) -> Prediction:
        return self._prediction(self.plan.controller)

    @cached_property
    def placed(self) -> frozenset[str]:
        return self.order.move.placed - self.gone

    @cached_property
    def moves(self) -> dict[str, list[str]]:
        now, after = {pod.node for pod in self.plan.speakers.started_pods}, self.placed
        return {
            "lose": sorted(now - after),
            "gain": sorted(after - now),
            "keep": sorted(now & after),
        }

    @cached_property
    def forecast(self) -> services.Forecast:
        return services.Forecast(self.order.move, self.gone)

    @property
    def announcers(self) -> list[services.Row]:
        return [] if self.is_refused else self.forecast.rows

    @cached_property
    def silent(self) -> list[str]:
        return sorted({row.name for row in self.announcers if row.goes_silent})

    def _prediction(self, workload: Workload) -> Prediction:
        found = self.plan.prediction(workload)
        left = tuple(node for node in found.eligible if node.name not in self.gone)
        return Prediction(left, {**found.excluded, **dict.fromkeys(self.gone, "is gone")})

    def _without(self) -> str:
        pods = self.plan.snapshot.pods(self.plan.namespace)
        moves = any(pod.role == CONTROLLER and pod.node in self.gone for pod in pods)
        places = some(self.controller.names) or "no node"
        return f"the controller {'would have to move, and ' if moves else ''}could run on {places}"

    # The writes

    @cached_property
    def stages(self) -> Sequence[Stage]:
        return [] if self.is_refused else self.order.stages

    @cached_property
    def writes(self) -> list[str]:
        return [str(key(obj)) for obj in (*self.plan.changed, *self.plan.changed_network)]

    @cached_property
    def deleted(self) -> list[Obj]:
        return rollout.deletions(self.plan, self.stages)

    @cached_property
    def edits(self) -> list[changes.ObjectChange]:
        return changes.of(self.plan)

    @cached_property
    def restarts(self) -> list[rollout.Restart]:
        return [] if self.is_refused else rollout.restarts(self.order, self.deleted)

    def _deletion(self, obj: Obj) -> str:
        return f"{key(obj)} (and make it again)" if key(obj) in self._wanted else str(key(obj))

    @cached_property
    def _wanted(self) -> set[object]:
        return set(map(key, self.plan.desired.network))

    @cached_property
    def warnings(self) -> list[Problem]:
        plan, gone, found = self.plan, some(self.gone), []
        if self.silent:
            entry = catalogue.GOES_SILENT_WITHOUT if gone else catalogue.GOES_SILENT
            found.append(entry.problem(*self.silent, gone=gone))
        for workload, left in (
            ("a speaker", self.placed),
            ("the controller", self.controller.names),
        ):
            if gone and not left:
                found.append(catalogue.NO_NODE_LEFT.problem(gone=gone, workload=workload))
        found += warnings.of_evictions(plan)
        if not self.is_refused:
            held = {hold.code for hold in self.holds}
            found += [*losses.warnings(plan), *risks.of(self.order)]
            found += warnings.in_cluster(plan, self.placed, held, is_complete=self.is_complete)
        return found


def _rows(
    moves: Mapping[str, list[str]], speaker: Prediction, controller: Prediction
) -> list[list[str]]:
    """Return one for each node, those that change first."""
    verdicts = {node: verdict for verdict, nodes in moves.items() for node in nodes}
    verdicts |= {node: "out" for node in sorted(speaker.excluded) if node not in verdicts}
    rows = []
    for node, verdict in verdicts.items():
        why, other = speaker.excluded.get(node, ""), controller.excluded.get(node, "")
        if other not in ("", why):
            why = f"{why}; controller: {other}".removeprefix("; ")
        rows.append([node, verdict, "out" if other else "eligible", why])
    return rows


def _data(speaker: Prediction, controller: Prediction, holds: Sequence[Problem]) -> Obj:
    return {
        "speaker": _nodes(speaker),
        "controller": _nodes(controller),
        "blocked": str(holds[0]) if holds else "",
        "holds": as_data([_Hold(str(h), h.can_force, h.code, h.option) for h in holds]),
        "not_predicted": NOT_PREDICTED,
    }


def _nodes(prediction: Prediction) -> Obj:
    return {
        "count": len(prediction.eligible),
        "nodes": sorted(prediction.names),
        "excluded_count": len(prediction.excluded),
        "excluded": dict(sorted(prediction.excluded.items())),
    }
