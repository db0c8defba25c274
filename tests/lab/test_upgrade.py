from itertools import combinations

import pytest

from metallb_charm import bundle

from ..samples import override, resource
from .helpers import (
    EXCLUDE,
    HOME,
    USUAL_SPEAKERS,
    admit,
    assert_active,
    assert_held,
    assert_same,
    install,
    label,
)

pytestmark = pytest.mark.slow

*_, NEWEST = bundle.releases()
UPGRADES = [
    pytest.param(old, new, marks=() if new == NEWEST else pytest.mark.long)
    for old, new in combinations(bundle.releases(), 2)
]


@pytest.mark.parametrize(("old", "new"), UPGRADES)
def test_an_upgrade_equals_a_fresh_install(lab, app, fresh, old, new):
    expected = fresh(new)
    install(app, {"metallb-release": old})
    pool = lab.api.get("IPAddressPool", "net-metallb", HOME)["metadata"]
    app.config({"metallb-release": new})
    assert_active(app)
    assert_same(lab, expected)
    assert lab.api.get("IPAddressPool", "net-metallb", HOME)["metadata"] == pool


def test_a_downgrade_is_held_until_forced(lab, app, fresh):
    expected = fresh("v0.14.9")
    install(app, override(tag="v0.99.0"))
    run = app.config({"manifest-override": None})
    assert_held(app, run, "metallb-release: v0.16.1 is older than the running v0.99.0")
    assert_held(app, app.config({"metallb-release": "v0.14.9"}), "v0.14.9 is older")
    app.action("reconcile", force=True)
    assert_active(app)
    assert_same(lab, expected)


def test_legacy_pools_hold_an_upgrade_and_survive_force(lab, app):
    install(app, {"metallb-release": "v0.13.10"})
    admit(lab, resource("AddressPool", "legacy", protocol="layer2", addresses=["198.51.100.0/28"]))
    assert_held(app, app.config({"metallb-release": None}), "legacy AddressPool legacy")
    app.action("reconcile", force=True)
    assert_active(app)
    assert lab.api.get("AddressPool", "legacy", HOME)
    assert app.hook().writes == []


def test_an_upgrade_that_would_silence_every_speaker_is_held(lab, app):
    for name in USUAL_SPEAKERS:
        label(lab, name, {EXCLUDE: "true"})
    install(app, {"metallb-release": "v0.13.10"})
    assert_active(app)
    assert_held(app, app.config({"metallb-release": None}), EXCLUDE, "ignore-exclude-lb")
    app.config({"ignore-exclude-lb": True})
    assert_active(app)
