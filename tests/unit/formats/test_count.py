import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.errors import FormatError
from headrace.formats import idset
from headrace.formats.count import MAX_COUNT, parse_count

from support.strategies import assert_read_or_refused, json_values, near


def allowed(value, up_to=20):
    count = parse_count(value)
    return sorted({count.largest_within(limit) for limit in range(up_to + 1)} - {0})


@pytest.mark.parametrize(
    ("value", "sizes"),
    [
        (4, [4]),
        ("4", [4]),
        ("2-4", [2, 3, 4]),
        ("[2-4]", [2, 3, 4]),
        ("18+", [18, 19, 20]),
        ("1-6:2", [1, 3, 5]),
        ("1-16:2:*", [1, 2, 4, 8, 16]),
        ("2+:2:^", [2, 4, 16]),
        ("4,9,16-17", [4, 9, 16, 17]),
        ({"min": 19}, [19, 20]),
        ({"min": 2, "max": 20, "operator": "*", "operand": 3}, [2, 6, 18]),
    ],
)
def test_a_count_allows_these_sizes(value, sizes):
    assert allowed(value) == sizes


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        *((value, "at least 1") for value in (0, -1, "0", "0-4", {"min": 0})),
        *((value, "must be a number") for value in (True, 1.0, None, [1])),
        *((value, "not a positive number") for value in ("", "x", "01", "2-", "3,2")),
        (2**31, "at most"),
        ("4-2", r"max \(2\) is less than min \(4\)"),
        ("1-4:2:/", "operator must be"),
        ("1-4:1:*", "operand must be at least 2"),
        ("1-4:2:^", "min must be at least 2"),
        ({"max": 2}, "min is missing"),
        ({"min": "1"}, "min must be an integer"),
        ({"min": 1, "operator": "+"}, "operand is missing"),
        ({"min": 1, "step": 2}, "unknown key 'step'"),
    ],
)
def test_a_refusal_names_the_cause(value, cause):
    with pytest.raises(FormatError, match=cause):
        parse_count(value)


def test_a_huge_power_is_not_computed():
    assert parse_count(f"2+:{10**17}:^").largest_within(MAX_COUNT) == 2


@given(st.integers(2, 9), st.integers(9, 99), st.sampled_from("+*^"), st.integers(2, 4))
def test_text_and_mapping_both_give_the_stepped_sizes(low, high, operator, operand):
    sizes, size = [], low
    while size <= high:
        sizes.append(size)
        size = {"+": size + operand, "*": size * operand, "^": size**operand}[operator]
    mapping = {"min": low, "max": high, "operator": operator, "operand": operand}
    assert allowed(f"{low}-{high}:{operand}:{operator}", 100) == allowed(mapping, 100) == sizes


@given(st.sets(st.integers(1, 20), min_size=1))
def test_a_set_of_sizes_round_trips(sizes):
    assert allowed(idset.encode(sizes)) == sorted(sizes)


@given(
    near("0", "2", "16", "-", "+", ":", "*", "^", ",", "[", "]")
    | json_values
    | st.dictionaries(st.sampled_from(["min", "max", "operator", "operand"]), json_values)
)
def test_any_value_is_read_or_refused(value):
    assert_read_or_refused(parse_count, value)
