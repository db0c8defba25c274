"""Flags are read and set as Go's `flag` package reads them."""

import copy

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from metallb_charm import bundle
from metallb_charm.adoption import losses, source
from metallb_charm.adoption.carry import carry
from metallb_charm.metallb import components, flags

from ..charts import like_a_chart
from ..samples import OWNER, rendered
from .adopting import deploy, install

BLUE = {"lb-class": "blue"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--lb-class blue", BLUE),
        ("-lb-class blue", BLUE),
        ("-lb-class=blue", BLUE),
        ("--lb-class=red --lb-class blue", BLUE),
        ("--lb-class=blue --lb-class=", {"lb-class": ""}),
        ("--lb-class --port=1", {"lb-class": "--port=1"}),
        ("--ml-labels=app=metallb", {"ml-labels": "app=metallb"}),
        ("--ignore-exclude-lb false --lb-class=blue", {"ignore-exclude-lb": "true"}),
        ("--lb-class=blue -- --lb-class=red", BLUE),
        ("--lb-class=blue - --lb-class=red", BLUE),
        ("--lb-class=blue word --lb-class=red", BLUE),
        ("---lb-class=blue", {}),
        ("--of-a-later-release --lb-class=blue", {"of-a-later-release": "true", **BLUE}),
        ("--of-a-later-release 1 --lb-class=blue", {"of-a-later-release": "1", **BLUE}),
    ],
)
def test_spellings(arguments, expected):
    assert flags.read({"args": arguments.split()}) == expected


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("/speaker --lb-class blue", ""),
        ("/speaker --lb-class", "blue"),
        ("/speaker --lb-class=red", "--lb-class=blue"),
        ("/sbin/tini -- /speaker", "--lb-class=blue"),
        ("/sbin/tini --", "/speaker --lb-class=blue"),
        ("/wrapper run", "--lb-class=blue"),
    ],
)
def test_flags_follow_the_program(command, arguments):
    assert flags.read({"command": command.split(), "args": arguments.split()}) == BLUE


VALUED = st.sampled_from(["lb-class", "log-level", "port"])
TRUE, FALSE = "1 t T true TRUE True", "0 f F false FALSE False"


@st.composite
def spelled_flags(draw):
    """A flag's name, its value, and one way to write the two."""
    dashes = draw(st.sampled_from(["-", "--"]))
    if draw(st.booleans()):
        name, value = draw(VALUED), draw(st.text("a-= 1", max_size=4))
        forms = [[f"{dashes}{name}={value}"], [dashes + name, value]]
    else:
        name, value = "ignore-exclude-lb", draw(st.sampled_from(["true", "false"]))
        texts = (TRUE if value == "true" else FALSE).split()
        forms = [[f"{dashes}{name}={text}"] for text in texts]
        forms += [[dashes + name]] if value == "true" else []
    return name, value, draw(st.sampled_from(forms))


@st.composite
def containers(draw):
    """A container, and the flags that it gives."""
    drawn = draw(st.lists(spelled_flags(), max_size=5))
    words = [word for _, _, form in drawn for word in form]
    words += draw(st.sampled_from([[], ["--", "--port=9"], ["word", "--lb-class", "late"]]))
    split = draw(st.integers(0, len(words)))
    command = {"command": ["/speaker", *words[:split]]} if split else {}
    return {**command, "args": words[split:]}, {name: value for name, value, _ in drawn}


@given(containers())
def test_every_spelling_is_read(drawn):
    container, expected = drawn
    assert flags.read(container) == expected


@given(containers(), VALUED)
def test_setting_a_flag_changes_that_flag_alone_and_once(drawn, name):
    container, before = drawn
    flags.put(container, name, "new")
    assert flags.read(container) == before | {name: "new"}
    once = copy.deepcopy(container)
    flags.put(container, name, "new")
    assert container == once


def test_an_option_replaces_every_spelling_of_its_flag():
    objects = bundle.objects("v0.16.1")
    speaker = components.find(objects, "speaker").container
    speaker["args"] = ["-log-level", "warn", "--port=9120", "--log-level=error"]
    desired = rendered({"manifest-override": yaml.safe_dump_all(objects), "log-level": "debug"})
    arguments = components.Component(desired.speaker).container["args"]
    assert arguments == ["--log-level=debug", "--port=9120"]


def of_class_blue(field):
    objects = like_a_chart()
    for workload in components.among(objects):
        workload.container.setdefault(field, [f"/{workload.role}"]).extend(["--lb-class", "blue"])
    return objects


def imported(objects):
    return carry(source.from_text(yaml.safe_dump_all(objects), "input", None), OWNER).options


@pytest.mark.parametrize("field", ["args", "command"])
def test_import_carries_a_class_in_two_arguments(field):
    objects = of_class_blue(field)
    options = imported(objects)
    assert options["load-balancer-class"] == "blue"
    assert "lb-class" not in options.get("manifest-patches", "")
    assert losses.changes(objects, rendered(options)) == []
    assert "speaker: --lb-class blue would be lost" in losses.changes(objects, rendered({}))


def test_import_keeps_the_script_that_starts_a_speaker():
    objects, start = like_a_chart(), {"command": ["sh", "-c"], "args": ["exec /speaker"]}
    components.find(objects, "speaker").container.update(start)
    container = components.Component(rendered(imported(objects)).speaker).container
    assert start.items() <= container.items()


@pytest.mark.parametrize("field", ["args", "command"])
def test_adopt_keeps_a_class_in_two_arguments(memory, field):
    install(memory, of_class_blue(field))
    memory.add_service("web", "192.0.2.1", on=["work-1"])
    (service,) = (each for each in memory.all("Service") if each["metadata"]["name"] == "web")
    memory.amend(service, {"spec": {"loadBalancerClass": "blue"}})
    for other in ("", "true"):
        unit = deploy(memory, {"load-balancer-class": other})
        assert "load-balancer-class" in unit.action("adopt").failure
        assert unit.writes == []
    assert not deploy(memory).action("adopt").failure
    running = components.among([*memory.all("DaemonSet"), *memory.all("Deployment")])
    assert {each.served_class for each in running} == {"blue"}
