"""`preview`: what a config would do, with nothing written."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from msgspec import Struct

from ... import catalogue
from ...adoption import losses
from ...change import guards, network, risks
from ...change.stages import Order
from ...errors import ConfigError
from ...kube.objects import Obj, filter_kinds, key
from ...kube.scheduling import NOT_PREDICTED, Prediction
from ...kube.workloads import Workload
from ...metallb.components import CONTROLLER
from ...metallb.kinds import NETWORK_KINDS
from ...problems import Problem
from ...words import count, cut, quote, some, suggestion
from ..layout import ROWS, Concern, Report, as_data, counted, first, table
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
    """Describe what the plan would do. `is_complete` is false if unseen resources may exist."""
    if without_nodes:
        known = {node.name for node in order.plan.snapshot.nodes}
        for name in without_nodes:
            if name not in known:
                fault = f"no node is named {quote(name)}"
                raise ConfigError("without-nodes", fault, suggestion(name, known))
    preview = _Preview(order, holds, frozenset(without_nodes), is_complete=is_complete)
    return Report(preview.text(rows), preview.data(), preview.concerns)


def refusal(error: ConfigError) -> Report:
    """Return the answer for config that cannot be rendered at all."""
    return Report(
        f"Refused: {error}",
        _placement_data(_NOWHERE, _NOWHERE, [catalogue.problem_from_obstacle(error)]),
    )


class _Preview:
    """Everything that `preview` predicts, as text and as data.

    `gone` are the nodes of `without-nodes`. Placement and announcers are predicted without those
    nodes; writes and holds are not.
    """

    def __init__(
        self, order: Order, holds: Sequence[Problem], gone: frozenset[str], *, is_complete: bool
    ) -> None:
        plan = order.plan
        self.plan, self.holds, self.gone = plan, holds, gone
        # Once refused, nothing would be done, and the resources need not make sense together.
        self.is_refused = guards.is_refused(holds)
        self.edits = changes.object_changes(plan)
        self.stages = [] if self.is_refused else order.stages

        speaker_nodes = {pod.node for pod in plan.speakers.started_pods}
        self.placed = order.move.nodes.placed - gone
        self.needs_overlap = not self.is_refused and order.move.needs_overlap
        self.moves = {
            "lose": sorted(speaker_nodes - self.placed),
            "gain": sorted(self.placed - speaker_nodes),
            "keep": sorted(speaker_nodes & self.placed),
        }
        self.speaker = self._prediction(plan.speaker)
        self.controller = self._prediction(plan.controller)
        self.forecast = None if self.is_refused else services.Forecast(order.move, gone)
        self.announcers = self.forecast.rows if self.forecast else []
        self.silent = sorted({row.name for row in self.announcers if row.goes_silent})

        self.writes = list(map(str, rollout.written(plan, self.stages)))
        self.deleted = rollout.deletions(plan, self.stages)
        self.restarts = [] if self.is_refused else rollout.restarts(order, self.deleted)
        self.confirms = [] if self.is_refused else rollout.confirmations(order)
        self.new_warnings = list(self._warnings_about_change(order))
        self.standing_warnings: list[Problem] = []
        if not self.is_refused:
            held = {hold.code for hold in holds}
            config_warnings = warnings.in_cluster(plan, self.placed, held, is_complete=is_complete)
            standing = cache(partial(warnings.standing_warnings, plan))
            for warning in config_warnings:
                is_standing = warning in standing()
                (self.standing_warnings if is_standing else self.new_warnings).append(warning)

    @property
    def concerns(self) -> frozenset[Concern]:
        causes_by_concern = {
            Concern.FAILURE: self.holds,
            Concern.WARNING: self.new_warnings,
            Concern.DIFFERENCE: [*self.writes, *self.deleted],
        }
        return frozenset(concern for concern, causes in causes_by_concern.items() if causes)

    def data(self) -> Obj:
        data = _placement_data(self.speaker, self.controller, self.holds)
        data["speaker"] |= counted(**self.moves)
        data["release"] = dict(zip(("from", "to"), rollout.releases(self.plan), strict=True))
        return data | counted(
            writes=self.writes,
            deletions=[str(key(obj)) for obj in self.deleted],
            warnings=list(map(str, (*self.new_warnings, *self.standing_warnings))),
            new_warnings=list(map(str, self.new_warnings)),
            stages=rollout.steps(self.stages),
            changes=self.edits,
            restarts=self.restarts,
            confirms=self.confirms,
            services=self.announcers,
            silent=self.silent,
            without_nodes=sorted(self.gone),
        )

    def text(self, rows: int) -> str:
        """Return the report: the verdict and risks first, the long list of field changes last."""
        edits = first(changes.lines(self.edits), rows * _FIELD_LINES_PER_ROW, "  ")
        parts = [
            list(self._verdict(rows)),
            list(self._summary(rows)),
            [table(_HEADER, list(self._node_rows()), rows)],
            [self.forecast.text(rows)] if self.forecast and self.announcers else [],
            ["Changes:", *edits] if edits else [],
        ]
        return "\n\n".join("\n".join(part) for part in parts if part)

    def _verdict(self, rows: int) -> Iterator[str]:
        for hold in self.holds:
            yield f"{'Held' if hold.can_force else 'Refused'}: {hold}"
        resources = filter_kinds(self.deleted, *NETWORK_KINDS)
        if not self.holds:
            counts = {"deletion": len(resources), "warning": len(self.new_warnings)}
            remarks = " and ".join(count(number, noun) for noun, number in counts.items() if number)
            yield f"Accepted, with {remarks}" if remarks else "Accepted"
        if self.deleted:
            yield f"Would delete: {some(self._deletions(), rows)}"
        yield from first([f"Warning: {cut(str(w), 500)}" for w in self.new_warnings], 2 * rows)
        yield from first([f"As before: {cut(str(w), 500)}" for w in self.standing_warnings], rows)

    def _summary(self, rows: int) -> Iterator[str]:
        old, new = rollout.releases(self.plan)
        yield f"MetalLB: {old} -> {new}" if old not in ("", new) else f"MetalLB: {new}"
        if self.gone:
            yield f"Without {some(self.gone, 5)}: {self._controller_outlook()}"
        moves = self.moves
        yield "Speakers: " + ", ".join(f"{len(moves[m])} {m}" for m in ("gain", "keep", "lose"))
        if moves["lose"] and moves["keep"] + moves["gain"] and not self.is_refused:
            starts = f"start on {some(moves['gain'], 5)}, and " if moves["gain"] else ""
            order = "only then " if self.needs_overlap and starts else ""
            yield f"Would move: speakers {starts}{order}stop on {some(moves['lose'], 5)}"
        yield f"Eligible for a speaker: {self.speaker}"
        yield f"Eligible for the controller: {self.controller}"
        yield f"Would write: {some(self.writes, 5) or 'nothing'}"
        if not self.is_refused:
            yield f"Would restart: {rollout.restart_text(self.restarts)}"
            yield f"Would reset: {self._resets()}"
        for check in self.confirms:
            otherwise = (
                "or else undo the change" if check.can_undo else "but cannot undo the change"
            )
            yield f"Would confirm that {check.what} for {some(check.services)}, {otherwise}"
        unknown = "; while it is refused, stages and announcers" if self.is_refused else ""
        yield f"Not predicted: {NOT_PREDICTED}{unknown}"

    def _prediction(self, workload: Workload) -> Prediction:
        """Return the nodes where a workload's pods could run, excluding the `gone` nodes."""
        prediction = self.plan.prediction(workload)
        remaining = tuple(node for node in prediction.eligible if node.name not in self.gone)
        return Prediction(remaining, {**prediction.excluded, **dict.fromkeys(self.gone, "is gone")})

    def _controller_outlook(self) -> str:
        """Say whether the controller would have to leave a `gone` node, and where it could run."""
        pods = self.plan.snapshot.pods(self.plan.namespace)
        moves = any(pod.role == CONTROLLER and pod.node in self.gone for pod in pods)
        places = some(self.controller.names) or "no node"
        return f"the controller {'would have to move, and ' if moves else ''}could run on {places}"

    def _resets(self) -> str:
        """Say which Services' connections and which BGP sessions the change would reset."""
        services = {row.name for row in self.announcers if row.resets_connections}
        peers = network.reset_peers(self.plan) if self.plan.changes_network else {}
        parts = [f"connections to {some(services, 5)}"] if services else []
        parts += [f"BGP sessions with {some(peers, 5)}"] if peers else []
        return "; ".join(parts) or "no connection"

    def _deletions(self) -> list[str]:
        wanted = set(map(key, self.plan.desired.network))
        deleted = map(key, self.deleted)
        return [f"{gone} (and make it again)" if gone in wanted else str(gone) for gone in deleted]

    def _warnings_about_change(self, order: Order) -> Iterator[Problem]:
        """Yield the warnings about the transition itself, as opposed to the new config."""
        plan, gone = self.plan, some(self.gone)
        if self.silent:
            entry = catalogue.GOES_SILENT_WITHOUT if gone else catalogue.GOES_SILENT
            yield entry.problem(*self.silent, gone=gone)
        if not gone and (reset := {row.name for row in self.announcers if row.resets_connections}):
            yield catalogue.CONNECTIONS_RESET.problem(*reset)
        if gone and not self.placed:
            yield catalogue.NO_NODE_LEFT.problem(gone=gone, workload="a speaker")
        if gone and not self.controller.names:
            yield catalogue.NO_NODE_LEFT.problem(gone=gone, workload="the controller")
        if not self.is_refused:
            yield from warnings.emptied_network_warnings(plan)
            yield from losses.warnings(plan)
            yield from risks.warnings(order)

    def _node_rows(self) -> Iterator[list[str]]:
        """Yield a table row for each node, starting with the nodes that lose or gain a speaker."""
        excluded = self.speaker.excluded
        verdicts = {node: verdict for verdict, nodes in self.moves.items() for node in nodes}
        verdicts |= {node: "out" for node in sorted(excluded) if node not in verdicts}
        for node, verdict in verdicts.items():
            why, controller_why = excluded.get(node, ""), self.controller.excluded.get(node, "")
            if controller_why not in ("", why):
                why = f"{why}; controller: {controller_why}".removeprefix("; ")
            yield [node, verdict, "out" if controller_why else "eligible", why]


def _placement_data(speaker: Prediction, controller: Prediction, holds: Sequence[Problem]) -> Obj:
    """Return the JSON fields that every preview has, even one of refused config."""
    return {
        "speaker": _prediction_data(speaker),
        "controller": _prediction_data(controller),
        "blocked": str(holds[0]) if holds else "",
        "holds": as_data([_Hold(str(h), h.can_force, h.code, h.option) for h in holds]),
        "not_predicted": NOT_PREDICTED,
    }


def _prediction_data(prediction: Prediction) -> Obj:
    return {
        "count": len(prediction.eligible),
        "nodes": sorted(prediction.names),
        "excluded_count": len(prediction.excluded),
        "excluded": dict(sorted(prediction.excluded.items())),
    }
