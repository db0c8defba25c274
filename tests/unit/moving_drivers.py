"""The driver of `tests/moving.py` for the in-memory cluster, and faulty variants of that driver.

Each variant does the harm that one bug in the charm would do, to show that a walk notices it.
The charm itself is unchanged: a variant forces holds, or tampers with what the cluster answers.
"""

import base64
import json
import re
import zlib
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import httpx2

from lab.memory.store import Failure
from metallb_charm import flows, ownership
from metallb_charm.change import rehearse, verdict
from metallb_charm.change.wanted import Request, Wanted
from metallb_charm.errors import Blocked, Waiting
from metallb_charm.kube.client import Cluster
from metallb_charm.live.snapshot import Snapshot

from .. import moving
from ..lab.helpers import HOME, in_home
from ..samples import OWNER, resource
from .speaker_logs import ANNOUNCED, LACK, RELOAD, log_of

UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}


class Driver:
    """Runs the charm's hooks, and brings each trouble about."""

    def __init__(self, memory):
        self.memory, self.read, self.delete = memory, memory.all, memory.delete

    def hook(self, options, *, force=False):
        before = len(self.memory.writes)
        self.memory.advance(0)
        overrides = (lambda _: True) if force else self.unasked_overrides(options)
        try:
            result = flows.reconcile(Cluster, Request(OWNER, options), overrides)
            status = (result.status.level, result.status.message)
        except (Blocked, Waiting) as obstacle:
            status = ("waiting", str(obstacle))
        return status, self.memory.writes[before:]

    def unasked_overrides(self, options):
        """Return the test for holds that a hook passes although the walk has forced nothing."""
        return lambda _: False

    def preview(self, options, without=()):
        self.memory.advance(0)
        return flows.preview(Cluster(), Request(OWNER, options), without).data

    def victims(self, options):
        """Return every Service that the holds name. A hold's message shows only a few."""
        self.memory.advance(0)
        cluster = Cluster()
        plan = Wanted.parse(Request(OWNER, options)).plan(Snapshot(cluster))
        holds = verdict.judge(plan, partial(rehearse.holds, cluster)).holds
        if any(hold.code in ("no-node", "nodes-excluded") for hold in holds):
            return {service["metadata"]["name"] for service in self.read("Service")}
        return set(re.findall(r"apps/([\w-]+)", str([hold.subjects for hold in holds])))

    def record(self):
        """Return the charm's record, or an empty map before the first hook."""
        if not (secret := self.memory.get("Secret", moving.RECORD, HOME)):
            return {}
        return json.loads(zlib.decompress(base64.b64decode(secret["data"]["record"])))

    def recorded(self):
        return self.record()["options"]

    def pause(self):
        self.memory.advance(45)

    def add_service(self, name, address, node):
        self.memory.add_service(name, address, on=[node], local=True, labels={"tier": "gold"})

    def remove_service(self, name):
        self.memory.delete(self.memory.get("Service", name, "apps"))

    def restore(self, backup):
        self.memory.put(backup)

    def empty(self, secret):
        self.memory.patch(secret, {"data": None})

    @contextmanager
    def pods_unready(self, nodes):
        parts = self.memory.all("EndpointSlice")
        for part in parts:
            hosts = (endpoint["nodeName"] for endpoint in part["endpoints"])
            states = {host: {"ready": host not in nodes} for host in hosts}
            self.memory.set_endpoints(part["metadata"]["name"], states)
        yield
        for part in parts:
            self.memory.put(part)

    @contextmanager
    def node_down(self, name):
        node = self.memory.get("Node", name)
        self.memory.set_node_ready(name, is_ready=False)
        self.memory.amend(node, {"spec": {"taints": [UNREACHABLE]}})
        with self.pods_unready([name]):
            yield
        self.memory.put(node)

    @contextmanager
    def speakers_crashing(self, nodes):
        self.memory.kubelet.crashing_on.update(nodes)
        yield
        self.memory.kubelet.recover()

    @contextmanager
    def pulls_failing(self, registry):
        self.memory.kubelet.unpullable.add(registry)
        yield
        self.memory.kubelet.recover()

    @contextmanager
    def hanging(self, obj):
        self.memory.patch(obj, {"metadata": {"finalizers": ["someone/else"]}})
        self.memory.delete(obj)
        yield
        self.memory.patch(obj, {"metadata": {"finalizers": None}})

    @contextmanager
    def during_waits(self, act, times):
        clock, left = self.memory.clock, [act] * times

        def sleep(seconds, really=clock.sleep):
            if seconds and left:
                left.pop()()
            really(seconds)

        with patch.object(clock, "sleep", sleep):
            yield

    @contextmanager
    def stalling_after(self, writes, meanwhile, watch):
        memory, last = self.memory, len(self.memory.writes) + writes
        memory.after_write = lambda: meanwhile() if len(memory.writes) == last else watch()
        yield
        memory.after_write = lambda: None

    @contextmanager
    def reads_failing(self, kind, code, after):
        rest, first = self.memory.rest, len(self.memory.rest.requests) + after

        def fail(request):
            if len(rest.requests) > first and re.fullmatch(f"GET .*/{kind}", request):
                raise Failure(code, 'User "metallb" cannot list it')

        with patch.object(rest, "before_request", fail):
            yield

    @contextmanager
    def interface_missing(self):
        def fail(pod):
            raise Failure(500, "no route to the kubelet")

        memory, rest = self.memory, self.memory.rest
        theirs = memory.apply(in_home(resource("L2Advertisement", "theirs", interfaces=["eth7"])))
        with patch.object(rest, "log_of", lambda _: log_of(RELOAD, LACK, ANNOUNCED)):
            yield partial(setattr, rest, "log_of", fail)
        memory.delete(theirs)


class JudgesOneMoment(Driver):
    """Forces every hold while pods are down, as if what is silent anyway could be no victim."""

    def unasked_overrides(self, options):
        endpoints = (each for part in self.read("EndpointSlice") for each in part["endpoints"])
        are_pods_ready = all(each["conditions"]["ready"] for each in endpoints)
        has_speakers = bool(self.memory.get("DaemonSet", "speaker", HOME))
        return lambda _: not (are_pods_ready and has_speakers)


class JudgesOnce(Driver):
    """Forces every hold on a config that is already recorded."""

    def unasked_overrides(self, options):
        recorded = self.record().get("options", {})
        is_recorded = all(recorded.get(name, "") == str(value) for name, value in options.items())
        return lambda _: is_recorded


class ConsentsByCode(Driver):
    """Forces a hold whose code was forced earlier in the change, whichever Services it names."""

    def unasked_overrides(self, options):
        codes = self.record().get("consent", [])
        return lambda hold: hold.code in codes


class TrustsAnyRecord(Driver):
    """Strips the namespace's serial, by which the charm tells that a restored record is old."""

    def restore(self, backup):
        super().restore(backup)
        stripped = {"metadata": {"annotations": {ownership.SERIAL: None}}}
        self.memory.amend(self.memory.get("Namespace", HOME), stripped)


class HidesAStall(Driver):
    """Shows a stalled hook the time and the record from before its stall, so that it writes on."""

    @contextmanager
    def stalling_after(self, writes, meanwhile, watch):
        clock, hidden_seconds = self.memory.clock, 0
        monotonic = clock.monotonic

        def unnoticed():
            nonlocal hidden_seconds
            start, record = monotonic(), self.memory.get("Secret", moving.RECORD, HOME)
            meanwhile()
            hidden_seconds = monotonic() - start
            self.memory.put(record)

        with (
            patch.object(clock, "monotonic", lambda: monotonic() - hidden_seconds),
            super().stalling_after(writes, unnoticed, watch),
        ):
            yield


class NeverResumes(Driver):
    """Its API server drops every change to the spec of a paused controller."""

    def __init__(self, memory):
        super().__init__(memory)
        memory.admission.append(self.keep_paused)

    def keep_paused(self, operation, obj):
        if operation == "UPDATE" and obj["kind"] == "Deployment":
            spec = self.memory.current(obj)["spec"]
            if "onlywebhook" in str(spec):
                obj["spec"] = spec


class RepairsNothingWhileStuck(Driver):
    """Its API server refuses to create an L2Advertisement while images cannot be pulled."""

    def __init__(self, memory):
        super().__init__(memory)
        memory.deny(self.is_denied)

    def is_denied(self, operation, obj):
        is_stuck = bool(self.memory.kubelet.unpullable)
        return is_stuck and (operation, obj["kind"]) == ("CREATE", "L2Advertisement")


class StopsAtAnyFinalizer(Driver):
    """Runs no hook while an object waits for a finalizer."""

    @contextmanager
    def hanging(self, obj):
        waiting = patch.object(self, "hook", return_value=(("waiting", "Terminating"), []))
        with super().hanging(obj), waiting:
            yield


class LosesTheKeysCopy(Driver):
    """Empties the charm's copy of the memberlist key together with the key."""

    def empty(self, secret):
        super().empty(secret)
        super().empty(self.memory.get("Secret", ownership.KEY_COPY_SECRET, HOME))


class TakesUnreadLogsForClean(Driver):
    """Answers with a healthy speaker's log where the read should fail."""

    @contextmanager
    def interface_missing(self):
        with super().interface_missing():
            yield partial(setattr, self.memory.rest, "log_of", lambda _: log_of(RELOAD, ANNOUNCED))


class TakesAnErrorForAnEmptyList(Driver):
    """Its API server answers every failing list with an empty one."""

    def __init__(self, memory):
        super().__init__(memory)
        send = memory.rest.send

        def send_without_list_errors(request, **options):
            response, is_list = send(request, **options), "limit" in request.params
            if is_list and response.status_code != 200:
                return httpx2.Response(200, json={"items": [], "metadata": {}})
            return response

        memory.rest.send = send_without_list_errors


class CountsOnCrashingSpeakers(Driver):
    """Previews a drain before the kubelets report that speakers crash."""

    def preview(self, options, without=()):
        if not self.memory.kubelet.crashing_on:
            return super().preview(options, without)
        data = flows.preview(Cluster(), Request(OWNER, options), without).data
        self.memory.advance(0)
        return data
