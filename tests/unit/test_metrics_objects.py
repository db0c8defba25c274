"""What is rendered for scraping, with and without a relation."""

import base64
import ssl
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import pytest
import yaml
from cryptography import x509

from metallb_charm import bundle
from metallb_charm.kube.objects import key
from metallb_charm.metallb import components
from metallb_charm.metallb.components import Component
from metallb_charm.metallb.metrics import endpoints
from metallb_charm.render import certificate, render, scraping

from ..samples import OWNER, rendered

NOW = datetime(2026, 1, 1, tzinfo=timezone.utc)
FRR_K8S = {"bgp-backend": "frr-k8s"}


def named(desired, kind, name):
    return next((obj for obj in desired.manifest if key(obj)[::2] == (kind, name)), None)


def ports(desired):
    services = [obj for obj in desired.manifest if "metallb-metrics" in str(obj["metadata"])]
    return {
        obj["metadata"]["name"]: {port["name"]: port["port"] for port in obj["spec"]["ports"]}
        for obj in services
        if obj["kind"] == "Service"
    }


def scraped(desired, live=(), *, is_related):
    return render(desired.config, OWNER, scraping=scraping.state(live, is_related=is_related))


def overridden(objects):
    return rendered({"manifest-override": yaml.dump_all(objects, Dumper=yaml.CSafeDumper)})


@pytest.mark.parametrize("release", bundle.releases())
def test_each_release_can_be_scraped_from_the_start(release):
    desired = rendered({"metallb-release": release, "namespace": "lb"})
    is_secure = release == "v0.16.1"
    port = 9120 if is_secure else 7472
    assert ports(desired) == {
        "metallb-controller-metrics": {"controller": port},
        "metallb-speaker-metrics": {"speaker": port},
    }
    for role in ("controller", "speaker"):
        service = named(desired, "Service", f"metallb-{role}-metrics")
        assert service["metadata"]["namespace"] == "lb"
        assert service["spec"]["selector"] == {"app": "metallb", "component": role}
    binding = named(desired, "ClusterRoleBinding", "metallb-metrics-auth") or {"subjects": []}
    accounts = [(each["namespace"], each["name"]) for each in binding["subjects"]]
    assert accounts == ([("lb", "controller"), ("lb", "speaker")] if is_secure else [])


def test_frr_k8s_has_two_endpoints():
    assert ports(rendered(FRR_K8S))["metallb-frr-k8s-metrics"] == {"frr-k8s": 9140, "frr": 9141}


@pytest.mark.parametrize(
    ("flavour", "service", "expected"),
    [
        ("frr", "metallb-speaker-metrics", {"speaker": 9120, "frr": 9121}),
        ("frr-k8s", "metallb-frr-k8s-metrics", {"frr-k8s": 9140, "frr": 9141}),
    ],
)
def test_an_official_override_is_scraped_too(official, flavour, service, expected):
    text = (official / "v0.16.1" / f"metallb-{flavour}.yaml").read_text()
    assert ports(rendered({"manifest-override": text}))[service] == expected


def test_an_override_keeps_its_own_objects_of_the_same_names():
    objects = rendered({}).manifest
    own = next(obj for obj in objects if key(obj).name == "metallb-speaker-metrics")
    own["spec"]["ports"] = [{"name": "mine", "port": 1}]
    again = overridden(objects)
    assert sorted(map(key, again.manifest)) == sorted(map(key, objects))
    assert ports(again)["metallb-speaker-metrics"] == {"mine": 1}


def test_an_older_frr_k8s_is_scraped_through_its_proxies():
    arguments = [
        ["--metrics-bind-address=127.0.0.1:7572", "--node-name=a"],
        ["--metrics-port=7573", "--metrics-bind-address=127.0.0.1"],
        ["--secure-listen-address=0.0.0.0:9140"],
        ["--secure-listen-address=0.0.0.0:9141"],
    ]
    containers = [{"image": "metallb/frr-k8s:v0.0.21", "args": each} for each in arguments]
    found = endpoints(Component({"kind": "Pod", "spec": {"containers": containers}}))
    assert [(each.component, each.port) for each in found] == [("frr-k8s", 9140), ("frr", 9141)]


@pytest.mark.parametrize("port", ["0", "$(PORT)", "65536", "9" * 5000])
def test_a_port_that_cannot_be_told_gets_no_service(port):
    objects = bundle.objects("v0.16.1")
    components.find(objects, "speaker").container["args"].append(f"--port={port}")
    assert list(ports(overridden(objects))) == ["metallb-controller-metrics"]


@pytest.mark.parametrize(
    ("options", "is_related"), [({}, False), ({}, None), ({"metallb-release": "v0.15.3"}, True)]
)
def test_nothing_is_added_without_a_relation_or_without_https(options, is_related):
    desired = rendered(options)
    assert scraped(desired, desired.manifest, is_related=is_related) == desired


def test_a_relation_gives_every_secure_endpoint_the_certificate():
    desired = rendered(FRR_K8S)
    related = scraped(desired, is_related=True)
    found = [
        each for workload in components.among(related.manifest) for each in endpoints(workload)
    ]
    assert {each.component: each.certificate for each in found} == {
        "controller": "/etc/metallb-metrics",
        "speaker": "/etc/metallb-metrics",
        "frr-k8s": "/etc/metallb-metrics",
        "frr": "/etc/metallb-metrics/tls.crt",
    }
    for each in found:
        assert each.container["volumeMounts"][-1]["mountPath"] == "/etc/metallb-metrics"
    assert desired == rendered(FRR_K8S)


def test_an_operators_own_certificate_is_left_in_place():
    objects = bundle.objects("v0.16.1")
    components.find(objects, "speaker").container["args"].append("--metrics-cert-dir=/mine")
    desired = overridden(objects)
    related = scraped(desired, is_related=True)
    assert related.speaker == desired.speaker
    assert related.controller != desired.controller


def test_the_last_relation_takes_the_token_and_leaves_the_pods():
    desired = rendered({})
    related = scraped(desired, is_related=True)
    live = related.manifest
    assert scraped(desired, live, is_related=True) == related
    assert scraped(desired, live, is_related=None) == related
    after = scraped(desired, live, is_related=False)
    assert after.manifest == [obj for obj in related.manifest if key(obj).name != "metallb-scraper"]
    assert scraped(desired, after.manifest, is_related=None) == after


def test_the_mount_comes_after_a_patch_that_replaces_the_arguments():
    pod = {"containers": [{"name": "speaker", "args": ["--port=9120"]}]}
    patch = {"kind": "DaemonSet", "metadata": {"name": "speaker"}}
    patch["spec"] = {"template": {"spec": pod}}
    related = scraped(rendered({"manifest-patches": yaml.dump(patch)}), is_related=True)
    assert Component(related.speaker).flag("metrics-cert-dir") == "/etc/metallb-metrics"


def file_of(secret, name):
    return base64.b64decode(secret["data"][name])


def verifies(trusting, serving, folder):
    """A handshake in memory, between a client and a server that each have one Secret."""
    (folder / "pem").write_bytes(file_of(serving, "tls.crt") + file_of(serving, "tls.key"))
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(folder / "pem")
    client = ssl.create_default_context(cadata=file_of(trusting, "ca.crt").decode())
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    asking = client.wrap_bio(back, there, server_hostname=certificate.SERVER_NAME)
    for side in (asking, server.wrap_bio(there, back, server_side=True)):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    try:
        asking.do_handshake()
    except ssl.SSLCertVerificationError:
        return False
    return True


def test_the_certificate_is_renewed_halfway_and_both_are_trusted(tmp_path):
    now = datetime.now(timezone.utc)
    born = now - certificate.LIFETIME / 2 - timedelta(days=2)
    first = certificate.secret("lb", {}, born)
    assert certificate.secret("lb", first, now - timedelta(days=3)) == first
    second = certificate.secret("lb", first, now)
    assert file_of(second, "tls.key") != file_of(first, "tls.key")
    expiry = x509.load_pem_x509_certificate(file_of(first, "tls.crt")).not_valid_after_utc
    assert expiry - now > timedelta(days=365)
    assert verifies(second, first, tmp_path)
    assert verifies(second, second, tmp_path)
    assert not verifies(first, second, tmp_path)


@pytest.mark.parametrize("days", [2, 30, 3650])
def test_a_certificate_from_a_clock_that_ran_ahead_is_replaced_once(days, tmp_path):
    now = datetime.now(timezone.utc)
    early = certificate.secret("lb", {}, now + timedelta(days=days))
    assert not verifies(early, early, tmp_path)
    replaced = certificate.secret("lb", early, now)
    assert verifies(replaced, replaced, tmp_path)
    assert certificate.secret("lb", replaced, now) == replaced


@pytest.mark.parametrize("hour", [0, 12, 23])
@pytest.mark.parametrize("hours_ahead", [0.1, 2, 24, 25, 36, 47, 49])
def test_a_certificate_is_kept_exactly_if_it_is_valid_already(hour, hours_ahead):
    now = NOW.replace(hour=hour, minute=59)
    live = certificate.secret("lb", {}, now + timedelta(hours=hours_ahead))
    start = x509.load_pem_x509_certificate(file_of(live, "tls.crt")).not_valid_before_utc
    is_kept = certificate.secret("lb", live, now) == live
    assert is_kept == (start <= now)
    assert is_kept or hours_ahead > 24


@pytest.mark.parametrize(
    "edit",
    [
        lambda secret: secret["data"].update({"tls.key": "AAAA"}),
        lambda secret: secret.pop("data"),
        lambda secret: secret["metadata"].pop("annotations"),
        lambda secret: secret["metadata"]["annotations"].update({"metallb-charm/renew-after": "x"}),
    ],
)
def test_an_edited_certificate_is_replaced_and_not_trusted(edit):
    live = certificate.secret("lb", {}, NOW)
    before = file_of(live, "tls.crt")
    edit(live)
    made = certificate.secret("lb", live, NOW)
    assert file_of(made, "ca.crt") == file_of(made, "tls.crt") != before
