"""Sample values and checks for tests of `metallb-charm import`."""

from metallb_charm.adoption import losses

from ..behaviour import assert_behaves_like
from ..charts import workload
from ..samples import pod, rendered

PLAIN = {"namespace": "metallb-system", "metallb-release": "v0.16.1"}
PASSWORD = "hunter2"


def program(objects, kind="DaemonSet"):
    return pod(workload(objects, kind))["containers"][0]


def assert_round_trip(objects, options):
    desired = rendered(options)
    assert_behaves_like(desired.speaker, workload(objects, "DaemonSet"))
    assert_behaves_like(desired.controller, workload(objects, "Deployment"))
    assert losses.changes(objects, desired) == []
