"""Unknown is never fine: a reply that makes no sense crashes no hook and deletes nothing."""

import httpx2
import pytest

from ..lab.helpers import HOME, in_home, thing
from ..samples import pool

NOT_KUBERNETES = [
    "<html>Log in</html>",
    "[]",
    "{}",
    '{"items": 7, "metadata": 7}',
    '{"items": [7]}',
]


def answer(memory, monkeypatch, request_ending, code, text):
    real = memory.rest.send

    def send(request, **options):
        if f"{request.method} {request.url}".endswith(request_ending):
            return httpx2.Response(code, text=text)
        return real(request, **options)

    monkeypatch.setattr(memory.rest, "send", send)


def remove(unit):
    unit.change(planned_units=0)
    unit.hook("remove")


@pytest.mark.parametrize("text", NOT_KUBERNETES)
@pytest.mark.parametrize("path", ["/daemonsets", "/statefulsets/metallb", "/daemonsets/speaker"])
def test_a_200_that_is_no_object_waits(memory, unit, monkeypatch, path, text):
    answer(memory, monkeypatch, path, 200, text)
    unit.install()
    assert unit.level == "waiting"
    assert "Kubernetes API" in unit.message


def test_a_group_without_resources_is_empty(memory, unit, monkeypatch):
    unit.install()
    answer(memory, monkeypatch, "GET apis/discovery.k8s.io/v1", 200, '{"resources": null}')
    remove(unit)
    assert f"delete Namespace {HOME}" in unit.writes


@pytest.mark.parametrize("path", ["GET apis/apps/v1", "GET api/v1", "/endpointslices"])
def test_a_404_on_what_the_namespace_may_hold_keeps_it(memory, unit, monkeypatch, path):
    unit.install()
    answer(memory, monkeypatch, path, 404, "404 page not found")
    remove(unit)
    assert f"delete Namespace {HOME}" not in unit.writes
    assert "pod-security" not in str(memory.get("Namespace", HOME)["metadata"].get("labels"))


def test_a_404_on_a_list_deletes_no_crd(memory, unit, monkeypatch):
    unit.install()
    memory.apply(in_home(pool("theirs", "198.51.100.0/28")), "admin")
    answer(memory, monkeypatch, "v1beta1/ipaddresspools", 404, "404 page not found")
    remove(unit)
    assert memory.get("IPAddressPool", "theirs", HOME)
    assert memory.get("CustomResourceDefinition", "ipaddresspools.metallb.io")


def test_a_404_on_our_own_lists_is_not_an_empty_cluster(memory, unit, monkeypatch):
    unit.install()
    memory.apply(thing("ConfigMap", "notes", HOME), "admin")
    answer(memory, monkeypatch, f"{HOME}/ipaddresspools", 404, "404 page not found")
    unit.config({"iprange": "198.51.100.0/28"})
    assert (unit.level, unit.writes) == ("waiting", [])
