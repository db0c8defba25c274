"""Keeping the key that the speakers share. Speakers with different keys each hold an election.

The charm makes the key with a new installation, so that no speaker waits for the controller's
image. Otherwise MetalLB's controller makes it, as a dependent of its own Deployment, and the charm
cuts that tie. It keeps a copy of either. A Secret that the user made stays theirs.
"""

import base64
import secrets

from ... import ownership
from ...kube.fields import last_edit
from ...kube.kinds import DEPLOYMENT, SECRET
from ...kube.objects import Obj, annotations, created, dig, header
from ...metallb.components import Component
from .. import ties
from ..plan import Plan
from ..steps import Write


def writes(plan: Plan) -> list[Write]:
    """Return the writes that give every speaker, running or yet to start, the one key."""
    # Another installer's Secret would go with its controller, while its speakers still mount it.
    old = plan.running_speaker.key_secret
    kept = _untying(plan, plan.secret(old)) if old != plan.speaker.key_secret else []
    return [*kept, *_of_wanted_secret(plan)]


def _of_wanted_secret(plan: Plan) -> list[Write]:
    name = plan.speaker.key_secret
    live, source = plan.secret(name), _source(plan)
    if _is_the_users(live):  # a copy of an earlier key would be the wrong one to restore
        copy = _holding(plan, ownership.KEY_COPY_SECRET, live)
        is_outdated = _key(live) and plan.live(copy) and plan.differs(copy)
        return [Write("apply", copy)] if is_outdated else []
    if not _key(source) and _is_yet_to_make(plan):
        fresh = secrets.token_urlsafe().encode()
        source = {"data": {"secretkey": base64.b64encode(fresh).decode()}}
    if not name or not _key(source):
        return []
    found = [Write("apply", _holding(plan, name, source))] if _key(source) != _key(live) else []
    # All at once, since a rolling restart would leave two elections for as long as it takes.
    found += [Write("delete", pod.obj) for pod in stale_pods(plan)]
    found += _untying(plan, live)
    if plan.differs(copy := _holding(plan, ownership.KEY_COPY_SECRET, source)):
        found.append(Write("apply", copy))
    return found


def _is_yet_to_make(plan: Plan) -> bool:
    """Return whether a controller would make the key, and none runs that could do so meanwhile."""
    made = plan.controller.variable("METALLB_ML_SECRET_NAME").get("value")
    return made == plan.speaker.key_secret and not (plan.running_controller or plan.running_speaker)


def _untying(plan: Plan, secret: Obj) -> list[Write]:
    """Return the write that makes a controller's Secret the application's own."""
    owner = plan.desired.owner
    is_done = not ties.other_owners(secret) and ownership.owner_of(secret) == owner
    if not secret or is_done or _is_the_users(secret):
        return []
    return [Write("patch", secret, {"metadata": {"ownerReferences": None, "labels": owner.labels}})]


def has_two_keys(plan: Plan) -> bool:
    """Return whether the user's Secret, which stays as it is, lacks the running speakers' key."""
    live = plan.secret(plan.speaker.key_secret)
    return _is_the_users(live) and _key(live) != _key(_source(plan))


def stale_pods(plan: Plan) -> list[Component]:
    """Return the speakers with the wrong key, after it was edited, or lost and made anew."""
    live = plan.secret(plan.speaker.key_secret)
    if not _was_remade(plan):
        return []
    is_restored = _source(plan) is not live
    return [pod for pod in plan.speakers.started_pods if _started_before(pod, live) != is_restored]


def _source(plan: Plan) -> Obj:
    """Return the Secret with the key to keep. Speakers under another name have one of their own."""
    copy = plan.secret(ownership.KEY_COPY_SECRET)
    live = plan.secret(plan.running_speaker.key_secret) or plan.secret(plan.speaker.key_secret)
    if (
        copy
        and _was_remade(plan)
        and any(_started_before(p, live) for p in plan.speakers.started_pods)
    ):
        return copy
    return live if _key(live) else copy


def _was_remade(plan: Plan) -> bool:
    speaker, controller = plan.running_speaker, plan.running_controller
    live = plan.secret(plan.speaker.key_secret)
    copy = plan.secret(ownership.KEY_COPY_SECRET)
    if _is_the_users(live) or not _key(live):
        return False
    if not ties.other_owners(live):
        is_edited = speaker.key_secret == plan.speaker.key_secret and _key(copy) != _key(live)
        return bool(_key(copy)) and is_edited
    if copy:  # which is made only once the tie is cut
        return True
    is_newer = bool(speaker) and created(controller.obj) > created(speaker.obj)
    restarted_for = annotations(speaker.template).get(ownership.RESTARTED_FOR)
    return is_newer and restarted_for != controller.obj["metadata"]["uid"]


def _is_the_users(secret: Obj) -> bool:
    """Return whether a person made it, or an operator such as Sealed Secrets did for them."""
    if owners := ties.other_owners(secret):
        return any(owner["kind"] != DEPLOYMENT.name for owner in owners)
    return bool(secret) and not ownership.is_made_by_charm(secret)


def _started_before(pod: Component, secret: Obj) -> bool:
    """A pod can be older than the key and have waited for it, so its container's time counts."""
    for status in dig(pod.obj, "status", "containerStatuses") or []:
        started = dig(status, "state", "running", "startedAt")
        if started and status["name"] == pod.container["name"]:
            return bool(started < last_edit([secret], "data"))
    return created(pod.obj) <= last_edit([secret], "data")


def _key(secret: Obj) -> str:
    return dig(secret, "data", "secretkey") or ""


def _holding(plan: Plan, name: str, source: Obj) -> Obj:
    return {**header(SECRET, name, plan.namespace), "data": {"secretkey": _key(source)}}
