"""`bgp-backend` beside the options that choose the manifest."""

import pytest

from metallb_charm import config
from metallb_charm.errors import ConfigError

from ..samples import override


@pytest.mark.parametrize(
    ("text", "backend"),
    [("", "native"), ("Native", "native"), ("FRR-K8s\n", "frr-k8s"), ("frrk8s", "frr-k8s")],
)
def test_spellings(text, backend):
    assert config.parse({"bgp-backend": text}).bgp_backend == backend


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bgp-backend": "frr"}, "frr is not bundled; use frr-k8s, or manifest-override"),
        ({"bgp-backend": "nativ"}, "did you mean native"),
        ({"metallb-release": "0.15.3"}, "not bundled for v0.15.3; set metallb-release=v0.16.1"),
        (override(), "cannot be added to a manifest-override"),
        (override(backend="frr"), "cannot be added to a manifest-override"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ConfigError, match=f"^bgp-backend: .*{message}"):
        config.parse({"bgp-backend": "frr-k8s"} | options)


@pytest.mark.parametrize("backend", ["native", "frr-k8s"])
def test_an_override_with_frr_k8s_goes_with_either_value_and_any_release(backend):
    options = override(backend="frr-k8s") | {"bgp-backend": backend, "metallb-release": "0.14.9"}
    assert config.parse(options).override
