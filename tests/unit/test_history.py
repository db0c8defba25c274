import base64
import json
import random
import stat

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from ops import testing

from lab import client
from metallb_charm import bundle
from metallb_charm.kube.objects import name
from metallb_charm.live import history
from metallb_charm.reports.history import restored
from metallb_charm.reports.script import config_script

from ..lab.helpers import HOME, RANGE
from ..samples import OWNER, frr_configuration, network, peer
from .guards.helpers import patching

SECRET = ("Secret", "metallb-charm-history", HOME)


def raw_frr(line):
    return frr_configuration("keys") | {"spec": {"raw": {"rawConfig": f"key chain a\n  {line}"}}}


def configs(unit):
    return unit.action("history").data["configs"]


def test_the_last_ten_accepted_configs_are_listed_newest_first(memory, unit):
    unit.install()
    for number in range(1, 13):
        memory.advance()
        unit.config({"iprange": f"192.0.2.0-192.0.2.{number}"})
    unit.config({"iprange": "nonsense"})
    listed = configs(unit)
    assert [row["number"] for row in listed] == list(range(13, 3, -1))
    assert listed[0]["changes"] == ["iprange: 192.0.2.0-192.0.2.11 -> 192.0.2.0-192.0.2.12"]
    assert listed[0]["time"] > listed[1]["time"]
    assert "use 4 to 13" in unit.action("history", restore=3).failure


def test_what_was_forced_outlives_the_consent(serving):
    serving.config({"iprange": "198.51.100.0/28"})
    assert len(configs(serving)) == 1
    serving.action("reconcile", force=True)
    serving.hook()
    assert serving.writes == []
    (whom,) = configs(serving)[0]["forced"].values()
    assert "apps/web" in str(whom)
    assert "forced past" in serving.action("history").report


def test_a_restored_file_gives_that_config_again(memory, unit, tmp_path):
    unit.folder = tmp_path
    unit.install({"speaker-pod-labels": "rack=010", **network(peer())})
    (before,) = history.read(memory.get(*SECRET), OWNER)
    unit.config({"speaker-pod-labels": "", "ignore-exclude-lb": True, **network(peer(peerASN=7))})
    assert (
        "network-config: ~ BGPPeer router spec.peerASN: 64501 -> 7" in configs(unit)[0]["changes"]
    )
    entries = history.read(memory.get(*SECRET), OWNER)
    file = restored(entries, 1, "metallb", unit.state.config)
    assert file.may_be_shown
    options = yaml.safe_load(file.file)["metallb"]
    assert options.keys() == bundle.defaults().keys() - {"bgp-passwords", "maintenance-nodes"}
    unit.config(options)
    assert history.read(memory.get(*SECRET), OWNER)[-1].options == before.options


ENV = {"spec": {"containers": [{"name": "speaker", "env": [{"name": "X", "value": "hunter2"}]}]}}


@pytest.mark.parametrize(
    "options",
    [
        network(peer(password="hunter2")),
        {"network-config": f"{json.dumps(peer())}\n# password: hunter2"},
        patching("DaemonSet", "speaker", template=ENV),
        {"speaker-pod-annotations": "a=b,password=hunter2"},
    ],
)
def test_no_password_is_shown_and_the_file_still_has_it(unit, tmp_path, options):
    unit.folder = tmp_path
    unit.install(options)
    unit.config({option: text.replace("hunter2", "hunter3") for option, text in options.items()})
    listing, answer = unit.action("history"), unit.action("history", restore=1)
    assert listing.data["configs"][0]["changes"]
    assert "hunter" not in f"{listing}{answer}{unit.log}"
    file = tmp_path / answer.data["path"]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert options.items() <= yaml.safe_load(file.read_text())["metallb"].items()


@pytest.mark.parametrize(
    "options",
    [
        {"ignore-exclude-lb": True, "speaker-pod-labels": "a=b c=d", **network(peer())},
        network(peer(password="it's $hunter2")),
        network(*(peer(f"router-{n}", peerAddress=f"203.0.113.{n}") for n in range(1, 150))),
    ],
    ids=["plain", "secret", "large"],
)
def test_the_script_of_a_restore_gives_that_config_again(memory, unit, tmp_path, options):
    unit.folder = tmp_path
    unit.install(options)
    unit.change(config={"iprange": RANGE})
    unit.config(unit.secret(rack="a") | {"log-level": "debug"})
    unit.action("history", restore=1)
    assert "hunter" not in str(unit.results)
    changed = unit.state.config | client.options_set_by(unit.results["script"])
    unit.change(config={option: value for option, value in changed.items() if value is not None})
    unit.hook("config_changed")
    first, _, last = history.read(memory.get(*SECRET), OWNER)
    assert last.options == first.options


@settings(max_examples=20)
@given(st.text(st.sampled_from("@a= '\"\n\r$`\\%-é*#"), max_size=12), st.sampled_from([1, 40_000]))
def test_a_script_sets_any_text(text, times):
    options = {"network-config": text * times, "inherit-constraints": False}
    assert client.options_set_by(config_script("metallb", options)) == options


def test_the_oldest_make_room_for_the_largest_configs():
    def entry(number, seed):
        noise = base64.b64encode(random.Random(seed).randbytes(500 * 1024)).decode()
        return history.Entry(number, "", {"manifest-patches": noise, "log-level": str(number)})

    def kept(entries):
        secret = history.as_secret(entries, HOME)
        assert sum(len(base64.b64decode(text)) for text in secret["data"].values()) < 2**20
        secret["metadata"]["labels"] |= OWNER.labels
        return [entry.number for entry in history.read(secret, OWNER)]

    assert kept([entry(number, number) for number in range(3)]) == [2]
    assert kept([entry(number, 0) for number in range(10)]) == list(range(10))


@pytest.mark.parametrize("damage", [{"history": "AAAA", "newest": ""}, None])
def test_a_damaged_history_starts_again_with_the_config_in_force(memory, unit, damage):
    unit.install()
    memory.patch(memory.get(*SECRET), {"data": damage})
    unit.config({"iprange": "192.0.2.0/27"})
    assert configs(unit)[0]["changes"] == [f"iprange: {RANGE} -> 192.0.2.0/27"]


def test_a_spec_of_null_is_an_empty_one(unit):
    head = "apiVersion: metallb.io/v1beta1\nkind: L2Advertisement\nmetadata: {name: a}\nspec: "
    unit.install({"network-config": head + "null"})
    unit.config({"network-config": head + "{interfaces: [eth0]}"})
    assert configs(unit)[0]["changes"][0].endswith("spec.interfaces: (none) -> [eth0]")


@pytest.mark.parametrize(
    "options",
    [
        {"speaker-pod-annotations": "newrelic.com/key=hunter2"},
        {"controller-pod-annotations": "newrelic.com/key: >-\n  hunter2"},
        {"speaker-pod-annotations": '{"a": "b", "example.com/auth": "hunter2"}'},
        {"speaker-pod-annotations": "a: b  # token: hunter2"},
        *(
            {"bgp-backend": "frr-k8s", **network(raw_frr(line))}
            for line in ("key-string hunter2", "ip ospf message-digest-key 1 md5 hunter2")
        ),
    ],
)
def test_what_preview_hides_stays_hidden_once_it_is_unset(unit, tmp_path, options):
    unit.folder = tmp_path
    unit.install()
    shown = [unit.action("preview", config=json.dumps(options))]
    unit.config(options)
    unit.config(dict.fromkeys(options.keys() - {"bgp-backend"}, ""))
    shown += [unit.action("history"), restore := unit.action("history", restore=2)]
    assert len(configs(unit)) == 3
    assert "hunter" not in str(shown)
    assert "hunter2" in (tmp_path / restore.data["path"]).read_text()


def test_an_ordinary_annotation_or_label_is_shown(unit):
    unit.install().config(
        {"speaker-pod-annotations": "a.io/team=net", "speaker-pod-labels": "auth=ldap"}
    )
    assert configs(unit)[0]["changes"] == [
        "speaker-pod-annotations: (none) -> a.io/team=net",
        "speaker-pod-labels: (none) -> auth=ldap",
    ]


def test_secrets_that_are_restored_without_their_managers_open_whole(memory, serving):
    serving.change(relations=[testing.Relation("metrics-endpoint")])
    serving.config({"log-level": "debug"})
    before = {name(secret): secret.get("data") for secret in memory.all("Secret", HOME)}
    for secret in memory.all("Secret", HOME):
        memory.drop(secret)
        kept = {
            part: secret["metadata"].get(part)
            for part in ("name", "namespace", "labels", "annotations")
        }
        memory.put({**secret, "metadata": kept})
    serving.config({"iprange": "nonsense"})
    assert (serving.message.startswith("iprange:"), serving.started) == (True, [])
    assert {name(secret): secret.get("data") for secret in memory.all("Secret", HOME)} == before
    serving.config({"iprange": "192.0.2.0/27"})
    assert [row["number"] for row in configs(serving)] == [3, 2, 1]
    memory.add_service("web")
    serving.remove()
    assert memory.all("Secret", HOME) == []
