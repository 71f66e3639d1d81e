import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.errors import FormatError
from headrace.formats import duration

from support.strategies import assert_read_or_refused, near

RFC_23 = {"2ms": 0.002, "0.1s": 0.1, "30": 30, "1.2h": 4320, "5m": 300, "0s": 0, "5d": 432000}
RFC_23 |= dict.fromkeys(("inf", "INF", "infinity"), math.inf)


@pytest.mark.parametrize(("text", "seconds"), [*RFC_23.items(), ("1e3", 1000), ("0x10s", 16)])
def test_durations_are_read_as_seconds(text, seconds):
    assert duration.parse(text) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["1h30m", "1h 30min", "90 minutes", " 1.5 H ", "1:30:00"])
def test_the_usual_spellings_mean_the_same(text):
    assert duration.parse(text) == duration.parse_time_limit(text) == 5400


@pytest.mark.parametrize(
    "text", ["", "s", "-1", "nan", "1y", "1 month", "1h30", "1,5h", "1_0", "infs"]
)
def test_a_refusal_lists_the_units(text):
    with pytest.raises(FormatError, match=r"not a duration.*ms, s, m, h or d"):
        duration.parse(text)


@pytest.mark.parametrize("text", ["1e999", "1e308d", "0xffffffffffffp999"])
def test_an_overflow_is_not_taken_for_no_limit(text):
    with pytest.raises(FormatError, match="too large"):
        duration.parse(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("5", 300), ("90s", 90), ("inf", 0), ("0", 0), ("1:30:00", 5400), ("2-01:00:05", 176405)],
)
def test_a_time_limit_takes_minutes_and_clock_notation(text, seconds):
    assert duration.parse_time_limit(text) == seconds


def test_two_fields_are_ambiguous_and_both_cures_are_offered():
    with pytest.raises(FormatError, match=r"ambiguous.*10:30:00.*0:10:30"):
        duration.parse_time_limit("10:30")


@pytest.mark.parametrize("text", ["1:60:00", "1:00:60", "1:2:3:4", "-1:00:00", ":"])
def test_malformed_clock_notation_is_refused(text):
    with pytest.raises(FormatError, match="H:MM:SS"):
        duration.parse_time_limit(text)


@given(st.floats(0, 1e12) | st.just(math.inf))
def test_a_duration_round_trips_to_four_digits(seconds):
    assert duration.parse(duration.encode(seconds)) == pytest.approx(seconds, rel=1e-3, abs=1e-3)


@given(near("0", "15", "0x", ".", "e", "p", "+", "-", ":", "ms", "d", "inf"))
def test_any_text_is_read_or_refused(text):
    assert_read_or_refused(duration.parse_time_limit, text)
