from ...lab.helpers import in_home
from ...samples import resource
from .helpers import (
    DEBUG,
    EVERYONE,
    SPEAKERS,
    assert_held,
    assert_passes,
    patching,
)


def test_a_downgrade_is_held_unless_the_upgrade_never_ran(memory, unit):
    unit.install({"metallb-release": "v0.15.3"})
    assert_held(unit, {"metallb-release": "v0.14.9"}, "downgrade", "use v0.15.3 or later")
    memory.kubelet.unpullable.add("v0.16.1")
    unit.config({"metallb-release": "v0.16.1"})
    assert "cannot pull" in unit.whole_message
    assert_passes(unit, {"metallb-release": "v0.15.3"})


def test_an_upgrade_leaves_no_legacy_pool_behind(memory, unit):
    unit.install({"metallb-release": "v0.13.10"})
    legacy = memory.put(in_home(resource("AddressPool", "legacy")))
    assert_held(unit, {"metallb-release": "v0.14.9"}, "legacy-pool", "AddressPool legacy")
    memory.delete(legacy)
    assert_passes(unit, {"metallb-release": "v0.14.9"}, EVERYONE)


def test_speakers_do_not_restart_into_a_configuration_that_they_reject(memory, serving):
    profile = memory.apply(in_home(resource("BFDProfile", "theirs")))
    assert_held(serving, DEBUG, "config-rejected", "BFDProfile theirs", "apps/web")
    memory.delete(profile)
    assert_passes(serving, DEBUG, EVERYONE)


def test_what_the_speakers_report_holds_their_restart_too(memory, serving):
    state = in_home(resource("ConfigurationState", "speaker-work-1"))
    state["metadata"]["labels"] = {"metallb.io/node-name": "work-1"}
    memory.put({**state, "status": {"result": "Invalid", "errorSummary": "a new reason"}})
    assert_held(serving, DEBUG, "config-rejected", "a new reason", "apps/web")
    # A change of the network may be the repair, so the speakers are asked again after it.
    serving.config(DEBUG | {"iprange": "192.0.2.0/27"})
    assert (serving.level, serving.started) == ("blocked", ["controller"])
    memory.delete(state)
    assert_passes(serving, {}, SPEAKERS)


def test_the_memberlist_port_stays(serving):
    def with_port(port):
        env = [{"name": "METALLB_ML_BIND_PORT", "value": port}]
        pod = {"containers": [{"name": "speaker", "env": env}]}
        return patching("DaemonSet", "speaker", template={"spec": pod})

    assert_held(serving, with_port("7947"), "split-election", "7946 and 7947")
    assert_passes(serving, with_port("7946"), SPEAKERS)


def test_an_update_strategy_must_leave_a_speaker_running(serving):
    def rolling(**limits):
        return DEBUG | patching("DaemonSet", "speaker", updateStrategy={"rollingUpdate": limits})

    assert_held(serving, rolling(maxUnavailable="100%"), "all-at-once", "all 3 speakers")
    assert_held(serving, rolling(maxUnavailable=0, maxSurge=1), "surge", "maxSurge")
    assert_passes(serving, rolling(maxUnavailable=2), EVERYONE)
