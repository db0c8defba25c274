import os
import signal
import socket
import threading

import pytest

from lab.api import eventually
from lab.proxy import HANG_UP
from metallb_charm.kube.objects import with_metadata
from metallb_charm.live.record import Record

from ..samples import OWNER, network, override, pod, pool, resource
from .helpers import (
    HOME,
    RANGE,
    assert_active,
    assert_held,
    assert_removed,
    assert_same,
    controller,
    install,
    install_old_charm,
    speaker,
    standard_nodes,
    thing,
    uids,
)

pytestmark = pytest.mark.slow

ENFORCE = "pod-security.kubernetes.io/enforce"


def interrupt(app, proxy, hook, how, after):
    """Run a hook that is cut off after some writes. False if it needed fewer."""
    process = []

    def cut_off():
        if proxy.writes == after and how == "killed":
            os.kill(process[0], signal.SIGKILL)
        elif proxy.writes == after:
            proxy.fault = HANG_UP
            if hook == "remove":  # which would try again for a minute and a half
                threading.Timer(2, setattr, [proxy, "fault", 0]).start()

    proxy.writes, proxy.after_write = 0, cut_off
    app.connect_through(proxy.url)
    app.hook(hook, on_start=process.append)
    app.connect_through("")
    proxy.fault = 0
    return proxy.writes >= after


def cut_short(job, how, after, lab, app, proxy, expected, request):
    if job == "removal":
        install(app)
        app.start_dying()
    elif job == "upgrade":
        install(app, {"metallb-release": "v0.13.10"})
        del app.options["metallb-release"]
    else:
        if job == "takeover":
            install_old_charm(lab, request.getfixturevalue("official"))
        app.provision({"iprange": RANGE})
    hook = "remove" if job == "removal" else "config-changed"
    was_cut = interrupt(app, proxy, hook, how, after)
    app.hook(hook)
    if job == "removal":
        assert_removed(lab)
        return was_cut
    # The hook that finishes may change no workload itself, and then does not wait for one.
    eventually(lambda: app.status[0] == "active" or not app.hook(), "an active status")
    assert_same(lab, expected)
    return was_cut


@pytest.mark.parametrize(
    ("job", "how", "after"),
    [
        ("install", "killed", 7),
        ("install", "unreachable", 26),
        ("upgrade", "killed", 16),
        ("upgrade", "unreachable", 19),
        ("takeover", "killed", 8),
        ("removal", "killed", 2),
        ("removal", "unreachable", 20),
    ],
)
def test_the_next_hook_finishes(job, how, after, lab, app, proxy, fresh, request):
    assert cut_short(job, how, after, lab, app, proxy, fresh(), request)


@pytest.mark.long
@pytest.mark.parametrize(("how", "after"), [("killed", 1), ("unreachable", 2)])
@pytest.mark.parametrize("job", ["install", "upgrade", "removal", "takeover"])
def test_the_next_hook_finishes_after_every_write(job, how, after, lab, app, proxy, fresh, request):
    """Both ways leave the same in the cluster, so they take the writes in turn."""
    expected = fresh()
    while cut_short(job, how, after, lab, app, proxy, expected, request):
        lab.reset()
        lab.add_nodes(*standard_nodes())
        after += 2
    assert after > 20


def test_api_faults_each_give_their_own_status(app, proxy):
    install(app)
    app.connect_through(proxy.url)
    for proxy.fault, words in [(HANG_UP, "disconnected"), (429, "429"), (503, "503"), (401, "401")]:
        app.hook()
        assert app.status[0] == "waiting"
        assert "waiting for the Kubernetes API" in app.status[1]
        assert words in app.status[1]
    assert "waiting for the Kubernetes API" in app.action("diagnose").failure
    proxy.fault = 0
    app.hook()
    assert_active(app)


def test_a_silent_api_server_times_out(app):
    app.provision({"iprange": RANGE})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        app.connect_through(f"http://127.0.0.1:{silent.getsockname()[1]}")
        app.hook("install")
    assert app.status == ("waiting", "waiting for the Kubernetes API, which timed out")


def test_a_dead_webhook_waits_and_a_denial_blocks(lab, app):
    install(app, {"iprange": "", **network(pool("old", RANGE))})
    lab.webhook.is_up = False
    # A rename starts with a deletion, which the webhook would not stop.
    assert app.config(network(pool("new", RANGE))).writes == []
    assert app.status[0] == "waiting"
    assert "ipaddresspoolvalidationwebhook.metallb.io" in app.status[1]

    lab.webhook.is_up, lab.webhook.denial = True, "not on a Friday"
    run = app.config({"log-level": "debug"})
    assert_held(app, run, "network-config: IPAddressPool new", "not on a Friday")
    lab.webhook.denial = ""
    app.hook()
    assert_active(app)
    assert lab.api.get("IPAddressPool", "new", HOME)


def test_a_terminating_namespace_is_freed_and_made_again(lab, app):
    install(app, override(backend="frr") | network(resource("BFDProfile", "fast")))
    lab.api.delete(thing("Namespace", HOME))
    lab.webhook.is_up = False  # the BFDProfile now keeps the namespace for as long as it is asked
    run = app.hook()
    terminating = f"Namespace {HOME} is Terminating; it will be made again once it is gone"
    if app.status[1].startswith("no speaker serves"):  # Kubernetes was quicker than the hook
        assert not lab.pods("speaker")
        assert terminating in str(run.arguments_of("juju-log"))
    else:
        assert app.status == ("waiting", terminating)
    eventually(lambda: not lab.api.get("Namespace", HOME), "the namespace to go")
    lab.webhook.is_up = True
    app.hook()
    assert_active(app)
    assert lab.api.get("BFDProfile", "fast", HOME)


def test_a_tenants_record_and_a_terminating_namespace_change_nothing(lab, app):
    install(app)
    lab.add_namespace("a-tenant")
    forged = Record.from_options({"iprange": RANGE, "image-registry": "other.example"}, {})
    secret = with_metadata(forged.as_secret("a-tenant"), "labels", OWNER.labels)
    lab.api.create(secret, manager="metallb-charm")
    assert_held(app, app.config({"tolerations": "- ky: dedicated"}), "tolerations")

    lab.api.patch(secret, {"metadata": {"finalizers": ["example.com/hold"]}})
    lab.api.delete(thing("Namespace", "a-tenant"))
    run = app.config({"tolerations": None, "namespace": "a-tenant"})
    lab.api.patch(secret, {"metadata": {"finalizers": None}})
    assert_held(app, run, f"set namespace={HOME}")


def test_a_bad_registry_takes_nothing_down(lab, app):
    install(app, {"metallb-release": "v0.13.10"})
    running = uids(lab.pods("speaker")), uids(lab.pods("controller"))
    lab.kubelet.fail("typo.example", "ImagePullBackOff")
    app.config({"image-registry": "typo.example", "metallb-release": "v0.16.1"})
    assert app.status[0] == "blocked"
    assert "cannot pull typo.example/metallb/speaker:v0.16.1" in app.status[1]
    assert uids(lab.pods("speaker")) == running[0]
    assert running[1][0] in uids(lab.pods("controller"))
    # An old speaker that restarts now still finds its kinds, and may still read them.
    assert lab.api.get("CustomResourceDefinition", "addresspools.metallb.io")
    assert "addresspools" in str(lab.api.get("Role", "pod-lister", HOME)["rules"])
    assert app.hook().writes == []

    # The newer release never ran, so going back is no downgrade.
    app.config({"image-registry": None, "metallb-release": "v0.13.10"})
    assert_active(app)
    assert uids(lab.pods("speaker")) == running[0]

    app.config({"image-registry": "typo.example"})
    lab.kubelet.recover()
    eventually(lambda: not controller(lab)["status"].get("unavailableReplicas"))
    eventually(lambda: app.hook() and app.status[0] == "active")
    assert pod(speaker(lab))["containers"][0]["image"].startswith("typo.example/")


def test_a_crash_loop_and_a_pending_pod_are_named(lab, app):
    install(app)
    app.config({"speaker-node-selector": "zone=a"})
    lab.kubelet.fail("metallb/speaker", "CrashLoopBackOff")
    eventually(lambda: not speaker(lab)["status"].get("numberAvailable"))
    assert_held(app, app.hook(), "speaker on ", "crash loop", "kubectl logs")
    lab.kubelet.recover()

    app.config({"controller-resources": "requests: {cpu: 64}"})
    assert app.status[0] == "blocked"
    assert "is Pending" in app.status[1]
    assert "Insufficient cpu" in app.status[1]
    app.config({"controller-resources": None})
    assert_active(app)


def test_a_dead_node_that_stalls_a_rollout_is_named(lab, app):
    install(app, {"speaker-node-selector": "disk=ssd", "controller-node-selector": "zone=b"})
    lab.kubelet.dead_nodes = {"work-1"}
    app.config({"log-level": "debug"})
    assert app.status[0] == "blocked"
    assert "repair or delete node work-1" in app.status[1]


def test_pod_security_is_named_and_never_loosened(lab, app):
    lab.add_namespace(HOME, {ENFORCE: "baseline"})
    assert_held(app, install(app), "Pod Security level baseline", f"{ENFORCE}=privileged")
    lab.add_namespace(HOME, {ENFORCE: "privileged"})
    app.hook()
    assert_active(app)

    lab.add_namespace(HOME, {ENFORCE: "baseline"})
    eventually(lambda: [lab.api.delete(each) for each in lab.pods("speaker")] == [])
    eventually(lambda: "FailedCreate" in str(lab.api.list("Event", HOME)))
    app.hook()
    assert app.status[0] == "blocked"
    assert "violates PodSecurity" in app.status[1]
    assert lab.api.get("Namespace", HOME)["metadata"]["labels"][ENFORCE] == "baseline"
