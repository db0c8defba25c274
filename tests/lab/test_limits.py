import json

import pytest

from ..oversize import KIB, OVERSIZE, container_patch, keys, noise, pod_notes
from ..samples import network, pool, rendered
from .helpers import HOME, assert_active, assert_held, install

pytestmark = pytest.mark.slow


def size(obj):
    return len(json.dumps(obj, separators=(",", ":")))


def test_what_is_just_under_the_limits_is_stored(lab, app):
    """Many short names, since those cost most in managedFields."""
    labelled = pool("labelled", "198.51.100.0/28")
    labelled["metadata"]["labels"] = keys(41_000)
    options = {
        **network(labelled),
        **pod_notes(250 * KIB - 100),
        "manifest-override": "#" + noise(400 * KIB),
    }
    install(app, options)
    assert_active(app)
    assert size(rendered(options).network[0]) > 505 * KIB
    assert len(lab.api.get("IPAddressPool", "labelled", HOME)["metadata"]["labels"]) >= 41_000
    record = lab.api.get("Secret", "metallb-charm-record", HOME)["data"]["record"]
    assert len(record) * 3 / 4 > 495 * KIB
    app.config({"manifest-override": "#" + noise(400 * KIB)[::-1]})
    assert_active(app)
    assert app.action("history").data["configs"][0]["number"] == 2

    # On no node, since the lab's kubelet does not start pods of this size.
    options = {"speaker-pod-labels": json.dumps(keys(37_500)), "node-selector": "no=node"}
    largest = rendered(options | container_patch(env=[{"name": k} for k in keys(2450)])).speaker
    assert size(largest) > 505 * KIB
    largest["metadata"]["name"] = "largest"
    largest["spec"]["selector"]["matchLabels"]["k0"] = "v"
    assert size(lab.api.apply(largest)) > 1024 * KIB


def test_what_is_over_a_limit_is_refused_with_no_write(app):
    install(app)
    accepted = app.options
    for case in ("a workload, most from a patch", "the record", "l2-node-selector"):
        options, start = OVERSIZE[case]
        app.options = accepted
        assert_held(app, app.config(options()), start)
    assert app.action("reconcile").failure.startswith(start)
