"""A real Prometheus, with the relation's own jobs and rules, watching MetalLB's real programs.

Every minute is shortened to a second: the scrape interval, and each `for`, range and offset.
"""

import base64
import json
import re
import shutil
import ssl
import time
from datetime import datetime, timezone

import pytest
import yaml

from lab import binaries
from lab import prometheus as lab_prometheus
from lab.api import eventually
from lab.hooks import CHECKOUT
from metallb_charm.render import certificate
from monitoring import DASHBOARD_FILE, METRICS, RULES_FILE

from ..conftest import unavailable
from ..lab.helpers import HOME, thing, uids
from ..samples import network, peer, pool, resource
from .helpers import NODES, RELEASES, assert_unheard, deploy, serve

SYNC_SECONDS = 120  # a kubelet updates a mounted Secret within 90
LONGEST_WAIT = 17  # seconds; the longest `for` is 15


@pytest.fixture
def prometheus(lab, tmp_path):
    if not shutil.which("prometheus"):
        unavailable("install prometheus")
    with lab_prometheus.running(tmp_path) as running:
        yield running


@pytest.fixture(scope="module")  # so that it comes before the lab, which has no way out
def with_discovery():
    """Debian's Prometheus is built without Kubernetes discovery."""
    try:
        return binaries.from_conda_forge(["prometheus=2.34.0"], "put micromamba on PATH")
    except binaries.Unavailable as advice:
        return unavailable(str(advice))


def serving(lab, release="v0.16.1"):
    """MetalLB with a pool of three and a router, announcing one Service both ways."""
    router = lab.add_router()
    advertisements = [resource(kind, "all") for kind in ("L2Advertisement", "BGPAdvertisement")]
    resources = [pool("small", "192.0.2.1-192.0.2.3"), peer(peerAddress=router.address)]
    app = deploy(lab, {"metallb-release": release, **network(*resources, *advertisements)})
    serve(lab, "web")
    return app, router


def relate(app, prometheus):
    relation = app.integrate(METRICS, "prometheus")
    assert app.settle()[0] == "active", app.status
    prometheus.load(relation.ours)
    wait_for_targets(prometheus)
    return relation


def wait_for_targets(prometheus):
    def are_up():
        targets = prometheus.get("targets")["activeTargets"]
        print([each["lastError"] for each in targets if each["health"] == "down"])
        return {each["labels"].get("node") for each in targets if each["health"] == "up"}

    eventually(lambda: are_up() == {None, *NODES}, "every target to be up", 60)


def wait_for_alerts(prometheus, *summaries, meanwhile=lambda: None):
    def are_firing():
        meanwhile()
        firing = sorted(alert["annotations"]["summary"] for alert in prometheus.firing())
        print(firing)
        time.sleep(0.3)
        return firing == sorted(summaries)

    eventually(are_firing, f"exactly these alerts: {summaries}", 90)


def assert_quiet(prometheus, seconds):
    time.sleep(seconds)
    assert prometheus.query(f'max_over_time(ALERTS{{alertstate="firing"}}[{seconds}s])') == []
    rules = [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}


@pytest.mark.parametrize("release", RELEASES)
def test_a_healthy_release_fills_the_dashboard_and_raises_no_alert(lab, prometheus, release):
    app, _ = serving(lab, release)
    with lab.wire.record() as recording:
        relate(app, prometheus)
    assert_unheard(recording)
    assert_quiet(prometheus, LONGEST_WAIT)

    for panel in json.loads(DASHBOARD_FILE.read_text())["panels"]:
        for target in panel["targets"]:
            assert prometheus.query(re.sub(r"\$juju_\w+", ".*", target["expr"])), panel["title"]
    sessions = prometheus.query("metallb:bgp_session:up")
    assert sorted(each["node"] for each in sessions) == sorted(NODES)


def test_each_fault_raises_its_alert_and_mending_ends_it(lab, prometheus):
    app, router = serving(lab)
    relate(app, prometheus)

    serve(lab, "second")
    third = serve(lab, "third")
    wait_for_alerts(prometheus, "Pool small has no free IPv4 address")
    lab.api.delete(thing("Service", "second", "apps"))
    wait_for_alerts(prometheus)
    time.sleep(7)  # by now its address would count as lost
    assert prometheus.query("metallb:address:lost_at[1h]") == []

    lab.api.delete(thing("Pod", "third-node-1", "apps"))
    wait_for_alerts(prometheus, f"No node announces {third} of Service apps/third any more")
    lab.api.delete(thing("Service", "third", "apps"))

    router.stop()
    sessions = [f"The BGP session from {node} to 10.0.1.1:179 is down" for node in NODES]
    wait_for_alerts(prometheus, "No node has a BGP session to 10.0.1.1:179", *sessions)
    router.start()
    wait_for_alerts(prometheus)

    victim = next(pod for pod in lab.pods("speaker") if pod["spec"]["nodeName"] == "node-3")
    down = "The speaker on node-3 does not answer"
    wait_for_alerts(prometheus, down, meanwhile=lambda: lab.kill(victim))


def test_scrapes_outlast_a_renewal_that_restarts_nothing(lab, prometheus):
    app = deploy(lab)
    relation = relate(app, prometheus)
    pods = uids(lab.pods("speaker"))

    def is_served(secret):
        wanted = base64.b64decode(secret["data"]["tls.crt"]).decode()
        return all(ssl.get_server_certificate((lab.node_address(n), 9120)) == wanted for n in NODES)

    aged = certificate.secret(HOME, {}, datetime.now(timezone.utc) - certificate.LIFETIME * 0.6)
    lab.api.patch(aged, aged)
    eventually(lambda: is_served(aged), "the aged certificate", SYNC_SECONDS)
    app.hook()
    renewed = lab.api.get("Secret", certificate.NAME, HOME)
    assert renewed["data"]["tls.crt"] != aged["data"]["tls.crt"]
    eventually(lambda: is_served(renewed), "the new certificate", SYNC_SECONDS)
    prometheus.load(relation.ours)
    time.sleep(3)
    wait_for_targets(prometheus)
    assert uids(lab.pods("speaker")) == pods


def test_a_plain_prometheus_scrapes_without_a_relation(with_discovery, lab, tmp_path):
    deploy(lab)
    lab.kubectl("create", "serviceaccount", "prometheus", "-n", HOME)
    lab.kubectl("create", "clusterrole", "scrape", "--verb=get", "--non-resource-url=/metrics")
    account = f"--serviceaccount={HOME}:prometheus"
    lab.kubectl("create", "clusterrolebinding", "scrape", "--clusterrole=scrape", account)
    readable = ("--verb=get,list,watch", "--resource=services,endpoints,pods")
    lab.kubectl("create", "role", "discover", *readable, "-n", HOME)
    lab.kubectl("create", "rolebinding", "discover", "--role=discover", account, "-n", HOME)
    path = lab.api.path("ServiceAccount", "prometheus", HOME) + "/token"
    token = lab.api.call("POST", path, {"spec": {}})["status"]["token"]

    # The example, but for the credentials that a pod would find by itself.
    (job,) = yaml.safe_load((CHECKOUT / "examples/prometheus.yaml").read_text())["scrape_configs"]
    job["authorization"] = {"credentials": token}
    kubeconfig = lab.plane.write_kubeconfig(tmp_path / "kubeconfig", token)
    job["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(kubeconfig)
    with lab_prometheus.running(tmp_path, str(with_discovery / "prometheus")) as prometheus:
        prometheus.configure([job], json.dumps(yaml.safe_load(RULES_FILE.read_text())))
        eventually(lambda: len(prometheus.query("up == 1")) == 4, "every target to be up", 60)
        components = sorted(each["metallb_component"] for each in prometheus.query("up"))
        assert components == ["controller", "speaker", "speaker", "speaker"]
        assert eventually(
            lambda: prometheus.query("metallb:pool_addresses:size"), "the rules to run"
        )
