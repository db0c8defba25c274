"""Quantities are read as the API server stores them in a pod, a node or a quota."""

from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metallb_charm.errors import ConfigError
from metallb_charm.kube.quantities import amount

from ..lab.helpers import HOME, thing
from ..samples import rendered

POWERS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
DIGITS = st.text("0123456789", max_size=30)
SCALES = st.one_of(
    st.sampled_from(list(POWERS.items())),
    st.builds(
        lambda letter, form, power: (letter + format(power, form), power),
        st.sampled_from("eE"),
        st.sampled_from(["d", "+d", "05d"]),
        st.integers(-999, 999),
    ),
)


@given(st.sampled_from(["", "+"]), DIGITS.filter(bool), st.integers(0, 30), SCALES)
def test_a_decimal_quantity_is_rounded_up_to_thousandths(sign, digits, point, scale):
    (suffix, power), whole, fraction = scale, digits[:point], digits[point:]
    exact = int(digits) * Fraction(10) ** (power - len(fraction))
    read = Fraction(amount(f"{sign}{whole}.{fraction}{suffix}"))
    assert exact <= read < exact + Fraction(1, 1000)
    assert (read * 1000).denominator == 1
    assert amount(f"{digits}{suffix}") == amount(f"{digits}.0{suffix}")


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_a_binary_quantity_stops_at_the_largest_int64(number, power):
    assert amount(f"{number}{' KMGTPE'[power]}i") == min(number * 1024**power, 2**63 - 1)


@pytest.mark.parametrize(
    ("given", "expected"),
    [("1e12", 10**12), ("1E3", 1000), ("1E", 10**18), ("1.5Ki", 1536), ("-0", 0), (2, 2)],
)
def test_known_quantities(given, expected):
    assert amount(given) == expected


@given(st.text("0123456789.+-eEinumkKMZ _\n٣", max_size=14) | st.from_regex(r"\A9e-?9{1,30}\Z"))
def test_no_text_crashes_a_sum(text):
    assert (amount(text) or Decimal(0)) * 5000 + 1 >= 1


@pytest.mark.parametrize(
    "text",
    [
        *("-1", "1K", "1ki", "1Z", "1Yi", "1e", "1e3Mi", "1e1.5", "1.2.3", "1 Gi", "1_0", "Mi"),
        *(".", "٣", "NaN", "Infinity", "1/2", "1e999999999", "1e-999999999"),
        pytest.param("9" * 5000, id="digits"),
    ],
)
def test_what_is_no_usable_quantity_is_refused(text):
    with pytest.raises(ConfigError, match=r"speaker-resources: .* is not a quantity"):
        rendered({"speaker-resources": f'limits: {{cpu: "{text}"}}'})


@pytest.mark.parametrize("hard", ["1e12", "1E12", "100e24"])
def test_a_quota_with_an_exponent_has_room(memory, unit, hard):
    unit.install()
    status = {"hard": {"requests.memory": hard}, "used": {"requests.memory": "0"}}
    memory.put(thing("ResourceQuota", "roomy", HOME, spec={"hard": status["hard"]}, status=status))
    resources = "requests: {memory: 64Mi}"
    unit.config({"speaker-resources": resources, "controller-resources": resources})
    assert unit.level == "active", unit.message
