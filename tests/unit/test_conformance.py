import pytest
import yaml

from metallb_charm import bundle
from tools.conformance import differences


@pytest.mark.parametrize(
    ("release", "backend"),
    [(release, backend) for release in bundle.releases() for backend in bundle.backends(release)],
)
def test_each_release_conforms(official, release, backend):
    text = (official / release / f"metallb-{backend}.yaml").read_text()
    theirs = list(yaml.load_all(text, yaml.CSafeLoader))
    assert differences(bundle.objects(release, backend), theirs) == []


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


@pytest.mark.parametrize(
    ("file", "before", "after", "is_different"),
    [
        ("daemons", "bfdd=yes", "bfdd=no", True),
        ("daemons", "bfdd=yes", "#bfdd=yes", True),
        ("daemons", "bfdd=yes", "bfdd=yes\nospfd=yes", True),
        ("daemons", "-K 120", "-K 12", True),
        ("daemons", "bfdd=yes", '# why\nbfdd=yes\nripd=no\nripd_options="-A ::1"', False),
        ("daemons", "-K 120", "  -K   120", False),
        ("frr.conf", "traditional", "datacenter", True),
        ("frr.conf", "line vty", "! why\n\nline vty", False),
        ("vtysh.conf", "service", "no service", True),
    ],
)
def test_frrs_files_are_compared_by_their_meaning(file, before, after, is_different):
    (ours,) = (obj for obj in bundle.objects("v0.16.1", "frr-k8s") if file in obj.get("data", {}))
    assert before in ours["data"][file]
    edited = ours | {"data": ours["data"] | {file: ours["data"][file].replace(before, after)}}
    assert bool(differences([ours], [edited])) == is_different


def test_the_default_is_the_newest_release():
    assert bundle.defaults()["metallb-release"] == list(bundle.releases())[-1]
