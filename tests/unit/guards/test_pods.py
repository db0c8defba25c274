from ...lab.helpers import HOME, thing
from ...samples import override
from .helpers import (
    DEBUG,
    EVERYONE,
    SPEAKERS,
    assert_held,
    assert_passes,
    requesting,
)


def test_a_pod_that_admission_refuses_is_found_first(memory, serving):
    memory.deny(lambda _, obj: obj["kind"] == "Pod" and "900m" in str(obj), "maximum cpu is 500m")
    words = ("maximum cpu is 500m", "speaker-resources")
    assert_held(serving, requesting("900m"), "pod-refused", *words, can_force=False)
    assert_passes(serving, requesting("400m"), SPEAKERS)


def test_new_pods_must_fit_the_quota(memory, serving):
    status = {
        "hard": {"pods": "5", "requests.cpu": "1"},
        "used": {"pods": "4", "requests.cpu": "0"},
    }
    memory.put(thing("ResourceQuota", "small", HOME, spec={}, status=status))
    words = ("ResourceQuota small", "requests.cpu to 1.2")
    assert_held(serving, requesting("400m"), "quota", *words, can_force=False)
    assert_passes(serving, requesting("300m") | DEBUG, EVERYONE)


def test_a_request_must_fit_beside_the_nodes_other_pods(memory, serving):
    container = {"name": "main", "image": "web", "resources": {"requests": {"cpu": "3"}}}
    memory.apply(
        thing("Pod", "big", "apps", spec={"nodeName": "work-1", "containers": [container]})
    )
    assert_held(serving, requesting("5"), "no-room", "control, work-1, work-2")
    assert_held(serving, requesting("2"), "no-room", "does not fit on work-1;")
    assert_passes(serving, requesting("1"), SPEAKERS)


def test_a_priority_class_must_exist_or_come_with_the_change(serving):
    options = {"speaker-priority-class": "high"}
    assert_held(serving, options, "needs", "speaker-priority-class", can_force=False)
    own = thing("PriorityClass", "high", api_version="scheduling.k8s.io/v1", value=1000)
    assert_passes(serving, options | override(own), SPEAKERS)


def test_an_override_needs_its_kinds_and_namespaces(memory, serving):
    monitor = thing("PodMonitor", "metallb", HOME, "monitoring.coreos.com/v1")
    assert_held(serving, override(monitor), "needs", "install its CRD", can_force=False)
    elsewhere = override(thing("ConfigMap", "notes", "docs"))
    assert_held(serving, elsewhere, "needs", "namespace 'docs'", can_force=False)
    memory.add_namespace("docs")
    assert_passes(serving, elsewhere)
    assert_passes(serving, {"manifest-override": ""})
    assert not memory.get("ConfigMap", "notes", "docs")
