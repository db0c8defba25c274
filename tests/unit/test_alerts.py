"""Each alert, firing and not, under `promtool test rules`. A sample is one minute."""

import shutil
import subprocess
from typing import NamedTuple

import pytest
import yaml

from monitoring import RULES_FILE

from ..conftest import unavailable

RULES = [
    rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]
]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}
HUGE = 2**63 - 1


def series(name, values, **labels):
    """A number stands for that value all along."""
    pairs = ",".join(f'{key}="{value}"' for key, value in labels.items())
    text = values if isinstance(values, str) else f"{values:e}+0x30".replace("e+", "e")
    return {"series": f"{name}{{{pairs}}}", "values": text}


def up(component, values=1, **labels):
    return series("up", values, metallb_component=component, **labels)


def pool(used, size, family="", **labels):
    prefix = f"metallb_allocator_{family}addresses"
    labels = {"pool": "edge", **labels}
    return [
        series(f"{prefix}_in_use_total", used, **labels),
        series(f"{prefix}_total", size, **labels),
    ]


def ipv4_pool(used, size, **labels):
    return [
        *pool(used, size, **labels),
        *pool(used, size, "ipv4_", **labels),
        *pool(0, 0, "ipv6_", **labels),
    ]


def session(values, name="metallb_bgp_session_up", peer="10.0.1.1:179", node="a", **labels):
    return series(name, values, peer=peer, node=node, **labels)


def config(stale, loaded, prefix="metallb", component="speaker", **labels):
    return [
        series(
            f"{prefix}_k8s_client_config_{name}_bool", values, metallb_component=component, **labels
        )
        for name, values in (("stale", stale), ("loaded", loaded))
    ]


def announced(values, service="apps/web", ip="192.0.2.1", node="a", **labels):
    return series("metallb_speaker_announced", values, service=service, ip=ip, node=node, **labels)


def in_use(values, **labels):
    return series("metallb_allocator_addresses_in_use_total", values, pool="edge", **labels)


class Case(NamedTuple):
    """`firing` has every alert that fires at that minute, with the labels that it must have."""

    given: list
    firing: list
    minute: int = 20
    has_pods: bool = False  # otherwise healthy ones are added


PENDING = "metallb_bgp_pending_prefixes_total"
UNTIL_10 = "1x10 stale"
WEB = {"service": "apps/web", "ip": "192.0.2.1"}
LOST = ("AddressNotAnnounced", WEB)
SESSION_DOWN = ("BGPSessionDown", {"node": "a", "peer": "10.0.1.1:179"})
PEER_LOST = ("BGPPeerLost", {"peer": "10.0.1.1:179"})
FULL = ("PoolFull", {"pool": "edge", "family": "IPv4", "severity": "warning"})
SPEAKER_A = {"metallb_component": "speaker", "node": "a"}
FRR_PEER = {"peer": "10.0.1.1", "vrf": "default"}

CASES = {
    "healthy": Case([*ipv4_pool(1, 16), announced(1), session(1), *config(0, 1, node="a")], []),
    "pool at 84%": Case(ipv4_pool(84, 100), []),
    "pool at 85%": Case(ipv4_pool(85, 100), [("PoolNearlyFull", {"pool": "edge"})]),
    "pool full": Case(ipv4_pool(16, 16), [FULL]),
    "pool full for a moment": Case(ipv4_pool("1x17 16x3", 16), []),
    "pool of one address": Case(ipv4_pool(1, 1), []),
    "pool full on v0.13": Case(pool(4, 4), [("PoolFull", {"pool": "edge", "family": "IP"})]),
    "pool of one name in two clusters": Case(
        [*ipv4_pool(4, 4, cluster="x"), *ipv4_pool(1, 4, cluster="y")],
        [("PoolFull", {"cluster": "x"})],
    ),
    "IPv4 full beside a huge IPv6 range": Case(
        [*pool(4, HUGE), *pool(4, 4, "ipv4_"), *pool(0, HUGE, "ipv6_")], [FULL]
    ),
    "IPv6 full": Case(
        [*pool(4, 20), *pool(0, 16, "ipv4_"), *pool(4, 4, "ipv6_")],
        [("PoolFull", {"family": "IPv6"})],
    ),
    "a total that overflowed": Case(
        [*pool(1, -HUGE), *pool(1, 16, "ipv4_"), *pool(0, HUGE, "ipv6_")], []
    ),
    "gauges that outlive their pool": Case(pool(4, 4, "ipv4_"), []),
    "one session down": Case([session(0), session(1, node="b")], [SESSION_DOWN]),
    "a session that flaps once": Case([session("1x18 0 0")], []),
    "every session down": Case([session(0)], [SESSION_DOWN, PEER_LOST]),
    "v0.15.3's series without a port": Case(
        [session(1), session(0, peer="10.0.1.1"), session(1, PENDING)], []
    ),
    "the same for an IPv6 peer": Case(
        [
            session(1, peer="fd00::1:179"),
            session(0, peer="fd00::1"),
            session(1, PENDING, "fd00::1:179"),
        ],
        [],
    ),
    "v0.15.3's session that never came up": Case(
        [session(0, peer="10.0.1.1"), session(1, PENDING)], [SESSION_DOWN, PEER_LOST]
    ),
    **{
        f"{prefix} {protocol} under FRR is {value}": Case(
            [
                session(value, f"{prefix}_{protocol}_session_up", **FRR_PEER),
                session(1, f"{prefix}_{protocol}_session_up", node="b", **FRR_PEER),
            ],
            [] if value else [(f"{protocol.upper()}SessionDown", {"node": "a", **FRR_PEER})],
        )
        for prefix in ("metallb", "frrk8s")
        for protocol in ("bgp", "bfd")
        for value in (0, 1)
    },
    "nothing to load": Case(config(0, 0, component="controller"), []),
    "restarted into a rejected config": Case(
        config(1, 0, node="a"), [("ConfigNotLoaded", SPEAKER_A)]
    ),
    "change rejected": Case(config("0x5 1x20", 1, node="a"), [("ConfigRejected", SPEAKER_A)]),
    "change rejected, then mended": Case(config("0x5 1x10 0x9", 1, node="a"), []),
    "change rejected by FRR-K8s": Case(
        config(1, 1, "frrk8s", "frr-k8s", node="a"),
        [("ConfigRejected", {"metallb_component": "frr-k8s"})],
    ),
    "a gauge that stays 1": Case(
        config("0x5 1x400", "1x405", node="a"), [("ConfigPossiblyStale", SPEAKER_A)], minute=400
    ),
    "controller down": Case(
        [up("controller", 0), up("speaker", node="a")], [("ControllerDown", {})], has_pods=True
    ),
    "speaker down": Case([up("speaker", 0, node="b")], [("SpeakerDown", {"node": "b"})]),
    "a target that lags behind its node": Case([up("speaker", "1x8 0x12", node="b")], []),
    "every speaker down": Case(
        [up("controller"), up("speaker", "1x10 0x10", node="a")],
        [("AllSpeakersDown", {})],
        has_pods=True,
    ),
    "FRR down": Case(
        [up("frr", 0, node="a"), up("frr-k8s", node="a")], [("FRRDown", {"node": "a"})]
    ),
    "no speaker scraped": Case(
        [up("controller")], [("MetricsAbsent", {"metallb_component": "speaker"})], has_pods=True
    ),
    "nothing scraped": Case(
        [],
        [("MetricsAbsent", {"metallb_component": each}) for each in ("controller", "speaker")],
        has_pods=True,
    ),
    "address lost": Case([in_use(1), announced(UNTIL_10)], [LOST], minute=22),
    "address lost hours ago": Case([in_use("1x400"), announced(UNTIL_10)], [LOST], minute=400),
    "address lost beside one that never was announced": Case(
        [in_use(2), announced(UNTIL_10)], [LOST], minute=22
    ),
    "address lost while the controller is silent": Case(
        [in_use(UNTIL_10), announced(UNTIL_10)], [LOST], minute=22
    ),
    "address moved": Case(
        [in_use(1), announced(UNTIL_10), announced("_x10 1x20", node="b")], [], 22
    ),
    "address moved to a node that is scraped late": Case(
        [in_use(1), announced(UNTIL_10), announced("_x19 1x20", node="b")], [], 21
    ),
    "address back": Case([in_use(2), announced("1x10 stale _x12 1x9")], [], 26),
    "Service deleted": Case([in_use("1x10 0x20"), announced(UNTIL_10)], [], 22),
    "Service deleted beside one that never was announced": Case(
        [in_use("2x11 1x20"), announced(UNTIL_10)], [], 22
    ),
    "Service deleted, and later another lost": Case(
        [
            in_use("2x10 1x40"),
            announced(UNTIL_10, "apps/old", "192.0.2.9"),
            announced("1x25 stale"),
        ],
        [LOST],
        minute=40,
    ),
    "lost, and then deleted": Case([in_use("1x23 0x9"), announced(UNTIL_10)], [], 26),
    "the same address in another model": Case(
        [
            *(in_use(1, juju_model_uuid=each) for each in "xy"),
            announced(UNTIL_10, juju_model_uuid="x"),
            announced(1, juju_model_uuid="y"),
        ],
        [("AddressNotAnnounced", {"juju_model_uuid": "x", **WEB})],
        minute=22,
    ),
}


@pytest.fixture
def promtool(tmp_path):
    if not shutil.which("promtool"):
        unavailable("install promtool, from the package prometheus")

    def run(test):
        # The groups in the file's order, as later rules read what earlier ones record.
        order = [group["name"] for group in yaml.safe_load(RULES_FILE.read_text())["groups"]]
        suite = {
            "rule_files": [str(RULES_FILE)],
            "group_eval_order": order,
            "tests": [{"interval": "1m", **test}],
        }
        (tmp_path / "test.yaml").write_text(yaml.safe_dump(suite))
        command = ["promtool", "test", "rules", tmp_path / "test.yaml"]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


def counting(labels, expected, minute):
    selector = series("ALERTS", "", alertstate="firing", **labels)["series"]
    return {
        "expr": f"count({selector}) or vector(0)",
        "eval_time": f"{minute}m",
        "exp_samples": [{"labels": "{}", "value": expected}],
    }


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_exactly_these_alerts_fire(promtool, case):
    pods = [] if case.has_pods else [up("controller", "1x400"), up("speaker", "1x400", node="a")]
    checks = [counting({}, len(case.firing), case.minute)]
    for name, labels in case.firing:
        checks.append(counting({"alertname": f"MetalLB{name}", **labels}, 1, case.minute))
    promtool({"input_series": [*case.given, *pods], "promql_expr_test": checks})


def test_every_alert_has_a_case_that_fires_it():
    assert {f"MetalLB{name}" for case in CASES.values() for name, _ in case.firing} == set(ALERTS)


@pytest.mark.parametrize(
    ("case", "labels", "summary"),
    [
        (
            "pool at 85%",
            {"pool": "edge", "family": "IPv4"},
            "Pool edge has given out 85% of its IPv4 addresses",
        ),
        ("one session down", SESSION_DOWN[1], "The BGP session from a to 10.0.1.1:179 is down"),
        ("change rejected", SPEAKER_A, "The speaker on a rejected a change of configuration"),
        ("address lost", WEB, "No node announces 192.0.2.1 of Service apps/web any more"),
    ],
)
def test_an_alert_names_its_subject_and_the_next_step(promtool, case, labels, summary):
    rule = ALERTS[f"MetalLB{CASES[case].firing[0][0]}"]
    step = rule["annotations"]["description"].replace("{{ $labels.service }}", "apps/web")
    expected = {
        "exp_labels": labels | rule["labels"],
        "exp_annotations": {"summary": summary, "description": step},
    }
    check = {"alertname": rule["alert"], "eval_time": "22m", "exp_alerts": [expected]}
    promtool({"input_series": CASES[case].given, "alert_rule_test": [check]})
