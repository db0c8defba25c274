"""A LoadBalancer Service that really answers. Run it on the MicroK8s host itself."""

import ipaddress
from contextlib import suppress

import httpx2

from lab.api import eventually

from .drivers import LabDriver

POOL = "192.0.2.240/28"
WEB = {"name": "metallb-test-web", "namespace": "default", "labels": {"run": "metallb-test-web"}}
CONTAINER = {
    "name": "web",
    "image": "busybox:1.37",
    "command": ["sh", "-c", "echo hello >/tmp/index.html && exec httpd -f -p 8080 -h /tmp"],
}
PORTS = [{"port": 80, "targetPort": 8080}]
POD = {"apiVersion": "v1", "kind": "Pod", "metadata": WEB, "spec": {"containers": [CONTAINER]}}
SERVICE = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": WEB,
    "spec": {"type": "LoadBalancer", "selector": WEB["labels"], "ports": PORTS},
}


async def test_a_service_gets_an_address_that_is_announced_and_answers(juju):
    assert not isinstance(juju, LabDriver), "nothing would answer on the lab"

    def ingress():
        service = juju.api.get("Service", WEB["name"], WEB["namespace"])
        return service["status"]["loadBalancer"].get("ingress")

    def answers():
        with suppress(httpx2.HTTPError):
            return httpx2.get(f"http://{address}/", timeout=3, trust_env=False).text == "hello\n"

    await juju.deploy({"iprange": POOL})
    try:
        juju.api.create(POD)
        juju.api.create(SERVICE)
        address = eventually(ingress, "an address", 120)[0]["ip"]
        assert ipaddress.ip_address(address) in ipaddress.ip_network(POOL)
        # From the host, kube-proxy would answer even without a speaker, so ask the speaker too.
        eventually(lambda: juju.api.list("ServiceL2Status"), "a speaker to announce it", 180)
        eventually(answers, f"{address} to answer", 120)
        assert (await juju.run("diagnose"))["problems_count"] == 0
    finally:
        juju.api.delete(SERVICE)
        juju.api.delete(POD)
        await juju.remove()
