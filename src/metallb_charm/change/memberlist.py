"""Keeping the key that the speakers share. Speakers with different keys each hold an election.

MetalLB's controller makes the key, as a dependent of its own Deployment. The charm cuts that tie,
and keeps a copy.
"""

from .. import ownership
from ..kube.objects import SECRET, Obj, annotations, created, dig, header, parents
from .plan import Plan
from .steps import Write


def writes(plan: Plan) -> list[Write]:
    """What it takes for every speaker, running or yet to start, to have the one key."""
    name = plan.speaker.key_secret
    live, copy = plan.secret(name), plan.secret(ownership.KEY_COPY_SECRET)
    if not name:
        return []
    # Speakers under another name have it in another Secret.
    source = plan.secret(plan.running_speaker.key_secret) or live or copy
    if not _key(source):
        return []
    if source is not live and _key(source) != _key(live):
        found = [Write("apply", _holding(plan, name, source))]
    elif parents(live):
        # All at once, since a rolling restart would leave two elections for as long as it takes.
        found = [Write("delete", pod) for pod in stale_pods(plan)]
    elif ownership.is_written_by_charm(live):
        found = []
    else:
        return []  # someone made it by hand, and may look after it
    if plan.differs(wanted := _holding(plan, ownership.KEY_COPY_SECRET, source)):
        found.append(Write("apply", wanted))
    if parents(live) or (live and ownership.owner_of(live) != plan.desired.owner):
        metadata = {"ownerReferences": None, "labels": plan.desired.owner.labels}
        found.append(Write("patch", live, {"metadata": metadata}))
    return found


def stale_pods(plan: Plan) -> list[Obj]:
    """The speakers that started with a key that was lost, and that the controller has made anew."""
    live, copy = plan.secret(plan.speaker.key_secret), plan.secret(ownership.KEY_COPY_SECRET)
    speaker, controller = plan.running_speaker, plan.running_controller
    if not (parents(live) and speaker and controller):
        return []
    if copy:
        was_lost = _key(copy) != _key(live)
    else:
        restarted_for = annotations(speaker.template).get(ownership.RESTARTED_FOR)
        is_newer = created(controller.obj) > created(speaker.obj)
        was_lost = is_newer and restarted_for != controller.obj["metadata"]["uid"]
    pods = plan.started_pods if was_lost else []
    return [pod.obj for pod in pods if created(pod.obj) <= created(live)]


def _key(secret: Obj) -> str:
    return dig(secret, "data", "secretkey") or ""


def _holding(plan: Plan, name: str, source: Obj) -> Obj:
    return {**header(SECRET, name, plan.home), "data": {"secretkey": _key(source)}}
