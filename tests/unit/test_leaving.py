"""Removal and a scale to zero, while the webhook is down or a change is under way."""

from dataclasses import replace

import pytest

from lab.memory.store import Failure
from metallb_charm.kube.objects import labels

from ..lab.helpers import HOME, RANGE, USUAL_SPEAKERS, names, uids
from ..samples import network, peer, pool, resource
from .deployed import Deployed, tied

KEEP = {"keep-on-removal": True}
RENAMED = {"iprange": "", **network(pool("named", RANGE), resource("L2Advertisement", "all"))}


def break_webhook(memory):
    """Its calls time out, as behind a firewall, while the controller is ready."""
    calls = []

    def time_out(operation, obj):
        hooks = [h for c in memory.all("ValidatingWebhookConfiguration") for h in c["webhooks"]]
        is_exempt = all(hook.get("objectSelector") for hook in hooks) and labels(obj)
        if operation != "DELETE" and "metallb.io" in obj["apiVersion"] and not is_exempt:
            calls.append(obj)
            raise Failure(500, 'failed calling webhook "validationwebhook.metallb.io": timeout')

    memory.admission.append(time_out)
    return calls


def exemptions(memory):
    found = (hook for c in memory.all("ValidatingWebhookConfiguration") for hook in c["webhooks"])
    return [hook["objectSelector"] for hook in found if hook.get("objectSelector")]


def test_a_tie_that_cannot_be_cut_is_pending_work_and_remove_cuts_it(memory, serving):
    serving.scale_to_zero()
    break_webhook(memory)
    serving.change(planned_units=1)
    serving.config(KEEP)
    assert (serving.level, serving.timer.is_set) == ("waiting", True)
    assert serving.message.startswith("L2Advertisement net-metallb would be deleted with")
    serving.remove()
    assert (tied(memory), exemptions(memory)) == ([], [])
    assert names(memory.all("L2Advertisement")) == ["net-metallb"]
    assert memory.nodes_with("speaker") == USUAL_SPEAKERS


def test_removal_gets_past_its_own_webhook_after_one_failed_call(memory, unit):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(network(peer(password="hunter2"), resource("BGPAdvertisement", "all")))
    calls = break_webhook(memory)
    binding = unit.scale_to_zero()
    assert (len(calls), exemptions(memory)) == (1, [])
    memory.delete(binding)
    memory.advance()
    assert "hunter2" not in str(memory.everything())
    assert memory.all("DaemonSet") == memory.all("L2Advertisement") == []


@pytest.mark.parametrize("has_service", [False, True])
def test_what_a_policy_protects_stops_no_other_removal(memory, unit, has_service):
    unit.install(network(peer(password="hunter2")))
    if has_service:
        memory.add_service("web", "192.0.2.1", on=["work-1"])
    memory.deny(lambda _, obj: obj["kind"] == "ConfigMap")
    unit.remove()
    assert memory.all("BGPPeer") == memory.all("DaemonSet") == memory.all("ClusterRole") == []
    assert names(memory.all("ConfigMap", HOME)) == ["metallb-excludel2"]
    assert any("not fully removed (ConfigMap metallb-excludel2" in line for line in unit.log)


def test_a_takeover_cuts_the_ties_before_anything_else(memory, serving):
    binding, pods = serving.scale_to_zero(), uids(memory.pods("speaker"))
    successor = Deployed(memory)
    successor.change(model=replace(successor.state.model, name="other"))

    def remove_the_binding():
        if memory.writes[-1].name == "metallb-charm-record" and "apply" in memory.writes[-1]:
            memory.after_write = lambda: None
            memory.delete(binding)

    memory.after_write = remove_the_binding
    successor.install()
    assert (successor.level, memory.current(binding), tied(memory)) == ("active", {}, [])
    assert uids(memory.pods("speaker")) == pods


def stop_in_a_swap(memory, unit):
    def cut_off(_):
        if not memory.all("IPAddressPool"):
            raise Failure(503, "unavailable")

    memory.rest.before_request = cut_off
    unit.config(RENAMED)
    memory.rest.before_request = lambda _: None
    assert memory.all("IPAddressPool") == []


def test_a_scale_to_zero_in_a_pool_swap_stops_nothing(memory, serving):
    stop_in_a_swap(memory, serving)
    pods = uids(memory.all("Pod"))
    serving.scale_to_zero()
    assert uids(memory.all("Pod")) == pods
    serving.change(planned_units=1)
    serving.hook("install")
    assert (serving.level, names(memory.all("IPAddressPool"))) == ("active", ["named"])


def test_a_scale_to_zero_stops_nothing_though_the_pool_was_deleted(memory, serving):
    written = {"f:status": {"f:loadBalancer": {"f:ingress": {}}}}
    managers = {"managedFields": [{"manager": "controller", "fieldsV1": written}]}
    memory.amend(memory.get("Service", "web", "apps"), {"metadata": managers})
    memory.delete(memory.get("IPAddressPool", "net-metallb", HOME))
    serving.scale_to_zero()
    assert memory.nodes_with("speaker") == USUAL_SPEAKERS


def test_keep_on_removal_finishes_a_swap(memory, serving):
    serving.config(KEEP)
    stop_in_a_swap(memory, serving)
    serving.remove()
    assert names(memory.all("IPAddressPool")) == ["named"]
    assert "onlywebhook" not in str(memory.get("Deployment", "controller", HOME)["spec"])
    assert not any("unfinished" in line for line in serving.log)


@pytest.mark.parametrize("is_stalled", [True, False])
def test_keep_on_removal_leaves_a_move_safe_and_updatable(memory, unit, is_stalled):
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    unit.install(KEEP | {"speaker-node-selector": "disk=ssd"})
    pods = uids(memory.pods("speaker"))
    memory.kubelet.stalled.add("work-2")
    unit.config({"speaker-node-selector": "zone=b"})
    assert "step 1 of 2" in unit.message
    if not is_stalled:
        memory.kubelet.recover()
        memory.advance()
    unit.remove()
    spec = memory.get("DaemonSet", "speaker", HOME)["spec"]
    pod = spec["template"]["spec"]
    assert (spec["updateStrategy"]["type"], "affinity" in pod) == ("RollingUpdate", False)
    assert ("disk" if is_stalled else "zone") in pod["nodeSelector"]
    assert memory.nodes_with("speaker") == ["work-1" if is_stalled else "work-2"]
    assert (uids(memory.pods("speaker")) == pods) == is_stalled
    assert any("unfinished: moving speakers, step 1" in line for line in unit.log) == is_stalled


def test_keep_on_removal_takes_the_image_fetcher_away(memory, serving):
    memory.kubelet.unpullable.add("mirror.example/metallb/speaker")
    serving.config(KEEP | {"image-registry": "mirror.example"})
    pods = uids(memory.pods("speaker"))
    serving.remove()
    assert (names(memory.all("DaemonSet")), uids(memory.pods("speaker"))) == (["speaker"], pods)
    assert any("unfinished" in line and "fetching images" in line for line in serving.log)
