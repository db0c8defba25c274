"""Keeping the speakers' memberlist key. Speakers with different keys hold separate elections.

The charm makes the key with a new installation, so that no speaker waits for the controller's
image. Otherwise MetalLB's controller makes the Secret, owned by its own Deployment, and the charm
removes that owner reference. In both cases the charm keeps a copy of the key in a second Secret. It
never writes to a Secret that the user made.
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
    """Return the writes that create, restore and back up the speakers' memberlist Secret.

    They also delete the speaker pods that run with another key. A user-made Secret is left alone.
    """
    # Running speakers may mount a Secret of another name, which would go with the old controller.
    old = plan.running_speaker.key_secret
    retaining = _take_ownership(plan, plan.secret(old)) if old != plan.speaker.key_secret else []
    return [*retaining, *_wanted_secret_writes(plan)]


def _wanted_secret_writes(plan: Plan) -> list[Write]:
    """Return the writes that create or restore the speakers' memberlist Secret, and back it up.

    They also take ownership of it, and delete the speaker pods that run with another key. If the
    user made the Secret, they only refresh an existing backup.
    """
    name = plan.speaker.key_secret
    live, source = plan.secret(name), _key_source(plan)
    if _is_user_made(live):  # only refresh an existing copy, or it would restore an earlier key
        copy = _secret_with_key(plan, ownership.KEY_COPY_SECRET, live)
        is_outdated = _key(live) and plan.live(copy) and plan.differs(copy)
        return [Write("apply", copy)] if is_outdated else []
    if not _key(source) and _should_generate_key(plan):
        fresh = secrets.token_urlsafe().encode()
        source = {"data": {"secretkey": base64.b64encode(fresh).decode()}}
    if not name or not _key(source):
        return []
    is_current = _key(source) == _key(live)
    pending = [] if is_current else [Write("apply", _secret_with_key(plan, name, source))]
    # All at once, since a rolling restart would leave two elections for as long as it takes.
    pending += [Write("delete", pod.obj) for pod in stale_pods(plan)]
    pending += _take_ownership(plan, live)
    if plan.differs(copy := _secret_with_key(plan, ownership.KEY_COPY_SECRET, source)):
        pending.append(Write("apply", copy))
    return pending


def _should_generate_key(plan: Plan) -> bool:
    """Return whether the charm should generate the memberlist key, rather than the controller.

    It should if the wanted controller would create the Secret that the speakers mount, and neither
    a controller nor a speaker workload exists yet.
    """
    secret_name = plan.controller.variable("METALLB_ML_SECRET_NAME").get("value")
    is_generated = secret_name == plan.speaker.key_secret
    return is_generated and not (plan.running_controller or plan.running_speaker)


def _take_ownership(plan: Plan, secret: Obj) -> list[Write]:
    """Return the patch that swaps a Secret's owner references for this application's labels.

    The Secret then outlives the controller's Deployment. A user's Secret is left as it is.
    """
    owner = plan.desired.owner
    is_done = not ties.other_owners(secret) and ownership.owner_of(secret) == owner
    if not secret or is_done or _is_user_made(secret):
        return []
    return [Write("patch", secret, {"metadata": {"ownerReferences": None, "labels": owner.labels}})]


def has_two_keys(plan: Plan) -> bool:
    """Return whether speakers would switch to a user-made Secret with another memberlist key."""
    live = plan.secret(plan.speaker.key_secret)
    return _is_user_made(live) and _key(live) != _key(_key_source(plan))


def stale_pods(plan: Plan) -> list[Component]:
    """Return the speaker pods to restart, as their memberlist Secret was edited or recreated.

    If the earlier key is being restored, they are the pods that started after the Secret changed.
    Otherwise they are the pods that started before.
    """
    live = plan.secret(plan.speaker.key_secret)
    if not _was_key_replaced(plan):
        return []
    is_restored = _key_source(plan) is not live
    return [pod for pod in plan.speakers.started_pods if _started_before(pod, live) != is_restored]


def _key_source(plan: Plan) -> Obj:
    """Return the Secret whose memberlist key all speakers should use.

    That is the running speakers' Secret or, failing that, the wanted speakers'. It is the charm's
    backup copy if that Secret has no key, or has changed since some running speaker started.
    """
    copy = plan.secret(ownership.KEY_COPY_SECRET)
    live = plan.secret(plan.running_speaker.key_secret) or plan.secret(plan.speaker.key_secret)
    has_earlier_key = copy and _was_key_replaced(plan)
    if has_earlier_key and any(_started_before(pod, live) for pod in plan.speakers.started_pods):
        return copy
    return live if _key(live) else copy


def _was_key_replaced(plan: Plan) -> bool:
    """Return whether the memberlist Secret, unless user-made, was edited or recreated."""
    speaker, controller = plan.running_speaker, plan.running_controller
    live = plan.secret(plan.speaker.key_secret)
    copy = plan.secret(ownership.KEY_COPY_SECRET)
    if _is_user_made(live) or not _key(live):
        return False
    if not ties.other_owners(live):
        is_edited = speaker.key_secret == plan.speaker.key_secret and _key(copy) != _key(live)
        return bool(_key(copy)) and is_edited
    if copy:  # the copy is made after the owner reference is removed, so this Secret is a new one
        return True
    # Without a copy, assume a new key if the controller is newer than the speakers, unless they
    # have been restarted for that controller already.
    is_newer = bool(speaker) and created(controller.obj) > created(speaker.obj)
    restarted_for = annotations(speaker.template).get(ownership.RESTARTED_FOR)
    return is_newer and restarted_for != controller.obj["metadata"]["uid"]


def _is_user_made(secret: Obj) -> bool:
    """Return whether the user made a Secret, by hand or through a tool such as Sealed Secrets."""
    if owners := ties.other_owners(secret):
        return any(owner["kind"] != DEPLOYMENT.name for owner in owners)
    return bool(secret) and not ownership.is_made_by_charm(secret)


def _started_before(pod: Component, secret: Obj) -> bool:
    """Return whether a speaker started before the Secret's data was last written.

    The container's start time counts where it is known: a pod may have waited for the Secret.
    """
    for status in dig(pod.obj, "status", "containerStatuses") or []:
        started = dig(status, "state", "running", "startedAt")
        if started and status["name"] == pod.container["name"]:
            return bool(started < last_edit([secret], "data"))
    return created(pod.obj) <= last_edit([secret], "data")


def _key(secret: Obj) -> str:
    """Return a Secret's memberlist key in base64, or an empty string."""
    return dig(secret, "data", "secretkey") or ""


def _secret_with_key(plan: Plan, name: str, source: Obj) -> Obj:
    """Return a Secret called `name` that holds the memberlist key of `source`."""
    return {**header(SECRET, name, plan.namespace), "data": {"secretkey": _key(source)}}
