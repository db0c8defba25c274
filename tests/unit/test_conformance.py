import pytest
import yaml

from metallb_charm import bundle
from tools.conformance import differences


def load(official, release):
    return list(
        yaml.load_all((official / release / "metallb-native.yaml").read_text(), yaml.CSafeLoader)
    )


@pytest.mark.parametrize("release", bundle.releases())
def test_each_release_conforms(official, release):
    assert differences(bundle.objects(release), load(official, release)) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("--port=9120", "--port=9121"),
        ("failurePolicy: Fail", "failurePolicy: Ignore"),
        ("maximum: 16384", "maximum: 16385"),
        ("- pods\n", "- pods/log\n"),
        ("maxLength: 32768", "maxLength: 1"),
        ("initialDelaySeconds: 10", "periodSeconds: 3"),
        ("cali", "calico"),
        ("name: communities.metallb.io", "name: other.metallb.io"),
        ("<= 65535", "<= 5"),
    ],
)
def test_a_change_of_behaviour_is_listed(before, after):
    ours = bundle.objects("v0.16.1")
    text = yaml.dump_all(ours, Dumper=yaml.CSafeDumper, width=1000)
    assert differences(ours, list(yaml.load_all(text, yaml.CSafeLoader))) == []
    assert differences(ours, list(yaml.load_all(text.replace(before, after, 1), yaml.CSafeLoader)))


def test_the_default_is_the_newest_release():
    assert bundle.defaults()["metallb-release"] == list(bundle.releases())[-1]
