import pytest
from hypothesis import given
from hypothesis import strategies as st

from metallb_charm.metallb.logs import parse
from metallb_charm.redact import without_passwords

from ..samples import peer
from .speaker_logs import (
    ANNOUNCED,
    BAD,
    CONFIG,
    FAILED,
    LACK,
    LEFT,
    PASS,
    PASS_BEGINS,
    PASS_ENDS,
    RELOAD,
    START,
    UP,
    WITHDRAWN,
    log_of,
)

LINES = [START, RELOAD, BAD, LACK, ANNOUNCED, UP, FAILED, WITHDRAWN, PASS_BEGINS, PASS_ENDS, LEFT]


@pytest.mark.parametrize(
    ("lines", "rejection"),
    [([UP], None), ([START, BAD], BAD["error"]), ([START, BAD, START], "")],
)
def test_only_the_last_load_of_the_configuration_counts(lines, rejection):
    assert parse(log_of(*lines)).rejection == rejection


def test_a_failed_reload_gives_its_reason_and_not_the_resources():
    reason = {"op": "setConfig", "level": "error", "error": "service has no configuration"}
    dump = CONFIG | {"event": "reload failed, retry", "metallb CRs and Secrets": "s3cret"}
    assert parse(log_of(START, reason, dump)).rejection == reason["error"]


@pytest.mark.parametrize(
    ("lines", "missing", "is_announced"),
    [
        ([LACK, ANNOUNCED], True, False),
        ([ANNOUNCED, RELOAD, LACK, ANNOUNCED], True, True),
        ([LACK, ANNOUNCED, RELOAD], False, False),
        ([LACK, ANNOUNCED, ANNOUNCED], False, True),
        ([ANNOUNCED, WITHDRAWN], False, False),
    ],
)
def test_the_claim_that_follows_a_missing_interface_is_not_believed(lines, missing, is_announced):
    log = parse(log_of(*lines))
    assert (bool(log.missing), bool(log.announced)) == (missing, is_announced)


@given(st.lists(st.sampled_from(LINES)), st.booleans())
def test_a_whole_pass_over_the_services_says_what_is_announced(earlier, is_repeated):
    log = parse(log_of(*earlier, RELOAD, PASS_BEGINS, *[ANNOUNCED] * 2 * is_repeated, PASS_ENDS))
    assert (log.has_reprocessed, bool(log.announced)) == (True, is_repeated)


@pytest.mark.parametrize(
    "lines",
    [[PASS_ENDS], [PASS_BEGINS], [PASS_BEGINS, PASS | {"level": "error"}, PASS_ENDS]],
)
def test_a_part_of_a_pass_proves_nothing(lines):
    assert not parse(log_of(*lines)).has_reprocessed


@given(st.lists(st.ip_addresses(), min_size=1, max_size=4), st.integers(1, 65535))
def test_each_speaker_that_could_not_be_joined_is_read(addresses, port):
    targets = [f"[{a}]:{port}" if a.version == 6 else f"{a}:{port}" for a in addresses]
    error = "".join(f"\n\t* Failed to join {t}: dial tcp {t}: i/o timeout" for t in targets)
    log = parse(log_of({"op": "memberDiscovery", "error": f"2 errors occurred:{error}"}))
    assert log.failed_joins.keys() == set(map(str, addresses))


@given(st.lists(st.sampled_from(LINES)), st.sampled_from([UP, FAILED]))
def test_a_sessions_last_line_wins(earlier, last):
    assert parse(log_of(*earlier, last, START)).sessions["10.0.1.1"].is_up == (last is UP)


@given(st.lists(st.sampled_from(LINES)), st.text(), st.integers(0, 60))
def test_noise_and_broken_lines_change_nothing(lines, noise, length):
    broken = log_of(FAILED)[: min(length, len(log_of(FAILED)) - 1)]
    clean = log_of(START, *lines)  # never empty, which the parser does tell from noise
    assert parse(f"{noise}\n{broken}\n{clean}\n{noise}") == parse(clean)


@given(st.sampled_from(LINES), st.data())
def test_no_value_of_a_field_breaks_the_parser(line, data):
    field = data.draw(st.sampled_from(sorted(line)))
    value = data.draw(st.none() | st.integers() | st.lists(st.none()) | st.just({}))
    assert parse(log_of(line | {field: value}, UP)).sessions["10.0.1.1"].is_up


@pytest.mark.parametrize(
    "form", ["{{Password:{}}}", '"password":"{}"', r"\"Password\": \"{}\"", "bad password={}"]
)
@given(password=st.text("XYZ \"'\n", min_size=1))
def test_a_password_never_survives(form, password):
    assert not set("XYZ") & set(without_passwords(form.format(password), []))
    assert password not in without_passwords(f"key_{password}_fails", [peer(password=password)])
