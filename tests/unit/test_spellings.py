"""Each ordinary spelling means the same as the clean one. Anything else is refused."""

import json

import pytest
import yaml

from metallb_charm import config

from ..samples import REQUIRED, rendered
from .option_texts import EDITORS, layer, refusal


def setting(option, field, text):
    first, *others = (getattr(config.parse({option: edit(text)}), field) for edit in EDITORS)
    assert all(other == first for other in others)
    return first


@pytest.mark.parametrize(
    "text",
    [
        "a=b c=d",
        "a=b,c=d",
        "a=b, c=d,",
        "a=b;c=d;",
        "a=b\nc=d",
        "a==b c==d",
        "a = b , c= d",
        "a =b\tc = d",
        "a=b\u00a0c=d",
        "a=\"b\" 'c'='d'",
        '"a=b" "c=d"',
        '"a=b c=d"',
        "“a=b,c=d”",
        "a=b c=d a=b",
        "a: b\nc: d",
        "---\na: 'b'\nc: \"d\"",
        '{"a": "b", "c":"d"}',
        '{\n\t"a": "b",\n\t"c": "d"\n}',
        "'{a: b, c: d}'",
        "{a: b, c: d,}",
        "- a=b\n- c=d",
        "nodeSelector:\n  a: b\n  c: d",
        "NodeSelector: {a: b, c: d}",
        "node-selector: a=b c=d",
    ],
)
def test_selector(text):
    assert layer("node-selector", text).node_selector == {"a": "b", "c": "d"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a=", {"a": ""}),
        ("a= c=d", {"a": "", "c": "d"}),
        ("a=,c=d", {"a": "", "c": "d"}),
        ("a=\nc=d", {"a": "", "c": "d"}),
        ("a=''", {"a": ""}),
        ("a:", {"a": ""}),
        (
            "{a: true, b: no, c: 010, d: 1.10, e: null}",
            {"a": "true", "b": "no", "c": "010", "d": "1.10", "e": "null"},
        ),
        ("{on: 2024-01-01, 1: 0x1F}", {"on": "2024-01-01", "1": "0x1F"}),
        ("Example.Key=MixedCase", {"Example.Key": "MixedCase"}),
        ("speaker: edge", {"speaker": "edge"}),
        ("speaker:", {"speaker": ""}),
        ("speaker:\n  nodeSelector:\n    a: b", {"a": "b"}),
    ],
)
def test_selector_values_stay_text(text, expected):
    assert layer("speaker-node-selector", text).node_selector == expected


@pytest.mark.parametrize("option", ["node-selector", "tolerations", "controller-affinity"])
@pytest.mark.parametrize("text", ["", "  ", "# nothing", "{}", "[]", '""'])
def test_nothing(option, text):
    assert layer(option, text) is None


@pytest.mark.parametrize(
    "text", ["edge", "a=b edge", "a!=b", "a != b", "a in (b,c)", "!a", "a>1", "a:b"]
)
def test_a_selector_points_to_affinity_for_other_tests(text):
    assert "speaker-affinity" in refusal("node-selector", text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a=b a=c", "'a' is given twice"),
        ("a: b\na: c", "a is given twice"),
        ("a=b=c", "'b=c' is not a valid value"),
        ("nodeSelector: edge", "'edge' is not a pair"),
        ("=b", "'=b' is not a pair"),
        ("a=" + "x" * 64, "up to 63"),
        ("Example.com/a=b", "not a valid key"),
        ("a=b\u200b", r"\u200b"),
        ("a=\u0661", "not a valid value"),
        ("a: [b]", "must be a single value"),
        ("a: b\n c: d", "line 2"),
        ("a:\u00a0b\nc: d", "no-break spaces"),
        ("nodeSelector:\n\ta: b", "replace the tabs"),
        ("a: b\n---\nc: d", "several YAML documents"),
        ("controller:\n  nodeSelector: {a: b}", "use controller-node-selector"),
    ],
)
def test_bad_selector(text, words):
    assert words in refusal("node-selector", text)


EDGE = {"key": "dedicated", "operator": "Equal", "value": "edge", "effect": "NoSchedule"}
GPU = {"key": "gpu", "operator": "Exists"}


@pytest.mark.parametrize(
    "text",
    [
        "dedicated=edge:NoSchedule gpu",
        "dedicated=edge:NoSchedule,gpu,",
        "dedicated=edge:noschedule\ngpu=",
        "dedicated = edge : NOSCHEDULE, gpu",
        "'dedicated=edge:NoSchedule' \"gpu\"",
        "dedicated=edge,Equal,NoSchedule gpu=,Exists",
        "dedicated=edge,equal,noschedule,gpu,exists",
        '["dedicated=edge:NoSchedule", "gpu"]',
        json.dumps([EDGE, GPU]),
        yaml.dump([EDGE, GPU]).strip(),
        yaml.dump({"tolerations": [EDGE, GPU]}).strip(),
        "- {key: dedicated, value: edge, effect: noSchedule}\n- {key: gpu, value: '', effect: ~}",
    ],
)
def test_tolerations(text):
    assert layer("tolerations", text).values["tolerations"] == [EDGE, GPU]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gpu:NoExecute", [{**GPU, "effect": "NoExecute"}]),
        ("gpu,Exists team", [GPU, {**GPU, "key": "team"}]),
        ("gpu= team=a", [GPU, {"key": "team", "operator": "Equal", "value": "a"}]),
        ("tolerations: gpu", [GPU]),
        ("operator: Exists", [{"operator": "Exists"}]),
        ("- {key: gpu, value: true}", [{"key": "gpu", "operator": "Equal", "value": "true"}]),
        (
            "- {key: gpu, effect: NoExecute, tolerationSeconds: 0}",
            [{**GPU, "effect": "NoExecute", "tolerationSeconds": 0}],
        ),
    ],
)
def test_toleration_forms(text, expected):
    assert layer("tolerations", text).values["tolerations"] == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("- {kye: a, operator: Exists}", "[0].kye is not a known field; did you mean key?"),
        ("- {effect: NoSchedule}", "has no key"),
        ("- {}", "has no key"),
        ("-", "not a valid key"),
        (":NoSchedule", "has no key"),
        ("a=b:NoSchedul", "did you mean NoSchedule?"),
        ("a=b,Equal,NoSchedul", "did you mean NoSchedule?"),
        ("a=b,Equals", "did you mean Equal?"),
        ("a=b,Eqal,NoSchedule", "did you mean Equal?"),
        ("a=b NoSchedule", "out of order"),
        ("NoSchedule", "no taint key"),
        pytest.param("a " * 1001, "over 1000", id="too many"),
        ("a=b,Exists", "use Equal"),
        ("- {key: a, tolerationSeconds: 5}", "NoExecute"),
        ("- {key: a, effect: NoExecute, tolerationSeconds: 5s}", "whole number"),
    ],
)
def test_bad_tolerations(text, words):
    assert words in refusal("tolerations", text)


@pytest.mark.parametrize(
    "text", ["vital", "priorityClassName: vital", "speaker: {priorityClassName: vital}"]
)
def test_priority_class(text):
    assert layer("speaker-priority-class", text).values["priorityClassName"] == "vital"


def test_annotations_stay_text():
    notes = {
        "a": "{{ 7 * 7 }} {% raw %}",
        "b": "x, y # z",
        "c": "two\n\n  lines\n",
        "d": "é=1 \N{ROCKET} \\ud83d\\ude80",
        "e": "no",
    }
    for text in (yaml.dump(notes), json.dumps(notes), yaml.dump({"podAnnotations": notes})):
        template = rendered({"speaker-pod-annotations": text}).speaker["spec"]["template"]
        assert template["metadata"]["annotations"].items() >= notes.items()
    simple = layer("speaker-pod-annotations", "url=http://a.example/?b=c#d note='a, b'")
    assert simple.values["annotations"] == {"url": "http://a.example/?b=c#d", "note": "a, b"}


def term(test):
    return f"nodeAffinity: {{{REQUIRED}: {{nodeSelectorTerms: [{test}]}}}}"


def test_affinity_keeps_text_and_types_numbers():
    text = f"""\
affinity:
  {term("{matchExpressions: [{key: a, operator: notin, values: [true, 010]}]}")}
  podAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
    - {{weight: 5, podAffinityTerm: {{topologyKey: zone, labelSelector: {{}}}}}}"""
    affinity = layer("speaker-affinity", text).values["affinity"]
    (found,) = affinity["nodeAffinity"][REQUIRED]["nodeSelectorTerms"][0]["matchExpressions"]
    assert found == {"key": "a", "operator": "NotIn", "values": ["true", "010"]}
    (preference,) = next(iter(affinity["podAffinity"].values()))
    assert preference == {
        "weight": 5,
        "podAffinityTerm": {"topologyKey": "zone", "labelSelector": {}},
    }


@pytest.mark.parametrize(
    ("option", "text", "words"),
    [
        ("speaker-affinity", "nodeAfinity: {}", "did you mean nodeAffinity?"),
        ("speaker-affinity", term("{matchExpresions: []}"), "nodeSelectorTerms[0].matchExpresions"),
        ("speaker-affinity", term("{}"), "matches no node"),
        ("speaker-affinity", term(""), "at least 1"),
        ("speaker-affinity", term("{matchExpressions: [{key: a, operator: In}]}"), "needs values"),
        (
            "speaker-affinity",
            term("{matchExpressions: [{key: a, operator: Gt, values: [x]}]}"),
            "number",
        ),
        (
            "speaker-affinity",
            term("{matchExpressions: [{key: a, key: b}]}"),
            "[0].key is given twice",
        ),
        ("speaker-affinity", "edge=true", "must be a map"),
        ("controller-topology-spread", "- {maxSkew: 1}", "[0].topologyKey is missing"),
        ("controller-topology-spread", "- {maxSkew: 010}", "leading zeros"),
        ("speaker-resources", "limits: {memory: 64MB}", "not a quantity"),
        ("speaker-resources", "limits: {memroy: 64Mi}", "did you mean memory?"),
        ("speaker-resources", "{limits: {cpu: 1}, requests: {cpu: 1001m}}", "above its limit"),
        ("speaker-priority-class", "High Priority", "several values"),
        ("namespace", "My_Namespace", "lower-case"),
        ("metallb-release", "v0.12.1", "v0.13.10, v0.14.9, v0.15.3, v0.16.1"),
        ("log-level", "loud", "use all, debug"),
        ("image-registry", "mirror.example/Path", "host:port/path"),
        ("l2-interfaces", "eth*", "exact names"),
        ("l2-interfaces", "eth0", "set iprange"),
        ("iprange", "192.0.2.9-192.0.2.1", "write 192.0.2.1-192.0.2.9"),
        ("iprange", "192.0.2.1-2001:db8::1", "mixes IPv4 and IPv6"),
        ("iprange", "192.0.2.0/24 192.0.2.7", "overlaps"),
        ("iprange", "192.0.2.5/24", "did you mean 192.0.2.0/24?"),
        ("iprange", "192.0.2.1-9", "is not an address"),
        ("iprange", "192.0.2.010", "is not an address"),
        ("iprange", "192.0.2.0/33", "0 to 32"),
        ("iprange", "fe80::1%eth0", "is not an address"),
    ],
)
def test_refusals_name_the_bad_part(option, text, words):
    assert words in refusal(option, text)


@pytest.mark.parametrize(
    "text",
    [
        "2001:db8::,192.0.2.0/28,192.0.2.20-192.0.2.30",
        "2001:DB8:0::\n192.0.2.0/28\n192.0.2.20 - 192.0.2.30",
        "2001:db8::/128 192.0.2.0/28; 192.0.2.20\u2013192.0.2.30,",
        "addresses:\n- '2001:db8::'\n- 192.0.2.0/28\n- 192.0.2.20-192.0.2.30",
        '["2001:db8::", "192.0.2.0/28", "192.0.2.20-192.0.2.30"]',
    ],
)
def test_addresses(text):
    found = [each.text for each in setting("iprange", "iprange", text)]
    assert found == ["2001:db8::/128", "192.0.2.0/28", "192.0.2.20-192.0.2.30"]


@pytest.mark.parametrize(
    ("option", "field", "text", "expected"),
    [
        ("metallb-release", "release", "0.15.3", "v0.15.3"),
        ("metallb-release", "release", "'V0.15.3'", "v0.15.3"),
        ("metallb-release", "release", "", "v0.16.1"),
        ("namespace", "namespace", '"lb"', "lb"),
        ("log-level", "log_level", "WARNING", "warn"),
        ("image-registry", "registry", "https://Mirror.example:443/cdk/", "mirror.example:443/cdk"),
        ("image-pull-secrets", "pull_secrets", "a, b a", ("a", "b")),
        (
            "image-pull-secrets",
            "pull_secrets",
            "imagePullSecrets:\n- name: a\n- name: b",
            ("a", "b"),
        ),
        ("inherit-constraints", "inherit_constraints", "False", False),
    ],
)
def test_settings(option, field, text, expected):
    assert setting(option, field, text) == expected


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("image-registry", "me:hunter2@mirror.example"),
        ("bgp-passwords", "hunter2"),
        ("network-config", "kind: BGPPeer\npassword: hunter2: x"),
        (
            "network-config",
            "{apiVersion: metallb.io/v1beta2, kind: BGPPeer, spec: {password:hunter2}}",
        ),
        ("network-config", "kind: BGPPeer\nspec: {password: *hunter2}"),
        ("network-config", "kind: BGPPeer\nspec: {password: !hunter2 }"),
        ("network-config", "kind: Secret\nstringData: {password: hunter2}"),
    ],
)
def test_a_refusal_never_repeats_a_password(option, text):
    assert "hunter2" not in refusal(option, text)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
STAIRS = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    "option", ["node-selector", "speaker-affinity", "network-config", "manifest-override"]
)
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a" * (2**20 + 1), "1 MiB"),
        ("[" * 500_000, "50 levels"),
        (BOMB, "aliases"),
        (STAIRS, "50 levels"),
    ],
    ids=["size", "nesting", "aliases", "nesting through aliases"],
)
def test_limits(option, text, words):
    assert words in refusal(option, text)


def test_anchors_and_merges_work_within_the_limit():
    text = "- &base {key: a, effect: NoSchedule}\n- {<<: *base, key: b}"
    assert [each["key"] for each in layer("tolerations", text).values["tolerations"]] == ["a", "b"]
    assert {each["effect"] for each in layer("tolerations", text).values["tolerations"]} == {
        "NoSchedule"
    }
