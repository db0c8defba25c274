"""What people paste from Helm, kubectl and older MetalLBs is read rightly, or named and refused."""

import base64
import json
import shlex

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from metallb_charm import bundle, config
from metallb_charm.cli import files
from metallb_charm.errors import ConfigError

from ..samples import FRR_CONFIGURATION, network, override, peer, pod, pool, rendered
from .option_texts import layer, refusal


def assert_refusal(option, text, words):
    message = refusal(option, text)
    assert words in message
    assert len(message) <= 120


@pytest.mark.parametrize("text", ["null", "~\n", "NULL  # unset", "<none>"])
def test_null_is_every_options_default(text):
    for option in bundle.defaults():
        if not (text == "<none>" and option.startswith(("manifest", "network"))):
            assert config.parse({option: text}) == config.parse({}), option


@pytest.mark.parametrize("text", ["'null'", "priorityClassName: 'null'"])
def test_null_in_quotes_is_text(text):
    assert layer("speaker-priority-class", text).values == {"priorityClassName": "null"}


@pytest.mark.parametrize(
    ("option", "pasted", "clean"),
    [
        ("log-level", "logLevel: error", "error"),
        ("log-level", "controller:\n  logLevel: debug", "debug"),
        ("log-level", "logLevel:", "info"),
        ("load-balancer-class", "metallb: {loadBalancerClass: a.example/b}", "a.example/b"),
        ("load-balancer-class", 'loadBalancerClass: ""', ""),
        ("ignore-exclude-lb", "speaker: {ignoreExcludeLB: true}", "true"),
        ("speaker-on-control-plane", "tolerateMaster: false", "false"),
        ("namespace", "namespace: lb", "lb"),
        ("image-registry", "image-registry: '[2001:db8::1]:5000'", "[2001:db8::1]:5000"),
        ("image-pull-secrets", "imagePullSecrets: []", ""),
        (
            "controller-resources",
            "metallb:\n  controller:\n    resources:\n      requests: {cpu: 5m}",
            "requests: {cpu: 5m}",
        ),
        ("node-selector", "spec: {template: {spec: {nodeSelector: {a: b}}}}", "a=b"),
        ("node-selector", "Node-Selectors:   a=b\n                  c=d", "a=b c=d"),
        ("node-selector", "metallb: enabled", "metallb=enabled"),
        ("node-selector", "enabled: true", "enabled=true"),
        (
            "speaker-pod-labels",
            "speaker: {labels: {enabled: a, logLevel: b}}",
            "enabled=a logLevel=b",
        ),
        ("speaker-node-selector", "speaker: {rack: a, row: b}", "rack=a row=b"),
        (
            "tolerations",
            "Taints:   a=b:NoSchedule\n          c:NoExecute",
            "a=b:NoSchedule c:NoExecute",
        ),
    ],
)
def test_parent_keys_make_no_difference(option, pasted, clean):
    assert config.parse({option: pasted}) == config.parse({option: clean})


@pytest.mark.parametrize(
    ("option", "text", "words"),
    [
        (
            "controller-node-selector",
            "controller: {logLevel: debug, enabled: yes}",
            "is Helm values, with no nodeSelector of its own; use log-level",
        ),
        ("speaker-pod-labels", "speaker: {enabled: true}", "is Helm values, with no labels"),
        ("node-selector", "logLevel: info\ntolerateMaster: true", "log-level, speaker-on-control"),
        ("node-selector", "metallb: {loadBalancerClass: a}", "use load-balancer-class"),
        ("tolerations", "speaker: {tolerations: [key: a]}", "use speaker-tolerations"),
        ("speaker-resources", "controller: {resources: {}}", "use controller-resources"),
        (
            "controller-tolerations",
            "controller: {tolerations: [key: a], affinity: {}}",
            "split it into controller-tolerations, controller-affinity",
        ),
        (
            "node-selector",
            "nodeSelector: {a: b}\ntolerations: []\nruntimeClassName: c",
            "split it into node-selector, tolerations, manifest-patches",
        ),
    ],
)
def test_helm_values_for_other_options_are_sent_there(option, text, words):
    assert_refusal(option, text, words)


GPU = {"key": "gpu", "operator": "Exists"}
SLOW = GPU | {"effect": "NoExecute", "tolerationSeconds": 60}
EDGE = {"key": "role", "operator": "Equal", "value": "edge", "effect": "NoSchedule"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("key=role,value=edge,effect=NoSchedule", [EDGE]),
        ("Effect=noschedule Key=role Operator=Equal Value='edge'", [EDGE]),
        ("key=role\nvalue=edge\neffect=NoSchedule\nkey=gpu", [EDGE, GPU]),
        ("key=gpu, effect=NoExecute, tolerationSeconds=60", [SLOW]),
        ("operator=Exists", [{"operator": "Exists"}]),
        ("gpu:NoExecute op=Exists for 60s", [SLOW]),
        ("Tolerations:  gpu:NoExecute op=Exists for 60s\n   role=edge:NoSchedule", [SLOW, EDGE]),
        ("gpu op=Exists\nop=Exists", [GPU, {"operator": "Exists"}]),
        (":NoSchedule op=Exists", [{"operator": "Exists", "effect": "NoSchedule"}]),
        (
            "key=edge:NoSchedule value=edge:NoSchedule",
            [EDGE | {"key": k} for k in ("key", "value")],
        ),
        ("operator=mysql", [{"key": "operator", "operator": "Equal", "value": "mysql"}]),
    ],
)
def test_a_tolerations_parts_are_not_taken_for_more_taints(text, expected):
    assert layer("tolerations", text).values["tolerations"] == expected


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "b.c/d"]), st.sampled_from(["", "x"]), st.integers(0, 999)),
        min_size=1,
        max_size=3,
    )
)
def test_any_tolerations_read_the_same_as_fields_described_or_yaml(parts):
    fields = [
        {"key": key, "value": value, "effect": "NoExecute", "tolerationSeconds": seconds}
        for key, value, seconds in parts
    ]
    as_fields = " ".join(f"{name}={value}," for each in fields for name, value in each.items())
    described = "\n".join(
        f"{key}={value}:NoExecute for {n}s" if value else f"{key}:NoExecute op=Exists for {n}s"
        for key, value, n in parts
    )
    expected = config.parse({"tolerations": json.dumps(fields)})
    assert config.parse({"tolerations": as_fields}) == expected
    assert config.parse({"tolerations": described}) == expected


@pytest.mark.parametrize(
    ("option", "text", "words"),
    [
        ("tolerations", "key=a,value=b,efect=NoSchedule", "'efect=NoSchedule' is not a field"),
        ("tolerations", "key=a value=b value=c", "value is given twice"),
        ("tolerations", "effect=NoSchedule", "has no key"),
        ("tolerations", "a:NoSchedule for 5s", "NoExecute"),
        ("tolerations", "a:NoExecute 300s", "out of order"),
        ("tolerations", "kubectl taint nodes n1 a=b:NoSchedule", "is a whole command"),
        ("speaker-resources", "limits: {memory: 200m}", "is 0.2 bytes; did you mean 200Mi?"),
        ("speaker-resources", "requests: {memory: 64}", "is 64 bytes; did you mean 64Mi?"),
        ("speaker-resources", "requests: {cpu: 50Mi}", "did you mean 50m?"),
    ],
)
def test_slips_are_refused(option, text, words):
    assert_refusal(option, text, words)


@pytest.mark.parametrize("memory", ["0", "100M", "512Ki", "134217728", "1288490188800m", "1e9"])
def test_real_amounts_of_memory_are_taken(memory):
    desired = rendered({"speaker-resources": f"requests: {{memory: {memory}}}"})
    assert pod(desired.speaker)["containers"][0]["resources"] == {"requests": {"memory": memory}}


LAN = yaml.safe_dump(pool("lan", "198.51.100.0/28"))
OLD_POOLS = "address-pools:\n- {name: lan, protocol: bgp}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (LAN + LAN, "line 8 repeats apiVersion; put a line of --- between two documents"),
        ("kind: A\nspec: {}\n\nkind: B", "line 4 repeats kind; put a line of ---"),
        (OLD_POOLS, "the format before v0.13; convert it with MetalLB's configmaptocrs"),
        (json.dumps({"kind": "ConfigMap", "data": {"config": OLD_POOLS}}), "configmaptocrs"),
        (LAN + "---\nkind: MetalLB", "is metallb-operator's; remove it, and use the charm's opt"),
        ("spec:\n\u00a0\u00a0a: b", "line 2 is indented with no-break spaces"),
        ("kind: AddressPool", "write an IPAddressPool"),
        ("kind: Secret", "put passwords in bgp-passwords"),
        ("kind: IPAdressPool", "did you mean IPAddressPool?"),
        (FRR_CONFIGURATION, "needs FRR-K8s; set bgp-backend=frr-k8s"),
    ],
)
def test_other_things_in_network_config_are_named(text, words):
    assert_refusal("network-config", text, words)


def test_an_frr_configuration_is_typed_by_its_crd():
    options = {"bgp-backend": "frr-k8s", "namespace": "lb", "network-config": FRR_CONFIGURATION}
    (found,) = rendered(options).network
    assert found["metadata"] == {"name": "defaults", "namespace": "lb"}
    assert found["spec"]["nodeSelector"] == {"matchLabels": {"rack": "010"}}
    assert found["spec"]["bgp"] == yaml.safe_load(FRR_CONFIGURATION)["spec"]["bgp"]
    with pytest.raises(ConfigError, match="did you mean toReceive"):
        rendered(options | {"network-config": FRR_CONFIGURATION.replace("Receive", "Recieve")})
    with pytest.raises(ConfigError, match="bgp-backend"):
        rendered(options | override(backend="frr-k8s"))  # this override lacks the CRD


@given(
    st.lists(
        st.sampled_from([*",,,:{}[]&*!'\" ", ": ", ", ", "Qx7", "Qx7"]), min_size=1, max_size=7
    ),
    st.sampled_from(["{{myASN: 1, password: {}}}", "\n  myASN: 1\n  password: {}"]),
)
def test_no_part_of_an_unquoted_password_is_shown(pieces, spec):
    header = "apiVersion: metallb.io/v1beta2\nkind: BGPPeer\nmetadata: {name: a}\nspec: "
    # The last document sees to it that every password ends in some refusal.
    text = header + spec.format("".join(pieces) + "Qx7") + "\n---\nkind: Other"
    assert "Qx7" not in refusal("network-config", text)


@pytest.mark.parametrize(
    ("password", "words"),
    [
        ("ab,cd", "has a comma in a password"),
        ("ab,holdTime", "has a comma in a password"),
        ("ab,cd: ef", "quote the password"),
        ("&abcd ", "quote it"),
    ],
)
def test_a_password_is_never_cut_short(password, words):
    text = json.dumps(peer(password="HERE")).replace('"HERE"', password)
    assert words in refusal("network-config", text)


@pytest.mark.parametrize("saved", ["p w ", "p w \n", "p w \r\n", "\ufeffp w \n\n"])
def test_a_password_from_a_file_means_the_same_as_a_typed_one(saved):
    options = network(peer(passwordSecret={"name": "rack-a"}))
    secret, _ = rendered(options, passwords={"rack-a": saved}).network
    assert base64.b64decode(secret["data"]["password"]) == b"p w "


@given(st.dictionaries(st.sampled_from(["iprange", "tolerations"]), st.text("a=b '\"#{:,\\")))
def test_a_trial_may_be_written_as_for_juju_config(options):
    words = [shlex.quote(f"{key}={value}") for key, value in options.items()]
    for separator in (" ", "\n", " \\\n", " \\\n  "):
        assert config.trial(separator.join(words)) == options


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("node-selector=a=b c=d", "word 2 is not option=value; quote"),
        ("iprange='192.0.2.1", "not closed"),
        ("log-level=info log-level=warn", "given twice"),
        ("network-config=@pools.yaml", "cannot read @file"),
    ],
)
def test_bad_trials(text, words):
    with pytest.raises(ConfigError, match=words):
        config.trial(text)


OLDER = "applications: {lb: {charm: 'cs:~containers/metallb-controller-12'}}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("\ufeff# to do\r\n---\r\n", "is empty"),
        ("speaker: {tolerations: [key: a]}", r"Helm values.*-f \S+file \| metallb-charm import`"),
        ("loadBalancerClass: a", "is Helm values"),
        ("metallb:\n  controller: {logLevel: debug}\nother: {}", "is Helm values"),
        (OLDER, "bundle of the older charms"),
        (OLDER.replace("}}", "}, b: {charm: metallb-speaker}}"), "bundle of the older charms"),
        (LAN, "give it as network-config=@file"),
    ],
)
def test_a_file_that_is_no_config_is_named(tmp_path, text, words):
    (tmp_path / "file").write_text(text)
    with pytest.raises(ConfigError, match=words):
        files.add_config(files.Deployment(), str(tmp_path / "file"))


@pytest.mark.parametrize(
    ("text", "application"),
    [
        ("controller: {a: b}\nmetallb: {log-level: warn}", None),
        ("speaker: {log-level: warn}", "speaker"),
        (OLDER.replace("}}", "}, new: {charm: metallb, options: {log-level: warn}}}"), None),
    ],
)
def test_other_applications_names_do_not_mislead(tmp_path, text, application):
    (tmp_path / "file").write_text(text)
    deployment = files.Deployment(application)
    files.add_config(deployment, str(tmp_path / "file"))
    assert deployment.options == {"log-level": "warn"}
