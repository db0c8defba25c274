"""The API server's objects: kinds, admission, versions, deletion and garbage collection."""

from collections import defaultdict
from collections.abc import Callable

from metallb_charm.kube import kinds, objects
from metallb_charm.kube.kinds import Kind
from metallb_charm.kube.objects import dig

from ..api import Obj
from . import managed
from .clock import Clock

TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"
BUILT_IN = [each for each in vars(kinds).values() if isinstance(each, Kind)]
_POD_DEFAULTS: Obj = {"dnsPolicy": "ClusterFirst", "restartPolicy": "Always"}
# Called with CREATE, UPDATE or DELETE and the object. It may change the object, or raise Failure.
Admission = Callable[[str, Obj], None]


class Failure(Exception):
    """An answer other than 200."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Store:
    """A stored object is never changed, only replaced, so readers may keep what they got."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.admission: list[Admission] = []
        self.version = 0  # grows with every change
        self._objects: dict[str, dict[tuple[str, str], Obj]] = defaultdict(dict)
        self._dependents: dict[str, set[objects.Key]] = defaultdict(set)
        self._last_uid = 0

    def kinds(self) -> list[Kind]:
        """What is served now."""
        return BUILT_IN + [
            Kind(
                f"{spec['group']}/{version['name']}",
                spec["names"]["kind"],
                spec["names"]["plural"],
                spec["scope"] == "Namespaced",
            )
            for spec in (crd["spec"] for crd in self.all("CustomResourceDefinition"))
            for version in spec["versions"]
        ]

    def get(self, kind: str, name: str, namespace: str = "") -> Obj:
        """One object, or an empty map."""
        return self._objects[kind].get((namespace, name), {})

    def all(self, kind: str, namespace: str = "") -> list[Obj]:
        """The objects of a kind, by namespace and name."""
        found = self._objects[kind]
        return [found[each] for each in sorted(found) if namespace in ("", each[0])]

    def everything(self) -> list[Obj]:
        """Every object."""
        return [obj for kind in sorted(self._objects) for obj in self.all(kind)]

    def current(self, obj: Obj) -> Obj:
        """What is stored in this object's place, or an empty map."""
        kind, namespace, name = objects.key(obj)
        return self.get(kind, name, namespace)

    def apply(self, obj: Obj, manager: str = "admin", *, dry_run: bool = False) -> Obj:
        """Server-side apply, with force."""
        live = self.current(obj)
        return self._admit(
            live, managed.apply(live, obj, manager, self.clock.timestamp()), dry_run=dry_run
        )

    def patch(self, obj: Obj, change: Obj, manager: str = "admin", *, dry_run: bool = False) -> Obj:
        """A merge patch."""
        live = self._existing(obj)
        version = live["metadata"]["resourceVersion"]
        if (dig(change, "metadata", "resourceVersion") or version) != version:
            raise Failure(409, "the object has been modified")
        result = managed.update(live, change, manager, self.clock.timestamp())
        return self._admit(live, result, dry_run=dry_run)

    def delete(self, obj: Obj, *, orphan: bool = False, dry_run: bool = False) -> None:
        """Delete an object. A bound pod, or an object with a finalizer, only begins to leave."""
        live = self._existing(obj)
        uid = live["metadata"]["uid"]
        if obj["metadata"].get("uid", uid) != uid:
            raise Failure(409, "Precondition failed: UID in precondition")
        for check in self.admission:
            check("DELETE", live)
        if not dry_run:
            for dependent in self._dependents_of(live) if orphan else ():
                self.amend(dependent, {"metadata": {"ownerReferences": None}})
            self.collect(live)

    def put(self, obj: Obj) -> Obj:
        """Store an object as it is, status and all, past admission and with no field manager."""
        if (live := self.current(obj)) == obj:
            return live
        self.version += 1
        metadata = {**obj["metadata"], "resourceVersion": str(self.version)}
        self._last_uid += not live
        metadata.setdefault("uid", dig(live, "metadata", "uid") or f"uid-{self._last_uid}")
        metadata.setdefault("creationTimestamp", self.clock.timestamp())
        stored, identity = {**obj, "metadata": metadata}, objects.key(obj)
        self._objects[identity.kind][identity.namespace, identity.name] = stored
        for parent in objects.owner_references(obj):
            self._dependents[parent["uid"]].add(identity)
        return stored

    def amend(self, obj: Obj, change: Obj) -> Obj:
        """A merge patch by Kubernetes itself, as of a status."""
        return self.put(managed.patched(self._existing(obj), change))

    def collect(self, obj: Obj) -> None:
        """A deletion by Kubernetes itself."""
        if not (live := self.current(obj)):
            return
        is_bound = live["kind"] == "Pod" and live["spec"].get("nodeName")
        if not is_bound and not live["metadata"].get("finalizers"):
            self.drop(live)
        elif not objects.is_terminating(live):
            grace = dig(live, "spec", "terminationGracePeriodSeconds") or 0
            self.amend(live, {"metadata": {"deletionTimestamp": self.clock.timestamp(grace)}})

    def drop(self, obj: Obj) -> None:
        """Take an object away at once, with what it holds and what depends on it."""
        kind, namespace, name = objects.key(obj)
        if not self._objects[kind].pop((namespace, name), None):
            return
        self.version += 1
        if kind == "Namespace":
            for held in [each for each in self.everything() if objects.key(each).namespace == name]:
                self.drop(held)
        elif kind == "CustomResourceDefinition":
            self._objects.pop(obj["spec"]["names"]["kind"], None)
        for dependent in self._dependents_of(obj):
            self.collect(dependent)

    def _dependents_of(self, obj: Obj) -> list[Obj]:
        uid = obj["metadata"]["uid"]
        found = (self.get(k.kind, k.name, k.namespace) for k in sorted(self._dependents[uid]))
        return [each for each in found if uid in (p["uid"] for p in objects.owner_references(each))]

    def _existing(self, obj: Obj) -> Obj:
        if not (live := self.current(obj)):
            raise Failure(404, f"{objects.key(obj)} not found")
        return live

    def _admit(self, live: Obj, obj: Obj, *, dry_run: bool) -> Obj:
        namespace = objects.key(obj).namespace
        if namespace and not self.get("Namespace", namespace):
            raise Failure(404, f'namespaces "{namespace}" not found')
        if obj["kind"] in ("DaemonSet", "Deployment"):
            _fill_defaults(obj)
            _check_selector(live, obj)
        if obj["kind"] == "Service":
            obj["spec"].setdefault("clusterIP", f"10.96.0.{len(self._objects['Service']) + 2}")
        for check in self.admission:
            check("UPDATE" if live else "CREATE", obj)
        if "spec" in obj:
            _count_generations(live, obj)
        if dry_run:
            return obj
        stored = self.put(obj)
        if objects.is_terminating(stored) and obj["kind"] != "Pod":
            self.collect(stored)  # its last finalizer may have gone
        return stored


def _check_selector(live: Obj, workload: Obj) -> None:
    if live and live["spec"]["selector"] != workload["spec"]["selector"]:
        raise Failure(422, "spec.selector: Invalid value: field is immutable")


def _fill_defaults(workload: Obj) -> None:
    spec = workload["spec"]
    rolling: Obj
    if workload["kind"] == "DaemonSet":
        strategy, rolling = spec.setdefault("updateStrategy", {}), {"maxUnavailable": 1}
    else:
        spec.setdefault("replicas", 1)
        strategy, rolling = spec.setdefault("strategy", {}), {"maxSurge": "25%"}
    if strategy.setdefault("type", "RollingUpdate") == "RollingUpdate":
        strategy["rollingUpdate"] = rolling | strategy.get("rollingUpdate", {})
    given = {name: value for name, value in spec["template"]["spec"].items() if value != []}
    spec["template"]["spec"] = pod = {**_POD_DEFAULTS, **given}
    for container in pod["containers"]:
        container.setdefault("imagePullPolicy", "IfNotPresent")
        container.setdefault("resources", {})
        for port in container.get("ports", []):
            port.setdefault("protocol", "TCP")


def _count_generations(live: Obj, obj: Obj) -> None:
    metadata = obj["metadata"]
    metadata["generation"] = metadata.get("generation", 0) + (live.get("spec") != obj["spec"])
    if obj["kind"] == "DaemonSet":
        is_new = dig(live, "spec", "template") != obj["spec"]["template"]
        number = int(objects.annotations(live).get(TEMPLATE_GENERATION, 0)) + is_new
        metadata.setdefault("annotations", {})[TEMPLATE_GENERATION] = str(number)
