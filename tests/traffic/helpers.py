import time
from typing import NamedTuple

from lab.api import eventually
from lab.hooks import CHECKOUT
from lab.juju import Application
from lab.traffic.clients import ECHO_POD, PORT
from lab.traffic.wire import LAYER2, Recording, addresses_of

from ..lab.helpers import HOME, RANGE, thing, wait_for_webhook

RELEASES = ("v0.13.10", "v0.14.9", "v0.15.3", "v0.16.1")
NODES = {"node-1": {"rack": "a"}, "node-2": {"rack": "a"}, "node-3": {"rack": "b"}}
DUAL_RANGE = f"{RANGE},2001:db8::/124"
FRR = {"bgp-backend": "frr-k8s"}
PULL_SECONDS = 10
LIMIT = 3  # seconds for which an address may have no announcer, or several


def deploy(lab, options=None, charm=CHECKOUT):
    """Install the charm, with `iprange` unless there is a `network-config`, and wait for it."""
    app = Application(lab, charm=charm, has_juju_exec=True)
    options = options or {}
    app.provision(options if "network-config" in options else {"iprange": RANGE, **options})
    app.hook("install")
    assert app.settle()[0] == "active", app.status
    wait_for_webhook(lab)
    return app


def use_slow_pulls(lab):
    lab.registry.pull_seconds = PULL_SECONDS


def echo_pod(name, node, labels=None, **spec):
    pod = thing("Pod", name, "apps", spec={"nodeName": node, **ECHO_POD, **spec})
    pod["metadata"]["labels"] = labels or {}
    return pod


def add_service(lab, name, on=("node-1",), *, local=False, annotations=None, port=PORT, **spec):
    """A LoadBalancer Service in `apps`, with a pod on each of the nodes `on`. It does not wait."""
    if not lab.api.get("Namespace", "apps"):
        lab.add_namespace("apps")
    ports = [{"port": port, "targetPort": PORT}]
    spec = {"type": "LoadBalancer", "ports": ports, "selector": {"run": name}, **spec}
    spec["externalTrafficPolicy"] = "Local" if local else "Cluster"
    for node in on:
        lab.api.create(echo_pod(f"{name}-{node}", node, spec["selector"]))
    service = thing("Service", name, "apps", spec=spec)
    service["metadata"]["annotations"] = annotations or {}
    return lab.api.create(service)


def addresses(lab, name):
    """The addresses that a Service has now."""
    return addresses_of(lab.api.get("Service", name, "apps"))


def announced(lab, name, via=LAYER2):
    """Wait until a Service is announced, by one node if on layer 2. Returns its first address."""
    found = eventually(lambda: addresses(lab, name), f"an address for {name}")

    def is_heard():
        counts = [len(lab.wire.announcers(address, via)) for address in found]
        return all(count == 1 if via == LAYER2 else count for count in counts)

    eventually(is_heard, f"{name} to be announced at {found}")
    return found[0]


def serve(lab, name, *arguments, via=LAYER2, **keywords):
    """`add_service`, then `announced`."""
    add_service(lab, name, *arguments, **keywords)
    return announced(lab, name, via)


def assert_unheard(recording, limit=LIMIT):
    assert not recording.moved, str(recording)
    assert recording.longest_silence <= limit, str(recording)
    assert recording.longest_overlap <= limit, str(recording)


def is_at_rest(lab):
    """Whether every pod of MetalLB's is ready and of its workload's latest revision."""
    workloads = [*lab.api.list("DaemonSet", HOME), *lab.api.list("Deployment", HOME)]
    wanted = 0
    for each in workloads:
        status = each["status"]
        number = status.get("desiredNumberScheduled", each["spec"].get("replicas"))
        updated = status.get("updatedNumberScheduled", status.get("updatedReplicas", 0))
        ready = status.get("numberReady", status.get("readyReplicas", 0))
        is_seen = status.get("observedGeneration") == each["metadata"]["generation"]
        if not (is_seen and number == updated == ready):
            return False
        wanted += number
    return len(lab.api.list("Pod", HOME)) == wanted


class Outcome(NamedTuple):
    status: str
    message: str
    heard: Recording


def listen(lab, app, act):
    """Do something with slow pulls, and record until the charm and the pods have settled."""
    use_slow_pulls(lab)
    with lab.wire.record() as recording:
        act()
        if app.settle()[0] == "active":
            eventually(lambda: is_at_rest(lab), "the rollout to end", 120)
        time.sleep(LIMIT + 1)  # so that an outage that starts now is too long to pass
    return Outcome(*app.status, recording)


def change(lab, app, options):
    """`juju config`, under `listen`."""
    return listen(lab, app, lambda: app.config(options))


def mend_pulls(lab, app):
    """Let pulls succeed again, and wait out the kubelets' back-off, and then the charm's."""
    lab.registry.failing.clear()
    eventually(lambda: "ImagePull" not in str(lab.api.list("Pod", HOME)), "the next pull", 180)
    eventually(lambda: "pull" not in app.status[1], "the charm to wake", 120)


def assert_went_through(outcome):
    assert outcome.status == "active", outcome.message
    assert_unheard(outcome.heard)


def assert_held(app, outcome, *services):
    """Held without a sound. `preview` has the whole reason, of which the status has a part."""
    assert outcome.status == "blocked", (outcome.message, str(outcome.heard))
    assert_unheard(outcome.heard)
    preview = app.action("preview")
    for name in services:
        assert f"apps/{name}" in preview.failure + str(preview.results), outcome.message


def serve_several(lab, number=4, **keywords):
    """Enough Services that each of three nodes is likely to announce one."""
    names = [f"web-{each}" for each in range(number)]
    for name in names:
        add_service(lab, name, **keywords)
    return [announced(lab, name) for name in names]


def diagnose(app, **params):
    """The result, with its Services by name and the codes of its faults."""
    run = app.action("diagnose", **params)
    assert not run.failure
    assert run.writes == []
    print(run.results["report"])
    services = {each["name"].removeprefix("apps/"): each for each in run.data["services"]}
    return run.data | {"of": services, "codes": {each["cause"] for each in run.data["faults"]}}


def diagnose_until(app, check):
    """MetalLB's reports follow the wire by a moment."""
    return eventually(lambda: check(found := diagnose(app)) and found, "the diagnosis")


def status(app):
    run = app.hook()
    assert len(run.requests) <= 30
    return app.status


def wait_for_silence(lab, address):
    eventually(lambda: not lab.wire.announcers(address), f"{address} to fall silent")


def disagreements(lab, app):
    """Where the status or `diagnose` tells another story than the wire does."""
    rows, (level, message) = diagnose(app)["of"], app.hook() and app.status
    ways, silent, found = [LAYER2, *(router.address for router in lab.routers)], set(), []
    for name, row in rows.items():
        heard = {n for a in row["addresses"] for via in ways for n in lab.wire.announcers(a, via)}
        if bool(heard) != bool(row["announcers"]) or not heard >= set(row["announcing"]):
            found.append(f"{sorted(heard)} announce, and diagnose says {row}")
        if not heard and row["cause"] not in ("no-endpoints", "other-class"):
            silent.add(name)
    is_told = any(words in message for words in ("is announced", "outage", "unreachable", "serves"))
    # A hold, or several warnings, leave no room for it.
    if (level == "active" and silent and "warning" not in message) or (is_told and not silent):
        found.append(f"{sorted(silent)} are silent, and the status is {level}: {message}")
    return found


def api_port(lab):
    return lab.plane.url.rpartition(":")[2]
