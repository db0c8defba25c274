"""What `force` overrides is shown, and a hold outlasts the deletion of what it protects."""

import random
import string

import pytest

from metallb_charm import catalogue
from metallb_charm.live import record
from metallb_charm.live.record import Record

from ..lab.helpers import HOME, RANGE
from ..samples import OWNER, frr_configuration, network, pool, resource
from .guards.helpers import assert_held

ROUTED = {"bgp-backend": "frr-k8s"}


def test_the_status_counts_the_holds_and_force_lists_them(memory, unit):
    stale = pool("stale", "198.51.100.0/28")
    unit.install(network(stale, resource("L2Advertisement", "stale", ipAddressPools=["stale"])))
    memory.add_service("old", "198.51.100.1")
    memory.add_service("live", "192.0.2.1", on=["work-1"], local=True)
    unit.config({"network-config": "", "speaker-node-selector": "zone=b"})
    assert unit.message.endswith("(1 of 2 holds)")
    assert "force" not in unit.message
    assert "apps/live" in unit.whole_message
    answer = unit.action("reconcile", force=True)
    assert {hold["code"]: hold["subjects"] for hold in answer.data["overridden"]} == {
        "address-lost": ["apps/old (198.51.100.1)"],
        "silenced": ["apps/live"],
    }
    assert "Overrode silenced: Service apps/live would lose its last announcer" in answer.report
    assert unit.action("reconcile", force=True).data["overridden"] == []


def test_consent_for_24000_victims_fits_and_covers_no_other():
    rng = random.Random(0)

    def victim():
        return "/".join("".join(rng.choices(string.ascii_lowercase, k=63)) for _ in range(2))

    victims, later = [victim() for _ in range(24_000)], victim()
    holds = [entry.problem(*victims) for entry in (catalogue.SILENCED, catalogue.ADDRESS_LOST)]
    secret = Record.from_options({}, {}).consenting_to(holds).as_secret(HOME)
    assert len(record.text_of(secret)) * 3 / 4 < 2**19  # half of a Secret is for the config
    secret["metadata"]["labels"] |= OWNER.labels
    stored = record.read(secret, {}, OWNER)
    assert all(map(stored.overrides, holds))
    assert stored.not_overridden(catalogue.SILENCED.problem(*victims, later)).subjects == (later,)


def with_a_policy(memory, unit):
    unit.install({"network-policies": True})
    deny = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    (own,) = memory.all("NetworkPolicy")
    memory.apply({**own, "metadata": {"name": "deny", "namespace": HOME}, "spec": deny})
    return {"network-policies": False}, own


def with_frr_k8s(memory, unit):
    unit.install(ROUTED)
    memory.apply(frr_configuration("theirs"))
    return {"bgp-backend": "native"}, memory.get("DaemonSet", "frr-k8s-daemon", HOME)


def with_a_class(memory, unit):
    unit.install()
    return {"load-balancer-class": "example.com/lb"}, memory.get("Deployment", "controller", HOME)


def with_a_pool(memory, unit):
    unit.install()
    return {"iprange": "198.51.100.0/28"}, memory.get("IPAddressPool", OWNER.pool_name, HOME)


def with_a_role(memory, unit):
    unit.install()
    deletion = "{kind: RoleBinding, metadata: {name: pod-lister}, $patch: delete}"
    return {"manifest-patches": deletion}, memory.get("RoleBinding", "pod-lister", HOME)


@pytest.mark.parametrize(
    ("set_up", "code"),
    [
        (with_a_policy, "network-policy"),
        (with_frr_k8s, "needs-frr"),
        (with_a_class, "class-change"),
        (with_a_pool, "address-lost"),
        (with_a_role, "needs"),
    ],
)
def test_what_a_held_change_would_remove_is_repaired_and_still_held(memory, unit, set_up, code):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    change, protected = set_up(memory, unit)
    memory.advance(300)
    assert_held(unit, change, code)
    unit.config(change)
    memory.delete(protected)
    unit.hook()
    memory.advance(300)
    unit.hook()
    assert memory.current(protected)
    assert (unit.level, unit.action("preview").data["holds"][0]["code"]) == ("blocked", code)
    assert RANGE in str(memory.all("IPAddressPool"))
