"""Any input gives a value or a clear refusal."""

import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.hooks import CHECKOUT
from metallb_charm import bundle, config
from metallb_charm.config import constraints
from metallb_charm.errors import ConfigError, Invalid

from ..samples import node_affinity
from .fuzzing import assert_value_or_refusal, damaged

PIECES = [
    *"=:,;-#'\"[]{}&*!|>%@`\\/. \t\n\r\0\x85\ufeff\u2028\ud800é",
    *(
        "a",
        "key",
        "Exists",
        "NoSchedule",
        "null",
        "<<",
        "---",
        "? ",
        ": ",
        "- ",
        "::",
        "192.0.2.1",
        "9" * 30,
    ),
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
VALID = {
    "network-config": list(
        yaml.safe_load_all((CHECKOUT / "examples" / "bgp-racks.yaml").read_text())
    ),
    "speaker-affinity": yaml.safe_load(node_affinity([("a", "In", "b"), ("c", "Gt", "1")])),
    "tolerations": [{"key": "a", "effect": "NoExecute", "tolerationSeconds": 1}],
    "controller-resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "2"}},
    "manifest-override": bundle.objects("v0.16.1"),
}


@pytest.mark.parametrize("option", bundle.defaults())
@settings(max_examples=40)
@given(text=TEXT)
def test_any_text(option, text):
    try:
        config.parse({option: text})
    except ConfigError as refusal:
        assert str(refusal).startswith(f"{option}: ") and str(refusal).isprintable()  # noqa: PT017, PT018


@given(TEXT)
def test_any_constraints(text):
    with suppress(Invalid):
        assert constraints.from_text(f"tags={text}").source == "constraints"


@pytest.mark.parametrize("option", VALID)
@settings(max_examples=40)
@given(data=st.data())
def test_any_damage_to_a_valid_value(option, data):
    assert_value_or_refusal({option: json.dumps(damaged(VALID[option], data.draw))})
