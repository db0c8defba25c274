import pytest

from lab.memory.store import Failure

from ...lab.helpers import HOME, RANGE, in_home, thing
from ...samples import network, pool, resource
from .helpers import (
    DEBUG,
    EVERYONE,
    assert_held,
    assert_passes,
    on,
)


@pytest.mark.parametrize("kind", ["IPAddressPool", "ClusterRole", "Secret"])
def test_a_policy_that_denies_one_write_stops_them_all(memory, unit, kind):
    unit.install({"metallb-release": "v0.14.9"})
    memory.deny(lambda _, obj: obj["kind"] == kind, "frozen")
    unit.config({"metallb-release": "v0.16.1", "iprange": "192.0.2.0/27"})
    assert (unit.level, unit.writes) == ("blocked", [])
    assert "frozen" in unit.whole_message
    memory.admission.pop()
    assert_passes(unit, {}, EVERYONE)


def test_a_denied_deletion_is_found_first(memory, serving):
    serving.config(network(pool("spare", "203.0.113.0/28")))
    memory.deny(lambda operation, _: operation == "DELETE", "frozen")
    serving.config({"network-config": "", **DEBUG})
    assert (serving.level, serving.writes) == ("blocked", [])
    assert "frozen" in serving.whole_message


def test_a_change_does_not_break_someone_elses_resource(memory, serving):
    memory.apply(in_home(resource("BGPAdvertisement", "theirs", aggregationLength=28)))
    words = ("someone's BGPAdvertisement theirs",)
    assert_held(serving, {"iprange": "192.0.2.0/29"}, "refused", *words, can_force=False)
    assert_passes(serving, {"iprange": "192.0.2.0/27"})


def test_a_failed_read_is_not_taken_for_no_services(memory, serving):
    def lose_services(request):
        if request == "GET api/v1/services":
            raise Failure(404, "not found")

    memory.rest.before_request = lose_services
    serving.config({"iprange": "203.0.113.0/28"})
    assert (serving.level, serving.writes) == ("waiting", [])


def test_metallb_does_not_move_to_another_namespace(serving):
    words = (f"set namespace={HOME}",)
    assert_held(serving, {"namespace": "other"}, "other-namespace", *words, can_force=False)


def test_a_workload_that_is_only_called_controller_is_no_obstacle(memory, unit):
    template = {"metadata": {}, "spec": {"containers": [{"name": "main", "image": "web"}]}}
    spec = {"selector": on(run="web")[0], "template": template}
    memory.apply(thing("Deployment", "controller", "default", "apps/v1", spec=spec))
    assert_passes(unit, {"iprange": RANGE}, EVERYONE)
