"""No secret reaches a report, a status or the log, and ordinary values still do."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from metallb_charm import bundle, redact
from metallb_charm.adoption import losses
from metallb_charm.errors import ConfigError
from metallb_charm.metallb import components, flags
from metallb_charm.redact import HIDDEN
from metallb_charm.words import cut

from ..charts import like_a_chart, workload
from ..samples import network, peer, pod, pool, rendered, resource
from .importing import PASSWORD, PLAIN, assert_round_trip, program
from .previewing import patched_speaker, preview

PEM = f"-----BEGIN EC PRIVATE KEY-----\n{PASSWORD}\n-----END EC PRIVATE KEY-----\n"
NAMES = "BGP_PASS LICENSE_KEY DB_PWD AUTH PGPASSWORD SECRET_KEY_BASE apiKey TOKEN_2 PSK KEY"
SECRET_VARIABLES = [
    *({"name": name, "value": PASSWORD} for name in NAMES.split()),
    {"name": "TLS", "value": PEM},
    {"name": "PROXY", "value": f"http://me:{PASSWORD}@proxy:3128"},
    {"name": "DSN", "value": f"me:{PASSWORD}@tcp(db)/logs"},
    {"name": "URL", "value": f"https://logs.example/push?access_token={PASSWORD}"},
    {"name": "HEADER", "value": f"Bearer {PASSWORD}"},
]
SECRETS = st.text("QXZ7$!\"\\ \n'&é", max_size=12).map("Zq9{}Xk4".format)


def shown(answer):
    return answer.report + json.dumps(answer.data)


def patched(kind, name, **metadata):
    return {"manifest-patches": json.dumps({"kind": kind, "metadata": {"name": name, **metadata}})}


def adding(text):
    """Patches in which nothing says that the text is secret."""
    probe = {"httpGet": {"httpHeaders": [{"name": "X-Who", "value": text}]}}
    return {
        "variable": patched_speaker(env=[{"name": "ANY", "value": text}]),
        "arguments": patched_speaker(args=[f"--any={text}", "--other", text, f"-p{text}", text]),
        "command": patched_speaker(command=["sh", "-c", f"login {text}"]),
        "header": patched_speaker(livenessProbe=probe),
        "annotation": patched("DaemonSet", "speaker", annotations={"any": text}),
        "account": patched("ServiceAccount", "speaker", annotations={"any": text}),
    }


@pytest.mark.parametrize("way", adding(""))
def test_preview_hides_what_a_patch_adds_changes_and_takes_away(unit, way):
    old, new = adding("first-one")[way], adding("second-one")[way]
    answers = [preview(unit.install(), old)]
    unit.config(old)
    answers += [preview(unit, new), preview(unit, {"manifest-patches": ""})]
    for answer in answers:
        assert HIDDEN in answer.report
        assert "-one" not in shown(answer)


def test_preview_shows_what_metallb_and_the_options_set(unit):
    options = {"log-level": "debug", "speaker-pod-annotations": "team=net-ops"}
    patch = patched_speaker(env=[{"name": "METALLB_ML_BIND_PORT", "value": "7947"}])
    aliases = resource("Community", "known", communities=[{"name": "a", "value": "64500:1"}])
    aliases["metadata"]["annotations"] = {"note": "ours"}
    report = preview(unit.install(), options | patch | network(aliases)).report
    assert HIDDEN not in report
    for text in ("--log-level=info", "--log-level=debug", "net-ops", "7947", "64500:1"):
        assert text in report


@pytest.mark.parametrize("release", bundle.releases())
def test_nothing_in_a_bundled_workload_is_hidden(release):
    for backend in bundle.backends(release):
        for found in components.among(bundle.objects(release, backend)):
            harmless = redact.free_form_values(found.obj) if not found.role else ()
            assert redact.masked(found.obj, (), harmless) == found.obj


def test_every_flag_of_metallb_is_shown():
    arguments = [f"--{name}=any" for name in (*flags.BOOLEAN, *flags.WITH_VALUE)]
    assert redact.masked(arguments, ("args",)) == arguments


@given(st.from_regex(r"X[A-Z_]{0,8}", fullmatch=True), SECRETS)
def test_no_name_gets_a_value_shown_or_repeated(name, secret):
    container = {"env": [{"name": name, "value": secret}], "args": [f"--{name}={secret}", secret]}
    obj = {"metadata": {"annotations": {name: secret}}, "spec": {"containers": [container]}}
    messages = [f"bad {form}, sorry" for form in (secret, json.dumps(secret))]
    messages += [cut(f"{'a' * 20} {secret} {'b' * 20}", length) for length in (28, 100)]
    results = [redact.without_values(message, [obj]) for message in messages]
    for text in (str(redact.masked(obj)), *results):
        assert "Zq9" not in text
        assert "Xk4" not in text
    assert results[0] == f"bad {HIDDEN}, sorry"


@given(st.sampled_from(["password=", "Password: ", "--token ", "DB_PWD = ", "pasword="]), SECRETS)
def test_text_ends_where_its_secret_starts(lead, secret):
    assert redact.up_to_secret(f"192.0.2.1 {lead}{secret}") == f"192.0.2.1 {lead}{HIDDEN}"


def test_a_short_value_does_not_garble_a_message():
    obj = {"env": [{"name": "ANY", "value": "1"}]}
    assert redact.without_values('v1 has 10, not "1"', [obj]) == f'v1 has 10, not "{HIDDEN}"'


@pytest.mark.parametrize("way", ["variable", "arguments", "annotation"])
def test_a_policy_that_quotes_a_patched_value_does_not_get_it_shown(memory, unit, way):
    unit.install()
    memory.deny(lambda _, obj: obj["kind"] == "DaemonSet", f'"{PASSWORD}" is not for net-ops')
    unit.config(adding(PASSWORD)[way] | {"speaker-pod-annotations": "team=net-ops"})
    assert f'"{HIDDEN}" is not for net-ops' in unit.whole_message
    assert PASSWORD not in str(unit.log) + unit.message + shown(preview(unit))


def test_an_adoption_names_what_it_loses_without_its_value():
    objects = like_a_chart()
    program(objects)["env"].append({"name": "ANY", "value": PASSWORD})
    program(objects)["args"] += ["--any", PASSWORD, "--ml-bindport", "7947"]
    sidecar = {"name": "a", "image": "a:1", "args": [f"-p{PASSWORD}"]}
    pod(workload(objects, "DaemonSet"))["containers"].append(sidecar)
    workload(objects, "DaemonSet")["metadata"]["annotations"] = {"any": PASSWORD}
    lost = "\n".join(losses.changes(objects, rendered({})))
    assert PASSWORD not in lost
    for text in (f"env.ANY {HIDDEN}", f"--any {HIDDEN}", "--ml-bindport 7947"):
        assert text in lost


@pytest.mark.parametrize("variable", SECRET_VARIABLES, ids=lambda variable: variable["name"])
def test_import_names_a_secret_variable_and_leaves_it_out(command, variable):
    objects = like_a_chart()
    program(objects)["env"].append(variable)
    options, notes = command(objects)
    assert options == PLAIN
    assert f"Not carried: the variable {variable['name']} of the speaker" in notes


@pytest.mark.parametrize("words", [[f"--token={PASSWORD}"], ["-ml-secret-key", PASSWORD]])
@pytest.mark.parametrize("container", ["speaker", "frr-status"])
def test_import_leaves_out_a_secret_flag_and_keeps_its_container(command, container, words):
    objects = bundle.objects("v0.16.1", "frr-k8s")
    running = (c for found in components.among(objects) for c in found.containers)
    next(c for c in running if c["name"] == container)["args"] += words
    options, notes = command(objects)
    assert options == PLAIN | {"bgp-backend": "frr-k8s"}
    assert "Not carried: the flag --" in notes


def test_import_names_every_other_secret_that_it_leaves_out(command):
    objects = [*like_a_chart(), pool("office", "192.0.2.0/28")]
    for obj in objects:
        if obj["kind"] in ("ServiceAccount", "IPAddressPool", "DaemonSet"):
            obj["metadata"]["annotations"] = {"example.com/auth": PASSWORD}
    header = {"name": "Authorization", "value": PASSWORD}
    program(objects)["livenessProbe"]["httpGet"]["httpHeaders"] = [header]
    options, notes = command(objects)
    assert "manifest-patches" not in options
    assert "the livenessProbe of the speaker" in notes
    for holder in ("the speaker looks", "the speaker's ServiceAccount", "IPAddressPool office"):
        assert f"the annotation example.com/auth of {holder}" in notes


def test_import_carries_ordinary_values(command):
    objects = like_a_chart()
    ordinary = {"REGION": "eu", "TOKEN_TTL": "300", "KEY_FILE": "a.pem", "AUTH": "false"}
    ordinary |= {"BYPASS": "a", "PROXY": "http://auth:3128", "SECRET_NAME": "bgp", "KEYMAP": "us"}
    program(objects)["env"] += [{"name": name, "value": text} for name, text in ordinary.items()]
    sidecar = {"name": "a", "image": "example.com/token:latest", "args": ["--auth", "--to", "a:1"]}
    pod(workload(objects, "DaemonSet"))["containers"].append(sidecar)
    options, notes = command(objects)
    assert "password" not in notes
    assert_round_trip(objects, options)


def folded(value):
    """Each form of a document in which one value has swallowed a line that gives a password."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from ({**value, name: form} for form in folded(item))
        yield {**value, f"password={PASSWORD}": "a"}
    elif isinstance(value, list):
        yield from ([form] for form in folded(value[0]))
    else:
        yield f"{value} password={PASSWORD}"


SELECTORS = [{"matchLabels": {"a": "b"}}]
DOCUMENTS = {
    "peer": network(peer(holdTime="9s", bfdProfile="a", nodeSelectors=SELECTORS)),
    "secret": network(peer(passwordSecret={"name": "a"})),
    "pool": network(pool("a", "198.51.100.0/28", autoAssign=True)),
    "advertisement": network(resource("BGPAdvertisement", "a", communities=["1:1"])),
    "patch": patched("DaemonSet", "speaker", namespace="metallb-system"),
    "resources": {"speaker-resources": "limits: {cpu: 1}"},
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_password_that_is_folded_into_any_field_is_not_quoted(unit, name):
    ((option, text),) = DOCUMENTS[name].items()
    unit.install()
    for form in folded(yaml.safe_load(text)):
        unit.config({option: yaml.safe_dump(form)})
        assert unit.level == "blocked", form
        assert PASSWORD not in unit.message + str(unit.log)


@pytest.mark.parametrize("lead", ["", "a=b ", "a "])
@pytest.mark.parametrize("text", [f"password={PASSWORD}!", f"https://me:{PASSWORD}!@example.com"])
def test_no_option_quotes_a_secret(lead, text):
    leaks = []
    for option in bundle.defaults():
        try:
            rendered({option: lead + text})
        except ConfigError as refusal:
            leaks += [str(refusal)] if PASSWORD in str(refusal) else []
    assert leaks == []


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("image-pull-secrets", f"robot:{PASSWORD}"),
        ("image-pull-secrets", f"robot${PASSWORD}"),
        ("image-pull-secrets", f"ghp_{PASSWORD}{'A' * 30}"),
        ("image-registry", f"robot:{PASSWORD}"),
        ("image-registry", f"mirror.example robot:{PASSWORD}"),
        ("speaker-pod-annotations", f"token={PASSWORD} token=other"),
    ],
)
def test_a_login_is_not_quoted(unit, option, text):
    unit.install().config({option: text})
    assert unit.message.startswith(f"{option}: ")
    assert PASSWORD not in unit.message + str(unit.log)


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("image-pull-secrets", "My_Secret"),
        ("image-registry", "mirror.example:port"),
        ("image-registry", "localhost:50o0"),
        ("node-selector", "role:edge"),
        ("tolerations", "key=a:NoSchedul"),
        ("tolerations", "auth:NoSchedul"),
        ("iprange", "2001:db8::g/64"),
        ("log-level", "token"),
    ],
)
def test_a_typo_is_quoted(option, text):
    with pytest.raises(ConfigError) as caught:
        rendered({option: text})
    assert repr(text) in str(caught.value)
