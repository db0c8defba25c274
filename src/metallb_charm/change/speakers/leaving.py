"""Ending an unfinished rollout when the application is removed with `keep-on-removal`.

No later hook would undo a DaemonSet's temporary settings. Under `OnDelete` no update would reach
its pods, and pinned to node names it would put no pod on a new node.
"""

from collections.abc import Iterator

from ...kube import scheduling
from ...kube.objects import Obj, spec
from ...kube.workloads import Workload
from .. import forms
from ..steps import Stage, Write, applying, deleting
from . import fetching, keeping
from .move import Move


def stage(move: Move) -> Stage:
    """Return the removal stage: delete the pre-pull DaemonSet, and undo rollout-only settings."""
    fetcher = fetching.live_fetcher(move.plan)
    lasting = (obj for wanted in move.daemon_sets for obj in _permanent_daemon_set(move, wanted))
    writes: list[Write] = [*deleting([fetcher.obj] if fetcher else []), *applying(lasting)]
    return Stage("leaving", writes)


def _permanent_daemon_set(move: Move, wanted: Obj) -> Iterator[Obj]:
    """Yield the DaemonSet to leave after removal, if the live one has rollout-only settings.

    It is `wanted` with the live pod template. A template pinned to node names gives way to the last
    unpinned one (only under `OnDelete`), or else the wanted one, if that silences no Service.
    """
    live = Workload(move.plan.live(wanted))
    if not (live and move.plan.differs(wanted) and forms.is_temporary(live, Workload(wanted))):
        return
    template = live.template
    if forms.is_pinned(live):
        # Under `OnDelete` the old pods are untouched, so going back restarts none of them.
        earlier = [] if live.replaces_pods else keeping.earlier_revisions(move.plan, live)
        unpinned = [revision for revision in earlier if not forms.is_pinned(revision)][:1]
        safe = (ds for ds in (*unpinned, Workload(wanted)) if _silences_nothing(move, ds))
        template = next(safe, live).template
    yield {**wanted, "spec": {**spec(wanted), "template": template}}


def _silences_nothing(move: Move, daemon_set: Workload) -> bool:
    """Return whether the started speakers on this DaemonSet's nodes can announce every Service.

    Only Services that are announced now count, and at least one speaker must remain.
    """
    plan, announcing = move.plan, move.announcing
    nodes = move.nodes.started & scheduling.predict(daemon_set, plan.snapshot.nodes).names
    remaining = announcing.reach(plan.network_now, nodes, old=True)
    return bool(nodes) and not announcing.silenced(announcing.before, remaining)
