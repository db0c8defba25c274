"""`metallb-charm import` on objects that the real API server has filled in."""

import pytest
import yaml

from .. import charts
from ..samples import peer, pod, pool, rendered
from .helpers import HOME, admit, settled, snapshot
from .importing import imported


def tuned_likeness(folder):
    objects = charts.like_a_chart()
    speaker = pod(charts.workload(objects, "DaemonSet"))
    speaker["priorityClassName"] = "system-node-critical"
    speaker["containers"][0]["resources"] = {"limits": {"memory": "100Mi"}}
    speaker["containers"][0]["livenessProbe"]["timeoutSeconds"] = 5
    speaker["containers"].append({"name": "shipper", "image": "shipper:1"})
    return charts.write_chart(folder, objects)


@pytest.mark.parametrize("chart", ["likeness", pytest.param("v0.15.3", marks=pytest.mark.charts)])
def test_a_cluster_gives_the_config_that_its_chart_does(lab, helm, tmp_path, chart):
    chart = tuned_likeness(tmp_path) if chart == "likeness" else charts.official(chart)
    release = ("metallb", chart, "--namespace", HOME, "--kubeconfig", lab.api.kubeconfig)
    helm("install", *release, "--create-namespace")
    resources = [pool("office", "192.0.2.0/28"), peer(password="hunter2")]
    for each in resources:
        admit(lab, each)
    before = settled(lambda: snapshot(lab))

    options = imported("--kubeconfig", lab.api.kubeconfig)

    offline = imported(text=f"{helm('template', *release)}\n---\n{yaml.dump_all(resources)}")
    assert options.keys() == offline.keys()
    assert rendered(options).manifest == rendered(offline).manifest
    assert rendered(options).network == rendered(offline).network
    assert [obj["kind"] for obj in rendered(options).network] == ["IPAddressPool", "BGPPeer"]
    assert snapshot(lab) == before
