"""What `keep-on-removal` makes of a change that it cannot finish.

No later hook would end a DaemonSet's temporary form. Under `OnDelete` no update would reach its
pods, and pinned to node names it would put no pod on a new node.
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
    """Return the writes after which each DaemonSet has a selector and a rolling update again."""
    fetcher = fetching.live_fetcher(move.plan)
    lasting = (form for wanted in move.daemon_sets for form in _lasting_form(move, wanted))
    writes: list[Write] = [*deleting([fetcher.obj] if fetcher else []), *applying(lasting)]
    return Stage("leaving", writes)


def _lasting_form(move: Move, wanted: Obj) -> Iterator[Obj]:
    """Yield the DaemonSet with its wanted strategy, unless it is not in a temporary form."""
    live = Workload(move.plan.live(wanted))
    if not (live and move.plan.differs(wanted) and forms.is_temporary(live, Workload(wanted))):
        return
    template = live.template
    if forms.is_pinned(live):
        # Under `OnDelete` the old pods are untouched, so going back restarts none of them.
        earlier = [] if live.replaces_pods else keeping.earlier_forms(move.plan, live)
        unpinned = [form for form in earlier if not forms.is_pinned(form)][:1]
        safe = (form for form in (*unpinned, Workload(wanted)) if _silences_nothing(move, form))
        template = next(safe, live).template
    yield {**wanted, "spec": {**spec(wanted), "template": template}}


def _silences_nothing(move: Move, daemon_set: Workload) -> bool:
    nodes = move.nodes.started & scheduling.predict(daemon_set, move.plan.snapshot.nodes).names
    left = move.announcing.reach(move.plan.network_now, nodes, old=True)
    return bool(nodes) and not move.announcing.silenced(move.announcing.before, left)
