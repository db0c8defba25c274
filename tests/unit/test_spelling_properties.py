"""Whatever the names and values, every form reads back the same."""

import json

import yaml
from hypothesis import given
from hypothesis import strategies as st

from metallb_charm import config, documents

from ..samples import pod, rendered

WORDS = st.from_regex(r"[a-zA-Z0-9]([-_.a-zA-Z0-9]{0,6}[a-zA-Z0-9])?", fullmatch=True)
LABELS = st.dictionaries(WORDS, WORDS | st.just(""), min_size=1, max_size=4)


@given(
    LABELS,
    st.sampled_from([" ", ",", ", ", "\n", "\r\n", " ;"]),
    st.sampled_from(["=", "==", " = "]),
)
def test_any_labels_read_back_in_every_form(labels, separator, equals):
    pairs = separator.join(f"{key}{equals}{value}" for key, value in labels.items())
    plain = "\n".join(f"{key}: {value}" for key, value in labels.items())
    for text in (pairs, plain, json.dumps(labels), yaml.dump(labels)):
        assert config.parse({"node-selector": text}).layers["speaker"][0].node_selector == labels


@given(
    st.lists(
        st.tuples(WORDS.map("k.{}".format), WORDS, st.sampled_from(["NoSchedule", "NoExecute"])),
        min_size=1,
    )
)
def test_any_taints_read_the_same_in_every_form(taints):
    expected = [{"key": k, "value": v, "operator": "Equal", "effect": e} for k, v, e in taints]
    for form in ("{}={}:{}", "{}={},Equal,{}"):
        text = " ".join(form.format(*taint) for taint in taints)
        (layer,) = config.parse({"tolerations": text}).layers["speaker"]
        assert layer.values == {"tolerations": expected}


@given(
    st.recursive(
        st.text(), lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=9), inner)
    )
)
def test_a_dumped_value_loads_again(value):
    assert documents.load_all(documents.dump([value])) == [[value]]


def test_a_trial_may_nest_yaml_without_losing_its_text():
    trial = config.trial(
        "node-selector: {a: 010, b: }\n"
        "tolerations: [{key: a, effect: NoExecute, tolerationSeconds: 5}]"
    )
    spec = pod(rendered(trial).controller)
    assert spec["nodeSelector"].items() >= {"a": "010", "b": ""}.items()
    assert spec["tolerations"][0]["tolerationSeconds"] == 5
