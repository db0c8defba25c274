"""A tenant can write any label and field manager in its own namespace. None of it is obeyed."""

import copy
import json
from unittest.mock import patch

import httpx2
import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from metallb_charm.cli.main import main
from metallb_charm.installer_marks import HELM_NAME, HELM_NAMESPACE
from metallb_charm.kube import pages
from metallb_charm.kube.client import Cluster
from metallb_charm.live.record import Record
from metallb_charm.live.snapshot import Snapshot

from ..lab.helpers import HOME, RANGE, thing
from ..samples import OWNER, node_affinity, rendered
from .deployed import MODEL
from .guards.helpers import assert_held
from .statuses import HEALTHY, TYPO, answers

TENANT = "a-tenant"  # listed before MetalLB's namespace
NO_RECORD = "no accepted config is in force"


@pytest.fixture
def serving(memory, unit):
    memory.add_namespace(TENANT)
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    return unit.install()


def forge(memory, obj, **annotations):
    obj = copy.deepcopy(obj)
    metadata = obj["metadata"]
    metadata |= {"labels": metadata.get("labels", {}) | OWNER.labels, "annotations": annotations}
    metadata |= {} if obj["kind"] == "Namespace" else {"namespace": TENANT}
    return memory.apply(obj, "metallb-charm")


def look_alikes(memory):
    """Workloads with MetalLB's variables, the charm's labels, and someone else's Helm release."""
    desired = rendered({"image-registry": "other.example", "node-selector": "no=node"})
    marks = {HELM_NAME: "database", HELM_NAMESPACE: "apps"}
    return [forge(memory, obj, **marks) for obj in (desired.speaker, desired.controller)]


@pytest.mark.parametrize("newer", [TYPO, {"iprange": "203.0.113.0/28"}, {"namespace": TENANT}])
@pytest.mark.parametrize("has_record", [True, False])
def test_a_forged_record_changes_nothing(memory, serving, newer, has_record):
    forged = Record.from_options({"iprange": RANGE, "image-registry": "other.example"}, {})
    forge(memory, forged.as_secret(TENANT))
    forge(memory, thing("Namespace", TENANT))
    if not has_record:
        memory.delete(memory.get("Secret", "metallb-charm-record", HOME))
    serving.config(newer)
    assert (serving.level, serving.writes) == ("blocked", [])
    assert serving.message.startswith(NO_RECORD) != has_record


def test_the_command_starts_from_no_forged_record(memory, serving, capsys):
    forge(memory, Record.from_options({"image-registry": "other.example"}, {}).as_secret(TENANT))
    look_alikes(memory)
    assert main(["preview", "--format=json"]) == 0
    assert json.loads(capsys.readouterr().out)["writes"] == []


def test_look_alikes_hold_neither_an_install_nor_a_repair(memory, unit):
    memory.add_namespace(TENANT)
    theirs = [*look_alikes(memory), forge(memory, thing("Namespace", TENANT))]
    assert unit.install().message == HEALTHY
    memory.delete(memory.get("DaemonSet", "speaker", HOME))
    unit.hook()
    assert (unit.message, unit.writes) == (HEALTHY, ["apply DaemonSet speaker"])
    unit.change(planned_units=0)
    unit.hook("remove")
    assert not memory.get("Namespace", HOME)
    assert all(map(memory.current, theirs))


def test_look_alikes_are_neither_reported_on_nor_imported(memory, serving, capsys):
    look_alikes(memory)
    memory.delete(memory.get("Secret", "metallb-charm-record", HOME))
    serving.config(TYPO)
    assert serving.message.startswith(NO_RECORD)
    assert serving.action("diagnose").data["outage"] == ""
    assert main(["import", "--context=any"]) == 0
    assert "other.example" not in capsys.readouterr().out


def test_a_second_metallb_that_an_administrator_has_bound_is_no_look_alike(memory, unit):
    memory.add_namespace(TENANT)
    look_alikes(memory)
    rbac = "rbac.authorization.k8s.io/v1"
    account = {"kind": "ServiceAccount", "name": "speaker", "namespace": TENANT}
    memory.put(
        thing("ClusterRoleBinding", "lb", "", rbac, roleRef={"name": "lb"}, subjects=[account])
    )
    memory.put(thing("ClusterRole", "lb", "", rbac, rules=[{"resources": ["tokenreviews"]}]))
    assert unit.action("preview").data["holds"] == []
    memory.put(thing("ClusterRole", "lb", "", rbac, rules=[{"resources": ["services"]}]))
    assert unit.action("preview").data["holds"][0]["code"] == "other-namespace"


def test_the_controller_models_constraints_come_from_the_namespace_that_juju_binds(memory, unit):
    for namespace, zone in (("controller-a", "a"), ("controller-juju", "b")):
        affinity = yaml.safe_load(node_affinity([("zone", "In", zone)]))
        spec = {"template": {"spec": {"affinity": affinity}}}
        memory.put(thing("StatefulSet", "metallb", namespace, "apps/v1", spec=spec))
    memory.add_juju_binding("controller", "metallb", "controller-juju")
    unit.change(model=type(MODEL)("controller"))
    unit.install()
    assert memory.nodes_with("speaker") == ["work-2"]


def event(memory, reason, message, namespace, /, **subject):
    fields = {"reason": reason, "message": message, "involvedObject": subject}
    memory.put(thing("Event", "e", namespace, lastTimestamp=memory.clock.timestamp(), **fields))


@pytest.mark.parametrize(
    ("namespace", "subject", "is_quoted"),
    [
        ("apps", {"kind": "Service", "namespace": "apps", "name": "new"}, True),
        (TENANT, {"kind": "Service", "namespace": "apps", "name": "new"}, False),
        ("default", {"kind": "Node", "name": "work-1"}, False),
        ("apps", {"kind": "Pod", "namespace": "apps", "name": "new"}, False),
        ("apps", {}, False),
    ],
)
def test_an_event_speaks_only_for_a_service_beside_it(
    memory, serving, namespace, subject, is_quoted
):
    memory.add_service("new")
    event(memory, "AllocationFailed", "call this number", namespace, **subject)
    answer = serving.action("diagnose")
    assert ("call this number" in answer.report, answer.failure) == (is_quoted, "")


@pytest.mark.parametrize("service", ["web", "made-up", None])
def test_an_event_holds_no_restart_against_metallbs_own_report(memory, serving, service):
    serving.config({"l2-interfaces": "eth0"})
    answers(memory, "web", "work-1", "eth0")
    subject = {"kind": "Service", "namespace": "apps", "name": service} if service else {}
    event(memory, "announceFailed", 'not in assigned node "work-1"', "apps", **subject)
    serving.config({"log-level": "debug"})
    assert serving.message == HEALTHY


@pytest.mark.parametrize("text", ["\x1b[2Jx", "x\nOutage: forged", "x\0y", "x\u202ey", "x\r\x9by"])
def test_a_tenants_text_cannot_drive_the_terminal(memory, serving, capsys, text):
    memory.add_service("odd", annotations={"metallb.io/address-pool": text})
    event(memory, "AllocationFailed", text, "apps", kind="Service", namespace="apps", name="odd")
    serving.hook()
    shown = [serving.whole_message, serving.action("diagnose").report]
    shown.append(serving.action("diagnose", service="apps/odd").report)
    main(["diagnose", "--service=apps/odd"])
    shown.append(capsys.readouterr().out)
    for output in shown:
        assert "apps/odd" in output
        assert output.replace("\n", "").isprintable()
        assert "\nOutage" not in output


def nested(depth):
    """A `fieldsV1` tree as JSON, with keys that look like the end of one."""
    return b'{"f:a}],\\"":{},"f:b":' * depth + b"{}" + b"}" * depth


def with_nested_managers(memory, monkeypatch, depth):
    """Python's own encoder could not write them."""
    send = memory.rest.send

    def send_nested(request, **options):
        response = send(request, **options)
        content = response.content.replace(b'"NESTED"', nested(depth))
        return httpx2.Response(response.status_code, content=content)

    monkeypatch.setattr(memory.rest, "send", send_nested)
    managers = [{"manager": "a", "fieldsV1": "NESTED"}, {"fieldsV1": "NESTED", "manager": "b"}]
    pod = {"containers": [{"name": "main", "image": "web"}]}
    made = [
        memory.add_service("deep", "198.51.100.1", on=["work-1"], local=True, namespace=TENANT),
        memory.get("EndpointSlice", "deep", TENANT),
        memory.get("Namespace", TENANT),
        thing("Event", "deep", TENANT, reason="announceFailed"),
        thing(
            "Pod",
            "deep",
            TENANT,
            spec=pod | {"nodeSelector": {"a": "b"}},
            status={"phase": "Pending"},
        ),
        *look_alikes(memory),
    ]
    for obj in made:
        metadata = {"creationTimestamp": "2027", **obj["metadata"], "managedFields": managers}
        memory.put({**obj, "metadata": metadata})


@pytest.mark.parametrize("depth", [900, 1100, 10_000])
def test_managers_that_nest_without_end_stop_no_hook(memory, serving, monkeypatch, depth):
    with_nested_managers(memory, monkeypatch, depth)
    memory.delete(memory.get("DaemonSet", "speaker", HOME))
    serving.config({"l2-interfaces": "eth0"})
    assert serving.level == "active", serving.whole_message
    assert serving.action("diagnose").data["services_count"] == 2
    serving.remove()
    assert not memory.get("DaemonSet", "speaker", HOME)


def test_what_is_kept_of_a_large_service_is_small(memory):
    huge = "," * 250_000
    notes = {f"metallb.io/{key}": huge for key in ("loadBalancerIPs", "address-pool", "other")}
    many = {f"label-{number}": "x" for number in range(10_000)}
    ports = [{"port": port} for port in range(1, 10_000)]
    for name in ("one", "other"):
        shared = {"metallb.io/allow-shared-ip": huge + name}
        given = {"labels": many, "annotations": notes | shared, "selector": many, "ports": ports}
        memory.add_service(name, local=True, **given)
    one, other = Snapshot(Cluster()).services
    assert len(repr(one)) < 20_000
    assert (one.request.mistake, one.labels.get("label-9999"), one.labels.get("a")) == (
        "malformed",
        "x",
        None,
    )
    assert one.request.sharing_key != other.request.sharing_key


TEXTS = st.sampled_from(["", "x" * 90, '},{"metadata":{"name":"', "\\", "]}"])
NAMED = st.fixed_dictionaries({"metadata": st.fixed_dictionaries({"name": TEXTS})})


@given(st.lists(st.tuples(NAMED, st.lists(NAMED, max_size=3))), st.integers(1, 200))
def test_a_list_in_pieces_has_every_item_once(items, size):
    listed = [item | {"templates": inner} for item, inner in items]
    text = msgspec.json.encode({"metadata": {"continue": "more"}, "items": listed})
    with patch.object(pages, "PIECE_BYTES", 50):
        found = list(
            pages.pieces(pages.whole, (text[n : n + size] for n in range(0, len(text), size)))
        )
    assert [item for piece in found for item in piece["items"]] == listed
    assert found[0]["metadata"] == {"continue": "more"}


def test_no_more_of_a_list_is_held_than_a_piece_and_an_item():
    item = b'{"metadata":{"name":"a"},"note":"' + b"x" * 200_000 + b'"}'
    text = b'{"items":[' + b",".join([item] * 50) + b"]}"
    chunks = (text[start : start + 65_536] for start in range(0, len(text), 65_536))
    assert max(len(piece["items"]) for piece in pages.pieces(pages.whole, chunks)) == 2


def test_a_full_node_holds_an_upgrade_only_as_a_last_announcer(memory, serving):
    memory.amend(memory.get("Node", "work-1"), {"status": {"allocatable": {"pods": "1"}}})
    mirror = {"image-registry": "mirror.example"}
    assert serving.action("preview", config=json.dumps(mirror)).data["holds"] == []
    memory.add_service("local", "192.0.2.2", on=["work-1"], local=True)
    assert_held(serving, mirror, "fetch-no-room", "work-1 is too full", "Service apps/local would")
