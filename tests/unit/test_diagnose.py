"""What the traffic lab cannot set up, and the form of the result."""

import cProfile
import re
from datetime import datetime, timedelta

import pytest

from lab.memory.store import Failure
from metallb_charm import flows
from metallb_charm.change.wanted import Request
from metallb_charm.kube.client import Cluster

from ..lab.helpers import HOME, RANGE, in_home, thing
from ..samples import OWNER, pool, resource
from .speaker_logs import log_of


def found(unit, **params):
    answer = unit.action("diagnose", **params)
    assert (answer.failure, unit.writes) == ("", [])
    services = {each["name"].partition("/")[2]: each["cause"] for each in answer.data["services"]}
    return services, {each["cause"]: each["problem"] for each in answer.data["faults"]}


def test_a_speaker_that_was_killed_for_memory(memory, unit, monkeypatch):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install()
    memory.kubelet.crashing.add("speaker")
    memory.advance()
    assert found(unit)[0] == {"web": "crash-loop"}
    monkeypatch.setattr(memory.kubelet, "tend", lambda _: None)
    for pod in memory.pods("speaker"):
        (status,) = pod["status"]["containerStatuses"]
        killed = status | {"lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}
        memory.amend(pod, {"status": {"containerStatuses": [killed]}})
    services, faults = found(unit)
    assert services == {"web": "out-of-memory"}
    assert faults["out-of-memory"].endswith("raise the memory limit in speaker-resources")


@pytest.mark.parametrize(("seconds", "faults"), [(1, []), (11, ["port-taken"])])
def test_a_port_that_the_last_speaker_may_still_have_held_is_no_fault(
    memory, serving, monkeypatch, seconds, faults
):
    memory.kubelet.crashing_on.add("work-2")
    memory.advance()
    monkeypatch.setattr(memory.kubelet, "tend", lambda _: None)
    error = "listen tcp 10.0.0.12:7946: bind: address already in use"
    memory.rest.log_of = lambda _: log_of({"op": "startup", "error": error})
    (pod,) = (pod for pod in memory.pods("speaker") if pod["spec"]["nodeName"] == "work-2")
    born = datetime.strptime(pod["metadata"]["creationTimestamp"], "%Y-%m-%dT%H:%M:%S%z")
    end = {"exitCode": 1, "finishedAt": (born + timedelta(seconds=seconds)).isoformat()}
    (status,) = pod["status"]["containerStatuses"]
    crashed = status | {"lastState": {"terminated": end}}
    memory.amend(pod, {"status": {"containerStatuses": [crashed]}})
    assert list(found(serving)[1]) == faults


def test_a_class_that_differs_either_way(memory, unit):
    unit.install({"load-balancer-class": "example.com/ours"})
    memory.add_service("none")
    memory.add_service("other", loadBalancerClass="example.com/other")
    memory.add_service("served", "203.0.113.1", loadBalancerClass="example.com/other")
    memory.add_service("ours", "192.0.2.1", on=["work-1"], loadBalancerClass="example.com/ours")
    assert found(unit)[0] == {"none": "other-class", "other": "other-class", "ours": ""}


@pytest.mark.parametrize(("writer", "code"), [("k3s", "other-balancer"), ("controller", "no-pool")])
def test_an_address_from_no_pool(memory, unit, writer, code):
    unit.install()
    written = {"manager": writer, "fieldsV1": {"f:status": {"f:loadBalancer": {"f:ingress": {}}}}}
    memory.amend(memory.add_service("web", "10.0.0.11"), {"metadata": {"managedFields": [written]}})
    assert found(unit)[0] == {"web": code}


@pytest.mark.parametrize(
    ("settings", "is_named"),
    [
        ("mode: ipvs\nipvs: {strictARP: false}", True),
        ("mode: ipvs", True),
        ("mode: ipvs\nipvs: {strictARP: true}", False),
        ("mode: iptables\nipvs: {strictARP: false}", False),
        ("{", False),
    ],
)
def test_kube_proxy_without_strict_arp(memory, unit, settings, is_named):
    unit.install()
    memory.put(thing("ConfigMap", "kube-proxy", "kube-system", data={"config.conf": settings}))
    assert ("strict-arp" in found(unit)[1]) == is_named


def test_a_pending_service_without_an_event_is_said_to_be_unexplained(memory, unit):
    unit.install()
    memory.add_service("web")
    (web,) = unit.action("diagnose").data["services"]
    assert web["cause"] == "not-allocated"
    assert "expire" in web["problem"]
    memory.kubelet.crashing.add("controller")
    memory.advance()
    assert found(unit)[0] == {"web": "controller-down"}


@pytest.mark.parametrize(
    "reserved",
    [
        {"namespaces": ["team"]},
        {"namespaceSelectors": [{"matchLabels": {"team": "a"}}]},
        {"serviceSelectors": [{"matchLabels": {"team": "a"}}]},
    ],
)
def test_a_reserved_pool_is_full_for_its_own_and_reserved_for_others(memory, unit, reserved):
    unit.install({"iprange": ""})
    memory.apply(in_home(pool("theirs", "192.0.2.1/32", serviceAllocation=reserved)))
    memory.add_namespace("team", {"team": "a"})
    memory.add_service("member", namespace="team", labels={"team": "a"})
    memory.add_service("outsider")
    assert found(unit)[0] == {"member": "not-allocated", "outsider": "pool-reserved"}
    memory.add_service("holder", "192.0.2.1", namespace="team", labels={"team": "a"})
    assert found(unit)[0]["member"] == "pool-full"


def test_one_service_in_full(memory, unit):
    unit.install()
    memory.add_service("web", "192.0.2.1", on=["edge-1"], local=True)
    memory.add_service("other", "192.0.2.2")
    for spelling in ("apps/web", " apps/web\n", "web"):
        (web,) = unit.action("diagnose", service=spelling).data["services"]
        assert (web["cause"], web["endpoint_nodes"]) == ("no-local-endpoint", ["edge-1"])
    assert "did you mean apps/web?" in unit.action("diagnose", service="apps/wbe").failure
    memory.add_service("web", namespace="more")
    assert "use apps/web, more/web" in unit.action("diagnose", service="web").failure


def test_a_token_that_may_read_little(memory, unit):
    unit.install()
    memory.add_service("web")
    memory.add_service("served", "192.0.2.1", on=["work-1"])

    def refuse(request):
        if re.search("^[^G]|secrets|roles|events|webhook|kube-system|/log|statefulsets", request):
            raise Failure(403, 'User "viewer" cannot do that')

    memory.rest.before_request = refuse
    data = flows.diagnose(Cluster(), Request(OWNER, {"iprange": RANGE}), {}).data
    assert [each["cause"] for each in data["services"]] == ["not-allocated", ""]
    assert data["unknown_count"] == 6


def test_it_works_with_both_workloads_gone(memory, unit):
    unit.install()
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    memory.delete(memory.get("DaemonSet", "speaker", HOME))
    memory.delete(memory.get("Deployment", "controller", HOME))
    memory.advance()
    assert found(unit)[0] == {"web": "workload-missing"}


def test_ten_times_the_pools_and_services_cost_at_most_fifteen_times_the_work(memory, unit):
    """Work is counted in the calls that the charm makes, since a clock would be flaky."""

    def work(first, last):
        for number in range(first, last):
            name, address = f"team-{number}", f"10.{number // 250}.{number % 250}.1"
            memory.add_namespace(name, {"team": name})
            reserved = {"namespaceSelectors": [{"matchLabels": {"team": name}}]}
            memory.put(in_home(pool(name, f"{address}/32", serviceAllocation=reserved)))
            memory.put(in_home(resource("L2Advertisement", name, ipAddressPools=[name])))
            memory.add_service("served", address, namespace=name, on=["work-1"])
            memory.add_service("pending", namespace=name)
            memory.add_service("lost", namespace=name, annotations={"metallb.io/address-pool": "x"})
        with cProfile.Profile() as profile:  # with refused config, so that nothing is rendered
            data = flows.diagnose(Cluster(), Request(OWNER, {"iprange": "x"}), {}).data
        assert data["problems_count"] == 2 * last
        return sum(each.callcount for each in profile.getstats() if "_charm/" in str(each.code))

    unit.install({"iprange": ""})
    assert work(0, 20) * 15 > work(20, 200)
