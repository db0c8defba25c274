"""Write, Wait and Stage: the values that describe a change before anything is written."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import Literal, NamedTuple

from ..kube.objects import Obj, key
from ..live.record import Record

Verb = Literal["apply", "patch", "relabel", "delete", "orphan", "force-delete"]


class Write(NamedTuple):
    """One request that changes one object.

    `apply` is a server-side apply, and `patch` a merge patch. `relabel` is a merge patch of one
    among many objects, skipped if the object is gone. `orphan` deletes a workload, but not its
    pods. `force-delete` removes a pod without waiting for its kubelet.
    """

    verb: Verb
    obj: Obj
    change: Obj | None = None  # a merge patch

    def __str__(self) -> str:
        return f"{self.verb} {key(self.obj)}"


class Until(Enum):
    """What a stage can wait for, worded to follow the workload's name."""

    OBSERVED = "has taken up its new template"
    UPDATED = "has no pod of an earlier template"
    READY = "is updated and ready"
    SERVING = "is ready on its nodes"
    FETCHED = "has had its images pulled"
    GONE = "is gone"
    PODS_GONE = "has no pod left"
    QUIET = "has settled, which takes five seconds"
    MEMBERLIST_EXPIRED = "has not been edited for 40 seconds"
    CONFIG_ACCEPTED = "reports no fault in its configuration"
    CONFIRMED = "is seen to announce what it did before"


class Wait(NamedTuple):
    """A condition on one workload, which must be met before the next stage begins."""

    until: Until
    workload: Obj
    nodes: frozenset[str] = frozenset()  # for SERVING and FETCHED
    seconds: int = 0  # for SERVING, how long each pod must have been ready
    record: Record | None = None  # for CONFIRMED: lists the Services to see announced

    def __str__(self) -> str:
        return f"{key(self.workload)} {self.until.value}"


class Purpose(Enum):
    """The stages that other code has to recognise. A stage's name is only for people."""

    RECORD_CONFIG = auto()
    PAUSE_CONTROLLER = auto()
    CONFIRM_CHANGE = auto()
    WATCH_PODS_START = auto()  # the last stage, which only keeps the status current


class Stage(NamedTuple):
    """One step of a change: writes, in order, and then the waits that end the step."""

    name: str  # as the status shows it
    writes: Sequence[Write] = ()
    waits: Sequence[Wait] = ()
    rehearses: Sequence[Write] = ()  # later writes that MetalLB's webhook must accept beforehand
    is_optional: bool = False  # the next stage begins even if a write fails or a wait times out
    purpose: Purpose | None = None


def applying(objects: Iterable[Obj]) -> list[Write]:
    return [Write("apply", obj) for obj in objects]


def deleting(objects: Iterable[Obj]) -> list[Write]:
    return [Write("delete", obj) for obj in objects]
