"""The lab itself: what it reports must be true, and it must hear an outage."""

import os
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

from lab.api import eventually
from lab.hooks import CHECKOUT
from lab.traffic.wire import LAYER2, Recording, Sample

from ..lab.helpers import HOME, RANGE, thing
from ..samples import network, peer, pool, resource
from .helpers import announced, deploy, serve

SPEAKER = "quay.io/metallb/speaker:v0.16.1"


def start_pod(lab, name, containers, **spec):
    spec |= {"nodeName": "node-1", "containers": containers}
    lab.api.create(thing("Pod", name, "default", spec=spec))


def status_when(lab, name, reason):
    """A pod's status, once one of its containers is in the state with this reason."""

    def read():
        status = lab.api.get("Pod", name, "default")["status"]
        states = [each["state"] for each in status.get("containerStatuses", [])]
        return any(reason in str(state) for state in states) and status

    return eventually(read, reason)


def test_pods_report_what_their_processes_do(lab):
    helps = {"name": "main", "image": SPEAKER, "command": ["/speaker"], "args": ["-h"]}
    lab.registry.pull_seconds_on["node-1"] = 2
    lab.registry.failing.add("typo.example")
    first = [{**helps, "name": "first"}]
    start_pod(lab, "once", [helps], initContainers=first, restartPolicy="Never")
    start_pod(lab, "always", [helps])
    start_pod(lab, "typo", [{**helps, "image": "typo.example/speaker:v0.16.1"}])

    assert status_when(lab, "always", "ContainerCreating")["containerStatuses"][0]["imageID"] == ""
    status_when(lab, "once", "Completed")
    eventually(lambda: lab.api.get("Pod", "once", "default")["status"]["phase"] == "Succeeded")
    assert status_when(lab, "typo", "ImagePullBackOff")["phase"] == "Pending"
    (looping,) = status_when(lab, "always", "CrashLoopBackOff")["containerStatuses"]
    assert looping["imageID"]
    assert looping["lastState"]["terminated"]["exitCode"] == 0
    assert lab.kubectl("logs", "always", "--previous", "--limit-bytes=8") == "Usage of"
    assert len(lab.kubectl("logs", "once", "-c", "first", "--tail=2").splitlines()) == 2


def test_the_wire_hears_failures(lab):
    router = lab.add_router()
    advertisements = [resource(kind, "all") for kind in ("L2Advertisement", "BGPAdvertisement")]
    config = network(pool("all", RANGE), peer(peerAddress=router.address), *advertisements)
    deploy(lab, {"metallb-release": "v0.15.3", **config})
    address = serve(lab, "web", ["node-1", "node-2"])
    eventually(lambda: len(lab.wire.announcers(address, router.address)) == 3, "three routes")
    assert router.sessions() == {"node-1", "node-2", "node-3"}

    spec = {"selector": {"component": "speaker"}, "ports": [{"port": 80, "targetPort": 7472}]}
    metrics = lab.api.create(thing("Service", "metrics", HOME, spec=spec))["spec"]["clusterIP"]
    (first,) = lab.wire.announcers(address)
    with lab.wire.record() as recording:
        router.stop()
        time.sleep(1)
        router.start()
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{metrics}/metrics"
        ) as page:
            assert b"metallb_" in page.read()
        lab.cut(first)
        eventually(lambda: lab.wire.announcers(address) - {first}, "another node")
    assert recording.silence(address) > 1, str(recording)
    assert recording.silence(address, router.address) > 0.5, str(recording)

    lab.mark_not_ready(first)
    eventually(lambda: ready_speakers(lab, 2), "an unready speaker")
    lab.reconnect(first)
    eventually(lambda: ready_speakers(lab, 3), "its return")
    victim = lab.pods("speaker")[0]
    lab.kill(victim, signal.SIGTERM)
    eventually(lambda: restarts(lab, victim) == 1, "a restart")
    announced(lab, "web")


def ready_speakers(lab, number):
    return lab.api.get("DaemonSet", "speaker", HOME)["status"]["numberReady"] == number


def restarts(lab, pod):
    status = lab.api.get("Pod", pod["metadata"]["name"], HOME)["status"]
    return status["containerStatuses"][0]["restartCount"]


def test_a_recording_measures_the_longest_runs():
    heard = ["a", "", "a", "", "", "", "b", "ab", "ab", "a"]
    samples = [
        Sample(
            at=1 + second,
            addresses={"apps/web": ["192.0.2.2" if second == 4 else "192.0.2.1"]},
            announcers={("192.0.2.1", LAYER2): frozenset(nodes)},
        )
        for second, nodes in enumerate(heard)
    ]
    recording = Recording(samples)
    assert (recording.longest_silence, recording.longest_overlap) == (3, 2)
    assert recording.moved == {"apps/web": (["192.0.2.1"], ["192.0.2.2"])}


RUN_A_POD = """
import time
from lab.api import eventually
from lab.cluster import node
from lab.traffic import cluster
from tests.traffic.helpers import echo_pod

with cluster.start() as lab:
    lab.add_nodes(node("node-1"))
    lab.add_namespace("apps")
    lab.api.create(echo_pod("web", "node-1"))
    eventually(lambda: lab.api.get("Pod", "web", "apps")["status"]["phase"] == "Running", "", 90)
    print(lab.plane.folder, *lab._cgroups, flush=True)
    time.sleep(300)
"""
MACHINE_WIDE = ("kernel/panic", "kernel/panic_on_oops", "vm/overcommit_memory")
MACHINE_WIDE += ("kernel/keys/root_maxkeys", "net/ipv4/ip_forward", "net/nf_conntrack_max")


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_lab_that_is_cut_short_leaves_nothing(tmp_path, number):
    def settings():
        return [file.read_text() for name in MACHINE_WIDE for file in Path("/proc/sys").glob(name)]

    before, command = settings(), [sys.executable, "-c", RUN_A_POD]
    given = {"cwd": CHECKOUT, "env": os.environ | {"TMPDIR": str(tmp_path)}, "text": True}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, start_new_session=True, **given
    ) as child:
        folder, *cgroups = map(Path, child.stdout.readline().split())
        assert [pod for group in cgroups for pod in group.glob("node-1/kubepods/*/pod*")]
        assert settings() == before
        os.killpg(child.pid, number)
    # A cgroup cannot be removed while it has a process.
    eventually(lambda: not any(map(Path.exists, cgroups)), "the cgroups to go")
    assert str(folder) not in Path("/proc/self/mountinfo").read_text()
    assert folder.exists() == (number == signal.SIGKILL)
