from ..samples import FRR_CONFIGURATION
from .helpers import HOME, assert_active, install


def test_an_frr_configuration_is_applied_kept_and_pruned(lab, app):
    install(app, {"bgp-backend": "frr-k8s", "network-config": FRR_CONFIGURATION})
    assert_active(app)
    (found,) = lab.api.list("FRRConfiguration", HOME)
    assert found["spec"]["bgp"]["routers"][0]["asn"] == 64512
    assert app.hook("update-status").writes == []

    app.config({"network-config": ""})
    assert_active(app)
    assert lab.api.list("FRRConfiguration", HOME) == []
