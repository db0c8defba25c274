import pytest

from ..patch_recipes import CONTROLLER, RECIPES
from ..samples import pod
from .helpers import assert_active, assert_held, assert_same, controller, install, speaker

pytestmark = pytest.mark.slow

MORE = f"""{CONTROLLER}
spec:
  strategy: {{rollingUpdate: {{maxSurge: 0, maxUnavailable: 1}}}}
  template:
    spec:
      containers:
        - name: controller
          livenessProbe: {{httpGet: null, tcpSocket: {{port: 9443}}}}
"""


def test_unsetting_patches_takes_their_fields_out_again(fresh, lab, app):
    expected = fresh()
    install(app)
    recipes = [RECIPES[name] for name in ("probes", "seccomp", "interfaces", "scrape")]
    app.config({"manifest-patches": "---\n".join([*recipes, MORE])})
    assert_active(app)
    assert pod(speaker(lab))["containers"][0]["livenessProbe"]["failureThreshold"] == 6
    assert "fsGroup" not in pod(controller(lab))["securityContext"]
    assert controller(lab)["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0
    assert app.hook("update-status").writes == []

    app.config({"manifest-patches": ""})
    assert_active(app)
    assert_same(lab, expected)


def test_a_new_memberlist_port_is_held_on_a_running_installation(app):
    install(app)
    assert_held(app, app.config({"manifest-patches": RECIPES["memberlist"]}), "manifest-patches")
