"""`preview`: what a config would do, with nothing written."""

from collections.abc import Mapping, Sequence

from ..change import cautions
from ..change.stages import Order
from ..errors import Hold
from ..kube import scheduling
from ..kube.objects import Obj, key
from ..kube.scheduling import NOT_PREDICTED, Prediction
from ..kube.workloads import Workload
from ..words import some
from . import adoption
from .layout import ROWS, Report, table

_HEADER = ("NODE", "SPEAKER", "CONTROLLER", "WHY OUT")
_NOWHERE = Prediction((), {})


def report(order: Order, holds: Sequence[Hold], rows: int = ROWS) -> Report:
    """Where the pods would run, what would be written, and what would hold it."""
    plan = order.plan
    speaker, controller = plan.prediction(plan.speaker), plan.prediction(plan.controller)
    now, after = {pod.node for pod in plan.started_pods}, order.move.placed
    moves = {"lose": sorted(now - after), "gain": sorted(after - now), "keep": sorted(now & after)}
    writes = [str(key(obj)) for obj in (*plan.changed, *plan.changed_network)]
    deleted = [write.obj for write in order.network if write.verb == "delete"]
    deletions = list(
        dict.fromkeys(str(key(obj)) for obj in (*plan.obsolete, *filter(plan.live, deleted)))
    )
    warnings = [
        f"tolerationSeconds will evict the {role} from {some(set(names))} again and again"
        for role, wanted, prediction in (
            ("speaker", plan.desired.speaker, speaker),
            ("controller", plan.desired.controller, controller),
        )
        if (names := scheduling.evicting(Workload(wanted), prediction.eligible))
    ]
    if all(hold.can_force for hold in holds):
        warnings += [*adoption.warnings(plan), *cautions.of(order)]

    data = _data(speaker, controller, holds)
    data["speaker"] |= _counted(**moves)
    data |= _counted(writes=writes, deletions=deletions, warnings=warnings)
    tally = ", ".join(f"{len(moves[move])} {move}" for move in ("gain", "keep", "lose"))
    lines = [
        table(_HEADER, _rows(moves, speaker, controller), rows),
        "",
        f"Speakers: {tally}",
        f"Eligible for a speaker: {speaker}",
        f"Eligible for the controller: {controller}",
        f"Would write: {some(writes, 5) or 'nothing'}",
        *([f"Would delete: {some(deletions, 5)}"] if deletions else []),
        *(f"Warning: {warning}" for warning in warnings),
        *(f"{'Held' if hold.can_force else 'Refused'}: {hold.reason}" for hold in holds),
        f"Not predicted: {NOT_PREDICTED}",
    ]
    return Report("\n".join(lines), data)


def refusal(reason: str) -> Report:
    """The answer for config that cannot be rendered at all."""
    return Report(f"Refused: {reason}", _data(_NOWHERE, _NOWHERE, [Hold(reason, can_force=False)]))


def _rows(
    moves: Mapping[str, list[str]], speaker: Prediction, controller: Prediction
) -> list[list[str]]:
    """One for each node, those that change first."""
    verdicts = {node: verdict for verdict, nodes in moves.items() for node in nodes}
    verdicts |= {node: "out" for node in sorted(speaker.excluded) if node not in verdicts}
    rows = []
    for node, verdict in verdicts.items():
        why, other = speaker.excluded.get(node, ""), controller.excluded.get(node, "")
        if other not in ("", why):
            why = f"{why}; controller: {other}".removeprefix("; ")
        rows.append([node, verdict, "out" if other else "eligible", why])
    return rows


def _data(speaker: Prediction, controller: Prediction, holds: Sequence[Hold]) -> Obj:
    return {
        "speaker": _nodes(speaker),
        "controller": _nodes(controller),
        "blocked": holds[0].reason if holds else "",
        "holds": [hold._asdict() for hold in holds],
        "not_predicted": NOT_PREDICTED,
    }


def _nodes(prediction: Prediction) -> Obj:
    return {
        "count": len(prediction.eligible),
        "nodes": sorted(prediction.names),
        "excluded_count": len(prediction.excluded),
        "excluded": dict(sorted(prediction.excluded.items())),
    }


def _counted(**lists: Sequence[str]) -> Obj:
    return {**lists, **{f"{name}_count": len(items) for name, items in lists.items()}}
